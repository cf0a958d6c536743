/* The geometry of a window that slides over images. */
#include "cpu/windows.h"

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

/* The span that starts at `target` as if the source had no end: all later targets that use the same taps, with the taps
 * ordered by rising source. */
static dlr_span endless_span(const dlr_axis *axis, int64_t target) {
    if (!axis->transposed)
        return (dlr_span){.targets = {target, 1, axis->targets - target},
                          .taps = {0, 1, axis->taps},
                          .source = target * axis->stride - axis->padding,
                          .per_target = axis->stride,
                          .per_tap = axis->dilation};
    int64_t divisor = common_divisor(axis->stride, axis->dilation), period = axis->stride / divisor;
    dlr_span span = {.targets = {target, axis->stride, dlr_ceil_div(axis->targets - target, axis->stride)},
                     .per_target = 1,
                     .per_tap = axis->dilation / divisor};
    for (int64_t tap = axis->taps - 1; tap >= 0 && tap >= axis->taps - period; tap--) {
        int64_t scaled = target + axis->padding - tap * axis->dilation;
        if (scaled % axis->stride != 0) continue;
        span.taps = (dlr_sequence){tap, -period, tap / period + 1};
        span.source = scaled / axis->stride;
        break;
    }
    return span;
}

/* How many of the span's taps, at its first target, lie before source `bound`. Ends the span where that changes. */
static int64_t taps_before(dlr_span *span, int64_t bound) {
    if (span->source >= bound || span->taps.count == 0) return 0;
    int64_t count = dlr_min64(dlr_ceil_div(bound - span->source, span->per_tap), span->taps.count);
    int64_t room = bound - span->source - (count - 1) * span->per_tap;
    span->targets.count = dlr_min64(span->targets.count, dlr_ceil_div(room, span->per_target));
    return count;
}

bool dlr_next_span(const dlr_axis *axis, dlr_span *span) {
    int64_t target = span->targets.first + span->targets.count * span->targets.step;
    if (target >= axis->targets) {
        target = span->targets.step ? span->targets.first % span->targets.step + 1 : target;
        if (target >= span->targets.step || target >= axis->targets) return false;
    }
    *span = endless_span(axis, target);
    int64_t skipped = taps_before(span, 0), end = taps_before(span, axis->sources);
    span->taps.first += skipped * span->taps.step;
    span->taps.count = end - skipped;
    span->source += skipped * span->per_tap;
    /* What is never used may be huge, and would overflow once multiplied by a stride. */
    if (span->taps.count == 0) span->source = span->taps.first = span->per_target = 0;
    if (span->taps.count <= 1) span->per_tap = span->taps.step = 0;
    if (span->targets.count == 1) span->per_target = 0;
    return true;
}

bool dlr_next_region(const dlr_axis *axes, dlr_region *region) {
    if (region->span[0].targets.count && dlr_next_span(&axes[1], &region->span[1])) return true;
    region->span[1] = (dlr_span){0};
    return dlr_next_span(&axes[0], &region->span[0]) && dlr_next_span(&axes[1], &region->span[1]);
}

dlr_span dlr_span_of_tap(const dlr_axis *axis, int64_t tap) {
    int64_t shift = (tap * axis->dilation - axis->padding) * (axis->transposed ? -1 : 1);
    int64_t first = dlr_ceil_div(dlr_max64(-shift, 0), axis->stride);
    int64_t end = dlr_min64(dlr_ceil_div(dlr_max64(axis->sources - shift, 0), axis->stride), axis->targets);
    if (first >= end) return (dlr_span){0};
    return (dlr_span){.targets = {first, 1, end - first},
                      .taps = {tap, 0, 1},
                      .source = first * axis->stride + shift,
                      .per_target = end - first > 1 ? axis->stride : 0};
}

void dlr_list_offsets(const dlr_lattice *lattice, int64_t first, int64_t count, dlr_offsets *list) {
    if (count == 0) return;
    /* To keep the inner loop long, sizes of 1 move to the outside, and dimensions that continue each other merge. */
    int64_t size[3] = {1, 1, 1};
    dlr_offsets step[3] = {{0}};
    for (int from = 2, to = 2; from >= 0; from--) {
        if (lattice->size[from] == 1) continue;
        if (to < 2 && lattice->step[from].source == size[to + 1] * step[to + 1].source &&
            lattice->step[from].other == size[to + 1] * step[to + 1].other) {
            size[to + 1] *= lattice->size[from];
            continue;
        }
        size[to] = lattice->size[from];
        step[to--] = lattice->step[from];
    }
    int64_t i = first / size[2] / size[1], j = first / size[2] % size[1], k = first % size[2];
    while (count > 0) {
        dlr_offsets at = {lattice->start.source + i * step[0].source + j * step[1].source + k * step[2].source,
                          lattice->start.other + i * step[0].other + j * step[1].other + k * step[2].other};
        int64_t run = dlr_min64(size[2] - k, count);
        for (dlr_offsets *end = list + run; list < end; list++) {
            *list = at;
            at.source += step[2].source;
            at.other += step[2].other;
        }
        count -= run;
        k = 0;
        if (++j == size[1]) {
            j = 0;
            i++;
        }
    }
}
