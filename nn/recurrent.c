/* LSTM and GRU. The kernel runs one layer forwards through all steps. Stacking, the backward direction and unequal
 * lengths are arranged around it with ordinary ops, so that lengths are data and a planned step need not know them. */
#include "kernels/recurrence.h"
#include "labels.h"
#include "ops/arranging.h"
#include "ops/products.h"
#include "recurrent_tracked.h"
#include "self_check/parts.h"

enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, WEIGHTS };
enum { INPUT, PACKED, STATE }; /* the kernel's operands */

/* A sum that opens or shuts a gate exactly, whatever else is added to it. */
#define DECISIVE 1e15

typedef struct kind {
    bool lstm;
    dlr_op layer, lengths;
} kind;

static void layer_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    static const dlr_op op = {.name = "recurrent layer's gradient", .kernel = DLR_KERNEL_RECURRENT_GRAD};
    const dlr_call *saved = &node->saved;
    if (dlr_numel(dy) == 0) {
        for (int k = 0; k < node->count; k++) dx[k] = dlr_zeros_for_input(ctx, node, k);
        return;
    }
    if (dlr_grad_enabled(ctx)) {
        dlr_recurrent_tracked_grad(ctx, node, dy, dx);
        return;
    }
    for (int k = dlr_needs_grad(node, INPUT) ? INPUT : PACKED; k <= STATE; k++)
        dx[k] = dlr_new(ctx, op.name, dy->dtype, node->edge[k].shape, node->edge[k].ndim);
    dlr_call call = {.in = {saved->in[INPUT], saved->in[PACKED], saved->in[STATE], dlr_contiguous(ctx, dy),
                            saved->out[0], saved->out[1]},
                     .out = {dx[STATE], dx[PACKED], dx[INPUT]}};
    memcpy(call.attr, saved->attr, sizeof call.attr);
    dlr_apply(ctx, &op, &call);
}

#define SAVED (DLR_SAVE_IN(INPUT) | DLR_SAVE_IN(PACKED) | DLR_SAVE_IN(STATE) | DLR_SAVE_OUT(0) | DLR_SAVE_OUT(1))
static const kind lstm_kind = {
    true,
    {.name = "lstm", .kernel = DLR_KERNEL_RECURRENT, .saves = SAVED, .higher_order = true, .grad = layer_grad},
    {.name = "lstm's lengths", .kernel = DLR_KERNEL_LABELS}};
static const kind gru_kind = {
    false,
    {.name = "gru", .kernel = DLR_KERNEL_RECURRENT, .saves = SAVED, .higher_order = true, .grad = layer_grad},
    {.name = "gru's lengths", .kernel = DLR_KERNEL_LABELS}};

/* A call on its way. Its sequences are [steps, batch, features]. */
typedef struct network {
    const kind *kind;
    const char *name;
    dlr_tensor *given, *first[2];
    dlr_tensor *const *weights;
    int layers, directions;
    int64_t steps, batch, units;
    dlr_dtype dtype; /* that it computes in */
    /* Only with lengths. The last two number the rows of a sequence whose steps and samples are flattened. */
    dlr_tensor *padding;  /* bool [steps, batch, 1] */
    dlr_tensor *mirrored; /* reverses each sample within its length */
    dlr_tensor *ends;     /* each sample's last h in the kernel's result */
} network;

/* ---- Checks ---- */

static bool check_operand(dlr_context *ctx, const network *n, const char *role, dlr_tensor *x, const int64_t *shape,
                          int ndim) {
    if (!x) return true;
    if (!DLR_GIVEN(ctx, n->name, n->given, x)) return false;
    if (x->ndim != ndim || memcmp(x->shape, shape, (size_t)ndim * sizeof *shape) != 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s of shape %s for input %s, got %s", n->name, role,
                        dlr_sizes_text(shape, ndim).text, dlr_shape_text(n->given).text, dlr_shape_text(x).text);
    return dlr_check_same_type(ctx, n->name, n->given, role, x);
}

