/* The fast indexing routines against the reference ones on seeded shapes, and every op on seeded bad arguments. */
#include "dlrun/dlrun.h"
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static uint64_t lehmer;

static int64_t below(int64_t bound) {
    lehmer = lehmer * 48271 % 2147483647;
    return (int64_t)(lehmer % (uint64_t)bound);
}

static dlr_context *context_for(const char *isa) {
    dlr_context *ctx = dlr_context_new(&(dlr_context_options){sizeof(dlr_context_options), 3, isa, 64 << 20});
    assert_null(dlr_error(ctx));
    return ctx;
}

/* Whole numbers in [0, high), in a seeded memory order, perhaps with gaps. */
static dlr_tensor *seeded(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape, int ndim, int64_t high) {
    if (ndim == 0) return dlr_random_(ctx, dlr_empty(ctx, dtype, NULL, 0), 0, high);
    int64_t stored[DLR_MAX_DIMS], first = below(ndim), second = below(ndim), step = 1 + below(2);
    memcpy(stored, shape, (size_t)ndim * sizeof *shape);
    stored[first] = shape[second];
    stored[second] = shape[first];
    stored[second] *= step;
    dlr_tensor *x = dlr_slice(ctx, dlr_empty(ctx, dtype, stored, ndim), second, 0, INT64_MAX, step);
    return dlr_random_(ctx, dlr_transpose(ctx, x, first, second), 0, high);
}

enum { MOST_ELEMENTS = 60000 };

static size_t run_seeded_case(dlr_context *ctx, int seed, int32_t *values) {
    static const dlr_dtype types[] = {DLR_FLOAT32, DLR_INT64, DLR_UINT8, DLR_FLOAT16};
    lehmer = 1000003 * (uint64_t)(seed + 1);
    dlr_manual_seed(ctx, (uint64_t)seed);
    dlr_scope_begin(ctx);
    int ndim = 1 + (int)below(4);
    int64_t dim = below(ndim), shape[4], listed[4];
    for (int d = 0; d < ndim; d++) listed[d] = shape[d] = 1 + below(ndim == 2 && seed % 5 == 0 ? 240 : 7);
    listed[dim] = 1 + below(ndim == 2 ? 200 : 9);
    dlr_dtype dtype = types[below(4)], index_type = below(2) ? DLR_INT64 : DLR_INT32;
    dlr_tensor *x = seeded(ctx, dtype, shape, ndim, 9), *source = seeded(ctx, dtype, listed, ndim, 9), *y;
    dlr_tensor *index = seeded(ctx, index_type, listed, ndim, shape[dim]);
    dlr_tensor *rows = seeded(ctx, index_type, &listed[dim], 1, shape[dim]);
    switch (seed % 6) {
    case 0: y = dlr_gather(ctx, x, dim, index); break;
    case 1: y = dlr_index_select(ctx, x, dim, rows); break;
    case 2: y = dlr_scatter_(ctx, x, dim, index, source); break;
    case 3: y = dlr_scatter_add_(ctx, x, dim, index, source); break;
    case 4: y = dlr_index_copy_(ctx, x, dim, rows, source); break;
    default: y = dlr_index_add_(ctx, x, dim, rows, source); break;
    }
    assert_int_equal(dlr_read(ctx, y, DLR_INT32, values, MOST_ELEMENTS * sizeof *values), DLR_OK);
    size_t bytes = (size_t)dlr_numel(y) * sizeof *values;
    dlr_scope_end(ctx);
    return bytes;
}

static void fast_routines_match_the_reference(void **state) {
    (void)state;
    static int32_t expected[MOST_ELEMENTS], actual[MOST_ELEMENTS];
    dlr_context *reference = context_for("reference"), *fast = context_for(NULL);
    for (int seed = 0; seed < 1200; seed++) {
        size_t bytes = run_seeded_case(reference, seed, expected);
        assert_int_equal(run_seeded_case(fast, seed, actual), bytes);
        assert_memory_equal(actual, expected, bytes);
    }
    dlr_context_free(reference);
    dlr_context_free(fast);
}

/* Any bits at all, NaN among them; few values; a rising or a falling line; or sizes that halve, so that each level of
 * a radix sort splits off few of them. */
