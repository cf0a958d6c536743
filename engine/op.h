/* What an op is made of. An op is a function that checks its arguments, makes its outputs (the shape rule) and calls
 * dlr_apply() with a dlr_op, which names the kernel and the gradient. Ops know nothing about devices and never touch
 * values, since inside a planned step there are none yet. An op may also be a plain composition of other ops. */
#ifndef DLR_OP_H
#define DLR_OP_H

#include "tensor.h"

/* One use of an op. Unused entries are NULL or 0. */
typedef struct dlr_call {
    dlr_tensor *in[DLR_MAX_INPUTS];
    dlr_tensor *out[DLR_MAX_OUTPUTS]; /* out[0] is the result, and the only one that gradients flow through */
    int64_t attr[DLR_MAX_ATTRS];      /* part of a plan's identity */
    double num[DLR_MAX_NUMS];         /* data of a plan: rates, scales and whatever else may change every step */
} dlr_call;

/* Operands by number: the inputs, then the outputs. */
static inline dlr_tensor *dlr_operand(const dlr_call *call, int k) {
    return k < DLR_MAX_INPUTS ? call->in[k] : call->out[k - DLR_MAX_INPUTS];
}

#define DLR_SAVE_IN(k) (1u << (k))
#define DLR_SAVE_OUT(k) (1u << (DLR_MAX_INPUTS + (k)))

typedef struct dlr_op {
    const char *name;
    dlr_kernel kernel; /* DLR_KERNEL_NONE if the op only needs a place in the graph */
    unsigned saves;    /* the operands that grad() reads */
    bool view;         /* only shows its input in another way; such a node outlasts a backward pass */
    bool random;       /* takes the next draw from the generator */
    bool collective;   /* grad() meets other ranks, so it runs even if `dy` is zero; the result is like input 0 */
    /* grad() also works under create_graph. Tracking is then on, a saved floating-point in[k] stands in the graph where
     * input k did, and out[0] where the result did; so it must use tracked ops alone, and no other saved value that
     * depends on the inputs. Without this, a second derivative is an error. */
    bool higher_order;
    /* Sets dx[k] for each input k with dlr_needs_grad(), using other ops; tracking is off. dx[k] may have any type and
     * any shape that broadcasts with the input's: the engine sums, expands, converts and moves it. It may be `dy`
     * itself, or NULL for zero. `dy` has the result's shape and type but any strides, 0 included, and must not be
     * written to. */
    void (*grad)(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);
    /* In place of grad(), for an op that shows a part of its one input: the same part of `whole`, a tensor shaped like
     * that input. The engine adds `dy` to it, so that n slices of a tensor cost one pass over it and not n. */
    dlr_tensor *(*part)(dlr_context *ctx, const dlr_node *node, const dlr_tensor *dy, dlr_tensor *whole);
} dlr_op;

/* Where an input's gradient goes, and what that input looked like. An absent input has ndim 0. */
typedef struct dlr_edge {
    dlr_node *node;
    dlr_tensor *leaf;
    struct dlr_device *device;
    dlr_dtype dtype;
    int ndim;
    int64_t shape[DLR_MAX_DIMS];
    int64_t stride[DLR_MAX_DIMS];
} dlr_edge;

/* What the innermost backward pass that reaches a node does with it. */
typedef struct dlr_role {
    uint8_t level;  /* of that pass; 0 if there is none */
    bool selective; /* the pass is after some tensors' gradients only */
    bool runs;      /* it passes the gradient on */
    bool captured;  /* its sum is a result of the pass */
    bool shared;    /* an outer pass reaches it too */
} dlr_role;

struct dlr_node {
    const dlr_op *op;
    dlr_call saved; /* attr and num as given; of in and out, only those in op->saves */
    int count;      /* of edges */
    uint32_t layer; /* for a profile */

    uint64_t versions[DLR_MAX_OPERANDS];
    int64_t refs;
    uint64_t sequence; /* above that of its inputs' nodes */
    bool freed;
    dlr_role role;
    dlr_tensor *sum; /* during a backward pass: the gradient of its result so far */
    dlr_node *next;

    struct dlr_callback *hooks;
    dlr_tensor *retainer;      /* its result, which it does not keep alive, if that retains its gradient */
    struct dlr_custom *custom; /* of a user's op */
    struct dlr_site *site;     /* where it was made, if anomalies were being detected */

    dlr_edge edge[];
};

/* The node that takes the gradient of input `k` in the running pass, or NULL. */
static inline dlr_node *dlr_receiver(const dlr_node *node, int k) {
    dlr_node *receiver = node->edge[k].leaf ? node->edge[k].leaf->collector : node->edge[k].node;
    return receiver && receiver != node && receiver->role.level == node->role.level ? receiver : NULL;
}

