/* The normalisation kernels, in float64. */
#include "cpu/element.h"
#include "cpu/routine.h"

/* Steps `index` through the positions of `x` in row-major order. */
static void advance(const dlr_view *x, int64_t *index) {
    for (int d = x->ndim - 1; d >= 0 && ++index[d] == x->shape[d]; d--) index[d] = 0;
}

#define FOR_EACH(index, x) \
    for (int64_t index[DLR_MAX_DIMS] = {0}, left = dlr_view_numel(x); left > 0; left--, advance(x, index))

static int64_t offset_at(const dlr_view *view, const int64_t *index) {
    int64_t offset = 0;
    for (int d = 0; d < view->ndim; d++)
        if (view->shape[d] > 1) offset += index[d] * view->stride[d];
    return offset;
}

static double at(const dlr_view *view, const int64_t *index) { return dlr_load(view, offset_at(view, index)); }

/* The two running sums of the output element that `index` belongs to. */
static double *sums_at(const dlr_instr *instr, const dlr_cpu_job *job, const int64_t *index) {
    const dlr_view *out = instr->out[0];
    int64_t position = 0;
    for (int d = 0; d < out->ndim; d++)
        if (out->shape[d] > 1) position = position * out->shape[d] + index[d];
    return (double *)job->workspace + 2 * position;
}

static size_t sums_bytes(const dlr_instr *instr, int threads) {
    (void)threads;
    return (size_t)dlr_view_numel(instr->out[0]) * 2 * sizeof(double);
}

static void store_sums(const dlr_instr *instr, const dlr_cpu_job *job) {
    FOR_EACH(index, instr->out[0]) {
        for (int k = 0; k < 2; k++)
            dlr_store(instr->out[k], offset_at(instr->out[k], index), sums_at(instr, job, index)[k]);
    }
}

static void moments(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *x = instr->in[0];
    double count = (double)dlr_max64(dlr_view_numel(x) / dlr_view_numel(instr->out[0]), 1);
    memset(job->workspace, 0, sums_bytes(instr, 1));
    FOR_EACH(index, x) { sums_at(instr, job, index)[0] += at(x, index); }
    FOR_EACH(index, instr->out[0]) { sums_at(instr, job, index)[0] /= count; }
    FOR_EACH(index, x) {
        double *sums = sums_at(instr, job, index), deviation = at(x, index) - sums[0];
        sums[1] += deviation * deviation / count;
    }
    store_sums(instr, job);
}

static void normalize(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *const *in = instr->in;
    FOR_EACH(index, in[0]) {
        double y = (at(in[0], index) - at(in[1], index)) * at(in[2], index);
        if (in[3]) y *= at(in[3], index);
        if (in[4]) y += at(in[4], index);
        if (instr->epilogue == DLR_THEN_RELU && y < 0) y = 0;
        dlr_store(instr->out[0], offset_at(instr->out[0], index), y);
    }
}

static void normalize_sums(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *const *in = instr->in;
    memset(job->workspace, 0, sums_bytes(instr, 1));
    FOR_EACH(index, in[0]) {
        double *sums = sums_at(instr, job, index), dy = at(in[3], index);
        sums[0] += dy;
        sums[1] += dy * (at(in[0], index) - at(in[1], index)) * at(in[2], index);
    }
    store_sums(instr, job);
}

static void normalize_grad(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *const *in = instr->in;
    FOR_EACH(index, in[0]) {
        double through_statistics = at(in[4], index) + (at(in[0], index) - at(in[1], index)) * at(in[5], index);
        double dx = at(in[3], index) * at(in[2], index) - instr->numbers.num[0] * through_statistics;
        dlr_store(instr->out[0], offset_at(instr->out[0], index), dx);
    }
}

DLR_ROUTINES(normalization) = {{DLR_KERNEL_MOMENTS, moments, .workspace = sums_bytes},
                               {DLR_KERNEL_NORMALIZE, normalize, .epilogues = DLR_THEN_RELU},
                               {DLR_KERNEL_NORMALIZE_SUMS, normalize_sums, .workspace = sums_bytes},
                               {DLR_KERNEL_NORMALIZE_GRAD, normalize_grad},
                               {0}};
