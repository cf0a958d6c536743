/* Random programs of element-wise ops give the same bits in a step, where they form chains, as in eager mode. */
#include "support/chain_trials.h"

static void random_programs_equal_eager_mode(void **state) {
    (void)state;
    static const char *const paths[] = {"portable", "avx2", "avx512", "reference"};
    const char *wanted = getenv("DLR_TRIALS");
    uint64_t kernels[2] = {0};
    for (int path = 0; path < 4; path++) {
        if (!dlr_isa_available(paths[path])) continue;
        dlr_context *ctx = new_context(paths[path]);
        dlr_set_threads(ctx, MAX_THREADS);
        for (int seed = path, count = wanted ? (int)strtol(wanted, NULL, 10) : 400; seed < count; seed += 4) {
            bool large = path < 3 && seed % 41 == 0; /* enough for threads */
            program p = {.least_side = large ? 128 : 1, .most_side = large ? 130 : path < 3 ? 24 : 5, .most_ops = 60};
            for (; p.round < 2; p.round++) expect_step_as_eager(ctx, p, seed, kernels);
        }
        dlr_context_free(ctx);
    }
    assert_true(kernels[1] < kernels[0] / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_programs_equal_eager_mode)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
