/* Hands out offsets in a stretch of memory that does not exist yet. */
#ifndef DLR_PLAN_GAPS_H
#define DLR_PLAN_GAPS_H

#include <stddef.h>

typedef struct dlr_gap {
    size_t at, bytes;
} dlr_gap;

/* Past this many gaps the smallest is forgotten, so that planning takes time in proportion to the step's length. */
enum { DLR_MAX_GAPS = 256 };

typedef struct dlr_gaps {
    dlr_gap gaps[DLR_MAX_GAPS + 1]; /* by address, never adjacent */
    size_t count, top, alignment;
} dlr_gaps;

/* Takes the tightest gap; failing that, raises the top, from inside a gap at the end if there is one. */
size_t dlr_gaps_take(dlr_gaps *l, size_t bytes);
void dlr_gaps_give(dlr_gaps *l, size_t at, size_t bytes);

#endif
