/* The plug-in's one symbol: finding GPUs, opening one, and the back end's table. */
#include "cuda/gpu.h"
#include "cuda/libraries/chains.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { TOOLKIT = CUDART_VERSION / 1000, OLDEST_DRIVER = TOOLKIT >= 13 ? 580 : 525 };

static char build[64];

/* The file's size and date stand for its contents. */
__attribute__((constructor)) static void name_build(void) {
    Dl_info own;
    struct stat file;
    if (dladdr(build, &own) && own.dli_fname && stat(own.dli_fname, &file) == 0)
        snprintf(build, sizeof build, "%lld-%lld", (long long)file.st_size, (long long)file.st_mtime);
}

static dlr_status count_devices(int *count, char *message) {
    cudaError_t error = cudaGetDeviceCount(count);
    if (error == cudaSuccess && *count > 0) return DLR_OK;
    int driver = 0;
    cudaDriverGetVersion(&driver);
    cudaGetLastError();
    *count = 0;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (error == cudaErrorStubLibrary)
        snprintf(message, DLR_MESSAGE_SIZE,
                 "the toolkit's stub was loaded in place of the NVIDIA driver; take its stubs folder out of "
                 "LD_LIBRARY_PATH");
    else if (error == cudaErrorInsufficientDriver && driver == 0)
        snprintf(message, DLR_MESSAGE_SIZE, "%s", DLR_NO_DRIVER_MESSAGE);
    else if (error == cudaErrorInsufficientDriver)
        snprintf(message, DLR_MESSAGE_SIZE,
                 "the NVIDIA driver is too old: it runs CUDA %d.%d, and this build has CUDA %d; install driver %d or "
                 "later, or build with a toolkit that the driver runs (dlrun takes CUDA 12 and 13)",
                 driver / 1000, driver % 1000 / 10, TOOLKIT, OLDEST_DRIVER);
    else if (error == cudaSuccess || error == cudaErrorNoDevice)
        snprintf(message, DLR_MESSAGE_SIZE,
                 "the driver shows no GPU%s%.200s%s; on a cluster, ask for one with --gpus=1",
                 visible ? ", with CUDA_VISIBLE_DEVICES set to '" : "", visible ? visible : "", visible ? "'" : "");
    else
        snprintf(message, DLR_MESSAGE_SIZE, "the NVIDIA driver does not start: %s (%s); see what nvidia-smi says",
                 cudaGetErrorString(error), cudaGetErrorName(error));
    return DLR_ERROR_DEVICE;
}

static void close_gpu(void *state) {
    dlr_cuda_gpu *gpu = state;
    char ignored[DLR_MESSAGE_SIZE];
    dlr_cuda_job job = dlr_cuda_begin(gpu, ignored);
    if (job.stream) dlr_cuda_idle(&job);
    if (gpu->libraries) dlr_cuda_libraries_free(&job);
    dlr_chains_free(&job);
    dlr_cuda_uploads_free(gpu);
    if (gpu->scratch) dlr_cuda_release(gpu, gpu->scratch, gpu->scratch_bytes);
    if (job.fault) cudaFree(job.fault);
    if (gpu->mailbox) cudaFreeHost(gpu->mailbox);
    if (gpu->capture_stream) cudaStreamDestroy(gpu->capture_stream);
    if (job.stream) cudaStreamDestroy(job.stream);
    cudaGetLastError();
    free(gpu);
}

static bool learn(dlr_cuda_gpu *gpu, dlr_cuda_job *job) {
    dlr_device_info *info = &gpu->info;
    struct cudaDeviceProp properties;
    if (!DLR_CUDA_CALL(job, cudaGetDeviceProperties, &properties, job->index) ||
        !DLR_CUDA_CALL(job, cudaDriverGetVersion, &info->driver_version) ||
        !DLR_CUDA_CALL(job, cudaRuntimeGetVersion, &info->runtime_version))
        return false;
    snprintf(info->name, sizeof info->name, "%s", properties.name);
    memcpy(info->uuid, properties.uuid.bytes, sizeof info->uuid);
    info->size = sizeof *info;
    info->major = gpu->job.major = properties.major;
    info->minor = gpu->job.minor = properties.minor;
    info->processors = gpu->job.processors = properties.multiProcessorCount;
    info->total_bytes = properties.totalGlobalMem;
    return 10 * info->major + info->minor >= DLR_CUDA_OLDEST ||
           dlr_cuda_fail(job, DLR_ERROR_UNSUPPORTED,
                         "the %s has compute capability %d.%d, and this build starts at %d.%d; one with CUDA 12 starts "
                         "at 5.0",
                         info->name, info->major, info->minor, DLR_CUDA_OLDEST / 10, DLR_CUDA_OLDEST % 10);
}

