/* Our GPU kernels against the CPU's reference loops. The GPU has two multiprocessors, so that modest tensors are enough
 * to make blocks loop and to split reductions. */
#include "binding.h"
#include "comparisons.h"
#include "kernels/functions.h"

#ifndef DLR_WITHOUT_DOUBLES
#include "double.h"
#endif

enum { MANY = 20000, SOME = 4000 };

static extent some_shape(comparison *c, int64_t most) { return some_extent(c, (int)choose(c, 1, 4), most); }

/* ---- Core ---- */

static void copies(comparison *c) {
    extent e =
        chance(c, 3) ? (extent){3, {choose(c, 1, 40), choose(c, 16, 40), choose(c, 16, 40)}} : some_shape(c, MANY);
    dlr_dtype from = any_type(c), to = chance(c, 2) ? from : is_real(from) ? real_type(c) : any_type(c);
    dlr_tensor *x = maybe_broadcast(c, from, e, (values){-300, 300, false, true}), *y = some_tensor(c, to, e, SMOOTH);
    dlr_tensor *filled = some_tensor(c, any_type(c), e, SMOOTH);
    start(c);
    keep_exactly(c, dlr_copy_(c->ctx, y, x));
    keep_exactly(c, dlr_fill_(c->ctx, filled, some_value(c, (values){-99, 99})));
}

static void functions(comparison *c) {
    static const char *const unbounded[] = {"tan", "pow", "floor_divide", "trunc_divide"};
    int function = (int)choose(c, 0, DLR_FUNCTION_COUNT - 1);
    extent e = some_shape(c, chance(c, 10) ? 5 * MANY : SOME);
    dlr_dtype dtype = chance(c, 6) ? DLR_INT32 : real_type(c);
    values range = {-2, 2, false, true};
    for (size_t i = 0; i < sizeof unbounded / sizeof *unbounded; i++)
        if (function == dlr_function_find(unbounded[i])) range = (values){0.5, 1.5};
    if (!is_real(dtype)) range = WHOLE(1, 9);
    dlr_tensor *operands[3];
    for (int k = 0; k < 3; k++) {
        dlr_dtype own = k == 0 && function == DLR_FUNCTION_WHERE ? DLR_BOOL
                        : is_real(dtype) && chance(c, 8)         ? real_type(c)
                                                                 : dtype;
        operands[k] = k && chance(c, 4) ? dlr_number(c->ctx, some_value(c, range))
                                        : maybe_broadcast(c, own, e, own == DLR_BOOL ? WHOLE(0, 1) : range);
    }
    start(c);
    keep_rounded(c, dlr_pointwise(c->ctx, function, operands[0], operands[1], operands[2]));
}

/* In a step the planner folds the ReLU into the sum, and its gradient into the product. */
static void epilogues(comparison *c) {
    dlr_context *ctx = c->ctx;
    extent e = some_shape(c, MANY);
    dlr_dtype dtype = real_type(c);
    dlr_tensor *x = tracked(c, some_tensor(c, dtype, e, (values){-3, 3, true, true}));
    dlr_tensor *other = maybe_broadcast(c, dtype, e, WHOLE(-2, 2));
    start(c);
    dlr_tensor *y = dlr_mul(ctx, dlr_relu(ctx, dlr_add(ctx, x, other)), other);
    backward_from(c, y);
    keep_exactly(c, y);
    keep_exactly(c, dlr_grad(ctx, x));
}

/* Tiny ops that share launches in a step, though each reads what other threads wrote in the one before. */
static void bundles(comparison *c) {
    dlr_context *ctx = c->ctx;
    int64_t size = choose(c, 30, 1030);
    dlr_tensor *x =
        some_tensor(c, any_type(c) == DLR_INT32 ? DLR_INT32 : real_type(c), (extent){1, {size}}, WHOLE(-3, 3));
    start(c);
    for (int64_t steps = choose(c, 2, 12); steps > 0; steps--, size--) {
        dlr_tensor *head = dlr_narrow(ctx, x, 0, 0, size - 1), *tail = dlr_narrow(ctx, x, 0, 1, size - 1);
        dlr_tensor *bound = dlr_number(ctx, some_value(c, WHOLE(5, 9)));
        x = dlr_clamp(ctx, dlr_sub(ctx, dlr_clone(ctx, tail), head), dlr_number(ctx, -9), bound);
        if (chance(c, 3)) dlr_fill_(ctx, dlr_select(ctx, x, 0, size / 2), some_value(c, WHOLE(-3, 3)));
    }
    keep_exactly(c, x);
}

