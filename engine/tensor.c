/* Tensor headers, their storage and their geometry. */
#include "context.h"
#include "plan/constants.h"
#include <stdio.h>
#include <string.h>

static const char *const dtype_names[DLR_DTYPE_COUNT] = {
    [DLR_FLOAT32] = "float32", [DLR_FLOAT64] = "float64", [DLR_FLOAT16] = "float16", [DLR_BFLOAT16] = "bfloat16",
    [DLR_INT8] = "int8",       [DLR_INT16] = "int16",     [DLR_INT32] = "int32",     [DLR_INT64] = "int64",
    [DLR_UINT8] = "uint8",     [DLR_UINT16] = "uint16",   [DLR_UINT32] = "uint32",   [DLR_UINT64] = "uint64",
    [DLR_BOOL] = "bool"};

const char *dlr_dtype_name(dlr_dtype dtype) { return (unsigned)dtype < DLR_DTYPE_COUNT ? dtype_names[dtype] : NULL; }
size_t dlr_dtype_size(dlr_dtype dtype) { return (unsigned)dtype < DLR_DTYPE_COUNT ? dlr_element_bytes(dtype) : 0; }

dlr_dtype dlr_dtype_of(const dlr_tensor *x) { return x->dtype; }
int dlr_ndim(const dlr_tensor *x) { return x->ndim; }
const int64_t *dlr_shape(const dlr_tensor *x) { return x->shape; }
const int64_t *dlr_strides(const dlr_tensor *x) { return x->stride; }
const char *dlr_device_of(const dlr_tensor *x) { return x->storage->device->name; }

bool dlr_has_half_products(const dlr_tensor *x) { return x->storage->device->backend->half_products; }

int64_t dlr_numel(const dlr_tensor *x) {
    int64_t count = 1;
    for (int d = 0; d < x->ndim; d++) count *= x->shape[d];
    return count;
}

dlr_text dlr_sizes_text(const int64_t *sizes, int count) {
    dlr_text text = {"["};
    size_t used = 1;
    for (int d = 0; d < count && d < DLR_MAX_DIMS; d++)
        used +=
            (size_t)snprintf(text.text + used, sizeof text.text - used, "%s%lld", d ? ", " : "", (long long)sizes[d]);
    snprintf(text.text + used, sizeof text.text - used, "%s", count > DLR_MAX_DIMS ? ", ...]" : "]");
    return text;
}

dlr_text dlr_shape_text(const dlr_tensor *x) { return dlr_sizes_text(x->shape, x->ndim); }

bool dlr_storage_realize(dlr_context *ctx, const char *name, dlr_storage *storage) {
    if (!storage->data) storage->data = dlr_take_memory(ctx, name, storage->device, storage->bytes);
    return storage->data != NULL;
}

/* The owner may reuse the memory at once, so a GPU must have done with it. */
static void hand_back(dlr_context *ctx, const dlr_storage *storage) {
    dlr_wait_for(ctx, storage->device, "release");
    if (!storage->release) return;
    ctx->foreign_bytes -= storage->bytes;
    storage->release(storage->owner);
}

void dlr_storage_drop_if_unused(dlr_context *ctx, dlr_storage *storage) {
    if (storage->refs > 0 || storage->slot >= 0) return;
    dlr_constants_drop(storage);
    if (storage->foreign)
        hand_back(ctx, storage);
    else if (storage->data)
        dlr_block_give(storage->device, storage->data, storage->bytes);
    dlr_small_give(&ctx->small, storage, sizeof *storage);
}

static dlr_tensor *new_header(dlr_context *ctx, dlr_storage *storage) {
    dlr_tensor *x = dlr_small_take(&ctx->small, sizeof *x);
    if (!x) return dlr_fail_host_memory(ctx, "tensor");
    static const dlr_tensor blank = {.refs = 1};
    *x = blank;
    x->storage = storage;
    storage->refs++;
    return x;
}

static dlr_tensor *hand_to_scope(dlr_context *ctx, dlr_tensor *x) {
    dlr_tensor *held = dlr_hold(ctx, x);
    dlr_release(ctx, x);
    return held;
}

dlr_tensor *dlr_snapshot(dlr_context *ctx, const dlr_tensor *x) {
    if (!x || dlr_failed(ctx)) return NULL;
    dlr_tensor *y = new_header(ctx, x->storage);
    if (!y) return NULL;
    y->dtype = x->dtype;
    y->ndim = x->ndim;
    memcpy(y->shape, x->shape, sizeof y->shape);
    memcpy(y->stride, x->stride, sizeof y->stride);
    y->offset = x->offset;
    y->read_only = x->read_only;
    y->is_number = x->is_number;
    y->number = x->number;
    return y;
}

dlr_tensor *dlr_alias(dlr_context *ctx, const dlr_tensor *x) {
    dlr_tensor *y = hand_to_scope(ctx, dlr_snapshot(ctx, x));
    if (y) y->is_number = false;
    return y;
}

