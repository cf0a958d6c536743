/* The normalisation kernels for float32. Each is one pass over memory.
 *
 * Whatever the norm and the memory order, the input is seen as [sheets, rows, columns] with adjacent columns, and is
 * cut into tiles by its shape alone. A small operand either has adjacent columns too, or one value for each row.
 * Reductions leave float32 sums for each tile, which are added up in order in float64.
 *
 * With channels last the small operands are the same for all rows. Short rows are then folded: several count as one, of
 * whole vectors, and the small operands are repeated to match. */
#include "epilogue.h"

enum { SHEETS, ROWS, COLUMNS, AXES };
enum { OUT = DLR_MAX_INPUTS, OPERANDS = OUT + 2 }; /* operands are the inputs, then the outputs */
enum { TILE_WIDTH = 1024, TILE_AREA = 16384, LEAST_HEIGHT = 32, MOST_HEIGHT = 256, ROW_GROUP = 8 };
enum { BLOCK = 4, MOST_FOLDED = 512, LEAST_FOLDED_MAP = 128, GROUP_AREA = 2048 };

typedef struct grid {
    const dlr_instr *instr;
    int64_t size[AXES], stride[OPERANDS][AXES];
    int64_t height, width, tiles_down, tiles_across, tiles;
    bool steady;     /* the small operands are the same for all rows */
    int64_t fold;    /* the rows that count as one */
    bool per_column; /* a reduction gives a value for each column of a tile, or else for each row */
    int64_t slots;   /* room for those values */
    float *partials; /* [tiles, PARTS, slots] */
} grid;

/* What a tile leaves for each value. MOMENTS sums the powers of x - pivot, with a pivot near the mean, so that no
 * digits are lost when the mean is large. */
enum { FIRST, SECOND, PIVOT, PARTS };

static const dlr_view *operand_view(const dlr_instr *instr, int k) {
    return k < OUT ? instr->in[k] : instr->out[k - OUT];
}

static int64_t step_of(const dlr_view *view, int d) { return view && view->shape[d] > 1 ? view->stride[d] : 0; }

/* Orders the dimensions as in memory and merges neighbours. False if more than three remain. */
static bool find_axes(grid *g) {
    const dlr_view *x = g->instr->in[0];
    int order[DLR_MAX_DIMS], count = 0, axis = AXES;
    for (int d = 0; d < x->ndim; d++) {
        if (x->shape[d] == 1) continue;
        int i = count++;
        for (; i > 0 && x->stride[order[i - 1]] > x->stride[d]; i--) order[i] = order[i - 1];
        order[i] = d;
    }
    for (int i = 0; i < count; i++) {
        bool merges = axis < AXES;
        for (int k = 0; merges && k < OPERANDS; k++)
            merges = step_of(operand_view(g->instr, k), order[i]) == g->stride[k][axis] * g->size[axis];
        if (!merges) {
            if (--axis < 0) return false;
            for (int k = 0; k < OPERANDS; k++) g->stride[k][axis] = step_of(operand_view(g->instr, k), order[i]);
        }
        g->size[axis] *= x->shape[order[i]];
    }
    return true;
}

static bool is_large(const dlr_instr *instr, int k) {
    bool reduces = instr->kernel == DLR_KERNEL_MOMENTS || instr->kernel == DLR_KERNEL_NORMALIZE_SUMS;
    bool has_gradient = instr->kernel == DLR_KERNEL_NORMALIZE_SUMS || instr->kernel == DLR_KERNEL_NORMALIZE_GRAD;
    return k == 0 || (k == 3 && has_gradient) || (k == OUT && !reduces);
}

static bool make_grid(const dlr_instr *instr, grid *g) {
    *g = (grid){.instr = instr, .size = {1, 1, 1}, .steady = true};
    if (dlr_view_numel(instr->in[0]) == 0 || !find_axes(g)) return false;
    bool dense = true;
    for (int k = 0; k < OPERANDS; k++) {
        const dlr_view *view = operand_view(instr, k);
        if (view && (view->dtype != DLR_FLOAT32 || g->stride[k][COLUMNS] > 1)) return false;
        if (is_large(instr, k) && g->stride[k][COLUMNS] != 1) return false;
        if (is_large(instr, k))
            dense &= g->stride[k][ROWS] == g->size[COLUMNS];
        else
            g->steady &= g->stride[k][ROWS] == 0;
    }
    g->per_column = g->stride[OUT][COLUMNS] == 1;
    g->steady &= g->per_column;
    g->width = dlr_min64(g->size[COLUMNS], TILE_WIDTH);
    g->fold = dlr_max64(BLOCK * DLR_LANES >> __builtin_ctzll((uint64_t)g->width), 1);
    if (!dense || g->fold * g->width > MOST_FOLDED || g->fold > g->size[ROWS]) g->fold = 1;
    int64_t height = dlr_max64(TILE_AREA / g->width / LEAST_HEIGHT, 1) * LEAST_HEIGHT;
    g->height = dlr_min64(g->size[ROWS], g->steady ? height : dlr_min64(height, MOST_HEIGHT));
    g->tiles_down = dlr_ceil_div(g->size[ROWS], g->height);
    g->tiles_across = dlr_ceil_div(g->size[COLUMNS], g->width);
    g->tiles = g->size[SHEETS] * g->tiles_down * g->tiles_across;
    g->slots = dlr_ceil_div(g->per_column ? g->width : g->height, DLR_LANES) * DLR_LANES;
    return true;
}

