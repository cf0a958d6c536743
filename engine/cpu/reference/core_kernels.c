/* Plain loops for copies, element-wise functions and reductions. Reals are computed in double. */
#include "cpu/divisor.h"
#include "cpu/element.h"
#include "cpu/walk.h"
#include "kernels/chain.h"
#include "kernels/formulas.h"

static void copy(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *x = instr->in[0], *y = instr->out[0];
    for (int64_t i = 0, count = dlr_view_numel(y); i < count; i++) {
        int64_t to = dlr_offset_of(y, i);
        if (!x)
            dlr_store(y, to, instr->numbers.num[0]);
        else
            dlr_convert_element(y->data, y->dtype, to, x->data, x->dtype, dlr_offset_of(x, i));
    }
}

static double real_function(dlr_function function, double a, double b, double c) {
    typedef double real;
#define REAL_CASE(id, name, arity, kind, formula, integer_formula) \
    case DLR_FUNCTION_##id: return (formula);
    switch (function) {
        DLR_FUNCTIONS(REAL_CASE) /* NOLINT(bugprone-branch-clone) */
    default: return 0;
    }
}

static int64_t integer_function(dlr_function function, int64_t a, int64_t b, int64_t c) {
#define INTEGER_CASE(id, name, arity, kind, formula, integer_formula) \
    case DLR_FUNCTION_##id: return (integer_formula);
    switch (function) {
        DLR_FUNCTIONS(INTEGER_CASE) /* NOLINT(bugprone-branch-clone) */
    default: return 0;
    }
}

static double real_operand(const dlr_instr *instr, int k, int64_t i) {
    double value = instr->in[k] ? dlr_load(instr->in[k], dlr_offset_of(instr->in[k], i)) : instr->numbers.num[k];
    return instr->attr[1] == DLR_FLOAT32 ? (float)value : value;
}

static int64_t integer_operand(const dlr_instr *instr, int k, int64_t i) {
    return instr->in[k] ? dlr_load_int(instr->in[k], dlr_offset_of(instr->in[k], i))
                        : dlr_real_to_integer(instr->numbers.num[k]);
}

static double real_result(const dlr_instr *instr, int64_t i) {
    dlr_function function = (dlr_function)instr->attr[0];
    double a = real_operand(instr, 0, i), b = real_operand(instr, 1, i);
    /* Here the quotient's rounding shows in the result: 1 / 0.1f is 10 in float32, but below it in double. */
    if (function == DLR_FUNCTION_TRUNC_DIVIDE && instr->attr[1] == DLR_FLOAT32) return trunc((float)(a / b));
    return real_function(function, a, b, real_operand(instr, 2, i));
}

static void pointwise(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *y = instr->out[0];
    dlr_function function = (dlr_function)instr->attr[0];
    if (!dlr_check_divisor(instr, job)) return;
    for (int64_t i = 0, count = dlr_view_numel(y); i < count; i++) {
        if (instr->attr[1] == DLR_INT64)
            dlr_store_int(y, dlr_offset_of(y, i),
                          integer_function(function, integer_operand(instr, 0, i), integer_operand(instr, 1, i),
                                           integer_operand(instr, 2, i)));
        else
            dlr_store(y, dlr_offset_of(y, i), real_result(instr, i));
    }
}

/* Runs a link on single elements, as an instruction of its own. */
static void run_link(const dlr_instr *instr, dlr_link link, const dlr_view *sources, const dlr_view *result,
                     dlr_cpu_job *job) {
    dlr_instr own = {.out = {result}, .attr = {link.function, dlr_link_working_type(link)}};
    for (int k = 0; k < dlr_link_arity(link); k++) {
        int source = dlr_link_source(link, k);
        if (dlr_is_number_source(source))
            own.numbers.num[k] = instr->numbers.num[source - DLR_FROM_NUMBER];
        else
            own.in[k] = &sources[source];
    }
    (link.kind == DLR_LINK_COPY ? copy : pointwise)(&own, job);
}

