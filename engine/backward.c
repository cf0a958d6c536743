/* The backward pass. It moves in small steps, each of which either happens whole or leaves no trace, so that it can be
 * suspended when memory runs out and resumed after a collection. */
#include "autograd.h"
#include "peers.h"
#include <math.h>
#include <string.h>

enum { MOST_LEVELS = 50 };

/* ---- One node ---- */

dlr_tensor *dlr_fit_gradient(dlr_context *ctx, const dlr_edge *edge, dlr_tensor *dx) {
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

dlr_tensor *dlr_own_gradient(dlr_context *ctx, dlr_tensor *gradient) {
    return ctx->pass.create_graph ? dlr_keep(ctx, gradient) : dlr_snapshot(ctx, gradient);
}

static void drop_gradients(dlr_context *ctx, const dlr_node *node) {
    for (int k = 0; k < node->count; k++) dlr_release(ctx, ctx->pass.dx[k]);
}

static void run_gradient(dlr_context *ctx, dlr_node *node, dlr_tensor **dx) {
    if (!dlr_check_usable(ctx, node) || dlr_scope_begin(ctx) != DLR_OK) return;
    ctx->devices.working = node->sum ? node->sum->storage->device : node->edge[0].device;
    dlr_tensor *dy = node->sum ? node->sum : dlr_zeros_for_input(ctx, node, 0);
    if (dy && ctx->pass.create_graph)
        dlr_tracked_gradients(ctx, node, dy, dx);
    else if (dy)
        node->op->grad(ctx, node, dy, dx);
    for (int k = 0; k < node->count; k++) {
        bool wanted = dx[k] && dlr_needs_grad(node, k);
        dx[k] = wanted ? dlr_own_gradient(ctx, dlr_fit_gradient(ctx, &node->edge[k], dx[k])) : NULL;
        if (ctx->detects_anomaly) dlr_check_gradient(ctx, node, "the gradient of", dx[k]);
    }
    dlr_scope_end(ctx);
    if (node->op->collective && !dlr_failed(ctx)) dlr_drop_received(ctx);
}

/* Whether the pass adds the node's sum to a part of the input's; see dlr_op. */
static bool adds_to_part(const dlr_pass *pass, const dlr_node *node) { return node->op->part && !pass->create_graph; }

/* Fills pass.dx with tensors that the pass owns. */
static bool compute(dlr_context *ctx, dlr_node *node) {
    dlr_tensor **dx = ctx->pass.dx;
    for (int k = 0; k < node->count + DLR_MAX_INPUTS; k++) dx[k] = NULL;
    if (!node->role.runs) return true;
    bool done = true;
    if (node->custom)
        done = dlr_custom_gradients(ctx, node, dx);
    else if (!node->op->grad && !node->op->part)
        return true; /* a result of a user's op, which fetches the sum */
    else if (adds_to_part(&ctx->pass, node))
        dx[0] = dlr_keep(ctx, node->sum);
    else if (node->sum || node->op->collective)
        run_gradient(ctx, node, dx);
    if (!done || dlr_failed(ctx)) {
        drop_gradients(ctx, node);
        return false;
    }
    if (!node->role.captured) {
        dlr_release(ctx, node->sum);
        node->sum = NULL;
    }
    if (!ctx->pass.retain_graph && !node->op->view && !node->role.shared) {
        dlr_node_drop_saved(ctx, node);
        node->freed = true;
    }
    return true;
}

/* Whether nobody else sees its memory, and none of that is spare. */
static bool is_exclusive(const dlr_tensor *x) {
    return x->storage->refs == 1 && !x->storage->foreign &&
           x->storage->bytes == (size_t)dlr_numel(x) * dlr_dtype_size(x->dtype) && dlr_is_dense(x);
}

dlr_tensor *dlr_gradient_to_hand_out(dlr_context *ctx, dlr_tensor *gradient) {
    if (ctx->pass.create_graph || !is_exclusive(gradient)) return dlr_clone(ctx, gradient);
    dlr_tensor *same = dlr_alias(ctx, gradient);
    if (same) same->read_only = false;
    return same;
}

static void replace(dlr_context *ctx, dlr_tensor **total, dlr_tensor *value) {
    if (!value) return;
    dlr_release(ctx, *total);
    *total = dlr_keep(ctx, value);
}

void dlr_collect_gradient(dlr_context *ctx, dlr_tensor *x, dlr_tensor *dx) {
    bool tracked = ctx->pass.create_graph;
    if (x->grad && !tracked) {
        dlr_add_(ctx, x->grad, dx);
    } else if (!tracked && is_exclusive(dx) && dlr_same_layout(x, dx)) {
        dx->read_only = dx->is_number = false;
        replace(ctx, &x->grad, dx);
    } else {
        if (x->grad) dx = dlr_add(ctx, x->grad, dx);
        replace(ctx, &x->grad, dlr_copy_(ctx, dlr_new_like(ctx, x, x->dtype), dx));
    }
}

/* `receiver` is NULL for a leaf. */
static void add_to_part(dlr_context *ctx, const dlr_node *node, dlr_node *receiver, dlr_tensor *dy) {
    dlr_tensor **total = receiver ? &receiver->sum : &node->edge[0].leaf->grad;
    if (!*total)
        replace(ctx, total, dlr_zeros_for_input(ctx, node, 0));
    else if (receiver && ((*total)->storage->refs > 1 || (*total)->storage->foreign || (*total)->read_only ||
                          dlr_overlaps_itself(*total)))
        replace(ctx, total, dlr_clone(ctx, *total)); /* it is not ours to write to */
    dlr_add_(ctx, node->op->part(ctx, node, dy, *total), dy);
}

static bool deliver(dlr_context *ctx, const dlr_node *node, int k, dlr_tensor *dx) {
    const dlr_edge *edge = &node->edge[k];
    dlr_node *receiver = dlr_receiver(node, k);
    if (!receiver && !(edge->leaf && edge->leaf->requires_grad)) return true; /* perhaps frozen since */
    double factor = receiver ? 1 : dlr_weighing_factor(&ctx->pass.weighing, edge->leaf);
    if (factor == 0) return true;
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    if (factor != 1) dx = dlr_scale(ctx, dx, factor);
    ctx->devices.working = edge->device;
    if (dx && adds_to_part(&ctx->pass, node))
        add_to_part(ctx, node, receiver, dx);
    else if (dx && receiver)
        replace(ctx, &receiver->sum, receiver->sum ? dlr_add(ctx, receiver->sum, dx) : dx);
    else if (dx)
        dlr_collect_gradient(ctx, edge->leaf, dx);
    dlr_scope_end(ctx);
    return !dlr_failed(ctx);
}

static bool advance(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass;
    dlr_node *node = pass->nodes[pass->next];
    ctx->origin.layer = node->layer;
    bool watched = ctx->newest_hook || pass->request || node->retainer; /* a hook may have removed itself */
    if (watched && !pass->shown && !dlr_show_gradient(ctx, node)) return false;
    pass->shown = true;
    if (!pass->computed && !compute(ctx, node)) return false;
    pass->computed = true;
    for (int k = 0; k < node->count; k++) {
        if (pass->dx[k] && !deliver(ctx, node, k, pass->dx[k])) return false;
        dlr_release(ctx, pass->dx[k]);
        pass->dx[k] = NULL;
    }
    pass->shown = pass->computed = false;
    pass->last_hook = pass->newest_hook = 0;
    pass->next++;
    ctx->origin.layer = 0;
    return true;
}

/* ---- The whole pass ---- */

/* An input that is reached has a gradient, even if that is zero and so never arrived. */
static void hand_out(dlr_context *ctx) {
    const dlr_pass *pass = &ctx->pass;
    for (size_t i = 0; i < pass->target_count; i++) {
        dlr_tensor *x = pass->targets[i].input;
        const dlr_node *node = pass->targets[i].node;
        pass->gradients[i] = node->role.level != pass->level ? NULL
                             : node->sum                     ? dlr_gradient_to_hand_out(ctx, node->sum)
                                                             : dlr_full_like(ctx, x, x->dtype, 0);
    }
}

static void end_pass(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass, *outer = pass->outer;
    dlr_request_drop(ctx);
    if (pass->computed) drop_gradients(ctx, pass->nodes[pass->next]);
    dlr_drop_received(ctx);
    dlr_weighing_end(ctx);
    dlr_unlist_nodes(ctx);
    if (!outer) {
        *pass = (dlr_pass){
            .nodes = pass->nodes, .capacity = pass->capacity, .dx = pass->dx, .dx_capacity = pass->dx_capacity};
        return;
    }
    dlr_free(pass->nodes);
    dlr_free(pass->dx);
    dlr_free(pass->borrowed);
    *pass = *outer;
    dlr_small_give(&ctx->small, outer, sizeof *outer);
}

int dlr_backward_level(const dlr_context *ctx) { return ctx->pass.level; }

void dlr_backward_unwind(dlr_context *ctx, int level) {
    while (ctx->pass.level && ctx->pass.level > level) end_pass(ctx);
}

bool dlr_backward_suspended(const dlr_context *ctx) { return ctx->pass.level && !dlr_is_waiting(&ctx->pass); }

void dlr_backward_cancel(dlr_context *ctx) {
    if (dlr_backward_suspended(ctx)) end_pass(ctx);
    dlr_drop_received(ctx);
}

bool dlr_check_no_pass(dlr_context *ctx, const char *name) {
    dlr_backward_cancel(ctx);
    return !ctx->pass.level || dlr_fail(ctx, DLR_ERROR_STATE, "%s: not allowed inside a gradient or a hook", name);
}

dlr_status dlr_backward_resume(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass;
    if (!dlr_backward_suspended(ctx)) dlr_fail(ctx, DLR_ERROR_STATE, "backward_resume: no backward pass is suspended");
    if (dlr_failed(ctx)) return ctx->status;
    bool enabled = dlr_set_grad_enabled(ctx, pass->create_graph);
    dlr_origin origin = ctx->origin;
    ctx->origin = (dlr_origin){.backward = true};
    bool going = dlr_weighing_prepare(ctx);
    while (going && pass->next < pass->count) going = dlr_weighing_progress(ctx) && advance(ctx);
    if (going && pass->weighing.active) dlr_weighing_finish(ctx);
    if (going) hand_out(ctx);
    ctx->origin = origin;
    dlr_set_grad_enabled(ctx, enabled);
    if (ctx->status != DLR_ERROR_MEMORY && !dlr_is_waiting(pass)) end_pass(ctx);
    return ctx->status;
}

static void check_root(dlr_context *ctx, const char *name, dlr_tensor *root, const dlr_tensor *gradient) {
    if (!DLR_GIVEN(ctx, name, root)) return;
    if (!dlr_requires_grad(root))
        dlr_fail(ctx, DLR_ERROR_STATE,
                 "%s: this tensor does not require a gradient: it depends on no parameter, or was computed under "
                 "no_grad or from detached values",
                 name);
    else if (!gradient && dlr_numel(root) != 1)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected one element, got the shape %s; reduce it or pass a gradient",
                 name, dlr_shape_text(root).text);
    else if (gradient && !dlr_same_shape(root, gradient))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the gradient has the shape %s, but the tensor has %s", name,
                 dlr_shape_text(gradient).text, dlr_shape_text(root).text);
}

