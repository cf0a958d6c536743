/* Einstein summation, as views, sums and matrix products of pairs of operands. */
#include "ops/products.h"
#include <math.h>
#include <string.h>

/* Labels below DLR_MAX_DIMS are the dimensions of the ellipsis, aligned at their end; then come A to Z, and a to z. */
enum { MOST_OPERANDS = 64, FIRST_LETTER = DLR_MAX_DIMS, LABELS = FIRST_LETTER + 52 };
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

typedef uint64_t label_set;

typedef struct labels {
    int count;
    int of[DLR_MAX_DIMS];
} labels;

typedef struct term {
    dlr_tensor *x;
    labels dims;
} term;

typedef struct problem {
    term terms[MOST_OPERANDS];
    int count;
    labels result;
    int64_t size[LABELS];
} problem;

static label_set only(int label) { return (label_set)1 << label; }

static label_set set_of(const labels *list) {
    label_set set = 0;
    for (int d = 0; d < list->count; d++) set |= only(list->of[d]);
    return set;
}

/* The first place of `label`, or -1. */
static int place_of(const labels *list, int label) {
    for (int d = 0; d < list->count; d++)
        if (list->of[d] == label) return d;
    return -1;
}

/* Appends those of `from` that are in `wanted`. */
static void append(labels *list, const labels *from, label_set wanted) {
    for (int d = 0; d < from->count; d++)
        if (wanted & only(from->of[d])) list->of[list->count++] = from->of[d];
}

static double elements_of(const problem *p, label_set set) {
    double count = 1;
    for (; set; set &= set - 1) count *= (double)p->size[__builtin_ctzll(set)];
    return count;
}

/* ---- Reading the equation ---- */

/* The subscripts of one operand, or of the result. */
typedef struct subscripts {
    labels letters;
    int ellipsis; /* how many letters precede it, or -1 */
} subscripts;

static bool fail_for_dims(dlr_context *ctx) {
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "einsum: a tensor would need more than %d dimensions", DLR_MAX_DIMS);
}

/* Reads up to a comma, an arrow or the end. */
static bool read_subscripts(dlr_context *ctx, const char **cursor, subscripts *found) {
    *found = (subscripts){.ellipsis = -1};
    const char *at = *cursor;
    for (; *at && *at != ',' && strncmp(at, "->", 2) != 0; at++) {
        const char *letter = strchr(letters, *at);
        if (letter) {
            if (found->letters.count == DLR_MAX_DIMS) return fail_for_dims(ctx);
            found->letters.of[found->letters.count++] = FIRST_LETTER + (int)(letter - letters);
        } else if (strncmp(at, "...", 3) == 0 && found->ellipsis < 0) {
            found->ellipsis = found->letters.count;
            at += 2;
        } else if (*at != ' ') {
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                            "einsum: expected letters and at most one '...' for each tensor, got '%.20s'", at);
        }
    }
    *cursor = at;
    return true;
}

/* The labels, with `spread` of them for the ellipsis. */
static labels with_ellipsis(const subscripts *written, int spread) {
    labels list = {0};
    for (int i = 0; i <= written->letters.count; i++) {
        for (int d = spread; i == written->ellipsis && d > 0; d--) list.of[list.count++] = FIRST_LETTER - d;
        if (i < written->letters.count) list.of[list.count++] = written->letters.of[i];
    }
    return list;
}

/* Labels operand `k`, and notes its sizes. */
static bool label_operand(dlr_context *ctx, problem *p, int k, const subscripts *written) {
    term *operand = &p->terms[k];
    const dlr_tensor *x = operand->x;
    int spread = x->ndim - written->letters.count;
    if (spread < 0 || (spread > 0 && written->ellipsis < 0))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "einsum: the equation has %d letters for operand %d, of shape %s",
                        written->letters.count, k, dlr_shape_text(x).text);
    operand->dims = with_ellipsis(written, spread);
    for (int d = 0; d < x->ndim; d++) {
        int label = operand->dims.of[d], first = place_of(&operand->dims, label);
        int64_t size = x->shape[d], known = first < d ? x->shape[first] : p->size[label];
        if (size != known && (first < d || (size != 1 && known != 1)))
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                            "einsum: '%.*s' has size %lld in operand %d, of shape %s, and size %lld before",
                            label < FIRST_LETTER ? 3 : 1, label < FIRST_LETTER ? "..." : letters + label - FIRST_LETTER,
                            (long long)size, k, dlr_shape_text(x).text, (long long)known);
        if (size != 1) p->size[label] = size;
    }
    return true;
}

