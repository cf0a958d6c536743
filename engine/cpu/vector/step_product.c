#include "cpu/vector/step_product.h"
#include "cpu/vector/product.h"

enum {
    MAX_DEPTH = 512, /* a tile's strips stay in the first-level cache */
    PANEL = 8,       /* strips: enough sums for a single row not to wait on them */
    WIDEST_PANEL = PANEL + PANEL / 2 - 1
};

#define EACH_STRIP DLR_UNROLLED for (int s = 0; s < strips; s++)

/* The last columns, if they would leave most of a strip empty and the sum is long. They are dot products instead. */
static int64_t spare_columns(const dlr_step_product *product) {
    int64_t rest = product->columns % DLR_LANES;
    return rest < product->columns && rest <= DLR_LANES / 4 && product->depth >= 8 * DLR_LANES ? rest : 0;
}

static int64_t depth_vectors(const dlr_step_product *product) { return dlr_ceil_div(product->depth, DLR_LANES); }

/* A packed weight has its strips, with the spare columns one after another in place of the last; then the strips'
 * steps; and then the spare columns' steps. */
static size_t strips_bytes(const dlr_step_product *product) {
    return dlr_padded_bytes(dlr_ceil_div(product->columns, DLR_LANES) * dlr_strip_size(product->depth), sizeof(float));
}

static int64_t spare_offset(const dlr_step_product *product) {
    return product->columns / DLR_LANES * dlr_strip_size(product->depth);
}

static const dlr_offsets *steps_of(const dlr_step_product *product) {
    return (const dlr_offsets *)((const char *)product->packed + strips_bytes(product));
}

size_t dlr_step_weight_bytes(const dlr_step_product *product) {
    return strips_bytes(product) + dlr_padded_bytes(product->depth + depth_vectors(product), sizeof(dlr_offsets));
}

void dlr_pack_step_weight(const dlr_step_product *product, const float *weight, bool transposed, void *packed) {
    int64_t depth = product->depth, whole = product->columns - spare_columns(product);
    int64_t column_stride = transposed ? depth : 1;
    dlr_offsets *steps = (dlr_offsets *)((char *)packed + strips_bytes(product));
    for (int64_t k = 0; k < depth; k++) steps[k] = (dlr_offsets){transposed ? k : k * product->columns, k * DLR_LANES};
    dlr_pack_strips(&(dlr_packing){.matrix = (float *)weight,
                                   .strips = packed,
                                   .columns = whole,
                                   .column_stride = column_stride,
                                   .strip_size = dlr_strip_size(depth),
                                   .items = steps,
                                   .count = depth});
    float *spare = (float *)packed + spare_offset(product);
    for (int64_t column = whole; column < product->columns; column++)
        for (int64_t k = 0; k < depth_vectors(product) * DLR_LANES; k++)
            *spare++ = k < depth ? weight[steps[k].source + column * column_stride] : 0;
    for (int64_t k = 0; k < depth; k++) steps[k].source = k;
    for (int64_t v = 0; v < depth_vectors(product); v++) steps[depth + v] = (dlr_offsets){v * DLR_LANES, v * DLR_LANES};
}

static void multiply_spare(const dlr_step_product *product, int64_t first) {
    dlr_multiply_block(DLR_TILING_DOT, &(dlr_block){.source = product->source,
                                                    .strips = (const float *)product->packed + spare_offset(product),
                                                    .result = product->result + first,
                                                    .rows = product->rows,
                                                    .steps = steps_of(product) + product->depth,
                                                    .row_count = product->row_count,
                                                    .step_count = depth_vectors(product),
                                                    .columns = product->columns - first,
                                                    .strip_size = depth_vectors(product) * DLR_LANES,
                                                    .accumulate = product->accumulate,
                                                    .bias = product->bias ? product->bias + first : NULL,
                                                    .bias_stride = 1,
                                                    .short_steps = product->depth % DLR_LANES > 0,
                                                    .short_length = product->depth % DLR_LANES,
                                                    .column_stride = 1});
}

