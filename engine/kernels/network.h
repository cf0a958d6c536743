/* The operands of the network kernels. */
#ifndef DLR_KERNELS_NETWORK_H
#define DLR_KERNELS_NETWORK_H

#define DLR_NETWORK_KERNELS(X)

#endif
