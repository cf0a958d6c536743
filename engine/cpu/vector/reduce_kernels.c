/* REDUCE, for all types and strides. The input is cut into slabs for the loops of reduce_loops.h, which are read where
 * they lie or else gathered into a chunk of the working type. Floating-point sums are taken in that type over short
 * runs and in double across them, so that they do not drift. How the work is split depends on the shape alone. */
#include "cpu/vector/chunks.h"
#include "cpu/vector/reduce_loops.h"

enum { RUN = 64, COLUMNS = 256, TASK_ELEMENTS = 1 << 15, MAX_PARTS = 64 };

/* Of a group, which is up to COLUMNS neighbours along the last kept dimension. */
typedef struct results {
    _Alignas(64) int64_t values[COLUMNS]; /* room for any type */
    int32_t positions[2 * COLUMNS];
    double totals[COLUMNS]; /* of floating-point sums */
} results;

typedef struct work {
    dlr_reduction how;
    dlr_dtype type; /* of the slabs */
    dlr_reduce_loops loops;
    int64_t words;            /* in one of their results */
    bool has_totals, locates; /* which of the results is wanted, if not the values */
    double scale;
    dlr_stream x, y;             /* x walks the reduced dimensions, and y the others */
    dlr_walk kept;               /* walks x as y is walked */
    bool by_columns, in_place;   /* whether a slab has a column for each result or a row, and where it is read */
    int64_t span;                /* the most reduced elements that a slab has for each result */
    int64_t width, blocks;       /* the size of a group, and how many lie along the last kept dimension */
    int64_t groups, groups_each; /* all of them, and how many a task takes */
    int64_t parts, part_length;  /* with few groups, tasks split the reduced elements too */
    results *partial;            /* [groups][parts] */
} work;

static int64_t last_size(const dlr_walk *walk) { return walk->shape[walk->ndim - 1]; }
static int64_t last_stride(const dlr_walk *walk) { return walk->stride[walk->ndim - 1]; }

/* Returns the size of the group, and sets the position of its first result. */
static int64_t locate_group(const work *w, int64_t group, int64_t *position) {
    int64_t column = group % w->blocks * w->width;
    *position = group / w->blocks * last_size(&w->kept) + column;
    return dlr_min64(w->width, last_size(&w->kept) - column);
}

static dlr_slab slab_into(const work *w, results *r) {
    return (dlr_slab){.values = r->values,
                      .positions = r->positions,
                      .fresh = true,
                      .locates = w->locates,
                      .lowest = w->how == DLR_REDUCE_MIN || w->how == DLR_REDUCE_ARGMIN};
}

/* Gathers `count` reduced elements from `first` on, for each of `width` results. Several rows must be whole ones. */
static void gather(const work *w, char *x, int64_t width, int64_t first, int64_t count, dlr_chunk *to) {
    dlr_stream stream = w->x;
    dlr_walk *walk = &stream.walk;
    stream.data = x;
    if (width > 1 && !w->by_columns && walk->ndim == 1 && last_stride(&w->kept) == count * walk->stride[0]) {
        walk->shape[0] *= width;
    } else if (width > 1) {
        int d = walk->ndim++;
        for (; d > 0 && !w->by_columns; d--) walk->shape[d] = walk->shape[d - 1], walk->stride[d] = walk->stride[d - 1];
        walk->shape[d] = width;
        walk->stride[d] = last_stride(&w->kept);
    }
    dlr_stream_read(&stream, first * width, count * width, w->type, to);
}

static void add_to_totals(const work *w, results *r, int64_t width) {
    const void *sums = r->values;
    for (int64_t j = 0; j < width; j++)
        r->totals[j] += w->type == DLR_FLOAT32 ? ((const float *)sums)[j] : ((const double *)sums)[j];
}

