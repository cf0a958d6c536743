/* The operands of the random kernels. */
#ifndef DLR_KERNELS_RANDOM_H
#define DLR_KERNELS_RANDOM_H

#define DLR_RANDOM_KERNELS(X)

#endif
