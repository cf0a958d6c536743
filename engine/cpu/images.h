/* The operands of the convolution kernels, always with four dimensions. */
#ifndef DLR_CPU_IMAGES_H
#define DLR_CPU_IMAGES_H

#include "instr.h"

static inline dlr_view dlr_with_four_dims(const dlr_view *view) {
    dlr_view full = *view;
    for (; full.ndim < 4; full.ndim++) {
        full.shape[full.ndim] = 1;
        full.stride[full.ndim] = 0;
    }
    return full;
}

#endif
