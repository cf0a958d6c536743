/* RANDOM for float32. A task makes the bits of a run of row-major positions, turns them into values and stores those.
 * The loops are plain, and written so that the compiler vectorises them. */
#include "cpu/vector/simd.h"
#include "fast_math.h"
#include "philox.h"

enum { RUN = 4096 };

static void make_bits(uint32_t *restrict words, const dlr_numbers *numbers, int64_t first, int64_t blocks) {
    /* A run starts at a multiple of its length, so within it only the counter's low word changes. */
    const uint64_t seed = numbers->seed, draw = numbers->draw, high = (uint64_t)first >> 32 << 32;
    for (uint32_t k = 0; k < (uint32_t)blocks; k++) {
        dlr_random_block block = dlr_philox(seed, draw, high | ((uint32_t)first + k));
        for (size_t word = 0; word < 4; word++) words[4 * (size_t)k + word] = block.word[word];
    }
}

static void uniform(float *restrict values, const uint32_t *words, const dlr_numbers *numbers, int64_t count) {
    float low = (float)numbers->num[0], high = (float)numbers->num[1];
    for (int64_t i = 0; i < count; i++) values[i] = dlr_uniform_float(words[i], low, high);
}

/* `count` is even. The angle is a number of quarter turns and a rest within 45 degrees, where short series suffice. */
static void normal(float *restrict values, const uint32_t *words, const dlr_numbers *numbers, int64_t count) {
    float mean = (float)numbers->num[0], deviation = (float)numbers->num[1];
    for (int64_t i = 0; i < count; i += 2) {
        float radius = deviation * sqrtf(-2.0f * dlr_logf(dlr_positive_unit_float(words[i])));
        uint32_t quarters = (words[i + 1] + (1u << 29)) >> 30;
        float t = (float)(int32_t)(words[i + 1] - (quarters << 30)) * (float)(2 * M_PI * 0x1p-32), z = t * t;
        float sine = (((z * (1.0f / 362880) - 1.0f / 5040) * z + 1.0f / 120) * z - 1.0f / 6) * z * t + t;
        float cosine = (((z * (1.0f / 40320) - 1.0f / 720) * z + 1.0f / 24) * z - 0.5f) * z + 1.0f;
        radius = quarters & 2 ? -radius : radius;
        values[i] = mean + radius * (quarters & 1 ? -sine : cosine);
        values[i + 1] = mean + radius * (quarters & 1 ? cosine : sine);
    }
}

static void bernoulli(float *restrict values, const uint8_t *bytes, const dlr_numbers *numbers, int64_t start,
                      int64_t count) {
    int32_t threshold = (int32_t)(numbers->num[0] * 256);
    double rest = numbers->num[0] * 256 - threshold;
    float success = (float)numbers->num[1];
    for (int64_t i = 0; i < count; i++) values[i] = bytes[i] < threshold ? success : 0.0f;
    if (rest == 0) return;
    for (const uint8_t *tie = bytes; (tie = memchr(tie, threshold, (size_t)(bytes + count - tie))); tie++) {
        bool won = dlr_bernoulli_tie(numbers->seed, numbers->draw, (uint64_t)(start + (tie - bytes)), rest);
        values[tie - bytes] = success * (float)won;
    }
}

typedef struct filling {
    const dlr_instr *instr;
    dlr_view y; /* with neighbouring dimensions merged where memory allows */
    int64_t count;
} filling;

static void store_strided(const dlr_view *y, const float *values, int64_t start, int64_t count) {
    int last = y->ndim - 1;
    int64_t place[DLR_MAX_DIMS], offset = 0, step = y->stride[last];
    for (int d = last; d >= 0; d--) {
        place[d] = start % y->shape[d];
        start /= y->shape[d];
        offset += place[d] * y->stride[d];
    }
    while (count > 0) {
        int64_t length = dlr_min64(count, y->shape[last] - place[last]);
        float *to = (float *)y->data + offset;
#pragma GCC unroll 4
        for (int64_t i = 0; i < length; i++) to[i * step] = values[i];
        values += length;
        count -= length;
        for (int d = last; d > 0; d--) {
            offset += y->stride[d - 1] - place[d] * y->stride[d];
            place[d] = 0;
            if (++place[d - 1] < y->shape[d - 1]) break;
        }
    }
}

static void fill_task(void *argument, int64_t task, int thread) {
    (void)thread;
    const filling *fill = argument;
    const dlr_numbers *numbers = &fill->instr->numbers;
    _Alignas(64) uint32_t words[RUN];
    _Alignas(64) float buffer[RUN];
    int64_t start = task * RUN, count = dlr_min64(RUN, fill->count - start);
    bool direct = fill->y.ndim == 1 && fill->y.stride[0] == 1 && count % 2 == 0;
    float *values = direct ? (float *)fill->y.data + start : buffer;
    int64_t distribution = fill->instr->attr[0], per_block = distribution == DLR_BERNOULLI ? 16 : 4;
    make_bits(words, numbers, start / per_block, dlr_ceil_div(count, per_block));
    if (distribution == DLR_BERNOULLI)
        bernoulli(values, (const uint8_t *)words, numbers, start, count);
    else if (distribution == DLR_UNIFORM)
        uniform(values, words, numbers, count);
    else
        normal(values, words, numbers, count + count % 2);
    if (!direct) store_strided(&fill->y, values, start, count);
}

static void run_random(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *y = instr->out[0];
    filling fill = {instr, {.data = y->data, .ndim = 1, .shape = {1}, .stride = {1}}, dlr_view_numel(y)};
    for (int d = 0; d < y->ndim; d++) {
        int last = fill.y.ndim - 1;
        if (y->shape[d] == 1) continue;
        if (fill.y.shape[last] > 1 && fill.y.stride[last] != y->shape[d] * y->stride[d])
            fill.y.shape[last = fill.y.ndim++] = 1;
        fill.y.shape[last] *= y->shape[d];
        fill.y.stride[last] = y->stride[d];
    }
    dlr_parallel(job->pool, dlr_ceil_div(fill.count, RUN), fill_task, &fill);
}

static bool accepts(const dlr_instr *instr) {
    return instr->out[0]->dtype == DLR_FLOAT32 && instr->attr[0] != DLR_INTEGER &&
           __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
}

DLR_ROUTINES(random) = {{.kernel = DLR_KERNEL_RANDOM, .run = run_random, .accepts = accepts}, {0}};
