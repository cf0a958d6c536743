/* Brings operands into the memory orders that fast kernels want. Each returns `x` itself or a tracked copy, and NULL on
 * a pending error. */
#ifndef DLR_NN_LAYOUT_H
#define DLR_NN_LAYOUT_H

#include "op.h"

static inline dlr_tensor *dlr_densified(dlr_context *ctx, dlr_tensor *x) {
    if (dlr_failed(ctx)) return NULL;
    return dlr_is_dense(x) ? x : dlr_clone(ctx, x);
}

/* `like` is dense and has the shape of `x`. */
static inline dlr_tensor *dlr_laid_out_as(dlr_context *ctx, dlr_tensor *x, const dlr_tensor *like) {
    if (dlr_failed(ctx)) return NULL;
    return dlr_same_layout(x, like) ? x : dlr_copy_(ctx, dlr_new_like(ctx, like, x->dtype), x);
}

#endif
