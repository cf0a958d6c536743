#include "plan/gaps.h"
#include <stdint.h>
#include <string.h>

static size_t padded(const dlr_gaps *l, size_t bytes) { return (bytes + l->alignment - 1) & ~(l->alignment - 1); }

static void remove_gap(dlr_gaps *l, size_t i) {
    memmove(&l->gaps[i], &l->gaps[i + 1], (--l->count - i) * sizeof(dlr_gap));
}

size_t dlr_gaps_take(dlr_gaps *l, size_t bytes) {
    bytes = padded(l, bytes);
    if (!bytes) return 0;
    size_t best = l->count;
    for (size_t i = 0; i < l->count; i++)
        if (l->gaps[i].bytes >= bytes && (best == l->count || l->gaps[i].bytes < l->gaps[best].bytes)) best = i;
    if (best == l->count) {
        const dlr_gap *last = l->count ? &l->gaps[l->count - 1] : NULL;
        size_t at = last && last->at + last->bytes == l->top ? l->gaps[--l->count].at : l->top;
        if (__builtin_add_overflow(at, bytes, &l->top)) l->top = SIZE_MAX; /* which no device will grant */
        return at;
    }
    size_t at = l->gaps[best].at;
    l->gaps[best].at += bytes;
    l->gaps[best].bytes -= bytes;
    if (!l->gaps[best].bytes) remove_gap(l, best);
    return at;
}

void dlr_gaps_give(dlr_gaps *l, size_t at, size_t bytes) {
    bytes = padded(l, bytes);
    if (!bytes) return;
    size_t i = l->count;
    while (i && l->gaps[i - 1].at > at) i--;
    memmove(&l->gaps[i + 1], &l->gaps[i], (l->count++ - i) * sizeof(dlr_gap));
    l->gaps[i] = (dlr_gap){at, bytes};
    for (size_t next = i + 1; next > 0 && next >= i; next--) {
        if (next >= l->count || l->gaps[next - 1].at + l->gaps[next - 1].bytes != l->gaps[next].at) continue;
        l->gaps[next - 1].bytes += l->gaps[next].bytes;
        remove_gap(l, next);
    }
    if (l->count <= DLR_MAX_GAPS) return;
    size_t smallest = 0;
    for (i = 1; i < l->count; i++)
        if (l->gaps[i].bytes < l->gaps[smallest].bytes) smallest = i;
    remove_gap(l, smallest);
}