/* Reduces the elements from `first` to `end` for a group that starts at x. */
static void reduce_group(const work *w, char *x, int64_t width, int64_t first, int64_t end, results *r) {
    const dlr_walk *walk = &w->x.walk;
    const int64_t slab_words = w->type == DLR_FLOAT32 ? 1 : 2;
    int64_t index[DLR_MAX_DIMS], offset = dlr_walk_seek(walk, first, index), run = 0;
    dlr_chunk chunk;
    dlr_slab slab = slab_into(w, r);
    if (w->has_totals) memset(r->totals, 0, (size_t)width * sizeof(double));
    for (int64_t at = first, count; at < end; at += count) {
        count = dlr_min64(w->span, end - at);
        if (w->has_totals && w->by_columns) count = dlr_min64(count, RUN - run);
        if (w->in_place) count = dlr_min64(count, last_size(walk) - index[walk->ndim - 1]);
        slab.first = w->locates ? (int32_t)at : 0;
        slab.height = w->by_columns ? count : width;
        slab.width = (w->by_columns ? width : count) * w->words;
        if (w->in_place) {
            slab.x = x + offset * w->x.size;
            slab.step = last_stride(w->by_columns ? walk : &w->kept) * slab_words;
            offset += dlr_walk_advance(walk, index, walk->ndim - 1, count);
        } else {
            slab.x = &chunk;
            slab.step = (w->by_columns ? width : count) * slab_words;
            gather(w, x, width, at, count, &chunk);
        }
        (w->by_columns ? w->loops.columns : w->loops.rows)(&slab);
        run += count;
        slab.fresh = w->has_totals && (run >= RUN || at + count == end);
        if (slab.fresh) {
            add_to_totals(w, r, width);
            run = 0;
        }
    }
}

static void store(const work *w, int64_t position, int64_t width, results *r) {
    if (w->locates)
        for (int64_t j = 0; j < width; j++) r->values[j] = r->positions[j * w->words];
    if (w->has_totals)
        for (int64_t j = 0; j < width; j++) r->totals[j] *= w->scale;
    dlr_stream_write(&w->y, position, width,
                     w->locates      ? DLR_INT64
                     : w->has_totals ? DLR_FLOAT64
                                     : w->loops.type,
                     w->has_totals ? (void *)r->totals : r->values);
}

static void run_task(void *argument, int64_t task, int thread) {
    (void)thread;
    const work *w = argument;
    int64_t part = task % w->parts, start = task / w->parts * w->groups_each;
    int64_t first = part * w->part_length, end = dlr_min64(first + w->part_length, w->x.walk.count);
    for (int64_t group = start; group < dlr_min64(start + w->groups_each, w->groups); group++) {
        int64_t position, width = locate_group(w, group, &position), index[DLR_MAX_DIMS];
        results own, *r = w->parts > 1 ? &w->partial[group * w->parts + part] : &own;
        reduce_group(w, w->x.data + dlr_walk_seek(&w->kept, position, index) * w->x.size, width, first, end, r);
        if (w->parts == 1) store(w, position, width, r);
    }
}

/* The parts' results are the rows of one more slab. */
static void join_parts(const work *w, int64_t group) {
    const results *parts = &w->partial[group * w->parts];
    int64_t position, width = locate_group(w, group, &position);
    results all;
    dlr_slab slab = slab_into(w, &all);
    slab.x = w->has_totals ? (const void *)parts->totals : parts->values;
    if (w->has_totals) slab.values = all.totals;
    slab.height = w->parts;
    slab.width = width * (w->has_totals ? 2 : w->words);
    slab.step = sizeof(results) / sizeof(float);
    dlr_reduce_loops_for(w->how, w->has_totals ? DLR_FLOAT64 : w->loops.type).columns(&slab);
    for (int64_t j = 0; w->locates && j < slab.width; j += w->words)
        all.positions[j] = parts[all.positions[j]].positions[j];
    store(w, position, width, &all);
}

static bool wants_positions(const dlr_instr *instr) {
    return instr->attr[0] == DLR_REDUCE_ARGMIN || instr->attr[0] == DLR_REDUCE_ARGMAX;
}

