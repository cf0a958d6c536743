#include "cpu/vector/step_product.h"
#include "cpu/vector/product.h"

enum {
    MAX_DEPTH = 512, /* a tile's strips stay in the first-level cache */
    PANEL = 8,       /* strips: enough sums for a single row not to wait on them */
    WIDEST_PANEL = PANEL + PANEL / 2 - 1
};

/* A tile of one row by a whole panel, which rounds as the others do. */
DLR_INLINE void row_tile(const dlr_block *block, int strips) {
    const float *source = block->source + block->steps->source, *factor = block->strips + block->steps->other;
    int64_t last_lanes = block->columns - (strips - 1) * DLR_LANES;
    vfloat sums[WIDEST_PANEL];
    DLR_UNROLLED for (int s = 0; s < strips; s++) sums[s] =
        block->bias ? v_load_some(block->bias + s * DLR_LANES, s < strips - 1 ? DLR_LANES : last_lanes) : (vfloat){0};
    for (int64_t k = 0; k < block->step_count; k++, factor += DLR_LANES) {
        vfloat value = v_splat(source[k]);
        DLR_UNROLLED for (int s = 0; s < strips; s++) sums[s] =
            v_multiply_add(sums[s], value, v_load(factor + s * block->strip_size));
    }
    float *to = block->result;
    DLR_UNROLLED for (int s = 0; s < strips - 1; s++, to += DLR_LANES)
        v_store(to, block->accumulate ? sums[s] + v_load(to) : sums[s]);
    v_store_some(to, block->accumulate ? sums[strips - 1] + v_load_some(to, last_lanes) : sums[strips - 1], last_lanes);
}

static void multiply_panel(const dlr_block *block) {
#define ROW_TILE(strips) \
    case strips: row_tile(block, strips); break;
    switch (block->row_count == 1 ? dlr_ceil_div(block->columns, DLR_LANES) : 0) {
        /* clang-format off */
    ROW_TILE(4) ROW_TILE(5) ROW_TILE(6) ROW_TILE(7) ROW_TILE(8) ROW_TILE(9) ROW_TILE(10) ROW_TILE(WIDEST_PANEL)
            /* clang-format on */
            default : dlr_multiply_block(DLR_TILING_OUTER, block);
    }
}

static void multiply_columns(const dlr_step_product *product, int64_t first, int64_t end) {
    int64_t strip_size = dlr_strip_size(product->depth), most = dlr_even_block(product->depth, MAX_DEPTH, DLR_STEP_RUN);
    dlr_block block = {.source = product->source,
                       .strips = product->strips + first / DLR_LANES * strip_size,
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
        block.steps = product->steps + step;
        block.step_count = dlr_min64(most, product->depth - step);
        block.regular_steps = block.step_count / DLR_STEP_RUN * DLR_STEP_RUN;
        multiply_panel(&block);
        block.accumulate = true;
        block.bias = NULL;
    }
}

void dlr_multiply_step(const dlr_step_product *product, int64_t share, int64_t shares) {
    int64_t panels = dlr_max64((dlr_ceil_div(product->columns, DLR_LANES) + PANEL / 2) / PANEL, 1);
    int64_t first = panels * share / shares, end = panels * (share + 1) / shares;
    for (int64_t i = first; i < end; i++) {
        int64_t panel = product->reversed ? first + end - 1 - i : i, column = panel * PANEL * DLR_LANES;
        multiply_columns(product, column, panel == panels - 1 ? product->columns : column + PANEL * DLR_LANES);
    }
}
