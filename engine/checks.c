/* The argument checks, broadcasting and type promotion that ops share. */
#include "context.h"
#include <string.h>

/* Leaves room for the widest type, so that no size in bytes overflows. */
#define MAX_ELEMENTS (INT64_C(1) << 59)

/* A CPU tensor without dimensions may join those of any device, and a number has no say at all. */
bool dlr_check_given(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int count) {
    dlr_device *cpu = &ctx->devices.cpu, *firm = NULL, *device = ctx->devices.working;
    for (int k = 0; k < count; k++) {
        const dlr_tensor *x = tensors[k];
        if (!x) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a tensor, got NULL", name);
        dlr_device *own = x->storage->device;
        if (own == cpu && x->ndim == 0) {
            if (!x->is_number) device = cpu;
        } else if (firm && own != firm) {
            return dlr_fail_two_devices(ctx, name, firm, own);
        } else {
            firm = own;
        }
    }
    ctx->devices.working = firm ? firm : device;
    return !dlr_failed(ctx);
}

bool dlr_check_shape(dlr_context *ctx, const char *name, const int64_t *shape, int ndim) {
    if (ndim < 0 || ndim > DLR_MAX_DIMS)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: a tensor has at most %d dimensions, got %d", name, DLR_MAX_DIMS, ndim);
    else if (ndim && !shape)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a shape, got NULL", name);
    int64_t count = 1;
    for (int d = 0; d < ndim && ctx->status == DLR_OK; d++) {
        if (shape[d] < 0)
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the shape %s has a negative size", name,
                     dlr_sizes_text(shape, ndim).text);
        else if (__builtin_mul_overflow(count, dlr_max64(shape[d], 1), &count) || count > MAX_ELEMENTS)
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the shape %s is too large: its size in bytes overflows", name,
                     dlr_sizes_text(shape, ndim).text);
    }
    return !dlr_failed(ctx);
}

bool dlr_check_dim(dlr_context *ctx, const char *name, int64_t dim, int ndim, int *wrapped) {
    int count = ndim ? ndim : 1;
    *wrapped = 0;
    if (dim < -count || dim >= count)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: dimension %lld is out of range: expected %d to %d", name, (long long)dim,
                 -count, count - 1);
    else
        *wrapped = (int)(dim < 0 ? dim + count : dim);
    return !dlr_failed(ctx);
}

bool dlr_check_dims(dlr_context *ctx, const char *name, const int64_t *dims, int count, int ndim, unsigned *mask) {
    *mask = count > 0 ? 0 : (1u << ndim) - 1;
    if (count < 0 || (count && !dims)) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a list of dimensions", name);
    for (int i = 0; dims && i < count; i++) {
        int dim;
        if (!dlr_check_dim(ctx, name, dims[i], ndim, &dim)) return false;
        if (*mask >> dim & 1) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: dimension %d is listed twice", name, dim);
        *mask |= 1u << dim;
    }
    *mask &= (1u << ndim) - 1;
    return !dlr_failed(ctx);
}

bool dlr_check_float(dlr_context *ctx, const char *name, const char *role, const dlr_tensor *x) {
    if (DLR_GIVEN(ctx, name, (dlr_tensor *)x) && !dlr_is_float(x->dtype))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a floating-point %s, got %s %s", name, role,
                 dlr_dtype_name(x->dtype), dlr_shape_text(x).text);
    return !dlr_failed(ctx);
}

bool dlr_check_dtype(dlr_context *ctx, const char *name, dlr_dtype dtype) {
    if (!dlr_dtype_size(dtype)) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: %d is no element type", name, (int)dtype);
    return !dlr_failed(ctx);
}

bool dlr_check_computed(dlr_context *ctx, const char *name, const dlr_tensor *x) {
    if (x->storage->lost)
        dlr_fail(ctx, DLR_ERROR_STATE, "%s: the tensor %s has no values, because the step that made it failed", name,
                 dlr_shape_text(x).text);
    return !dlr_failed(ctx);
}

