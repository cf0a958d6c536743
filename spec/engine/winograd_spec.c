/* Winograd's routines on every CPU path, against sums in float64 at the bound of docs/winograd.md. They are called
 * directly, so that cases may be smaller than those that they accept. */
#define DLR_PATH portable
#define DLR_LANES 4
#include "cpu/cpu.h"
#include "cpu/vector/winograd.h"
#include "support/trials.h"
#include <stdio.h>

/* Both are shares of a result's scale. */
#define MOST_ERROR 1e-4
#define MOST_RMS_ERROR 1e-5

static const char *const path_names[] = {"portable", "avx2", "avx512"};
static const dlr_kernel kernels[] = {DLR_KERNEL_CONV, DLR_KERNEL_CONV_DATA, DLR_KERNEL_CONV_WEIGHT};

typedef struct layer {
    int64_t batch, in, out, size[2], padding[2]; /* the size is x's */
    int64_t window[2];                           /* for the form along one axis; zeros stand for the other's 3×3 */
} layer;

static int64_t taps_of(layer l, int axis) { return l.window[axis] ? l.window[axis] : 3; }

/* ---- Operands ---- */

static int64_t offset_of(const dlr_view *view, int64_t index) {
    int64_t offset = 0;
    for (int d = view->ndim - 1; d >= 0; index /= view->shape[d--]) offset += index % view->shape[d] * view->stride[d];
    return offset;
}

static float *element(const dlr_view *view, int64_t index) { return (float *)view->data + offset_of(view, index); }
static int64_t span_of(const dlr_view *view) { return offset_of(view, dlr_view_numel(view) - 1) + 1; }

static void *poisoned(size_t bytes) {
    void *data = aligned_alloc(64, (bytes + 63) / 64 * 64);
    assert_non_null(data);
    return memset(data, 0xff, bytes); /* NaN */
}

/* `order` lists the dimensions from the innermost on. There may be gaps after each. */
static dlr_view laid_out(trial *t, const int64_t *shape, const int *order, int ndim) {
    dlr_view view = {.dtype = DLR_FLOAT32, .ndim = ndim};
    int64_t stride = ndim == 1 ? between(t, 1, 2) : 1;
    for (int i = 0; i < ndim; i++) {
        view.shape[order[i]] = shape[order[i]];
        view.stride[order[i]] = stride;
        stride = stride * shape[order[i]] + (one_in(t, 5) ? 3 : 0);
    }
    return view;
}

/* Gives a view memory, with NaN in the gaps. `rectified` values are like those after a ReLU. */
static void fill(trial *t, dlr_view *view, bool rectified) {
    view->data = poisoned((size_t)span_of(view) * sizeof(float));
    for (int64_t i = 0, count = dlr_view_numel(view); i < count; i++) {
        float value = (float)(between(t, -99999, 99999) + between(t, -99999, 99999)) / 77777;
        *element(view, i) = rectified && value < 0 ? 0 : value;
    }
}

enum { X, Y, WEIGHT, BIAS, GATE, ADDEND, VIEWS };

typedef struct example {
    dlr_view views[VIEWS];
    dlr_instr instr;
    double *expected[2], scale[2]; /* for each output */
} example;

