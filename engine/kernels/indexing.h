/* The operands of the indexing kernels. */
#ifndef DLR_KERNELS_INDEXING_H
#define DLR_KERNELS_INDEXING_H

#define DLR_INDEXING_KERNELS(X)

#endif
