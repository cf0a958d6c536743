/* Recurrent layers in float32. What does not depend on the order of steps is one large product for each weight. In
 * between, each task takes some samples through all steps, with weight_hh packed once, so that threads never meet. */
#include "cpu/vector/gates.h"
#include "cpu/vector/product.h"
#include "kernels/recurrence.h"

enum { MAX_DEPTH = 512 }; /* a panel of the packed weight stays in the first-level cache */

extern DLR_ROUTINES(products);

typedef struct layer {
    dlr_recurrence r;
    bool backward;
    int64_t task_rows;
    int64_t depth, columns; /* of one step's product */
    float *strips;
    dlr_offsets *rows, *steps;
    const float *weights, *first, *dy;
    float *result, *gates, *notes;
    float *d_input, *d_hidden, *d_first, *dh, *carry; /* dh is what comes through the product */
    dlr_cpu_job products;                             /* with the rest of the workspace */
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

/* Returns the bytes that come before the products' part. `memory` may be NULL. */
static size_t lay_out(const dlr_instr *instr, int threads, char *memory, layer *l) {
    dlr_recurrence r = dlr_recurrence_of(instr);
    bool backward = instr->kernel == DLR_KERNEL_RECURRENT_GRAD;
    *l = (layer){r, backward, .depth = backward ? r.width : r.units, .columns = backward ? r.units : r.width};
    int64_t tasks = dlr_ceil_div(r.batch, (int64_t)threads * DLR_BATCH_ROWS) * threads;
    l->task_rows = dlr_ceil_div(r.batch, tasks);
    size_t used = 0;
    l->strips = take(memory, &used, dlr_ceil_div(l->columns, DLR_LANES) * dlr_strip_size(l->depth), sizeof(float));
    l->rows = take(memory, &used, l->task_rows, sizeof(dlr_offsets));
    l->steps = take(memory, &used, l->depth, sizeof(dlr_offsets));
    if (backward) {
        l->d_input = take(memory, &used, r.rows * r.width, sizeof(float));
        l->d_hidden = r.lstm ? l->d_input : take(memory, &used, r.rows * r.width, sizeof(float));
        l->dh = take(memory, &used, r.state, sizeof(float));
        l->carry = take(memory, &used, r.state, sizeof(float));
    } else if (!instr->out[1]) {
        l->gates = take(memory, &used, r.reserve, sizeof(float));
    }
    return used;
}

static size_t workspace(const dlr_instr *instr, int threads) {
    layer l;
    size_t own = lay_out(instr, threads, NULL, &l);
    if (!l.backward) return own + (size_t)product_bytes(&l, DLR_FIND_SUMS, l.r.inputs, threads);
    int64_t most = dlr_max64(product_bytes(&l, DLR_FIND_WEIGHTS, l.r.inputs, threads),
                             product_bytes(&l, DLR_FIND_WEIGHTS, l.r.units, threads));
    return own + (size_t)dlr_max64(most, product_bytes(&l, DLR_FIND_VALUES, l.r.inputs, threads));
}

/* ---- One step's product ---- */

static void pack_weight(const layer *l) {
    for (int64_t k = 0; k < l->depth; k++) l->steps[k] = (dlr_offsets){l->backward ? k * l->r.units : k, k * DLR_LANES};
    dlr_pack_strips(&(dlr_packing){.matrix = (float *)l->weights + l->r.weight_hh,
                                   .strips = l->strips,
                                   .columns = l->columns,
                                   .column_stride = l->backward ? 1 : l->r.units,
                                   .strip_size = dlr_strip_size(l->depth),
                                   .items = l->steps,
                                   .count = l->depth});
    for (int64_t k = 0; k < l->depth; k++) l->steps[k].source = k;
    for (int64_t i = 0; i < l->task_rows; i++) l->rows[i] = (dlr_offsets){i * l->depth, i * l->columns};
}

/* `block` has the source, the result, the number of rows, the bias and whether to accumulate. */
static void multiply_step(const layer *l, dlr_block block) {
    block.strips = l->strips;
    block.strip_size = dlr_strip_size(l->depth);
    block.rows = l->rows;
    block.columns = l->columns;
    block.bias_stride = block.source_advance = 1;
    int64_t most = dlr_even_block(l->depth, MAX_DEPTH, DLR_STEP_RUN);
    for (int64_t first = 0; first < l->depth; first += most) {
        block.steps = l->steps + first;
        block.step_count = dlr_min64(most, l->depth - first);
        block.regular_steps = block.step_count / DLR_STEP_RUN * DLR_STEP_RUN;
        dlr_multiply_block(DLR_TILING_OUTER, &block);
        block.accumulate = true;
        block.bias = NULL;
    }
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
        multiply_step(l, (dlr_block){.source = h,
                                     .result = r->lstm ? top.gates : top.notes,
                                     .row_count = count,
                                     .accumulate = r->lstm,
                                     .bias = l->weights + r->bias_hh});
        for (int64_t i = 0; i < count; i++) dlr_open_gates(r->lstm, row_at(l, t, first + i));
        for (int64_t i = 0; i < count; i++)
            dlr_pass_gates(r->lstm, row_at(l, t, first + i), h + r->state + i * r->units);
    }
    for (int64_t i = 0; r->lstm && i < count; i++)
        memcpy(h + r->state + i * r->units, row_at(l, r->steps - 1, first + i).notes, (size_t)r->units * sizeof *h);
}

