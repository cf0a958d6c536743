/* Computes the gradient of a samplewise product's weight. A tile multiplies the planes of a few columns with those of a
 * few terms, pixel by pixel, and adds up the lanes at the end. The padding is multiplied, as zeros.
 *
 * The sums are by group, column, channel and tap, followed by the bias's. Slices of the pieces have sums of their own,
 * and are cut by shape alone. */
#include "cpu/vector/samplewise.h"

enum { WANTED_TASKS = 32 };

/* What the tiles of one group and block of columns share. */
typedef struct sweep {
    const float *source, *target;
    float *sums;
    const int64_t *terms; /* their offsets in the source, and then repetitions of the last */
    int64_t term_count, plane_size;
    int64_t rows, row_size, pixel_step, row_step; /* the size is the target's, and the steps are in the source */
} sweep;

DLR_INLINE void tile(const sweep *s, int64_t first, int columns, int width) {
    const float *source[DLR_SAMPLE_WIDTH], *target[DLR_SAMPLE_COLUMNS];
    vfloat sums[DLR_SAMPLE_COLUMNS][DLR_SAMPLE_WIDTH];
    DLR_UNROLLED for (int i = 0; i < width; i++) {
        source[i] = s->source + s->terms[first + i];
        DLR_OPAQUE(source[i]);
    }
    DLR_UNROLLED for (int c = 0; c < columns; c++) {
        target[c] = s->target + c * s->plane_size;
        DLR_OPAQUE(target[c]);
        DLR_UNROLLED for (int i = 0; i < width; i++) sums[c][i] = (vfloat){0};
    }
    for (int64_t row = 0, in_target = 0; row < s->rows; row++) {
        int64_t in_source = row * s->row_step, end = in_target + s->row_size;
        do {
            DLR_OPAQUE(in_source);
            DLR_OPAQUE(in_target);
            dlr_sample_step(sums, (dlr_factors){target, in_target, columns, false},
                            (dlr_factors){source, in_source, width, false});
            in_source += s->pixel_step;
            in_target += DLR_LANES;
        } while (in_target < end);
    }
    float totals[DLR_SAMPLE_COLUMNS * DLR_SAMPLE_WIDTH];
    vfloat four[4] = {{0}};
    DLR_UNROLLED for (int c = 0; c < columns; c++) DLR_UNROLLED for (int i = 0; i < width; i++) {
        int k = c * width + i;
        four[k % 4] = sums[c][i];
        if (k % 4 == 3 || k == columns * width - 1) v_four_sums(totals + k - k % 4, four[0], four[1], four[2], four[3]);
    }
    DLR_UNROLLED for (int i = 0; i < width; i++) {
        if (first + i >= s->term_count) break;
        DLR_UNROLLED for (int c = 0; c < columns; c++) s->sums[c * s->term_count + first + i] += totals[c * width + i];
    }
}

#define DEFINE_SWEEP(columns, wide, narrow) \
    static void sweep_##columns(const sweep *s) { \
        int64_t first = 0; \
        for (; s->term_count - first > (narrow); first += (wide)) tile(s, first, columns, wide); \
        if (first < s->term_count) tile(s, first, columns, narrow); \
    }
#define LIST_SWEEP(columns, wide, narrow) [columns] = sweep_##columns,
DLR_SAMPLE_SHAPES(DEFINE_SWEEP)
static void (*const sweeps[])(const sweep *) = {DLR_SAMPLE_SHAPES(LIST_SWEEP)};

typedef struct gradient_plan {
    dlr_sample_plan cut;
    int64_t terms, columns, slices; /* `columns` counts those of all groups */
    size_t sums_bytes, thread_bytes;
    char *sums, *memory;
} gradient_plan;

