/* For passes that go through a plan once, in order, and ask at each instruction what has happened to its operands. */
#ifndef DLR_PLAN_SWEEP_H
#define DLR_PLAN_SWEEP_H

#include "plan/plan.h"

/* In a sweep, a slot's `uses` counts those of the current instruction and the later ones, while `written_until` and
 * `used_until` look only at the earlier ones. */
static inline void dlr_sweep_start(dlr_plan *plan) {
    dlr_plan_trace(plan);
    for (size_t s = 0; s < plan->slot_count; s++) plan->slots[s].written_until = plan->slots[s].used_until = 0;
}

/* A zeroed entry for each slot, which the pass frees, or NULL. */
static inline void *dlr_sweep_notes(dlr_plan *plan, size_t entry_bytes) {
    void *notes = dlr_allocate(plan->ctx, plan->slot_count + 1, entry_bytes);
    plan->out_of_memory |= !notes;
    return notes;
}

static inline void dlr_sweep_past(dlr_plan *plan, size_t at) {
    DLR_EACH_VIEW (view, k, &plan->instrs[at].instr) {
        dlr_plan_slot *slot = dlr_slot_for(plan, view);
        slot->uses--;
        slot->used_until = at + 1;
        if (dlr_is_output(k)) slot->written_until = at + 1;
    }
}

/* The instruction that last wrote to the slot of `view`, or NULL. */
static inline dlr_plan_instr *dlr_last_writer(const dlr_plan *plan, const dlr_view *view) {
    size_t until = dlr_slot_for(plan, view)->written_until;
    return until ? &plan->instrs[until - 1] : NULL;
}

/* Whether all that an earlier instruction read still has the same values. */
static inline bool dlr_inputs_stand(const dlr_plan *plan, const dlr_plan_instr *step) {
    DLR_EACH_VIEW (view, k, &step->instr) {
        if (!dlr_is_output(k) && dlr_slot_for(plan, view)->written_until > (size_t)(step - plan->instrs)) return false;
    }
    return true;
}

/* Whether `view` shows each element of a new slot once. Its offset is then 0 on every replay. */
static inline bool dlr_is_whole(const dlr_plan *plan, const dlr_view *view) {
    const dlr_plan_slot *slot = dlr_slot_for(plan, view);
    int64_t filled = 1, count = dlr_view_numel(view);
    for (int round = 0; round < view->ndim && filled < count; round++)
        for (int d = 0; d < view->ndim; d++)
            if (view->stride[d] == filled) filled *= view->shape[d];
    return slot->kind != DLR_SLOT_EXTERNAL && filled == count &&
           (size_t)count * dlr_dtype_size(view->dtype) == slot->bytes;
}

/* Whether the two walk memory in step: the same type, and the same strides for the same sizes. */
static inline bool dlr_in_step(const dlr_view *a, const dlr_view *b) {
    if (a->dtype != b->dtype || a->ndim != b->ndim) return false;
    for (int d = 0; d < a->ndim; d++)
        if (a->shape[d] != b->shape[d] || (a->shape[d] > 1 && a->stride[d] != b->stride[d])) return false;
    return true;
}

/* The routine that the back end would choose, or NULL. */
static inline const void *dlr_routine_for(const dlr_plan *plan, dlr_instr instr) {
    char message[DLR_MESSAGE_SIZE];
    if (instr.kernel == DLR_KERNEL_ACTION) return NULL;
    return plan->device->backend->prepare(plan->device->state, &instr, message) == DLR_OK ? instr.routine : NULL;
}

/* Points an operand at the same place in `slot`. */
static inline void dlr_move_operand(dlr_plan *plan, const dlr_view **operand, size_t slot) {
    dlr_view *view = slot == dlr_slot_of(*operand) ? NULL : dlr_plan_copy_view(plan, *operand);
    if (!view) return;
    ((dlr_plan_operand *)view)->slot = slot;
    *operand = view;
}

#endif
