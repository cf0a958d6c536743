/* Reductions that have a kernel: sums, products and extremes. Each first gives a result with the reduced dimensions
 * kept, so that its gradient is a plain broadcast. */
#include "ops/reduce.h"

bool dlr_check_reduction(dlr_context *ctx, dlr_extent *extent, const char *name, dlr_tensor *x, const int64_t *dims,
                         int count, bool keepdim) {
    *extent = (dlr_extent){.name = name, .keepdim = keepdim, .size = 1};
    if (!DLR_GIVEN(ctx, name, x)) return false;
    for (int i = 0; dims && i < count && x->ndim; i++)
        if (dims[i] < -x->ndim || dims[i] >= x->ndim)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: dimension %lld is out of range for the shape %s", name,
                            (long long)dims[i], dlr_shape_text(x).text);
    if (!dlr_check_dims(ctx, name, dims, count, x->ndim, &extent->mask)) return false;
    for (int d = 0; d < x->ndim; d++) {
        if (!(extent->mask >> d & 1)) continue;
        extent->dims[extent->count++] = d;
        extent->size *= x->shape[d];
    }
    return true;
}

dlr_tensor *dlr_finish_reduction(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *y) {
    return extent->keepdim || !extent->count ? y : dlr_squeeze(ctx, y, extent->dims, extent->count);
}

dlr_extent dlr_extent_of(const dlr_node *node) {
    dlr_extent extent = {.name = node->op->name, .mask = (unsigned)node->saved.attr[1], .keepdim = true};
    for (int d = 0; d < DLR_MAX_DIMS; d++)
        if (extent.mask >> d & 1) extent.dims[extent.count++] = d;
    return extent;
}

static dlr_tensor *reduce(dlr_context *ctx, const dlr_op *op, dlr_reduction how, const dlr_extent *extent,
                          dlr_tensor *x, double scale) {
    if (!x || dlr_failed(ctx)) return NULL;
    bool accumulates = how == DLR_REDUCE_SUM || how == DLR_REDUCE_PROD;
    bool locates = how == DLR_REDUCE_ARGMIN || how == DLR_REDUCE_ARGMAX;
    int64_t shape[DLR_MAX_DIMS];
    for (int d = 0; d < x->ndim; d++) {
        shape[d] = extent->mask >> d & 1 ? 1 : x->shape[d];
        if (!accumulates && shape[d] == 1 && x->shape[d] == 0)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: dimension %d of %s is empty, so it has no extreme",
                            extent->name, d, dlr_shape_text(x).text);
    }
    if (x->dtype == DLR_UINT64 && !accumulates)
        return dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "%s: uint64 has no arithmetic; convert it to int64 or float64",
                        extent->name);
    dlr_dtype dtype = locates || (accumulates && !dlr_is_float(x->dtype)) ? DLR_INT64 : x->dtype;
    dlr_tensor *y = dlr_new_ordered(ctx, extent->name, dtype, shape, x);
    return dlr_apply(ctx, op, &(dlr_call){.in = {x}, .out = {y}, .attr = {how, extent->mask}, .num = {scale}});
}

static void mean_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = dlr_scale(ctx, dy, node->saved.num[0]);
}

static const dlr_op sum_op = {.name = "sum", .kernel = DLR_KERNEL_REDUCE, .grad = dlr_identity_grad};
static const dlr_op mean_op = {.name = "mean", .kernel = DLR_KERNEL_REDUCE, .higher_order = true, .grad = mean_grad};

dlr_tensor *dlr_sum_over(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *x) {
    return reduce(ctx, &sum_op, DLR_REDUCE_SUM, extent, x, 1);
}

dlr_tensor *dlr_scaled_sum_over(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *x, double scale) {
    return reduce(ctx, &mean_op, DLR_REDUCE_SUM, extent, x, scale);
}

static const dlr_op prod_op;

/* For each element, the product of the others along `dim`, by halves. It divides by nothing, so that its derivatives
 * are right at zeros too. */
static dlr_tensor *others_along(dlr_context *ctx, dlr_tensor *x, int64_t dim) {
    if (dlr_failed(ctx)) return NULL;
    int64_t size = x->shape[dim], half = size / 2;
    if (size < 2) return dlr_full_like(ctx, x, x->dtype, 1);
    dlr_tensor *a = dlr_narrow(ctx, x, dim, 0, half), *b = dlr_narrow(ctx, x, dim, half, half);
    dlr_tensor *pairs[] = {dlr_mul(ctx, a, b), dlr_narrow(ctx, x, dim, 2 * half, size % 2)};
    dlr_tensor *rest = others_along(ctx, dlr_cat(ctx, pairs, 2, dim), dim),
               *paired = dlr_narrow(ctx, rest, dim, 0, half);
    dlr_tensor *parts[] = {dlr_mul(ctx, paired, b), dlr_mul(ctx, paired, a),
                           dlr_narrow(ctx, rest, dim, half, size % 2)};
    return dlr_cat(ctx, parts, 3, dim);
}

