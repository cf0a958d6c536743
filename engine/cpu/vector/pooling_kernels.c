/* Pooling and resampling of float32 images with their channels last. A vector holds adjacent channels of one pixel.
 * Where those do not fill it, it spills over into the next pixels of the row, which are written after it. */
#include "epilogue.h"
#include "kernels/windows.h"
#include <math.h>

/* Windows may overlap, so a gradient's task owns whole images, or this many of one image's channels. */
enum { TASK_ELEMENTS = 8192, CHANNEL_GROUP = 64 };

/* Neighbouring columns of the result, whose windows differ only by being `advance` pixels apart. */
typedef struct stretch {
    int64_t first, count, advance;
    int64_t channels; /* rounded up to whole vectors if those may spill over */
} stretch;

typedef struct pooling {
    const dlr_view *source, *result, *positions; /* for a gradient, the tensors with those shapes */
    const dlr_window *rows, *columns;            /* of each row and column of the result */
    const stretch *stretches;
    int64_t stretch_count;
    const dlr_instr *instr;
    float scale;
    int64_t tiled[2]; /* the leading rows and columns of the source that lie in exactly one window each, or 0 */
    int64_t units, units_per_task, channel_groups;
} pooling;

static bool is_gradient(const dlr_instr *instr) {
    return instr->kernel == DLR_KERNEL_MAX_POOL_GRAD || instr->kernel == DLR_KERNEL_RESAMPLE_GRAD;
}

static pooling operands_of(const dlr_instr *instr) {
    if (is_gradient(instr)) return (pooling){instr->out[0], instr->in[0], instr->in[1]};
    return (pooling){instr->in[0], instr->out[0], instr->out[1]};
}

static bool has_adjacent_channels(const dlr_view *view) { return !view || view->shape[1] == 1 || view->stride[1] == 1; }

static bool accepts(const dlr_instr *instr) {
    pooling p = operands_of(instr);
    if (DLR_LANES == 16 && p.source->shape[1] <= 8) return false; /* cpu.c lists a narrower routine next */
    return p.source->dtype == DLR_FLOAT32 && p.result->dtype == DLR_FLOAT32 && has_adjacent_channels(p.source) &&
           has_adjacent_channels(p.result) && has_adjacent_channels(p.positions);
}

static size_t window_bytes(const dlr_instr *instr, int threads) {
    (void)threads;
    const dlr_view *result = operands_of(instr).result;
    return (size_t)(result->shape[2] + result->shape[3]) * sizeof(dlr_window) +
           (size_t)result->shape[3] * sizeof(stretch);
}

/* Positions are int32, but move through the same loads and stores as floats. */
DLR_INLINE float *pixel(const dlr_view *view, int64_t image, int64_t row, int64_t column) {
    return (float *)view->data + image * view->stride[0] + row * view->stride[2] + column * view->stride[3];
}

/* One pixel of the result, and its window in the source. */
typedef struct spot {
    float *result, *positions, *corner;
    int64_t height, width, down, across; /* the window's size, and its steps in memory */
    vint position, position_down, position_across;
    float row_weight[2], column_weight[2];
} spot;

DLR_INLINE vint positions_of(int64_t position) { return (vint){0} + (int32_t)position; }

DLR_INLINE spot spot_at(const pooling *p, int64_t image, int64_t row, int64_t column, int64_t channel) {
    const dlr_window *rows = &p->rows[row], *columns = &p->columns[column];
    const dlr_view *source = p->source;
    bool empty = rows->count == 0 || columns->count == 0;
    return (spot){pixel(p->result, image, row, column) + channel,
                  p->positions ? pixel(p->positions, image, row, column) + channel : NULL,
                  empty ? source->data : pixel(source, image, rows->first, columns->first) + channel,
                  empty ? 0 : rows->count,
                  columns->count,
                  rows->count > 1 ? rows->step * source->stride[2] : 0,
                  columns->count > 1 ? columns->step * source->stride[3] : 0,
                  positions_of(empty ? -1 : rows->first * source->shape[3] + columns->first),
                  positions_of(rows->count > 1 ? rows->step * source->shape[3] : 0),
                  positions_of(columns->step),
                  {p->scale * (float)rows->weight[0], p->scale * (float)rows->weight[1]},
                  {(float)columns->weight[0], (float)columns->weight[1]}};
}

