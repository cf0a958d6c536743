/* Winograd's gradient of the weight along one axis. The target's spectrum is never stored: a register tile makes each
 * vector of it from a tile's three pixels, and uses it for all of its terms. */
#include "cpu/vector/lanes.h"
#include "cpu/vector/tiles.h"
#include "cpu/vector/winograd_1d.h"

enum {
    BLOCK_TILES = 48,           /* two vectors of each stay in the first-level cache */
    MOST_SLICES = 32,           /* of the runs */
    LEAST_SLICE_TILES = 384,    /* to be worth sums of their own */
    MOST_SLICE_BYTES = 8 << 20, /* for those of all slices */
    MOST_STAGED_BYTES = 1 << 20,
    MOST_ROWS = DLR_REGISTERS == 32 ? 12
                : DLR_LANES == 8    ? 6
                                    : 5
};

#define EACH_ROW DLR_UNROLLED for (int i = 0; i < rows; i++)
#define EACH_VECTOR DLR_UNROLLED for (int v = 0; v < vectors; v++)

/* One position, for one or two vectors of columns. */
typedef struct summing {
    const dlr_tile_list *list;
    dlr_fetches *later;
    float *sums[2];
    int64_t terms; /* how far the position's are from the first's */
    float point;
    bool reversed; /* infinity is 0 with the pixels in reverse order */
    vfloat pixels[BLOCK_TILES][DLR_TILE_HEIGHT][2];
} summing;

DLR_INLINE void sum_tile(const summing *job, int64_t term, int rows, int vectors) {
    vfloat sums[MOST_ROWS][2], point = v_splat(job->point);
    EACH_ROW EACH_VECTOR sums[i][v] = (vfloat){0};
    const dlr_tile_1d *tile = job->list->tiles, *end = tile + job->list->count;
    const vfloat *middle = job->pixels[0][1];
    int64_t terms = job->terms + term, below = job->reversed ? -2 : 2;
    uintptr_t fetched = dlr_take_lines(job->later, job->list->count), pace = fetched ? DLR_CACHE_LINE : 0;
    if (!fetched) fetched = (uintptr_t)tile;
    do {
        dlr_fetch_line(fetched);
        fetched += pace;
        const float *source = tile->terms + terms;
        DLR_OPAQUE(source);
        vfloat factor[2];
        EACH_VECTOR factor[v] =
            v_multiply_add(middle[v - below], point, v_multiply_add(middle[v], point, middle[v + below]));
        EACH_ROW {
            vfloat value = v_splat(source[i]);
            EACH_VECTOR sums[i][v] = dlr_add_product(sums[i][v], value, factor[v], vectors);
        }
        middle += 2 * DLR_TILE_HEIGHT;
    } while (++tile != end);
    EACH_VECTOR {
        float *to = job->sums[v] + term * DLR_LINE;
        EACH_ROW v_store(to + i * DLR_LINE, v_load(to + i * DLR_LINE) + sums[i][v]);
    }
}

#define DEFINE_SUM(rows, vectors) \
    static void sum_##rows##_##vectors(const summing *job, int64_t term) { sum_tile(job, term, rows, vectors); }
#define LIST_SUM(rows, vectors) [vectors][rows] = sum_##rows##_##vectors,
#define UP_TO_5(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors)
#if DLR_REGISTERS == 32
#define HEIGHTS(X, v) UP_TO_5(X, v) X(6, v) X(7, v) X(8, v) X(9, v) X(10, v) X(11, v) X(12, v)
#elif DLR_LANES == 8
#define HEIGHTS(X, v) UP_TO_5(X, v) X(6, v)
#else
#define HEIGHTS UP_TO_5
#endif
HEIGHTS(DEFINE_SUM, 1)
HEIGHTS(DEFINE_SUM, 2)
static void (*const sum_by_shape[3][MOST_ROWS + 1])(const summing *,
                                                    int64_t) = {HEIGHTS(LIST_SUM, 1) HEIGHTS(LIST_SUM, 2)};

