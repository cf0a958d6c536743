/* The optimisers' updates as plain loops in double precision. The formulas are in kernels/optim.h. */
#include "cpu/element.h"
#include "cpu/routine.h"
#include <float.h>
#include <math.h>

/* Updates one element: `value` holds the parameter and its state, in the order of the outputs. */
typedef void (*update_rule)(const dlr_instr *instr, const double *num, double g, double *value);

static double average_square(const double *num, double average, double g) {
    return num[DLR_UPDATE_KEEP] * average + (1 - num[DLR_UPDATE_KEEP]) * g * g;
}

static void sgd_rule(const dlr_instr *instr, const double *num, double g, double *value) {
    if (instr->out[1]) {
        value[1] = num[DLR_UPDATE_MOMENTUM] * value[1] + num[DLR_UPDATE_INTAKE] * g;
        g = instr->attr[0] ? g + num[DLR_UPDATE_MOMENTUM] * value[1] : value[1];
    }
    value[0] -= num[DLR_UPDATE_RATE] * g;
}

static void adam_rule(const dlr_instr *instr, const double *num, double g, double *value) {
    double square = value[1] = average_square(num, value[1], g);
    value[2] += num[DLR_UPDATE_INTAKE] * (g - value[2]);
    if (instr->out[3]) square = value[3] = value[3] > square ? value[3] : square;
    double divisor = num[DLR_UPDATE_CORRECTION] * sqrt(square) + num[DLR_UPDATE_EPSILON];
    value[0] = num[DLR_UPDATE_SHRINK] * value[0] - num[DLR_UPDATE_RATE] * value[2] / divisor;
}

static void rmsprop_rule(const dlr_instr *instr, const double *num, double g, double *value) {
    double square = value[1] = average_square(num, value[1], g);
    if (instr->out[3]) {
        value[3] += (1 - num[DLR_UPDATE_KEEP]) * (g - value[3]);
        square -= value[3] * value[3];
        if (square < 0) square = 0;
    }
    g /= sqrt(square) + num[DLR_UPDATE_EPSILON];
    if (instr->out[2]) g = value[2] = num[DLR_UPDATE_MOMENTUM] * value[2] + g;
    value[0] -= num[DLR_UPDATE_RATE] * g;
}

static void adadelta_rule(const dlr_instr *instr, const double *num, double g, double *value) {
    (void)instr;
    value[1] = average_square(num, value[1], g);
    g *= sqrt(value[2] + num[DLR_UPDATE_EPSILON]) / sqrt(value[1] + num[DLR_UPDATE_EPSILON]);
    value[2] = average_square(num, value[2], g);
    value[0] -= num[DLR_UPDATE_RATE] * g;
}

static void update(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    update_rule rule = instr->kernel == DLR_KERNEL_SGD       ? sgd_rule
                       : instr->kernel == DLR_KERNEL_ADAM    ? adam_rule
                       : instr->kernel == DLR_KERNEL_RMSPROP ? rmsprop_rule
                                                             : adadelta_rule;
    const double *num = instr->numbers.num;
    double smallest = instr->out[0]->dtype == DLR_FLOAT64 ? DBL_MIN : FLT_MIN;
    int64_t count = dlr_view_numel(instr->out[0]);
    for (int64_t i = 0; i < count; i++) {
        double value[DLR_UPDATE_OUTPUTS] = {0};
        int64_t offset[DLR_UPDATE_OUTPUTS] = {0};
        for (int k = 0; k < DLR_UPDATE_OUTPUTS; k++) {
            if (!instr->out[k]) continue;
            offset[k] = dlr_offset_of(instr->out[k], i);
            value[k] = dlr_load(instr->out[k], offset[k]);
        }
        double g = num[DLR_UPDATE_SIGN] * dlr_load(instr->in[0], dlr_offset_of(instr->in[0], i));
        if (num[DLR_UPDATE_DECAY] != 0) g += num[DLR_UPDATE_DECAY] * value[0];
        rule(instr, num, g, value);
        for (int k = 0; k < DLR_UPDATE_OUTPUTS; k++)
            if (instr->out[k]) dlr_store(instr->out[k], offset[k], fabs(value[k]) < smallest ? 0 : value[k]);
    }
}

DLR_ROUTINES(optim) = {
    {DLR_KERNEL_SGD, update},
    {DLR_KERNEL_ADAM, update},
    {DLR_KERNEL_RMSPROP, update},
    {DLR_KERNEL_ADADELTA, update},
    {0},
};
