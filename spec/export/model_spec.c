/* Exported models from C, on the committed file of version 1. spec/export/export_spec.lua checks its results. */
#include "fuzz/models.h"
#include "support/allocators.h"

static const char path[] = "spec/export/fixtures/version1.dlr";

typedef struct content {
    uint8_t data[1 << 14];
    size_t size;
} content;

static content read_fixture(void) {
    content file;
    FILE *stream = fopen(path, "rb");
    assert_non_null(stream);
    file.size = fread(file.data, 1, sizeof file.data, stream);
    fclose(stream);
    return file;
}

/* Images of one value, and tokens that are all 1. */
static dlr_status run(dlr_context *ctx, dlr_model *model, int64_t batch, dlr_tensor **outputs) {
    dlr_tensor *inputs[] = {dlr_full(ctx, DLR_FLOAT64, (int64_t[]){batch, 2, 8, 8}, 4, 0.5),
                            dlr_full(ctx, DLR_INT32, (int64_t[]){batch, 2}, 2, 1)};
    return dlr_model_call(ctx, model, inputs, 2, outputs, 2);
}

static void expect_failure(dlr_context *ctx, dlr_status status, const char *text) {
    if (dlr_error_status(ctx) != status || !strstr(dlr_error(ctx), text)) fail_msg("got %s", dlr_error(ctx));
    dlr_clear_error(ctx);
}

static void runs_at_any_batch_size_as_a_cached_plan(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    dlr_model *model = dlr_model_load(ctx, path);
    assert_string_equal(dlr_model_input(model, 1)->name, "tokens");
    assert_int_equal(dlr_model_output(model, 0)->shape[0], -1);
    assert_string_equal(dlr_model_metadata(model, "units"), "none");
    assert_true(!dlr_model_input(model, 2) && !dlr_model_weight(model, -1) && !dlr_model_metadata(model, "other"));

    dlr_tensor *outputs[2];
    assert_int_equal(run(ctx, model, 1, outputs), DLR_OK);
    double best = dlr_item(ctx, outputs[1]);
    dlr_stats early = {.size = sizeof early}, late = early;
    for (int round = 0; round < 8; round++) {
        dlr_scope_begin(ctx);
        assert_int_equal(run(ctx, model, 37, outputs), DLR_OK);
        assert_int_equal(dlr_shape(outputs[0])[0], 38);
        assert_true(fabs(dlr_item(ctx, dlr_sum(ctx, outputs[0], NULL, 0, false)) - 38) < 1e-4);
        assert_true(fabs(dlr_item(ctx, dlr_select(ctx, outputs[1], 0, 36)) - best) < 1e-5);
        dlr_scope_end(ctx);
        dlr_get_stats(ctx, round == 3 ? &early : &late);
    }
    assert_int_equal(late.plans_built, early.plans_built);
    assert_int_equal(late.bytes_in_use, early.bytes_in_use);
    assert_true(late.bytes_constant > 0 && dlr_grad_enabled(ctx));
    dlr_model_free(model);
    dlr_context_free(ctx);
}

