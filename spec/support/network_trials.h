/* Random networks that give the planner's rewrites something to do, and much that they must leave alone. */
#ifndef DLR_SPEC_NETWORK_TRIALS_H
#define DLR_SPEC_NETWORK_TRIALS_H

#include "support/trials.h"

enum { MAX_VALUES = 12 };

/* Values are images of one shape. */
typedef struct network {
    trial *t;
    dlr_context *ctx;
    int64_t shape[4];
    dlr_tensor *values[MAX_VALUES], *weight, *scale;
    int count;
} network;

static inline dlr_tensor *any_value(network *n) { return n->values[between(n->t, 0, n->count - 1)]; }
static inline dlr_tensor *recent_value(network *n) { return one_in(n->t, 4) ? any_value(n) : n->values[n->count - 1]; }

static inline dlr_tensor *convolved(network *n, dlr_tensor *x) { return dlr_conv2d(n->ctx, x, n->weight, NULL, NULL); }

/* With whole numbers the statistics are fixed, so that all values stay exact and no rounding tips a ReLU. */
static inline dlr_tensor *normalized(network *n, dlr_tensor *x, dlr_tensor *weight) {
    dlr_tensor *bias = random_tensor(n->t, n->shape + 1, 1);
    if (!n->t->whole) return dlr_batch_norm(n->ctx, x, NULL, NULL, weight, bias, true, 0.1, 0.1);
    dlr_tensor *variance = dlr_full(n->ctx, DLR_FLOAT32, n->shape + 1, 1, 4);
    return dlr_batch_norm(n->ctx, x, bias, variance, weight, bias, false, 0.1, 0);
}

static inline dlr_tensor *pooled(network *n, dlr_tensor *x) {
    int64_t stride[] = {between(n->t, 1, 2), 2};
    dlr_tensor *y = dlr_max_pool2d(n->ctx, x, (int64_t[]){2, 2}, stride, NULL, NULL, false, NULL);
    if (one_in(n->t, 4)) dlr_add_(n->ctx, y, dlr_number(n->ctx, -1));
    return dlr_interpolate(n->ctx, maybe_relu(n->t, y), n->shape + 2, NULL, 2, DLR_INTERPOLATE_NEAREST, false);
}

static inline dlr_tensor *joined(network *n, dlr_tensor *a, dlr_tensor *b) {
    int64_t dim = between(n->t, 0, 3);
    dlr_tensor *both = dlr_cat(n->ctx, (dlr_tensor *[]){a, b}, 2, dim);
    if (one_in(n->t, 4)) dlr_fill_(n->ctx, dlr_narrow(n->ctx, both, dim, 0, 1), 1);
    return dlr_narrow(n->ctx, both, dim, between(n->t, 0, n->shape[dim]), n->shape[dim]);
}

/* Writes, between a producer and its consumer, to something that one of them reads. */
static inline dlr_tensor *disturbed(network *n) {
    dlr_context *ctx = n->ctx;
    bool tracking = dlr_set_grad_enabled(ctx, false);
    dlr_tensor *input = dlr_clone(ctx, any_value(n)), *other = dlr_clone(ctx, any_value(n));
    dlr_tensor *weight = random_tensor(n->t, n->shape + 1, 1);
    dlr_tensor *made = one_in(n->t, 2) ? convolved(n, input) : normalized(n, input, weight);
    dlr_tensor *targets[] = {input, other, made, weight, dlr_narrow(ctx, made, 0, 1, 1)}, *seen = NULL;
    for (int round = 0; round < 2; round++) dlr_add_(ctx, targets[between(n->t, 0, 4)], dlr_number(ctx, 1));
    if (one_in(n->t, 3)) seen = dlr_clone(ctx, made);
    dlr_tensor *sums[] = {made, other, NULL}, *sum = sums[between(n->t, 0, 2)];
    sum = sum ? dlr_add_(ctx, sum, sum == made ? other : made) : dlr_add(ctx, made, other);
    sum = dlr_sub(ctx, maybe_relu(n->t, sum), seen ? seen : input);
    dlr_set_grad_enabled(ctx, tracking);
    return dlr_add(ctx, recent_value(n), sum);
}

static inline dlr_tensor *next_value(network *n) {
    dlr_context *ctx = n->ctx;
    dlr_tensor *x = recent_value(n), *other = any_value(n);
    switch (between(n->t, 0, 10)) {
    case 0: return maybe_relu(n->t, convolved(n, x));
    case 1: return maybe_relu(n->t, normalized(n, x, n->scale));
    case 2: return convolved(n, dlr_relu(ctx, normalized(n, x, n->scale)));
    case 3: return maybe_relu(n->t, dlr_add(ctx, normalized(n, x, NULL), other));
    case 4: return maybe_relu(n->t, dlr_add(ctx, x, other));
    case 5: return maybe_relu(n->t, dlr_add_(ctx, convolved(n, x), other));
    case 6: return pooled(n, dlr_relu(ctx, convolved(n, x)));
    case 7: return pooled(n, x);
    case 8: return joined(n, x, other);
    case 9: return dlr_add(ctx, x, dlr_transpose(ctx, dlr_neg(ctx, other), 2, 3));
    default: return disturbed(n);
    }
}

static inline void run_network(trial *t, int64_t samples, int64_t channels, int64_t side) {
    network n = {t, t->ctx, {samples, channels, side, side}};
    dlr_tensor *x = parameter(t, n.shape, 4);
    /* Two terms in each sum keep whole numbers small. */
    dlr_tensor *rows = dlr_zeros(t->ctx, DLR_FLOAT32, (int64_t[]){channels, channels}, 2);
    for (int64_t i = 0; i < 2 * channels; i++) {
        dlr_tensor *row = dlr_select(t->ctx, rows, 0, i / 2);
        dlr_fill_(t->ctx, dlr_select(t->ctx, row, 0, between(t, 0, channels - 1)), i % 2 ? 1 : -1);
    }
    n.weight = dlr_detach(t->ctx, dlr_clone(t->ctx, dlr_unsqueeze(t->ctx, dlr_unsqueeze(t->ctx, rows, 2), 3)));
    dlr_set_requires_grad(t->ctx, n.weight, true);
    n.scale = parameter(t, n.shape + 1, 1);
    if (one_in(t, 2)) dlr_synchronize(t->ctx);

    n.values[n.count++] = dlr_add(t->ctx, convolved(&n, normalized(&n, x, n.scale)), x);
    for (int64_t layers = between(t, 1, 6); layers > 0; layers--, n.count++) n.values[n.count] = next_value(&n);
    dlr_tensor *y = n.values[n.count - 1];
    if (one_in(t, 4)) {
        t->results[t->count++] = dlr_keep(t->ctx, dlr_detach(t->ctx, any_value(&n)));
        t->results[t->count++] = dlr_keep(t->ctx, dlr_detach(t->ctx, dlr_neg(t->ctx, y)));
    } else {
        finish_trial(t, one_in(t, 2) ? y : dlr_neg(t->ctx, y), (dlr_tensor *[]){x, n.weight, n.scale});
    }
}

static inline void small_network(trial *t) {
    int64_t samples = between(t, 2, 3), channels = one_in(t, 2) ? 16 : between(t, 1, 20);
    run_network(t, samples, channels, between(t, 2, 5));
}

#endif