static inline bool dlr_needs_grad(const dlr_node *node, int k) {
    if (k >= node->count) return false;
    if (!node->role.selective) return node->edge[k].node || node->edge[k].leaf;
    const dlr_node *receiver = dlr_receiver(node, k);
    return receiver && (receiver->role.runs || receiver->role.captured);
}

/* Runs or records the kernel, then adds a node to the graph if the op has a gradient and an input requires one. Returns
 * out[0], or NULL on any pending error, so failed allocations need no check before it. An instruction whose outputs are
 * all empty is dropped; an empty input with a non-empty output does reach the kernel. Outputs are new tensors or have
 * passed dlr_check_writable(), and share no memory with the inputs unless the kernel's contract allows it. */
dlr_tensor *dlr_apply(dlr_context *ctx, const dlr_op *op, const dlr_call *call);
/* Only adds the node, for an op with any number of inputs whose result `y` was computed with tracking off. `call`
 * supplies attr, num and the tensors to save. Returns `y` or NULL. */
dlr_tensor *dlr_track(dlr_context *ctx, const dlr_op *op, const dlr_call *call, dlr_tensor *y,
                      dlr_tensor *const *inputs, int count);
/* Whether an op on `x`, which may be NULL, would enter the graph. */
bool dlr_is_tracked(const dlr_context *ctx, const dlr_tensor *x);

/* Checks. Each returns false after leaving an error that blames `name`, and on a pending error. */

DLR_API bool dlr_check_given(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int count);
/* The first line of every op: `if (!DLR_GIVEN(ctx, "add", a, b)) return NULL;`. It refuses NULL and tensors on two
 * devices, and makes theirs the device of the op's new tensors. */
#define DLR_GIVEN(ctx, name, ...) \
    dlr_check_given(ctx, name, (dlr_tensor *const[]){__VA_ARGS__}, \
                    (int)(sizeof((dlr_tensor *const[]){__VA_ARGS__}) / sizeof(dlr_tensor *)))
/* At most DLR_MAX_DIMS sizes, none negative, whose product cannot overflow. */
bool dlr_check_shape(dlr_context *ctx, const char *name, const int64_t *shape, int ndim);
/* Wraps a negative `dim` and checks it against `ndim`; a scalar counts as having one dimension. */
bool dlr_check_dim(dlr_context *ctx, const char *name, int64_t dim, int ndim, int *wrapped);
/* The same for a list without repeats, as a bit mask. An empty list means all. */
bool dlr_check_dims(dlr_context *ctx, const char *name, const int64_t *dims, int count, int ndim, unsigned *mask);
/* `role` is the argument's name in the message, such as "input" or "weight". */
bool dlr_check_float(dlr_context *ctx, const char *name, const char *role, const dlr_tensor *x);
bool dlr_check_dtype(dlr_context *ctx, const char *name, dlr_dtype dtype);
/* Refuses results of reshape, repeated elements and, while tracking, leaves that require a gradient. A kernel may write
 * straight to `x` only if dlr_is_tracked() is false for it and for its sources; otherwise compute the result out of
 * place (from a clone, if `x` is saved) and dlr_copy_() it. */
DLR_API bool dlr_check_writable(dlr_context *ctx, const char *name, const dlr_tensor *x);
/* Copies a caller's option struct, which may be NULL or from an older release, over the defaults in `options`. */
DLR_API bool dlr_check_options(dlr_context *ctx, const char *name, void *options, size_t size, const void *given);

/* Helpers for ops and their gradients. They return NULL on a pending error. */

/* The shape that `count` tensors broadcast to; NULL entries are skipped. */
bool dlr_broadcast_shape(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int count, int64_t *shape,
                         int *ndim);
/* PyTorch's promotion, in which numbers and scalars count for less than other tensors; NULL entries are skipped. */
dlr_dtype dlr_result_type(dlr_tensor *const *tensors, int count);
/* `x` itself if its channels (dimension 1) are already last and dense, else such a copy. Tracked. */
dlr_tensor *dlr_channels_last(dlr_context *ctx, dlr_tensor *x);
/* A new tensor with the shape, type and memory order that input `k` had; without values, or zero. */
dlr_tensor *dlr_new_for_input(dlr_context *ctx, const dlr_node *node, int k);
dlr_tensor *dlr_zeros_for_input(dlr_context *ctx, const dlr_node *node, int k);
/* `x`, or a copy if a kernel that writes `target` element by element would change it before reading it. */
dlr_tensor *dlr_apart_from(dlr_context *ctx, dlr_tensor *x, const dlr_tensor *target);
/* The gradient of an op that only copies, converts, broadcasts or sums its one input. */
void dlr_identity_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);
/* As dlr_full(), on the op's device instead of the default one. */
dlr_tensor *dlr_new_full(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, double value);
/* x * factor. */
dlr_tensor *dlr_scale(dlr_context *ctx, dlr_tensor *x, double factor);

static inline bool dlr_failed(const dlr_context *ctx) { return dlr_error_status(ctx) != DLR_OK; }

#endif
