/* Copies from one device to another. */
#include "autograd.h"

/* Between two GPUs, in pieces through the host. */
static dlr_status relay(dlr_device *to, char *target, dlr_device *from, const char *source, size_t bytes,
                        char *message) {
    enum { PIECE = 8 << 20 };
    void *piece = dlr_allocate(to->ctx, 1, bytes < PIECE ? bytes : PIECE);
    dlr_status status = piece ? DLR_OK : DLR_ERROR_MEMORY;
    for (size_t done = 0; done < bytes && status == DLR_OK; done += PIECE) {
        size_t size = bytes - done < PIECE ? bytes - done : PIECE;
        status = from->backend->download(from->state, piece, source + done, size, message);
        if (status == DLR_OK) status = to->backend->upload(to->state, target + done, piece, size, message);
    }
    dlr_free(piece);
    return status;
}

/* Neither is tracked, and both are dense and laid out alike. */
static bool send(dlr_context *ctx, dlr_tensor *y, dlr_tensor *x) {
    dlr_device *from = x->storage->device, *to = y->storage->device;
    const char *source = dlr_settle(ctx, "to", x);
    if (!source || !dlr_storage_realize(ctx, "to", y->storage)) return false;
    char message[DLR_MESSAGE_SIZE] = "out of memory";
    char *target = y->storage->data;
    size_t bytes = y->storage->bytes;
    if (!bytes) return true;
    dlr_status status = from == &ctx->devices.cpu ? to->backend->upload(to->state, target, source, bytes, message)
                        : to == &ctx->devices.cpu ? from->backend->download(from->state, target, source, bytes, message)
                                                  : relay(to, target, from, source, bytes, message);
    return dlr_check_transfer(ctx, "to", status, message);
}

/* The engine moves a gradient to its input's device. */
static const dlr_op transfer_op = {.name = "to", .grad = dlr_identity_grad};

dlr_tensor *dlr_move(dlr_context *ctx, dlr_tensor *x, dlr_device *device) {
    if (!device || !DLR_GIVEN(ctx, "to", x)) return NULL;
    ctx->devices.working = x->storage->device;
    if (x->storage->device == device) return dlr_hold(ctx, x);
    dlr_tensor *dense = dlr_alias(ctx, x);
    if (dense && !dlr_is_dense(dense)) dense = dlr_clone(ctx, dense);
    if (!dense) return NULL;
    ctx->devices.working = device;
    dlr_tensor *y = dlr_new_strided_like(ctx, "to", x->dtype, dense->shape, dense->stride, x->ndim);
    bool sent = y && send(ctx, y, dense);
    ctx->devices.working = device;
    return sent ? dlr_track(ctx, &transfer_op, NULL, y, &x, 1) : NULL;
}

dlr_tensor *dlr_to_device(dlr_context *ctx, dlr_tensor *x, const char *device) {
    return dlr_move(ctx, x, dlr_find_device(ctx, "to", device));
}