static void reductions(comparison *c) {
    dlr_context *ctx = c->ctx;
    extent e = some_shape(c, chance(c, 2) ? 5 * MANY : SOME);
    int64_t dims[DLR_MAX_DIMS];
    int count = 0;
    for (int d = 0; d < e.ndim; d++)
        if (chance(c, 2)) dims[count++] = d;
    dlr_dtype dtype = any_type(c);
    int64_t how = choose(c, 0, 7);
    values range = how < 4 ? WHOLE(-3, 3) : how == 4 ? (values){0.999, 1.001} : (values){-999, 999, true, chance(c, 3)};
    if (how == 4 && !is_real(dtype)) range = WHOLE(1, 3);
    dlr_tensor *x = maybe_broadcast(c, dtype, e, range);
    start(c);
    if (how < 4)
        keep_exactly(c, (how == 0 && is_real(dtype) ? dlr_mean : dlr_sum)(ctx, x, dims, count, false));
    else if (how == 4)
        keep_rounded(c, dlr_prod(ctx, x, dims, count, false));
    else if (how == 5)
        keep_exactly(c, (chance(c, 2) ? dlr_amin : dlr_amax)(ctx, x, dims, count, false));
    else
        keep_exactly(c, (how == 6 ? dlr_argmin : dlr_argmax)(ctx, x, dims, count, false));
}

/* ---- Indexing ---- */

static dlr_dtype index_type(comparison *c) { return chance(c, 2) ? DLR_INT64 : DLR_INT32; }

/* Repeated indices add in their order, so even sums are exact. */
static void indexing(comparison *c) {
    dlr_context *ctx = c->ctx;
    extent listed = some_shape(c, MANY), indexed = listed;
    int dim = (int)choose(c, 0, listed.ndim - 1);
    int64_t size = indexed.size[dim] = size_up_to(&c->choices, 2 * listed.size[dim]);
    dlr_dtype dtype = any_type(c);
    dlr_tensor *x = some_tensor(c, dtype, indexed, SMOOTH), *source = maybe_broadcast(c, dtype, listed, SMOOTH);
    if (chance(c, 2)) {
        dlr_tensor *index = maybe_broadcast(c, index_type(c), listed, WHOLE(0, size - 1));
        start(c);
        keep_exactly(c, dlr_gather(ctx, x, dim, index));
        keep_exactly(c, (chance(c, 2) ? dlr_scatter_ : dlr_scatter_add_)(ctx, x, dim, index, source));
    } else {
        extent list = {1, {listed.size[dim]}};
        dlr_tensor *index = some_tensor(c, index_type(c), list, WHOLE(0, size - 1));
        dlr_tensor *signed_index = some_tensor(c, index_type(c), list, WHOLE(-size, size - 1));
        start(c);
        keep_exactly(c, dlr_index_select(ctx, x, dim, index));
        keep_exactly(c, dlr_index_fill(ctx, x, dim, signed_index, dlr_number(ctx, 1)));
        keep_exactly(c, (chance(c, 2) ? dlr_index_copy_ : dlr_index_add_)(ctx, x, dim, index, source));
    }
}

static void orders(comparison *c) {
    extent e = some_extent(c, (int)choose(c, 1, 3), MANY);
    int64_t dim = choose(c, 0, e.ndim - 1);
    dlr_dtype dtype = any_type(c);
    dlr_tensor *x = maybe_broadcast(c, dtype, e, (values){-99, 99, chance(c, 2), true});
    dlr_tensor *terms = maybe_broadcast(c, dtype, e, WHOLE(-3, 3));
    if (is_real(dtype)) tracked(c, terms = dlr_detach(c->ctx, dlr_clone(c->ctx, terms)));
    start(c);
    keep_exactly(c, dlr_argsort(c->ctx, x, dim, chance(c, 2)));
    dlr_tensor *sums = dlr_cumsum(c->ctx, terms, dim);
    keep_exactly(c, sums);
    if (!is_real(dtype)) return;
    backward_from(c, sums);
    keep_exactly(c, dlr_grad(c->ctx, terms));
}

