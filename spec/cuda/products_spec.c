/* Products on a GPU against the CPU's: through our own kernels, through each way of using the libraries, and through
 * what is left when those refuse. */
#include "binding.h"
#include "double.h"
#include "support/network_trials.h"
#include "support/product_trials.h"

/* Sanitizers make kernels on the host ten times slower, so they get fewer random cases. */
#ifdef __SANITIZE_ADDRESS__
enum { CASES = 6 };
#else
enum { CASES = 30 };
#endif

typedef struct pair {
    dlr_context *cpu, *gpu;
    int64_t bytes, objects; /* that were live before */
} pair;

/* `policy` is a value of DLR_CUDA_PRODUCTS. */
static pair open_pair(const char *policy) {
    setenv("DLR_CUDA_PRODUCTS", policy, 1);
    pair both = {new_context(NULL), new_context(NULL), dlr_double_count("live_bytes"),
                 dlr_double_count("live_objects")};
    dlr_set_winograd(both.cpu, false); /* whole numbers must give exact results */
    if (dlr_set_default_device(both.gpu, "cuda") != DLR_OK) fail_msg("%s", dlr_error(both.gpu));
    /* The first choice may otherwise be an engine whose last bits vary, and so decide on which side a ReLU's 0 falls.
     */
    dlr_set_deterministic(both.gpu, strcmp(policy, "libraries") == 0);
    return both;
}

static void close_pair(pair both) {
    unsetenv("DLR_DOUBLE_FAIL");
    unsetenv("DLR_DOUBLE_REFUSE");
    dlr_context_free(both.cpu);
    dlr_context_free(both.gpu);
    assert_int_equal(dlr_double_count("live_bytes"), both.bytes);
    assert_int_equal(dlr_double_count("live_objects"), both.objects);
}

/* How many shapes have gone which way. */
typedef struct tally {
    int cublas, cudnn, own;
} tally;

static tally tally_of(dlr_context *ctx) {
    const char *line = dlr_device_libraries(ctx, "cuda");
    if (!line) fail_msg("%s", dlr_error(ctx));
    tally found = {0};
    int *counts[] = {&found.cublas, &found.cudnn, &found.own};
    const char *rest = strstr(line, "so far:");
    for (int i = 0; rest && i < 3; i++, rest = strchr(rest + 1, ','))
        *counts[i] = (int)strtol(strpbrk(rest, ":,") + 1, NULL, 10);
    return found;
}

static dlr_stats stats_of(dlr_context *ctx) {
    dlr_stats stats = {.size = sizeof stats};
    dlr_get_stats(ctx, &stats);
    return stats;
}

/* Sums of small whole numbers are exact, but for the last bits that an engine may disturb, and 16-bit results may be
 * rounded at other points than on the CPU. NaN must be in the same places. Frees `actual`. */
static void expect_same(outcome expected, outcome actual, dlr_dtype dtype, int seed) {
    assert_int_equal(expected.count, actual.count);
    float largest = 0;
    for (size_t i = 0; i < expected.count; i++) largest = fmaxf(largest, fabsf(expected.values[i]));
    float exact_until = dtype == DLR_BFLOAT16 ? 0x1p8f : dtype == DLR_FLOAT16 ? 0x1p11f : INFINITY;
    float tolerance = largest < exact_until / 2 ? largest * 0x1p-20f : 4 * largest / exact_until;
    for (size_t i = 0; i < expected.count; i++)
        if (isnan(expected.values[i]) ? !isnan(actual.values[i])
                                      : !(fabsf(expected.values[i] - actual.values[i]) <= tolerance))
            fail_msg("seed %d in %s: value %zu of %zu is %.9g, not %.9g", seed, dlr_dtype_name(dtype), i, actual.count,
                     actual.values[i], expected.values[i]);
    free(actual.values);
}

static void compare(pair both, scenario run, dlr_dtype dtype, int seed, bool planned) {
    outcome expected = run_trial_as((trial){both.cpu, .whole = true, .dtype = dtype}, run, seed, false);
    expect_same(expected, run_trial_as((trial){both.gpu, .whole = true, .dtype = dtype}, run, seed, planned), dtype,
                seed);
    free(expected.values);
}

static dlr_dtype float_type(int seed) {
    return seed % 2 ? DLR_FLOAT32 : (dlr_dtype[]){DLR_FLOAT64, DLR_FLOAT16, DLR_BFLOAT16}[seed / 2 % 3];
}

