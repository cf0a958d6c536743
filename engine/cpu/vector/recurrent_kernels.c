/* Recurrent layers in float32. What does not depend on the order of steps is one large product for each weight. In
 * between, weight_hh is packed once, and each task takes some samples through the steps, so that threads never meet;
 * or, with a large weight and few samples, threads share each step's columns, and each keeps its part of the weight in
 * cache. */
#include "cpu/stages.h"
#include "cpu/vector/gates.h"
#include "cpu/vector/product.h"
#include "cpu/vector/step_product.h"
#include "kernels/recurrence.h"

/* A layer with no more units and inputs than this spends much of its backward pass on moving the sums' gradients. So it
 * goes by spans of steps, and adds each to the weights' gradients while it is in cache. */
enum { SMALL_LAYER = 128, SPAN_FLOATS = 32 << 10, SPAN_DEPTH = 192 };

extern DLR_ROUTINES(products);

typedef struct layer {
    dlr_recurrence r;
    bool backward, small;
    int64_t task_rows, column_shares; /* one task has all rows if there are several shares */
    int64_t span, first_step, end_step;
    dlr_step_product product;
    void *packed;
    dlr_offsets *rows;
    const float *x, *weights, *first, *dy;
    float *result, *gates, *notes;
    float *bias;               /* of the input's sums: an LSTM's two as one */
    float *d_input, *d_hidden; /* of the present span, with rows `d_stride` apart */
    int64_t d_stride;
    float *d_first, *dh;  /* dh is what comes through the product */
    float *carry[2];      /* what passes it by, into even and odd steps */
    float *d_transposed;  /* of a small layer: the weights' gradient, with both matrices transposed */
    dlr_cpu_job products; /* with the rest of the workspace */
} layer;

/* ---- Memory, and the large products ---- */

static const dlr_routine *routine_for(const dlr_instr *instr) {
    const dlr_routine *routine = DLR_ON_PATH(dlr_routines_products);
    while (routine->kernel != instr->kernel || !routine->accepts(instr)) routine++; /* one takes any dense matrices */
    return routine;
}

static const dlr_instr *large_product(const layer *l, dlr_unknown unknown, dlr_affine operands,
                                      dlr_affine_instr *room) {
    const dlr_instr *instr = dlr_affine_product(&l->r, unknown, operands, room);
    if (l->backward) room->sums.stride[0] = l->d_stride;
    return instr;
}

static void multiply(layer *l, dlr_unknown unknown, dlr_affine operands) {
    dlr_affine_instr room;
    const dlr_instr *instr = large_product(l, unknown, operands, &room);
    routine_for(instr)->run(instr, &l->products);
}

static int64_t product_bytes(const layer *l, dlr_unknown unknown, int64_t steps, int64_t depth, int threads) {
    dlr_affine_instr room;
    const dlr_instr *instr = large_product(l, unknown, (dlr_affine){steps * l->r.batch, depth}, &room);
    return (int64_t)routine_for(instr)->workspace(instr, threads);
}

static void *take(char *memory, size_t *used, int64_t count, size_t size) {
    void *part = memory ? memory + *used : NULL;
    *used += dlr_padded_bytes(count, size);
    return part;
}

static layer layer_of(const dlr_instr *instr) {
    dlr_recurrence r = dlr_recurrence_of(instr);
    bool backward = instr->kernel == DLR_KERNEL_RECURRENT_GRAD;
    layer l = {r,
               backward,
               .small = backward && r.units <= SMALL_LAYER && r.inputs <= SMALL_LAYER,
               .span = r.steps,
               .product = {.depth = backward ? r.width : r.units, .columns = backward ? r.units : r.width},
               .d_stride = r.width};
    if (l.small) {
        l.d_stride = (dlr_ceil_div(r.width, 16) | 1) * 16; /* rows start on different cache sets */
        l.span = dlr_even_block(r.steps, SPAN_FLOATS / l.d_stride / r.batch, 1);
    }
    return l;
}

