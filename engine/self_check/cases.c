/* Sizes are odd, and large enough for several blocks of threads. */
#include "self_check/cases.h"
#include "kernels/chain.h"
#include "kernels/recurrence.h"
#include "kernels/windows.h"

/* clang-format off */
#define WITHIN(low, high, layout, dtype, ...) {DLR_CHECK_##layout, DLR_##dtype, low, high, {__VA_ARGS__}}
#define ANY(...) WITHIN(-2, 2, __VA_ARGS__)
#define POSITIVE(...) WITHIN(0.25, 2, __VA_ARGS__)
#define MATRIX(dtype) ANY(ROWS, dtype, 37, 131)
#define IMAGES(dtype, channels, height, width) ANY(CHANNELS, dtype, 3, channels, height, width)
#define PER_CHANNEL POSITIVE(ROWS, FLOAT32, 1, 24, 1, 1)
#define PER_ROW POSITIVE(ROWS, FLOAT32, 37, 1)
#define STATE POSITIVE(ROWS, FLOAT32, 37, 131)

/* In the order of dlr_update_number. */
#define UPDATE_NUMBERS {1, 0.05, 0.3, 0.8, 0.2, 0.9, 1e-3, 1.5, 0.95}
#define OVERLAPPING(kind, padding) {DLR_WINDOW_##kind, 3, 3, 2, 2, padding, padding, 1, 1}
#define SAME_SIZE {1, 1, 1, 1, 1, 1, 1}
#define SPARSE {2, 2, 1, 0, 1, 2, 2}

#define CONVOLUTIONS(text, dtype, settings, inputs, height, width) \
    {DLR_KERNEL_CONV, text, {IMAGES(dtype, 16, 9, 11), ANY(ROWS, dtype, 8, inputs, 3, 3), ANY(ROWS, dtype, 8)}, \
     {IMAGES(dtype, 8, height, width)}, settings, .epilogue = DLR_THEN_RELU}, \
    {DLR_KERNEL_CONV_DATA, text, {IMAGES(dtype, 8, height, width), ANY(ROWS, dtype, 8, inputs, 3, 3)}, \
     {IMAGES(dtype, 16, 9, 11)}, settings, .epilogue = DLR_THEN_ADD | DLR_THEN_GATE}, \
    {DLR_KERNEL_CONV_WEIGHT, text, {IMAGES(dtype, 16, 9, 11), IMAGES(dtype, 8, height, width)}, \
     {ANY(ROWS, dtype, 8, inputs, 3, 3), ANY(ROWS, dtype, 8)}, settings}

/* 5 steps of 7 samples, with 3 inputs and 11 units. */
#define LAYER(dtype, gates, states) \
    ANY(ROWS, dtype, 5, 7, 3), WITHIN(-0.5, 0.5, ROWS, dtype, (int64_t)(gates) * 11 * (3 + 11 + 2)), \
    ANY(ROWS, dtype, states, 7, 11)
#define RECURRENCES(text, dtype, lstm, deterministic) \
    {DLR_KERNEL_RECURRENT, text, {LAYER(dtype, 3 + (lstm), 1 + (lstm))}, {ANY(ROWS, dtype, 6 + (lstm), 7, 11)}, \
     {lstm, false, deterministic}}, \
    {DLR_KERNEL_RECURRENT_GRAD, text, {LAYER(dtype, 3 + (lstm), 1 + (lstm)), ANY(ROWS, dtype, 6 + (lstm), 7, 11)}, \
     {ANY(ROWS, dtype, 1 + (lstm), 7, 11), ANY(ROWS, dtype, (int64_t)(3 + (lstm)) * 11 * (3 + 11 + 2)), \
      ANY(ROWS, dtype, 5, 7, 3)}, {lstm, false, deterministic}}
/* clang-format on */

