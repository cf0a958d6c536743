/* The formulas of kernels/recurrence.h on vectors, for one sample at one step. The forward ones come in two passes,
 * since the processor overlaps many short chains of arithmetic better than a few long ones. */
#ifndef DLR_CPU_VECTOR_GATES_H
#define DLR_CPU_VECTOR_GATES_H

#include "cpu/vector/simd.h"

typedef struct dlr_gate_row {
    int64_t units;
    float *gates, *notes;
    const float *before; /* an LSTM's earlier c, or a GRU's h */
} dlr_gate_row;

typedef struct dlr_gradient_row {
    const float *dy, *dh; /* the two parts of h's gradient */
    float *carry, *d_input, *d_hidden;
} dlr_gradient_row;

/* ---- Activations, within a few units in the last place. NaN stays NaN. ---- */

/* e^x = scale * (1 + the result), as in dlr_expf(). |x| is at most 88. */
DLR_INLINE vfloat v_exp_parts(vfloat x, vfloat *scale) {
    typedef uint32_t vbits __attribute__((vector_size(4 * DLR_LANES)));
    vfloat shifted = x * 1.44269504f + (0x1.8p23f + 127), whole = shifted - (0x1.8p23f + 127);
    vfloat r = x - whole * 0x1.62e4p-1f - whole * 1.42860682e-6f, square = r * r;
    *scale = (vfloat)((vbits)shifted << 23);
    vfloat high = (r * (1.0f / 5040) + 1.0f / 720) * square + (r * (1.0f / 120) + 1.0f / 24);
    return (high * square + (r * (1.0f / 6) + 0.5f)) * square + r;
}

DLR_INLINE vfloat v_sigmoid(vfloat x) {
    vfloat scale, rest = v_exp_parts(v_clamp(-x, -87.0f, 88.0f), &scale);
    return 1.0f / (scale * rest + (scale + 1.0f));
}

DLR_INLINE vfloat v_tanh(vfloat x) {
    vfloat scale, rest = v_exp_parts(v_clamp(x + x, -20.0f, 20.0f), &scale), less_one = scale * rest + (scale - 1.0f);
    return less_one / (less_one + 2.0f);
}

/* ---- Rows ---- */

/* Runs `statement` for each vector of `count` values, at `j`. It sees a constant `lanes` except in the last. */
#define EACH_VECTOR(count, statement) \
    do { \
        int64_t j = 0; \
        for (const int64_t lanes = DLR_LANES; j + lanes <= (count); j += lanes) (statement); \
        const int64_t lanes_left = (count)-j; \
        if (lanes_left > 0 && lanes_left < DLR_LANES) { \
            const int64_t lanes = lanes_left; \
            (statement); \
        } \
    } while (0)

DLR_INLINE vfloat v_get(const float *from, int64_t lanes) {
    return lanes == DLR_LANES ? v_load(from) : v_load_some(from, lanes);
}

DLR_INLINE void v_put(float *to, vfloat value, int64_t lanes) {
    if (lanes == DLR_LANES)
        v_store(to, value);
    else
        v_store_some(to, value, lanes);
}

DLR_INLINE void open_vector(float *gate, const float *hidden, bool add, bool tanh, int64_t lanes) {
    vfloat sum = add ? v_get(gate, lanes) + v_get(hidden, lanes) : v_get(gate, lanes);
    v_put(gate, tanh ? v_tanh(sum) : v_sigmoid(sum), lanes);
}

/* Applies the activations that need only the sums. An LSTM's hidden sums are already added to its gates. */
static inline void dlr_open_gates(bool lstm, dlr_gate_row at) {
    if (!lstm) {
        EACH_VECTOR(2 * at.units, open_vector(at.gates + j, at.notes + j, true, false, lanes));
        return;
    }
    EACH_VECTOR(2 * at.units, open_vector(at.gates + j, NULL, false, false, lanes));
    EACH_VECTOR(at.units, open_vector(at.gates + 2 * at.units + j, NULL, false, true, lanes));
    EACH_VECTOR(at.units, open_vector(at.gates + 3 * at.units + j, NULL, false, false, lanes));
}

