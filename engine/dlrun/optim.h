/* Initialisers, optimisers and gradient clipping. Part of dlrun.h.
 * All of them write in place and stay out of the graph, whether or not gradients are being tracked. */
#ifndef DLRUN_OPTIM_H
#define DLRUN_OPTIM_H

/* ---- Initialisers ----
 * They fill a floating-point `x` and return it. A weight has at least two dimensions, [out, in, kernel...]; its fan-in
 * is in * kernel and its fan-out is out * kernel. */

/* The gain that keeps variance steady through "linear", "conv1d" to "conv3d", "conv_transpose1d" to
 * "conv_transpose3d", "sigmoid", "tanh", "relu", "selu" or "leaky_relu", which alone reads `negative_slope`. NaN on
 * failure. */
DLR_API double dlr_calculate_gain(dlr_context *ctx, const char *nonlinearity, double negative_slope);
/* The deviation is gain * sqrt(2 / (fan-in + fan-out)). */
DLR_API dlr_tensor *dlr_xavier_uniform_(dlr_context *ctx, dlr_tensor *x, double gain);
DLR_API dlr_tensor *dlr_xavier_normal_(dlr_context *ctx, dlr_tensor *x, double gain);
/* The deviation is gain / sqrt(fan-in), or gain / sqrt(fan-out) with `fan_out`. */
DLR_API dlr_tensor *dlr_kaiming_uniform_(dlr_context *ctx, dlr_tensor *x, double gain, bool fan_out);
DLR_API dlr_tensor *dlr_kaiming_normal_(dlr_context *ctx, dlr_tensor *x, double gain, bool fan_out);
/* The normal distribution, limited to [low, high]. `x` may have any shape. */
DLR_API dlr_tensor *dlr_trunc_normal_(dlr_context *ctx, dlr_tensor *x, double mean, double std, double low,
                                      double high);
/* Seen as [out, the rest], `x` gets orthogonal rows or columns, whichever are fewer, of length `gain`. */
DLR_API dlr_tensor *dlr_orthogonal_(dlr_context *ctx, dlr_tensor *x, double gain);

/* ---- Optimisers ----
 * Each call is one pass that updates one parameter and its state from `gradient`, which has the parameter's shape and
 * type. The arithmetic is PyTorch's, in float32 at least; results too small to be normal floats become zero. `step`
 * counts this parameter's updates from 1. It and the real-valued options are data of a planned step.
 * Start options from their DLR_..._DEFAULTS, or pass NULL for those. A call that fails has changed nothing. */

/* An option struct with all its fields given, in C or C++. */
#ifdef __cplusplus
#define DLR_OPTIONS_OF(type, ...) (type{sizeof(type), __VA_ARGS__})
#else
#define DLR_OPTIONS_OF(type, ...) ((type){sizeof(type), __VA_ARGS__})
#endif

/* Zeros to use as state for `parameter`: its shape and memory order; float64 if it is, and else float32. Keep them. */
DLR_API dlr_tensor *dlr_optimizer_state(dlr_context *ctx, dlr_tensor *parameter);

/* The options of torch.optim.SGD, and its defaults. */
typedef struct dlr_sgd_options {
    size_t size;
    double lr, momentum, dampening, weight_decay;
    bool nesterov, maximize;
} dlr_sgd_options;
#define DLR_SGD_DEFAULTS DLR_OPTIONS_OF(dlr_sgd_options, 1e-3, 0, 0, 0, false, false)

/* `momentum_buffer` is needed if there is momentum, and else ignored. */
DLR_API dlr_status dlr_sgd_step(dlr_context *ctx, dlr_tensor *parameter, dlr_tensor *gradient,
                                dlr_tensor *momentum_buffer, int64_t step, const dlr_sgd_options *options);

/* The options of torch.optim.Adam, and its defaults. */
typedef struct dlr_adam_options {
    size_t size;
    double lr, beta1, beta2, eps, weight_decay;
    bool decoupled_weight_decay; /* AdamW: the decay shrinks the parameter instead of joining the gradient */
    bool amsgrad, maximize;
} dlr_adam_options;
#define DLR_ADAM_DEFAULTS DLR_OPTIONS_OF(dlr_adam_options, 1e-3, 0.9, 0.999, 1e-8, 0, false, false, false)

/* `max_exp_avg_sq` is needed with amsgrad, and else ignored. */
DLR_API dlr_status dlr_adam_step(dlr_context *ctx, dlr_tensor *parameter, dlr_tensor *gradient, dlr_tensor *exp_avg,
                                 dlr_tensor *exp_avg_sq, dlr_tensor *max_exp_avg_sq, int64_t step,
                                 const dlr_adam_options *options);

/* The options of torch.optim.RMSprop, and its defaults. */
typedef struct dlr_rmsprop_options {
    size_t size;
    double lr, alpha, eps, weight_decay, momentum;
    bool centered, maximize;
} dlr_rmsprop_options;
#define DLR_RMSPROP_DEFAULTS DLR_OPTIONS_OF(dlr_rmsprop_options, 1e-2, 0.99, 1e-8, 0, 0, false, false)

/* `momentum_buffer` is needed if there is momentum and `grad_avg` if centered; else they are ignored. */
DLR_API dlr_status dlr_rmsprop_step(dlr_context *ctx, dlr_tensor *parameter, dlr_tensor *gradient,
                                    dlr_tensor *square_avg, dlr_tensor *momentum_buffer, dlr_tensor *grad_avg,
                                    const dlr_rmsprop_options *options);

/* The options of torch.optim.Adadelta, and its defaults. */
typedef struct dlr_adadelta_options {
    size_t size;
    double lr, rho, eps, weight_decay;
    bool maximize;
} dlr_adadelta_options;
#define DLR_ADADELTA_DEFAULTS DLR_OPTIONS_OF(dlr_adadelta_options, 1.0, 0.9, 1e-6, 0, false)

/* Both states are always needed. */
DLR_API dlr_status dlr_adadelta_step(dlr_context *ctx, dlr_tensor *parameter, dlr_tensor *gradient,
                                     dlr_tensor *square_avg, dlr_tensor *acc_delta,
                                     const dlr_adadelta_options *options);

/* ---- Clipping ----
 * These take the gradients that `count` distinct parameters have collected, and skip those that have none. No value is
 * read back, so a planned step stays in one piece. */

/* Their joint p-norm, as a float32 scalar, or float64 if one of them is. `p` is positive and may be infinite. */
DLR_API dlr_tensor *dlr_grad_norm(dlr_context *ctx, dlr_tensor *const *parameters, int count, double p);
/* Scales them so that this norm is at most `max_norm`, and returns the norm that they had. */
DLR_API dlr_tensor *dlr_clip_grad_norm_(dlr_context *ctx, dlr_tensor *const *parameters, int count, double max_norm,
                                        double p);
/* Limits every element to [-limit, limit]. */
DLR_API dlr_status dlr_clip_grad_value_(dlr_context *ctx, dlr_tensor *const *parameters, int count, double limit);

#endif
