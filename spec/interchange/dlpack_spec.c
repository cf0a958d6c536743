/* The lifetimes of tensors that cross DLPack. dlpack_peer.py checks the structs against other libraries. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>

#include "dlrun/dlrun.h"

#include <cmocka.h>

#ifdef DLR_HAS_DLPACK
#include <dlpack/dlpack.h>

static void *give_back(void *managed) {
    ((DLManagedTensor *)managed)->deleter(managed);
    return NULL;
}

static DLManagedTensor *export_sevens(dlr_context *ctx, int64_t count) {
    dlr_scope_begin(ctx);
    DLManagedTensor *managed = dlr_to_dlpack(ctx, dlr_full(ctx, DLR_FLOAT32, &count, 1, 7));
    dlr_scope_end(ctx);
    assert_non_null(managed);
    return managed;
}

static size_t bytes_in_use(dlr_context *ctx) {
    dlr_scope_begin(ctx);
    dlr_scope_end(ctx);
    dlr_stats stats = {.size = sizeof stats};
    dlr_get_stats(ctx, &stats);
    return stats.bytes_in_use;
}

static void lends_until_any_thread_gives_back(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    DLManagedTensor *managed = export_sevens(ctx, 1 << 16);
    assert_true(bytes_in_use(ctx) >= 4 << 16);
    pthread_t thread;
    pthread_create(&thread, NULL, give_back, managed);
    pthread_join(thread, NULL);
    assert_int_equal(bytes_in_use(ctx), 0);
    dlr_context_free(ctx);
}

static void outlives_its_context(void **state) {
    (void)state;
    enum { COUNT = 4 };
    dlr_context *ctx = dlr_context_new(NULL);
    DLManagedTensor *managed[COUNT];
    pthread_t threads[COUNT];
    for (int i = 0; i < COUNT; i++) managed[i] = export_sevens(ctx, 1 << 5 * i);
    dlr_context_free(ctx);
    for (int i = 0; i < COUNT; i++) {
        assert_true(((float *)managed[i]->dl_tensor.data)[0] == 7);
        pthread_create(&threads[i], NULL, give_back, managed[i]);
    }
    for (int i = 0; i < COUNT; i++) pthread_join(threads[i], NULL);
}

/* The sanitizers see whether both contexts are freed in the end. */
static void passes_to_another_context_and_back(void **state) {
    (void)state;
    dlr_context *first = dlr_context_new(NULL), *second = dlr_context_new(NULL);
    DLManagedTensor *managed = export_sevens(first, 3);
    void *data = managed->dl_tensor.data;
    managed = dlr_to_dlpack(second, dlr_from_dlpack(second, managed));
    managed = dlr_to_dlpack(first, dlr_from_dlpack(first, managed));
    dlr_context_free(first);
    dlr_context_free(second);
    assert_ptr_equal(managed->dl_tensor.data, data);
    assert_true(((float *)data)[2] == 7);
    give_back(managed);
}

static void count_deletion(DLManagedTensor *managed) { ++*(int *)managed->manager_ctx; }

static void deletes_once_after_the_last_view_and_never_after_a_failure(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    float values[] = {0, 1, 2, 3};
    int deletions = 0;
    const DLTensor good = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){3}, NULL, sizeof(float)};
    DLTensor bad[] = {good, good, good, good, good};
    bad[0].dtype.lanes = 2;
    bad[1].device.device_type = kDLOpenCL;
    bad[2].strides = (int64_t[]){-1};
    bad[3].ndim = -1;
    bad[4].byte_offset = 1;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        assert_null(dlr_from_dlpack(ctx, &(DLManagedTensor){bad[i], &deletions, count_deletion}));
        dlr_clear_error(ctx);
    }
    DLManagedTensor managed = {good, &deletions, count_deletion};
    dlr_scope_begin(ctx);
    dlr_tensor *last = dlr_keep(ctx, dlr_select(ctx, dlr_from_dlpack(ctx, &managed), 0, 2));
    dlr_scope_end(ctx);
    assert_true(*(float *)dlr_data(ctx, last) == 3);
    assert_int_equal(deletions, 0);
    dlr_release(ctx, last);
    assert_int_equal(deletions, 1);
    dlr_context_free(ctx);
    assert_int_equal(deletions, 1);
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(lends_until_any_thread_gives_back),
                                          cmocka_unit_test(outlives_its_context),
                                          cmocka_unit_test(passes_to_another_context_and_back),
                                          cmocka_unit_test(deletes_once_after_the_last_view_and_never_after_a_failure)};
#else
static void says_that_the_header_was_missing(void **state) {
    (void)state;
    dlr_context *ctx = dlr_context_new(NULL);
    assert_null(dlr_to_dlpack(ctx, dlr_zeros(ctx, DLR_FLOAT32, NULL, 0)));
    assert_int_equal(dlr_error_status(ctx), DLR_ERROR_UNSUPPORTED);
    dlr_context_free(ctx);
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(says_that_the_header_was_missing)};
#endif

int main(void) { return cmocka_run_group_tests(tests, NULL, NULL); }
