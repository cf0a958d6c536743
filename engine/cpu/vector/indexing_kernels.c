/* GATHER and SCATTER by rows: the loops are ordered and merged for memory, and a broadcast index moves whole rows. */
#include "cpu/indices.h"
#include "cpu/vector/simd.h"
#include "cpu/walk.h"
#include <stdatomic.h>

enum { ELEMENTS_PER_TASK = 8192, ROWS_AHEAD = 8, BYTES_AHEAD = 256 };

/* The operand that has the index's shape, the index, and the operand that it points into. */
enum { LISTED, INDEX, INDEXED, OPERANDS };

typedef struct loop {
    int64_t size, stride[OPERANDS];
} loop;

typedef enum motion { READ, WRITE, ADD } motion;

typedef struct traversal traversal;
/* Handles `count` elements of the innermost loop, from the given offsets. Returns false at an index out of range. */
typedef bool row_function(const traversal *walk, const int64_t *offset, int64_t count);

struct traversal {
    void *data[OPERANDS];
    int depth;
    loop loops[DLR_MAX_DIMS];  /* the innermost first */
    int64_t count, size, step; /* elements in all; the size and the stride of the indexed dimension */
    int64_t wrap;              /* what is added to a negative index */
    int64_t bytes;             /* of an element */
    bool narrow_index;
    row_function *row;
    atomic_bool out_of_range;
};

DLR_INLINE void move(char *listed, char *indexed, motion how, size_t bytes) {
    if (how == READ)
        memcpy(listed, indexed, bytes);
    else if (how == WRITE)
        memcpy(indexed, listed, bytes);
    else if (bytes == sizeof(float))
        *(float *)indexed += *(const float *)listed;
    else
        *(uint64_t *)indexed += *(const uint64_t *)listed;
}

DLR_INLINE int64_t index_at(const void *index, bool narrow, int64_t offset, int64_t wrap) {
    int64_t value = narrow ? ((const int32_t *)index)[offset] : ((const int64_t *)index)[offset];
    return value < 0 ? value + wrap : value;
}

DLR_INLINE bool move_row(const traversal *walk, const int64_t *offset, int64_t count, motion how, int64_t bytes) {
    /* Copied to locals, since the compiler must assume that each store changes `walk`. */
    const loop inner = walk->loops[0];
    const void *index = walk->data[INDEX];
    const int64_t first = offset[INDEX], size = walk->size, step = walk->step * bytes, wrap = walk->wrap;
    const int64_t listed_step = inner.stride[LISTED] * bytes, indexed_step = inner.stride[INDEXED] * bytes;
    const bool narrow = walk->narrow_index;
    char *listed = (char *)walk->data[LISTED] + offset[LISTED] * bytes;
    char *indexed = (char *)walk->data[INDEXED] + offset[INDEXED] * bytes;
    if (inner.stride[INDEX] != 0) {
        int64_t i = 0;
        /* The usual case, along the last dimension, up to the first index that is negative or too large. */
        if (bytes == 4 && !narrow && inner.stride[INDEX] == 1 && listed_step == 4 && step == 4 && indexed_step == 0) {
            const uint64_t *values = (const uint64_t *)index + first;
            for (; i + 4 <= count; i += 4) {
                const uint64_t four[] = {values[i], values[i + 1], values[i + 2], values[i + 3]}, end = (uint64_t)size;
                if (four[0] >= end || four[1] >= end || four[2] >= end || four[3] >= end) break;
                DLR_UNROLLED for (int k = 0; k < 4; k++) move(listed + (i + k) * 4, indexed + four[k] * 4, how, 4);
            }
        }
        for (; i < count; i++) {
            int64_t value = index_at(index, narrow, first + i * inner.stride[INDEX], wrap);
            if ((uint64_t)value >= (uint64_t)size) return false;
            move(listed + i * listed_step, indexed + i * indexed_step + value * step, how, (size_t)bytes);
        }
        return true;
    }
    int64_t value = index_at(index, narrow, first, wrap);
    if ((uint64_t)value >= (uint64_t)size) return false;
    indexed += value * step;
    if (listed_step != bytes || indexed_step != bytes)
        for (int64_t i = 0; i < count; i++)
            move(listed + i * listed_step, indexed + i * indexed_step, how, (size_t)bytes);
    else if (how == ADD)
        for (int64_t i = 0; i < count; i++) move(listed + i * bytes, indexed + i * bytes, ADD, (size_t)bytes);
    else
        move(listed, indexed, how, (size_t)(count * bytes));
    return true;
}

