/* The part of a backward pass that weighs gradients by samples and calls the averagers; cohort.h has the arithmetic. */
#include "cohort.h"
#include "context.h"

#define EACH_COHORT(cohort, weighing) for (dlr_cohort *cohort = (weighing)->cohorts; cohort; cohort = cohort->next)
#define EACH_PARAMETER(member, cohort) \
    for (dlr_member *member = (cohort)->members; member < (cohort)->members + (cohort)->parameter_count; member++)
#define EACH_AVERAGER(averager, ctx) \
    for (dlr_averager *averager = (ctx)->averagers; averager; averager = averager->next)

void dlr_cohort_enlist(dlr_weighing *weighing, dlr_cohort *cohort) {
    if (cohort->enlisted) return;
    cohort->enlisted = true;
    cohort->refs++;
    cohort->next = weighing->cohorts;
    weighing->cohorts = cohort;
}

static dlr_member *parameter_of(const dlr_tensor *leaf) {
    dlr_member *member = leaf->member;
    return member && member < member->cohort->members + member->cohort->parameter_count ? member : NULL;
}

static dlr_tensor *gradient_of(const dlr_member *member) {
    return member->tensor && member->tensor->requires_grad ? member->tensor->grad : NULL;
}

static bool note_leaf(dlr_context *ctx, dlr_tensor *leaf, size_t ready_after, bool fed) {
    dlr_weighing *weighing = &ctx->pass.weighing;
    if (!leaf || !leaf->requires_grad) return true;
    if (!leaf->member && weighing->counted) {
        dlr_cohort *alone = dlr_cohort_new(ctx, "backward", 1, 0);
        if (!alone) return false;
        dlr_cohort_fill(alone, &leaf);
        dlr_cohort_release(alone);
    }
    dlr_member *member = parameter_of(leaf);
    if (!member) return true;
    dlr_cohort_enlist(weighing, member->cohort);
    member->ready_after = ready_after;
    member->stage = weighing->collectives;
    member->fed = fed;
    return true;
}

bool dlr_weighing_begin(dlr_context *ctx, double count) {
    dlr_pass *pass = &ctx->pass;
    dlr_weighing *weighing = &pass->weighing;
    if (count < 0 && !ctx->averagers) return true;
    *weighing = (dlr_weighing){
        .active = true, .counted = count >= 0, .count = count >= 0 ? count : 1, .planned = ctx->step_depth > 0};
    bool fed = weighing->count > 0;
    for (size_t i = 0; i < pass->count; i++) {
        const dlr_node *node = pass->nodes[i];
        weighing->collectives += node->op->collective;
        /* Samples that count for nothing here still shape the other ranks' losses through a batch's statistics. */
        fed |= node->op->collective && node->edge[0].shape[0] > 0;
        for (int k = 0; k < node->count; k++)
            if (!note_leaf(ctx, node->edge[k].leaf, i + 1, fed)) return false;
    }
    /* Where gradients mix among ranks, each rank's weight depends on all the counts. */
    if (ctx->no_sync && !(weighing->counted && weighing->collectives)) return true;
    EACH_COHORT(cohort, weighing) {
        if (cohort->averager) cohort->averager->taking_part = true;
    }
    EACH_AVERAGER(averager, ctx) {
        averager->taking_part |= averager->expected;
        weighing->averagers += averager->taking_part;
    }
    return true;
}

static void weigh_locally(const dlr_weighing *weighing, dlr_cohort *cohort) {
    double earlier = weighing->counted ? dlr_cohort_samples(cohort) : 0;
    cohort->total = earlier + weighing->count;
    cohort->keep = earlier > 0 ? earlier / cohort->total : 1;
    cohort->share = weighing->counted ? cohort->total : 0;
    /* Whether a replica's parameter is used at all is for the next collective pass to say. */
    EACH_PARAMETER(member, cohort) member->wanted = weighing->counted && member->ready_after && !cohort->averager;
}

static bool decide(dlr_context *ctx, dlr_weighing *weighing) {
    EACH_AVERAGER(averager, ctx) {
        if (!averager->taking_part || averager->agreed) continue;
        if (!averager->agree(ctx, averager, weighing)) return false;
        averager->agreed = true;
    }
    EACH_COHORT(cohort, weighing) {
        if (!cohort->agreed) weigh_locally(weighing, cohort);
        if (weighing->divisor == 0) weighing->divisor = cohort->total;
    }
    if (weighing->divisor == 0) weighing->divisor = 1;
    weighing->decided = true;
    return true;
}

