/* From a chain to CUDA source, and from that through NVRTC to a GPU's code. None of it needs a GPU. */
#ifndef DLR_CUDA_COMPILER_H
#define DLR_CUDA_COMPILER_H

#include "cuda/routine.h"

/* The functions of nvrtc.h that we use, spelled out because a build may have the library without that header. A program
 * is a pointer, and the status of success is 0. */
typedef struct dlr_nvrtc {
    const char *(*GetErrorString)(int status);
    int (*Version)(int *major, int *minor);
    int (*CreateProgram)(void **program, const char *source, const char *name, int header_count,
                         const char *const *headers, const char *const *header_names);
    int (*DestroyProgram)(void **program);
    int (*CompileProgram)(void *program, int option_count, const char *const *options);
    int (*GetProgramLogSize)(void *program, size_t *bytes);
    int (*GetProgramLog)(void *program, char *log);
    int (*GetCUBINSize)(void *program, size_t *bytes);
    int (*GetCUBIN)(void *program, char *code);
    int major, minor;
} dlr_nvrtc;

/* clang-format off */
#define DLR_NVRTC_FUNCTIONS(X) \
    X(GetErrorString) X(Version) X(CreateProgram) X(DestroyProgram) X(CompileProgram) X(GetProgramLogSize) \
    X(GetProgramLog) X(GetCUBINSize) X(GetCUBIN)
/* clang-format on */

/* Returns false after failing the job. The library stays for the life of the process. */
bool dlr_open_nvrtc(dlr_cuda_job *job, dlr_nvrtc *nvrtc);
/* Returns a cubin for the job's GPU, which the caller frees, or NULL after failing the job. */
char *dlr_compile(dlr_cuda_job *job, const dlr_nvrtc *nvrtc, const char *source);

#define DLR_CHAIN_KERNEL_NAME "elementwise_chain"

/* Returns the source of a CHAIN's kernel, which the caller frees, or NULL for want of memory. It depends only on the
 * program and the operands' types. */
char *dlr_chain_source(const dlr_instr *instr);

#endif
