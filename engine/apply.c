/* From an op's call to an instruction, which is run at once or recorded. */
#include "action.h"
#include "autograd.h"
#include "band.h"
#include "plan/constants.h"
#include "profile/profile.h"
#include <string.h>

static bool has_work(const dlr_op *op, const dlr_call *call) {
    for (int k = 0; k < DLR_MAX_OUTPUTS; k++)
        if (call->out[k] && dlr_numel(call->out[k]) > 0) return true;
    return op->kernel == DLR_KERNEL_ACTION;
}

bool dlr_prepare(dlr_context *ctx, dlr_device *device, const char *name, dlr_instr *instr) {
    char message[DLR_MESSAGE_SIZE];
    instr->workspace_bytes = 0;
    if (instr->kernel == DLR_KERNEL_ACTION) return true;
    dlr_status status = device->backend->prepare(device->state, instr, message);
    if (status == DLR_ERROR_MEMORY && dlr_blocks_trim(device, 0))
        status = device->backend->prepare(device->state, instr, message);
    if (status == DLR_ERROR_UNSUPPORTED)
        dlr_fail(ctx, status, "%s: the device %s has no kernel for this op with these types", name, device->name);
    else if (status != DLR_OK)
        dlr_fail(ctx, status, "%s: %s", name, message);
    return status == DLR_OK;
}

static dlr_status act(dlr_device *device, const dlr_instr *instr, char *message) {
    const dlr_action *action;
    void *owner;
    memcpy(&action, &instr->attr[DLR_ACTION_ATTRS], sizeof(void *));
    memcpy(&owner, &instr->attr[DLR_ACTION_ATTRS + 1], sizeof owner);
    dlr_status status = action->run(owner, instr, &(dlr_place){device->backend, device->state, device->name}, message);
    return status == DLR_ERROR_MEMORY ? DLR_ERROR_STATE : status; /* other ranks would not repeat it */
}

static bool run_task(dlr_context *ctx, dlr_device *device, const dlr_task *task) {
    char message[DLR_MESSAGE_SIZE];
    dlr_status status;
    if (task->instr->kernel == DLR_KERNEL_ACTION) {
        bool has_operands = false;
        for (int k = 0; k < DLR_MAX_INPUTS; k++) has_operands |= task->instr->in[k] != NULL;
        for (int k = 0; k < DLR_MAX_OUTPUTS; k++) has_operands |= task->instr->out[k] != NULL;
        status = act(has_operands ? device : &ctx->devices.cpu, task->instr, message);
    } else {
        status = device->backend->run(device->state, task, message);
        if (status == DLR_ERROR_MEMORY && dlr_blocks_trim(device, 0))
            status = device->backend->run(device->state, task, message);
        ctx->kernels_run += dlr_task_count(task);
    }
    if (status != DLR_OK) dlr_fail(ctx, status, "%s: %s", task->name, message);
    return status == DLR_OK;
}

bool dlr_wait_for(dlr_context *ctx, dlr_device *device, const char *name) {
    char message[DLR_MESSAGE_SIZE];
    return !device->backend->wait ||
           dlr_check_transfer(ctx, name, device->backend->wait(device->state, message), message);
}

bool dlr_run_task(dlr_context *ctx, dlr_device *device, const dlr_task *task) {
    if (!ctx->profiling) return run_task(ctx, device, task);
    if (!dlr_wait_for(ctx, device, task->name)) return false;
    double start = dlr_seconds();
    if (task->band) task->band->timed = true;
    bool done = run_task(ctx, device, task) && dlr_wait_for(ctx, device, task->name);
    if (task->band) task->band->timed = false;
    dlr_profile_task(ctx, device, task, start);
    return done;
}

static bool prepare_now(dlr_context *ctx, dlr_device *device, const char *name, dlr_instr *instr) {
    dlr_choice *choice = device == &ctx->devices.cpu ? dlr_choice_for(ctx->choices, instr) : NULL;
    if (choice && choice->routine) {
        instr->routine = choice->routine;
        instr->workspace_bytes = choice->workspace_bytes;
        return true;
    }
    if (!dlr_prepare(ctx, device, name, instr)) return false;
    if (choice) {
        choice->routine = instr->routine;
        choice->workspace_bytes = instr->workspace_bytes;
    }
    return true;
}

static bool run_now(dlr_context *ctx, dlr_device *device, const dlr_op *op, const dlr_call *call,
                    const dlr_numbers *numbers) {
    dlr_view views[DLR_MAX_OPERANDS];
    dlr_instr instr;
    instr.kernel = op->kernel;
    instr.epilogue = DLR_THEN_NOTHING;
    instr.gate = instr.addend = NULL;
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

    if (!prepare_now(ctx, device, op->name, &instr)) return false;
    void *workspace = instr.workspace_bytes ? dlr_take_memory(ctx, op->name, device, instr.workspace_bytes) : NULL;
    if (instr.workspace_bytes && !workspace) return false;
    bool done = dlr_run_task(ctx, device, &(dlr_task){&instr, workspace, op->name, .origin = ctx->origin});
    if (workspace) dlr_block_give(device, workspace, instr.workspace_bytes);
    return done;
}