/* Turns each number below 9 into the position of that pixel of its OVERLAPPING window. */
static void place_maxima(const dlr_instr *instr) {
    const dlr_view *positions = instr->in[1];
    int64_t channels = positions->shape[1], rows = positions->shape[2], columns = positions->shape[3];
    int32_t *values = positions->data;
    for (int64_t i = 0, count = dlr_view_numel(positions); i < count; i++) {
        int64_t row = i / channels / columns % rows * 2 + values[i] / 3;
        values[i] = (int32_t)(row * instr->out[0]->shape[3] + i / channels % columns * 2 + values[i] % 3);
    }
}

/* clang-format off */
static const dlr_check_case listed[] = {
    {DLR_KERNEL_COPY, "dense", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32)}},
    {DLR_KERNEL_COPY, "transposed", {ANY(COLUMNS, FLOAT64, 3, 37, 67)}, {ANY(ROWS, FLOAT32, 3, 37, 67)}},
    {DLR_KERNEL_COPY, "with gaps", {ANY(GAPS, FLOAT16, 37, 131)}, {ANY(GAPS, BFLOAT16, 37, 131)}},
    {DLR_KERNEL_COPY, "to integers", {WITHIN(-99, 99, ROWS, FLOAT32, 4847)}, {ANY(ROWS, INT8, 4847)}},
    {DLR_KERNEL_COPY, "tiny", {ANY(ROWS, FLOAT32, 1000)}, {ANY(ROWS, BFLOAT16, 1000)}},
    {DLR_KERNEL_COPY, "filling", .out = {MATRIX(INT64)}, .num = {7}},

    {DLR_KERNEL_POINTWISE, "broadcast", {ANY(REPEATED, FLOAT32, 37, 131), ANY(GAPS, INT32, 37, 131)}, {MATRIX(FLOAT32)},
     {DLR_FUNCTION_ADD_SCALED, DLR_FLOAT32}, {0, 0, 0.75}},
    {DLR_KERNEL_POINTWISE, "tiny", {ANY(ROWS, FLOAT32, 67), ANY(ROWS, FLOAT32, 67)}, {ANY(ROWS, FLOAT32, 67)},
     {DLR_FUNCTION_LERP, DLR_FLOAT32}, {0, 0, 0.1}},
    {DLR_KERNEL_POINTWISE, "gelu", {MATRIX(FLOAT64)}, {MATRIX(FLOAT64)}, {DLR_FUNCTION_GELU, DLR_FLOAT64}},
    {DLR_KERNEL_POINTWISE, "tanh", {MATRIX(FLOAT16)}, {MATRIX(FLOAT16)}, {DLR_FUNCTION_TANH, DLR_FLOAT32}},
    {DLR_KERNEL_POINTWISE, "mul", {MATRIX(BFLOAT16), MATRIX(BFLOAT16)}, {MATRIX(BFLOAT16)},
     {DLR_FUNCTION_MUL, DLR_FLOAT32}},

    {DLR_KERNEL_REDUCE, "one sum", {POSITIVE(ROWS, FLOAT32, 70001)}, {ANY(ROWS, FLOAT32, 1)}, {DLR_REDUCE_SUM, 1},
     {0.5}},
    {DLR_KERNEL_REDUCE, "sums of channels", {IMAGES(BFLOAT16, 24, 13, 17)}, {ANY(ROWS, BFLOAT16, 1, 24, 1, 1)},
     {DLR_REDUCE_SUM, 13}, {1}},
    {DLR_KERNEL_REDUCE, "sums of rows", {MATRIX(INT32)}, {ANY(ROWS, INT64, 37, 1)}, {DLR_REDUCE_SUM, 2}, {1}},
    {DLR_KERNEL_REDUCE, "products", {POSITIVE(ROWS, FLOAT64, 5, 701)}, {ANY(ROWS, FLOAT64, 1, 701)},
     {DLR_REDUCE_PROD, 1}, {1}},
    {DLR_KERNEL_REDUCE, "minima", {MATRIX(FLOAT16)}, {ANY(ROWS, FLOAT16, 37, 1)}, {DLR_REDUCE_MIN, 2}, {1}},
    {DLR_KERNEL_REDUCE, "maxima", {ANY(GAPS, FLOAT32, 37, 131)}, {ANY(ROWS, FLOAT32, 1, 131)}, {DLR_REDUCE_MAX, 1},
     {1}},
    {DLR_KERNEL_REDUCE, "argmin", {MATRIX(FLOAT32)}, {ANY(ROWS, INT64, 37, 1)}, {DLR_REDUCE_ARGMIN, 2}, {1}},
    {DLR_KERNEL_REDUCE, "argmax among ties", {WITHIN(0, 9000, ROWS, INT64, 40001)}, {ANY(ROWS, INT64, 1)},
     {DLR_REDUCE_ARGMAX, 1}, {1}},

    {DLR_KERNEL_GATHER, "rows", {MATRIX(FLOAT32), WITHIN(-37, 37, REPEATED, INT64, 29, 131)},
     {ANY(ROWS, FLOAT32, 29, 131)}, {0, true}},
    {DLR_KERNEL_GATHER, "elements", {MATRIX(FLOAT16), WITHIN(0, 131, ROWS, INT32, 37, 59)},
     {ANY(ROWS, FLOAT16, 37, 59)}, {1}},
    {DLR_KERNEL_GATHER, "indices out of range", {MATRIX(FLOAT32), WITHIN(0, 133, ROWS, INT64, 37, 59)},
     {ANY(ROWS, FLOAT32, 37, 59)}, {1}, .refused = true},
    {DLR_KERNEL_SCATTER, "setting", {ANY(ROWS, FLOAT32, 37, 59), WITHIN(0, 131, ROWS, INT64, 37, 59)},
     {MATRIX(FLOAT32)}, {1}},
    {DLR_KERNEL_SCATTER, "adding rows", {ANY(ROWS, FLOAT32, 59, 131), WITHIN(0, 37, REPEATED, INT64, 59, 131)},
     {MATRIX(FLOAT32)}, {0, false, true}},
    {DLR_KERNEL_SCATTER, "adding in any order", {ANY(ROWS, FLOAT32, 3001), WITHIN(0, 131, ROWS, INT64, 3001)},
     {ANY(ROWS, FLOAT32, 131)}, {0, false, true}, .hasty = true},
    {DLR_KERNEL_SORT, "short rows", {ANY(ROWS, FLOAT32, 11, 67)}, {ANY(ROWS, INT64, 11, 67)}, {1, true}},
    {DLR_KERNEL_SORT, "with ties", {WITHIN(0, 999, ROWS, INT64, 4501)}, {ANY(ROWS, INT64, 4501)}},
    {DLR_KERNEL_CUMSUM, "one row", {POSITIVE(ROWS, FLOAT32, 9001)}, {ANY(ROWS, FLOAT32, 9001)}},
    {DLR_KERNEL_CUMSUM, "columns, backwards", {MATRIX(INT32)}, {MATRIX(INT64)}, {0, true}},
    {DLR_KERNEL_ARANGE, "steps", .out = {ANY(ROWS, FLOAT32, 4847)}, .num = {-3, 0.125}},

    {DLR_KERNEL_RANDOM, "uniform", .out = {ANY(COLUMNS, FLOAT32, 37, 131)}, {DLR_UNIFORM}, {-1, 3}},
    {DLR_KERNEL_RANDOM, "normal", .out = {MATRIX(FLOAT32)}, {DLR_NORMAL}, {1, 2}},
    {DLR_KERNEL_RANDOM, "normal", .out = {MATRIX(FLOAT64)}, {DLR_NORMAL}, {1, 2}},
    {DLR_KERNEL_RANDOM, "Bernoulli", .out = {IMAGES(BFLOAT16, 24, 13, 17)}, {DLR_BERNOULLI}, {0.7, 2}},
    {DLR_KERNEL_RANDOM, "integers", .out = {MATRIX(INT64)}, {DLR_INTEGER}, {-5, 1000}},

    {DLR_KERNEL_MATMUL, "with a bias", {MATRIX(FLOAT32), ANY(COLUMNS, FLOAT32, 131, 72), ANY(ROWS, FLOAT32, 72)},
     {ANY(ROWS, FLOAT32, 37, 72)}, .epilogue = DLR_THEN_RELU},
    {DLR_KERNEL_MATMUL, "batched", {ANY(COLUMNS, FLOAT64, 3, 19, 33), ANY(ROWS, FLOAT64, 3, 33, 21)},
     {ANY(ROWS, FLOAT64, 3, 19, 21)}},
    {DLR_KERNEL_MATMUL, "with gaps", {ANY(GAPS, FLOAT32, 67, 35), ANY(GAPS, FLOAT32, 35, 69)},
     {ANY(ROWS, FLOAT32, 67, 69)}, .epilogue = DLR_THEN_GATE},
    {DLR_KERNEL_MATMUL, "the fastest way", {MATRIX(FLOAT32), ANY(ROWS, FLOAT32, 131, 19)}, {ANY(ROWS, FLOAT32, 37, 19)},
     .hasty = true},
    {DLR_KERNEL_MATMUL, "plain", {ANY(ROWS, FLOAT16, 40, 64), ANY(ROWS, FLOAT16, 64, 24)},
     {ANY(ROWS, FLOAT16, 40, 24)}},
    {DLR_KERNEL_MATMUL, "with a bias", {ANY(ROWS, BFLOAT16, 40, 64), ANY(COLUMNS, BFLOAT16, 64, 24),
     ANY(ROWS, BFLOAT16, 24)}, {ANY(ROWS, BFLOAT16, 40, 24)}},
    {DLR_KERNEL_CONV_WEIGHT, "of a linear layer", {MATRIX(FLOAT32), ANY(ROWS, FLOAT32, 37, 19)},
     {ANY(ROWS, FLOAT32, 19, 131), ANY(ROWS, FLOAT32, 19)}, {1, 1, 0, 0, 1, 1, 1}},
    CONVOLUTIONS("3x3", FLOAT32, SAME_SIZE, 16, 9, 11),
    CONVOLUTIONS("3x3", BFLOAT16, SAME_SIZE, 16, 9, 11),
    CONVOLUTIONS("strided, dilated and grouped", FLOAT32, SPARSE, 8, 5, 4),
    {DLR_KERNEL_CONV, "the fastest way", {ANY(ROWS, FLOAT32, 5, 2, 10, 10), ANY(ROWS, FLOAT32, 8, 2, 3, 3)},
     {ANY(CHANNELS, FLOAT32, 5, 8, 10, 10)}, SAME_SIZE, .hasty = true},

    {DLR_KERNEL_MOMENTS, "of channels", {IMAGES(FLOAT32, 24, 13, 17)}, {PER_CHANNEL, PER_CHANNEL}},
    {DLR_KERNEL_MOMENTS, "of rows", {MATRIX(BFLOAT16)}, {PER_ROW, PER_ROW}},
    {DLR_KERNEL_NORMALIZE, "channels",
     {IMAGES(FLOAT32, 24, 13, 17), PER_CHANNEL, PER_CHANNEL, PER_CHANNEL, PER_CHANNEL},
     {IMAGES(FLOAT32, 24, 13, 17)}, .epilogue = DLR_THEN_ADD | DLR_THEN_RELU},
    {DLR_KERNEL_NORMALIZE, "rows", {MATRIX(BFLOAT16), PER_ROW, PER_ROW, ANY(ROWS, FLOAT32, 1, 131)},
     {MATRIX(BFLOAT16)}},
    {DLR_KERNEL_NORMALIZE_SUMS, "of channels", {IMAGES(FLOAT32, 24, 13, 17), PER_CHANNEL, PER_CHANNEL,
     IMAGES(FLOAT32, 24, 13, 17)}, {PER_CHANNEL, PER_CHANNEL}},
    {DLR_KERNEL_NORMALIZE_SUMS, "of rows", {MATRIX(FLOAT32), PER_ROW, PER_ROW, MATRIX(FLOAT32)}, {PER_ROW, PER_ROW}},
    {DLR_KERNEL_NORMALIZE_GRAD, "channels", {IMAGES(FLOAT32, 24, 13, 17), PER_CHANNEL, PER_CHANNEL,
     IMAGES(FLOAT32, 24, 13, 17), PER_CHANNEL, PER_CHANNEL}, {IMAGES(FLOAT32, 24, 13, 17)}, .num = {0.3},
     .epilogue = DLR_THEN_ADD | DLR_THEN_GATE},

    {DLR_KERNEL_MAX_POOL, "3x3", {IMAGES(FLOAT32, 24, 13, 17)}, {IMAGES(FLOAT32, 24, 7, 9), IMAGES(INT32, 24, 7, 9)},
     OVERLAPPING(SLIDING, 1), {1, 1, 1}},
    {DLR_KERNEL_MAX_POOL_GRAD, "3x3", {IMAGES(FLOAT32, 24, 6, 8), WITHIN(0, 9, CHANNELS, INT32, 3, 24, 6, 8)},
     {IMAGES(FLOAT32, 24, 13, 17)}, OVERLAPPING(SLIDING, 0), {1, 1, 1}, .adjust = place_maxima},
    {DLR_KERNEL_RESAMPLE, "means", {IMAGES(FLOAT32, 24, 13, 17)}, {IMAGES(FLOAT32, 24, 7, 9)}, OVERLAPPING(MEAN, 1),
     {1, 1, 1}},
    {DLR_KERNEL_RESAMPLE, "bilinear", {IMAGES(FLOAT16, 24, 5, 7)}, {IMAGES(FLOAT16, 24, 10, 14)}, {DLR_WINDOW_LINEAR},
     {0.5, 0.5, 1}},
    {DLR_KERNEL_RESAMPLE_GRAD, "adaptive", {IMAGES(FLOAT32, 24, 5, 7)}, {IMAGES(FLOAT32, 24, 13, 17)},
     {DLR_WINDOW_ADAPTIVE}, {1, 1, 1}},
    {DLR_KERNEL_RESAMPLE_GRAD, "nearest", {IMAGES(FLOAT32, 24, 10, 14)}, {IMAGES(FLOAT32, 24, 5, 7)},
     {DLR_WINDOW_NEAREST}, {0.5, 0.5, 1}},

    {DLR_KERNEL_SOFTMAX, "long rows, logarithm", {ANY(ROWS, FLOAT32, 3, 2501)}, {ANY(ROWS, FLOAT32, 3, 2501)},
     {1, true}},
    {DLR_KERNEL_SOFTMAX, "columns", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32)}},
    {DLR_KERNEL_SOFTMAX_GRAD, "rows", {STATE, MATRIX(FLOAT32)}, {MATRIX(FLOAT32)}, {1}},
    {DLR_KERNEL_LABELS, "weighted", {WITHIN(-1, 10, ROWS, INT64, 4847), POSITIVE(ROWS, FLOAT32, 10)},
     {ANY(ROWS, INT64, 4847), ANY(ROWS, FLOAT32, 4847)}, {10, true, -1}},
    {DLR_KERNEL_LOSS, "squared, summed", {ANY(ROWS, FLOAT32, 40001), ANY(ROWS, FLOAT32, 40001)},
     {ANY(ROWS, FLOAT32, 0)},
     {DLR_LOSS_SQUARED, true}, {0.01}},
    {DLR_KERNEL_LOSS, "logistic", {MATRIX(FLOAT32), STATE}, {MATRIX(FLOAT32)}, {DLR_LOSS_LOGISTIC}, {1}},
    {DLR_KERNEL_LOSS_GRAD, "Huber", {MATRIX(FLOAT32), MATRIX(FLOAT32), POSITIVE(ROWS, FLOAT32, 0)}, {MATRIX(FLOAT32)},
     {DLR_LOSS_HUBER, true}, {0.5, 1}},

    RECURRENCES("LSTM", FLOAT32, true, false),
    RECURRENCES("GRU", FLOAT32, false, false),
    RECURRENCES("LSTM, deterministic", FLOAT32, true, true),
    RECURRENCES("GRU, deterministic", FLOAT64, false, true),

    {DLR_KERNEL_SGD, "Nesterov", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32), MATRIX(FLOAT32)}, {true}, UPDATE_NUMBERS},
    {DLR_KERNEL_ADAM, "AMSGrad", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32), STATE, STATE, STATE}, .num = UPDATE_NUMBERS},
    {DLR_KERNEL_ADAM, "plain", {MATRIX(FLOAT16)}, {MATRIX(FLOAT16), STATE, STATE}, .num = UPDATE_NUMBERS},
    {DLR_KERNEL_RMSPROP, "with momentum", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32), STATE, STATE}, .num = UPDATE_NUMBERS},
    {DLR_KERNEL_ADADELTA, "plain", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32), STATE, STATE}, .num = UPDATE_NUMBERS},
    {DLR_KERNEL_NORMAL_QUANTILE, "within [-2, 1]", .out = {WITHIN(0, 1, ROWS, FLOAT64, 2501)}, .num = {-2, 1}},
    {DLR_KERNEL_ORTHONORMALIZE, "wide", .out = {ANY(ROWS, FLOAT64, 7, 301)}},
};

