/* A band: neighbouring instructions that each thread takes its share of the samples through, a part at a time. What
 * passes between them stays in that thread's cache, and no thread waits for another until the band ends.
 *
 * plan/bands.c chooses the members; the back end says how each can be cut, and runs them. */
#ifndef DLR_BAND_H
#define DLR_BAND_H

#include "backend.h"
#include "operands.h"

/* How an instruction can be cut along dimension 0. */
typedef struct dlr_cut {
    int64_t rows;
    /* A bit for each operand, as operands.h numbers them, that has those rows. Every part reads the other inputs
     * whole, and the other outputs are made from all parts at the end. */
    unsigned by_row;
    int64_t least_rows;  /* parts should be a multiple of this */
    int64_t most_rows;   /* that stay in cache */
    size_t weight_bytes; /* of its packed weight and its sums, which the band holds throughout */
    double cycles;       /* on one thread, roughly */
} dlr_cut;

typedef struct dlr_band_member {
    dlr_cut cut;
    /* The operands that nothing outside the band uses. Each thread's room holds one part of them, and their addresses
     * are those in the first thread's. */
    unsigned local;
    unsigned by_sample; /* the operands of which every member touches only the samples of its part */
    unsigned fresh;     /* those with rows that no earlier member touches, unless they are local */
    size_t scratch_at;  /* in the same room */
    bool idle;          /* left out of this run, since a failure has left its inputs without values */
    _Atomic int64_t nanoseconds;

    /* Set by the back end. */
    size_t scratch_bytes;
    const void *routines[2]; /* for a full part, and for the last */
    size_t packed_at, sums_at, sums_bytes;
    bool staged;
} dlr_band_member;

typedef struct dlr_band {
    int64_t samples; /* which divides every member's rows */
    size_t thread_bytes;
    bool timed; /* a run then adds to each member's `nanoseconds` */

    /* Set by the back end. The workspace has a room of `thread_bytes` for each thread, and then `shared_bytes`. */
    int64_t part, parts, shares;
    int threads;
    size_t shared_bytes;

    size_t count;
    dlr_band_member members[];
} dlr_band;

/* The tasks that running this one runs. */
static inline size_t dlr_task_count(const dlr_task *task) { return task->band ? task->band->count : 1; }

#endif
