/* Tensors on memory that the host owns. */
#include "context.h"

/* Gives `x`, which is row-major, the strides that matter, and returns the bytes that it then spans; 0 on failure. */
static size_t restride(dlr_context *ctx, dlr_tensor *x, const int64_t *strides) {
    const int64_t most = INT64_C(1) << 59;
    int64_t span = 1, reach;
    for (int d = 0; d < x->ndim; d++) {
        if (x->shape[d] == 1) continue;
        if (strides[d] < 0 || __builtin_mul_overflow(x->shape[d] - 1, strides[d], &reach) || reach > most - span) {
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "wrap: the strides %s of the shape %s are %s",
                     dlr_sizes_text(strides, x->ndim).text, dlr_shape_text(x).text,
                     strides[d] < 0 ? "negative; wrap the memory forwards, and flip that" : "too large");
            return 0;
        }
        x->stride[d] = strides[d];
        span += reach;
    }
    return (size_t)span * dlr_dtype_size(x->dtype);
}

dlr_tensor *dlr_wrap(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, void *data,
                     const dlr_wrap_options *given) {
    dlr_wrap_options options = {.size = sizeof options};
    if (!dlr_check_options(ctx, "wrap", &options, sizeof options, given)) return NULL;
    dlr_device *device = dlr_find_device(ctx, "wrap", options.device ? options.device : "cpu");
    if (!device) return NULL;
    ctx->devices.working = device;
    dlr_tensor *x = dlr_new(ctx, "wrap", dtype, shape, ndim);
    if (!x) return NULL;
    dlr_storage *storage = x->storage;
    if (storage->bytes) {
        if (!data) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "wrap: expected data, got NULL");
        if ((uintptr_t)data % dlr_dtype_size(dtype))
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                            "wrap: %s needs an address that is a multiple of %zu; dlr_from_data() copies from any",
                            dlr_dtype_name(dtype), dlr_dtype_size(dtype));
        if (options.strides) storage->bytes = restride(ctx, x, options.strides);
        if (dlr_failed(ctx)) return NULL;
    }
    storage->data = data ? data : storage; /* NULL would mean that it has yet to be allocated */
    storage->foreign = true;
    storage->exposed = !options.stable;
    storage->read_only = x->read_only = options.read_only;
    storage->release = options.release;
    storage->owner = options.owner;
    if (options.release) ctx->foreign_bytes += storage->bytes;
    return x;
}