const dlr_check_case dlr_check_replayed[DLR_CHECK_REPLAYED] = {
    {DLR_KERNEL_RANDOM, "replayed", .out = {MATRIX(FLOAT32)}, {DLR_UNIFORM}, {-1, 3}, .changing = 1},
    {DLR_KERNEL_POINTWISE, "replayed", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32)}, {DLR_FUNCTION_MUL, DLR_FLOAT32}, {0, 3},
     .changing = 1},
    {DLR_KERNEL_REDUCE, "replayed", {POSITIVE(ROWS, FLOAT32, 9001)}, {ANY(ROWS, FLOAT32, 1)}, {DLR_REDUCE_SUM, 1},
     {0.5}},
    {DLR_KERNEL_MATMUL, "replayed", {ANY(ROWS, FLOAT32, 19, 33), ANY(ROWS, FLOAT32, 33, 21)},
     {ANY(ROWS, FLOAT32, 19, 21)}},
    {DLR_KERNEL_CONV, "replayed", {IMAGES(FLOAT32, 8, 5, 5), ANY(ROWS, FLOAT32, 8, 8, 3, 3)},
     {IMAGES(FLOAT32, 8, 5, 5)},
     SAME_SIZE},
    {DLR_KERNEL_RECURRENT, "replayed", {LAYER(FLOAT32, 4, 2)}, {ANY(ROWS, FLOAT32, 7, 7, 11)}, {true}},
    {DLR_KERNEL_ADAM, "replayed", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32), STATE, STATE}, .num = UPDATE_NUMBERS,
     .changing = DLR_UPDATE_RATE},
    {DLR_KERNEL_ADAM, "replayed, in a group", {ANY(ROWS, FLOAT32, 5)},
     {ANY(ROWS, FLOAT32, 5), POSITIVE(ROWS, FLOAT32, 5), ANY(ROWS, FLOAT32, 5)}, .num = UPDATE_NUMBERS,
     .changing = DLR_UPDATE_RATE, .joins = true},
    {DLR_KERNEL_ADAM, "replayed, in a group", {MATRIX(FLOAT32)}, {MATRIX(FLOAT32), STATE, STATE}, .num = UPDATE_NUMBERS,
     .changing = DLR_UPDATE_CORRECTION, .joins = true},
};
/* clang-format on */

