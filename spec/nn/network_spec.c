/* Random network ops on every CPU path against the reference loops, and what only C callers can get wrong. */
#include "support/allocators.h"

static void random_pooling(trial *t) {
    int64_t shape[] = {between(t, 1, 4), size_up_to(t, 150), 0, 0}, size[2], stride[2], padding[2], dilation[2],
            result[2];
    for (int axis = 0; axis < 2; axis++) {
        size[axis] = between(t, 1, 4);
        stride[axis] = between(t, 1, 3);
        padding[axis] = between(t, 0, size[axis] / 2);
        dilation[axis] = between(t, 1, 3) / 3 + 1;
        shape[2 + axis] = (size[axis] - 1) * dilation[axis] + between(t, 1, 6);
        result[axis] = between(t, 1, 9);
    }
    if (one_in(t, 3)) /* windows that tile the image */
        for (int axis = 0; axis < 2; axis++) stride[axis] = size[axis], dilation[axis] = 1, shape[2 + axis] += 3;
    t->whole = one_in(t, 2); /* makes ties */
    dlr_tensor *x = parameter(t, shape, 4), *y;
    bool ceil_mode = one_in(t, 2), flag = one_in(t, 2);
    switch (between(t, 0, 5)) {
    case 0:
    case 1: y = dlr_max_pool2d(t->ctx, x, size, stride, padding, dilation, ceil_mode, NULL); break;
    case 2: y = dlr_avg_pool2d(t->ctx, x, size, stride, padding, ceil_mode, flag, between(t, 0, 3) / 2 * 3); break;
    case 3: y = dlr_adaptive_max_pool2d(t->ctx, x, result, NULL); break;
    case 4: y = dlr_interpolate(t->ctx, x, result, NULL, 2, DLR_INTERPOLATE_LINEAR, flag); break;
    default: y = dlr_interpolate(t->ctx, x, result, NULL, 2, (dlr_interpolation)between(t, 0, 3), false);
    }
    finish_trial(t, y, (dlr_tensor *[]){x, NULL, NULL});
}

/* Two to four sizes, of which one may be long enough to span several tiles. Returns how many. */
static int draw_shape(trial *t, int64_t *shape) {
    int ndim = (int)between(t, 2, 4);
    bool has_long = one_in(t, 3);
    for (int d = 0; d < ndim; d++) shape[d] = size_up_to(t, d < 2 && !has_long ? 70 : ndim > 2 ? 4 : 40);
    if (has_long) shape[between(t, 0, ndim - 1)] = between(t, 250, 1300);
    return ndim;
}

static void random_norm(trial *t) {
    const double eps = 0.01; /* keeps a few nearly equal values from magnifying the rounding */
    int64_t shape[4], kind = between(t, 0, 4), groups = between(t, 1, 3);
    int ndim = draw_shape(t, shape), count = kind == 0 ? (int)between(t, 1, ndim) : 1;
    if (kind == 1) shape[1] = (shape[1] + groups - 1) / groups * groups;
    if (kind > 1) shape[0]++;
    const int64_t *features = kind == 0 ? shape + ndim - count : shape + 1;
    dlr_tensor *x = parameter(t, shape, ndim), *y;
    dlr_tensor *weight = one_in(t, 4) ? NULL : parameter(t, features, count);
    dlr_tensor *bias = one_in(t, 4) ? NULL : parameter(t, features, count);
    if (kind == 0) {
        y = dlr_layer_norm(t->ctx, x, features, count, weight, bias, eps);
    } else if (kind == 1) {
        y = dlr_group_norm(t->ctx, x, groups, weight, bias, eps);
    } else {
        dlr_tensor *mean = random_tensor(t, features, 1), *variance = dlr_full(t->ctx, DLR_FLOAT32, features, 1, 2);
        y = dlr_batch_norm(t->ctx, x, mean, variance, weight, bias, kind > 2, 0.1, eps);
    }
    if (one_in(t, 4)) /* rounding can flip a ReLU's gradient, so only its values are compared */
        t->results[t->count++] = dlr_keep(t->ctx, dlr_detach(t->ctx, dlr_relu(t->ctx, y)));
    else
        finish_trial(t, y, (dlr_tensor *[]){x, weight, bias});
}

static void random_softmax(trial *t) {
    int64_t shape[4];
    int ndim = draw_shape(t, shape);
    dlr_tensor *x = parameter(t, shape, ndim);
    dlr_tensor *logits = dlr_mul(t->ctx, x, dlr_number(t->ctx, (double)between(t, 1, 8)));
    int64_t dim = between(t, 0, ndim - 1);
    finish_trial(t, (one_in(t, 2) ? dlr_softmax : dlr_log_softmax)(t->ctx, logits, dim),
                 (dlr_tensor *[]){x, NULL, NULL});
}

