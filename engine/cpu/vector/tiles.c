/* The register tiles. Each is written once, and inlined with constant sizes for every shape. */
#include "cpu/vector/tiles.h"
#include "cpu/fetches.h"

/* Accumulators, one vector of the factor per strip and one source value fill the registers; more than eight rows would
 * not leave enough general registers for their addresses. */
#if DLR_REGISTERS == 32
enum { MAX_ROWS = 8, MAX_STRIPS = 4 };
#define ROWS_FOR(strips) ((strips) <= 3 ? 8 : 6)
#else
enum { MAX_ROWS = 8, MAX_STRIPS = 3 };
#define ROWS_FOR(strips) ((strips) == 1 ? 8 : (strips) == 2 ? 6 : 4)
#endif

enum { SHORT_STEPS = 3 };

#define EACH_ROW DLR_UNROLLED for (int i = 0; i < rows; i++)
#define EACH_STRIP DLR_UNROLLED for (int s = 0; s < strips; s++)

/* The columns that a run of tiles covers. */
typedef struct panel {
    const dlr_block *block;
    const float *source, *strips, *gate, *addend;
    float *result;
    int64_t last_lanes; /* the columns in the last strip */
    vfloat bias[MAX_STRIPS];
} panel;

DLR_INLINE vfloat load_lanes(const float *from, bool partial, int64_t lanes) {
    return partial ? v_load_some(from, lanes) : v_load(from);
}

/* Writes a strip's sums, if the strip is not full. */
static __attribute__((noinline)) void finish_partial(const panel *at, const dlr_offsets *row, int rows, int strip,
                                                     const vfloat *sums) {
    const dlr_block *block = at->block;
    int64_t lanes = at->last_lanes;
    for (int i = 0; i < rows; i++) {
        int64_t offset = row[i].other + strip * DLR_LANES;
        vfloat value = sums[i];
        if (block->accumulate) value += v_load_some(at->result + offset, lanes);
        dlr_finish_vector(value, block->epilogue, at->result, at->addend, at->gate, offset, lanes);
    }
}

DLR_INLINE void finish_full(const panel *at, const dlr_offsets *row, vfloat sums[MAX_ROWS][MAX_STRIPS], int rows,
                            int strips) {
    float *result = at->result;
    if (at->block->accumulate) {
        EACH_ROW EACH_STRIP sums[i][s] += v_load(result + row[i].other + s * DLR_LANES);
    }
    if (at->block->epilogue & DLR_THEN_ADD) {
        EACH_ROW EACH_STRIP sums[i][s] += v_load(at->addend + row[i].other + s * DLR_LANES);
    }
    if (at->block->epilogue & DLR_THEN_RELU) {
        EACH_ROW EACH_STRIP sums[i][s] = v_relu(sums[i][s]);
    } else if (at->block->epilogue & DLR_THEN_GATE) {
        EACH_ROW EACH_STRIP sums[i][s] = v_gate(sums[i][s], v_load(at->gate + row[i].other + s * DLR_LANES));
    }
    EACH_ROW {
        float *to = result + row[i].other;
        EACH_STRIP v_store(to + s * DLR_LANES, sums[i][s]);
    }
}

DLR_INLINE void finish(const panel *at, const dlr_offsets *row, vfloat sums[MAX_ROWS][MAX_STRIPS], int rows,
                       int strips) {
    if (at->last_lanes == DLR_LANES) {
        finish_full(at, row, sums, rows, strips);
        return;
    }
    vfloat last[MAX_ROWS];
    EACH_ROW last[i] = sums[i][strips - 1];
    finish_full(at, row, sums, rows, strips - 1);
    finish_partial(at, row, rows, strips - 1, last);
}

/* Where a tile reads. */
typedef struct tile_inputs {
    const float *source[MAX_ROWS], *strip[MAX_STRIPS];
} tile_inputs;

DLR_INLINE void outer_step(const tile_inputs *in, int64_t in_source, int64_t in_strips,
                           vfloat sums[MAX_ROWS][MAX_STRIPS], int rows, int strips) {
    vfloat factor[MAX_STRIPS];
    EACH_STRIP factor[s] = v_load(in->strip[s] + in_strips);
    EACH_ROW {
        vfloat value = v_splat(in->source[i][in_source]);
        EACH_STRIP sums[i][s] = dlr_add_product(sums[i][s], value, factor[s], strips);
    }
}

