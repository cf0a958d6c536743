/* The vector routines for copies, element-wise functions, reductions and running sums against the plain loops, and our
 * float32 functions against libm. */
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

static int random_dims(trial *t, int ndim, int64_t *dims) {
    int count = 0;
    for (int d = 0; d < ndim; d++)
        if (one_in(t, 2)) dims[count++] = d;
    return count;
}

static void reduction(trial *t) {
    dlr_context *ctx = t->ctx;
    int64_t shape[4], dims[4];
    int ndim = random_shape(t, shape), count = random_dims(t, ndim, dims);
    dlr_tensor *x = random_tensor(t, shape, ndim);
    t->results[t->count++] = dlr_keep(ctx, dlr_sum(ctx, x, dims, count, false));
    t->results[t->count++] = dlr_keep(ctx, dlr_amax(ctx, x, dims, count, true));
    t->results[t->count++] = dlr_keep(ctx, dlr_amin(ctx, x, dims, count, false));
}

/* Ones of either sign, whose sums and products are exact in any order, among a few values that decide an extreme or
 * spoil it. As integers, the infinities are the two ends of int64. */
static dlr_tensor *spiked_tensor(trial *t, const int64_t *shape, int ndim) {
    static const double spikes[] = {2, -0.5, -2, 0.5, -0.0, 0, -INFINITY, INFINITY, NAN};
    static const dlr_dtype types[] = {DLR_FLOAT32, DLR_FLOAT32,  DLR_FLOAT64, DLR_FLOAT64, DLR_INT64,
                                      DLR_INT64,   DLR_BFLOAT16, DLR_INT32,   DLR_UINT8,   DLR_BOOL};
    t->dtype = types[between(t, 0, 9)];
    dlr_tensor *x = random_tensor(t, shape, ndim);
    int64_t count = dlr_numel(x), rarity = one_in(t, 2) ? between(t, 1, count) : size_up_to(t, count);
    int64_t last = one_in(t, 2) ? 3 : between(t, 4, 8);
    double *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++)
        values[i] = one_in(t, rarity) ? spikes[between(t, 0, last)] : one_in(t, 2) ? 1 : -1;
    dlr_copy_(t->ctx, x, dlr_from_data(t->ctx, DLR_FLOAT64, shape, ndim, values));
    free(values);
    return x;
}

/* In a form that float32 can compare. */
static void keep_comparable(trial *t, dlr_tensor *y) {
    dlr_context *ctx = t->ctx;
    y = dlr_dtype_of(y) == DLR_INT64 ? dlr_remainder(ctx, y, dlr_number(ctx, 1000003))
                                     : dlr_nan_to_num(ctx, y, 0.3, 0.6, 0.9);
    t->results[t->count++] = dlr_keep(ctx, y);
}

static void typed_sums(trial *t) {
    int64_t shape[4], dims[4];
    int ndim = random_shape(t, shape), count = random_dims(t, ndim, dims);
    dlr_tensor *x = spiked_tensor(t, shape, ndim);
    keep_comparable(t, dlr_sum(t->ctx, x, dims, count, false));
    keep_comparable(t, dlr_prod(t->ctx, x, dims, count, false));
    keep_comparable(t, dlr_cumsum(t->ctx, x, between(t, 0, ndim - 1)));
}

static void typed_extremes(trial *t) {
    int64_t shape[4], thin[4], dims[4];
    int ndim = random_shape(t, shape), count = random_dims(t, ndim, dims);
    for (int d = 0; d < ndim; d++) thin[d] = one_in(t, 16) ? 1 : shape[d];
    dlr_tensor *x = dlr_expand(t->ctx, spiked_tensor(t, thin, ndim), shape, ndim);
    keep_comparable(t, dlr_amax(t->ctx, x, dims, count, false));
    keep_comparable(t, dlr_amin(t->ctx, x, dims, count, false));
    keep_comparable(t, dlr_argmax(t->ctx, x, dims, count, false));
    keep_comparable(t, dlr_argmin(t->ctx, x, dims, count, false));
}

/* The gradient runs from the far end. */
static void running_sums(trial *t) {
    int64_t shape[4];
    int ndim = random_shape(t, shape);
    dlr_tensor *x = parameter(t, shape, ndim);
    finish_trial(t, dlr_cumsum(t->ctx, x, between(t, 0, ndim - 1)), (dlr_tensor *[3]){x});
}

static int trials(int usual) {
    const char *asked = getenv("DLR_TRIALS");
    return asked ? (int)strtol(asked, NULL, 10) : usual;
}

static void agrees_with_the_plain_loops(scenario run, int seeds) {
    dlr_context *reference = new_context("reference");
    for (int seed = 1; seed <= trials(seeds); seed++) {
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
    agrees_with_the_plain_loops(elementwise, 100);
}

static void reduction_routines_agree(void **state) {
    (void)state;
    agrees_with_the_plain_loops(reduction, 100);
    agrees_with_the_plain_loops(typed_sums, 60);
    agrees_with_the_plain_loops(typed_extremes, 80);
    agrees_with_the_plain_loops(running_sums, 15);
}

static void threads_do_not_change_sums(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    for (int seed = 1; seed <= trials(25); seed++) {
        dlr_set_threads(ctx, 1);
        outcome expected = run_trial(ctx, reduction, seed, false, false);
        dlr_set_threads(ctx, MAX_THREADS);
        expect_equal(expected, run_trial(ctx, reduction, seed, false, false), ctx, seed);
        free(expected.values);
    }
    dlr_context_free(ctx);
}

static void long_sums_do_not_drift(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1 << 20, 4}, 2, 0.1);
    assert_true(fabs(dlr_item(ctx, dlr_mean(ctx, x, NULL, 0, false)) - 0.1) < 1e-7);
    assert_true(fabs(dlr_item(ctx, dlr_select(ctx, dlr_mean(ctx, x, (int64_t[]){0}, 1, false), 0, 3)) - 0.1) < 1e-7);
    x = dlr_expand(ctx, dlr_full(ctx, DLR_FLOAT64, (int64_t[]){1024}, 1, 0.1), (int64_t[]){1024, 1024}, 2);
    assert_true(fabs(dlr_item(ctx, dlr_mean(ctx, x, NULL, 0, false)) - 0.1) < 1e-15);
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

