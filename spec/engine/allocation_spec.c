/* A replayed step allocates nothing, a host's allocator serves everything, and any allocation may fail. */
#include "support/allocators.h"

enum { BATCH = 32, CHANNELS = 16, SIDE = 8, LINKS = 150, WARM_UP = 3, STEPS = 8 };

/* A convolution, a graph of some hundred nodes, a stack, the backward pass and an update. Returns the loss, kept. */
static dlr_tensor *train(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *momentum, int step) {
    dlr_step_begin(ctx);
    dlr_set_grad(ctx, weight, NULL);
    dlr_tensor *y = dlr_mean(ctx, dlr_relu(ctx, dlr_conv2d(ctx, x, weight, NULL, NULL)), (int64_t[]){0}, 1, false);
    for (int link = 0; link < LINKS; link++) y = dlr_tanh(ctx, dlr_add(ctx, y, dlr_number(ctx, 0.1 * step)));
    dlr_tensor *loss = dlr_keep(ctx, dlr_mean(ctx, dlr_stack(ctx, (dlr_tensor *[]){y, y}, 2, 0), NULL, 0, false));
    dlr_backward(ctx, loss, NULL, false);
    dlr_sgd_step(ctx, weight, dlr_grad(ctx, weight), momentum, step + 1,
                 &(dlr_sgd_options){.size = sizeof(dlr_sgd_options), .lr = 0.01 / (step + 1), .momentum = 0.9});
    assert_int_equal(dlr_step_end(ctx), DLR_OK);
    return loss;
}

static dlr_stats stats_of(const dlr_context *ctx) {
    dlr_stats stats = {.size = sizeof stats};
    dlr_get_stats(ctx, &stats);
    return stats;
}

static void a_replayed_step_allocates_nothing(void **state) {
    (void)state;
    if (!COUNTING_LIBC) skip();
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .threads = 2});
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){BATCH, CHANNELS, SIDE, SIDE}, 4, 0.5);
    dlr_tensor *weight = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){CHANNELS, CHANNELS, 3, 3}, 4, 0.01);
    dlr_tensor *momentum = dlr_optimizer_state(ctx, weight), *losses[STEPS];
    dlr_set_requires_grad(ctx, weight, true);
    long before = by_libc.calls;
    for (int step = 0; step < WARM_UP; step++) dlr_release(ctx, train(ctx, x, weight, momentum, step));
    assert_true(by_libc.calls > before); /* so the counting works */

    before = by_libc.calls;
    dlr_stats earlier = stats_of(ctx);
    for (int step = 0; step < STEPS; step++) dlr_release(ctx, train(ctx, x, weight, momentum, WARM_UP + step));
    assert_int_equal(stats_of(ctx).system_allocations, earlier.system_allocations);
    /* Small results that the caller holds on to, as Lua does until it collects, come from the context's own region. */
    for (int step = 0; step < STEPS; step++) losses[step] = train(ctx, x, weight, momentum, WARM_UP + STEPS + step);
    assert_int_equal(by_libc.calls, before);
    assert_int_equal(stats_of(ctx).plans_built, earlier.plans_built);
    for (int step = 0; step < STEPS; step++) dlr_release(ctx, losses[step]);
    dlr_context_free(ctx);
}

/* Records, in an open step, work for every pass. Returns the sum of the results, kept. */
static dlr_tensor *record_network(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *ones,
                                  bool training) {
    dlr_set_grad_enabled(ctx, training);
    dlr_set_grad(ctx, weight, NULL);
    dlr_tensor *running = training ? NULL : ones, *y = x;
    for (int layer = 0; layer < 2; layer++) {
        dlr_tensor *product = dlr_conv2d(ctx, y, weight, NULL, NULL);
        y = dlr_relu(ctx, dlr_batch_norm(ctx, product, running, running, ones, ones, training, 0.1, 1e-5));
    }
    y = dlr_add_(ctx, dlr_conv2d(ctx, y, weight, NULL, NULL), x);
    y = dlr_max_pool2d(ctx, dlr_relu(ctx, y), (int64_t[]){2, 2}, NULL, NULL, NULL, false, NULL);
    y = dlr_cat(ctx, (dlr_tensor *[]){dlr_tanh(ctx, dlr_mul(ctx, y, y)), dlr_tanh(ctx, y)}, 2, 1);
    dlr_tensor *total = dlr_mean(ctx, y, NULL, 0, false);
    if (!training) return dlr_keep(ctx, total);
    dlr_backward(ctx, total, NULL, false);
    return dlr_keep(ctx, dlr_add(ctx, total, dlr_sum(ctx, dlr_grad(ctx, weight), NULL, 0, false)));
}