static void ranges(comparison *c) {
    start(c);
    keep_exactly(c, dlr_linspace(c->ctx, any_type(c) == DLR_INT64 ? DLR_INT64 : real_type(c), some_value(c, SMOOTH),
                                 99.9, choose(c, 2, MANY)));
}

/* ---- Random values and optimisers ---- */

static void draws(comparison *c) {
    dlr_context *ctx = c->ctx;
    extent e = some_shape(c, chance(c, 8) ? 15 * MANY : SOME);
    int64_t kind = choose(c, 0, 5);
    dlr_tensor *x = some_tensor(c, kind == 5 ? any_type(c) : real_type(c), e, SMOOTH);
    double p = chance(c, 4) ? (double)choose(c, 0, 4) / 4 : some_value(c, (values){0, 1});
    start(c);
    if (kind == 0) keep_exactly(c, dlr_uniform_(ctx, x, -p, 3));
    if (kind == 1) keep_rounded(c, dlr_normal_(ctx, x, p, 2));
    if (kind == 2) keep_exactly(c, dlr_random_(ctx, x, -100, 100));
    if (kind > 2) keep_exactly(c, dlr_bernoulli_(ctx, x, p));
}

static void initializers(comparison *c) {
    dlr_tensor *x = some_tensor(c, DLR_FLOAT64, some_extent(c, 2, SOME), SMOOTH), *y = dlr_clone(c->ctx, x);
    double low = some_value(c, SMOOTH);
    start(c);
    keep_within(c, dlr_orthogonal_(c->ctx, x, 2), 1e-9);
    keep_within(c, dlr_trunc_normal_(c->ctx, y, 0, 1, low, low + 1), 1e-9);
}

static void update(comparison *c, int64_t rule, dlr_tensor *const *t) {
    dlr_context *ctx = c->ctx;
    double rate = some_value(c, (values){0.01, 0.5}), decay = chance(c, 2) ? 0.1 : 0, momentum = chance(c, 3) ? 0 : 0.9;
    bool variant = chance(c, 2), maximize = chance(c, 4);
    dlr_sgd_options sgd = {sizeof sgd, rate, momentum, 0, decay, variant && momentum > 0, maximize};
    dlr_adam_options adam = {sizeof adam, rate, 0.9, 0.999, 1e-8, decay, momentum > 0, variant, maximize};
    dlr_rmsprop_options rmsprop = {sizeof rmsprop, rate, 0.99, 1e-8, decay, momentum, variant, maximize};
    dlr_adadelta_options adadelta = {sizeof adadelta, rate, 0.9, 1e-6, decay, maximize};
    if (rule == 0) dlr_sgd_step(ctx, t[0], t[1], t[2], 2, &sgd);
    if (rule == 1) dlr_adam_step(ctx, t[0], t[1], t[2], t[3], t[4], 3, &adam);
    if (rule == 2) dlr_rmsprop_step(ctx, t[0], t[1], t[3], t[2], t[4], &rmsprop);
    if (rule == 3) dlr_adadelta_step(ctx, t[0], t[1], t[3], t[4], &adadelta);
}

/* More parameters than one launch takes, of which most can share one. */
static void updates(comparison *c) {
    enum { MOST = 20, TENSORS = 5 };
    dlr_tensor *tensors[MOST][TENSORS];
    int64_t count = chance(c, 4) ? MOST : choose(c, 1, 4), rule = choose(c, 0, 3);
    for (int i = 0; i < count; i++) {
        extent e = some_shape(c, i ? 200 : MANY);
        bool plain = !chance(c, 3);
        dlr_dtype dtype = plain ? DLR_FLOAT32 : real_type(c), state = dtype == DLR_FLOAT64 ? dtype : DLR_FLOAT32;
        for (int k = 0; k < TENSORS; k++)
            tensors[i][k] = (plain ? dense_tensor : some_tensor)(c, k < 2 ? dtype : state, e,
                                                                 k < 3    ? SMOOTH
                                                                 : k == 3 ? (values){1, 2}
                                                                          : (values){0, 0.9});
    }
    start(c);
    for (int i = 0; i < count; i++) update(c, rule, tensors[i]);
    for (int i = 0; i < count; i++) keep_rounded(c, tensors[i][0]);
    for (int k = 2; k < TENSORS; k++) keep_rounded(c, tensors[0][k]);
}

