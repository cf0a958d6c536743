/* Ops whose gradient a user has written.
 *
 * A node has one result, so such an op has a node for its inputs and, above that, one for each result. Those only keep
 * their sums until the first fetches them. */
#include "autograd.h"
#include <stdio.h>
#include <string.h>

typedef struct saved_tensor {
    dlr_tensor *snapshot;
    uint64_t version;
    int input, result; /* which of those it is, or -1 */
} saved_tensor;

typedef struct dlr_custom {
    dlr_op op, result_op;
    char name[96];
    dlr_callback *callback;
    int result_count, saved_count;
    saved_tensor *saved;
    /* Their nodes, which the op does not keep alive. One without a gradient has no device. */
    dlr_edge results[];
} dlr_custom;

enum { POSITION }; /* attribute of a result's node */

static size_t custom_bytes(int result_count, int saved_count) {
    return sizeof(dlr_custom) + (size_t)result_count * sizeof(dlr_edge) + (size_t)saved_count * sizeof(saved_tensor);
}

void dlr_custom_drop_saved(dlr_context *ctx, dlr_custom *custom) {
    for (int i = 0; i < custom->saved_count; i++) {
        dlr_release(ctx, custom->saved[i].snapshot);
        custom->saved[i].snapshot = NULL;
    }
    dlr_callback_release(ctx, custom->callback);
    custom->callback = NULL;
}

void dlr_custom_forget(dlr_custom *custom, const dlr_node *result) {
    if (result->op == &custom->result_op) custom->results[result->saved.attr[POSITION]].node = NULL;
}

void dlr_custom_free(dlr_context *ctx, dlr_custom *custom) {
    dlr_small_give(&ctx->small, custom, custom_bytes(custom->result_count, custom->saved_count));
}

bool dlr_custom_check_saved(dlr_context *ctx, const dlr_node *node) {
    const dlr_custom *custom = node->custom;
    for (const saved_tensor *saved = custom->saved; saved < custom->saved + custom->saved_count; saved++)
        if (!dlr_check_unchanged(ctx, node, "tensor", saved->snapshot, saved->version)) return false;
    return true;
}

/* `x` as result `j` of the op. */
static dlr_tensor *as_result(dlr_context *ctx, dlr_node *node, int j, dlr_tensor *x) {
    dlr_custom *custom = node->custom;
    if (custom->results[j].node) return dlr_relinked(ctx, x, custom->results[j].node, NULL);
    dlr_tensor *y = dlr_alias(ctx, x), *none = NULL;
    dlr_node *above = dlr_node_new(ctx, &custom->result_op, 0, &(dlr_call){.attr = {j}}, &none, 1);
    if (!above) return NULL;
    above->edge[0].node = node;
    node->refs++;
    custom->results[j].node = above;
    return dlr_attach(ctx, y, above);
}

/* ---- Entering the graph ---- */

static int position_of(const dlr_tensor *x, dlr_tensor *const *list, int count) {
    for (int i = 0; x && i < count; i++)
        if (list[i] == x) return i;
    return -1;
}

static bool has_gradient(const dlr_tensor *result) { return result && dlr_is_float(result->dtype); }

static dlr_node *new_node(dlr_context *ctx, const dlr_custom_op *op) {
    size_t bytes = custom_bytes(op->result_count, op->saved_count);
    dlr_custom *custom = dlr_small_take(&ctx->small, bytes);
    if (!custom) return dlr_fail_host_memory(ctx, op->name);
    memset(custom, 0, bytes);
    snprintf(custom->name, sizeof custom->name, "%s", op->name);
    custom->op = (dlr_op){.name = custom->name, .higher_order = op->higher_order};
    custom->result_op = (dlr_op){.name = custom->name, .view = true};
    custom->result_count = op->result_count;
    custom->saved_count = op->saved_count;
    custom->saved = (saved_tensor *)(custom->results + op->result_count);
    dlr_node *node = dlr_node_new(ctx, &custom->op, 0, NULL, op->inputs, op->input_count);
    if (!node) {
        dlr_custom_free(ctx, custom);
        return NULL;
    }
    node->custom = custom;
    for (int j = 0; j < op->result_count; j++)
        if (has_gradient(op->results[j])) dlr_describe_edge(&custom->results[j], op->results[j]);
    for (int i = 0; i < op->saved_count; i++) {
        const dlr_tensor *x = op->saved[i];
        custom->saved[i] = (saved_tensor){dlr_snapshot(ctx, x), x ? x->storage->version : 0,
                                          position_of(x, op->inputs, op->input_count),
                                          has_gradient(x) ? position_of(x, op->results, op->result_count) : -1};
    }
    return node;
}

/* A result that shows an input or an earlier result is copied: the graph would miss what a write to it did to those. */
static dlr_tensor *unshared_result(dlr_context *ctx, const dlr_custom_op *op, int j) {
    dlr_tensor *y = op->results[j];
    bool shared = position_of(y, op->results, j) >= 0;
    for (int k = 0; k < op->input_count; k++) shared |= op->inputs[k] && op->inputs[k]->storage == y->storage;
    return shared ? dlr_clone(ctx, dlr_detach(ctx, y)) : y;
}

static bool check_list(dlr_context *ctx, const char *name, const char *role, dlr_tensor *const *list, int count) {
    if (count < 0 || (count && !list)) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %d %s", name, count, role);
    return !dlr_failed(ctx);
}

