/* Recurrent layers through cuDNN, one layer and direction at a time and with all sequences of one length.
 *
 * The reserve is in the format of whoever wrote it, so a forward pass and its gradient must make the same choice. That
 * depends only on sizes and attributes, and is kept for as long as the device is open. If cuDNN wants a larger reserve
 * than the op has made, the gradient repeats the forward pass. */
#include "cuda/kernels/product_kernels.h"
#include "cuda/kernels/recurrent_kernels.h"
#include "cuda/libraries/method.h"
#include "kernels/recurrence.h"
#include <stdlib.h>

enum { MAX_SHAPES = 1024, MAX_STEPS = 65535 }; /* past these, our own kernels run */

/* The parts of the workspace. cuDNN sees no address inside an operand, which might be ill aligned. */
enum { WORK, LENGTHS, WEIGHTS, Y, FIRST_C, LAST_C, RESERVE, DY, DX, D_FIRST_C, D_WEIGHTS, PARTS };

typedef struct dlr_rnn {
    struct dlr_rnn *next;
    dlr_recurrence r;
    bool tf32, usable;
    cudnnDropoutDescriptor_t dropout;
    cudnnRNNDescriptor_t layer;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state, matrix, bias; /* cuDNN writes to the last two */
    size_t weight_bytes, work_bytes, reserve_bytes;
    size_t offset[PARTS + 1];
} dlr_rnn;

/* ---- Descriptors ---- */

void dlr_rnns_free(struct dlr_cuda_libraries *libraries) {
    const dlr_cudnn *cudnn = &libraries->cudnn;
    for (dlr_rnn *rnn = libraries->rnns, *next; rnn; rnn = next) {
        next = rnn->next;
        if (rnn->layer) cudnn->DestroyRNNDescriptor(rnn->layer);
        if (rnn->dropout) cudnn->DestroyDropoutDescriptor(rnn->dropout);
        if (rnn->x) cudnn->DestroyRNNDataDescriptor(rnn->x);
        if (rnn->y) cudnn->DestroyRNNDataDescriptor(rnn->y);
        if (rnn->state) cudnn->DestroyTensorDescriptor(rnn->state);
        if (rnn->matrix) cudnn->DestroyTensorDescriptor(rnn->matrix);
        if (rnn->bias) cudnn->DestroyTensorDescriptor(rnn->bias);
        free(rnn);
    }
    libraries->rnns = NULL;
}

static bool create(const dlr_cudnn *cudnn, dlr_rnn *rnn) {
    return !cudnn->CreateDropoutDescriptor(&rnn->dropout) && !cudnn->CreateRNNDescriptor(&rnn->layer) &&
           !cudnn->CreateRNNDataDescriptor(&rnn->x) && !cudnn->CreateRNNDataDescriptor(&rnn->y) &&
           !cudnn->CreateTensorDescriptor(&rnn->state) && !cudnn->CreateTensorDescriptor(&rnn->matrix) &&
           !cudnn->CreateTensorDescriptor(&rnn->bias);
}

/* With equal lengths, the packed layout is the dense one. */
static bool describe(const dlr_cudnn *cudnn, dlr_rnn *rnn, const int *lengths) {
    const dlr_recurrence *r = &rnn->r;
    int steps = (int)r->steps, batch = (int)r->batch, inputs = (int)r->inputs, units = (int)r->units;
    cudnnDataType_t type = r->dtype == DLR_FLOAT64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    cudnnMathType_t math = rnn->tf32 || type == CUDNN_DATA_DOUBLE ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    cudnnRNNDataLayout_t layout = CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED;
    return !cudnn->SetDropoutDescriptor(rnn->dropout, cudnn->handle, 0, NULL, 0, 0) &&
           !cudnn->SetRNNDescriptor_v8(rnn->layer, CUDNN_RNN_ALGO_STANDARD, r->lstm ? CUDNN_LSTM : CUDNN_GRU,
                                       CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, type, type,
                                       math, inputs, units, units, 1, rnn->dropout, CUDNN_RNN_PADDED_IO_DISABLED) &&
           !cudnn->SetRNNDataDescriptor(rnn->x, type, layout, steps, batch, inputs, lengths, NULL) &&
           !cudnn->SetRNNDataDescriptor(rnn->y, type, layout, steps, batch, units, lengths, NULL) &&
           !cudnn->SetTensorNdDescriptor(rnn->state, type, 3, (const int[]){1, batch, units},
                                         (const int[]){batch * units, units, 1});
}

