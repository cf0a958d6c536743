/* Gradients that enter the graph themselves.
 *
 * Saved tensors have no nodes and gradient kernels have no gradients, so tracking an arbitrary grad() would lose terms
 * without a sign. It is done only for ops that declare it safe. Any other's gradients are put behind a barrier. */
#include "autograd.h"

const dlr_op dlr_barrier_op = {.name = "a gradient that has none of its own"};

dlr_tensor *dlr_relinked(dlr_context *ctx, dlr_tensor *saved, dlr_node *node, dlr_tensor *leaf) {
    if (leaf && leaf->storage == saved->storage) return dlr_hold(ctx, leaf);
    dlr_tensor *x = dlr_alias(ctx, saved);
    if (!x || !node) return x;
    node->refs++;
    return dlr_attach(ctx, x, node);
}

dlr_tensor *dlr_behind_barrier(dlr_context *ctx, dlr_node *node, dlr_tensor *dx, dlr_tensor *const *tensors,
                               int count) {
    size_t bytes = ((size_t)count + 1) * sizeof(dlr_tensor *);
    dlr_tensor **beyond = dlr_small_take(&ctx->small, bytes);
    if (!beyond) return dlr_fail_host_memory(ctx, node->op->name);
    beyond[0] = dlr_relinked(ctx, dx, node, NULL);
    for (int i = 0; i < count; i++) beyond[i + 1] = tensors[i];
    dlr_tensor *y = dlr_alias(ctx, dx);
    y = dlr_attach(ctx, y, dlr_node_new(ctx, &dlr_barrier_op, 0, NULL, beyond, count + 1));
    dlr_small_give(&ctx->small, (void *)beyond, bytes);
    return y;
}

static void grad_on_relinked(dlr_context *ctx, dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    const dlr_call snapshots = node->saved;
    for (int k = 0; k < node->count && k < DLR_MAX_INPUTS; k++) {
        const dlr_edge *edge = &node->edge[k];
        dlr_tensor *x = snapshots.in[k];
        if (x && dlr_is_float(x->dtype) && (edge->node || edge->leaf))
            node->saved.in[k] = dlr_relinked(ctx, x, edge->node, edge->leaf);
    }
    if (snapshots.out[0]) node->saved.out[0] = dlr_relinked(ctx, snapshots.out[0], node, NULL);
    bool autocast = dlr_set_autocast(ctx, false); /* the forward pass has settled the types */
    if (!dlr_failed(ctx)) node->op->grad(ctx, node, dy, dx);
    dlr_set_autocast(ctx, autocast);
    node->saved = snapshots;
}

void dlr_tracked_gradients(dlr_context *ctx, dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    const dlr_op *op = node->op;
    if (op->part) {
        dx[0] = dlr_zeros_for_input(ctx, node, 0);
        dlr_copy_(ctx, op->part(ctx, node, dy, dx[0]), dy);
    } else if (op->higher_order || op->grad == dlr_identity_grad) {
        grad_on_relinked(ctx, node, dy, dx);
    } else {
        dlr_set_grad_enabled(ctx, false);
        op->grad(ctx, node, dy, dx);
        dlr_set_grad_enabled(ctx, true);
        for (int k = 0; k < node->count; k++)
            if (dx[k] && dlr_needs_grad(node, k)) dx[k] = dlr_behind_barrier(ctx, node, dx[k], &dy, 1);
    }
}
