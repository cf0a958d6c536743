/* The formulas of kernels/recurrence.h on vectors, for one sample at one step. The forward ones come in two passes,
 * one for each round of activations. */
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
    const float *carry;   /* from the step after */
    float *carry_back, *d_input, *d_hidden;
} dlr_gradient_row;

/* The sanitizers would take seconds over the many inlined copies. */
#ifdef DLR_SANITIZE
#define HELPER static __attribute__((noinline))
#else
#define HELPER DLR_INLINE
#endif

/* Vectors whose activations are computed side by side. Each is a long chain of arithmetic, and the processor does not
 * look far enough ahead to overlap them by itself. */
enum { WAYS = 4, ALL_TANH = (1 << WAYS) - 1 };
#define EACH_WAY DLR_UNROLLED for (int k = 0; k < WAYS; k++)

/* Takes tanh of the vectors whose bits are set in `tanhs`, and the sigmoid of the others, within a few units in the
 * last place. NaN stays NaN. The exponential is scale * (1 + rest), as in dlr_expf(). */
HELPER void activate(vfloat *x, unsigned tanhs) {
    typedef uint32_t vbits __attribute__((vector_size(4 * DLR_LANES)));
    static const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f};
    vfloat shifted[WAYS], rest[WAYS];
    EACH_WAY x[k] = v_clamp(tanhs >> k & 1 ? x[k] + x[k] : -x[k], -87.0f, 88.0f);
    EACH_WAY shifted[k] = v_multiply_add(v_splat(0x1.8p23f + 127), x[k], v_splat(1.44269504f));
    EACH_WAY rest[k] = shifted[k] - (0x1.8p23f + 127);
    EACH_WAY x[k] = v_multiply_add(x[k], rest[k], v_splat(-0x1.62e4p-1f));
    EACH_WAY x[k] = v_multiply_add(x[k], rest[k], v_splat(-1.42860682e-6f));
    EACH_WAY rest[k] = v_splat(1.0f / 5040);
    DLR_UNROLLED for (int i = 0; i < 6; i++) EACH_WAY rest[k] = v_multiply_add(v_splat(terms[i]), rest[k], x[k]);
    EACH_WAY {
        vfloat scale = (vfloat)((vbits)shifted[k] << 23), less_one = (scale * x[k]) * rest[k] + (scale - 1.0f);
        x[k] = tanhs >> k & 1 ? less_one / (less_one + 2.0f) : 1.0f / ((scale * x[k]) * rest[k] + (scale + 1.0f));
    }
}

/* ---- Rows ---- */

/* Runs `statement` for each run of `size` out of `count` values, at `j`. It sees a constant `lanes` except in the last.
 */
#define EACH_RUN(size, count, statement) \
    do { \
        int64_t j = 0; \
        for (const int64_t lanes = (size); j + lanes <= (count); j += lanes) (statement); \
        const int64_t lanes_left = (count)-j; \
        if (lanes_left > 0 && lanes_left < (size)) { \
            const int64_t lanes = lanes_left; \
            (statement); \
        } \
    } while (0)
#define EACH_VECTOR(count, statement) EACH_RUN(DLR_LANES, count, statement)
#define EACH_GROUP(count, statement) EACH_RUN(WAYS *DLR_LANES, count, statement)

HELPER vfloat v_get(const float *from, int64_t lanes) {
    return lanes == DLR_LANES ? v_load(from) : v_load_some(from, lanes);
}

HELPER void v_put(float *to, vfloat value, int64_t lanes) {
    if (lanes == DLR_LANES)
        v_store(to, value);
    else
        v_store_some(to, value, lanes);
}

/* The same for the k-th vector of a group, which may lie past the end. */
HELPER vfloat get_way(const float *from, int64_t lanes, int k) {
    lanes -= k * DLR_LANES;
    return lanes > 0 ? v_get(from + k * DLR_LANES, dlr_min64(lanes, DLR_LANES)) : (vfloat){0};
}

HELPER void put_way(float *to, vfloat value, int64_t lanes, int k) {
    lanes -= k * DLR_LANES;
    if (lanes > 0) v_put(to + k * DLR_LANES, value, dlr_min64(lanes, DLR_LANES));
}

#define GET(array, part) v_get((array) + (part)*at.units + j, lanes)
#define PUT(array, part, value) v_put((array) + (part)*at.units + j, value, lanes)
#define GET_WAY(array, part) get_way((array) + (part)*at.units + j, lanes, k)
#define PUT_WAY(array, part, value) put_way((array) + (part)*at.units + j, value, lanes, k)