/* Runs the statements for each vector of each spot `s` of a stretch. */
#define FOR_SPOTS(s, along, channels, ...) \
    for (int64_t left = (along).count;;) { \
        DLR_FOR_VECTORS(c, n, channels, __VA_ARGS__); \
        if (--left == 0) break; \
        (s).result += result_step; \
        if ((s).positions) (s).positions += positions_step; \
        (s).corner += source_step; \
        (s).position += position_step; \
    }

/* Windows of 2 by 2 and 1 by 1 get unrolled copies. */
#define FOR_STRETCH(p, s, along, channels, ...) \
    do { \
        const int64_t result_step = (p)->result->stride[3], source_step = (along).advance * (p)->source->stride[3]; \
        const int64_t positions_step = (p)->positions ? (p)->positions->stride[3] : 0; \
        const vint position_step = positions_of((s).height ? (along).advance : 0); \
        if ((s).height == 2 && (s).width == 2 && (channels) == DLR_LANES) \
            FOR_SPOTS(s, along, DLR_LANES, __VA_ARGS__) \
        else if ((s).height == 2 && (s).width == 2) \
            FOR_SPOTS(s, along, channels, __VA_ARGS__) \
        else if ((s).height == 1 && (s).width == 1) \
            FOR_SPOTS(s, along, channels, __VA_ARGS__) \
        else \
            FOR_SPOTS(s, along, channels, __VA_ARGS__) \
    } while (0)

DLR_INLINE float *tap(const spot *s, int64_t i, int64_t j) { return s->corner + i * s->down + j * s->across; }

DLR_INLINE vint tap_position(const spot *s, int64_t i, int64_t j) {
    return s->position + (int32_t)i * s->position_down + (int32_t)j * s->position_across;
}

DLR_INLINE void take_maximum(const spot *s, int64_t c, int64_t n) {
    vfloat best = s->height ? v_read(tap(s, 0, 0) + c, n) : v_splat(-INFINITY);
    vfloat position = (vfloat)s->position;
    for (int64_t i = 0; i < s->height; i++)
        for (int64_t j = i == 0; j < s->width; j++) {
            vfloat value = v_read(tap(s, i, j) + c, n);
            vint wins = ~(value <= INFINITY) | (value > best); /* NaN or larger */
            best = v_select(wins, value, best);
            position = v_select(wins, (vfloat)tap_position(s, i, j), position);
        }
    v_write(s->result + c, best, n);
    if (s->positions) v_write(s->positions + c, position, n);
}

DLR_INLINE void take_sum(const spot *s, int64_t c, int64_t n) {
    vfloat sum = {0};
    for (int64_t i = 0; i < s->height; i++) {
        vfloat row = v_read(tap(s, i, 0) + c, n) * s->column_weight[0];
        for (int64_t j = 1; j < s->width; j++) row += v_read(tap(s, i, j) + c, n) * s->column_weight[1];
        sum += row * (i ? s->row_weight[1] : s->row_weight[0]);
    }
    v_write(s->result + c, sum, n);
}

DLR_INLINE void spread(const spot *s, bool to_maximum, bool adds, int64_t c, int64_t n) {
    vfloat dy = v_read(s->result + c, n);
    vint position = to_maximum ? (vint)v_read(s->positions + c, n) : (vint){0};
    for (int64_t i = 0; i < s->height; i++) {
        vfloat row = dy * (i ? s->row_weight[1] : s->row_weight[0]);
        for (int64_t j = 0; j < s->width; j++) {
            vfloat share = to_maximum ? (vfloat)((position == tap_position(s, i, j)) & (vint)dy)
                                      : row * (j ? s->column_weight[1] : s->column_weight[0]);
            v_write(tap(s, i, j) + c, adds ? v_read(tap(s, i, j) + c, n) + share : share, n);
        }
    }
}