static bool check_derivative(dlr_context *ctx, const dlr_derivative *d, const double *count) {
    const char *name = d->input_count ? "grad" : "backward";
    if (d->root_count < 1 || !d->roots)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected at least one tensor to differentiate", name);
    if (d->input_count < 0 || (d->input_count && (!d->inputs || !d->gradients)))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "grad: expected %d inputs and room for their gradients",
                        d->input_count);
    if (count && !(*count >= 0 && isfinite(*count)))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "backward: count must be finite and at least 0, got %g", *count);
    if (count && (d->create_graph || ctx->pass.level))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "backward: a count cannot be given %s",
                        d->create_graph ? "with create_graph" : "inside a gradient or a hook");
    for (int i = 0; i < d->root_count; i++)
        check_root(ctx, name, d->roots[i], d->root_gradients ? d->root_gradients[i] : NULL);
    for (int i = 0; i < d->input_count; i++)
        if (DLR_GIVEN(ctx, name, d->inputs[i]) && !dlr_requires_grad(d->inputs[i]))
            dlr_fail(ctx, DLR_ERROR_STATE,
                     "grad: an input %s does not require a gradient; call requires_grad_ on it before it is used",
                     dlr_shape_text(d->inputs[i]).text);
    return !dlr_failed(ctx);
}