/* An operand's part of a tile. */
typedef struct patch {
    float *data;
    int64_t down;
    bool varies; /* along a row */
} patch;

typedef struct tile {
    int64_t start[AXES], height, width;
} tile;

static tile tile_at(const grid *g, int64_t number) {
    int64_t band = number / g->tiles_across, column = number % g->tiles_across * g->width;
    int64_t row = band % g->tiles_down * g->height;
    return (tile){{band / g->tiles_down, row, column},
                  dlr_min64(g->height, g->size[ROWS] - row),
                  dlr_min64(g->width, g->size[COLUMNS] - column)};
}

static int64_t offset_of(const grid *g, const tile *t, int k) {
    int64_t offset = 0;
    for (int axis = 0; axis < AXES; axis++) offset += t->start[axis] * g->stride[k][axis];
    return offset;
}

/* An absent operand reads as `*absent`. */
DLR_INLINE patch patch_of(const grid *g, const tile *t, int k, float *absent) {
    const dlr_view *view = operand_view(g->instr, k);
    if (!view) return (patch){absent, 0, false};
    return (patch){(float *)view->data + offset_of(g, t, k), g->stride[k][ROWS], g->stride[k][COLUMNS] == 1};
}

DLR_INLINE float *cell(patch p, int64_t row, int64_t column) { return p.data + row * p.down + column; }

DLR_INLINE vfloat small(patch p, int64_t row, int64_t column, int64_t lanes) {
    return p.varies ? v_read(cell(p, row, column), lanes) : v_splat(*cell(p, row, 0));
}

/* ---- Element-wise kernels ---- */

static bool accepts_elementwise(const dlr_instr *instr) {
    grid g;
    return make_grid(instr, &g);
}

/* Both kernels are out = (x - centre) * slope + shift, and the gradient adds dy * scale. */
typedef struct line {
    vfloat centre, slope, shift, scale;
} line;

typedef struct operands {
    patch in[6], out;
    float share;
    dlr_ending ending;
} operands;

DLR_INLINE line line_at(const operands *o, bool gradient, int64_t r, int64_t c, int64_t n) {
    vfloat centre = small(o->in[1], r, c, n), scale = small(o->in[2], r, c, n), shift = small(o->in[4], r, c, n);
    if (gradient) return (line){centre, -o->share * small(o->in[5], r, c, n), -o->share * shift, scale};
    return (line){centre, scale * small(o->in[3], r, c, n), shift, scale};
}

DLR_INLINE void follow(const operands *o, bool gradient, line l, int64_t r, int64_t c, int64_t n) {
    vfloat value = (v_read(cell(o->in[0], r, c), n) - l.centre) * l.slope + l.shift;
    if (gradient) value += v_read(cell(o->in[3], r, c), n) * l.scale;
    v_write_ended(&o->ending, cell(o->out, r, c), value, n);
}

/* Works the lines out once, and then goes through memory in order. */
DLR_INLINE void map_steady(const operands *o, bool gradient, const tile *t, int64_t fold) {
    _Alignas(64) float table[4][TILE_WIDTH + DLR_LANES];
    bool dense = o->in[0].down == t->width && o->out.down == t->width && (!gradient || o->in[3].down == t->width);
    while (dense && fold * t->width < LEAST_FOLDED_MAP && fold * ROW_GROUP < t->height) fold *= 2;
    for (int64_t start = 0; start < fold * t->width; start += t->width)
        for (int64_t c = 0; c < t->width; c += DLR_LANES) {
            line l = line_at(o, gradient, 0, c, dlr_min64(t->width - c, DLR_LANES));
            const vfloat parts[] = {l.centre, l.slope, l.shift, l.scale};
            DLR_UNROLLED for (int k = 0; k < 4; k++) v_store(table[k] + start + c, parts[k]);
        }
    for (int64_t r = 0; r < t->height; r += fold)
        DLR_FOR_VECTORS(c, n, dlr_min64(fold, t->height - r) * t->width, {
            line l = {v_load(table[0] + c), v_load(table[1] + c), v_load(table[2] + c), v_load(table[3] + c)};
            follow(o, gradient, l, r, c, n);
        });
}

