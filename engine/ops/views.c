/* Ops that only change how a storage is seen. */
#include "ops/views.h"
#include "autograd.h"

dlr_tensor *dlr_view_of(dlr_context *ctx, dlr_tensor *x) {
    dlr_tensor *y = dlr_alias(ctx, x);
    if (!y) return NULL;
    y->base = dlr_keep(ctx, x->base ? x->base : x);
    y->rewrites = y->base->rewrites;
    y->untracked_view = x->untracked_view || (!ctx->grad_enabled && y->base->requires_grad);
    return y;
}

static dlr_tensor *finish(dlr_context *ctx, const dlr_op *op, const dlr_call *call, dlr_tensor *y, dlr_tensor *x) {
    if (y && dlr_numel(y) == 0) y->offset = 0; /* it could lie past the storage's end */
    return dlr_track(ctx, op, call, y, &x, 1);
}

static bool check_has_dim(dlr_context *ctx, const char *name, dlr_tensor *x, int64_t dim, int *wrapped) {
    *wrapped = 0;
    if (!DLR_GIVEN(ctx, name, x)) return false;
    if (x->ndim == 0) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the tensor is a scalar, with no dimensions", name);
    if (dim < -x->ndim || dim >= x->ndim)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: dimension %lld is out of range for the shape %s", name,
                        (long long)dim, dlr_shape_text(x).text);
    return dlr_check_dim(ctx, name, dim, x->ndim, wrapped);
}

static void remove_dim(dlr_tensor *y, int dim) {
    for (int d = dim; d + 1 < y->ndim; d++) {
        y->shape[d] = y->shape[d + 1];
        y->stride[d] = y->stride[d + 1];
    }
    y->ndim--;
}

dlr_tensor *dlr_detach(dlr_context *ctx, dlr_tensor *x) {
    return DLR_GIVEN(ctx, "detach", x) ? dlr_alias(ctx, x) : NULL;
}

/* attr: dim, start, step. */
static dlr_tensor *slice_part(dlr_context *ctx, const dlr_node *node, const dlr_tensor *dy, dlr_tensor *whole) {
    int64_t dim = node->saved.attr[0], start = node->saved.attr[1], step = node->saved.attr[2];
    if (dy->ndim < node->edge[0].ndim) return dlr_select(ctx, whole, dim, start);
    return dlr_narrow(ctx, dlr_slice(ctx, whole, dim, start, INT64_MAX, step), dim, 0, dy->shape[dim]);
}

static const dlr_op slice_op = {.name = "slice", .view = true, .part = slice_part};

static dlr_tensor *cut(dlr_context *ctx, dlr_tensor *x, int dim, int64_t start, int64_t length, int64_t step,
                       bool drop) {
    dlr_tensor *y = dlr_view_of(ctx, x);
    if (!y) return NULL;
    y->offset += start * y->stride[dim];
    y->shape[dim] = length;
    if (length > 1) y->stride[dim] *= step;
    if (drop) remove_dim(y, dim);
    return finish(ctx, &slice_op, &(dlr_call){.attr = {dim, start, step}}, y, x);
}

dlr_tensor *dlr_narrow(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t start, int64_t length) {
    int d;
    if (!check_has_dim(ctx, "narrow", x, dim, &d)) return NULL;
    int64_t first = start < 0 ? start + x->shape[d] : start;
    if (first < 0 || length < 0 || length > x->shape[d] - first)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "narrow: %lld elements from %lld do not fit in dimension %d of %s",
                        (long long)length, (long long)start, d, dlr_shape_text(x).text);
    return cut(ctx, x, d, first, length, 1, false);
}

dlr_tensor *dlr_slice(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t start, int64_t stop, int64_t step) {
    int d;
    if (!check_has_dim(ctx, "slice", x, dim, &d)) return NULL;
    if (step < 1)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "slice: the step must be positive, got %lld; flip reverses",
                        (long long)step);
    int64_t size = x->shape[d];
    start = start < 0 ? dlr_max64(start + size, 0) : dlr_min64(start, size);
    stop = stop < 0 ? dlr_max64(stop + size, 0) : dlr_min64(stop, size);
    return cut(ctx, x, d, start, dlr_ceil_div(dlr_max64(stop - start, 0), step), step, false);
}

dlr_tensor *dlr_select(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t index) {
    int d;
    if (!check_has_dim(ctx, "select", x, dim, &d)) return NULL;
    if (index < -x->shape[d] || index >= x->shape[d])
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "select: index %lld is out of range in dimension %d of %s; indices count from 0",
                        (long long)index, d, dlr_shape_text(x).text);
    return cut(ctx, x, d, index < 0 ? index + x->shape[d] : index, 1, 1, true);
}

/* attr: the inverse permutation. */
static void permute_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = dlr_permute(ctx, dy, node->saved.attr, dy->ndim);
}

static const dlr_op permute_op = {.name = "permute", .view = true, .higher_order = true, .grad = permute_grad};

dlr_tensor *dlr_permute(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count) {
    unsigned mask;
    if (!DLR_GIVEN(ctx, "permute", x)) return NULL;
    if (count != x->ndim)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "permute: expected %d dimensions for the shape %s, got %d", x->ndim,
                        dlr_shape_text(x).text, count);
    dlr_tensor *y = dlr_check_dims(ctx, "permute", dims, count, x->ndim, &mask) ? dlr_view_of(ctx, x) : NULL;
    if (!y) return NULL;
    dlr_call call = {0};
    for (int d = 0; d < count; d++) {
        int64_t from = dims[d] < 0 ? dims[d] + count : dims[d];
        y->shape[d] = x->shape[from];
        y->stride[d] = x->stride[from];
        call.attr[from] = d;
    }
    return finish(ctx, &permute_op, &call, y, x);
}