DLR_INLINE void look_ahead(dlr_lookahead *ahead) {
    if (!ahead) return;
    uintptr_t at = ahead->next, stop = at + ahead->tile_bytes < ahead->end ? at + ahead->tile_bytes : ahead->end;
    for (; at < stop; at += DLR_CACHE_LINE) dlr_fetch_line(at);
    ahead->next = at;
}

/* `advance` is the block's source_advance, or 0 to read every step from the list. */
DLR_INLINE void outer_tile(const panel *at, const dlr_offsets *row, int rows, int strips, int advance) {
    const dlr_block *block = at->block;
    if (!advance) look_ahead(block->ahead);
    tile_inputs in;
    vfloat sums[MAX_ROWS][MAX_STRIPS];
    EACH_ROW {
        in.source[i] = at->source + row[i].source;
        DLR_OPAQUE(in.source[i]);
        EACH_STRIP sums[i][s] = at->bias[s];
        if (advance) __builtin_prefetch(at->result + row[i].other + DLR_LANES);
    }
    EACH_STRIP {
        in.strip[s] = at->strips + s * block->strip_size;
        DLR_OPAQUE(in.strip[s]);
    }
    const dlr_offsets *step = block->steps;
    for (const dlr_offsets *end = step + (advance ? block->regular_steps : 0); step < end; step += DLR_STEP_RUN) {
        int64_t in_source = step->source;
        tile_inputs run = in;
        EACH_STRIP {
            run.strip[s] += step->other;
            DLR_OPAQUE(run.strip[s]);
        }
        DLR_UNROLLED for (int k = 0; k < DLR_STEP_RUN; k++) {
            DLR_OPAQUE(in_source);
            outer_step(&run, in_source, k * DLR_LANES, sums, rows, strips);
            EACH_ROW run.source[i] += advance;
        }
    }
    for (const dlr_offsets *end = block->steps + block->step_count; step < end; step++)
        outer_step(&in, step->source, step->other, sums, rows, strips);
    DLR_OPAQUE(row);
    finish(at, row, sums, rows, strips);
}

DLR_INLINE void lanewise_tile(const panel *at, const dlr_offsets *row, int rows, int strips, bool partial) {
    const dlr_block *block = at->block;
    const float *source[MAX_ROWS];
    vfloat sums[MAX_ROWS][MAX_STRIPS];
    EACH_ROW {
        source[i] = at->source + row[i].source;
        DLR_OPAQUE(source[i]);
        EACH_STRIP sums[i][s] = at->bias[s];
    }
    for (const dlr_offsets *step = block->steps, *end = step + block->step_count; step < end; step++) {
        int64_t in_source = step->source;
        EACH_STRIP {
            vfloat factor = v_load(at->strips + s * block->strip_size + step->other);
            EACH_ROW sums[i][s] = v_multiply_add(
                sums[i][s], load_lanes(source[i] + in_source + s * DLR_LANES, partial, at->last_lanes), factor);
        }
    }
    if (partial)
        finish(at, row, sums, rows, strips);
    else
        finish_full(at, row, sums, rows, strips);
}

/* Runs `count` tiles of one shape, one below the other. */
typedef void (*tile_run)(const panel *at, const dlr_offsets *row, int64_t count);

#define DEFINE_OUTER(rows, strips) \
    static void outer_##rows##_##strips(const panel *at, const dlr_offsets *row, int64_t count) { \
        for (; count > 0; count--, row += rows) outer_tile(at, row, rows, strips, 0); \
    }
#define LIST_OUTER(rows, strips) [strips][rows] = outer_##rows##_##strips,
#define UP_TO_4(X, strips) X(1, strips) X(2, strips) X(3, strips) X(4, strips)
#define UP_TO_6(X, strips) UP_TO_4(X, strips) X(5, strips) X(6, strips)
#if DLR_REGISTERS == 32
#define OUTER_SHAPES(X) UP_TO_4(X, 1) X(8, 1) UP_TO_4(X, 2) X(8, 2) UP_TO_4(X, 3) X(8, 3) UP_TO_6(X, 4)
#else
#define OUTER_SHAPES(X) UP_TO_4(X, 1) X(8, 1) UP_TO_6(X, 2) UP_TO_4(X, 3)
#endif
OUTER_SHAPES(DEFINE_OUTER)
static const tile_run outer_runs[MAX_STRIPS + 1][MAX_ROWS + 1] = {OUTER_SHAPES(LIST_OUTER)};