/* Whether the call gives every byte of `x`'s storage a new value without reading it, as zero_ on a gradient does. */
static bool replaces_all(const dlr_op *op, const dlr_call *call, const dlr_tensor *x) {
    return op->kernel == DLR_KERNEL_COPY && (!call->in[0] || call->in[0]->storage != x->storage) && x == call->out[0] &&
           (size_t)dlr_numel(x) * dlr_dtype_size(x->dtype) == x->storage->bytes;
}

/* A CPU tensor that shows one element, as a number or a broadcast scalar does, in the same shape on `device`. */
static dlr_tensor *scalar_on(dlr_context *ctx, const char *name, const dlr_tensor *x, dlr_device *device) {
    bool single = x->storage->device == &ctx->devices.cpu;
    for (int d = 0; d < x->ndim; d++) single &= x->shape[d] == 1 || x->stride[d] == 0;
    if (!single) return dlr_fail_two_devices(ctx, name, device, x->storage->device);
    dlr_tensor *y = dlr_alias(ctx, x);
    if (y) y->ndim = 0;
    y = dlr_move(ctx, y, device);
    if (!y) return NULL;
    y->ndim = x->ndim;
    memcpy(y->shape, x->shape, sizeof y->shape);
    memset(y->stride, 0, sizeof y->stride);
    return y;
}

/* Issues a call whose operands are not all on `device`, if those are scalars that can be brought there. */
static bool issue_mixed(dlr_context *ctx, dlr_device *device, const dlr_op *op, const dlr_call *call) {
    dlr_call local = *call;
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_tensor *x = dlr_operand(call, k);
        if (!x || x->storage->device == device) continue;
        if (k >= DLR_MAX_INPUTS) return dlr_fail_two_devices(ctx, op->name, device, x->storage->device);
        local.in[k] = scalar_on(ctx, op->name, x, device);
    }
    return dlr_issue(ctx, op, &local);
}

bool dlr_issue(dlr_context *ctx, const dlr_op *op, const dlr_call *call) {
    if (dlr_failed(ctx)) return false;
    if (ctx->detects_anomaly) return dlr_issue_watched(ctx, op, call);
    dlr_device *device = call->out[0] ? call->out[0]->storage->device : NULL;
    bool mixed = false;
    for (int k = DLR_MAX_OPERANDS; k-- > 0;) {
        const dlr_tensor *x = dlr_operand(call, k);
        if (!x) continue;
        if (x->storage->lost && !replaces_all(op, call, x)) return dlr_check_computed(ctx, op->name, x);
        if (!device) device = x->storage->device;
        mixed |= x->storage->device != device;
    }
    if (op->kernel == DLR_KERNEL_NONE) return true;
    if (mixed) return issue_mixed(ctx, device, op, call);
    if (!device) device = ctx->recording.instr_count ? ctx->recording.device : &ctx->devices.cpu;
    dlr_numbers numbers = {.seed = op->random ? ctx->seed : 0, .draw = op->random ? ctx->draws : 0};
    memcpy(numbers.num, call->num, sizeof numbers.num);
    if (has_work(op, call)) {
        /* A plan is one device's. */
        if ((!ctx->step_depth || ctx->recording.device != device) && dlr_flush(ctx) != DLR_OK) return false;
        if (!(ctx->step_depth ? dlr_record : run_now)(ctx, device, op, call, &numbers)) return false;
        for (int k = 0; k < DLR_MAX_OUTPUTS; k++) {
            if (!call->out[k]) continue;
            call->out[k]->storage->version++;
            call->out[k]->storage->lost = false;
            dlr_constants_drop(call->out[k]->storage);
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

void *dlr_act_directly(dlr_context *ctx, dlr_tensor *x) {
    dlr_storage *storage = x->storage;
    if (ctx->status != DLR_OK || ctx->step_depth || ctx->recording.instr_count || ctx->profiling) return NULL;
    if (storage->device != &ctx->devices.cpu || !storage->data || storage->lost) return NULL;
    storage->version++;
    return (char *)storage->data + x->offset * (int64_t)dlr_element_bytes(x->dtype);
}

bool dlr_act(dlr_context *ctx, const dlr_action *action, void *owner, const dlr_call *call) {
    dlr_call own = *call;
    own.attr[DLR_ACTION_ATTRS] = (intptr_t)action;
    own.attr[DLR_ACTION_ATTRS + 1] = (intptr_t)owner;
    return dlr_issue(ctx, &(dlr_op){.name = action->name, .kernel = DLR_KERNEL_ACTION}, &own);
}
