/* The geometry of a window that slides over images.
 *
 * Each pixel of a target image is joined by the window's taps to pixels of a source image. Near the border some taps
 * fall outside, and in a transposed convolution some fall between pixels. So the target is cut into regions, within
 * which all pixels use the same taps: a region is a dense matrix product, with no zeros and no bounds checks. */
#ifndef DLR_CPU_WINDOWS_H
#define DLR_CPU_WINDOWS_H

#include "instr.h"

/* A convolution kernel's operand, with the dimensions that it may lack. */
static inline dlr_view dlr_with_four_dims(const dlr_view *view) {
    dlr_view full = *view;
    for (; full.ndim < 4; full.ndim++) {
        full.shape[full.ndim] = 1;
        full.stride[full.ndim] = 0;
    }
    return full;
}

/* Tap t joins target p to source p * stride - padding + t * dilation. If transposed, the two change places. */
typedef struct dlr_axis {
    int64_t targets, sources, taps;
    int64_t stride, padding, dilation;
    bool transposed;
} dlr_axis;

/* The numbers first, first + step, and so on. */
typedef struct dlr_sequence {
    int64_t first, step, count;
} dlr_sequence;

/* A region along one axis. Its i-th target and j-th tap meet at source + i * per_target + j * per_tap. */
typedef struct dlr_span {
    dlr_sequence targets, taps;
    int64_t source, per_target, per_tap;
} dlr_span;

typedef struct dlr_region {
    dlr_span span[2];
} dlr_region;

/* Each advances its second argument, which starts as zeros, and returns false after the last. It may have no taps. */
bool dlr_next_span(const dlr_axis *axis, dlr_span *span);
bool dlr_next_region(const dlr_axis *axes, dlr_region *region);

/* All the targets that use one tap, which may be none. A transposed axis must have stride 1. */
dlr_span dlr_span_of_tap(const dlr_axis *axis, int64_t tap);

/* The offsets of one item in two arrays. */
typedef struct dlr_offsets {
    int64_t source, other;
} dlr_offsets;

/* A box of items, numbered in row-major order. */
typedef struct dlr_lattice {
    dlr_offsets start, step[3];
    int64_t size[3];
} dlr_lattice;

static inline int64_t dlr_lattice_count(const dlr_lattice *lattice) {
    return lattice->size[0] * lattice->size[1] * lattice->size[2];
}

/* Writes the offsets of `count` items to `list`, from number `first` on. */
void dlr_list_offsets(const dlr_lattice *lattice, int64_t first, int64_t count, dlr_offsets *list);

#endif
