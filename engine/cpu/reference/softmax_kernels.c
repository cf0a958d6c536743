/* The softmax kernels, a line at a time, in float64. */
#include "cpu/element.h"
#include "cpu/routine.h"
#include <math.h>

/* The elements of a view along the softmax's dimension. */
typedef struct line {
    const dlr_view *view;
    int64_t start, step;
} line;

static line line_at(const dlr_view *view, int64_t dim, int64_t number) {
    dlr_view starts = *view;
    starts.shape[dim] = 1;
    return (line){view, dlr_offset_of(&starts, number), view->stride[dim]};
}

static double get(line l, int64_t i) { return dlr_load(l.view, l.start + i * l.step); }
static void set(line l, int64_t i, double value) { dlr_store(l.view, l.start + i * l.step, value); }

static void softmax(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    int64_t dim = instr->attr[0], length = instr->in[0]->shape[dim], lines = dlr_view_numel(instr->in[0]) / length;
    for (int64_t number = 0; number < lines; number++) {
        line x = line_at(instr->in[0], dim, number), y = line_at(instr->out[0], dim, number);
        double top = -INFINITY, sum = 0;
        for (int64_t i = 0; i < length; i++) top = fmax(top, get(x, i));
        for (int64_t i = 0; i < length; i++) sum += exp(get(x, i) - top);
        double log_sum = log(sum);
        for (int64_t i = 0; i < length; i++)
            set(y, i, instr->attr[1] ? get(x, i) - top - log_sum : exp(get(x, i) - top) / sum);
    }
}

/* dx = y * (dy - sum(dy * y)), or dy - exp(y) * sum(dy) for the logarithm. */
static void softmax_grad(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    int64_t dim = instr->attr[0], length = instr->in[0]->shape[dim], lines = dlr_view_numel(instr->in[0]) / length;
    for (int64_t number = 0; number < lines; number++) {
        line y = line_at(instr->in[0], dim, number), dy = line_at(instr->in[1], dim, number);
        line dx = line_at(instr->out[0], dim, number);
        double sum = 0;
        for (int64_t i = 0; i < length; i++) sum += get(dy, i) * (instr->attr[1] ? 1 : get(y, i));
        for (int64_t i = 0; i < length; i++)
            set(dx, i, instr->attr[1] ? get(dy, i) - exp(get(y, i)) * sum : get(y, i) * (get(dy, i) - sum));
    }
}

DLR_ROUTINES(softmax) = {{DLR_KERNEL_SOFTMAX, softmax}, {DLR_KERNEL_SOFTMAX_GRAD, softmax_grad}, {0}};
