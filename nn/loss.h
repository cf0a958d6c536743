/* What the losses share. */
#ifndef DLR_NN_LOSS_H
#define DLR_NN_LOSS_H

#include "op.h"

static inline bool dlr_check_reduction(dlr_context *ctx, const char *name, dlr_loss_reduction reduction) {
    return (unsigned)reduction <= DLR_LOSS_NONE ||
           dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: there is no reduction %d", name, (int)reduction);
}

static inline dlr_tensor *dlr_reduce_losses(dlr_context *ctx, dlr_tensor *losses, dlr_loss_reduction reduction) {
    if (reduction == DLR_LOSS_NONE) return losses;
    return (reduction == DLR_LOSS_MEAN ? dlr_mean : dlr_sum)(ctx, losses, NULL, 0, false);
}

#endif
