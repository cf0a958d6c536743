/* Between the weight and its spectrum. */
#include "cpu/vector/tiles.h"
#include "cpu/vector/winograd.h"

/* What each tap adds to each point along an axis. */
typedef struct tap_matrix {
    float at[DLR_MOST_POINTS][DLR_MOST_TAPS];
    int points;
} tap_matrix;

/* A point takes the taps' polynomial there, divided by its distances from the other finite points. */
static tap_matrix matrix_for(int points, int taps) {
    if (points == 3) return (tap_matrix){{{0, -1, 1}, {0, 1, 0}, {1, -1, 0}}, points};
    tap_matrix matrix = {.points = points};
    int finite = (points - 1) | 1;
    double point[DLR_MOST_POINTS] = {0};
    for (int i = 0; i < finite; i++) point[i] = dlr_point_at(points, i);
    for (int i = 0; i < finite; i++) {
        double distances = 1, power = 1;
        for (int j = 0; j < finite; j++)
            if (j != i) distances *= point[i] - point[j];
        for (int tap = 0; tap < taps; tap++, power *= point[i]) matrix.at[i][tap] = (float)(power / distances);
    }
    if (finite < matrix.points) matrix.at[finite][taps - 1] = 1;
    return matrix;
}

/* The weight is copied in squares: a line of channels by a line of columns, with all taps. */
typedef struct square {
    _Alignas(DLR_LINE_BYTES) float at[DLR_LINE * DLR_MOST_TAPS * DLR_MOST_TAPS][DLR_LINE]; /* by channel, then tap */
    dlr_offsets items[DLR_LINE * DLR_MOST_TAPS * DLR_MOST_TAPS];
} square;

static int window_of(const dlr_tiled_conv *conv) { return conv->taps[0] * conv->taps[1]; }

/* Lists the taps of `channels` in the order of the weight's memory. */
static void list_items(const dlr_tiled_conv *conv, square *taps, int64_t channels) {
    bool channels_last = conv->channel_stride == 1;
    for (int tap = 0, window = window_of(conv); tap < window; tap++) {
        int64_t offset = tap / conv->taps[1] * conv->tap_stride[0] + tap % conv->taps[1] * conv->tap_stride[1];
        for (int64_t channel = 0; channel < channels; channel++) {
            taps->items[channels_last ? tap * channels + channel : channel * window + tap] =
                (dlr_offsets){channel * conv->channel_stride + offset,
                              (channel * window + (conv->flipped ? window - 1 - tap : tap)) * DLR_LINE};
        }
    }
}

/* `channels` are counted from the filters' first. Their squares must be visited in order. */
static dlr_packing packing_of(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line, dlr_range channels,
                              square *taps) {
    int64_t column = (filters->lines.first + line) * DLR_LINE, channel = filters->channels.first + channels.first;
    if (channels.first == 0 || channels.count < DLR_LINE) list_items(conv, taps, channels.count);
    return (dlr_packing){.matrix = conv->weight + channel * conv->channel_stride + column * conv->column_stride,
                         .strips = taps->at[0],
                         .columns = dlr_min64(conv->target.channels - column, DLR_LINE),
                         .column_stride = conv->column_stride,
                         .strip_size = DLR_LANES,
                         .items = taps->items,
                         .count = channels.count * window_of(conv)};
}

/* The sum of three lines of `from`, `step` floats apart, each times its factor, for `count` lines of `to`. */
DLR_INLINE void mix_lines(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t step,
                          const float factors[3], int64_t count) {
    vfloat a = v_splat(factors[0]), b = v_splat(factors[1]), c = v_splat(factors[2]);
    for (; count > 0; count--, to += to_stride, from += from_stride) {
        for (int lane = 0; lane < DLR_LINE; lane += DLR_LANES) {
            vfloat sum = v_multiply_add(a * v_load(from + lane), b, v_load(from + step + lane));
            v_store(to + lane, v_multiply_add(sum, c, v_load(from + 2 * step + lane)));
        }
    }
}

void dlr_transform_weight(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line) {
    tap_matrix down = matrix_for(conv->points[0], 3), across = matrix_for(conv->points[1], 3);
    square taps;
    _Alignas(DLR_LINE_BYTES) float row[DLR_LINE][3][DLR_LINE];
    for (int64_t piece = 0; piece * DLR_LINE < filters->channels.count; piece++) {
        dlr_range channels = dlr_piece(piece, DLR_LINE, filters->channels.count);
        dlr_packing packing = packing_of(conv, filters, line, channels, &taps);
        if (packing.columns < DLR_LINE || channels.count < DLR_LINE) memset(taps.at, 0, DLR_LINE * 9 * DLR_LINE_BYTES);
        dlr_pack_strips(&packing);

        int64_t count = dlr_min64(filters->line_stride / DLR_LINE - channels.first, DLR_LINE);
        float *to = filters->data + line * filters->line_stride + channels.first * DLR_LINE;
        for (int i = 0; i < down.points; i++) {
            for (int tap = 0; tap < 3; tap++)
                mix_lines(row[0][tap], 3 * DLR_LINE, taps.at[tap], 9 * DLR_LINE, 3 * DLR_LINE, down.at[i], count);
            for (int j = 0; j < across.points; j++, to += filters->position_stride)
                mix_lines(to, DLR_LINE, row[0][0], 3 * DLR_LINE, DLR_LINE, across.at[j], count);
        }
    }
}

