/* Who keeps a tensor alive: scopes, dlr_keep(), views and the graph each hold a reference. */
#include "autograd.h"

dlr_tensor *dlr_keep(dlr_context *ctx, dlr_tensor *x) {
    (void)ctx;
    if (x) x->refs++;
    return x;
}

/* A gradient can be given a gradient in turn, hence the loop. Neither a base nor a gradient is a view, so the recursion
 * is shallow. */
void dlr_release(dlr_context *ctx, dlr_tensor *x) {
    while (x && --x->refs == 0) {
        dlr_tensor *grad = x->grad;
        if (x->member) dlr_cohort_leave(x);
        if (x->hooks) dlr_drop_hooks(ctx, &x->hooks);
        if (x->node && x->node->retainer == x) x->node->retainer = NULL;
        x->storage->refs--;
        dlr_storage_drop_if_unused(ctx, x->storage);
        dlr_node_release(ctx, x->node);
        dlr_release(ctx, x->base);
        dlr_small_give(&ctx->small, x, sizeof *x);
        x = grad;
    }
}

/* One entry always stays free, for dlr_scope_return(). */
static bool reserve_held(dlr_context *ctx) {
    return DLR_RESERVE(ctx, ctx->held, ctx->held_capacity, ctx->held_count + 2);
}

dlr_tensor *dlr_hold(dlr_context *ctx, dlr_tensor *x) {
    if (!x) return NULL;
    if (!reserve_held(ctx)) return dlr_fail_host_memory(ctx, "scope");
    ctx->held[ctx->held_count++] = dlr_keep(ctx, x);
    return x;
}

static void release_down_to(dlr_context *ctx, size_t count) {
    while (ctx->held_count > count) dlr_release(ctx, ctx->held[--ctx->held_count]);
    if (ctx->loans.count) dlr_loans_collect(ctx);
}

dlr_status dlr_scope_begin(dlr_context *ctx) {
    if (!reserve_held(ctx) || !DLR_RESERVE(ctx, ctx->scopes, ctx->scope_capacity, ctx->scope_count + 1)) {
        dlr_fail_host_memory(ctx, "scope");
        return DLR_ERROR_MEMORY;
    }
    ctx->scopes[ctx->scope_count++] = ctx->held_count;
    return DLR_OK;
}

void dlr_scope_end(dlr_context *ctx) {
    if (ctx->scope_count)
        release_down_to(ctx, ctx->scopes[--ctx->scope_count]);
    else
        dlr_fail(ctx, DLR_ERROR_STATE, "scope_end: no scope is open");
}

dlr_tensor *dlr_scope_return(dlr_context *ctx, dlr_tensor *x) {
    dlr_keep(ctx, x);
    dlr_scope_end(ctx);
    if (x) ctx->held[ctx->held_count++] = x;
    return x;
}

void dlr_release_all(dlr_context *ctx, dlr_tensor *const *tensors, size_t count) {
    enum { NEAR = 4, FAR = 8 };
    for (size_t i = 0; i < count; i++) {
        if (i + FAR < count) {
            const dlr_tensor *near = tensors[i + NEAR];
            dlr_prefetch(tensors[i + FAR], sizeof(dlr_tensor));
            dlr_prefetch(near->storage, sizeof(dlr_storage));
            if (near->base) dlr_prefetch(near->base, sizeof(dlr_tensor));
            if (near->node) dlr_prefetch(near->node, sizeof(dlr_node));
        }
        dlr_release(ctx, tensors[i]);
    }
}

size_t dlr_scope_depth(const dlr_context *ctx) { return ctx->scope_count; }

size_t dlr_set_sweep_depth(dlr_context *ctx, size_t depth) {
    size_t earlier = ctx->sweep_depth;
    ctx->sweep_depth = depth;
    return earlier;
}

double dlr_sweep(dlr_context *ctx, bool spare_held) {
    size_t depth = ctx->scope_count;
    if (depth == ctx->sweep_depth && !spare_held) release_down_to(ctx, depth ? ctx->scopes[depth - 1] : 0);
    size_t used = ctx->small.in_use + ctx->foreign_bytes;
    DLR_EACH_DEVICE(device, ctx) used += device->in_use - device->arena_bytes;
    return (double)used;
}
