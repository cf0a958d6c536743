/* Thin convolutions, with a sample in each lane. Whatever the channels and groups, all lanes are then full; the price
 * is to transpose both images. A piece of work is DLR_LANES samples, some rows of the target and a cluster of groups,
 * and its copies stay in cache. */
#ifndef DLR_CPU_VECTOR_SAMPLEWISE_H
#define DLR_CPU_VECTOR_SAMPLEWISE_H

#include "cpu/vector/product.h"

/* A tile has up to DLR_SAMPLE_COLUMNS columns, by as many pixels or terms as the registers hold. What is left over goes
 * to a narrow one. X takes the columns and the two widths. */
enum { DLR_SAMPLE_COLUMNS = 6, DLR_SAMPLE_WIDTH = 8, DLR_CLUSTER_CHANNELS = 256 };
#if DLR_REGISTERS == 32
#define DLR_SAMPLE_SHAPES(X) X(1, 8, 4) X(2, 8, 4) X(3, 8, 2) X(4, 6, 2) X(5, 4, 1) X(6, 4, 1)
#else
#define DLR_SAMPLE_SHAPES(X) X(1, 8, 4) X(2, 6, 4) X(3, 4, 2) X(4, 3, 2) X(5, 2, 1) X(6, 2, 1)
#endif

/* The columns of a group's next tile. Three or four load the least for each product. */
static inline int dlr_next_columns(int64_t left) { return left <= DLR_SAMPLE_COLUMNS ? (int)left : 4; }

/* Where a tile reads the factors of its columns, or those along its width. */
typedef struct dlr_factors {
    const float *const *starts;
    int64_t offset;
    int count;
    bool broadcast;
} dlr_factors;

DLR_INLINE vfloat dlr_factor(dlr_factors factors, int i) {
    const float *from = factors.starts[i] + factors.offset;
    return factors.broadcast ? v_splat(*from) : v_load(from);
}

/* Adds all products of the two kinds of factor, holding the fewer in registers. */
DLR_INLINE void dlr_sample_step(vfloat sums[][DLR_SAMPLE_WIDTH], dlr_factors columns, dlr_factors width) {
    bool by_width = columns.count < width.count;
    dlr_factors few = by_width ? columns : width, many = by_width ? width : columns;
    vfloat held[DLR_SAMPLE_COLUMNS];
    DLR_UNROLLED for (int i = 0; i < few.count; i++) held[i] = dlr_factor(few, i);
    DLR_UNROLLED for (int j = 0; j < many.count; j++) {
        vfloat value = dlr_factor(many, j);
        DLR_UNROLLED for (int i = 0; i < few.count; i++) {
            vfloat *sum = by_width ? &sums[i][j] : &sums[j][i];
            *sum = v_accumulate(*sum, held[i], value);
        }
    }
}

/* A copy: vectors by [plane, row, pixel, channel of the plane]. Sizes are in floats. */
typedef struct dlr_planes {
    int64_t depth, pixel_size, row_size, plane_size;
    size_t bytes;
} dlr_planes;

typedef struct dlr_sample_plan {
    const dlr_product *product;
    int64_t cluster, clusters; /* the groups in each, and their number */
    int64_t rows, stretches;   /* likewise for the target's rows */
    int64_t lane_blocks;
    dlr_planes source, target;
} dlr_sample_plan;

/* For the gradient, every channel is a plane and the source has a border of zeros; else every group is a plane. */
#define dlr_plan_samples DLR_ON_PATH(dlr_plan_samples)
dlr_sample_plan dlr_plan_samples(const dlr_product *product, bool gradient);

/* The cycles of a whole product, roughly, or infinity if it cannot run this way. */
#define dlr_samplewise_cycles DLR_ON_PATH(dlr_samplewise_cycles)
double dlr_samplewise_cycles(const dlr_product *product, bool gradient);

typedef struct dlr_piece {
    int64_t sample, samples, group, groups, row, rows;
    int64_t source_row, source_rows; /* those that the window may touch; they may reach into the padding */
} dlr_piece;

/* Pieces are numbered by block of lanes, stretch of rows and cluster. */
#define dlr_piece_at DLR_ON_PATH(dlr_piece_at)
dlr_piece dlr_piece_at(const dlr_sample_plan *plan, int64_t number);

static inline int64_t dlr_piece_count(const dlr_sample_plan *plan) {
    return plan->lane_blocks * plan->stretches * plan->clusters;
}

/* The first leaves out rows of the padding. Lanes without a sample become zero. The last applies the epilogue. */
#define dlr_read_source DLR_ON_PATH(dlr_read_source)
void dlr_read_source(const dlr_sample_plan *plan, const dlr_piece *piece, float *planes);
#define dlr_read_target DLR_ON_PATH(dlr_read_target)
void dlr_read_target(const dlr_sample_plan *plan, const dlr_piece *piece, float *planes);
#define dlr_write_target DLR_ON_PATH(dlr_write_target)
void dlr_write_target(const dlr_sample_plan *plan, const dlr_piece *piece, float *planes);

#endif
