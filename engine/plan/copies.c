/* Removes copies, by putting a temporary where its copy would go. */
#include "plan/sweep.h"

/* Whether it copies the whole of a temporary, without converting it. */
static bool copies_temporary(const dlr_plan *plan, const dlr_instr *instr) {
    const dlr_view *source = instr->in[0];
    return instr->kernel == DLR_KERNEL_COPY && source && source->dtype == instr->out[0]->dtype &&
           dlr_slot_for(plan, source)->kind == DLR_SLOT_TEMPORARY && dlr_is_whole(plan, source);
}

static bool only_renames(const dlr_plan *plan, const dlr_instr *instr) {
    return copies_temporary(plan, instr) && dlr_slot_for(plan, instr->in[0])->uses == 1 &&
           dlr_slot_for(plan, instr->out[0])->kind == DLR_SLOT_TEMPORARY && dlr_is_whole(plan, instr->out[0]) &&
           dlr_in_step(instr->in[0], instr->out[0]);
}

/* A copy that is the last use of its source, as after an in-place op with a gradient: later instructions use the source
 * in place of the target. */
void dlr_plan_rename(dlr_plan *plan) {
    size_t *names = dlr_sweep_notes(plan, sizeof *names);
    if (!names) return;
    for (size_t s = 0; s < plan->slot_count; s++) names[s] = s;
    dlr_sweep_start(plan);
    for (size_t at = 0; at < plan->instr_count; at++) {
        dlr_instr *instr = &plan->instrs[at].instr;
        plan->instrs[at].dropped = only_renames(plan, instr);
        dlr_sweep_past(plan, at);
        if (plan->instrs[at].dropped) names[dlr_slot_of(instr->out[0])] = names[dlr_slot_of(instr->in[0])];
        for (int k = 0; k < DLR_ALL_OPERANDS && !plan->instrs[at].dropped; k++) {
            const dlr_view **operand = dlr_any_operand(instr, k);
            if (*operand) dlr_move_operand(plan, operand, names[dlr_slot_of(*operand)]);
        }
    }
    dlr_free(names);
}

typedef struct lodging {
    const dlr_view *made; /* its first view */
    const dlr_view *home; /* the part of a cat that it moves to */
    bool stays;           /* something depends on its strides, or writes to it a second time */
    bool overwritten;     /* by more than the parts of one cat */
} lodging;

static bool is_part(const dlr_instr *instr) { return instr->kernel == DLR_KERNEL_COPY && instr->attr[0]; }

/* The other kernels may count on the layout that their op gave to an operand, as a recurrent layer's do. */
static bool takes_any_strides(const dlr_instr *instr) {
    switch (instr->kernel) {
    case DLR_KERNEL_COPY:
    case DLR_KERNEL_POINTWISE:
    case DLR_KERNEL_REDUCE:
    case DLR_KERNEL_GATHER:
    case DLR_KERNEL_MATMUL:
    case DLR_KERNEL_CONV:
    case DLR_KERNEL_CONV_DATA:
    case DLR_KERNEL_CONV_WEIGHT:
    case DLR_KERNEL_MOMENTS:
    case DLR_KERNEL_NORMALIZE:
    case DLR_KERNEL_NORMALIZE_SUMS:
    case DLR_KERNEL_NORMALIZE_GRAD:
    case DLR_KERNEL_MAX_POOL:
    case DLR_KERNEL_MAX_POOL_GRAD:
    case DLR_KERNEL_RESAMPLE:
    case DLR_KERNEL_RESAMPLE_GRAD:
    case DLR_KERNEL_SOFTMAX:
    case DLR_KERNEL_SOFTMAX_GRAD: return true;
    default: return false;
    }
}

static void survey(const dlr_plan *plan, const dlr_instr *instr, lodging *lodgings) {
    DLR_EACH_VIEW (view, k, instr) {
        lodging *l = &lodgings[dlr_slot_of(view)];
        bool writes = dlr_is_output(k);
        l->stays |= !takes_any_strides(instr) || k >= DLR_MAX_OPERANDS || writes == (l->made != NULL) ||
                    (writes && (instr->gate || instr->addend || instr->out[1]));
        if (!l->made) l->made = view;
        l->stays |= !dlr_in_step(view, l->made) || !dlr_is_whole(plan, view);
        l->overwritten |= writes && !is_part(instr);
    }
}

/* Whether the part still has runs of adjacent elements that are worth a vector routine's while. */
static bool keeps_runs(const dlr_view *source, const dlr_view *part) {
    enum { LEAST_RUN = 16 };
    for (int d = 0; d < source->ndim; d++)
        if (source->shape[d] >= LEAST_RUN && source->stride[d] == 1 && part->stride[d] == 1) return true;
    return false;
}

static dlr_instr lodged(dlr_instr instr, const lodging *lodgings, bool *changed) {
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_view **operand = dlr_instr_operand(&instr, k);
        if (!*operand || !lodgings[dlr_slot_of(*operand)].home) continue;
        *operand = lodgings[dlr_slot_of(*operand)].home;
        *changed = true;
    }
    return instr;
}

/* An input of cat is made in its place in the result, and read from there, unless that would cost it a fast routine. */
void dlr_plan_join(dlr_plan *plan) {
    if (plan->device->backend->run_all) return; /* a GPU's libraries want dense operands */
    lodging *lodgings = dlr_sweep_notes(plan, sizeof *lodgings);
    if (!lodgings) return;
    dlr_plan_assess_risks(plan);
    dlr_plan_instr *const end = plan->instrs + plan->instr_count;
    for (dlr_plan_instr *step = plan->instrs; step < end; step++) survey(plan, &step->instr, lodgings);
    for (dlr_plan_instr *step = plan->instrs; step < end; step++) {
        const dlr_view *source = step->instr.in[0], *part = step->instr.out[0];
        if (!is_part(&step->instr) || !copies_temporary(plan, &step->instr) || !keeps_runs(source, part)) continue;
        if (dlr_slot_for(plan, part)->risks.fatal & dlr_slot_for(plan, source)->risks.survived) continue;
        lodging *l = &lodgings[dlr_slot_of(source)];
        if (!l->stays && !l->home && l->overwritten && !lodgings[dlr_slot_of(part)].overwritten) l->home = part;
    }
    for (dlr_plan_instr *step = plan->instrs; step < end; step++) {
        bool changed = false;
        dlr_instr moved = lodged(step->instr, lodgings, &changed);
        if (!changed || dlr_routine_for(plan, moved) == dlr_routine_for(plan, step->instr)) continue;
        DLR_EACH_VIEW (view, k, &step->instr) lodgings[dlr_slot_of(view)].home = NULL;
    }
    for (dlr_plan_instr *step = plan->instrs; step < end; step++) {
        bool changed = false;
        step->instr = lodged(step->instr, lodgings, &changed);
        step->dropped = is_part(&step->instr) && step->instr.in[0] == step->instr.out[0];
    }
    dlr_free(lodgings);
}