static void describe_example(trial *t, example *e, dlr_kernel kernel, layer l) {
    static const int orders[][4] = {{1, 3, 2, 0}, {3, 2, 1, 0}, {1, 2, 3, 0}, {0, 2, 1, 3}};
    *e = (example){.instr = {.kernel = kernel, .attr = {1, 1, l.padding[0], l.padding[1], 1, 1, 1}}};
    int64_t y_shape[4] = {l.batch, l.out};
    for (int axis = 0; axis < 2; axis++) y_shape[2 + axis] = l.size[axis] + 2 * l.padding[axis] + 1 - taps_of(l, axis);
    dlr_view *views = e->views;
    views[X] = laid_out(t, (int64_t[]){l.batch, l.in, l.size[0], l.size[1]}, orders[one_in(t, 6) ? 2 : 0], 4);
    views[Y] = laid_out(t, y_shape, orders[one_in(t, 6) ? 2 : 0], 4);
    dlr_view *source = &views[kernel == DLR_KERNEL_CONV_DATA ? Y : X];
    if (l.window[0] && one_in(t, 2)) *source = laid_out(t, source->shape, orders[between(t, 1, 3)], 4);
    views[WEIGHT] = laid_out(t, (int64_t[]){l.out, l.in, taps_of(l, 0), taps_of(l, 1)}, orders[between(t, 0, 3)], 4);
    views[BIAS] = laid_out(t, kernel == DLR_KERNEL_CONV_DATA ? &l.in : &l.out, (int[]){0}, 1);
    const dlr_view *bias = one_in(t, 3) ? NULL : &views[BIAS];
    dlr_instr *instr = &e->instr;
    instr->in[0] = source;
    if (kernel == DLR_KERNEL_CONV_WEIGHT) {
        instr->in[1] = &views[Y];
        instr->out[0] = &views[WEIGHT];
        instr->out[1] = bias;
        return;
    }
    instr->in[1] = &views[WEIGHT];
    instr->in[2] = bias;
    instr->out[0] = &views[kernel == DLR_KERNEL_CONV_DATA ? X : Y];
    instr->epilogue = (unsigned)between(t, DLR_THEN_NOTHING, DLR_THEN_GATE) | (one_in(t, 2) ? DLR_THEN_ADD : 0);
    views[GATE] = views[ADDEND] = *instr->out[0];
    if (instr->epilogue & DLR_THEN_GATE) instr->gate = &views[GATE];
    if (instr->epilogue & DLR_THEN_ADD) instr->addend = &views[ADDEND];
}

/* ---- What is expected ---- */

static double *as_doubles(const dlr_view *view, bool zeros) {
    double *values = calloc((size_t)dlr_view_numel(view), sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0, count = dlr_view_numel(view); i < count && !zeros; i++) values[i] = *element(view, i);
    return values;
}

static double root_mean_square(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += values[i] * values[i];
    return sqrt(sum / (double)count);
}

/* Adds to the one of x, y and the weight that the kernel writes, for one channel of x, one of y and one tap. */
__attribute__((no_sanitize("address", "undefined"))) static void add_products(const example *e, double *x, double *y,
                                                                              double *weight, int tap) {
    const int64_t *xs = e->views[X].shape, *ys = e->views[Y].shape, *padding = e->instr.attr + DLR_CONV_PADDING;
    int64_t width = e->views[WEIGHT].shape[3], down = tap / width - padding[0], across = tap % width - padding[1];
    for (int64_t i = down < 0 ? -down : 0; i < ys[2] && i + down < xs[2]; i++) {
        for (int64_t j = across < 0 ? -across : 0; j < ys[3] && j + across < xs[3]; j++) {
            double *at_x = &x[(i + down) * xs[3] + j + across], *at_y = &y[i * ys[3] + j];
            if (e->instr.kernel == DLR_KERNEL_CONV) *at_y += *at_x * *weight;
            if (e->instr.kernel == DLR_KERNEL_CONV_DATA) *at_x += *at_y * *weight;
            if (e->instr.kernel == DLR_KERNEL_CONV_WEIGHT) *weight += *at_x * *at_y;
        }
    }
}

static void apply_epilogue(example *e) {
    const dlr_instr *instr = &e->instr;
    const int64_t *shape = instr->out[0]->shape;
    for (int64_t i = 0, count = dlr_view_numel(instr->out[0]); i < count; i++) {
        double *value = &e->expected[0][i];
        if (instr->in[2]) *value += *element(instr->in[2], i / shape[3] / shape[2] % shape[1]);
        if (instr->addend) *value += *element(instr->addend, i);
        if (instr->epilogue & DLR_THEN_RELU) *value = fmax(*value, 0);
        if (instr->gate && *element(instr->gate, i) <= 0) *value = 0;
    }
}

