/* The backward pass. It moves in small steps, each of which either happens whole or leaves no trace, so that it can be
 * suspended when memory runs out and resumed after a collection. */
#include "autograd.h"
#include "peers.h"
#include <math.h>
#include <string.h>

static bool check_usable(dlr_context *ctx, const dlr_node *node) {
    if (node->freed)
        dlr_fail(ctx, DLR_ERROR_STATE,
                 "backward: the graph was already freed at %s by an earlier backward; give that one retain_graph = "
                 "true, or detach what is carried over",
                 node->op->name);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_tensor *x = dlr_operand(&node->saved, k);
        if (x && x->storage->version != node->versions[k])
            dlr_fail(ctx, DLR_ERROR_STATE,
                     "backward: the %s %s that %s saved for its gradient was changed in place; use an op that is not "
                     "in place, or clone it first",
                     k < DLR_MAX_INPUTS ? "input" : "result", dlr_shape_text(x).text, node->op->name);
    }
    return !dlr_failed(ctx);
}

static bool reach(dlr_context *ctx, dlr_node *node) {
    dlr_pass *pass = &ctx->pass;
    if (!node || node->visit == pass->visit) return true;
    if (!check_usable(ctx, node)) return false;
    if (!DLR_RESERVE(ctx, pass->nodes, pass->capacity, pass->count + 1) ||
        !DLR_RESERVE(ctx, pass->dx, pass->dx_capacity, (size_t)node->count + DLR_MAX_INPUTS))
        return dlr_fail_host_memory(ctx, "backward");
    node->visit = pass->visit;
    node->refs++;
    pass->nodes[pass->count++] = node;
    return true;
}

/* Moves the node at `at` down a heap that has the earliest on top. */
static void sift(dlr_node **heap, size_t count, size_t at) {
    dlr_node *node = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1]->sequence < heap[child]->sequence;
        if (node->sequence < heap[child]->sequence) break;
        heap[at] = heap[child];
    }
    heap[at] = node;
}

/* Heapsort, since qsort() may allocate. */
static void sort_latest_first(dlr_node **nodes, size_t count) {
    for (size_t at = count / 2; at-- > 0;) sift(nodes, count, at);
    while (count > 1) {
        dlr_node *earliest = nodes[0];
        nodes[0] = nodes[--count];
        nodes[count] = earliest;
        sift(nodes, count, 0);
    }
}

/* A node is made after its inputs' nodes, so falling sequence numbers are a valid order. */
static bool list_nodes(dlr_context *ctx, dlr_node *root) {
    dlr_pass *pass = &ctx->pass;
    pass->visit++;
    if (!reach(ctx, root)) return false;
    for (size_t i = 0; i < pass->count; i++)
        for (int k = 0; k < pass->nodes[i]->count; k++)
            if (!reach(ctx, pass->nodes[i]->edge[k].node)) return false;
    sort_latest_first(pass->nodes, pass->count);
    return true;
}

/* Sums over the dimensions along which the input was broadcast, and converts to its type and device. */
static dlr_tensor *fit(dlr_context *ctx, const dlr_edge *edge, dlr_tensor *dx) {
    int64_t dims[DLR_MAX_DIMS];
    int count = 0, extra = dx->ndim - edge->ndim;
    for (int d = 0; d < dx->ndim; d++)
        if (dx->shape[d] != 1 && (d < extra || edge->shape[d - extra] == 1)) dims[count++] = d;
    if (count) dx = dlr_sum(ctx, dx, dims, count, true);
    for (int d = 0; d < extra; d++) dx = dlr_select(ctx, dx, 0, 0);
    if (dx && dx->dtype != edge->dtype) dx = dlr_cast(ctx, dx, edge->dtype);
    if (dx && dx->storage->device != edge->device) dx = dlr_move(ctx, dx, edge->device);
    if (dx && dx->ndim == edge->ndim && memcmp(dx->shape, edge->shape, sizeof *dx->shape * (size_t)dx->ndim) == 0)
        return dx;
    return dlr_expand(ctx, dx, edge->shape, edge->ndim);
}

static void drop_gradients(dlr_context *ctx, const dlr_node *node) {
    for (int k = 0; k < node->count; k++) dlr_release(ctx, ctx->pass.dx[k]);
}

