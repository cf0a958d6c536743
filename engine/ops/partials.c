/* The gradients of the element-wise functions, one row for each input that has one. A row names what it reads of the
 * inputs a, b and c and of the result y; only that is saved. Values at kinks and ties are PyTorch's. */
#include "ops/pointwise.h"

enum { A = DLR_SAVE_IN(0), B = DLR_SAVE_IN(1), C = DLR_SAVE_IN(2), Y = DLR_SAVE_OUT(0) };

#define N(value) dlr_number(ctx, value)
#define F1(id, x) dlr_pointwise(ctx, DLR_FUNCTION_##id, x, NULL, NULL)
#define F2(id, x, y) dlr_pointwise(ctx, DLR_FUNCTION_##id, x, y, NULL)
#define F3(id, x, y, z) dlr_pointwise(ctx, DLR_FUNCTION_##id, x, y, z)
#define TIMES(x) F2(MUL, x, dy)
#define OVER(x) F2(DIV, dy, x)
#define ONLY_IF(condition, x) F3(WHERE, condition, x, N(0))
#define UNLESS(condition, x) F3(WHERE, condition, N(0), x)
#define ZERO dlr_full_like(ctx, dy, dy->dtype, 0)
/* `x`, for a branch that is not taken where `condition` holds. Under create_graph it is 1 there, since an infinite
 * derivative would meet the zero gradient of that branch. */
#define SAFE(condition, x) (dlr_grad_enabled(ctx) ? F3(WHERE, condition, N(1), x) : (x))
#define ZERO_POWER F2(LOGICAL_AND, F2(EQ, a, N(0)), F2(GE, b, N(0)))
#define HALVED_AT_TIES F3(WHERE, F2(EQ, a, b), TIMES(N(0.5)), dy)

/* Arithmetic on a number alone would run in float32, whatever the type of the op. */
static dlr_tensor *typed(dlr_context *ctx, dlr_tensor *x, const dlr_tensor *dy) {
    return x->is_number ? dlr_new_full(ctx, dy->dtype, NULL, 0, x->number) : dlr_cast(ctx, x, dy->dtype);
}

#define TYPED(x) typed(ctx, x, dy)

