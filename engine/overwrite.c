/* Gradients through in-place writes. A write to a view is a write to its base, so both gradients here lay `dy` out as
 * the base is laid out, and then look at it through the view's strides: attr[0..7], with the offset in attr[8]. */
#include "autograd.h"
#include "ops/views.h"
#include <string.h>

enum { OFFSET = DLR_MAX_DIMS };

static dlr_call geometry_of(const dlr_tensor *view) {
    dlr_call call = {.attr[OFFSET] = view->offset - view->base->offset};
    for (int d = 0; d < view->ndim; d++) call.attr[d] = view->stride[d];
    return call;
}

static dlr_tensor *restride(dlr_tensor *y, const int64_t *shape, const int64_t *stride, int ndim) {
    if (!y) return NULL;
    y->ndim = ndim;
    memcpy(y->shape, shape, sizeof *shape * (size_t)ndim);
    memcpy(y->stride, stride, sizeof *stride * (size_t)ndim);
    return y;
}

static dlr_tensor *zeros_like_base(dlr_context *ctx, const dlr_edge *base) {
    int64_t span = 1;
    for (int d = 0; d < base->ndim; d++) span += dlr_max64(base->shape[d] - 1, 0) * base->stride[d];
    return restride(dlr_new_full(ctx, base->dtype, &span, 1, 0), base->shape, base->stride, base->ndim);
}

/* Taken before `whole` is written to, so that under create_graph it follows those writes as any view does. */
static dlr_tensor *window(dlr_context *ctx, const dlr_node *node, dlr_tensor *whole, const int64_t *shape, int ndim) {
    dlr_tensor *part = restride(dlr_view_of(ctx, whole), shape, node->saved.attr, ndim);
    if (part && dlr_numel(part)) part->offset = node->saved.attr[OFFSET];
    return part;
}

void dlr_add_overlapping(dlr_context *ctx, dlr_tensor *target, dlr_tensor *values) {
    if (dlr_failed(ctx)) return;
    if (!dlr_overlaps_itself(target)) {
        dlr_add_(ctx, target, values);
        return;
    }
    /* Splits along the shortest dimension whose removal ends the overlap, or else along the shortest of all. */
    int split = -1;
    bool split_cures = false;
    for (int d = 0; d < target->ndim; d++) {
        if (target->shape[d] == 1) continue;
        dlr_tensor rest = *target;
        rest.shape[d] = 1;
        bool cures = !dlr_overlaps_itself(&rest);
        if (split < 0 || cures > split_cures || (cures == split_cures && target->shape[d] < target->shape[split])) {
            split = d;
            split_cures = cures;
        }
    }
    for (int64_t i = 0; i < target->shape[split] && !dlr_failed(ctx); i++)
        dlr_add_overlapping(ctx, dlr_select(ctx, target, split, i), dlr_select(ctx, values, split, i));
}

static void view_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = zeros_like_base(ctx, &node->edge[0]);
    dlr_add_overlapping(ctx, window(ctx, node, dx[0], dy->shape, dy->ndim), dy);
}

static const dlr_op view_op = {.name = "view", .view = true, .higher_order = true, .grad = view_grad};

bool dlr_refresh_view(dlr_context *ctx, dlr_tensor *x) {
    if (!dlr_is_stale_view(x)) return true;
    dlr_call call = geometry_of(x);
    if (!dlr_attach(ctx, x, dlr_node_new(ctx, &view_op, 0, &call, &x->base, 1))) return false;
    x->rewrites = x->base->rewrites;
    return true;
}

/* The written part's gradient goes to the source, and the rest to what the base was before. */
static void overwrite_part_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dx[0] = zeros_like_base(ctx, &node->edge[0]);
    dlr_tensor *part = window(ctx, node, dx[0], node->edge[1].shape, node->edge[1].ndim);
    dlr_copy_(ctx, dx[0], dy);
    if (dlr_needs_grad(node, 1)) dx[1] = dlr_clone(ctx, part);
    dlr_fill_(ctx, part, 0);
}

static const dlr_op overwrite_all_op = {.name = "copy_", .grad = dlr_identity_grad};
static const dlr_op overwrite_part_op = {.name = "copy_", .higher_order = true, .grad = overwrite_part_grad};

dlr_node *dlr_overwrite_node(dlr_context *ctx, dlr_tensor *x, dlr_tensor *source) {
    if (!x->base) return dlr_node_new(ctx, &overwrite_all_op, 0, NULL, &source, 1);
    if (dlr_overlaps_itself(x->base))
        return dlr_fail(
            ctx, DLR_ERROR_STATE,
            "copy_: cannot track a write to part of a tensor %s whose elements share addresses; clone it first",
            dlr_shape_text(x->base).text);
    dlr_call call = geometry_of(x);
    return dlr_node_new(ctx, &overwrite_part_op, 0, &call, (dlr_tensor *[]){x->base, source}, 2);
}
