#include "cpu/vector/chunks.h"
#include "convert.h"

/* The last squares overlap those before them. */
void dlr_transpose_floats(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t height,
                          int64_t width) {
    for (int64_t left = 0; left < width; left += DLR_LANES) {
        for (int64_t top = 0; top < height; top += DLR_LANES) {
            int64_t i = dlr_min64(top, height - DLR_LANES), j = dlr_min64(left, width - DLR_LANES);
            vfloat square[DLR_LANES];
            DLR_UNROLLED for (int k = 0; k < DLR_LANES; k++) square[k] = v_load(from + (i + k) * from_stride + j);
            v_transpose(square);
            DLR_UNROLLED for (int k = 0; k < DLR_LANES; k++) v_store(to + (j + k) * to_stride + i, square[k]);
        }
    }
}

/* For rows of at least a piece. Calling memcpy() would take longer than a short one does. */
enum { PIECE = DLR_LANES == 4 ? 16 : 32, SHORT_ROW = 256 };
static void copy_rows(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t rows, int64_t bytes) {
    for (; rows > 0; rows--, to += to_stride, from += from_stride) {
        if (bytes > SHORT_ROW) {
            memcpy(to, from, (size_t)bytes);
            continue;
        }
        for (int64_t at = 0; at < bytes - PIECE; at += PIECE) {
            DLR_OPAQUE(at);
            memcpy(to + at, from + at, PIECE);
        }
        memcpy(to + bytes - PIECE, from + bytes - PIECE, PIECE);
    }
}

/* Moves `rows` runs of `length` elements between a strided block and a packed one. */
DLR_INLINE void move_block(char *strided, char *packed, int64_t rows, int64_t row_stride, int64_t length,
                           int64_t stride, int64_t size, bool gather) {
#define MOVE(strided_at, packed_at) \
    memcpy(gather ? packed + (packed_at)*size : strided + (strided_at)*size, \
           gather ? strided + (strided_at)*size : packed + (packed_at)*size, (size_t)size)
    if (stride == 1 && length * size >= PIECE) {
        copy_rows(gather ? packed : strided, (gather ? length : row_stride) * size, gather ? strided : packed,
                  (gather ? row_stride : length) * size, rows, length * size);
    } else if (size == sizeof(float) && row_stride == 1 && stride != 0 && rows >= DLR_LANES && length >= DLR_LANES) {
        if (gather)
            dlr_transpose_floats((float *)packed, length, (float *)strided, stride, length, rows);
        else
            dlr_transpose_floats((float *)strided, stride, (float *)packed, length, rows, length);
    } else if (stride == 0 && length >= 8) {
        for (int64_t r = 0; r < rows; r++) {
            int64_t value = 0;
            memcpy(&value, strided + r * row_stride * size, (size_t)size);
            for (int64_t i = 0; i < length; i++) memcpy(packed + (r * length + i) * size, &value, (size_t)size);
        }
    } else if (rows > length) {
        for (int64_t i = 0; i < length; i++)
            for (int64_t r = 0; r < rows; r++) MOVE(r * row_stride + i * stride, r * length + i);
    } else {
        for (int64_t r = 0; r < rows; r++)
            for (int64_t i = 0; i < length; i++) MOVE(r * row_stride + i * stride, r * length + i);
    }
}

DLR_INLINE void move_sized(const dlr_stream *stream, int64_t first, int64_t count, char *packed, int64_t size,
                           bool gather) {
    const dlr_walk *walk = &stream->walk;
    int last = walk->ndim - 1;
    int64_t index[DLR_MAX_DIMS], offset = dlr_walk_seek(walk, first, index), width = walk->shape[last];
    while (count > 0) {
        bool whole_rows = last > 0 && index[last] == 0 && count >= width;
        int64_t rows = whole_rows ? walk->shape[last - 1] - index[last - 1] : 1;
        if (whole_rows && rows * width > count) rows = count / width;
        int64_t length = dlr_min64(width - index[last], count);
        move_block(stream->data + offset * size, packed, rows, whole_rows ? walk->stride[last - 1] : 0, length,
                   walk->stride[last], size, gather);
        offset +=
            whole_rows ? dlr_walk_advance(walk, index, last - 1, rows) : dlr_walk_advance(walk, index, last, length);
        packed += rows * length * size;
        count -= rows * length;
    }
}

DLR_INLINE void move(const dlr_stream *stream, int64_t first, int64_t count, void *packed, bool gather) {
    switch (stream->size) {
    case 1: move_sized(stream, first, count, packed, 1, gather); break;
    case 2: move_sized(stream, first, count, packed, 2, gather); break;
    case 4: move_sized(stream, first, count, packed, 4, gather); break;
    default: move_sized(stream, first, count, packed, 8, gather);
    }
}

