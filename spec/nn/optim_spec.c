/* The optimisers, clipping and initialisers from plain C. spec/optim/ compares their values with PyTorch's. */
#include "support/trials.h"

enum { KINDS = 4, MOST = 17000 };

static dlr_context *open_context(const char *isa, int threads) {
    dlr_context *ctx = new_context(isa);
    assert_int_equal(dlr_set_threads(ctx, threads), DLR_OK);
    return ctx;
}

static void assert_refused(dlr_context *ctx, const char *text) {
    expect_error(ctx, NULL, text);
    assert_true(dlr_grad_enabled(ctx));
}

/* One update with every option of that kind of optimiser turned on. */
static dlr_status update(dlr_context *ctx, int kind, dlr_tensor *w, dlr_tensor *g, dlr_tensor **state, int step) {
    dlr_sgd_options sgd = {sizeof sgd, 0.1, 0.9, 0, 0.01, true};
    dlr_adam_options adam = {sizeof adam, 0.1, 0.9, 0.6, 1e-3, 0.01, false, true};
    dlr_rmsprop_options rmsprop = {sizeof rmsprop, 0.02, 0.9, 1e-3, 0.01, 0.5, true, true};
    switch (kind) {
    case 0: return dlr_sgd_step(ctx, w, g, state[0], step, &sgd);
    case 1: return dlr_adam_step(ctx, w, g, state[0], state[1], state[2], step, &adam);
    case 2: return dlr_rmsprop_step(ctx, w, g, state[0], state[1], state[2], &rmsprop);
    default: return dlr_adadelta_step(ctx, w, g, state[0], state[1], NULL);
    }
}

/* Three seeded updates of `count` weights, which start off any vector's alignment and are followed by a guard. */
static void train(dlr_context *ctx, int kind, dlr_dtype dtype, int64_t count, float *result) {
    assert_int_equal(dlr_scope_begin(ctx), DLR_OK);
    dlr_manual_seed(ctx, 7);
    dlr_tensor *block = dlr_full(ctx, dtype, (int64_t[]){count + 2}, 1, 9);
    dlr_tensor *w = dlr_uniform_(ctx, dlr_narrow(ctx, block, 0, 1, count), -1, 1), *state[3];
    for (int k = 0; k < 3; k++) state[k] = dlr_optimizer_state(ctx, w);
    for (int step = 1; step <= 3; step++) {
        dlr_tensor *g = dlr_uniform_(ctx, dlr_empty(ctx, dtype, &count, 1), -1, 1);
        assert_int_equal(update(ctx, kind, w, g, state, step), DLR_OK);
    }
    assert_true(dlr_item(ctx, dlr_select(ctx, block, 0, 0)) == 9 && dlr_item(ctx, dlr_select(ctx, block, 0, -1)) == 9);
    assert_int_equal(dlr_read(ctx, w, DLR_FLOAT32, result, MOST * sizeof(float)), DLR_OK);
    dlr_scope_end(ctx);
}

static void compare_path(dlr_context *reference, const char *isa) {
    static float expected[MOST], alone[MOST], threaded[MOST];
    const dlr_dtype types[] = {DLR_FLOAT32, DLR_FLOAT16, DLR_BFLOAT16};
    const float tolerances[] = {1e-5f, 4e-3f, 4e-2f};
    dlr_context *one = open_context(isa, 1), *three = open_context(isa, 3);
    for (int kind = 0; kind < KINDS; kind++)
        for (int type = 0; type < 3; type++)
            for (int64_t size = 0; size <= 34; size++) {
                int64_t count = size == 34 ? MOST - 1 : size;
                train(reference, kind, types[type], count, expected);
                train(one, kind, types[type], count, alone);
                train(three, kind, types[type], count, threaded);
                assert_memory_equal(alone, threaded, (size_t)count * sizeof(float));
                for (int64_t i = 0; i < count; i++) assert_true(fabsf(alone[i] - expected[i]) <= tolerances[type]);
            }
    dlr_context_free(one);
    dlr_context_free(three);
}

static void vector_paths_match_the_reference(void **unused) {
    (void)unused;
    dlr_context *reference = open_context("reference", 1);
    const char *paths[] = {"portable", "avx2", "avx512"};
    for (int k = 0; k < 3; k++)
        if (dlr_isa_available(paths[k])) compare_path(reference, paths[k]);
    dlr_context_free(reference);
}

