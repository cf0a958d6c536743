/* Recurrent layers in float32. The weights are packed once, and each task takes some samples through all steps, so that
 * threads never meet; or, with a large weight and few samples, threads share each step's columns, and each keeps its
 * part of the weight in cache. The gradients of the input and of a large layer's weights are large products. */
#include "cpu/stages.h"
#include "cpu/vector/gates.h"
#include "cpu/vector/product.h"
#include "cpu/vector/step_product.h"
#include "kernels/recurrence.h"

/* A task goes by spans of steps, with about this many rows in each. Forwards, it takes the input's sums for a span at a
 * time. Backwards, a small layer would spend much of its time on moving the sums' gradients to a large product; so it
 * adds each span to the weights' gradients while it is in cache. */
enum { SPAN_ROWS = 96, BACKWARD_SPAN_ROWS = 256, SMALL_LAYER = 96 };

extern DLR_ROUTINES(products);

typedef struct layer {
    dlr_recurrence r;
    bool backward, small;
    int64_t task_rows, column_shares; /* one task has all rows if there are several shares */
    dlr_step_product hidden, input;   /* the second only forwards */
    void *packed;
    const float *x, *weights, *first, *dy;
    float *result, *gates, *notes;
    float *bias; /* of the input's sums: an LSTM's two as one */

    float *d_input, *d_hidden; /* with rows `d_stride` apart; a small layer has a span of them for each thread */
    int64_t d_stride;
    float *d_first, *dh; /* dh is what comes through the product */
    float *carry[2];     /* what passes it by, into even and odd steps */
    /* Of a small layer: the weights' gradient with both matrices transposed, for each group of samples. Tasks have
     * whole groups, and neither those nor the span depend on the threads. */
    float *d_groups;
    int64_t group_rows, span;
    dlr_cpu_job products; /* with the rest of the workspace */
} layer;

/* ---- Memory, and the large products ---- */

static const dlr_routine *routine_for(const dlr_instr *instr) {
    const dlr_routine *routine = DLR_ON_PATH(dlr_routines_products);
    while (routine->kernel != instr->kernel || !routine->accepts(instr)) routine++; /* one takes any dense matrices */
    return routine;
}

static void multiply(layer *l, dlr_unknown unknown, dlr_affine operands) {
    dlr_affine_instr room;
    const dlr_instr *instr = dlr_affine_product(&l->r, unknown, operands, &room);
    routine_for(instr)->run(instr, &l->products);
}

static int64_t product_bytes(const layer *l, dlr_unknown unknown, int64_t depth, int threads) {
    dlr_affine_instr room;
    const dlr_instr *instr = dlr_affine_product(&l->r, unknown, (dlr_affine){l->r.rows, depth}, &room);
    return (int64_t)routine_for(instr)->workspace(instr, threads);
}

static void *take(char *memory, size_t *used, int64_t count, size_t size) {
    void *part = memory ? memory + *used : NULL;
    *used += dlr_padded_bytes(count, size);
    return part;
}

static layer layer_of(const dlr_instr *instr) {
    dlr_recurrence r = dlr_recurrence_of(instr);
    layer l = {r, .hidden = {r.units, r.width}, .input = {r.inputs, r.width}, .d_stride = r.width, .group_rows = 1};
    if (instr->kernel == DLR_KERNEL_RECURRENT) return l;
    l.backward = true;
    l.hidden = (dlr_step_product){r.width, r.units};
    int64_t group_rows = dlr_min64(dlr_ceil_div(r.batch, 64) * 8, DLR_BATCH_ROWS);
    l.small = !instr->out[2] && r.units <= SMALL_LAYER && r.inputs <= SMALL_LAYER &&
              r.steps * group_rows >= r.units + r.inputs; /* or the groups' sums would outweigh what they save */
    if (!l.small) return l;
    l.group_rows = group_rows;
    l.span = dlr_even_block(r.steps, BACKWARD_SPAN_ROWS / dlr_min64(r.batch, DLR_BATCH_ROWS), 1);
    l.d_stride = (dlr_ceil_div(r.width, 16) | 1) * 16; /* rows start on different cache sets */
    return l;
}

