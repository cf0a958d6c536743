/* Devices, and how they compute. Part of dlrun.h.
 *
 * A device is named "cpu", "cuda:N", "cuda" (the current GPU) or "auto" (that GPU if it can be used, else the CPU). A
 * GPU is opened when it is first named. An op runs where its tensors are, and they must all be on one device; only
 * numbers, and in element-wise ops CPU tensors without dimensions, may join those of a GPU.
 *
 * Calls return before a GPU has done their work. Bad data that a kernel meets there, such as an index out of range, is
 * therefore reported by the next call that reads a value or by dlr_synchronize(), under the name of the op at fault.
 * Results computed in between mean nothing, and optimisers leave their parameters alone during that time. */
#ifndef DLRUN_DEVICES_H
#define DLRUN_DEVICES_H

/* Where new tensors are made; at first the CPU. "auto" is settled when the device is first needed. */
DLR_API dlr_status dlr_set_default_device(dlr_context *ctx, const char *device);
/* "cpu" or "cuda:N"; NULL on failure. */
DLR_API const char *dlr_default_device(dlr_context *ctx);
/* Opens the device, and returns its name as dlr_device_of() spells it; NULL on failure. */
DLR_API const char *dlr_open_device(dlr_context *ctx, const char *device);

/* The GPUs that this process sees. It is 0, and no error, without a driver or the CUDA plug-in. */
DLR_API int dlr_cuda_device_count(dlr_context *ctx);
/* The GPU that "cuda" and "auto" stand for; at first 0. */
DLR_API dlr_status dlr_set_cuda_device(dlr_context *ctx, int index);
DLR_API int dlr_cuda_device(dlr_context *ctx);

/* `x` itself if it is on `device`, and else a copy there, in the same memory order. Gradients flow back through it.
 * dlr_copy_() also copies between devices. */
DLR_API dlr_tensor *dlr_to_device(dlr_context *ctx, dlr_tensor *x, const char *device);

/* What a device is. */
typedef struct dlr_device_info {
    size_t size;
    char name[256];   /* the GPU's model, or the CPU path */
    uint8_t uuid[16]; /* tells GPUs apart across processes; zeros for the CPU */
    int major, minor; /* compute capability */
    int processors;   /* multiprocessors, or threads */
    size_t total_bytes, free_bytes;
    int driver_version, runtime_version; /* as CUDA counts them: 13000 is 13.0 */
} dlr_device_info;

/* Fills in `info`, whose `size` the caller sets. */
DLR_API dlr_status dlr_get_device_info(dlr_context *ctx, const char *device, dlr_device_info *info);
/* As dlr_get_stats(), for the named device. */
DLR_API dlr_status dlr_get_device_stats(dlr_context *ctx, const char *device, dlr_stats *stats);
/* Hands the cached memory of every device back to the system. */
DLR_API void dlr_empty_cache(dlr_context *ctx);

/* Runs each kernel family on `device` and on the CPU. A mismatch is DLR_ERROR_DEVICE and names the kernel. Opening a
 * GPU does this by itself the first time that a build meets its model and driver. */
DLR_API dlr_status dlr_check_device(dlr_context *ctx, const char *device);

/* These three start off. Each returns the earlier setting. */

/* Lets float32 products and convolutions on a GPU round their factors to TF32. */
DLR_API bool dlr_set_tf32(dlr_context *ctx, bool allowed);
/* Makes a GPU's results repeat bit for bit, as the CPU's always do. */
DLR_API bool dlr_set_deterministic(dlr_context *ctx, bool deterministic);
/* Mixed precision: products and convolutions take their float32 operands as bfloat16 and give bfloat16, while losses
 * and softmax work in float32. Parameters and their gradients keep their type. */
DLR_API bool dlr_set_autocast(dlr_context *ctx, bool enabled);

/* The three settings above, as they are now. */
DLR_API bool dlr_tf32(const dlr_context *ctx);
DLR_API bool dlr_deterministic(const dlr_context *ctx);
DLR_API bool dlr_autocast(const dlr_context *ctx);

#endif
