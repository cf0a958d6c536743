/* Contexts, tensors, scopes, gradients and planned steps. Part of dlrun.h. */
#ifndef DLRUN_CORE_H
#define DLRUN_CORE_H

/* "float32" and so on, or NULL for a value that is no type. */
DLR_API const char *dlr_dtype_name(dlr_dtype dtype);
/* Bytes of one element, or 0 for a value that is no type. */
DLR_API size_t dlr_dtype_size(dlr_dtype dtype);
/* The release, as "major.minor.patch". */
DLR_API const char *dlr_version(void);

/* ---- Contexts ---- */

/* Where a context gets the host memory for its tensors, plans, graph and all else that it holds. allocate() returns
 * `bytes` (never 0) at a multiple of `alignment`, which is 16 or 64, or NULL. Both functions are
 * called only within calls of the library, on the caller's thread, and must not call it in turn. */
typedef struct dlr_allocator {
    void *(*allocate)(void *user, size_t bytes, size_t alignment);
    void (*release)(void *user, void *block);
    void *user;
} dlr_allocator;

/* In every option struct, set `size` to its sizeof; fields past that size take their defaults. */
typedef struct dlr_context_options {
    size_t size;
    int threads;         /* 0: $DLR_THREADS, else what the affinity mask and the cgroup allow */
    const char *isa;     /* "portable", "avx2", "avx512" or "reference"; NULL: $DLR_ISA, else the best there is */
    size_t memory_limit; /* bytes for tensors; 0: $DLR_MEMORY_LIMIT, else the machine's or the cgroup's memory */
    const dlr_allocator *allocator; /* is copied, and needs both functions; NULL: the C library's */
} dlr_context_options;

/* Returns NULL only if there is no memory for the context itself. A bad option or environment variable gives a
 * context with default settings and an error. `options` may be NULL. */
DLR_API dlr_context *dlr_context_new(const dlr_context_options *options);
/* Ends all scopes and frees the context. Release kept tensors first. */
DLR_API void dlr_context_free(dlr_context *ctx);

/* The first error since the last dlr_clear_error(), as "op: cause", or NULL if there is none. */
DLR_API const char *dlr_error(const dlr_context *ctx);
DLR_API dlr_status dlr_error_status(const dlr_context *ctx);
DLR_API void dlr_clear_error(dlr_context *ctx);

/* How much a remark matters. */
typedef enum dlr_log_level { DLR_LOG_DEBUG = 0, DLR_LOG_INFO, DLR_LOG_WARNING } dlr_log_level;
/* Receives a message without a final newline. It must not use the context. */
typedef void (*dlr_log_sink)(void *user, dlr_log_level level, const char *message);
/* Where remarks go that are no errors: the device that "auto" took, and what a hosted script prints. Without a sink,
 * as at first, they are dropped. */
DLR_API void dlr_set_log_sink(dlr_context *ctx, dlr_log_sink sink, void *user);

/* The CPU back end's threads, from 1 to 1024. Workers start when a kernel first needs them. */
DLR_API dlr_status dlr_set_threads(dlr_context *ctx, int threads);
DLR_API int dlr_threads(const dlr_context *ctx);
/* The CPU path in use, spelled as in dlr_context_options. */
DLR_API const char *dlr_isa(const dlr_context *ctx);
/* Whether the CPU may run float32 convolutions by Winograd's algorithm, which is faster and rounds more; see
 * docs/winograd.md. It starts on, unless $DLR_WINOGRAD is 0. The setter returns the earlier setting. */
DLR_API bool dlr_set_winograd(dlr_context *ctx, bool allowed);
DLR_API bool dlr_winograd(const dlr_context *ctx);
/* Whether this build and this processor can run the named CPU path. */
DLR_API bool dlr_isa_available(const char *isa);