/* Copies a vector of each pixel, and adds them to `bias`. */
DLR_INLINE void take_pixels(summing *job, int v, int64_t column, int64_t lanes, float *bias) {
    vfloat sums[DLR_TILE_HEIGHT] = {0};
    for (int64_t t = 0, count = job->list->count; t < count; t++) {
        DLR_UNROLLED for (int i = 0; i < DLR_TILE_HEIGHT; i++) {
            const float *pixel = job->list->tiles[t].pixels[i];
            sums[i] += job->pixels[t][i][v] = pixel ? v_read(pixel + column, lanes) : (vfloat){0};
        }
    }
    v_store(bias, v_load(bias) + (sums[0] + sums[1] + sums[2]));
}

/* The sums are the bias, in whole lines, and then the filters. */
static dlr_filters filters_in(const dlr_tiled_conv *conv, float *sums) {
    return dlr_filters_1d(conv, sums + dlr_lines(&conv->target) * DLR_LINE);
}

static void sum_block(const dlr_tiled_conv *conv, const dlr_tile_list *list, int64_t pitch, float *sums,
                      dlr_fetches *later) {
    dlr_filters filters = filters_in(conv, sums);
    int64_t terms = dlr_terms(conv), height = dlr_even_piece(terms, MOST_ROWS);
    summing job;
    job.list = list;
    job.later = later;
    for (int64_t first = 0; first < conv->target.channels; first += 2 * DLR_LANES) {
        int vectors = 0;
        DLR_FOR_VECTORS(lane, lanes, dlr_min64(2 * DLR_LANES, conv->target.channels - first), {
            int64_t column = first + lane;
            job.sums[vectors] = filters.data + column / DLR_LINE * filters.line_stride + column % DLR_LINE;
            take_pixels(&job, vectors++, column, lanes, sums + column);
        });
        job.terms = 0;
        for (int position = 0; position < conv->positions; position++, job.terms += pitch) {
            job.reversed = position % 2 == 1 && position == conv->positions - 1;
            job.point = job.reversed ? 0 : dlr_point_at(conv->positions, position);
            for (int64_t term = 0; term < terms; term += height)
                sum_by_shape[vectors][dlr_min64(height, terms - term)](&job, term);
            for (int v = 0; v < vectors; v++) job.sums[v] += filters.position_stride;
        }
    }
}

/* A slice of the runs has sums of its own. The slices decide the order of the sums, so they ignore the threads. */
typedef struct work {
    dlr_tiled_conv conv;
    dlr_runs runs;
    int64_t slices;
    size_t sums_bytes;
    char *sums, *scratch; /* for each slice, and for each thread */
} work;

static work work_of(const dlr_instr *instr, void *sums, void *scratch) {
    work all = {.conv = dlr_winograd_problem_1d(instr), .slices = 1, .sums = sums, .scratch = scratch};
    all.runs = dlr_plan_runs(&all.conv, BLOCK_TILES);
    all.sums_bytes = (size_t)dlr_lines(&all.conv.target) * DLR_LINE_BYTES + dlr_filters_1d_bytes(&all.conv);
    return all;
}

/* Where runs are whole rows of a dense target, the next block's pixels follow the last of this one. */
static dlr_fetches next_pixels(const work *all, const dlr_tile_list *list) {
    const dlr_images *target = &all->conv.target;
    dlr_fetches next = {0};
    if (all->runs.across > 1 || target->stride[0] != target->size[1] * target->channels) return next;
    float *const *lowest = list->tiles[list->count - 1].pixels + DLR_TILE_HEIGHT - 1;
    while (!*lowest) lowest--;
    int64_t bytes = target->channels * (int64_t)sizeof(float);
    dlr_add_fetch(&next, *lowest, bytes, (1 + list->count * DLR_TILE_HEIGHT) * bytes);
    return next;
}

