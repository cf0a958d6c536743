/* The element-wise halves of batch, layer and group norm. */
#include "packs.cuh"
#include <numeric>

namespace {

/* The operands from MEAN on are small. NORMALIZE has no GRADIENT; for NORMALIZE_GRAD, WEIGHT and BIAS are the slope and
 * the level of what reaches the input through the statistics. */
enum { RESULT, INPUT, GRADIENT, MEAN, SCALE, WEIGHT, BIAS, OPERANDS };

struct normalizing {
    dlr_space<OPERANDS> space;
    dlr_array operand[OPERANDS], addend, gate;
    bool steady; /* all packs of a thread share the small operands, as with channels last */
    unsigned epilogue;
    dlr_cuda_numbers numbers;

    template <typename Pack> DLR_DEVICE Pack read(const dlr_place<OPERANDS> &place, int k) const {
        return dlr_read_pack<Pack>(dlr_resolve(operand[k]), space, place, k);
    }

    /* The epilogue's operands are laid out as the result is. Absent ones are zero. */
    template <typename Pack> DLR_DEVICE Pack beside(const dlr_place<OPERANDS> &place, dlr_array array) const {
        return array.data ? dlr_read_pack<Pack>(dlr_resolve(array), space, place, RESULT) : Pack{};
    }

    template <typename real> DLR_DEVICE real ended(real value, real added, real gated_by) const {
        return dlr_then(epilogue, epilogue & DLR_THEN_ADD ? value + added : value, gated_by);
    }
};

template <typename Pack> __global__ void normalize(normalizing a) {
    using Precise = typename Pack::precise;
    using real = typename Pack::real;
    dlr_array input = dlr_resolve(a.operand[INPUT]), result = dlr_resolve(a.operand[RESULT]);
    Precise mean = {}, scale = {}, bias = {};
    bool known = false;
    DLR_FOR_EACH(pack, a.space.packs) {
        dlr_place<OPERANDS> place = dlr_locate(a.space, pack);
        Pack x = dlr_read_pack<Pack>(input, a.space, place, INPUT), addend = a.beside<Pack>(place, a.addend), y = {};
        if (!known) {
            mean = a.read<Precise>(place, MEAN);
            scale = a.read<Precise>(place, SCALE);
            if (a.operand[BIAS].data) bias = a.read<Precise>(place, BIAS);
            if (a.operand[WEIGHT].data) {
                Precise weight = a.read<Precise>(place, WEIGHT);
                DLR_UNROLL for (int i = 0; i < Pack::width; i++) scale.set(i, scale[i] * weight[i]);
            }
            known = a.steady;
        }
        DLR_UNROLL for (int i = 0; i < Pack::width; i++)
            y.set(i, a.ended<real>((x[i] - mean[i]) * scale[i] + bias[i], addend[i], 0));
        dlr_write_pack(result, a.space, place, RESULT, y);
    }
}

template <typename Pack> __global__ void normalize_grad(normalizing a) {
    using Precise = typename Pack::precise;
    using real = typename Pack::real;
    dlr_array input = dlr_resolve(a.operand[INPUT]), gradient = dlr_resolve(a.operand[GRADIENT]),
              result = dlr_resolve(a.operand[RESULT]);
    auto share = (real)dlr_live(a.numbers).num[0];
    Precise mean = {}, scale = {}, slope = {}, level = {};
    bool known = false;
    DLR_FOR_EACH(pack, a.space.packs) {
        dlr_place<OPERANDS> place = dlr_locate(a.space, pack);
        Pack x = dlr_read_pack<Pack>(input, a.space, place, INPUT),
             dy = dlr_read_pack<Pack>(gradient, a.space, place, GRADIENT), dx = {};
        Pack addend = a.beside<Pack>(place, a.addend), gate = a.beside<Pack>(place, a.gate);
        if (!known) {
            mean = a.read<Precise>(place, MEAN);
            scale = a.read<Precise>(place, SCALE);
            slope = a.read<Precise>(place, WEIGHT);
            level = a.read<Precise>(place, BIAS);
            known = a.steady;
        }
        DLR_UNROLL for (int i = 0; i < Pack::width; i++) dx.set(
            i, a.ended<real>(dy[i] * scale[i] - share * (level[i] + (x[i] - mean[i]) * slope[i]), addend[i], gate[i]));
        dlr_write_pack(result, a.space, place, RESULT, dx);
    }
}

void run(dlr_cuda_job *job, const dlr_instr *instr, const void *) {
    const dlr_view *const *in = instr->in, *out = instr->out[0];
    bool forward = instr->kernel == DLR_KERNEL_NORMALIZE;
    const dlr_view *views[OPERANDS] = {out, in[0], forward ? nullptr : in[3], in[1], in[2], in[forward ? 3 : 5], in[4]};
    dlr_packing packing = dlr_packing_for({out, views[INPUT], views[GRADIENT], instr->addend, instr->gate},
                                          {views[MEAN], views[SCALE], views[WEIGHT], views[BIAS]});
    normalizing a = {dlr_space_of(out, dlr_memory_order(out), views, dlr_width(packing)),
                     {},
                     dlr_array_of(instr->addend),
                     dlr_array_of(instr->gate),
                     false,
                     instr->epilogue,
                     job->numbers};
    for (int k = 0; k < OPERANDS; k++) a.operand[k] = dlr_array_of(views[k]);
    if (a.space.packs == 0) return;

    /* A thread stays with its channels if the grid covers whole pixels. */
    int64_t blocks = dlr_blocks(job, dlr_ceil_div(a.space.packs, DLR_BLOCK)), threads = dlr_threads_for(a.space.packs);
    int64_t period = a.space.dims[0].size / std::gcd(a.space.dims[0].size, threads);
    a.steady = dlr_stay(a.space, MEAN, 1) && period * 4 <= blocks;
    if (a.steady) blocks = dlr_ceil_div(blocks / 2, period) * period;
    dlr_with_pack(packing, [&](auto pack) {
        dlr_launch(job, forward ? normalize<decltype(pack)> : normalize_grad<decltype(pack)>, (unsigned)blocks,
                   (unsigned)threads, a);
    });
}

} // namespace

DLR_CUDA_ROUTINES(normalization) = {{DLR_KERNEL_NORMALIZE, run, nullptr, DLR_THEN_ADD | DLR_THEN_RELU},
                                    {DLR_KERNEL_NORMALIZE_GRAD, run, nullptr, DLR_THEN_ADD | DLR_THEN_GATE},
                                    {}};