/* In most cases the ReLUs and their gradients become epilogues. $DLR_TRIALS asks for more. */
static void compare_many(pair both) {
    const char *asked = getenv("DLR_TRIALS");
    long count = asked ? strtol(asked, NULL, 10) : CASES;
    const scenario scenarios[] = {random_matmul, random_linear, random_convolution};
    for (int seed = 1; seed <= count; seed++)
        for (int i = 0; i < 3; i++) compare(both, scenarios[i], float_type(seed), seed, seed % 5 != 0);
}

static void own_kernels_agree(void **state) {
    (void)state;
    pair both = open_pair("own");
    int64_t before = dlr_double_count("cublasLtCreate");
    compare_many(both);
    assert_int_equal(dlr_double_count("cublasLtCreate"), before);
    close_pair(both);
}

static void first_choices_agree(void **state) {
    (void)state;
    pair both = open_pair("libraries");
    compare_many(both);
    tally found = tally_of(both.gpu);
    if (found.cublas < 3 * CASES || found.cudnn < CASES || found.own > found.cudnn / 5)
        fail_msg("%s", dlr_device_libraries(both.gpu, "cuda"));
    close_pair(both);
}

/* Sums become epilogues too, and results take their inputs' places. */
static void networks_agree(void **state) {
    (void)state;
    for (int own = 0; own < 2; own++) {
        pair both = open_pair(own ? "own" : "libraries");
        for (int seed = 1; seed <= CASES / 2; seed++) compare(both, small_network, DLR_FLOAT32, 2 * seed + own, true);
        close_pair(both);
    }
}

/* ---- Cases that random ones seldom are ---- */

static dlr_tensor *filled(trial *t, const int64_t *shape, int ndim) {
    dlr_tensor *x = dlr_detach(t->ctx, dlr_contiguous(t->ctx, random_tensor(t, shape, ndim)));
    if (t->dtype <= DLR_BFLOAT16) dlr_set_requires_grad(t->ctx, x, true);
    return x;
}

static void finish_convolution(trial *t, bool transposed, const int64_t *x_shape, const int64_t *weight_shape,
                               dlr_conv_options options) {
    options.size = sizeof options;
    dlr_tensor *x = parameter(t, x_shape, 4), *weight = parameter(t, weight_shape, 4);
    dlr_tensor *bias = filled(t, &weight_shape[transposed], 1);
    dlr_tensor *y =
        (transposed ? dlr_conv_transpose2d : dlr_conv2d)(t->ctx, dlr_relu(t->ctx, x), weight, bias, &options);
    finish_trial(t, dlr_relu(t->ctx, y), (dlr_tensor *[]){x, weight, bias});
}

static void small_convolution(trial *t) {
    int64_t channels = between(t, 1, 9);
    finish_convolution(t, false, (int64_t[]){2, channels, 4, 5}, (int64_t[]){3, channels, 3, 3}, (dlr_conv_options){0});
}

static void small_linear(trial *t) {
    int64_t rows = between(t, 1, 30);
    dlr_tensor *x = parameter(t, (int64_t[]){rows, 5}, 2), *weight = parameter(t, (int64_t[]){7, 5}, 2);
    dlr_tensor *bias = one_in(t, 4) ? NULL : filled(t, (int64_t[]){7}, 1);
    finish_trial(t, dlr_relu(t->ctx, dlr_linear(t->ctx, dlr_relu(t->ctx, x), weight, bias)),
                 (dlr_tensor *[]){x, weight, bias});
}

static void one_pixel(trial *t) {
    finish_convolution(t, one_in(t, 2), (int64_t[]){2, 6, 3, 4}, (int64_t[]){6, 6, 1, 1}, (dlr_conv_options){0});
}

static void taps_that_tile(trial *t) {
    int64_t h = between(t, 1, 3), w = between(t, 2, 3);
    finish_convolution(t, true, (int64_t[]){2, 5, 3, 2}, (int64_t[]){5, 7, h, w}, (dlr_conv_options){.stride = {h, w}});
}

static void more_padding_at_the_far_end(trial *t) {
    finish_convolution(t, false, (int64_t[]){2, 3, 4, 5}, (int64_t[]){2, 3, 2, 4}, (dlr_conv_options){.same = true});
}