/* ---- Networks ---- */

static void norms(comparison *c) {
    dlr_context *ctx = c->ctx;
    int64_t kind = choose(c, 0, 3), groups = choose(c, 1, 3);
    int64_t channels = groups * (chance(c, 2) ? 8 * choose(c, 1, 3) : choose(c, 1, 9)), side = chance(c, 2) ? 30 : 6;
    extent e = {4, {choose(c, 2, 5), channels, choose(c, 3, side), choose(c, 3, side)}};
    extent small = kind == 0 ? (extent){2, {e.size[2], e.size[3]}} : (extent){1, {channels}};
    dlr_dtype dtype = real_type(c), precise = dtype == DLR_FLOAT64 || chance(c, 5) ? dtype : DLR_FLOAT32;
    dlr_tensor *x = tracked(c, some_tensor(c, dtype, e, (values){1, 5})), *parameters[2], *running[2];
    for (int k = 0; k < 2; k++) {
        parameters[k] = chance(c, 4) ? NULL : tracked(c, some_tensor(c, precise, small, SMOOTH));
        running[k] = some_tensor(c, precise, small, (values){1, 2});
    }
    start(c);
    dlr_tensor *y = kind == 0   ? dlr_layer_norm(ctx, x, small.size, 2, parameters[0], parameters[1], 1e-5)
                    : kind == 1 ? dlr_group_norm(ctx, x, groups, parameters[0], parameters[1], 1e-5)
                                : dlr_batch_norm(ctx, x, running[0], running[1], parameters[0], parameters[1],
                                                 !chance(c, 5), 0.1, 1e-5);
    if (chance(c, 2)) y = dlr_relu(ctx, y);
    backward_from(c, y);
    keep_rounded(c, y);
    keep_rounded(c, dlr_grad(ctx, x));
    for (int k = 0; k < 2; k++) {
        keep_rounded(c, running[k]);
        if (parameters[k]) keep_within(c, dlr_grad(ctx, parameters[k]), 10 * rounding_of(precise));
    }
}

static dlr_tensor *pooled(comparison *c, dlr_tensor *x, dlr_tensor **indices) {
    dlr_context *ctx = c->ctx;
    int64_t size[2], stride[2], padding[2], dilation[2], result[2];
    for (int axis = 0; axis < 2; axis++) {
        size[axis] = choose(c, 1, 3), stride[axis] = choose(c, 1, 4), padding[axis] = choose(c, 0, size[axis] / 2);
        dilation[axis] = choose(c, 1, 2), result[axis] = choose(c, 1, 2 * dlr_shape(x)[2 + axis]);
    }
    bool ceil_mode = chance(c, 2), other = chance(c, 2);
    double factors[] = {(double)choose(c, 3, 25) / 10, (double)choose(c, 3, 25) / 10};
    dlr_interpolation mode = (dlr_interpolation)choose(c, DLR_INTERPOLATE_NEAREST, DLR_INTERPOLATE_AREA);
    switch (choose(c, 0, 6)) {
    case 0:
    case 1: return dlr_max_pool2d(ctx, x, size, stride, padding, dilation, ceil_mode, indices);
    case 2: return dlr_adaptive_max_pool2d(ctx, x, result, indices);
    case 3: return dlr_avg_pool2d(ctx, x, size, stride, padding, ceil_mode, other, chance(c, 4) ? 5 : 0);
    case 4: return dlr_interpolate(ctx, x, NULL, factors, 2, mode, false);
    default: return dlr_interpolate(ctx, x, result, NULL, 2, mode, other && mode == DLR_INTERPOLATE_LINEAR);
    }
}

