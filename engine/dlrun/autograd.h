/* Gradients of chosen tensors and of gradients, ops with a gradient of their own, hooks and the search for NaN. Part of
 * dlrun.h. */
#ifndef DLRUN_AUTOGRAD_H
#define DLRUN_AUTOGRAD_H

/* ---- Any backward pass ---- */

/* What dlr_differentiate() starts from, and where its gradients go. */
typedef struct dlr_derivative {
    size_t size;
    dlr_tensor *const *roots;          /* the sum of their gradients is taken */
    dlr_tensor *const *root_gradients; /* shaped like the roots; it, or an entry, may be NULL for one element */
    dlr_tensor *const *inputs;         /* with none, every leaf collects its gradient, as in dlr_backward() */
    dlr_tensor **gradients;            /* receives one for each input, or NULL if no root depends on it */
    int root_count, input_count;
    bool retain_graph;
    bool create_graph; /* the gradients enter the graph, which is of use only with `retain_graph` */
} dlr_derivative;

/* A backward pass; it fails and is suspended as dlr_backward() is, and `gradients` must outlast that. With inputs, it
 * does only the work that they need, changes no dlr_grad() and averages over no ranks.
 * A later pass that needs the second derivative of an op that has none is DLR_ERROR_UNSUPPORTED. A leaf's dlr_grad()
 * that is in the graph keeps the leaf alive until it is cleared. */
DLR_API dlr_status dlr_differentiate(dlr_context *ctx, const dlr_derivative *derivative);

/* ---- Ops and hooks of your own ---- */

/* What a backward pass asks of an op or a hook. A hook has one result and one input, both its tensor. */
typedef struct dlr_gradient_call {
    void *data;
    int result_count, input_count, saved_count;
    bool tracked;                        /* tracking is on, for the sake of create_graph */
    dlr_tensor *const *result_gradients; /* zeros if none arrived; NULL for a result that has no gradient */
    dlr_tensor *const *saved;
    const bool *needed;           /* for each input */
    dlr_tensor **input_gradients; /* to be set. NULL, as they start, is zero; from a hook it is no change */
} dlr_gradient_call;

/* Runs in a scope of its own, and returns NULL or what went wrong; an error on the context counts too. It may run other
 * backward passes, nested up to 50 deep. If it runs out of memory, dlr_backward_resume() calls it again. */
typedef const char *(*dlr_gradient_function)(dlr_context *ctx, const dlr_gradient_call *call);

/* One use of an op. Any entry of the three lists may be NULL. */
typedef struct dlr_custom_op {
    size_t size;
    const char *name; /* for messages; it is copied */
    dlr_tensor *const *inputs;
    dlr_tensor *const *results; /* computed in any way */
    dlr_tensor *const *saved;   /* for the gradient; changing one in place is an error when that is taken */
    int input_count, result_count, saved_count;
    dlr_gradient_function gradient;
    void *data;
    void (*release)(void *data); /* may be NULL; of the library it may call only dlr_release() */
    /* The gradient is made of ops, on saved inputs and results alone, and so has a gradient in turn; but not
     * if it runs a pass without create_graph. */
    bool higher_order;
} dlr_custom_op;

/* Enters an op in the graph, if tracking is on and an input requires a gradient. `tracked` receives the tensors to use
 * in place of the results. Unless this fails, release() is called once, when the graph no longer needs the gradient. */
DLR_API dlr_status dlr_track_op(dlr_context *ctx, const dlr_custom_op *op, dlr_tensor **tracked);

/* Has each backward pass show the gradient of `x` to `hook`, which may replace it; hooks run oldest first. It lasts as
 * long as a leaf, or the graph behind any other tensor. `release` is as in dlr_custom_op. Returns the hook's number, or
 * 0 on failure. */
DLR_API int64_t dlr_register_hook(dlr_context *ctx, dlr_tensor *x, dlr_gradient_function hook, void *data,
                                  void (*release)(void *data));
/* Does nothing if that hook is gone. */
DLR_API void dlr_remove_hook(dlr_context *ctx, int64_t number);
/* Has `x` collect its gradient, after its hooks, as a leaf does. */
DLR_API dlr_status dlr_retain_grad(dlr_context *ctx, dlr_tensor *x);
DLR_API bool dlr_retains_grad(const dlr_tensor *x);

/* ---- Finding a NaN ---- */

/* While this is on, DLR_ERROR_STATE names the first op that makes a NaN, that carries one into the graph or whose
 * gradient has one. Each op is run and read at once. It starts off; returns the earlier setting. */
DLR_API bool dlr_set_detect_anomaly(dlr_context *ctx, bool enabled);
DLR_API bool dlr_detects_anomaly(const dlr_context *ctx);

#endif