/* Memory in use now, and counts since the context was made. */
typedef struct dlr_stats {
    size_t size;
    size_t bytes_in_use; /* by live tensors, and the plans' arena and constants */
    size_t bytes_cached; /* freed, and held for reuse */
    size_t bytes_peak;   /* the most that bytes_in_use has been */
    size_t bytes_limit;
    uint64_t system_allocations; /* requests that the cache could not serve */
    uint64_t kernels_run;
    uint64_t plans_built;
    uint64_t plans_replayed;
    uint64_t graphs_captured; /* CUDA graphs */
    uint64_t graphs_launched;
    uint64_t waits;        /* times that the host has waited for the device */
    size_t bytes_constant; /* what plans keep of weights that do not change, such as packed copies */
} dlr_stats;

/* The default device's memory and graphs, and the context's kernels and plans. See also dlr_get_device_stats(). */
DLR_API void dlr_get_stats(const dlr_context *ctx, dlr_stats *stats);

/* ---- Scopes ---- */

/* Scopes nest. Tensors made outside any scope live until the context is freed. These four calls work while an error is
 * pending; dlr_scope_begin() fails only for want of memory, and then must not be paired with dlr_scope_end(). */
DLR_API dlr_status dlr_scope_begin(dlr_context *ctx);
DLR_API void dlr_scope_end(dlr_context *ctx);
/* Lets `x` outlive its scope, until a matching dlr_release(). Returns `x`. Both accept NULL. */
DLR_API dlr_tensor *dlr_keep(dlr_context *ctx, dlr_tensor *x);
DLR_API void dlr_release(dlr_context *ctx, dlr_tensor *x);

/* ---- Making and reading tensors ---- */

/* These make their tensors on the default device; see dlrun/devices.h. */

/* A row-major tensor whose values are not set. */
DLR_API dlr_tensor *dlr_empty(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim);
DLR_API dlr_tensor *dlr_zeros(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim);
DLR_API dlr_tensor *dlr_full(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, double value);
/* Has the shape and the memory order of `like`. */
DLR_API dlr_tensor *dlr_full_like(dlr_context *ctx, dlr_tensor *like, dlr_dtype dtype, double value);
/* Copies row-major `data` of type `dtype`. */
DLR_API dlr_tensor *dlr_from_data(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, const void *data);

/* How dlr_wrap() takes the host's memory. */
typedef struct dlr_wrap_options {
    size_t size;
    const int64_t *strides; /* in elements, none negative; NULL: row-major */
    const char *device;     /* where the memory is; NULL: "cpu" */
    bool read_only;         /* writing in place is an error, and dlr_set_requires_grad() takes a copy */
    bool stable;            /* only ops will change the values, so planned steps may keep packed copies of them */
    /* Unless it is NULL, this is called once when no tensor, pending step or GPU uses the memory any more. That is
     * within a call of the library, which it may enter only through dlr_release(). */
    void (*release)(void *owner);
    void *owner;
} dlr_wrap_options;

/* A tensor on the caller's memory, whatever the default device. `data` is its first element and is aligned to the
 * element's size. Ops read and write it when they run: in a planned step at its end. Autograd does not notice the
 * caller's own writes, and nothing notices that two wraps overlap, so wrap memory once and take views.
 * `options` may be NULL. A call that fails does not call release(). */
DLR_API dlr_tensor *dlr_wrap(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, void *data,
                             const dlr_wrap_options *options);

/* A plain number as an operand of element-wise ops. It adopts the other operand's type, as Python's numbers do in
 * PyTorch; a whole number counts as an integer. In a planned step it is data, so a new value needs no new plan. */
DLR_API dlr_tensor *dlr_number(dlr_context *ctx, double value);

/* These accept no NULL. The arrays have dlr_ndim() entries and live as long as the tensor; strides count elements. */
DLR_API dlr_dtype dlr_dtype_of(const dlr_tensor *x);
DLR_API int dlr_ndim(const dlr_tensor *x);
DLR_API const int64_t *dlr_shape(const dlr_tensor *x);
DLR_API const int64_t *dlr_strides(const dlr_tensor *x);
DLR_API int64_t dlr_numel(const dlr_tensor *x);
DLR_API bool dlr_is_contiguous(const dlr_tensor *x);
/* "cpu", "cuda:0" and so on. */
DLR_API const char *dlr_device_of(const dlr_tensor *x);