static void make_example(trial *t, example *e, dlr_kernel kernel, layer l) {
    describe_example(t, e, kernel, l);
    for (int k = 0; k < VIEWS; k++)
        if (e->views[k].ndim) fill(t, &e->views[k], (k == X || k == GATE) && one_in(t, 2));
    double *dense[3], sizes = 1;
    int result = (int)(e->instr.out[0] - e->views);
    for (int k = X; k <= WEIGHT; k++) {
        dense[k] = as_doubles(&e->views[k], k == result);
        if (k != result) sizes *= root_mean_square(dense[k], dlr_view_numel(&e->views[k]));
    }
    int64_t x_pixels = l.size[0] * l.size[1], y_pixels = e->views[Y].shape[2] * e->views[Y].shape[3];
    int64_t taps = taps_of(l, 0) * taps_of(l, 1);
    for (int64_t n = 0; n < l.batch; n++)
        for (int64_t i = 0; i < l.out * l.in * taps; i++)
            add_products(e, dense[X] + (n * l.in + i / taps % l.in) * x_pixels,
                         dense[Y] + (n * l.out + i / taps / l.in) * y_pixels, dense[WEIGHT] + i, (int)(i % taps));
    e->expected[0] = dense[result];
    e->scale[0] = sizes * sqrt((double)(result == WEIGHT ? l.batch * y_pixels : taps * e->instr.in[0]->shape[1]));
    if (result != WEIGHT) apply_epilogue(e);
    if (e->instr.out[1]) {
        e->expected[1] = as_doubles(e->instr.out[1], true);
        for (int64_t i = 0; i < l.batch * l.out * y_pixels; i++) e->expected[1][i / y_pixels % l.out] += dense[Y][i];
        e->scale[1] = sqrt((double)(l.batch * y_pixels)) * root_mean_square(dense[Y], l.batch * l.out * y_pixels);
    }
    for (int k = X; k <= WEIGHT; k++)
        if (k != result) free(dense[k]);
}

static void free_example(example *e) {
    for (int k = 0; k < VIEWS; k++) free(e->views[k].data);
    for (int k = 0; k < 2; k++) free(e->expected[k]);
}

/* ---- Running ---- */

static const dlr_routine *routine_for(dlr_cpu *cpu, dlr_instr instr) {
    char message[DLR_MESSAGE_SIZE];
    assert_int_equal(dlr_cpu_backend.prepare(cpu, &instr, message), DLR_OK);
    return instr.routine;
}

/* The routine that a layer gets only while Winograd's algorithm is on, or NULL. */
static const dlr_routine *winograd_routine(const char *path, dlr_kernel kernel, layer l) {
    example e;
    describe_example(&(trial){0}, &e, kernel, l);
    dlr_cpu *cpu = dlr_cpu_new(NULL);
    assert_true(cpu && dlr_cpu_set_path(cpu, path));
    e.instr.epilogue = DLR_THEN_NOTHING;
    const dlr_routine *routine = routine_for(cpu, e.instr);
    dlr_cpu_set_winograd(cpu, false);
    bool special = routine != routine_for(cpu, e.instr);
    dlr_cpu_free(cpu);
    return special ? routine : NULL;
}

static void clear_outputs(const dlr_instr *instr) {
    for (int k = 0; k < 2 && instr->out[k]; k++)
        memset(instr->out[k]->data, 0xff, (size_t)span_of(instr->out[k]) * sizeof(float));
}

static void run_whole(const dlr_routine *routine, const dlr_instr *instr, int threads, const void *packed) {
    dlr_cpu_job job = {.pool = dlr_pool_new(threads),
                       .threads = threads,
                       .workspace = poisoned(routine->workspace(instr, threads)),
                       .packed = packed};
    clear_outputs(instr);
    routine->run(instr, &job);
    dlr_pool_free(job.pool);
    free(job.workspace);
}

