/* DLPack. It is only a header, so the engine links nothing for it. */
#include "context.h"
#include <stdio.h>

#ifdef DLR_HAS_DLPACK
#include <dlpack/dlpack.h>

/* DLPack 0.8's kDLBool, which libraries take in the legacy struct too. */
enum { BOOL_CODE = 6 };

static const uint8_t codes[DLR_DTYPE_COUNT] = {
    [DLR_FLOAT32] = kDLFloat, [DLR_FLOAT64] = kDLFloat, [DLR_FLOAT16] = kDLFloat, [DLR_BFLOAT16] = kDLBfloat,
    [DLR_INT8] = kDLInt,      [DLR_INT16] = kDLInt,     [DLR_INT32] = kDLInt,     [DLR_INT64] = kDLInt,
    [DLR_UINT8] = kDLUInt,    [DLR_UINT16] = kDLUInt,   [DLR_UINT32] = kDLUInt,   [DLR_UINT64] = kDLUInt,
    [DLR_BOOL] = BOOL_CODE};

typedef struct exported {
    dlr_loan loan;
    union {
        DLManagedTensor legacy;
#ifdef DLPACK_MAJOR_VERSION
        DLManagedTensorVersioned versioned;
#endif
    };
} exported;

static exported *lend(dlr_context *ctx, dlr_tensor *x, DLTensor *description) {
    dlr_loans_collect(ctx);
    char *data = dlr_settle(ctx, "to_dlpack", x);
    if (!data || !dlr_wait_for(ctx, x->storage->device, "to_dlpack")) return NULL;
    exported *out = dlr_allocate(ctx, 1, sizeof *out);
    dlr_tensor *lent = out ? dlr_snapshot(ctx, x) : dlr_fail_host_memory(ctx, "to_dlpack");
    if (!lent) {
        dlr_free(out);
        return NULL;
    }
    out->loan = (dlr_loan){ctx, lent};
    ctx->loans.count++;
    dlr_expose(x->storage);
    const dlr_device *device = x->storage->device;
    *description = (DLTensor){.data = dlr_numel(x) ? data : NULL,
                              .device = {device == &ctx->devices.cpu ? kDLCPU : kDLCUDA, device->index},
                              .ndim = x->ndim,
                              .dtype = {codes[x->dtype], (uint8_t)(8 * dlr_dtype_size(x->dtype)), 1},
                              .shape = lent->shape,
                              .strides = lent->stride};
    return out;
}

/* A loan of our own comes back as a view, so that the engine knows which tensors overlap. */
static dlr_tensor *take_back(dlr_context *ctx, dlr_loan *loan) {
    dlr_tensor *x = dlr_alias(ctx, loan->tensor);
    if (x) dlr_loan_return(loan);
    return x;
}

static dlr_tensor *borrow(dlr_context *ctx, const DLTensor *from, dlr_wrap_options options) {
    DLDataType type = from->dtype;
    int dtype = 0;
    while (dtype < DLR_DTYPE_COUNT && (codes[dtype] != type.code || 8 * dlr_dtype_size(dtype) != type.bits)) dtype++;
    if (dtype == DLR_DTYPE_COUNT || type.lanes != 1)
        return dlr_fail(ctx, DLR_ERROR_UNSUPPORTED,
                        "from_dlpack: dlrun lacks the type with code %d, %d bits and %d lanes; convert it first",
                        type.code, type.bits, type.lanes);
    char device[24] = "cpu";
    DLDeviceType place = from->device.device_type;
    if (place == kDLCUDA || place == kDLCUDAManaged)
        snprintf(device, sizeof device, "cuda:%d", from->device.device_id);
    else if (place != kDLCPU && place != kDLCUDAHost)
        return dlr_fail(ctx, DLR_ERROR_UNSUPPORTED,
                        "from_dlpack: expected memory of the CPU or of CUDA, got the device type %d", (int)place);
    options.size = sizeof options;
    options.strides = from->strides;
    options.device = device;
    char *data = from->data ? (char *)from->data + from->byte_offset : NULL;
    return dlr_wrap(ctx, (dlr_dtype)dtype, from->shape, from->ndim, data, &options);
}

