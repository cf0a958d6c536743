/* The gradients of a convolution whose result was max-pooled. Only one pixel of each window has a gradient, and which
 * one differs between channels, so the vectors run along a row of the filter instead: its taps by the input channels.
 *
 * The weight's gradient adds up, for each output channel, the patches of x under the chosen pixels. The input's
 * gradient adds up, for each window, the filters of all output channels, each shifted to its chosen pixel. */
#include "cpu/stages.h"
#include "epilogue.h"

enum {
    MOST_SUMS = 12,
    MOST_ROWS = 8,
    MOST_VECTORS = 4,
    CACHED_BYTES = 16 << 10, /* of what the tiles read again and again */
    LEAST_ITEMS = 16,
    MOST_BYTES = 4 << 20 /* of a padded image, and of the filters */
};

/* ---- Tiles ---- */

/* sums[row, lane] += values[i] * factors[table[positions[i]] + i * advance + row * pitch + lane], for `count` items. */
typedef struct sweep {
    const float *values, *factors;
    const int32_t *positions, *table;
    float *sums;
    int64_t count, step, advance, pitch, sums_pitch;
} sweep;

DLR_INLINE void tile(const sweep *s, int64_t row, int64_t lane, int rows, int vectors) {
    vfloat sums[MOST_ROWS][MOST_VECTORS];
    const float *factors[MOST_ROWS], *values = s->values;
    const int32_t *positions = s->positions, *table = s->table;
    DLR_UNROLLED for (int r = 0; r < rows; r++) {
        factors[r] = s->factors + (row + r) * s->pitch + lane;
        DLR_OPAQUE(factors[r]);
        DLR_UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (vfloat){0};
    }
    for (int64_t i = 0, start = 0, end = s->count * s->step; i < end; i += s->step, start += s->advance) {
        int64_t at = start + table[positions[i]];
        DLR_OPAQUE(at);
        vfloat value = v_splat(values[i]);
        DLR_UNROLLED for (int r = 0; r < rows; r++) DLR_UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
            v_multiply_add(sums[r][v], value, v_load(factors[r] + at + v * DLR_LANES));
    }
    DLR_UNROLLED for (int r = 0; r < rows; r++) {
        float *to = s->sums + (row + r) * s->sums_pitch + lane;
        DLR_UNROLLED for (int v = 0; v < vectors; v++, to += DLR_LANES) v_store(to, v_load(to) + sums[r][v]);
    }
}

typedef void (*tile_run)(const sweep *s, int64_t row, int64_t lane);

#define DEFINE_TILE(rows, vectors) \
    static void tile_##rows##_##vectors(const sweep *s, int64_t row, int64_t lane) { \
        tile(s, row, lane, rows, vectors); \
    }
#define LIST_TILE(rows, vectors) [vectors][rows] = tile_##rows##_##vectors,
#define UP_TO_3(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors)
#define UP_TO_6(X, vectors) UP_TO_3(X, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define SHAPES(X) UP_TO_6(X, 1) X(7, 1) X(8, 1) UP_TO_6(X, 2) UP_TO_3(X, 3) X(4, 3) UP_TO_3(X, 4)
SHAPES(DEFINE_TILE)
static const tile_run tiles[MOST_VECTORS + 1][MOST_ROWS + 1] = {SHAPES(LIST_TILE)};

/* ---- The problem ---- */

/* Rows of pixels with their channels last, among zeros. Sizes are in floats. */
typedef struct padded {
    int64_t pitch, start, size;
} padded;

typedef struct problem {
    bool for_weight;
    const dlr_view *x, *weight, *values, *positions;
    const int64_t *stride, *y_size, *window;
    int64_t channels, columns, windows;
    int64_t rows, vectors; /* of a patch: the filter, or for the input what a window's filters cover together */
    int64_t tile_rows, tile_vectors;
    padded image, filter; /* the second only for the input */
    int64_t block;        /* the items of a sweep */
    size_t table_bytes;
} problem;

