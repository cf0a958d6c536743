/* Between images and the spectra of their tiles.
 *
 * A run of neighbouring tiles is transformed one line of channels at a time, in two passes: down each column of pixels,
 * which the tiles share, and across each tile. Between the passes the run lies in a small buffer. */
#include "cpu/vector/winograd_axis.h"

enum { RUN_TILES = 8, RUN_PIXELS = RUN_TILES * DLR_MOST_TILE + 2 };

/* One column of a run, between the passes. */
typedef struct column {
    _Alignas(DLR_LINE_BYTES) float point[DLR_MOST_POINTS][DLR_LINE];
} column;

#define EACH_VECTOR for (int lane = 0; lane < DLR_LINE; lane += DLR_LANES)

/* ---- The passes ---- */

/* The rows that a pass reads. One that the image lacks is a line of zeros, with a step of 0. */
typedef struct rows {
    const float *at[DLR_MOST_POINTS];
    int64_t step[DLR_MOST_POINTS];
} rows;

/* Where a pass writes pixels. Rows that the image lacks have the offset of the first, which is written last. */
typedef struct destination {
    float *target;
    const float *gate, *addend;
    int64_t row[DLR_MOST_TILE], step;
    bool relu;
    const float *bias;
} destination;

DLR_INLINE void transform_down(const rows *from, column *to, int64_t pixels, int points, bool source) {
    int count = dlr_tile_size(points) + 2 * source;
    const float *at[DLR_MOST_POINTS];
    EACH(i, count) at[i] = from->at[i];
    for (column *end = to + pixels; to < end; to++) {
        EACH_VECTOR {
            vfloat in[DLR_MOST_POINTS], out[DLR_MOST_POINTS];
            EACH(i, count) in[i] = v_load(at[i] + lane);
            source ? interpolate(in, out, points) : evaluate(in, out, points);
            EACH(i, points) v_store(to->point[i] + lane, out[i]);
        }
        EACH(i, count) at[i] += from->step[i];
    }
}

/* `height` is the number of points down a tile. */
DLR_INLINE void transform_across(const column *from, float *to, int64_t tiles, int64_t tile_stride, int height,
                                 int points, bool source) {
    int size = dlr_tile_size(points);
    for (; tiles > 0; tiles--, from += size, to += tile_stride) {
        for (int64_t row = 0; row < height; row++) {
            EACH_VECTOR {
                vfloat in[DLR_MOST_POINTS], out[DLR_MOST_POINTS];
                EACH(i, size + 2 * source) in[i] = v_load(from[i].point[row] + lane);
                source ? interpolate(in, out, points) : evaluate(in, out, points);
                EACH(i, points) v_store(to + (row * points + i) * DLR_LINE + lane, out[i]);
            }
        }
    }
}

DLR_INLINE void restore_across(const float *from, column *to, int64_t tiles, int64_t tile_stride, int height,
                               int points) {
    int size = dlr_tile_size(points);
    for (; tiles > 0; tiles--, from += tile_stride, to += size) {
        for (int64_t row = 0; row < height; row++) {
            EACH_VECTOR {
                vfloat in[DLR_MOST_POINTS], out[DLR_MOST_TILE];
                EACH(i, points) in[i] = v_load(from + (row * points + i) * DLR_LINE + lane);
                combine(in, out, points, size);
                EACH(i, size) v_store(to[i].point[row] + lane, out[i]);
            }
        }
    }
}

DLR_INLINE void restore_down(const column *from, const destination *where, int64_t pixels, int points) {
    const destination to = *where;
    int size = dlr_tile_size(points);
    for (int64_t at = 0; pixels > 0; pixels--, from++, at += to.step) {
        EACH_VECTOR {
            vfloat in[DLR_MOST_POINTS], out[DLR_MOST_TILE], bias = v_load(to.bias + lane);
            EACH(i, points) in[i] = v_load(from->point[i] + lane);
            combine(in, out, points, size);
            EACH(i, size) out[i] += bias;
            if (to.addend) EACH(i, size) out[i] += v_load(to.addend + at + lane + to.row[i]);
            if (to.relu) EACH(i, size) out[i] = v_relu(out[i]);
            if (to.gate) EACH(i, size) out[i] = v_gate(out[i], v_load(to.gate + at + lane + to.row[i]));
            EACH(i, size) v_store(to.target + at + lane + to.row[size - 1 - i], out[size - 1 - i]);
        }
    }
}

