/* The kernels that a GPU has compiled for its chains. */
#ifndef DLR_CUDA_CHAINS_H
#define DLR_CUDA_CHAINS_H

#include "cuda/routine.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Finds or compiles the kernel of a CHAIN, which then lives as long as the device. Returns NULL if there is none to be
 * had, and that does not fail the job. */
const void *dlr_chain_kernel(dlr_cuda_job *job, const dlr_instr *instr);
/* `function` is such a kernel, and `arguments` a dlr_chain_arguments. */
void dlr_chain_launch(dlr_cuda_job *job, const void *function, unsigned blocks, unsigned threads, void *arguments);
/* Adds NVRTC's version to job->message, or why chains run unfused. */
void dlr_chains_describe(dlr_cuda_job *job);
/* The device is idle. */
void dlr_chains_free(dlr_cuda_job *job);

#ifdef __cplusplus
}
#endif
#endif
