/* A net's layers: each asks for its entries, in the order in which PyTorch's module draws them, and calls its op. */
#include "net.h"
#include <math.h>
#include <stdio.h>

/* One use of a layer. */
typedef struct layer {
    dlr_context *ctx;
    const char *op;
    dlr_net *net;
    const char *name;
} layer;

static dlr_tensor *entry(const layer *l, const char *suffix, dlr_net_wish wish) {
    wish.name = l->name;
    wish.suffix = suffix;
    return dlr_net_entry(l->ctx, l->op, l->net, wish);
}

static dlr_tensor *uniform(const layer *l, const char *suffix, const int64_t *shape, int ndim, double fan_in) {
    return entry(l, suffix, (dlr_net_wish){.shape = shape, .ndim = ndim, .bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0});
}

static dlr_tensor *constant(const layer *l, const char *suffix, int64_t size, double value, bool is_buffer) {
    return entry(l, suffix, (dlr_net_wish){.shape = &size, .ndim = 1, .is_buffer = is_buffer, .mean = value});
}

static bool check_input(const layer *l, dlr_tensor *x, int fewest, int most, const char *shapes) {
    if (DLR_GIVEN(l->ctx, l->op, x) && (x->ndim < fewest || x->ndim > most))
        dlr_fail(l->ctx, DLR_ERROR_ARGUMENT, "%s: expected an input of shape %s, got %s", l->op, shapes,
                 dlr_shape_text(x).text);
    return dlr_check_net(l->ctx, l->op, l->net);
}

dlr_tensor *dlr_net_linear(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t out_features,
                           bool bias) {
    const layer l = {ctx, "Linear", net, name};
    if (!check_input(&l, x, 1, DLR_MAX_DIMS, "[..., features]")) return NULL;
    const int64_t shape[] = {out_features, x->shape[x->ndim - 1]};
    dlr_tensor *weight = uniform(&l, "weight", shape, 2, (double)shape[1]);
    return dlr_linear(ctx, x, weight, bias ? uniform(&l, "bias", shape, 1, (double)shape[1]) : NULL);
}

typedef dlr_tensor *convolution(dlr_context *, dlr_tensor *, dlr_tensor *, dlr_tensor *, const dlr_conv_options *);

static dlr_tensor *convolve(const layer *l, convolution *op, dlr_tensor *x, int64_t out_channels, int64_t kernel_size,
                            bool bias, const dlr_conv_options *given) {
    int axes = op == dlr_conv1d ? 1 : 2;
    dlr_conv_options options = {.size = sizeof options};
    if (!check_input(l, x, axes + 1, axes + 2,
                     axes == 1 ? "[n, c, length] or [c, length]" : "[n, c, h, w] or [c, h, w]") ||
        !dlr_check_options(l->ctx, l->op, &options, sizeof options, given))
        return NULL;
    int64_t in_channels = x->shape[x->ndim - 1 - axes], groups = options.groups ? options.groups : 1;
    if (kernel_size < 1 || groups < 1 || in_channels % groups || out_channels % groups)
        return dlr_fail(
            l->ctx, DLR_ERROR_ARGUMENT,
            "%s: expected a positive kernel_size, and groups that divide %lld and %lld channels; got %lld and %lld",
            l->op, (long long)in_channels, (long long)out_channels, (long long)kernel_size, (long long)groups);
    bool transposed = op == dlr_conv_transpose2d;
    const int64_t shape[] = {transposed ? in_channels : out_channels,
                             (transposed ? out_channels : in_channels) / groups, kernel_size, kernel_size};
    double fan_in = (double)shape[1] * pow((double)kernel_size, axes);
    dlr_tensor *weight = uniform(l, "weight", shape, 2 + axes, fan_in);
    return op(l->ctx, x, weight, bias ? uniform(l, "bias", &out_channels, 1, fan_in) : NULL, &options);
}

dlr_tensor *dlr_net_conv1d(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t out_channels,
                           int64_t kernel_size, bool bias, const dlr_conv_options *options) {
    return convolve(&(layer){ctx, "Conv1d", net, name}, dlr_conv1d, x, out_channels, kernel_size, bias, options);
}

dlr_tensor *dlr_net_conv2d(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t out_channels,
                           int64_t kernel_size, bool bias, const dlr_conv_options *options) {
    return convolve(&(layer){ctx, "Conv2d", net, name}, dlr_conv2d, x, out_channels, kernel_size, bias, options);
}

dlr_tensor *dlr_net_conv_transpose2d(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x,
                                     int64_t out_channels, int64_t kernel_size, bool bias,
                                     const dlr_conv_options *options) {
    const layer l = {ctx, "ConvTranspose2d", net, name};
    return convolve(&l, dlr_conv_transpose2d, x, out_channels, kernel_size, bias, options);
}

static const double eps = 1e-5, momentum = 0.1;

