/* Memory that a routine which is busy multiplying fetches little by little, so that the code which would wait for it
 * finds it in the second-level cache. */
#ifndef DLR_CPU_FETCHES_H
#define DLR_CPU_FETCHES_H

#include "instr.h"

enum { DLR_CACHE_LINE = 64, DLR_MOST_FETCHES = 8 };

/* The last range is fetched first. */
typedef struct dlr_fetches {
    struct {
        uintptr_t next, end;
    } ranges[DLR_MOST_FETCHES];
    int count;
} dlr_fetches;

/* The bytes need not exist. */
static inline void dlr_add_fetch(dlr_fetches *fetches, const void *data, int64_t first, int64_t end) {
    if (first >= end || fetches->count == DLR_MOST_FETCHES) return;
    fetches->ranges[fetches->count].next = (uintptr_t)data + (uintptr_t)first;
    fetches->ranges[fetches->count++].end = (uintptr_t)data + (uintptr_t)end;
}

static inline int64_t dlr_fetch_lines(const dlr_fetches *fetches) {
    uintptr_t bytes = 0;
    for (int i = 0; i < fetches->count; i++) bytes += fetches->ranges[i].end - fetches->ranges[i].next;
    return dlr_ceil_div((int64_t)bytes, DLR_CACHE_LINE);
}

/* Counts `lines` as fetched, and returns the address of the first; 0 if none are left. */
static inline uintptr_t dlr_take_lines(dlr_fetches *fetches, int64_t lines) {
    if (!fetches->count) return 0;
    uintptr_t at = fetches->ranges[fetches->count - 1].next;
    fetches->ranges[fetches->count - 1].next += (uintptr_t)lines * DLR_CACHE_LINE;
    if (fetches->ranges[fetches->count - 1].next >= fetches->ranges[fetches->count - 1].end) fetches->count--;
    return at;
}

static inline __attribute__((always_inline)) void dlr_fetch_line(uintptr_t at) {
    __builtin_prefetch((const void *)at, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

static inline __attribute__((always_inline)) void dlr_fetch_some(dlr_fetches *fetches, int64_t lines) {
    for (uintptr_t at = dlr_take_lines(fetches, lines); at && lines > 0; lines--, at += DLR_CACHE_LINE)
        dlr_fetch_line(at);
}

#endif