static void random_loss(trial *t) {
    int64_t shape[4];
    int ndim = draw_shape(t, shape);
    dlr_context *ctx = t->ctx;
    dlr_tensor *x = parameter(t, shape, ndim), *target = parameter(t, shape, ndim), *y;
    dlr_tensor *probabilities = dlr_sigmoid(ctx, target);
    dlr_loss_reduction reduction = (dlr_loss_reduction)between(t, 0, 2);
    switch (between(t, 0, 5)) {
    case 0: y = dlr_mse_loss(ctx, x, target, reduction); break;
    case 1: y = dlr_l1_loss(ctx, x, target, reduction); break;
    case 2: y = dlr_huber_loss(ctx, x, target, reduction, 0.7); break;
    case 3: y = dlr_smooth_l1_loss(ctx, x, target, reduction, 1.3); break;
    case 4: y = dlr_binary_cross_entropy_with_logits(ctx, x, probabilities, NULL, reduction, NULL); break;
    default: y = dlr_binary_cross_entropy(ctx, dlr_sigmoid(ctx, x), probabilities, NULL, reduction);
    }
    finish_trial(t, dlr_unsqueeze(ctx, y, 0), (dlr_tensor *[]){x, target, NULL});
}

static void expect_close(outcome expected, outcome actual, dlr_context *ctx, int seed) {
    assert_int_equal(expected.count, actual.count);
    for (size_t i = 0; i < expected.count; i++)
        if (!(fabsf(expected.values[i] - actual.values[i]) <= 3e-5f * (1 + fabsf(expected.values[i]))))
            fail_msg("seed %d on %s: value %zu of %zu is %.9g, not %.9g", seed, dlr_isa(ctx), i, actual.count,
                     actual.values[i], expected.values[i]);
}

/* Each path gives the reference's values to rounding, and in eager mode its own bits on any number of threads. A plan's
 * bands depend on that number. $DLR_TRIALS asks for more cases. */
static void agrees_with_reference(void **state) {
    static const char *const paths[] = {"portable", "avx2", "avx512"};
    scenario run = *(scenario *)*state;
    dlr_context *reference = new_context("reference");
    long trials = getenv("DLR_TRIALS") ? strtol(getenv("DLR_TRIALS"), NULL, 10) : 150;
    for (int seed = 1; seed <= trials; seed++) {
        outcome expected = run_trial(reference, run, seed, false, false);
        for (int i = 0; i < 3; i++) {
            if (!dlr_isa_available(paths[i])) continue;
            dlr_context *ctx = new_context(paths[i]);
            outcome alone = run_trial(ctx, run, seed, false, false);
            expect_close(expected, alone, ctx, seed);
            dlr_set_threads(ctx, 2 + seed % (MAX_THREADS - 1));
            expect_equal(alone, run_trial(ctx, run, seed, false, false), ctx, seed);
            free(alone.values);
            if (seed % 3 != 0) {
                outcome planned = run_trial(ctx, run, seed, false, true);
                expect_close(expected, planned, ctx, seed);
                free(planned.values);
            }
            dlr_context_free(ctx);
        }
        free(expected.values);
    }
    dlr_context_free(reference);
}

static void refuses_missing_and_unknown_arguments(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    const int64_t two[] = {2, 2};
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){2, 2, 2, 2}, 4), *indices = x;
    expect_error(ctx, dlr_max_pool2d(ctx, NULL, two, NULL, NULL, NULL, false, &indices), "max_pool2d");
    assert_null(indices);
    expect_error(ctx, dlr_max_pool2d(ctx, x, NULL, NULL, NULL, NULL, false, NULL), "kernel_size");
    expect_error(ctx, dlr_avg_pool2d(ctx, x, two, (int64_t[]){1, INT64_MAX}, NULL, true, true, 0), "stride");
    expect_error(ctx, dlr_adaptive_avg_pool2d(ctx, x, NULL), "output_size");
    expect_error(ctx, dlr_interpolate(ctx, x, two, NULL, 2, (dlr_interpolation)9, false), "mode 9");
    expect_error(ctx, dlr_interpolate(ctx, x, two, NULL, -1, DLR_INTERPOLATE_NEAREST, false), "got -1");
    expect_error(ctx, dlr_batch_norm(ctx, NULL, NULL, NULL, NULL, NULL, true, 0.1, 1e-5), "batch_norm");
    expect_error(ctx, dlr_layer_norm(ctx, x, NULL, 1, NULL, NULL, 1e-5), "normalized_shape");
    expect_error(ctx, dlr_group_norm(ctx, x, 0, NULL, NULL, 1e-5), "num_groups");
    expect_error(ctx, dlr_softmax(ctx, NULL, 0), "softmax");
    expect_error(ctx, dlr_dropout(ctx, NULL, 0.5, false), "dropout");
    expect_error(ctx, dlr_embedding(ctx, NULL, x, NULL), "embedding");
    expect_error(ctx, dlr_mse_loss(ctx, x, NULL, DLR_LOSS_MEAN), "mse_loss");
    expect_error(ctx, dlr_mse_loss(ctx, x, x, (dlr_loss_reduction)7), "reduction 7");
    expect_error(ctx, dlr_cross_entropy(ctx, x, NULL, NULL, -100, DLR_LOSS_MEAN, 0), "cross_entropy");
    dlr_context_free(ctx);
}

