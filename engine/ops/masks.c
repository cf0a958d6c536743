/* Selecting and assigning by a mask, composed of other ops. */
#include "ops/arranging.h"
#include <inttypes.h>

/* Leaves the shape that `x` and the mask broadcast to; in place, that must be the shape of `x`. */
static bool check_mask(dlr_context *ctx, const char *name, dlr_tensor *x, dlr_tensor *mask, bool in_place,
                       int64_t *shape, int *ndim) {
    if (!DLR_GIVEN(ctx, name, x, mask) || (in_place && !dlr_check_writable(ctx, name, x))) return false;
    if (mask->dtype != DLR_BOOL)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the mask must be bool, but is %s", name,
                        dlr_dtype_name(mask->dtype));
    if (!dlr_broadcast_shape(ctx, name, (dlr_tensor *[]){x, mask}, 2, shape, ndim)) return false;
    for (int d = 0; in_place && d < *ndim; d++)
        if (*ndim != x->ndim || shape[d] != x->shape[d])
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the mask %s does not broadcast to the input %s", name,
                            dlr_shape_text(mask).text, dlr_shape_text(x).text);
    return true;
}

static dlr_tensor *masked_fill(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *value, bool in_place) {
    const char *name = "masked_fill";
    int64_t shape[DLR_MAX_DIMS];
    int ndim;
    if (!check_mask(ctx, name, x, mask, in_place, shape, &ndim)) return NULL;
    dlr_tensor *y = dlr_where(ctx, mask, dlr_fill_value(ctx, name, value, x->dtype), x);
    return in_place ? dlr_copy_(ctx, x, y) : y;
}

dlr_tensor *dlr_masked_fill(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *value) {
    return masked_fill(ctx, x, mask, value, false);
}

dlr_tensor *dlr_masked_fill_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *value) {
    return masked_fill(ctx, x, mask, value, true);
}

static dlr_tensor *flat(dlr_context *ctx, dlr_tensor *x, const int64_t *shape, int ndim) {
    return dlr_flatten(ctx, dlr_expand(ctx, x, shape, ndim), 0, -1);
}

/* The positions at which the one-dimensional `mask` holds. The k-th of them is the number of elements before the
 * running count passes k, which is the running sum of a histogram of those counts. */
static dlr_tensor *true_positions(dlr_context *ctx, const char *name, dlr_tensor *mask) {
    if (!mask) return NULL;
    if (mask->shape[0] == 0) return dlr_positions(ctx, name, 0, 0, 1);
    dlr_tensor *seen = dlr_cumsum(ctx, mask, 0);
    double total = dlr_item(ctx, dlr_select(ctx, seen, 0, -1));
    if (dlr_failed(ctx)) return NULL;
    dlr_tensor *histogram = dlr_new_full(ctx, DLR_INT64, (int64_t[]){(int64_t)total + 1}, 1, 0);
    dlr_scatter_add_(ctx, histogram, 0, seen, dlr_number(ctx, 1));
    return dlr_cumsum(ctx, dlr_narrow(ctx, histogram, 0, 0, (int64_t)total), 0);
}

dlr_tensor *dlr_masked_select(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask) {
    const char *name = "masked_select";
    int64_t shape[DLR_MAX_DIMS];
    int ndim;
    if (!check_mask(ctx, name, x, mask, false, shape, &ndim)) return NULL;
    dlr_tensor *positions = true_positions(ctx, name, flat(ctx, mask, shape, ndim));
    return dlr_select_slices(ctx, name, flat(ctx, x, shape, ndim), 0, positions);
}

static dlr_tensor *masked_scatter(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *source,
                                  bool in_place) {
    const char *name = "masked_scatter";
    int64_t shape[DLR_MAX_DIMS];
    int ndim;
    if (!DLR_GIVEN(ctx, name, source) || !check_mask(ctx, name, x, mask, in_place, shape, &ndim)) return NULL;
    if (source->dtype != x->dtype)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the source must be %s like the input, but is %s", name,
                        dlr_dtype_name(x->dtype), dlr_dtype_name(source->dtype));
    dlr_tensor *positions = true_positions(ctx, name, flat(ctx, mask, shape, ndim));
    if (!positions) return NULL;
    if (positions->shape[0] > dlr_numel(source))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the mask selects %" PRId64 " elements, but the source is %s",
                        name, positions->shape[0], dlr_shape_text(source).text);
    dlr_tensor *y = dlr_scatter(ctx, flat(ctx, x, shape, ndim), 0, positions, dlr_flatten(ctx, source, 0, -1));
    y = dlr_view_as_shape(ctx, y, shape, ndim);
    return in_place ? dlr_copy_(ctx, x, y) : y;
}

dlr_tensor *dlr_masked_scatter(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *source) {
    return masked_scatter(ctx, x, mask, source, false);
}

dlr_tensor *dlr_masked_scatter_(dlr_context *ctx, dlr_tensor *x, dlr_tensor *mask, dlr_tensor *source) {
    return masked_scatter(ctx, x, mask, source, true);
}

dlr_tensor *dlr_nonzero(dlr_context *ctx, dlr_tensor *x) {
    if (!DLR_GIVEN(ctx, "nonzero", x)) return NULL;
    dlr_tensor *rest = true_positions(ctx, "nonzero", dlr_flatten(ctx, dlr_cast(ctx, x, DLR_BOOL), 0, -1));
    dlr_tensor *y = rest ? dlr_new(ctx, "nonzero", DLR_INT64, (int64_t[]){rest->shape[0], x->ndim}, 2) : NULL;
    if (!y || dlr_numel(y) == 0) return y;
    for (int d = x->ndim - 1; d > 0; d--) {
        dlr_tensor *size = dlr_number(ctx, (double)x->shape[d]), *outer = dlr_floor_divide(ctx, rest, size);
        dlr_copy_(ctx, dlr_select(ctx, y, 1, d), dlr_sub(ctx, rest, dlr_mul(ctx, outer, size)));
        rest = outer;
    }
    return dlr_copy_(ctx, dlr_select(ctx, y, 1, 0), rest) ? y : NULL;
}