DLR_INLINE void open_lstm(dlr_gate_row at, int64_t j, int64_t lanes) {
    vfloat gate[WAYS];
    EACH_WAY gate[k] = GET(at.gates, k);
    activate(gate, 1 << 2);
    PUT(at.notes, 0, v_multiply_add(gate[0] * gate[2], gate[1], GET(at.before, 0)));
    EACH_WAY PUT(at.gates, k, gate[k]);
}

DLR_INLINE void open_gru(dlr_gate_row at, int64_t j, int64_t lanes) {
    vfloat gate[WAYS];
    EACH_WAY gate[k] = GET_WAY(at.gates, 0) + GET_WAY(at.notes, 0);
    activate(gate, 0);
    EACH_WAY PUT_WAY(at.gates, 0, gate[k]);
}

/* Applies the activations that need only the sums, and sets an LSTM's c. Its hidden sums are already in its gates. */
static inline void dlr_open_gates(bool lstm, dlr_gate_row at) {
    if (lstm)
        EACH_VECTOR(at.units, open_lstm(at, j, lanes));
    else
        EACH_GROUP(2 * at.units, open_gru(at, j, lanes));
}

DLR_INLINE void pass_lstm(dlr_gate_row at, float *h, int64_t j, int64_t lanes) {
    vfloat squashed[WAYS];
    EACH_WAY squashed[k] = GET_WAY(at.notes, 0);
    activate(squashed, ALL_TANH);
    EACH_WAY PUT_WAY(h, 0, GET_WAY(at.gates, 3) * squashed[k]);
    EACH_WAY PUT_WAY(at.notes, 1, squashed[k]);
}

DLR_INLINE void pass_gru(dlr_gate_row at, float *h, int64_t j, int64_t lanes) {
    vfloat fresh[WAYS];
    EACH_WAY fresh[k] = GET_WAY(at.gates, 2) + GET_WAY(at.gates, 0) * GET_WAY(at.notes, 2);
    activate(fresh, ALL_TANH);
    EACH_WAY PUT_WAY(h, 0, fresh[k] + GET_WAY(at.gates, 1) * (GET_WAY(at.before, 0) - fresh[k]));
    EACH_WAY PUT_WAY(at.gates, 2, fresh[k]);
}

/* Finishes the step, and sets `h`. */
static inline void dlr_pass_gates(bool lstm, dlr_gate_row at, float *h) {
    if (lstm)
        EACH_GROUP(at.units, pass_lstm(at, h, j, lanes));
    else
        EACH_GROUP(at.units, pass_gru(at, h, j, lanes));
}

DLR_INLINE void lstm_gradients(dlr_gate_row at, dlr_gradient_row d, int64_t j, int64_t lanes) {
    vfloat first = GET(at.gates, 0), keep = GET(at.gates, 1), fresh = GET(at.gates, 2), shown = GET(at.gates, 3);
    vfloat squashed = GET(at.notes, 1), before = GET(at.before, 0), dh = GET(d.dy, 0) + GET(d.dh, 0);
    vfloat dc = GET(d.carry, 0) + dh * shown * (1.0f - squashed * squashed);
    PUT(d.d_input, 0, dc * first * fresh * (1.0f - first));
    PUT(d.d_input, 1, dc * keep * before * (1.0f - keep));
    PUT(d.d_input, 2, dc * first * (1.0f - fresh * fresh));
    PUT(d.d_input, 3, dh * shown * squashed * (1.0f - shown));
    PUT(d.carry_back, 0, dc * keep);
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
    PUT(d.carry_back, 0, dh * keep);
}

/* Nothing is changed in place, so the last vector may overlap the one before it. */
DLR_INLINE void dlr_gate_gradients(bool lstm, dlr_gate_row at, dlr_gradient_row d) {
    int64_t last = at.units - DLR_LANES;
    if (last < 0)
        lstm ? lstm_gradients(at, d, 0, at.units) : gru_gradients(at, d, 0, at.units);
    else if (lstm)
        for (int64_t j = 0; j < at.units; j += DLR_LANES) lstm_gradients(at, d, dlr_min64(j, last), DLR_LANES);
    else
        for (int64_t j = 0; j < at.units; j += DLR_LANES) gru_gradients(at, d, dlr_min64(j, last), DLR_LANES);
}

#undef GET
#undef PUT
#undef GET_WAY
#undef PUT_WAY
#undef EACH_GROUP
#undef EACH_VECTOR
#undef EACH_RUN
#undef EACH_WAY
#undef HELPER

#endif
