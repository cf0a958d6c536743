/* The vector routines for recurrent layers against the reference loops, on random networks. */
#include "../support/trials.h"

enum { TRIALS = 40, MOST_WEIGHTS = 16 };

static dlr_tensor *flat(trial *t, dlr_tensor *x) { return dlr_flatten(t->ctx, x, 0, -1); }

/* Keeps all results in one vector, and all gradients in another. */
static void random_network(trial *t) {
    dlr_context *ctx = t->ctx;
    dlr_recurrent_options options = {sizeof options, .bidirectional = one_in(t, 4)};
    options.batch_first = one_in(t, 2);
    bool lstm = one_in(t, 2), wide = one_in(t, 10); /* a wide layer's sums are taken in several parts */
    int directions = 1 + options.bidirectional, layers = 1 + (!wide && one_in(t, 4)), count = 4 * layers * directions;
    int64_t steps = between(t, 1, 4), batch = size_up_to(t, wide ? 3 : 110), inputs = size_up_to(t, 20);
    int64_t units = wide ? between(t, 171, 180) : size_up_to(t, 40), ends[110];
    /* A small layer whose input needs no gradient goes backwards by spans of steps and groups of samples. */
    bool given = !wide && one_in(t, 3);
    if (given) {
        if (one_in(t, 3)) batch = between(t, 43, 75);
        steps = between(t, 7, 9);
        units = 1 + units % 20;
    }

    dlr_tensor *leaves[MOST_WEIGHTS + 3], *weights[MOST_WEIGHTS], *lengths = NULL, *results[3];
    for (int k = 0; k < count; k++) {
        int64_t shape[] = {(3 + lstm) * units, k % 4 ? units : k < 4 * directions ? inputs : directions * units};
        leaves[k] = parameter(t, shape, k % 4 < 2 ? 2 : 1);
        weights[k] = dlr_mul(ctx, leaves[k], dlr_number(ctx, 1 / sqrt((double)shape[1])));
    }
    dlr_tensor *x = leaves[count] = parameter(t, (int64_t[]){steps, batch, inputs}, 3), **first = leaves + count + 1;
    for (int k = 0; k <= lstm; k++) first[k] = parameter(t, (int64_t[]){count / 4, batch, units}, 3);
    if (given) x = dlr_detach(ctx, x);
    if (options.batch_first) x = dlr_transpose(ctx, x, 0, 1);
    for (int64_t i = 0; i < batch; i++) ends[i] = between(t, 0, steps);
    if (one_in(t, 3)) lengths = dlr_from_data(ctx, DLR_INT64, &batch, 1, ends);

    results[0] = lstm ? dlr_lstm(ctx, x, lengths, first[0], first[1], weights, count, &options, results + 1)
                      : dlr_gru(ctx, x, lengths, first[0], weights, count, &options, results + 1);
    if (!results[0]) fail_msg("%s", dlr_error(ctx));
    for (int k = 0; k < 2 + lstm; k++) results[k] = flat(t, results[k]);
    finish_trial(t, dlr_cat(ctx, results, 2 + lstm, 0), (dlr_tensor *[3]){NULL});
    for (int k = 0; k < count + 2 + lstm; k++) leaves[k] = flat(t, given && k == count ? x : dlr_grad(ctx, leaves[k]));
    t->results[t->count++] = dlr_keep(ctx, dlr_cat(ctx, leaves, count + 2 + lstm, 0));
}

static void every_path_agrees_and_threads_change_no_bit(void **state) {
    (void)state;
    static const char *const paths[] = {"portable", "avx2", "avx512"};
    dlr_context *reference = new_context("reference");
    for (int seed = 1; seed <= TRIALS; seed++) {
        outcome expected = run_trial(reference, random_network, seed, false, false);
        for (size_t p = 0; p < sizeof paths / sizeof *paths; p++) {
            if (!dlr_isa_available(paths[p])) continue;
            dlr_context *ctx = new_context(paths[p]);
            outcome actual = run_trial(ctx, random_network, seed, false, false);
            assert_int_equal(actual.count, expected.count);
            for (size_t i = 0; i < actual.count; i++)
                if (!(fabsf(actual.values[i] - expected.values[i]) <= 2e-5f * (1 + fabsf(expected.values[i]))))
                    fail_msg("seed %d on %s: value %zu is %.9g, not %.9g", seed, paths[p], i, actual.values[i],
                             expected.values[i]);
            dlr_set_threads(ctx, 2 + seed % 2);
            expect_equal(actual, run_trial(ctx, random_network, seed, false, true), ctx, seed);
            free(actual.values);
            dlr_context_free(ctx);
        }
        free(expected.values);
    }
    dlr_context_free(reference);
}

static void refuses_missing_arguments(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){2, 1}, 2);
    dlr_tensor *weight = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){3, 1}, 2), *weights[8] = {weight, weight};
    assert_non_null(dlr_gru(ctx, x, NULL, NULL, weights, 4, NULL, NULL));
    expect_error(ctx, dlr_gru(ctx, NULL, NULL, NULL, weights, 4, NULL, NULL), "gru");
    expect_error(ctx, dlr_gru(ctx, x, NULL, NULL, NULL, 4, NULL, NULL), "expected weights");
    expect_error(ctx, dlr_gru(ctx, x, NULL, NULL, weights, 2, NULL, NULL), "4 weights for each layer");
    expect_error(ctx, dlr_gru(ctx, x, NULL, NULL, weights, 8, NULL, NULL), "gru");
    expect_error(ctx, dlr_lstm_cell(ctx, x, NULL, NULL, weights, NULL), "weight_ih of shape [4, 1]");
    expect_error(ctx, dlr_gru_cell(ctx, x, NULL, NULL), "expected weights");
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_path_agrees_and_threads_change_no_bit),
                                       cmocka_unit_test(refuses_missing_arguments)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
