/* The inner loops of reductions. They count in words of four bytes and carry any working type in a vfloat, so that only
 * a few lines know the types. */
#ifndef DLR_CPU_VECTOR_REDUCE_LOOPS_H
#define DLR_CPU_VECTOR_REDUCE_LOOPS_H

#include "cpu/vector/simd.h"

/* `height` rows, `step` words apart, and the results that they are reduced into. In the type of those, a row would have
 * `width` words. */
typedef struct dlr_slab {
    const void *x;
    int64_t height, width, step;
    void *values;       /* with room for whole vectors */
    int32_t *positions; /* likewise: for each word of an extreme, where it first occurs */
    int32_t first;      /* the position of the slab's first element */
    bool fresh;         /* the results hold nothing yet */
    bool lowest;        /* the extreme is the minimum */
    bool locates;       /* `positions` are wanted */
} dlr_slab;

/* One gives a result for each row, and the other for each column. */
typedef struct dlr_reduce_loops {
    void (*rows)(const dlr_slab *slab), (*columns)(const dlr_slab *slab);
    dlr_dtype type; /* of the results: the slab's, but float64 for products of float32, which would soon overflow */
} dlr_reduce_loops;

/* For slabs of float32, float64 or int64. */
#define dlr_reduce_loops_for DLR_ON_PATH(dlr_reduce_loops_for)
dlr_reduce_loops dlr_reduce_loops_for(dlr_reduction how, dlr_dtype source);

#endif
