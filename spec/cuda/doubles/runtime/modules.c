/* The driver's functions for code that is compiled at run time, which libraries/nvrtc.c makes as shared objects. */
#include "runtime.h"
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

static const char module_kind[] = "module";

struct CUfunc_st {
    CUmodule module;
    dlr_double_kernel kernel;
};

struct CUmod_st {
    object object;
    int device;
    void *library;
    struct CUfunc_st function;
};

#define ENTER_DRIVER(name) \
    LOCK(); \
    static const char call[] = name; \
    cudaError_t refusal = enter(call); \
    if (refusal) return (CUresult)refusal

/* The file stays open, so that no later module has its path. */
static CUresult load_module(CUmodule *module, const void *image) {
    ENTER_DRIVER("cuModuleLoadData");
    dlr_double_check_not_capturing(call);
    const Elf64_Ehdr *header = image;
    REQUIRE_IN(call, memcmp(header->e_ident, ELFMAG, SELFMAG) == 0, "the image is no cubin");
    if (header->e_machine != EM_X86_64) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    ssize_t bytes = (ssize_t)header->e_shoff + header->e_shnum * header->e_shentsize;
    int file = memfd_create("cubin", MFD_CLOEXEC);
    REQUIRE_IN(call, file >= 0 && write(file, image, (size_t)bytes) == bytes, "cannot keep the image");
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    *module = new_object(module_kind, sizeof **module);
    (*module)->device = dlr_double_current_device();
    (*module)->library = dlopen(path, RTLD_NOW);
    REQUIRE_IN(call, (*module)->library, "%s", dlerror());
    return CUDA_SUCCESS;
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name) {
    ENTER_DRIVER("cuModuleGetFunction");
    check_object(call, module_kind, module);
    void *entry = dlsym(module->library, name), *enter_kernel = dlsym(module->library, "dlr_double_enter");
    if (!entry) return CUDA_ERROR_NOT_FOUND;
    *function = &module->function;
    **function = (struct CUfunc_st){
        module,
        {"a compiled kernel", .argument_bytes = *(size_t *)dlsym(module->library, "dlr_double_argument_bytes")}};
    memcpy(&module->function.kernel.function, &entry, sizeof entry);
    memcpy(&module->function.kernel.call, &enter_kernel, sizeof enter_kernel);
    return CUDA_SUCCESS;
}

static CUresult unload_module(CUmodule module) {
    ENTER_DRIVER("cuModuleUnload");
    destroy_object(call, module_kind, module);
    dlclose(module->library);
    return CUDA_SUCCESS;
}

static CUresult launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                       unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                       void **extra) {
    ENTER_DRIVER("cuLaunchKernel");
    check_object(call, module_kind, function->module);
    REQUIRE_IN(call, function->module->device == dlr_double_current_device(), "the module is another device's");
    REQUIRE_IN(call, arguments && !extra, "the double takes only a list of arguments");
    return (CUresult)dlr_double_launch(&function->kernel, (dim3){grid_x, grid_y, grid_z},
                                       (dim3){block_x, block_y, block_z}, arguments[0], shared_bytes, stream);
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned cudaVersion,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
    if (cudaVersion > dlr_double_setting("DRIVER", CUDART_VERSION)) return fail(cudaErrorInvalidValue);
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
#endif
    ENTER();
    REQUIRE(flags != cudaEnablePerThreadDefaultStream && !driverStatus, "the double does not model these options");
    *funcPtr = NULL;
#define OFFER(name, function) \
    if (strcmp(symbol, #name) == 0) memcpy(funcPtr, &(__typeof__(name) *){function}, sizeof *funcPtr)
    OFFER(cuModuleLoadData, load_module);
    OFFER(cuModuleGetFunction, get_function);
    OFFER(cuModuleUnload, unload_module);
    OFFER(cuLaunchKernel, launch);
    return cudaSuccess;
}