/* Returns what begin() made, or NULL if the routine would rather run whole. */
static void *run_in_stages(const dlr_routine *routine, const example *e, int64_t samples) {
    const dlr_stages *stages = routine->stages;
    dlr_stage_needs needs;
    if (!stages->needs(&e->instr, samples, &needs)) return NULL;
    void *shared = poisoned(needs.shared_bytes + 1);
    dlr_stage_memory memory = {shared, memset(poisoned(needs.sums_bytes + 1), 0, needs.sums_bytes),
                               poisoned(needs.scratch_bytes)};
    clear_outputs(&e->instr);
    if (stages->begin) stages->begin(&e->instr, shared);
    for (int64_t first = 0; first < e->views[X].shape[0]; first += samples) {
        dlr_view views[VIEWS];
        dlr_instr part = e->instr;
        for (int k = 0; k < VIEWS; k++) {
            views[k] = e->views[k];
            if (k == WEIGHT || k == BIAS || !views[k].data) continue;
            views[k].data = (float *)views[k].data + first * views[k].stride[0];
            views[k].shape[0] = dlr_min64(samples, views[k].shape[0] - first);
        }
        const dlr_view **operands[] = {&part.in[0], &part.in[1], &part.out[0], &part.gate, &part.addend};
        for (int k = 0; k < 5; k++)
            if (*operands[k]) *operands[k] = views + (*operands[k] - e->views);
        stages->run(&e->instr, &part, &memory);
    }
    if (stages->end) stages->end(&e->instr, shared, memory.sums);
    free(memory.sums);
    free(memory.scratch);
    return shared;
}

static double largest_errors[2];

static void expect_within_bound(const example *e, const char *path, int seed) {
    for (int k = 0; k < 2 && e->instr.out[k]; k++) {
        const dlr_view *out = e->instr.out[k];
        int64_t count = dlr_view_numel(out), written = 0;
        double squares = 0;
        for (int64_t i = 0; i < count; i++) {
            double error = fabs(*element(out, i) - e->expected[k][i]) / e->scale[k];
            if (!(error <= MOST_ERROR))
                fail_msg("seed %d on %s: element %lld of output %d is %.9g, not %.9g", seed, path, (long long)i, k,
                         *element(out, i), e->expected[k][i]);
            squares += error * error;
            largest_errors[0] = fmax(largest_errors[0], error);
        }
        assert_true(sqrt(squares / (double)count) <= MOST_RMS_ERROR);
        largest_errors[1] = fmax(largest_errors[1], sqrt(squares / (double)count));
        for (int64_t i = 0, span = span_of(out); i < span; i++) written += !isnan(((float *)out->data)[i]);
        assert_int_equal(written, count);
    }
}

static void check_layer(trial *t, dlr_kernel kernel, layer l, int seed, bool points_seen[][DLR_MOST_POINTS + 1]) {
    example e;
    make_example(t, &e, kernel, l);
    for (int axis = 0; points_seen && axis < 2; axis++)
        points_seen[axis][dlr_winograd_problem(&e.instr, &e.instr).points[axis]] = true;
    layer typical = l.window[0] ? (layer){64, 32, 32, {24, 24}, {2, 2}, {5, 5}} : (layer){64, 64, 64, {8, 8}, {1, 1}};
    const void *result = e.instr.out[0]->data;
    size_t bytes = (size_t)span_of(e.instr.out[0]) * sizeof(float);
    void *alone = poisoned(bytes);
    int threads = (int)between(t, 2, 7);
    int64_t samples = between(t, 1, l.batch);
    for (int path = 0; path < 3; path++) {
        if (!dlr_isa_available(path_names[path])) continue;
        const dlr_routine *routine = winograd_routine(path_names[path], kernel, typical);
        assert_non_null(routine);
        run_whole(routine, &e.instr, 1, NULL);
        expect_within_bound(&e, path_names[path], seed);
        memcpy(alone, result, bytes);
        run_whole(routine, &e.instr, threads, NULL);
        assert_int_equal(memcmp(alone, result, bytes), 0);

        void *packed = run_in_stages(routine, &e, samples);
        if (packed && kernel != DLR_KERNEL_CONV_WEIGHT) {
            assert_int_equal(memcmp(alone, result, bytes), 0);
            run_whole(routine, &e.instr, threads, packed);
            assert_int_equal(memcmp(alone, result, bytes), 0);
        } else if (kernel == DLR_KERNEL_CONV_WEIGHT) {
            expect_within_bound(&e, path_names[path], seed);
        }
        free(packed);
    }
    free(alone);
    free_example(&e);
}