static int64_t tile_count(const problem *p) {
    return dlr_ceil_div(p->rows, p->tile_rows) * dlr_ceil_div(p->vectors, p->tile_vectors);
}

static void choose_tiles(problem *p) {
    problem trial = *p;
    for (int most = MOST_VECTORS; most > 0; most--) {
        trial.tile_vectors = dlr_even_piece(p->vectors, most);
        trial.tile_rows = dlr_even_piece(p->rows, dlr_min64(MOST_SUMS / trial.tile_vectors, MOST_ROWS));
        if (most == MOST_VECTORS || tile_count(&trial) < tile_count(p)) *p = trial;
    }
}

static problem problem_of(const dlr_instr *instr) {
    bool for_weight = instr->kernel == DLR_KERNEL_POOLED_WEIGHT;
    problem p = {.for_weight = for_weight,
                 .x = for_weight ? instr->in[0] : instr->out[0],
                 .weight = for_weight ? instr->out[0] : instr->in[1],
                 .values = instr->in[for_weight],
                 .positions = instr->in[2],
                 .stride = instr->attr + DLR_CONV_STRIDE,
                 .y_size = instr->attr + DLR_POOLED_SIZE,
                 .window = instr->attr + DLR_POOLED_WINDOW};
    p.channels = p.x->shape[1];
    p.columns = p.values->shape[1];
    p.windows = p.values->shape[2] * p.values->shape[3];
    const int64_t *padding = instr->attr + DLR_CONV_PADDING;
    int64_t patch[2], extent[2];
    for (int axis = 0; axis < 2; axis++) {
        patch[axis] = p.weight->shape[2 + axis] + (for_weight ? 0 : p.window[axis] - 1);
        int64_t last = for_weight ? p.y_size[axis] - 1 : (p.values->shape[2 + axis] - 1) * p.window[axis];
        extent[axis] = dlr_max64(last * p.stride[axis] + patch[axis], padding[axis] + p.x->shape[2 + axis]);
    }
    p.rows = patch[0];
    p.vectors = dlr_ceil_div(patch[1] * p.channels, DLR_LANES);
    choose_tiles(&p);
    p.image.pitch = extent[1] * p.channels;
    p.image.start = padding[0] * p.image.pitch + padding[1] * p.channels;
    p.image.size = extent[0] * p.image.pitch + DLR_LANES;
    p.filter.pitch = (p.window[1] - 1) * p.channels + p.vectors * DLR_LANES;
    p.filter.start = (p.window[0] - 1) * p.filter.pitch + (p.window[1] - 1) * p.channels;
    p.filter.size = (p.rows + p.window[0] - 1) * p.filter.pitch;
    int64_t item_bytes = for_weight ? 4 * p.window[0] * p.window[1] * p.channels + 8 * p.columns
                                    : 4 * (p.tile_rows + 1) * (p.tile_vectors * DLR_LANES + p.channels);
    p.block = dlr_even_piece(for_weight ? p.windows : p.columns, dlr_max64(CACHED_BYTES / item_bytes, LEAST_ITEMS));
    p.table_bytes = dlr_padded_bytes(p.y_size[0] * p.y_size[1], sizeof(int32_t));
    return p;
}

static int64_t patch_size(const problem *p) { return p->rows * p->vectors * DLR_LANES; }

static bool has_dense_rows(const dlr_view *view) {
    return (view->shape[1] == 1 || view->stride[1] == 1) && (view->shape[3] == 1 || view->stride[3] == view->shape[1]);
}

static bool is_dense_and_last(const dlr_view *view) {
    return has_dense_rows(view) && (view->shape[2] == 1 || view->stride[2] == view->shape[3] * view->shape[1]);
}

/* Compares rough cycles for each value of the pooled gradient. Every product here has a load of its own, mostly
 * unaligned; the other way must also spread the gradient. */