static dlr_status open_gpu(int index, void **state, char *message) {
    dlr_cuda_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) return DLR_ERROR_MEMORY;
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    gpu->blocking = blocking && strcmp(blocking, "1") == 0;
    gpu->uncached = getenv("DLR_CUDA_UNCACHED") != NULL;
#ifdef DLR_SANITIZE
    gpu->uncached = true;
#endif
    gpu->job =
        (dlr_cuda_job){.index = index, .libraries = &gpu->libraries, .chains = &gpu->chains, .waits = &gpu->waits};
    dlr_cuda_job job = dlr_cuda_begin(gpu, message);
    void *fault = NULL, *mailbox = NULL;
    bool ready = learn(gpu, &job) &&
                 DLR_CUDA_CALL(&job, cudaStreamCreateWithFlags, &gpu->job.stream, cudaStreamNonBlocking) &&
                 DLR_CUDA_CALL(&job, cudaStreamCreateWithFlags, &gpu->capture_stream, cudaStreamNonBlocking) &&
                 DLR_CUDA_CALL(&job, cudaHostAlloc, &mailbox, sizeof(dlr_cuda_mailbox), cudaHostAllocDefault) &&
                 DLR_CUDA_CALL(&job, cudaMalloc, &fault, sizeof(dlr_cuda_fault)) &&
                 DLR_CUDA_CALL(&job, cudaMemsetAsync, fault, 0, sizeof(dlr_cuda_fault), gpu->job.stream);
    gpu->job.fault = fault;
    gpu->mailbox = mailbox;
    if (ready)
        *state = gpu;
    else
        close_gpu(gpu);
    return job.status;
}

static void describe(void *state, dlr_device_info *info) {
    dlr_cuda_gpu *gpu = state;
    dlr_cuda_job job = dlr_cuda_begin(gpu, NULL);
    size_t total;
    *info = gpu->info;
    if (!DLR_CUDA_CALL(&job, cudaMemGetInfo, &info->free_bytes, &total)) info->free_bytes = 0;
}

static void configure(void *state, dlr_settings settings) { ((dlr_cuda_gpu *)state)->job.settings = settings; }

static void count(void *state, dlr_stats *stats) {
    const dlr_cuda_gpu *gpu = state;
    stats->graphs_captured = gpu->graphs_captured;
    stats->graphs_launched = gpu->graphs_launched;
    stats->waits = gpu->waits;
}

static void *stream(void *state) { return dlr_cuda_begin(state, NULL).stream; }

static dlr_status libraries(void *state, char *message) {
    dlr_cuda_job job = dlr_cuda_begin(state, message);
    if (job.status == DLR_OK) dlr_cuda_libraries_describe(&job);
    if (job.status == DLR_OK) dlr_chains_describe(&job);
    return job.status;
}

static const dlr_backend backend = {.alignment = DLR_CUDA_ALIGNMENT,
                                    .half_products = true,
                                    .allocate = dlr_cuda_allocate,
                                    .release = dlr_cuda_release,
                                    .upload = dlr_cuda_upload,
                                    .download = dlr_cuda_download,
                                    .prepare = dlr_cuda_prepare,
                                    .run = dlr_cuda_run,
                                    .describe = describe,
                                    .close = close_gpu,
                                    .run_all = dlr_cuda_run_all,
                                    .forget = dlr_cuda_forget,
                                    .wait = dlr_cuda_wait,
                                    .configure = configure,
                                    .count = count,
                                    .stream = stream,
                                    .spoil = dlr_cuda_spoil,
                                    .libraries = libraries};

DLR_API const dlr_plugin dlr_cuda_plugin = {build, DLR_PLUGIN_INTERFACE, count_devices, open_gpu, &backend};