static dlr_tensor *values_to_sort(dlr_context *ctx, dlr_dtype dtype, const int64_t *shape) {
    static const double few[] = {0.0, -0.0, 1, -1, NAN, -NAN, INFINITY, -INFINITY, 1e-42};
    static double values[MOST_ELEMENTS];
    int64_t kind = below(dtype == DLR_BOOL ? 4 : 6), count = shape[0] * shape[1] * shape[2], kinds = 1 + below(9);
    for (int64_t i = 0; i < count; i++) {
        values[i] = kind == 0   ? few[below(kinds)]
                    : kind == 1 ? (double)i
                    : kind == 2 ? (double)-i
                                : ldexp(1, (int)below(63)) + (double)below(3);
        if (kind < 4) continue;
        uint64_t bits = (uint64_t)below(1 << 22) << 42 ^ (uint64_t)below(1 << 21) << 21 ^ (uint64_t)below(1 << 21);
        memcpy(&values[i], &bits, sizeof bits);
    }
    dlr_tensor *x = dlr_from_data(ctx, kind < 4 ? DLR_FLOAT64 : dtype, shape, 3, values);
    return dlr_copy_(ctx, seeded(ctx, dtype, shape, 3, 2), x);
}

static size_t run_seeded_order(dlr_context *ctx, int seed, int32_t *positions) {
    lehmer = 1000003 * (uint64_t)(seed + 1);
    dlr_manual_seed(ctx, (uint64_t)seed);
    dlr_scope_begin(ctx);
    int64_t shape[] = {1 + below(3), 1 + below(3), 1 + below(3)}, dim = below(3);
    int64_t size = shape[dim] = 1 + below(seed % 11 == 0 ? 5000 : seed % 2 ? 600 : 70);
    int64_t count = 1 + below(below(2) ? size : 1 + size / 20);
    dlr_tensor *x = values_to_sort(ctx, (dlr_dtype)below(below(2) ? 2 : DLR_DTYPE_COUNT), shape), *y = NULL;
    switch (seed % 7) {
    case 0:
    case 1: y = dlr_argsort(ctx, x, dim, below(2)); break;
    case 2:
    case 3: dlr_topk(ctx, x, count, dim, below(2), &y); break;
    case 4: dlr_median(ctx, x, dim, false, &y); break;
    case 5: y = dlr_select(ctx, dlr_nonzero(ctx, x), 1, dim); break;
    default:
        x = dlr_uniform_(ctx, dlr_empty(ctx, DLR_FLOAT64, (int64_t[]){3, size}, 2), 0.1, 1);
        y = below(2) ? dlr_randperm(ctx, size) : dlr_multinomial(ctx, x, count, false);
    }
    assert_int_equal(dlr_read(ctx, y, DLR_INT32, positions, MOST_ELEMENTS * sizeof *positions), DLR_OK);
    size_t bytes = (size_t)dlr_numel(y) * sizeof *positions;
    dlr_scope_end(ctx);
    return bytes;
}

/* The reference always sorts whole lines, by merging. */
static void every_path_finds_the_order_of_the_reference(void **state) {
    (void)state;
    static const char *const paths[] = {"portable", "avx2", "avx512"};
    static int32_t expected[MOST_ELEMENTS], actual[MOST_ELEMENTS];
    dlr_context *reference = context_for("reference"), *fast[3];
    for (int k = 0; k < 3; k++) fast[k] = dlr_isa_available(paths[k]) ? context_for(paths[k]) : NULL;
    for (int seed = 0; seed < 700; seed++) {
        size_t bytes = run_seeded_order(reference, seed, expected);
        for (int k = 0; k < 3; k++) {
            if (!fast[k]) continue;
            assert_int_equal(run_seeded_order(fast[k], seed, actual), bytes);
            if (memcmp(actual, expected, bytes) != 0) fail_msg("seed %d on %s", seed, paths[k]);
        }
    }
    dlr_context_free(reference);
    for (int k = 0; k < 3; k++) dlr_context_free(fast[k]);
}

static int64_t odd_integer(void) {
    static const int64_t odd[] = {INT64_MIN, INT64_MAX, INT64_C(1) << 40, -(INT64_C(1) << 53), INT64_C(1) << 62, 9};
    return below(8) == 0 ? odd[below(6)] : below(5) - 2;
}

static double odd_real(void) {
    static const double odd[] = {NAN, INFINITY, -INFINITY, 1e300, 1e-300, 0.5};
    return below(4) == 0 ? odd[below(6)] : (double)odd_integer();
}

static dlr_tensor *odd_tensor(dlr_context *ctx, dlr_dtype usual) {
    if (below(40) == 0) return NULL;
    if (below(10) == 0) return dlr_number(ctx, odd_real());
    int64_t shape[DLR_MAX_DIMS];
    int ndim = below(30) == 0 ? DLR_MAX_DIMS : (int)below(3);
    for (int d = 0; d < ndim; d++) shape[d] = below(2) ? 2 : below(4);
    dlr_tensor *x = seeded(ctx, below(5) == 0 ? (dlr_dtype)below(DLR_DTYPE_COUNT) : usual, shape, ndim, 2);
    if (dlr_dtype_of(x) == DLR_FLOAT32 && below(2)) dlr_set_requires_grad(ctx, x = dlr_detach(ctx, x), true);
    return dlr_requires_grad(x) && below(2) ? dlr_clone(ctx, x) : x;
}

