/* From instructions to routines, and from tasks to queued work. */
#include "cuda/gpu.h"
#include "cuda_routine_tables.h"
#include "operands.h"

#define DECLARE(name) extern const dlr_cuda_routine dlr_cuda_routines_##name[];
#define LIST(name) dlr_cuda_routines_##name,
DLR_CUDA_TABLES(DECLARE)
static const dlr_cuda_routine *const tables[] = {DLR_CUDA_TABLES(LIST) NULL};

/* An epilogue never changes the choice, so that a step agrees with eager mode. */
dlr_status dlr_cuda_prepare(void *state, dlr_instr *instr, char *message) {
    dlr_cuda_job job = dlr_cuda_begin(state, message);
    for (const dlr_cuda_routine *const *table = tables; *table; table++) {
        for (const dlr_cuda_routine *routine = *table; routine->run && job.status == DLR_OK; routine++) {
            dlr_cuda_choice choice = {0};
            if (routine->kernel != instr->kernel || (routine->prepare && !routine->prepare(&job, instr, &choice)))
                continue;
            instr->routine = routine;
            instr->detail = choice.detail;
            instr->flags = choice.plain;
            instr->workspace_bytes = choice.workspace_bytes;
            return job.status == DLR_OK && instr->epilogue & ~routine->epilogues ? DLR_ERROR_UNSUPPORTED : job.status;
        }
    }
    return job.status == DLR_OK ? DLR_ERROR_UNSUPPORTED : job.status;
}

/* ---- Operands that a library cannot take where they are ---- */

static bool needs_copy(const dlr_instr *instr, int k, unsigned handles) {
    const dlr_view *view = instr->flags >> k & 1 ? dlr_view_at(instr, k) : NULL;
    return view && (handles >> k & 1 || (uintptr_t)view->data & (DLR_CUDA_HANDLE | (DLR_CUDA_LIBRARY_ALIGNMENT - 1)));
}

size_t dlr_cuda_scratch_for(const dlr_instr *instr, unsigned handles) {
    size_t bytes = 0;
    for (int k = 0; instr->flags && k < DLR_ALL_OPERANDS; k++)
        if (needs_copy(instr, k, handles)) bytes += dlr_span_bytes(dlr_view_at(instr, k));
    return bytes;
}

static void run_on_copies(const dlr_cuda_gpu *gpu, dlr_cuda_job *job, const dlr_instr *instr) {
    dlr_instr moved = *instr;
    dlr_view views[DLR_ALL_OPERANDS], spans[DLR_ALL_OPERANDS], copies[DLR_ALL_OPERANDS];
    unsigned written = 0;
    char *room = gpu->scratch;
    for (int k = 0; k < DLR_ALL_OPERANDS; k++) {
        if (!needs_copy(instr, k, 0)) continue;
        views[k] = *dlr_view_at(instr, k);
        copies[k] = spans[k] = (dlr_view){views[k].data, views[k].dtype, 1, {dlr_view_span(&views[k])}, {1}};
        views[k].data = copies[k].data = room;
        *dlr_any_operand(&moved, k) = &views[k];
        room += dlr_span_bytes(&spans[k]);
        if (spans[k].shape[0] == 0) continue;
        bool is_output = k >= DLR_MAX_INPUTS && k < DLR_MAX_OPERANDS;
        written |= (unsigned)is_output << k;
        /* What lies between an output's elements has to survive the copy back. */
        if (!is_output || spans[k].shape[0] != dlr_view_numel(&views[k])) dlr_cuda_copy(job, &copies[k], &spans[k]);
    }
    if (job->status == DLR_OK) ((const dlr_cuda_routine *)instr->routine)->run(job, &moved, instr->detail);
    for (int k = 0; k < DLR_ALL_OPERANDS; k++)
        if (written >> k & 1) dlr_cuda_copy(job, &spans[k], &copies[k]);
}

/* ---- Queueing ---- */

size_t dlr_cuda_group_size(const dlr_task *tasks, size_t count) {
    const dlr_cuda_routine *routine = tasks->instr->routine;
    size_t size = 1;
    for (; routine->run_group && size < count && size < DLR_CUDA_MAX_GROUP; size++) {
        const dlr_cuda_routine *next = tasks[size].instr->routine;
        if (routine->in_order ? next->run_group != routine->run_group : !tasks[size].joins || next != routine) break;
    }
    return size;
}

void dlr_cuda_queue(const dlr_cuda_gpu *gpu, dlr_cuda_job *job, const dlr_task *tasks, const dlr_cuda_numbers *numbers,
                    size_t count) {
    const dlr_cuda_routine *routine = tasks->instr->routine;
    job->workspace = tasks->workspace;
    job->name = tasks->name;
    job->numbers = numbers[0];
    if (count > 1) {
        const dlr_instr *instrs[DLR_CUDA_MAX_GROUP];
        for (size_t i = 0; i < count; i++) instrs[i] = tasks[i].instr;
        routine->run_group(job, instrs, numbers, (int)count);
    } else if (dlr_cuda_scratch_for(tasks->instr, 0)) {
        run_on_copies(gpu, job, tasks->instr);
    } else {
        routine->run(job, tasks->instr, tasks->instr->detail);
    }
}

size_t dlr_cuda_queue_all(dlr_cuda_gpu *gpu, dlr_cuda_job *job, const dlr_task *tasks, size_t count) {
    int64_t scratch = 0;
    for (size_t t = 0; t < count; t++) scratch = dlr_max64(scratch, (int64_t)dlr_cuda_scratch_for(tasks[t].instr, 0));
    if (!dlr_cuda_reserve_scratch(gpu, job, (size_t)scratch)) return 0;
    for (size_t t = 0, size; t < count; t += size) {
        dlr_cuda_numbers numbers[DLR_CUDA_MAX_GROUP];
        size = dlr_cuda_group_size(tasks + t, count - t);
        for (size_t i = 0; i < size; i++) numbers[i] = (dlr_cuda_numbers){.fixed = tasks[t + i].instr->numbers};
        dlr_cuda_queue(gpu, job, tasks + t, numbers, size);
        if (job->status != DLR_OK) return t;
    }
    return count;
}

dlr_status dlr_cuda_run(void *state, const dlr_task *task, char *message) {
    dlr_cuda_job job = dlr_cuda_begin(state, message);
    dlr_cuda_queue_all(state, &job, task, 1);
    return job.status;
}
