/* Takes from kernels the optional outputs that nothing reads. */
#include "plan/sweep.h"

/* A bit for each output that engine/kernels/ lets be absent. */
static const unsigned char optional[DLR_KERNEL_COUNT] = {
    [DLR_KERNEL_CONV_WEIGHT] = 1 << 1, [DLR_KERNEL_MAX_POOL] = 1 << 1,       [DLR_KERNEL_LABELS] = 1 << 1,
    [DLR_KERNEL_RECURRENT] = 1 << 1,   [DLR_KERNEL_RECURRENT_GRAD] = 1 << 2,
};

void dlr_plan_drop_outputs(dlr_plan *plan) {
    dlr_plan_trace(plan);
    for (size_t i = 0; i < plan->instr_count; i++) {
        dlr_instr *instr = &plan->instrs[i].instr;
        for (int k = 0; k < DLR_MAX_OUTPUTS; k++) {
            if (!instr->out[k] || !(optional[instr->kernel] >> k & 1)) continue;
            const dlr_plan_slot *slot = dlr_slot_for(plan, instr->out[k]);
            if (slot->kind == DLR_SLOT_TEMPORARY && slot->uses == 1) instr->out[k] = NULL;
        }
    }
}
