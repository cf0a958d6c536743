/* Shared by the element-wise ops and their gradients. */
#ifndef DLR_OPS_POINTWISE_H
#define DLR_OPS_POINTWISE_H

#include "kernels/functions.h"
#include "op.h"

enum { DLR_POINTWISE_INPUTS = 3 };

/* The operands that the gradient with respect to input `k` reads, as in dlr_op.saves. */
unsigned dlr_partial_saves(dlr_function function, int k);
/* The gradient of every element-wise op; the function is attr[0]. */
void dlr_pointwise_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);

#endif
