/* The graph, for the engine's core.
 *
 * A tensor points to the node that computed it, and a node to the nodes and leaves of its inputs. Saved tensors are
 * snapshots with no node, so there are no cycles. Writing in place gives the written tensor's base a new node; its
 * views learn of that when they are next used. */
#ifndef DLR_AUTOGRAD_H
#define DLR_AUTOGRAD_H

#include "context.h"

/* A node that the caller owns, or NULL. `saves` replaces op->saves. */
dlr_node *dlr_node_new(dlr_context *ctx, const dlr_op *op, unsigned saves, const dlr_call *call,
                       dlr_tensor *const *inputs, int count);
/* Accepts NULL. A chain of any length is freed without recursion. */
void dlr_node_release(dlr_context *ctx, dlr_node *node);
void dlr_node_drop_saved(dlr_context *ctx, dlr_node *node);
void dlr_node_drop_edges(dlr_context *ctx, dlr_node *node);
/* Describes `x`, and leads nowhere. */
void dlr_describe_edge(dlr_edge *edge, const dlr_tensor *x);
/* Hands `node` to `y`, in place of any that it had. Returns `y`, or NULL if `node` is NULL. */
dlr_tensor *dlr_attach(dlr_context *ctx, dlr_tensor *y, dlr_node *node);

/* Removes all hooks of a tensor or a node. */
void dlr_drop_hooks(dlr_context *ctx, dlr_callback **list);
/* Gives each of two leaves the other's hooks. */
void dlr_exchange_hooks(dlr_tensor *a, dlr_tensor *b);
/* A user's op has one node for its inputs, and one above that for each result, of which it keeps track. */
void dlr_custom_drop_saved(dlr_context *ctx, struct dlr_custom *custom);
void dlr_custom_forget(struct dlr_custom *custom, const dlr_node *result);
void dlr_custom_free(dlr_context *ctx, struct dlr_custom *custom);
/* Refuses a tensor that `node` saved at `version` and that has changed since. `role` is its name in the message. */
bool dlr_check_unchanged(dlr_context *ctx, const dlr_node *node, const char *role, const dlr_tensor *x,
                         uint64_t version);
bool dlr_custom_check_saved(dlr_context *ctx, const dlr_node *node);

/* While anomalies are detected. The first is dlr_issue(); the checks refuse a NaN in `y`, and accept NULL. */
bool dlr_issue_watched(dlr_context *ctx, const dlr_op *op, const dlr_call *call);
bool dlr_check_tracked_result(dlr_context *ctx, const char *name, dlr_tensor *y);
bool dlr_check_gradient(dlr_context *ctx, const dlr_node *node, const char *what, dlr_tensor *y);
/* A reference to the site of the nodes that are made now, or NULL after leaving an error. */
struct dlr_site *dlr_current_site(dlr_context *ctx);
void dlr_site_release(dlr_context *ctx, struct dlr_site *site);

/* Brings a view's node up to date with the writes to its base. */
bool dlr_refresh_view(dlr_context *ctx, dlr_tensor *x);
/* The node for `x = source`, to be attached to the base of `x`, or to `x` if it has none. */
dlr_node *dlr_overwrite_node(dlr_context *ctx, dlr_tensor *x, dlr_tensor *source);
/* target += values, where elements of `target` may share an address. */
void dlr_add_overlapping(dlr_context *ctx, dlr_tensor *target, dlr_tensor *values);

/* A base that moved to a storage of its own, on becoming a parameter, no longer concerns its earlier views. */
static inline bool dlr_is_stale_view(const dlr_tensor *x) {
    return x->base && !x->untracked_view && x->rewrites != x->base->rewrites && x->storage == x->base->storage;
}

#endif