/* ---- The functions that have vector loops of their own, through the ops ---- */

enum { EDGES = 26, ARGUMENTS = 24000 };

/* All pairs of edges, then in turn any bits, moderate values, and eighths, which give exact results. */
static void draw_arguments(trial *t, float *a, float *b) {
    static const float edges[EDGES / 2] = {0,       1,       2,           3,         0.5f,     80.5f, 1000,
                                           0x1p20f, 0x1p23f, 252.898209f, 0x1p-149f, INFINITY, NAN};
    for (int i = 0; i < 2 * ARGUMENTS; i++) {
        int n = i / 2, edge = i % 2 ? n % EDGES : n / EDGES;
        float *value = (i % 2 ? b : a) + n;
        if (n < EDGES * EDGES)
            *value = edge % 2 ? -edges[edge / 2] : edges[edge / 2];
        else if (n % 3 == 0)
            *value = dlr_bits_float((uint32_t)between(t, 0, 65535) << 16 | (uint32_t)between(t, 0, 65535));
        else if (n % 3 == 1)
            *value = ldexpf((float)between(t, -9999999, 9999999), (int)between(t, -26, -10));
        else
            *value = (float)between(t, -80, 80) / 8;
    }
}

static double python_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double half_elu(double x) { return x > 0 ? x : 0.5 * expm1(x); }
static dlr_tensor *half_elu_op(dlr_context *ctx, dlr_tensor *x) { return dlr_elu(ctx, x, 0.5); }

#define UNARY(name, is_rounded) \
    { #name, is_rounded, dlr_##name, name }
#define BINARY(name, exact, is_rounded) \
    { #name, is_rounded, NULL, NULL, dlr_##name, exact }
static const struct {
    const char *name;
    bool is_rounded; /* gives exactly what float32 can hold */
    dlr_tensor *(*unary_op)(dlr_context *, dlr_tensor *);
    double (*unary)(double);
    dlr_tensor *(*binary_op)(dlr_context *, dlr_tensor *, dlr_tensor *);
    double (*binary)(double, double);
} quick[] = {UNARY(expm1, false),
             UNARY(sinh, false),
             UNARY(cosh, false),
             UNARY(log2, true),
             UNARY(log10, true),
             UNARY(sin, false),
             UNARY(cos, false),
             UNARY(tan, false),
             UNARY(asin, false),
             UNARY(acos, false),
             UNARY(atan, false),
             BINARY(atan2, atan2, false),
             BINARY(pow, pow, true),
             BINARY(fmod, fmod, true),
             BINARY(remainder, python_remainder, true),
             {"elu", false, half_elu_op, half_elu}};

static void check_quick_function(dlr_context *ctx, size_t f, const float *a, const float *b) {
    static float results[ARGUMENTS];
    dlr_tensor *x = dlr_from_data(ctx, DLR_FLOAT32, (int64_t[]){ARGUMENTS}, 1, a);
    dlr_tensor *y = dlr_from_data(ctx, DLR_FLOAT32, (int64_t[]){ARGUMENTS}, 1, b);
    dlr_tensor *result = quick[f].unary ? quick[f].unary_op(ctx, x) : quick[f].binary_op(ctx, x, y);
    assert_int_equal(dlr_read(ctx, result, DLR_FLOAT32, results, sizeof results), DLR_OK);
    for (int i = 0; i < ARGUMENTS; i++) {
        double exact = quick[f].unary ? quick[f].unary(a[i]) : quick[f].binary(a[i], b[i]);
        expect_near(quick[f].name, a[i], results[i], exact, 2e-45);
        bool is_due = exact == 0 || (quick[f].is_rounded && exact == (float)exact);
        if (is_due && dlr_float_bits(results[i]) != dlr_float_bits((float)exact))
            fail_msg("%s(%.9g, %.9g) is %.9g, not exactly %.9g", quick[f].name, a[i], b[i], results[i], exact);
    }
}

static void vector_functions_follow_libm(void **state) {
    (void)state;
    static float a[ARGUMENTS], b[ARGUMENTS];
    for (int seed = 1; seed <= trials(1); seed++) {
        draw_arguments(&(trial){.state = (uint64_t)seed * 0x9e3779b97f4a7c15u}, a, b);
        for (int path = 0; path < 3; path++) {
            if (!dlr_isa_available(paths[path])) continue;
            dlr_context *ctx = new_context(paths[path]);
            for (size_t f = 0; f < sizeof quick / sizeof *quick; f++) check_quick_function(ctx, f, a, b);
            dlr_context_free(ctx);
        }
    }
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
        cmocka_unit_test(elementwise_routines_agree),    cmocka_unit_test(reduction_routines_agree),
        cmocka_unit_test(threads_do_not_change_sums),    cmocka_unit_test(long_sums_do_not_drift),
        cmocka_unit_test(float32_functions_follow_libm), cmocka_unit_test(half_types_round_to_even),
        cmocka_unit_test(vector_functions_follow_libm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
