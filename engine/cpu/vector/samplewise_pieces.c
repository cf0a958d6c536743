/* Cuts a samplewise product into pieces, and transposes them. */
#include "cpu/vector/samplewise.h"
#include <math.h>

enum {
    LINE_FLOATS = 16,
    PLANE_BYTES = 4096,     /* of the target, for the gradient: a tile's planes stay in the first-level cache */
    PIECE_BYTES = 96 << 10, /* of both copies */
    MOST_BYTES = 1 << 20    /* of a row's copies */
};

/* The fewest groups whose channels fill whole vectors and a cache line, on both sides. */
static int64_t groups_in_cluster(const dlr_product *product) {
    int64_t groups = 1, fewer = dlr_min64(product->channels, product->columns);
    while (groups * product->channels % DLR_LANES || groups * product->columns % DLR_LANES ||
           groups * fewer < LINE_FLOATS)
        groups *= 2;
    return dlr_min64(groups, dlr_group_count(product));
}

/* The most sources between the first that `targets` adjacent targets touch and the last. */
static int64_t reach_of(const dlr_axis *axis, int64_t targets) {
    int64_t window = (axis->taps - 1) * axis->dilation;
    return (axis->transposed ? (targets - 1 + window) / axis->stride : (targets - 1) * axis->stride + window) + 1;
}

static int64_t source_width(const dlr_product *product, bool gradient) {
    const dlr_axis *across = &product->axes[1];
    return gradient ? dlr_max64(reach_of(across, across->targets), across->padding + across->sources) : across->sources;
}

static dlr_planes planes_of(int64_t channels, int64_t depth, int64_t rows, int64_t width) {
    int64_t size = dlr_strip_size(rows * width * depth);
    return (dlr_planes){depth, depth * DLR_LANES, width * depth * DLR_LANES, size,
                        dlr_padded_bytes(channels / depth * size, sizeof(float))};
}

dlr_sample_plan dlr_plan_samples(const dlr_product *product, bool gradient) {
    const dlr_axis *down = &product->axes[0], *across = &product->axes[1];
    dlr_sample_plan plan = {product, groups_in_cluster(product),
                            .lane_blocks = dlr_ceil_div(product->images, DLR_LANES)};
    plan.clusters = dlr_ceil_div(dlr_group_count(product), plan.cluster);
    int64_t channels = plan.cluster * product->channels, columns = plan.cluster * product->columns;
    int64_t row_vectors =
        across->targets * columns + across->sources * channels * (down->transposed ? 1 : down->stride);
    int64_t rows = PIECE_BYTES / (int64_t)sizeof(vfloat) / row_vectors;
    if (gradient) rows = dlr_min64(2 * rows, PLANE_BYTES / (int64_t)sizeof(vfloat) / across->targets);
    /* Neighbouring stretches both copy the rows of the source between them. */
    rows = dlr_max64(rows, dlr_min64(2 * (down->taps - 1), 8));
    plan.rows = dlr_even_block(down->targets, rows, 1);
    plan.stretches = dlr_ceil_div(down->targets, plan.rows);
    plan.source = planes_of(channels, gradient ? 1 : product->channels, reach_of(down, plan.rows),
                            source_width(product, gradient));
    plan.target = planes_of(columns, gradient ? 1 : product->columns, plan.rows, across->targets);
    return plan;
}

dlr_piece dlr_piece_at(const dlr_sample_plan *plan, int64_t number) {
    const dlr_product *product = plan->product;
    const dlr_axis *down = &product->axes[0];
    dlr_piece piece = {.sample = number / plan->clusters / plan->stretches * DLR_LANES,
                       .group = number % plan->clusters * plan->cluster,
                       .row = number / plan->clusters % plan->stretches * plan->rows};
    piece.samples = dlr_min64(DLR_LANES, product->images - piece.sample);
    piece.groups = dlr_min64(plan->cluster, dlr_group_count(product) - piece.group);
    piece.rows = dlr_min64(plan->rows, down->targets - piece.row);
    piece.source_row = down->transposed
                           ? dlr_ceil_div(piece.row + down->padding - (down->taps - 1) * down->dilation, down->stride)
                           : piece.row * down->stride - down->padding;
    piece.source_rows = reach_of(down, piece.rows);
    return piece;
}

