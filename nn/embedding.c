/* Rows of a table by index, and labels as rows of the identity. */
#include "labels.h"

enum { PADDING_ROW }; /* attribute; -1 for none */

static void embedding_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = dlr_index_add_(ctx, dlr_zeros_for_input(ctx, node, 0), 0, node->saved.in[1], dy);
    int64_t padding = node->saved.attr[PADDING_ROW];
    if (padding >= 0) dlr_fill_(ctx, dlr_select(ctx, dx[0], 0, padding), 0);
}

/* `labels` as int64, once they are known to be below `limit`. */
static dlr_tensor *in_range(dlr_context *ctx, const dlr_op *op, dlr_tensor *labels, int64_t limit, bool are_indices) {
    if (labels->ndim == DLR_MAX_DIMS)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected input of at most %d dimensions, got %s", op->name,
                        DLR_MAX_DIMS - 1, dlr_shape_text(labels).text);
    dlr_tensor *checked = dlr_new(ctx, op->name, DLR_INT64, labels->shape, labels->ndim);
    return dlr_apply(ctx, op, &(dlr_call){.in = {labels}, .out = {checked}, .attr = {limit, false, 0, are_indices}});
}

/* Sets `shape` to that of `labels`, followed by `size`. */
static void append_size(const dlr_tensor *labels, int64_t size, int64_t *shape) {
    for (int d = 0; d < labels->ndim; d++) shape[d] = labels->shape[d];
    shape[labels->ndim] = size;
}

dlr_tensor *dlr_embedding(dlr_context *ctx, dlr_tensor *indices, dlr_tensor *weight, const int64_t *padding_idx) {
    static const dlr_op check_op = {.name = "embedding", .kernel = DLR_KERNEL_LABELS};
    static const dlr_op op = {
        .name = "embedding", .saves = DLR_SAVE_IN(1), .higher_order = true, .grad = embedding_grad};
    if (!DLR_GIVEN(ctx, op.name, indices, weight) || !dlr_check_labels(ctx, op.name, "input", indices)) return NULL;
    if (weight->ndim != 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "embedding: expected weight [rows, features], got %s",
                        dlr_shape_text(weight).text);
    int64_t rows = weight->shape[0], padding = -1, shape[DLR_MAX_DIMS];
    if (padding_idx) {
        if (*padding_idx < -rows || *padding_idx >= rows)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "embedding: padding_idx %lld is out of range for weight %s",
                            (long long)*padding_idx, dlr_shape_text(weight).text);
        padding = *padding_idx < 0 ? *padding_idx + rows : *padding_idx;
    }
    dlr_tensor *list = dlr_flatten(ctx, in_range(ctx, &check_op, indices, rows, true), 0, -1);
    dlr_tensor *found = dlr_index_select(ctx, dlr_detach(ctx, weight), 0, list);
    if (!found) return NULL;
    found = dlr_track(ctx, &op, &(dlr_call){.in = {weight, list}, .attr = {padding}}, found, &weight, 1);
    append_size(indices, weight->shape[1], shape);
    return dlr_view_as_shape(ctx, dlr_contiguous(ctx, found), shape, indices->ndim + 1);
}

dlr_tensor *dlr_one_hot(dlr_context *ctx, dlr_tensor *labels, int64_t num_classes) {
    static const dlr_op op = {.name = "one_hot", .kernel = DLR_KERNEL_LABELS};
    if (!DLR_GIVEN(ctx, op.name, labels) || !dlr_check_labels(ctx, op.name, "input", labels)) return NULL;
    if (num_classes == -1 && dlr_numel(labels) > 0) {
        double largest = dlr_item(ctx, dlr_amax(ctx, labels, NULL, 0, false));
        num_classes = largest >= 0x1p62 ? INT64_MAX : largest > 0 ? (int64_t)largest + 1 : 1;
    }
    if (num_classes < 1)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "one_hot: expected num_classes above 0, or -1 with some labels, got %lld for input %s",
                        (long long)num_classes, dlr_shape_text(labels).text);
    dlr_tensor *index = dlr_unsqueeze(ctx, in_range(ctx, &op, labels, num_classes, false), -1);
    if (!index) return NULL;
    int64_t shape[DLR_MAX_DIMS];
    append_size(labels, num_classes, shape);
    dlr_tensor *zeros = dlr_fill_(ctx, dlr_new(ctx, op.name, DLR_INT64, shape, index->ndim), 0);
    return dlr_scatter_(ctx, zeros, -1, index, dlr_number(ctx, 1));
}