static void windows(comparison *c) {
    int64_t side = chance(c, 8) ? 40 : 9;
    extent e = {4,
                {choose(c, 1, 3), chance(c, 2) ? 8 * choose(c, 1, 2) : choose(c, 1, 11), choose(c, 5, side),
                 choose(c, 5, side)}};
    dlr_tensor *x = tracked(c, some_tensor(c, real_type(c), e, (values){-4, 4, true, chance(c, 3)})), *indices = NULL;
    start(c);
    dlr_tensor *y = pooled(c, x, &indices);
    backward_from(c, y);
    keep_rounded(c, y);
    keep_rounded(c, dlr_grad(c->ctx, x));
    if (indices) keep_exactly(c, indices);
}

static void softmaxes(comparison *c) {
    extent e = some_shape(c, MANY);
    dlr_tensor *x = tracked(c, some_tensor(c, real_type(c), e, (values){-9, 9, false, chance(c, 8)}));
    int64_t dim = choose(c, 0, e.ndim - 1);
    start(c);
    dlr_tensor *y = (chance(c, 2) ? dlr_softmax : dlr_log_softmax)(c->ctx, x, dim);
    backward_from(c, y);
    keep_rounded(c, y);
    keep_within(c, dlr_grad(c->ctx, x), 5 * rounding_of(dlr_dtype_of(x)));
}

static void losses(comparison *c) {
    dlr_context *ctx = c->ctx;
    extent e = some_shape(c, chance(c, 3) ? 3 * MANY : SOME);
    dlr_dtype dtype = real_type(c);
    dlr_tensor *x = tracked(c, some_tensor(c, dtype, e, (values){0.01, 0.99}));
    dlr_tensor *target = maybe_broadcast(c, dtype, e, (values){0, 1}), *y;
    dlr_loss_reduction reduction = (dlr_loss_reduction)choose(c, DLR_LOSS_MEAN, DLR_LOSS_NONE);
    start(c);
    switch (choose(c, 0, 4)) {
    case 0: y = dlr_mse_loss(ctx, x, target, reduction); break;
    case 1: y = dlr_l1_loss(ctx, x, target, reduction); break;
    case 2: y = dlr_huber_loss(ctx, x, target, reduction, some_value(c, (values){0.1, 0.5})); break;
    case 3: y = dlr_binary_cross_entropy(ctx, x, target, NULL, reduction); break;
    default: y = dlr_binary_cross_entropy_with_logits(ctx, x, target, NULL, reduction, NULL); break;
    }
    dlr_backward(ctx, y, dlr_full_like(ctx, y, dtype, reduction == DLR_LOSS_MEAN ? 1024 : 2), false);
    keep_rounded(c, y);
    keep_rounded(c, dlr_grad(ctx, x));
}

static void labels(comparison *c) {
    dlr_context *ctx = c->ctx;
    int64_t count = choose(c, 1, 1500), classes = choose(c, 2, 12);
    dlr_tensor *x = tracked(c, some_tensor(c, DLR_FLOAT32, (extent){2, {count, classes}}, SMOOTH));
    dlr_tensor *table = tracked(c, some_tensor(c, real_type(c), (extent){2, {classes, choose(c, 1, 16)}}, SMOOTH));
    dlr_tensor *given =
        some_tensor(c, chance(c, 2) ? DLR_UINT8 : DLR_INT64, (extent){1, {count}}, WHOLE(0, classes - 1));
    dlr_tensor *weight = chance(c, 2) ? NULL : some_tensor(c, DLR_FLOAT32, (extent){1, {classes}}, (values){1, 2});
    start(c);
    dlr_tensor *loss = dlr_cross_entropy(ctx, x, given, weight, 1, DLR_LOSS_SUM, 0),
               *rows = dlr_embedding(ctx, given, table, NULL);
    dlr_backward(ctx, loss, NULL, false);
    backward_from(c, rows);
    keep_rounded(c, loss);
    keep_rounded(c, dlr_grad(ctx, x));
    keep_exactly(c, rows);
    keep_exactly(c, dlr_grad(ctx, table));
}

/* ---- Corners ---- */