dlr_status dlr_track_op(dlr_context *ctx, const dlr_custom_op *given, dlr_tensor **tracked) {
    dlr_custom_op op = {.size = sizeof op};
    if (dlr_check_options(ctx, "track_op", &op, sizeof op, given) && (!op.name || !op.gradient || !tracked))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "track_op: expected a name, a gradient and room for the results");
    if (dlr_failed(ctx) || !check_list(ctx, op.name, "inputs", op.inputs, op.input_count) ||
        !check_list(ctx, op.name, "results", op.results, op.result_count) ||
        !check_list(ctx, op.name, "saved tensors", op.saved, op.saved_count))
        return ctx->status;
    bool enters = false;
    for (int k = 0; k < op.input_count; k++) enters |= dlr_is_tracked(ctx, op.inputs[k]);
    dlr_node *node = enters ? new_node(ctx, &op) : NULL;
    for (int j = 0; j < op.result_count && !dlr_failed(ctx); j++) {
        dlr_tensor *y = op.results[j];
        if (!node || !has_gradient(y))
            tracked[j] = y && dlr_requires_grad(y) ? dlr_detach(ctx, y) : dlr_hold(ctx, y);
        else if (!ctx->detects_anomaly || dlr_check_tracked_result(ctx, op.name, y))
            tracked[j] = as_result(ctx, node, j, unshared_result(ctx, &op, j));
    }
    dlr_callback *callback = dlr_callback_new(ctx, op.name, op.gradient, op.data, op.release);
    if (node)
        node->custom->callback = callback;
    else
        dlr_callback_release(ctx, callback);
    dlr_node_release(ctx, node);
    return ctx->status;
}

/* ---- In a backward pass ---- */

/* The node of result `j`, if this pass has brought it a gradient. */
static dlr_node *reached_result(const dlr_node *node, int j) {
    dlr_node *result = node->custom->results[j].node;
    return result && result->role.level == node->role.level && result->sum ? result : NULL;
}

static dlr_tensor *result_gradient(dlr_context *ctx, const dlr_node *node, int j) {
    const dlr_node *result = reached_result(node, j);
    const dlr_edge *edge = &node->custom->results[j];
    if (!edge->device) return NULL;
    if (result) return dlr_gradient_to_hand_out(ctx, result->sum);
    ctx->devices.working = edge->device;
    return dlr_new_full(ctx, edge->dtype, edge->shape, edge->ndim, 0);
}

static dlr_tensor *restored(dlr_context *ctx, dlr_node *node, const saved_tensor *saved) {
    if (!saved->snapshot) return NULL;
    if (saved->input < 0 && saved->result >= 0) return as_result(ctx, node, saved->result, saved->snapshot);
    const dlr_edge *edge = saved->input < 0 ? &(dlr_edge){0} : &node->edge[saved->input];
    return dlr_relinked(ctx, saved->snapshot, edge->node, edge->leaf);
}

static bool ask_gradient(dlr_context *ctx, dlr_node *node) {
    const dlr_custom *custom = node->custom;
    dlr_gradient_call call = {.result_count = custom->result_count,
                              .input_count = node->count,
                              .saved_count = custom->saved_count,
                              .tracked = ctx->pass.create_graph && node->op->higher_order};
    dlr_request *request = dlr_request_new(ctx, custom->name, custom->callback, call);
    if (request && dlr_scope_begin(ctx) == DLR_OK) {
        for (int j = 0; j < call.result_count; j++) request->tensors[j] = dlr_keep(ctx, result_gradient(ctx, node, j));
        for (int i = 0; i < call.saved_count; i++)
            request->tensors[call.result_count + i] = dlr_keep(ctx, restored(ctx, node, &custom->saved[i]));
        for (int k = 0; k < node->count; k++) ((bool *)request->call.needed)[k] = dlr_needs_grad(node, k);
        dlr_scope_end(ctx);
    }
    return dlr_request_ask(ctx);
}

bool dlr_custom_gradients(dlr_context *ctx, dlr_node *node, dlr_tensor **dx) {
    const dlr_custom *custom = node->custom;
    if (!ctx->pass.request) {
        bool reached = false;
        for (int j = 0; j < custom->result_count; j++) reached |= reached_result(node, j) != NULL;
        if (!reached) return true;
        if (!dlr_check_usable(ctx, node) || !ask_gradient(ctx, node)) return false;
    }
    const dlr_request *request = ctx->pass.request;
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    for (int k = 0; k < node->count; k++) {
        dlr_tensor *answer = dlr_request_answer(ctx, k, &node->edge[k]);
        if (ctx->detects_anomaly) dlr_check_gradient(ctx, node, "the gradient of", answer);
        if (answer && ctx->pass.create_graph && (!request->call.tracked || request->lost_track))
            answer =
                dlr_behind_barrier(ctx, node, answer, request->tensors, custom->result_count + custom->saved_count);
        dx[k] = dlr_own_gradient(ctx, answer);
    }
    dlr_scope_end(ctx);
    if (dlr_failed(ctx)) return false;
    dlr_request_drop(ctx);
    for (int j = 0; j < custom->result_count; j++) {
        dlr_node *result = reached_result(node, j);
        if (!result || result->role.captured) continue;
        dlr_release(ctx, result->sum);
        result->sum = NULL;
    }
    return true;
}