static void retreat(const layer *l, int64_t first, int64_t count) {
    const dlr_recurrence *r = &l->r;
    int64_t start = first * r->units, end = start + count * r->units;
    for (int64_t j = start; j < end; j++) {
        l->dh[j] = 0;
        l->carry[j] = r->lstm ? l->dy[(r->steps + 1) * r->state + j] : 0;
    }
    for (int64_t t = r->steps - 1; t >= 0; t--) {
        for (int64_t sample = first; sample < first + count; sample++) {
            int64_t sums = (t * r->batch + sample) * r->width, own = sample * r->units;
            dlr_gate_gradients(r->lstm, row_at(l, t, sample),
                               (dlr_gradient_row){l->dy + (t + 1) * r->state + own, l->dh + own, l->carry + own,
                                                  l->d_input + sums, l->d_hidden + sums});
        }
        multiply_step(l, (dlr_block){.source = l->d_hidden + (t * r->batch + first) * r->width,
                                     .result = l->dh + start,
                                     .row_count = count});
    }
    for (int64_t j = start; j < end; j++) {
        l->d_first[j] = l->dh[j] + l->dy[j] + (r->lstm ? 0 : l->carry[j]);
        if (r->lstm) l->d_first[r->state + j] = l->carry[j];
    }
}

static void run_samples(void *argument, int64_t task, int thread) {
    (void)thread;
    const layer *l = argument;
    int64_t first = task * l->task_rows;
    (l->backward ? retreat : advance)(l, first, dlr_min64(l->task_rows, l->r.batch - first));
}

static void run_through_time(layer *l, dlr_cpu_job *job) {
    pack_weight(l);
    double work = (double)l->r.rows * (double)l->r.width * (double)(l->r.units + 16) / DLR_LANES;
    dlr_share_work(job, work, dlr_ceil_div(l->r.batch, l->task_rows), run_samples, l);
}

/* ---- The routines ---- */

static layer begin(const dlr_instr *instr, const dlr_cpu_job *job, const dlr_view *result, const dlr_view *reserve) {
    layer l;
    size_t own = lay_out(instr, job->threads, job->workspace, &l);
    l.products = *job;
    l.products.workspace = (char *)job->workspace + own;
    l.weights = instr->in[1]->data;
    l.first = instr->in[2]->data;
    l.result = result->data;
    if (reserve) l.gates = reserve->data;
    l.notes = l.gates + l.r.rows * l.r.width;
    return l;
}

static void recurrent(const dlr_instr *instr, dlr_cpu_job *job) {
    layer l = begin(instr, job, instr->out[0], instr->out[1]);
    multiply(&l, DLR_FIND_SUMS,
             (dlr_affine){l.r.rows, l.r.inputs, l.gates, instr->in[0]->data, l.weights, l.weights + l.r.bias_ih});
    run_through_time(&l, job);
}

static void recurrent_grad(const dlr_instr *instr, dlr_cpu_job *job) {
    layer l = begin(instr, job, instr->in[4], instr->in[5]);
    const dlr_recurrence *r = &l.r;
    l.dy = instr->in[3]->data;
    l.d_first = instr->out[0]->data;
    run_through_time(&l, job);
    float *d = instr->out[1]->data;
    multiply(&l, DLR_FIND_WEIGHTS, (dlr_affine){r->rows, r->inputs, l.d_input, instr->in[0]->data, d, d + r->bias_ih});
    multiply(&l, DLR_FIND_WEIGHTS,
             (dlr_affine){r->rows, r->units, l.d_hidden, l.result, d + r->weight_hh, d + r->bias_hh});
    if (instr->out[2])
        multiply(&l, DLR_FIND_VALUES, (dlr_affine){r->rows, r->inputs, l.d_input, instr->out[2]->data, l.weights});
}

static bool accepts(const dlr_instr *instr) {
    return instr->in[0]->dtype == DLR_FLOAT32 && (instr->kernel == DLR_KERNEL_RECURRENT || instr->in[5]);
}

DLR_ROUTINES(recurrent) = {{DLR_KERNEL_RECURRENT, recurrent, accepts, workspace},
                           {DLR_KERNEL_RECURRENT_GRAD, recurrent_grad, accepts, workspace},
                           {0}};
