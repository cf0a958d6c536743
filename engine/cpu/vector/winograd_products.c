/* The matrix products between spectra, one for each position. */
#include "cpu/vector/winograd.h"

/* A register tile has some rows of two vectors: a line, half a line, or two lines unless only one is left. */
enum { MOST_ROWS = DLR_REGISTERS == 32 ? 8 : 6, PANEL = 2 * DLR_LANES };

#define EACH_ROW DLR_UNROLLED for (int i = 0; i < rows; i++)
#define EACH_VECTOR DLR_UNROLLED for (int v = 0; v < vectors; v++)

/* Hides how a value was computed. Otherwise the compiler adds up its parts again in the inner loop. */
#define OPAQUE(value) __asm__("" : "+r"(value))

/* The offset of a column in an array whose lines are `stride` apart. */
DLR_INLINE int64_t column_offset(int64_t column, int64_t stride) {
    return (int64_t)((uint64_t)column / DLR_LINE) * stride + (DLR_LANES < 8 ? column & (DLR_LINE - 1) : 0);
}

DLR_INLINE int64_t vector_offset(int v, int64_t stride) { return v * (DLR_LANES == DLR_LINE ? stride : DLR_LANES); }

/* Runs `call` with the constants ROWS and VECTORS. */
#define ROWS_CASE(count, narrow, call) \
    case count: { \
        enum { ROWS = count <= MOST_ROWS ? count : 0 }; \
        if (DLR_LANES == DLR_LINE && (narrow)) { \
            enum { VECTORS = 1 }; \
            if (ROWS) call; \
        } else { \
            enum { VECTORS = 2 }; \
            if (ROWS) call; \
        } \
        break; \
    }
#define WITH_SHAPE(rows, narrow, call) \
    switch (rows) { \
        ROWS_CASE(1, narrow, call) \
        ROWS_CASE(2, narrow, call) ROWS_CASE(3, narrow, call) ROWS_CASE(4, narrow, call) ROWS_CASE(5, narrow, call) \
            ROWS_CASE(6, narrow, call) ROWS_CASE(7, narrow, call) ROWS_CASE(8, narrow, call) \
    }

/* How rows are shared evenly among register tiles: the first `taller` have one more than `rows`. */
typedef struct row_split {
    int64_t count, rows, taller;
} row_split;

static row_split split_rows(int64_t total) {
    int64_t count = dlr_ceil_div(total, MOST_ROWS);
    return (row_split){count, total / count, total % count};
}

/* ---- Rows are tiles, and the sum is over channels ---- */

DLR_INLINE void filter_tile(const float *source, const float *filter, float *result, int64_t tile_stride,
                            int64_t line_stride, int64_t filter_floats, const float *ahead, int rows, int vectors) {
    vfloat sums[MOST_ROWS][2];
    EACH_ROW EACH_VECTOR sums[i][v] = (vfloat){0};
    const float *row[MOST_ROWS], *end = filter + filter_floats;
    EACH_ROW {
        row[i] = source + i * tile_stride;
        OPAQUE(row[i]);
    }
    for (int64_t line = 0; filter < end; line += line_stride) {
        EACH_ROW __builtin_prefetch(row[i] + line + DLR_LINE);
        int64_t at = line;
        const float *stop = end - filter > DLR_LINE * DLR_LINE ? filter + DLR_LINE * DLR_LINE : end;
        do {
            OPAQUE(at);
            __builtin_prefetch(ahead, 0, 2);
            DLR_UNROLLED for (int k = 0; k < DLR_CHANNEL_RUN; k++) {
                vfloat factor[2];
                EACH_VECTOR factor[v] = v_load(filter + k * DLR_LINE + vector_offset(v, filter_floats));
                EACH_ROW {
                    vfloat value = v_splat(row[i][at + k]);
                    EACH_VECTOR sums[i][v] = v_accumulate(sums[i][v], value, factor[v]);
                }
            }
            at += DLR_CHANNEL_RUN;
            ahead += DLR_LINE;
            filter += DLR_CHANNEL_RUN * DLR_LINE;
        } while (filter < stop);
    }
    EACH_ROW {
        EACH_VECTOR v_store(result + vector_offset(v, line_stride), sums[i][v]);
        result += tile_stride;
    }
}

