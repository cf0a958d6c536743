/* Batch, layer and group norm. Each takes statistics, then normalises by them; the gradient takes two sums, then
 * combines them. Between the halves lie only small tensors, which is where groups of channels, or the batches of
 * several ranks, are pooled. */
#include "layout.h"
#include "peers.h"
#include <math.h>
#include <string.h>

/* Operands. RSTD is 1 / sqrt(variance + eps), and SHARE is 1 / the values that all ranks have in a channel. */
enum { INPUT, MEAN, RSTD, WEIGHT, BIAS, SHARE };
enum { KIND, GROUPS, PEERS, RANKS }; /* attributes; the last two are a dlr_peers and a dlr_group */
enum { BATCH, FIXED, LAYER, GROUP }; /* where the statistics came from */

static dlr_dtype statistics_type(const dlr_tensor *x) { return x->dtype == DLR_FLOAT64 ? DLR_FLOAT64 : DLR_FLOAT32; }

/* Runs one of the kernels that reduce in[0] to two tensors of `shape`. */
static void reduce_twice(dlr_context *ctx, const dlr_op *op, dlr_call call, const int64_t *shape, dlr_tensor **out) {
    const dlr_tensor *x = call.in[0];
    for (int k = 0; k < 2; k++) out[k] = call.out[k] = dlr_new(ctx, op->name, statistics_type(x), shape, x->ndim);
    dlr_apply(ctx, op, &call);
}

/* Replaces each value of `x` [n, c, 1...] by the mean of its group. */
static dlr_tensor *group_mean(dlr_context *ctx, dlr_tensor *x, int64_t groups) {
    if (dlr_failed(ctx)) return NULL;
    if (dlr_numel(x) == 0) return x;
    int64_t shape[] = {x->shape[0], groups, x->shape[1] / groups};
    dlr_tensor *mean = dlr_mean(ctx, dlr_reshape(ctx, x, shape, 3), (const int64_t[]){2}, 1, true);
    return dlr_reshape(ctx, dlr_expand(ctx, mean, shape, 3), x->shape, x->ndim);
}

/* Replaces the gradient's two sums by their means over all ranks' batches. */
static void pool_sums(dlr_context *ctx, const dlr_node *node, dlr_tensor **sums) {
    const dlr_peers *peers;
    dlr_group *group;
    memcpy((void *)&peers, &node->saved.attr[PEERS], sizeof(void *));
    memcpy((void *)&group, &node->saved.attr[RANKS], sizeof(void *));
    dlr_tensor *both = dlr_received(ctx, node);
    if (!both) both = dlr_keep_received(ctx, node, peers->sum(ctx, group, dlr_stack(ctx, sums, 2, 0)));
    dlr_tensor *means = dlr_mul(ctx, both, node->saved.in[SHARE]);
    for (int k = 0; k < 2; k++) sums[k] = dlr_select(ctx, means, 0, k);
}

/* The means of `x` over the elements that share their statistics. */
static dlr_tensor *shared_mean(dlr_context *ctx, const dlr_node *node, dlr_tensor *x) {
    const dlr_tensor *mean = node->saved.in[MEAN];
    int64_t dims[DLR_MAX_DIMS];
    int count = 0;
    for (int d = 0; d < mean->ndim; d++)
        if (mean->shape[d] == 1) dims[count++] = d;
    if (count) x = dlr_mean(ctx, x, dims, count, true);
    return node->saved.attr[KIND] == GROUP ? group_mean(ctx, x, node->saved.attr[GROUPS]) : x;
}