static void refuses_wrong_calls(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL), *other = new_context(NULL);
    dlr_model *model = dlr_model_load(ctx, path);
    dlr_tensor *images = dlr_zeros(ctx, DLR_FLOAT32, (int64_t[]){3, 2, 8, 8}, 4), *outputs[3];
    dlr_tensor *tokens = dlr_full(ctx, DLR_INT64, (int64_t[]){3, 2}, 2, 9);
    struct {
        dlr_tensor *inputs[2];
        int outputs;
        const char *error;
    } calls[] = {
        {{tokens, tokens}, 2, "'images' of shape [-1, 2, 8, 8], where -1 is any batch size, got [3, 2]"},
        {{images, dlr_narrow(ctx, tokens, 0, 0, 2)}, 2, "'tokens' of shape [3, 2], got [2, 2]"},
        {{images, dlr_cast(ctx, tokens, DLR_FLOAT32)}, 2, "'tokens' of type int64, got float32"},
        {{images, NULL}, 2, "a tensor for 'tokens', got NULL"},
        {{images, tokens}, 3, "1 to 2 outputs, not 3"},
        {{images, tokens}, 2, "embedding"},
    };
    for (size_t k = 0; k < sizeof calls / sizeof *calls; k++) {
        dlr_model_call(ctx, model, calls[k].inputs, 2, outputs, calls[k].outputs);
        assert_null(outputs[0]);
        expect_failure(ctx, DLR_ERROR_ARGUMENT, calls[k].error);
    }
    assert_null(dlr_model_run(ctx, model, images));
    expect_failure(ctx, DLR_ERROR_ARGUMENT, "expected 2 inputs, got 1");
    run(other, model, 1, outputs);
    expect_failure(other, DLR_ERROR_ARGUMENT, "another context");
    assert_null(dlr_model_run(ctx, dlr_model_load(ctx, "spec/none.dlr"), images));
    expect_failure(ctx, DLR_ERROR_FILE, "cannot read spec/none.dlr: No such file");
    assert_null(dlr_model_load(ctx, "spec"));
    expect_failure(ctx, DLR_ERROR_FILE, "not a file");
    assert_null(dlr_model_load(ctx, "README.md"));
    expect_failure(ctx, DLR_ERROR_FILE, "README.md is not an exported model");
    assert_int_equal(run(ctx, model, 2, outputs), DLR_OK);
    dlr_model_free(model);
    dlr_context_free(ctx);
    dlr_context_free(other);
}

static void tells_a_later_release_from_damage(void **state) {
    (void)state;
    dlr_context *ctx = new_context(NULL);
    content file = read_fixture();
    assert_int_equal(dlr_crc32(dlr_crc32(0, "1", 1), "23456789", 8), 0xCBF43926);
    ((char *)memmem(file.data, file.size, "softmax", 7))[0] = 'l';
    assert_null(dlr_model_from_data(ctx, file.data, file.size));
    expect_failure(ctx, DLR_ERROR_FILE, "checksum");
    mend_header(file.data, file.size);
    assert_null(dlr_model_from_data(ctx, file.data, file.size));
    expect_failure(ctx, DLR_ERROR_FILE, "uses the op 'loftmax', which dlrun");
    file.data[8] = 2;
    assert_null(dlr_model_from_data(ctx, file.data, file.size));
    expect_failure(ctx, DLR_ERROR_FILE, "has format version 2");
    dlr_context_free(ctx);
}

/* With its checksums mended, a changed graph may load, and must then run or fail cleanly. */
static void survives_cuts_and_changed_bytes(void **state) {
    (void)state;
    const content file = read_fixture();
    int loaded = 0;
    assert_true(fuzz_model(file.data, file.size));
    for (size_t at = 0; at < file.size; at += at < HEADER_BYTES ? 1 : 7) {
        content changed = file;
        changed.data[at] ^= (uint8_t)(1 << at / 8 % 8);
        assert_false(fuzz_model(file.data, at) || fuzz_model(changed.data, file.size));
        mend_header(changed.data, file.size);
        loaded += fuzz_model(changed.data, file.size);
    }
    assert_true(loaded > 100);
}

/* A model that loaded must work again once its error is cleared. */
static double load_and_run(const void *file) {
    dlr_context *ctx = new_hosted_context();
    if (!ctx) return NAN;
    dlr_tensor *outputs[2];
    dlr_model *model = dlr_model_load(ctx, file);
    assert_true((run(ctx, model, 2, outputs) == DLR_OK) == (outputs[0] != NULL));
    double best = dlr_item(ctx, dlr_select(ctx, outputs[1], 0, 1));
    assert_int_equal(dlr_error_status(ctx), isnan(best) ? DLR_ERROR_MEMORY : DLR_OK);
    dlr_clear_error(ctx);
    if (model && isnan(best)) assert_int_equal(run(ctx, model, 2, outputs), DLR_OK);
    dlr_model_free(model);
    dlr_context_free(ctx);
    return best;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_true(refuse_each(&by_host, load_and_run, path) > 20);
    if (COUNTING_LIBC) refuse_each(&by_libc, load_and_run, path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_at_any_batch_size_as_a_cached_plan), cmocka_unit_test(refuses_wrong_calls),
        cmocka_unit_test(tells_a_later_release_from_damage), cmocka_unit_test(survives_cuts_and_changed_bytes),
        cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