static bool given(dlr_context *ctx, const void *managed) {
    if (!managed) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "from_dlpack: expected a managed tensor, got NULL");
    return !dlr_failed(ctx);
}

static void delete_ours(DLManagedTensor *managed) { dlr_loan_return(managed->manager_ctx); }

static void delete_theirs(void *owner) {
    DLManagedTensor *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

DLManagedTensor *dlr_to_dlpack(dlr_context *ctx, dlr_tensor *x) {
    if (x && x->storage->read_only)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "to_dlpack: the memory is read-only, which only the versioned struct can say; export a clone");
    DLTensor description;
    exported *out = lend(ctx, x, &description);
    if (!out) return NULL;
    out->legacy = (DLManagedTensor){description, &out->loan, delete_ours};
    return &out->legacy;
}

dlr_tensor *dlr_from_dlpack(dlr_context *ctx, DLManagedTensor *managed) {
    if (!given(ctx, managed)) return NULL;
    dlr_loan *loan = managed->deleter == delete_ours ? managed->manager_ctx : NULL;
    if (loan && loan->ctx == ctx) return take_back(ctx, loan);
    return borrow(ctx, &managed->dl_tensor, (dlr_wrap_options){.release = delete_theirs, .owner = managed});
}
#endif

#ifdef DLPACK_MAJOR_VERSION
static void delete_ours_versioned(DLManagedTensorVersioned *managed) { dlr_loan_return(managed->manager_ctx); }

static void delete_theirs_versioned(void *owner) {
    DLManagedTensorVersioned *managed = owner;
    if (managed->deleter) managed->deleter(managed);
}

DLManagedTensorVersioned *dlr_to_dlpack_versioned(dlr_context *ctx, dlr_tensor *x) {
    DLTensor description;
    exported *out = lend(ctx, x, &description);
    if (!out) return NULL;
    out->versioned = (DLManagedTensorVersioned){.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                                .manager_ctx = &out->loan,
                                                .deleter = delete_ours_versioned,
                                                .flags = x->storage->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
                                                .dl_tensor = description};
    return &out->versioned;
}

dlr_tensor *dlr_from_dlpack_versioned(dlr_context *ctx, DLManagedTensorVersioned *managed) {
    if (!given(ctx, managed)) return NULL;
    if (managed->version.major != DLPACK_MAJOR_VERSION)
        return dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "from_dlpack: expected DLPack %d, got %u", DLPACK_MAJOR_VERSION,
                        (unsigned)managed->version.major);
    dlr_loan *loan = managed->deleter == delete_ours_versioned ? managed->manager_ctx : NULL;
    if (loan && loan->ctx == ctx) return take_back(ctx, loan);
    dlr_wrap_options options = {.read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY,
                                .release = delete_theirs_versioned,
                                .owner = managed};
    return borrow(ctx, &managed->dl_tensor, options);
}
#else
static void *lacking(dlr_context *ctx, const char *name, const void *unused) {
    (void)unused;
#ifdef DLR_HAS_DLPACK
    const char *cause = "a DLPack header from before 1.0; use the legacy struct, or build with conda-forge's dlpack";
#else
    const char *cause = "no DLPack header; install it (Debian: libdlpack-dev; conda-forge: dlpack) and build again";
#endif
    return dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "%s: this build had %s", name, cause);
}

struct DLManagedTensorVersioned *dlr_to_dlpack_versioned(dlr_context *ctx, dlr_tensor *x) {
    return lacking(ctx, "to_dlpack", x);
}

dlr_tensor *dlr_from_dlpack_versioned(dlr_context *ctx, struct DLManagedTensorVersioned *managed) {
    return lacking(ctx, "from_dlpack", managed);
}
#endif

#ifndef DLR_HAS_DLPACK
struct DLManagedTensor *dlr_to_dlpack(dlr_context *ctx, dlr_tensor *x) {
    return lacking(ctx, "to_dlpack", x);
}

dlr_tensor *dlr_from_dlpack(dlr_context *ctx, struct DLManagedTensor *managed) {
    return lacking(ctx, "from_dlpack", managed);
}
#endif
