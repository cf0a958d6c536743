/* Which nodes a backward pass goes through, and in what order. */
#include "autograd.h"

/* Stands above a root, so that a root which is a leaf is no special case. */
static const dlr_op root_op = {.name = "backward", .grad = dlr_identity_grad};
/* Stands before a leaf for the length of a pass, so that its gradient is summed before it is shown or handed out. */
static const dlr_op collector_op = {.name = "a leaf", .view = true, .grad = dlr_identity_grad};

bool dlr_check_unchanged(dlr_context *ctx, const dlr_node *node, const char *role, const dlr_tensor *x,
                         uint64_t version) {
    if (!x || x->storage->version == version) return true;
    return dlr_fail(ctx, DLR_ERROR_STATE,
                    "backward: the %s %s that %s saved for its gradient was changed in place; use an op that is not in "
                    "place, or clone it first",
                    role, dlr_shape_text(x).text, node->op->name);
}

bool dlr_check_usable(dlr_context *ctx, const dlr_node *node) {
    if (node->op == &dlr_barrier_op) {
        const dlr_node *origin = node->edge[0].node;
        dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "backward: %s has no second derivative; %s", origin->op->name,
                 origin->custom ? "its gradient may save only inputs and results, must be made of ops on those, and "
                                  "must give create_graph to any pass of its own"
                                : "compose it of other ops, or detach its gradient");
    }
    if (node->freed)
        dlr_fail(ctx, DLR_ERROR_STATE,
                 "backward: the graph was already freed at %s by an earlier backward; give that one retain_graph = "
                 "true, or detach what is carried over",
                 node->op->name);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_tensor *x = dlr_operand(&node->saved, k);
        if (x) dlr_check_unchanged(ctx, node, k < DLR_MAX_INPUTS ? "input" : "result", x, node->versions[k]);
    }
    if (node->custom) dlr_custom_check_saved(ctx, node);
    return !dlr_failed(ctx);
}

static bool reach(dlr_context *ctx, dlr_node *node) {
    dlr_pass *pass = &ctx->pass;
    if (node->role.level == pass->level) return true;
    bool shared = node->role.level > 0, selective = pass->target_count > 0;
    if (!DLR_RESERVE(ctx, pass->nodes, pass->capacity, pass->count + 1) ||
        !DLR_RESERVE(ctx, pass->borrowed, pass->borrowed_capacity, pass->borrowed_count + shared) ||
        !DLR_RESERVE(ctx, pass->dx, pass->dx_capacity, (size_t)node->count + DLR_MAX_INPUTS))
        return dlr_fail_host_memory(ctx, "backward");
    if (shared) pass->borrowed[pass->borrowed_count++] = (dlr_borrowed){node, node->sum, node->role};
    node->sum = NULL;
    node->role = (dlr_role){(uint8_t)pass->level, selective, .runs = !selective, .shared = shared};
    node->refs++;
    pass->nodes[pass->count++] = node;
    return true;
}

/* A reference to the collector of a leaf that requires a gradient. */
static dlr_node *collector_of(dlr_context *ctx, dlr_tensor *leaf) {
    if (leaf->collector)
        leaf->collector->refs++;
    else
        leaf->collector = dlr_node_new(ctx, &collector_op, 0, NULL, &leaf, 1);
    return leaf->collector;
}

