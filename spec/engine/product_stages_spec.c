/* Random product instructions with every epilogue against the reference loops: whole, with a weight packed beforehand,
 * and in stages. The values are small whole numbers, so every order of summation gives the same result. */
#include "cpu/cpu.h"
#include "cpu/stages.h"
#include "support/trials.h"
#include <malloc.h>

enum { FIRST, SECOND, BIAS, RESULT, BIAS_GRADIENT, GATE, ADDEND, OPERANDS, SHARES = 2 };

typedef struct product_case {
    dlr_instr instr;
    dlr_view views[OPERANDS]; /* those without data are absent */
    int64_t floats[OPERANDS];
} product_case;

/* Exactly as large as asked, for the sanitizers' sake, and full of NaN. */
static void *new_memory(size_t bytes) {
    void *memory = memalign(64, bytes);
    assert_non_null(memory);
    return memset(memory, 0xff, bytes);
}

static void fill_operand(trial *t, product_case *c, int k) {
    float *values = c->views[k].data = new_memory((size_t)c->floats[k] * sizeof(float));
    for (int64_t i = 0; i < c->floats[k]; i++) values[i] = (float)between(t, -2, 2);
}

/* With its last dimension or its second innermost, and perhaps a gap between the items of the first. */
static void add_operand(trial *t, product_case *c, int k, const int64_t *shape, int ndim, bool channels_last) {
    dlr_view *view = &c->views[k];
    *view = (dlr_view){.dtype = DLR_FLOAT32, .ndim = ndim};
    int64_t floats = channels_last ? shape[1] : 1;
    for (int d = ndim - 1; d >= 0; d--) {
        bool innermost = channels_last && d == 1;
        view->shape[d] = shape[d];
        view->stride[d] = innermost ? 1 : floats + (d == 0 && one_in(t, 5));
        if (!innermost) floats += (shape[d] - 1) * view->stride[d];
    }
    c->floats[k] = floats;
    fill_operand(t, c, k);
}

static void draw_matmul(trial *t, product_case *c) {
    int64_t samples = size_up_to(t, 60), rows = between(t, 1, 3), columns = size_up_to(t, 110);
    int64_t depth = columns < 20 && samples < 20 && one_in(t, 4) ? between(t, 1201, 1300) : size_up_to(t, 70);
    bool batched = one_in(t, 3);
    c->instr.kernel = DLR_KERNEL_MATMUL;
    add_operand(t, c, FIRST, (int64_t[]){samples, batched ? rows : depth, depth}, 2 + batched, false);
    add_operand(t, c, RESULT, (int64_t[]){samples, batched ? rows : columns, columns}, 2 + batched, false);
    add_operand(t, c, SECOND, (int64_t[]){depth, columns}, 2, false);
    dlr_view *weight = &c->views[SECOND];
    if (one_in(t, 2)) *weight = (dlr_view){weight->data, DLR_FLOAT32, 2, {depth, columns}, {1, depth}};
    if (batched)
        *weight = (dlr_view){
            weight->data, DLR_FLOAT32, 3, {samples, depth, columns}, {0, weight->stride[0], weight->stride[1]}};
    if (one_in(t, 2)) add_operand(t, c, BIAS, &columns, 1, false);
}

static void draw_convolution(trial *t, product_case *c, dlr_kernel kernel) {
    bool many_samples = one_in(t, 2), depthwise = one_in(t, 8);
    int64_t groups = depthwise ? size_up_to(t, 20) : one_in(t, 4) ? between(t, 2, 3) : 1;
    int64_t in = depthwise ? 1 : size_up_to(t, many_samples ? 9 : 150);
    int64_t out = depthwise ? between(t, 1, 2) : size_up_to(t, many_samples || in > 35 ? 10 : 140);
    bool tall = many_samples && in * out * groups < 20 && one_in(t, 4);
    int64_t samples = tall ? 8 : many_samples ? between(t, 8, 33) : between(t, 1, 4), *attr = c->instr.attr;
    int64_t x[4] = {samples, in * groups}, y[4] = {samples, out * groups}, weight[4] = {out * groups, in};
    int ndim = one_in(t, 5) ? (int)between(t, 2, 3) : 4;
    for (int axis = 0; axis < 2; axis++) {
        bool present = axis + 2 < ndim;
        int64_t taps = weight[2 + axis] = present ? between(t, 1, one_in(t, 3) ? 5 : 3) : 1;
        int64_t stride = attr[DLR_CONV_STRIDE + axis] = present && one_in(t, 3) ? between(t, 2, 3) : 1;
        int64_t dilation = attr[DLR_CONV_DILATION + axis] = present && one_in(t, 5) ? 2 : 1;
        int64_t padding = attr[DLR_CONV_PADDING + axis] = present ? between(t, 0, one_in(t, 4) ? 3 : 1) : 0;
        int64_t least = (taps - 1) * dilation + 1 - 2 * padding;
        x[2 + axis] = dlr_max64(least, 1) + (present ? between(t, 0, axis == 1 && in * out < 20 ? 11 : 3) : 0);
        if (tall && axis == 0 && present) x[2] += between(t, 40, 120);
        y[2 + axis] = (x[2 + axis] - least) / stride + 1;
    }
    attr[DLR_CONV_GROUPS] = groups;
    c->instr.kernel = kernel;
    bool data = kernel == DLR_KERNEL_CONV_DATA, gradient = kernel == DLR_KERNEL_CONV_WEIGHT;
    add_operand(t, c, FIRST, data ? y : x, ndim, !one_in(t, 4));
    add_operand(t, c, SECOND, gradient ? y : weight, ndim, one_in(t, gradient ? 4 : 2) != gradient);
    add_operand(t, c, RESULT, gradient ? weight : data ? x : y, ndim, !gradient || one_in(t, 2));
    if (one_in(t, 2)) add_operand(t, c, gradient ? BIAS_GRADIENT : BIAS, data ? &x[1] : &y[1], 1, false);
}

