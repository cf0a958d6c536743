/* From an op's call to an instruction, which is run at once or recorded. */
#include "autograd.h"
#include <string.h>

static bool has_work(const dlr_call *call) {
    for (int k = 0; k < DLR_MAX_OUTPUTS; k++)
        if (call->out[k] && dlr_numel(call->out[k]) > 0) return true;
    return false;
}

static bool run_now(dlr_context *ctx, const dlr_op *op, const dlr_call *call, const dlr_numbers *numbers) {
    dlr_view views[DLR_MAX_OPERANDS];
    dlr_instr instr;
    instr.kernel = op->kernel;
    instr.epilogue = DLR_THEN_NOTHING;
    instr.gate = NULL;
    instr.numbers = *numbers;
    memcpy(instr.attr, call->attr, sizeof instr.attr);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_tensor *x = dlr_operand(call, k);
        *dlr_instr_operand(&instr, k) = x ? &views[k] : NULL;
        if (!x) continue;
        if (!dlr_storage_realize(ctx, op->name, x->storage)) return false;
        views[k].data = (char *)x->storage->data + dlr_byte_offset(x);
        views[k].dtype = x->dtype;
        views[k].ndim = x->ndim;
        memcpy(views[k].shape, x->shape, sizeof x->shape);
        memcpy(views[k].stride, x->stride, sizeof x->stride);
    }

    dlr_device *device = &ctx->device;
    if (!device->backend->prepare(device->state, &instr)) return dlr_fail_unsupported(ctx, op->name);
    void *workspace = instr.workspace_bytes ? dlr_block_take(device, instr.workspace_bytes) : NULL;
    if (instr.workspace_bytes && !workspace) return dlr_fail_device_memory(ctx, op->name, instr.workspace_bytes);
    char message[DLR_MESSAGE_SIZE];
    bool done = device->backend->run(device->state, &instr, workspace, message);
    ctx->kernels_run++;
    if (workspace) dlr_block_give(device, workspace, instr.workspace_bytes);
    if (!done) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: %s", op->name, message);
    return done;
}

/* Whether the call gives every byte of `x`'s storage a new value without reading it, as zero_ on a gradient does. */
static bool replaces_all(const dlr_op *op, const dlr_call *call, const dlr_tensor *x) {
    return op->kernel == DLR_KERNEL_COPY && (!call->in[0] || call->in[0]->storage != x->storage) && x == call->out[0] &&
           (size_t)dlr_numel(x) * dlr_dtype_size(x->dtype) == x->storage->bytes;
}

bool dlr_issue(dlr_context *ctx, const dlr_op *op, const dlr_call *call) {
    if (dlr_failed(ctx)) return false;
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_tensor *x = dlr_operand(call, k);
        if (x && x->storage->lost && !replaces_all(op, call, x)) return dlr_check_computed(ctx, op->name, x);
    }
    if (op->kernel == DLR_KERNEL_NONE) return true;
    dlr_numbers numbers = {.seed = ctx->seed, .draw = ctx->draws};
    memcpy(numbers.num, call->num, sizeof numbers.num);
    if (has_work(call)) {
        bool done = ctx->step_depth ? dlr_record(ctx, op, call, &numbers)
                                    : dlr_synchronize(ctx) == DLR_OK && run_now(ctx, op, call, &numbers);
        if (!done) return false;
        for (int k = 0; k < DLR_MAX_OUTPUTS; k++) {
            if (!call->out[k]) continue;
            call->out[k]->storage->version++;
            call->out[k]->storage->lost = false;
        }
    }
    ctx->draws += op->random;
    return true;
}

dlr_tensor *dlr_apply(dlr_context *ctx, const dlr_op *op, const dlr_call *call) {
    if (!dlr_issue(ctx, op, call)) return NULL;
    int count = DLR_MAX_INPUTS;
    while (count && !call->in[count - 1]) count--;
    return op->grad ? dlr_track(ctx, op, call, call->out[0], call->in, count) : call->out[0];
}
