/* Winograd's gradient of the weight: the products of both images' spectra are summed, and transformed back once. */
#include "cpu/vector/winograd.h"

enum {
    BLOCK_TILES = 32,            /* each block reads and writes all the sums */
    MOST_GROUP_LINES = 8,        /* of channels and of columns, in one task */
    MOST_SLICES = 32,            /* of the tiles */
    MOST_SLICE_BYTES = 8 << 20,  /* for the gradients of all slices */
    MOST_STAGED_BYTES = 1u << 20 /* larger sums would push a band's images out of the cache */
};

static size_t spectra_bytes(const dlr_tiled_conv *conv, int64_t tiles, int64_t lines) {
    return (size_t)(dlr_min64(tiles, BLOCK_TILES) * lines * dlr_spectrum_floats(conv)) * sizeof(float);
}

/* Sums over `tiles` into the filters, which start as zero unless `add`, and adds the target to `bias`, if any. */
static void sum_tiles(const dlr_tiled_conv *conv, dlr_range tiles, const dlr_filters *filters, bool add, float *bias,
                      float *scratch, dlr_fetches *later) {
    dlr_range lines = {filters->channels.first / DLR_LINE, dlr_ceil_div(filters->channels.count, DLR_LINE)};
    int64_t size = dlr_even_piece(tiles.count, BLOCK_TILES);
    for (int64_t i = 0; i * size < tiles.count; i++) {
        dlr_range block = dlr_piece(i, size, tiles.count);
        block.first += tiles.first;
        dlr_spectra source = dlr_spectra_at(conv, scratch, block, lines);
        dlr_spectra target = dlr_spectra_at(conv, scratch + lines.count * source.line_stride, block, filters->lines);
        dlr_transform_source(conv, &source);
        dlr_transform_target(conv, &target, bias);
        dlr_fetches own = {0};
        block.first += block.count;
        if (!later) {
            dlr_fetch_tiles(&own, conv, &conv->target, conv->target.data, block);
            dlr_fetch_tiles(&own, conv, &conv->source, conv->source.data, block);
        }
        dlr_sum_filters(conv, &source, &target, filters, add || i > 0, later ? later : &own,
                        later ? dlr_ceil_div(tiles.count, size) - i : 1);
    }
}

/* ---- A whole instruction ---- */

/* A task is a slice of the tiles, a group of channels and a group of columns. The slices decide the order of the sums,
 * so they do not depend on the threads. If there are several, each has a gradient of its own, and those are added. */
typedef struct work {
    dlr_tiled_conv conv;
    int64_t slice, slices;             /* tiles in a slice, and how many there are */
    int64_t group_lines[2], groups[2]; /* of channels, and of columns */
    int64_t slice_floats;              /* a slice's gradient: [channel][tap][column], then the bias */
    size_t slices_bytes, filters_bytes, scratch_bytes;
    char *workspace;
} work;

static work divide(const dlr_instr *instr, int threads) {
    work all = {.conv = dlr_winograd_problem(instr, instr), .slices = 1};
    const dlr_tiled_conv *conv = &all.conv;
    int64_t lines[2] = {dlr_lines(&conv->source), dlr_lines(&conv->target)};
    all.slice_floats = (conv->source.channels * 9 + 1) * lines[1] * DLR_LINE;
    /* A slice must be worth the inverse transform that ends it. */
    int64_t least_tiles = dlr_min64(32 * (lines[0] + lines[1]), 256);
    int64_t most = dlr_min64(MOST_SLICES, MOST_SLICE_BYTES / (int64_t)sizeof(float) / all.slice_floats);
    while (2 * all.slices <= dlr_min64(most, conv->tile_count / least_tiles)) all.slices *= 2;
    all.slice = dlr_ceil_div(conv->tile_count, all.slices);
    all.slices = dlr_ceil_div(conv->tile_count, all.slice);

    /* Each group transforms the other image again, so they stay large, and nearly square. */
    for (int side = 0; side < 2; side++) all.group_lines[side] = dlr_even_piece(lines[side], MOST_GROUP_LINES);
    for (;;) {
        for (int side = 0; side < 2; side++) all.groups[side] = dlr_ceil_div(lines[side], all.group_lines[side]);
        int64_t *larger = &all.group_lines[all.group_lines[1] > all.group_lines[0]];
        if (all.slices * all.groups[0] * all.groups[1] >= threads || *larger == 1) break;
        *larger = (*larger + 1) / 2;
    }
    all.slices_bytes = all.slices > 1 ? (size_t)(all.slices * all.slice_floats) * sizeof(float) : 0;
    all.filters_bytes = dlr_filters_bytes(conv, all.group_lines[0] * DLR_LINE, all.group_lines[1]);
    all.scratch_bytes = all.filters_bytes + spectra_bytes(conv, all.slice, all.group_lines[0] + all.group_lines[1]);
    return all;
}

size_t dlr_winograd_gradient_workspace(const dlr_instr *instr, int threads) {
    work all = divide(instr, threads);
    return all.slices_bytes + (size_t)threads * all.scratch_bytes;
}