/* clang-format off */
#define PARTIALS(X) \
    X(NEG,          0, 0,         F1(NEG, dy)) \
    X(ABS,          0, A,         TIMES(F1(SIGN, a))) \
    X(SIGN,         0, 0,         ZERO) \
    X(SQUARE,       0, A,         TIMES(F2(MUL, a, N(2)))) \
    X(CUBE,         0, A,         TIMES(F2(MUL, F1(SQUARE, a), N(3)))) \
    X(SQRT,         0, Y,         OVER(F2(MUL, y, N(2)))) \
    X(SAFE_SQRT,    0, Y,         UNLESS(F2(EQ, y, N(0)), OVER(F2(MUL, SAFE(F2(EQ, y, N(0)), y), N(2))))) \
    X(RSQRT,        0, Y,         TIMES(F2(MUL, F1(SQUARE, y), F2(MUL, y, N(-0.5))))) \
    X(RECIPROCAL,   0, Y,         TIMES(F1(NEG, F1(SQUARE, y)))) \
    X(EXP,          0, Y,         TIMES(y)) \
    X(EXPM1,        0, Y,         TIMES(F2(ADD, y, N(1)))) \
    X(LOG,          0, A,         OVER(a)) \
    X(LOG1P,        0, A,         OVER(F2(ADD, a, N(1)))) \
    X(LOG2,         0, A,         OVER(F2(MUL, a, N(0.69314718055994531)))) \
    X(LOG10,        0, A,         OVER(F2(MUL, a, N(2.3025850929940457)))) \
    X(SIN,          0, A,         TIMES(F1(COS, a))) \
    X(COS,          0, A,         TIMES(F1(NEG, F1(SIN, a)))) \
    X(TAN,          0, Y,         TIMES(F2(ADD, F1(SQUARE, y), N(1)))) \
    X(ASIN,         0, A,         TIMES(F1(RSQRT, F2(SUB, N(1), F1(SQUARE, a))))) \
    X(ACOS,         0, A,         TIMES(F1(NEG, F1(RSQRT, F2(SUB, N(1), F1(SQUARE, a)))))) \
    X(ATAN,         0, A,         OVER(F2(ADD, F1(SQUARE, a), N(1)))) \
    X(SINH,         0, A,         TIMES(F1(COSH, a))) \
    X(COSH,         0, A,         TIMES(F1(SINH, a))) \
    X(TANH,         0, Y,         F2(TANH_GRAD, y, dy)) \
    X(ERF,          0, A,         TIMES(F2(MUL, F1(EXP, F1(NEG, F1(SQUARE, a))), N(1.1283791670955126)))) \
    X(FLOOR,        0, 0,         ZERO) \
    X(CEIL,         0, 0,         ZERO) \
    X(ROUND,        0, 0,         ZERO) \
    X(TRUNC,        0, 0,         ZERO) \
    X(SIGMOID,      0, Y,         F2(SIGMOID_GRAD, y, dy)) \
    X(RELU,         0, Y,         F2(RELU_GRAD, y, dy)) \
    X(SILU,         0, A,         F2(SILU_GRAD, a, dy)) \
    X(GELU,         0, A,         F2(GELU_GRAD, a, dy)) \
    X(GELU_TANH,    0, A,         F2(GELU_TANH_GRAD, a, dy)) \
    X(ADD,          0, 0,         dy) \
    X(ADD,          1, 0,         dy) \
    X(SUB,          0, 0,         dy) \
    X(SUB,          1, 0,         F1(NEG, dy)) \
    X(MUL,          0, B,         F2(MUL, dy, b)) \
    X(MUL,          1, A,         F2(MUL, dy, a)) \
    X(DIV,          0, B,         OVER(b)) \
    X(DIV,          1, A | B,     TIMES(F1(NEG, F2(DIV, F2(DIV, a, b), b)))) \
    X(FLOOR_DIVIDE, 0, 0,         ZERO) \
    X(FLOOR_DIVIDE, 1, 0,         ZERO) \
    X(TRUNC_DIVIDE, 0, 0,         ZERO) \
    X(TRUNC_DIVIDE, 1, 0,         ZERO) \
    X(REMAINDER,    0, 0,         dy) \
    X(REMAINDER,    1, A | B,     TIMES(F1(NEG, F2(FLOOR_DIVIDE, a, b)))) \
    X(FMOD,         0, 0,         dy) \
    X(FMOD,         1, A | B,     TIMES(F1(NEG, F2(TRUNC_DIVIDE, a, b)))) \
    X(POW,          0, A | B,     base_partial(ctx, a, b, dy)) \
    X(POW,          1, A | B | Y, TIMES(UNLESS(ZERO_POWER, F2(MUL, y, F1(LOG, SAFE(ZERO_POWER, TYPED(a))))))) \
    X(ATAN2,        0, A | B,     TIMES(angle_partial(ctx, TYPED(b), TYPED(a)))) \
    X(ATAN2,        1, A | B,     TIMES(F1(NEG, angle_partial(ctx, TYPED(a), TYPED(b))))) \
    X(MINIMUM,      0, A | B,     UNLESS(F2(GT, a, b), HALVED_AT_TIES)) \
    X(MINIMUM,      1, A | B,     UNLESS(F2(LT, a, b), HALVED_AT_TIES)) \
    X(MAXIMUM,      0, A | B,     UNLESS(F2(LT, a, b), HALVED_AT_TIES)) \
    X(MAXIMUM,      1, A | B,     UNLESS(F2(GT, a, b), HALVED_AT_TIES)) \
    X(CLAMP_MIN,    0, A | B,     ONLY_IF(F2(GE, a, b), dy)) \
    X(CLAMP_MIN,    1, A | B,     ONLY_IF(F2(LT, a, b), dy)) \
    X(CLAMP_MAX,    0, A | B,     ONLY_IF(F2(LE, a, b), dy)) \
    X(CLAMP_MAX,    1, A | B,     ONLY_IF(F2(GT, a, b), dy)) \
    X(CLAMP,        0, A | B | C, ONLY_IF(F2(LOGICAL_AND, F2(GE, a, b), F2(LE, a, c)), dy)) \
    X(CLAMP,        1, A | B | C, ONLY_IF(F2(LOGICAL_AND, F2(LT, a, b), F2(LT, b, c)), dy)) \
    X(CLAMP,        2, A | B | C, ONLY_IF(F2(LOGICAL_OR, F2(GT, a, c), F2(LT, c, b)), dy)) \
    X(LEAKY_RELU,   0, A | B,     F3(LEAKY_RELU_GRAD, a, dy, b)) \
    X(ELU,          0, A | B,     F3(WHERE, F2(GT, a, N(0)), dy, \
                                     TIMES(F2(MUL, F1(EXP, SAFE(F2(GT, a, N(0)), a)), b)))) \
    X(SOFTPLUS,     0, A | B | C, F3(WHERE, F2(GT, F2(MUL, a, b), c), dy, TIMES(F1(SIGMOID, F2(MUL, a, b))))) \
    X(WHERE,        1, A,         ONLY_IF(a, dy)) \
    X(WHERE,        2, A,         UNLESS(a, dy)) \
    X(LERP,         0, C,         TIMES(F2(SUB, N(1), TYPED(c)))) \
    X(LERP,         1, C,         F2(MUL, dy, c)) \
    X(LERP,         2, A | B,     TIMES(F2(SUB, TYPED(b), a))) \
    X(ADD_SCALED,   0, 0,         dy) \
    X(ADD_SCALED,   1, C,         F2(MUL, dy, c)) \
    X(ADD_SCALED,   2, B,         F2(MUL, dy, b)) \
    X(RELU_GRAD,       0, 0,     NULL) \
    X(RELU_GRAD,       1, A,     F2(RELU_GRAD, a, dy)) \
    X(LEAKY_RELU_GRAD, 0, 0,     NULL) \
    X(LEAKY_RELU_GRAD, 1, A | C, F3(LEAKY_RELU_GRAD, a, dy, c)) \
    X(SIGMOID_GRAD,    0, A | B, TIMES(F2(MUL, b, F3(ADD_SCALED, N(1), a, N(-2))))) \
    X(SIGMOID_GRAD,    1, A,     F2(SIGMOID_GRAD, a, dy)) \
    X(TANH_GRAD,       0, A | B, TIMES(F2(MUL, b, F2(MUL, a, N(-2))))) \
    X(TANH_GRAD,       1, A,     F2(TANH_GRAD, a, dy)) \
    X(SILU_GRAD,       0, A | B, TIMES(F2(MUL, b, gated_curvature(ctx, a, 1, 0)))) \
    X(SILU_GRAD,       1, A,     F2(SILU_GRAD, a, dy)) \
    X(GELU_GRAD,       0, A | B, TIMES(F2(MUL, b, gelu_curvature(ctx, a)))) \
    X(GELU_GRAD,       1, A,     F2(GELU_GRAD, a, dy)) \
    X(GELU_TANH_GRAD,  0, A | B, TIMES(F2(MUL, b, gated_curvature(ctx, a, 1.5957691216057308, 0.044715)))) \
    X(GELU_TANH_GRAD,  1, A,     F2(GELU_TANH_GRAD, a, dy))