static void empty_inputs(comparison *c) {
    dlr_context *ctx = c->ctx;
    dlr_dtype dtype = real_type(c);
    int64_t channels = choose(c, 1, 9);
    dlr_tensor *x = tracked(c, dlr_zeros(ctx, dtype, (const int64_t[]){0, channels, 3}, 3));
    dlr_tensor *weight = tracked(c, some_tensor(c, dtype, (extent){1, {channels}}, SMOOTH));
    dlr_tensor *none = dlr_zeros(ctx, DLR_INT64, (const int64_t[]){0}, 1),
               *plain = dlr_clone(ctx, dlr_detach(ctx, weight));
    start(c);
    keep_exactly(c, dlr_sum(ctx, x, (const int64_t[]){0}, 1, false));
    keep_exactly(c, dlr_prod(ctx, x, (const int64_t[]){0, 2}, 2, false));
    keep_exactly(c, dlr_mse_loss(ctx, x, x, chance(c, 2) ? DLR_LOSS_SUM : DLR_LOSS_MEAN));
    keep_exactly(c, dlr_index_add_(ctx, plain, 0, none, dlr_cast(ctx, none, dtype)));
    backward_from(c, dlr_batch_norm(ctx, x, NULL, NULL, weight, NULL, true, 0.1, 1e-5));
    keep_exactly(c, dlr_grad(ctx, weight));
}

/* The variance of values near 10,000, and of small ones behind an outlier. */
static void delicate_moments(comparison *c) {
    dlr_context *ctx = c->ctx;
    bool far = chance(c, 2);
    extent e = {2, {choose(c, 2000, 9000), choose(c, 1, 8)}}, channels = {1, {e.size[1]}};
    dlr_tensor *x = some_tensor(c, DLR_FLOAT32, e, far ? (values){9998, 10002} : SMOOTH);
    dlr_tensor *mean = dense_tensor(c, DLR_FLOAT32, channels, WHOLE(0, 0)), *variance = dlr_clone(ctx, mean);
    if (!far) dlr_fill_(ctx, dlr_select(ctx, x, 0, 0), 1000);
    start(c);
    dlr_batch_norm(ctx, x, mean, variance, NULL, NULL, true, 1, 1e-5);
    keep_within(c, mean, far ? 2e-7 : 5e-4);
    keep_rounded(c, variance);
}

static void expect_fault(dlr_context *ctx, const char *text) {
    assert_null(dlr_error(ctx));
    assert_int_equal(dlr_synchronize(ctx), DLR_ERROR_ARGUMENT);
    expect_error(ctx, NULL, text);
}

static void bad_data_changes_nothing(void **state) {
    (void)state;
    dlr_context *ctx = new_gpu_context();
    dlr_scope_begin(ctx);
    const int64_t count = 3000;
    dlr_tensor *index = dlr_arange(ctx, DLR_INT64, 0, (double)count, 1),
               *ones = dlr_full(ctx, DLR_FLOAT32, &count, 1, 1);
    dlr_tensor *x = dlr_clone(ctx, ones), *whole = dlr_full(ctx, DLR_INT64, &count, 1, 12);
    dlr_fill_(ctx, dlr_select(ctx, index, 0, 2500), 1e15);

    dlr_index_add_(ctx, x, 0, index, ones);
    dlr_sgd_step(ctx, x, ones, NULL, 1, NULL);
    expect_fault(ctx, "index_add: index 1000000000000000 is out of range for dimension 0 of size 3000");
    dlr_gather(ctx, x, 0, index);
    expect_fault(ctx, "gather: index 1000000000000000 is out of range");
    dlr_embedding(ctx, index, dlr_unsqueeze(ctx, x, 1), NULL);
    expect_fault(ctx, "embedding: index 1000000000000000 at position 2500 is out of range: expected 0 to 2999");
    dlr_binary_cross_entropy(ctx, dlr_mul(ctx, dlr_gt(ctx, index, dlr_number(ctx, 1e9)), dlr_number(ctx, 1.5)), x, NULL,
                             DLR_LOSS_MEAN);
    expect_fault(ctx, "expected input and target from 0 to 1, got 1.5 and 1");
    dlr_pointwise_(ctx, DLR_FUNCTION_FLOOR_DIVIDE, whole, index, NULL);
    expect_fault(ctx, "floor_divide: integer division by zero");

    assert_true(dlr_item(ctx, dlr_all(ctx, dlr_eq(ctx, x, ones), NULL, 0, false)) == 1);
    assert_true(dlr_item(ctx, dlr_all(ctx, dlr_eq(ctx, whole, dlr_number(ctx, 12)), NULL, 0, false)) == 1);
    dlr_context_free(ctx);
}