/* Sets `units`. */
static bool check_weights(dlr_context *ctx, network *n) {
    static const char *const roles[WEIGHTS] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    if (!n->weights) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected weights, got NULL", n->name);
    dlr_tensor *input = n->weights[WEIGHT_IH], *hidden = n->weights[WEIGHT_HH];
    if (!DLR_GIVEN(ctx, n->name, n->given, input, hidden) || !dlr_check_float(ctx, n->name, "input", n->given))
        return false;
    if (input->ndim != 2 || hidden->ndim != 2 || !dlr_numel(input) || !dlr_numel(hidden))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected weight_ih and weight_hh to be matrices, got %s and %s",
                        n->name, dlr_shape_text(input).text, dlr_shape_text(hidden).text);
    if (n->given->shape[n->given->ndim - 1] != input->shape[1])
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected input with %lld features in its last dimension, got %s",
                        n->name, (long long)input->shape[1], dlr_shape_text(n->given).text);
    n->units = hidden->shape[1];
    for (int k = 0; k < n->layers * n->directions * WEIGHTS; k++) {
        int role = k % WEIGHTS;
        int64_t inputs = k < n->directions * WEIGHTS ? input->shape[1] : n->directions * n->units;
        int64_t shape[] = {(3 + n->kind->lstm) * n->units, role == WEIGHT_IH ? inputs : n->units};
        if (role < BIAS_IH && !DLR_GIVEN(ctx, n->name, n->weights[k])) return false;
        if (!check_operand(ctx, n, roles[role], n->weights[k], shape, role < BIAS_IH ? 2 : 1)) return false;
    }
    return true;
}

static bool check_states(dlr_context *ctx, const network *n, const int64_t *shape, int ndim) {
    return check_operand(ctx, n, "a state h", n->first[0], shape, ndim) &&
           check_operand(ctx, n, "a state c", n->first[1], shape, ndim);
}

/* Sets the sizes. */
static bool check_network(dlr_context *ctx, network *n, int count, const dlr_recurrent_options *options) {
    const dlr_tensor *x = n->given;
    n->directions = 1 + options->bidirectional;
    n->layers = count / WEIGHTS / n->directions;
    if (count <= 0 || count % (WEIGHTS * n->directions) != 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %d weights for each layer, got %d in all", n->name,
                        WEIGHTS * n->directions, count);
    if (!(options->dropout >= 0 && options->dropout <= 1))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected dropout from 0 to 1, got %g", n->name, options->dropout);
    int time = x->ndim == 3 && options->batch_first;
    if ((x->ndim != 2 && x->ndim != 3) || x->shape[time] == 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                        "%s: expected input [%s, features] or [steps, features] with at least one step, got %s",
                        n->name, options->batch_first ? "n, steps" : "steps, n", dlr_shape_text(x).text);
    n->steps = x->shape[time];
    n->batch = x->ndim == 3 ? x->shape[!time] : 1;
    n->dtype = x->dtype == DLR_FLOAT64 ? DLR_FLOAT64 : DLR_FLOAT32;
    if (!check_weights(ctx, n)) return false;
    int64_t shape[] = {count / WEIGHTS, x->ndim == 3 ? n->batch : n->units, n->units};
    return check_states(ctx, n, shape, x->ndim);
}

/* ---- Sequences ---- */

static void take_lengths(dlr_context *ctx, network *n, dlr_tensor *lengths) {
    if (!DLR_GIVEN(ctx, n->name, lengths) || !dlr_check_labels(ctx, n->name, "lengths", lengths)) return;
    if (lengths->ndim != 1 || lengths->shape[0] != n->batch) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected lengths of shape [%lld] for input %s, got %s", n->name,
                 (long long)n->batch, dlr_shape_text(n->given).text, dlr_shape_text(lengths).text);
        return;
    }
    lengths = dlr_to_device(ctx, lengths, dlr_device_of(n->given));
    if (!DLR_GIVEN(ctx, n->name, n->given, lengths)) return;
    dlr_call check = {
        .in = {lengths}, .out = {dlr_new(ctx, n->name, DLR_INT64, &n->batch, 1)}, .attr = {n->steps + 1, 0, 0, true}};
    lengths = dlr_apply(ctx, &n->kind->lengths, &check);
    dlr_tensor *samples = dlr_positions(ctx, n->name, 0, n->batch, 1);
    dlr_tensor *times = dlr_unsqueeze(ctx, dlr_positions(ctx, n->name, 0, n->steps, 1), 1);
    dlr_tensor *batch = dlr_positions(ctx, n->name, n->batch, 1, 1), *past = dlr_ge(ctx, times, lengths);
    n->padding = dlr_unsqueeze(ctx, past, 2);
    n->ends = dlr_add(ctx, dlr_mul(ctx, lengths, batch), samples);
    if (n->directions == 1) return;
    dlr_tensor *opposite = dlr_sub(ctx, lengths, dlr_unsqueeze(ctx, dlr_positions(ctx, n->name, 1, n->steps, 1), 1));
    dlr_tensor *rows = dlr_mul(ctx, dlr_where(ctx, past, times, opposite), batch);
    n->mirrored = dlr_flatten(ctx, dlr_add(ctx, rows, samples), 0, 1);
}