static bool open_level(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass;
    if (pass->level == MOST_LEVELS)
        return dlr_fail(ctx, DLR_ERROR_STATE, "backward: gradients and hooks nest backward passes at most %d deep",
                        MOST_LEVELS);
    if (pass->level) {
        dlr_pass *outer = dlr_small_take(&ctx->small, sizeof *outer);
        if (!outer) return dlr_fail_host_memory(ctx, "backward");
        *outer = *pass;
        *pass = (dlr_pass){.level = outer->level, .outer = outer};
    }
    pass->level++;
    return true;
}

/* For a pass that adds to leaves without weighing them: refuses those that the other ranks, or the outermost pass's
 * count, would have to know of. */
static bool check_unweighed(dlr_context *ctx) {
    const dlr_pass *pass = &ctx->pass, *outermost = pass;
    while (outermost->outer) outermost = outermost->outer;
    for (size_t i = 0; i < pass->count; i++) {
        for (int k = 0; k < pass->nodes[i]->count; k++) {
            const dlr_tensor *leaf = pass->nodes[i]->edge[k].leaf;
            if (!leaf || !leaf->requires_grad) continue;
            if (!dlr_is_replicated(leaf) && !(outermost->weighing.counted && (leaf->member || leaf->grad))) continue;
            return dlr_fail(ctx, DLR_ERROR_UNSUPPORTED,
                            "backward: %s, it cannot add to a gradient that is averaged over ranks or counted samples; "
                            "use autograd.grad%s",
                            pass->outer ? "inside a gradient or a hook" : "with create_graph",
                            pass->outer ? ", and make the parameters inputs of the op" : "");
        }
    }
    return true;
}

