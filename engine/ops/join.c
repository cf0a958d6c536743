/* cat, stack and pad. */
#include "context.h"
#include "ops/arranging.h"
#include <inttypes.h>
#include <string.h>

/* ---- cat and stack ---- */

/* attr[0] is the dimension. An input with another number of dimensions has the shape [0], and takes no room. */
static void cat_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    int64_t dim = node->saved.attr[0], start = 0;
    for (int k = 0; k < node->count; k++) {
        const dlr_edge *edge = &node->edge[k];
        if (edge->ndim != dy->ndim) continue;
        if (dlr_needs_grad(node, k) && edge->shape[dim] > 0) dx[k] = dlr_narrow(ctx, dy, dim, start, edge->shape[dim]);
        start += edge->shape[dim];
    }
}

static const dlr_op cat_op = {.name = "cat", .higher_order = true, .grad = cat_grad};

static bool is_placeholder(const dlr_tensor *x) { return x->ndim == 1 && x->shape[0] == 0; }

static bool check_list(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int count) {
    if (!tensors || count < 1) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected at least one tensor", name);
    return !dlr_failed(ctx) && dlr_check_given(ctx, name, tensors, count);
}

static bool same_outside(const dlr_tensor *a, const dlr_tensor *b, int dim) {
    for (int d = 0; d < a->ndim; d++)
        if (d != dim && a->shape[d] != b->shape[d]) return false;
    return a->ndim == b->ndim;
}

/* Tells the planner that nothing else is written to `part`, so that `x` can be made there in the first place. */
static void copy_part(dlr_context *ctx, dlr_tensor *part, dlr_tensor *x) {
    static const dlr_op part_op = {.name = "cat", .kernel = DLR_KERNEL_COPY};
    if (part && !x->is_number && x->storage->device == part->storage->device)
        dlr_apply(ctx, &part_op, &(dlr_call){.in = {x}, .out = {part}, .attr = {true}});
    else
        dlr_copy_(ctx, part, x);
}

static dlr_tensor *join(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int count, int64_t along) {
    int first = 0, dim;
    while (first < count - 1 && is_placeholder(tensors[first])) first++;
    const dlr_tensor *like = tensors[first];
    if (!dlr_check_dim(ctx, name, is_placeholder(like) ? 0 : along, like->ndim, &dim)) return NULL;
    int64_t shape[DLR_MAX_DIMS], total = 0;
    for (int k = 0; k < count; k++) {
        const dlr_tensor *x = tensors[k];
        if (is_placeholder(x)) continue;
        if (x->ndim == 0)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: tensor %d is a scalar; stack joins those", name, k);
        if (!same_outside(tensors[first], x, dim))
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                            "%s: shapes must agree outside dimension %d, but tensor %d is %s and tensor %d is %s", name,
                            dim, first, dlr_shape_text(tensors[first]).text, k, dlr_shape_text(x).text);
        if (__builtin_add_overflow(total, x->shape[dim], &total))
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the size of dimension %d overflows", name, dim);
        /* A single channel is both first and last, so a wider input knows the order better. */
        if (like->shape[dim] <= 1 && x->shape[dim] > 1) like = x;
    }
    memcpy(shape, like->shape, sizeof shape);
    shape[dim] = total;
    dlr_tensor *y = dlr_new_in_order_of(ctx, name, dlr_result_type(tensors, count), shape, like);

    bool tracking = dlr_set_grad_enabled(ctx, false);
    int64_t start = 0;
    for (int k = 0; k < count && !dlr_failed(ctx); k++) {
        if (is_placeholder(tensors[k])) continue;
        copy_part(ctx, dlr_narrow(ctx, y, dim, start, tensors[k]->shape[dim]), tensors[k]);
        start += tensors[k]->shape[dim];
    }
    dlr_set_grad_enabled(ctx, tracking);
    return dlr_track(ctx, &cat_op, &(dlr_call){.attr = {dim}}, y, tensors, count);
}

dlr_tensor *dlr_cat(dlr_context *ctx, dlr_tensor *const *tensors, int count, int64_t dim) {
    return check_list(ctx, "cat", tensors, count) ? join(ctx, "cat", tensors, count, dim) : NULL;
}

dlr_tensor *dlr_stack(dlr_context *ctx, dlr_tensor *const *tensors, int count, int64_t dim) {
    int wrapped;
    if (!check_list(ctx, "stack", tensors, count) || !dlr_check_dim(ctx, "stack", dim, tensors[0]->ndim + 1, &wrapped))
        return NULL;
    if (tensors[0]->ndim == DLR_MAX_DIMS)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "stack: a tensor has at most %d dimensions", DLR_MAX_DIMS);
    for (int k = 1; k < count; k++)
        if (!dlr_same_shape(tensors[0], tensors[k]))
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "stack: shapes must agree, but tensor 0 is %s and tensor %d is %s",
                            dlr_shape_text(tensors[0]).text, k, dlr_shape_text(tensors[k]).text);
    dlr_tensor **slices = dlr_small_take(&ctx->small, (size_t)count * sizeof *slices);
    if (!slices) return dlr_fail(ctx, DLR_ERROR_MEMORY, "stack: out of memory for a list of %d tensors", count);
    for (int k = 0; k < count; k++) slices[k] = dlr_unsqueeze(ctx, tensors[k], wrapped);
    dlr_tensor *y = dlr_failed(ctx) ? NULL : join(ctx, "stack", slices, count, wrapped);
    dlr_small_give(&ctx->small, slices, (size_t)count * sizeof *slices);
    return y;
}

/* ---- pad ---- */

/* The amounts of each dimension. */
typedef struct margins {
    int64_t before[DLR_MAX_DIMS], after[DLR_MAX_DIMS];
} margins;

