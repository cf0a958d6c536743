/* The operands of the products kernels. */
#ifndef DLR_KERNELS_PRODUCTS_H
#define DLR_KERNELS_PRODUCTS_H

/* All operands of an instruction have one type. A bias is a vector, and may be absent.
 *
 * MATMUL       out[0] [..., m, n] = in[0] [..., m, k] times in[1] [..., k, n], plus the bias in[2] [n]. The leading
 *              dimensions of all three are equal.
 *
 * The other three relate images x [n, ci, h, w] and y [n, co, oh, ow] to a weight [co, ci / groups, kh, kw]. Along each
 * axis, tap t joins position p of y to position p * stride - padding + t * dilation of x, if x has it; so the sizes
 * imply the padding at the far end. All three may lack the last dimension, or the last two, which then have size 1.
 *
 * CONV         y = out[0] from x = in[0] and the weight in[1], plus the bias in[2] [co].
 * CONV_DATA    x = out[0] from y = in[0] and the weight in[1], plus the bias in[2] [ci]: the gradient of CONV's input,
 *              and also the transposed convolution.
 * CONV_WEIGHT  the weight's gradient out[0] from x = in[0] and y = in[1]. If present, out[1] [co] = the sums of y. */
#define DLR_PRODUCTS_KERNELS(X) X(MATMUL) X(CONV) X(CONV_DATA) X(CONV_WEIGHT)

/* CONV_DATA without a bias, and CONV_WEIGHT, where y is the gradient of a max pool whose windows tile it. In the place
 * of y they take the two inputs of that MAX_POOL_GRAD: the first where y was, and the positions as in[2]. Only plans
 * make these, and only where a back end accepts them, so the two kernels that they replace are their reference. */
#define DLR_POOLED_KERNELS(X) X(POOLED_DATA) X(POOLED_WEIGHT)

/* Where the convolutions keep their settings in attr. The first three are pairs: add the axis, 0 or 1. */
enum { DLR_CONV_STRIDE = 0, DLR_CONV_PADDING = 2, DLR_CONV_DILATION = 4, DLR_CONV_GROUPS = 6, DLR_CONV_ATTRS = 7 };
/* Two more pairs of the pooled kernels: the size of y, and of a window. */
enum { DLR_POOLED_SIZE = DLR_CONV_ATTRS, DLR_POOLED_WINDOW = DLR_CONV_ATTRS + 2 };

#endif
