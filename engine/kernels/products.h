/* The operands of the products kernels. */
#ifndef DLR_KERNELS_PRODUCTS_H
#define DLR_KERNELS_PRODUCTS_H

#define DLR_PRODUCTS_KERNELS(X)

#endif
