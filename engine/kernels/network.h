/* The operands of the network kernels. Values have floating-point types. Outputs share no memory unless so noted. */
#ifndef DLR_KERNELS_NETWORK_H
#define DLR_KERNELS_NETWORK_H

/* Normalisation. x = in[0]. All operands have its number of dimensions, and either its size or 1 in each.
 * MOMENTS         out[0] and out[1] = the mean and the biased variance of x over the dimensions where they have size 1;
 *                 0 if x is empty.
 * NORMALIZE       out[0] = (x - in[1]) * in[2] * in[3] + in[4]. in[3] and in[4] may be absent. out[0] may be x.
 * NORMALIZE_SUMS  out[0] and out[1] = the sums of in[3] and of in[3] * (x - in[1]) * in[2], reduced as by MOMENTS.
 * NORMALIZE_GRAD  out[0] = in[3] * in[2] - num[0] * (in[4] + (x - in[1]) * in[5]). out[0] may be x or in[3].
 *
 * Windows. Operands are [n, c, h, w]; attr and num say which pixels of the source make each pixel of the result, as
 * kernels/windows.h works out.
 * MAX_POOL        out[0] = the maximum of in[0] in each window, and out[1], int32 if present, its row * w + column: the
 *                 first among ties, or the last NaN. An empty window gives -infinity and -1.
 * MAX_POOL_GRAD   out[0] = the sum of those in[0] whose position in[1] is this pixel.
 * RESAMPLE        out[0] = num[2] * the weighted sum of in[0] in each window.
 * RESAMPLE_GRAD   The transpose: in[0] has the result's shape, and out[0] the source's.
 *
 * Softmax, along dimension attr[0]; its logarithm if attr[1]. Operands have one shape, with at least one dimension.
 * SOFTMAX         out[0] = that of in[0].
 * SOFTMAX_GRAD    out[0] = the input's gradient, from the result in[0] and its gradient in[1].
 *
 * Labels. in[0] holds integers, which are from 0 to attr[0] - 1 or, if attr[1], equal to attr[2] and then ignored. Any
 * other is an error, which calls it an index if attr[3]. The outputs have its shape.
 * LABELS          out[0] = the label, or 0 if ignored. out[1], if present, = in[1][label], or 1 if there is no such
 *                 vector, or 0 if ignored.
 *
 * Element-wise losses attr[0] of a prediction in[0] and a target in[1] of the same shape, with the parameter num[1].
 * LOSS            out[0] = num[0] * the loss. If attr[1], out[0] is a scalar and holds their sum.
 * LOSS_GRAD       out[0] = num[0] * in[2] * the loss's derivative by in[0]. in[2] is a scalar if attr[1].
 *
 * Recurrence: one layer of LSTM, if attr[0], or of GRU, forwards in time. attr[1] and attr[2] are the settings tf32 and
 * deterministic as the forward pass found them, since its gradient must take the same way. Operands are row-major, not
 * empty, and all float32 or all float64. x = in[0] is [steps, n, inputs]. The vector in[1] holds PyTorch's weight_ih,
 * weight_hh, bias_ih and bias_hh, in that order. The first state in[2] is [1, n, units], or [2, n, units] with an
 * LSTM's c after h.
 * RECURRENT       out[0] [steps + 1, n, units] = h before the first step and after each; an LSTM's has one more row,
 *                 the last c. The vector out[1], if present, is a reserve for the gradient; see recurrence.h.
 * RECURRENT_GRAD  out[0], out[1] and out[2] = the gradients of the first state, the weights and x, from in[3], that of
 *                 the result. out[2] may be absent. in[4] and in[5] are the result and the reserve; without them, the
 *                 kernel repeats the forward pass. */
/* clang-format off */
#define DLR_NETWORK_KERNELS(X) \
    X(MOMENTS) X(NORMALIZE) X(NORMALIZE_SUMS) X(NORMALIZE_GRAD) X(MAX_POOL) X(MAX_POOL_GRAD) X(RESAMPLE) \
    X(RESAMPLE_GRAD) X(SOFTMAX) X(SOFTMAX_GRAD) X(LABELS) X(LOSS) X(LOSS_GRAD) X(RECURRENT) X(RECURRENT_GRAD)
/* clang-format on */

typedef enum dlr_loss_kind {
    DLR_LOSS_SQUARED,
    DLR_LOSS_ABSOLUTE,
    DLR_LOSS_HUBER,    /* quadratic up to num[1] */
    DLR_LOSS_LOGISTIC, /* binary cross-entropy of a logit */
    DLR_LOSS_BINARY    /* binary cross-entropy of a probability; LOSS fails on operands outside [0, 1] */
} dlr_loss_kind;

#define DLR_IMPROBABLE_MESSAGE "expected input and target from 0 to 1, got %.9g and %.9g"

#endif
