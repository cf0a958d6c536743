/* Element-wise functions of tensors of any size. */
#include "faults.cuh"
#include "functions.cuh"

namespace {

enum { INPUTS = DLR_FUNCTION_INPUTS, RESULT = INPUTS };

struct pointwise {
    dlr_space<INPUTS + 1> space;
    dlr_array in[INPUTS], out, gate;
    dlr_function function;
    unsigned epilogue;
    dlr_cuda_numbers numbers;
    dlr_reporter reporter;
    bool divides; /* integers, whose divisors have been checked */
};

template <typename Pack> __global__ void apply(pointwise p) {
    using real = typename Pack::real;
    if (std::is_integral_v<real> && p.divides && p.reporter.pending()) return;
    dlr_numbers numbers = dlr_live(p.numbers);
    dlr_array in[INPUTS], out = dlr_resolve(p.out), gate = dlr_resolve(p.gate);
    real constant[INPUTS];
    DLR_UNROLL for (int k = 0; k < INPUTS; k++) {
        in[k] = dlr_resolve(p.in[k]);
        constant[k] = dlr_number_as<real>(numbers.num[k]);
    }
    DLR_FOR_EACH(pack, p.space.packs) {
        dlr_place<INPUTS + 1> place = dlr_locate(p.space, pack);
        Pack given[INPUTS] = {}, gates = {}, result = {};
        DLR_UNROLL for (int k = 0; k < INPUTS; k++) {
            if (in[k].data) given[k] = dlr_read_pack<Pack>(in[k], p.space, place, k);
        }
        if (gate.data) gates = dlr_read_pack<Pack>(gate, p.space, place, RESULT);
        real operands[INPUTS][Pack::width], values[Pack::width] = {};
        DLR_UNROLL for (int k = 0; k < INPUTS; k++) {
            DLR_UNROLL for (int i = 0; i < Pack::width; i++) operands[k][i] = in[k].data ? given[k][i] : constant[k];
        }
        dlr_evaluate<Pack::width == 1>(p.function, operands, values);
        DLR_UNROLL for (int i = 0; i < Pack::width; i++) result.set(i, dlr_then(p.epilogue, values[i], gates[i]));
        dlr_write_pack(out, p.space, place, RESULT, result);
    }
}

/* A launch of its own, so that a division in place writes nothing if it fails. */
__global__ void check_divisors(pointwise p) {
    dlr_array divisors = dlr_resolve(p.in[1]);
    int64_t constant = dlr_real_to_integer(dlr_live(p.numbers).num[1]);
    DLR_FOR_EACH(element, p.space.packs) {
        if ((divisors.data ? dlr_get<int64_t>(divisors, dlr_locate(p.space, element).offset[1]) : constant) != 0)
            continue;
        p.reporter.report(DLR_FAULT_DIVISOR);
        return;
    }
}

/* An integer result wraps around when it is stored, and an epilogue would have to see that. */
bool prepare(dlr_cuda_job *, const dlr_instr *instr, dlr_cuda_choice *) {
    return instr->epilogue == DLR_THEN_NOTHING || dlr_is_float(instr->out[0]->dtype);
}

void run(dlr_cuda_job *job, const dlr_instr *instr, const void *) {
    const dlr_view *const *in = instr->in, *out = instr->out[0];
    auto function = (dlr_function)instr->attr[0];
    bool integers = instr->attr[1] == DLR_INT64;
    dlr_packing packing =
        instr->attr[1] == DLR_FLOAT32 ? dlr_packing_for({out, in[0], in[1], in[2]}) : DLR_SINGLE_DOUBLE;
    if (instr->attr[1] == DLR_FLOAT32 && (packing == DLR_SINGLE_DOUBLE || !dlr_is_common(function)))
        packing = DLR_SINGLE_FLOAT;
    pointwise p = {dlr_space_of<INPUTS + 1>(out, dlr_memory_order(out), {in[0], in[1], in[2], out}, dlr_width(packing)),
                   {dlr_array_of(in[0]), dlr_array_of(in[1]), dlr_array_of(in[2])},
                   dlr_array_of(out),
                   dlr_array_of(instr->gate),
                   function,
                   instr->epilogue,
                   job->numbers,
                   dlr_reporter_of(job),
                   integers && dlr_function_divides(function)};
    if (p.divides) dlr_launch_each(job, check_divisors, in[1] ? p.space.packs : dlr_min64(p.space.packs, 1), p);
    if (integers)
        dlr_launch_each(job, apply<dlr_single<int64_t>>, p.space.packs, p);
    else
        dlr_with_pack<true>(packing, [&](auto pack) { dlr_launch_each(job, apply<decltype(pack)>, p.space.packs, p); });
}

} // namespace

DLR_CUDA_ROUTINES(pointwise) = {{DLR_KERNEL_POINTWISE, run, prepare, DLR_THEN_RELU | DLR_THEN_GATE}, {}};
