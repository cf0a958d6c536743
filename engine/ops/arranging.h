/* What the indexing and random ops share with each other and with nn/. All return NULL or false on a pending error. */
#ifndef DLR_OPS_ARRANGING_H
#define DLR_OPS_ARRANGING_H

#include "op.h"

/* Fills `x` with `value` at probability `p`, and else 0: a dropout mask in one pass. */
dlr_tensor *dlr_scaled_bernoulli_(dlr_context *ctx, dlr_tensor *x, double p, double value);

/* The int64 tensor first, first + step, ... of `count` elements. */
dlr_tensor *dlr_positions(dlr_context *ctx, const char *name, int64_t first, int64_t count, int64_t step);
/* A new tensor in the memory order of `like`; row-major if `like` is, or has no order because its elements repeat. */
dlr_tensor *dlr_new_in_order_of(dlr_context *ctx, const char *name, dlr_dtype dtype, const int64_t *shape,
                                const dlr_tensor *like);
/* dlr_index_select() for an op called `name`, with a wrapped `dim`. Neither tensor is a scalar. */
dlr_tensor *dlr_select_slices(dlr_context *ctx, const char *name, dlr_tensor *x, int dim, dlr_tensor *index);
/* `count` of the positions that sort `x` along a wrapped `dim`, from the rank `first` on. A scalar counts as a vector.
 */
dlr_tensor *dlr_find_ranks(dlr_context *ctx, const char *name, dlr_tensor *x, int dim, bool descending, int64_t first,
                           int64_t count);
/* A number or a scalar tensor as a scalar of type `dtype`. Refuses a number that the type cannot hold. */
dlr_tensor *dlr_fill_value(dlr_context *ctx, const char *name, dlr_tensor *value, dlr_dtype dtype);
bool dlr_check_index_type(dlr_context *ctx, const char *name, const char *role, const dlr_tensor *index);
/* Checks a caller's list of sizes or dimensions, which may be NULL only if it is empty. */
bool dlr_check_sizes_given(dlr_context *ctx, const char *name, const char *role, const int64_t *list, int count);
/* The least and the greatest value of an integer type or bool; of a floating-point type, the ends of the range in which
 * it holds every whole number. Both are cut off at 2^53. */
void dlr_whole_range(dlr_dtype dtype, double *least, double *greatest);

/* Along a dimension, a scalar counts as a vector of one element. */
static inline dlr_tensor *dlr_at_least_vector(dlr_context *ctx, dlr_tensor *x) {
    return x && x->ndim == 0 ? dlr_unsqueeze(ctx, x, 0) : x;
}

/* Undoes that for the result `y`, if `like` is a scalar. */
static inline dlr_tensor *dlr_scalar_if(dlr_context *ctx, dlr_tensor *y, const dlr_tensor *like) {
    return y && like->ndim == 0 ? dlr_squeeze(ctx, y, NULL, 0) : y;
}

#endif
