/* Random products on every CPU path against the reference loops, and the limits of their arguments. */
#include "dlrun/dlrun.h"
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { MAX_RESULTS = 4, MAX_THREADS = 3 };

/* One run of a random case. The same seed draws the same case in any context. */
typedef struct trial {
    dlr_context *ctx;
    uint64_t state;
    bool whole; /* values are small whole numbers, whose sums are exact in any order */
    int count;
    dlr_tensor *results[MAX_RESULTS];
} trial;

typedef void (*scenario)(trial *t);

static int64_t between(trial *t, int64_t low, int64_t high) {
    t->state = t->state * 6364136223846793005u + 1442695040888963407u;
    return low + (int64_t)((t->state >> 33) % (uint64_t)(high - low + 1));
}

static bool one_in(trial *t, int64_t count) { return between(t, 1, count) == 1; }

/* Mostly small, with sizes near a vector's width as likely as large ones. */
static int64_t size_up_to(trial *t, int64_t most) {
    int64_t limits[] = {2, 9, 35, most}, limit = limits[between(t, 0, 3)];
    return between(t, 1, limit < most ? limit : most);
}

/* A tensor in a random memory order. Gaps between its elements hold NaN, so that reading them shows. */
static dlr_tensor *random_tensor(trial *t, const int64_t *shape, int ndim) {
    int64_t order[DLR_MAX_DIMS], stored[DLR_MAX_DIMS], back[DLR_MAX_DIMS], kind = between(t, 0, 3), count = 1;
    for (int d = 0; d < ndim; d++) order[d] = d;
    for (int d = 1; d < ndim && kind >= 2; d++) { /* 2: shuffled; 3: channels last, or transposed */
        int64_t other = kind == 2 ? between(t, 0, d) : d > 1 || ndim == 2 ? d - 1 : d, moved = order[d];
        order[d] = order[other];
        order[other] = moved;
    }
    int64_t step = one_in(t, 10) ? 2 : 1, margin = one_in(t, 4);
    for (int d = 0; d < ndim; d++) {
        stored[d] = d < ndim - 1 ? shape[order[d]] : shape[order[d]] * step + margin;
        back[order[d]] = d;
        count *= stored[d];
    }
    float *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++) {
        int64_t place = i % stored[ndim - 1] - margin;
        values[i] = t->whole ? (float)between(t, -2, 2) : (float)between(t, -999, 999) / 777;
        if (place < 0 || place % step != 0) values[i] = NAN;
    }
    dlr_tensor *x = dlr_from_data(t->ctx, DLR_FLOAT32, stored, ndim, values);
    free(values);
    x = dlr_permute(t->ctx, dlr_slice(t->ctx, x, -1, margin, INT32_MAX, step), back, ndim);
    return dlr_detach(t->ctx, x);
}

static dlr_tensor *parameter(trial *t, const int64_t *shape, int ndim) {
    dlr_tensor *x = random_tensor(t, shape, ndim);
    dlr_set_requires_grad(t->ctx, x, true);
    return x;
}

static dlr_tensor *maybe_relu(trial *t, dlr_tensor *x) { return one_in(t, 2) ? dlr_relu(t->ctx, x) : x; }

/* Keeps y and the gradients of the inputs, of which some may be NULL. */
static void finish_trial(trial *t, dlr_tensor *y, dlr_tensor *const inputs[3]) {
    if (!y) fail_msg("%s", dlr_error(t->ctx));
    t->results[t->count++] = dlr_keep(t->ctx, y);
    dlr_backward(t->ctx, y, random_tensor(t, dlr_shape(y), dlr_ndim(y)), false);
    for (int k = 0; k < 3; k++)
        if (inputs[k]) t->results[t->count++] = dlr_keep(t->ctx, dlr_grad(t->ctx, inputs[k]));
}

/* Three sizes, of which at most one is large. */
static void draw_sizes(trial *t, int64_t sizes[3]) {
    for (int i = 0; i < 3; i++) sizes[i] = size_up_to(t, 70);
    if (one_in(t, 4)) sizes[between(t, 0, 2)] = between(t, 100, 2600);
    if (!one_in(t, 25)) return;
    for (int i = 0; i < 3; i++) sizes[i] = between(t, 1, 4);
    sizes[between(t, 0, 2)] = between(t, 10000, 25000);
}

