/* Winograd's convolution along one axis, and with the taps flipped its input's gradient. The products of a few tiles
 * and a panel of columns wait in the first-level cache until all positions are done, and are then combined. */
#include "cpu/vector/epilogue.h"
#include "cpu/vector/tiles.h"
#include "cpu/vector/winograd_1d.h"
#include "cpu/vector/winograd_axis.h"

enum { ROWS = 6, PANEL_VECTORS = DLR_TILE_COLUMNS / DLR_LANES };

#define EACH_ROW DLR_UNROLLED for (int i = 0; i < ROWS; i++)
#define EACH_VECTOR DLR_UNROLLED for (int v = 0; v < vectors; v++)

typedef struct panel {
    const dlr_tiled_conv *conv;
    dlr_filters filters; /* from the panel's first column on */
    int64_t pitch;
    dlr_range columns;
    vfloat bias[PANEL_VECTORS];
    vfloat products[ROWS][PANEL_VECTORS][DLR_MOST_POINTS];
} panel;

DLR_INLINE void fetch_pixel(const float *pixel, int64_t column, int vectors) {
    if (!pixel) return;
    EACH(line, (vectors * DLR_LANES - 1) / DLR_LINE + 2) __builtin_prefetch(pixel + column + line * DLR_LINE, 1);
}

/* Spare rows repeat the last tile. */
DLR_INLINE void multiply(panel *at, const dlr_tile_1d *tiles, int64_t count, int vectors) {
    const float *source[ROWS];
    EACH_ROW source[i] = tiles[dlr_min64(i, count - 1)].terms;
    int64_t apart = DLR_LANES == DLR_LINE ? at->filters.line_stride : DLR_LANES;
    for (int position = 0; position < at->conv->positions; position++) {
        /* Otherwise the stores that follow would wait for their lines. */
        for (int64_t i = position; i < count; i += at->conv->positions)
            EACH(k, DLR_TILE_HEIGHT) fetch_pixel(tiles[i].pixels[k], at->columns.first, vectors);
        vfloat sums[ROWS][PANEL_VECTORS];
        EACH_ROW EACH_VECTOR sums[i][v] = (vfloat){0};
        int64_t term = position * at->pitch, end = term + at->filters.channels.count;
        const float *filter = at->filters.data + position * at->filters.position_stride;
        do {
            DLR_OPAQUE(term);
            DLR_OPAQUE(filter);
            vfloat factor[PANEL_VECTORS];
            EACH_VECTOR factor[v] = v_load(filter + v * apart);
            EACH_ROW {
                vfloat value = v_splat(source[i][term]);
                EACH_VECTOR sums[i][v] = dlr_add_product(sums[i][v], value, factor[v], vectors);
            }
            filter += DLR_LINE;
        } while (++term != end);
        EACH_ROW EACH_VECTOR at->products[i][v][position] = sums[i][v];
    }
}

#define DEFINE_MULTIPLY(vectors) \
    static __attribute__((noinline)) void multiply_##vectors(panel *at, const dlr_tile_1d *tiles, int64_t count) { \
        multiply(at, tiles, count, vectors); \
    }
#define LIST_MULTIPLY(vectors) [vectors] = multiply_##vectors,
#if DLR_REGISTERS == 32
#define WIDTHS(X) X(1) X(2) X(3) X(4)
#else
#define WIDTHS(X) X(1) X(2)
#endif
WIDTHS(DEFINE_MULTIPLY)
static void (*const multiply_by_width[])(panel *, const dlr_tile_1d *, int64_t) = {WIDTHS(LIST_MULTIPLY)};

DLR_INLINE void finish_vector(const dlr_tiled_conv *conv, const dlr_tile_1d *tile, const vfloat *products, vfloat bias,
                              int64_t column, int64_t lanes, int points) {
    dlr_ending ending = {conv->target.data, conv->addend, conv->gate, conv->relu};
    vfloat out[DLR_TILE_HEIGHT];
    combine(products, out, points, DLR_TILE_HEIGHT);
    EACH(i, DLR_TILE_HEIGHT) {
        if (i == 0 || tile->pixels[i]) v_write_ended(&ending, tile->pixels[i] + column, out[i] + bias, lanes);
    }
}

DLR_INLINE void finish(const panel *at, const dlr_tile_1d *tiles, int64_t count, int points) {
    const dlr_tiled_conv conv = *at->conv;
    const dlr_range columns = at->columns;
    for (int64_t i = 0; i < count; i++) {
        const dlr_tile_1d tile = tiles[i];
        DLR_FOR_VECTORS(lane, lanes, columns.count,
                        finish_vector(&conv, &tile, at->products[i][lane / DLR_LANES], at->bias[lane / DLR_LANES],
                                      columns.first + lane, lanes, points););
    }
}

