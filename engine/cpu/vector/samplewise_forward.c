/* Computes a samplewise product's target. A tile broadcasts weights, and multiplies them with the vectors of a few of
 * a region's pixels. Each sample's sums have one order, however the work is cut. */
#include "cpu/vector/samplewise.h"

/* What the tiles of one region, group and block of columns share. Offsets in `runs` are in the source's plane and, as a
 * number of terms, in the weights. */
typedef struct sweep {
    const float *source, *weights;
    float *target;
    const dlr_offsets *pixels, *runs;
    int64_t pixel_count, run_count, run_size;
    float bias[DLR_SAMPLE_COLUMNS];
} sweep;

DLR_INLINE void tile(const sweep *s, const dlr_offsets *pixel, int columns, int width) {
    const float *source[DLR_SAMPLE_WIDTH];
    vfloat sums[DLR_SAMPLE_COLUMNS][DLR_SAMPLE_WIDTH];
    DLR_UNROLLED for (int i = 0; i < width; i++) {
        source[i] = s->source + pixel[i].source;
        DLR_OPAQUE(source[i]);
        DLR_UNROLLED for (int c = 0; c < columns; c++) sums[c][i] = v_splat(s->bias[c]);
    }
    for (const dlr_offsets *run = s->runs, *last = run + s->run_count; run < last; run++) {
        const float *weights = s->weights + run->other * columns;
        int64_t at = run->source, end = at + s->run_size;
        do {
            DLR_OPAQUE(at);
            const float *each[DLR_SAMPLE_COLUMNS];
            DLR_UNROLLED for (int c = 0; c < columns; c++) each[c] = weights + c;
            dlr_sample_step(sums, (dlr_factors){each, 0, columns, true}, (dlr_factors){source, at, width, false});
            weights += columns;
            at += DLR_LANES;
        } while (at < end);
    }
    float *target = s->target;
    DLR_UNROLLED for (int i = 0; i < width; i++) {
        float *to = target + pixel[i].other;
        DLR_UNROLLED for (int c = 0; c < columns; c++) v_store(to + c * DLR_LANES, sums[c][i]);
    }
}

/* The list of pixels ends with repetitions of the last. */
#define DEFINE_SWEEP(columns, wide, narrow) \
    static void sweep_##columns(const sweep *s) { \
        int64_t first = 0; \
        for (; s->pixel_count - first > (narrow); first += (wide)) tile(s, s->pixels + first, columns, wide); \
        if (first < s->pixel_count) tile(s, s->pixels + first, columns, narrow); \
    }
#define LIST_SWEEP(columns, wide, narrow) [columns] = sweep_##columns,
DLR_SAMPLE_SHAPES(DEFINE_SWEEP)
static void (*const sweeps[])(const sweep *) = {DLR_SAMPLE_SHAPES(LIST_SWEEP)};

/* Taps are packed in the order of rising source. */
static int64_t packed_tap(const dlr_axis *axis, int64_t tap) { return axis->transposed ? axis->taps - 1 - tap : tap; }

static size_t weight_bytes(const dlr_product *product) {
    return dlr_padded_bytes(dlr_group_count(product) * dlr_tap_count(product) * product->channels * product->columns,
                            sizeof(float));
}

/* By group, block of columns, tap, channel and column. */
static void pack_weight(const dlr_product *product, void *memory) {
    const dlr_operand *weight = &product->weight;
    const dlr_axis *down = &product->axes[0], *across = &product->axes[1];
    float *to = memory;
    for (int64_t group = 0; group < dlr_group_count(product); group++)
        for (int64_t column = 0, columns; column < product->columns; column += columns) {
            columns = dlr_next_columns(product->columns - column);
            for (int64_t i = 0; i < down->taps; i++)
                for (int64_t j = 0; j < across->taps; j++, to += product->channels * columns) {
                    const float *from = weight->data + group * weight->group[0] + column * weight->column +
                                        packed_tap(down, i) * weight->axis[0] + packed_tap(across, j) * weight->axis[1];
                    for (int64_t c = 0; c < columns; c++)
                        for (int64_t k = 0; k < product->channels; k++)
                            to[k * columns + c] = from[k * weight->channel + c * weight->column];
                }
        }
}

typedef struct forward_plan {
    dlr_sample_plan cut;
    size_t pixels_at, runs_at, spans_at, thread_bytes; /* in a thread's memory, after the two copies */
    const float *weights;
    char *memory;
} forward_plan;

static forward_plan plan_forward(const dlr_product *product) {
    forward_plan plan = {dlr_plan_samples(product, false)};
    int64_t width = product->axes[1].targets;
    plan.pixels_at = plan.cut.source.bytes + plan.cut.target.bytes;
    plan.runs_at = plan.pixels_at + dlr_padded_bytes(plan.cut.rows * width + DLR_SAMPLE_WIDTH, sizeof(dlr_offsets));
    plan.spans_at = plan.runs_at + dlr_padded_bytes(dlr_tap_count(product), sizeof(dlr_offsets));
    plan.thread_bytes = plan.spans_at + dlr_padded_bytes(width, sizeof(dlr_span));
    return plan;
}

