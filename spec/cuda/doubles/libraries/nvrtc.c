/* NVRTC's double. It hands the source to the host's compiler, behind nvrtc_builtins.h and with none of the system's
 * headers. The "cubin" is a shared object, for runtime/modules.c. */
#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include "double.h"
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : dlr_double_violation(__func__, __VA_ARGS__))
#define ENTER() \
    nvrtcResult staged = (nvrtcResult)dlr_double_call(__func__, NVRTC_ERROR_INTERNAL_ERROR); \
    if (staged) return staged

struct _nvrtcProgram {
    char folder[PATH_MAX / 2];
    bool compiled;
};

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    ENTER();
    *major = CUDART_VERSION / 1000;
    *minor = CUDART_VERSION % 1000 / 10;
    return NVRTC_SUCCESS;
}

static FILE *open_in(nvrtcProgram prog, const char *name, const char *mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", prog->folder, name);
    for (char *slash = path + strlen(prog->folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return fopen(path, mode);
}

static void write_in(nvrtcProgram prog, const char *name, const char *mode, const char *text) {
    FILE *file = open_in(prog, name, mode);
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s in %s", name, prog->folder);
}

/* Returns the file's size, and copies it to `bytes` unless that is NULL. */
static size_t read_in(nvrtcProgram prog, const char *name, char *bytes) {
    FILE *file = open_in(prog, name, "rb");
    if (!file) return 0;
    fseek(file, 0, SEEK_END);
    size_t size = (size_t)ftell(file);
    rewind(file);
    REQUIRE(!bytes || fread(bytes, 1, size, file) == size, "cannot read %s", name);
    fclose(file);
    return size;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    ENTER();
    (void)name;
    const char *temporary = getenv("TMPDIR"), *kernel = strstr(src, "__global__ void ");
    char export[128], kernel_name[64];
    REQUIRE(kernel && sscanf(kernel, "__global__ void %63[^(]", kernel_name) == 1, "the double takes one plain kernel");
    snprintf(export, sizeof export, "DLR_DOUBLE_EXPORT(%s)\n", kernel_name);
    nvrtcProgram made = *prog = calloc(1, sizeof *made);
    REQUIRE(made, "the host is out of memory");
    snprintf(made->folder, sizeof made->folder, "%s/nvrtc-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    REQUIRE(mkdtemp(made->folder), "cannot make %s", made->folder);
    write_in(made, "source.cc", "w", src);
    write_in(made, "source.cc", "a", export);
    for (int i = 0; i < numHeaders; i++) write_in(made, includeNames[i], "wx", headers[i]);
    dlr_double_add("live_objects", 1);
    return NVRTC_SUCCESS;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    nftw((*prog)->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*prog);
    *prog = NULL;
    dlr_double_add("live_objects", -1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    ENTER();
    char wanted[64], command[2 * PATH_MAX];
    snprintf(wanted, sizeof wanted, "--gpu-architecture=sm_%d", (int)dlr_double_setting("CAPABILITY", 90));
    bool suits = false;
    for (int i = 0; i < numOptions; i++) suits |= strcmp(options[i], wanted) == 0;
    REQUIRE(suits, "without %s there is no cubin for this GPU", wanted);
    snprintf(command, sizeof command, "cd '%s' && unset LD_PRELOAD && %s -I. source.cc -o cubin >log 2>&1",
             prog->folder, DLR_DOUBLE_COMPILER);
    prog->compiled = system(command) == 0;
    return prog->compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    ENTER();
    *logSizeRet = read_in(prog, "log", NULL) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    ENTER();
    log[read_in(prog, "log", log)] = '\0';
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    ENTER();
    REQUIRE(prog->compiled, "the program is not compiled");
    *cubinSizeRet = read_in(prog, "cubin", NULL);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    ENTER();
    read_in(prog, "cubin", cubin);
    return NVRTC_SUCCESS;
}
