/* Winograd's algorithm for convolutions of stride 1; docs/winograd.md has the user's view. This is the form for 3×3
 * windows, and winograd_1d.h has the other.
 *
 * The target images are cut into tiles of 2 to 5 pixels along each axis. A tile of m by n pixels, the source pixels
 * around it and the window all have a spectrum of (m + 2)(n + 2) positions or fewer, in which the convolution is one
 * matrix product over the channels for each position. Tiles are numbered through the batch in row-major order, and a
 * block of them goes through transform, products and inverse transform while it is in cache.
 *
 * Channels (the source's) and columns (the target's channels) are taken in lines of 16, padded with zeros. */
#ifndef DLR_CPU_VECTOR_WINOGRAD_H
#define DLR_CPU_VECTOR_WINOGRAD_H

#include "cpu/stages.h"

enum { DLR_LINE = 16, DLR_LINE_BYTES = 64, DLR_LINE_VECTORS = DLR_LINE / DLR_LANES };
enum { DLR_LEAST_POINTS = 3, DLR_MOST_POINTS = 7, DLR_MOST_TILE = DLR_MOST_POINTS - 2, DLR_MOST_TAPS = DLR_MOST_TILE };

/* Beyond this a line of the filters, or a block's spectra, would take megabytes. */
enum { DLR_MOST_CHANNELS = 2048 };

/* Along an axis, a tile is a polynomial, and its spectrum the values at two more points than it has pixels. But if the
 * whole axis is two pixels with a zero on either side, three points do, by Karatsuba's trick. */
static inline int dlr_tile_size(int points) { return points == 3 ? 2 : points - 2; }

/* Four or more points are 0, then these with either sign, then infinity if one is left. They are the short binary
 * fractions that amplify rounding errors least; 1 and 2, the usual choice for six, do so over twice as much. */
static inline float dlr_winograd_point(int points, int pair) {
    if (points == 4) return 1;
    if (points == 5) return pair == 0 ? 0.75f : 2.375f;
    if (points == 6) return pair == 0 ? 0.6875f : 1.5f;
    return pair == 0 ? 0.625f : pair == 1 ? 1.125f : 3.25f;
}

/* A finite point by its position among them. */
static inline float dlr_point_at(int points, int position) {
    if (position == 0) return 0;
    return (position % 2 ? 1.0f : -1.0f) * dlr_winograd_point(points, (position - 1) / 2);
}

typedef struct dlr_images {
    float *data;
    int64_t channels, size[2];
    int64_t image_stride, stride[2];
    int64_t channel_stride; /* 1, except in the source of the form along one axis */
} dlr_images;

/* target[p, column] = the sum over taps t and channels of source[p - padding + t, channel] * weight[t, channel, column]
 *
 * The forward routine computes the target; the gradient routine reads it, and writes the weight and the bias. */
typedef struct dlr_tiled_conv {
    int taps[2], tile[2], points[2], positions;
    int64_t tiles[2], tile_count; /* along the axes of an image, and in all images */
    int64_t padding[2];           /* may be negative */
    dlr_images source, target;
    float *weight, *bias; /* the bias may be NULL */
    int64_t channel_stride, column_stride, tap_stride[2], bias_stride;
    bool flipped; /* the weight's taps are in reverse order */
    bool relu;
    const float *gate, *addend; /* NULL, or laid out as the target */
} dlr_tiled_conv;

typedef struct dlr_range {
    int64_t first, count;
} dlr_range;

/* The piece number `index` of `total` items, if each has `size`. */
static inline dlr_range dlr_piece(int64_t index, int64_t size, int64_t total) {
    return (dlr_range){index * size, dlr_min64(size, total - index * size)};
}

static inline int64_t dlr_lines(const dlr_images *images) { return dlr_ceil_div(images->channels, DLR_LINE); }

/* `sums` start at the first of `lines`. */
static inline void dlr_write_bias(const dlr_tiled_conv *conv, dlr_range lines, const float *sums) {
    int64_t first = lines.first * DLR_LINE, count = dlr_min64(lines.count * DLR_LINE, conv->target.channels - first);
    for (int64_t i = 0; i < count; i++) conv->bias[(first + i) * conv->bias_stride] = sums[i];
}

/* The spectra of a block of tiles, for some lines of channels: [line][tile][position][16]. */
typedef struct dlr_spectra {
    float *data;
    dlr_range tiles, lines;
    int64_t tile_stride, line_stride;
} dlr_spectra;

/* A spectrum has room for one more position, and is an odd number of cache lines so that tiles use all cache sets. */
static inline int64_t dlr_spectrum_floats(const dlr_tiled_conv *conv) { return ((conv->positions + 1) | 1) * DLR_LINE; }

static inline dlr_spectra dlr_spectra_at(const dlr_tiled_conv *conv, float *data, dlr_range tiles, dlr_range lines) {
    int64_t floats = dlr_spectrum_floats(conv);
    return (dlr_spectra){data, tiles, lines, floats, tiles.count * floats};
}

/* The spectrum of a part of the weight, or of its gradient: [position][line of columns][channel][16]. */
typedef struct dlr_filters {
    float *data;
    dlr_range channels, lines;
    int64_t line_stride, position_stride;
} dlr_filters;

