/* float32 sums and extremes. Sums are taken in float over short runs and in double across them, so their error does not
 * grow with the length. How the work is split depends on the shape alone. */
#include "cpu/vector/chunks.h"
#include "cpu/vector/lanes.h"
#include <math.h>

enum { RUN = 32, ROWS = 8, COLUMNS = 256, TASK_ELEMENTS = 1 << 15, MAX_PARTS = 64 };

typedef struct work {
    dlr_reduction how;
    double scale;
    const float *x;
    float *y;
    dlr_walk kept, target, reduced; /* `target` walks y as `kept` walks x */
    bool by_columns;                /* the kept elements, not the reduced ones, are neighbours in memory */
    int64_t width, blocks;          /* results are made `width` at a time, in `blocks` along the last kept dimension */
    int64_t groups, groups_each;    /* all such blocks, and how many a task takes */
    int64_t parts, part_length;     /* with few results, tasks split the reduced elements too */
    double *partial;                /* [parts][kept.count] */
} work;

static double identity(dlr_reduction how) {
    return how == DLR_REDUCE_SUM ? 0 : how == DLR_REDUCE_MIN ? INFINITY : -INFINITY;
}

#define COMBINE(how, a, b) \
    ((how) == DLR_REDUCE_SUM ? (a) + (b) : ((how) == DLR_REDUCE_MIN ? (a) < (b) : (a) > (b)) | ((a) != (a)) ? (a) : (b))

/* `count` neighbours, at most a chunk. */
DLR_INLINE double reduce_run(dlr_reduction how, const float *x, int64_t count) {
    enum { WIDE = 32 };
    float lanes[WIDE];
    double total = identity(how);
    int64_t i = 0;
    if (count >= WIDE) {
        memcpy(lanes, x, sizeof lanes);
        for (i = WIDE; i + WIDE <= count; i += WIDE)
            for (int j = 0; j < WIDE; j++) lanes[j] = COMBINE(how, lanes[j], x[i + j]);
        for (int half = WIDE / 2; half >= 4; half /= 2)
            for (int j = 0; j < half; j++) lanes[j] = COMBINE(how, lanes[j], lanes[j + half]);
        for (int j = 0; j < 4; j++) total = COMBINE(how, total, (double)lanes[j]);
    }
    for (; i < count; i++) total = COMBINE(how, total, (double)x[i]);
    return total;
}

DLR_INLINE void reduce_row(dlr_reduction how, const work *w, const float *x, int64_t first, int64_t end,
                           double *total) {
    dlr_stream stream = {(char *)x, DLR_FLOAT32, sizeof(float), w->reduced};
    float buffer[DLR_CHUNK];
    for (int64_t at = first; at < end; at += DLR_CHUNK) {
        int64_t count = dlr_min64(end - at, DLR_CHUNK);
        const float *direct = dlr_stream_in_place(&stream, DLR_FLOAT32, at);
        if (!direct) dlr_stream_read(&stream, at, count, DLR_FLOAT32, buffer);
        double run = reduce_run(how, direct ? direct : buffer, count);
        *total = COMBINE(how, *total, run);
    }
}

DLR_INLINE vfloat v_combine(dlr_reduction how, vfloat a, vfloat b) {
    if (how == DLR_REDUCE_SUM) return a + b;
    return v_select((how == DLR_REDUCE_MIN ? a < b : a > b) | ~(a <= INFINITY), a, b);
}

/* A few evenly spaced rows at a time, so that memory is still read almost in order. */
DLR_INLINE void reduce_columns(dlr_reduction how, const work *w, const float *x, int64_t width, int64_t first,
                               int64_t end, double *totals) {
    const int last = w->reduced.ndim - 1;
    const int64_t step = w->reduced.stride[last];
    int64_t index[DLR_MAX_DIMS];
    x += dlr_walk_seek(&w->reduced, first, index);
    for (int64_t at = first; at < end;) {
        float run[COLUMNS];
        for (int64_t j = 0; j < width; j += DLR_LANES) v_store(run + j, v_splat((float)identity(how)));
        for (int64_t stop = dlr_min64(at + RUN, end), rows; at < stop; at += rows) {
            rows = dlr_min64(dlr_min64(ROWS, stop - at), w->reduced.shape[last] - index[last]);
            DLR_FOR_VECTORS(j, n, width, {
                vfloat value = v_load(run + j);
                for (int64_t r = 0; r < rows; r++) value = v_combine(how, value, v_read(x + r * step + j, n));
                v_store(run + j, value);
            });
            x += dlr_walk_advance(&w->reduced, index, last, rows);
        }
        for (int64_t j = 0; j < width; j++) totals[j] = COMBINE(how, totals[j], (double)run[j]);
    }
}