static void planned_steps_find_a_minimum(void **unused) {
    (void)unused;
    dlr_context *ctx = open_context(NULL, 1);
    dlr_tensor *w = dlr_kaiming_uniform_(ctx, dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){3, 4}, 2), 1, false);
    dlr_set_requires_grad(ctx, w, true);
    dlr_tensor *mean = dlr_optimizer_state(ctx, w), *square = dlr_optimizer_state(ctx, w);
    dlr_adam_options options = DLR_ADAM_DEFAULTS;
    dlr_stats before = {sizeof before}, after = {sizeof after};
    dlr_synchronize(ctx);
    for (int step = 1; step <= 300; step++) {
        if (step == 3) dlr_get_stats(ctx, &before);
        options.lr = 0.2 * (1 - step / 300.0);
        dlr_step_begin(ctx);
        dlr_set_grad(ctx, w, NULL);
        dlr_backward(ctx, dlr_sum(ctx, dlr_square(ctx, dlr_sub(ctx, w, dlr_number(ctx, 2))), NULL, 0, false), NULL,
                     false);
        dlr_clip_grad_norm_(ctx, &w, 1, 1, 2);
        dlr_adam_step(ctx, w, dlr_grad(ctx, w), mean, square, NULL, step, &options);
        assert_int_equal(dlr_step_end(ctx), DLR_OK);
    }
    dlr_get_stats(ctx, &after);
    assert_int_equal(after.plans_built, before.plans_built);
    assert_true(dlr_item(ctx, dlr_norm(ctx, dlr_sub(ctx, w, dlr_number(ctx, 2)), NULL, 0, false, INFINITY)) < 1e-3);
    dlr_context_free(ctx);
}

static void the_gradient_may_overlap_the_parameter(void **unused) {
    (void)unused;
    dlr_context *ctx = open_context(NULL, 1);
    float values[] = {1, 2, 3, 4};
    dlr_tensor *w = dlr_from_data(ctx, DLR_FLOAT32, (int64_t[]){2, 2}, 2, values);
    dlr_sgd_options options = DLR_SGD_DEFAULTS;
    options.lr = 1;
    assert_int_equal(dlr_sgd_step(ctx, w, dlr_transpose(ctx, w, 0, 1), NULL, 1, &options), DLR_OK);
    dlr_read(ctx, w, DLR_FLOAT32, values, sizeof values);
    assert_memory_equal(values, ((float[]){0, -1, 1, 0}), sizeof values);
    dlr_context_free(ctx);
}

static void bad_arguments_change_nothing(void **unused) {
    (void)unused;
    dlr_context *ctx = open_context(NULL, 1);
    dlr_tensor *w = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){3}, 1, 1), *g = dlr_clone(ctx, w);
    dlr_tensor *m = dlr_optimizer_state(ctx, w), *v = dlr_optimizer_state(ctx, w);
    dlr_adam_step(ctx, NULL, g, m, v, NULL, 1, NULL);
    assert_refused(ctx, "Adam");
    dlr_adam_step(ctx, w, NULL, m, v, NULL, 1, NULL);
    assert_refused(ctx, "the gradient, got none");
    dlr_adam_step(ctx, w, dlr_narrow(ctx, g, 0, 0, 2), m, v, NULL, 1, NULL);
    assert_refused(ctx, "must be float32 [3], got float32 [2]");
    dlr_adam_step(ctx, w, g, dlr_cast(ctx, m, DLR_FLOAT16), v, NULL, 1, NULL);
    assert_refused(ctx, "got float16 [3]");
    dlr_adam_step(ctx, w, g, m, m, NULL, 1, NULL);
    assert_refused(ctx, "shares memory");
    dlr_adam_step(ctx, w, g, m, v, NULL, 0, NULL);
    assert_refused(ctx, "steps count from 1");
    dlr_adam_step(ctx, w, g, m, v, NULL, 1, &(dlr_adam_options){sizeof(dlr_adam_options), NAN});
    assert_refused(ctx, "lr must be finite");
    dlr_adam_step(ctx, w, g, m, v, NULL, 1, &(dlr_adam_options){sizeof(dlr_adam_options), .amsgrad = true});
    assert_refused(ctx, "max_exp_avg_sq");
    dlr_sgd_step(ctx, dlr_expand(ctx, dlr_narrow(ctx, w, 0, 0, 1), (int64_t[]){3}, 1), g, NULL, 1, NULL);
    assert_refused(ctx, "SGD");
    dlr_sgd_step(ctx, dlr_cast(ctx, w, DLR_INT32), g, NULL, 1, NULL);
    assert_refused(ctx, "int32");
    dlr_clip_grad_norm_(ctx, NULL, 2, 1, 2);
    assert_refused(ctx, "no list");
    dlr_clip_grad_value_(ctx, (dlr_tensor *[]){w, NULL}, 2, 1);
    assert_refused(ctx, "clip_grad_value_");
    dlr_orthogonal_(ctx, NULL, 1);
    assert_refused(ctx, "orthogonal_");
    assert_true(isnan(dlr_calculate_gain(ctx, NULL, 0)));
    assert_refused(ctx, "calculate_gain");
    assert_true(dlr_item(ctx, dlr_sum(ctx, dlr_add(ctx, w, dlr_add(ctx, m, v)), NULL, 0, false)) == 3);
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vector_paths_match_the_reference),
        cmocka_unit_test(planned_steps_find_a_minimum),
        cmocka_unit_test(the_gradient_may_overlap_the_parameter),
        cmocka_unit_test(bad_arguments_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
