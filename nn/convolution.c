/* Convolutions. The transposed one is the gradient of the plain one's input, and the other way round. */
#include "layout.h"
#include "ops/products.h"
#include "self_check/parts.h"
#include <string.h>

/* Together these keep all arithmetic on positions far from overflow. */
#define MAX_OPTION ((int64_t)1 << 24)
#define MAX_EXTENT ((int64_t)1 << 36)

/* Kernels read any strides, but many channels are read much faster when they are adjacent. */
static dlr_tensor *with_adjacent_channels(dlr_context *ctx, dlr_tensor *x) {
    if (dlr_failed(ctx)) return NULL;
    return x->shape[1] <= 4 || x->stride[1] == 1 ? x : dlr_channels_last(ctx, x);
}

/* Each of the three kernels is linear in both its factors, so its gradients are the other two. */
static void conv_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);
static void transposed_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);
static void correlation_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);

#define PRODUCT(op_name, id, gradient) \
    { \
        .name = (op_name), .kernel = DLR_KERNEL_##id, .saves = DLR_SAVE_IN(0) | DLR_SAVE_IN(1), .higher_order = true, \
        .grad = (gradient) \
    }
static const dlr_op conv1d_op = PRODUCT("conv1d", CONV, conv_grad);
static const dlr_op conv2d_op = PRODUCT("conv2d", CONV, conv_grad);
static const dlr_op transposed_op = PRODUCT("conv_transpose2d", CONV_DATA, transposed_grad);
static const dlr_op conv_input_op = PRODUCT("convolution gradient", CONV_DATA, transposed_grad);
static const dlr_op conv_weight_op = PRODUCT("weight gradient", CONV_WEIGHT, correlation_grad);
static const dlr_op transposed_input_op = PRODUCT("conv_transpose2d gradient", CONV, conv_grad);
static const dlr_op transposed_weight_op = PRODUCT("conv_transpose2d gradient", CONV_WEIGHT, correlation_grad);

/* The gradient of input `k`, as `op` of the two factors. */
static dlr_tensor *factor_grad(dlr_context *ctx, const dlr_node *node, int k, const dlr_op *op, dlr_tensor *first,
                               dlr_tensor *second) {
    const dlr_edge *x = &node->edge[k];
    dlr_call call = {.in = {first, second},
                     .out = {op->kernel == DLR_KERNEL_CONV_WEIGHT
                                 ? dlr_new_for_input(ctx, node, k)
                                 : dlr_new_channels_last(ctx, node->op->name, x->dtype, x->shape, x->ndim)}};
    memcpy(call.attr, node->saved.attr, sizeof call.attr);
    return dlr_apply(ctx, op, &call);
}

static void conv_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dy = with_adjacent_channels(ctx, dy);
    if (dlr_needs_grad(node, 1) && dlr_grad_enabled(ctx))
        dx[1] = factor_grad(ctx, node, 1, &conv_weight_op, node->saved.in[0], dy);
    else if (dlr_needs_grad(node, 1))
        dlr_weight_and_bias_grad(ctx, node, node->saved.attr, node->saved.in[0], dy, dx);
    if (dlr_needs_grad(node, 2) && !dx[2]) dx[2] = dlr_channel_sums(ctx, dy);
    if (dlr_needs_grad(node, 0)) dx[0] = factor_grad(ctx, node, 0, &conv_input_op, dy, node->saved.in[1]);
}

static void transposed_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dy = with_adjacent_channels(ctx, dy);
    if (dlr_needs_grad(node, 1)) dx[1] = factor_grad(ctx, node, 1, &transposed_weight_op, dy, node->saved.in[0]);
    if (dlr_needs_grad(node, 2)) dx[2] = dlr_channel_sums(ctx, dy);
    if (dlr_needs_grad(node, 0)) dx[0] = factor_grad(ctx, node, 0, &transposed_input_op, dy, node->saved.in[1]);
}

/* The inputs are the two images, and `dy` is shaped like a weight. */
static void correlation_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dy = dlr_densified(ctx, dy);
    if (dlr_needs_grad(node, 0)) dx[0] = factor_grad(ctx, node, 0, &conv_input_op, node->saved.in[1], dy);
    if (dlr_needs_grad(node, 1)) dx[1] = factor_grad(ctx, node, 1, &transposed_input_op, node->saved.in[0], dy);
}