static bool set_out(dlr_context *ctx, const dlr_derivative *d) {
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    bool enabled = dlr_set_grad_enabled(ctx, d->create_graph);
    for (int i = 0; i < d->root_count; i++) {
        /* A copy, since the caller's tensor could be a gradient that this pass adds to. */
        dlr_tensor *root = d->roots[i], *given = d->root_gradients ? d->root_gradients[i] : NULL;
        dlr_tensor *gradient = given ? dlr_clone(ctx, given) : dlr_full_like(ctx, root, root->dtype, 1);
        ctx->pass.nodes[i]->sum = dlr_own_gradient(ctx, gradient);
    }
    dlr_set_grad_enabled(ctx, enabled);
    dlr_scope_end(ctx);
    return !dlr_failed(ctx);
}

static dlr_status start(dlr_context *ctx, const dlr_derivative *d, const double *count, bool for_binding) {
    if (dlr_failed(ctx)) return ctx->status;
    dlr_backward_cancel(ctx);
    if (!check_derivative(ctx, d, count) || !open_level(ctx)) return ctx->status;
    dlr_pass *pass = &ctx->pass;
    pass->retain_graph = d->retain_graph;
    pass->create_graph = d->create_graph;
    pass->gradients = d->gradients;
    pass->for_binding = for_binding;
    if (pass->outer && !d->create_graph) pass->outer->request->lost_track = true;
    bool ready = dlr_list_nodes(ctx, d);
    if (ready && !d->input_count)
        ready = d->create_graph || pass->outer ? check_unweighed(ctx) : dlr_weighing_begin(ctx, count ? *count : -1);
    if (ready && set_out(ctx, d)) return dlr_backward_resume(ctx);
    end_pass(ctx);
    return ctx->status;
}

dlr_status dlr_backward_begin(dlr_context *ctx, const dlr_derivative *derivative, const double *count) {
    return start(ctx, derivative, count, true);
}

dlr_status dlr_differentiate(dlr_context *ctx, const dlr_derivative *derivative) {
    dlr_derivative d = {.size = sizeof d};
    dlr_check_options(ctx, "differentiate", &d, sizeof d, derivative);
    return start(ctx, &d, NULL, false);
}

dlr_status dlr_backward(dlr_context *ctx, dlr_tensor *root, dlr_tensor *gradient, bool retain_graph) {
    dlr_derivative d = {sizeof d, &root, &gradient, .root_count = 1, .retain_graph = retain_graph};
    return start(ctx, &d, NULL, false);
}

dlr_status dlr_backward_counted(dlr_context *ctx, dlr_tensor *root, dlr_tensor *gradient, bool retain_graph,
                                double count) {
    dlr_derivative d = {sizeof d, &root, &gradient, .root_count = 1, .retain_graph = retain_graph};
    return start(ctx, &d, &count, false);
}