/* Applies the epilogue to some channels of a row of out[0], which has just been written. */
static void end_row(const dlr_instr *instr, int64_t image, int64_t row, int64_t channel, int64_t channels) {
    const dlr_view *out = instr->out[0];
    const dlr_ending ending = dlr_ending_of(instr);
    int64_t together = out->stride[3] == channels ? out->shape[3] : 1;
    for (int64_t column = 0; column < out->shape[3]; column += together) {
        float *to = pixel(out, image, row, column) + channel;
        DLR_FOR_VECTORS(c, n, together * channels, { v_write_ended(&ending, to + c, v_read(to + c, n), n); });
    }
}

/* A unit is a row of the result. */
DLR_INLINE void forward(const pooling *p, bool maximum, int64_t task) {
    int64_t height = p->result->shape[2];
    int64_t first = task * p->units_per_task, end = dlr_min64(first + p->units_per_task, p->units);
    for (int64_t unit = first, image = first / height, row = first % height; unit < end; unit++) {
        for (int64_t i = 0; i < p->stretch_count; i++) {
            const stretch along = p->stretches[i];
            spot s = spot_at(p, image, row, along.first, 0);
            FOR_STRETCH(p, s, along, along.channels, { maximum ? take_maximum(&s, c, n) : take_sum(&s, c, n); });
        }
        if (p->instr->epilogue) end_row(p->instr, image, row, 0, p->result->shape[1]);
        if (++row == height) row = 0, image++;
    }
}

/* Zeroes the pixels that are added to, or that no window covers. */
static void clear(const pooling *p, int64_t image, int64_t channel, int64_t channels) {
    const dlr_view *dx = p->source;
    for (int64_t row = 0; row < dx->shape[2]; row++) {
        int64_t column = row < p->tiled[0] ? p->tiled[1] : 0;
        int64_t together = dx->stride[3] == channels ? dx->shape[3] - column : 1;
        for (; column < dx->shape[3]; column += together)
            memset(pixel(dx, image, row, column) + channel, 0, (size_t)(together * channels) * sizeof(float));
    }
}

/* A unit is a group of an image's channels. Where windows tile the source, each pixel is written only once. */
DLR_INLINE void backward(const pooling *p, bool maximum, int64_t task) {
    int64_t first = task * p->units_per_task, end = dlr_min64(first + p->units_per_task, p->units);
    const bool adds = p->tiled[0] == 0 || p->tiled[1] == 0;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t image = unit / p->channel_groups, channel = unit % p->channel_groups * CHANNEL_GROUP;
        int64_t channels = dlr_min64(CHANNEL_GROUP, p->result->shape[1] - channel);
        clear(p, image, channel, channels);
        for (int64_t row = 0; row < p->result->shape[2]; row++)
            for (int64_t i = 0; i < p->stretch_count; i++) {
                const stretch along = p->stretches[i];
                int64_t covered = dlr_min64(CHANNEL_GROUP, along.channels - channel);
                spot s = spot_at(p, image, row, along.first, channel);
                /* The vector that spills goes first, since the next pixel may be in the same window. */
                int64_t last = covered > channels ? covered - DLR_LANES : 0;
                if (s.height > 0)
                    FOR_STRETCH(p, s, along, covered, { spread(&s, maximum, adds, last ? last - c : c, n); });
            }
        for (int64_t row = 0; p->instr->epilogue && row < p->source->shape[2]; row++)
            end_row(p->instr, image, row, channel, channels);
    }
}

#define TASK(name, direction, maximum) \
    static void name(void *argument, int64_t task, int thread) { \
        (void)thread; \
        direction(argument, maximum, task); \
    }
TASK(max_pool_task, forward, true)
TASK(resample_task, forward, false)
TASK(max_pool_grad_task, backward, true)
TASK(resample_grad_task, backward, false)