/* Goes in the direction in which the small operands stay the same, so that they are read seldom. */
DLR_INLINE void map_tile(const grid *g, int64_t number, bool gradient) {
    const tile t = tile_at(g, number);
    float one = 1, zero = 0;
    operands o = {.out = patch_of(g, &t, OUT, &zero),
                  .share = (float)g->instr->numbers.num[0],
                  .ending = dlr_ending_of(g->instr)};
    if (gradient)
        o.ending.relu = false;
    else
        o.ending.gate = NULL;
    bool by_column = false;
    DLR_UNROLLED for (int k = 0; k < 6; k++) {
        o.in[k] = patch_of(g, &t, k, k == 3 ? &one : &zero);
        by_column |= o.in[k].varies && k != 0 && !(k == 3 && gradient);
    }
    if (!by_column) {
        for (int64_t r = 0; r < t.height; r++) {
            line l = line_at(&o, gradient, r, 0, 1);
            DLR_FOR_VECTORS(c, n, t.width, { follow(&o, gradient, l, r, c, n); });
        }
    } else if (g->steady) {
        map_steady(&o, gradient, &t, g->fold);
    } else {
        for (int64_t r = 0; r < t.height; r++)
            DLR_FOR_VECTORS(c, n, t.width, { follow(&o, gradient, line_at(&o, gradient, r, c, n), r, c, n); });
    }
}

static void normalize_tile(void *argument, int64_t number, int thread) {
    (void)thread;
    map_tile(argument, number, false);
}

static void normalize_grad_tile(void *argument, int64_t number, int thread) {
    (void)thread;
    map_tile(argument, number, true);
}

static void run_elementwise(const dlr_instr *instr, dlr_cpu_job *job) {
    grid g;
    make_grid(instr, &g);
    dlr_parallel(job->pool, g.tiles, instr->kernel == DLR_KERNEL_NORMALIZE ? normalize_tile : normalize_grad_tile, &g);
}

/* ---- Reductions ---- */

static bool accepts_reduction(const dlr_instr *instr) {
    grid g;
    if (!make_grid(instr, &g) || (g.per_column && g.stride[OUT][ROWS] != 0)) return false;
    return dlr_floats_fill_block(instr->out[0], instr->out[1]) && dlr_floats_fill_block(instr->out[1], instr->out[0]);
}

/* The running sums of each output element. */
typedef struct totals {
    double *restrict first, *restrict second, *restrict pivot, *restrict count;
} totals;

static size_t reduction_bytes(const dlr_instr *instr, int threads) {
    (void)threads;
    grid g;
    make_grid(instr, &g);
    return (size_t)(g.tiles * PARTS * g.slots) * sizeof(float) +
           (size_t)dlr_view_numel(instr->out[0]) * 4 * sizeof(double);
}

/* The operands of a reduction. Those of MOMENTS are only `x`. */
typedef struct terms {
    patch x, mean, rstd, dy;
} terms;

/* Adds one vector's terms to `sums`. With `trim`, lanes past the end add nothing. */
DLR_INLINE void add_terms(const terms *in, bool moments, vfloat pivot, int64_t r, int64_t c, int64_t n, bool trim,
                          vfloat *sums) {
    vfloat x = v_read(cell(in->x, r, c), n);
    vfloat centred = moments ? x - pivot : (x - small(in->mean, r, c, n)) * small(in->rstd, r, c, n);
    if (trim) centred = v_fill_rest(centred, n, v_splat(0));
    vfloat factor = moments ? centred : v_read(cell(in->dy, r, c), n);
    sums[FIRST] += factor;
    sums[SECOND] += factor * centred;
}

/* For layer norm's weight. A few rows at a time, so that the sums stay in registers while memory is still read almost
 * in order. */
static void reduce_columns(const terms *in, const tile *t, float *parts, int64_t slots) {
    memset(parts, 0, (size_t)(PARTS * slots) * sizeof(float));
    for (int64_t top = 0; top < t->height; top += ROW_GROUP) {
        int64_t bottom = dlr_min64(top + ROW_GROUP, t->height);
        DLR_FOR_VECTORS(c, n, t->width, {
            vfloat sums[2] = {{0}, {0}};
            for (int64_t r = top; r < bottom; r++) add_terms(in, false, v_splat(0), r, c, n, false, sums);
            for (int k = FIRST; k <= SECOND; k++)
                v_store(parts + k * slots + c, v_load(parts + k * slots + c) + sums[k]);
        });
    }
}

