/* Winograd's convolution, and with the taps flipped its input's gradient. */
#include "cpu/vector/winograd.h"

/* A large weight is transformed in rounds, a few lines of columns at a time, so that its filters stay in the last
 * cache. Each round transforms the source again, and has a line for every thread. */
enum { ROUND_BYTES = 4 << 20, LEAST_ROUND_LINES = 4, MOST_STAGED_BYTES = 8 << 20 };

static dlr_range all_of(int64_t count) { return (dlr_range){0, count}; }

/* A block's spectra should stay in the second-level cache. Filters stream well from further away, as long as each
 * vector of them serves a dozen tiles, or twice that many if it is a whole cache line. */
static int64_t block_limit(const dlr_tiled_conv *conv) {
    if (DLR_LANES == 16) return 32;
    return dlr_max64(conv->source.channels, conv->target.channels) <= 128 ? 24 : 12;
}

static size_t scratch_bytes(const dlr_tiled_conv *conv, int64_t tiles) {
    int64_t lines = dlr_max64(dlr_lines(&conv->source), dlr_lines(&conv->target));
    return (size_t)(lines * tiles * dlr_spectrum_floats(conv)) * sizeof(float);
}

/* `later` is a band's, for this block and those after it. Without one, it fetches for itself. */
static void run_block(const dlr_tiled_conv *conv, const dlr_filters *filters, dlr_range tiles, float *scratch,
                      dlr_fetches *later) {
    dlr_spectra source = dlr_spectra_at(conv, scratch + DLR_LINE, tiles, all_of(dlr_lines(&conv->source)));
    dlr_transform_source(conv, &source);
    dlr_fetches own = {0};
    if (!later) {
        dlr_fetch_tiles(&own, conv, &conv->source, conv->source.data,
                        (dlr_range){tiles.first + tiles.count, tiles.count});
        const float *written[] = {conv->target.data, conv->gate, conv->addend};
        for (int i = 0; i < 3 && filters->lines.count == dlr_lines(&conv->target); i++)
            dlr_fetch_tiles(&own, conv, &conv->target, written[i], tiles);
    }
    int64_t blocks = later ? dlr_ceil_div(conv->tile_count - tiles.first, tiles.count) : 1;
    dlr_spectra target = dlr_apply_filters(conv, &source, filters, later ? later : &own, blocks);
    dlr_restore_target(conv, &target);
}

/* ---- A whole instruction ---- */

/* A task is a block of tiles and a group of columns. No sum depends on this division. */
typedef struct work {
    dlr_tiled_conv conv;
    int64_t block, blocks;            /* tiles in a block, and how many there are */
    int64_t round_lines, group_lines; /* of columns */
    size_t filters_bytes, scratch_bytes;
    dlr_filters filters; /* the round's */
    char *scratch;
} work;

static work divide(const dlr_instr *instr, int threads) {
    work all = {.conv = dlr_winograd_problem(instr, instr)};
    const dlr_tiled_conv *conv = &all.conv;
    int64_t lines = dlr_lines(&conv->target), limit = block_limit(conv);
    int64_t fitting = ROUND_BYTES / (int64_t)dlr_filters_bytes(conv, conv->source.channels, 1);
    all.round_lines = dlr_even_piece(lines, dlr_max64(fitting, dlr_max64(LEAST_ROUND_LINES, threads)));

    /* Each group of columns transforms the source again, so there is only one unless threads would lack tiles. */
    int64_t groups = dlr_min64(dlr_ceil_div(threads, dlr_ceil_div(conv->tile_count, limit / 2)), all.round_lines);
    int64_t shares = threads / groups;
    all.group_lines = dlr_ceil_div(all.round_lines, groups);
    all.block = dlr_ceil_div(conv->tile_count, dlr_ceil_div(conv->tile_count, limit * shares) * shares);
    all.blocks = dlr_ceil_div(conv->tile_count, all.block);
    all.filters_bytes = dlr_filters_bytes(conv, conv->source.channels, all.round_lines);
    all.scratch_bytes = scratch_bytes(conv, all.block);
    return all;
}

size_t dlr_winograd_forward_workspace(const dlr_instr *instr, int threads) {
    work all = divide(instr, threads);
    return all.filters_bytes + (size_t)threads * all.scratch_bytes;
}

static void weight_task(void *argument, int64_t line, int thread) {
    const work *all = argument;
    (void)thread;
    dlr_transform_weight(&all->conv, &all->filters, line);
}

static void block_task(void *argument, int64_t task, int thread) {
    const work *all = argument;
    dlr_filters filters = all->filters;
    dlr_range group = dlr_piece(task / all->blocks, all->group_lines, filters.lines.count);
    filters.data += group.first * filters.line_stride;
    filters.lines = (dlr_range){filters.lines.first + group.first, group.count};
    run_block(&all->conv, &filters, dlr_piece(task % all->blocks, all->block, all->conv.tile_count),
              (float *)(all->scratch + (size_t)thread * all->scratch_bytes), NULL);
}

void dlr_winograd_forward(const dlr_instr *instr, dlr_cpu_job *job) {
    work all = divide(instr, job->threads);
    all.scratch = (char *)job->workspace + all.filters_bytes;
    int64_t lines = dlr_lines(&all.conv.target), round_lines = job->packed ? lines : all.round_lines;
    for (int64_t round = 0; round * round_lines < lines; round++) {
        all.filters = dlr_filters_at(job->packed ? (float *)job->packed : job->workspace,
                                     all_of(all.conv.source.channels), dlr_piece(round, round_lines, lines));
        if (!job->packed) dlr_parallel(job->pool, all.filters.lines.count, weight_task, &all);
        dlr_parallel(job->pool, dlr_ceil_div(all.filters.lines.count, all.group_lines) * all.blocks, block_task, &all);
    }
}

/* ---- Stages ---- */

static dlr_filters whole_filters(const dlr_tiled_conv *conv, float *data) {
    return dlr_filters_at(data, all_of(conv->source.channels), all_of(dlr_lines(&conv->target)));
}

static bool stage_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    dlr_tiled_conv conv = dlr_winograd_problem(whole, whole);
    int64_t limit = block_limit(&conv), per_image = conv.tiles[0] * conv.tiles[1];
    *needs = (dlr_stage_needs){.shared_bytes = dlr_filters_bytes(&conv, conv.source.channels, dlr_lines(&conv.target)),
                               .scratch_bytes = scratch_bytes(&conv, dlr_min64(limit, samples * per_image)),
                               .samples = dlr_max64(limit / per_image, 1)};
    return needs->shared_bytes <= MOST_STAGED_BYTES;
}

static void begin(const dlr_instr *whole, void *shared) {
    dlr_tiled_conv conv = dlr_winograd_problem(whole, whole);
    dlr_filters filters = whole_filters(&conv, shared);
    for (int64_t line = 0; line < filters.lines.count; line++) dlr_transform_weight(&conv, &filters, line);
}

static void run_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    dlr_tiled_conv conv = dlr_winograd_problem(whole, part);
    dlr_filters filters = whole_filters(&conv, (float *)memory->shared);
    int64_t block = dlr_even_piece(conv.tile_count, block_limit(&conv));
    for (int64_t i = 0; i * block < conv.tile_count; i++)
        run_block(&conv, &filters, dlr_piece(i, block, conv.tile_count), memory->scratch, memory->later);
}

const dlr_stages dlr_winograd_forward_stages = {stage_needs, begin, run_part, NULL};
