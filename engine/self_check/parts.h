/* The self-check has parts, so that a model is not stopped by a library that it does not use. */
#ifndef DLR_SELF_CHECK_PARTS_H
#define DLR_SELF_CHECK_PARTS_H

#include "binding.h"

typedef enum dlr_check_part {
    DLR_CHECK_CORE = 1,         /* runs when a GPU is opened */
    DLR_CHECK_CONVOLUTIONS = 2, /* this and the next may need cuDNN */
    DLR_CHECK_RECURRENCES = 4,
    DLR_CHECK_ALL = 7
} dlr_check_part;

/* Runs a part on the op's device, unless that is the CPU or this build has passed the part there. Returns false after
 * leaving an error that blames `name`. */
bool dlr_self_check_once(dlr_context *ctx, const char *name, dlr_check_part part);

#endif