/* The last rows of the result are joined to nothing. */
static void negative_padding_at_the_far_end(trial *t) {
    finish_convolution(t, true, (int64_t[]){1, 2, 3, 3}, (int64_t[]){2, 3, 2, 2},
                       (dlr_conv_options){.dilation = {3, 3}, .output_padding = {2, 1}});
}

static void largest_options(trial *t) {
    const int64_t most = 1 << 24;
    finish_convolution(t, true, (int64_t[]){1, 2, 3, 2}, (int64_t[]){2, 3, 1, 2},
                       (dlr_conv_options){.stride = {most, 1}, .padding = {most, 0}});
}

static void positions_past_32_bits(trial *t) {
    dlr_tensor *x =
        dlr_expand(t->ctx, random_tensor(t, (int64_t[]){1, 2, 1}, 3), (int64_t[]){1, 2, (int64_t)1 << 33}, 3);
    dlr_conv_options options = {sizeof options, .stride = {1 << 24}, .padding = {1 << 24}, .dilation = {1 << 24}};
    dlr_tensor *y = dlr_conv1d(t->ctx, x, random_tensor(t, (int64_t[]){2, 2, 3}, 3), NULL, &options);
    t->results[t->count++] = dlr_keep(t->ctx, y);
}

static void more_tiles_than_blocks(trial *t) {
    dlr_tensor *a = random_tensor(t, (int64_t[]){300, 2, 3}, 3), *b = random_tensor(t, (int64_t[]){300, 3, 2}, 3);
    t->results[t->count++] = dlr_keep(t->ctx, dlr_matmul(t->ctx, a, b));
}

static void large_tiles_and_many_parts(trial *t) {
    finish_convolution(t, false, (int64_t[]){3, 4, 22, 22}, (int64_t[]){40, 4, 3, 3}, (dlr_conv_options){0});
}

static void two_parts(trial *t) {
    finish_convolution(t, false, (int64_t[]){1, 2, 19, 19}, (int64_t[]){3, 2, 3, 3}, (dlr_conv_options){0});
}

static void empty_batch(trial *t) {
    dlr_tensor *weight = parameter(t, (int64_t[]){4, 2, 3, 3}, 4), *bias = parameter(t, (int64_t[]){4}, 1);
    dlr_tensor *y = dlr_conv2d(t->ctx, dlr_zeros(t->ctx, t->dtype, (int64_t[]){0, 2, 5, 5}, 4), weight, bias, NULL);
    finish_trial(t, dlr_sum(t->ctx, y, (int64_t[]){0}, 1, false), (dlr_tensor *[]){weight, bias, NULL});
}

static void no_inputs(trial *t) {
    dlr_tensor *bias = parameter(t, (int64_t[]){4}, 1), *x = dlr_zeros(t->ctx, t->dtype, (int64_t[]){3, 0}, 2);
    dlr_tensor *y = dlr_linear(t->ctx, x, dlr_zeros(t->ctx, t->dtype, (int64_t[]){4, 0}, 2), bias);
    finish_trial(t, dlr_relu(t->ctx, y), (dlr_tensor *[]){bias, NULL, NULL});
}

static void repeated_factors(trial *t) {
    dlr_tensor *a = parameter(t, (int64_t[]){2, 3, 1, 5}, 4), *b = parameter(t, (int64_t[]){1, 4}, 2);
    dlr_tensor *y = dlr_matmul(t->ctx, dlr_expand(t->ctx, a, (int64_t[]){2, 3, 6, 5}, 4),
                               dlr_expand(t->ctx, b, (int64_t[]){5, 4}, 2));
    finish_trial(t, y, (dlr_tensor *[]){a, b, NULL});
}

static void rare_cases_agree(void **state) {
    (void)state;
    const scenario scenarios[] = {one_pixel,
                                  taps_that_tile,
                                  more_padding_at_the_far_end,
                                  negative_padding_at_the_far_end,
                                  largest_options,
                                  two_parts,
                                  empty_batch,
                                  no_inputs,
                                  repeated_factors};
    for (int own = 0; own < 2; own++) {
        pair both = open_pair(own ? "own" : "libraries");
        for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
            for (int seed = 1; seed <= 6; seed++) compare(both, scenarios[i], float_type(seed), seed, true);
        compare(both, large_tiles_and_many_parts, DLR_FLOAT32, 1, true);
        compare(both, positions_past_32_bits, DLR_FLOAT32, 1, false);
        compare(both, more_tiles_than_blocks, DLR_FLOAT32, 1, false);
        close_pair(both);
    }
}

