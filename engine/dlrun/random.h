/* Random tensors. Part of dlrun.h.
 * An element's value depends on the seed, on how many random ops came before, and on its row-major position. It does
 * not depend on strides, threads or the device. */
#ifndef DLRUN_RANDOM_H
#define DLRUN_RANDOM_H

/* Sets the seed, which starts as 0, and sets the count of draws to 0. */
DLR_API void dlr_manual_seed(dlr_context *ctx, uint64_t seed);
/* The generator's whole state, for checkpoints. */
DLR_API void dlr_get_random_state(const dlr_context *ctx, uint64_t *seed, uint64_t *draws);
DLR_API void dlr_set_random_state(dlr_context *ctx, uint64_t seed, uint64_t draws);

/* Fill a floating-point `x` in place: uniform in [low, high), normal, or 1 with probability `p` and else 0. */
DLR_API dlr_tensor *dlr_uniform_(dlr_context *ctx, dlr_tensor *x, double low, double high);
DLR_API dlr_tensor *dlr_normal_(dlr_context *ctx, dlr_tensor *x, double mean, double std);
DLR_API dlr_tensor *dlr_bernoulli_(dlr_context *ctx, dlr_tensor *x, double p);

#endif