/* ---- Tests ---- */

static layer random_layer(trial *t) {
    bool many_pixels = one_in(t, 5);
    layer l = {between(t, 1, 6), size_up_to(t, many_pixels ? 16 : 50), size_up_to(t, many_pixels ? 16 : 50)};
    if (one_in(t, 3)) l.in = 16;
    if (one_in(t, 3)) l.out = 16;
    for (int axis = 0; axis < 2; axis++) {
        l.padding[axis] = one_in(t, 2) ? 1 : between(t, 0, one_in(t, 4) ? 7 : 2);
        l.size[axis] = between(t, l.padding[axis] ? 2 : 4, many_pixels ? 30 : 10);
        if (l.padding[axis] == 1 && one_in(t, 4)) l.size[axis] = 2;
    }
    return l;
}

/* $DLR_TRIALS asks for more cases. */
static void random_layers_are_within_the_bound(void **state) {
    (void)state;
    const char *asked = getenv("DLR_TRIALS");
    bool points_seen[3][2][DLR_MOST_POINTS + 1] = {0};
    for (int seed = 1; seed <= (asked ? strtol(asked, NULL, 10) : 90); seed++) {
        trial t = {.state = (uint64_t)seed * 0x9e3779b97f4a7c15u};
        check_layer(&t, kernels[seed % 3], random_layer(&t), seed, points_seen[seed % 3]);
    }
    for (int i = 0; i < 6; i++)
        for (int n = DLR_LEAST_POINTS; n <= DLR_MOST_POINTS; n++) assert_true(points_seen[i / 2][i % 2][n]);
}

static layer random_layer_1d(trial *t, dlr_kernel kernel) {
    bool wide = one_in(t, 6);
    int64_t channels = one_in(t, 2) ? between(t, 1, 4) : size_up_to(t, wide ? 8 : 40);
    int64_t columns = one_in(t, 4) ? 16 * between(t, 1, 2) : between(t, 16, wide ? 24 : 90);
    bool back = kernel == DLR_KERNEL_CONV_DATA;
    layer l = {between(t, 1, 5), back ? columns : channels, back ? channels : columns};
    for (int axis = 0; axis < 2; axis++) {
        l.window[axis] = between(t, axis == 0 ? 3 : 1, 5);
        l.padding[axis] = between(t, 0, one_in(t, 4) ? 6 : l.window[axis] / 2);
        l.size[axis] = dlr_max64(l.window[axis] - 2 * l.padding[axis], 1) + between(t, 0, wide && axis == 1 ? 110 : 9);
    }
    return l;
}

static void random_layers_along_one_axis_are_within_the_bound(void **state) {
    (void)state;
    const char *asked = getenv("DLR_TRIALS");
    for (int seed = 1; seed <= (asked ? strtol(asked, NULL, 10) : 75); seed++) {
        trial t = {.state = (uint64_t)seed * 0x9e3779b97f4a7c15u};
        check_layer(&t, kernels[seed % 3], random_layer_1d(&t, kernels[seed % 3]), seed, NULL);
    }
}

