/* Values in and out: new tensors from the host, and reading them back. */
#include "context.h"
#include "convert.h"
#include "plan/constants.h"
#include <math.h>

static dlr_tensor *empty(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim) {
    dlr_tensor *x = dlr_new(ctx, "empty", dtype, shape, ndim);
    return x && (ctx->step_depth || dlr_storage_realize(ctx, "empty", x->storage)) ? x : NULL;
}

dlr_tensor *dlr_empty(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim) {
    return dlr_on_default_device(ctx) ? empty(ctx, dtype, shape, ndim) : NULL;
}

dlr_tensor *dlr_empty_on_host(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim) {
    ctx->devices.working = &ctx->devices.cpu;
    return empty(ctx, dtype, shape, ndim);
}

static dlr_tensor *filled(dlr_context *ctx, const char *name, dlr_tensor *x, double value) {
    const dlr_op op = {.name = name, .kernel = DLR_KERNEL_COPY};
    return dlr_apply(ctx, &op, &(dlr_call){.out = {x}, .num = {value}});
}

dlr_tensor *dlr_new_full(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, double value) {
    const char *name = value == 0 ? "zeros" : value == 1 ? "ones" : "full";
    return filled(ctx, name, dlr_new(ctx, name, dtype, shape, ndim), value);
}

dlr_tensor *dlr_full(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, double value) {
    return dlr_on_default_device(ctx) ? dlr_new_full(ctx, dtype, shape, ndim, value) : NULL;
}

dlr_tensor *dlr_zeros(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim) {
    return dlr_full(ctx, dtype, shape, ndim, 0);
}

dlr_tensor *dlr_full_like(dlr_context *ctx, dlr_tensor *like, dlr_dtype dtype, double value) {
    return filled(ctx, "full_like", dlr_new_like(ctx, like, dtype), value);
}

static dlr_tensor *uploaded(dlr_context *ctx, dlr_tensor *x, const void *data) {
    if (!x || !dlr_storage_realize(ctx, "tensor", x->storage)) return NULL;
    const dlr_storage *storage = x->storage;
    if (!storage->bytes) return x;
    if (!data) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "tensor: expected data, got NULL");
    char message[DLR_MESSAGE_SIZE];
    const dlr_device *device = storage->device;
    dlr_status status = device->backend->upload(device->state, storage->data, data, storage->bytes, message);
    return dlr_check_transfer(ctx, "tensor", status, message) ? x : NULL;
}

dlr_tensor *dlr_from_data(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, const void *data) {
    return dlr_on_default_device(ctx) ? uploaded(ctx, dlr_new(ctx, "tensor", dtype, shape, ndim), data) : NULL;
}

/* Numbers live on the CPU, and reach most kernels as an instruction's numbers. */
static dlr_tensor *constant(dlr_context *ctx, dlr_dtype dtype, const void *data, double value) {
    dlr_device *working = ctx->devices.working;
    ctx->devices.working = &ctx->devices.cpu;
    dlr_tensor *x = uploaded(ctx, dlr_new(ctx, "tensor", dtype, NULL, 0), data);
    ctx->devices.working = working;
    if (!x) return NULL;
    x->is_number = x->read_only = true;
    x->number = value;
    return x;
}

/* -0 is whole too, since that is what Lua makes of a negated count of 0. Its sign lives on in `number`. */
dlr_tensor *dlr_number(dlr_context *ctx, double value) {
    if (fabs(value) < 0x1p63 && value == (double)(int64_t)value)
        return constant(ctx, DLR_INT64, &(int64_t){(int64_t)value}, value);
    return constant(ctx, DLR_FLOAT64, &value, value);
}

dlr_tensor *dlr_boolean(dlr_context *ctx, bool value) { return constant(ctx, DLR_BOOL, &(uint8_t){value}, value); }

char *dlr_settle(dlr_context *ctx, const char *name, dlr_tensor *x) {
    if (!DLR_GIVEN(ctx, name, x) || (x->storage->slot >= 0 && dlr_flush(ctx) != DLR_OK)) return NULL;
    if (!dlr_check_computed(ctx, name, x) || !dlr_storage_realize(ctx, name, x->storage)) return NULL;
    return (char *)x->storage->data + (dlr_numel(x) ? dlr_byte_offset(x) : 0);
}

void *dlr_borrow_data(dlr_context *ctx, dlr_tensor *x) {
    if (x && x->storage->device != &ctx->devices.cpu)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "data: expected a tensor on the CPU, got one on %s; move or read it",
                        dlr_device_of(x));
    return dlr_settle(ctx, "data", x);
}

void dlr_expose(dlr_storage *storage) {
    storage->exposed = true;
    dlr_constants_drop(storage);
}

void *dlr_data(dlr_context *ctx, dlr_tensor *x) {
    void *data = dlr_borrow_data(ctx, x);
    if (data) dlr_expose(x->storage);
    return data;
}

/* The first `bytes` of `x`, which is contiguous. */
static bool download(dlr_context *ctx, const char *name, dlr_tensor *x, void *data, size_t bytes) {
    const char *first = dlr_settle(ctx, name, x);
    if (!first) return false;
    char message[DLR_MESSAGE_SIZE];
    const dlr_device *device = x->storage->device;
    return dlr_check_transfer(ctx, name, device->backend->download(device->state, data, first, bytes, message),
                              message);
}

dlr_status dlr_read(dlr_context *ctx, dlr_tensor *x, dlr_dtype dtype, void *data, size_t bytes) {
    if (!DLR_GIVEN(ctx, "read", x) || !dlr_check_dtype(ctx, "read", dtype)) return ctx->status;
    size_t needed = (size_t)dlr_numel(x) * dlr_dtype_size(dtype);
    if (needed > (data ? bytes : 0)) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "read: %s as %s takes %zu bytes, but there is room for %zu",
                 dlr_shape_text(x).text, dlr_dtype_name(dtype), needed, data ? bytes : 0);
        return ctx->status;
    }
    if (!needed || !dlr_check_computed(ctx, "read", x) || dlr_scope_begin(ctx) != DLR_OK) return ctx->status;
    dlr_tensor *packed = x;
    if (x->dtype != dtype || !dlr_is_contiguous(x))
        packed = dlr_copy_(ctx, dlr_new(ctx, "read", dtype, x->shape, x->ndim), dlr_alias(ctx, x));
    download(ctx, "read", packed, data, needed);
    dlr_scope_end(ctx);
    return ctx->status;
}

dlr_status dlr_read_numbers(dlr_context *ctx, dlr_tensor *x, double *values, size_t count) {
    if (dlr_read(ctx, x, DLR_FLOAT64, values, count * sizeof *values) != DLR_OK) return ctx->status;
    for (int64_t i = 0, end = dlr_numel(x); i < end; i++) values[i] = isnan(values[i]) ? NAN : values[i];
    return DLR_OK;
}

double dlr_item(dlr_context *ctx, dlr_tensor *x) {
    if (DLR_GIVEN(ctx, "item", x) && dlr_numel(x) != 1)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "item: expected one element, got the shape %s", dlr_shape_text(x).text);
    if (dlr_failed(ctx)) return NAN;
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
        int16_t i16;
    } cell;
    if (!download(ctx, "item", x, &cell, dlr_dtype_size(x->dtype))) return NAN;
    double value = dlr_load_real(&cell, x->dtype, 0);
    return isnan(value) ? NAN : value;
}
