/* A replayed step allocates nothing. This program counts the calls of libc's allocator by standing in for it. */
#include "support/trials.h"
#include <errno.h>
#include <stdatomic.h>

static atomic_long allocations;

#if defined(__GLIBC__) && !defined(DLR_SANITIZE) /* the sanitizer has an allocator of its own, and turns caches off */
enum { COUNTING = 1 };

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *old, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

static void *counted(void *memory) {
    allocations++;
    return memory;
}

DLR_API void *malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
DLR_API void *calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
DLR_API void *realloc(void *old, size_t bytes) { return counted(__libc_realloc(old, bytes)); }
DLR_API void *aligned_alloc(size_t alignment, size_t bytes) { return counted(__libc_memalign(alignment, bytes)); }

DLR_API int posix_memalign(void **memory, size_t alignment, size_t bytes) {
    *memory = aligned_alloc(alignment, bytes);
    return *memory ? 0 : ENOMEM;
}
/* NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
#else
enum { COUNTING = 0 };
#endif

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
    if (!COUNTING) skip();
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .threads = 2});
    dlr_tensor *x = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){BATCH, CHANNELS, SIDE, SIDE}, 4, 0.5);
    dlr_tensor *weight = dlr_full(ctx, DLR_FLOAT32, (int64_t[]){CHANNELS, CHANNELS, 3, 3}, 4, 0.01);
    dlr_tensor *momentum = dlr_optimizer_state(ctx, weight), *losses[STEPS];
    dlr_set_requires_grad(ctx, weight, true);
    long before = allocations;
    for (int step = 0; step < WARM_UP; step++) dlr_release(ctx, train(ctx, x, weight, momentum, step));
    assert_true(allocations > before); /* so the counting works */

    before = allocations;
    dlr_stats earlier = stats_of(ctx);
    for (int step = 0; step < STEPS; step++) dlr_release(ctx, train(ctx, x, weight, momentum, WARM_UP + step));
    assert_int_equal(stats_of(ctx).system_allocations, earlier.system_allocations);
    /* Small results that the caller holds on to, as Lua does until it collects, come from the context's own region. */
    for (int step = 0; step < STEPS; step++) losses[step] = train(ctx, x, weight, momentum, WARM_UP + STEPS + step);
    assert_int_equal(allocations, before);
    assert_int_equal(stats_of(ctx).plans_built, earlier.plans_built);
    for (int step = 0; step < STEPS; step++) dlr_release(ctx, losses[step]);
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_replayed_step_allocates_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
