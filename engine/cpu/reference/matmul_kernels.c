/* The matrix product in double precision, or in integers that wrap around. This is also what float64 runs on, so it
 * works in square blocks that stay in cache. */
#include "cpu/element.h"
#include "cpu/routine.h"

enum { BLOCK = 32 };

/* One block of one output matrix; the offsets are those of the three matrices. */
typedef struct block {
    const dlr_instr *instr;
    int64_t a, b, out;
    int64_t row, rows, column, columns, depth;
} block;

static int64_t offset_in_matrix(const dlr_view *view, int64_t row, int64_t column) {
    return row * view->stride[view->ndim - 2] + column * view->stride[view->ndim - 1];
}

static int64_t offset_of_matrix(const dlr_view *view, int64_t number) {
    dlr_view batch = *view;
    batch.ndim -= 2;
    return dlr_offset_of(&batch, number);
}

static void multiply_reals(const block *at) {
    const dlr_view *a = at->instr->in[0], *b = at->instr->in[1], *bias = at->instr->in[2], *out = at->instr->out[0];
    double sums[BLOCK][BLOCK] = {{0}}, right[BLOCK][BLOCK] = {{0}}, left[BLOCK];
    for (int64_t first = 0; first < at->depth; first += BLOCK) {
        int64_t depth = dlr_min64(BLOCK, at->depth - first);
        for (int64_t k = 0; k < depth; k++)
            for (int64_t j = 0; j < at->columns; j++)
                right[k][j] = dlr_load(b, at->b + offset_in_matrix(b, first + k, at->column + j));
        for (int64_t i = 0; i < at->rows; i++) {
            for (int64_t k = 0; k < depth; k++)
                left[k] = dlr_load(a, at->a + offset_in_matrix(a, at->row + i, first + k));
            for (int64_t k = 0; k < depth; k++)
                for (int64_t j = 0; j < at->columns; j++) sums[i][j] += left[k] * right[k][j];
        }
    }
    for (int64_t i = 0; i < at->rows; i++)
        for (int64_t j = 0; j < at->columns; j++) {
            if (bias) sums[i][j] += dlr_load(bias, (at->column + j) * bias->stride[0]);
            dlr_store(out, at->out + offset_in_matrix(out, at->row + i, at->column + j), sums[i][j]);
        }
}

static void multiply_integers(const block *at) {
    const dlr_view *a = at->instr->in[0], *b = at->instr->in[1], *bias = at->instr->in[2], *out = at->instr->out[0];
    for (int64_t i = at->row; i < at->row + at->rows; i++)
        for (int64_t j = at->column; j < at->column + at->columns; j++) {
            uint64_t sum = bias ? (uint64_t)dlr_load_int(bias, j * bias->stride[0]) : 0;
            for (int64_t k = 0; k < at->depth; k++)
                sum += (uint64_t)dlr_load_int(a, at->a + offset_in_matrix(a, i, k)) *
                       (uint64_t)dlr_load_int(b, at->b + offset_in_matrix(b, k, j));
            dlr_store_int(out, at->out + offset_in_matrix(out, i, j), (int64_t)sum);
        }
}

static void multiply_block(void *argument, int64_t task, int thread) {
    (void)thread;
    const dlr_instr *instr = argument;
    const dlr_view *out = instr->out[0];
    int64_t rows = out->shape[out->ndim - 2], columns = out->shape[out->ndim - 1];
    int64_t down = dlr_ceil_div(rows, BLOCK), across = dlr_ceil_div(columns, BLOCK), matrix = task / across / down;
    block at = {.instr = instr,
                .a = offset_of_matrix(instr->in[0], matrix),
                .b = offset_of_matrix(instr->in[1], matrix),
                .out = offset_of_matrix(out, matrix),
                .row = task / across % down * BLOCK,
                .column = task % across * BLOCK,
                .depth = instr->in[0]->shape[out->ndim - 1]};
    at.rows = dlr_min64(BLOCK, rows - at.row);
    at.columns = dlr_min64(BLOCK, columns - at.column);
    (dlr_is_float(out->dtype) ? multiply_reals : multiply_integers)(&at);
}

static void run_matmul(const dlr_instr *instr, dlr_cpu_job *job) {
    dlr_view blocks = *instr->out[0];
    for (int d = blocks.ndim - 2; d < blocks.ndim; d++) blocks.shape[d] = dlr_ceil_div(blocks.shape[d], BLOCK);
    dlr_parallel(job->pool, dlr_view_numel(&blocks), multiply_block, (void *)instr);
}

DLR_ROUTINES(matmul) = {{.kernel = DLR_KERNEL_MATMUL, .run = run_matmul}, {0}};
