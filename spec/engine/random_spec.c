/* The generator against published vectors, and every path, layout and thread count against the reference kernel. */
#include "dlrun/dlrun.h"
#include "philox.h"
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static dlr_context *context_for(const char *isa, int threads) {
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){sizeof(dlr_context_options), threads, isa});
    assert_null(dlr_error(ctx));
    return ctx;
}

/* From Random123's tests/kat_vectors: the counter, the key and the result. */
static void matches_the_known_answers(void **state) {
    (void)state;
    static const uint32_t answers[][10] = {
        {0, 0, 0, 0, 0, 0, 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8},
        {~0u, ~0u, ~0u, ~0u, ~0u, ~0u, 0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd},
        {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0, 0xd16cfe09, 0x94fdcceb, 0x5001e420,
         0x24126ea1}};
    for (int k = 0; k < 3; k++) {
        const uint32_t *row = answers[k];
        dlr_random_block block = dlr_philox((uint64_t)row[5] << 32 | row[4], (uint64_t)row[3] << 32 | row[2],
                                            (uint64_t)row[1] << 32 | row[0]);
        assert_memory_equal(block.word, row + 6, sizeof block.word);
    }
}

static void a_fill_is_the_stream_of_its_seed_and_draw(void **state) {
    (void)state;
    dlr_context *ctx = context_for(NULL, 1);
    float values[4];
    dlr_manual_seed(ctx, 0);
    dlr_read(ctx, dlr_uniform_(ctx, dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){4}, 1), 0, 0x1p24), DLR_FLOAT32, values,
             sizeof values);
    assert_memory_equal(values, ((float[]){0x6627e8, 0xe169c5, 0xbc57ac, 0x9b00db}), sizeof values);
    dlr_context_free(ctx);
}

enum { COUNT = 3 * 19 * 15 * 21, FILLS = 5, LAYOUTS = 5 }; /* odd, and several tasks long */

static dlr_tensor *channels_last(dlr_context *ctx, int64_t images, int64_t channels, int64_t pixels) {
    return dlr_transpose(ctx, dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){images, pixels, channels}, 3), 1, 2);
}

static void draw(dlr_context *ctx, int fill, int layout, float *values) {
    dlr_scope_begin(ctx);
    dlr_tensor *x = dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){3, 19, 15, 21}, 4);
    if (layout == 1) x = dlr_slice(ctx, dlr_empty(ctx, DLR_FLOAT32, (int64_t[]){3, 19, 15, 45}, 4), 3, 2, 44, 2);
    if (layout == 2) x = channels_last(ctx, 3, 19, 315);
    if (layout == 3) x = channels_last(ctx, 3, 285, 21);
    if (layout == 4) x = channels_last(ctx, 19, 3, 315);
    dlr_set_random_state(ctx, 0x123456789abcdef, 0xfedcba9876543210);
    if (fill == 0) dlr_normal_(ctx, x, 1, 2);
    if (fill == 1) dlr_uniform_(ctx, x, -0.3, 1.7);
    if (fill >= 2) dlr_bernoulli_(ctx, x, (double[]){0.3, 0.5, 0.999}[fill - 2]);
    assert_int_equal(dlr_read(ctx, x, DLR_FLOAT32, values, COUNT * sizeof(float)), DLR_OK);
    dlr_scope_end(ctx);
}

static void values_depend_only_on_position(void **state) {
    (void)state;
    static float expected[COUNT], actual[COUNT];
    static const char *const paths[] = {"portable", "avx2", "avx512"};
    dlr_context *reference = context_for("reference", 1);
    for (int fill = 0; fill < FILLS; fill++) {
        draw(reference, fill, 0, expected);
        for (int k = 0; k < 3 * LAYOUTS; k++) {
            if (!dlr_isa_available(paths[k / LAYOUTS])) continue;
            dlr_context *ctx = context_for(paths[k / LAYOUTS], 1 + k % 2 * 2);
            draw(ctx, fill, k % LAYOUTS, actual);
            for (int i = 0; i < COUNT; i++) assert_true(fabsf(actual[i] - expected[i]) <= (fill == 0 ? 4e-6f : 0));
            dlr_context_free(ctx);
        }
    }
    dlr_context_free(reference);
}

static void uniform_float64_has_the_same_bits_on_every_path(void **state) {
    (void)state;
    static double values[2][COUNT];
    static const char *const paths[] = {"reference", "portable", "avx2", "avx512"};
    for (int k = 0; k < 4; k++) {
        if (!dlr_isa_available(paths[k])) continue;
        dlr_context *ctx = context_for(paths[k], 1 + k % 2 * 2);
        dlr_tensor *x = dlr_uniform_(ctx, dlr_empty(ctx, DLR_FLOAT64, (int64_t[]){COUNT}, 1), -0.3, 1.4);
        assert_int_equal(dlr_read(ctx, x, DLR_FLOAT64, values[k > 0], sizeof *values), DLR_OK);
        if (k > 0) assert_memory_equal(values[1], values[0], sizeof *values);
        dlr_context_free(ctx);
    }
}

static void a_call_without_memory_takes_no_draw(void **state) {
    (void)state;
    /* There is room for the keys, but not for sorting them. */
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){sizeof(dlr_context_options), 1, NULL, 1 << 20});
    uint64_t seed, draws;
    assert_null(dlr_randperm(ctx, 100000));
    assert_int_equal(dlr_error_status(ctx), DLR_ERROR_MEMORY);
    dlr_get_random_state(ctx, &seed, &draws);
    assert_int_equal(draws, 0);
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(matches_the_known_answers),
                                       cmocka_unit_test(a_fill_is_the_stream_of_its_seed_and_draw),
                                       cmocka_unit_test(values_depend_only_on_position),
                                       cmocka_unit_test(uniform_float64_has_the_same_bits_on_every_path),
                                       cmocka_unit_test(a_call_without_memory_takes_no_draw)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