static void large_layers_are_within_the_bound(void **state) {
    (void)state;
    trial t = {.state = 1};
    /* The most channels of the largest tile, and of all. */
    check_layer(&t, DLR_KERNEL_CONV, (layer){4, 256, 16, {10, 10}, {1, 1}}, 1, NULL);
    check_layer(&t, DLR_KERNEL_CONV_DATA, (layer){1, 3, 2048, {8, 8}, {1, 1}}, 2, NULL);
    /* Several slices of tiles, and several groups of channels and of columns. */
    check_layer(&t, DLR_KERNEL_CONV_WEIGHT, (layer){9, 5, 19, {30, 29}, {1, 1}}, 3, NULL);
    check_layer(&t, DLR_KERNEL_CONV_WEIGHT, (layer){1, 133, 131, {3, 4}, {1, 1}}, 4, NULL);
    /* Several rounds of columns. */
    check_layer(&t, DLR_KERNEL_CONV, (layer){1, 2048, 65, {2, 3}, {1, 1}}, 5, NULL);
    /* Along one axis: the most terms, and several slices. */
    check_layer(&t, DLR_KERNEL_CONV, (layer){1, 76, 17, {7, 50}, {2, 2}, {5, 5}}, 6, NULL);
    check_layer(&t, DLR_KERNEL_CONV_WEIGHT, (layer){5, 2, 19, {31, 60}, {0, 1}, {5, 3}}, 7, NULL);
}

/* The table in docs/winograd.md. */
static void print_errors(void) {
    static const layer layers[] = {{128, 16, 16, {32, 32}, {1, 1}},         {32, 64, 64, {8, 8}, {1, 1}},
                                   {32, 64, 64, {10, 10}, {1, 1}},          {32, 256, 128, {5, 5}, {1, 1}},
                                   {8, 512, 512, {7, 7}, {1, 1}},           {8, 2048, 64, {8, 8}, {1, 1}},
                                   {128, 2, 100, {10, 10}, {0, 0}, {5, 5}}, {32, 32, 64, {14, 14}, {2, 2}, {5, 5}}};
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        layer l = layers[i];
        largest_errors[0] = largest_errors[1] = 0;
        for (int k = 0; k < 3; k++)
            if (kernels[k] != DLR_KERNEL_CONV_DATA || l.in >= DLR_LINE)
                check_layer(&(trial){.state = i * 3 + (size_t)k}, kernels[k], l, k, NULL);
        printf("| %d→%d %d×%d on %d×%d×%d | %.1e | %.1e |\n", (int)l.in, (int)l.out, (int)taps_of(l, 0),
               (int)taps_of(l, 1), (int)l.batch, (int)l.size[0], (int)l.size[1], largest_errors[0], largest_errors[1]);
    }
}

static void takes_the_layers_where_it_pays(void **state) {
    (void)state;
    static const layer taken[] = {{128, 16, 16, {32, 32}, {1, 1}},       {128, 256, 128, {5, 5}, {1, 1}},
                                  {32, 512, 512, {7, 7}, {1, 1}},        {1, 64, 64, {56, 56}, {1, 1}},
                                  {8, 50, 70, {20, 9}, {0, 2}},          {32, 32, 64, {14, 14}, {2, 2}, {5, 5}},
                                  {32, 64, 64, {128, 1}, {1, 0}, {3, 1}}};
    static const layer left[] = {
        {128, 3, 16, {32, 32}, {1, 1}},          {128, 64, 1, {10, 10}, {1, 1}}, {128, 4096, 64, {8, 8}, {1, 1}},
        {128, 64, 64, {1, 100}, {1, 1}},         {1, 16, 16, {6, 6}, {1, 1}},    {32, 16, 120, {5, 5}, {2, 2}, {7, 7}},
        {32, 128, 128, {14, 14}, {2, 2}, {5, 5}}};
    for (int k = 0; k < 3; k++) {
        for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
            assert_non_null(winograd_routine(NULL, kernels[k], taken[i]));
        for (size_t i = 0; i < sizeof left / sizeof *left; i++)
            assert_null(winograd_routine(NULL, kernels[k], left[i]));
    }
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "errors") == 0) {
        print_errors();
        return 0;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(large_layers_are_within_the_bound),
                                       cmocka_unit_test(random_layers_are_within_the_bound),
                                       cmocka_unit_test(random_layers_along_one_axis_are_within_the_bound),
                                       cmocka_unit_test(takes_the_layers_where_it_pays)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