static void sum_slice(const work *all, int64_t slice, int thread, dlr_fetches *later) {
    int64_t first = all->runs.count * slice / all->slices, end = all->runs.count * (slice + 1) / all->slices;
    float *scratch = (float *)(all->scratch + (size_t)thread * all->runs.scratch_bytes);
    float *sums = (float *)(all->sums + (size_t)slice * all->sums_bytes);
    dlr_run_reader reader = {&all->conv, &all->runs, first, first, end, scratch};
    for (dlr_tile_list list; dlr_read_block(&reader, &list);) {
        dlr_fetches own = later ? (dlr_fetches){0} : next_pixels(all, &list);
        sum_block(&all->conv, &list, all->runs.pitch, sums, later ? later : &own);
    }
}

static void slice_task(void *argument, int64_t slice, int thread) {
    const work *all = argument;
    memset(all->sums + (size_t)slice * all->sums_bytes, 0, all->sums_bytes);
    sum_slice(all, slice, thread, NULL);
}

static void add_slices(const work *all, float *total, int64_t floats) {
    for (int64_t slice = 1; slice < all->slices; slice++) {
        const float *part = total + (size_t)slice * all->sums_bytes / sizeof(float);
        for (int64_t at = 0; at < floats; at += DLR_LANES) v_store(total + at, v_load(total + at) + v_load(part + at));
    }
}

/* Adds up the slices for a line of columns, and writes its outputs. */
static void line_task(void *argument, int64_t line, int thread) {
    const work *all = argument;
    const dlr_tiled_conv *conv = &all->conv;
    (void)thread;
    float *sums = (float *)all->sums;
    dlr_filters filters = filters_in(conv, sums);
    add_slices(all, sums + line * DLR_LINE, DLR_LINE);
    for (int position = 0; position < conv->positions; position++)
        add_slices(all, filters.data + position * filters.position_stride + line * filters.line_stride,
                   filters.line_stride);
    dlr_restore_weight_1d(conv, &filters, line);
    if (conv->bias) dlr_write_bias(conv, (dlr_range){line, 1}, sums + line * DLR_LINE);
}

static work divide(const dlr_instr *instr, void *workspace) {
    work all = work_of(instr, workspace, NULL);
    int64_t most = dlr_min64(MOST_SLICES, MOST_SLICE_BYTES / (int64_t)all.sums_bytes);
    while (2 * all.slices <= dlr_min64(most, all.conv.tile_count / LEAST_SLICE_TILES)) all.slices *= 2;
    return all;
}

size_t dlr_winograd_1d_gradient_workspace(const dlr_instr *instr, int threads) {
    work all = divide(instr, NULL);
    return (size_t)all.slices * all.sums_bytes + (size_t)threads * all.runs.scratch_bytes;
}

void dlr_winograd_1d_gradient(const dlr_instr *instr, dlr_cpu_job *job) {
    work all = divide(instr, job->workspace);
    all.scratch = all.sums + (size_t)all.slices * all.sums_bytes;
    dlr_parallel(job->pool, all.slices, slice_task, &all);
    dlr_parallel(job->pool, dlr_lines(&all.conv.target), line_task, &all);
}

/* ---- Stages ---- */

static bool stage_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    (void)samples;
    work all = work_of(whole, NULL, NULL);
    *needs = (dlr_stage_needs){.sums_bytes = all.sums_bytes,
                               .scratch_bytes = all.runs.scratch_bytes,
                               .samples = dlr_max64(BLOCK_TILES / (all.conv.tiles[0] * all.conv.tiles[1]), 1)};
    return needs->sums_bytes <= MOST_STAGED_BYTES;
}

static void run_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    (void)whole;
    work all = work_of(part, memory->sums, memory->scratch);
    sum_slice(&all, 0, 0, memory->later);
}

static void end(const dlr_instr *whole, const void *shared, void *sums) {
    (void)shared;
    work all = work_of(whole, sums, NULL);
    for (int64_t line = 0; line < dlr_lines(&all.conv.target); line++) line_task(&all, line, 0);
}

const dlr_stages dlr_winograd_1d_gradient_stages = {stage_needs, NULL, run_part, end};
