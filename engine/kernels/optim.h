/* The operands of the optim kernels. */
#ifndef DLR_KERNELS_OPTIM_H
#define DLR_KERNELS_OPTIM_H

#define DLR_OPTIM_KERNELS(X)

#endif
