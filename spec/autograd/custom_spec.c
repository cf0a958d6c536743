/* Ops, hooks and gradients of gradients from C, also with each allocation failing in turn. */
#include "binding.h"
#include "support/allocators.h"

static int released;
static void count_release(void *data) { released += data != NULL; }

/* y = x^3. Its gradient comes from a pass of its own, as in checkpointing. */
static const char *cube_gradient(dlr_context *ctx, const dlr_gradient_call *call) {
    dlr_set_grad_enabled(ctx, true);
    dlr_tensor *x = dlr_clone(ctx, call->saved[0]), *y = dlr_mul(ctx, dlr_square(ctx, x), x);
    dlr_differentiate(ctx, &(dlr_derivative){sizeof(dlr_derivative), &y, call->result_gradients, &x,
                                             call->input_gradients, 1, 1, call->tracked, call->tracked});
    return NULL;
}

static dlr_tensor *apply(dlr_context *ctx, dlr_tensor *x, dlr_gradient_function gradient, bool higher_order) {
    dlr_tensor *y = dlr_pow(ctx, dlr_detach(ctx, x), dlr_number(ctx, 3)), *tracked = NULL;
    dlr_custom_op op = {sizeof op, "cube", &x, &y, &x, 1, 1, 1, gradient, &released, count_release, higher_order};
    return dlr_track_op(ctx, &op, &tracked) == DLR_OK ? tracked : NULL;
}

static const char *halve(dlr_context *ctx, const dlr_gradient_call *call) {
    call->input_gradients[0] = dlr_div(ctx, call->result_gradients[0], dlr_number(ctx, 2));
    return NULL;
}

static dlr_tensor *leaf(dlr_context *ctx, double value) {
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT64, NULL, 0, value);
    dlr_set_requires_grad(ctx, x, true);
    return x;
}

static dlr_derivative slope_of(dlr_tensor *const *y, dlr_tensor *const *x, dlr_tensor **slope) {
    return (dlr_derivative){sizeof(dlr_derivative), y, NULL, x, slope, 1, 1, true, true};
}

static void expect_failed_pass(dlr_context *ctx, const char *part) {
    assert_non_null(dlr_error(ctx));
    assert_non_null(strstr(dlr_error(ctx), part));
    assert_false(dlr_backward_suspended(ctx));
    dlr_clear_error(ctx);
}

static void an_op_is_released_once_its_gradient_is_not_needed(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    released = 0;
    dlr_tensor *x = leaf(ctx, 2), *y = apply(ctx, x, cube_gradient, false);
    assert_int_equal(dlr_retain_grad(ctx, y), DLR_OK);
    int64_t hook = dlr_register_hook(ctx, x, halve, &released, count_release);
    dlr_backward(ctx, y, NULL, true);
    assert_int_equal(released, 0);
    dlr_remove_hook(ctx, hook);
    dlr_remove_hook(ctx, hook);
    dlr_backward(ctx, y, NULL, false);
    assert_int_equal(released, 2);
    assert_true(dlr_item(ctx, dlr_grad(ctx, x)) == 18 && dlr_item(ctx, dlr_grad(ctx, y)) == 2);
    assert_false(dlr_requires_grad(apply(ctx, dlr_detach(ctx, x), cube_gradient, false)));
    apply(ctx, x, cube_gradient, false);
    dlr_context_free(ctx);
    assert_int_equal(released, 4);
}

static const char *complain(dlr_context *ctx, const dlr_gradient_call *call) {
    (void)call;
    dlr_backward_cancel(ctx); /* which may not end the pass that is calling */
    return "not today";
}

static void failures_are_errors(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    dlr_tensor *x = leaf(ctx, 2), *y = apply(ctx, x, cube_gradient, false), *slope;
    dlr_derivative derivative = slope_of(&y, &x, &slope);
    assert_int_equal(dlr_differentiate(ctx, &derivative), DLR_OK);
    assert_int_equal(dlr_backward(ctx, slope, NULL, false), DLR_ERROR_UNSUPPORTED);
    expect_failed_pass(ctx, "cube has no second derivative");
    dlr_backward(ctx, apply(ctx, x, complain, false), NULL, false);
    expect_failed_pass(ctx, "backward: cube: not today");
    dlr_backward(ctx, apply(ctx, x, dlr_ask_binding, false), NULL, false);
    expect_failed_pass(ctx, "written in a script");
    assert_null(apply(ctx, x, NULL, false));
    expect_failed_pass(ctx, "expected a name, a gradient");
    dlr_differentiate(ctx, NULL);
    expect_failed_pass(ctx, "at least one tensor");
    dlr_set_detect_anomaly(ctx, true);
    dlr_backward(ctx, dlr_square(ctx, dlr_sqrt(ctx, leaf(ctx, 0))), NULL, false);
    expect_failed_pass(ctx, "the gradient of sqrt");
    dlr_context_free(ctx);
}

/* Returns whether memory ran out. */
static bool differentiate_somehow(dlr_context *ctx, const dlr_derivative *derivative) {
    if (dlr_differentiate(ctx, derivative) != DLR_ERROR_MEMORY) return false;
    dlr_clear_error(ctx);
    dlr_backward_suspended(ctx) ? dlr_backward_resume(ctx) : dlr_differentiate(ctx, derivative);
    return true;
}

