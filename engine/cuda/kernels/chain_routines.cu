/* Chains of element-wise functions. Their kernels are compiled at run time; see libraries/chains.c. */
#include "chain.cuh"
#include "cuda/libraries/chains.h"

namespace {

/* Shorter ones are left to bundle_routines.cu, which puts more in one launch and needs no compiler. */
constexpr int LEAST_ELEMENTS = 1025;

bool prepare(dlr_cuda_job *job, const dlr_instr *instr, dlr_cuda_choice *choice) {
    if (dlr_view_numel(instr->out[0]) >= LEAST_ELEMENTS) choice->detail = dlr_chain_kernel(job, instr);
    return choice->detail != nullptr;
}

void run(dlr_cuda_job *job, const dlr_instr *instr, const void *kernel) {
    dlr_chain_arguments given = {{}, {}, job->numbers, 1};
    const dlr_view *operands[DLR_MAX_OPERANDS], *out = instr->out[0];
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        operands[k] = k < DLR_MAX_INPUTS ? instr->in[k] : instr->out[k - DLR_MAX_INPUTS];
        if (operands[k]) given.data[k] = operands[k]->data;
    }
    given.space = dlr_space_of<DLR_MAX_OPERANDS>(out, dlr_memory_order(out), operands, DLR_CHAIN_WIDTH);
    dlr_chain_launch(job, kernel, dlr_blocks(job, dlr_ceil_div(given.space.packs, DLR_BLOCK)), DLR_BLOCK, &given);
}

} // namespace

DLR_CUDA_ROUTINES(chain) = {{DLR_KERNEL_CHAIN, run, prepare}, {}};
