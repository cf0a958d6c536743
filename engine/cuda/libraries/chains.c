/* Compiles each chain's kernel once and keeps it, since plans and captured graphs refer to it. Kernels are loaded and
 * launched by the driver's functions, because the runtime has its own only from CUDA 12.8. */
#include "cuda/libraries/chains.h"
#include "cuda/libraries/compiler.h"
#include "kernels/chain.h"
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* So that a program whose chains keep changing stops waiting for the compiler. */
enum { MAX_KERNELS = 1024 };

#define DRIVER_FUNCTIONS(X) X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleUnload) X(cuLaunchKernel)
#define POINTER(name) __typeof__(name) *name;

typedef struct kernel {
    struct kernel *next;
    char *source;
    CUmodule module;
    CUfunction function; /* NULL if it could not be had */
} kernel;

typedef struct dlr_cuda_chains {
    bool usable;
    char cause[DLR_MESSAGE_SIZE]; /* of the last failure */
    dlr_nvrtc nvrtc;
    DRIVER_FUNCTIONS(POINTER)
    kernel *kernels;
    int count, failures;
} chains;

/* The driver and the runtime number their errors alike. */
static bool check(dlr_cuda_job *job, CUresult result, const char *call) {
    return dlr_cuda_check(job, (cudaError_t)result, call);
}

static void find_in_driver(dlr_cuda_job *job, const char *name, void *pointer) {
    void *function = NULL;
#if CUDART_VERSION >= 12050
    cudaError_t error = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableLegacyStream, NULL);
#else
    cudaError_t error = cudaGetDriverEntryPoint(name, &function, cudaEnableLegacyStream, NULL);
#endif
    if (dlr_cuda_check(job, error, "cudaGetDriverEntryPoint") && !function)
        dlr_cuda_fail(job, DLR_ERROR_DEVICE, "the driver lacks %s", name);
    memcpy(pointer, &function, sizeof function);
}

/* Its failures only leave chains unfused. */
static dlr_cuda_job side_job(const dlr_cuda_job *job, chains *c) {
    dlr_cuda_job side = *job;
    side.message = c->cause;
    return side;
}

/* Returns NULL for want of memory. */
static chains *chains_of(dlr_cuda_job *job) {
    if (*job->chains) return *job->chains;
    chains *c = *job->chains = calloc(1, sizeof *c);
    if (!c) return NULL;
    dlr_cuda_job side = side_job(job, c);
    const char *setting = getenv("DLR_CUDA_CHAINS");
    if (setting && strcmp(setting, "off") == 0) dlr_cuda_fail(&side, DLR_ERROR_UNSUPPORTED, "DLR_CUDA_CHAINS is off");
#define FIND(name) find_in_driver(&side, #name, &c->name);
    if (side.status == DLR_OK && dlr_open_nvrtc(&side, &c->nvrtc)) {
        DRIVER_FUNCTIONS(FIND)
    }
    c->usable = side.status == DLR_OK;
    return c;
}

static void build(dlr_cuda_job *job, const chains *c, kernel *k) {
    char *code = dlr_compile(job, &c->nvrtc, k->source);
    CUmodule module;
    CUfunction function;
    if (code && check(job, c->cuModuleLoadData(&module, code), "cuModuleLoadData")) {
        k->module = module;
        if (check(job, c->cuModuleGetFunction(&function, module, DLR_CHAIN_KERNEL_NAME), "cuModuleGetFunction"))
            k->function = function;
    }
    free(code);
}

const void *dlr_chain_kernel(dlr_cuda_job *job, const dlr_instr *instr) {
    chains *c = chains_of(job);
    char *source = c && c->usable ? dlr_chain_source(instr) : NULL;
    if (!source) return NULL;
    kernel *k = c->kernels;
    while (k && strcmp(k->source, source) != 0) k = k->next;
    if (k || c->count == MAX_KERNELS || !(k = malloc(sizeof *k))) {
        free(source);
        return k ? k->function : NULL;
    }
    *k = (kernel){c->kernels, source};
    c->kernels = k;
    c->count++;
    dlr_cuda_job side = side_job(job, c);
    build(&side, c, k);
    c->failures += !k->function;
    return k->function;
}

void dlr_chain_launch(dlr_cuda_job *job, const void *function, unsigned blocks, unsigned threads, void *arguments) {
    if (job->status != DLR_OK) return;
    CUresult result = (*job->chains)
                          ->cuLaunchKernel((CUfunction)function, blocks, 1, 1, threads, 1, 1, 0, job->stream,
                                           (void *[]){arguments}, NULL);
    check(job, result, "cuLaunchKernel");
}

/* Tries a chain, since NVRTC may open and yet lack its built-ins or this GPU's architecture. */
void dlr_chains_describe(dlr_cuda_job *job) {
    const dlr_view view = {.dtype = DLR_FLOAT32};
    dlr_instr trial = {.kernel = DLR_KERNEL_CHAIN, .in = {&view}, .out = {&view}};
    memcpy(trial.attr, &(dlr_chain){.length = 1, .links = {{.kind = DLR_LINK_COPY}}}, sizeof trial.attr);
    dlr_chain_kernel(job, &trial);
    const chains *c = *job->chains;
    size_t used = strlen(job->message), room = DLR_MESSAGE_SIZE - used;
    if (c && c->usable && !c->failures)
        snprintf(job->message + used, room, "; NVRTC %d.%d", c->nvrtc.major, c->nvrtc.minor);
    else if (c)
        snprintf(job->message + used, room, "; %selement-wise chains run unfused: %.600s",
                 c->failures < c->count ? "some " : "", c->cause);
}

void dlr_chains_free(dlr_cuda_job *job) {
    chains *c = *job->chains;
    for (kernel *k = c ? c->kernels : NULL, *next; k; k = next) {
        next = k->next;
        if (k->module) c->cuModuleUnload(k->module);
        free(k->source);
        free(k);
    }
    free(c);
    *job->chains = NULL;
}
