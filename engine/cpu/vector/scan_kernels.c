/* CUMSUM in the common types. Each line is summed in order, so the bits are the plain loop's; lines that are neighbours
 * in memory advance together. */
#include "convert.h"
#include "cpu/vector/simd.h"
#include "cpu/walk.h"

enum { COLUMNS = 512, TASK_ELEMENTS = 1 << 15 };

typedef struct scan {
    const dlr_view *x, *y;
    dlr_walk x_lines, y_lines;
    int64_t dim, lines_each;
    bool backwards;
} scan;

/* The type decides which of the two sums is used. */
DLR_INLINE void add_element(dlr_dtype dtype, double *real, uint64_t *whole, const void *x, int64_t from, void *y,
                            int64_t to) {
    if (dtype == DLR_FLOAT32 || dtype == DLR_FLOAT64)
        dlr_store_real(y, dtype, to, *real += dlr_load_real(x, dtype, from));
    else
        ((uint64_t *)y)[to] = *whole += dtype == DLR_BOOL ? ((const uint8_t *)x)[from] : ((const uint64_t *)x)[from];
}

/* `width` neighbouring lines, which start at the offsets `from` and `to`. */
DLR_INLINE void scan_lines(dlr_dtype dtype, const scan *s, int64_t from, int64_t to, int64_t width) {
    const void *x = s->x->data;
    void *y = s->y->data;
    int64_t length = s->x->shape[s->dim], x_step = s->x->stride[s->dim], y_step = s->y->stride[s->dim];
    if (s->backwards) {
        from += (length - 1) * x_step, x_step = -x_step;
        to += (length - 1) * y_step, y_step = -y_step;
    }
    if (width == 1) {
        double real = 0;
        uint64_t whole = 0;
        for (int64_t i = 0; i < length; i++)
            add_element(dtype, &real, &whole, x, from + i * x_step, y, to + i * y_step);
        return;
    }
    double reals[COLUMNS];
    uint64_t wholes[COLUMNS];
    memset(dtype == DLR_FLOAT32 || dtype == DLR_FLOAT64 ? (void *)reals : wholes, 0, (size_t)width * sizeof(double));
    for (int64_t i = 0; i < length; i++, from += x_step, to += y_step)
        for (int64_t j = 0; j < width; j++) add_element(dtype, &reals[j], &wholes[j], x, from + j, y, to + j);
}

/* How many lines from `index` on are neighbours. */
static int64_t neighbours(const dlr_walk *lines, const int64_t *index) {
    int last = lines->ndim - 1;
    return lines->stride[last] == 1 ? lines->shape[last] - index[last] : 1;
}

static void run_task(void *argument, int64_t task, int thread) {
    (void)thread;
    const scan *s = argument;
    int64_t line = task * s->lines_each, end = dlr_min64(line + s->lines_each, s->x_lines.count);
    int64_t x_index[DLR_MAX_DIMS], from = dlr_walk_seek(&s->x_lines, line, x_index);
    int64_t y_index[DLR_MAX_DIMS], to = dlr_walk_seek(&s->y_lines, line, y_index);
    for (int64_t width; line < end; line += width) {
        width = dlr_min64(neighbours(&s->x_lines, x_index), neighbours(&s->y_lines, y_index));
        width = dlr_min64(width, dlr_min64(end - line, COLUMNS));
        switch (s->x->dtype) {
        case DLR_FLOAT32: scan_lines(DLR_FLOAT32, s, from, to, width); break;
        case DLR_FLOAT64: scan_lines(DLR_FLOAT64, s, from, to, width); break;
        case DLR_INT64: scan_lines(DLR_INT64, s, from, to, width); break;
        default: scan_lines(DLR_BOOL, s, from, to, width);
        }
        from += dlr_walk_advance(&s->x_lines, x_index, s->x_lines.ndim - 1, width);
        to += dlr_walk_advance(&s->y_lines, y_index, s->y_lines.ndim - 1, width);
    }
}

static void cumsum(const dlr_instr *instr, dlr_cpu_job *job) {
    scan s = {instr->in[0], instr->out[0], .dim = instr->attr[0], .backwards = instr->attr[1]};
    int order[DLR_MAX_DIMS];
    dlr_order_by_stride(s.y, order);
    dlr_walk_start(&s.x_lines, s.x, order, ~(1u << s.dim));
    dlr_walk_start(&s.y_lines, s.y, order, ~(1u << s.dim));
    s.lines_each = dlr_max64(dlr_ceil_div(TASK_ELEMENTS, s.x->shape[s.dim]), dlr_min64(s.y->stride[s.dim], COLUMNS));
    dlr_parallel(job->pool, dlr_ceil_div(s.x_lines.count, s.lines_each), run_task, &s);
}

static bool accepts(const dlr_instr *instr) {
    dlr_dtype dtype = instr->in[0]->dtype;
    return dlr_view_numel(instr->in[0]) > 0 &&
           (dtype == DLR_FLOAT32 || dtype == DLR_FLOAT64 || dtype == DLR_INT64 || dtype == DLR_BOOL);
}

DLR_ROUTINES(scan) = {{DLR_KERNEL_CUMSUM, cumsum, accepts}, {0}};
