/* What a kernel that fails leaves of its step.
 *
 * Eager mode would have changed nothing more, and neither does a plan: what existed before the step keeps its values.
 * But the step's later tensors exist already, and some are state, such as an optimiser's first moments. So those that
 * do not depend on the failure are still computed, and the others are marked as lost. */
#include "plan/plan.h"

static void find_fatal(dlr_plan *plan) {
    uint64_t all = 0, count = 0;
    for (dlr_plan_instr *step = plan->instrs; step < plan->instrs + plan->instr_count; step++) {
        const dlr_instr *instr = &step->instr;
        uint64_t fatal = dlr_plan_may_fail(instr) ? UINT64_C(1) << count++ % 64 : 0;
        all |= fatal;
        if (instr->kernel == DLR_KERNEL_ACTION || dlr_plan_updates_state(plan, instr)) fatal = all;
        DLR_EACH_VIEW (view, k, instr) fatal |= dlr_slot_for(plan, view)->risks.fatal;
        DLR_EACH_VIEW (view, k, instr) {
            if (dlr_is_output(k)) dlr_slot_for(plan, view)->risks.fatal = fatal;
        }
        step->risks = (dlr_risks){.fatal = fatal};
    }
}

static void find_survived(dlr_plan *plan) {
    for (size_t i = plan->instr_count; i-- > 0;) {
        dlr_plan_instr *step = &plan->instrs[i];
        DLR_EACH_VIEW (view, k, &step->instr) {
            const dlr_plan_slot *slot = dlr_slot_for(plan, view);
            if (dlr_is_output(k))
                step->risks.survived |= slot->kind == DLR_SLOT_KEPT ? ~step->risks.fatal : slot->risks.survived;
        }
        DLR_EACH_VIEW (view, k, &step->instr) dlr_slot_for(plan, view)->risks.survived |= step->risks.survived;
    }
}

void dlr_plan_assess_risks(dlr_plan *plan) {
    for (size_t s = 0; s < plan->slot_count; s++) plan->slots[s].risks = (dlr_risks){0};
    find_fatal(plan);
    find_survived(plan);
}

static bool can_still_run(const dlr_plan *plan, const dlr_instr *instr) {
    DLR_EACH_VIEW (view, k, instr) {
        if (dlr_slot_for(plan, view)->tainted) return false;
    }
    return instr->kernel != DLR_KERNEL_ACTION && !dlr_plan_updates_state(plan, instr);
}

/* A new tensor that one op updates together with an older one, as an optimiser's state, stays as it was. */
static void note_outcome(dlr_context *ctx, const dlr_plan *plan, const dlr_instr *instr, bool ran) {
    bool is_update = instr->kernel != DLR_KERNEL_CHAIN && dlr_plan_updates_state(plan, instr);
    DLR_EACH_VIEW (view, k, instr) {
        if (!dlr_is_output(k)) continue;
        dlr_plan_slot *slot = dlr_slot_for(plan, view);
        slot->written |= ran;
        slot->tainted |= !ran;
        if (slot->kind == DLR_SLOT_KEPT && !ran && !(slot->written && is_update))
            ctx->recording.slots[dlr_slot_of(view)].storage->lost = true;
    }
}

/* A band cannot fail, so the outcome of each member is known before it runs. */
static void salvage_band(dlr_context *ctx, const dlr_plan *plan, size_t first) {
    dlr_band *band = plan->tasks[first].band;
    for (size_t m = 0; m < band->count; m++) {
        const dlr_instr *instr = plan->tasks[first + m].instr;
        band->members[m].idle = !can_still_run(plan, instr);
        note_outcome(ctx, plan, instr, !band->members[m].idle);
    }
    dlr_plan_run_task(ctx, plan, first);
    for (size_t m = 0; m < band->count; m++) band->members[m].idle = false;
}

void dlr_plan_salvage(dlr_context *ctx, dlr_plan *plan, size_t failed) {
    for (size_t s = 0; s < plan->slot_count; s++) plan->slots[s].written = plan->slots[s].tainted = false;
    for (size_t t = 0; t <= failed && t < plan->task_count; t++)
        note_outcome(ctx, plan, plan->tasks[t].instr, t < failed);
    for (size_t t = failed + 1; t < plan->task_count; t += dlr_task_count(&plan->tasks[t])) {
        const dlr_instr *instr = plan->tasks[t].instr;
        if (plan->tasks[t].band)
            salvage_band(ctx, plan, t);
        else
            note_outcome(ctx, plan, instr, can_still_run(plan, instr) && dlr_plan_run_task(ctx, plan, t));
    }
}
