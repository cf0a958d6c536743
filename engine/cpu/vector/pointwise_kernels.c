/* Copies and element-wise functions, for all types and strides. */
#include "cpu/divisor.h"
#include "cpu/vector/chunks.h"
#include "kernels/formulas.h"

enum { INPUTS = 3 };

/* The result is one of the operands or apart from them, so no iteration depends on another. */
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define LOOP(loop_name, type, arity, formula) \
    static void loop_name(void *result, const void *first, const void *second, const void *third, int64_t count) { \
        typedef type real; \
        INDEPENDENT for (int64_t i = 0; i < count; i++) { \
            real a = ((const real *)first)[i]; \
            real b = (arity) > 1 ? ((const real *)second)[i] : 0, c = (arity) > 2 ? ((const real *)third)[i] : 0; \
            (void)a, (void)b, (void)c; \
            ((real *)result)[i] = (real)(formula); \
        } \
    }

#define DEFINE_LOOPS(id, name, arity, kind, formula, integer_formula) \
    LOOP(float32_##id, float, arity, formula) \
    LOOP(float64_##id, double, arity, formula) LOOP(int64_##id, int64_t, arity, integer_formula)
DLR_FUNCTIONS(DEFINE_LOOPS)

#define LIST_LOOPS(id, name, arity, ...) {arity, float32_##id, float64_##id, int64_##id},
static const struct {
    int arity;
    dlr_chunk_loop float32, float64, int64;
} loops[DLR_FUNCTION_COUNT] = {DLR_FUNCTIONS(LIST_LOOPS)};

dlr_chunk_loop dlr_formula_loop(int function) { return loops[function].float32; }

dlr_chunk_loop dlr_function_loop(int function, dlr_dtype type) {
    if (type == DLR_FLOAT32) return dlr_quick_loops[function] ? dlr_quick_loops[function] : dlr_formula_loop(function);
    return type == DLR_FLOAT64 ? loops[function].float64 : loops[function].int64;
}

typedef struct work {
    const dlr_instr *instr;
    dlr_stream in[INPUTS], out;
} work;

static void run(const dlr_instr *instr, const dlr_cpu_job *job, dlr_range_task task) {
    work w;
    int order[DLR_MAX_DIMS];
    w.instr = instr;
    dlr_order_by_stride(instr->out[0], order);
    dlr_stream_start(&w.out, instr->out[0], order);
    for (int k = 0; k < INPUTS; k++)
        if (instr->in[k]) dlr_stream_start(&w.in[k], instr->in[k], order);
    dlr_for_chunks(job, w.out.walk.count, task, &w);
}

static void pointwise_range(const void *argument, int64_t first, int64_t end) {
    const work *w = argument;
    const dlr_instr *instr = w->instr;
    dlr_dtype type = (dlr_dtype)instr->attr[1];
    int64_t function = instr->attr[0];
    int arity = loops[function].arity;
    dlr_chunk_loop loop = dlr_function_loop((int)function, type);
    dlr_chunk buffers[INPUTS], result;
    for (int k = 0; k < arity; k++)
        if (!instr->in[k]) dlr_chunk_fill(&buffers[k], type, dlr_min64(end - first, DLR_CHUNK), instr->numbers.num[k]);
    for (int64_t at = first; at < end; at += DLR_CHUNK) {
        int64_t count = dlr_min64(end - at, DLR_CHUNK);
        const void *in[INPUTS] = {&buffers[0], &buffers[1], &buffers[2]};
        for (int k = 0; k < arity; k++) {
            if (!instr->in[k]) continue;
            const void *direct = dlr_stream_in_place(&w->in[k], type, at);
            if (direct)
                in[k] = direct;
            else if (at == first || !dlr_stream_repeats(&w->in[k], DLR_CHUNK))
                dlr_stream_read(&w->in[k], at, count, type, &buffers[k]);
        }
        void *direct = dlr_stream_in_place(&w->out, type, at);
        loop(direct ? direct : &result, in[0], in[1], in[2], count);
        if (!direct) dlr_stream_write(&w->out, at, count, type, &result);
    }
}

static void pointwise(const dlr_instr *instr, dlr_cpu_job *job) {
    if (dlr_check_divisor(instr, job)) run(instr, job, pointwise_range);
}

static void copy_range(const void *argument, int64_t first, int64_t end) {
    const work *w = argument;
    dlr_dtype type = w->out.dtype;
    void *all = w->instr->in[0] && w->in[0].dtype == type ? dlr_stream_in_place(&w->out, type, first) : NULL;
    if (all) { /* a chunk might have too few rows to transpose */
        dlr_stream_read(&w->in[0], first, end - first, type, all);
        return;
    }
    dlr_chunk buffer;
    if (!w->instr->in[0]) dlr_chunk_fill(&buffer, type, dlr_min64(end - first, DLR_CHUNK), w->instr->numbers.num[0]);
    for (int64_t at = first; at < end; at += DLR_CHUNK) {
        int64_t count = dlr_min64(end - at, DLR_CHUNK);
        void *direct = w->instr->in[0] ? dlr_stream_in_place(&w->out, type, at) : NULL;
        if (w->instr->in[0]) dlr_stream_read(&w->in[0], at, count, type, direct ? direct : &buffer);
        if (!direct) dlr_stream_write(&w->out, at, count, type, &buffer);
    }
}

/* Source and target overlap only if they are the same elements. */
static void copy(const dlr_instr *instr, dlr_cpu_job *job) {
    if (!instr->in[0] || instr->in[0]->data != instr->out[0]->data) run(instr, job, copy_range);
}

DLR_ROUTINES(pointwise) = {{DLR_KERNEL_COPY, copy}, {DLR_KERNEL_POINTWISE, pointwise}, {0}};
