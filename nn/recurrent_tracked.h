/* The gradient of the kernel RECURRENT under create_graph. */
#ifndef DLR_NN_RECURRENT_TRACKED_H
#define DLR_NN_RECURRENT_TRACKED_H

#include "op.h"

/* As dlr_op's grad(), made of ordinary ops. `dy` is not empty. */
void dlr_recurrent_tracked_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);

#endif
