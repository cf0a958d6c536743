/* Places temporaries and workspaces in one arena. Memory is reused as soon as its last reader has run, which keeps the
 * arena small and the reused lines in cache. */
#include "plan/gaps.h"
#include "plan/plan.h"

static dlr_plan_slot *temporary(dlr_plan *plan, const dlr_instr *instr, int k) {
    const dlr_view *view = dlr_plan_view(instr, k);
    dlr_plan_slot *slot = view ? &plan->slots[dlr_slot_of(view)] : NULL;
    return slot && slot->kind == DLR_SLOT_TEMPORARY ? slot : NULL;
}

/* Places the temporaries that instruction `i` is the first to use: those that are `local` to a band, or the others. */
static void take_operands(dlr_plan *plan, dlr_gaps *gaps, size_t i, bool local) {
    for (int k = 0; k < DLR_PLAN_OPERANDS; k++) {
        dlr_plan_slot *slot = temporary(plan, &plan->instrs[i].instr, k);
        if (!slot || slot->local != local || slot->first != i) continue;
        slot->at = dlr_gaps_take(gaps, slot->bytes);
        slot->first = DLR_PLAN_NONE; /* it may be an operand twice */
    }
}

static void give_operands(dlr_plan *plan, dlr_gaps *gaps, size_t i, bool local) {
    for (int k = 0; k < DLR_PLAN_OPERANDS; k++) {
        dlr_plan_slot *slot = temporary(plan, &plan->instrs[i].instr, k);
        if (slot && slot->local == local && --slot->uses == 0) dlr_gaps_give(gaps, slot->at, slot->bytes);
    }
}

/* Each thread of a band has a small arena of its own, for its members' scratch memory and what passes between them. */
static size_t lay_out_band(dlr_plan *plan, size_t first) {
    dlr_band *band = plan->instrs[first].band;
    dlr_gaps gaps = {.alignment = plan->device->backend->alignment};
    for (size_t m = 0; m < band->count; m++) {
        dlr_band_member *member = &band->members[m];
        take_operands(plan, &gaps, first + m, true);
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
        for (size_t i = first; i < end; i++) take_operands(plan, &gaps, i, false);
        step->workspace_at = dlr_gaps_take(&gaps, workspace);
        dlr_gaps_give(&gaps, step->workspace_at, workspace);
        for (size_t i = first; i < end; i++) give_operands(plan, &gaps, i, false);
    }
    plan->arena_bytes = gaps.top;
}
