/* The cache of plans, and running one. A step's first run goes through here just as its replays do. */
#include "plan/plan.h"
#include <string.h>

/* Bounds the cache's memory to some tens of megabytes, however long the plans are. The newest plan always stays. */
enum { MAX_CACHED_INSTRS = 50000 };

bool dlr_arena_free(dlr_context *ctx) {
    dlr_plan_cache *cache = &ctx->plans;
    if (!cache->arena) return false;
    dlr_block_give(&ctx->device, cache->arena, cache->arena_bytes);
    cache->arena = NULL;
    cache->arena_bytes = 0;
    return true;
}

void dlr_plans_free(dlr_context *ctx) {
    while (ctx->plans.count) dlr_plan_free(ctx->plans.plans[--ctx->plans.count]);
    dlr_arena_free(ctx);
}

static void make_room(dlr_plan_cache *cache, size_t instrs) {
    int kept = 0;
    for (; kept < cache->count && kept < DLR_MAX_PLANS - 1; kept++) {
        instrs += cache->plans[kept]->instr_count;
        if (instrs > MAX_CACHED_INSTRS) break;
    }
    while (cache->count > kept) dlr_plan_free(cache->plans[--cache->count]);
}

static dlr_plan *find_or_build(dlr_context *ctx, const int64_t *key, size_t key_size) {
    dlr_plan_cache *cache = &ctx->plans;
    int at = 0;
    while (at < cache->count &&
           (cache->plans[at]->key_size != key_size || memcmp(cache->plans[at]->key, key, key_size * sizeof *key) != 0))
        at++;
    dlr_plan *plan = at < cache->count ? cache->plans[at] : dlr_plan_build(ctx, key, key_size);
    if (!plan) return NULL;
    if (at < cache->count) {
        cache->replayed++;
    } else {
        cache->built++;
        make_room(cache, plan->instr_count);
        at = cache->count++;
    }
    for (; at > 0; at--) cache->plans[at] = cache->plans[at - 1];
    cache->plans[0] = plan;
    return plan;
}

/* Gets all the memory before anything runs, and points the operands at it. */
static bool bind(dlr_context *ctx, dlr_plan *plan) {
    const dlr_recording *r = &ctx->recording;
    dlr_plan_cache *cache = &ctx->plans;
    for (size_t s = 0; s < plan->slot_count; s++)
        if (plan->slots[s].kind == DLR_SLOT_KEPT && !dlr_storage_realize(ctx, "step", r->slots[s].storage))
            return false;
    if (!cache->arena || cache->arena_bytes < plan->arena_bytes) {
        dlr_arena_free(ctx);
        cache->arena = dlr_block_take(&ctx->device, plan->arena_bytes);
        if (!cache->arena) return dlr_fail_device_memory(ctx, "step", plan->arena_bytes);
        cache->arena_bytes = plan->arena_bytes;
    }
    for (size_t k = 0; k < plan->operand_count; k++) {
        size_t s = plan->operands[k].slot;
        bool temporary = plan->slots[s].kind == DLR_SLOT_TEMPORARY;
        char *base = temporary ? (char *)cache->arena + plan->slots[s].at : r->slots[s].storage->data;
        plan->operands[k].view.data = base + r->offsets[k];
    }
    return true;
}

static bool run_one(dlr_context *ctx, dlr_plan *plan, size_t i) {
    dlr_plan_instr *step = &plan->instrs[i];
    const dlr_recorded *recorded = &ctx->recording.instrs[i];
    char message[DLR_MESSAGE_SIZE];
    step->instr.numbers = recorded->numbers;
    ctx->kernels_run++;
    if (ctx->device.backend->run(ctx->device.state, &step->instr, (char *)ctx->plans.arena + step->workspace_at,
                                 message))
        return true;
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: %s", recorded->name, message);
}

/* After a kernel fails, eager mode would have changed nothing more, and neither does this: what existed before the step
 * keeps its values. But the step's later tensors exist already, and some are state, such as an optimiser's first
 * moments. So those that do not depend on the failure are still computed, and the others are marked as lost. */
static void salvage(dlr_context *ctx, dlr_plan *plan, size_t failed) {
    dlr_slot *slots = ctx->recording.slots;
    for (size_t i = 0; i < plan->instr_count; i++) {
        const dlr_instr *instr = &plan->instrs[i].instr;
        if (plan->instrs[i].dropped) continue;
        bool tainted = i == failed, updates_state = false;
        for (int k = 0; k < DLR_PLAN_OPERANDS; k++) {
            const dlr_view *view = dlr_plan_view(instr, k);
            tainted |= view && slots[dlr_slot_of(view)].tainted;
            updates_state |= view && dlr_is_output(k) && slots[dlr_slot_of(view)].external;
        }
        bool ran = i < failed || (!tainted && !updates_state && run_one(ctx, plan, i));
        for (int k = 0; k < DLR_MAX_OUTPUTS; k++) {
            if (!instr->out[k]) continue;
            dlr_slot *slot = &slots[dlr_slot_of(instr->out[k])];
            slot->written |= ran;
            slot->tainted |= !ran;
            slot->storage->lost |= !ran && !slot->external && !(slot->written && updates_state);
        }
    }
}

bool dlr_run_recording(dlr_context *ctx, size_t key_size) {
    dlr_plan *plan = find_or_build(ctx, ctx->recording.words, key_size);
    if (!plan || !bind(ctx, plan)) return false;
    for (size_t i = 0; i < plan->instr_count; i++) {
        if (plan->instrs[i].dropped || run_one(ctx, plan, i)) continue;
        salvage(ctx, plan, i);
        break;
    }
    return true;
}
