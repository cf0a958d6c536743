/* Element-wise ops: their types, their broadcasting and their in-place forms. */
#include "ops/pointwise.h"
#include "autograd.h"
#include "convert.h"

enum { INPUTS = DLR_POINTWISE_INPUTS };

#define DESCRIBE(id, text, arity, kind, ...) \
    {{.name = (text), .kernel = DLR_KERNEL_POINTWISE, .higher_order = true, .grad = dlr_pointwise_grad}, arity, kind},

static const struct {
    dlr_op op;
    int arity;
    enum { SAME, REAL, TEST } kind;
} functions[DLR_FUNCTION_COUNT] = {DLR_FUNCTIONS(DESCRIBE)};

int dlr_function_find(const char *name) {
    for (int function = 0; function < DLR_FUNCTION_COUNT; function++)
        if (strcmp(name, functions[function].op.name) == 0) return function;
    return -1;
}

/* What a call's operands come to. */
typedef struct operands {
    dlr_function function;
    const char *name;
    dlr_tensor *in[INPUTS];
    dlr_dtype common, result;
    int64_t shape[DLR_MAX_DIMS];
    int ndim;
} operands;

static bool check_types(dlr_context *ctx, const operands *o) {
    const dlr_tensor *a = o->in[0], *b = o->in[1];
    bool subtracts = o->function == DLR_FUNCTION_SUB || o->function == DLR_FUNCTION_NEG;
    bool only_moves =
        o->function == DLR_FUNCTION_EQ || o->function == DLR_FUNCTION_NE || o->function == DLR_FUNCTION_WHERE;
    if (o->function == DLR_FUNCTION_WHERE && a->dtype != DLR_BOOL)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "where: expected a bool condition, got %s", dlr_dtype_name(a->dtype));
    if (subtracts && o->common == DLR_BOOL)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: not defined for bool; use logical_not or logical_xor", o->name);
    if (o->function == DLR_FUNCTION_POW && !dlr_is_float(o->common) && b->is_number && b->number < 0)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "pow: %s has no negative powers; convert it to a float type first",
                 dlr_dtype_name(o->common));
    for (int k = 0; k < INPUTS; k++)
        if (o->in[k] && o->in[k]->dtype == DLR_UINT64 && !dlr_is_float(o->common) && !only_moves)
            dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "%s: uint64 has no arithmetic; convert it to int64 or float64",
                     o->name);
    return !dlr_failed(ctx);
}

/* Brings CPU scalars to the op's device, so that the gradient finds what it saved there. */
static bool meet(dlr_context *ctx, operands *o, int arity) {
    dlr_device *device = ctx->devices.working;
    bool has_tensor = false;
    for (int k = 0; k < arity; k++) {
        if (o->in[k]->is_number) continue;
        has_tensor = true;
        if (o->in[k]->storage->device != device) o->in[k] = dlr_move(ctx, o->in[k], device);
    }
    return has_tensor ? !dlr_failed(ctx) : dlr_on_default_device(ctx);
}

static bool resolve(dlr_context *ctx, operands *o, int function, dlr_tensor *a, dlr_tensor *b, dlr_tensor *c) {
    if (function < 0 || function >= DLR_FUNCTION_COUNT)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "pointwise: %d is no function", function);
    int arity = functions[function].arity;
    *o = (operands){
        (dlr_function)function, functions[function].op.name, {a, arity > 1 ? b : NULL, arity > 2 ? c : NULL}};
    if (!dlr_check_given(ctx, o->name, o->in, arity)) return false;
    if (!meet(ctx, o, arity)) return false;
    o->common = dlr_result_type(o->in, arity);
    /* Lua cannot tell 1 from 1.0, and with no tensor to go by, its numbers are float32. */
    bool all_numbers = o->common != DLR_BOOL;
    for (int k = function == DLR_FUNCTION_WHERE; k < arity; k++) all_numbers &= o->in[k]->is_number;
    if (all_numbers || (functions[function].kind == REAL && !dlr_is_float(o->common))) o->common = DLR_FLOAT32;
    o->result = functions[function].kind == TEST ? DLR_BOOL : o->common;
    return check_types(ctx, o) && dlr_broadcast_shape(ctx, o->name, o->in, arity, o->shape, &o->ndim);
}

/* Powers that have a cheaper function. */
static void simplify(operands *o) {
    if (o->function != DLR_FUNCTION_POW || !o->in[1]->is_number || o->common != o->in[0]->dtype) return;
    double exponent = o->in[1]->number;
    if (exponent != 2 && exponent != 3 && exponent != 0.5) return;
    o->function = exponent == 2 ? DLR_FUNCTION_SQUARE : exponent == 3 ? DLR_FUNCTION_CUBE : DLR_FUNCTION_SQRT;
    o->in[1] = NULL;
}

static bool has_full_shape(const operands *o, const dlr_tensor *x) {
    return x->ndim == o->ndim && memcmp(x->shape, o->shape, sizeof *o->shape * (size_t)o->ndim) == 0;
}