/* The strips, and then the list of their steps. */
static size_t packed_bytes(const layer *l) {
    return dlr_step_weight_bytes(l->product.depth, l->product.columns) +
           dlr_padded_bytes(l->product.depth, sizeof(dlr_offsets));
}

/* Sharing columns takes a barrier at each step, and leaves the gates to one thread. It pays if threads would be idle,
 * or would each read a weight that is not in their cache for the sake of a few rows. */
static bool shares_columns(const dlr_recurrence *r, int64_t threads) {
    enum { WORTH_A_BARRIER = 32 << 10, BEYOND_CACHE = 128 << 10, FEW_ROWS = 8 };
    int64_t floats = r->width * r->units;
    if (2 * r->batch <= threads) return floats >= WORTH_A_BARRIER;
    return threads > 1 && floats >= BEYOND_CACHE && r->batch <= FEW_ROWS * threads && 64 * threads <= r->units;
}

/* Returns the bytes that come before the products' part. `memory` may be NULL. */
static size_t lay_out(layer *l, bool has_reserve, int threads, char *memory) {
    const dlr_recurrence *r = &l->r;
    l->column_shares = shares_columns(r, threads) ? threads : 1;
    int64_t tasks = l->column_shares > 1 ? 1 : dlr_ceil_div(r->batch, (int64_t)threads * DLR_BATCH_ROWS) * threads;
    l->task_rows = dlr_ceil_div(r->batch, tasks);
    size_t used = 0;
    l->packed = take(memory, &used, 1, packed_bytes(l));
    l->rows = take(memory, &used, l->task_rows, sizeof(dlr_offsets));
    if (l->backward) {
        int64_t floats = l->span * r->batch * l->d_stride;
        l->d_input = take(memory, &used, floats, sizeof(float));
        l->d_hidden = r->lstm ? l->d_input : take(memory, &used, floats, sizeof(float));
        l->dh = take(memory, &used, r->state, sizeof(float));
        for (int k = 0; k < 2; k++) l->carry[k] = take(memory, &used, r->state, sizeof(float));
        l->d_transposed = take(memory, &used, l->small ? r->end : 0, sizeof(float));
    } else {
        l->gates = take(memory, &used, has_reserve ? 0 : r->reserve, sizeof(float));
        l->bias = take(memory, &used, r->width, sizeof(float));
    }
    return used;
}

static size_t workspace(const dlr_instr *instr, int threads) {
    layer l = layer_of(instr);
    const dlr_recurrence *r = &l.r;
    size_t own = lay_out(&l, instr->out[1], threads, NULL);
    if (!l.backward) return own + (size_t)product_bytes(&l, DLR_FIND_SUMS, r->steps, r->inputs, threads);
    int64_t most = dlr_max64(product_bytes(&l, DLR_FIND_VALUES, l.span, r->inputs, threads),
                             product_bytes(&l, DLR_FIND_VALUES, (r->steps - 1) % l.span + 1, r->inputs, threads));
    for (int k = 0; k < 2 && !l.small; k++)
        most = dlr_max64(most, product_bytes(&l, DLR_FIND_WEIGHTS, r->steps, k ? r->units : r->inputs, threads));
    return own + (size_t)most;
}

/* ---- One step's product ---- */

static dlr_offsets *steps_in(const layer *l, const void *packed) {
    return (dlr_offsets *)((char *)packed + dlr_step_weight_bytes(l->product.depth, l->product.columns));
}

static void pack_weight(const dlr_instr *instr, void *packed) {
    layer l = layer_of(instr);
    int64_t depth = l.product.depth;
    dlr_offsets *steps = steps_in(&l, packed);
    for (int64_t k = 0; k < depth; k++) steps[k] = (dlr_offsets){l.backward ? k * l.r.units : k, k * DLR_LANES};
    dlr_pack_strips(&(dlr_packing){.matrix = (float *)instr->in[1]->data + l.r.weight_hh,
                                   .strips = packed,
                                   .columns = l.product.columns,
                                   .column_stride = l.backward ? 1 : l.r.units,
                                   .strip_size = dlr_strip_size(depth),
                                   .items = steps,
                                   .count = depth});
    for (int64_t k = 0; k < depth; k++) steps[k].source = k;
}

