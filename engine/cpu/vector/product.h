/* The one problem that matrix products and convolutions are put as. For each group,
 *
 *     target[pixel, column] = sum over taps and channels of source[pixel + tap, channel] * weight[tap, channel, column]
 *
 * The forward routine computes the target; the gradient routine reads it and computes the weight's gradient. A matrix
 * product has images of one pixel and a single tap. */
#ifndef DLR_CPU_VECTOR_PRODUCT_H
#define DLR_CPU_VECTOR_PRODUCT_H

#include "cpu/stages.h"
#include "cpu/vector/tiles.h"

enum { DLR_GROUP_DIMS = DLR_MAX_DIMS - 2 };

/* An array and its strides; those that it has no use for are 0. */
typedef struct dlr_operand {
    float *data;
    int64_t image, axis[2], channel, column;
    int64_t group[DLR_GROUP_DIMS];
} dlr_operand;

typedef struct dlr_product {
    const struct dlr_method *method;
    dlr_tiling tiling;
    dlr_axis axes[2];
    int64_t images, channels, columns; /* the last two count one group's */
    int group_dims;
    int64_t groups[DLR_GROUP_DIMS];
    /* Unless the tiling is DLR_TILING_DOT, the forward routine needs a target whose columns are adjacent. */
    dlr_operand source, weight, target;
    /* Its data may be NULL. The gradient routine writes the target's sums to it. */
    dlr_operand bias;
    bool bias_by_row;
    unsigned epilogue;
    const float *gate, *addend;
} dlr_product;

/* A way to compute a product's target or its weight's gradient; the functions are those of routine.h and stages.h. A
 * part is the whole product with other addresses and fewer images. */
typedef struct dlr_method {
    size_t (*workspace)(const dlr_product *product, int threads);
    void (*run)(const dlr_product *product, dlr_cpu_job *job);
    bool (*needs)(const dlr_product *whole, int64_t images, dlr_stage_needs *needs);
    void (*begin)(const dlr_product *whole, void *shared);
    void (*run_part)(const dlr_product *part, const dlr_stage_memory *memory);
    void (*end)(const dlr_product *whole, void *sums);
} dlr_method;

#define dlr_tiled_forward DLR_ON_PATH(dlr_tiled_forward)
#define dlr_tiled_gradient DLR_ON_PATH(dlr_tiled_gradient)
#define dlr_samplewise_forward DLR_ON_PATH(dlr_samplewise_forward)
#define dlr_samplewise_gradient DLR_ON_PATH(dlr_samplewise_gradient)
extern const dlr_method dlr_tiled_forward, dlr_tiled_gradient, dlr_samplewise_forward, dlr_samplewise_gradient;

/* What the methods use. */

/* A copy of the source in strips. Where a tile's rows are adjacent in the source and its steps far apart, it would use
 * a fraction of each cache line, from few cache sets and many pages; in the copy it reads in order. */
typedef struct dlr_source_copy {
    const dlr_product *product;
    int64_t lanes;     /* how many adjacent values each item has; 0 if there is no copy */
    dlr_lattice items; /* their offsets in the source and in a strip */
    int64_t strip_size, group_size;
    size_t bytes;
    float *data;
} dlr_source_copy;

/* Fills in the offsets in a strip. Gives no copy if it would be too large. */
#define dlr_plan_source_copy DLR_ON_PATH(dlr_plan_source_copy)
dlr_source_copy dlr_plan_source_copy(const dlr_product *product, int64_t lanes, dlr_lattice items);
/* Makes the copy, if there is one, in the first `bytes` of the job's workspace. */
#define dlr_copy_source DLR_ON_PATH(dlr_copy_source)
void dlr_copy_source(dlr_source_copy *copy, dlr_cpu_job *job);

static inline int64_t dlr_lane_offset(const dlr_source_copy *copy, int64_t lane) {
    return lane / DLR_LANES * copy->strip_size + lane % DLR_LANES;
}

static inline int64_t dlr_group_count(const dlr_product *product) {
    int64_t count = 1;
    for (int d = 0; d < product->group_dims; d++) count *= product->groups[d];
    return count;
}

static inline int64_t dlr_tap_count(const dlr_product *product) {
    return product->axes[0].taps * product->axes[1].taps;
}

static inline int64_t dlr_pixel_count(const dlr_product *product) {
    return product->images * product->axes[0].targets * product->axes[1].targets;
}

/* How many terms a sum has, roughly, without those of the padding and those between a transposed stride's pixels. */
static inline double dlr_mean_terms(const dlr_product *product) {
    double terms = (double)dlr_tap_count(product) * (double)product->channels;
    for (const dlr_axis *axis = product->axes; axis < product->axes + 2; axis++)
        if (axis->sources < axis->targets) terms *= (double)axis->sources / (double)axis->targets;
    return terms;
}

/* The fewest images, as a power of 2, that have `pixels` pixels. */
static inline int64_t dlr_images_with(const dlr_product *product, int64_t pixels) {
    int64_t images = 1;
    while (images * product->axes[0].targets * product->axes[1].targets < pixels) images *= 2;
    return images;
}