static dlr_tensor *without_padding(dlr_context *ctx, const network *n, dlr_tensor *x) {
    return n->padding ? dlr_masked_fill(ctx, x, n->padding, dlr_number(ctx, 0)) : x;
}

static dlr_tensor *reversed(dlr_context *ctx, const network *n, dlr_tensor *x) {
    if (!x || !n->padding) return dlr_flip(ctx, x, (const int64_t[]){0}, 1);
    return dlr_reshape(ctx, dlr_index_select(ctx, dlr_flatten(ctx, x, 0, 1), 0, n->mirrored), x->shape, 3);
}

static dlr_tensor *or_zeros(dlr_context *ctx, const network *n, dlr_tensor *x, const int64_t *shape, int ndim) {
    return x ? dlr_cast(ctx, x, n->dtype) : dlr_new_full(ctx, n->dtype, shape, ndim, 0);
}

/* Gives an LSTM one more input, 1 in the padding, which shuts the input gate and opens the forget gate. So c stays as
 * it was at a sample's end. */
static void hold_cells(dlr_context *ctx, const network *n, dlr_tensor **x, dlr_tensor **weight) {
    dlr_tensor *column = dlr_new_full(ctx, n->dtype, (const int64_t[]){4 * n->units, 1}, 2, 0);
    dlr_fill_(ctx, dlr_narrow(ctx, column, 0, 0, n->units), -DECISIVE);
    dlr_fill_(ctx, dlr_narrow(ctx, column, 0, n->units, n->units), DECISIVE);
    *weight = dlr_cat(ctx, (dlr_tensor *[]){*weight, column}, 2, 1);
    *x = dlr_cat(ctx, (dlr_tensor *[]){*x, dlr_cast(ctx, n->padding, n->dtype)}, 2, 2);
}

static dlr_tensor *first_state(dlr_context *ctx, const network *n, int index) {
    int64_t shape[] = {1 + n->kind->lstm, n->batch, n->units};
    if (!n->first[0] && !n->first[1]) return dlr_new_full(ctx, n->dtype, shape, 3, 0);
    dlr_tensor *states[2];
    for (int k = 0; k < shape[0]; k++)
        states[k] = or_zeros(ctx, n, n->first[k] ? dlr_select(ctx, n->first[k], 0, index) : NULL, shape + 1, 2);
    return dlr_contiguous(ctx, dlr_stack(ctx, states, (int)shape[0], 0));
}