/* A call, while it is being checked. */
typedef struct convolution {
    const char *name;
    int axes;
    bool transposed;
    const dlr_tensor *x, *weight;
    dlr_conv_options options;
    int64_t shape[4]; /* of the result, with a batch dimension */
} convolution;

/* Replaces zeros by `least`, which is also the default. */
static bool check_option(dlr_context *ctx, const char *name, const char *option, int64_t *values, int count,
                         int64_t least) {
    for (int i = 0; i < count; i++) {
        if (values[i] == 0) values[i] = least;
        if (values[i] < 0 || values[i] > MAX_OPTION)
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s from %lld to %lld, got %lld", name, option,
                     (long long)least, (long long)MAX_OPTION, (long long)values[i]);
    }
    return !dlr_failed(ctx);
}

static bool check_options(dlr_context *ctx, convolution *conv, const dlr_conv_options *given) {
    dlr_conv_options *options = &conv->options;
    const char *name = conv->name;
    if (!dlr_check_options(ctx, name, options, sizeof *options, given) ||
        !check_option(ctx, name, "stride", options->stride, conv->axes, 1) ||
        !check_option(ctx, name, "padding", options->padding, conv->axes, 0) ||
        !check_option(ctx, name, "dilation", options->dilation, conv->axes, 1) ||
        !check_option(ctx, name, "output_padding", options->output_padding, conv->axes, 0) ||
        !check_option(ctx, name, "groups", &options->groups, 1, 1))
        return false;
    for (int axis = 0; axis < conv->axes; axis++) {
        int64_t limit = conv->transposed ? dlr_max64(options->stride[axis], options->dilation[axis]) : 1;
        if (options->output_padding[axis] >= limit)
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected output_padding below %lld%s, got %lld", name,
                     (long long)limit, conv->transposed ? ", the larger of stride and dilation" : "",
                     (long long)options->output_padding[axis]);
        if (options->same && conv->transposed)
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected numbers as padding, got \"same\"", name);
        if (options->same && options->stride[axis] != 1)
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected stride 1 with padding \"same\", got %lld", name,
                     (long long)options->stride[axis]);
    }
    return !dlr_failed(ctx);
}

/* Sets the batch and the channels of conv->shape. */
static bool check_channels(dlr_context *ctx, convolution *conv) {
    const dlr_tensor *x = conv->x, *weight = conv->weight;
    int64_t groups = conv->options.groups;
    const char *extent = conv->axes == 1 ? "length" : "h, w";
    if (x->ndim != conv->axes + 1 && x->ndim != conv->axes + 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected an input of shape [n, c, %s] or [c, %s], got %s",
                        conv->name, extent, extent, dlr_shape_text(x).text);
    if (weight->ndim != conv->axes + 2 || dlr_numel(weight) == 0 || weight->shape[1] > MAX_EXTENT)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a weight of shape [%s / groups, %s], none 0, got %s",
                        conv->name, conv->transposed ? "in, out" : "out, in", conv->axes == 1 ? "k" : "kh, kw",
                        dlr_shape_text(weight).text);
    if (weight->shape[0] % groups != 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected groups to divide the first size of weight %s, got %lld",
                        conv->name, dlr_shape_text(weight).text, (long long)groups);
    int64_t channels[2] = {weight->shape[1] * groups, weight->shape[0]};
    int64_t given = x->shape[x->ndim - conv->axes - 1];
    if (given != channels[conv->transposed])
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "%s: expected %lld input channels for weight %s and groups %lld, got %lld in input %s",
                        conv->name, (long long)channels[conv->transposed], dlr_shape_text(weight).text,
                        (long long)groups, (long long)given, dlr_shape_text(x).text);
    conv->shape[0] = x->ndim == conv->axes + 2 ? x->shape[0] : 1;
    conv->shape[1] = channels[!conv->transposed];
    return true;
}

