/* Finds and opens the libraries, and turns their statuses into messages. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for dlinfo */
#endif
#include "cuda/libraries/compiler.h"
#include "cuda/libraries/libraries.h"
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)
#define CUDA_MAJOR TEXT_OF(CUBLAS_VER_MAJOR)

_Static_assert(CUDNN_MAJOR == 9, "dlrun needs the headers of cuDNN 9");

typedef struct library {
    const char *title, *file;
    const char *variable, *built_folder; /* the environment's word for where it is, and the build's */
    const char *package;
} library;

static const library cublas_library = {"cuBLASLt", "libcublasLt.so." CUDA_MAJOR, "DLR_CUBLAS_FOLDER", DLR_CUBLAS_FOLDER,
                                       "the CUDA " CUDA_MAJOR " toolkit's cuBLAS"};
static const library cudnn_library = {"cuDNN", "libcudnn.so.9", "DLR_CUDNN_FOLDER", DLR_CUDNN_FOLDER,
                                      "cuDNN 9 for CUDA " CUDA_MAJOR " (pip install nvidia-cudnn-cu" CUDA_MAJOR ")"};
static const library nvrtc_library = {"NVRTC", "libnvrtc.so." CUDA_MAJOR, "DLR_NVRTC_FOLDER", DLR_NVRTC_FOLDER,
                                      "the CUDA " CUDA_MAJOR " toolkit's NVRTC"};

static void *refuse(dlr_cuda_job *job, const library *wanted, const char *cause) {
    dlr_cuda_fail(job, DLR_ERROR_DEVICE,
                  "cannot use %s: %.400s. Install %s, and if it is not on the loader's path, set %s to the folder "
                  "that holds %s",
                  wanted->title, cause, wanted->package, wanted->variable, wanted->file);
    return NULL;
}

static void *open_file(dlr_cuda_job *job, const library *wanted, const char *path) {
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return handle ? handle : refuse(job, wanted, dlerror());
}

/* The build's copy comes before the loader's, because a cuDNN for another CUDA cannot be unloaded once it has been
 * asked for its version, and would lend its parts to the right one. */
static void *open_library(dlr_cuda_job *job, const library *wanted) {
    const char *given = getenv(wanted->variable), *folder = given && *given ? given : wanted->built_folder;
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%.*s/%s", PATH_MAX, folder, wanted->file);
    return open_file(job, wanted, folder == given || (*folder && access(path, F_OK) == 0) ? path : wanted->file);
}

/* `pointer` is the address of a pointer to a function. */
static void find(dlr_cuda_job *job, const library *wanted, void *handle, const char *name, void *pointer) {
    void *symbol = dlsym(handle, name);
    if (!symbol) refuse(job, wanted, dlerror());
    memcpy(pointer, &symbol, sizeof symbol);
}

dlr_cublas *dlr_open_cublas(dlr_cuda_job *job, dlr_cublas *cublas) {
    if (cublas->handle) return cublas;
    void *file = open_library(job, &cublas_library);
    if (!file) return NULL;
#define FIND_CUBLAS(name) find(job, &cublas_library, file, "cublasLt" #name, &cublas->name);
    DLR_CUBLAS_FUNCTIONS(FIND_CUBLAS)
    cublasLtHandle_t handle;
    if (job->status != DLR_OK || !dlr_cublas_check(job, cublas, cublas->Create(&handle), "cublasLtCreate")) return NULL;
    cublas->handle = handle;
    return cublas;
}

/* `front` is the path of a library that is open. */
static void name_neighbour(char *path, size_t size, const char *front, const char *file) {
    const char *slash = strrchr(front, '/');
    snprintf(path, size, "%.*s%s", slash ? (int)(slash + 1 - front) : 0, front, file);
}

/* NVRTC opens its built-ins by name, and does not always look beside itself. It will say so if it lacks them. */
bool dlr_open_nvrtc(dlr_cuda_job *job, dlr_nvrtc *nvrtc) {
    void *file = open_library(job, &nvrtc_library);
    if (!file) return false;
#define FIND_NVRTC(name) find(job, &nvrtc_library, file, "nvrtc" #name, &nvrtc->name);
    DLR_NVRTC_FUNCTIONS(FIND_NVRTC)
    if (job->status != DLR_OK) return false;
    if (nvrtc->Version(&nvrtc->major, &nvrtc->minor) != 0) return refuse(job, &nvrtc_library, "nvrtcVersion failed");
    struct link_map *map;
    if (dlinfo(file, RTLD_DI_LINKMAP, &map) != 0) return refuse(job, &nvrtc_library, dlerror());
    char name[64], path[PATH_MAX + sizeof name];
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", nvrtc->major, nvrtc->minor);
    name_neighbour(path, sizeof path, map->l_name, name);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return true;
}

