/* How GPU kernels are written and found.
 *
 * A routine queues the work of one instruction on job->stream. Those in kernels/ launch our own kernels, and those in
 * libraries/ call cuBLASLt and cuDNN. In both, a file named NAME_routines.cu or .c ends with
 * DLR_CUDA_ROUTINES(NAME) = {..., {}}; and the build lists those tables. An instruction goes to the first library
 * routine that accepts it, or else to the first such kernel routine.
 *
 * run() may be captured into a graph, and is then not called for the replays. So it never allocates or waits, and its
 * choices depend on neither addresses nor numbers. Those that change between replays reach kernels through a table in
 * device memory: a view's `data` may be a handle and not an address, and instr->numbers is not to be read. The host
 * passes views and job->numbers on untouched, and kernels look through them with dlr_address() and dlr_live(). */
#ifndef DLR_CUDA_ROUTINE_H
#define DLR_CUDA_ROUTINE_H

#include "backend.h"
#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- What kernels receive ---- */

/* A handle is the address of a table's entry, with this bit set. */
#define DLR_CUDA_HANDLE ((uintptr_t)1 << 63)

typedef struct dlr_cuda_numbers {
    const dlr_numbers *live; /* in device memory; if NULL, `fixed` holds them */
    dlr_numbers fixed;
} dlr_cuda_numbers;

/* Bad data, and which values describe it. */
typedef enum dlr_cuda_fault_kind {
    DLR_FAULT_NONE,
    DLR_FAULT_INDEX,       /* integer: the index, the dimension, its size */
    DLR_FAULT_LABEL,       /* integer: the label, its position, the highest allowed, whether to call it an index */
    DLR_FAULT_PROBABILITY, /* real: the input, the target */
    DLR_FAULT_DIVISOR
} dlr_cuda_fault_kind;

/* In device memory. The first thread to meet bad data claims `kind` with atomicCAS and fills in the rest. Its kernel
 * goes on without touching memory that it must not. The host reads and clears the record whenever it waits. Until then,
 * kernels that change state in place (the optimisers, SCATTER) write nothing. */
typedef struct dlr_cuda_fault {
    int kind;
    const char *name; /* of the op; a host address */
    int64_t integer[4];
    double real[2];
} dlr_cuda_fault;

/* ---- What routines receive ---- */

enum { DLR_CUDA_ALIGNMENT = 256, DLR_CUDA_LIBRARY_ALIGNMENT = 16, DLR_CUDA_MAX_GROUP = 16 };

typedef struct dlr_cuda_job {
    int index, major, minor, processors; /* the GPU, which is current; its compute capability and multiprocessors */
    dlr_settings settings;
    cudaStream_t stream;
    struct dlr_cuda_libraries **libraries; /* this GPU's, NULL at first; see libraries/ */
    struct dlr_cuda_chains **chains;       /* likewise */
    uint64_t *waits;                       /* to be raised by a prepare() that waits for the device */

    /* For run() alone. */
    void *workspace; /* a plain address, aligned to DLR_CUDA_ALIGNMENT; its contents are arbitrary */
    dlr_cuda_numbers numbers;
    dlr_cuda_fault *fault;
    const char *name;

    dlr_status status; /* of the first failure */
    char *message;
} dlr_cuda_job;

/* What a routine makes of an instruction. It starts as zeros. */
typedef struct dlr_cuda_choice {
    const void *detail; /* handed to run(); lives as long as the device */
    size_t workspace_bytes;
    /* A bit for each operand, numbered as by dlr_instr_operand(), whose `data` run() gives to a library. That is then a
     * plain address, aligned to DLR_CUDA_LIBRARY_ALIGNMENT: if need be, of a copy of all that the view spans. */
    unsigned plain;
} dlr_cuda_choice;

typedef struct dlr_cuda_routine {
    dlr_kernel kernel;
    void (*run)(dlr_cuda_job *job, const dlr_instr *instr, const void *detail);
    /* Returns whether the routine takes the instruction, whatever its epilogue; NULL takes all and needs nothing. It
     * sees neither addresses nor numbers, is never captured, and is called for every eager op. It may fail the job. */
    bool (*prepare)(dlr_cuda_job *job, const dlr_instr *instr, dlr_cuda_choice *choice);
    unsigned epilogues; /* the dlr_epilogue values that run() honours, or-ed */
    /* If present, runs up to DLR_CUDA_MAX_GROUP independent instructions of a plan at once, with run()'s results. They
     * have no workspace and no plain operands. */
    void (*run_group)(dlr_cuda_job *job, const dlr_instr *const *instrs, const dlr_cuda_numbers *numbers, int count);
    /* run_group() keeps their order, so they need not be independent, and may be of any routines that share it. */
    bool in_order;
} dlr_cuda_routine;

#ifdef __cplusplus
#define DLR_CUDA_ROUTINES(name) extern "C" const dlr_cuda_routine dlr_cuda_routines_##name[]
#else
#define DLR_CUDA_ROUTINES(name) const dlr_cuda_routine dlr_cuda_routines_##name[]
#endif

/* Each of these returns whether the job is still well. The first failure stays. */
bool dlr_cuda_fail(dlr_cuda_job *job, dlr_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* `call` is the name of the runtime function that returned `error`. */
bool dlr_cuda_check(dlr_cuda_job *job, cudaError_t error, const char *call);

/* ---- Sizes ---- */

static inline size_t dlr_aligned_bytes(size_t bytes) {
    return (bytes + DLR_CUDA_ALIGNMENT - 1) / DLR_CUDA_ALIGNMENT * DLR_CUDA_ALIGNMENT;
}

/* The elements from the first of a view to its last; 0 if it is empty. */
static inline int64_t dlr_view_span(const dlr_view *view) {
    int64_t span = 1;
    for (int d = 0; d < view->ndim; d++) span += (view->shape[d] - 1) * view->stride[d];
    return dlr_view_numel(view) ? span : 0;
}

/* The aligned room that they take. */
static inline size_t dlr_span_bytes(const dlr_view *view) {
    return dlr_aligned_bytes((size_t)dlr_view_span(view) * dlr_element_bytes(view->dtype));
}

/* ---- Kernels that other routines use ---- */

/* As COPY: `to` = `from`, of the same shape, with any strides and types. */
void dlr_cuda_copy(dlr_cuda_job *job, const dlr_view *to, const dlr_view *from);
/* Frees what job->libraries points to. The device is idle. */
void dlr_cuda_libraries_free(dlr_cuda_job *job);
/* Loads cuBLASLt and cuDNN, and writes their versions to job->message. */
void dlr_cuda_libraries_describe(dlr_cuda_job *job);

#ifdef __cplusplus
}
#endif
#endif
