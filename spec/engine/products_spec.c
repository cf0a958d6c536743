/* Random products on every CPU path against the reference loops, and the limits of their arguments. */
#include "support/product_trials.h"

/* Whole numbers must give exactly the reference's values, mostly in planned steps, in which the ReLUs and their
 * gradients become epilogues. Fractions must give the same values on any number of threads; that is in eager mode,
 * since a band's sums follow its shares. $DLR_TRIALS asks for more cases. */
static void check_scenario(scenario run) {
    static const char *const names[] = {"portable", "avx2", "avx512"};
    dlr_context *reference = new_context("reference"), *paths[3];
    const char *asked = getenv("DLR_TRIALS");
    long trials = asked ? strtol(asked, NULL, 10) : 200;
    int path_count = 0;
    for (int i = 0; i < 3; i++)
        if (dlr_isa_available(names[i])) paths[path_count++] = new_context(names[i]);
    for (int i = 0; i < path_count; i++) dlr_set_winograd(paths[i], false); /* it is not exact; see winograd_spec.c */

    for (int seed = 1; seed <= trials; seed++) {
        bool planned = seed % 4 != 0;
        outcome expected = run_trial(reference, run, seed, true, false);
        for (int i = 0; i < path_count; i++) {
            dlr_set_threads(paths[i], 1);
            outcome alone = run_trial(paths[i], run, seed, false, false);
            if (seed % 2) expect_equal(expected, run_trial(paths[i], run, seed, true, planned), paths[i], seed);
            dlr_set_threads(paths[i], 2 + seed / 2 % (MAX_THREADS - 1));
            if (seed % 2 == 0) expect_equal(expected, run_trial(paths[i], run, seed, true, planned), paths[i], seed);
            expect_equal(alone, run_trial(paths[i], run, seed, false, false), paths[i], seed);
            free(alone.values);
        }
        free(expected.values);
    }
    dlr_context_free(reference);
    for (int i = 0; i < path_count; i++) dlr_context_free(paths[i]);
}

static void matmul_agrees(void **state) {
    (void)state;
    check_scenario(random_matmul);
}

static void linear_agrees(void **state) {
    (void)state;
    check_scenario(random_linear);
}

static void random_linear_on_one_sample(trial *t) {
    dlr_context *ctx = t->ctx;
    bool shared = one_in(t, 60); /* among threads */
    int64_t shape[] = {shared ? 500 : size_up_to(t, 300), shared ? 650 : size_up_to(t, 70)};
    dlr_tensor *x = dlr_contiguous(ctx, random_tensor(t, shape + 1, 1));
    dlr_tensor *weight = dlr_contiguous(ctx, random_tensor(t, shape, 2)), *other = random_tensor(t, shape, 1);
    dlr_tensor *y = dlr_linear(ctx, x, weight, one_in(t, 4) ? NULL : dlr_clone(ctx, other));
    t->results[t->count++] = dlr_keep(ctx, maybe_relu(t, one_in(t, 2) ? y : dlr_add(ctx, y, other)));
}

static void linear_agrees_on_one_sample(void **state) {
    (void)state;
    check_scenario(random_linear_on_one_sample);
}

static void convolutions_agree(void **state) {
    (void)state;
    check_scenario(random_convolution);
}

/* Ones of any shape, which take no memory. */
static dlr_tensor *ones(dlr_context *ctx, const int64_t *shape, int ndim) {
    return dlr_expand(ctx, dlr_full(ctx, DLR_FLOAT32, NULL, 0, 1), shape, ndim);
}