static size_t packed_bytes(const layer *l) {
    return dlr_step_weight_bytes(&l->hidden) + (l->backward ? 0 : dlr_step_weight_bytes(&l->input));
}

static void pack_weights(const dlr_instr *instr, void *packed) {
    layer l = layer_of(instr);
    const float *weights = instr->in[1]->data;
    dlr_pack_step_weight(&l.hidden, weights + l.r.weight_hh, !l.backward, packed);
    if (!l.backward) dlr_pack_step_weight(&l.input, weights, true, (char *)packed + dlr_step_weight_bytes(&l.hidden));
}

/* Sharing columns takes a barrier at each step, and leaves the gates to one thread. It pays if threads would be idle,
 * or would each read a weight that is not in their cache for the sake of a few rows. */
static bool shares_columns(const dlr_recurrence *r, int64_t threads) {
    enum { WORTH_A_BARRIER = 64 << 10, BEYOND_CACHE = 128 << 10, FEW_ROWS = 8 };
    int64_t floats = r->width * r->units;
    if (r->batch > DLR_BATCH_ROWS) return false;
    if (2 * r->batch <= threads) return floats >= WORTH_A_BARRIER;
    return floats >= BEYOND_CACHE && r->batch <= FEW_ROWS * threads && 64 * threads <= r->units;
}

/* No task has more than DLR_BATCH_ROWS samples. */
static void cut_into_tasks(layer *l, int64_t threads) {
    l->column_shares = shares_columns(&l->r, threads) ? threads : 1;
    int64_t groups = dlr_ceil_div(l->r.batch, l->group_rows), takers = threads / l->column_shares;
    int64_t tasks = dlr_ceil_div(groups, takers * (DLR_BATCH_ROWS / l->group_rows)) * takers;
    l->task_rows = dlr_min64(dlr_ceil_div(groups, tasks) * l->group_rows, l->r.batch);
}

/* Returns the bytes that come before the products' part. `memory` may be NULL. */
static size_t lay_out(layer *l, bool has_reserve, int threads, char *memory) {
    const dlr_recurrence *r = &l->r;
    cut_into_tasks(l, threads);
    size_t used = 0;
    l->packed = take(memory, &used, 1, packed_bytes(l));
    if (!l->backward) {
        l->gates = take(memory, &used, has_reserve ? 0 : r->reserve, sizeof(float));
        l->bias = take(memory, &used, r->width, sizeof(float));
        return used;
    }
    int64_t floats = (l->small ? threads * l->span * l->task_rows : r->rows) * l->d_stride;
    l->d_input = take(memory, &used, floats, sizeof(float));
    l->d_hidden = r->lstm ? l->d_input : take(memory, &used, floats, sizeof(float));
    l->dh = take(memory, &used, r->state, sizeof(float));
    for (int k = 0; k < 2; k++) l->carry[k] = take(memory, &used, r->state, sizeof(float));
    l->d_groups = take(memory, &used, l->small ? dlr_ceil_div(r->batch, l->group_rows) * r->end : 0, sizeof(float));
    return used;
}

static size_t workspace(const dlr_instr *instr, int threads) {
    layer l = layer_of(instr);
    size_t own = lay_out(&l, instr->out[1], threads, NULL);
    if (!l.backward || l.small) return own;
    int64_t most = dlr_max64(product_bytes(&l, DLR_FIND_WEIGHTS, l.r.inputs, threads),
                             product_bytes(&l, DLR_FIND_WEIGHTS, l.r.units, threads));
    return own + (size_t)dlr_max64(most, product_bytes(&l, DLR_FIND_VALUES, l.r.inputs, threads));
}

/* ---- Both directions ---- */

typedef struct task {
    const layer *layer;
    int64_t first, count; /* samples */
    dlr_step_product product;
} task;

static void multiply_share(void *argument, int64_t share, int thread) {
    (void)thread;
    const task *own = argument;
    dlr_multiply_step(&own->product, share, own->layer->column_shares);
}