/* Gives `header` the geometry of `x` broadcast to the operands' shape. */
static dlr_tensor *broadcast(const operands *o, const dlr_tensor *x, dlr_tensor *header) {
    *header = *x;
    header->ndim = o->ndim;
    for (int d = 0; d < o->ndim; d++) {
        int own = d - (o->ndim - x->ndim);
        header->shape[d] = o->shape[d];
        header->stride[d] = own >= 0 && x->shape[own] != 1 ? x->stride[own] : 0;
    }
    return header;
}

/* A comparison sees a number as the tensor's type would hold it. */
static double rounded(const operands *o, double number) {
    if (!dlr_is_float(o->common) || o->common == DLR_FLOAT64) return number;
    if (o->result == DLR_BOOL && o->common == DLR_FLOAT16) return dlr_from_float16(dlr_to_float16((float)number));
    if (o->result == DLR_BOOL && o->common == DLR_BFLOAT16) return dlr_from_bfloat16(dlr_to_bfloat16((float)number));
    return (float)number;
}

/* Computes into `y`, or into a new tensor laid out as the first of the least broadcast operands is. */
static dlr_tensor *compute(dlr_context *ctx, const operands *o, dlr_tensor *y) {
    dlr_dtype working = !dlr_is_float(o->common) ? DLR_INT64 : o->common == DLR_FLOAT64 ? DLR_FLOAT64 : DLR_FLOAT32;
    dlr_call call = {.attr = {o->function, working}};
    dlr_tensor headers[INPUTS];
    const dlr_tensor *like = NULL;
    int most = -1;
    for (int k = 0; k < INPUTS && o->in[k]; k++) {
        if (o->in[k]->is_number) {
            call.num[k] = rounded(o, o->in[k]->number);
            continue;
        }
        call.in[k] = has_full_shape(o, o->in[k]) ? o->in[k] : broadcast(o, o->in[k], &headers[k]);
        int strided = 0;
        for (int d = 0; d < o->ndim; d++) strided += o->shape[d] > 1 && call.in[k]->stride[d] != 0;
        if (strided <= most) continue;
        like = call.in[k];
        most = strided;
    }
    if (!y)
        y = like ? dlr_new_ordered(ctx, o->name, o->result, o->shape, like) : dlr_new(ctx, o->name, o->result, NULL, 0);
    call.out[0] = y;
    return dlr_issue(ctx, &functions[o->function].op, &call) ? y : NULL;
}

/* Whether the op enters the graph, and if so what it saves. */
static bool is_tracked(const dlr_context *ctx, const operands *o, unsigned *saves) {
    bool tracked = false;
    *saves = 0;
    for (int k = 0; k < INPUTS && dlr_is_float(o->result); k++) {
        if (!dlr_is_tracked(ctx, o->in[k])) continue;
        tracked = true;
        *saves |= dlr_partial_saves(o->function, k);
    }
    return tracked;
}

static dlr_tensor *apply(dlr_context *ctx, const operands *o) {
    dlr_tensor *y = compute(ctx, o, NULL);
    unsigned saves;
    if (!y || !is_tracked(ctx, o, &saves)) return y;
    if (ctx->detects_anomaly && !dlr_check_tracked_result(ctx, o->name, y)) return NULL;
    dlr_call call = {.in = {o->in[0], o->in[1], o->in[2]}, .out = {y}, .attr = {o->function}};
    return dlr_attach(ctx, y,
                      dlr_node_new(ctx, &functions[o->function].op, saves, &call, o->in, functions[o->function].arity));
}

dlr_tensor *dlr_pointwise(dlr_context *ctx, int function, dlr_tensor *a, dlr_tensor *b, dlr_tensor *c) {
    operands o;
    if (!resolve(ctx, &o, function, a, b, c)) return NULL;
    simplify(&o);
    return apply(ctx, &o);
}

dlr_tensor *dlr_pointwise_(dlr_context *ctx, int function, dlr_tensor *a, dlr_tensor *b, dlr_tensor *c) {
    operands o;
    if (!resolve(ctx, &o, function, a, b, c) || !dlr_check_writable(ctx, o.name, a)) return NULL;
    if (o.in[0] != a) return dlr_fail_two_devices(ctx, o.name, a->storage->device, o.in[0]->storage->device);
    if (!has_full_shape(&o, a))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s_: the result has the shape %s, so it cannot be written to %s",
                        o.name, dlr_sizes_text(o.shape, o.ndim).text, dlr_shape_text(a).text);
    if (dlr_dtype_kind(o.result) > dlr_dtype_kind(a->dtype))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s_: the result is %s, so it cannot be written to a tensor of %s",
                        o.name, dlr_dtype_name(o.result), dlr_dtype_name(a->dtype));
    simplify(&o);
    unsigned saves;
    if (is_tracked(ctx, &o, &saves) || dlr_is_tracked(ctx, a) || dlr_is_tracked(ctx, a->base)) {
        for (int k = 0; k < INPUTS; k++)
            if ((saves & DLR_SAVE_IN(k)) && o.in[k]->storage == a->storage) o.in[k] = dlr_clone(ctx, o.in[k]);
        return dlr_failed(ctx) ? NULL : dlr_copy_(ctx, a, apply(ctx, &o));
    }
    for (int k = 1; k < INPUTS && o.in[k]; k++) o.in[k] = dlr_apart_from(ctx, o.in[k], a);
    return dlr_failed(ctx) ? NULL : compute(ctx, &o, a);
}
