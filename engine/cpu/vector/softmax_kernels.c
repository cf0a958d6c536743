/* Softmax of dense float32 tensors, seen as [outer, length, inner]. If `inner` is 1, vectors run along a line;
 * otherwise each lane has a line of its own. */
#include "fast_math.h"
#include "lanes.h"

enum { TASK_ELEMENTS = 4096 };

typedef struct softmax {
    const float *in, *dy;
    float *out;
    bool logarithm;
    int64_t length, inner, bundles_across, bundles, bundles_per_task;
} softmax;

/* The lines that are worked on together: one, or `width` of them side by side. */
typedef struct bundle {
    int64_t start, length, step, width;
} bundle;

/* Runs the statements for each vector of the bundle `b`, at the offset `at`. */
#define FOR_BUNDLE(b, along, at, lanes, ...) \
    if (along) \
        DLR_FOR_VECTORS(i, lanes, (b).length, { \
            int64_t at = (b).start + i; \
            __VA_ARGS__ \
        }); \
    else \
        for (int64_t i = 0, at = (b).start, lanes = (b).width; i < (b).length; i++, at += (b).step) { \
            __VA_ARGS__ \
        }

/* As dlr_expf() for x <= 0, in half the instructions: at -88 the power of two has no bits left, and gives 0. */
DLR_INLINE vfloat exponential(vfloat x) {
    typedef uint32_t vbits __attribute__((vector_size(4 * DLR_LANES)));
    x = v_clamp(x, -88.0f, 88.0f);
    vfloat shifted = x * 1.44269504f + (0x1.8p23f + 127), whole = shifted - (0x1.8p23f + 127);
    vfloat r = x - whole * 0x1.62e4p-1f - whole * 1.42860682e-6f, square = r * r;
    vfloat high = (r * (1.0f / 5040) + 1.0f / 720) * square + (r * (1.0f / 120) + 1.0f / 24);
    vfloat rest = (high * square + (r * (1.0f / 6) + 0.5f)) * square + r;
    vfloat scale = (vfloat)((vbits)shifted << 23);
    return rest * scale + scale;
}

DLR_INLINE vfloat logarithm(vfloat value) {
    float cells[DLR_LANES];
    v_store(cells, value);
    _Pragma("GCC unroll 1") for (int i = 0; i < DLR_LANES; i++) cells[i] = dlr_logf(cells[i]);
    return v_load(cells);
}

DLR_INLINE float largest_lane(vfloat value) {
    float cells[DLR_LANES];
    v_store(cells, value);
    DLR_UNROLLED for (int half = DLR_LANES / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; i++) cells[i] = cells[i + half] > cells[i] ? cells[i + half] : cells[i];
    }
    return cells[0];
}

/* The maximum skips NaN, which reaches every result through the sum. */
DLR_INLINE void forward(const softmax *s, bundle b, bool along) {
    const float *x = s->in;
    float *y = s->out;
    const bool logs = s->logarithm;
    const vfloat zero = {0};
    vfloat top = v_splat(-INFINITY), sum = zero;
    FOR_BUNDLE(b, along, at, n, {
        vfloat value = v_fill_rest(v_read(x + at, n), n, top);
        top = v_select(value > top, value, top);
    })
    if (along) top = v_splat(largest_lane(top));
    FOR_BUNDLE(b, along, at, n, {
        vfloat power = exponential(v_fill_rest(v_read(x + at, n) - top, n, zero));
        sum += v_fill_rest(power, n, zero);
        if (!logs) v_write(y + at, power, n);
    })
    if (along) sum = v_splat(v_sum(sum));
    vfloat factor = logs ? logarithm(sum) : 1 / sum;
    FOR_BUNDLE(b, along, at, n,
               { v_write(y + at, logs ? v_read(x + at, n) - top - factor : v_read(y + at, n) * factor, n); })
}

DLR_INLINE void backward(const softmax *s, bundle b, bool along) {
    const float *y = s->in, *dy = s->dy;
    float *dx = s->out;
    const bool logs = s->logarithm;
    vfloat sum = {0};
    FOR_BUNDLE(b, along, at, n, { sum += logs ? v_read(dy + at, n) : v_read(dy + at, n) * v_read(y + at, n); })
    if (along) sum = v_splat(v_sum(sum));
    FOR_BUNDLE(b, along, at, n, {
        vfloat result = v_read(y + at, n), gradient = v_read(dy + at, n);
        v_write(dx + at, logs ? gradient - exponential(result) * sum : result * (gradient - sum), n);
    })
}

static void run_bundles(void *argument, int64_t task, int thread) {
    (void)thread;
    const softmax *s = argument;
    int64_t first = task * s->bundles_per_task, end = dlr_min64(first + s->bundles_per_task, s->bundles);
    for (int64_t number = first; number < end; number++) {
        if (s->inner == 1) {
            bundle b = {number * s->length, s->length, 1, 1};
            s->dy ? backward(s, b, true) : forward(s, b, true);
        } else {
            int64_t outer = number / s->bundles_across, lane = number % s->bundles_across * DLR_LANES;
            bundle b = {outer * s->length * s->inner + lane, s->length, s->inner,
                        dlr_min64(DLR_LANES, s->inner - lane)};
            s->dy ? backward(s, b, false) : forward(s, b, false);
        }
    }
}

static void run(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *x = instr->in[0];
    softmax s = {x->data, instr->in[1] ? instr->in[1]->data : NULL, instr->out[0]->data, instr->attr[1] != 0};
    s.length = x->shape[instr->attr[0]];
    s.inner = s.length > 1 ? x->stride[instr->attr[0]] : dlr_view_numel(x);
    s.bundles_across = dlr_ceil_div(s.inner, DLR_LANES);
    s.bundles = dlr_view_numel(x) / (s.length * s.inner) * s.bundles_across;
    s.bundles_per_task = dlr_ceil_div(TASK_ELEMENTS, s.length * dlr_min64(s.inner, DLR_LANES));
    dlr_parallel(job->pool, dlr_ceil_div(s.bundles, s.bundles_per_task), run_bundles, &s);
}

static bool accepts(const dlr_instr *instr) {
    const dlr_view *x = instr->in[0];
    return dlr_floats_fill_block(x, x) && dlr_floats_fill_block(instr->out[0], x) &&
           (!instr->in[1] || dlr_floats_fill_block(instr->in[1], x));
}

DLR_ROUTINES(softmax) = {{DLR_KERNEL_SOFTMAX, run, accepts}, {DLR_KERNEL_SOFTMAX_GRAD, run, accepts}, {0}};