typedef struct shared_step {
    dlr_step_product product;
    int64_t shares;
} shared_step;

static void multiply_share(void *argument, int64_t share, int thread) {
    (void)thread;
    const shared_step *step = argument;
    dlr_multiply_step(&step->product, share, step->shares);
}

static void multiply_step(const layer *l, int64_t t, const float *source, float *result, int64_t count) {
    shared_step step = {l->product, l->column_shares};
    step.product.source = source;
    step.product.result = result;
    step.product.row_count = count;
    step.product.reversed = t % 2;
    if (step.shares > 1)
        dlr_parallel(l->products.pool, step.shares, multiply_share, &step);
    else
        dlr_multiply_step(&step.product, 0, 1);
}

/* ---- Through time ---- */

static dlr_gate_row row_at(const layer *l, int64_t t, int64_t sample) {
    const dlr_recurrence *r = &l->r;
    int64_t row = t * r->batch + sample;
    dlr_gate_row at = {r->units, l->gates + row * r->width, l->notes + row * r->notes, l->result + row * r->units};
    if (r->lstm) at.before = t ? at.notes - r->batch * r->notes : l->first + r->state + sample * r->units;
    return at;
}

static void advance(const layer *l, int64_t first, int64_t count) {
    const dlr_recurrence *r = &l->r;
    float *h = l->result + first * r->units;
    memcpy(h, l->first + first * r->units, (size_t)(count * r->units) * sizeof *h);
    for (int64_t t = 0; t < r->steps; t++, h += r->state) {
        dlr_gate_row top = row_at(l, t, first);
        multiply_step(l, t, h, r->lstm ? top.gates : top.notes, count);
        for (int64_t i = 0; i < count; i++) dlr_open_gates(r->lstm, row_at(l, t, first + i));
        for (int64_t i = 0; i < count; i++)
            dlr_pass_gates(r->lstm, row_at(l, t, first + i), h + r->state + i * r->units);
    }
    for (int64_t i = 0; r->lstm && i < count; i++)
        memcpy(h + r->state + i * r->units, row_at(l, r->steps - 1, first + i).notes, (size_t)r->units * sizeof *h);
}

static void prefetch(const float *values, int64_t count) {
    for (int64_t j = 0; j < count; j += 16) __builtin_prefetch(values + j, 0, 2);
}

static void retreat(const layer *l, int64_t first, int64_t count) {
    const dlr_recurrence *r = &l->r;
    int64_t start = first * r->units, end = start + count * r->units;
    for (int64_t j = start; j < end && l->end_step == r->steps; j++) {
        l->dh[j] = 0;
        l->carry[(r->steps - 1) % 2][j] = r->lstm ? l->dy[(r->steps + 1) * r->state + j] : 0;
    }
    for (int64_t t = l->end_step - 1; t >= l->first_step; t--) {
        int64_t top = (t - l->first_step) * r->batch;
        for (int64_t sample = first; sample < first + count; sample++) {
            int64_t sums = (top + sample) * l->d_stride, own = sample * r->units;
            if (t > 0) {
                dlr_gate_row next = row_at(l, t - 1, sample);
                prefetch(next.gates, r->width);
                prefetch(next.notes, r->notes);
                prefetch(l->dy + t * r->state + own, r->units);
            }
            dlr_gate_gradients(r->lstm, row_at(l, t, sample),
                               (dlr_gradient_row){l->dy + (t + 1) * r->state + own, l->dh + own, l->carry[t % 2] + own,
                                                  l->carry[1 - t % 2] + own, l->d_input + sums, l->d_hidden + sums});
        }
        multiply_step(l, t, l->d_hidden + (top + first) * l->d_stride, l->dh + start, count);
    }
    for (int64_t j = start; j < end && l->first_step == 0; j++) {
        l->d_first[j] = l->dh[j] + l->dy[j] + (r->lstm ? 0 : l->carry[1][j]);
        if (r->lstm) l->d_first[r->state + j] = l->carry[1][j];
    }
}

