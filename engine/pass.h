/* A backward pass, from the inside. It is kept in the context, so that it can stop between any two ops: when memory
 * runs out, or to wait for a user's function, which may start a pass of its own. */
#ifndef DLR_PASS_H
#define DLR_PASS_H

#include "cohort.h"

/* What an outer pass had left in a node that an inner one reaches too. */
typedef struct dlr_borrowed {
    dlr_node *node;
    dlr_tensor *sum;
    dlr_role role;
} dlr_borrowed;

/* An input of dlr_differentiate(), and the node whose sum is its gradient. */
typedef struct dlr_target {
    dlr_tensor *input;
    dlr_node *node;
} dlr_target;

/* A user's function, with the fields of a hook if it is one. */
typedef struct dlr_callback {
    dlr_gradient_function function;
    void *data;
    void (*release)(void *data);
    int64_t refs;

    int64_t number;
    struct dlr_callback **list, *next;  /* the hooks of its tensor or node, oldest first; or the retired callbacks */
    struct dlr_callback *older, *newer; /* all hooks of the context */
} dlr_callback;

/* A call of a user's function. It owns its tensors, but the answers only once `answered`. */
typedef struct dlr_request {
    dlr_gradient_call call;
    dlr_callback *callback;
    const char *name;
    bool answered;
    bool lost_track;       /* the function ran a pass without create_graph, whose results are constants in the graph */
    dlr_tensor *tensors[]; /* the results' gradients, the saved tensors and the answers; then call.needed */
} dlr_request;

typedef struct dlr_pass {
    int level; /* 0 if there is no pass, and else 1 more than the outer one's */
    struct dlr_pass *outer;
    bool retain_graph, create_graph;
    bool for_binding; /* it may return with a request */

    dlr_node **nodes; /* every node that the roots reach, latest first; one above each root comes first */
    size_t count, capacity, root_count;
    dlr_borrowed *borrowed;
    size_t borrowed_count, borrowed_capacity;
    dlr_target *targets;
    size_t target_count;
    dlr_tensor **gradients; /* the caller's, for the targets */

    /* How far it is. */
    size_t next;
    int64_t last_hook, newest_hook; /* of nodes[next]: the one that has run, and the last that is to; 0 before any */
    dlr_request *request;
    bool shown, computed;
    dlr_tensor **dx; /* the gradients of nodes[next]'s inputs, once `computed` */
    size_t dx_capacity;
    dlr_weighing weighing;
} dlr_pass;

/* Whether it is in a user's function. */
static inline bool dlr_is_waiting(const dlr_pass *pass) { return pass->request && !pass->request->answered; }

/* These return false or NULL after leaving an error, and those that ask a user's function also while it is awaited.
 * They may be repeated after either. */

/* Fills in the nodes, their roles and the targets, and refuses a graph that cannot be passed through. */
bool dlr_list_nodes(dlr_context *ctx, const dlr_derivative *derivative);
/* Lets go of them all, even if that failed. */
void dlr_unlist_nodes(dlr_context *ctx);
/* Refuses a node that was freed, or whose saved tensors have changed. */
bool dlr_check_usable(dlr_context *ctx, const dlr_node *node);

/* Sums over the dimensions along which the input was broadcast, and converts to its type and device. */
dlr_tensor *dlr_fit_gradient(dlr_context *ctx, const dlr_edge *edge, dlr_tensor *dx);
/* A gradient as the caller's own reference: in the graph under create_graph, and else a snapshot. Accepts NULL. */
dlr_tensor *dlr_own_gradient(dlr_context *ctx, dlr_tensor *gradient);
/* A gradient for a user, who may write to it and keep it. It belongs to the scope. */
dlr_tensor *dlr_gradient_to_hand_out(dlr_context *ctx, dlr_tensor *gradient);
/* Adds to x->grad. */
void dlr_collect_gradient(dlr_context *ctx, dlr_tensor *x, dlr_tensor *dx);

/* A saved tensor with the place in the graph that it had: `node`'s result or, without that, `leaf`; both may be NULL.
 */
dlr_tensor *dlr_relinked(dlr_context *ctx, dlr_tensor *saved, dlr_node *node, dlr_tensor *leaf);
/* node->op->grad() under create_graph. */
void dlr_tracked_gradients(dlr_context *ctx, dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);
/* `dx`, which `node` gave without tracking, behind a node that no pass can go through. Whatever it may depend on lies
 * beyond that: `node` and the `count` tensors. */
dlr_tensor *dlr_behind_barrier(dlr_context *ctx, dlr_node *node, dlr_tensor *dx, dlr_tensor *const *tensors, int count);
extern const dlr_op dlr_barrier_op;

/* Shows node->sum to the hooks, and to a tensor that retains it. */
bool dlr_show_gradient(dlr_context *ctx, dlr_node *node);
/* Sets `dx` to the caller's own references for the node of a user's op. */
bool dlr_custom_gradients(dlr_context *ctx, dlr_node *node, dlr_tensor **dx);

dlr_callback *dlr_callback_new(dlr_context *ctx, const char *name, dlr_gradient_function function, void *data,
                               void (*release)(void *data));
void dlr_callback_release(dlr_context *ctx, dlr_callback *callback);
/* Starts pass.request, with the counts and `tracked` of `call`, and no tensors yet. */
dlr_request *dlr_request_new(dlr_context *ctx, const char *name, dlr_callback *callback, dlr_gradient_call call);
/* Has it answered, unless a binding must do that. On a pending error it only drops it. */
bool dlr_request_ask(dlr_context *ctx);
/* Its answer for input `k`, checked and fitted to `edge`; NULL also if there is none. */
dlr_tensor *dlr_request_answer(dlr_context *ctx, int k, const dlr_edge *edge);
void dlr_request_drop(dlr_context *ctx);

#endif
