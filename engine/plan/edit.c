/* A plan's memory, and the changes that passes make to it. */
#include "plan/plan.h"

typedef struct dlr_plan_memory {
    struct dlr_plan_memory *next;
    max_align_t data[];
} dlr_plan_memory;

typedef struct dlr_plan_insertion {
    size_t before;
    dlr_plan_instr instr;
} dlr_plan_insertion;

static void *checked(dlr_plan *plan, void *memory) {
    plan->out_of_memory |= !memory;
    return memory;
}

void *dlr_plan_allocate(dlr_plan *plan, size_t bytes) {
    dlr_plan_memory *memory = checked(plan, dlr_allocate(plan->ctx, 1, sizeof *memory + bytes));
    if (!memory) return NULL;
    memory->next = plan->memory;
    plan->memory = memory;
    return memory->data;
}

void dlr_plan_free(dlr_plan *plan) {
    if (!plan) return;
    for (size_t t = 0; plan->graphs && t < plan->task_count; t++)
        if (plan->graphs[t]) plan->device->backend->forget(plan->device->state, plan->graphs[t]);
    for (dlr_plan_memory *memory = plan->memory, *next; memory; memory = next) {
        next = memory->next;
        dlr_free(memory);
    }
    dlr_free(plan->insertions);
    dlr_free(plan->instrs);
    dlr_free(plan->slots);
    dlr_free(plan);
}

size_t dlr_plan_add_slot(dlr_plan *plan, size_t bytes) {
    plan->out_of_memory |= !DLR_RESERVE(plan->ctx, plan->slots, plan->slot_capacity, plan->slot_count + 1);
    if (plan->out_of_memory) return DLR_PLAN_NONE;
    plan->slots[plan->slot_count] = (dlr_plan_slot){.kind = DLR_SLOT_TEMPORARY, .bytes = bytes};
    return plan->slot_count++;
}

dlr_view *dlr_plan_add_view(dlr_plan *plan, const dlr_view *like, size_t slot) {
    dlr_plan_operand *operand = slot == DLR_PLAN_NONE ? NULL : dlr_plan_allocate(plan, sizeof *operand);
    if (!operand) return NULL;
    *operand = (dlr_plan_operand){.view = *like, .slot = slot, .recorded = DLR_PLAN_NONE};
    return &operand->view;
}

dlr_view *dlr_plan_copy_view(dlr_plan *plan, const dlr_view *view) {
    dlr_plan_operand *operand = dlr_plan_allocate(plan, sizeof *operand);
    if (!operand) return NULL;
    *operand = *(const dlr_plan_operand *)view;
    return &operand->view;
}

bool dlr_plan_insert(dlr_plan *plan, size_t before, const dlr_plan_instr *instr) {
    plan->out_of_memory |=
        !DLR_RESERVE(plan->ctx, plan->insertions, plan->insertion_capacity, plan->insertion_count + 1);
    if (plan->out_of_memory) return false;
    plan->insertions[plan->insertion_count++] = (dlr_plan_insertion){before, *instr};
    return true;
}

/* Moves each instruction up by the insertions that come before it, and puts those in the gaps. */
static void make_insertions(dlr_plan *plan) {
    size_t count = plan->instr_count, total = count + plan->insertion_count;
    size_t *place = checked(plan, dlr_allocate(plan->ctx, count + 2, sizeof *place));
    dlr_plan_instr *instrs = checked(plan, dlr_allocate(plan->ctx, total, sizeof *instrs));
    if (place && instrs) {
        for (size_t n = 0; n < plan->insertion_count; n++) place[plan->insertions[n].before + 1]++;
        for (size_t i = 0; i <= count; i++) place[i + 1] += place[i] + 1;
        for (size_t n = 0; n < plan->insertion_count; n++)
            instrs[place[plan->insertions[n].before]++] = plan->insertions[n].instr;
        for (size_t i = 0; i < count; i++) instrs[place[i]] = plan->instrs[i];
        dlr_plan_instr *earlier = plan->instrs;
        plan->instrs = instrs;
        plan->instr_count = total;
        instrs = earlier;
    }
    dlr_free(place);
    dlr_free(instrs);
    dlr_free(plan->insertions);
    plan->insertions = NULL;
    plan->insertion_count = plan->insertion_capacity = 0;
}

bool dlr_plan_settle(dlr_plan *plan) {
    if (plan->insertion_count) make_insertions(plan);
    size_t kept = 0;
    for (size_t i = 0; i < plan->instr_count; i++)
        if (!plan->instrs[i].dropped && kept++ != i) plan->instrs[kept - 1] = plan->instrs[i];
    plan->instr_count = kept;
    return !plan->out_of_memory;
}