static void run_samples(void *argument, int64_t task, int thread) {
    (void)thread;
    const layer *l = argument;
    int64_t first = task * l->task_rows;
    (l->backward ? retreat : advance)(l, first, dlr_min64(l->task_rows, l->r.batch - first));
}

static double span_work(const layer *l) {
    return (double)(l->span * l->r.batch) * (double)l->r.width * (double)(l->r.units + 16) / DLR_LANES;
}

static void run_span(layer *l) {
    dlr_share_work(&l->products, span_work(l), dlr_ceil_div(l->r.batch, l->task_rows), run_samples, l);
}

/* ---- The weights' gradients of a small layer ---- */

/* Adds `values` [count, depth], transposed, times `columns` of the span's gradients `d`, to `result` [depth, width]. */
static void add_products(const layer *l, float *result, const float *values, int64_t depth, const float *d,
                         int64_t count, int64_t columns) {
    dlr_offsets rows[SMALL_LAYER], steps[SPAN_DEPTH];
    for (int64_t i = 0; i < depth; i++) rows[i] = (dlr_offsets){i, i * l->r.width};
    for (int64_t k = 0; k < count; k++) steps[k] = (dlr_offsets){k * depth, k * l->d_stride};
    dlr_multiply_block(DLR_TILING_OUTER, &(dlr_block){values, d, result, rows, steps, depth, count, columns, DLR_LANES,
                                                      .accumulate = true});
}

static void add_rows(float *restrict sums, const float *d, int64_t stride, int64_t count, int64_t columns) {
    for (int64_t k = 0; k < count; k++, d += stride)
        for (int64_t j = 0; j < columns; j++) sums[j] += d[j];
}

static void add_span(void *argument, int64_t share, int thread) {
    (void)thread;
    const layer *l = argument;
    const dlr_recurrence *r = &l->r;
    int64_t panels = dlr_max64(r->width / DLR_TILE_COLUMNS, 1), shares = l->products.threads;
    int64_t column = panels * share / shares * DLR_TILE_COLUMNS;
    int64_t columns = (share + 1 == shares ? r->width : panels * (share + 1) / shares * DLR_TILE_COLUMNS) - column;
    int64_t rows = (l->end_step - l->first_step) * r->batch, most = dlr_even_block(rows, SPAN_DEPTH, 1);
    float *sums = l->d_transposed + column;
    for (int64_t first = 0; first < rows; first += most) {
        int64_t count = dlr_min64(most, rows - first), row = l->first_step * r->batch + first;
        int64_t at = first * l->d_stride + column;
        add_products(l, sums, l->x + row * r->inputs, r->inputs, l->d_input + at, count, columns);
        add_products(l, sums + r->weight_hh, l->result + row * r->units, r->units, l->d_hidden + at, count, columns);
        add_rows(sums + r->bias_ih, l->d_input + at, l->d_stride, count, columns);
        if (!r->lstm) add_rows(sums + r->bias_hh, l->d_hidden + at, l->d_stride, count, columns);
    }
}

static void transpose(float *to, const float *from, int64_t rows, int64_t columns) {
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++) *to++ = from[i * columns + j];
}

static void finish_small(const layer *l, float *d) {
    const dlr_recurrence *r = &l->r;
    transpose(d, l->d_transposed, r->inputs, r->width);
    transpose(d + r->weight_hh, l->d_transposed + r->weight_hh, r->units, r->width);
    memcpy(d + r->bias_ih, l->d_transposed + r->bias_ih, (size_t)r->width * sizeof *d);
    memcpy(d + r->bias_hh, l->d_transposed + (r->lstm ? r->bias_ih : r->bias_hh), (size_t)r->width * sizeof *d);
}

/* ---- The routines ---- */

