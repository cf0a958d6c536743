/* Places temporaries and workspaces in one arena. Memory is reused as soon as its last reader has run, which keeps the
 * arena small and the reused lines in cache. */
#include "plan/gaps.h"
#include "plan/sweep.h"

static dlr_plan_slot *temporary(dlr_plan *plan, const dlr_instr *instr, int k) {
    const dlr_view *view = dlr_view_at(instr, k);
    dlr_plan_slot *slot = view ? dlr_slot_for(plan, view) : NULL;
    return slot && slot->kind == DLR_SLOT_TEMPORARY ? slot : NULL;
}

/* Whether the kernel lets out[0] take the place of all that it reads of `slot`. */
static bool may_overwrite(const dlr_plan *plan, const dlr_instr *instr, const dlr_plan_slot *slot) {
    enum { ALL = (1 << DLR_MAX_INPUTS) - 1 }; /* a chain's out[0] is its last link */
    static const unsigned char inputs[DLR_KERNEL_COUNT] = {[DLR_KERNEL_POINTWISE] = ALL,
                                                           [DLR_KERNEL_CHAIN] = ALL,
                                                           [DLR_KERNEL_NORMALIZE] = 1,
                                                           [DLR_KERNEL_NORMALIZE_GRAD] = 1 | 1 << 3};
    DLR_EACH_VIEW (view, k, instr) {
        if (dlr_slot_for(plan, view) != slot) continue;
        if (!(inputs[instr->kernel] >> k & 1) || !dlr_in_step(view, instr->out[0])) return false;
    }
    return dlr_is_whole(plan, instr->out[0]);
}

/* A temporary whose place out[0] of instruction `i` can take before that is free. The instructions from `first` on run
 * as one. In a band, a part of the result then goes to lines that an earlier member has just read for the last time. */
static dlr_plan_slot *find_donor(dlr_plan *plan, size_t first, size_t i, const dlr_plan_slot *heir) {
    enum { REACH = 16 };
    const dlr_band *band = plan->instrs[first].band;
    if (band && !(band->members[i - first].by_sample >> DLR_MAX_INPUTS & 1)) return NULL;
    for (size_t j = i + 1; j-- > first && i - j < REACH;) {
        for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
            dlr_plan_slot *slot = temporary(plan, &plan->instrs[j].instr, k);
            if (!slot || slot->used_until != j + 1 || slot->passed_on || slot == heir) continue;
            if (slot->bytes != heir->bytes || slot->local) continue;
            if (band && !(band->members[j - first].by_sample >> k & 1)) continue;
            if (j < i || may_overwrite(plan, &plan->instrs[i].instr, slot)) return slot;
        }
    }
    return NULL;
}

/* Places the temporaries that instruction `i` is the first to use: those that are `local` to a band, or the others. */
static void take_operands(dlr_plan *plan, dlr_gaps *gaps, size_t first, size_t i, bool local) {
    for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
        dlr_plan_slot *slot = temporary(plan, &plan->instrs[i].instr, k);
        if (!slot || slot->local != local || slot->first != i) continue;
        dlr_plan_slot *donor = k == DLR_MAX_INPUTS && !local ? find_donor(plan, first, i, slot) : NULL;
        slot->at = donor ? donor->at : dlr_gaps_take(gaps, slot->bytes);
        if (donor) donor->passed_on = true;
        slot->first = DLR_PLAN_NONE; /* it may be an operand twice */
    }
}

static void give_operands(dlr_plan *plan, dlr_gaps *gaps, size_t i, bool local) {
    for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
        dlr_plan_slot *slot = temporary(plan, &plan->instrs[i].instr, k);
        if (slot && slot->local == local && --slot->uses == 0 && !slot->passed_on)
            dlr_gaps_give(gaps, slot->at, slot->bytes);
    }
}

/* Each thread of a band has a small arena of its own, for its members' scratch memory and what passes between them. */
static size_t lay_out_band(dlr_plan *plan, size_t first) {
    dlr_band *band = plan->instrs[first].band;
    dlr_gaps gaps = {.alignment = plan->device->backend->alignment};
    for (size_t m = 0; m < band->count; m++) {
        dlr_band_member *member = &band->members[m];
        take_operands(plan, &gaps, first, first + m, true);
        member->scratch_at = dlr_gaps_take(&gaps, member->scratch_bytes);
        dlr_gaps_give(&gaps, member->scratch_at, member->scratch_bytes);
        give_operands(plan, &gaps, first + m, true);
    }
    band->thread_bytes = gaps.top;
    return band->shared_bytes + (size_t)band->threads * band->thread_bytes;
}

/* A band's members run interleaved, so to the arena they are one instruction. */
void dlr_plan_lay_out(dlr_plan *plan) {
    dlr_gaps gaps = {.alignment = plan->device->backend->alignment};
    dlr_plan_trace(plan);
    for (size_t first = 0, end; first < plan->instr_count && gaps.top != SIZE_MAX; first = end) {
        dlr_plan_instr *step = &plan->instrs[first];
        end = first + (step->band ? step->band->count : 1);
        size_t workspace = step->band ? lay_out_band(plan, first) : step->instr.workspace_bytes;
        for (size_t i = first; i < end; i++) take_operands(plan, &gaps, first, i, false);
        step->workspace_at = dlr_gaps_take(&gaps, workspace);
        dlr_gaps_give(&gaps, step->workspace_at, workspace);
        for (size_t i = first; i < end; i++) give_operands(plan, &gaps, i, false);
    }
    plan->arena_bytes = gaps.top;
}