/* Fills pass.dx with tensors that the pass owns. */
static bool compute(dlr_context *ctx, dlr_node *node) {
    dlr_tensor **dx = ctx->pass.dx;
    for (int k = 0; k < node->count + DLR_MAX_INPUTS; k++) dx[k] = NULL;
    if (node->op->part) {
        dx[0] = dlr_keep(ctx, node->sum);
    } else if (node->sum || node->op->collective) {
        if (!check_usable(ctx, node) || dlr_scope_begin(ctx) != DLR_OK) return false;
        ctx->devices.working = node->sum ? node->sum->storage->device : node->edge[0].device;
        dlr_tensor *dy = node->sum ? node->sum : dlr_zeros_for_input(ctx, node, 0);
        if (dy) node->op->grad(ctx, node, dy, dx);
        for (int k = 0; k < node->count; k++)
            dx[k] = dx[k] && dlr_needs_grad(node, k) ? dlr_snapshot(ctx, fit(ctx, &node->edge[k], dx[k])) : NULL;
        dlr_scope_end(ctx);
        if (dlr_failed(ctx)) {
            drop_gradients(ctx, node);
            return false;
        }
        if (node->op->collective) dlr_drop_received(ctx);
    }
    dlr_release(ctx, node->sum);
    node->sum = NULL;
    if (!ctx->pass.retain_graph && !node->op->view) {
        dlr_node_drop_saved(ctx, node);
        node->freed = true;
    }
    return true;
}

/* Whether `dx` can become the leaf's gradient as it is: nobody else sees its memory, and none of that is spare. */
static bool can_adopt(const dlr_tensor *leaf, const dlr_tensor *dx) {
    return dx->storage->refs == 1 && !dx->storage->foreign &&
           dx->storage->bytes == (size_t)dlr_numel(dx) * dlr_dtype_size(dx->dtype) && dlr_same_layout(leaf, dx) &&
           dlr_is_dense(dx);
}

static void replace(dlr_context *ctx, dlr_tensor **total, dlr_tensor *value) {
    if (!value) return;
    dlr_release(ctx, *total);
    *total = dlr_keep(ctx, value);
}

static void add_to_leaf(dlr_context *ctx, dlr_tensor *leaf, dlr_tensor *dx) {
    if (leaf->grad) {
        dlr_add_(ctx, leaf->grad, dx);
    } else if (can_adopt(leaf, dx)) {
        dx->read_only = dx->is_number = false;
        replace(ctx, &leaf->grad, dx);
    } else {
        replace(ctx, &leaf->grad, dlr_copy_(ctx, dlr_new_like(ctx, leaf, leaf->dtype), dx));
    }
}

static void add_to_part(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy) {
    const dlr_edge *edge = &node->edge[0];
    dlr_tensor **total = edge->leaf ? &edge->leaf->grad : &edge->node->sum;
    if (!*total)
        replace(ctx, total, dlr_zeros_for_input(ctx, node, 0));
    else if (edge->node && ((*total)->storage->refs > 1 || (*total)->storage->foreign || (*total)->read_only ||
                            dlr_overlaps_itself(*total)))
        replace(ctx, total, dlr_clone(ctx, *total)); /* it is not ours to write to */
    dlr_add_(ctx, node->op->part(ctx, node, dy, *total), dy);
}

static bool deliver(dlr_context *ctx, const dlr_node *node, int k, dlr_tensor *dx) {
    const dlr_edge *edge = &node->edge[k];
    if (edge->leaf ? !edge->leaf->requires_grad : !edge->node) return true; /* perhaps frozen since the forward pass */
    double factor = edge->leaf ? dlr_weighing_factor(&ctx->pass.weighing, edge->leaf) : 1;
    if (factor == 0) return true;
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    if (factor != 1) dx = dlr_scale(ctx, dx, factor);
    ctx->devices.working = edge->device;
    if (dx && node->op->part)
        add_to_part(ctx, node, dx);
    else if (dx && edge->leaf)
        add_to_leaf(ctx, edge->leaf, dx);
    else if (dx)
        replace(ctx, &edge->node->sum, edge->node->sum ? dlr_add(ctx, edge->node->sum, dx) : dx);
    dlr_scope_end(ctx);
    return !dlr_failed(ctx);
}

