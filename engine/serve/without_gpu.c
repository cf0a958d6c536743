/* In libdlrun_serve.a, this takes the place of plugin.c and of the self-check. */
#include "context.h"
#include "self_check/parts.h"
#include <stdio.h>

const dlr_plugin *dlr_load_cuda(int *count, bool *has_driver, char *message) {
    *count = 0;
    *has_driver = false;
    snprintf(message, DLR_MESSAGE_SIZE, "libdlrun_serve.a is for the CPU; link libdlrun to use a GPU");
    return NULL;
}

bool dlr_self_check_once(dlr_context *ctx, const char *name, dlr_check_part part) {
    (void)ctx, (void)name, (void)part;
    return true;
}

dlr_status dlr_check_device(dlr_context *ctx, const char *device) {
    (void)device;
    dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "check_device: libdlrun_serve.a has no self-check; link libdlrun");
    return ctx->status;
}
