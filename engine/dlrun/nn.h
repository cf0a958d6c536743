/* Network ops and losses. Part of dlrun.h. They take floating-point inputs and have gradients. */
#ifndef DLRUN_NN_H
#define DLRUN_NN_H

/* ---- Pooling and resizing ----
 * Inputs are [n, c, h, w] or [c, h, w] for the 2d forms, and [n, c, length] or [c, length] for the 1d forms. Each array
 * has an entry per spatial dimension. A NULL `stride` means `kernel_size`, NULL `padding` 0 and NULL `dilation` 1. */

/* Unless `indices` is NULL it receives the int64 position of each maximum in its plane: the first among ties, or the
 * last NaN. */
DLR_API dlr_tensor *dlr_max_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                                   const int64_t *padding, const int64_t *dilation, bool ceil_mode,
                                   dlr_tensor **indices);
DLR_API dlr_tensor *dlr_max_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                                   const int64_t *padding, const int64_t *dilation, bool ceil_mode,
                                   dlr_tensor **indices);
/* A `divisor_override` other than 0 replaces the number of elements in the window. */
DLR_API dlr_tensor *dlr_avg_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                                   const int64_t *padding, bool ceil_mode, bool count_include_pad,
                                   int64_t divisor_override);
DLR_API dlr_tensor *dlr_avg_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *kernel_size, const int64_t *stride,
                                   const int64_t *padding, bool ceil_mode, bool count_include_pad,
                                   int64_t divisor_override);
DLR_API dlr_tensor *dlr_adaptive_max_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size,
                                            dlr_tensor **indices);
DLR_API dlr_tensor *dlr_adaptive_max_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size,
                                            dlr_tensor **indices);
DLR_API dlr_tensor *dlr_adaptive_avg_pool1d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size);
DLR_API dlr_tensor *dlr_adaptive_avg_pool2d(dlr_context *ctx, dlr_tensor *x, const int64_t *output_size);

/* The modes of resizing. */
typedef enum dlr_interpolation {
    DLR_INTERPOLATE_NEAREST = 0,
    DLR_INTERPOLATE_NEAREST_EXACT,
    DLR_INTERPOLATE_LINEAR, /* along each spatial dimension, so bilinear for images */
    DLR_INTERPOLATE_AREA
} dlr_interpolation;

/* Resizes [n, c, length] or [n, c, h, w]. Exactly one of `size` and `scale_factor` is given, with `count` entries: one,
 * or one per spatial dimension. `align_corners` is for DLR_INTERPOLATE_LINEAR only. */
DLR_API dlr_tensor *dlr_interpolate(dlr_context *ctx, dlr_tensor *x, const int64_t *size, const double *scale_factor,
                                    int count, dlr_interpolation mode, bool align_corners);

/* ---- Normalisation ----
 * `weight` and `bias` may be NULL. They and the running statistics have the type of `x`, or float32 if that has 16
 * bits. */

/* Normalises each channel of [n, c, ...]; the other tensors are [c]. In training it uses the batch's statistics, which
 * needs more than one value per channel, and moves the running ones, unless both are NULL, towards them in place. */
DLR_API dlr_tensor *dlr_batch_norm(dlr_context *ctx, dlr_tensor *x, dlr_tensor *running_mean, dlr_tensor *running_var,
                                   dlr_tensor *weight, dlr_tensor *bias, bool training, double momentum, double eps);
/* Normalises over the last `count` dimensions, whose sizes are `normalized_shape`, as are those of the parameters. */
DLR_API dlr_tensor *dlr_layer_norm(dlr_context *ctx, dlr_tensor *x, const int64_t *normalized_shape, int count,
                                   dlr_tensor *weight, dlr_tensor *bias, double eps);
/* Normalises each sample of [n, c, ...] over groups of adjacent channels; the parameters are [c]. */
DLR_API dlr_tensor *dlr_group_norm(dlr_context *ctx, dlr_tensor *x, int64_t num_groups, dlr_tensor *weight,
                                   dlr_tensor *bias, double eps);
/* x / max(its p-norm over `dims`, eps). */
DLR_API dlr_tensor *dlr_normalize(dlr_context *ctx, dlr_tensor *x, double p, const int64_t *dims, int count,
                                  double eps);
DLR_API dlr_tensor *dlr_softmax(dlr_context *ctx, dlr_tensor *x, int64_t dim);
DLR_API dlr_tensor *dlr_log_softmax(dlr_context *ctx, dlr_tensor *x, int64_t dim);

/* ---- Dropout ----
 * Zeroes with probability `p` and scales the rest by 1 / (1 - p). Returns `x` itself if `p` is 0 or not `training`. */

DLR_API dlr_tensor *dlr_dropout(dlr_context *ctx, dlr_tensor *x, double p, bool training);
/* Drops whole channels of [n, c, h, w] or [n, c, length]. */
DLR_API dlr_tensor *dlr_dropout2d(dlr_context *ctx, dlr_tensor *x, double p, bool training);

/* ---- Look-ups ----
 * Indices and labels have any integer type. One that is out of range is an error; inside a planned step it is reported
 * when the step runs. */

/* The rows of `weight` [rows, features] at `indices` [...], as [..., features]. Unless `padding_idx` is NULL, the row
 * that it names gets no gradient. */
DLR_API dlr_tensor *dlr_embedding(dlr_context *ctx, dlr_tensor *indices, dlr_tensor *weight,
                                  const int64_t *padding_idx);
/* int64 [..., num_classes]. With `num_classes` -1 it reads the largest label and adds 1. */
DLR_API dlr_tensor *dlr_one_hot(dlr_context *ctx, dlr_tensor *labels, int64_t num_classes);