static bool pays(const problem *p) {
    const int64_t *filter = p->weight->shape;
    double load = p->channels % DLR_LANES == 0 || DLR_LANES == 4 ? 0.65 : 0.8;
    double vectors = (double)(p->rows * p->vectors);
    double own = vectors * (load + 2 / (double)p->block) + 2 * (double)tile_count(p) +
                 (double)p->image.size / DLR_LANES * 3 / (double)(p->windows * p->columns);
    bool winograd = filter[2] == 3 && filter[3] == 3 && p->stride[0] == 1 && p->stride[1] == 1 && p->channels >= 12;
    double terms = (double)(p->window[0] * p->window[1] * filter[1] * filter[2] * filter[3]);
    return own < 0.85 * (terms / DLR_LANES * (winograd ? 0.2 : 0.65) + 3);
}

static bool accepts(const dlr_instr *instr) {
    bool for_weight = instr->kernel == DLR_KERNEL_POOLED_WEIGHT;
    const dlr_view *x = for_weight ? instr->in[0] : instr->out[0], *values = instr->in[for_weight];
    if (x->dtype != DLR_FLOAT32 || instr->attr[DLR_CONV_GROUPS] != 1) return false;
    if (dlr_view_numel(x) == 0 || dlr_view_numel(values) == 0) return false;
    /* Nearly every load would cross a cache line; cpu.c lists a narrower routine next. */
    if (DLR_LANES == 16 && x->shape[1] % DLR_LANES) return false;
    if (!is_dense_and_last(values) || !is_dense_and_last(instr->in[2]) || (!for_weight && !has_dense_rows(x)))
        return false;
    /* Bounded here, so that no size below overflows. */
    enum { MOST_SIDE = 4096 };
    const dlr_view *weight = for_weight ? instr->out[0] : instr->in[1];
    for (int axis = 0; axis < 2; axis++) {
        const int64_t *attr = instr->attr + axis;
        if (attr[DLR_CONV_DILATION] != 1 || attr[DLR_CONV_STRIDE] > (for_weight ? MOST_SIDE : 1)) return false;
        if (attr[DLR_CONV_PADDING] + x->shape[2 + axis] + weight->shape[2 + axis] + attr[DLR_POOLED_WINDOW] > MOST_SIDE)
            return false;
    }
    if (x->shape[1] > MOST_SIDE || values->shape[1] > MOST_SIDE) return false;
    problem p = problem_of(instr);
    return dlr_max64(p.image.size, p.columns * p.filter.size) * (int64_t)sizeof(float) <= MOST_BYTES && pays(&p);
}

/* ---- Stages ---- */

/* Puts item `index` of `view`, a sample or an output channel's filter, among the zeros of `to`. */
static void copy_among_zeros(const dlr_view *view, int64_t index, padded layout, float *to) {
    const int64_t channels = view->shape[1], width = view->shape[3];
    for (int64_t row = 0; row < view->shape[2]; row++) {
        const float *from = (const float *)view->data + index * view->stride[0] + row * view->stride[2];
        float *line = to + layout.start + row * layout.pitch;
        if (has_dense_rows(view))
            memcpy(line, from, (size_t)(width * channels) * sizeof(float));
        else
            for (int64_t c = 0; c < channels; c++)
                for (int64_t j = 0; j < width; j++)
                    line[j * channels + c] = from[c * view->stride[1] + j * view->stride[3]];
    }
}

static bool stage_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    (void)samples;
    problem p = problem_of(whole);
    *needs = (dlr_stage_needs){p.table_bytes, 0, dlr_padded_bytes(p.image.size, sizeof(float)), 1};
    if (p.for_weight)
        needs->sums_bytes = dlr_padded_bytes(p.columns * (patch_size(&p) + 1), sizeof(float));
    else
        needs->shared_bytes += dlr_padded_bytes(p.columns * p.filter.size, sizeof(float));
    return true;
}

