/* From the source images to the spectra of runs, for Winograd's algorithm along one axis.
 *
 * A run's rows are first copied to a ring, with their padding and with the channels last. So a tile's terms are
 * adjacent, the transform needs no tests, and the run below finds most of its rows there. */
#include "cpu/vector/lanes.h"
#include "cpu/vector/winograd_1d.h"
#include "cpu/vector/winograd_axis.h"

enum { RING_ROWS = 8, MOST_WIDTH = 48, SPECTRA_FLOATS = 48 << 10 };

dlr_runs dlr_plan_runs(const dlr_tiled_conv *conv, int64_t block_tiles) {
    dlr_runs runs = {.width = dlr_even_piece(conv->tiles[1], MOST_WIDTH)};
    runs.across = dlr_ceil_div(conv->tiles[1], runs.width);
    runs.count = conv->tile_count / conv->tiles[1] * runs.across;
    runs.pitch = (dlr_ceil_div((runs.width + conv->taps[1] - 1) * conv->source.channels, DLR_LINE) | 1) * DLR_LINE;
    runs.block = dlr_max64(dlr_min64(block_tiles / runs.width, SPECTRA_FLOATS / (conv->positions * runs.pitch)), 1);
    runs.scratch_bytes = (size_t)((RING_ROWS + runs.block * conv->positions) * runs.pitch) * sizeof(float);
    return runs;
}

/* For few channels. With a constant number the compiler interleaves whole vectors. */
DLR_INLINE void interleave(float *restrict to, const float *restrict from, int64_t pixels, int64_t step,
                           int64_t channels, int64_t channel_stride) {
    for (int64_t x = 0; x < pixels; x++)
        for (int64_t c = 0; c < channels; c++) to[x * channels + c] = from[x * step + c * channel_stride];
}

static void copy_pixels(float *to, const float *from, int64_t pixels, const dlr_images *images) {
    int64_t channels = images->channels, step = images->stride[1], apart = images->channel_stride;
    if ((apart == 1 || channels == 1) && (step == channels || pixels == 1))
        DLR_FOR_VECTORS(at, lanes, pixels * channels, v_write(to + at, v_read(from + at, lanes), lanes););
    else if (channels == 2 && step == 1)
        interleave(to, from, pixels, 1, 2, apart);
    else if (channels == 3 && step == 1)
        interleave(to, from, pixels, 1, 3, apart);
    else
        interleave(to, from, pixels, step, channels, apart);
}

static float *ring_row(const dlr_run_reader *reader, int64_t row) {
    return reader->scratch + (int64_t)((uint64_t)row % RING_ROWS) * reader->runs->pitch;
}

/* `rows` and `left` count the padding. */
static void copy_rows(const dlr_run_reader *reader, int64_t image, dlr_range rows, int64_t left) {
    const dlr_tiled_conv *conv = reader->conv;
    const dlr_images *images = &conv->source;
    int64_t width = reader->runs->width + conv->taps[1] - 1, x = left - conv->padding[1];
    int64_t first = dlr_max64(-x, 0), pixels = dlr_min64(images->size[1] - x, width) - first;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        float *to = ring_row(reader, row);
        for (int64_t at = 0; at < reader->runs->pitch; at += DLR_LANES) v_store(to + at, (vfloat){0});
        int64_t y = row - conv->padding[0];
        if (pixels <= 0 || y < 0 || y >= images->size[0]) continue;
        int64_t start = image * images->image_stride + y * images->stride[0] + (x + first) * images->stride[1];
        copy_pixels(to + first * images->channels, images->data + start, pixels, images);
    }
}

DLR_INLINE void transform_rows(const dlr_run_reader *reader, int64_t top, int64_t floats, float *to, int points) {
    const float *from[DLR_MOST_POINTS];
    EACH(i, points) from[i] = ring_row(reader, top + i);
    for (int64_t at = 0, pitch = reader->runs->pitch; at < floats; at += DLR_LANES) {
        vfloat in[DLR_MOST_POINTS], out[DLR_MOST_POINTS];
        EACH(i, points) in[i] = v_load(from[i] + at);
        interpolate(in, out, points);
        EACH(i, points) v_store(to + i * pitch + at, out[i]);
    }
}

static void list_run(const dlr_run_reader *reader, int64_t image, int64_t top, dlr_range tiles, const float *spectrum,
                     dlr_tile_list *list) {
    const dlr_images *images = &reader->conv->target;
    int64_t channels = reader->conv->source.channels, height = images->size[0] - top, below = images->stride[0];
    float *pixel = images->data + image * images->image_stride + top * below + tiles.first * images->stride[1];
    dlr_tile_1d *tile = list->tiles + list->count;
    for (int64_t x = 0; x < tiles.count; x++, pixel += images->stride[1]) {
        tile[x] = (dlr_tile_1d){spectrum + x * channels,
                                {pixel, height > 1 ? pixel + below : NULL, height > 2 ? pixel + 2 * below : NULL}};
    }
    list->count += tiles.count;
}

/* The processor finds the rows of a large image by itself, but not the start of one. */
static void fetch_image(const dlr_images *images, int64_t image) {
    enum { MOST_FLOATS = 256 };
    uintptr_t start = (uintptr_t)images->data + (uintptr_t)(image * images->image_stride) * sizeof(float);
    for (int64_t at = 0; at < dlr_min64(images->image_stride, MOST_FLOATS); at += DLR_LINE)
        dlr_fetch_line(start + (uintptr_t)at * sizeof(float));
}

bool dlr_read_block(dlr_run_reader *reader, dlr_tile_list *list) {
    const dlr_tiled_conv *conv = reader->conv;
    const dlr_runs *runs = reader->runs;
    float *spectrum = reader->scratch + RING_ROWS * runs->pitch;
    int64_t down = reader->next % conv->tiles[0], across = reader->next / conv->tiles[0] % runs->across;
    int64_t image = reader->next / conv->tiles[0] / runs->across;
    int64_t images_ahead = dlr_ceil_div(runs->block, conv->tiles[0] * runs->across);
    list->count = 0;
    for (int64_t end = dlr_min64(reader->next + runs->block, reader->end); reader->next < end; reader->next++) {
        dlr_range tiles = dlr_piece(across, runs->width, conv->tiles[1]);
        int64_t top = down * DLR_TILE_HEIGHT, floats = (tiles.count + conv->taps[1] - 1) * conv->source.channels;
        int64_t kept = down > 0 && reader->next > reader->first ? conv->positions - DLR_TILE_HEIGHT : 0;
        if (down == 0 && across == 0) fetch_image(&conv->source, image + images_ahead);
        copy_rows(reader, image, (dlr_range){top + kept, conv->positions - kept}, tiles.first);
        list_run(reader, image, top, tiles, spectrum, list);
        WITH_POINTS_1D(conv->positions, transform_rows(reader, top, floats, spectrum, POINTS));
        spectrum += conv->positions * runs->pitch;
        if (++down < conv->tiles[0]) continue;
        down = 0;
        if (++across < runs->across) continue;
        across = 0;
        image++;
    }
    return list->count > 0;
}