/* Refuses the first allocation after a step's recording, then the second, and so on. */
static void a_step_that_cannot_be_planned_can_be_tried_again(void **state) {
    (void)state;
    if (!COUNTING_LIBC) skip();
    dlr_context *ctx = new_context(NULL);
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){BATCH, SIDE, 4 * SIDE, CHANNELS}, 4, 0);
    x = dlr_permute(ctx, dlr_normal_(ctx, x, 0, 1), (int64_t[]){0, 3, 1, 2}, 4);
    dlr_tensor *weight = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){CHANNELS, CHANNELS, 1, 1}, 4, 0);
    dlr_set_requires_grad(ctx, dlr_normal_(ctx, weight, 0, 0.2), true);
    dlr_tensor *ones = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){CHANNELS}, 1, 1);
    for (int training = 0; training < 2; training++) {
        double expected = 0;
        long needed = 0, failures = 0;
        for (long n = -1; n < needed; n++) { /* the first round refuses nothing, and counts */
            dlr_set_threads(ctx, 2);
            dlr_set_threads(ctx, 1); /* which forgets the plan */
            dlr_step_begin(ctx);
            dlr_tensor *total = record_network(ctx, x, weight, ones, training);
            long before = by_libc.calls;
            by_libc.refused = n < 0 ? -1 : before + n;
            dlr_status status = dlr_step_end(ctx);
            by_libc.refused = -1;
            if (n < 0) needed = by_libc.calls - before;
            assert_true(status == DLR_OK || status == DLR_ERROR_MEMORY);
            failures += status != DLR_OK;
            dlr_clear_error(ctx);
            if (n < 0) expected = dlr_item(ctx, total);
            assert_true(dlr_item(ctx, total) == expected);
            assert_null(dlr_error(ctx));
            dlr_release(ctx, total);
        }
        assert_true(failures > 20);
    }
    dlr_context_free(ctx);
}

static dlr_status train_net(dlr_context *ctx, dlr_net *net, dlr_tensor *x, dlr_tensor *labels) {
    x = dlr_relu(ctx, dlr_net_batch_norm(ctx, net, "norm", dlr_net_conv2d(ctx, net, "conv", x, 4, 3, false, NULL)));
    x = dlr_net_gru(ctx, net, "gru", dlr_flatten(ctx, dlr_dropout(ctx, x, 0.2, true), 1, -1), 3, 1, NULL, NULL);
    dlr_backward(ctx, dlr_cross_entropy(ctx, x, labels, NULL, -100, DLR_LOSS_MEAN, 0), NULL, false);
    return dlr_net_adam_step(ctx, net, NULL);
}

/* From a new context to the end of a first training step, planned or not. */
static double train_afresh(const void *planned) {
    dlr_context *ctx = new_hosted_context();
    if (!ctx) return NAN;
    long before = by_libc.calls;
    int64_t classes[] = {2, 0};
    dlr_tensor *labels = dlr_wrap(ctx, DLR_INT64, (int64_t[]){2}, 1, classes, NULL);
    dlr_tensor *x = dlr_normal_(ctx, dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){2, 2, 4, 4}, 4), 0, 1);
    dlr_net *net = dlr_net_new(ctx);
    bool open = planned && dlr_step_begin(ctx) == DLR_OK;
    train_net(ctx, net, x, labels);
    if (open) dlr_step_end(ctx);
    double total = dlr_item(ctx, dlr_sum(ctx, dlr_net_get(ctx, net, "conv.weight"), NULL, 0, false));
    assert_int_equal(dlr_error_status(ctx), isnan(total) ? DLR_ERROR_MEMORY : DLR_OK);
    dlr_net_free(net);
    dlr_context_free(ctx);
    assert_int_equal(by_libc.calls, before);
    return total;
}

static void training_survives_each_refusal_of_the_hosts_allocator(void **state) {
    (void)state;
    assert_true(refuse_each(&by_host, train_afresh, NULL) > 100);
    assert_true(refuse_each(&by_host, train_afresh, "planned") > 100);
}

static void an_allocator_needs_both_functions(void **state) {
    (void)state;
    const dlr_allocator half = {host_allocate, NULL, &by_host};
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .allocator = &half});
    expect_error(ctx, NULL, "needs both allocate and release");
    dlr_context_free(ctx);
    assert_int_equal(by_host.live, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_replayed_step_allocates_nothing),
                                       cmocka_unit_test(a_step_that_cannot_be_planned_can_be_tried_again),
                                       cmocka_unit_test(training_survives_each_refusal_of_the_hosts_allocator),
                                       cmocka_unit_test(an_allocator_needs_both_functions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