/* normalize_grad() under create_graph, which takes the statistics again so that they depend on the input. */
static void tracked_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_tensor *x = node->saved.in[INPUT], *rstd = node->saved.in[RSTD], *weight = node->saved.in[WEIGHT];
    bool fixed = node->saved.attr[KIND] == FIXED;
    x = dlr_cast(ctx, x, rstd->dtype);
    dy = dlr_cast(ctx, dy, rstd->dtype);
    dlr_tensor *centred = dlr_sub(ctx, x, fixed ? node->saved.in[MEAN] : shared_mean(ctx, node, x));
    if (!fixed) { /* the saved value, which has eps in it, plus a change of zero */
        dlr_tensor *variance = shared_mean(ctx, node, dlr_square(ctx, centred));
        dlr_tensor *change = dlr_sub(ctx, variance, dlr_detach(ctx, variance));
        rstd = dlr_rsqrt(ctx, dlr_add(ctx, dlr_reciprocal(ctx, dlr_square(ctx, rstd)), change));
    }
    dlr_tensor *z = dlr_mul(ctx, centred, rstd);
    if (dlr_needs_grad(node, BIAS)) dx[BIAS] = dy;
    if (dlr_needs_grad(node, WEIGHT)) dx[WEIGHT] = dlr_mul(ctx, dy, z);
    if (!dlr_needs_grad(node, INPUT)) return;
    dlr_tensor *g = weight ? dlr_mul(ctx, dy, weight) : dy;
    if (!fixed) {
        dlr_tensor *along_z = dlr_mul(ctx, z, shared_mean(ctx, node, dlr_mul(ctx, g, z)));
        g = dlr_sub(ctx, dlr_sub(ctx, g, shared_mean(ctx, node, g)), along_z);
    }
    dx[INPUT] = dlr_mul(ctx, g, rstd);
}

/* With z = (x - mean) * rstd and g = dy * weight: dx = rstd * (g - mean(g) - z * mean(g * z)). */
static void normalize_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    static const dlr_op sums_op = {.name = "normalisation's gradient", .kernel = DLR_KERNEL_NORMALIZE_SUMS};
    static const dlr_op input_op = {.name = "normalisation's gradient", .kernel = DLR_KERNEL_NORMALIZE_GRAD};
    if (dlr_grad_enabled(ctx)) {
        tracked_grad(ctx, node, dy, dx);
        return;
    }
    dlr_tensor *x = node->saved.in[INPUT], *mean = node->saved.in[MEAN], *rstd = node->saved.in[RSTD];
    dlr_tensor *weight = node->saved.in[WEIGHT], *sums[2] = {NULL, NULL};
    int64_t kind = node->saved.attr[KIND];
    dy = dlr_laid_out_as(ctx, dy, x);

    if (dlr_needs_grad(node, WEIGHT) || dlr_needs_grad(node, BIAS)) {
        const int64_t *shape = kind == LAYER ? node->edge[weight ? WEIGHT : BIAS].shape : mean->shape;
        reduce_twice(ctx, &sums_op, (dlr_call){.in = {x, mean, rstd, dy}}, shape, sums);
        if (dlr_needs_grad(node, BIAS)) dx[BIAS] = sums[0];
        if (dlr_needs_grad(node, WEIGHT)) dx[WEIGHT] = sums[1];
    }
    if (node->op->collective) { /* even if only another rank's input needs a gradient */
        if (!sums[0]) reduce_twice(ctx, &sums_op, (dlr_call){.in = {x, mean, rstd, dy}}, mean->shape, sums);
        pool_sums(ctx, node, sums);
    }
    if (!dlr_needs_grad(node, INPUT)) return;

    /* Only layer norm's weight varies among the elements that a sum covers; the others' joins the scale. */
    dlr_tensor *scale = rstd;
    if (weight && kind == LAYER) dy = dlr_mul(ctx, dy, weight);
    if (weight && kind != LAYER) scale = dlr_mul(ctx, rstd, weight);
    if (kind == FIXED) {
        dx[INPUT] = dlr_mul(ctx, dy, scale);
        return;
    }
    if (kind == LAYER || !sums[0])
        reduce_twice(ctx, &sums_op, (dlr_call){.in = {x, mean, rstd, dy}}, mean->shape, sums);
    for (int k = 0; k < 2; k++) {
        sums[k] = dlr_mul(ctx, sums[k], scale);
        if (kind == GROUP) sums[k] = group_mean(ctx, sums[k], node->saved.attr[GROUPS]);
    }
    dlr_call call = {.in = {x, mean, scale, dy, sums[0], dlr_mul(ctx, sums[1], rstd)},
                     .out = {dlr_new_like(ctx, x, x->dtype)},
                     .num = {node->op->collective ? 1 : (double)dlr_numel(mean) / (double)dlr_max64(dlr_numel(x), 1)}};
    dx[INPUT] = dlr_apply(ctx, &input_op, &call);
}

