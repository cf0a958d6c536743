/* The bounded cache of plans. */
#include "plan/constants.h"
#include "plan/plan.h"
#include "profile/profile.h"
#include <string.h>

/* Bounds the cache's memory to some tens of megabytes, however long the plans are. The newest plan always stays. */
enum { MAX_CACHED_INSTRS = 50000 };

void dlr_plans_free(dlr_context *ctx) {
    while (ctx->plans.count) dlr_plan_free(ctx->plans.plans[--ctx->plans.count]);
    dlr_constants_free(ctx);
    dlr_forget_choices(ctx->choices);
    DLR_EACH_DEVICE(device, ctx) dlr_arena_free(device);
}

static void make_room(dlr_plan_cache *cache, size_t instrs) {
    int kept = 0;
    for (; kept < cache->count && kept < DLR_MAX_PLANS - 1; kept++) {
        instrs += cache->plans[kept]->recorded_instrs;
        if (instrs > MAX_CACHED_INSTRS) break;
    }
    while (cache->count > kept) dlr_plan_free(cache->plans[--cache->count]);
}

static bool matches(const dlr_plan *plan, const dlr_recording *r, size_t key_size) {
    return plan->device == r->device && plan->key_size == key_size &&
           memcmp(plan->key, r->words, key_size * sizeof *r->words) == 0;
}

static dlr_plan *build(dlr_context *ctx, size_t key_size) {
    double start = dlr_seconds();
    dlr_plan *plan = dlr_plan_build(ctx, ctx->recording.words, key_size);
    if (ctx->profiling) dlr_profile_span(ctx, DLR_SPAN_PLANNING, start);
    return plan;
}

dlr_plan *dlr_plan_for_recording(dlr_context *ctx, size_t key_size) {
    dlr_plan_cache *cache = &ctx->plans;
    int at = 0;
    while (at < cache->count && !matches(cache->plans[at], &ctx->recording, key_size)) at++;
    dlr_plan *plan = at < cache->count ? cache->plans[at] : build(ctx, key_size);
    if (!plan) return NULL;
    if (at < cache->count) {
        cache->replayed++;
    } else {
        cache->built++;
        make_room(cache, plan->recorded_instrs);
        at = cache->count++;
    }
    for (; at > 0; at--) cache->plans[at] = cache->plans[at - 1];
    cache->plans[0] = plan;
    return plan;
}
