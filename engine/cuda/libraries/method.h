/* A method is one way to run a products instruction of one shape. A library is given copies in the workspace of the
 * operands whose layout it does not take, and our own kernels do whatever it leaves undone:
 *
 *   copy in[0], in[1]  ->  the library  ->  copy out[0]  ->  bias and epilogue  ->  the bias's gradient */
#ifndef DLR_CUDA_METHOD_H
#define DLR_CUDA_METHOD_H

#include "cuda/libraries/libraries.h"

typedef enum dlr_provider { DLR_BY_OWN_KERNELS, DLR_BY_CUBLAS, DLR_BY_CUDNN, DLR_PROVIDERS } dlr_provider;

/* The operands that have a layout: in[0], in[1] and out[0]. */
enum { DLR_LEFT, DLR_RIGHT, DLR_RESULT, DLR_ROLES };

static inline const dlr_view *dlr_view_in_role(const dlr_instr *instr, int role) {
    return role == DLR_RESULT ? instr->out[0] : instr->in[role];
}

/* How the library sees an operand. */
typedef struct dlr_layout {
    bool copied;
    size_t offset;                /* of the copy in the workspace */
    int64_t stride[DLR_MAX_DIMS]; /* 0 where the copy holds one of several repeats */
} dlr_layout;

/* All zeros stands for our own kernels. */
typedef struct dlr_method {
    dlr_provider provider;
    bool adds_bias, applies_relu; /* in the library */
    dlr_layout layouts[DLR_ROLES];
    size_t copies_bytes, library_bytes; /* the two parts of the workspace */
    union {
        struct {
            cublasLtMatmulDesc_t operation;
            cublasLtMatrixLayout_t matrices[DLR_ROLES];
            cublasLtMatmulAlgo_t algorithm;
            bool swapped; /* whether its A is in[1] */
        } cublas;
        struct {
            cudnnBackendDescriptor_t configuration, plan;
            int64_t engine;
        } cudnn;
    };
} dlr_method;

enum { DLR_MAX_CANDIDATES = 20 };

/* The first is the one to take without a trial. */
typedef struct dlr_candidates {
    int count;
    dlr_method methods[DLR_MAX_CANDIDATES];
} dlr_candidates;

/* What job->libraries points to. */
struct dlr_cuda_libraries {
    dlr_cublas cublas;
    dlr_cudnn cudnn;
    cudaStream_t trial_stream; /* made for the first trial */
    struct dlr_choices *choices;
    struct dlr_rnn *rnns; /* a list, with an entry for each shape of a recurrent layer */
};

/* NULL if DLR_CUDA_PRODUCTS is own, or after failing the job. */
struct dlr_cuda_libraries *dlr_libraries_if_wanted(dlr_cuda_job *job);
void dlr_rnns_free(struct dlr_cuda_libraries *libraries);

/* 0 or 1, in the type that both libraries want for scaling a product of `dtype`. */
static inline const void *dlr_library_scale(dlr_dtype dtype, int value) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    return dtype == DLR_FLOAT64 ? (const void *)&doubles[value] : &floats[value];
}

/* ---- method.c ---- */

/* Lays an operand out densely, with its dimensions in `order` from the slowest, and copies it unless it is so. It only
 * repeats along the dimensions that are not listed. */
void dlr_pack(dlr_method *method, const dlr_instr *instr, int role, const int *order, int count);
/* The most workspace that a library may ask for. */
size_t dlr_workspace_limit(const dlr_instr *instr);
/* Sets all but `detail`. */
void dlr_method_needs(const dlr_cuda_job *job, const dlr_instr *instr, const dlr_method *method,
                      dlr_cuda_choice *choice);
/* Returns false, with nothing written but the workspace, if the library declines after all. */
bool dlr_method_run(dlr_cuda_job *job, const dlr_instr *instr, const dlr_method *method);
void dlr_method_free(const struct dlr_cuda_libraries *libraries, dlr_method *method);

/* ---- cublas.c and cudnn.c ---- */

/* The addresses for one call. */
typedef struct dlr_addresses {
    void *operands[DLR_ROLES], *bias, *workspace;
} dlr_addresses;

/* Whether an instruction is a product of matrices: MATMUL, or a convolution that joins each pixel only to itself. */
bool dlr_is_matrix_product(const dlr_instr *instr);

/* These add the library's first choice, if it has one, and with `several` others that are worth a trial. The operands
 * are floats, none is empty and out[0] is dense. */
void dlr_cublas_propose(dlr_cuda_job *job, const dlr_instr *instr, bool several, dlr_candidates *candidates);
void dlr_cudnn_propose(dlr_cuda_job *job, const dlr_instr *instr, bool several, dlr_candidates *candidates);
/* As dlr_method_run(). */
bool dlr_cublas_run(dlr_cuda_job *job, dlr_dtype dtype, const dlr_method *method, const dlr_addresses *addresses);
bool dlr_cudnn_run(dlr_cuda_job *job, const dlr_method *method, const dlr_addresses *addresses);
void dlr_cublas_free(const dlr_cublas *cublas, dlr_method *method);
void dlr_cudnn_free(const dlr_cudnn *cudnn, dlr_method *method);

/* ---- trial.c ---- */

/* Runs the candidates on scratch memory, and sets their times. That is infinite for one that does not work, and for all
 * if there is no room. Waits for the device. */
void dlr_time_candidates(dlr_cuda_job *job, const dlr_instr *instr, const dlr_candidates *candidates,
                         float *milliseconds);

#endif
