/* Reading and writing single elements of any type, for plain loops. Offsets count elements. */
#ifndef DLR_CPU_ELEMENT_H
#define DLR_CPU_ELEMENT_H

#include "convert.h"
#include "instr.h"

static inline double dlr_load(const dlr_view *view, int64_t offset) {
    return dlr_load_real(view->data, view->dtype, offset);
}

static inline void dlr_store(const dlr_view *view, int64_t offset, double value) {
    dlr_store_real(view->data, view->dtype, offset, value);
}

/* Exact for all 64 bits. */
static inline int64_t dlr_load_int(const dlr_view *view, int64_t offset) {
    return dlr_load_integer(view->data, view->dtype, offset);
}

static inline void dlr_store_int(const dlr_view *view, int64_t offset, int64_t value) {
    dlr_store_integer(view->data, view->dtype, offset, value);
}

/* The offset of the element at row-major `position`, in a view that is not empty. */
static inline int64_t dlr_offset_of(const dlr_view *view, int64_t position) {
    int64_t offset = 0;
    for (int d = view->ndim - 1; d >= 0; d--) {
        offset += position % view->shape[d] * view->stride[d];
        position /= view->shape[d];
    }
    return offset;
}

#endif