static bool reach_leaf(dlr_context *ctx, const dlr_node *user, dlr_tensor *leaf) {
    if (!(leaf->hooks || leaf->collector) || leaf->collector == user || !leaf->requires_grad || leaf->node) return true;
    dlr_node *collector = collector_of(ctx, leaf);
    if (!collector) return false;
    if (collector->sequence >= user->sequence) collector->sequence = user->sequence - 1;
    bool reached = reach(ctx, collector);
    dlr_node_release(ctx, collector);
    return reached;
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

/* Sets `earliest` to the sequence number below which no node leads to a target. */
static bool find_targets(dlr_context *ctx, const dlr_derivative *derivative, uint64_t *earliest) {
    dlr_pass *pass = &ctx->pass;
    size_t count = (size_t)derivative->input_count;
    *earliest = count ? UINT64_MAX : 0;
    if (!count) return true;
    pass->targets = dlr_small_take(&ctx->small, count * sizeof *pass->targets);
    if (!pass->targets) return dlr_fail_host_memory(ctx, "grad");
    pass->target_count = count;
    for (size_t i = 0; i < count; i++) {
        dlr_tensor *x = derivative->inputs[i];
        pass->targets[i] = (dlr_target){dlr_keep(ctx, x), NULL};
        if (dlr_failed(ctx) || !dlr_refresh_view(ctx, x)) continue;
        if (x->node) x->node->refs++;
        pass->targets[i].node = x->node ? x->node : collector_of(ctx, x);
        uint64_t sequence = x->node ? x->node->sequence : 0;
        if (sequence < *earliest) *earliest = sequence;
    }
    return !dlr_failed(ctx);
}

/* A node runs if it leads to a target. One that was freed no longer knows, and so is refused if it might. */
static void select_nodes(dlr_pass *pass, uint64_t earliest) {
    for (size_t i = 0; i < pass->target_count; i++) {
        dlr_role *role = &pass->targets[i].node->role;
        if (role->level == pass->level) role->captured = true;
    }
    for (size_t i = pass->count; i-- > 0;) {
        dlr_node *node = pass->nodes[i];
        node->role.runs = node->freed && node->sequence > earliest;
        for (int k = 0; k < node->count; k++) node->role.runs |= dlr_needs_grad(node, k);
    }
}

/* A node is made after its inputs' nodes, so falling sequence numbers are a valid order. */
bool dlr_list_nodes(dlr_context *ctx, const dlr_derivative *derivative) {
    dlr_pass *pass = &ctx->pass;
    uint64_t earliest;
    if (!find_targets(ctx, derivative, &earliest)) return false;
    for (int i = 0; i < derivative->root_count; i++) {
        dlr_node *top = dlr_node_new(ctx, &root_op, 0, NULL, &derivative->roots[i], 1);
        bool reached = top && reach(ctx, top);
        dlr_node_release(ctx, top);
        if (!reached) return false;
    }
    pass->root_count = pass->count;
    for (size_t i = 0; i < pass->count; i++) {
        const dlr_node *node = pass->nodes[i];
        for (const dlr_edge *edge = node->edge; edge < node->edge + node->count; edge++) {
            if (edge->node && edge->node->sequence >= earliest && !reach(ctx, edge->node)) return false;
            if (edge->leaf && !reach_leaf(ctx, node, edge->leaf)) return false;
        }
    }
    sort_latest_first(pass->nodes + pass->root_count, pass->count - pass->root_count);
    if (pass->target_count) select_nodes(pass, earliest);
    for (size_t i = 0; i < pass->count; i++)
        if (pass->nodes[i]->role.runs && !dlr_check_usable(ctx, pass->nodes[i])) return false;
    return true;
}

/* Whether no later pass can go through it. */
static bool is_spent(const dlr_node *node) {
    while (node && node->op->view) node = node->edge[0].node;
    return node && node->freed;
}

void dlr_unlist_nodes(dlr_context *ctx) {
    dlr_pass *pass = &ctx->pass;
    for (size_t i = 0; i < pass->count; i++) {
        dlr_node *node = pass->nodes[i];
        dlr_release(ctx, node->sum);
        node->sum = NULL;
        node->role = (dlr_role){0};
        if (node->hooks && is_spent(node)) dlr_drop_hooks(ctx, &node->hooks);
        if (node->freed) dlr_node_drop_edges(ctx, node); /* a loss then holds no graph */
        dlr_node_release(ctx, node);
    }
    for (size_t i = 0; i < pass->borrowed_count; i++) {
        pass->borrowed[i].node->sum = pass->borrowed[i].sum;
        pass->borrowed[i].node->role = pass->borrowed[i].role;
    }
    for (size_t i = 0; i < pass->target_count; i++) {
        dlr_node_release(ctx, pass->targets[i].node);
        dlr_release(ctx, pass->targets[i].input);
    }
    if (pass->targets) dlr_small_give(&ctx->small, pass->targets, pass->target_count * sizeof *pass->targets);
}
