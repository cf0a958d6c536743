/* Tensors on the host's own memory. */
#include "support/trials.h"

#define OPTIONS(...) (&(dlr_wrap_options){.size = sizeof(dlr_wrap_options), __VA_ARGS__})

static const int64_t two_by_three[] = {2, 3};

static void count_release(void *count) { ++*(int *)count; }

static double sum_of(dlr_context *ctx, dlr_tensor *x) { return dlr_item(ctx, dlr_sum(ctx, x, NULL, 0, false)); }

static void ops_read_and_write_the_memory_itself(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    float columns[] = {1, 2, -1, 3, 4, -1, 5, 6}, values[6];
    dlr_tensor *x = dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, columns, OPTIONS(.strides = (int64_t[]){1, 3}));
    assert_ptr_equal(dlr_data(ctx, x), columns);
    columns[0] = 7;
    assert_int_equal(dlr_read(ctx, x, DLR_FLOAT32, values, sizeof values), DLR_OK);
    assert_memory_equal(values, ((float[]){7, 3, 5, 2, 4, 6}), sizeof values);
    dlr_step_begin(ctx);
    dlr_mul_(ctx, x, dlr_number(ctx, 2));
    assert_int_equal(dlr_step_end(ctx), DLR_OK);
    assert_memory_equal(columns, ((float[]){14, 4, -1, 6, 8, -1, 10, 12}), sizeof columns);
    dlr_context_free(ctx);
}

static void it_is_released_once_after_its_last_use(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    float values[] = {1, 2, 3, 4, 5, 6};
    int released = 0;
    const dlr_wrap_options *options = OPTIONS(.release = count_release, .owner = &released);
    dlr_scope_begin(ctx);
    dlr_tensor *row =
        dlr_keep(ctx, dlr_select(ctx, dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, values, options), 0, 1));
    dlr_scope_end(ctx);
    dlr_step_begin(ctx);
    dlr_tensor *total = dlr_keep(ctx, dlr_sum(ctx, row, NULL, 0, false));
    dlr_release(ctx, row);
    assert_int_equal(released, 0); /* the step has yet to read it */
    dlr_step_end(ctx);
    assert_int_equal(released, 1);
    assert_true(dlr_item(ctx, total) == 15);
    dlr_release(ctx, total);

    assert_true(sum_of(ctx, dlr_wrap(ctx, DLR_FLOAT32, (int64_t[]){0, 3}, 2, NULL, options)) == 0);
    dlr_context_free(ctx);
    assert_int_equal(released, 2);
}

static void read_only_memory_is_never_written(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    static const float values[] = {1, 2, 3, 4, 5, 6};
    dlr_tensor *x = dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, (void *)values, OPTIONS(.read_only = true));
    expect_error(ctx, dlr_fill_(ctx, x, 0), "lent as read-only");
    expect_error(ctx, dlr_fill_(ctx, dlr_select(ctx, dlr_detach(ctx, x), 0, 1), 0), "lent as read-only");
    dlr_tensor *leaf = dlr_zeros(ctx, DLR_FLOAT32, two_by_three, 2);
    dlr_set_requires_grad(ctx, leaf, true);
    dlr_set_grad(ctx, leaf, x);
    dlr_backward(ctx, leaf, x, false);
    assert_true(sum_of(ctx, dlr_grad(ctx, leaf)) == 42);
    dlr_set_requires_grad(ctx, x, true);
    assert_int_equal(dlr_sgd_step(ctx, x, dlr_grad(ctx, leaf), NULL, 1, NULL), DLR_OK);
    assert_true(sum_of(ctx, x) < 21);
    dlr_context_free(ctx);
}

enum { CHANNELS = 16, WEIGHTS = CHANNELS * CHANNELS };

/* Runs a convolution of ones until any constant is in use. */
static double convolve(dlr_context *ctx, dlr_tensor *weight) {
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, CHANNELS, 4, 4}, 4, 1);
    double total = 0;
    for (int run = 0; run < 3; run++) {
        dlr_step_begin(ctx);
        total = sum_of(ctx, dlr_conv2d(ctx, x, weight, NULL, NULL));
        dlr_step_end(ctx);
    }
    return total / (WEIGHTS * 16);
}

static void plans_keep_copies_only_of_stable_weights(void **state) {
    (void)state;
    for (int stable = 0; stable < 2; stable++) {
        dlr_context *ctx = new_context(NULL);
        float values[WEIGHTS];
        for (int i = 0; i < WEIGHTS; i++) values[i] = 1;
        dlr_tensor *weight =
            dlr_wrap(ctx, DLR_FLOAT32, (int64_t[]){CHANNELS, CHANNELS, 1, 1}, 4, values, OPTIONS(.stable = stable));
        assert_true(convolve(ctx, weight) == 1);
        dlr_stats stats = {.size = sizeof stats};
        dlr_get_stats(ctx, &stats);
        assert_int_equal(stats.bytes_constant > 0, stable);
        if (stable) dlr_fill_(ctx, weight, 2);
        for (int i = 0; !stable && i < WEIGHTS; i++) values[i] = 2;
        assert_true(convolve(ctx, weight) == 2);
        dlr_context_free(ctx);
    }
}

static void bad_memory_is_refused_and_stays_the_callers(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    float values[7] = {0};
    int released = 0;
    dlr_wrap_options *options = OPTIONS(.release = count_release, .owner = &released);
    expect_error(ctx, dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, NULL, options), "expected data");
    expect_error(ctx, dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, (char *)values + 2, options), "multiple of 4");
    expect_error(ctx, dlr_wrap(ctx, DLR_FLOAT32, (int64_t[]){-1}, 1, values, options), "negative size");
    options->strides = (int64_t[]){-3, 1};
    expect_error(ctx, dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, values, options), "are negative");
    options->strides = (int64_t[]){1, INT64_MAX};
    expect_error(ctx, dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, values, options), "too large");
    options->device = "tpu";
    expect_error(ctx, dlr_wrap(ctx, DLR_FLOAT32, two_by_three, 2, values, options), "unknown device");
    dlr_context_free(ctx);
    assert_int_equal(released, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ops_read_and_write_the_memory_itself),
                                       cmocka_unit_test(it_is_released_once_after_its_last_use),
                                       cmocka_unit_test(read_only_memory_is_never_written),
                                       cmocka_unit_test(plans_keep_copies_only_of_stable_weights),
                                       cmocka_unit_test(bad_memory_is_refused_and_stays_the_callers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
