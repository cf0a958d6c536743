/* Loops over a run of floats whose length need not be a multiple of the vector's. */
#ifndef DLR_CPU_VECTOR_LANES_H
#define DLR_CPU_VECTOR_LANES_H

#include "simd.h"

/* Runs the statements for each vector of `count` floats, with `at` its start and `lanes` its length. They are compiled
 * twice, so that `lanes` is a constant for all but the last. */
#define DLR_FOR_VECTORS(at, lanes, count, ...) \
    do { \
        int64_t at = 0; \
        for (const int64_t lanes = DLR_LANES; at + lanes <= (count); at += lanes) { \
            __VA_ARGS__ \
        } \
        if (at < (count)) { \
            const int64_t lanes = (count)-at; \
            __VA_ARGS__ \
        } \
    } while (0)

DLR_INLINE vfloat v_read(const float *from, int64_t lanes) {
    if (lanes == DLR_LANES) return v_load(from);
#ifdef DLR_NATIVE_AVX2
    /* Pieces, because a stream of masked loads is several times slower on AMD's processors. */
    const float *last = from + (lanes & 4);
    float a = lanes & 3 ? last[0] : 0, b = lanes & 2 ? last[1] : 0, c = (lanes & 3) == 3 ? last[2] : 0;
    return lanes & 4 ? (vfloat){from[0], from[1], from[2], from[3], a, b, c, 0} : (vfloat){a, b, c};
#else
    return v_load_some(from, lanes);
#endif
}

DLR_INLINE void v_write(float *to, vfloat value, int64_t lanes) {
    if (lanes == DLR_LANES)
        v_store(to, value);
    else
        v_store_some(to, value, lanes);
}

/* `value` in the first `lanes` lanes, and `rest` in the others. */
DLR_INLINE vfloat v_fill_rest(vfloat value, int64_t lanes, vfloat rest) {
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return lanes == DLR_LANES ? value : v_select(v_load(numbers) < (float)lanes, value, rest);
}

/* Whether `view` is float32, is not empty, fills a block of memory and is laid out as `like`, which has its shape. */
static inline bool dlr_floats_fill_block(const dlr_view *view, const dlr_view *like) {
    int64_t count = dlr_view_numel(view), filled = 1;
    for (int d = 0; d < view->ndim; d++)
        if (view->shape[d] > 1 && view->stride[d] != like->stride[d]) return false;
    for (int round = 0; round < view->ndim; round++)
        for (int d = 0; d < view->ndim; d++)
            if (view->stride[d] == filled) filled *= view->shape[d];
    return view->dtype == DLR_FLOAT32 && count > 0 && filled == count;
}

#endif
