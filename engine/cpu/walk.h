/* Walking the elements of a strided view without a division for each. */
#ifndef DLR_CPU_WALK_H
#define DLR_CPU_WALK_H

#include "instr.h"

/* Some of a view's dimensions, in a chosen order, with those of size 1 dropped and evenly spaced ones merged. There is
 * always at least one. */
typedef struct dlr_walk {
    int ndim;
    int64_t count;
    int64_t shape[DLR_MAX_DIMS], stride[DLR_MAX_DIMS];
} dlr_walk;

/* Lists the dimensions by falling stride. */
static inline void dlr_order_by_stride(const dlr_view *view, int *order) {
    for (int d = 0; d < view->ndim; d++) {
        int at = d;
        for (; at > 0 && view->stride[order[at - 1]] < view->stride[d]; at--) order[at] = order[at - 1];
        order[at] = d;
    }
}

/* Takes the dimensions whose bits are set in `mask`, in `order`, or row-major if that is NULL. */
static inline void dlr_walk_start(dlr_walk *walk, const dlr_view *view, const int *order, unsigned mask) {
    walk->ndim = 1;
    walk->count = walk->shape[0] = walk->stride[0] = 1;
    for (int i = 0; i < view->ndim; i++) {
        int d = order ? order[i] : i, last = walk->ndim - 1;
        if (!(mask >> d & 1) || view->shape[d] == 1) continue;
        if (walk->shape[last] != 1 && walk->stride[last] != view->stride[d] * view->shape[d])
            walk->shape[last = walk->ndim++] = 1;
        walk->shape[last] *= view->shape[d];
        walk->stride[last] = view->stride[d];
        walk->count *= view->shape[d];
    }
}

static inline bool dlr_walk_is_flat(const dlr_walk *walk) { return walk->ndim == 1 && walk->stride[0] == 1; }

/* Sets `index` to the element at `position`, and returns its offset. */
static inline int64_t dlr_walk_seek(const dlr_walk *walk, int64_t position, int64_t *index) {
    int64_t offset = 0;
    for (int d = walk->ndim - 1; d > 0; d--) {
        index[d] = position ? position % walk->shape[d] : 0;
        position = position ? position / walk->shape[d] : 0;
        offset += index[d] * walk->stride[d];
    }
    index[0] = position;
    return offset + position * walk->stride[0];
}

/* Moves `index` on by `steps` in dimension `d`, at most to that dimension's end, and returns the change of offset. */
static inline int64_t dlr_walk_advance(const dlr_walk *walk, int64_t *index, int d, int64_t steps) {
    int64_t change = steps * walk->stride[d];
    for (index[d] += steps; d > 0 && index[d] == walk->shape[d]; index[--d]++) {
        index[d] = 0;
        change += walk->stride[d - 1] - walk->shape[d] * walk->stride[d];
    }
    return change;
}

#endif
