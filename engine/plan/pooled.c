/* Lets a convolution's gradients read the gradient of the max pool after it, and skip the zeros that it would spread.
 */
#include "kernels/windows.h"
#include "plan/sweep.h"

static bool windows_tile(const int64_t *attr) {
    for (const int64_t *axis = attr; axis < attr + 2; axis++)
        if (axis[DLR_WINDOW_SIZE] != axis[DLR_WINDOW_STRIDE] || axis[DLR_WINDOW_PADDING] != 0 ||
            axis[DLR_WINDOW_DILATION] != 1)
            return false;
    return attr[DLR_WINDOW_KIND] == DLR_WINDOW_SLIDING;
}

static bool try_pooled(const dlr_plan *plan, dlr_instr *instr) {
    bool for_weight = instr->kernel == DLR_KERNEL_CONV_WEIGHT;
    if ((!for_weight && instr->kernel != DLR_KERNEL_CONV_DATA) || instr->in[2]) return false;
    const dlr_view *y = instr->in[for_weight];
    const dlr_plan_instr *writer = dlr_last_writer(plan, y);
    if (!writer || y->ndim != 4) return false;
    const dlr_instr *pool = &writer->instr;
    if (pool->kernel != DLR_KERNEL_MAX_POOL_GRAD || !windows_tile(pool->attr) || !dlr_inputs_stand(plan, writer) ||
        !dlr_in_step(y, pool->out[0]) || !dlr_is_whole(plan, y))
        return false;

    dlr_instr pooled = *instr;
    pooled.kernel = for_weight ? DLR_KERNEL_POOLED_WEIGHT : DLR_KERNEL_POOLED_DATA;
    pooled.in[for_weight] = pool->in[0];
    pooled.in[2] = pool->in[1];
    for (int axis = 0; axis < 2; axis++) {
        pooled.attr[DLR_POOLED_SIZE + axis] = y->shape[2 + axis];
        pooled.attr[DLR_POOLED_WINDOW + axis] = pool->attr[DLR_WINDOW_SIZE + axis];
    }
    if (!dlr_routine_for(plan, pooled)) return false;
    *instr = pooled;
    return true;
}

void dlr_plan_skip_pooled_zeros(dlr_plan *plan) {
    bool changed = false;
    dlr_sweep_start(plan);
    for (size_t at = 0; at < plan->instr_count; at++) {
        dlr_sweep_past(plan, at);
        changed |= try_pooled(plan, &plan->instrs[at].instr);
    }
    if (changed) dlr_plan_drop_unused(plan);
}