/* The tallest tiles, for regular steps. */
#define DEFINE_REGULAR(strips) \
    static void adjacent_##strips(const panel *at, const dlr_offsets *row, int64_t count) { \
        for (; count > 0; count--, row += ROWS_FOR(strips)) outer_tile(at, row, ROWS_FOR(strips), strips, 1); \
    } \
    static void copied_##strips(const panel *at, const dlr_offsets *row, int64_t count) { \
        for (; count > 0; count--, row += ROWS_FOR(strips)) outer_tile(at, row, ROWS_FOR(strips), strips, DLR_LANES); \
    }
#define LIST_REGULAR(strips) [strips] = {adjacent_##strips, copied_##strips},
#if DLR_REGISTERS == 32
#define REGULAR_SHAPES(X) X(1) X(2) X(3) X(4)
#else
#define REGULAR_SHAPES(X) X(1) X(2) X(3)
#endif
REGULAR_SHAPES(DEFINE_REGULAR)
static const tile_run regular_runs[MAX_STRIPS + 1][2] = {REGULAR_SHAPES(LIST_REGULAR)};

/* By the number of full strips; 0 stands for a partial one. */
#define DEFINE_LANEWISE(rows, full) \
    static void lanewise_##rows##_##full(const panel *at, const dlr_offsets *row, int64_t count) { \
        for (; count > 0; count--, row += rows) lanewise_tile(at, row, rows, (full) ? (full) : 1, !(full)); \
    }
#define LIST_LANEWISE(rows, full) [full][rows] = lanewise_##rows##_##full,
#define LANEWISE_SHAPES(X) X(1, 0) X(3, 0) X(8, 0) X(1, 1) X(3, 1) X(8, 1) X(1, 2) X(3, 2) X(4, 2) X(6, 2)
LANEWISE_SHAPES(DEFINE_LANEWISE)
static const tile_run lanewise_runs[3][MAX_ROWS + 1] = {LANEWISE_SHAPES(LIST_LANEWISE)};

static void start_panel(panel *at, const dlr_block *block, int64_t column, int strips) {
    at->block = block;
    at->source = block->source;
    at->strips = block->strips + column / DLR_LANES * block->strip_size;
    at->gate = block->gate ? block->gate + column : NULL;
    at->addend = block->addend ? block->addend + column : NULL;
    at->result = block->result + column;
    at->last_lanes = dlr_min64(DLR_LANES, block->columns - column - (strips - 1) * DLR_LANES);
    for (int s = 0; s < strips; s++, column += DLR_LANES) {
        int64_t lanes = s == strips - 1 ? at->last_lanes : DLR_LANES;
        at->bias[s] = (vfloat){0};
        if (block->bias && block->bias_stride == 1)
            at->bias[s] = v_load_some(block->bias + column, lanes);
        else if (block->bias)
            for (int i = 0; i < lanes; i++) at->bias[s][i] = block->bias[(column + i) * block->bias_stride];
    }
}

/* Covers the rows with `tall` tiles of `height` rows, and what is left with the tallest in `runs`. */
static void run_panel(const panel *at, tile_run tall, int height, const tile_run *runs) {
    const dlr_offsets *row = at->block->rows;
    int64_t left = at->block->row_count, count = left / height;
    /* A tile of one or two rows waits on its own sums, so it takes some rows from the tile before it. */
    if (height == 6 && count > 0 && left % 6 > 0 && left % 6 <= 2) count--;
    if (count > 0) tall(at, row, count);
    row += count * height;
    left -= count * height;
    for (int rows = left > height ? 4 : height; left > 0;) {
        while (rows > left || !runs[rows]) rows--;
        runs[rows](at, row, 1);
        row += rows;
        left -= rows;
    }
}

