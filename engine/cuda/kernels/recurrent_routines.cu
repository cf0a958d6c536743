/* Recurrent layers on our own kernels: for each step, a product and then a thread for each unit of each sample. All
 * operands are plain addresses, so that the host can point into them. */
#include "kernels/recurrence.h"
#include "product_kernels.h"
#include "recurrent_kernels.h"
#include "space.cuh"
#include "workspace.cuh"
#include <initializer_list>

namespace {

template <typename real> struct arrays {
    dlr_recurrence r;
    int64_t step;
    const real *first, *dy;
    real *result, *gates, *notes;
    real *through; /* what the step's product gives: the hidden sums, or a part of h's gradient */
    real *carry, *d_input, *d_hidden, *d_first;

    /* An LSTM's c, or a GRU's h, before the step. */
    DLR_DEVICE real before(int64_t sample, int64_t unit) const {
        int64_t own = sample * r.units + unit;
        if (!r.lstm) return result[step * r.state + own];
        return step ? notes[((step - 1) * r.batch + sample) * r.notes + unit] : first[r.state + own];
    }
};

template <typename real> __global__ void advance(arrays<real> a) {
    const dlr_recurrence &r = a.r;
    DLR_FOR_EACH(i, r.state) {
        int64_t sample = i / r.units, unit = i % r.units, row = a.step * r.batch + sample;
        real *notes = a.notes + row * r.notes + unit;
        if (a.step == 0) a.result[i] = a.first[i];
        a.result[(a.step + 1) * r.state + i] =
            dlr_advance_unit<real>(r.lstm, r.units, a.gates + row * r.width + unit, notes,
                                   a.through + sample * r.width + unit, a.before(sample, unit));
        if (r.lstm && a.step == r.steps - 1) a.result[(r.steps + 1) * r.state + i] = *notes;
    }
}

/* Step -1 gathers the first state's gradient. */
template <typename real> __global__ void retreat(arrays<real> a) {
    const dlr_recurrence &r = a.r;
    DLR_FOR_EACH(i, r.state) {
        bool is_last = a.step == r.steps - 1;
        real dh = a.dy[(a.step + 1) * r.state + i] + (is_last ? 0 : a.through[i]);
        real carry = !is_last ? a.carry[i] : r.lstm ? a.dy[(r.steps + 1) * r.state + i] : 0;
        if (a.step < 0) {
            a.d_first[i] = r.lstm ? dh : dh + carry;
            if (r.lstm) a.d_first[r.state + i] = carry;
            continue;
        }
        int64_t sample = i / r.units, unit = i % r.units, row = a.step * r.batch + sample, sums = row * r.width + unit;
        a.carry[i] = dlr_retreat_unit<real>(r.lstm, r.units, a.gates + sums, a.notes + row * r.notes + unit,
                                            a.before(sample, unit), dh, carry, a.d_input + sums, a.d_hidden + sums);
    }
}

size_t product_bytes(const dlr_cuda_job *job, const dlr_recurrence &r) {
    size_t most = 0;
    for (dlr_unknown unknown : {DLR_FIND_SUMS, DLR_FIND_VALUES, DLR_FIND_WEIGHTS}) {
        const dlr_affine products[] = {{r.rows, r.inputs}, {unknown == DLR_FIND_WEIGHTS ? r.rows : r.batch, r.units}};
        for (dlr_affine sizes : products) {
            dlr_affine_instr room;
            size_t bytes = dlr_cuda_product_workspace(job, dlr_affine_product(&r, unknown, sizes, &room));
            if (bytes > most) most = bytes;
        }
    }
    return most;
}

/* The products use the workspace from its start. */
void multiply(dlr_cuda_job *job, const dlr_recurrence &r, dlr_unknown unknown, dlr_affine operands) {
    dlr_affine_instr room;
    dlr_cuda_product(job, dlr_affine_product(&r, unknown, operands, &room));
}

template <typename real> void run_forward(dlr_cuda_job *job, const dlr_instr *instr, arrays<real> a) {
    const dlr_recurrence &r = a.r;
    const real *weights = (const real *)instr->in[1]->data;
    multiply(job, r, DLR_FIND_SUMS, {r.rows, r.inputs, a.gates, instr->in[0]->data, weights, weights + r.bias_ih});
    for (a.step = 0; a.step < r.steps; a.step++) {
        const real *h = a.step ? a.result + a.step * r.state : a.first;
        multiply(job, r, DLR_FIND_SUMS, {r.batch, r.units, a.through, h, weights + r.weight_hh, weights + r.bias_hh});
        dlr_launch_each(job, advance<real>, r.state, a);
    }
}

template <typename real> void run_backward(dlr_cuda_job *job, const dlr_instr *instr, arrays<real> a) {
    const dlr_recurrence &r = a.r;
    const real *weights = (const real *)instr->in[1]->data, *d = (const real *)instr->out[1]->data;
    a.dy = (const real *)instr->in[3]->data;
    a.d_first = (real *)instr->out[0]->data;
    for (a.step = r.steps - 1; a.step >= 0; a.step--) {
        dlr_launch_each(job, retreat<real>, r.state, a);
        multiply(job, r, DLR_FIND_VALUES,
                 {r.batch, r.units, a.d_hidden + a.step * r.batch * r.width, a.through, weights + r.weight_hh});
    }
    dlr_launch_each(job, retreat<real>, r.state, a);
    multiply(job, r, DLR_FIND_WEIGHTS, {r.rows, r.inputs, a.d_input, instr->in[0]->data, d, d + r.bias_ih});
    multiply(job, r, DLR_FIND_WEIGHTS, {r.rows, r.units, a.d_hidden, a.result, d + r.weight_hh, d + r.bias_hh});
    if (instr->out[2]) multiply(job, r, DLR_FIND_VALUES, {r.rows, r.inputs, a.d_input, instr->out[2]->data, weights});
}

template <typename real> void run_in(dlr_cuda_job *job, const dlr_instr *instr, dlr_cuda_choice *choice) {
    arrays<real> a = {dlr_recurrence_of(instr)};
    const dlr_recurrence &r = a.r;
    bool backward = instr->kernel == DLR_KERNEL_RECURRENT_GRAD;
    const dlr_view *result = backward ? instr->in[4] : instr->out[0],
                   *reserve = backward ? instr->in[5] : instr->out[1];
    dlr_workspace workspace(job, choice);
    workspace.take<char>((int64_t)product_bytes(job, r));
    a.through = workspace.take<real>(r.batch * r.width);
    a.result = result ? (real *)result->data : workspace.take<real>(r.result);
    a.gates = reserve ? (real *)reserve->data : workspace.take<real>(r.reserve);
    if (backward) {
        a.carry = workspace.take<real>(r.state);
        a.d_input = workspace.take<real>(r.rows * r.width);
        a.d_hidden = r.lstm ? a.d_input : workspace.take<real>(r.rows * r.width);
    }
    if (workspace.only_sizes()) return;
    a.first = (const real *)instr->in[2]->data;
    a.notes = a.gates + r.rows * r.width;
    if (!backward || !reserve) run_forward(job, instr, a);
    if (backward) run_backward(job, instr, a);
}

void recurrent(dlr_cuda_job *job, const dlr_instr *instr, dlr_cuda_choice *choice) {
    if (choice) choice->plain = (1u << DLR_MAX_OPERANDS) - 1;
    (instr->in[0]->dtype == DLR_FLOAT64 ? run_in<double> : run_in<float>)(job, instr, choice);
}

struct filling {
    int32_t *words;
    int64_t count;
    int32_t value;
};

__global__ void fill_words(filling a) { DLR_FOR_EACH(i, a.count) a.words[i] = a.value; }

} // namespace

void dlr_cuda_fill_words(dlr_cuda_job *job, void *words, int64_t count, int32_t value) {
    dlr_launch_each(job, fill_words, count, filling{(int32_t *)words, count, value});
}

DLR_CUDA_ROUTINES(recurrent) = {dlr_routine_with_workspace<recurrent>(DLR_KERNEL_RECURRENT),
                                dlr_routine_with_workspace<recurrent>(DLR_KERNEL_RECURRENT_GRAD),
                                {}};
