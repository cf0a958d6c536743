/* Winograd's algorithm along one axis, for windows of 3 to 5 rows.
 *
 * A tile is one pixel in each of three rows. Only the rows are transformed, so a position's product sums over the taps
 * across as well as the channels: its terms. That saves less than the form of winograd.h, but its transforms cost so
 * little that it pays with one or two channels, and it takes larger windows.
 *
 * A run is some tiles side by side. Runs are numbered down an image, then across it, then through the batch. */
#ifndef DLR_CPU_VECTOR_WINOGRAD_1D_H
#define DLR_CPU_VECTOR_WINOGRAD_1D_H

#include "cpu/vector/winograd.h"

/* With more terms, the filters that a register tile reads would leave the second-level cache. */
enum { DLR_TILE_HEIGHT = 3, DLR_MOST_TERMS = 384, DLR_MOST_LISTED_TILES = 96 };

static inline int64_t dlr_terms(const dlr_tiled_conv *conv) { return conv->taps[1] * conv->source.channels; }

/* Its channels are the terms, by tap and then by channel. */
static inline dlr_filters dlr_filters_1d(const dlr_tiled_conv *conv, float *data) {
    return dlr_filters_at(data, (dlr_range){0, dlr_terms(conv)}, (dlr_range){0, dlr_lines(&conv->target)});
}

static inline size_t dlr_filters_1d_bytes(const dlr_tiled_conv *conv) {
    return dlr_filters_bytes(conv, dlr_terms(conv), dlr_lines(&conv->target));
}

/* How the tiles are cut into runs, and those into blocks. */
typedef struct dlr_runs {
    int64_t width, across; /* the most tiles in a run, and the runs across an image */
    int64_t count, block;  /* in all images, and the most in a block */
    int64_t pitch;         /* the floats of one position of a run's spectrum */
    size_t scratch_bytes;
} dlr_runs;

#define dlr_plan_runs DLR_ON_PATH(dlr_plan_runs)
dlr_runs dlr_plan_runs(const dlr_tiled_conv *conv, int64_t block_tiles);

typedef struct dlr_tile_1d {
    const float *terms;             /* the first position's; each other's are a pitch further on */
    float *pixels[DLR_TILE_HEIGHT]; /* NULL below the image */
} dlr_tile_1d;

typedef struct dlr_tile_list {
    int64_t count;
    dlr_tile_1d tiles[DLR_MOST_LISTED_TILES];
} dlr_tile_list;

/* Goes through some runs, a block at a time. */
typedef struct dlr_run_reader {
    const dlr_tiled_conv *conv;
    const dlr_runs *runs;
    int64_t first, next, end;
    float *scratch;
} dlr_run_reader;

/* Transforms the next block's source and lists its tiles. Returns false after the last. */
#define dlr_read_block DLR_ON_PATH(dlr_read_block)
bool dlr_read_block(dlr_run_reader *reader, dlr_tile_list *list);

/* ---- winograd_1d_forward.c and winograd_1d_gradient.c: the parts of the routines ---- */

#define dlr_winograd_1d_forward DLR_ON_PATH(dlr_winograd_1d_forward)
void dlr_winograd_1d_forward(const dlr_instr *instr, dlr_cpu_job *job);
#define dlr_winograd_1d_forward_workspace DLR_ON_PATH(dlr_winograd_1d_forward_workspace)
size_t dlr_winograd_1d_forward_workspace(const dlr_instr *instr, int threads);
#define dlr_winograd_1d_forward_stages DLR_ON_PATH(dlr_winograd_1d_forward_stages)
extern const dlr_stages dlr_winograd_1d_forward_stages;

#define dlr_winograd_1d_gradient DLR_ON_PATH(dlr_winograd_1d_gradient)
void dlr_winograd_1d_gradient(const dlr_instr *instr, dlr_cpu_job *job);
#define dlr_winograd_1d_gradient_workspace DLR_ON_PATH(dlr_winograd_1d_gradient_workspace)
size_t dlr_winograd_1d_gradient_workspace(const dlr_instr *instr, int threads);
#define dlr_winograd_1d_gradient_stages DLR_ON_PATH(dlr_winograd_1d_gradient_stages)
extern const dlr_stages dlr_winograd_1d_gradient_stages;

#endif