static bool are_alike(const dlr_window *a, const dlr_window *b) {
    return a->count == b->count && a->count > 0 && a->step == b->step && a->weight[0] == b->weight[0] &&
           a->weight[1] == b->weight[1];
}

/* The channels that may be read and written for a column of the result. */
static int64_t reach_of(const pooling *p, int64_t column) {
    const dlr_window *window = &p->columns[column];
    int64_t channels = p->result->shape[1], rounded = dlr_ceil_div(channels, DLR_LANES) * DLR_LANES;
    bool dense = p->source->stride[3] == channels && p->result->stride[3] == channels &&
                 (!p->positions || p->positions->stride[3] == channels);
    int64_t width = p->source->shape[3], last = window->first + (window->count - 1) * window->step;
    if (is_gradient(p->instr)) width = p->tiled[0] && p->channel_groups == 1 ? p->tiled[1] : 0;
    return dense && dlr_min64(width - last, p->result->shape[3] - column) * channels >= rounded ? rounded : channels;
}

static int64_t list_stretches(const pooling *p, stretch *stretches) {
    int64_t count = 0;
    for (int64_t column = 0; column < p->result->shape[3]; column++) {
        const dlr_window *window = &p->columns[column];
        stretch *last = count ? &stretches[count - 1] : NULL;
        int64_t channels = reach_of(p, column), advance = last ? window->first - window[-1].first : 0;
        if (last && last->channels == channels && are_alike(window, window - 1) &&
            (last->count == 1 || last->advance == advance))
            *last = (stretch){last->first, last->count + 1, advance, channels};
        else
            stretches[count++] = (stretch){column, 1, 0, channels};
    }
    return count;
}

static void run(const dlr_instr *instr, dlr_cpu_job *job) {
    pooling p = operands_of(instr);
    const int64_t *source = p.source->shape, *result = p.result->shape;
    dlr_window *windows = job->workspace;
    p.rows = windows;
    p.columns = windows + result[2];
    for (int axis = 0; axis < 2; axis++) {
        bool tiles = true;
        for (int64_t at = 0; at < result[2 + axis]; at++, windows++) {
            *windows =
                dlr_window_at(instr->attr, instr->numbers.num[axis], axis, source[2 + axis], result[2 + axis], at);
            tiles = tiles && windows->first == p.tiled[axis] && windows->step == 1;
            p.tiled[axis] = tiles ? windows->first + windows->count : 0;
        }
    }
    p.instr = instr;
    p.scale = (float)instr->numbers.num[2];
    p.channel_groups = dlr_ceil_div(result[1], CHANNEL_GROUP);
    p.stretches = (stretch *)windows;
    p.stretch_count = list_stretches(&p, (stretch *)windows);

    p.units = result[0] * (is_gradient(instr) ? p.channel_groups : result[2]);
    int64_t elements = dlr_max64(dlr_view_numel(p.source), dlr_view_numel(p.result));
    p.units_per_task = dlr_ceil_div(TASK_ELEMENTS, elements / p.units);
    dlr_pool_task task = is_gradient(instr) ? (p.positions ? max_pool_grad_task : resample_grad_task)
                                            : (instr->kernel == DLR_KERNEL_MAX_POOL ? max_pool_task : resample_task);
    dlr_parallel(job->pool, dlr_ceil_div(p.units, p.units_per_task), task, &p);
}

DLR_ROUTINES(pooling) = {{DLR_KERNEL_MAX_POOL, run, accepts, window_bytes, DLR_THEN_ANY},
                         {DLR_KERNEL_MAX_POOL_GRAD, run, accepts, window_bytes, DLR_THEN_ANY},
                         {DLR_KERNEL_RESAMPLE, run, accepts, window_bytes, DLR_THEN_ANY},
                         {DLR_KERNEL_RESAMPLE_GRAD, run, accepts, window_bytes, DLR_THEN_ANY},
                         {0}};
