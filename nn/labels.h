/* Checks class labels and row indices, for the ops that look something up by them. */
#ifndef DLR_NN_LABELS_H
#define DLR_NN_LABELS_H

#include "op.h"

/* `role` is the argument's name in the message. */
static inline bool dlr_check_labels(dlr_context *ctx, const char *name, const char *role, const dlr_tensor *labels) {
    if (!dlr_is_float(labels->dtype) && labels->dtype != DLR_BOOL && labels->dtype != DLR_UINT64) return true;
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s of an integer type such as int64, got %s %s", name, role,
                    dlr_dtype_name(labels->dtype), dlr_shape_text(labels).text);
}

#endif