/* Reading a value inside a planned step first runs what is pending. */

/* The value of a tensor with one element; NaN on failure. */
DLR_API double dlr_item(dlr_context *ctx, dlr_tensor *x);
/* Copies the values in row-major order, converted to `dtype`, into `data`, which has room for `bytes`. */
DLR_API dlr_status dlr_read(dlr_context *ctx, dlr_tensor *x, dlr_dtype dtype, void *data, size_t bytes);
/* The address of a CPU tensor's first element; see dlr_strides(). Use it before the next op. Writing through it is
 * meant for filling a new tensor: autograd does not notice, and planned steps keep nothing that they make of `x`. */
DLR_API void *dlr_data(dlr_context *ctx, dlr_tensor *x);

/* ---- Gradients ---- */

/* Turns gradient tracking on or off for the ops that follow, and returns the earlier setting. It starts on. */
DLR_API bool dlr_set_grad_enabled(dlr_context *ctx, bool enabled);
DLR_API bool dlr_grad_enabled(const dlr_context *ctx);
/* Marks a floating-point leaf as a parameter, or freezes it. */
DLR_API dlr_status dlr_set_requires_grad(dlr_context *ctx, dlr_tensor *x, bool requires_grad);
DLR_API bool dlr_requires_grad(const dlr_tensor *x);
/* Whether `x` was made without a tracked op. Only leaves collect gradients, but see dlr_retain_grad(). */
DLR_API bool dlr_is_leaf(const dlr_tensor *x);
/* The gradient that `x` has collected, or NULL, with no error, if it has none. It has the memory order of `x`. */
DLR_API dlr_tensor *dlr_grad(dlr_context *ctx, dlr_tensor *x);
/* Replaces the gradient by `grad`, which has the shape and type of `x`. Its memory is shared if it is writable and laid
 * out like `x`, and else copied. NULL clears it. */
DLR_API dlr_status dlr_set_grad(dlr_context *ctx, dlr_tensor *x, dlr_tensor *grad);
/* Adds the gradient of `root` to every leaf that requires one. `gradient` has the shape of `root`, and may be NULL if
 * that has one element. The graph is freed as it is used, unless `retain_graph`. A freed graph, or a saved tensor that
 * was changed in place, is DLR_ERROR_STATE, and then no gradient has changed.
 * DLR_ERROR_MEMORY suspends the pass: free memory, clear the error and call dlr_backward_resume(), or give it up with
 * dlr_backward_cancel(), which a new pass also does. */
DLR_API dlr_status dlr_backward(dlr_context *ctx, dlr_tensor *root, dlr_tensor *gradient, bool retain_graph);
DLR_API dlr_status dlr_backward_resume(dlr_context *ctx);
DLR_API void dlr_backward_cancel(dlr_context *ctx);
DLR_API bool dlr_backward_suspended(const dlr_context *ctx);

/* ---- Planned steps ---- */

/* Between these calls ops are checked and recorded, but not run. A step is also a scope. At its end the recording runs
 * as a plan, which is cached: tensors that nobody kept share one arena, unused ones are never computed, and
 * neighbouring kernels fuse. A step inside a step is only a scope.
 * dlr_step_end() runs what was recorded even if an error is pending, as eager mode would have. If it returns
 * DLR_ERROR_MEMORY the recording stays pending: dlr_synchronize() tries again and dlr_step_discard() drops it. A
 * tensor that a failed or dropped step did not compute is an error to read. */
DLR_API dlr_status dlr_step_begin(dlr_context *ctx);
DLR_API dlr_status dlr_step_end(dlr_context *ctx);
DLR_API void dlr_step_discard(dlr_context *ctx);
/* Runs what is pending, and waits for every device. */
DLR_API dlr_status dlr_synchronize(dlr_context *ctx);

#endif
