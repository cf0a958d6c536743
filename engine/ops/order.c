/* Sorting, medians and running sums. The kernel only finds an order; gathering by it gives values and gradients. */
#include "ops/arranging.h"
#include <inttypes.h>
#include <math.h>

static const dlr_op sort_op = {.name = "sort", .kernel = DLR_KERNEL_SORT};

/* Wraps `dim` and gives its size, or -1 after an error. */
static int64_t size_along(dlr_context *ctx, const char *name, dlr_tensor *x, int64_t dim, int *along) {
    if (!DLR_GIVEN(ctx, name, x) || !dlr_check_dim(ctx, name, dim, x->ndim, along)) return -1;
    return x->ndim ? x->shape[*along] : 1;
}

dlr_tensor *dlr_find_ranks(dlr_context *ctx, const char *name, dlr_tensor *x, int dim, bool descending, int64_t first,
                           int64_t count) {
    if (!(x = dlr_at_least_vector(ctx, x))) return NULL;
    dlr_tensor *order = dlr_new(ctx, name, DLR_INT64, x->shape, x->ndim);
    dlr_call call = {.in = {x}, .out = {order}, .attr = {dim, descending, first, first + count}};
    order = dlr_apply(ctx, &sort_op, &call);
    return count == x->shape[dim] ? order : dlr_clone(ctx, dlr_narrow(ctx, order, dim, first, count));
}

static dlr_tensor *values_at(dlr_context *ctx, dlr_tensor *x, int dim, dlr_tensor *positions, dlr_tensor **indices) {
    positions = dlr_scalar_if(ctx, positions, x);
    dlr_tensor *y = positions ? dlr_gather(ctx, x, dim, positions) : NULL;
    if (indices) *indices = y ? positions : NULL;
    return y;
}

dlr_tensor *dlr_argsort(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool descending) {
    int along;
    int64_t size = size_along(ctx, "argsort", x, dim, &along);
    return size < 0 ? NULL : dlr_scalar_if(ctx, dlr_find_ranks(ctx, "argsort", x, along, descending, 0, size), x);
}

dlr_tensor *dlr_sort(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool descending, dlr_tensor **indices) {
    int along = 0;
    int64_t size = size_along(ctx, "sort", x, dim, &along);
    dlr_tensor *order = size < 0 ? NULL : dlr_find_ranks(ctx, "sort", x, along, descending, 0, size);
    return values_at(ctx, x, along, order, indices);
}

dlr_tensor *dlr_topk(dlr_context *ctx, dlr_tensor *x, int64_t k, int64_t dim, bool largest, dlr_tensor **indices) {
    int along = 0;
    int64_t size = size_along(ctx, "topk", x, dim, &along);
    if (size >= 0 && (k < 0 || k > size))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "topk: k must be from 0 to %" PRId64 " for dimension %d of %s, not %" PRId64,
                 size, along, dlr_shape_text(x).text, k);
    dlr_tensor *order = dlr_failed(ctx) ? NULL : dlr_find_ranks(ctx, "topk", x, along, largest, 0, k);
    return values_at(ctx, x, along, order, indices);
}

dlr_tensor *dlr_median(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool keepdim, dlr_tensor **indices) {
    int along = 0;
    if (indices) *indices = NULL;
    int64_t size = size_along(ctx, "median", x, dim, &along);
    if (size < 0) return NULL;
    if (size == 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "median: dimension %d of %s is empty", along, dlr_shape_text(x).text);
    dlr_tensor *middle = dlr_find_ranks(ctx, "median", x, along, false, (size - 1) / 2, 1);
    if (dlr_is_float(x->dtype)) {
        dlr_tensor *is_nan = dlr_isnan(ctx, x);
        middle = dlr_where(ctx, dlr_any(ctx, is_nan, &dim, 1, true), dlr_argmax(ctx, x, &dim, 1, true), middle);
    }
    dlr_tensor *y = values_at(ctx, x, along, middle, &middle);
    if (!keepdim && x->ndim > 0) {
        y = dlr_squeeze(ctx, y, &dim, 1);
        middle = dlr_squeeze(ctx, middle, &dim, 1);
    }
    if (dlr_failed(ctx)) return NULL;
    if (indices) *indices = middle;
    return y;
}

dlr_tensor *dlr_median_all(dlr_context *ctx, dlr_tensor *x) {
    if (!DLR_GIVEN(ctx, "median", x)) return NULL;
    if (dlr_numel(x) == 0 && dlr_is_float(x->dtype)) return dlr_mean(ctx, x, NULL, 0, false);
    dlr_tensor *y = dlr_median(ctx, dlr_flatten(ctx, dlr_detach(ctx, x), 0, -1), 0, false, NULL);
    if (!dlr_is_tracked(ctx, x)) return y;
    /* The largest of the elements that are not above it is the same value, and shares its gradient among ties. */
    return dlr_amax(ctx, dlr_masked_fill(ctx, x, dlr_gt(ctx, x, y), dlr_number(ctx, -INFINITY)), NULL, 0, false);
}

static dlr_tensor *running_sums(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool backwards);

static void cumsum_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = running_sums(ctx, dy, node->saved.attr[0], !node->saved.attr[1]);
}

static const dlr_op cumsum_op = {
    .name = "cumsum", .kernel = DLR_KERNEL_CUMSUM, .higher_order = true, .grad = cumsum_grad};

static dlr_tensor *running_sums(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool backwards) {
    if (!x) return NULL;
    dlr_tensor *y = dlr_new_in_order_of(ctx, "cumsum", dlr_is_float(x->dtype) ? x->dtype : DLR_INT64, x->shape, x);
    return dlr_apply(ctx, &cumsum_op, &(dlr_call){.in = {x}, .out = {y}, .attr = {dim, backwards}});
}

dlr_tensor *dlr_cumsum(dlr_context *ctx, dlr_tensor *x, int64_t dim) {
    int along;
    if (!DLR_GIVEN(ctx, "cumsum", x) || !dlr_check_dim(ctx, "cumsum", dim, x->ndim, &along)) return NULL;
    return dlr_scalar_if(ctx, running_sums(ctx, dlr_at_least_vector(ctx, x), along, false), x);
}