static void run_block(panel *at, const float *filters, const dlr_tile_list *list) {
    const dlr_tiled_conv *conv = at->conv;
    int64_t width =
        DLR_LANES == DLR_LINE ? dlr_even_piece(dlr_lines(&conv->target), PANEL_VECTORS) * DLR_LINE : DLR_TILE_COLUMNS;
    for (int64_t number = 0; number * width < conv->target.channels; number++) {
        at->columns = dlr_piece(number, width, conv->target.channels);
        at->filters.data =
            (float *)filters + at->columns.first / DLR_LINE * at->filters.line_stride + at->columns.first % DLR_LINE;
        float bias[DLR_TILE_COLUMNS] = {0};
        for (int64_t i = 0; conv->bias && i < at->columns.count; i++)
            bias[i] = conv->bias[(at->columns.first + i) * conv->bias_stride];
        memcpy(at->bias, bias, sizeof bias);
        for (int64_t first = 0; first < list->count; first += ROWS) {
            int64_t count = dlr_min64(ROWS, list->count - first);
            multiply_by_width[dlr_ceil_div(at->columns.count, DLR_LANES)](at, list->tiles + first, count);
            WITH_POINTS_1D(conv->positions, finish(at, list->tiles + first, count, POINTS));
        }
    }
}

typedef struct work {
    dlr_tiled_conv conv;
    dlr_runs runs;
    dlr_filters filters;
    int64_t tasks;
    char *scratch; /* for each thread */
} work;

static work work_of(const dlr_instr *instr, const void *filters, void *scratch) {
    work all = {.conv = dlr_winograd_problem_1d(instr), .tasks = 1, .scratch = scratch};
    all.runs = dlr_plan_runs(&all.conv, DLR_MOST_LISTED_TILES);
    all.filters = dlr_filters_1d(&all.conv, (float *)filters);
    return all;
}

static void weight_task(void *argument, int64_t line, int thread) {
    const work *all = argument;
    (void)thread;
    dlr_transform_weight_1d(&all->conv, &all->filters, line);
}

static void runs_task(void *argument, int64_t task, int thread) {
    const work *all = argument;
    int64_t first = all->runs.count * task / all->tasks, end = all->runs.count * (task + 1) / all->tasks;
    float *scratch = (float *)(all->scratch + (size_t)thread * all->runs.scratch_bytes);
    dlr_run_reader reader = {&all->conv, &all->runs, first, first, end, scratch};
    panel at;
    at.conv = &all->conv;
    at.filters = all->filters;
    at.pitch = all->runs.pitch;
    for (dlr_tile_list list; dlr_read_block(&reader, &list);) run_block(&at, all->filters.data, &list);
}

size_t dlr_winograd_1d_forward_workspace(const dlr_instr *instr, int threads) {
    work all = work_of(instr, NULL, NULL);
    return dlr_filters_1d_bytes(&all.conv) + (size_t)threads * all.runs.scratch_bytes;
}

void dlr_winograd_1d_forward(const dlr_instr *instr, dlr_cpu_job *job) {
    enum { LEAST_BLOCKS = 8, MOST_TASKS = 4 }; /* in a task, unless threads would lack one; and for each thread */
    work all = work_of(instr, job->packed ? job->packed : job->workspace, job->workspace);
    all.scratch += dlr_filters_1d_bytes(&all.conv);
    int64_t each = dlr_min64(dlr_ceil_div(all.runs.count, LEAST_BLOCKS * all.runs.block * job->threads), MOST_TASKS);
    if (job->threads > 1) all.tasks = dlr_min64(each * job->threads, all.runs.count);
    if (!job->packed) dlr_parallel(job->pool, all.filters.lines.count, weight_task, &all);
    dlr_parallel(job->pool, all.tasks, runs_task, &all);
}

/* ---- Stages ---- */

static bool stage_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    enum { MOST_BYTES = 4 << 20, LEAST_TILES = 4 * ROWS };
    (void)samples;
    work all = work_of(whole, NULL, NULL);
    *needs = (dlr_stage_needs){.shared_bytes = dlr_filters_1d_bytes(&all.conv),
                               .scratch_bytes = all.runs.scratch_bytes,
                               .samples = dlr_max64(LEAST_TILES / (all.conv.tiles[0] * all.conv.tiles[1]), 1)};
    return needs->shared_bytes <= MOST_BYTES;
}

static void begin(const dlr_instr *whole, void *shared) {
    work all = work_of(whole, shared, NULL);
    for (int64_t line = 0; line < all.filters.lines.count; line++) weight_task(&all, line, 0);
}

static void run_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    (void)whole;
    work all = work_of(part, memory->shared, memory->scratch);
    runs_task(&all, 0, 0);
}

const dlr_stages dlr_winograd_1d_forward_stages = {stage_needs, begin, run_part, NULL};
