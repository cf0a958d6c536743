/* The three passes of the RNN API. The reserve starts with four values for each step, sample and unit, and then a mark
 * of the pass that wrote it. The forward pass leaves the input's sums there. The data's gradient replaces them by their
 * gradients, and for a GRU adds that of the last gate's hidden sum. */
#include "rnn_double.h"

enum { LENGTHS, X, Y, DY, DX, HX, HY, DHY, DHX, CX, CY, DCY, DCX, WEIGHTS, WORK, RESERVE, BUFFERS };
static const char *const names[] = {"devSeqLengths", "x",           "y",  "dy", "dx",  "hx",  "hy",
                                    "dhy",           "dhx",         "cx", "cy", "dcy", "dcx", "weightSpace",
                                    "workSpace",     "reserveSpace"};
enum { AFTER_FORWARD = 7001, AFTER_DATA };

typedef struct pass {
    const char *call;
    recurrence r;
    void (*compute)(const struct pass *p, double **values);
    unsigned written;            /* a bit for each buffer */
    const void *buffer[BUFFERS]; /* an absent state counts as zeros */
    size_t bytes[BUFFERS];
    int device;
} pass;

/* ---- Arithmetic ---- */

static double logistic(double x) { return 0.5 + 0.5 * tanh(x / 2); }

/* The gates of one sample are 4 * units apart, whatever their number. */
static void add_sums(const pass *p, const double *weights, bool of_input, const double *values, double *sums) {
    const struct cudnnRNNStruct *layer = &p->r.layer;
    int64_t units = layer->units, depth = of_input ? layer->inputs : units;
    for (int gate = 0; gate < layer->gates; gate++) {
        int linear = of_input ? gate : layer->gates + gate;
        const double *matrix = weights + piece_offset(layer, linear, false);
        const double *bias = weights + piece_offset(layer, linear, true);
        for (int64_t j = 0; j < units; j++) sums[gate * units + j] += bias[j];
        multiply_add(units, 1, depth, matrix, depth, 1, values, 1, sums + gate * units, 1);
    }
}

/* One step of one sample, from its input's sums. Sets h, c, the open gates and the hidden sums. */
static void step(const pass *p, const double *weights, const double *sums, double *h, double *c, double *open,
                 double *hidden) {
    int64_t units = p->r.layer.units;
    memset(hidden, 0, (size_t)(4 * units) * sizeof *hidden);
    add_sums(p, weights, false, h, hidden);
    for (int64_t a = 0, b = units, g = 2 * units, o = 3 * units; a < units; a++, b++, g++, o++) {
        open[a] = logistic(sums[a] + hidden[a]);
        open[b] = logistic(sums[b] + hidden[b]);
        if (p->r.layer.gates == 3) {
            open[g] = tanh(sums[g] + open[a] * hidden[g]);
            h[a] = (1 - open[b]) * open[g] + open[b] * h[a];
        } else {
            open[g] = tanh(sums[g] + hidden[g]);
            open[o] = logistic(sums[o] + hidden[o]);
            c[a] = open[b] * c[a] + open[a] * open[g];
            h[a] = open[o] * tanh(c[a]);
        }
    }
}

static double *mark_of(const pass *p, double **values) {
    return values[RESERVE] + 4 * p->r.steps * p->r.batch * p->r.layer.units;
}

static void compute_forward(const pass *p, double **values) {
    const recurrence *r = &p->r;
    int64_t units = r->layer.units;
    size_t row_bytes = (size_t)units * sizeof(double);
    double *room = zeros((size_t)(12 * units), sizeof *room);
    memcpy(values[HY], values[HX], (size_t)r->batch * row_bytes);
    memcpy(values[CY], values[CX], (size_t)r->batch * row_bytes);
    for (int64_t row = 0; row < r->steps * r->batch; row++) {
        double *sums = r->reserve_bytes ? values[RESERVE] + 4 * row * units : room;
        double *h = values[HY] + row % r->batch * units, *c = values[CY] + row % r->batch * units;
        memset(sums, 0, 4 * row_bytes);
        add_sums(p, values[WEIGHTS], true, values[X] + row * r->layer.inputs, sums);
        step(p, values[WEIGHTS], sums, h, c, room + 4 * units, room + 8 * units);
        memcpy(values[Y] + row * units, h, row_bytes);
    }
    if (r->reserve_bytes) *mark_of(p, values) = AFTER_FORWARD;
    free(room);
}

