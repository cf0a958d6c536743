/* The element-wise functions: one source for every back end.
 *
 * A formula gives the result from the operands a, b and c, which have the type `real` or int64_t. Its kind says which
 * types it takes and gives:
 *   SAME  the operands' promoted type, by the second formula for integers and bool
 *   REAL  the promoted type, or float32 for integers and bool
 *   TEST  bool
 * Gradients are in ops/partials.c. Those named *_grad take the saved tensor first, so that the result follows its
 * memory order. */
#ifndef DLR_KERNELS_FUNCTIONS_H
#define DLR_KERNELS_FUNCTIONS_H

/* clang-format off */
#define DLR_FUNCTIONS(X) \
    X(NEG,             "neg",             1, SAME, -a,                                 wrap(-bits(a))) \
    X(ABS,             "abs",             1, SAME, fabs(a),                            a < 0 ? wrap(-bits(a)) : a) \
    X(SIGN,            "sign",            1, SAME, (real)(a > 0) - (real)(a < 0),      (a > 0) - (a < 0)) \
    X(SQUARE,          "square",          1, SAME, a * a,                              wrap(bits(a) * bits(a))) \
    X(SQRT,            "sqrt",            1, REAL, sqrt(a),                            0) \
    X(RSQRT,           "rsqrt",           1, REAL, 1 / sqrt(a),                        0) \
    X(RECIPROCAL,      "reciprocal",      1, REAL, 1 / a,                              0) \
    X(EXP,             "exp",             1, REAL, FAST(exp, a),                       0) \
    X(EXPM1,           "expm1",           1, REAL, expm1(a),                           0) \
    X(LOG,             "log",             1, REAL, FAST(log, a),                       0) \
    X(LOG1P,           "log1p",           1, REAL, FAST(log1p, a),                     0) \
    X(LOG2,            "log2",            1, REAL, log2(a),                            0) \
    X(LOG10,           "log10",           1, REAL, log10(a),                           0) \
    X(SIN,             "sin",             1, REAL, sin(a),                             0) \
    X(COS,             "cos",             1, REAL, cos(a),                             0) \
    X(TAN,             "tan",             1, REAL, tan(a),                             0) \
    X(ASIN,            "asin",            1, REAL, asin(a),                            0) \
    X(ACOS,            "acos",            1, REAL, acos(a),                            0) \
    X(ATAN,            "atan",            1, REAL, atan(a),                            0) \
    X(SINH,            "sinh",            1, REAL, sinh(a),                            0) \
    X(COSH,            "cosh",            1, REAL, cosh(a),                            0) \
    X(TANH,            "tanh",            1, REAL, FAST(tanh, a),                      0) \
    X(ERF,             "erf",             1, REAL, FAST(erf, a),                       0) \
    X(FLOOR,           "floor",           1, SAME, floor(a),                           a) \
    X(CEIL,            "ceil",            1, SAME, ceil(a),                            a) \
    X(ROUND,           "round",           1, SAME, nearbyint(a),                       a) \
    X(TRUNC,           "trunc",           1, SAME, trunc(a),                           a) \
    X(SIGMOID,         "sigmoid",         1, REAL, SIGMOID(a),                         0) \
    X(RELU,            "relu",            1, SAME, a < 0 ? 0 : a,                      a < 0 ? 0 : a) \
    X(SILU,            "silu",            1, REAL, a * SIGMOID(a),                     0) \
    X(GELU,            "gelu",            1, REAL, a * FAST(normal_cdf, a),            0) \
    X(GELU_TANH,       "gelu_tanh",       1, REAL, a * SIGMOID(GELU_INNER(a)),         0) \
    X(ISNAN,           "isnan",           1, TEST, a != a,                             0) \
    X(ISINF,           "isinf",           1, TEST, fabs(a) == INFINITY,                0) \
    X(ISFINITE,        "isfinite",        1, TEST, fabs(a) < INFINITY,                 1) \
    X(LOGICAL_NOT,     "logical_not",     1, TEST, a == 0,                             a == 0) \
    X(ADD,             "add",             2, SAME, a + b,                              wrap(bits(a) + bits(b))) \
    X(SUB,             "sub",             2, SAME, a - b,                              wrap(bits(a) - bits(b))) \
    X(MUL,             "mul",             2, SAME, a * b,                              wrap(bits(a) * bits(b))) \
    X(DIV,             "div",             2, REAL, a / b,                              0) \
    X(FLOOR_DIVIDE,    "floor_divide",    2, SAME, (real)real_floor_divide(a, b),      integer_floor_divide(a, b)) \
    X(TRUNC_DIVIDE,    "trunc_divide",    2, SAME, trunc(a / b),                       integer_divide(a, b)) \
    X(REMAINDER,       "remainder",       2, SAME, (real)real_remainder(a, b),         integer_remainder(a, b)) \
    X(FMOD,            "fmod",            2, SAME, fmod(a, b),                         integer_fmod(a, b)) \
    X(POW,             "pow",             2, SAME, pow(a, b),                          integer_power(a, b)) \
    X(ATAN2,           "atan2",           2, REAL, atan2(a, b),                        0) \
    X(MINIMUM,         "minimum",         2, SAME, LESSER(a, b),                       a < b ? a : b) \
    X(MAXIMUM,         "maximum",         2, SAME, GREATER(a, b),                      a > b ? a : b) \
    X(CLAMP_MIN,       "clamp_min",       2, SAME, GREATER(a, b),                      a > b ? a : b) \
    X(CLAMP_MAX,       "clamp_max",       2, SAME, LESSER(a, b),                       a < b ? a : b) \
    X(EQ,              "eq",              2, TEST, a == b,                             a == b) \
    X(NE,              "ne",              2, TEST, a != b,                             a != b) \
    X(LT,              "lt",              2, TEST, a < b,                              a < b) \
    X(LE,              "le",              2, TEST, a <= b,                             a <= b) \
    X(GT,              "gt",              2, TEST, a > b,                              a > b) \
    X(GE,              "ge",              2, TEST, a >= b,                             a >= b) \
    X(LOGICAL_AND,     "logical_and",     2, TEST, (a != 0) & (b != 0),                (a != 0) & (b != 0)) \
    X(LOGICAL_OR,      "logical_or",      2, TEST, (a != 0) | (b != 0),                (a != 0) | (b != 0)) \
    X(LOGICAL_XOR,     "logical_xor",     2, TEST, (a != 0) ^ (b != 0),                (a != 0) ^ (b != 0)) \
    X(LEAKY_RELU,      "leaky_relu",      2, REAL, a > 0 ? a : a * b,                  0) \
    X(ELU,             "elu",             2, REAL, a > 0 ? a : expm1(a) * b,           0) \
    X(SOFTPLUS,        "softplus",        3, REAL, a * b > c ? a : FAST(log1p, FAST(exp, a * b)) / b, 0) \
    X(WHERE,           "where",           3, SAME, a != 0 ? b : c,                     a != 0 ? b : c) \
    X(CLAMP,           "clamp",           3, SAME, CLAMPED(a, b, c),                   a > c || b > c ? c : a < b ? b : a) \
    X(LERP,            "lerp",            3, REAL, fabs(c) < 0.5f ? a + c * (b - a) : b - (b - a) * (1 - c), 0) \
    X(ADD_SCALED,      "add_scaled",      3, SAME, a + b * c,                          wrap(bits(a) + bits(b) * bits(c))) \
    X(CUBE,            "cube",            1, SAME, a * a * a,                          wrap(bits(a) * bits(a) * bits(a))) \
    X(SAFE_SQRT,       "safe_sqrt",       1, REAL, sqrt(a),                            0) \
    X(RELU_GRAD,       "relu_grad",       2, REAL, a <= 0 ? 0 : b,                     0) \
    X(SIGMOID_GRAD,    "sigmoid_grad",    2, REAL, b * (1 - a) * a,                    0) \
    X(TANH_GRAD,       "tanh_grad",       2, REAL, b * (1 - a * a),                    0) \
    X(SILU_GRAD,       "silu_grad",       2, REAL, b * GATED_SLOPE(a, SIGMOID(a), 1),  0) \
    X(GELU_GRAD,       "gelu_grad",       2, REAL, b * (FAST(normal_cdf, a) + a * NORMAL_PDF(a)), 0) \
    X(GELU_TANH_GRAD,  "gelu_tanh_grad",  2, REAL, b * GATED_SLOPE(a, SIGMOID(GELU_INNER(a)), GELU_INNER_SLOPE(a)), 0) \
    X(LEAKY_RELU_GRAD, "leaky_relu_grad", 3, REAL, a > 0 ? b : b * c,                  0)
/* clang-format on */

#define DLR_FUNCTION_ID(id, ...) DLR_FUNCTION_##id,
typedef enum dlr_function { DLR_FUNCTIONS(DLR_FUNCTION_ID) DLR_FUNCTION_COUNT } dlr_function;

/* Among integers, these fail on a second operand of 0. */
static inline int dlr_function_divides(dlr_function function) {
    return function >= DLR_FUNCTION_FLOOR_DIVIDE && function <= DLR_FUNCTION_FMOD;
}

#endif
