/* A linear layer on one sample: a dot product with each row of the weight, which is read once and where it lies. The
 * general routine's lists and copies would take longer than that. This table is listed before the general one. */
#include "cpu/vector/product.h"

enum { ROWS = 8, BATCH = 128 }; /* of the weight: in a tile, and between two rounds of epilogues */

#define EACH_ROW DLR_UNROLLED for (int i = 0; i < ROWS; i++)

/* Sets ROWS totals. Rows past `count` repeat the last. */
DLR_INLINE void dot_tile(float *totals, const float *x, int64_t depth, const float *weight, int64_t stride,
                         int64_t count) {
    const float *row[ROWS];
    vfloat sums[ROWS];
    EACH_ROW {
        row[i] = weight + dlr_min64(i, count - 1) * stride;
        sums[i] = (vfloat){0};
    }
    int64_t k = 0;
    for (; k + DLR_LANES <= depth; k += DLR_LANES) {
        vfloat values = v_load(x + k);
        EACH_ROW sums[i] = v_multiply_add(sums[i], values, v_load(row[i] + k));
    }
    if (k < depth) {
        vfloat values = v_load_some(x + k, depth - k);
        EACH_ROW sums[i] = v_multiply_add(sums[i], values, v_load_some(row[i] + k, depth - k));
    }
    DLR_UNROLLED for (int i = 0; i < ROWS; i += 4)
        v_four_sums(totals + i, sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
}

static float *data_of(const dlr_view *view) { return view ? view->data : NULL; }

static void multiply_batch(const dlr_instr *instr, int64_t first, int64_t count) {
    const dlr_view *x = instr->in[0], *weight = instr->in[1];
    int64_t depth = x->shape[x->ndim - 1], stride = weight->stride[weight->ndim - 1];
    const float *rows = data_of(weight) + first * stride, *bias = data_of(instr->in[2]);
    float totals[BATCH];
    int64_t i = 0;
    for (; i + ROWS <= count; i += ROWS) dot_tile(totals + i, x->data, depth, rows + i * stride, stride, ROWS);
    if (i < count) dot_tile(totals + i, x->data, depth, rows + i * stride, stride, count - i);
    for (i = 0; i < count; i += DLR_LANES) {
        int64_t lanes = dlr_min64(DLR_LANES, count - i);
        vfloat value = v_load_some(totals + i, lanes);
        if (bias) value += v_load_some(bias + first + i, lanes);
        dlr_finish_vector(value, instr->epilogue, instr->out[0]->data, data_of(instr->addend), data_of(instr->gate),
                          first + i, lanes);
    }
}

typedef struct shares {
    const dlr_instr *instr;
    int64_t outputs, each;
} shares;

static void run_share(void *argument, int64_t share, int thread) {
    (void)thread;
    const shares *all = argument;
    int64_t end = dlr_min64((share + 1) * all->each, all->outputs);
    for (int64_t first = share * all->each; first < end; first += BATCH)
        multiply_batch(all->instr, first, dlr_min64(BATCH, end - first));
}

static void run(const dlr_instr *instr, dlr_cpu_job *job) {
    int64_t outputs = dlr_view_numel(instr->out[0]);
    shares all = {instr, outputs, dlr_ceil_div(outputs, (int64_t)job->threads * ROWS) * ROWS};
    double work = (double)dlr_view_numel(instr->in[1]) / DLR_LANES;
    dlr_share_work(job, work, dlr_ceil_div(outputs, all.each), run_share, &all);
}

static bool is_dense_row(const dlr_view *view) {
    int last = view->ndim - 1;
    return view->stride[last] == 1 && view->shape[last] > 1 && view->shape[last] == dlr_view_numel(view);
}

static bool accepts(const dlr_instr *instr) {
    const dlr_view *weight = instr->in[1], *bias = instr->in[2];
    return weight->dtype == DLR_FLOAT32 && is_dense_row(instr->in[0]) && is_dense_row(instr->out[0]) &&
           weight->stride[weight->ndim - 2] == 1 && (!bias || is_dense_row(bias));
}

DLR_ROUTINES(matvec) = {{DLR_KERNEL_MATMUL, run, accepts, .epilogues = DLR_THEN_ADD | DLR_THEN_RELU | DLR_THEN_GATE},
                        {0}};
