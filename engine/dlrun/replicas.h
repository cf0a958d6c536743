/* Data-parallel training: gradients weighted by samples, and averaged over ranks. Part of dlrun.h. */
#ifndef DLRUN_REPLICAS_H
#define DLRUN_REPLICAS_H

/* ---- Counting samples ---- */

/* dlr_backward() for a `root` that is a mean over `count` samples, or over weights that sum to `count`. Gradients
 * become the mean over the samples of all ranks, and of all such calls since a gradient was last cleared or written to.
 * With a `count` of 0 the root's value is not used, so it may be NaN, and leaves without a gradient get zeros. */
DLR_API dlr_status dlr_backward_counted(dlr_context *ctx, dlr_tensor *root, dlr_tensor *gradient, bool retain_graph,
                                        double count);
/* Gives `count` distinct leaves one tally of samples: a call that reaches any of them counts for all, as it would in
 * one large batch. Other leaves count alone. Those that were replicated no longer are. */
DLR_API dlr_status dlr_count_together(dlr_context *ctx, dlr_tensor *const *parameters, int count);

/* Whether the gradient of `x` is averaged over more than one rank. */
DLR_API bool dlr_is_replicated(const dlr_tensor *x);
/* While this is off, backward passes stay within the process, and the next collective one averages what they have left.
 * Optimisers refuse such a gradient until then. It starts on; returns the earlier setting. */
DLR_API bool dlr_set_gradient_sync(dlr_context *ctx, bool enabled);

/* ---- Replicas ----
 * These calls are in the dlrun_parallel library, and are collective over `group` unless noted. */

/* This rank's copy of a model. */
typedef struct dlr_replica {
    size_t size;
    dlr_tensor *const *tensors; /* distinct: the parameters, then the buffers */
    const char *const *names;   /* for each tensor; may be NULL */
    int parameter_count, buffer_count;
    size_t bucket_bytes; /* how much is reduced at a time; 0: 1 MiB on the CPU and 4 MiB on a GPU */
} dlr_replica;

/* Compares the names, shapes and types with the other ranks', copies rank 0's values and has the parameters count
 * together. From then on, for as long as they live, a backward pass that reaches one of them is collective. It leaves
 * their gradients averaged, taking as zero those that only other ranks reach, and copies rank 0's changed buffers. */
DLR_API dlr_status dlr_replicate(dlr_context *ctx, dlr_group *group, const dlr_replica *replica);
/* Only compares and copies, from `root`. */
DLR_API dlr_status dlr_broadcast_replica(dlr_context *ctx, dlr_group *group, const dlr_replica *replica, int64_t root);
/* While `expected`, a backward pass is collective over `group` even if it reaches none of that group's parameters on
 * this rank. No collective itself. */
DLR_API void dlr_expect_backward(dlr_context *ctx, dlr_group *group, bool expected);

/* dlr_batch_norm() in training, with the statistics of all ranks' batches, which may differ in size or be empty. Its
 * gradient is collective too. */
DLR_API dlr_tensor *dlr_sync_batch_norm(dlr_context *ctx, dlr_group *group, dlr_tensor *x, dlr_tensor *running_mean,
                                        dlr_tensor *running_var, dlr_tensor *weight, dlr_tensor *bias, double momentum,
                                        double eps);

#endif