static bool measure(const dlr_cudnn *cudnn, dlr_rnn *rnn) {
    size_t inference, unused;
    if (cudnn->GetRNNWeightSpaceSize(cudnn->handle, rnn->layer, &rnn->weight_bytes) ||
        cudnn->GetRNNTempSpaceSizes(cudnn->handle, rnn->layer, CUDNN_FWD_MODE_INFERENCE, rnn->x, &inference, &unused) ||
        cudnn->GetRNNTempSpaceSizes(cudnn->handle, rnn->layer, CUDNN_FWD_MODE_TRAINING, rnn->x, &rnn->work_bytes,
                                    &rnn->reserve_bytes))
        return false;
    if (inference > rnn->work_bytes) rnn->work_bytes = inference;
    const dlr_recurrence *r = &rnn->r;
    size_t element = dlr_element_bytes(r->dtype), state = (size_t)r->state * element, y = (size_t)r->steps * state;
    const size_t bytes[PARTS] = {[WORK] = rnn->work_bytes,
                                 [LENGTHS] = (size_t)r->batch * sizeof(int32_t),
                                 [WEIGHTS] = rnn->weight_bytes,
                                 [Y] = y,
                                 [FIRST_C] = state,
                                 [LAST_C] = state,
                                 [RESERVE] = rnn->reserve_bytes,
                                 [DY] = y,
                                 [DX] = (size_t)(r->rows * r->inputs) * element,
                                 [D_FIRST_C] = state,
                                 [D_WEIGHTS] = rnn->weight_bytes};
    for (int k = 0; k < PARTS; k++) rnn->offset[k + 1] = rnn->offset[k] + dlr_aligned_bytes(bytes[k]);
    return true;
}

/* Whatever keeps cuDNN from describing a layer leaves it to our own kernels. */
static const dlr_rnn *add_rnn(dlr_cuda_job *job, struct dlr_cuda_libraries *libraries, dlr_rnn wanted) {
    const dlr_cudnn *cudnn = dlr_open_cudnn_rnn(job, &libraries->cudnn, &libraries->cublas);
    if (!cudnn) return NULL;
    dlr_rnn *rnn = malloc(sizeof *rnn);
    int *lengths = malloc((size_t)wanted.r.batch * sizeof *lengths);
    if (rnn && lengths) {
        for (int64_t i = 0; i < wanted.r.batch; i++) lengths[i] = (int)wanted.r.steps;
        *rnn = wanted;
        rnn->usable = create(cudnn, rnn) && describe(cudnn, rnn, lengths) && measure(cudnn, rnn);
        rnn->next = libraries->rnns;
        libraries->rnns = rnn;
    } else {
        dlr_cuda_fail(job, DLR_ERROR_MEMORY, "out of host memory");
        free(rnn);
        rnn = NULL;
    }
    free(lengths);
    return rnn;
}

static bool is_same(const dlr_rnn *a, const dlr_rnn *b) {
    return a->r.steps == b->r.steps && a->r.batch == b->r.batch && a->r.inputs == b->r.inputs &&
           a->r.units == b->r.units && a->r.lstm == b->r.lstm && a->r.dtype == b->r.dtype && a->tf32 == b->tf32;
}

static bool prepare(dlr_cuda_job *job, const dlr_instr *instr, dlr_cuda_choice *choice) {
    dlr_rnn wanted = {.r = dlr_recurrence_of(instr), .tf32 = instr->attr[DLR_RECURRENT_TF32]};
    const dlr_recurrence *r = &wanted.r;
    int64_t largest = dlr_max64(dlr_max64(r->reserve, r->end), r->rows * r->inputs);
    if (instr->attr[DLR_RECURRENT_DETERMINISTIC] || r->steps > MAX_STEPS || largest > INT32_MAX) return false;
    struct dlr_cuda_libraries *libraries = dlr_libraries_if_wanted(job);
    if (!libraries) return false;
    const dlr_rnn *rnn = libraries->rnns;
    int count = 0;
    for (; rnn && !is_same(rnn, &wanted); rnn = rnn->next) count++;
    if (!rnn && count < MAX_SHAPES) rnn = add_rnn(job, libraries, wanted);
    if (!rnn || !rnn->usable) return false;
    choice->detail = rnn;
    choice->workspace_bytes = rnn->offset[instr->kernel == DLR_KERNEL_RECURRENT ? RESERVE : PARTS];
    choice->plain = (1u << DLR_MAX_OPERANDS) - 1;
    return true;
}

