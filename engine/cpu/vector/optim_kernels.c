/* The optimisers' updates for dense operands that share one memory order. The formulas are in kernels/optim.h. */
#include "convert.h"
#include "cpu/vector/lanes.h"

/* A task is a few microseconds of work. Half-precision weights pass through float32 a block at a time. */
enum { TASK_SIZE = 8192, HALF_BLOCK = 512 };

/* A run of elements. The arrays are in the order of the outputs, and NULL for absent state. */
typedef struct span {
    float *out[DLR_UPDATE_OUTPUTS];
    const float *gradient;
    int64_t count;
} span;

typedef struct factors {
    float sign, decay, rate, momentum, intake, keep, fresh, epsilon, correction, shrink;
    bool nesterov;
} factors;

DLR_INLINE vfloat square_root(vfloat value) {
    for (int i = 0; i < DLR_LANES; i++) value[i] = __builtin_sqrtf(value[i]);
    return value;
}

DLR_INLINE vfloat store(float *to, vfloat value, int64_t lanes) {
    v_write(to, value, lanes);
    return value;
}

DLR_INLINE vfloat average_square(const factors *f, float *average, vfloat g, int64_t lanes) {
    return store(average, f->keep * v_read(average, lanes) + f->fresh * g * g, lanes);
}

DLR_INLINE vfloat move_towards(float *average, vfloat g, float weight, int64_t lanes) {
    vfloat old = v_read(average, lanes);
    return store(average, old + weight * (g - old), lanes);
}

/* Updates `lanes` elements from position `i` on. `kernel` is a constant wherever this is inlined. */
DLR_INLINE void update_lanes(dlr_kernel kernel, const factors *f, const span *s, int64_t i, int64_t lanes) {
    vfloat w = v_read(s->out[0] + i, lanes), g = f->sign * v_read(s->gradient + i, lanes);
    if (f->decay != 0) g += f->decay * w;

    if (kernel == DLR_KERNEL_SGD) {
        if (s->out[1]) {
            vfloat buffer = store(s->out[1] + i, f->momentum * v_read(s->out[1] + i, lanes) + f->intake * g, lanes);
            g = f->nesterov ? g + f->momentum * buffer : buffer;
        }
    } else if (kernel == DLR_KERNEL_ADAM) {
        vfloat square = average_square(f, s->out[1] + i, g, lanes);
        if (s->out[3]) {
            vfloat top = v_read(s->out[3] + i, lanes);
            square = store(s->out[3] + i, v_select(top > square, top, square), lanes);
        }
        g = move_towards(s->out[2] + i, g, f->intake, lanes) / (f->correction * square_root(square) + f->epsilon);
        w *= f->shrink;
    } else if (kernel == DLR_KERNEL_RMSPROP) {
        vfloat square = average_square(f, s->out[1] + i, g, lanes);
        if (s->out[3]) {
            vfloat mean = move_towards(s->out[3] + i, g, f->fresh, lanes);
            square = v_relu(square - mean * mean);
        }
        g /= square_root(square) + f->epsilon;
        if (s->out[2]) g = store(s->out[2] + i, f->momentum * v_read(s->out[2] + i, lanes) + g, lanes);
    } else {
        vfloat square = average_square(f, s->out[1] + i, g, lanes);
        g *= square_root((v_read(s->out[2] + i, lanes) + f->epsilon) / (square + f->epsilon));
        average_square(f, s->out[2] + i, g, lanes);
    }
    store(s->out[0] + i, w - f->rate * g, lanes);
}

DLR_INLINE void update_all(dlr_kernel kernel, const factors *f, const span *s) {
    DLR_FOR_VECTORS(i, lanes, s->count, update_lanes(kernel, f, s, i, lanes););
}