/* The product of the others. Dividing gives it only where no other factor is zero, and else it is zero. */
static void prod_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_extent extent = dlr_extent_of(node);
    dlr_tensor *x = node->saved.in[0];
    if (dlr_grad_enabled(ctx)) {
        dx[0] = dy;
        for (const int64_t *dim = extent.dims; dim < extent.dims + extent.count; dim++) {
            dx[0] = dlr_mul(ctx, dx[0], others_along(ctx, x, *dim));
            x = dlr_prod(ctx, x, dim, 1, true);
        }
        return;
    }
    dlr_tensor *zero = dlr_number(ctx, 0), *is_zero = dlr_eq(ctx, x, zero);
    dlr_tensor *factors = dlr_where(ctx, is_zero, dlr_number(ctx, 1), x);
    dlr_tensor *others = dlr_div(ctx, reduce(ctx, &prod_op, DLR_REDUCE_PROD, &extent, factors, 1), factors);
    dlr_tensor *no_other_zero = dlr_eq(ctx, dlr_sum_over(ctx, &extent, is_zero), is_zero);
    dx[0] = dlr_where(ctx, no_other_zero, dlr_mul(ctx, others, dy), zero);
}

static const dlr_op prod_op = {
    .name = "prod", .kernel = DLR_KERNEL_REDUCE, .saves = DLR_SAVE_IN(0), .higher_order = true, .grad = prod_grad};

/* Ties share the gradient. */
static void extreme_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_extent extent = dlr_extent_of(node);
    dlr_tensor *x = node->saved.in[0];
    dlr_tensor *hits = dlr_logical_or(ctx, dlr_eq(ctx, x, node->saved.out[0]), dlr_isnan(ctx, x));
    dx[0] = dlr_mul(ctx, hits, dlr_div(ctx, dy, dlr_sum_over(ctx, &extent, hits)));
}

static const dlr_op extreme_op = {.name = "amin or amax",
                                  .kernel = DLR_KERNEL_REDUCE,
                                  .saves = DLR_SAVE_IN(0) | DLR_SAVE_OUT(0),
                                  .higher_order = true,
                                  .grad = extreme_grad};
static const dlr_op position_op = {.name = "argmin or argmax", .kernel = DLR_KERNEL_REDUCE};

dlr_tensor *dlr_extreme_over(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *x, dlr_reduction how) {
    return reduce(ctx, &extreme_op, how, extent, x, 1);
}

#define PLAIN(name, op, how) \
    dlr_tensor *dlr_##name(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count, bool keepdim) { \
        dlr_extent extent; \
        if (!dlr_check_reduction(ctx, &extent, #name, x, dims, count, keepdim)) return NULL; \
        return dlr_finish_reduction(ctx, &extent, reduce(ctx, &(op), how, &extent, x, 1)); \
    }

PLAIN(sum, sum_op, DLR_REDUCE_SUM)
PLAIN(prod, prod_op, DLR_REDUCE_PROD)
PLAIN(amin, extreme_op, DLR_REDUCE_MIN)
PLAIN(amax, extreme_op, DLR_REDUCE_MAX)
PLAIN(argmin, position_op, DLR_REDUCE_ARGMIN)
PLAIN(argmax, position_op, DLR_REDUCE_ARGMAX)

static dlr_tensor *extreme_along(dlr_context *ctx, const char *name, dlr_reduction how, dlr_tensor *x, int64_t dim,
                                 bool keepdim, dlr_tensor **indices) {
    dlr_extent extent;
    if (indices) *indices = NULL;
    if (!dlr_check_reduction(ctx, &extent, name, x, &dim, 1, keepdim)) return NULL;
    dlr_tensor *at = reduce(ctx, &position_op, how, &extent, x, 1);
    dlr_tensor *values = x->ndim ? dlr_gather(ctx, x, dim, at) : dlr_clone(ctx, x);
    if (indices) *indices = dlr_finish_reduction(ctx, &extent, at);
    return dlr_finish_reduction(ctx, &extent, values);
}

dlr_tensor *dlr_min(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool keepdim, dlr_tensor **indices) {
    return extreme_along(ctx, "min", DLR_REDUCE_ARGMIN, x, dim, keepdim, indices);
}

dlr_tensor *dlr_max(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool keepdim, dlr_tensor **indices) {
    return extreme_along(ctx, "max", DLR_REDUCE_ARGMAX, x, dim, keepdim, indices);
}
