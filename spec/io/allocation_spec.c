/* Loading survives the failure of any allocation, the context's or the C library's, and blames memory for it. */
#include "support/allocators.h"
#include <stdio.h>
#include <unistd.h>

static double conclude(dlr_context *ctx, double total) {
    if (dlr_error_status(ctx) != (isnan(total) ? DLR_ERROR_MEMORY : DLR_OK)) fail_msg("%s", dlr_error(ctx));
    dlr_context_free(ctx);
    return total;
}

static double load_net(const void *path) {
    dlr_context *ctx = new_hosted_context();
    if (!ctx) return NAN;
    dlr_net *net = dlr_net_new(ctx);
    dlr_net_load(ctx, net, path);
    dlr_net_load(ctx, net, path); /* now into entries that exist */
    dlr_tensor *y = dlr_net_linear(ctx, net, "head", dlr_full(ctx, DLR_FLOAT32, (int64_t[]){3}, 1, 1), 2, true);
    double total = dlr_item(ctx, dlr_sum(ctx, y, NULL, 0, false));
    dlr_net_free(net);
    return conclude(ctx, total);
}

static double load_every_tensor(const void *path) {
    dlr_context *ctx = new_hosted_context();
    if (!ctx) return NAN;
    dlr_file *file = dlr_file_open(ctx, path);
    const dlr_file_entry *entries;
    int64_t count = 0;
    dlr_file_entries(ctx, file, &entries, &count);
    dlr_tensor *total = dlr_number(ctx, 0);
    for (int64_t i = 0; i < count; i++)
        if (!entries[i].problem)
            total = dlr_add(ctx, total, dlr_sum(ctx, dlr_file_read(ctx, file, entries[i].name), NULL, 0, false));
    dlr_file_close(file);
    return conclude(ctx, dlr_item(ctx, total));
}

/* How far the library behind a format can be pressed. libzip 1.7 leaks a block when one of its own allocations fails,
 * and libhdf5 1.10 may crash. */
typedef enum foreign { SOUND, LEAKS, CRASHES } foreign;

static void refuse_each_kind(double (*load)(const void *), const char *path, foreign library) {
    assert_true(refuse_each(&by_host, load, path) > 10);
    for (int ours = 1; COUNTING_LIBC && ours >= (library == CRASHES); ours--) {
        by_libc.ours_only = ours;
        by_libc.may_leak = !ours && library == LEAKS;
        assert_true(refuse_each(&by_libc, load, path) > 10);
    }
}

static void refuse_each_in_loading(const char *extension, foreign library) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/dlrun-allocation-%ld.%s", (long)getpid(), extension);
    dlr_context *ctx = new_context(NULL);
    dlr_net *net = dlr_net_new(ctx);
    dlr_net_linear(ctx, net, "head", dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){3}, 1), 2, true);
    assert_int_equal(dlr_net_save(ctx, net, path), DLR_OK);
    dlr_net_free(net);
    dlr_context_free(ctx);
    refuse_each_kind(load_net, path, library);
    unlink(path);
}

static void safetensors(void **state) {
    (void)state;
    refuse_each_in_loading("safetensors", SOUND);
}

static void npz(void **state) {
    (void)state;
    refuse_each_in_loading("npz", LEAKS);
}

static void hdf5(void **state) {
    (void)state;
    refuse_each_in_loading("h5", CRASHES);
}

static void checkpoints(void **state) {
    (void)state;
    refuse_each_kind(load_every_tensor, "spec/interchange/fixtures/mixture.pt", LEAKS);
    refuse_each_kind(load_every_tensor, "spec/interchange/fixtures/mixture_legacy.pt", SOUND);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(safetensors), cmocka_unit_test(npz), cmocka_unit_test(hdf5),
                                       cmocka_unit_test(checkpoints)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
