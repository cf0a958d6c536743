/* Looking at a gradient on its way: hooks and retain_grad. */
#include "autograd.h"

static bool check_has_gradient(dlr_context *ctx, const char *name, dlr_tensor *x) {
    if (DLR_GIVEN(ctx, name, x) && !dlr_requires_grad(x))
        dlr_fail(ctx, DLR_ERROR_STATE, "%s: this tensor does not require a gradient, so none will reach it", name);
    return !dlr_failed(ctx) && dlr_refresh_view(ctx, x);
}

int64_t dlr_register_hook(dlr_context *ctx, dlr_tensor *x, dlr_gradient_function function, void *data,
                          void (*release)(void *data)) {
    const char *name = "register_hook";
    if (!function) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a function, got NULL", name);
    dlr_callback *hook = check_has_gradient(ctx, name, x) ? dlr_callback_new(ctx, name, function, data, release) : NULL;
    if (!hook) return 0;
    dlr_callback **link = hook->list = x->node ? &x->node->hooks : &x->hooks;
    while (*link) link = &(*link)->next;
    *link = hook;
    hook->older = ctx->newest_hook;
    if (hook->older) hook->older->newer = hook;
    ctx->newest_hook = hook;
    return hook->number = ++ctx->hooks_made;
}

static void remove_hook(dlr_context *ctx, dlr_callback *hook) {
    dlr_callback **link = hook->list;
    while (*link != hook) link = &(*link)->next;
    *link = hook->next;
    if (hook->older) hook->older->newer = hook->newer;
    *(hook->newer ? &hook->newer->older : &ctx->newest_hook) = hook->older;
    dlr_callback_release(ctx, hook);
}

void dlr_remove_hook(dlr_context *ctx, int64_t number) {
    dlr_callback *hook = ctx->newest_hook;
    while (hook && hook->number > number) hook = hook->older;
    if (hook && hook->number == number) remove_hook(ctx, hook);
}

void dlr_drop_hooks(dlr_context *ctx, dlr_callback **list) {
    while (*list) remove_hook(ctx, *list);
}

void dlr_exchange_hooks(dlr_tensor *a, dlr_tensor *b) {
    dlr_callback *hooks = a->hooks;
    a->hooks = b->hooks;
    b->hooks = hooks;
    for (dlr_callback *hook = a->hooks; hook; hook = hook->next) hook->list = &a->hooks;
    for (dlr_callback *hook = b->hooks; hook; hook = hook->next) hook->list = &b->hooks;
}

dlr_status dlr_retain_grad(dlr_context *ctx, dlr_tensor *x) {
    if (check_has_gradient(ctx, "retain_grad", x) && x->node) x->node->retainer = x;
    return ctx->status;
}

bool dlr_retains_grad(const dlr_tensor *x) { return x->node && x->node->retainer == x; }

/* Hooks go by their numbers, since one may add or remove others. */
static dlr_callback *next_hook(dlr_context *ctx, const dlr_node *node) {
    dlr_pass *pass = &ctx->pass;
    const dlr_tensor *leaf = node->count ? node->edge[0].leaf : NULL;
    dlr_callback *hook = leaf && leaf->collector == node ? leaf->hooks : node->hooks;
    if (hook && !pass->newest_hook) pass->newest_hook = ctx->hooks_made;
    while (hook && hook->number <= pass->last_hook) hook = hook->next;
    return hook && hook->number <= pass->newest_hook ? hook : NULL;
}

static bool ask_hook(dlr_context *ctx, dlr_node *node, dlr_callback *hook) {
    dlr_gradient_call call = {.result_count = 1, .input_count = 1, .tracked = ctx->pass.create_graph};
    dlr_request *request = dlr_request_new(ctx, "a hook", hook, call);
    if (request && dlr_scope_begin(ctx) == DLR_OK) {
        request->tensors[0] = dlr_keep(ctx, dlr_gradient_to_hand_out(ctx, node->sum));
        *(bool *)request->call.needed = true;
        dlr_scope_end(ctx);
    }
    return dlr_request_ask(ctx);
}

/* A hook that gives nothing may still have written to what it was shown. */
static bool take_answer(dlr_context *ctx, dlr_node *node) {
    const dlr_request *request = ctx->pass.request;
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    dlr_edge edge;
    dlr_describe_edge(&edge, node->sum);
    dlr_tensor *answer = dlr_request_answer(ctx, 0, &edge);
    dlr_tensor *sum = dlr_own_gradient(ctx, answer ? answer : request->tensors[0]);
    if (ctx->detects_anomaly) dlr_check_gradient(ctx, node, "the answer of a hook on", sum);
    dlr_scope_end(ctx);
    dlr_release(ctx, dlr_failed(ctx) ? sum : node->sum);
    if (dlr_failed(ctx)) return false;
    node->sum = sum;
    ctx->pass.last_hook = request->callback->number;
    dlr_request_drop(ctx);
    return true;
}

bool dlr_show_gradient(dlr_context *ctx, dlr_node *node) {
    if (!node->sum) return true;
    if (ctx->pass.request && !take_answer(ctx, node)) return false;
    for (dlr_callback *hook; (hook = next_hook(ctx, node));)
        if (!ask_hook(ctx, node, hook) || !take_answer(ctx, node)) return false;
    if (!node->retainer || node->role.selective) return true;
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    /* The second header keeps the sum from becoming the tensor's gradient, which must be a copy. */
    if (dlr_alias(ctx, node->sum)) dlr_collect_gradient(ctx, node->retainer, node->sum);
    dlr_scope_end(ctx);
    return !dlr_failed(ctx);
}
