/* Scaled dot-product attention, composed of other ops. */
#include "ops/arranging.h"
#include "ops/products.h"
#include <math.h>

static const char name[] = "scaled_dot_product_attention";

static int64_t size_from_end(const dlr_tensor *x, int place) {
    return place <= x->ndim ? x->shape[x->ndim - place] : 1;
}

/* Checks the three inputs against each other, and sets the last entries of `scores` to the shape of the scores. */
static bool check_inputs(dlr_context *ctx, dlr_tensor *const in[3], bool grouped, int64_t scores[DLR_MAX_DIMS]) {
    const char *expected = NULL;
    int least = grouped ? 3 : 2;
    if (in[0]->ndim < least || in[1]->ndim < least || in[2]->ndim < least)
        expected = grouped ? "[..., heads, length, features] for each" : "[..., length, features] for each";
    else if (size_from_end(in[0], 1) != size_from_end(in[1], 1))
        expected = "as many features in query as in key";
    else if (size_from_end(in[1], 2) != size_from_end(in[2], 2))
        expected = "as many keys as values";
    scores[DLR_MAX_DIMS - 1] = size_from_end(in[1], 2);
    scores[DLR_MAX_DIMS - 2] = size_from_end(in[0], 2);
    for (int place = 3; !expected && place <= DLR_MAX_DIMS; place++) {
        int64_t size = size_from_end(in[0], place);
        for (int k = 1; k < 3; k++) {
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
                 dlr_shape_text(in[0]).text, dlr_shape_text(in[1]).text, dlr_shape_text(in[2]).text);
    return dlr_check_float(ctx, name, "query", in[0]) && dlr_check_same_type(ctx, name, in[0], "key", in[1]) &&
           dlr_check_same_type(ctx, name, in[0], "value", in[2]);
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

/* What to add to `scores`: the mask, with -inf for every key that a query must not see. */
static dlr_tensor *score_bias(dlr_context *ctx, const dlr_tensor *scores, dlr_tensor *mask, bool causal) {
    dlr_tensor *open = dlr_new_full(ctx, scores->dtype, NULL, 0, 0), *closed = dlr_number(ctx, -INFINITY), *bias = open;
    if (mask) bias = mask->dtype == DLR_BOOL ? dlr_where(ctx, mask, open, closed) : dlr_cast(ctx, mask, scores->dtype);
    if (!causal) return bias;
    dlr_tensor *query = dlr_unsqueeze(ctx, dlr_positions(ctx, name, 0, size_from_end(scores, 2), 1), 1);
    return dlr_where(ctx, dlr_gt(ctx, dlr_positions(ctx, name, 0, size_from_end(scores, 1), 1), query), closed, bias);
}

dlr_tensor *dlr_scaled_dot_product_attention(dlr_context *ctx, dlr_tensor *query, dlr_tensor *key, dlr_tensor *value,
                                             dlr_tensor *mask, const dlr_attention_options *options,
                                             dlr_tensor **weights) {
    dlr_attention_options settings = {sizeof settings};
    dlr_tensor *in[] = {query, key, value, mask};
    int64_t shape[DLR_MAX_DIMS];
    if (!dlr_check_given(ctx, name, in, mask ? 4 : 3) ||
        !dlr_check_options(ctx, name, &settings, sizeof settings, options) ||
        !check_inputs(ctx, in, settings.enable_gqa, shape))
        return NULL;
    int ndim = (int)dlr_max64(query->ndim, dlr_max64(key->ndim, value->ndim));
    if (mask && !check_mask(ctx, mask, shape + DLR_MAX_DIMS - ndim, ndim)) return NULL;
    if (!(settings.dropout >= 0 && settings.dropout <= 1))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected dropout from 0 to 1, got %g", name, settings.dropout);

    for (int k = 0; k < 3; k++) {
        if (dlr_is_half_tensor(in[k])) in[k] = dlr_cast(ctx, in[k], DLR_FLOAT32); /* 16-bit scores would overflow */
        if (settings.enable_gqa) in[k] = with_heads(ctx, in[k], size_from_end(query, 3));
    }
    double scale = settings.scale ? *settings.scale : 1 / sqrt((double)size_from_end(query, 1));
    dlr_tensor *scores = dlr_matmul(ctx, dlr_scale(ctx, in[0], scale), dlr_transpose(ctx, in[1], -2, -1));
    if (!scores) return NULL;

    /* A query that sees no key would get NaN, in the gradient too. So it sees them all, and its result is cleared. */
    dlr_tensor *blind = NULL, *zero = dlr_number(ctx, 0);
    if (mask || settings.is_causal) {
        scores = dlr_full_precision(ctx, scores);
        dlr_tensor *bias = scores ? score_bias(ctx, scores, mask, settings.is_causal) : NULL;
        if (mask) {
            blind = dlr_all(ctx, dlr_eq(ctx, bias, dlr_number(ctx, -INFINITY)), (int64_t[]){-1}, 1, true);
            bias = dlr_where(ctx, blind, zero, bias);
        }
        scores = dlr_add(ctx, scores, bias);
    }

    uint64_t seed, draws;
    dlr_get_random_state(ctx, &seed, &draws);
    dlr_tensor *shares = dlr_dropout(ctx, dlr_softmax(ctx, scores, -1), settings.dropout, true);
    dlr_tensor *y = dlr_matmul(ctx, shares, in[2]);
    dlr_dtype dtype = dlr_product_type(ctx, query);
    if (weights) *weights = dlr_cast(ctx, blind ? dlr_where(ctx, blind, zero, shares) : shares, dtype);
    y = dlr_cast(ctx, blind ? dlr_where(ctx, blind, zero, y) : y, dtype);
    if (!y) dlr_set_random_state(ctx, seed, draws); /* a repeat, once memory is free, must drop the same weights */
    return y;
}