/* The width of the next panel. A single strip is slower, so none is left over. */
static int strips_to_take(int64_t left) {
    int usual = DLR_TILE_COLUMNS / DLR_LANES;
    if (left <= MAX_STRIPS) return (int)left;
    return left == usual + 1 ? usual - 1 : usual;
}

static void multiply_outer(const dlr_block *block) {
    for (int64_t column = 0; column < block->columns;) {
        int strips = strips_to_take(dlr_ceil_div(block->columns - column, DLR_LANES));
        panel at;
        start_panel(&at, block, column, strips);
        int height = ROWS_FOR(strips);
        const tile_run *runs = outer_runs[strips];
        /* Without v_accumulate's help, as on the portable path, the unrolled tiles spill. */
        bool regular = block->regular_steps && DLR_LANES > 4;
        run_panel(&at, regular ? regular_runs[strips][block->source_advance > 1] : runs[height], height, runs);
        column += strips * DLR_LANES;
    }
}

DLR_INLINE void short_sum(const dlr_block *block, const float *const *strip, const vfloat *values, int64_t in_strips,
                          int64_t column, int64_t offset, int64_t lanes, int steps, bool partial) {
    vfloat sum = block->bias ? load_lanes(block->bias + column, partial, lanes) : (vfloat){0};
    DLR_UNROLLED for (int k = 0; k < steps; k++) sum = v_multiply_add(sum, values[k], v_load(strip[k] + in_strips));
    if (block->accumulate) sum += load_lanes(block->result + offset, partial, lanes);
    dlr_finish_vector(sum, block->epilogue, block->result, block->addend, block->gate, offset, lanes);
}

/* With very few steps the time goes into writing the result, which is fastest row by row. */
DLR_INLINE void multiply_by_rows(dlr_block block, int steps) {
    int64_t rest = block.columns % DLR_LANES, whole = block.columns - rest;
    const float *strip[SHORT_STEPS];
    DLR_UNROLLED for (int k = 0; k < steps; k++) strip[k] = block.strips + block.steps[k].other;
    for (const dlr_offsets *row = block.rows, *end = row + block.row_count; row < end; row++) {
        vfloat values[SHORT_STEPS];
        DLR_UNROLLED for (int k = 0; k < steps; k++) values[k] =
            v_splat(block.source[row->source + block.steps[k].source]);
        int64_t in_strips = 0, offset = row->other;
        for (int64_t column = 0; column < whole; column += DLR_LANES, in_strips += block.strip_size)
            short_sum(&block, strip, values, in_strips, column, offset + column, DLR_LANES, steps, false);
        if (rest) short_sum(&block, strip, values, in_strips, whole, offset + whole, rest, steps, true);
    }
}

/* The usual cases, a layer with few inputs and the input gradient of one with few outputs, have loops without tests. */
DLR_INLINE void multiply_by_rows_of_kind(const dlr_block *given, int steps) {
    dlr_block block = *given;
    if (block.accumulate || (block.epilogue & ~(block.bias ? 0u : DLR_THEN_GATE))) {
        multiply_by_rows(block, steps);
        return;
    }
    block.accumulate = false;
    block.epilogue = DLR_THEN_NOTHING;
    if (block.bias) {
        multiply_by_rows(block, steps);
        return;
    }
    block.bias = NULL;
    if (given->epilogue) {
        block.epilogue = DLR_THEN_GATE;
        multiply_by_rows(block, steps);
    } else {
        multiply_by_rows(block, steps);
    }
}

static bool multiply_short(const dlr_block *block) {
    if (block->bias && block->bias_stride != 1) return false;
    switch (block->step_count) {
    case 1: multiply_by_rows_of_kind(block, 1); return true;
    case 2: multiply_by_rows_of_kind(block, 2); return true;
    case 3: multiply_by_rows_of_kind(block, 3); return true;
    default: return false;
    }
}

static void multiply_lanewise(const dlr_block *block) {
    for (int64_t column = 0; column < block->columns;) {
        int full = (int)dlr_min64((block->columns - column) / DLR_LANES, 2), strips = full ? full : 1;
        int height = full == 2 ? 6 : MAX_ROWS;
        panel at;
        start_panel(&at, block, column, strips);
        at.source += column;
        run_panel(&at, lanewise_runs[full][height], height, lanewise_runs[full]);
        column += strips * DLR_LANES;
    }
}