static uint64_t kernels_of_a_step(dlr_context *ctx, bool with_relu) {
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){4, 8}, 2);
    dlr_stats before = {.size = sizeof before}, after = before;
    dlr_get_stats(ctx, &before);
    dlr_step_begin(ctx);
    dlr_tensor *y = dlr_batch_norm(ctx, x, NULL, NULL, NULL, NULL, true, 0.1, 1e-5);
    y = dlr_keep(ctx, with_relu ? dlr_relu(ctx, y) : y);
    assert_int_equal(dlr_step_end(ctx), DLR_OK);
    dlr_release(ctx, y);
    dlr_get_stats(ctx, &after);
    return after.kernels_run - before.kernels_run;
}

static void batch_norm_absorbs_relu(void **state) {
    (void)state;
    dlr_context *ctx = new_context("portable");
    assert_int_equal(kernels_of_a_step(ctx, true), kernels_of_a_step(ctx, false));
    dlr_context_free(ctx);
}

/* A call that runs out of memory is repeated by the bindings, so it must not have moved the statistics. */
static void batch_norm_without_memory_changes_nothing(void **state) {
    (void)state;
    const int64_t shape[] = {2, 4096};
    int failures = 0, successes = 0;
    for (size_t limit = 80 << 10; limit < 512 << 10; limit += 8 << 10) {
        dlr_context *ctx = dlr_context_new(&(dlr_context_options){sizeof(dlr_context_options), 1, NULL, limit});
        dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, shape, 2, 3);
        dlr_tensor *running[] = {dlr_full(ctx, DLR_FLOAT32, shape + 1, 1, 1),
                                 dlr_full(ctx, DLR_FLOAT32, shape + 1, 1, 1)};
        assert_null(dlr_error(ctx));
        dlr_scope_begin(ctx);
        bool done = dlr_batch_norm(ctx, x, running[0], running[1], NULL, NULL, true, 0.5, 1e-5) != NULL;
        assert_int_equal(dlr_error_status(ctx), done ? DLR_OK : DLR_ERROR_MEMORY);
        dlr_scope_end(ctx);
        dlr_clear_error(ctx);
        assert_true(*(float *)dlr_data(ctx, running[0]) == (done ? 2 : 1));
        assert_true(*(float *)dlr_data(ctx, running[1]) == (done ? 0.5f : 1));
        ++*(done ? &successes : &failures);
        dlr_context_free(ctx);
    }
    assert_true(failures > 0 && successes > 0);
}

/* Attention must then draw the same dropout again. */
static void attention_and_einsum_survive_any_failed_allocation(void **state) {
    (void)state;
    const dlr_attention_options options = {sizeof options, .dropout = 0.5, .is_causal = true, .enable_gqa = true};
    /* Until a turn ends before the call that was to fail. */
    for (long turn = 0; by_host.refused < by_host.calls; turn++) {
        dlr_context *ctx = new_hosted_context();
        dlr_tensor *query = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){2, 128, 2}, 3, 1);
        dlr_tensor *key = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, 2, 2}, 3, 1);
        dlr_tensor *mask = dlr_full(ctx, DLR_BOOL, (int64_t[]){128, 2}, 2, 1);
        assert_int_equal(dlr_set_requires_grad(ctx, key, true), DLR_OK);
        by_host.refused = by_host.calls + turn;
        dlr_tensor *y = dlr_scaled_dot_product_attention(ctx, query, key, key, mask, &options, NULL);
        uint64_t seed, draws;
        dlr_get_random_state(ctx, &seed, &draws);
        assert_int_equal(draws, y ? 2 : 0);
        y = dlr_einsum(ctx, "hqf,hff,abf", (dlr_tensor *[]){y, key, key}, 3);
        assert_int_equal(dlr_error_status(ctx), y ? DLR_OK : DLR_ERROR_MEMORY);
        dlr_context_free(ctx);
        assert_int_equal(by_host.live, 0);
    }
    by_host.refused = -1;
}

#define SCENARIO(run) \
    { \
#run, agrees_with_reference, .initial_state = &(scenario) { run } \
    }

int main(void) {
    const struct CMUnitTest tests[] = {SCENARIO(random_pooling),
                                       SCENARIO(random_norm),
                                       SCENARIO(random_softmax),
                                       SCENARIO(random_loss),
                                       cmocka_unit_test(refuses_missing_and_unknown_arguments),
                                       cmocka_unit_test(batch_norm_absorbs_relu),
                                       cmocka_unit_test(batch_norm_without_memory_changes_nothing),
                                       cmocka_unit_test(attention_and_einsum_survive_any_failed_allocation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
