/* Scaled dot-product attention, composed of other ops. */
#include "ops/arranging.h"
#include "ops/products.h"
#include <math.h>

static const char name[] = "scaled_dot_product_attention";

enum { QUERY, KEY, VALUE, MASK, INPUTS };
enum { BLOCK_UNIT = 64, LEAST_BLOCKED = 2 * BLOCK_UNIT, MOST_BLOCKS = 8 }; /* of causal queries */

static int64_t size_from_end(const dlr_tensor *x, int place) {
    return place <= x->ndim ? x->shape[x->ndim - place] : 1;
}

/* Checks the three inputs against each other, and sets the last entries of `scores` to the shape of the scores. */
static bool check_inputs(dlr_context *ctx, dlr_tensor *const in[INPUTS], bool grouped, int64_t scores[DLR_MAX_DIMS]) {
    const char *expected = NULL;
    int least = grouped ? 3 : 2;
    if (in[QUERY]->ndim < least || in[KEY]->ndim < least || in[VALUE]->ndim < least)
        expected = grouped ? "[..., heads, length, features] for each" : "[..., length, features] for each";
    else if (size_from_end(in[QUERY], 1) != size_from_end(in[KEY], 1))
        expected = "as many features in query as in key";
    else if (size_from_end(in[KEY], 2) != size_from_end(in[VALUE], 2))
        expected = "as many keys as values";
    scores[DLR_MAX_DIMS - 1] = size_from_end(in[KEY], 2);
    scores[DLR_MAX_DIMS - 2] = size_from_end(in[QUERY], 2);
    for (int place = 3; !expected && place <= DLR_MAX_DIMS; place++) {
        int64_t size = size_from_end(in[QUERY], place);
        for (int k = KEY; k <= VALUE; k++) {
            int64_t other = size_from_end(in[k], place);
            if (grouped && place == 3) {
                if (other != size && (other == 0 || size % other != 0))
                    expected = "the query's heads to be a multiple of the others'";
            } else if (size == 1) {
                size = other;
            } else if (other != 1 && other != size) {
                expected = place == 3 ? "leading dimensions that broadcast, or enable_gqa for fewer heads of keys"
                                      : "leading dimensions that broadcast";
            }
        }
        scores[DLR_MAX_DIMS - place] = size;
    }
    if (expected)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s, got query %s, key %s and value %s", name, expected,
                 dlr_shape_text(in[QUERY]).text, dlr_shape_text(in[KEY]).text, dlr_shape_text(in[VALUE]).text);
    return dlr_check_float(ctx, name, "query", in[QUERY]) &&
           dlr_check_same_type(ctx, name, in[QUERY], "key", in[KEY]) &&
           dlr_check_same_type(ctx, name, in[QUERY], "value", in[VALUE]);
}

static bool check_mask(dlr_context *ctx, const dlr_tensor *mask, const int64_t *scores, int ndim) {
    bool fits = mask->ndim <= ndim;
    for (int place = 1; fits && place <= mask->ndim; place++)
        fits = size_from_end(mask, place) == 1 || size_from_end(mask, place) == scores[ndim - place];
    if (!fits)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a mask that broadcasts to the scores' shape %s, got %s", name,
                 dlr_sizes_text(scores, ndim).text, dlr_shape_text(mask).text);
    else if (mask->dtype != DLR_BOOL && !dlr_is_float(mask->dtype))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a bool or floating-point mask, got %s", name,
                 dlr_dtype_name(mask->dtype));
    return !dlr_failed(ctx);
}

/* Repeats each head of `x`, until there are `heads`. */
static dlr_tensor *with_heads(dlr_context *ctx, dlr_tensor *x, int64_t heads) {
    if (!x || size_from_end(x, 3) == heads) return x;
    int64_t repeats = heads / size_from_end(x, 3);
    return dlr_repeat_interleave(ctx, x, dlr_number(ctx, (double)repeats), -3);
}

/* What to add to `scores`: the mask, with -inf for every key that a query must not see. `first` is the position of the
 * first query if attention is causal, and else -1. */
static dlr_tensor *score_bias(dlr_context *ctx, const dlr_tensor *scores, dlr_tensor *mask, int64_t first) {
    dlr_tensor *open = dlr_new_full(ctx, scores->dtype, NULL, 0, 0), *closed = dlr_number(ctx, -INFINITY), *bias = open;
    if (mask) bias = mask->dtype == DLR_BOOL ? dlr_where(ctx, mask, open, closed) : dlr_cast(ctx, mask, scores->dtype);
    if (first < 0) return bias;
    dlr_tensor *query = dlr_unsqueeze(ctx, dlr_positions(ctx, name, first, size_from_end(scores, 2), 1), 1);
    return dlr_where(ctx, dlr_gt(ctx, dlr_positions(ctx, name, 0, size_from_end(scores, 1), 1), query), closed, bias);
}

