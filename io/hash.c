/* Content hashes: 64-bit FNV-1a. */
#include <string.h>

#include "format.h"

uint64_t dlr_hash_start(void) { return UINT64_C(0xcbf29ce484222325); }

uint64_t dlr_hash_bytes(uint64_t hash, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) hash = (hash ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

dlr_status dlr_hash_tensor(dlr_context *ctx, dlr_tensor *x, uint64_t *hash) {
    if (!x || !hash) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "hash: the tensor or the hash is NULL");
    if (dlr_error(ctx) || dlr_scope_begin(ctx) != DLR_OK) return dlr_error_status(ctx);
    const void *values = dlr_row_major_values(ctx, x);
    if (values) {
        const char *type = dlr_dtype_name(dlr_dtype_of(x));
        int64_t ndim = dlr_ndim(x);
        *hash = dlr_hash_bytes(*hash, type, strlen(type));
        *hash = dlr_hash_bytes(*hash, &ndim, sizeof ndim);
        *hash = dlr_hash_bytes(*hash, dlr_shape(x), (size_t)ndim * sizeof(int64_t));
        *hash = dlr_hash_bytes(*hash, values, dlr_tensor_bytes(x));
    }
    dlr_scope_end(ctx);
    return dlr_error_status(ctx);
}
