/* The kernels for losses and labels, in float64. */
#include "cpu/element.h"
#include "cpu/routine.h"
#include <math.h>

static double at(const dlr_view *view, int64_t position) { return dlr_load(view, dlr_offset_of(view, position)); }

static double loss_of(int64_t kind, double x, double target, double delta) {
    double distance = fabs(x - target);
    switch (kind) {
    case DLR_LOSS_SQUARED: return distance * distance;
    case DLR_LOSS_ABSOLUTE: return distance;
    case DLR_LOSS_HUBER: return distance < delta ? distance * distance / 2 : delta * (distance - delta / 2);
    case DLR_LOSS_LOGISTIC: return ((x > 0) - target) * x + log1p(exp(-fabs(x)));
    default: return (target - 1) * fmax(log1p(-x), -100) - target * fmax(log(x), -100);
    }
}

static double slope_of(int64_t kind, double x, double target, double delta) {
    double error = x - target;
    switch (kind) {
    case DLR_LOSS_SQUARED: return 2 * error;
    case DLR_LOSS_ABSOLUTE: return (error > 0) - (error < 0);
    case DLR_LOSS_HUBER: return fabs(error) > delta ? copysign(delta, error) : error;
    case DLR_LOSS_LOGISTIC: return 1 / (1 + exp(-x)) - target;
    default: return error / fmax(x * (1 - x), 1e-12);
    }
}

static void loss(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *out = instr->out[0];
    const double *num = instr->numbers.num;
    double sum = 0;
    for (int64_t i = 0, count = dlr_view_numel(instr->in[0]); i < count; i++) {
        double x = at(instr->in[0], i), target = at(instr->in[1], i);
        if (instr->attr[0] == DLR_LOSS_BINARY && !(x >= 0 && x <= 1 && target >= 0 && target <= 1)) {
            dlr_cpu_fail(job, DLR_IMPROBABLE_MESSAGE, x, target);
            return;
        }
        double value = loss_of(instr->attr[0], x, target, num[1]);
        sum += value;
        if (!instr->attr[1]) dlr_store(out, dlr_offset_of(out, i), num[0] * value);
    }
    if (instr->attr[1]) dlr_store(out, 0, num[0] * sum);
}

static void loss_grad(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *out = instr->out[0];
    const double *num = instr->numbers.num;
    for (int64_t i = 0, count = dlr_view_numel(out); i < count; i++) {
        double slope = slope_of(instr->attr[0], at(instr->in[0], i), at(instr->in[1], i), num[1]);
        dlr_store(out, dlr_offset_of(out, i), num[0] * at(instr->in[2], i) * slope);
    }
}

static void labels(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *given = instr->in[0], *table = instr->in[1], *checked = instr->out[0], *weights = instr->out[1];
    for (int64_t i = 0, count = dlr_view_numel(given); i < count; i++) {
        int64_t label = dlr_load_int(given, dlr_offset_of(given, i));
        bool ignored = instr->attr[1] && label == instr->attr[2];
        if (!ignored && (label < 0 || label >= instr->attr[0])) {
            dlr_cpu_fail(job, "%s %lld at position %lld is out of range: expected 0 to %lld",
                         instr->attr[3] ? "index" : "label", (long long)label, (long long)i,
                         (long long)instr->attr[0] - 1);
            return;
        }
        dlr_store_int(checked, dlr_offset_of(checked, i), ignored ? 0 : label);
        if (weights) dlr_store(weights, dlr_offset_of(weights, i), ignored ? 0 : table ? at(table, label) : 1);
    }
}

DLR_ROUTINES(loss) = {{DLR_KERNEL_LOSS, loss}, {DLR_KERNEL_LOSS_GRAD, loss_grad}, {DLR_KERNEL_LABELS, labels}, {0}};