/* clang-format on */

/* a / (a^2 + b^2), and 0 at the origin. */
static dlr_tensor *angle_partial(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b) {
    dlr_tensor *squared = F2(ADD, F1(SQUARE, a), F1(SQUARE, b));
    return UNLESS(F2(EQ, squared, N(0)), F2(DIV, a, SAFE(F2(EQ, squared, N(0)), squared)));
}

/* b a^(b - 1) dy, and 0 where b is. A second derivative must still see b there, so then it is `a` that is masked. */
static dlr_tensor *base_partial(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b, dlr_tensor *dy) {
    dlr_tensor *constant = F2(EQ, b, N(0));
    a = SAFE(F2(LOGICAL_AND, constant, F1(LOGICAL_NOT, F2(GT, F1(ABS, a), N(0)))), a);
    dlr_tensor *dx = TIMES(F2(MUL, b, F2(POW, a, F2(SUB, TYPED(b), N(1)))));
    return dlr_grad_enabled(ctx) ? dx : UNLESS(constant, dx);
}

/* The second derivative of x s, where s = sigmoid(u) and u = scale (x + cubic x^3):
 * s (1 - s) (2 u' + x (u'' + (1 - 2 s) u'^2)). */
static dlr_tensor *gated_curvature(dlr_context *ctx, dlr_tensor *x, double scale, double cubic) {
    dlr_tensor *square = F1(SQUARE, x),
               *s = F1(SIGMOID, F2(MUL, x, F3(ADD_SCALED, N(scale), square, N(scale * cubic))));
    dlr_tensor *slope = F3(ADD_SCALED, N(scale), square, N(3 * scale * cubic));
    dlr_tensor *bend =
        F3(ADD_SCALED, F2(MUL, F3(ADD_SCALED, N(1), s, N(-2)), F1(SQUARE, slope)), x, N(6 * scale * cubic));
    return F2(SIGMOID_GRAD, s, F3(ADD_SCALED, F2(MUL, x, bend), slope, N(2)));
}

/* The normal density times 2 - x^2. */
static dlr_tensor *gelu_curvature(dlr_context *ctx, dlr_tensor *x) {
    dlr_tensor *square = F1(SQUARE, x);
    return F2(MUL, F2(MUL, F1(EXP, F2(MUL, square, N(-0.5))), N(0.39894228040143268)), F2(SUB, N(2), square));
}

unsigned dlr_partial_saves(dlr_function function, int k) {
#define SAVES(id, input, reads, formula) [DLR_FUNCTION_##id][input] = (reads),
    static const unsigned saves[DLR_FUNCTION_COUNT][DLR_POINTWISE_INPUTS] = {PARTIALS(SAVES)};
    return saves[function][k];
}

void dlr_pointwise_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_tensor *a = node->saved.in[0], *b = node->saved.in[1], *c = node->saved.in[2], *y = node->saved.out[0];
    for (int k = 0; k < node->count; k++) {
        if (!dlr_needs_grad(node, k)) continue;
#define CASE(id, input, reads, formula) \
    case DLR_FUNCTION_##id *DLR_POINTWISE_INPUTS + (input): dx[k] = (formula); break;
        switch (node->saved.attr[0] * DLR_POINTWISE_INPUTS + k) {
            PARTIALS(CASE) /* NOLINT(bugprone-branch-clone) */
        default:
            dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "backward: %s has no gradient for its operand %d", node->op->name, k);
        }
    }
}
