/* Normalises again rather than keeping the result. A norm's gradient needs its input anyway, so when the backward pass
 * wants the result too, as a weight gradient's input or as a gate, a copy of the instruction makes it just in time.
 * That halves what a network with norms saves, and neither copy has to leave the cache. */
#include "plan/sweep.h"

/* Smaller results are kept. So is one that is used again before this much else was written, and one that
 * is read again and again, as in a loop. */
enum { LEAST_BYTES = 64 << 10, LEAST_PAUSE = 1 << 20, MOST_REPEATS = 4 };

/* Of a slot that can be made again. */
typedef struct recipe {
    dlr_plan_instr *maker;
    size_t slot;    /* where its latest copy is */
    size_t used_at; /* the count of bytes written, at its last use */
    int repeats;
} recipe;

/* Other types would run on the reference loops. An addend would have to be kept instead. */
static bool is_cheap(const dlr_plan *plan, size_t at) {
    const dlr_instr *instr = &plan->instrs[at].instr;
    if (instr->kernel != DLR_KERNEL_NORMALIZE || instr->addend || instr->gate) return false;
    const dlr_plan_slot *slot = dlr_slot_for(plan, instr->out[0]);
    return slot->kind == DLR_SLOT_TEMPORARY && slot->bytes >= LEAST_BYTES && slot->first == at &&
           slot->written_until == at + 1 && instr->out[0]->dtype == DLR_FLOAT32 && dlr_is_whole(plan, instr->out[0]);
}

static bool is_worth_repeating(const dlr_plan *plan, const recipe *r, size_t written) {
    const dlr_plan_slot *input = dlr_slot_for(plan, r->maker->instr.in[0]);
    size_t pause = written - r->used_at;
    return r->repeats < MOST_REPEATS && pause > LEAST_PAUSE && pause > plan->slots[r->slot].bytes &&
           (input->uses || input->kind != DLR_SLOT_TEMPORARY) && dlr_inputs_stand(plan, r->maker);
}

static bool repeat(dlr_plan *plan, recipe *r, size_t before) {
    dlr_plan_instr again = *r->maker;
    const dlr_plan_slot *first = dlr_slot_for(plan, again.instr.out[0]);
    r->maker->dropped |= first->used_until == first->written_until; /* nothing has read it */
    r->slot = dlr_plan_add_slot(plan, first->bytes);
    r->repeats++;
    again.dropped = false;
    again.instr.out[0] = dlr_plan_add_view(plan, again.instr.out[0], r->slot);
    return again.instr.out[0] && dlr_plan_insert(plan, before, &again);
}

static void repeat_where_due(dlr_plan *plan, recipe *recipes) {
    size_t written = 0;
    for (size_t at = 0; at < plan->instr_count; at++) {
        dlr_instr *instr = &plan->instrs[at].instr;
        size_t writes = 0;
        DLR_EACH_VIEW (view, k, instr) {
            recipe *r = &recipes[dlr_slot_of(view)];
            if (dlr_is_output(k))
                writes += (size_t)dlr_view_numel(view) * dlr_dtype_size(view->dtype);
            else if (r->maker && is_worth_repeating(plan, r, written) && !repeat(plan, r, at))
                return;
            r->used_at = written;
        }
        written += writes;
        dlr_sweep_past(plan, at);
        for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
            const dlr_view **operand = dlr_any_operand(instr, k);
            if (!*operand) continue;
            recipe *r = &recipes[dlr_slot_of(*operand)];
            r->used_at = written;
            if (r->maker) dlr_move_operand(plan, operand, r->slot);
        }
    }
}

void dlr_plan_recompute(dlr_plan *plan) {
    if (plan->device->backend->run_all) return; /* on a GPU each copy would be one more pass over memory */
    recipe *recipes = dlr_sweep_notes(plan, sizeof *recipes);
    if (!recipes) return;
    dlr_plan_trace(plan);
    for (size_t at = 0; at < plan->instr_count; at++) {
        if (!is_cheap(plan, at)) continue;
        size_t slot = dlr_slot_of(plan->instrs[at].instr.out[0]);
        recipes[slot] = (recipe){&plan->instrs[at], slot};
    }
    dlr_sweep_start(plan);
    repeat_where_due(plan, recipes);
    dlr_free(recipes);
}