static dlr_instr with_views(dlr_instr instr, const dlr_view *views) {
    const dlr_view **places[OPERANDS] = {&instr.in[0],  &instr.in[1], &instr.in[2], &instr.out[0],
                                         &instr.out[1], &instr.gate,  &instr.addend};
    for (int k = 0; k < OPERANDS; k++) *places[k] = views[k].data ? &views[k] : NULL;
    return instr;
}

static void add_epilogue(trial *t, product_case *c) {
    c->instr.epilogue = (unsigned)between(t, DLR_THEN_NOTHING, DLR_THEN_GATE) | (one_in(t, 2) ? DLR_THEN_ADD : 0);
    for (int k = GATE; k <= ADDEND; k++) {
        if (!(c->instr.epilogue & (k == GATE ? DLR_THEN_GATE : DLR_THEN_ADD))) continue;
        c->views[k] = c->views[RESULT];
        c->floats[k] = c->floats[RESULT];
        fill_operand(t, c, k);
    }
}

static void clear_results(const product_case *c) {
    for (int k = RESULT; k <= BIAS_GRADIENT; k++)
        if (c->views[k].data) memset(c->views[k].data, 0xff, (size_t)c->floats[k] * sizeof(float));
}

/* Both results, with the NaN in their gaps as a number. Clears them. */
static outcome take_results(const product_case *c) {
    outcome all = {malloc((size_t)(c->floats[RESULT] + c->floats[BIAS_GRADIENT]) * sizeof(float)), 0};
    for (int k = RESULT; k <= BIAS_GRADIENT; k++)
        for (int64_t i = 0; i < c->floats[k]; i++) {
            float value = ((const float *)c->views[k].data)[i];
            all.values[all.count++] = isnan(value) ? 0.5f : value;
        }
    clear_results(c);
    return all;
}

static const dlr_routine *prepare(dlr_cpu *cpu, dlr_instr *instr) {
    char message[DLR_MESSAGE_SIZE];
    assert_int_equal(dlr_cpu_backend.prepare(cpu, instr, message), DLR_OK);
    return instr->routine;
}

static void run_whole(const dlr_instr *instr, dlr_cpu_job job) {
    job.workspace = new_memory(instr->workspace_bytes);
    ((const dlr_routine *)instr->routine)->run(instr, &job);
    free(job.workspace);
}

static outcome expected_results(dlr_cpu *cpu, dlr_cpu_job job, const product_case *c) {
    dlr_instr plain = c->instr;
    plain.epilogue = DLR_THEN_NOTHING;
    assert_true(dlr_cpu_set_path(cpu, "reference"));
    prepare(cpu, &plain);
    clear_results(c);
    run_whole(&plain, job);
    float *values = c->views[RESULT].data;
    const float *gate = c->views[GATE].data, *addend = c->views[ADDEND].data;
    for (int64_t i = 0; i < c->floats[RESULT]; i++) {
        if (isnan(values[i])) continue;
        if (addend) values[i] += addend[i];
        if (gate ? gate[i] <= 0 : c->instr.epilogue & DLR_THEN_RELU && values[i] < 0) values[i] = 0;
    }
    return take_results(c);
}

static void expect_results(const product_case *c, outcome expected, const char *how, const char *path, int seed) {
    outcome actual = take_results(c);
    for (size_t i = 0; i < expected.count; i++)
        if (expected.values[i] != actual.values[i])
            fail_msg("seed %d, %s on %s: value %zu of %zu is %g, not %g", seed, how, path, i, expected.count,
                     actual.values[i], expected.values[i]);
    free(actual.values);
}

static void run_part(const product_case *c, const dlr_stages *stages, int64_t first, int64_t count,
                     const dlr_stage_memory *memory) {
    bool gradient = c->instr.kernel == DLR_KERNEL_CONV_WEIGHT;
    dlr_view views[OPERANDS];
    for (int k = 0; k < OPERANDS; k++) {
        views[k] = c->views[k];
        if (!views[k].data || !(k == FIRST || k == (gradient ? SECOND : RESULT) || k >= GATE)) continue;
        views[k].data = (float *)views[k].data + first * views[k].stride[0];
        views[k].shape[0] = count;
    }
    dlr_instr part = with_views(c->instr, views);
    stages->run(&c->instr, &part, memory);
}