/* The forward products take the channels in runs, and the filters are padded with zeros to whole ones. */
enum { DLR_CHANNEL_RUN = 4 };

static inline dlr_filters dlr_filters_at(float *data, dlr_range channels, dlr_range lines) {
    int64_t line_stride = dlr_ceil_div(channels.count, DLR_CHANNEL_RUN) * DLR_CHANNEL_RUN * DLR_LINE;
    return (dlr_filters){data, channels, lines, line_stride, lines.count * line_stride + DLR_LINE};
}

static inline size_t dlr_filters_bytes(const dlr_tiled_conv *conv, int64_t channels, int64_t lines) {
    dlr_filters filters = dlr_filters_at(NULL, (dlr_range){0, channels}, (dlr_range){0, lines});
    return (size_t)(conv->positions * filters.position_stride) * sizeof(float);
}

/* ---- winograd_images.c ---- */

#define dlr_transform_source DLR_ON_PATH(dlr_transform_source)
void dlr_transform_source(const dlr_tiled_conv *conv, const dlr_spectra *spectra);
/* Also adds the tiles' pixels to `sums`, [lines][16], unless that is NULL. */
#define dlr_transform_target DLR_ON_PATH(dlr_transform_target)
void dlr_transform_target(const dlr_tiled_conv *conv, const dlr_spectra *spectra, float *sums);
/* Writes the target's tiles, with the bias and the epilogues. */
#define dlr_restore_target DLR_ON_PATH(dlr_restore_target)
void dlr_restore_target(const dlr_tiled_conv *conv, const dlr_spectra *spectra);

/* ---- winograd_filters.c ---- */

/* Fills in one line of the filters, counted from their first. */
#define dlr_transform_weight DLR_ON_PATH(dlr_transform_weight)
void dlr_transform_weight(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line);
/* Writes the part of the weight that the filters cover. */
#define dlr_restore_weight DLR_ON_PATH(dlr_restore_weight)
void dlr_restore_weight(const dlr_tiled_conv *conv, const dlr_filters *filters);

/* The same two for the form along one axis, on one line of columns. */
#define dlr_transform_weight_1d DLR_ON_PATH(dlr_transform_weight_1d)
void dlr_transform_weight_1d(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line);
#define dlr_restore_weight_1d DLR_ON_PATH(dlr_restore_weight_1d)
void dlr_restore_weight_1d(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line);

/* ---- winograd_products.c ---- */

/* Adds about what `tiles` cover of `data`, which is laid out as `images`, if its rows lie close together. */
#define dlr_fetch_tiles DLR_ON_PATH(dlr_fetch_tiles)
void dlr_fetch_tiles(dlr_fetches *fetches, const dlr_tiled_conv *conv, const dlr_images *images, const float *data,
                     dlr_range tiles);

/* These two do a share of the fetches, which are to last for `blocks` calls. */

/* Multiplies the source's spectra by the filters. The results go one position before the factors, into cache lines that
 * were just read, so `source` needs room there and for as many lines as the filters have. Returns the results. */
#define dlr_apply_filters DLR_ON_PATH(dlr_apply_filters)
dlr_spectra dlr_apply_filters(const dlr_tiled_conv *conv, const dlr_spectra *source, const dlr_filters *filters,
                              dlr_fetches *fetches, int64_t blocks);
/* Sums the products of the two spectra over their tiles, and adds that to the filters or replaces them by it. */
#define dlr_sum_filters DLR_ON_PATH(dlr_sum_filters)
void dlr_sum_filters(const dlr_tiled_conv *conv, const dlr_spectra *source, const dlr_spectra *target,
                     const dlr_filters *filters, bool add, dlr_fetches *fetches, int64_t blocks);

/* ---- winograd.c ---- */

/* The problem of `part`, with the tiles that suit `whole`. */
#define dlr_winograd_problem DLR_ON_PATH(dlr_winograd_problem)
dlr_tiled_conv dlr_winograd_problem(const dlr_instr *whole, const dlr_instr *part);
#define dlr_winograd_problem_1d DLR_ON_PATH(dlr_winograd_problem_1d)
dlr_tiled_conv dlr_winograd_problem_1d(const dlr_instr *instr);

/* ---- winograd_forward.c and winograd_gradient.c: the parts of the routines ---- */

#define dlr_winograd_forward DLR_ON_PATH(dlr_winograd_forward)
void dlr_winograd_forward(const dlr_instr *instr, dlr_cpu_job *job);
#define dlr_winograd_forward_workspace DLR_ON_PATH(dlr_winograd_forward_workspace)
size_t dlr_winograd_forward_workspace(const dlr_instr *instr, int threads);
#define dlr_winograd_forward_stages DLR_ON_PATH(dlr_winograd_forward_stages)
extern const dlr_stages dlr_winograd_forward_stages;

#define dlr_winograd_gradient DLR_ON_PATH(dlr_winograd_gradient)
void dlr_winograd_gradient(const dlr_instr *instr, dlr_cpu_job *job);
#define dlr_winograd_gradient_workspace DLR_ON_PATH(dlr_winograd_gradient_workspace)
size_t dlr_winograd_gradient_workspace(const dlr_instr *instr, int threads);
#define dlr_winograd_gradient_stages DLR_ON_PATH(dlr_winograd_gradient_stages)
extern const dlr_stages dlr_winograd_gradient_stages;

#endif
