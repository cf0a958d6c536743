/* The RANDOM kernel, one element at a time. */
#include "cpu/element.h"
#include "cpu/routine.h"
#include "philox.h"
#include <math.h>

static uint32_t word_at(const dlr_numbers *numbers, uint64_t position) {
    return dlr_philox(numbers->seed, numbers->draw, position / 4).word[position % 4];
}

static double unit_at(const dlr_numbers *numbers, uint64_t position) {
    return dlr_unit_double(dlr_random_wide(numbers->seed, numbers->draw, position));
}

static double rounded_to(dlr_dtype dtype, double value) {
    if (dtype == DLR_FLOAT16) return dlr_from_float16(dlr_to_float16((float)value));
    return dtype == DLR_BFLOAT16 ? dlr_from_bfloat16(dlr_to_bfloat16((float)value)) : value;
}

static double uniform(const dlr_numbers *numbers, dlr_dtype dtype, uint64_t position) {
    double low = numbers->num[0], high = numbers->num[1];
    double value = dtype == DLR_FLOAT64 ? low + unit_at(numbers, position) * (high - low)
                                        : dlr_uniform_float(word_at(numbers, position), (float)low, (float)high);
    return rounded_to(dtype, value) < rounded_to(dtype, high) ? value : low;
}

static double normal(const dlr_numbers *numbers, dlr_dtype dtype, uint64_t position) {
    uint64_t first = position - position % 2;
    bool wide = dtype == DLR_FLOAT64;
    double tail = wide ? 1 - unit_at(numbers, first) : dlr_positive_unit_float(word_at(numbers, first));
    double angle = 2 * M_PI * (wide ? unit_at(numbers, first + 1) : word_at(numbers, first + 1) * 0x1p-32);
    return numbers->num[0] + numbers->num[1] * sqrt(-2 * log(tail)) * (position % 2 ? sin(angle) : cos(angle));
}

static double bernoulli(const dlr_numbers *numbers, uint64_t position) {
    double scaled = numbers->num[0] * 256, whole = floor(scaled);
    uint32_t byte = word_at(numbers, position / 4) >> position % 4 * 8 & 0xffu;
    bool success =
        byte == whole ? dlr_bernoulli_tie(numbers->seed, numbers->draw, position, scaled - whole) : byte < whole;
    return success ? numbers->num[1] : 0;
}

static double integer(const dlr_numbers *numbers, uint64_t position) {
    int64_t low = (int64_t)numbers->num[0];
    unsigned __int128 range = (uint64_t)((int64_t)numbers->num[1] - low);
    return (double)(low + (int64_t)(range * dlr_random_wide(numbers->seed, numbers->draw, position) >> 64));
}

static void run_random(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *y = instr->out[0];
    const dlr_numbers *numbers = &instr->numbers;
    for (int64_t i = 0, count = dlr_view_numel(y); i < count; i++) {
        double value;
        switch ((dlr_distribution)instr->attr[0]) {
        case DLR_UNIFORM: value = uniform(numbers, y->dtype, (uint64_t)i); break;
        case DLR_NORMAL: value = normal(numbers, y->dtype, (uint64_t)i); break;
        case DLR_BERNOULLI: value = bernoulli(numbers, (uint64_t)i); break;
        default: value = integer(numbers, (uint64_t)i); break;
        }
        dlr_store(y, dlr_offset_of(y, i), value);
    }
}

DLR_ROUTINES(random) = {{.kernel = DLR_KERNEL_RANDOM, .run = run_random}, {0}};
