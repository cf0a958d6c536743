/* What the routines for RECURRENT and its gradient share: the sizes, one unit's formulas and the matrix products.
 *
 * Ours keep two arrays in the reserve, each with a row for every step and sample. The first has the gates after their
 * activation: i, f, g, o or r, z, n. The second, the notes, has an LSTM's c and tanh(c), or a GRU's three hidden sums,
 * h * weight_hh' + bias_hh. */
#ifndef DLR_KERNELS_RECURRENCE_H
#define DLR_KERNELS_RECURRENCE_H

#include "kernels/generic.h"
#include <string.h>

enum { DLR_RECURRENT_LSTM, DLR_RECURRENT_TF32, DLR_RECURRENT_DETERMINISTIC }; /* attributes */
/* Values in the reserve. cuDNN 9.19 asks for five a unit in an LSTM and six in a GRU, and up to 300 bytes more. */
enum { DLR_RESERVE_PER_UNIT = 6, DLR_RESERVE_EXTRA = 128 };

/* Sizes and offsets count elements. */
typedef struct dlr_recurrence {
    bool lstm;
    dlr_dtype dtype;
    int64_t steps, batch, inputs, units;
    int64_t rows;                             /* steps * batch */
    int64_t width, notes;                     /* of a row of gates, and of notes */
    int64_t weight_hh, bias_ih, bias_hh, end; /* in the vector of weights */
    int64_t state, result, reserve;           /* h of all samples, and those whole operands */
} dlr_recurrence;

static inline dlr_recurrence dlr_recurrence_of(const dlr_instr *instr) {
    const dlr_view *x = instr->in[0];
    dlr_recurrence r = {
        instr->attr[DLR_RECURRENT_LSTM] != 0, x->dtype, x->shape[0], x->shape[1], x->shape[2], instr->in[2]->shape[2]};
    r.rows = r.steps * r.batch;
    r.width = (r.lstm ? 4 : 3) * r.units;
    r.notes = DLR_RESERVE_PER_UNIT * r.units - r.width;
    r.weight_hh = r.width * r.inputs;
    r.bias_ih = r.weight_hh + r.width * r.units;
    r.bias_hh = r.bias_ih + r.width;
    r.end = r.bias_hh + r.width;
    r.state = r.batch * r.units;
    r.result = (r.steps + 1 + r.lstm) * r.state;
    r.reserve = r.rows * (r.width + r.notes);
    return r;
}

/* ---- One unit at one step. Its values in a row lie `units` apart. ---- */

DLR_GENERIC dlr_real dlr_logistic(dlr_real x) { return 1 / (1 + exp(-x)); }

/* `gates` holds the input's sums at first. `before` is the earlier c of an LSTM, or h of a GRU. Returns h. */
DLR_GENERIC dlr_real dlr_advance_unit(bool lstm, int64_t units, dlr_real *gates, dlr_real *notes,
                                      const dlr_real *hidden, dlr_real before) {
    dlr_real first = gates[0] = dlr_logistic(gates[0] + hidden[0]);
    dlr_real keep = gates[units] = dlr_logistic(gates[units] + hidden[units]);
    if (!lstm) {
        notes[2 * units] = hidden[2 * units];
        dlr_real fresh = gates[2 * units] = tanh(gates[2 * units] + first * hidden[2 * units]);
        return fresh + keep * (before - fresh);
    }
    gates[2 * units] = tanh(gates[2 * units] + hidden[2 * units]);
    gates[3 * units] = dlr_logistic(gates[3 * units] + hidden[3 * units]);
    notes[0] = keep * before + first * gates[2 * units];
    notes[units] = tanh(notes[0]);
    return gates[3 * units] * notes[units];
}

/* Sets the gradients of the input's sums and of the hidden ones, which for an LSTM are one array. `carry` is the part
 * of the gradient that passes no product: that of c, or some of a GRU's h. Returns it for the step before. */