dlr_spectra dlr_apply_filters(const dlr_tiled_conv *conv, const dlr_spectra *source, const dlr_filters *filters) {
    dlr_spectra results = dlr_spectra_at(conv, source->data - DLR_LINE, source->tiles, filters->lines);
    row_split split = split_rows(source->tiles.count);
    int64_t tile_stride = source->tile_stride, line_stride = source->line_stride, filter_floats = filters->line_stride;
    int64_t columns = filters->lines.count * DLR_LINE;
    for (int64_t position = 0; position < conv->positions; position++) {
        const float *all = filters->data + position * filters->position_stride;
        for (int64_t column = 0; column < columns; column += PANEL) {
            const float *from = source->data + position * DLR_LINE,
                        *filter = all + column_offset(column, filter_floats);
            float *to = results.data + position * DLR_LINE + column_offset(column, line_stride);
            /* Each register tile fetches a quarter of a line of the filters that come next. */
            const float *ahead = all + (column + PANEL < columns ? column_offset(column + PANEL, filter_floats)
                                                                 : filters->position_stride);
            for (int64_t i = 0; i < split.count; i++, ahead += filter_floats / DLR_CHANNEL_RUN) {
                int64_t rows = split.rows + (i < split.taller);
                WITH_SHAPE(rows, column + PANEL > columns,
                           filter_tile(from, filter, to, tile_stride, line_stride, filter_floats, ahead, ROWS, VECTORS))
                from += rows * tile_stride;
                to += rows * tile_stride;
            }
        }
    }
    return results;
}

/* ---- Rows are channels, and the sum is over tiles ---- */

DLR_INLINE void sum_tile(const float *source, const float *target, float *filter, int64_t tile_stride,
                         int64_t line_stride, int64_t filter_floats, bool add, int rows, int vectors) {
    vfloat sums[MOST_ROWS][2];
    EACH_ROW EACH_VECTOR {
        sums[i][v] = (vfloat){0};
        if (v == 0 || DLR_LANES == DLR_LINE) __builtin_prefetch(filter + i * DLR_LINE + v * filter_floats, 1);
    }
    const float *end = source + line_stride;
    do {
        vfloat factor[2];
        EACH_VECTOR factor[v] = v_load(target + vector_offset(v, line_stride));
        EACH_ROW {
            vfloat value = v_splat(source[i]);
            EACH_VECTOR sums[i][v] = v_accumulate(sums[i][v], value, factor[v]);
        }
        source += tile_stride;
        target += tile_stride;
    } while (source != end);
    if (add) EACH_ROW EACH_VECTOR sums[i][v] += v_load(filter + i * DLR_LINE + vector_offset(v, filter_floats));
    EACH_ROW EACH_VECTOR v_store(filter + i * DLR_LINE + vector_offset(v, filter_floats), sums[i][v]);
}

void dlr_sum_filters(const dlr_tiled_conv *conv, const dlr_spectra *source, const dlr_spectra *target,
                     const dlr_filters *filters, bool add) {
    int64_t tile_stride = source->tile_stride, line_stride = source->line_stride, filter_floats = filters->line_stride;
    int64_t columns = filters->lines.count * DLR_LINE, lines = source->lines.count;
    row_split whole = split_rows(DLR_LINE), last = split_rows(filters->channels.count - (lines - 1) * DLR_LINE);
    for (int64_t position = 0; position < conv->positions; position++) {
        for (int64_t column = 0; column < columns; column += PANEL) {
            const float *factor = target->data + position * DLR_LINE + column_offset(column, line_stride);
            float *to = filters->data + position * filters->position_stride + column_offset(column, filter_floats);
            for (int64_t line = 0; line < lines; line++) {
                const float *from = source->data + position * DLR_LINE + line * line_stride;
                const row_split *split = line < lines - 1 ? &whole : &last;
                for (int64_t i = 0; i < split->count; i++) {
                    int64_t rows = split->rows + (i < split->taller);
                    WITH_SHAPE(rows, column + PANEL > columns,
                               sum_tile(from, factor, to, tile_stride, line_stride, filter_floats, add, ROWS, VECTORS))
                    from += rows;
                    to += rows * DLR_LINE;
                }
            }
        }
    }
}