static void each_case_takes_its_way(void **state) {
    (void)state;
    const struct {
        scenario run;
        tally expected;
    } ways[] = {{one_pixel, {3, 0, 0}},
                {small_linear, {3, 0, 0}},
                {taps_that_tile, {0, 3, 0}},
                {more_padding_at_the_far_end, {0, 3, 0}},
                {negative_padding_at_the_far_end, {0, 0, 3}},
                {largest_options, {0, 0, 3}},
                {empty_batch, {0, 0, 0}}};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        pair both = open_pair("libraries");
        compare(both, ways[i].run, DLR_FLOAT32, 1, false);
        tally found = tally_of(both.gpu);
        if (memcmp(&found, &ways[i].expected, sizeof found) != 0)
            fail_msg("case %zu: %s", i, dlr_device_libraries(both.gpu, "cuda"));
        close_pair(both);
    }
}

/* Sums that wrap around, also in the sign that a ReLU sees. */
static void integer_matmul(trial *t) {
    int64_t depth = one_in(t, 2) ? 700 : 20;
    dlr_tensor *a =
        dlr_mul(t->ctx, filled(t, (int64_t[]){2, 3, depth}, 3), dlr_cast(t->ctx, dlr_number(t->ctx, 50), t->dtype));
    t->results[t->count++] =
        dlr_keep(t->ctx, dlr_relu(t->ctx, dlr_matmul(t->ctx, a, filled(t, (int64_t[]){depth, 5}, 2))));
}

static void integers_agree(void **state) {
    (void)state;
    const dlr_dtype types[] = {DLR_INT8, DLR_UINT8, DLR_INT16, DLR_INT32, DLR_INT64};
    pair both = open_pair("fastest");
    for (int seed = 0; seed < 20; seed++) compare(both, integer_matmul, types[seed % 5], seed, true);
    close_pair(both);
}

/* ---- Trials ---- */

/* With NaN in the bias of the first channel. */
static void spoilt_layers(trial *t) {
    int64_t count = between(t, 1, 200);
    dlr_tensor *bias =
        dlr_cast(t->ctx, dlr_from_data(t->ctx, DLR_FLOAT32, (int64_t[]){2}, 1, (float[]){NAN, 1}), t->dtype);
    dlr_tensor *y[] = {
        dlr_linear(t->ctx, filled(t, (int64_t[]){count, 3}, 2), filled(t, (int64_t[]){2, 3}, 2), bias),
        dlr_conv1d(t->ctx, filled(t, (int64_t[]){count, 3, 3}, 3), filled(t, (int64_t[]){2, 3, 2}, 3), bias, NULL)};
    for (int i = 0; i < 2; i++) t->results[t->count++] = dlr_keep(t->ctx, dlr_relu(t->ctx, y[i]));
}

static void every_candidate_agrees(void **state) {
    (void)state;
    pair both = open_pair("each");
    for (int seed = 1; seed <= CASES + 4; seed++) {
        compare(both, small_convolution, float_type(seed), seed, true);
        compare(both, small_linear, float_type(seed), seed, true);
        compare(both, spoilt_layers, float_type(seed), seed, true);
    }
    tally found = tally_of(both.gpu);
    assert_true(found.cublas > CASES / 3 && found.cudnn > CASES / 3 && found.own > CASES / 3);
    close_pair(both);
}

/* The doubles' clock makes a library's call far slower than a kernel. */
static void the_fastest_is_chosen_once(void **state) {
    (void)state;
    pair both = open_pair("fastest");
    compare(both, small_convolution, DLR_FLOAT32, 1, false);
    assert_int_equal(tally_of(both.gpu).own, 3);
    int64_t timings = dlr_double_count("cudaEventElapsedTime"), plans = dlr_double_count("cudnnBackendFinalize");
    compare(both, small_convolution, DLR_FLOAT32, 1, false);
    assert_true(timings > 0 && plans > 0);
    assert_int_equal(dlr_double_count("cudaEventElapsedTime"), timings);
    assert_int_equal(dlr_double_count("cudnnBackendFinalize"), plans);
    close_pair(both);
}