DLR_GENERIC dlr_real dlr_retreat_unit(bool lstm, int64_t units, const dlr_real *gates, const dlr_real *notes,
                                      dlr_real before, dlr_real dh, dlr_real carry, dlr_real *d_input,
                                      dlr_real *d_hidden) {
    dlr_real first = gates[0], keep = gates[units], fresh = gates[2 * units];
    if (!lstm) {
        dh += carry;
        dlr_real d_fresh = d_input[2 * units] = dh * (1 - keep) * (1 - fresh * fresh);
        d_hidden[0] = d_input[0] = d_fresh * notes[2 * units] * first * (1 - first);
        d_hidden[units] = d_input[units] = dh * (before - fresh) * keep * (1 - keep);
        d_hidden[2 * units] = d_fresh * first;
        return dh * keep;
    }
    dlr_real shown = gates[3 * units], squashed = notes[units], dc = carry + dh * shown * (1 - squashed * squashed);
    d_input[0] = dc * fresh * first * (1 - first);
    d_input[units] = dc * before * keep * (1 - keep);
    d_input[2 * units] = dc * first * (1 - fresh * fresh);
    d_input[3 * units] = dh * squashed * shown * (1 - shown);
    return dc * keep;
}

/* ---- Products, as instructions for a back end's own routines ---- */

/* What is computed in sums [rows, width] = values [rows, depth] * weight' + bias. */
typedef enum dlr_unknown { DLR_FIND_SUMS, DLR_FIND_VALUES, DLR_FIND_WEIGHTS } dlr_unknown;

typedef struct dlr_affine {
    int64_t rows, depth;
    const void *sums, *values, *weight, *bias; /* NULL, to ask only for a workspace's size */
} dlr_affine;

typedef struct dlr_affine_instr {
    dlr_instr instr;
    dlr_view sums, values, weight, bias;
} dlr_affine_instr;

static inline dlr_view dlr_dense_matrix(const void *data, dlr_dtype dtype, int64_t rows, int64_t columns) {
    dlr_view view = {(void *)data, dtype, 2, {rows, columns}, {columns, 1}};
    return view;
}

/* The product, or one of its gradients. The result points into `room`. */
static inline const dlr_instr *dlr_affine_product(const dlr_recurrence *r, dlr_unknown unknown, dlr_affine a,
                                                  dlr_affine_instr *room) {
    dlr_instr *instr = &room->instr;
    dlr_view bias = {(void *)a.bias, r->dtype, 1, {r->width}, {1}};
    dlr_view transposed = {(void *)a.weight, r->dtype, 2, {a.depth, r->width}, {1, a.depth}};
    memset(instr, 0, sizeof *instr);
    room->sums = dlr_dense_matrix(a.sums, r->dtype, a.rows, r->width);
    room->values = dlr_dense_matrix(a.values, r->dtype, a.rows, a.depth);
    room->weight = unknown == DLR_FIND_SUMS ? transposed : dlr_dense_matrix(a.weight, r->dtype, r->width, a.depth);
    room->bias = bias;
    instr->kernel = unknown == DLR_FIND_WEIGHTS ? DLR_KERNEL_CONV_WEIGHT : DLR_KERNEL_MATMUL;
    instr->in[0] = unknown == DLR_FIND_VALUES ? &room->sums : &room->values;
    instr->in[1] = unknown == DLR_FIND_WEIGHTS ? &room->sums : &room->weight;
    instr->out[0] = unknown == DLR_FIND_SUMS ? &room->sums : unknown == DLR_FIND_VALUES ? &room->values : &room->weight;
    if (unknown == DLR_FIND_SUMS) instr->in[2] = &room->bias;
    if (unknown != DLR_FIND_WEIGHTS) return instr;
    instr->out[1] = &room->bias;
    for (int k = 0; k < DLR_CONV_ATTRS; k++) instr->attr[k] = k / 2 != DLR_CONV_PADDING / 2; /* single pixels */
    return instr;
}

#endif
