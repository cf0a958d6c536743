/* Backpropagation through time in ordinary ops, so that an LSTM or a GRU has second derivatives. The result has h of
 * every step, so the gates and their slopes are found for all steps at once; see kernels/network.h for the operands. */
#include "recurrent_tracked.h"
#include "context.h"
#include "kernels/functions.h"
#include "kernels/recurrence.h"

enum { INPUT, PACKED, STATE };
enum { FROM_INPUT, FROM_HIDDEN, SIDES }; /* the two products whose sum goes into the gates */

/* Its sequences are [steps, batch, ...]. */
typedef struct layer {
    bool lstm;
    int64_t steps, units;
    dlr_tensor *factors[SIDES]; /* x, and h before each step */
    dlr_tensor *weights[SIDES], *sums[SIDES];
    dlr_tensor *slopes[SIDES]; /* of each gate's sum: how it moves h, or an LSTM's c */
    dlr_tensor *keep;          /* the share of the earlier h, or c, that stays */
    dlr_tensor *cell_slope;    /* of an LSTM's h by its c */
    dlr_tensor **by_step;      /* room for one tensor of each step, and one more */
} layer;

static dlr_tensor *gate(dlr_context *ctx, const layer *l, dlr_tensor *sums, int k) {
    return dlr_narrow(ctx, sums, 2, k * l->units, l->units);
}

/* `factor` times the slope of the function whose value is `y`. */
static dlr_tensor *through_sigmoid(dlr_context *ctx, dlr_tensor *y, dlr_tensor *factor) {
    return dlr_pointwise(ctx, DLR_FUNCTION_SIGMOID_GRAD, y, factor, NULL);
}

static dlr_tensor *through_tanh(dlr_context *ctx, dlr_tensor *y, dlr_tensor *factor) {
    return dlr_pointwise(ctx, DLR_FUNCTION_TANH_GRAD, y, factor, NULL);
}

static void find_lstm_slopes(dlr_context *ctx, layer *l, dlr_tensor *first_cell) {
    dlr_tensor *sums = dlr_add(ctx, l->sums[FROM_INPUT], l->sums[FROM_HIDDEN]);
    dlr_tensor *in = dlr_sigmoid(ctx, gate(ctx, l, sums, 0)), *fresh = dlr_tanh(ctx, gate(ctx, l, sums, 2));
    dlr_tensor *out = dlr_sigmoid(ctx, gate(ctx, l, sums, 3)), *added = dlr_mul(ctx, in, fresh);
    l->keep = dlr_sigmoid(ctx, gate(ctx, l, sums, 1));
    l->by_step[0] = first_cell;
    for (int64_t t = 0; t < l->steps; t++)
        l->by_step[t + 1] =
            dlr_add(ctx, dlr_mul(ctx, dlr_select(ctx, l->keep, 0, t), l->by_step[t]), dlr_select(ctx, added, 0, t));
    dlr_tensor *cells = dlr_stack(ctx, l->by_step, (int)l->steps + 1, 0);
    dlr_tensor *shown = dlr_tanh(ctx, dlr_narrow(ctx, cells, 0, 1, l->steps));
    dlr_tensor *slopes[] = {through_sigmoid(ctx, in, fresh),
                            through_sigmoid(ctx, l->keep, dlr_narrow(ctx, cells, 0, 0, l->steps)),
                            through_tanh(ctx, fresh, in), through_sigmoid(ctx, out, shown)};
    l->slopes[FROM_INPUT] = l->slopes[FROM_HIDDEN] = dlr_cat(ctx, slopes, 4, 2);
    l->cell_slope = through_tanh(ctx, shown, out);
}

static void find_gru_slopes(dlr_context *ctx, layer *l) {
    dlr_tensor *sums = dlr_add(ctx, l->sums[FROM_INPUT], l->sums[FROM_HIDDEN]);
    dlr_tensor *reset = dlr_sigmoid(ctx, gate(ctx, l, sums, 0)), *hidden = gate(ctx, l, l->sums[FROM_HIDDEN], 2);
    dlr_tensor *fresh = dlr_tanh(ctx, dlr_add(ctx, gate(ctx, l, l->sums[FROM_INPUT], 2), dlr_mul(ctx, reset, hidden)));
    l->keep = dlr_sigmoid(ctx, gate(ctx, l, sums, 1));
    dlr_tensor *of_fresh = through_tanh(ctx, fresh, dlr_sub(ctx, dlr_number(ctx, 1), l->keep));
    dlr_tensor *slopes[] = {through_sigmoid(ctx, reset, dlr_mul(ctx, of_fresh, hidden)),
                            through_sigmoid(ctx, l->keep, dlr_sub(ctx, l->factors[FROM_HIDDEN], fresh)), of_fresh};
    l->slopes[FROM_INPUT] = dlr_cat(ctx, slopes, 3, 2);
    slopes[2] = dlr_mul(ctx, of_fresh, reset);
    l->slopes[FROM_HIDDEN] = dlr_cat(ctx, slopes, 3, 2);
}