/* Makes the table of where each pixel of y finds its factors, and for the input the padded filters after it. */
static void begin(const dlr_instr *whole, void *shared) {
    problem p = problem_of(whole);
    int32_t *table = shared;
    for (int64_t i = 0; i < p.y_size[0]; i++) {
        int64_t row =
            p.for_weight ? i * p.stride[0] * p.image.pitch : p.filter.start - i % p.window[0] * p.filter.pitch;
        for (int64_t j = 0; j < p.y_size[1]; j++)
            *table++ = (int32_t)(row + (p.for_weight ? j * p.stride[1] : -(j % p.window[1])) * p.channels);
    }
    if (p.for_weight) return;
    float *filters = (float *)((char *)shared + p.table_bytes);
    memset(filters, 0, (size_t)(p.columns * p.filter.size) * sizeof(float));
    for (int64_t column = 0; column < p.columns; column++)
        copy_among_zeros(p.weight, column, p.filter, filters + column * p.filter.size);
}

/* Takes each tile through `across` by `down` sweeps, which start one item apart in the values' other dimension. */
static void run_sweeps(const problem *p, sweep first, int64_t down, int64_t down_step, int64_t across,
                       int64_t across_step) {
    int64_t next = p->for_weight ? 1 : p->columns;
    for (int64_t row = 0; row < p->rows; row += p->tile_rows)
        for (int64_t vector = 0; vector < p->vectors; vector += p->tile_vectors) {
            tile_run run =
                tiles[dlr_min64(p->tile_vectors, p->vectors - vector)][dlr_min64(p->tile_rows, p->rows - row)];
            sweep s = first;
            for (int64_t i = 0; i < down; i++)
                for (int64_t j = 0; j < across; j++, s.values += next, s.positions += next) {
                    s.sums = first.sums + i * down_step + j * across_step;
                    run(&s, row, vector * DLR_LANES);
                }
        }
}

static void add_to_weight(const problem *p, int64_t sample, sweep s, const dlr_stage_memory *memory) {
    copy_among_zeros(p->x, sample, p->image, memory->scratch);
    float *bias = (float *)memory->sums + p->columns * patch_size(p);
    DLR_FOR_VECTORS(c, n, p->columns, {
        vfloat sum = v_read(bias + c, n);
        for (int64_t i = 0; i < p->windows; i++) sum += v_read(s.values + i * p->columns + c, n);
        v_write(bias + c, sum, n);
    });
    s.factors = memory->scratch;
    s.pitch = p->image.pitch;
    s.sums = memory->sums;
    s.sums_pitch = p->vectors * DLR_LANES;
    s.step = p->columns;
    for (int64_t left = p->windows; left > 0; left -= s.count) {
        s.count = dlr_min64(p->block, left);
        run_sweeps(p, s, 1, 0, p->columns, patch_size(p));
        s.values += s.count * s.step;
        s.positions += s.count * s.step;
    }
}

static void write_input(const problem *p, int64_t sample, sweep s, const dlr_stage_memory *memory,
                        const dlr_ending *ending) {
    s.factors = (const float *)((const char *)memory->shared + p->table_bytes);
    s.pitch = p->filter.pitch;
    s.advance = p->filter.size;
    s.sums = memory->scratch;
    s.sums_pitch = p->image.pitch;
    s.step = 1;
    for (int64_t left = p->columns; left > 0; left -= s.count) {
        s.count = dlr_min64(p->block, left);
        run_sweeps(p, s, p->values->shape[2], p->window[0] * p->image.pitch, p->values->shape[3],
                   p->window[1] * p->channels);
        s.values += s.count;
        s.positions += s.count;
        s.factors += s.count * s.advance;
    }
    for (int64_t row = 0; row < p->x->shape[2]; row++) {
        const float *from = s.sums + p->image.start + row * p->image.pitch;
        float *to = (float *)p->x->data + sample * p->x->stride[0] + row * p->x->stride[2];
        DLR_FOR_VECTORS(at, n, p->x->shape[3] * p->channels, { v_write_ended(ending, to + at, v_load(from + at), n); });
    }
}