/* The transpose of the weight's transform, for one vector of columns. */
DLR_INLINE void restore_vector(const float *from, int64_t stride, const tap_matrix *down, const tap_matrix *across,
                               float *to) {
    vfloat sums[9] = {0};
    for (int i = 0; i < down->points; i++) {
        vfloat row[3] = {0};
        for (int j = 0; j < across->points; j++, from += stride) {
            DLR_UNROLLED for (int tap = 0; tap < 3; tap++) row[tap] += across->at[j][tap] * v_load(from);
        }
        DLR_UNROLLED for (int tap = 0; tap < 9; tap++) sums[tap] += down->at[i][tap / 3] * row[tap % 3];
    }
    DLR_UNROLLED for (int tap = 0; tap < 9; tap++) v_store(to + tap * DLR_LINE, sums[tap]);
}

void dlr_restore_weight(const dlr_tiled_conv *conv, const dlr_filters *filters) {
    tap_matrix down = matrix_for(conv->points[0], 3), across = matrix_for(conv->points[1], 3);
    square taps;
    for (int64_t line = 0; line < filters->lines.count; line++) {
        for (int64_t piece = 0; piece * DLR_LINE < filters->channels.count; piece++) {
            dlr_range channels = dlr_piece(piece, DLR_LINE, filters->channels.count);
            const float *from = filters->data + line * filters->line_stride + channels.first * DLR_LINE;
            for (int64_t i = 0; i < channels.count; i++, from += DLR_LINE)
                for (int lane = 0; lane < DLR_LINE; lane += DLR_LANES)
                    restore_vector(from + lane, filters->position_stride, &down, &across, taps.at[i * 9] + lane);
            dlr_packing packing = packing_of(conv, filters, line, channels, &taps);
            dlr_unpack_strips(&packing);
        }
    }
}

/* ---- Along one axis ---- */

/* Where a tap across and a channel are in a line of the filters. */
static float *term_in(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line, int tap, int64_t channel) {
    return filters->data + line * filters->line_stride + (tap * conv->source.channels + channel) * DLR_LINE;
}

/* Both directions, chosen by a constant. */
DLR_INLINE void mix_down(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line, bool to_spectrum) {
    int height = conv->taps[0], width = conv->taps[1];
    tap_matrix down = matrix_for(conv->positions, height);
    dlr_filters all = {.channels = {0, conv->source.channels}};
    square taps;
    for (int64_t piece = 0; piece * DLR_LINE < all.channels.count; piece++) {
        dlr_range channels = dlr_piece(piece, DLR_LINE, all.channels.count);
        dlr_packing packing = packing_of(conv, &all, line, channels, &taps);
        if (to_spectrum) dlr_pack_strips(&packing);
        for (int64_t lane = 0; lane < packing.columns; lane += DLR_LANES) {
            for (int64_t channel = 0; channel < channels.count; channel++) {
                for (int across = 0; across < width; across++) {
                    float *window = taps.at[channel * height * width + across] + lane;
                    float *spectrum = term_in(conv, filters, line, across, channels.first + channel) + lane;
                    for (int point = 0; to_spectrum && point < down.points; point++) {
                        vfloat sum = {0};
                        for (int i = 0; i < height; i++)
                            sum += down.at[point][i] * v_load(window + i * width * DLR_LINE);
                        v_store(spectrum + point * filters->position_stride, sum);
                    }
                    for (int i = 0; !to_spectrum && i < height; i++) {
                        vfloat sum = {0};
                        for (int point = 0; point < down.points; point++)
                            sum += down.at[point][i] * v_load(spectrum + point * filters->position_stride);
                        v_store(window + i * width * DLR_LINE, sum);
                    }
                }
            }
        }
        if (!to_spectrum) dlr_unpack_strips(&packing);
    }
}

void dlr_transform_weight_1d(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line) {
    mix_down(conv, filters, line, true);
}

void dlr_restore_weight_1d(const dlr_tiled_conv *conv, const dlr_filters *filters, int64_t line) {
    mix_down(conv, filters, line, false);
}