/* libcudnn only forwards calls to these, and aborts the process if it cannot. Opening those beside it also keeps
 * another release on the loader's path from being mixed in. */
static bool open_cudnn_parts(dlr_cuda_job *job, const char *front, const char *const *parts) {
    for (; *parts; parts++) {
        char name[64], path[PATH_MAX + sizeof name];
        snprintf(name, sizeof name, "libcudnn_%s.so.9", *parts);
        name_neighbour(path, sizeof path, front, name);
        if (!open_file(job, &cudnn_library, path)) return false;
    }
    return true;
}

static bool check_cudnn_version(dlr_cuda_job *job, const dlr_cudnn *cudnn, const char *path) {
    size_t version = cudnn->GetVersion(), cuda = cudnn->GetCudartVersion() / 1000;
    if (version / 10000 == 9 && cuda == CUBLAS_VER_MAJOR) return true;
    char cause[400];
    snprintf(cause, sizeof cause, "%.300s is version %zu for CUDA %zu", path, version, cuda);
    return refuse(job, &cudnn_library, cause);
}

dlr_cudnn *dlr_open_cudnn(dlr_cuda_job *job, dlr_cudnn *cudnn, dlr_cublas *cublas) {
    static const char *const parts[] = {"graph", "heuristic", "engines_precompiled", "engines_runtime_compiled", NULL};
    if (cudnn->handle) return cudnn;
    void *file = dlr_open_cublas(job, cublas) ? open_library(job, &cudnn_library) : NULL;
    if (!file) return NULL;
    struct link_map *map;
    if (dlinfo(file, RTLD_DI_LINKMAP, &map) != 0) return refuse(job, &cudnn_library, dlerror());
#define FIND_CUDNN(name) find(job, &cudnn_library, file, "cudnn" #name, &cudnn->name);
    DLR_CUDNN_FUNCTIONS(FIND_CUDNN)
    if (job->status != DLR_OK || !open_cudnn_parts(job, map->l_name, parts) ||
        !check_cudnn_version(job, cudnn, map->l_name))
        return NULL;

    cudnnHandle_t handle;
    if (!dlr_cudnn_check(job, cudnn, cudnn->Create(&handle), "cudnnCreate")) return NULL;
    if (!dlr_cudnn_check(job, cudnn, cudnn->SetStream(handle, job->stream), "cudnnSetStream")) {
        cudnn->Destroy(handle);
        return NULL;
    }
    cudnn->handle = handle;
    cudnn->stream = job->stream;
    return cudnn;
}

dlr_cudnn *dlr_open_cudnn_rnn(dlr_cuda_job *job, dlr_cudnn *cudnn, dlr_cublas *cublas) {
    static const char *const parts[] = {"ops", "adv", NULL};
    if (cudnn->has_rnn) return cudnn;
    void *file = dlr_open_cudnn(job, cudnn, cublas) ? open_library(job, &cudnn_library) : NULL;
    if (!file) return NULL;
    struct link_map *map;
    if (dlinfo(file, RTLD_DI_LINKMAP, &map) != 0) return refuse(job, &cudnn_library, dlerror());
    DLR_CUDNN_RNN_FUNCTIONS(FIND_CUDNN)
    cudnn->has_rnn = job->status == DLR_OK && open_cudnn_parts(job, map->l_name, parts);
    return cudnn->has_rnn ? cudnn : NULL;
}

bool dlr_cudnn_follow_stream(dlr_cuda_job *job, dlr_cudnn *cudnn) {
    if (cudnn->stream == job->stream) return true;
    if (!dlr_cudnn_check(job, cudnn, cudnn->SetStream(cudnn->handle, job->stream), "cudnnSetStream")) return false;
    cudnn->stream = job->stream;
    return true;
}

bool dlr_cublas_check(dlr_cuda_job *job, const dlr_cublas *cublas, cublasStatus_t status, const char *call) {
    if (status == CUBLAS_STATUS_SUCCESS) return true;
    return dlr_cuda_fail(job, status == CUBLAS_STATUS_ALLOC_FAILED ? DLR_ERROR_MEMORY : DLR_ERROR_DEVICE,
                         "%s failed with %s", call, cublas->GetStatusName(status));
}

bool dlr_cudnn_check(dlr_cuda_job *job, const dlr_cudnn *cudnn, cudnnStatus_t status, const char *call) {
    if (status == CUDNN_STATUS_SUCCESS) return true;
    bool memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                  status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return dlr_cuda_fail(job, memory ? DLR_ERROR_MEMORY : DLR_ERROR_DEVICE, "%s failed with %s%s", call,
                         cudnn->GetErrorString(status),
                         memory ? ""
                                : "; CUDNN_LOGLEVEL_DBG=1 CUDNN_LOGDEST_DBG=stderr shows why, and "
                                  "DLR_CUDA_PRODUCTS=own does without cuDNN");
}