/* ---- Runs of tiles ---- */

typedef struct run {
    int64_t image, tile[2]; /* the place of its first tile */
    int64_t done, count;    /* tiles: the block's before it, and its own */
} run;

static run before_first_run(const dlr_tiled_conv *conv, dlr_range tiles) {
    int64_t row = tiles.first / conv->tiles[1];
    return (run){row / conv->tiles[0], {row % conv->tiles[0], tiles.first % conv->tiles[1]}};
}

DLR_INLINE bool next_run(const dlr_tiled_conv *conv, dlr_range tiles, run *at) {
    at->done += at->count;
    at->tile[1] += at->count;
    if (at->tile[1] == conv->tiles[1]) {
        at->tile[1] = 0;
        if (++at->tile[0] == conv->tiles[0]) {
            at->tile[0] = 0;
            at->image++;
        }
    }
    at->count = dlr_min64(RUN_TILES, dlr_min64(tiles.count - at->done, conv->tiles[1] - at->tile[1]));
    return at->count > 0;
}

DLR_INLINE int64_t lanes_from(int64_t lane, int64_t count) { return dlr_max64(0, dlr_min64(count - lane, DLR_LANES)); }

/* Copies the rows' last, short line of channels to the buffer, with zeros after it, and reads them from there. */
static void pad_rows(rows *from, int count, column *buffer, int64_t pixels, int64_t channels) {
    for (int i = 0; i < count; i++) {
        for (int64_t x = 0; x < pixels; x++) EACH_VECTOR {
                const float *line = from->at[i] + x * from->step[i];
                v_store(buffer[x].point[i] + lane, v_load_some(line + lane, lanes_from(lane, channels)));
            }
        from->at[i] = buffer->point[i];
        from->step[i] = sizeof(column) / sizeof(float);
    }
}

static void add_rows(const rows *from, int count, int64_t pixels, float *sums) {
    EACH_VECTOR {
        vfloat total = {0};
        for (int i = 0; i < count; i++) {
            vfloat sum = {0};
            for (int64_t x = 0; x < pixels; x++) sum += v_load(from->at[i] + x * from->step[i] + lane);
            total += sum;
        }
        v_store(sums + lane, v_load(sums + lane) + total);
    }
}

DLR_INLINE void transform(const dlr_tiled_conv *conv, const dlr_spectra *spectra, float *sums, bool source) {
    static const _Alignas(DLR_LINE_BYTES) float zeros[DLR_LINE];
    const dlr_images *images = source ? &conv->source : &conv->target;
    int height = conv->tile[0] + (source ? 2 : 0);
    column buffer[RUN_PIXELS];
    for (run at = before_first_run(conv, spectra->tiles); next_run(conv, spectra->tiles, &at);) {
        int64_t top = at.tile[0] * conv->tile[0] - (source ? conv->padding[0] : 0);
        int64_t left = at.tile[1] * conv->tile[1] - (source ? conv->padding[1] : 0);
        int64_t width = at.count * conv->tile[1] + (source ? 2 : 0);
        /* The image has `pixels` of the run's columns, from `first` on. */
        int64_t first = dlr_min64(dlr_max64(-left, 0), width);
        int64_t pixels = dlr_max64(dlr_min64(images->size[1] - left, width) - first, 0);
        for (int64_t x = 0; x < width; x++) {
            if (x == first) x += pixels;
            if (x < width) EACH(i, DLR_MOST_POINTS) EACH_VECTOR v_store(buffer[x].point[i] + lane, (vfloat){0});
        }
        int64_t start = at.image * images->image_stride + (left + first) * images->stride[1];

        for (int64_t line = 0; line < spectra->lines.count; line++) {
            int64_t channel = (spectra->lines.first + line) * DLR_LINE;
            rows from;
            for (int i = 0; i < height; i++) {
                bool inside = pixels > 0 && top + i >= 0 && top + i < images->size[0];
                from.at[i] = inside ? images->data + (start + (top + i) * images->stride[0] + channel) : zeros;
                from.step[i] = inside ? images->stride[1] : 0;
            }
            if (images->channels - channel < DLR_LINE && pixels > 0)
                pad_rows(&from, height, buffer + first, pixels, images->channels - channel);
            if (sums) add_rows(&from, height, pixels, sums + line * DLR_LINE);
            float *to = spectra->data + line * spectra->line_stride + at.done * spectra->tile_stride;
            WITH_POINTS(conv->points[0], transform_down(&from, buffer + first, pixels, POINTS, source));
            WITH_POINTS(conv->points[1],
                        transform_across(buffer, to, at.count, spectra->tile_stride, conv->points[0], POINTS, source));
        }
    }
}