/* Whether the operand has runs of adjacent values to transpose. */
static bool has_runs(const dlr_operand *operand, int64_t channel_stride, int64_t channels, int64_t width) {
    return (channels > 1 && channel_stride == 1) || operand->axis[width > 1] == 1;
}

double dlr_samplewise_cycles(const dlr_product *product, bool gradient) {
    const dlr_axis *down = &product->axes[0], *across = &product->axes[1];
    int64_t cluster = groups_in_cluster(product), channels = product->channels, columns = product->columns;
    double row_vectors =
        (double)cluster * ((double)columns * (double)across->targets +
                           (double)channels * (double)source_width(product, gradient) * (double)reach_of(down, 2));
    if (cluster * dlr_max64(channels, columns) > DLR_CLUSTER_CHANNELS || row_vectors * sizeof(vfloat) > MOST_BYTES ||
        !has_runs(&product->source, product->source.channel, cluster * channels, across->sources) ||
        !has_runs(&product->target, product->target.column, cluster * columns, across->targets))
        return INFINITY;
    double targets = (double)down->targets * (double)across->targets;
    double sources = (double)down->sources * (double)across->sources;
    double terms = (double)dlr_tap_count(product) * (double)channels;
    double each = columns == 1 ? 0.7 : 0.54, copy = DLR_LANES == 16 ? 7 : 0.3 * DLR_LANES + 0.5;
    double products = (gradient ? targets * terms : dlr_mean_terms(product) * targets) * each;
    double ends = gradient ? 4 * terms + targets : 2 * targets;
    double block = (double)columns * (products + ends + targets * copy) + (double)channels * sources * copy + 1000;
    double weight = 3 * terms * (double)columns; /* it is copied a value at a time */
    return (double)dlr_group_count(product) * ((double)dlr_ceil_div(product->images, DLR_LANES) * block + weight);
}

/* ---- Transposing ---- */

/* Rows of some samples, and where their copy goes. */
typedef struct stretch {
    const dlr_product *product;
    const dlr_operand *operand;
    int64_t offset, samples, rows, width, channels, channel_stride;
    const dlr_planes *planes;
    float *copy;
} stretch;

/* A square of `samples` by `count` adjacent values, whose vectors lie at `places` in the copy. */
DLR_INLINE void read_square(const float *from, int64_t apart, int64_t samples, int64_t count, float *copy,
                            const int64_t *places) {
    vfloat square[DLR_LANES];
    DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++, from += i < samples ? apart : 0) square[i] =
        i >= samples         ? (vfloat){0}
        : count == DLR_LANES ? v_load(from)
                             : v_load_some(from, count);
    v_transpose(square);
    DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++) if (i < count) v_store(copy + places[i], square[i]);
}

DLR_INLINE void write_square(const dlr_product *product, int64_t offset, int64_t samples, int64_t count,
                             const float *copy, const int64_t *places) {
    vfloat square[DLR_LANES];
    DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++) square[i] = i < count ? v_load(copy + places[i]) : (vfloat){0};
    v_transpose(square);
    int64_t apart = product->target.image;
    float *to = product->target.data + offset;
    if (count < DLR_LANES || samples < DLR_LANES || product->epilogue > DLR_THEN_RELU) {
        vfloat values[DLR_LANES];
        DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++) values[i] = square[i];
        for (int64_t i = 0; i < samples; i++)
            dlr_finish_vector(values[i], product->epilogue, product->target.data, product->addend, product->gate,
                              offset + i * apart, count);
    } else if (product->epilogue) {
        DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++) v_store(to + i * apart, v_relu(square[i]));
    } else {
        DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++) v_store(to + i * apart, square[i]);
    }
}

