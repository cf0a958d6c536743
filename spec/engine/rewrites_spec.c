/* The planner's rewrites change no result of random networks. rewrites_spec.lua checks what they save. */
#include "support/network_trials.h"

/* Large enough for bands, and for norms to be computed again. */
static void large_network(trial *t) { run_network(t, between(t, 28, 33), 16, 16); }

static void compare_with_eager(scenario run, int trials, bool all_whole) {
    if (getenv("DLR_TRIALS")) trials = (int)strtol(getenv("DLR_TRIALS"), NULL, 10);
    dlr_context *ctx = new_context(NULL);
    for (int seed = 1; seed <= trials; seed++) {
        bool whole = all_whole || seed % 2;
        dlr_set_threads(ctx, all_whole ? 1 + seed % 2 : 1);
        outcome eager = run_trial(ctx, run, seed, whole, false), planned = run_trial(ctx, run, seed, whole, true);
        assert_int_equal(eager.count, planned.count);
        for (size_t i = 0; i < eager.count; i++)
            if (!(fabsf(eager.values[i] - planned.values[i]) <= 1e-4f * (1 + fabsf(eager.values[i]))))
                fail_msg("seed %d: value %zu of %zu is %.9g, not %.9g", seed, i, eager.count, planned.values[i],
                         eager.values[i]);
        free(eager.values);
        free(planned.values);
    }
    dlr_context_free(ctx);
}

static void small_networks_agree_with_eager_mode(void **state) {
    (void)state;
    compare_with_eager(small_network, 400, false);
}

static void large_networks_agree_with_eager_mode(void **state) {
    (void)state;
    compare_with_eager(large_network, 12, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_networks_agree_with_eager_mode),
                                       cmocka_unit_test(large_networks_agree_with_eager_mode)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
