/* Contexts, errors, lifetimes and running out of memory, through the public header alone. */
#include "support/trials.h"

static const int64_t three[] = {3};

static void the_first_error_sticks_until_it_is_cleared(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, three, 1, 2);
    dlr_tensor *failed = dlr_narrow(ctx, x, 0, 2, 2);
    assert_null(failed);
    assert_null(dlr_clamp(ctx, x, x, failed)); /* a failed optional operand never means "absent" */
    assert_true(isnan(dlr_item(ctx, dlr_sum(ctx, x, NULL, 0, false))));
    assert_int_equal(dlr_error_status(ctx), DLR_ERROR_ARGUMENT);
    assert_string_equal(dlr_error(ctx), "narrow: 2 elements from 2 do not fit in dimension 0 of [3]");
    dlr_clear_error(ctx);
    assert_null(dlr_error(ctx));
    assert_true(dlr_item(ctx, dlr_sum(ctx, x, NULL, 0, false)) == 6);
    dlr_context_free(ctx);
}

static void misuse_is_an_error(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .isa = "mmx"});
    expect_error(ctx, NULL, "isa is 'mmx'");
    dlr_add(ctx, NULL, NULL);
    expect_error(ctx, NULL, "add: expected a tensor");
    dlr_zeros(ctx, DLR_DTYPE_COUNT, three, 1);
    expect_error(ctx, NULL, "no element type");
    dlr_zeros(ctx, DLR_FLOAT32, NULL, 2);
    expect_error(ctx, NULL, "expected a shape");
    float room[2];
    dlr_read(ctx, dlr_zeros(ctx, DLR_FLOAT32, three, 1), DLR_FLOAT32, room, sizeof room);
    expect_error(ctx, NULL, "takes 12 bytes, but there is room for 8");
    dlr_scope_end(ctx);
    expect_error(ctx, NULL, "no scope is open");
    dlr_step_end(ctx);
    expect_error(ctx, NULL, "no step is open");
    dlr_backward_resume(ctx);
    expect_error(ctx, NULL, "no backward pass is suspended");
    dlr_context_free(ctx);
}

static dlr_stats stats_of(dlr_context *ctx) {
    dlr_stats stats = {.size = sizeof stats};
    dlr_get_stats(ctx, &stats);
    return stats;
}

static void a_kept_view_holds_its_storage_and_nothing_else(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    dlr_scope_begin(ctx);
    dlr_tensor *x = dlr_exp(ctx, dlr_zeros(ctx, DLR_FLOAT32, three, 1));
    dlr_tensor *last = dlr_keep(ctx, dlr_select(ctx, x, 0, -1));
    dlr_scope_end(ctx);
    assert_int_equal(stats_of(ctx).bytes_in_use, 12);
    assert_true(dlr_item(ctx, last) == 1);
    dlr_release(ctx, last);
    assert_int_equal(stats_of(ctx).bytes_in_use, 0);
    dlr_context_free(ctx);
}

enum { WIDTH = 256, LIMIT = 64 * WIDTH };

/* Frees the ballast, as a collector would, if memory has run out. */
static bool made_room(dlr_context *ctx, dlr_tensor **ballast) {
    if (dlr_error_status(ctx) != DLR_ERROR_MEMORY) return false;
    assert_non_null(*ballast);
    dlr_clear_error(ctx);
    dlr_release(ctx, *ballast);
    *ballast = NULL;
    return true;
}

/* Memory runs out at each point of a backward pass, and of a plan's start, in turn. */
static void gradients_are_whole_after_memory_runs_out(void **state) {
    (void)state;
    int interrupted[2] = {0, 0};
    for (int run = 0; run < 2 * 80; run++) {
        bool planned = run % 2;
        dlr_context *ctx =
            dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .memory_limit = LIMIT});
        dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){WIDTH}, 1, 2);
        dlr_set_requires_grad(ctx, x, true);
        dlr_tensor *y = dlr_mul(ctx, dlr_add(ctx, dlr_square(ctx, x), x), x); /* the slope is 3 x^2 + 2 x = 16 */
        dlr_tensor *loss = dlr_sum(ctx, dlr_add(ctx, y, y), NULL, 0, false);
        dlr_scope_begin(ctx);
        int64_t spare = (int64_t)(LIMIT - stats_of(ctx).bytes_in_use) - (int64_t)(run / 2) * (WIDTH / 2);
        dlr_tensor *ballast = dlr_keep(ctx, dlr_zeros(ctx, DLR_UINT8, &spare, 1));
        dlr_scope_end(ctx);

        if (planned) dlr_step_begin(ctx);
        dlr_backward(ctx, loss, NULL, true);
        if (made_room(ctx, &ballast))
            dlr_backward_suspended(ctx) ? dlr_backward_resume(ctx) : dlr_backward(ctx, loss, NULL, true);
        if (planned) dlr_step_end(ctx);
        if (made_room(ctx, &ballast)) dlr_synchronize(ctx);
        interrupted[planned] += !ballast;
        dlr_release(ctx, ballast);

        float grad[WIDTH];
        assert_int_equal(dlr_read(ctx, dlr_grad(ctx, x), DLR_FLOAT32, grad, sizeof grad), DLR_OK);
        for (int i = 0; i < WIDTH; i++) assert_true(grad[i] == 32);
        dlr_context_free(ctx);
    }
    assert_true(interrupted[0] > 8 && interrupted[1] > 8);
}

static void a_dropped_step_leaves_no_garbage_to_read(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, NULL, 0);
    dlr_step_begin(ctx);
    dlr_tensor *y = dlr_keep(ctx, dlr_exp(ctx, dlr_fill_(ctx, x, 5)));
    dlr_step_discard(ctx);
    assert_int_equal(dlr_step_end(ctx), DLR_OK);
    assert_true(dlr_item(ctx, x) == 0);
    dlr_neg(ctx, y);
    expect_error(ctx, NULL, "the step that made it failed");
    dlr_release(ctx, y);
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_error_sticks_until_it_is_cleared),
        cmocka_unit_test(misuse_is_an_error),
        cmocka_unit_test(a_kept_view_holds_its_storage_and_nothing_else),
        cmocka_unit_test(gradients_are_whole_after_memory_runs_out),
        cmocka_unit_test(a_dropped_step_leaves_no_garbage_to_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