#define ROW_FUNCTION(name, how, bytes) \
    static bool name(const traversal *walk, const int64_t *offset, int64_t count) { \
        return move_row(walk, offset, count, how, bytes); \
    }
ROW_FUNCTION(read_1, READ, 1)
ROW_FUNCTION(read_2, READ, 2)
ROW_FUNCTION(read_4, READ, 4)
ROW_FUNCTION(read_8, READ, 8)
ROW_FUNCTION(write_1, WRITE, 1)
ROW_FUNCTION(write_2, WRITE, 2)
ROW_FUNCTION(write_4, WRITE, 4)
ROW_FUNCTION(write_8, WRITE, 8)
ROW_FUNCTION(add_float32, ADD, 4)
ROW_FUNCTION(add_int64, ADD, 8)

static bool continues(const loop *inner, const loop *outer) {
    for (int k = 0; k < OPERANDS; k++)
        if (outer->stride[k] != inner->size * inner->stride[k]) return false;
    return true;
}

/* A broadcast operand says nothing about the best order, so the other one decides. */
static int64_t distance_of(const loop *one) { return one->stride[LISTED] ? one->stride[LISTED] : one->stride[INDEXED]; }

/* Any nesting visits the repeats of an index in their order, since they differ only along one dimension. */
static void plan(traversal *walk, const dlr_instr *instr, const dlr_view *listed, const dlr_view *indexed) {
    const dlr_view *index = instr->in[1];
    int64_t dim = instr->attr[0], size = indexed->shape[dim];
    *walk = (traversal){.data = {listed->data, index->data, indexed->data},
                        .loops = {{.size = 1}},
                        .depth = 1,
                        .count = dlr_view_numel(index),
                        .size = size,
                        .step = size > 1 ? indexed->stride[dim] : 0,
                        .wrap = instr->attr[1] ? size : 0,
                        .bytes = (int64_t)dlr_element_bytes(indexed->dtype),
                        .narrow_index = index->dtype == DLR_INT32};
    loop sorted[DLR_MAX_DIMS];
    int count = 0;
    for (int d = index->ndim - 1; d >= 0; d--) {
        if (index->shape[d] == 1) continue;
        loop next = {index->shape[d], {listed->stride[d], index->stride[d], d == dim ? 0 : indexed->stride[d]}};
        int place = count++;
        for (; place > 0 && distance_of(&sorted[place - 1]) > distance_of(&next); place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = next;
    }
    if (count > 0) walk->loops[0] = sorted[0];
    for (int k = 1; k < count; k++) {
        if (continues(&walk->loops[walk->depth - 1], &sorted[k]))
            walk->loops[walk->depth - 1].size *= sorted[k].size;
        else
            walk->loops[walk->depth++] = sorted[k];
    }
}

/* Rows that an index picks lie anywhere, so the processor cannot foresee them. This fetches the start of a later one.
 */
static void fetch_later_row(const traversal *walk, const int64_t *offset) {
    const int64_t *next = walk->loops[1].stride;
    int64_t value =
        index_at(walk->data[INDEX], walk->narrow_index, offset[INDEX] + ROWS_AHEAD * next[INDEX], walk->wrap);
    if ((uint64_t)value >= (uint64_t)walk->size) return;
    int64_t first = offset[INDEXED] + ROWS_AHEAD * next[INDEXED] + value * walk->step;
    const char *row = (const char *)walk->data[INDEXED] + first * walk->bytes;
    int64_t last = dlr_min64(walk->loops[0].size * walk->bytes, BYTES_AHEAD) - 1;
    for (int64_t at = 0; at < last; at += 64) __builtin_prefetch(row + at);
    __builtin_prefetch(row + last);
}

/* Handles `count` elements from `start`, in the order of the loops. */
static bool traverse(const traversal *walk, int64_t start, int64_t count) {
    int64_t place[DLR_MAX_DIMS], offset[OPERANDS] = {0};
    for (int d = 0; d < walk->depth; d++) {
        place[d] = start % walk->loops[d].size;
        start /= walk->loops[d].size;
        for (int k = 0; k < OPERANDS; k++) offset[k] += place[d] * walk->loops[d].stride[k];
    }
    bool whole_rows = walk->depth > 1 && walk->loops[0].stride[INDEX] == 0 && walk->loops[0].stride[INDEXED] == 1;
    while (count > 0) {
        if (whole_rows && place[0] == 0 && place[1] + ROWS_AHEAD < walk->loops[1].size) fetch_later_row(walk, offset);
        int64_t length = dlr_min64(count, walk->loops[0].size - place[0]);
        if (!walk->row(walk, offset, length)) return false;
        count -= length;
        for (int d = 0; d + 1 < walk->depth; d++) {
            for (int k = 0; k < OPERANDS; k++)
                offset[k] += walk->loops[d + 1].stride[k] - place[d] * walk->loops[d].stride[k];
            place[d] = 0;
            if (++place[d + 1] < walk->loops[d + 1].size) break;
        }
    }
    return true;
}

static void gather_task(void *argument, int64_t task, int thread) {
    (void)thread;
    traversal *walk = argument;
    int64_t start = task * ELEMENTS_PER_TASK;
    if (!traverse(walk, start, dlr_min64(ELEMENTS_PER_TASK, walk->count - start))) walk->out_of_range = true;
}

static int size_class(dlr_dtype dtype) { return __builtin_ctz((unsigned)dlr_element_bytes(dtype)); }

static void run_gather(const dlr_instr *instr, dlr_cpu_job *job) {
    static row_function *const reads[] = {read_1, read_2, read_4, read_8};
    traversal walk;
    plan(&walk, instr, instr->out[0], instr->in[0]);
    walk.row = reads[size_class(instr->in[0]->dtype)];
    dlr_parallel(job->pool, dlr_ceil_div(walk.count, ELEMENTS_PER_TASK), gather_task, &walk);
    if (walk.out_of_range) dlr_check_indices(instr, instr->in[0], job);
}

/* A quick answer for a dense int64 index without negative values. No is not final. */
static bool is_plainly_in_range(const dlr_view *index, int64_t size) {
    dlr_walk walk;
    dlr_walk_start(&walk, index, NULL, ~0u);
    if (index->dtype != DLR_INT64 || !dlr_walk_is_flat(&walk)) return false;
    uint64_t signs = 0;
    for (const uint64_t *value = index->data, *end = value + walk.count; value < end; value++)
        signs |= *value | ((uint64_t)size - 1 - *value);
    return signs >> 63 == 0;
}

/* On one thread, since indices may repeat. */
static void run_scatter(const dlr_instr *instr, dlr_cpu_job *job) {
    static row_function *const writes[] = {write_1, write_2, write_4, write_8};
    dlr_dtype dtype = instr->out[0]->dtype;
    int64_t size = instr->out[0]->shape[instr->attr[0]];
    if (!is_plainly_in_range(instr->in[1], size) && !dlr_check_indices(instr, instr->out[0], job)) return;
    traversal walk;
    plan(&walk, instr, instr->in[0], instr->out[0]);
    walk.row = !instr->attr[2] ? writes[size_class(dtype)] : dtype == DLR_FLOAT32 ? add_float32 : add_int64;
    traverse(&walk, 0, walk.count);
}

static bool has_elements(const dlr_instr *instr) {
    return dlr_view_numel(instr->in[0]) > 0 && dlr_view_numel(instr->in[1]) > 0;
}

static bool accepts_scatter(const dlr_instr *instr) {
    dlr_dtype dtype = instr->out[0]->dtype;
    return has_elements(instr) && (!instr->attr[2] || dtype == DLR_FLOAT32 || dtype == DLR_INT64);
}

DLR_ROUTINES(indexing) = {{.kernel = DLR_KERNEL_GATHER, .run = run_gather, .accepts = has_elements},
                          {.kernel = DLR_KERNEL_SCATTER, .run = run_scatter, .accepts = accepts_scatter},
                          {0}};
