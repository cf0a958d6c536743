/* The matrix products between spectra, one for each position. */
#include "cpu/vector/tiles.h"
#include "cpu/vector/winograd.h"

/* A register tile has some rows of two vectors: a line, half a line, or two lines unless only one is left. */
enum { MOST_ROWS = DLR_REGISTERS == 32 ? 8 : 6, PANEL = 2 * DLR_LANES };

#define EACH_ROW DLR_UNROLLED for (int i = 0; i < rows; i++)
#define EACH_VECTOR DLR_UNROLLED for (int v = 0; v < vectors; v++)

/* The offset of a column in an array whose lines are `stride` apart. */
DLR_INLINE int64_t column_offset(int64_t column, int64_t stride) {
    return (int64_t)((uint64_t)column / DLR_LINE) * stride + (DLR_LANES < 8 ? column & (DLR_LINE - 1) : 0);
}

DLR_INLINE int64_t vector_offset(int v, int64_t stride) { return v * (DLR_LANES == DLR_LINE ? stride : DLR_LANES); }

#if DLR_REGISTERS == 32
#define TALLEST(X, ...) X(7, __VA_ARGS__) X(8, __VA_ARGS__)
#else
#define TALLEST(X, ...)
#endif
#define LOWEST(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#define HEIGHTS(X, ...) LOWEST(X, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__) TALLEST(X, __VA_ARGS__)
#define FUNCTION(count, table, parameters, call) \
    static void table##_##count parameters { \
        const int rows = count; \
        call; \
    }
#define NAME(count, table) table##_##count,

/* Defines `table`, which has for each number of rows a function that runs `call` with the constant `rows`. Apart from
 * each other, their loops have the registers to themselves. */
#define BY_ROWS(table, parameters, call) \
    HEIGHTS(FUNCTION, table, parameters, call) static void(*const table[]) parameters = {NULL, HEIGHTS(NAME, table)}

DLR_INLINE bool is_narrow(int64_t column, int64_t columns) { return DLR_LANES == 16 && column + PANEL > columns; }

/* How rows are shared evenly among register tiles: the first `taller` have one more than `rows`. */
typedef struct row_split {
    int64_t count, rows, taller;
} row_split;

static row_split split_rows(int64_t total) {
    int64_t count = dlr_ceil_div(total, MOST_ROWS);
    return (row_split){count, total / count, total % count};
}

/* ---- Fetching ---- */

void dlr_fetch_tiles(dlr_fetches *fetches, const dlr_tiled_conv *conv, const dlr_images *images, const float *data,
                     dlr_range tiles) {
    int64_t per_image = conv->tiles[0] * conv->tiles[1], floats = images->size[0] * images->stride[0];
    if (!data || images->image_stride != floats || floats > 2 * images->size[0] * images->size[1] * images->channels)
        return;
    /* Tiles take whole rows of pixels, so this is a row of tiles further on. */
    int64_t bounds[2] = {tiles.first + conv->tiles[1], tiles.first + conv->tiles[1] + tiles.count};
    for (int i = 0; i < 2; i++) {
        int64_t tile = dlr_min64(bounds[i], conv->tile_count);
        bounds[i] = tile / per_image * floats + tile % per_image * (floats / per_image);
    }
    dlr_add_fetch(fetches, data, bounds[0] * (int64_t)sizeof(float), bounds[1] * (int64_t)sizeof(float));
}

/* How many cache lines to fetch before each of `steps` register tiles. */
static int64_t pace_of(const dlr_fetches *fetches, int64_t steps) {
    enum { MOST_LINES = 16 };
    return dlr_min64(dlr_ceil_div(dlr_fetch_lines(fetches), steps), MOST_LINES);
}

/* ---- Rows are tiles, and the sum is over channels ---- */

typedef struct filtering {
    int64_t tile_stride, line_stride, filter_floats, position_stride, columns;
    float *source;
    const float *filters;
    dlr_fetches *fetches;
    int64_t pace;
    int32_t runs[DLR_MOST_CHANNELS / DLR_CHANNEL_RUN]; /* where each run of channels is in the source */
} filtering;

DLR_INLINE void filter_tile(const filtering *job, const float *source, const float *filter, float *result, int rows,
                            int vectors) {
    vfloat sums[MOST_ROWS][2];
    EACH_ROW EACH_VECTOR sums[i][v] = (vfloat){0};
    int64_t tile_stride = job->tile_stride, filter_floats = job->filter_floats;
    const float *row[MOST_ROWS], *end = filter + filter_floats;
    EACH_ROW {
        row[i] = source + i * tile_stride;
        DLR_OPAQUE(row[i]);
    }
    const int32_t *run = job->runs;
    do {
        int64_t at = *run++;
        DLR_UNROLLED for (int k = 0; k < DLR_CHANNEL_RUN; k++) {
            vfloat factor[2];
            EACH_VECTOR factor[v] = v_load(filter + k * DLR_LINE + vector_offset(v, filter_floats));
            EACH_ROW {
                vfloat value = v_splat(row[i][at + k]);
                EACH_VECTOR sums[i][v] = v_accumulate(sums[i][v], value, factor[v]);
            }
        }
        filter += DLR_CHANNEL_RUN * DLR_LINE;
        DLR_OPAQUE(filter);
    } while (filter != end);
    EACH_ROW {
        EACH_VECTOR v_store(result + vector_offset(v, job->line_stride), sums[i][v]);
        result += tile_stride;
        DLR_OPAQUE(result);
    }
}

