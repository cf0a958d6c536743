/* Shared by the view ops and reshape. */
#ifndef DLR_OPS_VIEWS_H
#define DLR_OPS_VIEWS_H

#include "op.h"

/* An alias of `x` that knows its base, for the caller to give a geometry and a node. */
dlr_tensor *dlr_view_of(dlr_context *ctx, dlr_tensor *x);

/* For any op that keeps the elements and their row-major order. */
extern const dlr_op dlr_reshape_op;

#endif