/* `at` is the rest of the equation, after the operands. */
static bool label_result(dlr_context *ctx, problem *p, const char *at) {
    label_set seen = 0, again = 0;
    for (int k = 0; k < p->count; k++)
        for (int d = 0; d < p->terms[k].dims.count; d++) {
            again |= seen & only(p->terms[k].dims.of[d]);
            seen |= only(p->terms[k].dims.of[d]);
        }
    subscripts written = {0};
    if (*at) {
        at += 2;
        if (!read_subscripts(ctx, &at, &written)) return false;
        if (*at) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "einsum: expected the equation to end before '%.20s'", at);
    } else {
        for (int label = FIRST_LETTER; label < LABELS; label++) {
            if (!(seen & ~again & only(label))) continue;
            if (written.letters.count == DLR_MAX_DIMS) return fail_for_dims(ctx);
            written.letters.of[written.letters.count++] = label;
        }
    }
    for (int d = 0; d < written.letters.count; d++) {
        int label = written.letters.of[d];
        if (!(seen & only(label)) || place_of(&written.letters, label) < d)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "einsum: the result's '%c' %s", letters[label - FIRST_LETTER],
                            seen & only(label) ? "is repeated" : "is in no operand");
    }
    int spread = written.ellipsis < 0 ? 0 : __builtin_popcountll(seen & (only(FIRST_LETTER) - 1));
    if (spread + written.letters.count > DLR_MAX_DIMS) return fail_for_dims(ctx);
    p->result = with_ellipsis(&written, spread);
    return true;
}

static bool read_equation(dlr_context *ctx, problem *p, const char *at) {
    for (int label = 0; label < LABELS; label++) p->size[label] = 1;
    for (int k = 0; k < p->count; k++) {
        subscripts written;
        if (!read_subscripts(ctx, &at, &written)) return false;
        if ((*at == ',') != (k + 1 < p->count))
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "einsum: the equation has %s operands than the %d given",
                            *at == ',' ? "more" : "fewer", p->count);
        if (!label_operand(ctx, p, k, &written)) return false;
        at += *at == ',';
    }
    return label_result(ctx, p, at);
}

/* ---- Computing ---- */

/* `t` with the dimensions `order`, which lists all of its labels; the others get size 1. */
static dlr_tensor *arranged(dlr_context *ctx, const term *t, const labels *order) {
    int64_t places[DLR_MAX_DIMS];
    int count = 0;
    for (int d = 0; d < order->count; d++)
        if (place_of(&t->dims, order->of[d]) >= 0) places[count++] = place_of(&t->dims, order->of[d]);
    dlr_tensor *x = dlr_permute(ctx, t->x, places, count);
    for (int d = 0; d < order->count; d++)
        if (place_of(&t->dims, order->of[d]) < 0) x = dlr_unsqueeze(ctx, x, d);
    return x;
}

/* Replaces the dimensions `first` and `second`, which have one label, by their diagonal, which comes last. */
static void take_diagonal(dlr_context *ctx, term *t, int first, int second) {
    int64_t places[DLR_MAX_DIMS], side = t->x->shape[first];
    labels rest = {0};
    for (int d = 0; d < t->dims.count; d++) {
        if (d == first || d == second) continue;
        places[rest.count] = d;
        rest.of[rest.count++] = t->dims.of[d];
    }
    places[rest.count] = first;
    places[rest.count + 1] = second;
    rest.of[rest.count++] = t->dims.of[first];
    dlr_tensor *squares = dlr_flatten(ctx, dlr_permute(ctx, t->x, places, t->dims.count), -2, -1);
    *t = (term){dlr_slice(ctx, squares, -1, 0, INT64_MAX, side + 1), rest};
}

/* Leaves each label once, and none along which `t` only broadcasts. */
static void simplify(dlr_context *ctx, const problem *p, term *t) {
    for (int d = 0; t->x && d < t->dims.count; d++) {
        int first = place_of(&t->dims, t->dims.of[d]);
        if (first == d) continue;
        take_diagonal(ctx, t, first, d);
        d = 0;
    }
    labels rest = {0};
    for (int d = 0; t->x && d < t->dims.count; d++) {
        if (t->x->shape[rest.count] == p->size[t->dims.of[d]])
            rest.of[rest.count++] = t->dims.of[d];
        else
            t->x = dlr_squeeze(ctx, t->x, (int64_t[]){rest.count}, 1);
    }
    t->dims = rest;
}

/* The labels of the result, and of all terms but `i` and `j`. */
static label_set needed_elsewhere(const problem *p, int i, int j) {
    label_set needed = set_of(&p->result);
    for (int k = 0; k < p->count; k++)
        if (k != i && k != j) needed |= set_of(&p->terms[k].dims);
    return needed;
}

static void sum_own_labels(dlr_context *ctx, problem *p, int k) {
    term *t = &p->terms[k];
    label_set needed = needed_elsewhere(p, k, k);
    int64_t places[DLR_MAX_DIMS];
    int count = 0;
    for (int d = 0; d < t->dims.count; d++)
        if (!(needed & only(t->dims.of[d]))) places[count++] = d;
    if (count == 0 || !t->x) return;
    dlr_tensor *sums = dlr_sum(ctx, t->x, places, count, false);
    term summed = {p->count > 1 ? dlr_cast(ctx, sums, t->x->dtype) : sums};
    append(&summed.dims, &t->dims, needed);
    *t = summed;
}