static void store(const work *w, int64_t position, int64_t count, const double *totals) {
    int64_t index[DLR_MAX_DIMS], at = dlr_walk_seek(&w->target, position, index);
    for (int64_t j = 0; j < count; j++, at += dlr_walk_advance(&w->target, index, w->target.ndim - 1, 1))
        w->y[at] = (float)(totals[j] * w->scale);
}

DLR_INLINE void reduce_task(dlr_reduction how, const work *w, int64_t task) {
    int64_t part = task % w->parts, start = task / w->parts * w->groups_each;
    int64_t first = part * w->part_length, end = dlr_min64(first + w->part_length, w->reduced.count);
    int64_t row = w->kept.shape[w->kept.ndim - 1], stride = w->kept.stride[w->kept.ndim - 1];
    for (int64_t group = start; group < dlr_min64(start + w->groups_each, w->groups); group++) {
        int64_t column = group % w->blocks * w->width, position = group / w->blocks * row + column;
        int64_t width = dlr_min64(w->width, row - column), index[DLR_MAX_DIMS];
        const float *x = w->x + dlr_walk_seek(&w->kept, position, index);
        double own[COLUMNS], *totals = w->parts > 1 ? w->partial + part * w->kept.count + position : own;
        for (int64_t j = 0; j < width; j++) totals[j] = identity(how);
        if (w->by_columns)
            reduce_columns(how, w, x, width, first, end, totals);
        else
            for (int64_t j = 0; j < width; j++) reduce_row(how, w, x + j * stride, first, end, &totals[j]);
        if (w->parts == 1) store(w, position, width, totals);
    }
}

static void run_task(void *argument, int64_t task, int thread) {
    (void)thread;
    const work *w = argument;
    if (w->how == DLR_REDUCE_SUM)
        reduce_task(DLR_REDUCE_SUM, w, task);
    else if (w->how == DLR_REDUCE_MIN)
        reduce_task(DLR_REDUCE_MIN, w, task);
    else
        reduce_task(DLR_REDUCE_MAX, w, task);
}

static void divide_work(work *w, const dlr_instr *instr) {
    int order[DLR_MAX_DIMS];
    unsigned mask = (unsigned)instr->attr[1];
    dlr_order_by_stride(instr->in[0], order);
    dlr_walk_start(&w->kept, instr->in[0], order, ~mask);
    dlr_walk_start(&w->target, instr->out[0], order, ~mask);
    dlr_walk_start(&w->reduced, instr->in[0], order, mask);
    int64_t row = w->kept.shape[w->kept.ndim - 1], length = w->reduced.count;
    w->by_columns = row > 1 && w->kept.stride[w->kept.ndim - 1] == 1;
    w->width = dlr_min64(row, w->by_columns ? COLUMNS : dlr_min64(COLUMNS, dlr_ceil_div(TASK_ELEMENTS, length)));
    w->blocks = dlr_ceil_div(row, w->width);
    w->groups = w->kept.count / row * w->blocks;
    w->groups_each = dlr_ceil_div(TASK_ELEMENTS, w->width * length);
    int64_t parts = dlr_max64(1, dlr_min64(MAX_PARTS / w->groups, w->width * length / TASK_ELEMENTS));
    w->part_length = dlr_ceil_div(length, parts);
    w->parts = dlr_ceil_div(length, w->part_length);
}

static bool accepts(const dlr_instr *instr) {
    int64_t how = instr->attr[0];
    return instr->in[0]->dtype == DLR_FLOAT32 && dlr_view_numel(instr->in[0]) > 0 &&
           (how == DLR_REDUCE_SUM || how == DLR_REDUCE_MIN || how == DLR_REDUCE_MAX);
}

static size_t workspace(const dlr_instr *instr, int threads) {
    (void)threads;
    work w;
    divide_work(&w, instr);
    return w.parts > 1 ? (size_t)(w.parts * w.kept.count) * sizeof(double) : 0;
}

static void reduce(const dlr_instr *instr, dlr_cpu_job *job) {
    work w = {(dlr_reduction)instr->attr[0], instr->numbers.num[0], instr->in[0]->data, instr->out[0]->data,
              .partial = job->workspace};
    divide_work(&w, instr);
    dlr_parallel(job->pool, dlr_ceil_div(w.groups, w.groups_each) * w.parts, run_task, &w);
    if (w.parts == 1) return;
    for (int64_t part = 1; part < w.parts; part++)
        for (int64_t j = 0; j < w.kept.count; j++)
            w.partial[j] = COMBINE(w.how, w.partial[j], w.partial[part * w.kept.count + j]);
    store(&w, 0, w.kept.count, w.partial);
}

DLR_ROUTINES(reduce) = {{DLR_KERNEL_REDUCE, reduce, accepts, workspace}, {0}};
