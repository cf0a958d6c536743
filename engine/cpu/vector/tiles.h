/* The register tiles that all products run on, and the packing of their right-hand factor.
 *
 * A block is a matrix product whose rows and summation steps are given as lists of offsets:
 *
 *     result[row.other + column] = the sum over the steps of source[row.source + step.source] * factor(step, column)
 *
 * The lists absorb strides, transposes, padding and dilation, so the source is read where it lies. The factor is packed
 * into strips of DLR_LANES columns, padded with zeros, and step.other is the offset of a step's vector in each strip.
 */
#ifndef DLR_CPU_VECTOR_TILES_H
#define DLR_CPU_VECTOR_TILES_H

#include "cpu/vector/simd.h"
#include "cpu/windows.h"

/* Every tile's height divides DLR_TILE_ROWS. */
enum { DLR_TILE_ROWS = 24, DLR_STEP_RUN = 8, DLR_TILE_COLUMNS = DLR_REGISTERS / 8 * DLR_LANES };

typedef enum dlr_tiling {
    /* Vectors run along the columns, and each source value is broadcast. */
    DLR_TILING_OUTER,
    /* The same, but each column has its own source, one element further on: depthwise convolutions. */
    DLR_TILING_LANEWISE,
    /* For few columns. Vectors run along the sum: a step covers DLR_LANES adjacent source values, and each column has
     * a strip of its own. */
    DLR_TILING_DOT
} dlr_tiling;

/* Memory that a later block will read. Each outer tile prefetches a few lines of it, and moves `next` on. */
typedef struct dlr_lookahead {
    uintptr_t next, end, tile_bytes;
} dlr_lookahead;

typedef struct dlr_block {
    const float *source, *strips;
    float *result;
    const dlr_offsets *rows, *steps;
    int64_t row_count, step_count, columns, strip_size;

    /* Only for DLR_TILING_OUTER, and optional: the first `regular_steps` come in runs of DLR_STEP_RUN, along which the
     * strips are read in order and the source advances by `source_advance`, 1 or DLR_LANES. */
    int64_t regular_steps, source_advance;
    dlr_lookahead *ahead; /* or NULL */

    bool accumulate;   /* adds to the result */
    const float *bias; /* or NULL */
    int64_t bias_stride;
    unsigned epilogue;
    const float *gate, *addend; /* laid out as the result */

    /* Only for DLR_TILING_DOT. */
    int64_t short_steps, short_length; /* the last steps cover fewer values */
    int64_t column_stride;             /* of the result */
    bool bias_by_row;                  /* the bias is indexed by row.other */
} dlr_block;

/* Tiles walk down a matrix one strip at a time, which the processor's own prefetching does not follow. So while those
 * for `rows` rows of the result use these `count` items of `columns` floats, they fetch as much of what follows, if the
 * items lie close together. */
static inline dlr_lookahead dlr_what_follows(const float *matrix, const dlr_offsets *items, int64_t count,
                                             int64_t columns, int64_t rows) {
    enum { MOST_BYTES = 1280 }; /* more would stall a tile */
    int64_t last = items[count - 1].other, span = last - items[0].other + columns;
    if (span <= 0 || span > 2 * count * columns) return (dlr_lookahead){0};
    int64_t tiles = dlr_ceil_div(dlr_max64(rows, 1), 6) * dlr_ceil_div(columns, DLR_TILE_COLUMNS), bytes = span * 4;
    uintptr_t next = (uintptr_t)(matrix + last + columns);
    return (dlr_lookahead){next, next + (uintptr_t)bytes, (uintptr_t)dlr_min64(dlr_ceil_div(bytes, tiles), MOST_BYTES)};
}

#define dlr_multiply_block DLR_ON_PATH(dlr_multiply_block)
void dlr_multiply_block(dlr_tiling tiling, const dlr_block *block);
/* Its part for an outer tiling of very few rows. Returns false, having done nothing, for other blocks. */
#define dlr_multiply_few_rows DLR_ON_PATH(dlr_multiply_few_rows)
bool dlr_multiply_few_rows(const dlr_block *block);

/* Every shape must round alike, since the number of threads decides which one a sum meets. With one strip there are
 * registers to spare, and the compiler may fold the load of `value` into the multiplication. */
DLR_INLINE vfloat dlr_add_product(vfloat sum, vfloat value, vfloat factor, int strips) {
    return strips > 1 ? v_accumulate(sum, value, factor) : v_multiply_add(sum, value, factor);
}

/* Applies an epilogue, and stores the first `lanes`. */
DLR_INLINE void dlr_finish_vector(vfloat value, unsigned epilogue, float *result, const float *addend,
                                  const float *gate, int64_t offset, int64_t lanes) {
    bool full = lanes == DLR_LANES;
    if (epilogue & DLR_THEN_ADD) value += full ? v_load(addend + offset) : v_load_some(addend + offset, lanes);
    if (epilogue & DLR_THEN_RELU) value = v_relu(value);
    if (epilogue & DLR_THEN_GATE)
        value = v_gate(value, full ? v_load(gate + offset) : v_load_some(gate + offset, lanes));
    if (full)
        v_store(result + offset, value);
    else
        v_store_some(result + offset, value, lanes);
}

/* The floats of a strip. The number of vectors is odd, so that strips start on different cache sets. */
static inline int64_t dlr_strip_size(int64_t steps) { return (steps | 1) * DLR_LANES; }

/* A matrix and its strips. Row `item` starts at item.source in the matrix and at item.other in every strip. Rows that
 * are adjacent in the matrix should follow each other in the list, so that they can be transposed in squares. */
typedef struct dlr_packing {
    float *matrix, *strips;
    int64_t columns, column_stride, strip_size;
    const dlr_offsets *items;
    int64_t count;
} dlr_packing;

#define dlr_pack_strips DLR_ON_PATH(dlr_pack_strips)
void dlr_pack_strips(const dlr_packing *packing);
#define dlr_unpack_strips DLR_ON_PATH(dlr_unpack_strips)
void dlr_unpack_strips(const dlr_packing *packing);
/* Calls one of the two for the items of a lattice. */
#define dlr_pack_lattice DLR_ON_PATH(dlr_pack_lattice)
void dlr_pack_lattice(dlr_packing packing, const dlr_lattice *items, void (*copy)(const dlr_packing *));

#endif