static int64_t list_pixels(const dlr_sample_plan *cut, const dlr_span *down, const dlr_span *across,
                           dlr_offsets *list) {
    dlr_offsets step = {across->per_target * cut->source.pixel_size, across->targets.step * cut->target.pixel_size};
    int64_t count = 0;
    for (int64_t i = 0; i < down->targets.count; i++) {
        dlr_offsets at = {(down->source + i * down->per_target) * cut->source.row_size +
                              across->source * cut->source.pixel_size,
                          (down->targets.first + i * down->targets.step) * cut->target.row_size +
                              across->targets.first * cut->target.pixel_size};
        for (int64_t j = across->targets.count; j > 0; j--, at.source += step.source, at.other += step.other)
            list[count++] = at;
    }
    for (int i = 0; i < DLR_SAMPLE_WIDTH; i++) list[count + i] = list[count - 1];
    return count;
}

/* A run is a tap's channels, or those of a row of taps if they are adjacent. */
static void list_runs(const dlr_sample_plan *cut, const dlr_span *down, const dlr_span *across, dlr_offsets *list,
                      sweep *s) {
    const dlr_product *product = cut->product;
    bool adjacent = across->per_tap == 1 && (across->taps.step == 1 || across->taps.step == -1);
    int64_t taps = adjacent ? across->taps.count : 1;
    s->run_size = taps * cut->source.pixel_size;
    s->run_count = 0;
    for (int64_t i = 0; i < down->taps.count; i++)
        for (int64_t j = 0; j < across->taps.count; j += taps) {
            int64_t tap =
                packed_tap(&product->axes[0], down->taps.first + i * down->taps.step) * product->axes[1].taps +
                packed_tap(&product->axes[1], across->taps.first + j * across->taps.step);
            list[s->run_count++] =
                (dlr_offsets){i * down->per_tap * cut->source.row_size + j * across->per_tap * cut->source.pixel_size,
                              tap * product->channels};
        }
}

static void multiply_region(const forward_plan *plan, const dlr_piece *piece, char *memory, sweep *s) {
    const dlr_product *product = plan->cut.product;
    const dlr_operand *bias = &product->bias;
    int64_t terms = dlr_tap_count(product) * product->channels;
    for (int64_t group = 0; group < piece->groups; group++) {
        s->source = (float *)memory + group * plan->cut.source.plane_size;
        for (int64_t column = 0, columns; column < product->columns; column += columns) {
            columns = dlr_next_columns(product->columns - column);
            int64_t among_all = (piece->group + group) * product->columns + column;
            s->weights = plan->weights + among_all * terms;
            s->target =
                (float *)(memory + plan->cut.source.bytes) + group * plan->cut.target.plane_size + column * DLR_LANES;
            for (int64_t c = 0; bias->data && c < columns; c++) s->bias[c] = bias->data[(among_all + c) * bias->column];
            sweeps[columns](s);
        }
    }
}

/* The first axis, with the piece's first rows as 0. */
static dlr_axis piece_axis(dlr_axis axis, const dlr_piece *piece) {
    int64_t first = dlr_max64(piece->source_row, 0);
    axis.padding += axis.transposed ? piece->row - first * axis.stride : first - piece->row * axis.stride;
    axis.sources -= first;
    axis.targets = piece->rows;
    return axis;
}

static void run_piece(void *argument, int64_t number, int thread) {
    const forward_plan *plan = argument;
    const dlr_sample_plan *cut = &plan->cut;
    char *memory = plan->memory + (size_t)thread * plan->thread_bytes;
    dlr_offsets *pixels = (dlr_offsets *)(memory + plan->pixels_at), *runs = (dlr_offsets *)(memory + plan->runs_at);
    dlr_span *spans = (dlr_span *)(memory + plan->spans_at), *end = spans;
    for (dlr_span span = {0}; dlr_next_span(&cut->product->axes[1], &span);) *end++ = span;

    dlr_piece piece = dlr_piece_at(cut, number);
    dlr_axis axis = piece_axis(cut->product->axes[0], &piece);
    if (piece.source_row < 0) {
        piece.source_rows += piece.source_row;
        piece.source_row = 0;
    }
    dlr_read_source(cut, &piece, (float *)memory);
    sweep s = {.pixels = pixels, .runs = runs};
    for (dlr_span down = {0}; dlr_next_span(&axis, &down);)
        for (const dlr_span *across = spans; across < end; across++) {
            s.pixel_count = list_pixels(cut, &down, across, pixels);
            list_runs(cut, &down, across, runs, &s);
            multiply_region(plan, &piece, memory, &s);
        }
    dlr_write_target(cut, &piece, (float *)(memory + cut->source.bytes));
}

static size_t workspace(const dlr_product *product, int threads) {
    return weight_bytes(product) + plan_forward(product).thread_bytes * (size_t)threads;
}

static void run(const dlr_product *product, dlr_cpu_job *job) {
    forward_plan plan = plan_forward(product);
    if (!job->packed) pack_weight(product, job->workspace);
    plan.weights = job->packed ? job->packed : job->workspace;
    plan.memory = (char *)job->workspace + weight_bytes(product);
    dlr_share_work(job, dlr_product_work(product), dlr_piece_count(&plan.cut), run_piece, &plan);
}

static bool stage_needs(const dlr_product *whole, int64_t images, dlr_stage_needs *needs) {
    (void)images;
    *needs = (dlr_stage_needs){weight_bytes(whole), 0, plan_forward(whole).thread_bytes, DLR_LANES};
    return true;
}

static void run_part(const dlr_product *part, const dlr_stage_memory *memory) {
    forward_plan plan = plan_forward(part);
    plan.weights = memory->shared;
    plan.memory = memory->scratch;
    for (int64_t number = 0; number < dlr_piece_count(&plan.cut); number++) run_piece(&plan, number, 0);
}

const dlr_method dlr_samplewise_forward = {workspace, run, stage_needs, pack_weight, run_part};