/* Parts of any size up to `most` go to the shares in turn. */
static void run_parts(trial *t, const product_case *c, int64_t most, const dlr_stage_needs *needs, const void *shared) {
    const dlr_stages *stages = ((const dlr_routine *)c->instr.routine)->stages;
    float *sums[SHARES];
    for (int i = 0; i < SHARES; i++) sums[i] = memset(new_memory(needs->sums_bytes), 0, needs->sums_bytes);
    for (int64_t first = 0, samples = c->views[FIRST].shape[0], turn = 0; first < samples; turn++) {
        int64_t count = dlr_min64(samples - first, one_in(t, 3) ? between(t, 1, most) : most);
        dlr_stage_memory memory = {shared, sums[turn % SHARES], new_memory(needs->scratch_bytes)};
        run_part(c, stages, first, count, &memory);
        free(memory.scratch);
        first += count;
    }
    for (size_t i = 0; i < needs->sums_bytes / sizeof(float); i++) sums[0][i] += sums[1][i];
    if (stages->end) stages->end(&c->instr, shared, sums[0]);
    for (int i = 0; i < SHARES; i++) free(sums[i]);
}

/* Returns whether the instruction has stages. */
static bool check_path(trial *t, dlr_cpu *cpu, dlr_cpu_job job, product_case *c, outcome expected, int seed) {
    const dlr_stages *stages = prepare(cpu, &c->instr)->stages;
    run_whole(&c->instr, job);
    expect_results(c, expected, "whole", dlr_cpu_path(cpu), seed);

    int64_t most = between(t, 1, c->views[FIRST].shape[0]);
    dlr_stage_needs needs = {0};
    if (!stages || !stages->needs(&c->instr, most, &needs)) return false;
    assert_true(needs.samples >= 1);
    char *made = new_memory(needs.shared_bytes), *shared = new_memory(needs.shared_bytes);
    if (stages->begin) stages->begin(&c->instr, made);
    memcpy(shared, made, needs.shared_bytes); /* it holds no address */
    free(made);
    run_parts(t, c, most, &needs, shared);
    expect_results(c, expected, "in stages", dlr_cpu_path(cpu), seed);
    if (stages->begin) {
        job.packed = shared;
        run_whole(&c->instr, job);
        expect_results(c, expected, "packed", dlr_cpu_path(cpu), seed);
    }
    free(shared);
    return true;
}

/* $DLR_TRIALS asks for more cases. */
static void check_kernel(dlr_kernel kernel) {
    static const char *const paths[] = {"portable", "avx2", "avx512"};
    const char *asked = getenv("DLR_TRIALS");
    long trials = asked ? strtol(asked, NULL, 10) : 100, staged = 0;
    dlr_cpu *cpu = dlr_cpu_new(NULL);
    dlr_cpu_job job = {.pool = dlr_pool_new(MAX_THREADS), .threads = MAX_THREADS};
    assert_true(dlr_cpu_set_threads(cpu, MAX_THREADS));
    dlr_cpu_set_winograd(cpu, false); /* it is not exact */
    for (int seed = 1; seed <= trials; seed++) {
        trial t = {.state = (uint64_t)seed * 0x9e3779b97f4a7c15u};
        product_case c = {0};
        if (kernel == DLR_KERNEL_MATMUL)
            draw_matmul(&t, &c);
        else
            draw_convolution(&t, &c, kernel);
        if (kernel != DLR_KERNEL_CONV_WEIGHT) add_epilogue(&t, &c);
        c.instr = with_views(c.instr, c.views);
        outcome expected = expected_results(cpu, job, &c);
        for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
            if (dlr_cpu_set_path(cpu, paths[i])) staged += check_path(&t, cpu, job, &c, expected, seed);
        free(expected.values);
        for (int k = 0; k < OPERANDS; k++) free(c.views[k].data);
    }
    assert_true(staged > trials / 3);
    dlr_pool_free(job.pool);
    dlr_cpu_free(cpu);
}

static void matmul_agrees(void **state) {
    (void)state;
    check_kernel(DLR_KERNEL_MATMUL);
}

static void convolution_agrees(void **state) {
    (void)state;
    check_kernel(DLR_KERNEL_CONV);
}

static void input_gradient_agrees(void **state) {
    (void)state;
    check_kernel(DLR_KERNEL_CONV_DATA);
}

static void weight_gradient_agrees(void **state) {
    (void)state;
    check_kernel(DLR_KERNEL_CONV_WEIGHT);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(matmul_agrees), cmocka_unit_test(convolution_agrees),
                                       cmocka_unit_test(input_gradient_agrees),
                                       cmocka_unit_test(weight_gradient_agrees)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