/* Runs the kernel with the weights and the first state number `index`, and appends its last states to `last`. */
static dlr_tensor *run_layer(dlr_context *ctx, const network *n, int index, dlr_tensor *x, dlr_tensor **last) {
    bool lstm = n->kind->lstm, tracked = false;
    int64_t width = (3 + lstm) * n->units, shape[] = {n->steps + 1 + lstm, n->batch, n->units};
    dlr_tensor *parts[WEIGHTS];
    for (int k = 0; k < WEIGHTS; k++) parts[k] = or_zeros(ctx, n, n->weights[index * WEIGHTS + k], &width, 1);
    if (lstm && n->padding) hold_cells(ctx, n, &x, &parts[WEIGHT_IH]);
    for (int k = 0; k < BIAS_IH; k++) parts[k] = dlr_flatten(ctx, parts[k], 0, 1);

    dlr_call call = {.in = {dlr_contiguous(ctx, x), dlr_cat(ctx, parts, WEIGHTS, 0), first_state(ctx, n, index)},
                     .attr = {lstm, dlr_tf32(ctx), dlr_deterministic(ctx)}};
    for (int k = INPUT; k <= STATE; k++) tracked |= dlr_is_tracked(ctx, call.in[k]);
    call.out[0] = dlr_new(ctx, n->name, n->dtype, shape, 3);
    if (tracked && call.out[0] && n->batch) {
        int64_t reserve = n->steps * n->batch * n->units * DLR_RESERVE_PER_UNIT + DLR_RESERVE_EXTRA;
        call.out[1] = dlr_new(ctx, n->name, n->dtype, &reserve, 1);
    }
    dlr_tensor *result = dlr_apply(ctx, &n->kind->layer, &call);

    for (int k = 0; k <= lstm; k++) {
        dlr_tensor *state = k == 0 && n->ends ? dlr_index_select(ctx, dlr_flatten(ctx, result, 0, 1), 0, n->ends)
                                              : dlr_select(ctx, result, 0, n->steps + k);
        state = dlr_unsqueeze(ctx, state, 0);
        last[k] = index ? dlr_cat(ctx, (dlr_tensor *[]){last[k], state}, 2, 0) : dlr_clone(ctx, state);
    }
    return dlr_narrow(ctx, result, 0, 1, n->steps);
}

static dlr_tensor *run_layers(dlr_context *ctx, const network *n, dlr_tensor *x, double dropout, dlr_tensor **last) {
    x = without_padding(ctx, n, dlr_cast(ctx, x, n->dtype));
    for (int layer = 0; layer < n->layers && x; layer++) {
        if (layer) x = dlr_dropout(ctx, x, dropout, true);
        dlr_tensor *y = run_layer(ctx, n, layer * n->directions, x, last);
        if (n->directions == 2) {
            dlr_tensor *back = reversed(ctx, n, run_layer(ctx, n, 2 * layer + 1, reversed(ctx, n, x), last));
            y = dlr_cat(ctx, (dlr_tensor *[]){y, back}, 2, 2);
        }
        x = y;
    }
    return without_padding(ctx, n, x);
}

static dlr_tensor *run_network(dlr_context *ctx, network n, dlr_tensor *lengths, int count,
                               const dlr_recurrent_options *given, dlr_tensor **last) {
    dlr_recurrent_options options = {.size = sizeof options};
    n.name = n.kind->layer.name;
    if (!DLR_GIVEN(ctx, n.name, n.given) || !dlr_check_options(ctx, n.name, &options, sizeof options, given) ||
        !check_network(ctx, &n, count, &options))
        return NULL;
    if (!dlr_deterministic(ctx) && !dlr_self_check_once(ctx, n.name, DLR_CHECK_RECURRENCES)) return NULL;
    if (lengths) take_lengths(ctx, &n, lengths);
    bool single = n.given->ndim == 2, swapped = !single && options.batch_first;
    dlr_tensor *x = single ? dlr_unsqueeze(ctx, n.given, 1) : swapped ? dlr_transpose(ctx, n.given, 0, 1) : n.given;
    for (int k = 0; k < 2; k++)
        if (single && n.first[k]) n.first[k] = dlr_unsqueeze(ctx, n.first[k], 1);

    uint64_t seed, draws;
    dlr_get_random_state(ctx, &seed, &draws);
    dlr_tensor *results[3] = {NULL}; /* the output, h and c */
    results[0] = run_layers(ctx, &n, x, options.dropout, results + 1);
    if (swapped) results[0] = dlr_transpose(ctx, results[0], 0, 1);
    for (int k = 0; k < 2 + n.kind->lstm; k++)
        results[k] = dlr_cast(ctx, single ? dlr_select(ctx, results[k], 1, 0) : results[k], n.weights[0]->dtype);
    if (dlr_failed(ctx)) {
        dlr_set_random_state(ctx, seed, draws); /* a repeat, once memory is free, must draw the same masks */
        return NULL;
    }
    for (int k = 0; last && k <= n.kind->lstm; k++) last[k] = results[1 + k];
    return results[0];
}

