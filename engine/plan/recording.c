/* Recording a step's instructions. */
#include "action.h"
#include "profile/profile.h"
#include <string.h>

enum { INSTR_WORDS = 2 + DLR_MAX_ATTRS + DLR_MAX_OPERANDS * (3 + 2 * DLR_MAX_DIMS), SLOT_WORDS = 2, COUNT_WORDS = 3 };

/* Also reserves the words that closing adds, so that closing cannot fail. */
static bool reserve(dlr_context *ctx) {
    dlr_recording *r = &ctx->recording;
    size_t slots = r->slot_count + DLR_MAX_OPERANDS;
    return DLR_RESERVE(ctx, r->words, r->word_capacity,
                       r->word_count + INSTR_WORDS + SLOT_WORDS * slots + COUNT_WORDS) &&
           DLR_RESERVE(ctx, r->instrs, r->instr_capacity, r->instr_count + 1) &&
           DLR_RESERVE(ctx, r->offsets, r->operand_capacity, r->operand_count + DLR_MAX_OPERANDS) &&
           DLR_RESERVE(ctx, r->slots, r->slot_capacity, slots);
}

bool dlr_record(dlr_context *ctx, dlr_device *device, const dlr_op *op, const dlr_call *call,
                const dlr_numbers *numbers) {
    dlr_recording *r = &ctx->recording;
    if (!reserve(ctx)) return dlr_fail_host_memory(ctx, op->name);
    /* A size that can never fit is refused here, where the error can point at its op. */
    if (call->out[0] && call->out[0]->storage->bytes > device->limit)
        return dlr_fail_device_memory(ctx, op->name, device, call->out[0]->storage->bytes);
    r->device = device;
    r->has_actions |= op->kernel == DLR_KERNEL_ACTION;
    r->instrs[r->instr_count++] = (dlr_recorded){op->name, ctx->origin, *numbers};
    int64_t *start = r->words + r->word_count, *word = start + 2 + DLR_MAX_ATTRS;
    start[0] = op->kernel;
    start[1] = 0;
    memcpy(start + 2, call->attr, sizeof call->attr);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_tensor *x = dlr_operand(call, k);
        if (!x) continue;
        if (x->storage->slot < 0) {
            x->storage->slot = (int64_t)r->slot_count;
            bool has_values = x->storage->data && !x->storage->lost;
            bool whole = (size_t)dlr_numel(x) * dlr_element_bytes(x->dtype) == x->storage->bytes;
            r->slots[r->slot_count++] = (dlr_slot){.storage = x->storage, .external = has_values, .whole = whole};
        }
        start[1] |= 1 << k;
        r->offsets[r->operand_count++] = dlr_byte_offset(x);
        *word++ = x->storage->slot;
        *word++ = x->dtype;
        *word++ = x->ndim;
        for (int d = 0; d < x->ndim; d++) *word++ = x->shape[d];
        for (int d = 0; d < x->ndim; d++) *word++ = x->stride[d];
    }
    r->word_count = (size_t)(word - r->words);
    return true;
}

/* Completes the key and returns its size. The recording stays open, in case its plan cannot start. */
static size_t close_key(dlr_recording *r) {
    int64_t *word = r->words + r->word_count;
    for (size_t i = 0; i < r->slot_count; i++) {
        const dlr_slot *slot = &r->slots[i];
        *word++ = slot->external ? DLR_SLOT_EXTERNAL : slot->storage->refs ? DLR_SLOT_KEPT : DLR_SLOT_TEMPORARY;
        *word++ = slot->external && !slot->whole ? 0 : (int64_t)slot->storage->bytes;
    }
    *word++ = (int64_t)r->instr_count;
    *word++ = (int64_t)r->operand_count;
    *word++ = (int64_t)r->slot_count;
    return (size_t)(word - r->words);
}

static void clear(dlr_context *ctx) {
    dlr_recording *r = &ctx->recording;
    for (size_t i = 0; i < r->slot_count; i++) {
        r->slots[i].storage->slot = -1;
        dlr_storage_drop_if_unused(ctx, r->slots[i].storage);
    }
    r->word_count = r->instr_count = r->operand_count = r->slot_count = 0;
    r->has_actions = false;
}

void dlr_step_discard(dlr_context *ctx) {
    for (size_t i = 0; i < ctx->recording.slot_count; i++)
        if (!ctx->recording.slots[i].external) ctx->recording.slots[i].storage->lost = true;
    clear(ctx);
}

void dlr_recording_free(dlr_context *ctx) {
    dlr_step_discard(ctx);
    dlr_free(ctx->recording.words);
    dlr_free(ctx->recording.instrs);
    dlr_free(ctx->recording.offsets);
    dlr_free(ctx->recording.slots);
}

static void run_pending(dlr_context *ctx) {
    if (!ctx->recording.instr_count) return;
    bool had_failed = dlr_failed(ctx);
    double start = ctx->profiling ? dlr_seconds() : 0;
    if (dlr_run_recording(ctx, close_key(&ctx->recording)))
        clear(ctx);
    else if (had_failed || ctx->status != DLR_ERROR_MEMORY)
        dlr_step_discard(ctx);
    if (ctx->profiling) dlr_profile_span(ctx, DLR_SPAN_STEP, start);
}

dlr_status dlr_flush(dlr_context *ctx) {
    if (!dlr_failed(ctx)) run_pending(ctx);
    return ctx->status;
}

dlr_status dlr_flush_actions(dlr_context *ctx) { return ctx->recording.has_actions ? dlr_flush(ctx) : ctx->status; }

dlr_status dlr_synchronize(dlr_context *ctx) {
    char message[DLR_MESSAGE_SIZE];
    dlr_flush(ctx);
    for (dlr_device *gpu = ctx->devices.cpu.next; gpu && !dlr_failed(ctx); gpu = gpu->next)
        dlr_check_transfer(ctx, "synchronize", gpu->backend->wait(gpu->state, message), message);
    return ctx->status;
}

dlr_status dlr_step_begin(dlr_context *ctx) {
    dlr_status status = dlr_scope_begin(ctx);
    if (status == DLR_OK) ctx->step_depth++;
    return status;
}

dlr_status dlr_step_end(dlr_context *ctx) {
    if (!ctx->step_depth) {
        dlr_fail(ctx, DLR_ERROR_STATE, "step_end: no step is open");
        return ctx->status;
    }
    dlr_scope_end(ctx); /* first, so that the plan knows which tensors nobody kept */
    if (--ctx->step_depth == 0) run_pending(ctx);
    return ctx->status;
}
