/* PyTorch's weight initialisers, built on the random fills. */
#include "op.h"
#include <math.h>
#include <string.h>

double dlr_calculate_gain(dlr_context *ctx, const char *nonlinearity, double negative_slope) {
    static const struct {
        const char *name;
        double gain;
    } gains[] = {
        {"linear", 1},           {"conv1d", 1},           {"conv2d", 1},           {"conv3d", 1},
        {"conv_transpose1d", 1}, {"conv_transpose2d", 1}, {"conv_transpose3d", 1}, {"sigmoid", 1},
        {"tanh", 5.0 / 3},       {"relu", M_SQRT2},       {"selu", 0.75},
    };
    if (dlr_failed(ctx)) return NAN;
    if (!nonlinearity) nonlinearity = "";
    if (strcmp(nonlinearity, "leaky_relu") == 0) return sqrt(2 / (1 + negative_slope * negative_slope));
    for (size_t k = 0; k < sizeof gains / sizeof *gains; k++)
        if (strcmp(nonlinearity, gains[k].name) == 0) return gains[k].gain;
    dlr_fail(ctx, DLR_ERROR_ARGUMENT,
             "calculate_gain: expected linear, conv1d to conv3d, conv_transpose1d to conv_transpose3d, sigmoid, tanh, "
             "relu, leaky_relu or selu, got '%.40s'",
             nonlinearity);
    return NAN;
}

/* The checks that all initialisers share. On success it opens a scope and turns tracking off, until finish(). */
static bool start(dlr_context *ctx, const char *name, dlr_tensor *x, bool *tracking) {
    if (!DLR_GIVEN(ctx, name, x) || !dlr_check_float(ctx, name, "tensor", x)) return false;
    *tracking = dlr_set_grad_enabled(ctx, false);
    if (dlr_check_writable(ctx, name, x) && dlr_scope_begin(ctx) == DLR_OK) return true;
    dlr_set_grad_enabled(ctx, *tracking);
    return false;
}

static dlr_tensor *finish(dlr_context *ctx, dlr_tensor *x, bool tracking) {
    dlr_scope_end(ctx);
    dlr_set_grad_enabled(ctx, tracking);
    return dlr_failed(ctx) ? NULL : x;
}

static bool start_weight(dlr_context *ctx, const char *name, dlr_tensor *x, double gain, bool *tracking) {
    if (x && x->ndim < 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a weight with at least 2 dimensions, got shape %s", name,
                        dlr_shape_text(x).text);
    if (!(gain >= 0 && isfinite(gain)))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the gain must be finite and at least 0, got %g", name, gain);
    return start(ctx, name, x, tracking);
}

/* Draws with the deviation gain / sqrt(fan), where the fan is `share_in` of the fan-in and the rest of the fan-out. */
static dlr_tensor *fill_by_fan(dlr_context *ctx, const char *name, dlr_tensor *x, double gain, double share_in,
                               bool uniform) {
    bool tracking;
    if (!start_weight(ctx, name, x, gain, &tracking)) return NULL;
    double count = (double)dlr_numel(x);
    if (count > 0) {
        double fan = share_in * (count / (double)x->shape[0]) + (1 - share_in) * (count / (double)x->shape[1]);
        double std = gain / sqrt(fan);
        if (uniform)
            dlr_uniform_(ctx, x, -sqrt(3) * std, sqrt(3) * std);
        else
            dlr_normal_(ctx, x, 0, std);
    }
    return finish(ctx, x, tracking);
}

dlr_tensor *dlr_xavier_uniform_(dlr_context *ctx, dlr_tensor *x, double gain) {
    return fill_by_fan(ctx, "xavier_uniform_", x, gain, 0.5, true);
}

dlr_tensor *dlr_xavier_normal_(dlr_context *ctx, dlr_tensor *x, double gain) {
    return fill_by_fan(ctx, "xavier_normal_", x, gain, 0.5, false);
}

dlr_tensor *dlr_kaiming_uniform_(dlr_context *ctx, dlr_tensor *x, double gain, bool fan_out) {
    return fill_by_fan(ctx, "kaiming_uniform_", x, gain, fan_out ? 0 : 1, true);
}

dlr_tensor *dlr_kaiming_normal_(dlr_context *ctx, dlr_tensor *x, double gain, bool fan_out) {
    return fill_by_fan(ctx, "kaiming_normal_", x, gain, fan_out ? 0 : 1, false);
}

dlr_tensor *dlr_trunc_normal_(dlr_context *ctx, dlr_tensor *x, double mean, double std, double low, double high) {
    static const dlr_op op = {.name = "trunc_normal_", .kernel = DLR_KERNEL_NORMAL_QUANTILE};
    if (!(isfinite(mean) && isfinite(std) && std > 0 && low < high))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "%s: expected a finite mean, a finite std above 0 and a < b, got mean %g, std %g and [%g, %g]",
                        op.name, mean, std, low, high);
    bool tracking;
    if (!start(ctx, op.name, x, &tracking)) return NULL;
    dlr_tensor *draws = dlr_uniform_(ctx, dlr_new(ctx, op.name, DLR_FLOAT64, x->shape, x->ndim), 0, 1);
    dlr_apply(ctx, &op, &(dlr_call){.out = {draws}, .num = {(low - mean) / std, (high - mean) / std}});
    dlr_add_(ctx, dlr_mul_(ctx, draws, dlr_number(ctx, std)), dlr_number(ctx, mean));
    dlr_copy_(ctx, x, dlr_clamp(ctx, draws, dlr_number(ctx, low), dlr_number(ctx, high)));
    return finish(ctx, x, tracking);
}

dlr_tensor *dlr_orthogonal_(dlr_context *ctx, dlr_tensor *x, double gain) {
    static const dlr_op op = {.name = "orthogonal_", .kernel = DLR_KERNEL_ORTHONORMALIZE};
    bool tracking;
    if (!start_weight(ctx, op.name, x, gain, &tracking)) return NULL;
    if (dlr_numel(x) > 0) {
        int64_t rows = x->shape[0], columns = dlr_numel(x) / rows;
        int64_t wide[] = {dlr_min64(rows, columns), dlr_max64(rows, columns)};
        dlr_tensor *matrix = dlr_normal_(ctx, dlr_new(ctx, op.name, DLR_FLOAT64, wide, 2), 0, 1);
        matrix = dlr_scale(ctx, dlr_apply(ctx, &op, &(dlr_call){.out = {matrix}}), gain);
        if (rows > columns) matrix = dlr_transpose(ctx, matrix, 0, 1);
        dlr_copy_(ctx, x, dlr_reshape(ctx, matrix, x->shape, x->ndim));
    }
    return finish(ctx, x, tracking);
}
