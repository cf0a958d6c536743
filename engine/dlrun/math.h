/* Element-wise maths and reductions. Part of dlrun.h. */
#ifndef DLRUN_MATH_H
#define DLRUN_MATH_H

/* ---- Element-wise ----
 * Operands broadcast, and any of them may be a dlr_number(). The result follows the operands' memory order. Functions
 * with real values turn integers into float32; tests and comparisons give bool. */

DLR_API dlr_tensor *dlr_neg(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_abs(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_sign(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_square(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_sqrt(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_rsqrt(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_reciprocal(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_exp(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_expm1(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_log(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_log1p(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_log2(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_log10(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_sin(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_cos(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_tan(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_asin(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_acos(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_atan(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_sinh(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_cosh(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_tanh(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_erf(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_floor(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_ceil(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_round(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_trunc(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_sigmoid(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_relu(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_silu(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_gelu(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_gelu_tanh(dlr_context *ctx, dlr_tensor *x); /* GELU approximated by tanh */
DLR_API dlr_tensor *dlr_isnan(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_isinf(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_isfinite(dlr_context *ctx, dlr_tensor *x);
DLR_API dlr_tensor *dlr_logical_not(dlr_context *ctx, dlr_tensor *x);

/* dlr_div() is true division. Among integers, dividing or taking a remainder by zero is an error. */
DLR_API dlr_tensor *dlr_add(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_sub(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_mul(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_div(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_floor_divide(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_remainder(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_fmod(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_pow(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_atan2(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_minimum(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_maximum(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_eq(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_ne(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_lt(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_le(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_gt(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_ge(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_logical_and(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_logical_or(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
DLR_API dlr_tensor *dlr_logical_xor(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);

/* `a` where the bool `condition` holds, else `b`. */
DLR_API dlr_tensor *dlr_where(dlr_context *ctx, dlr_tensor *condition, dlr_tensor *a, dlr_tensor *b);
/* Either bound may be NULL. NaN stays NaN. */
DLR_API dlr_tensor *dlr_clamp(dlr_context *ctx, dlr_tensor *x, dlr_tensor *min, dlr_tensor *max);
/* a + weight * (b - a). */
DLR_API dlr_tensor *dlr_lerp(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b, dlr_tensor *weight);
DLR_API dlr_tensor *dlr_leaky_relu(dlr_context *ctx, dlr_tensor *x, double negative_slope);
DLR_API dlr_tensor *dlr_elu(dlr_context *ctx, dlr_tensor *x, double alpha);
DLR_API dlr_tensor *dlr_softplus(dlr_context *ctx, dlr_tensor *x, double beta, double threshold);
DLR_API dlr_tensor *dlr_nan_to_num(dlr_context *ctx, dlr_tensor *x, double nan, double posinf, double neginf);

/* In place; see dlr_copy_(). The result must have the shape of `x`, and a type of the same kind. */
DLR_API dlr_tensor *dlr_add_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *other);
DLR_API dlr_tensor *dlr_sub_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *other);
DLR_API dlr_tensor *dlr_mul_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *other);
DLR_API dlr_tensor *dlr_div_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *other);

/* ---- Reductions ----
 * Over `count` dimensions listed in `dims`, or over all if `count` is 0. With `keepdim` they stay, with size 1. Sums
 * are taken in an order that depends only on shape and strides. Integers and bool sum to int64. */

DLR_API dlr_tensor *dlr_sum(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_prod(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_mean(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_amin(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_amax(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_any(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_all(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_logsumexp(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
/* Divides by the number of elements less `correction`: 1 for the sample variance, 0 for the population's. */
DLR_API dlr_tensor *dlr_var(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim,
                            double correction);
DLR_API dlr_tensor *dlr_std(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim,
                            double correction);
/* The vector p-norm; `p` may be 0 or infinite. */
DLR_API dlr_tensor *dlr_norm(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim, double p);
/* The int64 position of the first extreme, counted in row-major order over the reduced dimensions. NaN is extreme. */
DLR_API dlr_tensor *dlr_argmin(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
DLR_API dlr_tensor *dlr_argmax(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim);
/* The extremes along `dim`, with their positions in `*indices` unless that is NULL. Only the element at that position
 * gets a gradient, whereas dlr_amin() and dlr_amax() share it among ties. */
DLR_API dlr_tensor *dlr_min(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool keepdim, dlr_tensor **indices);
DLR_API dlr_tensor *dlr_max(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool keepdim, dlr_tensor **indices);

#endif