/* Under the sanitizer, which turns the caches off, every header and node is an allocation. */
static void passes_are_whole_after_any_allocation_fails(void **state) {
    (void)state;
    int failures = 0;
    for (long n = 0, needed = 1; n < needed; n++) {
        dlr_context *ctx = new_hosted_context();
        dlr_tensor *x = leaf(ctx, 2), *h = dlr_mul(ctx, x, x), *y = apply(ctx, h, cube_gradient, true), *slope = NULL;
        dlr_register_hook(ctx, x, halve, NULL, NULL);
        dlr_retain_grad(ctx, h);
        long before = by_host.calls;
        by_host.refused = before + n;
        dlr_derivative first = slope_of(&y, &x, &slope), second = {sizeof second, &slope, .root_count = 1};
        failures += differentiate_somehow(ctx, &first);
        failures += differentiate_somehow(ctx, &second);
        needed = by_host.calls - before;
        by_host.refused = -1;
        assert_null(dlr_error(ctx));
        assert_true(dlr_item(ctx, slope) == 96);             /* 6 x^5 / 2 */
        assert_true(dlr_item(ctx, dlr_grad(ctx, x)) == 120); /* 15 x^4 / 2 */
        assert_true(dlr_item(ctx, dlr_grad(ctx, h)) == 48);  /* of 3 h^2 x */
        dlr_context_free(ctx);
        assert_int_equal(by_host.live, 0);
    }
    assert_true(failures > 3);
}

typedef enum family { OWN_OPS, IMAGES, SEQUENCES, STATISTICS, FAMILIES } family;

typedef struct penalty {
    family family;
    bool planned, watched;
} penalty;

/* `x` is [2, 2]. These are the gradients that take another way under create_graph. */
static dlr_tensor *layers_of(dlr_context *ctx, family kind, dlr_tensor *x) {
    if (kind == OWN_OPS) { /* the second pass has no need of what stands behind the barrier */
        dlr_tensor *y = apply(ctx, x, cube_gradient, true), *other = leaf(ctx, 3), *slope = NULL;
        dlr_register_hook(ctx, y, halve, NULL, NULL);
        dlr_retain_grad(ctx, y);
        dlr_tensor *once = apply(ctx, other, cube_gradient, false);
        dlr_derivative derivative = slope_of(&once, &other, &slope);
        if (!dlr_error(ctx)) differentiate_somehow(ctx, &derivative);
        return dlr_mul(ctx, y, dlr_detach(ctx, slope));
    }
    if (kind == IMAGES) {
        dlr_tensor *image = dlr_reshape(ctx, x, (int64_t[]){1, 1, 2, 2}, 4);
        image =
            dlr_layer_norm(ctx, dlr_conv_transpose2d(ctx, image, image, NULL, NULL), (int64_t[]){3}, 1, NULL, NULL, 1);
        return dlr_max_pool2d(ctx, image, (int64_t[]){2, 2}, NULL, NULL, NULL, false, NULL);
    }
    if (kind == SEQUENCES) {
        dlr_tensor *weight = dlr_reshape(ctx, x, (int64_t[]){4, 1}, 2);
        return dlr_lstm(ctx, dlr_narrow(ctx, weight, 0, 0, 1), NULL, NULL, NULL,
                        (dlr_tensor *[]){weight, weight, NULL, NULL}, 4, NULL, NULL);
    }
    dlr_tensor *shares = dlr_softmax(ctx, dlr_linear(ctx, x, x, NULL), 1);
    return dlr_mse_loss(ctx, dlr_prod(ctx, shares, NULL, 0, false), dlr_std(ctx, x, NULL, 0, false, 1), DLR_LOSS_MEAN);
}

/* The sum of a penalty's gradient. A pass that runs out of memory is resumed. */
static double penalise(const void *argument) {
    const penalty *p = argument;
    dlr_context *ctx = new_hosted_context();
    if (!ctx) return NAN;
    dlr_set_detect_anomaly(ctx, p->watched);
    dlr_tensor *x = dlr_from_data(ctx, DLR_FLOAT32, (int64_t[]){2, 2}, 2, (float[]){0.5f, -1, 0.25f, 1.5f}),
               *slope = NULL;
    dlr_set_requires_grad(ctx, x, true);
    bool planned = p->planned && dlr_step_begin(ctx) == DLR_OK;
    dlr_tensor *y = dlr_sum(ctx, layers_of(ctx, p->family, x), NULL, 0, false);
    dlr_derivative first = slope_of(&y, &x, &slope), second = {sizeof second, &y, .root_count = 1};
    if (!dlr_error(ctx)) differentiate_somehow(ctx, &first);
    y = dlr_sum(ctx, dlr_square(ctx, slope), NULL, 0, false);
    if (!dlr_error(ctx)) differentiate_somehow(ctx, &second);
    if (planned) dlr_step_end(ctx);
    double sum = dlr_item(ctx, dlr_sum(ctx, dlr_grad(ctx, x), NULL, 0, false));
    if (dlr_error(ctx)) {
        if (!strstr(dlr_error(ctx), "memory")) fail_msg("%s", dlr_error(ctx));
        sum = NAN;
    }
    dlr_context_free(ctx);
    return sum;
}

static void penalties_are_right_or_fail_cleanly_without_any_allocation(void **state) {
    (void)state;
    for (int kind = 0; kind < FAMILIES; kind++) assert_true(refuse_each(&by_host, penalise, &(penalty){kind}) > 0);
    assert_true(refuse_each(&by_host, penalise, &(penalty){OWN_OPS, .planned = true}) > 0);
    assert_true(refuse_each(&by_host, penalise, &(penalty){OWN_OPS, .watched = true}) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_op_is_released_once_its_gradient_is_not_needed),
        cmocka_unit_test(failures_are_errors),
        cmocka_unit_test(passes_are_whole_after_any_allocation_fails),
        cmocka_unit_test(penalties_are_right_or_fail_cleanly_without_any_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