static dlr_view element_of(const dlr_view *view, int64_t i) {
    return (dlr_view){(char *)view->data + dlr_offset_of(view, i) * (int64_t)dlr_element_bytes(view->dtype),
                      view->dtype};
}

static void chain(const dlr_instr *instr, dlr_cpu_job *job) {
    dlr_chain program = dlr_chain_of(instr);
    dlr_view sources[DLR_CHAIN_SOURCES];
    union {
        double float64;
        float float32;
        int64_t int64;
        int32_t int32;
        int16_t int16;
    } cells[DLR_MAX_LINKS];
    for (int64_t i = 0, count = dlr_view_numel(instr->out[0]); i < count; i++) {
        for (int k = 0; k < DLR_MAX_INPUTS && instr->in[k]; k++)
            sources[DLR_FROM_INPUT + k] = element_of(instr->in[k], i);
        for (int n = 0; n < program.length; n++) {
            int k = dlr_link_output(instr, &program, n);
            dlr_view *result = &sources[DLR_FROM_LINK + n];
            *result = k < 0 ? (dlr_view){&cells[n], (dlr_dtype)program.links[n].dtype} : element_of(instr->out[k], i);
            run_link(instr, program.links[n], sources, result, job);
        }
    }
}

typedef struct running {
    double real;
    int64_t integer, position;
} running;

static void take_real(running *r, dlr_reduction how, double value, int64_t i) {
    bool lowest = how == DLR_REDUCE_MIN || how == DLR_REDUCE_ARGMIN;
    if (how == DLR_REDUCE_SUM) {
        r->real += value;
    } else if (how == DLR_REDUCE_PROD) {
        r->real *= value;
    } else if (i == 0 || (!isnan(r->real) && !(lowest ? value >= r->real : value <= r->real))) {
        r->real = value;
        r->position = i;
    }
}

static void take_integer(running *r, dlr_reduction how, int64_t value, int64_t i) {
    bool lowest = how == DLR_REDUCE_MIN || how == DLR_REDUCE_ARGMIN;
    if (how == DLR_REDUCE_SUM) {
        r->integer = wrap(bits(r->integer) + bits(value));
    } else if (how == DLR_REDUCE_PROD) {
        r->integer = wrap(bits(r->integer) * bits(value));
    } else if (i == 0 || (lowest ? value < r->integer : value > r->integer)) {
        r->integer = value;
        r->position = i;
    }
}

static void reduce(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *x = instr->in[0], *y = instr->out[0];
    dlr_reduction how = (dlr_reduction)instr->attr[0];
    unsigned mask = (unsigned)instr->attr[1];
    dlr_walk kept, reduced;
    dlr_walk_start(&kept, x, NULL, ~mask);
    dlr_walk_start(&reduced, x, NULL, mask);
    for (int64_t out = 0; out < kept.count; out++) {
        int64_t outer[DLR_MAX_DIMS], inner[DLR_MAX_DIMS] = {0}, at = dlr_walk_seek(&kept, out, outer);
        running r = {.real = how == DLR_REDUCE_PROD, .integer = how == DLR_REDUCE_PROD};
        for (int64_t i = 0; i < reduced.count; i++, at += dlr_walk_advance(&reduced, inner, reduced.ndim - 1, 1)) {
            if (dlr_is_float(x->dtype))
                take_real(&r, how, dlr_load(x, at), i);
            else
                take_integer(&r, how, dlr_load_int(x, at), i);
        }
        if (how == DLR_REDUCE_ARGMIN || how == DLR_REDUCE_ARGMAX)
            dlr_store_int(y, dlr_offset_of(y, out), r.position);
        else if (dlr_is_float(x->dtype))
            dlr_store(y, dlr_offset_of(y, out), r.real * instr->numbers.num[0]);
        else
            dlr_store_int(y, dlr_offset_of(y, out), r.integer);
    }
}

DLR_ROUTINES(core) = {{DLR_KERNEL_COPY, copy},
                      {DLR_KERNEL_POINTWISE, pointwise},
                      {DLR_KERNEL_REDUCE, reduce},
                      {DLR_KERNEL_CHAIN, chain},
                      {0}};
