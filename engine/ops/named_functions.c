/* The element-wise functions under their public names. */
#include "kernels/functions.h"
#include "op.h"

#define UNARY(name, id) \
    dlr_tensor *dlr_##name(dlr_context *ctx, dlr_tensor *x) { \
        return dlr_pointwise(ctx, DLR_FUNCTION_##id, x, NULL, NULL); \
    }
#define BINARY(name, id) \
    dlr_tensor *dlr_##name(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b) { \
        return dlr_pointwise(ctx, DLR_FUNCTION_##id, a, b, NULL); \
    }
#define IN_PLACE(name, id) \
    dlr_tensor *dlr_##name(dlr_context *ctx, dlr_tensor *x, dlr_tensor *other) { \
        return dlr_pointwise_(ctx, DLR_FUNCTION_##id, x, other, NULL); \
    }

UNARY(neg, NEG)
UNARY(abs, ABS)
UNARY(sign, SIGN)
UNARY(square, SQUARE)
UNARY(sqrt, SQRT)
UNARY(rsqrt, RSQRT)
UNARY(reciprocal, RECIPROCAL)
UNARY(exp, EXP)
UNARY(expm1, EXPM1)
UNARY(log, LOG)
UNARY(log1p, LOG1P)
UNARY(log2, LOG2)
UNARY(log10, LOG10)
UNARY(sin, SIN)
UNARY(cos, COS)
UNARY(tan, TAN)
UNARY(asin, ASIN)
UNARY(acos, ACOS)
UNARY(atan, ATAN)
UNARY(sinh, SINH)
UNARY(cosh, COSH)
UNARY(tanh, TANH)
UNARY(erf, ERF)
UNARY(floor, FLOOR)
UNARY(ceil, CEIL)
UNARY(round, ROUND)
UNARY(trunc, TRUNC)
UNARY(sigmoid, SIGMOID)
UNARY(relu, RELU)
UNARY(silu, SILU)
UNARY(gelu, GELU)
UNARY(gelu_tanh, GELU_TANH)
UNARY(isnan, ISNAN)
UNARY(isinf, ISINF)
UNARY(isfinite, ISFINITE)
UNARY(logical_not, LOGICAL_NOT)

BINARY(add, ADD)
BINARY(sub, SUB)
BINARY(mul, MUL)
BINARY(div, DIV)
BINARY(floor_divide, FLOOR_DIVIDE)
BINARY(remainder, REMAINDER)
BINARY(fmod, FMOD)
BINARY(pow, POW)
BINARY(atan2, ATAN2)
BINARY(minimum, MINIMUM)
BINARY(maximum, MAXIMUM)
BINARY(eq, EQ)
BINARY(ne, NE)
BINARY(lt, LT)
BINARY(le, LE)
BINARY(gt, GT)
BINARY(ge, GE)
BINARY(logical_and, LOGICAL_AND)
BINARY(logical_or, LOGICAL_OR)
BINARY(logical_xor, LOGICAL_XOR)

IN_PLACE(add_, ADD)
IN_PLACE(sub_, SUB)
IN_PLACE(mul_, MUL)
IN_PLACE(div_, DIV)

dlr_tensor *dlr_scale(dlr_context *ctx, dlr_tensor *x, double factor) {
    return dlr_mul(ctx, x, dlr_number(ctx, factor));
}

dlr_tensor *dlr_where(dlr_context *ctx, dlr_tensor *condition, dlr_tensor *a, dlr_tensor *b) {
    return dlr_pointwise(ctx, DLR_FUNCTION_WHERE, condition, a, b);
}

dlr_tensor *dlr_clamp(dlr_context *ctx, dlr_tensor *x, dlr_tensor *min, dlr_tensor *max) {
    if (!min && !max) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "clamp: expected min, max or both");
    if (min && max) return dlr_pointwise(ctx, DLR_FUNCTION_CLAMP, x, min, max);
    return dlr_pointwise(ctx, min ? DLR_FUNCTION_CLAMP_MIN : DLR_FUNCTION_CLAMP_MAX, x, min ? min : max, NULL);
}

dlr_tensor *dlr_lerp(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b, dlr_tensor *weight) {
    return dlr_pointwise(ctx, DLR_FUNCTION_LERP, a, b, weight);
}

dlr_tensor *dlr_leaky_relu(dlr_context *ctx, dlr_tensor *x, double negative_slope) {
    return dlr_pointwise(ctx, DLR_FUNCTION_LEAKY_RELU, x, dlr_number(ctx, negative_slope), NULL);
}

dlr_tensor *dlr_elu(dlr_context *ctx, dlr_tensor *x, double alpha) {
    return dlr_pointwise(ctx, DLR_FUNCTION_ELU, x, dlr_number(ctx, alpha), NULL);
}

dlr_tensor *dlr_softplus(dlr_context *ctx, dlr_tensor *x, double beta, double threshold) {
    return dlr_pointwise(ctx, DLR_FUNCTION_SOFTPLUS, x, dlr_number(ctx, beta), dlr_number(ctx, threshold));
}

dlr_tensor *dlr_nan_to_num(dlr_context *ctx, dlr_tensor *x, double nan, double posinf, double neginf) {
    if (!DLR_GIVEN(ctx, "nan_to_num", x)) return NULL;
    if (!dlr_is_float(x->dtype)) return dlr_clone(ctx, x);
    dlr_tensor *y = dlr_where(ctx, dlr_isnan(ctx, x), dlr_number(ctx, nan), x);
    y = dlr_where(ctx, dlr_eq(ctx, x, dlr_number(ctx, __builtin_inf())), dlr_number(ctx, posinf), y);
    return dlr_where(ctx, dlr_eq(ctx, x, dlr_number(ctx, -__builtin_inf())), dlr_number(ctx, neginf), y);
}
