/* Building and freeing the autograd graph. */
#include "autograd.h"
#include <string.h>

bool dlr_set_grad_enabled(dlr_context *ctx, bool enabled) {
    bool earlier = ctx->grad_enabled;
    ctx->grad_enabled = enabled;
    return earlier;
}

bool dlr_grad_enabled(const dlr_context *ctx) { return ctx->grad_enabled; }
bool dlr_requires_grad(const dlr_tensor *x) { return x->requires_grad || dlr_is_stale_view(x); }
bool dlr_is_leaf(const dlr_tensor *x) { return !x->node && !dlr_is_stale_view(x); }
bool dlr_is_tracked(const dlr_context *ctx, const dlr_tensor *x) {
    return ctx->grad_enabled && x && dlr_requires_grad(x);
}
const char *dlr_grad_op_name(const dlr_tensor *x) {
    return dlr_is_stale_view(x) ? "view" : x->node ? x->node->op->name : NULL;
}
double dlr_write_count(const dlr_tensor *x) { return (double)x->storage->version; }

/* A parameter must be writable, so one that came from reshape gets a copy of its values to itself. */
static bool own_values(dlr_context *ctx, dlr_tensor *x) {
    dlr_tensor *copy = dlr_clone(ctx, x);
    if (!copy) return false;
    x->storage->refs--;
    dlr_storage_drop_if_unused(ctx, x->storage);
    x->storage = copy->storage;
    x->storage->refs++;
    x->offset = 0;
    memcpy(x->stride, copy->stride, sizeof x->stride);
    x->read_only = x->is_number = false;
    return true;
}

dlr_status dlr_set_requires_grad(dlr_context *ctx, dlr_tensor *x, bool requires_grad) {
    if (!DLR_GIVEN(ctx, "requires_grad_", x) || requires_grad == dlr_requires_grad(x)) return ctx->status;
    if (!dlr_is_leaf(x)) {
        dlr_fail(ctx, DLR_ERROR_STATE,
                 "requires_grad_: only a leaf can be frozen, and this tensor came from %s; use detach",
                 dlr_grad_op_name(x));
        return ctx->status;
    }
    if (requires_grad && !dlr_check_float(ctx, "requires_grad_", "tensor", x)) return ctx->status;
    if (requires_grad && x->read_only && !own_values(ctx, x)) return ctx->status;
    dlr_release(ctx, x->base);
    x->base = NULL;
    x->untracked_view = false;
    x->requires_grad = requires_grad;
    return DLR_OK;
}

dlr_tensor *dlr_grad(dlr_context *ctx, dlr_tensor *x) {
    return DLR_GIVEN(ctx, "grad", x) ? dlr_hold(ctx, x->grad) : NULL;
}

dlr_status dlr_set_grad(dlr_context *ctx, dlr_tensor *x, dlr_tensor *grad) {
    if (!DLR_GIVEN(ctx, "grad", x) || grad == x->grad) return ctx->status;
    if (grad && grad->storage->device != x->storage->device) {
        dlr_fail_two_devices(ctx, "grad", x->storage->device, grad->storage->device);
        return ctx->status;
    }
    if (grad && (grad->dtype != x->dtype || !dlr_same_shape(grad, x))) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "grad: expected %s %s like its tensor, got %s %s", dlr_dtype_name(x->dtype),
                 dlr_shape_text(x).text, dlr_dtype_name(grad->dtype), dlr_shape_text(grad).text);
        return ctx->status;
    }
    dlr_tensor *own = grad ? dlr_detach(ctx, grad) : NULL;
    /* Backward passes add to it, and optimisers walk it in step with `x`. */
    if (own && (own->read_only || !dlr_same_layout(own, x) || dlr_overlaps_itself(own) || own->storage == x->storage))
        own = dlr_copy_(ctx, dlr_new_like(ctx, x, x->dtype), own);
    if (dlr_failed(ctx)) return ctx->status;
    dlr_release(ctx, x->grad);
    x->grad = dlr_keep(ctx, own);
    if (x->member) {
        x->member->samples = 0;
        x->member->unshared = false;
    }
    return DLR_OK;
}

static size_t node_bytes(int count) { return sizeof(dlr_node) + (size_t)count * sizeof(dlr_edge); }

void dlr_describe_edge(dlr_edge *edge, const dlr_tensor *x) {
    edge->node = NULL;
    edge->leaf = NULL;
    edge->device = x->storage->device;
    edge->dtype = x->dtype;
    edge->ndim = x->ndim;
    memcpy(edge->shape, x->shape, sizeof edge->shape);
    memcpy(edge->stride, x->stride, sizeof edge->stride);
}

static void connect(dlr_context *ctx, dlr_edge *edge, dlr_tensor *x) {
    if (!x) {
        memset(edge, 0, sizeof *edge);
        return;
    }
    dlr_describe_edge(edge, x);
    edge->node = x->node;
    edge->leaf = x->requires_grad && !x->node ? dlr_keep(ctx, x) : NULL;
    if (edge->node) edge->node->refs++;
}