/* `length` adjacent values, in which the channels repeat every `period`. */
DLR_INLINE void copy_run(const stretch *s, int64_t offset, int64_t length, float *copy, const int64_t *places,
                         int64_t period, bool write) {
    const float *data = s->operand->data;
    int64_t apart = s->operand->image, samples = s->samples, pixel_size = s->planes->pixel_size;
    int64_t advance = DLR_LANES / period * pixel_size, turn = DLR_LANES % period, phase = 0, at = 0;
    for (int64_t end = offset + length; offset < end; offset += DLR_LANES) {
        int64_t count = dlr_min64(end - offset, DLR_LANES);
        bool full = count == DLR_LANES && samples == DLR_LANES;
        if (write && full)
            write_square(s->product, offset, DLR_LANES, DLR_LANES, copy + at, places + phase);
        else if (write)
            write_square(s->product, offset, samples, count, copy + at, places + phase);
        else if (full)
            read_square(data + offset, apart, DLR_LANES, DLR_LANES, copy + at, places + phase);
        else
            read_square(data + offset, apart, samples, count, copy + at, places + phase);
        phase += turn;
        at += phase >= period ? advance + pixel_size : advance;
        phase -= phase >= period ? period : 0;
    }
}

DLR_INLINE void copy_stretch(const stretch *s, bool write) {
    const dlr_planes *planes = s->planes;
    const int64_t *axis = s->operand->axis;
    int64_t period = s->channel_stride == 1 ? s->channels : 1;
    int64_t places[DLR_CLUSTER_CHANNELS + DLR_LANES];
    for (int64_t i = 0, plane = 0; i < s->channels; plane += planes->plane_size)
        for (int64_t within = 0; within < planes->depth; within++) places[i++] = plane + within * DLR_LANES;
    int64_t first_places[DLR_LANES + 1] = {0}, *repeated = period > 1 ? places : first_places;
    for (int64_t i = period; i < period + DLR_LANES; i++) repeated[i] = repeated[i - period] + planes->pixel_size;

    /* A run takes in a row's pixels, and then all rows, if they follow each other on both sides. */
    int64_t pixels = s->width == 1 || axis[1] == period ? s->width : 1;
    bool all_rows = pixels == s->width && axis[0] == pixels * period && planes->row_size == pixels * planes->pixel_size;
    int64_t rows = all_rows ? s->rows : 1;
    for (int64_t channel = 0; channel < s->channels; channel += period)
        for (int64_t row = 0; row < s->rows; row += rows)
            for (int64_t pixel = 0; pixel < s->width; pixel += pixels)
                copy_run(s, s->offset + channel * s->channel_stride + row * axis[0] + pixel * axis[1],
                         rows * pixels * period,
                         s->copy + places[channel] + row * planes->row_size + pixel * planes->pixel_size, repeated,
                         period, write);
}

static void read_stretch(const stretch *s) { copy_stretch(s, false); }

void dlr_read_source(const dlr_sample_plan *plan, const dlr_piece *piece, float *planes) {
    const dlr_product *product = plan->product;
    const dlr_operand *source = &product->source;
    int64_t first = dlr_max64(piece->source_row, 0);
    int64_t end = dlr_min64(piece->source_row + piece->source_rows, product->axes[0].sources);
    if (first >= end) return;
    read_stretch(&(stretch){
        product, source, piece->sample * source->image + first * source->axis[0] + piece->group * source->group[0],
        piece->samples, end - first, product->axes[1].sources, piece->groups * product->channels, source->channel,
        &plan->source, planes + (first - piece->source_row) * plan->source.row_size});
}

static stretch target_stretch(const dlr_sample_plan *plan, const dlr_piece *piece, float *planes) {
    const dlr_product *product = plan->product;
    const dlr_operand *target = &product->target;
    return (stretch){product,
                     target,
                     piece->sample * target->image + piece->row * target->axis[0] + piece->group * target->group[0],
                     piece->samples,
                     piece->rows,
                     product->axes[1].targets,
                     piece->groups * product->columns,
                     target->column,
                     &plan->target,
                     planes};
}

void dlr_read_target(const dlr_sample_plan *plan, const dlr_piece *piece, float *planes) {
    stretch s = target_stretch(plan, piece, planes);
    read_stretch(&s);
}

void dlr_write_target(const dlr_sample_plan *plan, const dlr_piece *piece, float *planes) {
    stretch s = target_stretch(plan, piece, planes);
    copy_stretch(&s, true);
}