dlr_tensor *dlr_net_batch_norm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x) {
    const layer l = {ctx, "BatchNorm", net, name};
    if (!check_input(&l, x, 2, DLR_MAX_DIMS, "[n, c, ...]")) return NULL;
    int64_t channels = x->shape[1];
    dlr_tensor *weight = constant(&l, "weight", channels, 1, false), *bias = constant(&l, "bias", channels, 0, false);
    dlr_tensor *mean = constant(&l, "running_mean", channels, 0, true);
    dlr_tensor *variance = constant(&l, "running_var", channels, 1, true);
    dlr_tensor *count = entry(&l, "num_batches_tracked", (dlr_net_wish){.is_buffer = true, .is_count = true});
    dlr_tensor *y = dlr_batch_norm(ctx, x, mean, variance, weight, bias, net->training, momentum, eps);
    return !net->training || dlr_add_(ctx, count, dlr_number(ctx, 1)) ? y : NULL;
}

dlr_tensor *dlr_net_group_norm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t num_groups) {
    const layer l = {ctx, "GroupNorm", net, name};
    if (!check_input(&l, x, 2, DLR_MAX_DIMS, "[n, c, ...]")) return NULL;
    dlr_tensor *weight = constant(&l, "weight", x->shape[1], 1, false);
    return dlr_group_norm(ctx, x, num_groups, weight, constant(&l, "bias", x->shape[1], 0, false), eps);
}

dlr_tensor *dlr_net_layer_norm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x) {
    const layer l = {ctx, "LayerNorm", net, name};
    if (!check_input(&l, x, 1, DLR_MAX_DIMS, "[..., features]")) return NULL;
    int64_t features = x->shape[x->ndim - 1];
    dlr_tensor *weight = constant(&l, "weight", features, 1, false);
    return dlr_layer_norm(ctx, x, &features, 1, weight, constant(&l, "bias", features, 0, false), eps);
}

dlr_tensor *dlr_net_embedding(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *indices,
                              int64_t num_embeddings, int64_t embedding_dim) {
    dlr_net_wish wish = {name, "weight", (int64_t[]){num_embeddings, embedding_dim}, 2, .std = 1};
    return dlr_embedding(ctx, indices, dlr_net_entry(ctx, "Embedding", net, wish), NULL);
}

enum { MOST_LAYERS = 64, ROLES = 4, GRU_GATES = 3, LSTM_GATES = 4 };

static dlr_tensor *recur(const layer *l, int gates, dlr_tensor *x, int64_t units, int layers,
                         const dlr_recurrent_options *given, dlr_tensor **state) {
    dlr_recurrent_options options = {.size = sizeof options};
    if (!check_input(l, x, 2, 3, "[steps, n, features] or [steps, features]") ||
        !dlr_check_options(l->ctx, l->op, &options, sizeof options, given))
        return NULL;
    if (layers < 1 || layers > MOST_LAYERS || units < 1 || units > INT32_MAX)
        return dlr_fail(l->ctx, DLR_ERROR_ARGUMENT, "%s: expected 1 to %d layers of 1 to %d units, got %d of %lld",
                        l->op, MOST_LAYERS, INT32_MAX, layers, (long long)units);
    if (!l->net->training) options.dropout = 0;
    static const char *const roles[ROLES] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    dlr_tensor *weights[MOST_LAYERS * 2 * ROLES];
    int directions = 1 + options.bidirectional, count = layers * directions * ROLES;
    for (int k = 0; k < count; k++) {
        int role = k % ROLES, direction = k / ROLES % directions, level = k / ROLES / directions;
        char suffix[40];
        snprintf(suffix, sizeof suffix, "%s_l%d%s", roles[role], level, direction ? "_reverse" : "");
        int64_t inputs = level ? directions * units : x->shape[x->ndim - 1];
        weights[k] =
            uniform(l, suffix, (int64_t[]){gates * units, role ? units : inputs}, role < 2 ? 2 : 1, (double)units);
    }
    dlr_tensor *h = state ? state[0] : NULL;
    if (gates == GRU_GATES) return dlr_gru(l->ctx, x, NULL, h, weights, count, &options, state);
    return dlr_lstm(l->ctx, x, NULL, h, state ? state[1] : NULL, weights, count, &options, state);
}

dlr_tensor *dlr_net_lstm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t hidden_size,
                         int num_layers, const dlr_recurrent_options *options, dlr_tensor **state) {
    return recur(&(layer){ctx, "LSTM", net, name}, LSTM_GATES, x, hidden_size, num_layers, options, state);
}

dlr_tensor *dlr_net_gru(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t hidden_size,
                        int num_layers, const dlr_recurrent_options *options, dlr_tensor **state) {
    return recur(&(layer){ctx, "GRU", net, name}, GRU_GATES, x, hidden_size, num_layers, options, state);
}