static void random_matmul(trial *t) {
    int64_t sizes[3], left[4], right[4];
    draw_sizes(t, sizes);
    for (int d = 0; d < 2; d++) {
        int64_t batch = between(t, 1, 3);
        left[d] = one_in(t, 3) ? 1 : batch;
        right[d] = one_in(t, 3) ? 1 : batch;
    }
    memcpy(left + 2, sizes, 2 * sizeof *sizes);
    memcpy(right + 2, sizes + 1, 2 * sizeof *sizes);
    int left_dims = one_in(t, 3) ? (int)between(t, 3, 4) : 2, right_dims = one_in(t, 4) ? (int)between(t, 3, 4) : 2;
    dlr_tensor *a = parameter(t, left + 4 - left_dims, left_dims);
    dlr_tensor *b = parameter(t, right + 4 - right_dims, right_dims);
    dlr_tensor *gated = maybe_relu(t, a);
    finish_trial(t, maybe_relu(t, dlr_matmul(t->ctx, gated, maybe_relu(t, b))), (dlr_tensor *[]){a, b, NULL});
}

static void random_linear(trial *t) {
    int64_t sizes[4] = {between(t, 1, 3)};
    draw_sizes(t, sizes + 1);
    int ndim = (int)between(t, 1, 4) % 3 + 1;
    dlr_tensor *x = parameter(t, sizes + 3 - ndim, ndim);
    dlr_tensor *weight = parameter(t, (int64_t[]){sizes[3], sizes[2]}, 2);
    dlr_tensor *bias = one_in(t, 4) ? NULL : parameter(t, sizes + 3, 1);
    finish_trial(t, maybe_relu(t, dlr_linear(t->ctx, maybe_relu(t, x), weight, bias)),
                 (dlr_tensor *[]){x, weight, bias});
}

static void random_convolution(trial *t) {
    bool transposed = one_in(t, 3), depthwise = one_in(t, 6), many_pixels = one_in(t, 6);
    int axes = !transposed && one_in(t, 5) ? 1 : 2;
    dlr_conv_options options = {.size = sizeof options, .groups = one_in(t, 4) ? between(t, 2, 3) : 1};
    int64_t in = size_up_to(t, many_pixels ? 9 : 150), out = size_up_to(t, many_pixels ? 18 : in > 35 ? 20 : 150);
    if (depthwise) {
        options.groups = size_up_to(t, many_pixels ? 20 : 150);
        in = out = 1;
    }
    int64_t x_shape[4] = {between(t, 1, many_pixels ? 6 : one_in(t, 8) ? 17 : 3), in * options.groups};
    int64_t weight_shape[4] = {(transposed ? in : out) * options.groups, transposed ? out : in};
    for (int axis = 0; axis < axes; axis++) {
        int64_t taps = weight_shape[2 + axis] = between(t, 1, one_in(t, 4) ? 5 : 3);
        int64_t stride = options.stride[axis] = one_in(t, 3) ? between(t, 2, 4) : 1;
        int64_t dilation = options.dilation[axis] = one_in(t, 4) ? between(t, 2, 4) : 1;
        int64_t padding = options.padding[axis] = between(t, 0, one_in(t, 5) ? 5 : 1), reach = (taps - 1) * dilation;
        if (transposed) options.output_padding[axis] = between(t, 1, stride > dilation ? stride : dilation) - 1;
        int64_t least = transposed ? (2 * padding - reach + stride - 1) / stride + 1 : reach + 1 - 2 * padding;
        x_shape[2 + axis] = (least > 1 ? least : 1) + (many_pixels ? between(t, 10, 20) : between(t, 0, 4));
    }
    dlr_tensor *x = parameter(t, x_shape, axes + 2);
    dlr_tensor *weight = parameter(t, weight_shape, axes + 2);
    dlr_tensor *bias = one_in(t, 4) ? NULL : parameter(t, (int64_t[]){out * options.groups}, 1);
    dlr_tensor *y = (transposed  ? dlr_conv_transpose2d
                     : axes == 1 ? dlr_conv1d
                                 : dlr_conv2d)(t->ctx, maybe_relu(t, x), weight, bias, &options);
    finish_trial(t, maybe_relu(t, y), (dlr_tensor *[]){x, weight, bias});
}

