/* The C interface of libdlrun_io, and damaged files, which matter most under the sanitizers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "dlrun/dlrun.h"

static dlr_context *ctx;
static char folder[] = "/tmp/dlrun-formats.XXXXXX";

static int begin(void **state) {
    (void)state;
    ctx = dlr_context_new(&(dlr_context_options){.size = sizeof(dlr_context_options), .memory_limit = 1 << 26});
    return !ctx || !mkdtemp(folder);
}

/* Fails if a test left a file behind. */
static int end(void **state) {
    (void)state;
    dlr_context_free(ctx);
    return rmdir(folder);
}

static const char *path_of(const char *name) {
    static char path[128];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void expect_error(dlr_status status, const char *text) {
    assert_int_equal(dlr_error_status(ctx), status);
    if (!strstr(dlr_error(ctx), text)) fail_msg("expected '%s' in: %s", text, dlr_error(ctx));
    dlr_clear_error(ctx);
}

static void round_trips(void **state) {
    (void)state;
    const float values[] = {1, 2, 3, 4, 5, 6}, transposed[] = {1, 4, 2, 5, 3, 6};
    dlr_tensor *x = dlr_transpose(ctx, dlr_from_data(ctx, DLR_FLOAT32, (int64_t[]){2, 3}, 2, values), 0, 1);
    const char *names[] = {"x.npy", "x.npz", "x.safetensors", "x.h5"};
    for (int i = 0; i < 4; i++) {
        const char *path = path_of(names[i]);
        float loaded[6];
        dlr_save_tensors(ctx, path, NULL, &x, 1, &(dlr_metadata){"key", "value"}, i >= 2);
        assert_int_equal(dlr_read(ctx, dlr_load_tensor(ctx, path, NULL), DLR_FLOAT32, loaded, sizeof loaded), DLR_OK);
        assert_memory_equal(loaded, transposed, sizeof loaded);
        assert_int_equal(dlr_remove(ctx, path), DLR_OK);
    }
}

static void refuses_bad_arguments(void **state) {
    (void)state;
    const char *path = path_of("x.npz");
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, NULL, 0), *pair[] = {x, x}, *absent = NULL;
    assert_null(dlr_load_tensor(ctx, NULL, NULL));
    expect_error(DLR_ERROR_ARGUMENT, "the path is empty");
    assert_null(dlr_load_tensor(ctx, "spec/io/fixtures/deflated.npz", NULL));
    expect_error(DLR_ERROR_ARGUMENT, "holds 'ramp', 'words'");
    assert_null(dlr_file_read(ctx, NULL, "x"));
    expect_error(DLR_ERROR_ARGUMENT, "NULL");
    dlr_save_tensors(ctx, path, (const char *[]){"a", "a"}, pair, 2, NULL, 0);
    expect_error(DLR_ERROR_ARGUMENT, "given twice");
    dlr_save_tensors(ctx, path, NULL, pair, 2, NULL, 0);
    expect_error(DLR_ERROR_ARGUMENT, "NULL");
    dlr_save_tensors(ctx, path, NULL, &absent, 1, NULL, 0);
    expect_error(DLR_ERROR_ARGUMENT, "NULL");
    dlr_save_tensors(ctx, path, NULL, pair, -1, NULL, 0);
    expect_error(DLR_ERROR_ARGUMENT, "out of range");
    assert_null(dlr_npy_writer_new(ctx, path, DLR_DTYPE_COUNT, (int64_t[]){1}, 1));
    expect_error(DLR_ERROR_ARGUMENT, "valid type");
    dlr_write_png(ctx, path, NULL, 1, 1, NULL);
    expect_error(DLR_ERROR_ARGUMENT, "expected pixels");
}

static void writes_nothing_while_an_error_is_pending(void **state) {
    (void)state;
    dlr_tensor *x = dlr_zeros(ctx, DLR_FLOAT32, NULL, 0);
    dlr_load_tensor(ctx, "absent", NULL);
    assert_int_equal(dlr_save_tensors(ctx, path_of("x.npy"), NULL, &x, 1, NULL, 0), DLR_ERROR_FILE);
    expect_error(DLR_ERROR_FILE, "absent does not exist");
    assert_int_equal(dlr_path_kind_of(path_of("x.npy")), DLR_PATH_NONE);
}

/* Reads all that a file holds. Returns the number of entries that loaded. */
static int read_everything(const char *path) {
    dlr_scope_begin(ctx);
    dlr_file *file = dlr_file_open(ctx, path);
    const dlr_file_entry *entries = NULL;
    const dlr_metadata *metadata;
    int64_t count = 0, metadata_count;
    int loaded = 0;
    dlr_file_entries(ctx, file, &entries, &count);
    dlr_file_metadata(ctx, file, &metadata, &metadata_count);
    if (!file) assert_non_null(strstr(dlr_error(ctx), path));
    for (int64_t i = 0; i < count; i++) {
        dlr_clear_error(ctx);
        dlr_tensor *x = dlr_file_read(ctx, file, entries[i].name);
        assert_true((x == NULL) == (dlr_error(ctx) != NULL));
        if (x) assert_memory_equal(dlr_shape(x), entries[i].shape, (size_t)entries[i].ndim * sizeof(int64_t));
        loaded += x != NULL;
    }
    dlr_clear_error(ctx);
    dlr_file_close(file);
    dlr_scope_end(ctx);
    return loaded;
}

static void reads_odd_hdf5(void **state) {
    (void)state;
    assert_int_equal(read_everything("spec/io/fixtures/types.h5"), 14);
    assert_int_equal(read_everything("spec/io/fixtures/oddities.h5"), 6);
}

/* HDF5 is left out, since its parser is libhdf5's. */
static void survives_any_changed_byte(void **state) {
    (void)state;
    const char *fixtures[] = {"spec/io/fixtures/fortran_big_endian.npy", "spec/io/fixtures/deflated.npz",
                              "spec/io/fixtures/types.safetensors"};
    const char *path = path_of("damaged"), replacements[] = "\xff\x01 9,(['\\";
    for (int i = 0; i < 3; i++) {
        char content[4096];
        FILE *source = fopen(fixtures[i], "rb"), *damaged = fopen(path, "wb");
        assert_true(source && damaged);
        size_t size = fread(content, 1, sizeof content, source);
        int whole = read_everything(fixtures[i]), noticed = 0;
        for (size_t at = 0; at < size; at++) {
            char original = content[at];
            content[at] = replacements[at % sizeof replacements];
            rewind(damaged);
            assert_true(fwrite(content, 1, size, damaged) == size && fflush(damaged) == 0);
            noticed += read_everything(path) < whole;
            content[at] = original;
        }
        assert_true(whole > 0 && noticed > 50);
        fclose(source);
        fclose(damaged);
    }
    dlr_remove(ctx, path);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(round_trips), cmocka_unit_test(refuses_bad_arguments),
                                       cmocka_unit_test(writes_nothing_while_an_error_is_pending),
                                       cmocka_unit_test(reads_odd_hdf5), cmocka_unit_test(survives_any_changed_byte)};
    return cmocka_run_group_tests(tests, begin, end);
}