/* `tiles` are a multiple of `rows`. */
DLR_INLINE void filter_tiles(const filtering *job, dlr_range positions, dlr_range tiles, int rows) {
    int64_t columns = job->columns, filter_floats = job->filter_floats, step = rows * job->tile_stride;
    float *source = job->source + positions.first * DLR_LINE + tiles.first * job->tile_stride;
    const float *filters = job->filters + positions.first * job->position_stride;
    for (int64_t left = positions.count; left > 0; left--, source += DLR_LINE, filters += job->position_stride) {
        for (int64_t column = 0; column < columns; column += PANEL) {
            const float *filter = filters + column_offset(column, filter_floats);
            int64_t to = column_offset(column, job->line_stride) - DLR_LINE;
            for (float *from = source, *end = from + tiles.count * job->tile_stride; from != end; from += step) {
                dlr_fetch_some(job->fetches, job->pace);
                if (is_narrow(column, columns))
                    filter_tile(job, from, filter, from + to, rows, 1);
                else
                    filter_tile(job, from, filter, from + to, rows, 2);
            }
        }
    }
}

BY_ROWS(filter_by_rows, (const filtering *job, dlr_range positions, dlr_range tiles),
        filter_tiles(job, positions, tiles, rows));

dlr_spectra dlr_apply_filters(const dlr_tiled_conv *conv, const dlr_spectra *source, const dlr_filters *filters,
                              dlr_fetches *fetches, int64_t blocks) {
    filtering job;
    job.tile_stride = source->tile_stride;
    job.line_stride = source->line_stride;
    job.filter_floats = filters->line_stride;
    job.position_stride = filters->position_stride;
    job.columns = filters->lines.count * DLR_LINE;
    job.source = source->data;
    job.filters = filters->data;
    for (int64_t channel = 0; channel < filters->channels.count; channel += DLR_CHANNEL_RUN)
        job.runs[channel / DLR_CHANNEL_RUN] = (int32_t)(channel / DLR_LINE * source->line_stride + channel % DLR_LINE);

    row_split split = split_rows(source->tiles.count);
    job.fetches = fetches;
    job.pace = pace_of(fetches, blocks * conv->positions * dlr_ceil_div(job.columns, PANEL) * split.count);
    dlr_range taller = {0, split.taller * (split.rows + 1)}, rest = {taller.count, source->tiles.count - taller.count};
    /* Tiles of both heights use a position's filters while those are in cache, unless all are. */
    enum { CACHED_FLOATS = 2048 };
    dlr_range positions = {0, taller.count > 0 && job.position_stride > CACHED_FLOATS ? 1 : conv->positions};
    for (; positions.first < conv->positions; positions.first += positions.count) {
        if (taller.count > 0) filter_by_rows[split.rows + 1](&job, positions, taller);
        filter_by_rows[split.rows](&job, positions, rest);
    }
    return dlr_spectra_at(conv, source->data - DLR_LINE, source->tiles, filters->lines);
}

/* ---- Rows are channels, and the sum is over tiles ---- */

typedef struct summing {
    int64_t tile_stride, line_stride, filter_floats;
    bool add, narrow;
} summing;

DLR_INLINE void sum_tile(const summing *job, const float *source, const float *target, float *filter, int rows,
                         int vectors) {
    int64_t tile_stride = job->tile_stride, line_stride = job->line_stride, filter_floats = job->filter_floats;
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
    if (job->add) EACH_ROW EACH_VECTOR sums[i][v] += v_load(filter + i * DLR_LINE + vector_offset(v, filter_floats));
    EACH_ROW EACH_VECTOR v_store(filter + i * DLR_LINE + vector_offset(v, filter_floats), sums[i][v]);
}

BY_ROWS(sum_by_rows, (const summing *job, const float *source, const float *target, float *filter),
        DLR_LANES == 16 && job->narrow ? sum_tile(job, source, target, filter, rows, 1)
                                       : sum_tile(job, source, target, filter, rows, 2));

void dlr_sum_filters(const dlr_tiled_conv *conv, const dlr_spectra *source, const dlr_spectra *target,
                     const dlr_filters *filters, bool add, dlr_fetches *fetches, int64_t blocks) {
    summing job = {source->tile_stride, source->line_stride, filters->line_stride, add};
    int64_t columns = filters->lines.count * DLR_LINE, lines = source->lines.count;
    row_split whole = split_rows(DLR_LINE), last = split_rows(filters->channels.count - (lines - 1) * DLR_LINE);
    int64_t pace = pace_of(fetches, blocks * conv->positions * dlr_ceil_div(columns, PANEL) * lines * whole.count);
    for (int64_t position = 0; position < conv->positions; position++) {
        for (int64_t column = 0; column < columns; column += PANEL) {
            const float *factor = target->data + position * DLR_LINE + column_offset(column, job.line_stride);
            float *to = filters->data + position * filters->position_stride + column_offset(column, job.filter_floats);
            job.narrow = is_narrow(column, columns);
            for (int64_t line = 0; line < lines; line++) {
                const float *from = source->data + position * DLR_LINE + line * job.line_stride;
                const row_split *split = line < lines - 1 ? &whole : &last;
                for (int64_t i = 0; i < split->count; i++) {
                    int64_t rows = split->rows + (i < split->taller);
                    dlr_fetch_some(fetches, pace);
                    sum_by_rows[rows](&job, from, factor, to);
                    from += rows;
                    to += rows * DLR_LINE;
                }
            }
        }
    }
}
