/* Reductions that are made of others: means, spreads, norms and truth. */
#include "kernels/functions.h"
#include "ops/reduce.h"
#include <math.h>

/* Squares and exponentials would overflow the half types. */
static dlr_tensor *widened(dlr_context *ctx, dlr_tensor *x) {
    return x->dtype == DLR_FLOAT64 ? x : dlr_cast(ctx, x, DLR_FLOAT32);
}

static bool check_real(dlr_context *ctx, dlr_extent *extent, const char *name, dlr_tensor *x, const int64_t *dims,
                       int count, bool keepdim) {
    return dlr_check_reduction(ctx, extent, name, x, dims, count, keepdim) && dlr_check_float(ctx, name, "input", x);
}

dlr_tensor *dlr_mean(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim) {
    dlr_extent extent;
    if (!check_real(ctx, &extent, "mean", x, dims, count, keepdim)) return NULL;
    return dlr_finish_reduction(ctx, &extent, dlr_scaled_sum_over(ctx, &extent, x, 1 / (double)extent.size));
}

/* The deviations sum to zero, so no gradient needs to flow through the mean; but a second derivative does. */
static void squares_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_extent extent = dlr_extent_of(node);
    dlr_tensor *deviations = node->saved.in[0];
    if (dlr_grad_enabled(ctx))
        deviations = dlr_sub(ctx, deviations, dlr_scaled_sum_over(ctx, &extent, deviations, node->saved.num[0]));
    dx[0] = dlr_mul(ctx, dlr_mul(ctx, deviations, dlr_number(ctx, 2)), dy);
}

static const dlr_op squares_op = {.name = "var", .saves = DLR_SAVE_IN(0), .higher_order = true, .grad = squares_grad};

/* Two passes, so that a large mean costs no accuracy. */
static dlr_tensor *spread(dlr_context *ctx, bool root, dlr_tensor *x, const int64_t *dims, int count, bool keepdim,
                          double correction) {
    dlr_extent extent;
    if (!check_real(ctx, &extent, root ? "std" : "var", x, dims, count, keepdim)) return NULL;
    double size = (double)extent.size;
    dlr_tensor *wide = widened(ctx, x), *mean = dlr_scaled_sum_over(ctx, &extent, dlr_detach(ctx, wide), 1 / size);
    dlr_call call = {.in = {dlr_sub(ctx, wide, mean)}, .attr = {0, extent.mask}, .num = {1 / size}};
    dlr_tensor *squares = dlr_track(ctx, &squares_op, &call, dlr_square(ctx, dlr_detach(ctx, call.in[0])), call.in, 1);
    dlr_tensor *y = dlr_scaled_sum_over(ctx, &extent, squares, 1 / fmax(size - correction, 0));
    if (root) y = dlr_pointwise(ctx, DLR_FUNCTION_SAFE_SQRT, y, NULL, NULL);
    return dlr_finish_reduction(ctx, &extent, dlr_cast(ctx, y, x->dtype));
}

dlr_tensor *dlr_var(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim, double correction) {
    return spread(ctx, false, x, dims, count, keepdim, correction);
}

dlr_tensor *dlr_std(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim, double correction) {
    return spread(ctx, true, x, dims, count, keepdim, correction);
}

dlr_tensor *dlr_logsumexp(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim) {
    dlr_extent extent;
    if (!dlr_check_reduction(ctx, &extent, "logsumexp", x, dims, count, keepdim)) return NULL;
    dlr_tensor *wide = widened(ctx, x), *shift = dlr_number(ctx, 0);
    if (extent.size) {
        dlr_tensor *top = dlr_extreme_over(ctx, &extent, dlr_detach(ctx, wide), DLR_REDUCE_MAX);
        shift = dlr_where(ctx, dlr_isinf(ctx, top), shift, top);
    }
    dlr_tensor *sum = dlr_sum_over(ctx, &extent, dlr_exp(ctx, dlr_sub(ctx, wide, shift)));
    dlr_tensor *y = dlr_add(ctx, dlr_log(ctx, sum), shift);
    return dlr_finish_reduction(ctx, &extent, dlr_is_float(x->dtype) ? dlr_cast(ctx, y, x->dtype) : y);
}

/* sign(x) (|x| / y)^(p - 1), and 0 where x or y is. */
static void norm_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_tensor *x = node->saved.in[0], *y = node->saved.out[0], *zero = dlr_number(ctx, 0);
    dlr_tensor *flat = dlr_logical_or(ctx, dlr_eq(ctx, x, zero), dlr_eq(ctx, y, zero)), *size = dlr_abs(ctx, x);
    if (dlr_grad_enabled(ctx)) { /* what is masked must have finite derivatives too */
        size = dlr_where(ctx, flat, dlr_number(ctx, 1), size);
        y = dlr_where(ctx, flat, dlr_number(ctx, 1), y);
    }
    dlr_tensor *power = dlr_pow(ctx, dlr_div(ctx, size, y), dlr_number(ctx, node->saved.num[0] - 1));
    dx[0] = dlr_where(ctx, flat, zero, dlr_mul(ctx, dlr_mul(ctx, dlr_sign(ctx, x), power), dy));
}

static const dlr_op norm_op = {
    .name = "norm", .saves = DLR_SAVE_IN(0) | DLR_SAVE_OUT(0), .higher_order = true, .grad = norm_grad};

static dlr_tensor *norm_over(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *x, double p) {
    if (p == 2)
        return dlr_pointwise(ctx, DLR_FUNCTION_SAFE_SQRT, dlr_sum_over(ctx, extent, dlr_square(ctx, x)), NULL, NULL);
    if (p == 1) return dlr_sum_over(ctx, extent, dlr_abs(ctx, x));
    if (p == 0) return dlr_sum_over(ctx, extent, dlr_abs(ctx, dlr_sign(ctx, x)));
    if (isinf(p)) return dlr_extreme_over(ctx, extent, dlr_abs(ctx, x), p > 0 ? DLR_REDUCE_MAX : DLR_REDUCE_MIN);
    dlr_tensor *powers = dlr_pow(ctx, dlr_abs(ctx, dlr_detach(ctx, x)), dlr_number(ctx, p));
    dlr_tensor *y = dlr_pow(ctx, dlr_sum_over(ctx, extent, powers), dlr_number(ctx, 1 / p));
    return dlr_track(ctx, &norm_op, &(dlr_call){.in = {x}, .out = {y}, .num = {p}}, y, &x, 1);
}

dlr_tensor *dlr_norm(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim, double p) {
    dlr_extent extent;
    if (!check_real(ctx, &extent, "norm", x, dims, count, keepdim)) return NULL;
    return dlr_finish_reduction(ctx, &extent, dlr_cast(ctx, norm_over(ctx, &extent, widened(ctx, x), p), x->dtype));
}

static dlr_tensor *truth(dlr_context *ctx, bool all, dlr_tensor *x, const int64_t *dims, int count, bool keepdim) {
    dlr_extent extent;
    if (!dlr_check_reduction(ctx, &extent, all ? "all" : "any", x, dims, count, keepdim)) return NULL;
    dlr_tensor *hits = dlr_sum_over(ctx, &extent, dlr_cast(ctx, x, DLR_BOOL));
    return dlr_finish_reduction(ctx, &extent, dlr_ge(ctx, hits, dlr_number(ctx, all ? (double)extent.size : 1)));
}

dlr_tensor *dlr_any(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim) {
    return truth(ctx, false, x, dims, count, keepdim);
}

dlr_tensor *dlr_all(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim) {
    return truth(ctx, true, x, dims, count, keepdim);
}