static void multiply_step(task *own, const float *source, float *result) {
    const layer *l = own->layer;
    own->product.source = source;
    own->product.result = result;
    own->product.reversed = !own->product.reversed;
    if (l->column_shares > 1)
        dlr_parallel(l->products.pool, l->column_shares, multiply_share, own);
    else
        dlr_multiply_step(&own->product, 0, 1);
}

/* A task for `product` on one step of its samples. It fills `rows`, whose source is `stride` apart. */
static task task_of(const layer *l, int64_t number, dlr_step_product product, int64_t stride, dlr_offsets *rows) {
    task own = {l, number * l->task_rows, dlr_min64(l->task_rows, l->r.batch - number * l->task_rows), product};
    for (int64_t i = 0; i < own.count; i++) rows[i] = (dlr_offsets){i * stride, i * product.columns};
    own.product.rows = rows;
    own.product.row_count = own.count;
    return own;
}

static dlr_gate_row row_at(const layer *l, int64_t t, int64_t sample) {
    const dlr_recurrence *r = &l->r;
    int64_t row = t * r->batch + sample;
    dlr_gate_row at = {r->units, l->gates + row * r->width, l->notes + row * r->notes, l->result + row * r->units};
    if (r->lstm) at.before = t ? at.notes - r->batch * r->notes : l->first + r->state + sample * r->units;
    return at;
}

/* ---- Forwards ---- */

/* Sets the gates of the steps from `t` on, as many as fill a span, to the input's sums. Returns the step after. */
static int64_t take_inputs(const layer *l, int64_t number, int64_t t) {
    const dlr_recurrence *r = &l->r;
    dlr_offsets rows[SPAN_ROWS];
    task own = task_of(l, number, l->input, r->inputs, rows);
    int64_t steps = dlr_min64(SPAN_ROWS / own.count, r->steps - t), row = t * r->batch + own.first;
    own.product.row_count *= steps;
    for (int64_t i = own.count; i < own.product.row_count; i++) {
        dlr_offsets before = rows[i - own.count];
        rows[i] = (dlr_offsets){before.source + r->batch * r->inputs, before.other + r->batch * r->width};
    }
    multiply_step(&own, l->x + row * r->inputs, l->gates + row * r->width);
    return t + steps;
}

static void advance(void *argument, int64_t number, int thread) {
    (void)thread;
    const layer *l = argument;
    const dlr_recurrence *r = &l->r;
    dlr_offsets rows[DLR_BATCH_ROWS];
    task own = task_of(l, number, l->hidden, r->units, rows);
    int64_t first = own.first, count = own.count;
    float *h = l->result + first * r->units;
    memcpy(h, l->first + first * r->units, (size_t)(count * r->units) * sizeof *h);
    for (int64_t t = 0, summed = 0; t < r->steps; t++, h += r->state) {
        if (t == summed) summed = take_inputs(l, number, t);
        dlr_gate_row top = row_at(l, t, first);
        multiply_step(&own, h, r->lstm ? top.gates : top.notes);
        for (int64_t i = 0; i < count; i++) dlr_open_gates(r->lstm, row_at(l, t, first + i));
        for (int64_t i = 0; i < count; i++)
            dlr_pass_gates(r->lstm, row_at(l, t, first + i), h + r->state + i * r->units);
    }
    for (int64_t i = 0; r->lstm && i < count; i++)
        memcpy(h + r->state + i * r->units, row_at(l, r->steps - 1, first + i).notes, (size_t)r->units * sizeof *h);
}

/* ---- The weights' gradients of a small layer ---- */

/* Rows of a span: their numbers in the whole sequence, and their offsets in the sums' gradients. Those are padded, so
 * whole vectors can be read. */
typedef struct span_rows {
    dlr_offsets row[BACKWARD_SPAN_ROWS];
    int64_t count;
} span_rows;

