/* Convolutions as their definition, summed in double precision. */
#include "cpu/element.h"
#include "cpu/routine.h"
#include "cpu/windows.h"

/* The position in x that `tap` joins to `position` in y, or -1. */
static int64_t position_in_x(const dlr_instr *instr, const dlr_view *x, int axis, int64_t position, int64_t tap) {
    int64_t found = position * instr->attr[DLR_CONV_STRIDE + axis] - instr->attr[DLR_CONV_PADDING + axis] +
                    tap * instr->attr[DLR_CONV_DILATION + axis];
    return found >= 0 && found < x->shape[2 + axis] ? found : -1;
}

/* The position in y that `tap` joins to `position` in x, or -1. */
static int64_t position_in_y(const dlr_instr *instr, const dlr_view *y, int axis, int64_t position, int64_t tap) {
    int64_t stride = instr->attr[DLR_CONV_STRIDE + axis];
    int64_t scaled = position + instr->attr[DLR_CONV_PADDING + axis] - tap * instr->attr[DLR_CONV_DILATION + axis];
    return scaled >= 0 && scaled % stride == 0 && scaled / stride < y->shape[2 + axis] ? scaled / stride : -1;
}

static double load_at(const dlr_view *view, int64_t a, int64_t b, int64_t c, int64_t d) {
    return dlr_load(view, a * view->stride[0] + b * view->stride[1] + c * view->stride[2] + d * view->stride[3]);
}

/* Element `at` of an output, from the instruction's first two inputs. */
typedef double (*element_rule)(const dlr_instr *instr, const dlr_view *first, const dlr_view *second,
                               const dlr_view *out, const int64_t *at);

static double y_element(const dlr_instr *instr, const dlr_view *x, const dlr_view *weight, const dlr_view *y,
                        const int64_t *at) {
    int64_t channels = weight->shape[1], group = at[1] / (y->shape[1] / instr->attr[DLR_CONV_GROUPS]);
    double sum = 0;
    for (int64_t i = 0; i < weight->shape[2]; i++)
        for (int64_t j = 0; j < weight->shape[3]; j++) {
            int64_t row = position_in_x(instr, x, 0, at[2], i), column = position_in_x(instr, x, 1, at[3], j);
            if (row < 0 || column < 0) continue;
            for (int64_t c = 0; c < channels; c++)
                sum += load_at(x, at[0], group * channels + c, row, column) * load_at(weight, at[1], c, i, j);
        }
    return sum;
}

static double x_element(const dlr_instr *instr, const dlr_view *y, const dlr_view *weight, const dlr_view *x,
                        const int64_t *at) {
    (void)x;
    int64_t channels = y->shape[1] / instr->attr[DLR_CONV_GROUPS];
    int64_t group = at[1] / weight->shape[1], within = at[1] % weight->shape[1];
    double sum = 0;
    for (int64_t i = 0; i < weight->shape[2]; i++)
        for (int64_t j = 0; j < weight->shape[3]; j++) {
            int64_t row = position_in_y(instr, y, 0, at[2], i), column = position_in_y(instr, y, 1, at[3], j);
            if (row < 0 || column < 0) continue;
            for (int64_t c = group * channels; c < (group + 1) * channels; c++)
                sum += load_at(y, at[0], c, row, column) * load_at(weight, c, within, i, j);
        }
    return sum;
}

static double weight_element(const dlr_instr *instr, const dlr_view *x, const dlr_view *y, const dlr_view *weight,
                             const int64_t *at) {
    int64_t channel = at[0] / (y->shape[1] / instr->attr[DLR_CONV_GROUPS]) * weight->shape[1] + at[1];
    double sum = 0;
    if (y->shape[0] == 0) return 0; /* an empty batch may claim images of any size */
    for (int64_t i = 0; i < y->shape[2]; i++)
        for (int64_t j = 0; j < y->shape[3]; j++) {
            int64_t row = position_in_x(instr, x, 0, i, at[2]), column = position_in_x(instr, x, 1, j, at[3]);
            if (row < 0 || column < 0) continue;
            for (int64_t n = 0; n < y->shape[0]; n++)
                sum += load_at(x, n, channel, row, column) * load_at(y, n, at[0], i, j);
        }
    return sum;
}

static void fill_output(const dlr_instr *instr, element_rule rule) {
    dlr_view first = dlr_with_four_dims(instr->in[0]), second = dlr_with_four_dims(instr->in[1]);
    dlr_view out = dlr_with_four_dims(instr->out[0]);
    const dlr_view *bias = instr->in[2];
    for (int64_t position = 0, count = dlr_view_numel(&out); position < count; position++) {
        int64_t at[4], rest = position;
        for (int d = 3; d >= 0; d--) {
            at[d] = rest % out.shape[d];
            rest /= out.shape[d];
        }
        double value = rule(instr, &first, &second, &out, at);
        dlr_store(&out, dlr_offset_of(&out, position), bias ? value + dlr_load(bias, at[1] * bias->stride[0]) : value);
    }
}

static void run_conv(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    fill_output(instr, y_element);
}

static void run_conv_data(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    fill_output(instr, x_element);
}

static void run_conv_weight(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    fill_output(instr, weight_element);
    const dlr_view *sums = instr->out[1];
    dlr_view y = dlr_with_four_dims(instr->in[1]);
    for (int64_t c = 0; sums && c < y.shape[1]; c++) {
        double sum = 0;
        for (int64_t n = 0; n < y.shape[0]; n++)
            for (int64_t i = 0; i < y.shape[2]; i++)
                for (int64_t j = 0; j < y.shape[3]; j++) sum += load_at(&y, n, c, i, j);
        dlr_store(sums, c * sums->stride[0], sum);
    }
}

DLR_ROUTINES(convolution) = {{.kernel = DLR_KERNEL_CONV, .run = run_conv},
                             {.kernel = DLR_KERNEL_CONV_DATA, .run = run_conv_data},
                             {.kernel = DLR_KERNEL_CONV_WEIGHT, .run = run_conv_weight},
                             {0}};