void dlr_chunk_convert(void *to, dlr_dtype to_type, const void *from, dlr_dtype from_type, int64_t count) {
    if (to_type == from_type) {
        memmove(to, from, (size_t)count * dlr_element_bytes(to_type));
        return;
    }
#define PAIR(TO, to_c, FROM, from_c, formula) \
    case DLR_##TO *DLR_DTYPE_COUNT + DLR_##FROM: \
        for (int64_t i = 0; i < count; i++) { \
            from_c a = ((const from_c *)from)[i]; \
            ((to_c *)to)[i] = (to_c)(formula); \
        } \
        break;
    switch (to_type * DLR_DTYPE_COUNT + from_type) {
        PAIR(FLOAT32, float, FLOAT64, double, a)
        PAIR(FLOAT32, float, BFLOAT16, uint16_t, dlr_from_bfloat16(a))
        PAIR(FLOAT32, float, FLOAT16, uint16_t, dlr_from_float16(a))
        PAIR(FLOAT32, float, INT64, int64_t, a)
        PAIR(FLOAT32, float, UINT8, uint8_t, a)
        PAIR(FLOAT32, float, BOOL, uint8_t, a)
        PAIR(FLOAT64, double, FLOAT32, float, a)
        PAIR(BFLOAT16, uint16_t, FLOAT32, float, dlr_to_bfloat16(a))
        PAIR(FLOAT16, uint16_t, FLOAT32, float, dlr_to_float16(a))
        PAIR(INT64, int64_t, INT32, int32_t, a)
        PAIR(INT64, int64_t, UINT8, uint8_t, a)
        PAIR(INT64, int64_t, BOOL, uint8_t, a)
        PAIR(INT32, uint32_t, INT64, int64_t, a)
        PAIR(BOOL, uint8_t, FLOAT32, float, a != 0)
        PAIR(BOOL, uint8_t, FLOAT64, double, a != 0)
        PAIR(BOOL, uint8_t, INT64, int64_t, a != 0)
    default:
        for (int64_t i = 0; i < count; i++) dlr_convert_element(to, to_type, i, from, from_type, i);
    }
}

void dlr_stream_read(const dlr_stream *stream, int64_t first, int64_t count, dlr_dtype dtype, void *to) {
    dlr_chunk raw;
    void *packed = dtype == stream->dtype ? to : dlr_stream_in_place(stream, stream->dtype, first);
    if (packed == to || !packed) move(stream, first, count, packed = packed ? packed : &raw, true);
    if (dtype != stream->dtype) dlr_chunk_convert(to, dtype, packed, stream->dtype, count);
}

void dlr_stream_write(const dlr_stream *stream, int64_t first, int64_t count, dlr_dtype dtype, const void *from) {
    dlr_chunk raw;
    if (dtype != stream->dtype) {
        void *direct = dlr_stream_in_place(stream, stream->dtype, first);
        dlr_chunk_convert(direct ? direct : &raw, stream->dtype, from, dtype, count);
        if (direct) return;
        from = &raw;
    }
    move(stream, first, count, (void *)from, false);
}

void dlr_chunk_fill(void *to, dlr_dtype dtype, int64_t count, double value) {
    dlr_store_real(to, dtype, 0, value);
    dlr_stream first = {to, dtype, (int64_t)dlr_element_bytes(dtype), {.ndim = 1, .count = count, .shape = {count}}};
    if (count > 1) dlr_stream_read(&first, 1, count - 1, dtype, (char *)to + first.size);
}

typedef struct ranges {
    dlr_range_task task;
    const void *argument;
    int64_t count, each;
} ranges;

static void run_range(void *argument, int64_t task, int thread) {
    (void)thread;
    const ranges *r = argument;
    r->task(r->argument, task * r->each, dlr_min64((task + 1) * r->each, r->count));
}

void dlr_for_chunks(const dlr_cpu_job *job, int64_t count, dlr_range_task task, const void *argument) {
    enum { LEAST_CHUNKS = 8, TASKS_PER_THREAD = 4 };
    if (job->threads == 1 || count < (int64_t)2 * LEAST_CHUNKS * DLR_CHUNK) {
        task(argument, 0, count);
        return;
    }
    int64_t chunks = dlr_ceil_div(count, (int64_t)DLR_CHUNK * TASKS_PER_THREAD * job->threads);
    ranges r = {task, argument, count, dlr_max64(chunks, LEAST_CHUNKS) * DLR_CHUNK};
    dlr_parallel(job->pool, dlr_ceil_div(count, r.each), run_range, &r);
}