/* Attention for scaled queries. `first` is as for score_bias(). */
static dlr_tensor *attend(dlr_context *ctx, dlr_tensor *const in[INPUTS], int64_t first, double dropout,
                          dlr_tensor **weights) {
    dlr_tensor *scores = dlr_full_precision(ctx, dlr_matmul(ctx, in[QUERY], dlr_transpose(ctx, in[KEY], -2, -1)));
    dlr_tensor *blind = NULL, *zero = dlr_number(ctx, 0);
    if (scores && (in[MASK] || first >= 0)) {
        dlr_tensor *bias = score_bias(ctx, scores, in[MASK], first);
        /* A query that sees no key would get NaN, in the gradient too. So it sees all, and its result is cleared. */
        if (in[MASK]) {
            blind = dlr_all(ctx, dlr_eq(ctx, bias, dlr_number(ctx, -INFINITY)), (int64_t[]){-1}, 1, true);
            bias = dlr_where(ctx, blind, zero, bias);
        }
        scores = dlr_add(ctx, scores, bias);
    }
    dlr_tensor *shares = dlr_dropout(ctx, dlr_softmax(ctx, scores, -1), dropout, true);
    if (weights) *weights = blind ? dlr_where(ctx, blind, zero, shares) : shares;
    dlr_tensor *y = dlr_matmul(ctx, shares, in[VALUE]);
    return blind ? dlr_where(ctx, blind, zero, y) : y;
}

/* A range of the dimension at `place` from the end, unless `mask` is NULL or broadcasts along it. */
static dlr_tensor *part_of_mask(dlr_context *ctx, dlr_tensor *mask, int place, int64_t start, int64_t stop) {
    return mask && size_from_end(mask, place) > 1 ? dlr_slice(ctx, mask, -place, start, stop, 1) : mask;
}

/* Causal attention for a block of queries at a time, each with only the keys up to its end. That leaves out nearly
 * half of the work and of the memory. */
static dlr_tensor *attend_in_blocks(dlr_context *ctx, dlr_tensor *const in[INPUTS], double dropout) {
    int64_t queries = size_from_end(in[QUERY], 2);
    int64_t rows = dlr_ceil_div(queries, (int64_t)MOST_BLOCKS * BLOCK_UNIT) * BLOCK_UNIT;
    dlr_tensor *results[MOST_BLOCKS];
    int count = 0;
    for (int64_t first = 0, stop = rows; first < queries; first += rows, stop += rows) {
        dlr_tensor *block[] = {dlr_slice(ctx, in[QUERY], -2, first, stop, 1), dlr_slice(ctx, in[KEY], -2, 0, stop, 1),
                               dlr_slice(ctx, in[VALUE], -2, 0, stop, 1),
                               part_of_mask(ctx, part_of_mask(ctx, in[MASK], 2, first, stop), 1, 0, stop)};
        results[count++] = attend(ctx, block, first, dropout, NULL);
    }
    return dlr_cat(ctx, results, count, -2);
}

dlr_tensor *dlr_scaled_dot_product_attention(dlr_context *ctx, dlr_tensor *query, dlr_tensor *key, dlr_tensor *value,
                                             dlr_tensor *mask, const dlr_attention_options *options,
                                             dlr_tensor **weights) {
    dlr_attention_options settings = {sizeof settings};
    dlr_tensor *in[] = {query, key, value, mask};
    int64_t shape[DLR_MAX_DIMS];
    if (!dlr_check_given(ctx, name, in, mask ? INPUTS : MASK) ||
        !dlr_check_options(ctx, name, &settings, sizeof settings, options) ||
        !check_inputs(ctx, in, settings.enable_gqa, shape))
        return NULL;
    int ndim = (int)dlr_max64(query->ndim, dlr_max64(key->ndim, value->ndim));
    if (mask && !check_mask(ctx, mask, shape + DLR_MAX_DIMS - ndim, ndim)) return NULL;
    if (!(settings.dropout >= 0 && settings.dropout <= 1))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected dropout from 0 to 1, got %g", name, settings.dropout);

    for (int k = QUERY; k <= VALUE; k++) {
        if (dlr_is_half_tensor(in[k]) && !dlr_autocast(ctx)) in[k] = dlr_cast(ctx, in[k], DLR_FLOAT32);
        if (settings.enable_gqa) in[k] = with_heads(ctx, in[k], size_from_end(query, 3));
    }
    in[QUERY] = dlr_scale(ctx, in[QUERY], settings.scale ? *settings.scale : 1 / sqrt((double)size_from_end(query, 1)));
    if (dlr_failed(ctx)) return NULL;

    uint64_t seed, draws;
    dlr_get_random_state(ctx, &seed, &draws);
    dlr_tensor *y = settings.is_causal && !weights && size_from_end(query, 2) >= LEAST_BLOCKED
                        ? attend_in_blocks(ctx, in, settings.dropout)
                        : attend(ctx, in, settings.is_causal ? 0 : -1, settings.dropout, weights);
    if (weights && y) *weights = dlr_cast(ctx, *weights, dlr_product_type(ctx, query));
    y = dlr_cast(ctx, y, dlr_product_type(ctx, query));
    if (!y) dlr_set_random_state(ctx, seed, draws); /* a repeat, once memory is free, must drop the same weights */
    return y;
}
