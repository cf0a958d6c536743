/* Running a plan. A step's first run goes through here just as its replays do. */
#include "plan/plan.h"

/* For graphs, results go back to the blocks that they had last time, if free: a gradient then keeps its address. */
static bool place_results(dlr_context *ctx, dlr_plan *plan) {
    const dlr_slot *slots = ctx->recording.slots;
    for (size_t s = 0; plan->graphs && s < plan->recorded_slots; s++) {
        dlr_storage *storage = slots[s].storage;
        if (plan->slots[s].kind == DLR_SLOT_KEPT && !storage->data)
            storage->data = dlr_block_retake(plan->device, plan->slots[s].last_block, storage->bytes);
    }
    for (size_t s = 0; s < plan->recorded_slots; s++) {
        if (plan->slots[s].kind != DLR_SLOT_KEPT) continue;
        if (!dlr_storage_realize(ctx, "step", slots[s].storage)) return false;
        plan->slots[s].last_block = slots[s].storage->data;
    }
    return true;
}

/* Gets all the memory before anything runs, and gives the tasks this run's addresses and numbers. */
static bool bind(dlr_context *ctx, dlr_plan *plan) {
    const dlr_recording *r = &ctx->recording;
    dlr_device *device = plan->device;
    if (!place_results(ctx, plan)) return false;
    if (!device->arena || device->arena_bytes < plan->arena_bytes) {
        size_t cached = device->cached;
        dlr_arena_free(device);
        device->arena = dlr_take_memory(ctx, "step", device, plan->arena_bytes);
        if (!device->arena) return false;
        device->arena_bytes = plan->arena_bytes;
        dlr_blocks_trim(device, cached); /* nothing else is likely to want the old one */
    }
    size_t room = 0;
    for (size_t i = 0; i < plan->instr_count; i++) {
        dlr_plan_instr *step = &plan->instrs[i];
        if (step->band) room = step->workspace_at;
        DLR_EACH_VIEW (view, k, &step->instr) {
            dlr_plan_operand *operand = (dlr_plan_operand *)view;
            const dlr_plan_slot *slot = &plan->slots[operand->slot];
            bool temporary = slot->kind == DLR_SLOT_TEMPORARY;
            char *base = temporary ? (char *)device->arena + slot->at : r->slots[operand->slot].storage->data;
            if (slot->local) base += room;
            operand->view.data = base + (operand->recorded == DLR_PLAN_NONE ? 0 : r->offsets[operand->recorded]);
        }
        step->instr.numbers = r->instrs[step->recorded].numbers;
        for (int n = 0; n < step->number_count; n++)
            step->instr.numbers.num[n] = r->instrs[step->numbers[n].recorded].numbers.num[step->numbers[n].k];
        plan->tasks[i].workspace = (char *)device->arena + step->workspace_at;
        plan->tasks[i].name = r->instrs[step->recorded].name;
        plan->tasks[i].origin = r->instrs[step->recorded].origin;
    }
    dlr_plan_take_constants(ctx, plan);
    return true;
}

/* Hands the tasks from `*next` up to the next action to the back end together, and moves `*next` past those that ran.
 * Returns false after leaving an error. */
static bool run_stretch(dlr_context *ctx, dlr_plan *plan, size_t *next) {
    dlr_device *device = plan->device;
    size_t first = *next, end = first, done;
    while (end < plan->task_count && plan->tasks[end].instr->kernel != DLR_KERNEL_ACTION) end++;
    char message[DLR_MESSAGE_SIZE];
    dlr_status status;
    do {
        status = device->backend->run_all(device->state, &plan->graphs[first], plan->tasks + first, end - first, &done,
                                          message);
    } while (status == DLR_ERROR_MEMORY && done == 0 && dlr_blocks_trim(device, 0));
    ctx->kernels_run += done;
    *next += done;
    /* A library may run out of memory of its own half-way. What came before must not run twice. */
    if (status == DLR_ERROR_MEMORY && done > 0 && dlr_blocks_trim(device, 0))
        while (*next < end && dlr_run_task(ctx, device, &plan->tasks[*next])) ++*next;
    else if (status != DLR_OK)
        dlr_fail(ctx, status, "step: %s", message);
    return *next == end;
}

bool dlr_run_recording(dlr_context *ctx, size_t key_size) {
    dlr_plan *plan = dlr_plan_for_recording(ctx, key_size);
    if (!plan || !bind(ctx, plan)) return false;
    size_t next = 0;
    bool well = true;
    while (well && next < plan->task_count) {
        if (plan->graphs && !ctx->profiling && plan->tasks[next].instr->kernel != DLR_KERNEL_ACTION) {
            well = run_stretch(ctx, plan, &next);
            if (next == 0) return false;
        } else {
            well = dlr_plan_run_task(ctx, plan, next);
            if (well) next += dlr_task_count(&plan->tasks[next]);
        }
    }
    if (well) return true;
    /* Only a step that has not started can be tried again. */
    if (ctx->status == DLR_ERROR_MEMORY) ctx->status = DLR_ERROR_DEVICE;
    dlr_plan_salvage(ctx, plan, next);
    return true;
}