static gradient_plan plan_gradient(const dlr_product *product) {
    gradient_plan plan = {dlr_plan_samples(product, true), dlr_tap_count(product) * product->channels,
                          dlr_group_count(product) * product->columns};
    plan.slices = dlr_min64(plan.cut.lane_blocks * plan.cut.stretches, dlr_ceil_div(WANTED_TASKS, plan.cut.clusters));
    plan.sums_bytes = dlr_padded_bytes(plan.columns * (plan.terms + 1), sizeof(float));
    plan.thread_bytes = plan.cut.source.bytes + plan.cut.target.bytes +
                        dlr_padded_bytes(plan.terms + DLR_SAMPLE_WIDTH, sizeof(int64_t));
    return plan;
}

static void clear_vectors(float *from, const float *end) {
    for (; from < end; from += DLR_LANES) {
        DLR_OPAQUE(from); /* a call to memset would cost more */
        v_store(from, (vfloat){0});
    }
}

static void read_padded_source(const dlr_sample_plan *cut, const dlr_piece *piece, float *planes) {
    const dlr_axis *down = &cut->product->axes[0], *across = &cut->product->axes[1];
    int64_t row_size = cut->source.row_size, left = across->padding * DLR_LANES, inside = across->sources * DLR_LANES;
    int64_t first = dlr_max64(-piece->source_row, 0),
            end = dlr_min64(piece->source_rows, down->sources - piece->source_row);
    for (int64_t channel = 0; channel < piece->groups * cut->product->channels; channel++) {
        float *plane = planes + channel * cut->source.plane_size, *from = plane;
        for (int64_t row = first; row < end; row++) {
            clear_vectors(from, plane + row * row_size + left);
            from = plane + row * row_size + left + inside;
        }
        clear_vectors(from, plane + piece->source_rows * row_size);
    }
    dlr_read_source(cut, piece, planes + left);
}

static void list_terms(const dlr_sample_plan *cut, int64_t *list) {
    const dlr_axis *down = &cut->product->axes[0], *across = &cut->product->axes[1];
    for (int64_t channel = 0; channel < cut->product->channels; channel++)
        for (int64_t i = 0; i < down->taps; i++)
            for (int64_t j = 0; j < across->taps; j++)
                *list++ = channel * cut->source.plane_size + i * down->dilation * cut->source.row_size +
                          j * across->dilation * DLR_LANES;
    for (int i = 0; i < DLR_SAMPLE_WIDTH; i++) list[i] = list[-1];
}

