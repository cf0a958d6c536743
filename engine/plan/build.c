/* From a recording's key to its plan. */
#include "plan/plan.h"
#include <string.h>

static void decode(dlr_plan *plan, dlr_plan_operand *operands) {
    const int64_t *word = plan->key;
    dlr_plan_operand *operand = operands;
    for (size_t i = 0; i < plan->instr_count; i++) {
        dlr_instr *instr = &plan->instrs[i].instr;
        plan->instrs[i].recorded = i;
        instr->kernel = (dlr_kernel)*word++;
        int64_t present = *word++;
        for (int a = 0; a < DLR_MAX_ATTRS; a++) instr->attr[a] = *word++;
        for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
            if (!(present >> k & 1)) continue;
            dlr_view *view = &operand->view;
            operand->recorded = (size_t)(operand - operands);
            operand++->slot = (size_t)*word++;
            view->dtype = (dlr_dtype)*word++;
            view->ndim = (int)*word++;
            for (int d = 0; d < view->ndim; d++) view->shape[d] = *word++;
            for (int d = 0; d < view->ndim; d++) view->stride[d] = *word++;
            *dlr_instr_operand(instr, k) = view;
        }
    }
    for (size_t i = 0; i < plan->slot_count; i++) {
        plan->slots[i].kind = (dlr_slot_kind)*word++;
        plan->slots[i].bytes = (size_t)*word++;
    }
}

void dlr_plan_trace(dlr_plan *plan) {
    for (size_t s = 0; s < plan->slot_count; s++) plan->slots[s].uses = plan->slots[s].written_until = 0;
    for (size_t i = 0; i < plan->instr_count; i++) {
        if (plan->instrs[i].dropped) continue;
        DLR_EACH_VIEW (view, k, &plan->instrs[i].instr) {
            dlr_plan_slot *slot = dlr_slot_for(plan, view);
            if (!slot->uses++) slot->first = i;
            slot->used_until = i + 1;
            if (dlr_is_output(k)) slot->written_until = i + 1;
        }
    }
}

/* An instruction is needed if it is an action, or writes to something that outlives the step or that a later needed one
 * touches. */
void dlr_plan_drop_unused(dlr_plan *plan) {
    for (size_t s = 0; s < plan->slot_count; s++) plan->slots[s].uses = plan->slots[s].kind != DLR_SLOT_TEMPORARY;
    for (size_t i = plan->instr_count; i-- > 0;) {
        const dlr_instr *instr = &plan->instrs[i].instr;
        bool needed = instr->kernel == DLR_KERNEL_ACTION;
        for (int k = 0; k < DLR_MAX_OUTPUTS; k++) needed |= instr->out[k] && dlr_slot_for(plan, instr->out[k])->uses;
        plan->instrs[i].dropped = !needed;
        DLR_EACH_VIEW (view, k, instr) dlr_slot_for(plan, view)->uses += needed;
    }
}

static bool prepare_all(dlr_context *ctx, dlr_plan *plan) {
    for (dlr_plan_instr *step = plan->instrs; step < plan->instrs + plan->instr_count; step++)
        if (!dlr_prepare(ctx, plan->device, ctx->recording.instrs[step->recorded].name, &step->instr)) return false;
    return true;
}

/* Whether `instr` neither writes what the group uses nor uses what it writes. */
static bool is_apart(const dlr_plan *plan, const dlr_instr *instr, size_t group) {
    DLR_EACH_VIEW (view, k, instr) {
        const dlr_plan_slot *slot = dlr_slot_for(plan, view);
        if (slot->group == group && (slot->group_writes || dlr_is_output(k))) return false;
        /* The arena may have given it the bytes of a temporary that the group has just read. */
        if (dlr_is_output(k) && slot->kind == DLR_SLOT_TEMPORARY) return false;
    }
    return instr->workspace_bytes == 0;
}

void dlr_plan_list_tasks(dlr_plan *plan) {
    plan->tasks = dlr_plan_allocate(plan, plan->instr_count * sizeof *plan->tasks);
    if (plan->device->backend->run_all)
        plan->graphs = dlr_plan_allocate(plan, plan->instr_count * sizeof *plan->graphs);
    if (plan->out_of_memory) return;
    size_t group = 0;
    for (size_t i = 0; i < plan->instr_count; i++) {
        const dlr_instr *instr = &plan->instrs[i].instr;
        dlr_task *task = &plan->tasks[plan->task_count++];
        task->instr = instr;
        task->band = plan->instrs[i].band;
        task->joins = group && task[-1].instr->kernel == instr->kernel && is_apart(plan, instr, group);
        group += !task->joins;
        DLR_EACH_VIEW (view, k, instr) {
            dlr_plan_slot *slot = dlr_slot_for(plan, view);
            slot->group_writes = (slot->group == group && slot->group_writes) || dlr_is_output(k);
            slot->group = group;
        }
    }
}

typedef void (*pass)(dlr_plan *plan);

static const pass rewriting[] = {dlr_plan_drop_unused,
                                 dlr_plan_fold_norms,
                                 dlr_plan_drop_outputs,
                                 dlr_plan_rename,
                                 dlr_plan_gate_pooled,
                                 dlr_plan_skip_pooled_zeros,
                                 dlr_plan_fuse,
                                 dlr_plan_recompute,
                                 dlr_plan_join,
                                 dlr_plan_gather_chains,
                                 NULL};
static const pass placing[] = {dlr_plan_form_bands, dlr_plan_lay_out, dlr_plan_list_tasks, dlr_plan_find_preparations,
                               NULL};

static bool run_passes(dlr_plan *plan, const pass *passes) {
    for (; *passes; passes++) {
        (*passes)(plan);
        if (!dlr_plan_settle(plan)) return false;
    }
    return true;
}

dlr_plan *dlr_plan_build(dlr_context *ctx, const int64_t *key, size_t key_size) {
    dlr_plan *plan = dlr_allocate(ctx, 1, sizeof *plan);
    if (!plan) return dlr_fail_host_memory(ctx, "step");
    plan->ctx = ctx;
    plan->device = ctx->recording.device;
    plan->key_size = key_size;
    plan->instr_count = plan->recorded_instrs = (size_t)key[key_size - 3];
    plan->slot_count = plan->slot_capacity = plan->recorded_slots = (size_t)key[key_size - 1];
    plan->key = dlr_plan_allocate(plan, key_size * sizeof *key);
    plan->instrs = dlr_allocate(ctx, plan->instr_count, sizeof *plan->instrs);
    plan->slots = dlr_allocate(ctx, plan->slot_count + 1, sizeof *plan->slots);
    dlr_plan_operand *operands = dlr_plan_allocate(plan, (size_t)key[key_size - 2] * sizeof *operands);
    if (plan->key && plan->instrs && plan->slots && operands) {
        memcpy(plan->key, key, key_size * sizeof *key);
        decode(plan, operands);
        if (run_passes(plan, rewriting) && prepare_all(ctx, plan) && run_passes(plan, placing)) return plan;
    }
    dlr_plan_free(plan);
    return dlr_fail_host_memory(ctx, "step"); /* unless prepare_all() has left its own error */
}