static dlr_tensor *ones(dlr_context *ctx, const int64_t *shape, int ndim) {
    return dlr_full(ctx, DLR_FLOAT32, shape, ndim, 1);
}

static dlr_tensor *convolved_ones(dlr_context *ctx) {
    dlr_tensor *x = ones(ctx, (int64_t[]){1, 2, 3, 3}, 4);
    return dlr_conv2d(ctx, x, x, NULL, NULL);
}

static void without_room_for_a_trial_the_first_choice_serves(void **state) {
    (void)state;
    pair both = open_pair("fastest");
    dlr_tensor *x = ones(both.gpu, (int64_t[]){1, 2, 3, 3}, 4);
    assert_int_equal(tally_of(both.gpu).cudnn, 0);
    dlr_step_begin(both.gpu); /* whose plan is prepared before any memory is taken */
    dlr_tensor *y = dlr_keep(both.gpu, dlr_conv2d(both.gpu, x, x, NULL, NULL));
    setenv("DLR_DOUBLE_FAIL", "cudaMalloc:1", 1);
    int64_t timings = dlr_double_count("cudaEventElapsedTime");
    assert_int_equal(dlr_step_end(both.gpu), DLR_OK);
    assert_true(dlr_item(both.gpu, y) == 18);
    dlr_release(both.gpu, y);
    assert_int_equal(dlr_double_count("cudaEventElapsedTime"), timings);
    assert_int_equal(tally_of(both.gpu).cudnn, 1);
    close_pair(both);
}

/* ---- Settings ---- */

static void deterministic_mode_times_nothing_and_repeats(void **state) {
    (void)state;
    outcome runs[2];
    int64_t timings = dlr_double_count("cudaEventElapsedTime");
    for (int i = 0; i < 2; i++) {
        pair both = open_pair("fastest");
        dlr_set_deterministic(both.gpu, true);
        runs[i] = run_trial(both.gpu, small_convolution, 3, false, i);
        assert_true(tally_of(both.gpu).cudnn >= 3);
        close_pair(both);
    }
    assert_memory_equal(runs[0].values, runs[1].values, runs[0].count * sizeof(float));
    for (int i = 0; i < 2; i++) free(runs[i].values);
    assert_int_equal(dlr_double_count("cudaEventElapsedTime"), timings);
}

/* 1 + 2^-12 is 1 in TF32. */
static void tf32_only_on_request(void **state) {
    (void)state;
    pair both = open_pair("libraries");
    dlr_context *ctx = both.gpu;
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){1, 8, 2, 2}, 4, 1 + 0x1p-12),
               *weight = ones(ctx, dlr_shape(x), 4);
    for (int i = 0; i < 3; i++) {
        dlr_set_tf32(ctx, i == 1);
        double expected = i == 1 ? 32 : 32 + 0x1p-7;
        assert_true(dlr_item(ctx, dlr_conv2d(ctx, x, weight, NULL, NULL)) == expected);
        assert_true(dlr_item(ctx, dlr_matmul(ctx, dlr_flatten(ctx, x, 0, -1), dlr_flatten(ctx, weight, 0, -1))) ==
                    expected);
    }
    close_pair(both);
}

/* ---- Graphs ---- */

/* Every operand is a row of a table, and so moves from step to step and is seldom aligned. */
static float moving_step(dlr_context *ctx, dlr_tensor *table, int step) {
    dlr_tensor *row = dlr_select(ctx, table, 0, step);
    dlr_tensor *x = dlr_reshape(ctx, dlr_narrow(ctx, row, 0, 0, 36), (int64_t[]){4, 1, 3, 3}, 4);
    dlr_tensor *taps = dlr_reshape(ctx, dlr_narrow(ctx, row, 0, 36, 12), (int64_t[]){3, 1, 2, 2}, 4);
    dlr_tensor *weight = dlr_reshape(ctx, dlr_narrow(ctx, row, 0, 1, 36), (int64_t[]){3, 12}, 2);
    dlr_tensor *bias = dlr_narrow(ctx, row, 0, 46, 3);
    dlr_step_begin(ctx);
    dlr_tensor *hidden = dlr_conv2d(ctx, x, taps, bias, NULL);
    dlr_tensor *y = dlr_linear(ctx, dlr_flatten(ctx, dlr_relu(ctx, hidden), 1, -1), weight, bias);
    y = dlr_keep(ctx, dlr_relu(ctx, y));
    dlr_step_end(ctx);
    float values[12], folded = 0;
    if (dlr_read(ctx, y, DLR_FLOAT32, values, sizeof values) != DLR_OK) fail_msg("%s", dlr_error(ctx));
    for (int i = 0; i < 12; i++) folded += values[i] * (float)(i + 1);
    dlr_release(ctx, y);
    return folded;
}

