/* Runs NVRTC on source that includes our own headers, which the build has embedded. */
#include "cuda/libraries/compiler.h"
#include "chain_headers.h"
#include <stdio.h>
#include <stdlib.h>

/* NVRTC has none of the system's headers, but knows memcpy() and the mathematical functions. These give the rest of
 * what ours use. */
#define STAND_INS(X) \
    X("stdint.h", "#pragma once\n" \
                  "typedef signed char int8_t; typedef unsigned char uint8_t;\n" \
                  "typedef short int16_t; typedef unsigned short uint16_t;\n" \
                  "typedef int int32_t; typedef unsigned uint32_t;\n" \
                  "typedef long long int64_t; typedef unsigned long long uint64_t, uintptr_t;\n" \
                  "#define INT64_C(x) x##LL\n#define UINT64_C(x) x##ULL\n" \
                  "#define INT64_MAX 0x7fffffffffffffffLL\n#define INT64_MIN (-INT64_MAX - 1)\n" \
                  "#define UINT64_MAX 0xffffffffffffffffULL\n") \
    X("math.h", "#pragma once\n" \
                "#define INFINITY __int_as_float(0x7f800000)\n#define NAN __int_as_float(0x7fc00000)\n") \
    X("cuda_runtime_api.h", "#pragma once\n#define cudaStream_t void *\n#define cudaError_t int\n") \
    X("cuda_runtime.h", "") X("stdbool.h", "") X("stddef.h", "") X("string.h", "")

#define NAME(name, text) name,
#define TEXT(name, text) text,
static const char *const header_names[] = {STAND_INS(NAME) DLR_CHAIN_HEADERS(NAME)};
static const char *const headers[] = {STAND_INS(TEXT) DLR_CHAIN_HEADERS(TEXT)};

static bool check(dlr_cuda_job *job, const dlr_nvrtc *nvrtc, void *program, int status) {
    if (status == 0) return true;
    size_t bytes = 0;
    char *log = program && nvrtc->GetProgramLogSize(program, &bytes) == 0 ? calloc(bytes + 1, 1) : NULL;
    if (log) nvrtc->GetProgramLog(program, log);
    dlr_cuda_fail(job, DLR_ERROR_DEVICE, "NVRTC %d.%d failed with %s. %.400s", nvrtc->major, nvrtc->minor,
                  nvrtc->GetErrorString(status), log ? log : "");
    free(log);
    return false;
}

/* A cubin, unlike PTX, also suits a driver that is older than NVRTC. */
char *dlr_compile(dlr_cuda_job *job, const dlr_nvrtc *nvrtc, const char *source) {
    char architecture[64], *code = NULL;
    snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d%d", job->major, job->minor);
    const char *const options[] = {architecture, "--std=c++17", "--device-as-default-execution-space",
                                   "--disable-warnings"};
    void *program = NULL;
    size_t bytes = 0;
    int status =
        nvrtc->CreateProgram(&program, source, "chain.cu", sizeof headers / sizeof *headers, headers, header_names);
    if (!check(job, nvrtc, NULL, status)) return NULL;
    if (check(job, nvrtc, program, nvrtc->CompileProgram(program, sizeof options / sizeof *options, options)) &&
        check(job, nvrtc, NULL, nvrtc->GetCUBINSize(program, &bytes))) {
        code = malloc(bytes);
        if (!code) dlr_cuda_fail(job, DLR_ERROR_MEMORY, "out of host memory");
    }
    if (code && !check(job, nvrtc, NULL, nvrtc->GetCUBIN(program, code))) {
        free(code);
        code = NULL;
    }
    nvrtc->DestroyProgram(&program);
    return code;
}