/* One row of a small layer by a whole panel. It rounds as the other tiles do, whose lists and set-up would take a
 * quarter of such a step. */
DLR_INLINE void row_tile(const dlr_step_product *product, int64_t first, int64_t end, int strips) {
    int64_t strip_size = dlr_strip_size(product->depth), last_lanes = end - first - (strips - 1) * DLR_LANES;
    const float *factor = (const float *)product->packed + first / DLR_LANES * strip_size;
    vfloat sums[WIDEST_PANEL];
    EACH_STRIP sums[s] = (vfloat){0};
    if (product->bias) {
        EACH_STRIP sums[s] =
            v_load_some(product->bias + first + s * DLR_LANES, s < strips - 1 ? DLR_LANES : last_lanes);
    }
    for (const float *source = product->source, *stop = source + product->depth; source < stop; source++) {
        EACH_STRIP sums[s] = v_multiply_add(sums[s], v_splat(*source), v_load(factor + s * strip_size));
        factor += DLR_LANES;
    }
    float *to = product->result + first;
    if (product->accumulate) {
        EACH_STRIP sums[s] += s < strips - 1 ? v_load(to + s * DLR_LANES) : v_load_some(to + s * DLR_LANES, last_lanes);
    }
    EACH_STRIP v_store_some(to + s * DLR_LANES, sums[s], s < strips - 1 ? DLR_LANES : last_lanes);
}

static void multiply_blocks(const dlr_step_product *product, int64_t first, int64_t end) {
    int64_t strip_size = dlr_strip_size(product->depth), most = dlr_even_block(product->depth, MAX_DEPTH, DLR_STEP_RUN);
    dlr_block block = {.source = product->source,
                       .strips = (const float *)product->packed + first / DLR_LANES * strip_size,
                       .result = product->result + first,
                       .rows = product->rows,
                       .row_count = product->row_count,
                       .columns = end - first,
                       .strip_size = strip_size,
                       .source_advance = 1,
                       .accumulate = product->accumulate,
                       .bias = product->bias ? product->bias + first : NULL,
                       .bias_stride = 1};
    for (int64_t step = 0; step < product->depth; step += most) {
        block.steps = steps_of(product) + step;
        block.step_count = dlr_min64(most, product->depth - step);
        block.regular_steps = block.step_count / DLR_STEP_RUN * DLR_STEP_RUN;
        dlr_multiply_block(DLR_TILING_OUTER, &block);
        block.accumulate = true;
        block.bias = NULL;
    }
}

static void multiply_panel(const dlr_step_product *product, int64_t first, int64_t end) {
#define ROW_TILE(strips) \
    case strips: row_tile(product, first, end, strips); break;
    switch (product->row_count == 1 && product->depth <= MAX_DEPTH ? dlr_ceil_div(end - first, DLR_LANES) : 0) {
        /* clang-format off */
    ROW_TILE(4) ROW_TILE(5) ROW_TILE(6) ROW_TILE(7) ROW_TILE(8) ROW_TILE(9) ROW_TILE(10) ROW_TILE(WIDEST_PANEL)
            /* clang-format on */
            default : multiply_blocks(product, first, end);
    }
}

void dlr_multiply_step(const dlr_step_product *product, int64_t share, int64_t shares) {
    int64_t whole = product->columns - spare_columns(product);
    int64_t panels = dlr_max64((dlr_ceil_div(whole, DLR_LANES) + PANEL / 2) / PANEL, 1);
    int64_t first = shares > 1 ? panels * share / shares : 0, end = shares > 1 ? panels * (share + 1) / shares : panels;
    for (int64_t i = first; i < end; i++) {
        int64_t panel = product->reversed ? first + end - 1 - i : i, column = panel * PANEL * DLR_LANES;
        multiply_panel(product, column, panel == panels - 1 ? whole : column + PANEL * DLR_LANES);
    }
    if (share == shares - 1 && whole < product->columns) multiply_spare(product, whole);
}
