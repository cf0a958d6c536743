/* Sharing tensors with other libraries through DLPack, without a copy. Part of dlrun.h.
 *
 * The structs are those of <dlpack/dlpack.h>. A build that did not find that header answers these calls with
 * DLR_ERROR_UNSUPPORTED, and one that found a version before 1.0 the versioned ones. Autograd notices no write by the
 * other side. Only the CPU and CUDA are served, and no streams are exchanged: exporting waits for the GPU, and the
 * other side must finish its work on the memory before handing it over or back. */
#ifndef DLRUN_DLPACK_H
#define DLRUN_DLPACK_H

struct DLManagedTensor;
struct DLManagedTensorVersioned;

/* Lends the memory of `x` until the result's deleter is called: once, on any thread, before or after
 * dlr_context_free(). The memory is reused from the next end of a scope. Only the versioned struct can describe
 * read-only memory. */
DLR_API struct DLManagedTensor *dlr_to_dlpack(dlr_context *ctx, dlr_tensor *x);
DLR_API struct DLManagedTensorVersioned *dlr_to_dlpack_versioned(dlr_context *ctx, dlr_tensor *x);

/* A tensor on the memory of `managed`, as from dlr_wrap(). Its deleter is called when nothing uses that any more.
 * After a failure, as for negative strides or a type that dlrun lacks, `managed` is still the caller's. */
DLR_API dlr_tensor *dlr_from_dlpack(dlr_context *ctx, struct DLManagedTensor *managed);
DLR_API dlr_tensor *dlr_from_dlpack_versioned(dlr_context *ctx, struct DLManagedTensorVersioned *managed);

#endif