static void graphs_follow_moving_operands(void **state) {
    (void)state;
    enum { STEPS = 9, WIDTH = 49 };
    float values[STEPS * WIDTH];
    trial draws = {.state = 1};
    for (int i = 0; i < STEPS * WIDTH; i++) values[i] = (float)between(&draws, -2, 3);
    for (int own = 0; own < 2; own++) {
        pair both = open_pair(own ? "own" : "libraries");
        dlr_tensor *on_cpu = dlr_from_data(both.cpu, DLR_FLOAT32, (int64_t[]){STEPS, WIDTH}, 2, values);
        dlr_tensor *on_gpu = dlr_from_data(both.gpu, DLR_FLOAT32, (int64_t[]){STEPS, WIDTH}, 2, values);
        for (int step = 0; step < STEPS; step++)
            assert_true(moving_step(both.gpu, on_gpu, step) == moving_step(both.cpu, on_cpu, step));
        assert_true(stats_of(both.gpu).graphs_launched >= STEPS / 2);
        close_pair(both);
    }
}

/* ---- Refusals and faults ---- */

static void own_kernels_stand_in(void **state) {
    (void)state;
    const char *refusals[] = {"cublasLtMatmulAlgoGetHeuristic:1+:15", "cublasLtMatmul:1+:15",
                              "cublasLtMatmulAlgoGetHeuristic:1+:8",  "cublasLtMatmul:1+:8",
                              "cudnnBackendGetAttribute:1+:3000",     "cudnnBackendFinalize:1+:3002",
                              "cudnnBackendExecute:1+:3000"};
    for (int i = 0; i < 14; i++) {
        pair both = open_pair(i % 2 ? "libraries" : "each");
        setenv("DLR_DOUBLE_FAIL", refusals[i / 2], 1);
        compare(both, i < 8 ? small_linear : two_parts, DLR_FLOAT32, 1, false);
        bool refused_late = i == 3 || i == 7 || i == 13;
        assert_int_equal(tally_of(both.gpu).own, refused_late ? 0 : 3);
        close_pair(both);
    }
}

static void takes_what_the_libraries_still_offer(void **state) {
    (void)state;
    const struct {
        const char *refused, *policy;
        bool cublas, cudnn; /* whether each is used in the end */
    } cases[] = {{"products", "libraries", false, true}, {"convolutions", "libraries", true, false},
                 {"heuristic", "libraries", true, true}, {"fusion", "libraries", true, true},
                 {"fusion", "each", true, true},         {"capture", "each", true, false}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        pair both = open_pair(cases[i].policy);
        setenv("DLR_DOUBLE_REFUSE", cases[i].refused, 1);
        for (int seed = 1; seed <= 3; seed++) {
            compare(both, small_linear, DLR_FLOAT32, seed, true);
            compare(both, small_convolution, DLR_FLOAT32, seed, true);
        }
        tally found = tally_of(both.gpu);
        if ((found.cublas > 0) != cases[i].cublas || (found.cudnn > 0) != cases[i].cudnn)
            fail_msg("without %s: %s", cases[i].refused, dlr_device_libraries(both.gpu, "cuda"));
        close_pair(both);
    }
}

static void refuses_a_cudnn_of_another_release(void **state) {
    (void)state;
    const char *stagings[][3] = {{"DLR_DOUBLE_CUDNN_VERSION", "8907", "is version 8907"},
                                 {"DLR_DOUBLE_CUDNN_RUNTIME", "11080", "for CUDA 11. Install cuDNN 9"}};
    for (int i = 0; i < 2; i++) {
        pair both = open_pair("libraries");
        setenv(stagings[i][0], stagings[i][1], 1);
        expect_error(both.gpu, convolved_ones(both.gpu), stagings[i][2]);
        unsetenv(stagings[i][0]);
        close_pair(both);
    }
}