/* `t` as a batch of matrices. Batch dimensions are merged only as far as they must be, since merging may copy. */
static dlr_tensor *as_matrices(dlr_context *ctx, const problem *p, const term *t, const labels *const groups[3]) {
    labels order = {0};
    int64_t shape[DLR_MAX_DIMS] = {1, 1, 1, 1, 1, 1, 1, 1};
    int batch = (int)dlr_min64(groups[0]->count, DLR_MAX_DIMS - 2);
    for (int g = 0; g < 3; g++) {
        append(&order, groups[g], ~(label_set)0);
        for (int d = 0; d < groups[g]->count; d++)
            shape[g == 0 ? dlr_min64(d, batch - 1) : batch + g - 1] *= p->size[groups[g]->of[d]];
    }
    return dlr_reshape(ctx, arranged(ctx, t, &order), shape, batch + 2);
}

static term contract(dlr_context *ctx, const problem *p, const term *a, const term *b, label_set needed) {
    label_set in_a = set_of(&a->dims), in_b = set_of(&b->dims);
    labels batch = {0}, rows = {0}, summed = {0}, columns = {0};
    append(&batch, &a->dims, in_b & needed);
    append(&rows, &a->dims, ~in_b);
    append(&summed, &a->dims, in_b & ~needed);
    append(&columns, &b->dims, ~in_a);
    term product = {.dims = batch};
    append(&product.dims, &rows, needed);
    append(&product.dims, &columns, needed);
    if (summed.count == 0) {
        product.x = dlr_mul(ctx, arranged(ctx, a, &product.dims), arranged(ctx, b, &product.dims));
    } else if (dlr_check_same_type(ctx, "einsum", a->x, "every operand", b->x)) {
        dlr_tensor *left = as_matrices(ctx, p, a, (const labels *[]){&batch, &rows, &summed});
        dlr_tensor *right = as_matrices(ctx, p, b, (const labels *[]){&batch, &summed, &columns});
        int64_t shape[DLR_MAX_DIMS];
        for (int d = 0; d < product.dims.count; d++) shape[d] = p->size[product.dims.of[d]];
        product.x = dlr_view_as_shape(ctx, dlr_matmul(ctx, left, right), shape, product.dims.count);
    }
    return product;
}

/* Replaces two terms by their product: those whose product frees the most elements, or adds the fewest. */
static void contract_best_pair(dlr_context *ctx, problem *p) {
    label_set sets[MOST_OPERANDS], once = set_of(&p->result), twice = 0, thrice = 0;
    for (int k = 0; k < p->count; k++) {
        sets[k] = set_of(&p->terms[k].dims);
        thrice |= twice & sets[k];
        twice |= once & sets[k];
        once |= sets[k];
    }
    int first = -1, second = -1;
    double least = INFINITY;
    for (int i = 0; i < p->count; i++)
        for (int j = i + 1; j < p->count; j++) {
            label_set kept = (sets[i] ^ sets[j]) | (sets[i] & thrice);
            double growth = elements_of(p, kept) - elements_of(p, sets[i]) - elements_of(p, sets[j]);
            if (__builtin_popcountll(kept) > DLR_MAX_DIMS || growth >= least) continue;
            least = growth;
            first = i;
            second = j;
        }
    if (first < 0) {
        fail_for_dims(ctx);
        return;
    }
    p->terms[first] = contract(ctx, p, &p->terms[first], &p->terms[second], needed_elsewhere(p, first, second));
    p->terms[second] = p->terms[--p->count];
}

dlr_tensor *dlr_einsum(dlr_context *ctx, const char *equation, dlr_tensor *const *operands, int count) {
    if (dlr_failed(ctx)) return NULL;
    if (!equation || !operands || count < 1 || count > MOST_OPERANDS)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "einsum: expected an equation and 1 to %d operands, got %d",
                        MOST_OPERANDS, count);
    if (!dlr_check_given(ctx, "einsum", operands, count)) return NULL;
    problem p = {.count = count};
    for (int k = 0; k < count; k++) p.terms[k].x = operands[k];
    if (!read_equation(ctx, &p, equation)) return NULL;
    for (int k = 0; k < count; k++) simplify(ctx, &p, &p.terms[k]);
    for (int k = 0; k < count; k++) sum_own_labels(ctx, &p, k);
    while (p.count > 1 && !dlr_failed(ctx)) contract_best_pair(ctx, &p);
    return dlr_failed(ctx) ? NULL : arranged(ctx, &p.terms[0], &p.result);
}