static void describe(work *w, const dlr_instr *instr) {
    const dlr_view *x = instr->in[0], *y = instr->out[0];
    unsigned mask = (unsigned)instr->attr[1];
    int order[DLR_MAX_DIMS];
    w->how = (dlr_reduction)instr->attr[0];
    w->type = !dlr_is_float(x->dtype) ? DLR_INT64 : x->dtype == DLR_FLOAT64 ? DLR_FLOAT64 : DLR_FLOAT32;
    w->loops = dlr_reduce_loops_for(w->how, w->type);
    w->words = w->loops.type == DLR_FLOAT32 ? 1 : 2;
    w->has_totals = w->how == DLR_REDUCE_SUM && w->type != DLR_INT64;
    w->locates = wants_positions(instr);
    w->x = (dlr_stream){x->data, x->dtype, (int64_t)dlr_element_bytes(x->dtype)};
    w->y = (dlr_stream){y->data, y->dtype, (int64_t)dlr_element_bytes(y->dtype)};
    dlr_order_by_stride(x, order);
    dlr_walk_start(&w->x.walk, x, w->locates ? NULL : order, mask);
    dlr_walk_start(&w->y.walk, y, order, ~mask);
    dlr_walk_start(&w->kept, x, order, ~mask);
}

/* Vectors run along whichever side lies closer in memory, but across rows so short that folding them would cost more
 * than transposing. */
static void shape_slabs(work *w) {
    enum { SHORT_ROW = 8, LONG_ROW = 32, WIDE = 64, STREAMS = 8 };
    const dlr_walk *reduced = &w->x.walk;
    int64_t row = last_size(&w->kept), stride = last_stride(&w->kept), length = reduced->count;
    bool is_short = length < (w->locates ? 2 * SHORT_ROW : SHORT_ROW);
    w->by_columns = is_short || (row > 1 && (stride == 1 || stride < last_stride(reduced)));
    w->in_place = w->type == w->x.dtype &&
                  (w->by_columns ? stride == 1
                                 : last_stride(reduced) == 1 && (reduced->ndim == 1 || last_size(reduced) >= LONG_ROW));
    if (w->by_columns) {
        w->width = dlr_min64(row, COLUMNS);
        /* Few wide rows at a time, so that memory is still read almost in order. */
        w->span = !w->in_place ? DLR_CHUNK / w->width : w->width * w->words > WIDE ? STREAMS : RUN;
        return;
    }
    int64_t piece = w->in_place ? last_size(reduced) : length;
    int64_t most = piece > DLR_CHUNK ? 1 : (w->in_place ? TASK_ELEMENTS : DLR_CHUNK) / length;
    w->width = dlr_max64(1, dlr_min64(dlr_min64(row, COLUMNS), most));
    w->span = !w->in_place ? DLR_CHUNK : w->has_totals || w->locates ? 2 * RUN * DLR_LANES : TASK_ELEMENTS;
}

static void divide_work(work *w, const dlr_instr *instr) {
    describe(w, instr);
    shape_slabs(w);
    int64_t row = last_size(&w->kept), length = w->x.walk.count;
    w->blocks = dlr_ceil_div(row, w->width);
    w->groups = w->kept.count / row * w->blocks;
    w->groups_each = dlr_ceil_div(TASK_ELEMENTS, w->width * length);
    int64_t parts = dlr_max64(1, dlr_min64(MAX_PARTS / w->groups, w->width * length / TASK_ELEMENTS));
    w->part_length = dlr_ceil_div(length, parts);
    w->parts = dlr_ceil_div(length, w->part_length);
}

/* The loops keep positions in 32 bits. */
static bool accepts(const dlr_instr *instr) {
    int64_t count = dlr_view_numel(instr->in[0]);
    return count > 0 && (!wants_positions(instr) || count / dlr_view_numel(instr->out[0]) < INT32_MAX);
}

static size_t workspace(const dlr_instr *instr, int threads) {
    (void)threads;
    if (dlr_view_numel(instr->in[0]) < (int64_t)2 * TASK_ELEMENTS) return 0;
    work w;
    divide_work(&w, instr);
    return w.parts > 1 ? (size_t)(w.groups * w.parts) * sizeof(results) : 0;
}

static void reduce(const dlr_instr *instr, dlr_cpu_job *job) {
    work w;
    divide_work(&w, instr);
    w.scale = instr->numbers.num[0];
    w.partial = job->workspace;
    dlr_parallel(job->pool, dlr_ceil_div(w.groups, w.groups_each) * w.parts, run_task, &w);
    for (int64_t group = 0; w.parts > 1 && group < w.groups; group++) join_parts(&w, group);
}

DLR_ROUTINES(reduce) = {{DLR_KERNEL_REDUCE, reduce, accepts, workspace}, {0}};