/* A factor of 0 also clears what is not finite. */
static bool rescale(dlr_context *ctx, dlr_tensor *x, double factor) {
    if (!x || factor == 1) return true;
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    if (factor == 0)
        dlr_fill_(ctx, x, 0);
    else
        dlr_mul_(ctx, x, dlr_number(ctx, factor));
    dlr_scope_end(ctx);
    return !dlr_failed(ctx);
}

bool dlr_weighing_prepare(dlr_context *ctx) {
    dlr_weighing *weighing = &ctx->pass.weighing;
    if (!weighing->active || weighing->prepared) return true;
    if (!weighing->decided && !decide(ctx, weighing)) return false;
    EACH_COHORT(cohort, weighing) {
        EACH_PARAMETER(member, cohort) {
            if (!member->rescaled && !rescale(ctx, gradient_of(member), cohort->keep)) return false;
            member->rescaled = true;
        }
    }
    for (; weighing->scaled < ctx->pass.root_count; weighing->scaled++) {
        /* Without samples no gradient sets out, so nothing is multiplied by the NaN that their mean is. */
        dlr_node *top = ctx->pass.nodes[weighing->scaled];
        if (weighing->count == 0) {
            dlr_release(ctx, top->sum);
            top->sum = NULL;
        }
        if (!rescale(ctx, top->sum, weighing->count / weighing->divisor)) return false;
    }
    weighing->prepared = true;
    return true;
}

double dlr_weighing_factor(const dlr_weighing *weighing, const dlr_tensor *leaf) {
    if (!weighing->active) return 1;
    const dlr_member *member = parameter_of(leaf);
    double total = !member ? weighing->count : member->fed ? member->cohort->total : 0;
    return total > 0 ? weighing->divisor / total : 0;
}

bool dlr_weighing_progress(dlr_context *ctx) {
    dlr_weighing *weighing = &ctx->pass.weighing;
    if (!weighing->averagers) return true;
    while (weighing->done < ctx->pass.next) weighing->stage += ctx->pass.nodes[weighing->done++]->op->collective;
    EACH_AVERAGER(averager, ctx) {
        if (averager->taking_part && !averager->progress(ctx, averager, weighing)) return false;
    }
    return true;
}

static bool give_zeros(dlr_context *ctx, dlr_tensor *leaf) {
    if (dlr_scope_begin(ctx) != DLR_OK) return false;
    leaf->grad = dlr_keep(ctx, dlr_full_like(ctx, leaf, leaf->dtype, 0));
    dlr_scope_end(ctx);
    return leaf->grad != NULL;
}

bool dlr_weighing_finish(dlr_context *ctx) {
    const dlr_weighing *weighing = &ctx->pass.weighing;
    EACH_AVERAGER(averager, ctx) {
        if (averager->taking_part && !averager->finish(ctx, averager)) return false;
    }
    EACH_COHORT(cohort, weighing) {
        EACH_PARAMETER(member, cohort) {
            dlr_tensor *leaf = member->tensor;
            if (member->wanted && leaf && !leaf->grad && !give_zeros(ctx, leaf)) return false;
            if (!gradient_of(member)) continue;
            member->samples = cohort->share;
            member->version = leaf->grad->storage->version;
            member->unshared = cohort->averager && !cohort->agreed && (member->unshared || member->fed);
        }
    }
    return true;
}

void dlr_weighing_end(dlr_context *ctx) {
    dlr_weighing *weighing = &ctx->pass.weighing;
    if (!weighing->active) return;
    EACH_AVERAGER(averager, ctx) {
        if (averager->agreed) averager->end(ctx, averager, weighing);
        averager->taking_part = averager->agreed = false;
    }
    while (weighing->cohorts) {
        dlr_cohort *cohort = weighing->cohorts;
        weighing->cohorts = cohort->next;
        EACH_PARAMETER(member, cohort) {
            member->ready_after = member->stage = 0;
            member->fed = member->wanted = member->rescaled = false;
        }
        cohort->enlisted = cohort->agreed = false;
        dlr_cohort_release(cohort);
    }
    *weighing = (dlr_weighing){0};
}