static void a_failing_library_is_named(void **state) {
    (void)state;
    const char *failures[][2] = {{"cublasLtCreate:1+:1", "cublasLtCreate"},
                                 {"cudnnCreate:1+:1001", "cudnnCreate"},
                                 {"cudnnBackendFinalize:1+:1008", "cuDNN engine"},
                                 {"cudnnBackendExecute:1+:5000", "cudnnBackendExecute"}};
    for (size_t i = 0; i < sizeof failures / sizeof *failures; i++) {
        pair both = open_pair("libraries");
        setenv("DLR_DOUBLE_FAIL", failures[i][0], 1);
        expect_error(both.gpu, convolved_ones(both.gpu), failures[i][1]);
        unsetenv("DLR_DOUBLE_FAIL");
        assert_true(dlr_item(both.gpu, convolved_ones(both.gpu)) == 18);
        close_pair(both);
    }
}

static void a_missing_cudnn_stops_only_convolutions(void **state) {
    (void)state;
    pair both = open_pair("libraries");
    char *folder = strdup(getenv("DLR_CUDNN_FOLDER"));
    setenv("DLR_CUDNN_FOLDER", "spec/support", 1);
    expect_error(both.gpu, convolved_ones(both.gpu), "pip install nvidia-cudnn-cu");
    expect_error(both.gpu, (const void *)dlr_device_libraries(both.gpu, "cuda"), "set DLR_CUDNN_FOLDER");
    compare(both, small_linear, DLR_FLOAT32, 1, false);
    setenv("DLR_CUDNN_FOLDER", folder, 1);
    free(folder);
    assert_true(dlr_item(both.gpu, convolved_ones(both.gpu)) == 18);
    close_pair(both);
}

static void refuses_an_unknown_policy(void **state) {
    (void)state;
    pair both = open_pair("quickest");
    expect_error(both.gpu, convolved_ones(both.gpu), "fastest, libraries, own or each, got \"quickest\"");
    close_pair(both);
}

/* Each stride is a new shape. */
static void goes_on_past_the_shapes_that_it_remembers(void **state) {
    (void)state;
    enum { REMEMBERED = 16384, COUNT = REMEMBERED + 3 };
    pair both = open_pair("libraries");
    dlr_context *ctx = both.gpu;
    dlr_tensor *line = ones(ctx, (int64_t[]){COUNT + 1, 1}, 2), *factor = ones(ctx, (int64_t[]){1, 2}, 2);
    int64_t before = dlr_double_count("cublasLtMatmul");
    for (int stride = 1; stride <= COUNT; stride++) {
        dlr_scope_begin(ctx);
        dlr_tensor *y = dlr_matmul(ctx, factor, dlr_slice(ctx, line, 0, 0, stride + 1, stride));
        if (stride >= REMEMBERED) assert_true(dlr_item(ctx, y) == 2);
        dlr_scope_end(ctx);
    }
    assert_int_equal(tally_of(ctx).cublas, REMEMBERED);
    assert_int_equal(dlr_double_count("cublasLtMatmul") - before, COUNT);
    close_pair(both);
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(own_kernels_agree),
                                       cmocka_unit_test(first_choices_agree),
                                       cmocka_unit_test(networks_agree),
                                       cmocka_unit_test(rare_cases_agree),
                                       cmocka_unit_test(each_case_takes_its_way),
                                       cmocka_unit_test(integers_agree),
                                       cmocka_unit_test(every_candidate_agrees),
                                       cmocka_unit_test(the_fastest_is_chosen_once),
                                       cmocka_unit_test(without_room_for_a_trial_the_first_choice_serves),
                                       cmocka_unit_test(deterministic_mode_times_nothing_and_repeats),
                                       cmocka_unit_test(tf32_only_on_request),
                                       cmocka_unit_test(graphs_follow_moving_operands),
                                       cmocka_unit_test(own_kernels_stand_in),
                                       cmocka_unit_test(takes_what_the_libraries_still_offer),
                                       cmocka_unit_test(refuses_a_cudnn_of_another_release),
                                       cmocka_unit_test(a_failing_library_is_named),
                                       cmocka_unit_test(a_missing_cudnn_stops_only_convolutions),
                                       cmocka_unit_test(refuses_an_unknown_policy),
                                       cmocka_unit_test(goes_on_past_the_shapes_that_it_remembers)};
    setenv("DLR_SELF_CHECK", "off", 1);
    if (count > 1) cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
