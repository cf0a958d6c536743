/* Matrix products and convolutions. Part of dlrun.h. The operands of one call have one type, and any strides. The
 * 16-bit floating-point types are computed in float32. */
#ifndef DLRUN_PRODUCTS_H
#define DLRUN_PRODUCTS_H

/* a [..., m, k] times b [..., k, n], whose leading dimensions broadcast. A vector counts as one row on the left and as
 * one column on the right, and that dimension is dropped from the result. Integers wrap around. */
DLR_API dlr_tensor *dlr_matmul(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b);
/* x [..., in] times the transpose of weight [out, in], plus bias [out], which may be NULL. */
DLR_API dlr_tensor *dlr_linear(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias);
/* Sums products of `count` operands, at most 64, by an equation such as "bij,bjk->bik". Letters name dimensions and
 * "..." stands for any others. A letter that the result lacks is summed over, one that an operand repeats takes a
 * diagonal, and sizes of 1 broadcast. Without "->", the result has "..." and then the letters that occur once, in ASCII
 * order. With one operand the result may be a view. */
DLR_API dlr_tensor *dlr_einsum(dlr_context *ctx, const char *equation, dlr_tensor *const *operands, int count);

/* Pairs are {height, width}; dlr_conv1d() reads the first entry. A field that is 0 takes its default. None may be
 * above 2^24. */
typedef struct dlr_conv_options {
    size_t size;
    int64_t stride[2];         /* default 1 */
    int64_t padding[2];        /* zeros on both sides */
    int64_t dilation[2];       /* default 1 */
    int64_t output_padding[2]; /* transposed only: more rows and columns at the end; below the stride or dilation */
    int64_t groups;            /* default 1 */
    bool same;                 /* in place of `padding`, keeps the size; an odd pixel goes last. Needs stride 1 */
} dlr_conv_options;

/* In all three, x may lack the batch dimension, bias is [out] or NULL, and `options` may be NULL. The result has its
 * channels last in memory. */

/* x [n, in, length] and weight [out, in / groups, k]. */
DLR_API dlr_tensor *dlr_conv1d(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias,
                               const dlr_conv_options *options);
/* x [n, in, h, w] and weight [out, in / groups, kh, kw]. */
DLR_API dlr_tensor *dlr_conv2d(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias,
                               const dlr_conv_options *options);
/* x [n, in, h, w] and weight [in, out / groups, kh, kw]. */
DLR_API dlr_tensor *dlr_conv_transpose2d(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias,
                                         const dlr_conv_options *options);

#endif