/* Never inlined, so that no arithmetic can move across a change of the floating-point mode. */
static __attribute__((noinline)) void update_span(const dlr_instr *instr, span s) {
    const double *num = instr->numbers.num;
    const factors f = {
        .sign = (float)num[DLR_UPDATE_SIGN],
        .decay = (float)num[DLR_UPDATE_DECAY],
        .rate = (float)num[DLR_UPDATE_RATE],
        .momentum = (float)num[DLR_UPDATE_MOMENTUM],
        .intake = (float)num[DLR_UPDATE_INTAKE],
        .keep = (float)num[DLR_UPDATE_KEEP],
        .fresh = (float)(1 - num[DLR_UPDATE_KEEP]),
        .epsilon = (float)num[DLR_UPDATE_EPSILON],
        .correction = (float)num[DLR_UPDATE_CORRECTION],
        .shrink = (float)num[DLR_UPDATE_SHRINK],
        .nesterov = instr->attr[0] != 0,
    };
    switch (instr->kernel) {
    case DLR_KERNEL_SGD: update_all(DLR_KERNEL_SGD, &f, &s); break;
    case DLR_KERNEL_ADAM: update_all(DLR_KERNEL_ADAM, &f, &s); break;
    case DLR_KERNEL_RMSPROP: update_all(DLR_KERNEL_RMSPROP, &f, &s); break;
    default: update_all(DLR_KERNEL_ADADELTA, &f, &s); break;
    }
}

static span span_at(const dlr_instr *instr, int64_t start, int64_t count, float *weights, const float *gradient) {
    span s = {.out = {weights}, .gradient = gradient, .count = count};
    for (int k = 1; k < DLR_UPDATE_OUTPUTS; k++)
        if (instr->out[k]) s.out[k] = (float *)instr->out[k]->data + start;
    return s;
}

static void update_half_block(const dlr_instr *instr, int64_t start, int64_t count) {
    float weights[HALF_BLOCK] = {0}, gradient[HALF_BLOCK] = {0};
    uint16_t *half_weights = (uint16_t *)instr->out[0]->data + start;
    const uint16_t *half_gradient = (const uint16_t *)instr->in[0]->data + start;
    bool brain = instr->out[0]->dtype == DLR_BFLOAT16;
    for (int64_t i = 0; i < count; i++) {
        weights[i] = brain ? dlr_from_bfloat16(half_weights[i]) : dlr_from_float16(half_weights[i]);
        gradient[i] = brain ? dlr_from_bfloat16(half_gradient[i]) : dlr_from_float16(half_gradient[i]);
    }
    update_span(instr, span_at(instr, start, count, weights, gradient));
    for (int64_t i = 0; i < count; i++)
        half_weights[i] = brain ? dlr_to_bfloat16(weights[i]) : dlr_to_float16(weights[i]);
}

static void update_task(void *argument, int64_t task, int thread) {
    (void)thread;
    const dlr_instr *instr = argument;
    int64_t start = task * TASK_SIZE, end = dlr_min64(start + TASK_SIZE, dlr_view_numel(instr->out[0]));
    if (instr->out[0]->dtype == DLR_FLOAT32) {
        float *weights = instr->out[0]->data;
        const float *gradient = instr->in[0]->data;
        update_span(instr, span_at(instr, start, end - start, weights + start, gradient + start));
    } else {
        for (; start < end; start += HALF_BLOCK) update_half_block(instr, start, dlr_min64(HALF_BLOCK, end - start));
    }
}

static void update(const dlr_instr *instr, dlr_cpu_job *job) {
    dlr_parallel(job->pool, dlr_ceil_div(dlr_view_numel(instr->out[0]), TASK_SIZE), update_task, (void *)instr);
}

static bool accepts(const dlr_instr *instr) {
    const dlr_view *weights = instr->out[0];
    int64_t last = 0;
    for (int d = 0; d < weights->ndim; d++) {
        if (weights->shape[d] == 1) continue;
        last += (weights->shape[d] - 1) * weights->stride[d];
        if (instr->in[0]->stride[d] != weights->stride[d]) return false;
        for (int k = 1; k < DLR_UPDATE_OUTPUTS; k++)
            if (instr->out[k] && instr->out[k]->stride[d] != weights->stride[d]) return false;
    }
    /* An output repeats no element, so it is dense if its last one comes this early. */
    return weights->dtype != DLR_FLOAT64 && last == dlr_view_numel(weights) - 1;
}

DLR_ROUTINES(optim) = {
    {DLR_KERNEL_SGD, update, accepts},
    {DLR_KERNEL_ADAM, update, accepts},
    {DLR_KERNEL_RMSPROP, update, accepts},
    {DLR_KERNEL_ADADELTA, update, accepts},
    {0},
};