DLR_INLINE void dot_steps(const dlr_block *block, const float *const *source, const float *first_strip,
                          vfloat sums[MAX_ROWS][MAX_STRIPS], int rows, int strips, bool partial) {
    const dlr_offsets *middle = block->steps + block->step_count - block->short_steps;
    const dlr_offsets *step = partial ? middle : block->steps, *end = partial ? middle + block->short_steps : middle;
    for (; step < end; step++) {
        vfloat factor[MAX_STRIPS];
        EACH_STRIP factor[s] = v_load(first_strip + s * block->strip_size + step->other);
        EACH_ROW {
            vfloat values = load_lanes(source[i] + step->source, partial, block->short_length);
            EACH_STRIP sums[i][s] = dlr_add_product(sums[i][s], values, factor[s], strips);
        }
    }
}

DLR_INLINE void finish_dot(const dlr_block *block, int64_t row, int64_t column, float sum) {
    int64_t offset = row + column * block->column_stride;
    if (block->bias) sum += block->bias[(block->bias_by_row ? row : column) * block->bias_stride];
    if (block->accumulate) sum += block->result[offset];
    if (block->epilogue & DLR_THEN_ADD) sum += block->addend[offset];
    if (block->epilogue & DLR_THEN_RELU) sum = v_relu(v_splat(sum))[0];
    if (block->epilogue & DLR_THEN_GATE) sum = v_gate(v_splat(sum), v_splat(block->gate[offset]))[0];
    block->result[offset] = sum;
}

/* The last tile repeats the last row. */
DLR_INLINE void dot_tiles(const dlr_block *block, int64_t column, int rows, int strips) {
    bool plain = !block->accumulate && !block->epilogue && !block->bias_by_row;
    float bias[MAX_STRIPS], *result[MAX_STRIPS];
    EACH_STRIP {
        bias[s] = plain && block->bias ? block->bias[(column + s) * block->bias_stride] : -0.0f;
        result[s] = block->result + (column + s) * block->column_stride;
    }
    for (int64_t first = 0; first < block->row_count; first += rows) {
        const dlr_offsets *row = block->rows + first;
        int64_t count = dlr_min64(rows, block->row_count - first);
        const float *source[MAX_ROWS];
        vfloat sums[MAX_ROWS][MAX_STRIPS];
        EACH_ROW {
            source[i] = block->source + row[dlr_min64(i, count - 1)].source;
            DLR_OPAQUE(source[i]);
            EACH_STRIP sums[i][s] = (vfloat){0};
        }
        dot_steps(block, source, block->strips + column * block->strip_size, sums, rows, strips, false);
        dot_steps(block, source, block->strips + column * block->strip_size, sums, rows, strips, true);
        float totals[MAX_STRIPS][MAX_ROWS];
        EACH_STRIP DLR_UNROLLED for (int i = 0; i < rows; i += 4)
            v_four_sums(totals[s] + i, sums[i][s], sums[i + 1][s], sums[i + 2][s], sums[i + 3][s]);
        if (plain && count == rows) {
            EACH_ROW EACH_STRIP result[s][row[i].other] = totals[s][i] + bias[s];
        } else {
            for (int64_t i = 0; i < count; i++) EACH_STRIP finish_dot(block, row[i].other, column + s, totals[s][i]);
        }
    }
}

static void multiply_dots(const dlr_block *block) {
    int64_t column = 0;
    for (; column + 2 <= block->columns && column + 3 != block->columns; column += 2) dot_tiles(block, column, 4, 2);
    if (column + 3 == block->columns) dot_tiles(block, column, 4, 3);
    if (column + 1 == block->columns) dot_tiles(block, column, 8, 1);
}

void dlr_multiply_block(dlr_tiling tiling, const dlr_block *block) {
    switch (tiling) {
    case DLR_TILING_OUTER:
        if (!multiply_short(block) && !dlr_multiply_few_rows(block)) multiply_outer(block);
        break;
    case DLR_TILING_LANEWISE: multiply_lanewise(block); break;
    case DLR_TILING_DOT: multiply_dots(block); break;
    }
}