dlr_node *dlr_node_new(dlr_context *ctx, const dlr_op *op, unsigned saves, const dlr_call *call,
                       dlr_tensor *const *inputs, int count) {
    for (int k = 0; k < count; k++)
        if (inputs[k] && !dlr_refresh_view(ctx, inputs[k])) return NULL;
    if (dlr_failed(ctx)) return NULL;
    dlr_node *node = dlr_small_take(&ctx->small, node_bytes(count));
    if (!node) return dlr_fail_host_memory(ctx, op->name);
    ctx->node_sequence += 2; /* which leaves room for a collector right below each node */
    *node = (dlr_node){.op = op, .count = count, .layer = ctx->origin.layer, .refs = 1, .sequence = ctx->node_sequence};
    for (int k = 0; k < count; k++) connect(ctx, &node->edge[k], inputs[k]);
    if (ctx->detects_anomaly && !(node->site = dlr_current_site(ctx))) {
        dlr_node_release(ctx, node);
        return NULL;
    }
    if (!call) return node;
    memcpy(node->saved.attr, call->attr, sizeof call->attr);
    memcpy(node->saved.num, call->num, sizeof call->num);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_tensor *x = saves >> k & 1 ? dlr_operand(call, k) : NULL;
        if (!x) continue;
        *(k < DLR_MAX_INPUTS ? &node->saved.in[k] : &node->saved.out[k - DLR_MAX_INPUTS]) = dlr_snapshot(ctx, x);
        node->versions[k] = x->storage->version;
    }
    if (!dlr_failed(ctx)) return node;
    dlr_node_release(ctx, node);
    return NULL;
}

void dlr_node_drop_saved(dlr_context *ctx, dlr_node *node) {
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) dlr_release(ctx, dlr_operand(&node->saved, k));
    memset(node->saved.in, 0, sizeof node->saved.in);
    memset(node->saved.out, 0, sizeof node->saved.out);
    if (node->custom) dlr_custom_drop_saved(ctx, node->custom);
}

void dlr_node_drop_edges(dlr_context *ctx, dlr_node *node) {
    for (dlr_edge *edge = node->edge; edge < node->edge + node->count; edge++) {
        if (edge->node && edge->node->custom) dlr_custom_forget(edge->node->custom, node);
        if (edge->leaf && edge->leaf->collector == node) edge->leaf->collector = NULL;
        dlr_node_release(ctx, edge->node);
        dlr_release(ctx, edge->leaf);
        edge->node = NULL;
        edge->leaf = NULL;
    }
}

void dlr_node_release(dlr_context *ctx, dlr_node *node) {
    if (!node || --node->refs > 0) return;
    node->next = ctx->dead_nodes;
    ctx->dead_nodes = node;
    if (ctx->burying) return;
    ctx->burying = true;
    while (ctx->dead_nodes) {
        node = ctx->dead_nodes;
        ctx->dead_nodes = node->next;
        dlr_node_drop_saved(ctx, node);
        dlr_node_drop_edges(ctx, node);
        if (node->hooks) dlr_drop_hooks(ctx, &node->hooks);
        if (node->custom) dlr_custom_free(ctx, node->custom);
        if (node->site) dlr_site_release(ctx, node->site);
        dlr_small_give(&ctx->small, node, node_bytes(node->count));
    }
    ctx->burying = false;
}

dlr_tensor *dlr_attach(dlr_context *ctx, dlr_tensor *y, dlr_node *node) {
    if (!node) return NULL;
    dlr_node *earlier = y->node;
    y->node = node;
    y->requires_grad = true;
    if (earlier && earlier->retainer == y) {
        earlier->retainer = NULL;
        node->retainer = y;
    }
    dlr_node_release(ctx, earlier);
    return y;
}

dlr_tensor *dlr_track(dlr_context *ctx, const dlr_op *op, const dlr_call *call, dlr_tensor *y,
                      dlr_tensor *const *inputs, int count) {
    if (!y || dlr_failed(ctx)) return NULL;
    bool tracked = false;
    for (int k = 0; k < count; k++) tracked |= dlr_is_tracked(ctx, inputs[k]);
    if (!tracked || !dlr_is_float(y->dtype)) return y;
    if (ctx->detects_anomaly && !op->view && !dlr_check_tracked_result(ctx, op->name, y)) return NULL;
    return dlr_attach(ctx, y, dlr_node_new(ctx, op, op->saves, call, inputs, count));
}

dlr_tensor *dlr_new_for_input(dlr_context *ctx, const dlr_node *node, int k) {
    const dlr_edge *edge = &node->edge[k];
    return dlr_new_strided_like(ctx, node->op->name, edge->dtype, edge->shape, edge->stride, edge->ndim);
}

dlr_tensor *dlr_zeros_for_input(dlr_context *ctx, const dlr_node *node, int k) {
    return dlr_fill_(ctx, dlr_new_for_input(ctx, node, k), 0);
}

void dlr_identity_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    (void)ctx;
    (void)node;
    dx[0] = dy;
}
