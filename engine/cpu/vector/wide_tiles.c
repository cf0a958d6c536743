/* Outer tiles for a block of one to three rows, such as the corners and edges of a single image.
 * The usual shapes would have too few sums, and wait on them. These take more strips instead, and
 * round alike. */
#include "cpu/vector/tiles.h"

enum { MOST_ROWS = 3, MOST_SUMS = 12, LEAST_STEPS = 16, LEAST_STRIPS = 4 };

#define EACH_ROW DLR_UNROLLED for (int i = 0; i < rows; i++)
#define EACH_STRIP DLR_UNROLLED for (int s = 0; s < strips; s++)

/* Adds the block's products for `count` strips from `first` on to sums [rows, strips]. Spare strips repeat the last. */
DLR_INLINE void wide_tile(const dlr_block *block, int64_t first, int64_t count, vfloat *given, int rows, int strips) {
    const float *source[MOST_ROWS], *strip[MOST_SUMS];
    vfloat sums[MOST_SUMS];
    EACH_ROW source[i] = block->source + block->rows[i].source;
    EACH_STRIP {
        strip[s] = block->strips + (first + dlr_min64(s, count - 1)) * block->strip_size;
        DLR_OPAQUE(strip[s]);
        EACH_ROW sums[i * strips + s] = given[s];
    }
    for (const dlr_offsets *step = block->steps, *end = step + block->step_count; step < end; step++) {
        vfloat value[MOST_ROWS];
        EACH_ROW value[i] = v_splat(source[i][step->source]);
        EACH_STRIP {
            vfloat factor = v_load(strip[s] + step->other);
            EACH_ROW sums[i * strips + s] = rows > 1 ? v_accumulate(sums[i * strips + s], value[i], factor)
                                                     : v_multiply_add(sums[s], value[i], factor);
        }
    }
    EACH_ROW EACH_STRIP given[i * strips + s] = sums[i * strips + s];
}

typedef struct shape {
    int strips;
    void (*run)(const dlr_block *block, int64_t first, int64_t count, vfloat *sums);
} shape;

#define DEFINE_SHAPE(rows, strips) \
    static void wide_##rows##_##strips(const dlr_block *block, int64_t first, int64_t count, vfloat *sums) { \
        wide_tile(block, first, count, sums, rows, strips); \
    }
#define DEFINE_SHAPES(rows, narrow, wide) DEFINE_SHAPE(rows, narrow) DEFINE_SHAPE(rows, wide)
#define LIST_SHAPES(rows, narrow, wide) [rows] = {{narrow, wide_##rows##_##narrow}, {wide, wide_##rows##_##wide}},
#define SHAPES(X) X(1, 6, 9) X(2, 4, 6) X(3, 3, 4)
SHAPES(DEFINE_SHAPES)
static const shape shapes[MOST_ROWS + 1][2] = {SHAPES(LIST_SHAPES)};

static int64_t lanes_from(const dlr_block *block, int64_t column) {
    return dlr_min64(DLR_LANES, block->columns - column);
}

static void multiply_panel(const dlr_block *block, const shape *tile, int64_t first, int64_t count) {
    vfloat sums[MOST_SUMS];
    for (int64_t s = 0; s < tile->strips; s++) {
        int64_t column = (first + s) * DLR_LANES;
        sums[s] = block->bias && s < count ? v_load_some(block->bias + column, lanes_from(block, column)) : (vfloat){0};
    }
    tile->run(block, first, count, sums);
    for (int64_t i = 0; i < block->row_count; i++) {
        for (int64_t s = 0, column = first * DLR_LANES; s < count; s++, column += DLR_LANES) {
            int64_t offset = block->rows[i].other + column, lanes = lanes_from(block, column);
            vfloat value = sums[i * tile->strips + s];
            if (block->accumulate) value += v_load_some(block->result + offset, lanes);
            dlr_finish_vector(value, block->epilogue, block->result, block->addend, block->gate, offset, lanes);
        }
    }
}

bool dlr_multiply_few_rows(const dlr_block *block) {
    if (block->row_count < 1 || block->row_count > MOST_ROWS) return false;
    int64_t strips = dlr_ceil_div(block->columns, DLR_LANES);
    if (block->step_count < LEAST_STEPS || strips < LEAST_STRIPS || (block->bias && block->bias_stride != 1))
        return false;
    const shape *pair = shapes[block->row_count];
    int64_t each = dlr_ceil_div(strips, dlr_ceil_div(strips, pair[1].strips));
    for (int64_t first = 0; first < strips; first += each) {
        int64_t count = dlr_min64(each, strips - first);
        multiply_panel(block, &pair[count > pair[0].strips], first, count);
    }
    return true;
}