void dlr_transform_source(const dlr_tiled_conv *conv, const dlr_spectra *spectra) {
    transform(conv, spectra, NULL, true);
}

void dlr_transform_target(const dlr_tiled_conv *conv, const dlr_spectra *spectra, float *sums) {
    transform(conv, spectra, sums, false);
}

/* Writes the last, short line of channels from the buffer. */
static void finish_short_line(const column *buffer, const destination *to, int64_t height, int64_t pixels,
                              int64_t channels) {
    for (int64_t i = 0; i < height; i++) {
        for (int64_t x = 0; x < pixels; x++) {
            for (int64_t lane = 0; lane < channels; lane += DLR_LANES) {
                int64_t at = to->row[i] + x * to->step + lane, lanes = lanes_from(lane, channels);
                vfloat value = v_load(buffer[x].point[i] + lane);
                if (to->addend) value += v_load_some(to->addend + at, lanes);
                if (to->relu) value = v_relu(value);
                if (to->gate) value = v_gate(value, v_load_some(to->gate + at, lanes));
                v_store_some(to->target + at, value, lanes);
            }
        }
    }
}

void dlr_restore_target(const dlr_tiled_conv *conv, const dlr_spectra *spectra) {
    const dlr_images *images = &conv->target;
    column buffer[RUN_PIXELS];
    _Alignas(DLR_LINE_BYTES) float bias[DLR_LINE] = {0};
    destination in_buffer = {buffer->point[0], .step = sizeof(column) / sizeof(float), .bias = bias};
    for (int i = 0; i < DLR_MOST_TILE; i++) in_buffer.row[i] = i * DLR_LINE;

    for (run at = before_first_run(conv, spectra->tiles); next_run(conv, spectra->tiles, &at);) {
        int64_t top = at.tile[0] * conv->tile[0], height = dlr_min64(conv->tile[0], images->size[0] - top);
        int64_t left = at.tile[1] * conv->tile[1], pixels = dlr_min64(at.count * conv->tile[1], images->size[1] - left);
        int64_t start = at.image * images->image_stride + top * images->stride[0] + left * images->stride[1];
        destination to = {.step = images->stride[1], .relu = conv->relu, .bias = bias};
        for (int i = 0; i < height; i++) to.row[i] = i * images->stride[0];

        for (int64_t line = 0; line < spectra->lines.count; line++) {
            int64_t channel = (spectra->lines.first + line) * DLR_LINE;
            int64_t channels = dlr_min64(images->channels - channel, DLR_LINE);
            for (int64_t i = 0; conv->bias && i < channels; i++)
                bias[i] = conv->bias[(channel + i) * conv->bias_stride];
            to.target = images->data + start + channel;
            if (conv->gate) to.gate = conv->gate + start + channel;
            if (conv->addend) to.addend = conv->addend + start + channel;
            const float *from = spectra->data + line * spectra->line_stride + at.done * spectra->tile_stride;
            WITH_POINTS(conv->points[1],
                        restore_across(from, buffer, at.count, spectra->tile_stride, conv->points[0], POINTS));
            WITH_POINTS(conv->points[0], restore_down(buffer, channels == DLR_LINE ? &to : &in_buffer, pixels, POINTS));
            if (channels < DLR_LINE) finish_short_line(buffer, &to, height, pixels, channels);
        }
    }
}