#define SAVED (DLR_SAVE_IN(INPUT) | DLR_SAVE_IN(MEAN) | DLR_SAVE_IN(RSTD) | DLR_SAVE_IN(WEIGHT))
#define NORM_OP(op_name) \
    { .name = (op_name), .kernel = DLR_KERNEL_NORMALIZE, .higher_order = true, .grad = normalize_grad, .saves = SAVED }
static const dlr_op batch_norm_op = NORM_OP("batch_norm"), layer_norm_op = NORM_OP("layer_norm"),
                    group_norm_op = NORM_OP("group_norm");
/* The kernel and the node are apart here, as only the node takes the ranks and their share. */
static const dlr_op pooled_op = {.name = "sync_batch_norm", .kernel = DLR_KERNEL_NORMALIZE};
static const dlr_op pooled_node_op = {
    .name = "sync_batch_norm", .saves = SAVED | DLR_SAVE_IN(SHARE), .collective = true, .grad = normalize_grad};

/* One normalisation on its way. `moments` are the mean and the variance, which stay out of the graph. */
typedef struct norm {
    const dlr_op *op;
    dlr_tensor *x, *weight, *bias, *moments[2];
    int64_t kind, groups;
    double eps;
    const dlr_peers *peers; /* with these, the moments are those of `total` values on all of `ranks` */
    dlr_group *ranks;
    dlr_tensor *total;
} norm;

static void take_moments(dlr_context *ctx, norm *n, const int64_t *shape) {
    static const dlr_op moments_op = {.name = "normalisation", .kernel = DLR_KERNEL_MOMENTS};
    if (!dlr_failed(ctx)) reduce_twice(ctx, &moments_op, (dlr_call){.in = {n->x}}, shape, n->moments);
}

static dlr_tensor *at_least_one(dlr_context *ctx, dlr_tensor *x) { return dlr_clamp(ctx, x, dlr_number(ctx, 1), NULL); }

/* `shape` lines the parameters up with the input. */
static dlr_tensor *normalize(dlr_context *ctx, const norm *n, const int64_t *shape) {
    if (dlr_failed(ctx)) return NULL;
    dlr_call call = {.in = {n->x, n->moments[0]}, .attr = {n->kind, n->groups}};
    call.in[RSTD] = dlr_rsqrt(ctx, dlr_add(ctx, n->moments[1], dlr_number(ctx, n->eps)));
    if (n->weight) call.in[WEIGHT] = dlr_reshape(ctx, dlr_contiguous(ctx, n->weight), shape, n->x->ndim);
    if (n->bias) call.in[BIAS] = dlr_reshape(ctx, dlr_contiguous(ctx, n->bias), shape, n->x->ndim);
    call.out[0] = dlr_new_like(ctx, n->x, n->x->dtype);
    dlr_tensor *y = dlr_apply(ctx, n->op, &call);
    if (!y || !n->peers) return y;
    call.in[SHARE] = dlr_cast(ctx, dlr_reciprocal(ctx, at_least_one(ctx, n->total)), statistics_type(y));
    call.attr[PEERS] = (intptr_t)n->peers;
    call.attr[RANKS] = (intptr_t)n->ranks;
    return dlr_track(ctx, &pooled_node_op, &call, y, call.in, SHARE);
}

static bool check_parameter(dlr_context *ctx, const norm *n, const char *role, const dlr_tensor *parameter,
                            const int64_t *shape, int ndim) {
    if (!parameter) return true;
    bool fits = parameter->ndim == ndim;
    for (int d = 0; fits && d < ndim; d++) fits = parameter->shape[d] == shape[d];
    if (!fits)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s of shape %s for input %s, got %s", n->op->name, role,
                        dlr_sizes_text(shape, ndim).text, dlr_shape_text(n->x).text, dlr_shape_text(parameter).text);
    if (parameter->dtype != n->x->dtype && parameter->dtype != statistics_type(n->x))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s of the input's type %s, got %s", n->op->name, role,
                        dlr_dtype_name(n->x->dtype), dlr_dtype_name(parameter->dtype));
    return true;
}