/* An element-wise function in float32, or else in int64 if it has a formula for that and in float64 if not. */
static dlr_check_case function_case(dlr_function function, bool wide) {
    enum { SAME, REAL, TEST, COUNT = 1301 };
#define DESCRIBE(id, name, arity, kind, ...) {name, arity, kind},
    static const struct {
        const char *name;
        int arity, kind;
    } functions[] = {DLR_FUNCTIONS(DESCRIBE)};
    int kind = functions[function].kind;
    dlr_dtype dtype = !wide ? DLR_FLOAT32 : kind == REAL ? DLR_FLOAT64 : DLR_INT64;
    dlr_check_case result = {DLR_KERNEL_POINTWISE, functions[function].name, .attr = {function, dtype}};
    double scale = dtype == DLR_INT64 ? 8 : 1; /* which keeps divisors from 0 */
    for (int k = 0; k < functions[function].arity; k++)
        result.in[k] = (dlr_check_operand){DLR_CHECK_ROWS, dtype, (k ? 0.125 : -0.9) * scale, 0.9 * scale, {COUNT}};
    if (function == DLR_FUNCTION_WHERE) result.in[0] = (dlr_check_operand)WITHIN(0, 2, ROWS, BOOL, COUNT);
    result.out[0] = (dlr_check_operand){DLR_CHECK_ROWS, kind == TEST ? DLR_BOOL : dtype, 0, 2, {COUNT}};
    return result;
}

