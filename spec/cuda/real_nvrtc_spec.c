/* The real NVRTC, which needs no GPU, must compile a chain's kernel for every function and type. Skipped without it. */
#include "cuda/libraries/compiler.h"
#include "kernels/chain.h"
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

static char message[DLR_MESSAGE_SIZE];
static dlr_nvrtc nvrtc;

bool dlr_cuda_fail(dlr_cuda_job *job, dlr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(job->message, DLR_MESSAGE_SIZE, format, arguments);
    va_end(arguments);
    job->status = status;
    return false;
}

static dlr_cuda_job open_or_skip(void) {
    dlr_cuda_job job = {.major = 8, .message = message};
    if (dlr_open_nvrtc(&job, &nvrtc)) return job;
    print_message("%s\n", message);
    skip();
    return job;
}

/* Each link takes the one before, so that none is left out. Types go round, among the operands and the links. */
static void compile_links(dlr_cuda_job *job, const dlr_link *links, int count, int *turn) {
    dlr_view views[DLR_MAX_OPERANDS];
    dlr_instr instr = {.kernel = DLR_KERNEL_CHAIN, .in = {&views[0], &views[1]}, .out = {&views[2]}};
    dlr_chain chain = {.length = (uint8_t)count, .result = {(uint8_t)(count - 1)}};
    for (int k = 0; k < 2; k++) views[k].dtype = (dlr_dtype)((*turn)++ % DLR_DTYPE_COUNT);
    for (int n = 0; n < count; n++) {
        chain.links[n] = links[n];
        chain.links[n].a = n ? DLR_FROM_LINK + n - 1 : DLR_FROM_INPUT;
        chain.links[n].b = DLR_FROM_INPUT + 1;
        chain.links[n].c = n < DLR_MAX_NUMS ? DLR_FROM_NUMBER + n : DLR_FROM_INPUT;
    }
    views[2].dtype = (dlr_dtype)links[count - 1].dtype;
    memcpy(instr.attr, &chain, sizeof chain);
    char *source = dlr_chain_source(&instr), *narrow;
    /* Packs of one element take a third of the time. The first chain has the usual ones. */
    assert_true(asprintf(&narrow, "#define DLR_CHAIN_WIDTH 1\n%s", source) > 0);
    char *code = dlr_compile(job, &nvrtc, links->kind == DLR_LINK_COPY ? source : narrow);
    if (!code) fail_msg("%s\n%s", message, source);
    assert_memory_equal(code, "\177ELF", 4);
    free(code);
    free(narrow);
    free(source);
}

static void compiles_every_function_and_type(void **state) {
    (void)state;
    dlr_cuda_job job = open_or_skip();
    dlr_link links[3 * DLR_FUNCTION_COUNT + DLR_DTYPE_COUNT];
    int count = 0, turn = 0;
    for (unsigned dtype = 0; dtype < DLR_DTYPE_COUNT; dtype++)
        links[count++] = (dlr_link){.kind = DLR_LINK_COPY, .dtype = dtype};
    for (unsigned kind = DLR_LINK_FLOAT32; kind <= DLR_LINK_INT64; kind++) {
        for (unsigned function = 0; function < DLR_FUNCTION_COUNT; function++) {
            dlr_link link = {.kind = kind, .function = function};
            link.dtype = dlr_link_working_type(link);
            links[count++] = link;
        }
    }
#ifdef DLR_SANITIZE
    count = DLR_MAX_LINKS; /* enough for our part of the work */
#endif
    for (int first = 0; first < count; first += DLR_MAX_LINKS)
        compile_links(&job, links + first, (int)dlr_min64(count - first, DLR_MAX_LINKS), &turn);
}

static void a_failure_brings_the_log(void **state) {
    (void)state;
    dlr_cuda_job job = open_or_skip();
    assert_null(dlr_compile(&job, &nvrtc, "__global__ void broken() { missing(); }"));
    assert_non_null(strstr(message, "NVRTC_ERROR_COMPILATION"));
    assert_non_null(strstr(message, "\"missing\" is undefined"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(compiles_every_function_and_type),
                                       cmocka_unit_test(a_failure_brings_the_log)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
