/* Shared by the reductions. */
#ifndef DLR_OPS_REDUCE_H
#define DLR_OPS_REDUCE_H

#include "op.h"

/* The dimensions that a reduction runs over. */
typedef struct dlr_extent {
    const char *name;
    unsigned mask;
    int64_t dims[DLR_MAX_DIMS];
    int count;
    int64_t size; /* elements behind each result */
    bool keepdim;
} dlr_extent;

bool dlr_check_reduction(dlr_context *ctx, dlr_extent *extent, const char *name, dlr_tensor *x, const int64_t *dims,
                         int count, bool keepdim);
/* For a gradient: the extent whose mask is the node's attr[1]. */
dlr_extent dlr_extent_of(const dlr_node *node);

/* These keep the reduced dimensions, with size 1... */
dlr_tensor *dlr_sum_over(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *x);
dlr_tensor *dlr_scaled_sum_over(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *x, double scale);
dlr_tensor *dlr_extreme_over(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *x, dlr_reduction how);
/* ...and this drops them, unless the caller asked otherwise. */
dlr_tensor *dlr_finish_reduction(dlr_context *ctx, const dlr_extent *extent, dlr_tensor *y);

#endif