/* Where a row of the reserve has the gradient of a linear layer's sums. */
static int64_t slot_of(const struct cudnnRNNStruct *layer, int linear) {
    return (int64_t)(layer->gates == 3 && linear == 5 ? 3 : linear % layer->gates) * layer->units;
}

/* `past` has the step's open gates, its hidden sums, and c before and after it. Turns dh and dc into what reaches the
 * step before without a product. */
static void step_back(const pass *p, const double *past, const double *h_before, double *dh, double *dc, double *d) {
    int64_t units = p->r.layer.units;
    const double *open = past, *hidden = past + 4 * units, *c_before = past + 8 * units, *c = past + 9 * units;
    for (int64_t a = 0, b = units, g = 2 * units, o = 3 * units; a < units; a++, b++, g++, o++) {
        if (p->r.layer.gates == 3) {
            d[g] = dh[a] * (1 - open[b]) * (1 - open[g] * open[g]);
            d[o] = d[g] * open[a];
            d[a] = d[g] * hidden[g];
            d[b] = dh[a] * (h_before[a] - open[g]);
            dh[a] *= open[b];
        } else {
            dc[a] += dh[a] * open[o] / (cosh(c[a]) * cosh(c[a]));
            d[o] = dh[a] * tanh(c[a]) * open[o] * (1 - open[o]);
            d[g] = dc[a] * open[a] * (1 - open[g] * open[g]);
            d[a] = dc[a] * open[g];
            d[b] = dc[a] * c_before[a];
            dc[a] *= open[b];
            dh[a] = 0;
        }
        d[a] *= open[a] * (1 - open[a]);
        d[b] *= open[b] * (1 - open[b]);
    }
}

static const double *h_before(const pass *p, double **values, int64_t row) {
    int64_t units = p->r.layer.units;
    return row < p->r.batch ? values[HX] + row * units : values[Y] + (row - p->r.batch) * units;
}

static void compute_data(const pass *p, double **values) {
    const struct cudnnRNNStruct *layer = &p->r.layer;
    int64_t units = layer->units, batch = p->r.batch, rows = p->r.steps * batch;
    size_t row_bytes = (size_t)units * sizeof(double);
    REQUIRE_IN(p->call, *mark_of(p, values) == AFTER_FORWARD, "the reserve is not as a training pass left it");
    double *history = zeros((size_t)(rows * 10 + 1), row_bytes), *h = history + rows * 10 * units;
    for (int64_t row = 0; row < rows; row++) {
        double *past = history + row * 10 * units, *c = values[CX] + row % batch * units;
        memcpy(h, h_before(p, values, row), row_bytes);
        memcpy(past + 8 * units, c, row_bytes);
        step(p, values[WEIGHTS], values[RESERVE] + 4 * row * units, h, c, past, past + 4 * units);
        memcpy(past + 9 * units, c, row_bytes);
    }
    memcpy(values[DHX], values[DHY], (size_t)batch * row_bytes);
    memcpy(values[DCX], values[DCY], (size_t)batch * row_bytes);
    memset(values[DX], 0, (size_t)(rows * layer->inputs) * sizeof(double));
    for (int64_t row = rows - 1; row >= 0; row--) {
        double *d = values[RESERVE] + 4 * row * units, *dh = values[DHX] + row % batch * units;
        for (int64_t j = 0; j < units; j++) dh[j] += values[DY][row * units + j];
        step_back(p, history + row * 10 * units, h_before(p, values, row), dh, values[DCX] + row % batch * units, d);
        for (int linear = 0; linear < 2 * layer->gates; linear++) {
            int64_t depth = linear < layer->gates ? layer->inputs : units;
            multiply_add(1, depth, units, d + slot_of(layer, linear), 0, 1,
                         values[WEIGHTS] + piece_offset(layer, linear, false), depth,
                         linear < layer->gates ? values[DX] + row * depth : dh, 0);
        }
    }
    *mark_of(p, values) = AFTER_DATA;
    free(history);
}