static float sum_of(const float *plane, int64_t size) {
    vfloat sums[4] = {{0}};
    const float *end = plane + size;
    for (; end - plane >= 4 * DLR_LANES; plane += 4 * DLR_LANES) {
        DLR_UNROLLED for (int i = 0; i < 4; i++) sums[i] += v_load(plane + i * DLR_LANES);
    }
    for (; plane < end; plane += DLR_LANES) sums[0] += v_load(plane);
    return v_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* `memory` has the two copies and then the list of terms. */
static void add_piece(const gradient_plan *plan, int64_t number, float *sums, char *memory) {
    const dlr_sample_plan *cut = &plan->cut;
    const dlr_product *product = cut->product;
    dlr_piece piece = dlr_piece_at(cut, number);
    float *source = (float *)memory, *target = (float *)(memory + cut->source.bytes);
    read_padded_source(cut, &piece, source);
    dlr_read_target(cut, &piece, target);
    sweep s = {.terms = (int64_t *)(memory + cut->source.bytes + cut->target.bytes),
               .term_count = plan->terms,
               .plane_size = cut->target.plane_size,
               .rows = piece.rows,
               .row_size = cut->target.row_size,
               .pixel_step = product->axes[1].stride * DLR_LANES,
               .row_step = product->axes[0].stride * cut->source.row_size};
    if (product->axes[1].targets == 1) { /* the inner loop runs down the one column */
        s.row_size *= s.rows;
        s.pixel_step = s.row_step;
        s.rows = 1;
    }
    for (int64_t group = 0; group < piece.groups; group++) {
        s.source = source + group * product->channels * cut->source.plane_size;
        for (int64_t column = 0, columns; column < product->columns; column += columns) {
            columns = dlr_next_columns(product->columns - column);
            int64_t among_all = (piece.group + group) * product->columns + column;
            s.target = target + (group * product->columns + column) * s.plane_size;
            s.sums = sums + among_all * plan->terms;
            sweeps[columns](&s);
            for (int64_t c = 0; product->bias.data && c < columns; c++)
                sums[plan->columns * plan->terms + among_all + c] +=
                    sum_of(s.target + c * s.plane_size, s.rows * s.row_size);
        }
    }
}

static void write_sums(const dlr_product *product, void *memory) {
    const dlr_operand *weight = &product->weight;
    const float *sums = memory;
    int64_t columns = dlr_group_count(product) * product->columns;
    for (int64_t column = 0; column < columns; column++)
        for (int64_t channel = 0; channel < product->channels; channel++)
            for (int64_t i = 0; i < product->axes[0].taps; i++) {
                float *to = weight->data + column * weight->column + channel * weight->channel + i * weight->axis[0];
                for (int64_t j = 0; j < product->axes[1].taps; j++) to[j * weight->axis[1]] = *sums++;
            }
    for (int64_t column = 0; product->bias.data && column < columns; column++)
        product->bias.data[column * product->bias.column] = sums[column];
}

static void start_memory(const gradient_plan *plan, char *memory) {
    list_terms(&plan->cut, (int64_t *)(memory + plan->cut.source.bytes + plan->cut.target.bytes));
}

/* A task is a slice of one cluster. */
static void sum_slice(void *argument, int64_t task, int thread) {
    const gradient_plan *plan = argument;
    int64_t clusters = plan->cut.clusters, slice = task / clusters, count = plan->cut.lane_blocks * plan->cut.stretches;
    char *memory = plan->memory + (size_t)thread * plan->thread_bytes;
    start_memory(plan, memory);
    for (int64_t i = count * slice / plan->slices; i < count * (slice + 1) / plan->slices; i++)
        add_piece(plan, i * clusters + task % clusters, (float *)(plan->sums + (size_t)slice * plan->sums_bytes),
                  memory);
}

static size_t workspace(const dlr_product *product, int threads) {
    gradient_plan plan = plan_gradient(product);
    return (size_t)plan.slices * plan.sums_bytes + (size_t)threads * plan.thread_bytes;
}

static void run(const dlr_product *product, dlr_cpu_job *job) {
    gradient_plan plan = plan_gradient(product);
    plan.sums = memset(job->workspace, 0, (size_t)plan.slices * plan.sums_bytes);
    plan.memory = plan.sums + (size_t)plan.slices * plan.sums_bytes;
    dlr_share_work(job, dlr_product_work(product), plan.slices * plan.cut.clusters, sum_slice, &plan);
    float *total = (float *)plan.sums;
    for (int64_t slice = 1, size = (int64_t)(plan.sums_bytes / sizeof(float)); slice < plan.slices; slice++)
        for (int64_t i = 0; i < size; i += DLR_LANES)
            v_store(total + i, v_load(total + i) + v_load(total + slice * size + i));
    write_sums(product, total);
}

static bool stage_needs(const dlr_product *whole, int64_t images, dlr_stage_needs *needs) {
    (void)images;
    gradient_plan plan = plan_gradient(whole);
    *needs = (dlr_stage_needs){0, plan.sums_bytes, plan.thread_bytes, DLR_LANES};
    return true;
}

static void run_part(const dlr_product *part, const dlr_stage_memory *memory) {
    gradient_plan plan = plan_gradient(part);
    start_memory(&plan, memory->scratch);
    for (int64_t number = 0; number < dlr_piece_count(&plan.cut); number++)
        add_piece(&plan, number, memory->sums, memory->scratch);
}

const dlr_method dlr_samplewise_gradient = {workspace, run, stage_needs, NULL, run_part, write_sums};
