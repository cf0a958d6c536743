/* The operands of the core kernels. */
#ifndef DLR_KERNELS_CORE_H
#define DLR_KERNELS_CORE_H

/* COPY       out[0] = in[0], of the same shape, converted, or num[0] without it. attr[0] marks one part of a cat.
 * POINTWISE  out[0] = function attr[0] of in[0..2], computed in the type attr[1] (float32, float64 or int64). The
 * inputs have the output's shape and any types. An absent in[k] stands for num[k]. out[0] may be one of the inputs.
 * REDUCE     out[0] = num[0] * reduction attr[0] of in[0] over the dimensions whose bits are set in attr[1]. out[0] has
 *            size 1 in those, and num[0] applies only to floating-point sums.
 * CHAIN      several of the first two at once, by the program of chain.h. Inputs and outputs are numbered without gaps,
 *            and all have one shape. Only plans have it, and a back end may refuse any. */
#define DLR_CORE_KERNELS(X) X(COPY) X(POINTWISE) X(REDUCE) X(CHAIN)

typedef enum dlr_reduction {
    DLR_REDUCE_SUM,
    DLR_REDUCE_PROD,
    DLR_REDUCE_MIN,
    DLR_REDUCE_MAX,
    DLR_REDUCE_ARGMIN,
    DLR_REDUCE_ARGMAX
} dlr_reduction;

#endif