/* `shape` is what the parameters should have. */
static bool check_norm(dlr_context *ctx, const norm *n, const int64_t *shape, int ndim) {
    if (!dlr_check_float(ctx, n->op->name, "input", n->x)) return false;
    if (!(n->eps >= 0 && isfinite(n->eps)))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a finite eps of 0 or more, got %g", n->op->name, n->eps);
    return check_parameter(ctx, n, "weight", n->weight, shape, ndim) &&
           check_parameter(ctx, n, "bias", n->bias, shape, ndim);
}

/* Checks a norm of [n, c, ...], and sets `shape` to [1, c, 1...]. */
static bool check_channel_norm(dlr_context *ctx, const norm *n, int64_t *shape) {
    if (!DLR_GIVEN(ctx, n->op->name, n->x)) return false;
    if (n->x->ndim < 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected input [n, channels, ...], got %s", n->op->name,
                        dlr_shape_text(n->x).text);
    for (int d = 0; d < n->x->ndim; d++) shape[d] = d == 1 ? n->x->shape[1] : 1;
    return check_norm(ctx, n, &shape[1], 1);
}

static bool check_running(dlr_context *ctx, const norm *n, dlr_tensor *const *running, double momentum) {
    static const char *const roles[] = {"running_mean", "running_var"};
    if (!running[0] != !running[1] || (n->kind == FIXED && !running[0]))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "batch_norm: expected both running_mean and running_var%s",
                        n->kind == FIXED ? " when not training" : ", or neither");
    if (!isfinite(momentum))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "batch_norm: expected a finite momentum, got %g", momentum);
    for (int k = 0; k < 2 && running[k]; k++) {
        if (!check_parameter(ctx, n, roles[k], running[k], &n->x->shape[1], 1)) return false;
        if (dlr_is_tracked(ctx, running[k]))
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "batch_norm: %s may not require a gradient", roles[k]);
        if (n->kind == BATCH && !dlr_check_writable(ctx, "batch_norm", running[k])) return false;
    }
    return true;
}

/* Everything that needs memory comes before the first write, so that a call which fails can be repeated. */
static void update_running(dlr_context *ctx, const norm *n, dlr_tensor *const *running, double momentum) {
    double count = (double)dlr_numel(n->x) / (double)n->x->shape[1];
    dlr_tensor *share = dlr_number(ctx, momentum), *unbiased;
    if (n->total) { /* which only the device knows; without two values nothing moves */
        dlr_tensor *one = dlr_number(ctx, 1);
        unbiased = dlr_div(ctx, n->total, at_least_one(ctx, dlr_sub(ctx, n->total, one)));
        share = dlr_mul(ctx, dlr_cast(ctx, dlr_gt(ctx, n->total, one), DLR_FLOAT64), share);
    } else {
        unbiased = dlr_number(ctx, count / (count - 1));
    }
    dlr_tensor *batch[] = {n->moments[0], dlr_mul(ctx, n->moments[1], unbiased)}, *next[2];
    for (int k = 0; k < 2; k++) next[k] = dlr_lerp(ctx, running[k], dlr_flatten(ctx, batch[k], 0, -1), share);
    for (int k = 0; k < 2; k++) dlr_copy_(ctx, running[k], next[k]);
}

static dlr_tensor *refuse_single_value(dlr_context *ctx, const norm *n) {
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                    "%s: expected more than 1 value per channel when training, got input %s%s; drop a last batch of "
                    "one sample, or use evaluation mode",
                    n->op->name, dlr_shape_text(n->x).text, n->peers ? " and nothing on the other ranks" : "");
}