/* A gated update with two results: on dense float32, or else on other types and layouts. */
static dlr_check_case chain_case(bool dense) {
    enum { X = DLR_FROM_INPUT, N = DLR_FROM_NUMBER, L = DLR_FROM_LINK };
    dlr_check_case result = {DLR_KERNEL_CHAIN,
                             dense ? "dense" : "mixed",
                             {ANY(ROWS, FLOAT32, 37, 132), ANY(REPEATED, FLOAT32, 37, 132)},
                             {ANY(ROWS, FLOAT32, 37, 132), ANY(ROWS, FLOAT32, 37, 132)},
                             .num = {1.7, 0.25}};
    if (!dense) {
        result.in[0] = (dlr_check_operand)ANY(GAPS, FLOAT16, 37, 132);
        result.in[1] = (dlr_check_operand)ANY(COLUMNS, INT32, 37, 132);
        result.out[1].dtype = DLR_BFLOAT16;
    }
    dlr_chain chain = {.length = 6,
                       .result = {5, 2},
                       .links = {{DLR_LINK_FLOAT32, DLR_FUNCTION_MUL, DLR_FLOAT32, X, N},
                                 {DLR_LINK_FLOAT32, DLR_FUNCTION_SIGMOID, DLR_FLOAT32, L},
                                 {DLR_LINK_COPY, 0, result.out[1].dtype, L + 1},
                                 {DLR_LINK_FLOAT32, DLR_FUNCTION_GT, DLR_BOOL, X, X + 1},
                                 {DLR_LINK_FLOAT32, DLR_FUNCTION_LERP, DLR_FLOAT32, X + 1, L + 1, N + 1},
                                 {DLR_LINK_FLOAT32, DLR_FUNCTION_WHERE, DLR_FLOAT32, L + 3, L + 4, L}}};
    memcpy(result.attr, &chain, sizeof chain);
    return result;
}

bool dlr_check_case_at(size_t index, dlr_check_case *result) {
    const size_t count = sizeof listed / sizeof *listed;
    if (index < count) {
        *result = listed[index];
        return true;
    }
    size_t pair = (index - count) / 2, second = (index - count) % 2;
    if (pair > DLR_FUNCTION_COUNT) return false;
    *result = pair < DLR_FUNCTION_COUNT ? function_case((dlr_function)pair, second) : chain_case(second);
    return true;
}

dlr_check_part dlr_check_part_of(const dlr_check_case *about) {
    dlr_kernel kernel = about->kernel;
    if (kernel == DLR_KERNEL_RECURRENT || kernel == DLR_KERNEL_RECURRENT_GRAD)
        return about->attr[DLR_RECURRENT_DETERMINISTIC] ? DLR_CHECK_CORE : DLR_CHECK_RECURRENCES;
    bool has_pixels = kernel >= DLR_KERNEL_CONV && kernel <= DLR_KERNEL_CONV_WEIGHT && about->in[0].shape[2];
    return has_pixels ? DLR_CHECK_CONVOLUTIONS : DLR_CHECK_CORE;
}