/* All results of a trial, one after the other. */
typedef struct outcome {
    float *values;
    size_t count;
} outcome;

static outcome run_trial(dlr_context *ctx, scenario run, int seed, bool whole, bool planned) {
    trial t = {.ctx = ctx, .state = (uint64_t)seed * 0x9e3779b97f4a7c15u, .whole = whole};
    assert_int_equal(dlr_scope_begin(ctx), DLR_OK);
    if (planned) dlr_step_begin(ctx);
    run(&t);
    if (planned) dlr_step_end(ctx);
    outcome all = {0};
    for (int i = 0; i < t.count; i++) {
        if (dlr_error(ctx)) fail_msg("seed %d: %s", seed, dlr_error(ctx));
        size_t count = (size_t)dlr_numel(t.results[i]);
        all.values = realloc(all.values, (all.count + count) * sizeof(float));
        assert_int_equal(dlr_read(ctx, t.results[i], DLR_FLOAT32, all.values + all.count, count * sizeof(float)),
                         DLR_OK);
        all.count += count;
        dlr_release(ctx, t.results[i]);
    }
    dlr_scope_end(ctx);
    return all;
}

/* Frees `actual`. */
static void expect_equal(outcome expected, outcome actual, dlr_context *ctx, int seed) {
    assert_int_equal(expected.count, actual.count);
    for (size_t i = 0; i < expected.count; i++)
        if (expected.values[i] != actual.values[i])
            fail_msg("seed %d on %s with %d threads: value %zu of %zu is %.9g, not %.9g", seed, dlr_isa(ctx),
                     dlr_threads(ctx), i, actual.count, actual.values[i], expected.values[i]);
    free(actual.values);
}

static dlr_context *new_context(const char *isa) {
    dlr_context *ctx =
        dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .threads = 1, .isa = isa});
    assert_non_null(ctx);
    assert_null(dlr_error(ctx));
    return ctx;
}

/* Whole numbers must give exactly the reference's values, and fractions the same values on any number of threads. Most
 * runs are planned steps, in which the ReLUs and their gradients become epilogues. $DLR_TRIALS asks for more cases. */
static void check_scenario(scenario run) {
    static const char *const names[] = {"portable", "avx2", "avx512"};
    dlr_context *reference = new_context("reference"), *paths[3];
    int path_count = 0, trials = getenv("DLR_TRIALS") ? atoi(getenv("DLR_TRIALS")) : 150;
    for (int i = 0; i < 3; i++)
        if (dlr_isa_available(names[i])) paths[path_count++] = new_context(names[i]);

    for (int seed = 1; seed <= trials; seed++) {
        bool planned = seed % 4 != 0;
        outcome expected = run_trial(reference, run, seed, true, false);
        for (int i = 0; i < path_count; i++) {
            dlr_set_threads(paths[i], 1);
            outcome alone = run_trial(paths[i], run, seed, false, planned);
            if (seed % 2) expect_equal(expected, run_trial(paths[i], run, seed, true, planned), paths[i], seed);
            dlr_set_threads(paths[i], 2 + seed / 2 % (MAX_THREADS - 1));
            if (seed % 2 == 0) expect_equal(expected, run_trial(paths[i], run, seed, true, planned), paths[i], seed);
            expect_equal(alone, run_trial(paths[i], run, seed, false, planned), paths[i], seed);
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

static void convolutions_agree(void **state) {
    (void)state;
    check_scenario(random_convolution);
}

static void expect_error(dlr_context *ctx, const dlr_tensor *result, const char *text) {
    assert_null(result);
    assert_non_null(dlr_error(ctx));
    if (!strstr(dlr_error(ctx), text)) fail_msg("expected \"%s\" in \"%s\"", text, dlr_error(ctx));
    dlr_clear_error(ctx);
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
                                       cmocka_unit_test(convolutions_agree),
                                       cmocka_unit_test(refuses_missing_and_huge_arguments),
                                       cmocka_unit_test(takes_the_largest_options),
                                       cmocka_unit_test(an_empty_batch_of_huge_images_costs_nothing),
                                       cmocka_unit_test(fuses_relu_and_its_gradient)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