dlr_tensor *dlr_batch_norm(dlr_context *ctx, dlr_tensor *x, dlr_tensor *running_mean, dlr_tensor *running_var,
                           dlr_tensor *weight, dlr_tensor *bias, bool training, double momentum, double eps) {
    norm n = {&batch_norm_op, x, weight, bias, .kind = training ? BATCH : FIXED, .eps = eps};
    dlr_tensor *running[] = {running_mean, running_var};
    int64_t shape[DLR_MAX_DIMS];
    if (!check_channel_norm(ctx, &n, shape) || !check_running(ctx, &n, running, momentum)) return NULL;
    bool empty = dlr_numel(x) == 0;
    if (training && !empty && dlr_numel(x) == x->shape[1]) return refuse_single_value(ctx, &n);

    n.x = dlr_densified(ctx, x);
    if (training) {
        take_moments(ctx, &n, shape);
    } else {
        /* A copy of the mean, since training may move the running one before this call's backward pass. */
        dlr_tensor *given[] = {dlr_grad_enabled(ctx) ? dlr_clone(ctx, running_mean) : running_mean, running_var};
        for (int k = 0; k < 2; k++)
            n.moments[k] = dlr_reshape(ctx, dlr_cast(ctx, given[k], statistics_type(x)), shape, x->ndim);
    }
    dlr_tensor *y = normalize(ctx, &n, shape);
    if (y && training && running_mean && !empty) update_running(ctx, &n, running, momentum);
    return dlr_failed(ctx) ? NULL : y;
}

/* Every rank's means, variances and count of values in a channel: float64 [ranks, 2 c + 1]. */
static dlr_tensor *gather_moments(dlr_context *ctx, norm *n, const int64_t *shape) {
    take_moments(ctx, n, shape);
    if (dlr_failed(ctx)) return NULL;
    int64_t channels = shape[1], length = 2 * channels + 1;
    dlr_tensor *row = dlr_new(ctx, n->op->name, DLR_FLOAT64, &length, 1);
    for (int k = 0; k < 2; k++)
        dlr_copy_(ctx, dlr_narrow(ctx, row, 0, k * channels, channels), dlr_flatten(ctx, n->moments[k], 0, -1));
    dlr_fill_(ctx, dlr_narrow(ctx, row, 0, 2 * channels, 1), (double)dlr_numel(n->x) / (double)channels);
    return n->peers->gather(ctx, n->ranks, row);
}

/* The variance is that within the ranks plus that between them, which cancels nothing however large the mean is. */
static void pool_moments(dlr_context *ctx, norm *n, dlr_tensor *all, const int64_t *shape) {
    const int64_t channels = shape[1], ranks[] = {0};
    dlr_tensor *means = dlr_narrow(ctx, all, 1, 0, channels), *within = dlr_narrow(ctx, all, 1, channels, channels);
    dlr_tensor *counts = dlr_narrow(ctx, all, 1, 2 * channels, 1);
    n->total = dlr_sum(ctx, counts, NULL, 0, false);
    dlr_tensor *weights = dlr_div(ctx, counts, at_least_one(ctx, n->total));
    dlr_tensor *mean = dlr_sum(ctx, dlr_mul(ctx, weights, means), ranks, 1, false);
    dlr_tensor *spread = dlr_add(ctx, within, dlr_square(ctx, dlr_sub(ctx, means, mean)));
    dlr_tensor *pooled[] = {mean, dlr_sum(ctx, dlr_mul(ctx, weights, spread), ranks, 1, false)};
    for (int k = 0; k < 2 && !dlr_failed(ctx); k++)
        n->moments[k] = dlr_reshape(ctx, dlr_cast(ctx, pooled[k], statistics_type(n->x)), shape, n->x->ndim);
}

dlr_tensor *dlr_batch_norm_among(dlr_context *ctx, const dlr_peers *peers, dlr_group *group, dlr_tensor *x,
                                 dlr_tensor *const *running, dlr_tensor *weight, dlr_tensor *bias, double momentum,
                                 double eps) {
    norm n = {&pooled_op, x, weight, bias, .kind = BATCH, .eps = eps, .peers = peers, .ranks = group};
    int64_t shape[DLR_MAX_DIMS];
    if (!check_channel_norm(ctx, &n, shape) || !check_running(ctx, &n, running, momentum)) return NULL;
    if (x->shape[1] == 0) return dlr_batch_norm(ctx, x, running[0], running[1], weight, bias, true, momentum, eps);

    n.x = dlr_densified(ctx, x);
    dlr_tensor *all = dlr_received(ctx, x);
    if (!all) all = dlr_keep_received(ctx, x, gather_moments(ctx, &n, shape));
    pool_moments(ctx, &n, all, shape);
    /* Only a rank with a single value has to read the total. */
    if (dlr_numel(x) == x->shape[1] && dlr_item(ctx, n.total) == 1) refuse_single_value(ctx, &n);
    dlr_tensor *y = normalize(ctx, &n, shape);
    if (y && running[0]) update_running(ctx, &n, running, momentum);
    if (dlr_error_status(ctx) != DLR_ERROR_MEMORY) dlr_drop_received(ctx);
    return dlr_failed(ctx) ? NULL : y;
}