/* ---- Recurrent layers ----
 * The formulas and the order of the gates are PyTorch's. `weights` has four entries for each layer and, within it, for
 * each direction: weight_ih [gates * units, inputs], weight_hh [gates * units, units], bias_ih and bias_hh, where gates
 * is 4 for LSTM and 3 for GRU. A bias may be NULL, and so may a first state, for zeros. The 16-bit types are computed
 * in float32. */

/* The settings of LSTM and GRU layers. */
typedef struct dlr_recurrent_options {
    size_t size;
    double dropout;     /* the probability, on the output of each layer but the last; 0 for evaluation */
    bool bidirectional; /* the backward direction's output follows the forward one's */
    bool batch_first;   /* exchanges the first two dimensions of the input and the output, but not of the states */
} dlr_recurrent_options;

/* `x` is [steps, n, inputs], and the result [steps, n, directions * units]. States are [layers * directions, n, units].
 * All may lack n. Unless `lengths` is NULL it holds n integers from 0 to steps: a sequence ends there, whatever follows
 * in `x`, and its later outputs are 0. Unless `last` is NULL, last[0] receives the last h, and an LSTM's last[1] the
 * last c. `options` may be NULL. */
DLR_API dlr_tensor *dlr_lstm(dlr_context *ctx, dlr_tensor *x, dlr_tensor *lengths, dlr_tensor *h, dlr_tensor *c,
                             dlr_tensor *const *weights, int count, const dlr_recurrent_options *options,
                             dlr_tensor **last);
DLR_API dlr_tensor *dlr_gru(dlr_context *ctx, dlr_tensor *x, dlr_tensor *lengths, dlr_tensor *h,
                            dlr_tensor *const *weights, int count, const dlr_recurrent_options *options,
                            dlr_tensor **last);

/* One step, with four weights: `x` is [n, inputs] and the states are [n, units], or all lack n. They return the next h,
 * and `next_c` receives the next c unless it is NULL. */
DLR_API dlr_tensor *dlr_lstm_cell(dlr_context *ctx, dlr_tensor *x, dlr_tensor *h, dlr_tensor *c,
                                  dlr_tensor *const *weights, dlr_tensor **next_c);
DLR_API dlr_tensor *dlr_gru_cell(dlr_context *ctx, dlr_tensor *x, dlr_tensor *h, dlr_tensor *const *weights);

/* ---- Attention ---- */

/* The settings of scaled dot-product attention. */
typedef struct dlr_attention_options {
    size_t size;
    double dropout;      /* the probability, on the weights; 0 for evaluation */
    const double *scale; /* of the scores; NULL: 1 / sqrt(features) */
    bool is_causal;      /* query i sees only the keys 0 to i */
    bool enable_gqa;     /* keys and values may have fewer heads (dimension -3), each for a run of the query's */
} dlr_attention_options;

/* softmax(scale * query key' + mask) value, for `query` [..., queries, features], `key` [..., keys, features] and
 * `value` [..., keys, width], whose leading dimensions broadcast. The result is [..., queries, width]. `mask` is NULL
 * or broadcasts to [..., queries, keys]; a bool one is true where a query may look. A query that may look nowhere gets
 * zeros. Unless `weights` is NULL it receives the softmax, after dropout. `options` may be NULL. */
DLR_API dlr_tensor *dlr_scaled_dot_product_attention(dlr_context *ctx, dlr_tensor *query, dlr_tensor *key,
                                                     dlr_tensor *value, dlr_tensor *mask,
                                                     const dlr_attention_options *options, dlr_tensor **weights);

/* ---- Losses ---- */

/* Whether a loss is the mean of its terms, their sum, or the terms themselves. */
typedef enum dlr_loss_reduction { DLR_LOSS_MEAN = 0, DLR_LOSS_SUM, DLR_LOSS_NONE } dlr_loss_reduction;

/* `x` and `target` must have the same shape: they do not broadcast. `weight` and `pos_weight` may be NULL, and
 * broadcast to that shape. */

DLR_API dlr_tensor *dlr_mse_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_loss_reduction reduction);
DLR_API dlr_tensor *dlr_l1_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_loss_reduction reduction);
DLR_API dlr_tensor *dlr_huber_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_loss_reduction reduction,
                                   double delta);
DLR_API dlr_tensor *dlr_smooth_l1_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target,
                                       dlr_loss_reduction reduction, double beta);
/* A value of `x` or `target` outside [0, 1] is an error. Logarithms stop at -100. */
DLR_API dlr_tensor *dlr_binary_cross_entropy(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_tensor *weight,
                                             dlr_loss_reduction reduction);
DLR_API dlr_tensor *dlr_binary_cross_entropy_with_logits(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target,
                                                         dlr_tensor *weight, dlr_loss_reduction reduction,
                                                         dlr_tensor *pos_weight);

/* `x` is [n, classes, ...] with integer `target` [n, ...], or [classes] with a scalar. `weight` is [classes] or NULL,
 * and may not require a gradient. Labels equal to `ignore_index` count for nothing. The mean divides by the weight of
 * the others; if there are none, it and its gradient are 0. */

DLR_API dlr_tensor *dlr_nll_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_tensor *weight,
                                 int64_t ignore_index, dlr_loss_reduction reduction);
/* `target` may also hold probabilities, in the shape of `x`. */
DLR_API dlr_tensor *dlr_cross_entropy(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_tensor *weight,
                                      int64_t ignore_index, dlr_loss_reduction reduction, double label_smoothing);

#endif
