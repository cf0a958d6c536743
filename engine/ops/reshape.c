/* New shapes for the same elements. */
#include "ops/views.h"
#include <string.h>

static void reshape_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = dlr_reshape(ctx, dy, node->edge[0].shape, node->edge[0].ndim);
}

const dlr_op dlr_reshape_op = {.name = "reshape", .view = true, .higher_order = true, .grad = reshape_grad};

/* Works out the size given as -1, if any. */
static bool complete_shape(dlr_context *ctx, const char *name, const dlr_tensor *x, const int64_t *given, int ndim,
                           int64_t *shape) {
    if (ndim < 0 || ndim > DLR_MAX_DIMS || !given) {
        if (!dlr_check_shape(ctx, name, given, ndim)) return false;
        ndim = 0;
    }
    int unknown = -1;
    for (int d = 0; d < ndim; d++) {
        shape[d] = given[d] == -1 ? 1 : given[d];
        if (given[d] == -1 && unknown >= 0)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: only one size may be -1, got %s", name,
                            dlr_sizes_text(given, ndim).text);
        if (given[d] == -1) unknown = d;
    }
    if (!dlr_check_shape(ctx, name, shape, ndim)) return false;
    int64_t known = 1, count = dlr_numel(x);
    for (int d = 0; d < ndim; d++) known *= shape[d];
    if (unknown >= 0 ? known == 0 || count % known != 0 : known != count)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the %lld elements of %s cannot take the shape %s", name,
                        (long long)count, dlr_shape_text(x).text, dlr_sizes_text(given, ndim).text);
    if (unknown >= 0) shape[unknown] = count / known;
    return dlr_check_shape(ctx, name, shape, ndim);
}

/* From the last dimension back, `x` is a series of runs of evenly spaced elements. Strides exist for the new shape if
 * each of its sizes fits inside one run. */
static bool find_strides(const dlr_tensor *x, const int64_t *shape, int ndim, int64_t *stride) {
    bool empty = dlr_numel(x) == 0;
    int next = x->ndim - 1;
    int64_t step = 1, left = 1; /* of the current run: its spacing, and how many elements are unassigned */
    for (int d = ndim - 1; d >= 0; d--) {
        while (!empty && left % shape[d] != 0) {
            while (x->shape[next] == 1) next--;
            if (left == 1) step = x->stride[next];
            if (x->stride[next] != step * left) return false;
            left *= x->shape[next--];
        }
        stride[d] = step;
        step *= dlr_max64(shape[d], 1);
        if (!empty) left /= shape[d];
    }
    return true;
}

static dlr_tensor *reshape(dlr_context *ctx, const char *name, dlr_tensor *x, const int64_t *given, int ndim,
                           bool writable) {
    int64_t shape[DLR_MAX_DIMS] = {0}, stride[DLR_MAX_DIMS] = {0};
    if (!DLR_GIVEN(ctx, name, x) || !complete_shape(ctx, name, x, given, ndim, shape)) return NULL;
    if (!find_strides(x, shape, ndim, stride)) return reshape(ctx, name, dlr_contiguous(ctx, x), shape, ndim, false);
    dlr_tensor *y = dlr_view_of(ctx, x);
    if (!y) return NULL;
    y->ndim = ndim;
    memcpy(y->shape, shape, sizeof shape);
    memcpy(y->stride, stride, sizeof stride);
    y->read_only |= !writable;
    return dlr_track(ctx, &dlr_reshape_op, NULL, y, &x, 1);
}

dlr_tensor *dlr_reshape(dlr_context *ctx, dlr_tensor *x, const int64_t *shape, int ndim) {
    return reshape(ctx, "reshape", x, shape, ndim, false);
}

dlr_tensor *dlr_view_as_shape(dlr_context *ctx, dlr_tensor *x, const int64_t *shape, int ndim) {
    return reshape(ctx, "view", x, shape, ndim, true);
}

dlr_tensor *dlr_flatten(dlr_context *ctx, dlr_tensor *x, int64_t start_dim, int64_t end_dim) {
    int first, last, ndim = 0;
    if (!DLR_GIVEN(ctx, "flatten", x) || !dlr_check_dim(ctx, "flatten", start_dim, x->ndim, &first) ||
        !dlr_check_dim(ctx, "flatten", end_dim, x->ndim, &last))
        return NULL;
    if (first > last)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "flatten: start_dim %d comes after end_dim %d in the shape %s", first,
                        last, dlr_shape_text(x).text);
    int64_t shape[DLR_MAX_DIMS] = {1};
    for (int d = 0; d < x->ndim; d++) {
        if (d > first && d <= last)
            shape[ndim - 1] *= x->shape[d];
        else
            shape[ndim++] = x->shape[d];
    }
    return reshape(ctx, "flatten", x, shape, ndim ? ndim : 1, false);
}