/* The sums of a folded row. For NORMALIZE_SUMS the pivot is the mean. */
typedef struct folded {
    _Alignas(64) float part[PARTS][TILE_WIDTH + DLR_LANES];
} folded;

/* Adds up `count` vectors from column `c` on, of `n` lanes each, in every `fold`-th row from `top` to `bottom`. */
DLR_INLINE void add_block(const terms *in, bool moments, folded *f, int64_t top, int64_t bottom, int64_t fold,
                          int64_t c, int count, int64_t n) {
    vfloat pivot[BLOCK], sums[2][BLOCK] = {{{0}}};
    DLR_UNROLLED for (int i = 0; i < count; i++) pivot[i] = v_read(f->part[PIVOT] + c + i * DLR_LANES, n);
    for (int64_t r = top; r < bottom; r += fold) {
        DLR_UNROLLED for (int i = 0; i < count; i++) {
            vfloat centred = v_read(cell(in->x, r, c + i * DLR_LANES), n) - pivot[i];
            vfloat factor = moments ? centred : v_read(cell(in->dy, r, c + i * DLR_LANES), n);
            sums[FIRST][i] += factor;
            sums[SECOND][i] += factor * centred;
        }
    }
    DLR_UNROLLED for (int i = 0; i < 2 * count; i++) {
        float *sum = f->part[i % 2] + c + i / 2 * DLR_LANES;
        v_store(sum, v_load(sum) + sums[i % 2][i / 2]);
    }
}

/* The mean of a few rows from all over the tile. */
static vfloat sample_columns(const terms *in, const tile *t, int64_t c, int64_t n) {
    vfloat sum = {0};
    for (int64_t i = 0; i < ROW_GROUP; i++) sum += v_read(cell(in->x, i * (t->height - 1) / (ROW_GROUP - 1), c), n);
    return sum / (float)ROW_GROUP;
}

DLR_INLINE void reduce_steady(const terms *in, bool moments, const tile *t, int64_t fold, float *parts, int64_t slots) {
    folded f;
    const int64_t span = fold * t->width, whole = t->height - t->height % fold, wide = BLOCK * DLR_LANES;
    for (int64_t c = 0; c < t->width; c += DLR_LANES) {
        int64_t n = dlr_min64(t->width - c, DLR_LANES);
        v_store(parts + PIVOT * slots + c, moments ? sample_columns(in, t, c, n) : small(in->mean, 0, c, n));
    }
    for (int64_t start = 0; start < span; start += t->width)
        for (int64_t c = 0; c < t->width; c += DLR_LANES)
            v_store(f.part[PIVOT] + start + c, v_load(parts + PIVOT * slots + c));
    for (int k = FIRST; k <= SECOND; k++) memset(f.part[k], 0, (size_t)(span + DLR_LANES) * sizeof(float));

    int64_t group = fold * dlr_min64(dlr_max64(GROUP_AREA / span, ROW_GROUP), LEAST_HEIGHT);
    for (int64_t top = 0; top < whole; top += group) {
        int64_t bottom = dlr_min64(top + group, whole), done = 0;
        for (; done + wide <= span; done += wide) add_block(in, moments, &f, top, bottom, fold, done, BLOCK, DLR_LANES);
        DLR_FOR_VECTORS(c, n, span - done, { add_block(in, moments, &f, top, bottom, fold, done + c, 1, n); });
    }
    for (int64_t c = 0, rest = (t->height - whole) * t->width; c < rest; c += DLR_LANES)
        add_block(in, moments, &f, whole, whole + 1, 1, c, 1, dlr_min64(rest - c, DLR_LANES));

    for (int64_t c = 0; c < t->width; c += DLR_LANES) {
        vfloat sums[2] = {{0}, {0}};
        for (int64_t start = 0; start < span; start += t->width)
            for (int k = FIRST; k <= SECOND; k++) sums[k] += v_load(f.part[k] + start + c);
        if (!moments) {
            sums[SECOND] *= small(in->rstd, 0, c, dlr_min64(t->width - c, DLR_LANES));
            v_store(parts + PIVOT * slots + c, v_splat(0));
        }
        for (int k = FIRST; k <= SECOND; k++) v_store(parts + k * slots + c, sums[k]);
    }
}

