/* Compares a back end with the CPU's plain loops. Exported for the tests, but not stable. */
#ifndef DLR_SELF_CHECK_COMPARE_H
#define DLR_SELF_CHECK_COMPARE_H

#include "backend.h"
#include "self_check/parts.h"

/* Runs the cases in `parts` of the kernel `only`, or of all if that is DLR_KERNEL_NONE, and then the replayed stretch.
 * It changes the settings of `state`. On failure, `message` (DLR_MESSAGE_SIZE bytes) names the kernel and says what
 * went wrong. `ctx` only lends its allocator, and may be NULL. */
DLR_API bool dlr_compare_backend(dlr_context *ctx, const dlr_backend *backend, void *state, unsigned parts,
                                 dlr_kernel only, char *message);

#endif