#define GET(array, part) v_get((array) + (part)*at.units + j, lanes)
#define PUT(array, part, value) v_put((array) + (part)*at.units + j, value, lanes)

DLR_INLINE void pass_lstm(dlr_gate_row at, float *h, int64_t j, int64_t lanes) {
    vfloat c = v_multiply_add(GET(at.gates, 0) * GET(at.gates, 2), GET(at.gates, 1), GET(at.before, 0));
    vfloat squashed = v_tanh(c), shown = GET(at.gates, 3);
    PUT(at.notes, 0, c);
    PUT(at.notes, 1, squashed);
    PUT(h, 0, shown * squashed);
}

DLR_INLINE void pass_gru(dlr_gate_row at, float *h, int64_t j, int64_t lanes) {
    vfloat fresh = v_tanh(GET(at.gates, 2) + GET(at.gates, 0) * GET(at.notes, 2));
    PUT(h, 0, fresh + GET(at.gates, 1) * (GET(at.before, 0) - fresh));
    PUT(at.gates, 2, fresh);
}

/* Finishes the step, and sets `h`. */
static inline void dlr_pass_gates(bool lstm, dlr_gate_row at, float *h) {
    if (lstm)
        EACH_VECTOR(at.units, pass_lstm(at, h, j, lanes));
    else
        EACH_VECTOR(at.units, pass_gru(at, h, j, lanes));
}

DLR_INLINE void lstm_gradients(dlr_gate_row at, dlr_gradient_row d, int64_t j, int64_t lanes) {
    vfloat first = GET(at.gates, 0), keep = GET(at.gates, 1), fresh = GET(at.gates, 2), shown = GET(at.gates, 3);
    vfloat squashed = GET(at.notes, 1), before = GET(at.before, 0), dh = GET(d.dy, 0) + GET(d.dh, 0);
    vfloat dc = GET(d.carry, 0) + dh * shown * (1.0f - squashed * squashed);
    PUT(d.d_input, 0, dc * first * fresh * (1.0f - first));
    PUT(d.d_input, 1, dc * keep * before * (1.0f - keep));
    PUT(d.d_input, 2, dc * first * (1.0f - fresh * fresh));
    PUT(d.d_input, 3, dh * shown * squashed * (1.0f - shown));
    PUT(d.carry, 0, dc * keep);
}

DLR_INLINE void gru_gradients(dlr_gate_row at, dlr_gradient_row d, int64_t j, int64_t lanes) {
    vfloat first = GET(at.gates, 0), keep = GET(at.gates, 1), fresh = GET(at.gates, 2);
    vfloat dh = GET(d.dy, 0) + GET(d.dh, 0) + GET(d.carry, 0);
    vfloat d_fresh = dh * (1.0f - keep) * (1.0f - fresh * fresh);
    vfloat d_first = d_fresh * first * GET(at.notes, 2) * (1.0f - first);
    vfloat d_keep = dh * keep * (GET(at.before, 0) - fresh) * (1.0f - keep);
    PUT(d.d_input, 0, d_first);
    PUT(d.d_input, 1, d_keep);
    PUT(d.d_input, 2, d_fresh);
    PUT(d.d_hidden, 0, d_first);
    PUT(d.d_hidden, 1, d_keep);
    PUT(d.d_hidden, 2, d_fresh * first);
    PUT(d.carry, 0, dh * keep);
}

static inline void dlr_gate_gradients(bool lstm, dlr_gate_row at, dlr_gradient_row d) {
    if (lstm)
        EACH_VECTOR(at.units, lstm_gradients(at, d, j, lanes));
    else
        EACH_VECTOR(at.units, gru_gradients(at, d, j, lanes));
}

#undef GET
#undef PUT
#undef EACH_VECTOR

#endif