/* Leaves in by_step the gradients that the slopes multiply, and returns that of the first state. */
static dlr_tensor *go_back(dlr_context *ctx, const layer *l, dlr_tensor *dy) {
    dlr_tensor *dh = dlr_select(ctx, dy, 0, l->steps), *dc = l->lstm ? dlr_select(ctx, dy, 0, l->steps + 1) : NULL;
    for (int64_t t = l->steps; t-- > 0;) {
        dlr_tensor *kept = l->lstm ? dlr_add(ctx, dc, dlr_mul(ctx, dh, dlr_select(ctx, l->cell_slope, 0, t))) : dh;
        l->by_step[t] = dlr_cat(ctx, (dlr_tensor *[]){kept, kept, kept, dh}, l->lstm ? 4 : 3, 1);
        dlr_tensor *of_sums = dlr_mul(ctx, l->by_step[t], dlr_select(ctx, l->slopes[FROM_HIDDEN], 0, t));
        dh = dlr_add(ctx, dlr_select(ctx, dy, 0, t), dlr_matmul(ctx, of_sums, l->weights[FROM_HIDDEN]));
        dc = dlr_mul(ctx, kept, dlr_select(ctx, l->keep, 0, t));
        if (!l->lstm) dh = dlr_add(ctx, dh, dc);
    }
    return dlr_stack(ctx, (dlr_tensor *[]){dh, dc}, 1 + l->lstm, 0);
}

void dlr_recurrent_tracked_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_tensor *x = node->saved.in[INPUT], *packed = node->saved.in[PACKED];
    layer l = {node->saved.attr[DLR_RECURRENT_LSTM] != 0, x->shape[0], dy->shape[2]};
    l.by_step = l.steps < INT32_MAX ? dlr_allocate(ctx, (size_t)l.steps + 1, sizeof(dlr_tensor *)) : NULL;
    if (!l.by_step) {
        dlr_fail_host_memory(ctx, node->op->name);
        return;
    }
    l.factors[FROM_INPUT] = x;
    l.factors[FROM_HIDDEN] = dlr_narrow(ctx, node->saved.out[0], 0, 0, l.steps);
    int64_t width = (l.lstm ? 4 : 3) * l.units, columns[] = {x->shape[2], l.units};
    for (int side = 0; side < SIDES; side++) {
        dlr_tensor *weight = dlr_narrow(ctx, packed, 0, side * width * columns[FROM_INPUT], width * columns[side]);
        l.weights[side] = dlr_reshape(ctx, weight, (int64_t[]){width, columns[side]}, 2);
        dlr_tensor *bias = dlr_narrow(ctx, packed, 0, (side - SIDES) * width, width);
        l.sums[side] = dlr_linear(ctx, l.factors[side], l.weights[side], bias);
    }
    if (l.lstm)
        find_lstm_slopes(ctx, &l, dlr_select(ctx, node->saved.in[STATE], 0, 1));
    else
        find_gru_slopes(ctx, &l);
    dx[STATE] = go_back(ctx, &l, dy);
    dlr_tensor *flow = dlr_stack(ctx, l.by_step, (int)l.steps, 0), *parts[2 * SIDES];
    dlr_free((void *)l.by_step);

    for (int side = 0; side < SIDES; side++) {
        dlr_tensor *of_sums = dlr_mul(ctx, flow, l.slopes[side]), *rows = dlr_flatten(ctx, of_sums, 0, 1);
        if (side == FROM_INPUT && dlr_needs_grad(node, INPUT)) dx[INPUT] = dlr_matmul(ctx, of_sums, l.weights[side]);
        if (!dlr_needs_grad(node, PACKED)) continue;
        dlr_tensor *of_weight =
            dlr_matmul(ctx, dlr_transpose(ctx, rows, 0, 1), dlr_flatten(ctx, l.factors[side], 0, 1));
        parts[side] = dlr_flatten(ctx, of_weight, 0, 1);
        parts[SIDES + side] = dlr_sum(ctx, rows, (int64_t[]){0}, 1, false);
    }
    if (dlr_needs_grad(node, PACKED)) dx[PACKED] = dlr_cat(ctx, parts, 2 * SIDES, 0);
}