static void compute_weights(const pass *p, double **values) {
    const struct cudnnRNNStruct *layer = &p->r.layer;
    int64_t units = layer->units;
    REQUIRE_IN(p->call, *mark_of(p, values) == AFTER_DATA, "the reserve is not as the data's gradient left it");
    for (int64_t row = 0; row < p->r.steps * p->r.batch; row++) {
        for (int linear = 0; linear < 2 * layer->gates; linear++) {
            const double *d = values[RESERVE] + 4 * row * units + slot_of(layer, linear);
            int64_t depth = linear < layer->gates ? layer->inputs : units;
            multiply_add(units, depth, 1, d, 1, 0,
                         linear < layer->gates ? values[X] + row * depth : h_before(p, values, row), 0,
                         values[WEIGHTS] + piece_offset(layer, linear, false), depth);
            double *bias = values[WEIGHTS] + piece_offset(layer, linear, true);
            for (int64_t j = 0; j < units; j++) bias[j] += d[j];
        }
    }
}

/* ---- Queueing ---- */

static dlr_double_range range_of(const pass *p, int k) {
    return (dlr_double_range){names[k], p->buffer[k], p->buffer[k] ? p->bytes[k] : 0};
}

static array array_of(const pass *p, int k) {
    int64_t count = (int64_t)(p->bytes[k] / p->r.element);
    return (array){storage_type(p->r.layer.type), (void *)p->buffer[k], {1, 1, 1, 1, count}, {0, 0, 0, 0, 1}};
}

static bool run_pass(void *argument) {
    const pass *p = argument;
    for (int k = 0; k < BUFFERS; k++)
        if (range_of(p, k).bytes) dlr_double_check_range(p->call, p->device, range_of(p, k));
    for (int64_t i = 0; i < p->r.batch; i++)
        REQUIRE_IN(p->call, ((const int32_t *)p->buffer[LENGTHS])[i] == p->r.steps, "devSeqLengths differs from x's");
    memset((void *)p->buffer[WORK], 0xff, p->bytes[WORK]);
    double *values[BUFFERS] = {NULL};
    for (int k = X; k < BUFFERS; k++) {
        array given = array_of(p, k);
        values[k] = range_of(p, k).bytes ? gather(&given) : zeros((size_t)array_count(&given) + 1, sizeof(double));
        if (p->r.layer.tf32 && !(p->written >> k & 1) && (k == X || k == WEIGHTS))
            round_to_bits(values[k], array_count(&given), TF32_BITS);
    }
    p->compute(p, values);
    for (int k = X; k < BUFFERS; k++) {
        array given = array_of(p, k);
        if (p->written >> k & 1 && range_of(p, k).bytes) scatter(&given, values[k]);
        free(values[k]);
    }
    return true;
}

/* `given` has the sizes of the three spaces, and `needed` a bit for each other buffer that may not be NULL. */
static cudnnStatus_t queue(cudnnHandle_t handle, pass *p, const size_t *given, unsigned needed) {
    const recurrence *r = &p->r;
    size_t rows = (size_t)(r->steps * r->batch) * r->element, units = (size_t)r->layer.units;
    for (int k = HX; k <= DCX; k++) p->bytes[k] = (size_t)r->batch * units * r->element;
    p->bytes[LENGTHS] = (size_t)r->batch * sizeof(int32_t);
    p->bytes[X] = p->bytes[DX] = rows * (size_t)r->layer.inputs;
    p->bytes[Y] = p->bytes[DY] = rows * units;
    p->bytes[WEIGHTS] = r->weight_bytes;
    p->bytes[WORK] = r->work_bytes;
    p->bytes[RESERVE] = r->reserve_bytes;
    p->device = handle->device;
    for (int k = 0; k < BUFFERS; k++) {
        bool is_space = k >= WEIGHTS && p->bytes[k];
        REQUIRE_IN(p->call, p->buffer[k] || !(is_space || k == LENGTHS || needed >> k & 1), "%s is NULL", names[k]);
        REQUIRE_IN(p->call, !is_space || given[k - WEIGHTS] >= p->bytes[k], "%s is too small", names[k]);
        REQUIRE_IN(p->call, (uintptr_t)p->buffer[k] % 16 == 0, "%s is not aligned to 16 bytes", names[k]);
        for (int other = 0; other < BUFFERS && (p->written >> k & 1 || k == WORK); other++)
            REQUIRE_IN(p->call, other == k || !ranges_overlap(range_of(p, k), range_of(p, other)), "%s overlaps %s",
                       names[k], names[other]);
    }
    if (refuses("capture") && dlr_double_invalidate_capture(handle->stream))
        return CUDNN_STATUS_EXECUTION_FAILED_CUDART;
    dlr_double_work work = {p->call, run_pass, free, memcpy(zeros(1, sizeof *p), p, sizeof *p), .microseconds = 600};
    return dlr_double_queue(handle->stream, &work) ? CUDNN_STATUS_EXECUTION_FAILED_CUDART : CUDNN_STATUS_SUCCESS;
}