static layer begin(const dlr_instr *instr, const dlr_cpu_job *job, const dlr_view *result, const dlr_view *reserve) {
    layer l = layer_of(instr);
    size_t own = lay_out(&l, reserve, job->threads, job->workspace);
    l.products = *job;
    l.products.workspace = (char *)job->workspace + own;
    l.products.packed = NULL;
    l.x = instr->in[0]->data;
    l.weights = instr->in[1]->data;
    l.first = instr->in[2]->data;
    l.result = result->data;
    if (reserve) l.gates = reserve->data;
    l.notes = l.gates + l.r.rows * l.r.width;

    if (!job->packed) pack_weight(instr, l.packed);
    l.product.strips = job->packed ? job->packed : l.packed;
    l.product.steps = steps_in(&l, l.product.strips);
    l.product.rows = l.rows;
    for (int64_t i = 0; i < l.task_rows; i++)
        l.rows[i] = (dlr_offsets){i * (l.backward ? l.d_stride : l.r.units), i * l.product.columns};
    return l;
}

static void recurrent(const dlr_instr *instr, dlr_cpu_job *job) {
    layer l = begin(instr, job, instr->out[0], instr->out[1]);
    const float *of_input = l.weights + l.r.bias_ih, *of_hidden = l.weights + l.r.bias_hh;
    for (int64_t j = 0; j < l.r.width; j++) l.bias[j] = l.r.lstm ? of_input[j] + of_hidden[j] : of_input[j];
    l.product.bias = l.r.lstm ? NULL : of_hidden;
    l.product.accumulate = l.r.lstm;
    multiply(&l, DLR_FIND_SUMS, (dlr_affine){l.r.rows, l.r.inputs, l.gates, l.x, l.weights, l.bias});
    run_span(&l);
}

static void recurrent_grad(const dlr_instr *instr, dlr_cpu_job *job) {
    layer l = begin(instr, job, instr->in[4], instr->in[5]);
    const dlr_recurrence *r = &l.r;
    float *d = instr->out[1]->data, *dx = instr->out[2] ? instr->out[2]->data : NULL;
    l.dy = instr->in[3]->data;
    l.d_first = instr->out[0]->data;
    if (l.small) memset(l.d_transposed, 0, (size_t)r->end * sizeof *d);
    for (l.end_step = r->steps; l.end_step > 0; l.end_step = l.first_step) {
        l.first_step = dlr_max64(l.end_step - l.span, 0);
        run_span(&l);
        int64_t rows = (l.end_step - l.first_step) * r->batch;
        if (l.small) dlr_share_work(job, span_work(&l), job->threads, add_span, &l);
        if (dx)
            multiply(&l, DLR_FIND_VALUES,
                     (dlr_affine){rows, r->inputs, l.d_input, dx + l.first_step * r->batch * r->inputs, l.weights});
    }
    if (l.small) {
        finish_small(&l, d);
        return;
    }
    multiply(&l, DLR_FIND_WEIGHTS, (dlr_affine){r->rows, r->inputs, l.d_input, l.x, d, d + r->bias_ih});
    multiply(&l, DLR_FIND_WEIGHTS,
             (dlr_affine){r->rows, r->units, l.d_hidden, l.result, d + r->weight_hh, d + r->bias_hh});
}

static bool accepts(const dlr_instr *instr) {
    return instr->in[0]->dtype == DLR_FLOAT32 && (instr->kernel == DLR_KERNEL_RECURRENT || instr->in[5]);
}

static bool needs(const dlr_instr *instr, int64_t samples, dlr_stage_needs *wanted) {
    (void)samples;
    layer l = layer_of(instr);
    wanted->shared_bytes = packed_bytes(&l);
    return true;
}

static const dlr_stages packing_only = {.needs = needs, .begin = pack_weight};

DLR_ROUTINES(recurrent) = {{DLR_KERNEL_RECURRENT, recurrent, accepts, workspace, .stages = &packing_only},
                           {DLR_KERNEL_RECURRENT_GRAD, recurrent_grad, accepts, workspace},
                           {0}};