/* `order` lists the dimensions from the slowest in memory to the fastest; NULL is row-major. */
static dlr_tensor *new_in_order(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape, int ndim,
                                const int *order) {
    if (!dlr_check_dtype(ctx, name, dtype) || !dlr_check_shape(ctx, name, shape, ndim)) return NULL;
    dlr_storage *storage = dlr_small_take(&ctx->small, sizeof *storage);
    if (!storage) return dlr_fail_host_memory(ctx, name);
    *storage = (dlr_storage){.device = ctx->devices.working, .slot = -1};
    dlr_tensor *x = new_header(ctx, storage);
    if (!x) {
        dlr_storage_drop_if_unused(ctx, storage);
        return NULL;
    }
    x->dtype = dtype;
    x->ndim = ndim;
    int64_t stride = 1;
    for (int i = ndim - 1; i >= 0; i--) {
        int d = order ? order[i] : i;
        x->shape[d] = shape[d];
        x->stride[d] = stride;
        stride *= dlr_max64(shape[d], 1);
    }
    storage->bytes = (size_t)dlr_numel(x) * dlr_element_bytes(dtype);
    return hand_to_scope(ctx, x);
}

dlr_tensor *dlr_new(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape, int ndim) {
    return new_in_order(ctx, name, dtype, shape, ndim, NULL);
}

/* Sorts by falling stride. Dimensions whose stride says nothing, being single or broadcast, keep their place. */
static void memory_order(const int64_t *shape, const int64_t *stride, int ndim, int *order) {
    for (int d = 0; d < ndim; d++) {
        order[d] = d;
        if (shape[d] == 1 || stride[d] == 0) continue;
        for (int at = d, before = d - 1; before >= 0; before--) {
            int other = order[before];
            if (shape[other] == 1 || stride[other] == 0) continue;
            if (stride[other] >= stride[d]) break;
            order[at] = other;
            order[before] = d;
            at = before;
        }
    }
}

dlr_tensor *dlr_new_strided_like(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape,
                                 const int64_t *stride, int ndim) {
    int order[DLR_MAX_DIMS];
    memory_order(shape, stride, ndim, order);
    return new_in_order(ctx, name, dtype, shape, ndim, order);
}

dlr_tensor *dlr_new_ordered(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape,
                            const dlr_tensor *like) {
    if (!DLR_GIVEN(ctx, name, (dlr_tensor *)like)) return NULL;
    int order[DLR_MAX_DIMS];
    memory_order(like->shape, like->stride, like->ndim, order);
    return new_in_order(ctx, name, dtype, shape, like->ndim, order);
}

dlr_tensor *dlr_new_like(dlr_context *ctx, const dlr_tensor *like, dlr_dtype dtype) {
    return dlr_new_ordered(ctx, "empty_like", dtype, like ? like->shape : NULL, like);
}

dlr_tensor *dlr_new_channels_last(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape, int ndim) {
    int order[DLR_MAX_DIMS] = {0};
    for (int i = 1; i < ndim && i < DLR_MAX_DIMS; i++) order[i] = i + 1 < ndim ? i + 1 : 1;
    return new_in_order(ctx, name, dtype, shape, ndim, order);
}

static bool dense_in_order(const dlr_tensor *x, const int *order) {
    int64_t stride = 1;
    for (int i = x->ndim - 1; i >= 0; i--) {
        int d = order ? order[i] : i;
        if (x->shape[d] != 1 && x->stride[d] != stride) return dlr_numel(x) == 0;
        stride *= x->shape[d];
    }
    return true;
}

bool dlr_is_contiguous(const dlr_tensor *x) { return dense_in_order(x, NULL); }

bool dlr_is_dense(const dlr_tensor *x) {
    int order[DLR_MAX_DIMS];
    memory_order(x->shape, x->stride, x->ndim, order);
    return dense_in_order(x, order);
}

bool dlr_is_channels_last(const dlr_tensor *x) {
    int order[DLR_MAX_DIMS] = {0};
    for (int i = 1; i < x->ndim; i++) order[i] = i + 1 < x->ndim ? i + 1 : 1;
    return dense_in_order(x, order);
}

bool dlr_overlaps_itself(const dlr_tensor *x) {
    int order[DLR_MAX_DIMS];
    memory_order(x->shape, x->stride, x->ndim, order);
    int64_t reach = 0;
    for (int i = x->ndim - 1; i >= 0; i--) {
        int d = order[i];
        if (x->shape[d] <= 1) continue;
        if (x->stride[d] <= reach) return dlr_numel(x) > 0;
        reach += (x->shape[d] - 1) * x->stride[d];
    }
    return false;
}

bool dlr_same_shape(const dlr_tensor *a, const dlr_tensor *b) {
    if (a->ndim != b->ndim) return false;
    for (int d = 0; d < a->ndim; d++)
        if (a->shape[d] != b->shape[d]) return false;
    return true;
}

bool dlr_same_layout(const dlr_tensor *a, const dlr_tensor *b) {
    if (!dlr_same_shape(a, b)) return false;
    for (int d = 0; d < a->ndim; d++)
        if (a->shape[d] > 1 && a->stride[d] != b->stride[d]) return false;
    return true;
}
