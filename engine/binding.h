/* What the io library and the language bindings need beyond dlrun.h. Exported, but not stable. */
#ifndef DLR_BINDING_H
#define DLR_BINDING_H

#include "dlrun/dlrun.h"

/* Leaves an error on the context, unless one is there already. Returns NULL, for `return dlr_fail(...)`. */
DLR_API void *dlr_fail(dlr_context *ctx, dlr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Hands a message to the context's sink, if it has one. */
DLR_API void dlr_write_log(dlr_context *ctx, dlr_log_level level, const char *message);

/* calloc() and free() on the context's allocator, or the C library's if `ctx` is NULL. The first leaves no error. A
 * block may outlive the context. */
DLR_API void *dlr_allocate(dlr_context *ctx, size_t count, size_t size);
DLR_API void dlr_free(void *block);
/* strdup() likewise. */
DLR_API char *dlr_copy_text(dlr_context *ctx, const char *text);

/* A shape as "[2, 3]". As a call's argument, dlr_shape_text(x).text lives long enough. */
typedef struct dlr_text {
    char text[192];
} dlr_text;
DLR_API dlr_text dlr_sizes_text(const int64_t *sizes, int count);
DLR_API dlr_text dlr_shape_text(const dlr_tensor *x);

/* Makes `x` live at least until the current scope ends. Returns `x`, or NULL if there is no memory. */
DLR_API dlr_tensor *dlr_hold(dlr_context *ctx, dlr_tensor *x);
/* Ends the current scope, but hands `x` (which may be NULL) to the enclosing one. Returns `x`. */
DLR_API dlr_tensor *dlr_scope_return(dlr_context *ctx, dlr_tensor *x);

/* For garbage collectors. The first is dlr_release() of many tensors that are no longer in cache. Outside scopes, the
 * second releases every tensor that nobody kept, unless `spare_held`; it returns the bytes then in use, which tell the
 * collector when to run. */
DLR_API void dlr_release_all(dlr_context *ctx, dlr_tensor *const *tensors, size_t count);
DLR_API double dlr_sweep(dlr_context *ctx, bool spare_held);
/* For a guest on a host's context: "outside scopes" then means directly inside the scope at `depth`, and nothing older
 * is swept. It starts as 0. Returns the earlier setting. */
DLR_API size_t dlr_set_sweep_depth(dlr_context *ctx, size_t depth);
DLR_API size_t dlr_scope_depth(const dlr_context *ctx);

/* As dlr_empty(), on the CPU whatever the default device. */
DLR_API dlr_tensor *dlr_empty_on_host(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim);

/* As dlr_data(), for a caller that only reads, or fills a tensor that no op has seen. Plans go on trusting `x`. */
DLR_API void *dlr_borrow_data(dlr_context *ctx, dlr_tensor *x);

/* Starts the device's bytes_peak again from what is in use. */
DLR_API dlr_status dlr_reset_peak(dlr_context *ctx, const char *device);

/* Runs what a step has recorded so far, without waiting for a GPU. */
DLR_API dlr_status dlr_flush(dlr_context *ctx);

/* Makes the current GPU that of a host's `local_rank`-th rank: they take the visible ones in turn. Opens nothing. */
DLR_API void dlr_set_local_rank(dlr_context *ctx, int local_rank);
/* The default device's name, or "auto" while that is not settled. */
DLR_API const char *dlr_default_device_request(const dlr_context *ctx);
/* Why no GPU can be used, with the remedy; NULL if one can. `expected` is set to whether this host has a GPU driver. */
DLR_API const char *dlr_cuda_problem(dlr_context *ctx, bool *expected);
/* The versions of the libraries that a device uses, as a line of text; NULL on failure, such as a missing cuDNN. It
 * lives until the next call. */
DLR_API const char *dlr_device_libraries(dlr_context *ctx, const char *device);

/* dlr_copy_(), with errors that blame `name`. */
DLR_API dlr_tensor *dlr_assign(dlr_context *ctx, const char *name, dlr_tensor *x, dlr_tensor *source);
/* As dlr_number(), for true and false: beside a bool tensor the result stays bool. */
DLR_API dlr_tensor *dlr_boolean(dlr_context *ctx, bool value);

/* The element-wise functions of engine/kernels/functions.h by name, for binding them in bulk; -1 if there is none. */
DLR_API int dlr_function_find(const char *name);
/* Operands that the function does not take are NULL. The second form writes the result to `a`. */
DLR_API dlr_tensor *dlr_pointwise(dlr_context *ctx, int function, dlr_tensor *a, dlr_tensor *b, dlr_tensor *c);
DLR_API dlr_tensor *dlr_pointwise_(dlr_context *ctx, int function, dlr_tensor *a, dlr_tensor *b, dlr_tensor *c);

/* dlr_read() as `count` doubles, with every NaN made the plain one: LuaJIT takes some others for its own objects. */
DLR_API dlr_status dlr_read_numbers(dlr_context *ctx, dlr_tensor *x, double *values, size_t count);

/* A clock that never goes back. */
DLR_API double dlr_seconds(void);

/* For an object that swaps one leaf for another: each takes the other's hooks, and its place among the replicas. */
DLR_API void dlr_exchange_roles(dlr_tensor *a, dlr_tensor *b);

/* The name of the op that made `x`, or NULL for a leaf. */
DLR_API const char *dlr_grad_op_name(const dlr_tensor *x);
/* A number that changes whenever the memory behind `x` is written to. */
DLR_API double dlr_write_count(const dlr_tensor *x);

/* Gradients and hooks in another language. The library never calls those: it is given this function in their place,
 * with a `data` that is not NULL, and a pass from dlr_backward_begin() returns when it needs one. */
DLR_API const char *dlr_ask_binding(dlr_context *ctx, const dlr_gradient_call *call);
/* dlr_differentiate(), weighted as by dlr_backward_counted() unless `count` is NULL. */
DLR_API dlr_status dlr_backward_begin(dlr_context *ctx, const dlr_derivative *derivative, const double *count);
/* The call that the innermost pass waits for, or NULL. Fill it in, and call dlr_backward_answer() while the answers are
 * alive; then resume the pass. */
DLR_API const dlr_gradient_call *dlr_backward_request(const dlr_context *ctx);
DLR_API void dlr_backward_answer(dlr_context *ctx);
/* The number of passes that are under way; and giving up those past that number, waiting or not. */
DLR_API int dlr_backward_level(const dlr_context *ctx);
DLR_API void dlr_backward_unwind(dlr_context *ctx, int level);
/* The `data` of one such function that the graph no longer needs, or NULL. */
DLR_API void *dlr_next_retired(dlr_context *ctx);
/* For the Lua binding's `data`: a whole number that is new in this process, as a graph can outlive an interpreter. */
DLR_API double dlr_new_callback_number(void);
/* For a change to the cohorts: cancels a suspended pass, and refuses to go on inside a user's gradient or hook. */
DLR_API bool dlr_check_no_pass(dlr_context *ctx, const char *name);

/* While anomalies are detected: whether nodes were made since the last were given a site; and giving them one, such as
 * "train.lua:12", for a message about their gradients. */
DLR_API bool dlr_site_wanted(const dlr_context *ctx);
DLR_API void dlr_name_site(dlr_context *ctx, const char *text);

#endif
