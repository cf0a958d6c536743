/* Tiny copies and element-wise functions, such as the dozen that batch norm applies to its channels' statistics. Each
 * takes far less time than a launch, so one block runs those that follow each other in a plan, with a barrier between.
 * This table is listed before those of the general routines. */
#include "functions.cuh"

namespace {

enum { INPUTS = DLR_FUNCTION_INPUTS, RESULT = INPUTS, OPERANDS };

constexpr int MOST_ELEMENTS = 1024;

struct bundle_link {
    dlr_array operand[OPERANDS];
    int step[OPERANDS], count;
    dlr_function function;
    bool copies, integers;
    dlr_cuda_numbers numbers;
};

struct bundle {
    bundle_link links[DLR_CUDA_MAX_GROUP];
    int length;
};

/* What a link has in device memory. */
struct resolved {
    dlr_array operand[OPERANDS];
    double num[INPUTS];
};

template <typename real> DLR_DEVICE void apply(const bundle_link &l, const resolved &r, int i) {
    real in[INPUTS][1], out[1] = {};
    DLR_UNROLL for (int k = 0; k < INPUTS; k++) in[k][0] =
        r.operand[k].data ? dlr_get<real>(r.operand[k], i * l.step[k]) : dlr_number_as<real>(r.num[k]);
    dlr_evaluate<false>(l.function, in, out);
    dlr_put(r.operand[RESULT], i * l.step[RESULT], out[0]);
}

DLR_DEVICE void copy(const bundle_link &l, const resolved &r, int i) {
    dlr_array to = r.operand[RESULT], from = r.operand[0];
    if (from.data)
        dlr_convert_element(to.data, to.dtype, i * l.step[RESULT], from.data, from.dtype, i * l.step[0]);
    else
        dlr_put(to, i * l.step[RESULT], r.num[0]);
}

__global__ void __launch_bounds__(MOST_ELEMENTS) run_links(bundle c) {
    /* All are looked up at once, so that a link waits for memory only once. */
    __shared__ resolved all[DLR_CUDA_MAX_GROUP];
    int i = threadIdx.x;
    if (i < c.length) {
        dlr_numbers numbers = dlr_live(c.links[i].numbers);
        DLR_UNROLL for (int k = 0; k < OPERANDS; k++) all[i].operand[k] = dlr_resolve(c.links[i].operand[k]);
        DLR_UNROLL for (int k = 0; k < INPUTS; k++) all[i].num[k] = numbers.num[k];
    }
    DLR_NO_UNROLL for (int n = 0; n < c.length; n++) {
        __syncthreads();
        const bundle_link &l = c.links[n];
        if (i >= l.count) continue;
        if (l.copies)
            copy(l, all[n], i);
        else if (l.integers)
            apply<int64_t>(l, all[n], i);
        else
            apply<float>(l, all[n], i);
    }
}

dlr_space<OPERANDS> space_of(const dlr_instr *instr) {
    const dlr_view *const *in = instr->in, *out = instr->out[0];
    return dlr_space_of<OPERANDS>(out, dlr_memory_order(out), {in[0], in[1], in[2], out});
}

bool is_tiny(dlr_cuda_job *, const dlr_instr *instr, dlr_cuda_choice *) {
    if (dlr_view_numel(instr->out[0]) > MOST_ELEMENTS) return false;
    if (instr->kernel == DLR_KERNEL_POINTWISE &&
        (instr->attr[1] == DLR_FLOAT64 || !dlr_is_common((dlr_function)instr->attr[0])))
        return false;
    dlr_space<OPERANDS> space = space_of(instr);
    return space.ndim == 1 && space.narrow;
}

void run_group(dlr_cuda_job *job, const dlr_instr *const *instrs, const dlr_cuda_numbers *numbers, int count) {
    static_assert(DLR_CUDA_MAX_GROUP <= DLR_WARP, "each link needs a thread to look it up");
    bundle c = {{}, count};
    int64_t longest = 1;
    for (int n = 0; n < count; n++) {
        const dlr_instr *instr = instrs[n];
        dlr_space<OPERANDS> space = space_of(instr);
        c.links[n] = {{},
                      {},
                      (int)space.length,
                      (dlr_function)instr->attr[0],
                      instr->kernel == DLR_KERNEL_COPY,
                      instr->attr[1] == DLR_INT64,
                      numbers[n]};
        for (int k = 0; k < OPERANDS; k++) {
            c.links[n].operand[k] = dlr_array_of(k == RESULT ? instr->out[0] : instr->in[k]);
            c.links[n].step[k] = (int)space.step[k];
        }
        longest = dlr_max64(longest, space.length);
    }
    dlr_launch(job, run_links, 1, (unsigned)dlr_ceil_div(longest, DLR_WARP) * DLR_WARP, c);
}

void run(dlr_cuda_job *job, const dlr_instr *instr, const void *) { run_group(job, &instr, &job->numbers, 1); }

} // namespace

DLR_CUDA_ROUTINES(bundle) = {
    {DLR_KERNEL_COPY, run, is_tiny, 0, run_group, true}, {DLR_KERNEL_POINTWISE, run, is_tiny, 0, run_group, true}, {}};