bool dlr_check_writable(dlr_context *ctx, const char *name, const dlr_tensor *x) {
    if (!DLR_GIVEN(ctx, name, (dlr_tensor *)x)) return false;
    const dlr_tensor *root = x->base ? x->base : x;
    const char *reason = NULL;
    if (x->storage->read_only)
        reason = "its memory was lent as read-only; clone it first";
    else if (x->read_only)
        reason = "it came from reshape or flatten, which may copy; clone it, or to write through to the source, "
                 "replace that call by view (which needs a contiguous source)";
    else if (dlr_overlaps_itself(x) || (ctx->grad_enabled && root->requires_grad && dlr_overlaps_itself(root)))
        reason = "several of its elements share one address, as after expand or unfold; clone it first";
    else if (ctx->grad_enabled && root->requires_grad && !root->node)
        reason = "it is a leaf that requires a gradient, or a view of one; do this under no_grad";
    else if (ctx->grad_enabled && x->untracked_view)
        reason = "it is a view that was taken under no_grad of a tensor in the graph; take the view again";
    if (reason)
        dlr_fail(ctx, DLR_ERROR_STATE, "%s: cannot write in place to this tensor %s: %s", name, dlr_shape_text(x).text,
                 reason);
    return !reason;
}

bool dlr_check_options(dlr_context *ctx, const char *name, void *options, size_t size, const void *given) {
    if (!given) return !dlr_failed(ctx);
    size_t given_size;
    memcpy(&given_size, given, sizeof given_size);
    if (given_size < sizeof given_size || given_size > size)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the options' size field is %zu; set it to the struct's size, here %zu",
                 name, given_size, size);
    else
        memcpy(options, given, given_size);
    return !dlr_failed(ctx);
}

bool dlr_broadcast_shape(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int count, int64_t *shape,
                         int *ndim) {
    *ndim = 0;
    for (int k = 0; k < count; k++)
        if (tensors[k] && tensors[k]->ndim > *ndim) *ndim = tensors[k]->ndim;
    for (int d = 0; d < *ndim; d++) {
        const dlr_tensor *source = NULL;
        shape[d] = 1;
        for (int k = 0; k < count; k++) {
            const dlr_tensor *x = tensors[k];
            int own = x ? d - (*ndim - x->ndim) : -1;
            if (own < 0 || x->shape[own] == 1) continue;
            if (source && x->shape[own] != shape[d]) {
                dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the shapes %s and %s do not broadcast: %lld against %lld", name,
                         dlr_shape_text(source).text, dlr_shape_text(x).text, (long long)shape[d],
                         (long long)x->shape[own]);
                return false;
            }
            source = x;
            shape[d] = x->shape[own];
        }
    }
    return !dlr_failed(ctx);
}

static bool is_unsigned(dlr_dtype dtype) { return dtype >= DLR_UINT8 && dtype <= DLR_UINT64; }

/* The smallest type that holds both. DLR_DTYPE_COUNT stands for none yet. */
static dlr_dtype promote(dlr_dtype a, dlr_dtype b) {
    if (a == b || a == DLR_DTYPE_COUNT) return b;
    if (dlr_dtype_kind(a) != dlr_dtype_kind(b)) return dlr_dtype_kind(a) > dlr_dtype_kind(b) ? a : b;
    if (dlr_is_float(a)) return a == DLR_FLOAT64 || b == DLR_FLOAT64 ? DLR_FLOAT64 : DLR_FLOAT32;
    if (is_unsigned(a) == is_unsigned(b)) return a > b ? a : b;
    dlr_dtype with_sign = is_unsigned(a) ? b : a, without = is_unsigned(a) ? a : b;
    dlr_dtype wider = without == DLR_UINT8 ? DLR_INT16 : without == DLR_UINT16 ? DLR_INT32 : DLR_INT64;
    return with_sign > wider ? with_sign : wider;
}

dlr_dtype dlr_result_type(dlr_tensor *const *tensors, int count) {
    /* Tensors with dimensions, scalars, numbers: a later rank has a say only if it is of a higher kind. */
    dlr_dtype ranks[3] = {DLR_DTYPE_COUNT, DLR_DTYPE_COUNT, DLR_DTYPE_COUNT}, result = DLR_DTYPE_COUNT;
    for (int k = 0; k < count; k++) {
        const dlr_tensor *x = tensors[k];
        if (!x) continue;
        int rank = x->is_number ? 2 : x->ndim == 0;
        ranks[rank] = promote(ranks[rank], x->is_number && dlr_is_float(x->dtype) ? DLR_FLOAT32 : x->dtype);
    }
    for (int rank = 0; rank < 3; rank++) {
        if (ranks[rank] == DLR_DTYPE_COUNT) continue;
        if (result == DLR_DTYPE_COUNT || dlr_dtype_kind(ranks[rank]) > dlr_dtype_kind(result)) result = ranks[rank];
    }
    return result == DLR_DTYPE_COUNT ? DLR_FLOAT32 : result;
}