static void refuses_missing_and_huge_arguments(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    dlr_tensor *x = ones(ctx, (int64_t[]){1, 1, 3, 3}, 4), *tall = ones(ctx, (int64_t[]){(int64_t)1 << 40, 1}, 2);
    expect_error(ctx, dlr_matmul(ctx, x, NULL), "matmul");
    expect_error(ctx, dlr_linear(ctx, NULL, x, NULL), "linear");
    expect_error(ctx, dlr_conv2d(ctx, x, NULL, NULL, NULL), "conv2d");
    expect_error(ctx, dlr_matmul(ctx, tall, dlr_transpose(ctx, tall, 0, 1)), "matmul");
    expect_error(ctx, dlr_linear(ctx, tall, tall, NULL), "linear");
    expect_error(ctx, dlr_conv2d(ctx, ones(ctx, (int64_t[]){1, 1, 3, (int64_t)1 << 50}, 4), x, NULL, NULL), "2^36");

    dlr_conv_options options = {.size = sizeof options, .dilation = {1, INT64_MAX}};
    expect_error(ctx, dlr_conv2d(ctx, x, x, NULL, &options), "dilation from 1 to 16777216");
    options = (dlr_conv_options){.size = sizeof options, .groups = INT64_MIN};
    expect_error(ctx, dlr_conv_transpose2d(ctx, x, x, NULL, &options), "groups");
    options = (dlr_conv_options){.size = sizeof options, .same = true};
    expect_error(ctx, dlr_conv_transpose2d(ctx, x, x, NULL, &options), "same");
    dlr_context_free(ctx);
}

/* Each of the four results sees the one pixel through another tap. */
static void takes_the_largest_options(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    int64_t most = 1 << 24;
    dlr_conv_options options = {sizeof options, {most, most}, {most, most}, {most, most}};
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, 1, 1, 1}, 4, 3);
    dlr_tensor *weight = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, 1, 2, 2}, 4, 5);
    dlr_set_requires_grad(ctx, x, true);
    dlr_set_requires_grad(ctx, weight, true);
    dlr_tensor *y = dlr_conv2d(ctx, x, weight, NULL, &options), *sum = dlr_sum(ctx, y, NULL, 0, false);
    assert_int_equal(dlr_backward(ctx, sum, NULL, false), DLR_OK);
    assert_int_equal(dlr_numel(y), 4);
    assert_true(dlr_item(ctx, sum) == 4 * 3 * 5);
    assert_true(dlr_item(ctx, dlr_grad(ctx, x)) == 4 * 5);
    assert_true(dlr_item(ctx, dlr_sum(ctx, dlr_grad(ctx, weight), NULL, 0, false)) == 4 * 3);
    dlr_context_free(ctx);
}

static void an_empty_batch_of_huge_images_costs_nothing(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){0, 1, 1 << 24, 1 << 24}, 4);
    dlr_tensor *weight = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, 1, 1, 1}, 4, 1);
    dlr_set_requires_grad(ctx, weight, true);
    dlr_backward(ctx, dlr_sum(ctx, dlr_conv2d(ctx, x, weight, NULL, NULL), NULL, 0, false), NULL, false);
    assert_true(dlr_item(ctx, dlr_grad(ctx, weight)) == 0);
    dlr_context_free(ctx);
}

static uint64_t kernels_of_a_step(dlr_context *ctx, bool with_relu) {
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){2, 3, 4, 4}, 4, 1);
    dlr_tensor *first = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){8, 3, 3, 3}, 4, 1);
    dlr_tensor *second = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, 8, 2, 2}, 4, 1);
    dlr_set_requires_grad(ctx, first, true);
    dlr_set_requires_grad(ctx, second, true);
    dlr_stats before = {.size = sizeof before}, after = before;
    dlr_get_stats(ctx, &before);
    dlr_step_begin(ctx);
    dlr_tensor *hidden = dlr_conv2d(ctx, x, first, NULL, NULL);
    dlr_tensor *y = dlr_conv2d(ctx, with_relu ? dlr_relu(ctx, hidden) : hidden, second, NULL, NULL);
    dlr_backward(ctx, dlr_sum(ctx, y, NULL, 0, false), NULL, false);
    assert_int_equal(dlr_step_end(ctx), DLR_OK);
    dlr_get_stats(ctx, &after);
    return after.kernels_run - before.kernels_run;
}

static void fuses_relu_and_its_gradient(void **state) {
    (void)state;
    dlr_context *ctx = new_context("portable");
    assert_int_equal(kernels_of_a_step(ctx, true), kernels_of_a_step(ctx, false));
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(matmul_agrees),
                                       cmocka_unit_test(linear_agrees),
                                       cmocka_unit_test(linear_agrees_on_one_sample),
                                       cmocka_unit_test(convolutions_agree),
                                       cmocka_unit_test(refuses_missing_and_huge_arguments),
                                       cmocka_unit_test(takes_the_largest_options),
                                       cmocka_unit_test(an_empty_batch_of_huge_images_costs_nothing),
                                       cmocka_unit_test(fuses_relu_and_its_gradient)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
