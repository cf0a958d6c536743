/* The vector routines for copies, element-wise functions and reductions against the plain loops, and our float32
 * functions against libm. */
#include "fast_math.h"
#include "support/trials.h"

static const char *const paths[] = {"portable", "avx2", "avx512"};

static int random_shape(trial *t, int64_t *shape) {
    int ndim = (int)between(t, 1, 4);
    int64_t room = one_in(t, 6) ? 150000 : 3000;
    for (int d = 0; d < ndim; d++) {
        shape[d] = d == ndim - 1 && one_in(t, 3) ? room : size_up_to(t, room);
        room /= shape[d];
    }
    int64_t other = between(t, 0, ndim - 1), last = shape[ndim - 1];
    shape[ndim - 1] = shape[other];
    shape[other] = last;
    return ndim;
}

static dlr_tensor *any_type(trial *t, dlr_tensor *x) {
    static const dlr_dtype types[] = {DLR_FLOAT64, DLR_FLOAT16, DLR_BFLOAT16, DLR_INT8,
                                      DLR_INT16,   DLR_INT32,   DLR_INT64};
    return one_in(t, 2) ? x : dlr_cast(t->ctx, x, types[between(t, 0, 6)]);
}

static void elementwise(trial *t) {
    dlr_context *ctx = t->ctx;
    int64_t shape[4], thin[4];
    int ndim = random_shape(t, shape);
    for (int d = 0; d < ndim; d++) thin[d] = one_in(t, 2) ? 1 : shape[d];
    dlr_tensor *a = any_type(t, random_tensor(t, shape, ndim)), *b = any_type(t, random_tensor(t, thin, ndim));
    dlr_tensor *target = random_tensor(t, shape, ndim);
    t->results[t->count++] = dlr_keep(ctx, dlr_where(ctx, dlr_lt(ctx, a, b), dlr_mul(ctx, b, a), dlr_number(ctx, 3)));
    t->results[t->count++] = dlr_keep(ctx, dlr_clone(ctx, dlr_sub_(ctx, target, b)));
    t->results[t->count++] = dlr_keep(ctx, dlr_copy_(ctx, target, one_in(t, 2) ? a : b));
}

static void reduction(trial *t) {
    dlr_context *ctx = t->ctx;
    int64_t shape[4], dims[4];
    int ndim = random_shape(t, shape), count = 0;
    for (int d = 0; d < ndim; d++)
        if (one_in(t, 2)) dims[count++] = d;
    dlr_tensor *x = random_tensor(t, shape, ndim);
    t->results[t->count++] = dlr_keep(ctx, dlr_sum(ctx, x, dims, count, false));
    t->results[t->count++] = dlr_keep(ctx, dlr_amax(ctx, x, dims, count, true));
    t->results[t->count++] = dlr_keep(ctx, dlr_amin(ctx, x, dims, count, false));
}

static void agrees_with_the_plain_loops(scenario run) {
    dlr_context *reference = new_context("reference");
    for (int seed = 1; seed <= 100; seed++) {
        outcome expected = run_trial(reference, run, seed, true, false);
        for (int path = 0; path < 3; path++) {
            if (!dlr_isa_available(paths[path])) continue;
            dlr_context *ctx = new_context(paths[path]);
            dlr_set_threads(ctx, 1 + (seed + path) % MAX_THREADS);
            expect_equal(expected, run_trial(ctx, run, seed, true, seed % 2), ctx, seed);
            dlr_context_free(ctx);
        }
        free(expected.values);
    }
    dlr_context_free(reference);
}

static void elementwise_routines_agree(void **state) {
    (void)state;
    agrees_with_the_plain_loops(elementwise);
}

static void reduction_routines_agree(void **state) {
    (void)state;
    agrees_with_the_plain_loops(reduction);
}

static void long_sums_do_not_drift(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1 << 20, 4}, 2, 0.1);
    assert_true(fabs(dlr_item(ctx, dlr_mean(ctx, x, NULL, 0, false)) - 0.1) < 1e-7);
    assert_true(fabs(dlr_item(ctx, dlr_select(ctx, dlr_mean(ctx, x, (int64_t[]){0}, 1, false), 0, 3)) - 0.1) < 1e-7);
    dlr_context_free(ctx);
}

static void expect_near(const char *name, float x, float actual, double exact, double absolute) {
    float expected = (float)exact;
    if (actual == expected || (isnan(actual) && isnan(expected))) return;
    if (!(fabs(actual - exact) <= 6e-7 * fabs(exact) + absolute) || isinf(expected))
        fail_msg("%s(%.9g) is %.9g, not %.9g", name, x, actual, exact);
}

static void check_functions_at(float x) {
    expect_near("exp", x, dlr_expf(x), exp((double)x), 2e-45);
    expect_near("log", x, dlr_logf(x), log((double)x), 0);
    expect_near("log1p", x, dlr_log1pf(x), log1p((double)x), 2e-45);
    expect_near("tanh", x, dlr_tanhf(x), tanh((double)x), 2e-45);
    expect_near("erf", x, dlr_erff(x), erf((double)x), 2e-45);
    expect_near("sigmoid", x, dlr_sigmoidf(x), 1 / (1 + exp(-(double)x)), 1e-38);
    expect_near("bell_curve", x, dlr_bell_curvef(x), isnan(x) ? 0 : exp(-0.5 * x * x), 2e-7);
    expect_near("normal_cdf", x, dlr_normal_cdff(x), 0.5 * erfc(-x / sqrt(2)), 3e-7);
}

static void float32_functions_follow_libm(void **state) {
    (void)state;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 9973) check_functions_at(dlr_bits_float((uint32_t)bits));
    const float edges[] = {0,   -0.0f, 1,     -1,      INFINITY,  -INFINITY,
                           NAN, 88.7f, 88.8f, -103.9f, 0x1p-149f, 0x1.fffffep127f};
    for (size_t i = 0; i < sizeof edges / sizeof *edges; i++) check_functions_at(edges[i]);
}

/* Every finite value survives the trip, and the point midway to the next one goes to the even of the two. */
static void half_types_round_to_even(void **state) {
    (void)state;
    for (uint16_t half = 0; half < 0x7bff; half++) {
        float value = dlr_from_float16(half);
        assert_int_equal(dlr_to_float16(-value), half | 0x8000);
        assert_int_equal(dlr_to_float16((value + dlr_from_float16(half + 1)) / 2), half + (half & 1));
    }
    for (uint16_t half = 0; half < 0x7f7f; half++)
        assert_int_equal(dlr_to_bfloat16(dlr_bits_float((uint32_t)half << 16 | 0x8000)), half + (half & 1));
    assert_true(dlr_from_float16(0x3c00) == 1 && dlr_from_float16(0x7bff) == 65504 && dlr_from_float16(1) == 0x1p-24f);
    assert_true(isinf(dlr_from_float16(dlr_to_float16(65520))) && isnan(dlr_from_float16(dlr_to_float16(NAN))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elementwise_routines_agree), cmocka_unit_test(reduction_routines_agree),
        cmocka_unit_test(long_sums_do_not_drift),     cmocka_unit_test(float32_functions_follow_libm),
        cmocka_unit_test(half_types_round_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