static bool advance(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass;
    dlr_node *node = pass->nodes[pass->next];
    ctx->origin.layer = node->layer;
    if (!pass->computed && !compute(ctx, node)) return false;
    pass->computed = true;
    for (int k = 0; k < node->count; k++) {
        if (pass->dx[k] && !deliver(ctx, node, k, pass->dx[k])) return false;
        dlr_release(ctx, pass->dx[k]);
        pass->dx[k] = NULL;
    }
    pass->computed = false;
    pass->next++;
    ctx->origin.layer = 0;
    return true;
}

void dlr_backward_cancel(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass;
    if (pass->computed) drop_gradients(ctx, pass->nodes[pass->next]);
    dlr_drop_received(ctx);
    dlr_weighing_end(ctx);
    for (size_t i = 0; i < pass->count; i++) {
        dlr_release(ctx, pass->nodes[i]->sum);
        pass->nodes[i]->sum = NULL;
        if (pass->nodes[i]->freed) dlr_node_drop_edges(ctx, pass->nodes[i]); /* a loss then holds no graph */
        dlr_node_release(ctx, pass->nodes[i]);
    }
    pass->count = pass->next = 0;
    pass->active = pass->computed = false;
}

bool dlr_backward_suspended(const dlr_context *ctx) { return ctx->pass.active; }

dlr_status dlr_backward_resume(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass;
    if (!pass->active) dlr_fail(ctx, DLR_ERROR_STATE, "backward_resume: no backward pass is suspended");
    if (dlr_failed(ctx)) return ctx->status;
    bool enabled = dlr_set_grad_enabled(ctx, false);
    dlr_origin origin = ctx->origin;
    ctx->origin = (dlr_origin){.backward = true};
    bool going = dlr_weighing_prepare(ctx);
    while (going && pass->next < pass->count) going = dlr_weighing_progress(ctx) && advance(ctx);
    if (going) dlr_weighing_finish(ctx);
    ctx->origin = origin;
    dlr_set_grad_enabled(ctx, enabled);
    if (ctx->status != DLR_ERROR_MEMORY) dlr_backward_cancel(ctx);
    return ctx->status;
}

/* Stands above the root, so that a root which is a leaf is no special case. */
static const dlr_op root_op = {.name = "backward", .grad = dlr_identity_grad};

/* A negative `count` is none. */
static dlr_status start(dlr_context *ctx, dlr_tensor *root, dlr_tensor *gradient, bool retain_graph, double count) {
    if (!DLR_GIVEN(ctx, "backward", root)) return ctx->status;
    dlr_backward_cancel(ctx);
    if (!dlr_requires_grad(root))
        dlr_fail(ctx, DLR_ERROR_STATE,
                 "backward: this tensor does not require a gradient: it depends on no parameter, or was computed under "
                 "no_grad or from detached values");
    else if (!gradient && dlr_numel(root) != 1)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                 "backward: expected one element, got the shape %s; reduce it or pass a gradient",
                 dlr_shape_text(root).text);
    else if (gradient && !dlr_same_shape(root, gradient))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "backward: the gradient has the shape %s, but the tensor has %s",
                 dlr_shape_text(gradient).text, dlr_shape_text(root).text);
    dlr_node *top = dlr_node_new(ctx, &root_op, 0, NULL, &root, 1);
    if (!top) return ctx->status;
    if (list_nodes(ctx, top) && dlr_weighing_begin(ctx, count) && dlr_scope_begin(ctx) == DLR_OK) {
        /* A copy, since the caller's tensor could be a gradient that this pass adds to. */
        gradient = gradient ? dlr_clone(ctx, dlr_detach(ctx, gradient)) : dlr_full_like(ctx, root, root->dtype, 1);
        top->sum = dlr_snapshot(ctx, gradient);
        dlr_scope_end(ctx);
    }
    dlr_node_release(ctx, top);
    if (dlr_failed(ctx)) {
        dlr_backward_cancel(ctx);
        return ctx->status;
    }
    ctx->pass.active = true;
    ctx->pass.retain_graph = retain_graph;
    return dlr_backward_resume(ctx);
}

dlr_status dlr_backward(dlr_context *ctx, dlr_tensor *root, dlr_tensor *gradient, bool retain_graph) {
    return start(ctx, root, gradient, retain_graph, -1);
}

dlr_status dlr_backward_counted(dlr_context *ctx, dlr_tensor *root, dlr_tensor *gradient, bool retain_graph,
                                double count) {
    if (!(count >= 0 && isfinite(count)))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "backward: count must be finite and at least 0, got %g", count);
    return start(ctx, root, gradient, retain_graph, count);
}