dlr_tensor *dlr_layer_norm(dlr_context *ctx, dlr_tensor *x, const int64_t *normalized_shape, int count,
                           dlr_tensor *weight, dlr_tensor *bias, double eps) {
    if (!DLR_GIVEN(ctx, "layer_norm", x)) return NULL;
    if (!normalized_shape || count < 1 || count > DLR_MAX_DIMS)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "layer_norm: expected a normalized_shape of 1 to %d sizes, got %d",
                        DLR_MAX_DIMS, normalized_shape ? count : 0);
    int leading = x->ndim - count;
    bool fits = leading >= 0;
    for (int d = 0; fits && d < count; d++) fits = x->shape[leading + d] == normalized_shape[d];
    if (!fits)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "layer_norm: expected input whose shape ends in %s, got %s",
                        dlr_sizes_text(normalized_shape, count).text, dlr_shape_text(x).text);
    norm n = {&layer_norm_op, x, weight, bias, .kind = LAYER, .eps = eps};
    if (!check_norm(ctx, &n, normalized_shape, count)) return NULL;

    int64_t rows[DLR_MAX_DIMS], features[DLR_MAX_DIMS];
    for (int d = 0; d < x->ndim; d++) {
        rows[d] = d < leading ? x->shape[d] : 1;
        features[d] = d < leading ? 1 : x->shape[d];
    }
    n.x = dlr_contiguous(ctx, x);
    take_moments(ctx, &n, rows);
    return normalize(ctx, &n, features);
}

dlr_tensor *dlr_group_norm(dlr_context *ctx, dlr_tensor *x, int64_t num_groups, dlr_tensor *weight, dlr_tensor *bias,
                           double eps) {
    norm n = {&group_norm_op, x, weight, bias, .kind = GROUP, .groups = num_groups, .eps = eps};
    int64_t shape[DLR_MAX_DIMS], planes[DLR_MAX_DIMS];
    if (!check_channel_norm(ctx, &n, shape)) return NULL;
    if (num_groups < 1 || x->shape[1] % num_groups != 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "group_norm: expected num_groups to divide the channels of input %s, got %lld",
                        dlr_shape_text(x).text, (long long)num_groups);

    /* Statistics per plane suit either memory order. A group's variance is that within its planes plus that between. */
    for (int d = 0; d < x->ndim; d++) planes[d] = d < 2 ? x->shape[d] : 1;
    n.x = dlr_densified(ctx, x);
    take_moments(ctx, &n, planes);
    dlr_tensor *mean = group_mean(ctx, n.moments[0], num_groups);
    dlr_tensor *between = dlr_square(ctx, dlr_sub(ctx, n.moments[0], mean));
    n.moments[0] = mean;
    n.moments[1] = group_mean(ctx, dlr_add(ctx, n.moments[1], between), num_groups);
    return normalize(ctx, &n, shape);
}

dlr_tensor *dlr_normalize(dlr_context *ctx, dlr_tensor *x, double p, const int64_t *dims, int count, double eps) {
    unsigned mask;
    if (!DLR_GIVEN(ctx, "normalize", x) || !dlr_check_float(ctx, "normalize", "input", x) ||
        !dlr_check_dims(ctx, "normalize", dims, count, x->ndim, &mask))
        return NULL;
    return dlr_div(ctx, x, dlr_clamp(ctx, dlr_norm(ctx, x, dims, count, true, p), dlr_number(ctx, eps), NULL));
}