enum { OPS = 32 };

static dlr_tensor *call_with_odd_arguments(dlr_context *ctx, int op) {
    dlr_tensor *x = odd_tensor(ctx, DLR_FLOAT32), *other = below(9) ? odd_tensor(ctx, DLR_FLOAT32) : x, *positions;
    dlr_tensor *index = odd_tensor(ctx, DLR_INT64), *mask = odd_tensor(ctx, DLR_BOOL);
    int64_t a = odd_integer(), b = odd_integer(), numbers[4];
    for (int k = 0; k < 4; k++) numbers[k] = odd_integer();
    const int64_t *list = below(20) ? numbers : NULL;
    int count = (int)below(6) - 1;
    double first = odd_real(), second = odd_real(), third = odd_real();
    dlr_dtype dtype = (dlr_dtype)below(DLR_DTYPE_COUNT + 1);
    switch (op) {
    case 0: return dlr_arange(ctx, dtype, first, second, third);
    case 1: return dlr_linspace(ctx, dtype, first, second, a);
    case 2: return dlr_eye(ctx, dtype, a, b);
    case 3: return dlr_cat(ctx, (dlr_tensor *[]){x, other, x, index}, count, a);
    case 4: return dlr_stack(ctx, (dlr_tensor *[]){x, other, x, index}, count, a);
    case 5: return dlr_pad(ctx, x, list, count, (dlr_pad_mode)below(5), b ? 0 : first);
    case 6: return dlr_flip(ctx, x, list, count);
    case 7: return dlr_roll(ctx, x, list, a ? numbers : NULL, count);
    case 8: return dlr_repeat(ctx, x, list, count);
    case 9: return dlr_repeat_interleave(ctx, x, index, a);
    case 10: return dlr_triu(ctx, dlr_tril(ctx, x, a), b);
    case 11: return dlr_index_select(ctx, x, a, index);
    case 12: return dlr_index_add_(ctx, x, a, index, other);
    case 13: return dlr_index_copy(ctx, x, a, index, other);
    case 14: return dlr_index_fill_(ctx, x, a, index, other);
    case 15: return dlr_gather(ctx, x, a, index);
    case 16: return dlr_scatter_(ctx, x, a, index, other);
    case 17: return dlr_scatter_add(ctx, x, a, index, other);
    case 18: return dlr_take(ctx, x, index);
    case 19: return dlr_masked_fill_(ctx, x, mask, other);
    case 20: return dlr_masked_select(ctx, x, mask);
    case 21: return dlr_masked_scatter_(ctx, x, mask, other);
    case 22: return dlr_nonzero(ctx, x);
    case 23: return dlr_topk(ctx, dlr_sort(ctx, x, a, true, NULL), b, a, false, &positions);
    case 24: return b > 0 ? dlr_median_all(ctx, x) : dlr_median(ctx, x, a, b == 0, &positions);
    case 25: return dlr_cumsum(ctx, x, a);
    case 26: return a > 0 ? dlr_uniform_(ctx, x, first, second) : dlr_normal_(ctx, x, first, second);
    case 27: return a > 0 ? dlr_bernoulli_(ctx, x, first) : dlr_bernoulli(ctx, x);
    case 28: return dlr_random_(ctx, x, a, b);
    case 29: return dlr_randperm(ctx, a);
    case 30: return dlr_normal(ctx, x, other);
    default: return dlr_multinomial(ctx, x, a, b > 0);
    }
}

/* Under the sanitizers this also finds any access out of bounds and any overflow. */
static void a_call_gives_a_result_or_an_error(void **state) {
    (void)state;
    dlr_context *ctx = context_for(NULL);
    int successes[OPS] = {0};
    lehmer = 1;
    for (int round = 0; round < 1500 * OPS; round++) {
        dlr_scope_begin(ctx);
        dlr_tensor *y = call_with_odd_arguments(ctx, round % OPS);
        if ((y == NULL) != (dlr_error(ctx) != NULL)) fail_msg("round %d: %s", round, y ? dlr_error(ctx) : "no error");
        successes[round % OPS] += y != NULL;
        if (y && dlr_requires_grad(y) && dlr_backward(ctx, dlr_sum(ctx, y, NULL, 0, false), NULL, false) != DLR_OK)
            fail_msg("round %d: %s", round, dlr_error(ctx));
        dlr_clear_error(ctx);
        dlr_scope_end(ctx);
    }
    for (int op = 0; op < OPS; op++) assert_in_range(successes[op], 5, 1499);
    dlr_context_free(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(fast_routines_match_the_reference),
                                       cmocka_unit_test(every_path_finds_the_order_of_the_reference),
                                       cmocka_unit_test(a_call_gives_a_result_or_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
