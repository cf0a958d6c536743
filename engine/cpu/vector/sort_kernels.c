/* SORT by radix, from the highest digit in which a run's keys differ. A run that holds no wanted rank is left as it is.
 * Each level settles at least LEAST_BITS of the 64, so the time is linear in the length whatever the values are. */
#include "cpu/element.h"
#include "cpu/vector/chunks.h"
#include "kernels/sort_keys.h"

enum { SHORT_RUN = 64, LEAST_BITS = 4, MOST_BITS = 9, ELEMENTS_PER_TASK = 4096, WIDE_LANES = DLR_LANES / 2 };

/* Keys are signed here, since AVX2 compares no others. */
typedef int64_t vkeys __attribute__((vector_size(4 * DLR_LANES), aligned(8), may_alias));

typedef struct entries {
    int64_t *keys, *positions;
} entries;

typedef struct line {
    entries sides[2];     /* a level moves its run from one side to the other */
    int64_t *order, step; /* the result, and its stride */
    int64_t first, end;   /* the wanted ranks */
} line;

typedef struct span {
    int64_t least, most;
} span;

__attribute__((noinline)) static span span_of(const int64_t *keys, int64_t count) {
    span all = {INT64_MAX, INT64_MIN};
    for (int64_t i = 0; i < count; i++) all = (span){dlr_min64(all.least, keys[i]), dlr_max64(all.most, keys[i])};
    return all;
}

/* A key's rank is the number of smaller ones, plus the equal ones before it. No branch depends on a key. */
static void sort_short_run(const int64_t *keys, const int64_t *positions, int64_t count, int64_t *order, int64_t step) {
    int64_t smaller[SHORT_RUN];
    uint8_t equal[SHORT_RUN] = {0};
    for (int64_t i = 0; i < count; i += 2 * WIDE_LANES) {
        const vkeys *own = (const vkeys *)(keys + i);
        vkeys below[2] = {{0}};
        for (int64_t j = 0; j < count; j++) {
            below[0] -= own[0] > keys[j];
            below[1] -= own[1] > keys[j];
        }
        memcpy(smaller + i, below, sizeof below);
    }
    for (int64_t i = 0; i < count; i++) order[(smaller[i] + equal[smaller[i]]++) * step] = positions[i];
}

static void sort_run(const line *l, int side, int64_t start, int64_t count) {
    const entries from = l->sides[side], to = l->sides[!side];
    const int64_t *keys = from.keys + start, *positions = from.positions + start, step = l->step;
    int64_t *order = l->order + start * step;
    if (count <= SHORT_RUN) {
        sort_short_run(keys, positions, count, order, step);
        return;
    }
    span all = span_of(keys, count);
    uint64_t least = (uint64_t)all.least, range = (uint64_t)all.most - least;
    if (range == 0) {
        for (int64_t i = 0, end = dlr_min64(count, l->end - start); i < end; i++) order[i * step] = positions[i];
        return;
    }
    int64_t bits = dlr_min64(LEAST_BITS + 63 - __builtin_clzll((uint64_t)count / SHORT_RUN), MOST_BITS);
    int64_t shift = dlr_max64(64 - __builtin_clzll(range) - bits, 0), digits = (int64_t)(range >> shift) + 1;
    int64_t next[1 << MOST_BITS]; /* for each digit its count, and then the place of its next key */
    memset(next, 0, (size_t)digits * sizeof *next);
    for (int64_t i = 0; i < count; i++) next[((uint64_t)keys[i] - least) >> shift]++;
    for (int64_t digit = 0, sum = start; digit < digits; digit++) {
        sum += next[digit];
        next[digit] = sum - next[digit];
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t key = keys[i], place = next[((uint64_t)key - least) >> shift]++;
        to.keys[place] = key;
        to.positions[place] = positions[i];
    }
    /* Digits that have few keys share a run. */
    for (int64_t digit = 0; digit < digits && start < l->end; start = next[digit++]) {
        while (digit + 1 < digits && next[digit + 1] - start <= 2 * WIDE_LANES) digit++;
        if (next[digit] > dlr_max64(start, l->first)) sort_run(l, !side, start, next[digit] - start);
    }
}

/* Numbers the keys, drops those that cannot be among the `wanted` least, and returns how many are left. Of that many
 * groups, each has a key that is at most the greatest of their minima. */