/* Adds `values` [rows, depth], transposed, times the sums' gradients `d` to `result` [depth, width]. */
static void add_products(float *result, int64_t width, const float *values, int64_t depth, const float *d,
                         const span_rows *span) {
    dlr_offsets rows[SMALL_LAYER], steps[BACKWARD_SPAN_ROWS];
    for (int64_t i = 0; i < depth; i++) rows[i] = (dlr_offsets){i, i * width};
    for (int64_t k = 0; k < span->count; k++) steps[k] = (dlr_offsets){span->row[k].source * depth, span->row[k].other};
    dlr_multiply_block(DLR_TILING_OUTER, &(dlr_block){.source = values,
                                                      .strips = d,
                                                      .result = result,
                                                      .rows = rows,
                                                      .steps = steps,
                                                      .row_count = depth,
                                                      .step_count = span->count,
                                                      .columns = width,
                                                      .strip_size = DLR_LANES,
                                                      .accumulate = true});
}

static void add_values(float *restrict sums, const float *values, int64_t count) {
    for (int64_t j = 0; j < count; j++) sums[j] += values[j];
}

/* Adds the task's span that starts at step `start`, whose gradients start at `at`. */
static void add_span(const task *own, int64_t start, int64_t at) {
    const layer *l = own->layer;
    const dlr_recurrence *r = &l->r;
    for (int64_t first = 0; first < own->count; first += l->group_rows) {
        float *sums = l->d_groups + (own->first + first) / l->group_rows * r->end;
        if (start + l->span >= r->steps) memset(sums, 0, (size_t)r->end * sizeof *sums);
        span_rows span;
        span.count = 0;
        for (int64_t t = 0; t < l->span && start + t < r->steps; t++)
            for (int64_t i = first; i < own->count && i < first + l->group_rows; i++)
                span.row[span.count++] =
                    (dlr_offsets){(start + t) * r->batch + own->first + i, at + (t * own->count + i) * l->d_stride};
        add_products(sums, r->width, l->x, r->inputs, l->d_input, &span);
        add_products(sums + r->weight_hh, r->width, l->result, r->units, l->d_hidden, &span);
        for (const dlr_offsets *row = span.row; row < span.row + span.count; row++) {
            add_values(sums + r->bias_ih, l->d_input + row->other, r->width);
            if (!r->lstm) add_values(sums + r->bias_hh, l->d_hidden + row->other, r->width);
        }
    }
}

static void transpose(float *to, const float *from, int64_t rows, int64_t columns) {
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++) *to++ = from[i * columns + j];
}

static void add_groups(const layer *l, float *d) {
    const dlr_recurrence *r = &l->r;
    float *sums = l->d_groups;
    for (int64_t group = 1; group * l->group_rows < r->batch; group++) add_values(sums, sums + group * r->end, r->end);
    transpose(d, sums, r->inputs, r->width);
    transpose(d + r->weight_hh, sums + r->weight_hh, r->units, r->width);
    memcpy(d + r->bias_ih, sums + r->bias_ih, (size_t)r->width * sizeof *d);
    memcpy(d + r->bias_hh, sums + (r->lstm ? r->bias_ih : r->bias_hh), (size_t)r->width * sizeof *d);
}

/* ---- Backwards ---- */

static void prefetch(const float *values, int64_t count) {
    for (int64_t j = 0; j < count; j += 16) __builtin_prefetch(values + j, 0, 2);
}

/* `at` is where the sample's gradients go. The processor does not foresee the jump back to the step before. */
static void retreat_sample(const layer *l, int64_t t, int64_t sample, int64_t at) {
    const dlr_recurrence *r = &l->r;
    int64_t own = sample * r->units;
    if (t > 0) {
        dlr_gate_row next = row_at(l, t - 1, sample);
        prefetch(next.gates, r->width);
        prefetch(next.notes, r->notes);
        prefetch(l->dy + t * r->state + own, r->units);
    }
    dlr_gate_gradients(r->lstm, row_at(l, t, sample),
                       (dlr_gradient_row){l->dy + (t + 1) * r->state + own, l->dh + own, l->carry[t % 2] + own,
                                          l->carry[1 - t % 2] + own, l->d_input + at, l->d_hidden + at});
}