static void run_samples(const dlr_instr *instr, int64_t first, int64_t end, const dlr_stage_memory *memory) {
    problem p = problem_of(instr);
    dlr_ending ending = dlr_ending_of(instr);
    for (int64_t sample = first; sample < end; sample++) {
        if (sample == first || !p.for_weight) memset(memory->scratch, 0, (size_t)p.image.size * sizeof(float));
        sweep s = {.values = (const float *)p.values->data + sample * p.values->stride[0],
                   .positions = (const int32_t *)p.positions->data + sample * p.positions->stride[0],
                   .table = memory->shared};
        if (p.for_weight)
            add_to_weight(&p, sample, s, memory);
        else
            write_input(&p, sample, s, memory, &ending);
    }
}

static void run_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    (void)whole;
    run_samples(part, 0, part->in[0]->shape[0], memory);
}

static void write_weight(const dlr_instr *whole, const void *shared, void *sums) {
    (void)shared;
    problem p = problem_of(whole);
    const int64_t *stride = p.weight->stride;
    const float *from = sums;
    for (int64_t column = 0; column < p.columns; column++)
        for (int64_t i = 0; i < p.rows; i++, from += p.vectors * DLR_LANES) {
            float *to = (float *)p.weight->data + column * stride[0] + i * stride[2];
            for (int64_t j = 0; j < p.weight->shape[3]; j++)
                for (int64_t c = 0; c < p.channels; c++) to[c * stride[1] + j * stride[3]] = from[j * p.channels + c];
        }
    for (int64_t column = 0; whole->out[1] && column < p.columns; column++)
        ((float *)whole->out[1]->data)[column * whole->out[1]->stride[0]] = from[column];
}

/* ---- A whole instruction: the same stages, with a share of the samples for each thread ---- */

typedef struct work {
    const dlr_instr *instr;
    dlr_stage_needs needs;
    int64_t shares;
    const void *shared;
    char *rooms; /* each share's sums, and then its scratch */
} work;

static char *room_of(const work *all, int64_t share) {
    return all->rooms + (size_t)share * (all->needs.sums_bytes + all->needs.scratch_bytes);
}

static size_t workspace(const dlr_instr *instr, int threads) {
    dlr_stage_needs needs;
    stage_needs(instr, 1, &needs);
    size_t shares = (size_t)dlr_min64(threads, instr->in[0]->shape[0]);
    return needs.shared_bytes + shares * (needs.sums_bytes + needs.scratch_bytes);
}

static void run_share(void *argument, int64_t share, int thread) {
    (void)thread;
    const work *all = argument;
    int64_t samples = all->instr->in[0]->shape[0];
    dlr_stage_memory memory = {all->shared, room_of(all, share), room_of(all, share) + all->needs.sums_bytes};
    memset(memory.sums, 0, all->needs.sums_bytes);
    run_samples(all->instr, samples * share / all->shares, samples * (share + 1) / all->shares, &memory);
}

static void run(const dlr_instr *instr, dlr_cpu_job *job) {
    work all = {instr, .shares = dlr_min64(job->threads, instr->in[0]->shape[0]), job->packed};
    stage_needs(instr, 1, &all.needs);
    all.rooms = (char *)job->workspace + all.needs.shared_bytes;
    if (!job->packed) {
        begin(instr, job->workspace);
        all.shared = job->workspace;
    }
    dlr_parallel(job->pool, all.shares, run_share, &all);
    if (!all.needs.sums_bytes) return;
    float *total = (float *)all.rooms;
    for (int64_t share = 1; share < all.shares; share++)
        for (size_t i = 0; i < all.needs.sums_bytes / sizeof(float); i += DLR_LANES)
            v_store(total + i, v_load(total + i) + v_load((const float *)room_of(&all, share) + i));
    write_weight(instr, all.shared, total);
}

static const dlr_stages data_stages = {stage_needs, begin, run_part},
                        weight_stages = {stage_needs, begin, run_part, write_weight};
DLR_ROUTINES(pooled) = {{DLR_KERNEL_POOLED_DATA, run, accepts, workspace, DLR_THEN_ANY, &data_stages},
                        {DLR_KERNEL_POOLED_WEIGHT, run, accepts, workspace, 0, &weight_stages},
                        {0}};