/* ---- Running ---- */

typedef struct pass {
    dlr_cuda_job *job;
    const dlr_instr *instr;
    const dlr_rnn *rnn;
    const dlr_cudnn *cudnn;
    cudnnTensorDescriptor_t cell; /* NULL for a GRU */
    char *part[PARTS];
    int64_t element; /* bytes */
} pass;

#define CALL(p, name, ...) \
    ((p)->job->status == DLR_OK && \
     dlr_cudnn_check((p)->job, (p)->cudnn, (p)->cudnn->name((p)->cudnn->handle, (p)->rnn->layer, __VA_ARGS__), \
                     "cudnn" #name))

static char *inside(const pass *p, const dlr_view *operand, int64_t offset) {
    return (char *)operand->data + offset * p->element;
}

static dlr_view vector(void *data, dlr_dtype dtype, int64_t count) { return (dlr_view){data, dtype, 1, {count}, {1}}; }

static void copy(const pass *p, void *to, void *from, int64_t count) {
    dlr_view target = vector(to, p->rnn->r.dtype, count), source = vector(from, p->rnn->r.dtype, count);
    if (count) dlr_cuda_copy(p->job, &target, &source);
}

/* Copies between our vector of weights and a weight space. cuDNN numbers the gates as PyTorch orders them, first for
 * the input and then for h. Pieces that follow each other on both sides go in one copy. */
static void move_weights(const pass *p, char *ours, char *space, bool inward) {
    const dlr_recurrence *r = &p->rnn->r;
    int gates = 3 + r->lstm;
    char *run = space;
    int64_t count = 0;
    for (int piece = 0; piece <= 4 * gates; piece++) {
        bool is_bias = piece >= 2 * gates;
        void *places[2] = {NULL, NULL}; /* which stay so after the last piece */
        if (piece < 4 * gates && !CALL(p, GetRNNWeightParams, 0, p->rnn->weight_bytes, space, piece % (2 * gates),
                                       p->rnn->matrix, &places[0], p->rnn->bias, &places[1]))
            return;
        if (places[is_bias] != run + count * p->element) {
            copy(p, inward ? run : ours, inward ? ours : run, count);
            if (piece == 4 * gates) return;
            ours += count * p->element;
            run = places[is_bias];
            count = 0;
        }
        count += r->units * (is_bias ? 1 : piece < gates ? r->inputs : r->units);
    }
}

/* Puts in place what both passes need. */
static pass begin(dlr_cuda_job *job, const dlr_instr *instr, const dlr_rnn *rnn, int parts) {
    const dlr_recurrence *r = &rnn->r;
    dlr_cudnn *cudnn = &(*job->libraries)->cudnn;
    pass p = {job, instr, rnn, cudnn, r->lstm ? rnn->state : NULL, .element = (int64_t)dlr_element_bytes(r->dtype)};
    for (int k = 0; k < parts; k++) p.part[k] = (char *)job->workspace + rnn->offset[k];
    dlr_cudnn_follow_stream(job, cudnn);
    dlr_cuda_fill_words(job, p.part[LENGTHS], r->batch, (int32_t)r->steps);
    move_weights(&p, instr->in[1]->data, p.part[WEIGHTS], true);
    if (r->lstm)
        copy(&p, p.part[FIRST_C], inside(&p, instr->in[2], r->state), r->state);
    else
        p.part[FIRST_C] = p.part[LAST_C] = p.part[D_FIRST_C] = NULL;
    return p;
}

/* Fills Y and LAST_C. Without a reserve, it is for inference. */
static bool call_forward(const pass *p, void *reserve) {
    const dlr_rnn *rnn = p->rnn;
    return CALL(p, RNNForward, reserve ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE,
                (const int32_t *)p->part[LENGTHS], rnn->x, p->instr->in[0]->data, rnn->y, p->part[Y], rnn->state,
                p->instr->in[2]->data, NULL, p->cell, p->part[FIRST_C], p->part[LAST_C], rnn->weight_bytes,
                p->part[WEIGHTS], rnn->work_bytes, p->part[WORK], reserve ? rnn->reserve_bytes : 0, reserve);
}

static bool holds_reserve(const pass *p, const dlr_view *reserve) {
    return reserve && p->rnn->reserve_bytes <= (size_t)(dlr_view_numel(reserve) * p->element);
}

static void run_forward(dlr_cuda_job *job, const dlr_instr *instr, const void *detail) {
    pass p = begin(job, instr, detail, RESERVE);
    const dlr_recurrence *r = &p.rnn->r;
    const dlr_view *result = instr->out[0], *reserve = instr->out[1];
    if (!call_forward(&p, holds_reserve(&p, reserve) ? reserve->data : NULL)) return;
    copy(&p, result->data, instr->in[2]->data, r->state);
    copy(&p, inside(&p, result, r->state), p.part[Y], r->steps * r->state);
    if (r->lstm) copy(&p, inside(&p, result, (r->steps + 1) * r->state), p.part[LAST_C], r->state);
}

/* The result's first row is the first h, so its gradient joins that state's, as a bias joins a product. */
static void add_first_row(const pass *p) {
    const dlr_recurrence *r = &p->rnn->r;
    dlr_view sum = dlr_dense_matrix(p->instr->out[0]->data, r->dtype, 1, r->state);
    dlr_view row = vector(p->instr->in[3]->data, r->dtype, r->state);
    dlr_cuda_finish_product(p->job, &(dlr_instr){DLR_KERNEL_MATMUL, .in = {[2] = &row}, .out = {&sum}});
}

static void run_gradient(dlr_cuda_job *job, const dlr_instr *instr, const void *detail) {
    const dlr_rnn *rnn = detail;
    const dlr_recurrence *r = &rnn->r;
    pass p = begin(job, instr, rnn, PARTS);
    if (holds_reserve(&p, instr->in[5])) { /* cuDNN changes it, and a retained graph will want it again */
        copy(&p, p.part[RESERVE], instr->in[5]->data, dlr_ceil_div((int64_t)rnn->reserve_bytes, p.element));
        copy(&p, p.part[Y], inside(&p, instr->in[4], r->state), r->steps * r->state);
    } else {
        call_forward(&p, p.part[RESERVE]);
    }
    copy(&p, p.part[DY], inside(&p, instr->in[3], r->state), r->steps * r->state);
    if (r->lstm) copy(&p, p.part[LAST_C], inside(&p, instr->in[3], (r->steps + 1) * r->state), r->state);
    dlr_cuda_fill_words(job, p.part[D_WEIGHTS], dlr_ceil_div((int64_t)rnn->weight_bytes, sizeof(int32_t)), 0);

    const int32_t *lengths = (const int32_t *)p.part[LENGTHS];
    const void *x = instr->in[0]->data, *h = instr->in[2]->data;
    void *dx = instr->out[2] ? instr->out[2]->data : p.part[DX];
    if (!CALL(&p, RNNBackwardData_v8, lengths, rnn->y, p.part[Y], p.part[DY], rnn->x, dx, rnn->state, h, NULL,
              instr->out[0]->data, p.cell, p.part[FIRST_C], p.part[LAST_C], p.part[D_FIRST_C], rnn->weight_bytes,
              p.part[WEIGHTS], rnn->work_bytes, p.part[WORK], rnn->reserve_bytes, p.part[RESERVE]) ||
        !CALL(&p, RNNBackwardWeights_v8, CUDNN_WGRAD_MODE_ADD, lengths, rnn->x, x, rnn->state, h, rnn->y, p.part[Y],
              rnn->weight_bytes, p.part[D_WEIGHTS], rnn->work_bytes, p.part[WORK], rnn->reserve_bytes, p.part[RESERVE]))
        return;
    add_first_row(&p);
    if (r->lstm) copy(&p, inside(&p, instr->out[0], r->state), p.part[D_FIRST_C], r->state);
    move_weights(&p, instr->out[1]->data, p.part[D_WEIGHTS], false);
}

DLR_CUDA_ROUTINES(rnn) = {
    {DLR_KERNEL_RECURRENT, run_forward, prepare}, {DLR_KERNEL_RECURRENT_GRAD, run_gradient, prepare}, {0}};