static void retreat(void *argument, int64_t number, int thread) {
    const layer *l = argument;
    const dlr_recurrence *r = &l->r;
    dlr_offsets rows[DLR_BATCH_ROWS];
    task own = task_of(l, number, l->hidden, l->d_stride, rows);
    int64_t start = own.first * r->units, end = start + own.count * r->units;
    for (int64_t j = start; j < end; j++) {
        l->dh[j] = 0;
        l->carry[(r->steps - 1) % 2][j] = r->lstm ? l->dy[(r->steps + 1) * r->state + j] : 0;
    }
    for (int64_t t = r->steps - 1; t >= 0; t--) {
        int64_t row = l->small ? thread * l->span * l->task_rows + t % l->span * own.count : t * r->batch + own.first;
        for (int64_t i = 0; i < own.count; i++) retreat_sample(l, t, own.first + i, (row + i) * l->d_stride);
        multiply_step(&own, l->d_hidden + row * l->d_stride, l->dh + start);
        if (l->small && t % l->span == 0) add_span(&own, t, row * l->d_stride);
    }
    for (int64_t j = start; j < end; j++) {
        l->d_first[j] = l->dh[j] + l->dy[j] + (r->lstm ? 0 : l->carry[1][j]);
        if (r->lstm) l->d_first[r->state + j] = l->carry[1][j];
    }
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
    if (!job->packed) pack_weights(instr, l.packed);
    l.hidden.packed = job->packed ? job->packed : l.packed;
    return l;
}

static void run_through_time(layer *l, dlr_pool_task run) {
    double work = (double)l->r.rows * (double)l->r.width * (double)(l->r.units + l->r.inputs + 16) / DLR_LANES;
    dlr_share_work(&l->products, work, dlr_ceil_div(l->r.batch, l->task_rows), run, l);
}

static void recurrent(const dlr_instr *instr, dlr_cpu_job *job) {
    layer l = begin(instr, job, instr->out[0], instr->out[1]);
    const float *of_input = l.weights + l.r.bias_ih, *of_hidden = l.weights + l.r.bias_hh;
    for (int64_t j = 0; j < l.r.width; j++) l.bias[j] = l.r.lstm ? of_input[j] + of_hidden[j] : of_input[j];
    l.input.packed = (const char *)l.hidden.packed + dlr_step_weight_bytes(&l.hidden);
    l.input.bias = l.bias;
    l.hidden.bias = l.r.lstm ? NULL : of_hidden;
    l.hidden.accumulate = l.r.lstm;
    run_through_time(&l, advance);
}

static void recurrent_grad(const dlr_instr *instr, dlr_cpu_job *job) {
    layer l = begin(instr, job, instr->in[4], instr->in[5]);
    const dlr_recurrence *r = &l.r;
    l.dy = instr->in[3]->data;
    l.d_first = instr->out[0]->data;
    run_through_time(&l, retreat);
    float *d = instr->out[1]->data;
    if (l.small) {
        add_groups(&l, d);
        return;
    }
    multiply(&l, DLR_FIND_WEIGHTS, (dlr_affine){r->rows, r->inputs, l.d_input, l.x, d, d + r->bias_ih});
    multiply(&l, DLR_FIND_WEIGHTS,
             (dlr_affine){r->rows, r->units, l.d_hidden, l.result, d + r->weight_hh, d + r->bias_hh});
    if (instr->out[2])
        multiply(&l, DLR_FIND_VALUES, (dlr_affine){r->rows, r->inputs, l.d_input, instr->out[2]->data, l.weights});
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

static const dlr_stages packing_only = {.needs = needs, .begin = pack_weights};

DLR_ROUTINES(recurrent) = {{DLR_KERNEL_RECURRENT, recurrent, accepts, workspace, .stages = &packing_only},
                           {DLR_KERNEL_RECURRENT_GRAD, recurrent_grad, accepts, workspace},
                           {0}};