/* Skips the test on a real GPU, which does not count them. */
static int64_t launches(void) {
#ifdef DLR_WITHOUT_DOUBLES
    skip();
    return 0;
#else
    return dlr_double_count("kernels");
#endif
}

static void batch_norm_takes_few_launches(void **state) {
    (void)state;
    launches(); /* before there is anything to free */
    dlr_context *ctx = new_gpu_context();
    dlr_scope_begin(ctx);
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (const int64_t[]){40, 64}, 2, 1), *small[4];
    for (int k = 0; k < 4; k++) small[k] = dlr_full(ctx, DLR_FLOAT32, &dlr_shape(x)[1], 1, 1);
    assert_int_equal(dlr_synchronize(ctx), DLR_OK);
    int64_t before = launches();
    dlr_step_begin(ctx);
    dlr_tensor *y =
        dlr_keep(ctx, dlr_relu(ctx, dlr_batch_norm(ctx, x, small[0], small[1], small[2], small[3], true, 0.1, 1e-5)));
    dlr_step_end(ctx);
    assert_int_equal(dlr_synchronize(ctx), DLR_OK);
    /* The moments, the scale, the result and the running statistics. */
    assert_in_range(launches() - before, 3, 4);
    dlr_release(ctx, y);
    dlr_context_free(ctx);
}

/* A view that spans over 2^31 elements needs 64-bit offsets. The double's memory costs nothing until it is touched. */
static void offsets_pass_32_bits(void **state) {
    (void)state;
    dlr_context *ctx = new_gpu_context();
    dlr_scope_begin(ctx);
    dlr_tensor *vast = dlr_empty(ctx, DLR_UINT8, (const int64_t[]){3, 3, INT64_C(1) << 29}, 3);
    dlr_tensor *x = dlr_narrow(ctx, dlr_narrow(ctx, vast, 1, 0, 2), 2, 0, 20);
    dlr_tensor *numbers = dlr_reshape(ctx, dlr_arange(ctx, DLR_UINT8, 0, 120, 1), dlr_shape(x), 3);
    dlr_add_(ctx, dlr_copy_(ctx, x, numbers), dlr_number(ctx, 1));
    assert_true(dlr_item(ctx, dlr_sum(ctx, x, NULL, 0, false)) == 121 * 60);
    assert_true(dlr_item(ctx, dlr_argmax(ctx, x, NULL, 0, false)) == 119);
    assert_true(dlr_item(ctx, dlr_amin(ctx, dlr_select(ctx, x, 0, 2), NULL, 0, false)) == 81);
    dlr_context_free(ctx);
}

/* The cases, and how many seeds each gets. */
/* clang-format off */
#define COMPARISONS(X) \
    X(copies, 90) X(functions, 500) X(epilogues, 45) X(bundles, 24) X(reductions, 150) X(indexing, 90) X(orders, 45) \
    X(ranges, 9) X(draws, 90) X(initializers, 9) X(updates, 36) X(norms, 60) X(windows, 90) X(softmaxes, 45) \
    X(losses, 60) X(labels, 12) X(empty_inputs, 12) X(delicate_moments, 9)
/* clang-format on */

#define DEFINE_TEST(name, seeds) \
    static void name##_agree(void **state) { \
        (void)state; \
        compare_devices(name, seeds); \
    }
COMPARISONS(DEFINE_TEST)

#define LIST_TEST(name, seeds) cmocka_unit_test(name##_agree),

int main(void) {
    setenv("DLR_DOUBLE_PROCESSORS", "2", 0);
    setenv("DLR_DOUBLE_MEMORY", "8589934592", 0);
    const struct CMUnitTest tests[] = {COMPARISONS(LIST_TEST) cmocka_unit_test(bad_data_changes_nothing),
                                       cmocka_unit_test(batch_norm_takes_few_launches),
                                       cmocka_unit_test(offsets_pass_32_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