static int64_t keep_candidates(int64_t *keys, int64_t *positions, int64_t count, int64_t wanted) {
    int64_t group = count / wanted, bound = group >= 16 ? INT64_MIN : INT64_MAX, kept = 0;
    for (int64_t k = 0; k < wanted && bound < INT64_MAX; k++)
        bound = dlr_max64(bound, span_of(keys + k * group, group).least);
    for (int64_t i = 0; i < count; i++) {
        if (keys[i] > bound) continue;
        keys[kept] = keys[i];
        positions[kept++] = i;
    }
    return kept;
}

static void read_keys(int64_t *restrict keys, const dlr_stream *x, int64_t first, int64_t count, bool descending) {
    const bool real = dlr_is_float(x->dtype);
    /* Turning the top bit makes a key signed. For uint64, reading it as int64 has done that. */
    const uint64_t flip = (x->dtype == DLR_UINT64 ? 0 : UINT64_C(1) << 63) ^ (descending ? UINT64_MAX : 0);
    dlr_chunk chunk;
    for (int64_t length; count > 0; keys += length, first += length, count -= length) {
        length = dlr_min64(count, DLR_CHUNK);
        dlr_stream_read(x, first, length, real ? DLR_FLOAT64 : DLR_INT64, &chunk);
        if (real)
            for (int64_t i = 0; i < length; i++) keys[i] = (int64_t)(dlr_sort_key(&chunk, DLR_FLOAT64, i) ^ flip);
        else
            for (int64_t i = 0; i < length; i++) keys[i] = (int64_t)(dlr_sort_key(&chunk, DLR_INT64, i) ^ flip);
    }
}

typedef struct sorting {
    const dlr_instr *instr;
    int64_t *workspace;
    int64_t size, lines, tasks;
    int64_t room; /* of each of a task's four arrays; short runs read past their end */
} sorting;

static sorting plan(const dlr_instr *instr, int threads) {
    int64_t size = instr->in[0]->shape[instr->attr[0]], count = dlr_view_numel(instr->in[0]), lines = count / size;
    return (sorting){instr,
                     NULL,
                     size,
                     lines,
                     dlr_min64(dlr_min64(threads, lines), count / ELEMENTS_PER_TASK + 1),
                     (size / 16 + 2) * 16};
}

static void sort_lines(void *argument, int64_t task, int thread) {
    (void)thread;
    const sorting *s = argument;
    const int64_t *attr = s->instr->attr, dim = attr[0], size = s->size, each = dlr_ceil_div(s->lines, s->tasks);
    dlr_view order = *s->instr->out[0];
    int dims[DLR_MAX_DIMS]; /* row-major, with `dim` last */
    for (int d = 0; d < order.ndim; d++) dims[d] = d == order.ndim - 1 ? (int)dim : d + (d >= dim);
    dlr_stream x;
    dlr_stream_start(&x, s->instr->in[0], dims);
    order.shape[dim] = 1;
    int64_t *keys = s->workspace + task * 4 * s->room;
    line l = {.sides = {{keys, keys + s->room}, {keys + 2 * s->room, keys + 3 * s->room}},
              .step = order.stride[dim],
              .first = attr[2],
              .end = attr[3] ? attr[3] : size};
    for (int64_t n = task * each; n < dlr_min64((task + 1) * each, s->lines); n++) {
        read_keys(keys, &x, n * size, size, attr[1]);
        l.order = (int64_t *)order.data + dlr_offset_of(&order, n);
        sort_run(&l, 0, 0, keep_candidates(keys, l.sides[0].positions, size, l.end));
    }
}

static void run_sort(const dlr_instr *instr, dlr_cpu_job *job) {
    sorting s = plan(instr, job->threads);
    s.workspace = job->workspace;
    dlr_parallel(job->pool, s.tasks, sort_lines, &s);
}

static size_t sort_workspace(const dlr_instr *instr, int threads) {
    sorting s = plan(instr, threads);
    return (size_t)(s.tasks * 4 * s.room) * sizeof(int64_t);
}

/* With more elements, which no memory holds, the workspace's size could overflow. */
static bool accepts(const dlr_instr *instr) {
    int64_t count = dlr_view_numel(instr->in[0]);
    return count > 0 && count < INT64_C(1) << 48;
}

DLR_ROUTINES(sort) = {{DLR_KERNEL_SORT, run_sort, accepts, sort_workspace}, {0}};