/* The part of the padded `y` that holds an input of the given shape. */
static dlr_tensor *interior(dlr_context *ctx, dlr_tensor *y, const int64_t *before, const int64_t *shape) {
    for (int d = 0; y && d < y->ndim; d++)
        if (shape[d] != y->shape[d]) y = dlr_narrow(ctx, y, d, before[d], shape[d]);
    return y;
}

static void pad_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = interior(ctx, dy, node->saved.attr, node->edge[0].shape);
}

static const dlr_op pad_op = {.name = "pad", .higher_order = true, .grad = pad_grad};

/* Carries out the negative amounts, and leaves 0 in their place. */
static dlr_tensor *crop(dlr_context *ctx, dlr_tensor *x, margins *pad) {
    for (int d = 0; x && d < x->ndim; d++) {
        int64_t front = dlr_max64(-pad->before[d], 0), back = dlr_max64(-pad->after[d], 0);
        if (front + back > x->shape[d])
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "pad: cannot crop %" PRId64 " from dimension %d of size %" PRId64,
                            front + back, d, x->shape[d]);
        if (front + back > 0) x = dlr_narrow(ctx, x, d, front, x->shape[d] - front - back);
        pad->before[d] += front;
        pad->after[d] += back;
    }
    return x;
}

static dlr_tensor *pad_with_value(dlr_context *ctx, dlr_tensor *x, const margins *pad, double value) {
    dlr_call call = {0};
    int64_t shape[DLR_MAX_DIMS];
    for (int d = 0; d < x->ndim; d++) {
        shape[d] = pad->before[d] + x->shape[d] + pad->after[d];
        call.attr[d] = pad->before[d];
    }
    dlr_tensor *filler = dlr_fill_value(ctx, "pad", dlr_number(ctx, value), x->dtype);
    dlr_tensor *y = filler ? dlr_fill_(ctx, dlr_new_in_order_of(ctx, "pad", x->dtype, shape, x), value) : NULL;
    bool tracking = dlr_set_grad_enabled(ctx, false);
    dlr_copy_(ctx, interior(ctx, y, pad->before, x->shape), x);
    dlr_set_grad_enabled(ctx, tracking);
    return dlr_track(ctx, &pad_op, &call, y, &x, 1);
}

/* Pads one dimension by selecting, for each place of the result, the slice that it mirrors, repeats or wraps to. */
static dlr_tensor *pad_with_slices(dlr_context *ctx, dlr_tensor *x, int dim, const margins *pad, dlr_pad_mode mode) {
    static const char *const names[] = {"constant", "reflect", "replicate", "circular"};
    int64_t size = x->shape[dim], before = pad->before[dim], after = pad->after[dim];
    int64_t most = mode == DLR_PAD_REFLECT ? size - 1 : mode == DLR_PAD_CIRCULAR ? size : INT64_MAX;
    if (size == 0 || dlr_max64(before, after) > most || before + size + after < 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "pad: mode \"%s\" cannot pad dimension %d of %s by %" PRId64 " and %" PRId64, names[mode], dim,
                        dlr_shape_text(x).text, before, after);
    dlr_tensor *index = dlr_positions(ctx, "pad", -before, before + size + after, 1);
    dlr_tensor *last = dlr_number(ctx, (double)(size - 1));
    if (mode == DLR_PAD_REFLECT)
        index = dlr_sub(ctx, last, dlr_abs(ctx, dlr_sub(ctx, last, dlr_abs(ctx, index))));
    else if (mode == DLR_PAD_REPLICATE)
        index = dlr_clamp(ctx, index, dlr_number(ctx, 0), last);
    else
        index = dlr_remainder(ctx, index, dlr_number(ctx, (double)size));
    return dlr_select_slices(ctx, "pad", x, dim, index);
}

dlr_tensor *dlr_pad(dlr_context *ctx, dlr_tensor *x, const int64_t *amounts, int count, dlr_pad_mode mode,
                    double value) {
    if (!DLR_GIVEN(ctx, "pad", x) || !dlr_check_sizes_given(ctx, "pad", "pad", amounts, count)) return NULL;
    if (count % 2 != 0 || count > 2 * x->ndim)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "pad: expected pairs of amounts, at most %d for %s, but got %d amounts", x->ndim,
                        dlr_shape_text(x).text, count);
    if ((unsigned)mode > DLR_PAD_CIRCULAR) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "pad: %d is no mode", (int)mode);
    if (mode != DLR_PAD_CONSTANT && value != 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "pad: only the mode \"constant\" takes a value, but got %g", value);
    margins pad = {0};
    for (int k = 0; k < count; k++) {
        int dim = x->ndim - 1 - k / 2;
        const int64_t most = INT64_C(1) << 53;
        if (amounts[k] < -most || amounts[k] > most || x->shape[dim] > most)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "pad: dimension %d of %s padded by %" PRId64 " is too large", dim,
                            dlr_shape_text(x).text, amounts[k]);
        (k % 2 ? pad.after : pad.before)[dim] = amounts[k];
    }
    dlr_tensor *y = mode == DLR_PAD_CONSTANT || mode == DLR_PAD_CIRCULAR ? crop(ctx, x, &pad) : x;
    if (!y) return NULL;
    if (mode == DLR_PAD_CONSTANT) return pad_with_value(ctx, y, &pad, value);
    const dlr_tensor *cropped = y;
    for (int d = x->ndim - 1; y && d >= 0; d--)
        if (pad.before[d] != 0 || pad.after[d] != 0) y = pad_with_slices(ctx, y, d, &pad, mode);
    return y == cropped ? dlr_clone(ctx, y) : y;
}