dlr_tensor *dlr_lstm(dlr_context *ctx, dlr_tensor *x, dlr_tensor *lengths, dlr_tensor *h, dlr_tensor *c,
                     dlr_tensor *const *weights, int count, const dlr_recurrent_options *options, dlr_tensor **last) {
    network n = {&lstm_kind, .given = x, .first = {h, c}, .weights = weights};
    return run_network(ctx, n, lengths, count, options, last);
}

dlr_tensor *dlr_gru(dlr_context *ctx, dlr_tensor *x, dlr_tensor *lengths, dlr_tensor *h, dlr_tensor *const *weights,
                    int count, const dlr_recurrent_options *options, dlr_tensor **last) {
    network n = {&gru_kind, .given = x, .first = {h}, .weights = weights};
    return run_network(ctx, n, lengths, count, options, last);
}

/* ---- Cells ----
 * These are made of other ops: the kernel's gradient needs its packed weights, of which a loop over steps would keep a
 * copy for each. */

/* Checks a cell, fills in missing states, and sets the sums from the input and from h. */
static bool begin_cell(dlr_context *ctx, network *n, dlr_tensor **sums) {
    dlr_tensor *x = n->given;
    if (!DLR_GIVEN(ctx, n->name, x)) return false;
    if (x->ndim != 1 && x->ndim != 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected input [n, features] or [features], got %s", n->name,
                        dlr_shape_text(x).text);
    n->layers = n->directions = 1;
    if (!check_weights(ctx, n)) return false;
    int64_t shape[] = {x->ndim == 2 ? x->shape[0] : n->units, n->units};
    if (!check_states(ctx, n, shape, x->ndim)) return false;
    for (int k = 0; k <= n->kind->lstm; k++)
        if (!n->first[k]) n->first[k] = dlr_new_full(ctx, x->dtype, shape, x->ndim, 0);
    sums[0] = dlr_linear(ctx, x, n->weights[WEIGHT_IH], n->weights[BIAS_IH]);
    sums[1] = dlr_linear(ctx, n->first[0], n->weights[WEIGHT_HH], n->weights[BIAS_HH]);
    return !dlr_failed(ctx);
}

static dlr_tensor *gate(dlr_context *ctx, const network *n, dlr_tensor *sums, int index) {
    return dlr_narrow(ctx, sums, -1, index * n->units, n->units);
}

dlr_tensor *dlr_lstm_cell(dlr_context *ctx, dlr_tensor *x, dlr_tensor *h, dlr_tensor *c, dlr_tensor *const *weights,
                          dlr_tensor **next_c) {
    network n = {&lstm_kind, "lstm_cell", x, {h, c}, weights};
    dlr_tensor *sums[2] = {NULL}, *gates[4];
    if (!begin_cell(ctx, &n, sums)) return NULL;
    dlr_tensor *both = dlr_add(ctx, sums[0], sums[1]);
    for (int k = 0; k < 4; k++) gates[k] = (k == 2 ? dlr_tanh : dlr_sigmoid)(ctx, gate(ctx, &n, both, k));
    dlr_tensor *kept = dlr_mul(ctx, gates[1], n.first[1]);
    c = dlr_add(ctx, kept, dlr_mul(ctx, gates[0], gates[2]));
    h = dlr_mul(ctx, gates[3], dlr_tanh(ctx, c));
    if (h && next_c) *next_c = c;
    return h;
}

dlr_tensor *dlr_gru_cell(dlr_context *ctx, dlr_tensor *x, dlr_tensor *h, dlr_tensor *const *weights) {
    network n = {&gru_kind, "gru_cell", x, {h}, weights};
    dlr_tensor *sums[2] = {NULL}, *gates[2];
    if (!begin_cell(ctx, &n, sums)) return NULL;
    dlr_tensor *both = dlr_add(ctx, sums[0], sums[1]);
    for (int k = 0; k < 2; k++) gates[k] = dlr_sigmoid(ctx, gate(ctx, &n, both, k));
    dlr_tensor *recalled = dlr_mul(ctx, gates[0], gate(ctx, &n, sums[1], 2));
    dlr_tensor *fresh = dlr_tanh(ctx, dlr_add(ctx, gate(ctx, &n, sums[0], 2), recalled));
    return dlr_add(ctx, fresh, dlr_mul(ctx, gates[1], dlr_sub(ctx, n.first[0], fresh)));
}
