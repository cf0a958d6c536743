/* The loops of reductions in host memory. */
#ifndef DLR_PARALLEL_COMBINE_H
#define DLR_PARALLEL_COMBINE_H

#include "dlrun/dlrun.h"
#include "instr.h"

static inline size_t dlr_least(size_t a, size_t b) { return a < b ? a : b; }

typedef struct dlr_arithmetic {
    dlr_dtype dtype;
    dlr_combine combine;
    int divisor; /* of a floating-point result; 1 but for a mean */
} dlr_arithmetic;

/* out = ((sources[0] + sources[1]) + ...) / divisor, for `count` elements. The 16-bit floats are summed as float32 and
 * rounded once; NaN wins a minimum or maximum. `out` may be one of the sources. */
void dlr_combine_sources(dlr_arithmetic arithmetic, void *out, const void *const *sources, int source_count,
                         size_t count);
/* The same, with the result written over every source. */
void dlr_combine_in_place(dlr_arithmetic arithmetic, void *const *buffers, int buffer_count, size_t count);

/* memcpy() for data that is in caches. Meanwhile it fetches as many bytes from `next`, which will be needed soon. */
void dlr_copy_lines(char *to, const char *from, size_t bytes, const char *next);

#endif