dlr_tensor *dlr_transpose(dlr_context *ctx, dlr_tensor *x, int64_t dim0, int64_t dim1) {
    int first, second;
    if (!DLR_GIVEN(ctx, "transpose", x) || !dlr_check_dim(ctx, "transpose", dim0, x->ndim, &first) ||
        !dlr_check_dim(ctx, "transpose", dim1, x->ndim, &second))
        return NULL;
    int64_t dims[DLR_MAX_DIMS];
    for (int d = 0; d < DLR_MAX_DIMS; d++) dims[d] = d == first ? second : d == second ? first : d;
    return dlr_permute(ctx, x, dims, x->ndim);
}

static bool check_room_for_dim(dlr_context *ctx, const char *name, const dlr_tensor *x) {
    if (x->ndim == DLR_MAX_DIMS)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: a tensor has at most %d dimensions, and %s has that many", name,
                 DLR_MAX_DIMS, dlr_shape_text(x).text);
    return !dlr_failed(ctx);
}

dlr_tensor *dlr_unsqueeze(dlr_context *ctx, dlr_tensor *x, int64_t dim) {
    int at;
    if (!DLR_GIVEN(ctx, "unsqueeze", x) || !dlr_check_dim(ctx, "unsqueeze", dim, x->ndim + 1, &at)) return NULL;
    dlr_tensor *y = check_room_for_dim(ctx, "unsqueeze", x) ? dlr_view_of(ctx, x) : NULL;
    if (!y) return NULL;
    for (int d = at; d < x->ndim; d++) {
        y->shape[d + 1] = x->shape[d];
        y->stride[d + 1] = x->stride[d];
    }
    y->shape[at] = 1;
    y->stride[at] = at < x->ndim ? x->shape[at] * x->stride[at] : 1;
    y->ndim++;
    return finish(ctx, &dlr_reshape_op, NULL, y, x);
}

dlr_tensor *dlr_squeeze(dlr_context *ctx, dlr_tensor *x, const int64_t *dims, int count) {
    unsigned mask;
    if (!DLR_GIVEN(ctx, "squeeze", x) || !dlr_check_dims(ctx, "squeeze", dims, count, x->ndim, &mask)) return NULL;
    dlr_tensor *y = dlr_view_of(ctx, x);
    for (int d = x->ndim - 1; y && d >= 0; d--)
        if ((mask >> d & 1) && x->shape[d] == 1) remove_dim(y, d);
    return finish(ctx, &dlr_reshape_op, NULL, y, x);
}

static const dlr_op expand_op = {.name = "expand", .view = true, .grad = dlr_identity_grad};

dlr_tensor *dlr_expand(dlr_context *ctx, dlr_tensor *x, const int64_t *shape, int ndim) {
    if (!DLR_GIVEN(ctx, "expand", x)) return NULL;
    if ((ndim < 0 || ndim > DLR_MAX_DIMS || !shape) && !dlr_check_shape(ctx, "expand", shape, ndim)) return NULL;
    dlr_tensor *y = dlr_view_of(ctx, x);
    if (!y) return NULL;
    bool fits = ndim >= x->ndim;
    y->ndim = ndim;
    for (int d = 0; shape && d < ndim && fits; d++) {
        int own = d - (ndim - x->ndim);
        bool stays = own >= 0 && (shape[d] == -1 || shape[d] == x->shape[own]);
        fits = stays || own < 0 || x->shape[own] == 1;
        y->shape[d] = stays ? x->shape[own] : shape[d];
        y->stride[d] = stays ? x->stride[own] : 0;
    }
    if (!fits)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "expand: the shape %s does not broadcast to %s",
                        dlr_shape_text(x).text, dlr_sizes_text(shape, ndim).text);
    return dlr_check_shape(ctx, "expand", y->shape, ndim) ? finish(ctx, &expand_op, NULL, y, x) : NULL;
}

/* attr: dim, size, step. */
static void unfold_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    const int64_t *attr = node->saved.attr;
    dx[0] = dlr_zeros_for_input(ctx, node, 0);
    dlr_add_overlapping(ctx, dlr_unfold(ctx, dx[0], attr[0], attr[1], attr[2]), dy);
}

static const dlr_op unfold_op = {.name = "unfold", .view = true, .higher_order = true, .grad = unfold_grad};

dlr_tensor *dlr_unfold(dlr_context *ctx, dlr_tensor *x, int64_t dim, int64_t size, int64_t step) {
    int d;
    if (!check_has_dim(ctx, "unfold", x, dim, &d) || !check_room_for_dim(ctx, "unfold", x)) return NULL;
    if (size < 0 || size > x->shape[d] || step < 1)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "unfold: windows of %lld at a step of %lld do not fit in dimension %d of %s", (long long)size,
                        (long long)step, d, dlr_shape_text(x).text);
    dlr_tensor *y = dlr_view_of(ctx, x);
    if (!y) return NULL;
    y->shape[y->ndim] = size;
    y->stride[y->ndim++] = x->stride[d];
    y->shape[d] = (x->shape[d] - size) / step + 1;
    if (y->shape[d] > 1) y->stride[d] *= step;
    if (!dlr_check_shape(ctx, "unfold", y->shape, y->ndim)) return NULL;
    return finish(ctx, &unfold_op, &(dlr_call){.attr = {d, size, step}}, y, x);
}