DLR_INLINE void reduce_rows(const terms *in, bool moments, const tile *t, float *parts, int64_t slots) {
    int64_t sample = dlr_min64(t->width, 64);
    for (int64_t r = 0; r < t->height; r++) {
        vfloat sampled = {0}, sums[2] = {{0}, {0}};
        if (moments) DLR_FOR_VECTORS(c, n, sample, { sampled += v_read(cell(in->x, r, c), n); });
        float pivot = moments ? v_sum(sampled) / (float)sample : 0;
        DLR_FOR_VECTORS(c, n, t->width, { add_terms(in, moments, v_splat(pivot), r, c, n, true, sums); });
        for (int k = FIRST; k <= SECOND; k++) parts[k * slots + r] = v_sum(sums[k]);
        parts[PIVOT * slots + r] = pivot;
    }
}

static void reduce_tile(void *argument, int64_t number, int thread) {
    (void)thread;
    const grid *g = argument;
    const tile t = tile_at(g, number);
    float zero = 0, *parts = g->partials + number * PARTS * g->slots;
    terms in = {patch_of(g, &t, 0, &zero), patch_of(g, &t, 1, &zero), patch_of(g, &t, 2, &zero),
                patch_of(g, &t, 3, &zero)};
    bool moments = g->instr->kernel == DLR_KERNEL_MOMENTS;
    if (g->per_column && moments)
        reduce_steady(&in, true, &t, g->fold, parts, g->slots);
    else if (g->steady)
        reduce_steady(&in, false, &t, g->fold, parts, g->slots);
    else if (g->per_column)
        reduce_columns(&in, &t, parts, g->slots);
    else if (moments)
        reduce_rows(&in, true, &t, parts, g->slots);
    else
        reduce_rows(&in, false, &t, parts, g->slots);
}

/* Moves the sums of `count` terms to the pivot of the first that came, and adds them to total `at`. */
DLR_INLINE void add_part(totals all, int64_t at, const float *part, int64_t slots, double count) {
    double first = part[FIRST * slots], pivot = part[PIVOT * slots], earlier = all.pivot[at];
    all.pivot[at] = all.count[at] == 0 ? pivot : earlier;
    double shift = pivot - all.pivot[at];
    all.first[at] += first + count * shift;
    all.second[at] += part[SECOND * slots] + (shift == 0 ? 0 : shift * (2 * first + count * shift));
    all.count[at] += count;
}

static void add_tile(const grid *g, int64_t number, totals all) {
    const tile t = tile_at(g, number);
    const float *parts = g->partials + number * PARTS * g->slots;
    int64_t at = offset_of(g, &t, OUT);
    if (g->per_column)
        for (int64_t i = 0; i < t.width; i++) add_part(all, at + i, parts + i, g->slots, (double)t.height);
    else
        for (int64_t i = 0; i < t.height; i++)
            add_part(all, at + i * g->stride[OUT][ROWS], parts + i, g->slots, (double)t.width);
}

static void run_reduction(const dlr_instr *instr, dlr_cpu_job *job) {
    grid g;
    make_grid(instr, &g);
    g.partials = job->workspace;
    dlr_parallel(job->pool, g.tiles, reduce_tile, &g);

    int64_t count = dlr_view_numel(instr->out[0]);
    double *room = (double *)(g.partials + g.tiles * PARTS * g.slots);
    memset(room, 0, (size_t)count * 4 * sizeof(double));
    totals all = {room, room + count, room + 2 * count, room + 3 * count};
    for (int64_t number = 0; number < g.tiles; number++) add_tile(&g, number, all);
    float *first = instr->out[0]->data, *second = instr->out[1]->data;
    bool moments = instr->kernel == DLR_KERNEL_MOMENTS;
    double share = moments ? 1 / all.count[0] : 1;
    for (int64_t i = 0; i < count; i++) {
        double mean = all.first[i] * share, variance = all.second[i] * share - mean * mean;
        first[i] = (float)(all.pivot[i] + mean);
        second[i] = (float)(!moments ? all.second[i] : variance < 0 ? 0 : variance);
    }
}

DLR_ROUTINES(normalization) = {
    {DLR_KERNEL_MOMENTS, run_reduction, accepts_reduction, reduction_bytes},
    {DLR_KERNEL_NORMALIZE, run_elementwise, accepts_elementwise, NULL, DLR_THEN_ADD | DLR_THEN_RELU},
    {DLR_KERNEL_NORMALIZE_SUMS, run_reduction, accepts_reduction, reduction_bytes},
    {DLR_KERNEL_NORMALIZE_GRAD, run_elementwise, accepts_elementwise, NULL, DLR_THEN_ADD | DLR_THEN_GATE},
    {0}};
