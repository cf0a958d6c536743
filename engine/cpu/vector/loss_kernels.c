/* The element-wise losses of float32 tensors that share one dense layout. The compiler vectorises the plain loops. */
#include "fast_math.h"
#include "lanes.h"

enum { BLOCK = 512, TASK_ELEMENTS = 16 * BLOCK };

/* What a task leaves. */
typedef struct partial {
    double sum;
    int64_t bad; /* the first offset whose operands are no probabilities, or -1 */
} partial;

typedef struct losses {
    const dlr_instr *instr;
    int64_t count;
    partial *partials;
} losses;

#define EACH(formula) \
    for (int64_t i = 0; i < count; i++) { \
        float x = input[i], t = target[i]; \
        out[i] = (formula); \
    } \
    break

DLR_INLINE float huber(float distance, float delta) {
    return distance < delta ? 0.5f * distance * distance : delta * (distance - 0.5f * delta);
}

DLR_INLINE float at_least(float value, float least) { return value < least ? least : value; }

static void compute_losses(int64_t kind, float delta, const float *input, const float *target, float *restrict out,
                           int64_t count) {
    switch (kind) {
    case DLR_LOSS_SQUARED: EACH((x - t) * (x - t));
    case DLR_LOSS_ABSOLUTE: EACH(fabsf(x - t));
    case DLR_LOSS_HUBER: EACH(huber(fabsf(x - t), delta));
    case DLR_LOSS_LOGISTIC: EACH(((x > 0 ? 1.0f : 0.0f) - t) * x + dlr_log1pf(dlr_expf(-fabsf(x))));
    default: EACH((t - 1) * at_least(dlr_log1pf(-x), -100) - t * at_least(dlr_logf(x), -100));
    }
}

static void compute_slopes(int64_t kind, float delta, const float *input, const float *target, float *restrict out,
                           int64_t count) {
    switch (kind) {
    case DLR_LOSS_SQUARED: EACH(2 * (x - t));
    case DLR_LOSS_ABSOLUTE: EACH((x > t ? 1.0f : 0.0f) - (x < t ? 1.0f : 0.0f));
    case DLR_LOSS_HUBER: EACH(fabsf(x - t) > delta ? copysignf(delta, x - t) : x - t);
    case DLR_LOSS_LOGISTIC: EACH(dlr_sigmoidf(x) - t);
    default: EACH((x - t) / at_least(x * (1 - x), 1e-12f));
    }
}

DLR_INLINE bool are_probabilities(float x, float t) { return (x >= 0) & (x <= 1) & (t >= 0) & (t <= 1); }

static int64_t first_improbable(const float *input, const float *target, int64_t start, int64_t end) {
    int32_t good = 0;
    for (int64_t i = start; i < end; i++) good += are_probabilities(input[i], target[i]);
    if (good == end - start) return -1;
    while (are_probabilities(input[start], target[start])) start++;
    return start;
}

static void run_blocks(void *argument, int64_t task, int thread) {
    (void)thread;
    const losses *l = argument;
    const dlr_instr *instr = l->instr;
    const float *input = instr->in[0]->data, *target = instr->in[1]->data,
                *dy = instr->in[2] ? instr->in[2]->data : NULL;
    int64_t kind = instr->attr[0], start = task * TASK_ELEMENTS, end = dlr_min64(start + TASK_ELEMENTS, l->count);
    bool summed = instr->attr[1] != 0;
    float scale = (float)(instr->numbers.num[0] * (dy && summed ? dy[0] : 1)), delta = (float)instr->numbers.num[1];
    partial result = {0, kind == DLR_LOSS_BINARY && !dy ? first_improbable(input, target, start, end) : -1};

    for (int64_t at = start; at < end; at += BLOCK) {
        float block[BLOCK];
        int64_t count = dlr_min64(BLOCK, end - at);
        (dy ? compute_slopes : compute_losses)(kind, delta, input + at, target + at, block, count);
        if (summed && !dy) {
            vfloat sum = {0};
            DLR_FOR_VECTORS(i, n, count, { sum += v_read(block + i, n); });
            result.sum += v_sum(sum);
        } else {
            float *out = (float *)instr->out[0]->data + at;
            DLR_FOR_VECTORS(i, n, count, {
                vfloat value = v_read(block + i, n) * scale;
                v_write(out + i, dy && !summed ? value * v_read(dy + at + i, n) : value, n);
            });
        }
    }
    l->partials[task] = result;
}

static int64_t count_tasks(const dlr_instr *instr) { return dlr_ceil_div(dlr_view_numel(instr->in[0]), TASK_ELEMENTS); }

static size_t partial_bytes(const dlr_instr *instr, int threads) {
    (void)threads;
    return (size_t)count_tasks(instr) * sizeof(partial);
}

static void run(const dlr_instr *instr, dlr_cpu_job *job) {
    losses l = {instr, dlr_view_numel(instr->in[0]), job->workspace};
    int64_t tasks = count_tasks(instr);
    dlr_parallel(job->pool, tasks, run_blocks, &l);
    double sum = 0;
    for (int64_t task = 0; task < tasks; task++) {
        int64_t bad = l.partials[task].bad;
        if (bad >= 0) {
            const float *input = instr->in[0]->data, *target = instr->in[1]->data;
            dlr_cpu_fail(job, DLR_IMPROBABLE_MESSAGE, input[bad], target[bad]);
            return;
        }
        sum += l.partials[task].sum;
    }
    if (instr->kernel == DLR_KERNEL_LOSS && instr->attr[1])
        *(float *)instr->out[0]->data = (float)(instr->numbers.num[0] * sum);
}

static bool accepts(const dlr_instr *instr) {
    const dlr_view *x = instr->in[0], *dy = instr->in[2];
    const dlr_view *losses_or_dy = dy ? dy : instr->out[0];
    return dlr_floats_fill_block(x, x) && dlr_floats_fill_block(instr->in[1], x) &&
           dlr_floats_fill_block(losses_or_dy, x) && (!dy || dlr_floats_fill_block(instr->out[0], x));
}

DLR_ROUTINES(loss) = {
    {DLR_KERNEL_LOSS, run, accepts, partial_bytes}, {DLR_KERNEL_LOSS_GRAD, run, accepts, partial_bytes}, {0}};