/* Whether every image is one pixel, joined to one pixel by one tap. */
static inline bool dlr_is_matrix_product(const dlr_product *product) {
    for (const dlr_axis *axis = product->axes; axis < product->axes + 2; axis++)
        if (axis->targets > 1 || axis->sources > 1 || axis->taps > 1 || axis->padding > 0) return false;
    return true;
}

/* Less work than this, some microseconds of it, stays on one thread. */
enum { DLR_LEAST_SHARED_WORK = 20000 };

/* Vector multiply-adds, roughly. */
static inline double dlr_product_work(const dlr_product *product) {
    return (double)dlr_group_count(product) * (double)dlr_pixel_count(product) *
           ((double)dlr_tap_count(product) * (double)product->channels + 4) *
           (double)dlr_ceil_div(product->columns, DLR_LANES);
}

/* Where a group's block of channels and columns starts in `operand`. */
static inline int64_t dlr_block_offset(const dlr_product *product, const dlr_operand *operand, int64_t group,
                                       int64_t channel, int64_t column) {
    int64_t offset = channel * operand->channel + column * operand->column;
    for (int d = product->group_dims - 1; d >= 0; d--) {
        offset += group % product->groups[d] * operand->group[d];
        group /= product->groups[d];
    }
    return offset;
}

/* The size of the blocks if `count` is cut into the fewest even ones of at most about `limit`, in whole `unit`s. */
static inline int64_t dlr_even_block(int64_t count, int64_t limit, int64_t unit) {
    if (count <= limit) return dlr_max64(count, 1);
    if (limit < unit) unit = 1;
    return dlr_ceil_div(dlr_ceil_div(count, dlr_ceil_div(count, dlr_max64(limit, 1))), unit) * unit;
}

/* Rows pass through all columns of a block in batches, which stay in cache meanwhile. */
enum { DLR_BATCH_ROWS = 2 * DLR_TILE_ROWS, DLR_MAX_BATCH_ROWS = 3 * DLR_TILE_ROWS };
static inline int64_t dlr_next_batch(int64_t left) { return left <= DLR_MAX_BATCH_ROWS ? left : DLR_BATCH_ROWS; }

static inline int64_t dlr_region_taps(const dlr_region *region) {
    return region->span[0].taps.count * region->span[1].taps.count;
}

/* A region's pixels: where their first tap is in the source, and where they are in the target. */
static inline dlr_lattice dlr_region_pixels(const dlr_product *product, const dlr_region *region) {
    dlr_lattice pixels = {.step = {{product->source.image, product->target.image}}, .size = {product->images}};
    for (int axis = 0; axis < 2; axis++) {
        const dlr_span *span = &region->span[axis];
        int64_t source = product->source.axis[axis], target = product->target.axis[axis];
        pixels.start.source += span->source * source;
        pixels.start.other += span->targets.first * target;
        pixels.step[1 + axis] = (dlr_offsets){span->per_target * source, span->targets.step * target};
        pixels.size[1 + axis] = span->targets.count;
    }
    return pixels;
}

/* A region's taps by `channels`: their distance from the first in the source, and their place in a strip that has a
 * vector for each of the window's taps by `room` channels. */
static inline dlr_lattice dlr_region_terms(const dlr_product *product, const dlr_region *region, int64_t channels,
                                           int64_t room, int64_t pitch) {
    dlr_lattice terms = {.step = {[2] = {product->source.channel, pitch}}, .size = {[2] = channels}};
    pitch *= room;
    for (int axis = 1; axis >= 0; axis--) {
        const dlr_span *span = &region->span[axis];
        terms.start.other += span->taps.first * pitch;
        terms.step[axis] = (dlr_offsets){span->per_tap * product->source.axis[axis], span->taps.step * pitch};
        terms.size[axis] = span->taps.count;
        pitch *= product->axes[axis].taps;
    }
    return terms;
}

/* All taps by `channels`, in the order of the weight's memory: their place in the weight, and in such a strip. */
static inline dlr_lattice dlr_weight_terms(const dlr_product *product, int64_t channels, int64_t pitch) {
    const dlr_operand *weight = &product->weight;
    int64_t down = product->axes[0].taps, across = product->axes[1].taps;
    dlr_offsets by_channel = {weight->channel, pitch}, by_row = {weight->axis[0], across * channels * pitch};
    dlr_offsets by_tap = {weight->axis[1], channels * pitch};
    if (weight->channel == 1)
        return (dlr_lattice){.step = {by_row, by_tap, by_channel}, .size = {down, across, channels}};
    return (dlr_lattice){.step = {by_channel, by_row, by_tap}, .size = {channels, down, across}};
}

/* As dlr_parallel(), unless there is too little work to be worth sharing. */
static inline void dlr_share_work(dlr_cpu_job *job, double work, int64_t count, dlr_pool_task task, void *argument) {
    if (work >= DLR_LEAST_SHARED_WORK && job->threads > 1)
        dlr_parallel(job->pool, count, task, argument);
    else
        for (int64_t i = 0; i < count; i++) task(argument, i, 0);
}

#endif