/* Sets the rest of conv->shape, and turns "same" into the padding at the start. */
static bool check_extents(dlr_context *ctx, convolution *conv) {
    dlr_conv_options *options = &conv->options;
    for (int axis = 0; axis < conv->axes; axis++) {
        int64_t size = conv->x->shape[conv->x->ndim - conv->axes + axis], taps = conv->weight->shape[2 + axis];
        if (size < 1 || size > MAX_EXTENT || taps > MAX_EXTENT)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                            "%s: expected image and kernel sizes from 1 to 2^36, got input %s and weight %s",
                            conv->name, dlr_shape_text(conv->x).text, dlr_shape_text(conv->weight).text);
        int64_t reach = (taps - 1) * options->dilation[axis], *result = &conv->shape[2 + axis];
        if (options->same) {
            options->padding[axis] = reach / 2;
            *result = size;
        } else if (conv->transposed) {
            *result = (size - 1) * options->stride[axis] - 2 * options->padding[axis] + reach +
                      options->output_padding[axis] + 1;
        } else {
            int64_t room = size + 2 * options->padding[axis] - reach - 1;
            *result = room < 0 ? 0 : room / options->stride[axis] + 1;
        }
        if (*result < 1)
            return dlr_fail(
                ctx, DLR_ERROR_ARGUMENT, "%s: input %s is too small for weight %s with padding %s and dilation %s",
                conv->name, dlr_shape_text(conv->x).text, dlr_shape_text(conv->weight).text,
                dlr_sizes_text(options->padding, conv->axes).text, dlr_sizes_text(options->dilation, conv->axes).text);
    }
    return true;
}

static dlr_tensor *convolve(dlr_context *ctx, const dlr_op *op, int axes, dlr_tensor *x, dlr_tensor *weight,
                            dlr_tensor *bias, const dlr_conv_options *options) {
    convolution conv = {op->name, axes, op == &transposed_op, x, weight, {.size = sizeof conv.options}, {0}};
    if (!DLR_GIVEN(ctx, op->name, x, weight) || !check_options(ctx, &conv, options) || !check_channels(ctx, &conv) ||
        !check_extents(ctx, &conv) || !dlr_check_bias(ctx, op->name, bias, conv.shape[1]) ||
        !dlr_check_float(ctx, op->name, "input", x) || !dlr_check_same_type(ctx, op->name, x, "weight", weight) ||
        !dlr_check_same_type(ctx, op->name, x, "bias", bias) ||
        !dlr_self_check_once(ctx, op->name, DLR_CHECK_CONVOLUTIONS))
        return NULL;

    bool batched = x->ndim == axes + 2;
    dlr_tensor *images = with_adjacent_channels(ctx, dlr_as_factor(ctx, batched ? x : dlr_unsqueeze(ctx, x, 0)));
    if (!images) return NULL;
    dlr_call call = {.in = {images, dlr_as_factor(ctx, weight), dlr_as_factor(ctx, bias)},
                     .out = {dlr_new_channels_last(ctx, op->name, images->dtype, conv.shape, axes + 2)}};
    for (int axis = 0; axis < 2; axis++) {
        call.attr[DLR_CONV_STRIDE + axis] = axis < axes ? conv.options.stride[axis] : 1;
        call.attr[DLR_CONV_PADDING + axis] = axis < axes ? conv.options.padding[axis] : 0;
        call.attr[DLR_CONV_DILATION + axis] = axis < axes ? conv.options.dilation[axis] : 1;
    }
    call.attr[DLR_CONV_GROUPS] = conv.options.groups;
    dlr_tensor *y = dlr_cast(ctx, dlr_apply(ctx, op, &call), dlr_product_type(ctx, x));
    return batched ? y : dlr_squeeze(ctx, y, (int64_t[]){0}, 1);
}

dlr_tensor *dlr_conv1d(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias,
                       const dlr_conv_options *options) {
    return convolve(ctx, &conv1d_op, 1, x, weight, bias, options);
}

dlr_tensor *dlr_conv2d(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias,
                       const dlr_conv_options *options) {
    return convolve(ctx, &conv2d_op, 2, x, weight, bias, options);
}

dlr_tensor *dlr_conv_transpose2d(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias,
                                 const dlr_conv_options *options) {
    return convolve(ctx, &transposed_op, 2, x, weight, bias, options);
}