static void slice_task(void *argument, int64_t task, int thread) {
    const work *all = argument;
    dlr_tiled_conv conv = all->conv;
    int64_t slice = task / all->groups[1] / all->groups[0], pitch = dlr_lines(&conv.target) * DLR_LINE;
    if (all->slices > 1) {
        conv.weight = (float *)all->workspace + slice * all->slice_floats;
        conv.column_stride = conv.bias_stride = 1;
        conv.tap_stride[1] = pitch;
        conv.tap_stride[0] = 3 * pitch;
        conv.channel_stride = 9 * pitch;
        if (conv.bias) conv.bias = conv.weight + all->slice_floats - pitch;
    }
    char *scratch = all->workspace + all->slices_bytes + (size_t)thread * all->scratch_bytes;
    dlr_range channels =
        dlr_piece(task / all->groups[1] % all->groups[0], all->group_lines[0] * DLR_LINE, conv.source.channels);
    dlr_range lines = dlr_piece(task % all->groups[1], all->group_lines[1], dlr_lines(&conv.target));
    dlr_filters filters = dlr_filters_at((float *)scratch, channels, lines);
    float sums[MOST_GROUP_LINES * DLR_LINE] = {0}, *bias = conv.bias && channels.first == 0 ? sums : NULL;
    sum_tiles(&conv, dlr_piece(slice, all->slice, conv.tile_count), &filters, false, bias,
              (float *)(scratch + all->filters_bytes), NULL);
    dlr_restore_weight(&conv, &filters);
    if (bias) dlr_write_bias(&conv, lines, bias);
}

/* Adds up the slices for one channel, or after the last for the bias. */
static void total_task(void *argument, int64_t channel, int thread) {
    const work *all = argument;
    const dlr_tiled_conv *conv = &all->conv;
    (void)thread;
    int64_t lines = dlr_lines(&conv->target), pitch = lines * DLR_LINE, columns = conv->target.channels;
    bool bias = channel == conv->source.channels;
    float *sums = (float *)all->workspace + channel * 9 * pitch;
    for (int tap = 0; tap < (bias ? 1 : 9); tap++, sums += pitch) {
        for (int64_t slice = 1; slice < all->slices; slice++)
            for (int64_t i = 0; i < columns; i++) sums[i] += sums[slice * all->slice_floats + i];
        if (bias) {
            dlr_write_bias(conv, (dlr_range){0, lines}, sums);
            continue;
        }
        float *to = conv->weight + channel * conv->channel_stride + tap / 3 * conv->tap_stride[0] +
                    tap % 3 * conv->tap_stride[1];
        for (int64_t i = 0; i < columns; i++) to[i * conv->column_stride] = sums[i];
    }
}

void dlr_winograd_gradient(const dlr_instr *instr, dlr_cpu_job *job) {
    work all = divide(instr, job->threads);
    all.workspace = job->workspace;
    dlr_parallel(job->pool, all.slices * all.groups[0] * all.groups[1], slice_task, &all);
    if (all.slices > 1) dlr_parallel(job->pool, all.conv.source.channels + (all.conv.bias != NULL), total_task, &all);
}

/* ---- Stages: the sums are the bias, then the filters ---- */

static dlr_filters staged_filters(const dlr_tiled_conv *conv, float *sums) {
    int64_t lines = dlr_lines(&conv->target);
    return dlr_filters_at(sums + lines * DLR_LINE, (dlr_range){0, conv->source.channels}, (dlr_range){0, lines});
}

static bool stage_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    dlr_tiled_conv conv = dlr_winograd_problem(whole, whole);
    int64_t lines = dlr_lines(&conv.target), per_image = conv.tiles[0] * conv.tiles[1];
    *needs = (dlr_stage_needs){
        .sums_bytes = (size_t)lines * DLR_LINE_BYTES + dlr_filters_bytes(&conv, conv.source.channels, lines),
        .scratch_bytes = spectra_bytes(&conv, samples * per_image, dlr_lines(&conv.source) + lines),
        .samples = dlr_max64(BLOCK_TILES / per_image, 1)};
    return needs->sums_bytes <= MOST_STAGED_BYTES;
}

static void run_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    dlr_tiled_conv conv = dlr_winograd_problem(whole, part);
    dlr_filters filters = staged_filters(&conv, memory->sums);
    sum_tiles(&conv, (dlr_range){0, conv.tile_count}, &filters, true, conv.bias ? memory->sums : NULL, memory->scratch,
              memory->later);
}

static void end(const dlr_instr *whole, const void *shared, void *sums) {
    (void)shared;
    dlr_tiled_conv conv = dlr_winograd_problem(whole, whole);
    dlr_filters filters = staged_filters(&conv, sums);
    dlr_restore_weight(&conv, &filters);
    if (conv.bias) dlr_write_bias(&conv, filters.lines, sums);
}

const dlr_stages dlr_winograd_gradient_stages = {stage_needs, NULL, run_part, end};