static void check_cell(const char *call, const recurrence *r, cudnnTensorDescriptor_t cell) {
    REQUIRE_IN(call, r->layer.gates == 4 || !cell, "only an LSTM has a cDesc");
    if (r->layer.gates == 4) check_state(call, r, cell);
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, cudnnForwardMode_t fwdMode,
                              const int32_t devSeqLengths[], cudnnRNNDataDescriptor_t xDesc, const void *x,
                              cudnnRNNDataDescriptor_t yDesc, void *y, cudnnTensorDescriptor_t hDesc, const void *hx,
                              void *hy, cudnnTensorDescriptor_t cDesc, const void *cx, void *cy, size_t weightSpaceSize,
                              const void *weightSpace, size_t workSpaceSize, void *workSpace, size_t reserveSpaceSize,
                              void *reserveSpace) {
    ENTER(CUDNN_STATUS_EXECUTION_FAILED);
    recurrence r = read_recurrence(__func__, handle, rnnDesc, fwdMode == CUDNN_FWD_MODE_TRAINING, xDesc, yDesc);
    check_state(__func__, &r, hDesc);
    check_cell(__func__, &r, cDesc);
    pass p = {__func__,
              r,
              compute_forward,
              1u << Y | 1u << HY | 1u << CY | 1u << RESERVE,
              {devSeqLengths, x, y, [HX] = hx, hy, [CX] = cx, cy, [WEIGHTS] = weightSpace, workSpace, reserveSpace}};
    return queue(handle, &p, (const size_t[]){weightSpaceSize, workSpaceSize, reserveSpaceSize}, 1u << X | 1u << Y);
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, const int32_t devSeqLengths[],
                                      cudnnRNNDataDescriptor_t yDesc, const void *y, const void *dy,
                                      cudnnRNNDataDescriptor_t xDesc, void *dx, cudnnTensorDescriptor_t hDesc,
                                      const void *hx, const void *dhy, void *dhx, cudnnTensorDescriptor_t cDesc,
                                      const void *cx, const void *dcy, void *dcx, size_t weightSpaceSize,
                                      const void *weightSpace, size_t workSpaceSize, void *workSpace,
                                      size_t reserveSpaceSize, void *reserveSpace) {
    ENTER(CUDNN_STATUS_EXECUTION_FAILED);
    recurrence r = read_recurrence(__func__, handle, rnnDesc, true, xDesc, yDesc);
    check_state(__func__, &r, hDesc);
    check_cell(__func__, &r, cDesc);
    pass p = {__func__,
              r,
              compute_data,
              1u << DX | 1u << DHX | 1u << DCX | 1u << RESERVE,
              {devSeqLengths, [Y] = y, dy, dx, hx, [DHY] = dhy, dhx, cx, [DCY] = dcy, dcx, weightSpace, workSpace,
               reserveSpace}};
    return queue(handle, &p, (const size_t[]){weightSpaceSize, workSpaceSize, reserveSpaceSize},
                 1u << Y | 1u << DY | 1u << DX);
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, cudnnWgradMode_t addGrad,
                                         const int32_t devSeqLengths[], cudnnRNNDataDescriptor_t xDesc, const void *x,
                                         cudnnTensorDescriptor_t hDesc, const void *hx, cudnnRNNDataDescriptor_t yDesc,
                                         const void *y, size_t weightSpaceSize, void *dweightSpace,
                                         size_t workSpaceSize, void *workSpace, size_t reserveSpaceSize,
                                         void *reserveSpace) {
    ENTER(CUDNN_STATUS_EXECUTION_FAILED);
    recurrence r = read_recurrence(__func__, handle, rnnDesc, true, xDesc, yDesc);
    check_state(__func__, &r, hDesc);
    if (addGrad != CUDNN_WGRAD_MODE_ADD) return CUDNN_STATUS_NOT_SUPPORTED;
    pass p = {__func__,
              r,
              compute_weights,
              1u << WEIGHTS,
              {devSeqLengths, x, y, [HX] = hx, [WEIGHTS] = dweightSpace, workSpace, reserveSpace}};
    return queue(handle, &p, (const size_t[]){weightSpaceSize, workSpaceSize, reserveSpaceSize}, 1u << X | 1u << Y);
}
