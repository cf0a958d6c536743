/* Element-wise kernels work on chunks: a short contiguous run of one type, which stays in the first-level cache. An
 * operand that is laid out so already is used where it lies; any other is gathered and converted on the way in, or
 * converted and scattered on the way out. So each function needs only one simple loop for each working type. */
#ifndef DLR_CPU_VECTOR_CHUNKS_H
#define DLR_CPU_VECTOR_CHUNKS_H

#include "cpu/vector/simd.h"
#include "cpu/walk.h"

enum { DLR_CHUNK = 1024 };

/* Room for a chunk of any type. */
typedef struct __attribute__((may_alias)) dlr_chunk {
    _Alignas(64) int64_t cells[DLR_CHUNK];
} dlr_chunk;

/* An operand, walked in the output's memory order. */
typedef struct dlr_stream {
    char *data;
    dlr_dtype dtype;
    int64_t size; /* of an element */
    dlr_walk walk;
} dlr_stream;

static inline void dlr_stream_start(dlr_stream *stream, const dlr_view *view, const int *order) {
    stream->data = view->data;
    stream->dtype = view->dtype;
    stream->size = (int64_t)dlr_element_bytes(view->dtype);
    dlr_walk_start(&stream->walk, view, order, ~0u);
}

/* Where the elements from `first` on lie, if they are a chunk of `dtype` as they are; else NULL. */
static inline void *dlr_stream_in_place(const dlr_stream *stream, dlr_dtype dtype, int64_t first) {
    return stream->dtype == dtype && dlr_walk_is_flat(&stream->walk) ? stream->data + first * stream->size : NULL;
}

/* Whether every run of `length` elements from a multiple of that has the same values, as a broadcast bias may. */
static inline bool dlr_stream_repeats(const dlr_stream *stream, int64_t length) {
    const dlr_walk *walk = &stream->walk;
    return walk->stride[0] == 0 && (walk->ndim == 1 || (walk->ndim == 2 && length % walk->shape[1] == 0));
}

#define dlr_stream_read DLR_ON_PATH(dlr_stream_read)
#define dlr_stream_write DLR_ON_PATH(dlr_stream_write)
#define dlr_chunk_fill DLR_ON_PATH(dlr_chunk_fill)
#define dlr_chunk_convert DLR_ON_PATH(dlr_chunk_convert)
#define dlr_function_loop DLR_ON_PATH(dlr_function_loop)
#define dlr_quick_loops DLR_ON_PATH(dlr_quick_loops)
#define dlr_formula_loop DLR_ON_PATH(dlr_formula_loop)
#define dlr_transpose_floats DLR_ON_PATH(dlr_transpose_floats)
#define dlr_for_chunks DLR_ON_PATH(dlr_for_chunks)

/* `count` is at most DLR_CHUNK, unless `dtype` is the stream's own. */
void dlr_stream_read(const dlr_stream *stream, int64_t first, int64_t count, dlr_dtype dtype, void *to);
void dlr_stream_write(const dlr_stream *stream, int64_t first, int64_t count, dlr_dtype dtype, const void *from);
void dlr_chunk_fill(void *to, dlr_dtype dtype, int64_t count, double value);
void dlr_chunk_convert(void *to, dlr_dtype to_type, const void *from, dlr_dtype from_type, int64_t count);

/* to[j, i] = from[i, j], where `from` has at least DLR_LANES rows and columns. */
void dlr_transpose_floats(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t height,
                          int64_t width);

/* The loop of a dlr_function in a working type, for up to a chunk. `result` is an operand, or apart from them. */
typedef void (*dlr_chunk_loop)(void *result, const void *first, const void *second, const void *third, int64_t count);
dlr_chunk_loop dlr_function_loop(int function, dlr_dtype type);
/* In float32 that is the one in quick_functions.c, if it is not NULL, and else the formula's own. */
extern const dlr_chunk_loop dlr_quick_loops[];
dlr_chunk_loop dlr_formula_loop(int function);

/* Splits 0 to `count` into ranges of whole chunks, for threads if there is enough work. */
typedef void (*dlr_range_task)(const void *argument, int64_t first, int64_t end);
void dlr_for_chunks(const dlr_cpu_job *job, int64_t count, dlr_range_task task, const void *argument);

#endif
