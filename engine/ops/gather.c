/* Reading and writing by index. Every op here is a GATHER or a SCATTER, each of which is the other's gradient; those
 * that work on whole slices broadcast their index. */
#include "ops/arranging.h"
#include <inttypes.h>
#include <string.h>

/* The kernels' attributes. */
enum { DIM, WRAPS, ADDS };

/* A view of the one-dimensional `index` that runs along `dim` and repeats along the rest of `shape`. */
static dlr_tensor *spread(dlr_context *ctx, dlr_tensor *index, int dim, const int64_t *shape, int ndim) {
    dlr_tensor *view = dlr_failed(ctx) ? NULL : dlr_alias(ctx, index);
    if (!view) return NULL;
    view->ndim = ndim;
    for (int d = 0; d < ndim; d++) {
        view->shape[d] = shape[d];
        view->stride[d] = d == dim ? index->stride[0] : 0;
    }
    return view;
}

/* The index has as many dimensions as `x`, and is no larger in any but `dim`, which may be -1. */
static bool check_within(dlr_context *ctx, const char *name, const dlr_tensor *index, const char *role,
                         const dlr_tensor *x, int dim) {
    if (index->ndim != x->ndim)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the index %s must have as many dimensions as the %s %s", name,
                 dlr_shape_text(index).text, role, dlr_shape_text(x).text);
    for (int d = 0; d < x->ndim && !dlr_failed(ctx); d++)
        if (d != dim && index->shape[d] > x->shape[d])
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the index %s is larger than the %s %s in dimension %d", name,
                     dlr_shape_text(index).text, role, dlr_shape_text(x).text, d);
    return !dlr_failed(ctx);
}

static bool check_list_of_slices(dlr_context *ctx, const char *name, const dlr_tensor *index) {
    if (index->ndim > 1)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the index must have one dimension, but is %s", name,
                 dlr_shape_text(index).text);
    return !dlr_failed(ctx);
}

/* ---- Reading ---- */

static void gather_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);
static void sums_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx);

#define GATHER_OP(op_name) \
    { .name = op_name, .kernel = DLR_KERNEL_GATHER, .saves = DLR_SAVE_IN(1), .higher_order = true, .grad = gather_grad }
static const dlr_op gather_op = GATHER_OP("gather"), index_select_op = GATHER_OP("index_select"),
                    take_op = GATHER_OP("take");
/* Adds in[0] to zeros. */
static const dlr_op sums_op = {
    .name = "scatter", .kernel = DLR_KERNEL_SCATTER, .saves = DLR_SAVE_IN(1), .higher_order = true, .grad = sums_grad};

static void gather_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    const dlr_call *call = &node->saved;
    dx[0] = dlr_apply(ctx, &sums_op,
                      &(dlr_call){.in = {dy, call->in[1]},
                                  .out = {dlr_zeros_for_input(ctx, node, 0)},
                                  .attr = {call->attr[DIM], call->attr[WRAPS], true}});
}

/* The gradient of what a scatter wrote. */
static void sums_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_tensor *index = node->saved.in[1];
    dx[0] = dlr_apply(ctx, &gather_op,
                      &(dlr_call){.in = {dy, index},
                                  .out = {dlr_new(ctx, "scatter", dy->dtype, index->shape, index->ndim)},
                                  .attr = {node->saved.attr[DIM], node->saved.attr[WRAPS]}});
}

dlr_tensor *dlr_select_slices(dlr_context *ctx, const char *name, dlr_tensor *x, int dim, dlr_tensor *index) {
    if (!DLR_GIVEN(ctx, name, x, index)) return NULL;
    int64_t shape[DLR_MAX_DIMS];
    memcpy(shape, x->shape, sizeof shape);
    shape[dim] = index->shape[0];
    dlr_tensor *y = dlr_new_in_order_of(ctx, name, x->dtype, shape, x);
    return dlr_apply(ctx, &index_select_op,
                     &(dlr_call){.in = {x, spread(ctx, index, dim, shape, x->ndim)}, .out = {y}, .attr = {dim}});
}

static bool check_indexing(dlr_context *ctx, const char *name, dlr_tensor *x, int64_t dim, dlr_tensor *index,
                           int *wrapped) {
    return DLR_GIVEN(ctx, name, x, index) && dlr_check_dim(ctx, name, dim, x->ndim, wrapped) &&
           dlr_check_index_type(ctx, name, "the index", index);
}

dlr_tensor *dlr_index_select(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index) {
    const char *name = "index_select";
    int along;
    if (!check_indexing(ctx, name, x, dim, index, &along) || !check_list_of_slices(ctx, name, index)) return NULL;
    if (x->ndim == 0 && dlr_numel(index) != 1)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: a scalar takes one index, not %s", name,
                        dlr_shape_text(index).text);
    dlr_tensor *y = dlr_select_slices(ctx, name, dlr_at_least_vector(ctx, x), along, dlr_at_least_vector(ctx, index));
    return dlr_scalar_if(ctx, y, x);
}

dlr_tensor *dlr_gather(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index) {
    int along;
    if (!check_indexing(ctx, "gather", x, dim, index, &along)) return NULL;
    dlr_tensor *from = dlr_at_least_vector(ctx, x), *places = dlr_at_least_vector(ctx, index);
    if (dlr_failed(ctx) || !check_within(ctx, "gather", places, "input", from, along)) return NULL;
    dlr_tensor *y = dlr_new(ctx, "gather", x->dtype, places->shape, places->ndim);
    y = dlr_apply(ctx, &gather_op, &(dlr_call){.in = {from, places}, .out = {y}, .attr = {along}});
    return dlr_scalar_if(ctx, y, index);
}

dlr_tensor *dlr_take(dlr_context *ctx, dlr_tensor *x, dlr_tensor *index) {
    if (!DLR_GIVEN(ctx, "take", x, index) || !dlr_check_index_type(ctx, "take", "the index", index)) return NULL;
    int64_t count = dlr_numel(index);
    dlr_call call = {.in = {dlr_flatten(ctx, x, 0, -1), dlr_flatten(ctx, index, 0, -1)}, .attr = {[WRAPS] = true}};
    call.out[0] = dlr_new(ctx, "take", x->dtype, &count, 1);
    return dlr_view_as_shape(ctx, dlr_apply(ctx, &take_op, &call), index->shape, index->ndim);
}

/* ---- Writing ---- */

/* Writes call->in[0] to a copy of `target`. The node's inputs are those two. */
static dlr_tensor *write_to_copy(dlr_context *ctx, const dlr_op *op, dlr_call *call, dlr_tensor *target) {
    bool tracking = dlr_set_grad_enabled(ctx, false);
    call->out[0] = dlr_clone(ctx, target);
    dlr_apply(ctx, op, call);
    dlr_set_grad_enabled(ctx, tracking);
    return dlr_track(ctx, op, call, call->out[0], (dlr_tensor *[]){target, call->in[0]}, 2);
}

static void scatter_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    if (dlr_needs_grad(node, 1)) sums_grad(ctx, node, dy, &dx[1]);
    if (!dlr_needs_grad(node, 0)) return;
    dx[0] = dy;
    if (node->saved.attr[ADDS]) return;
    dlr_tensor *index = node->saved.in[1];
    dlr_tensor *zeros = dlr_expand(ctx, dlr_new_full(ctx, dy->dtype, NULL, 0, 0), index->shape, index->ndim);
    dlr_call call = {.in = {zeros, index}, .attr = {node->saved.attr[DIM], node->saved.attr[WRAPS]}};
    dx[0] = write_to_copy(ctx, node->op, &call, dy);
}

typedef enum write_form { BY_ELEMENT, BY_SLICE, SLICES_TO_VALUE } write_form;

typedef struct write_op {
    dlr_op op;
    write_form form;
    bool adds;
} write_op;

/* Leaves in `call` a source and an index of one shape. `x` and `index` have at least one dimension. */
static bool match_source(dlr_context *ctx, const write_op *write, const dlr_tensor *x, dlr_tensor *index,
                         dlr_tensor *source, dlr_call *call) {
    const char *name = write->op.name;
    int dim = (int)call->attr[DIM];
    if (write->form == BY_ELEMENT) {
        if (!check_within(ctx, name, index, "input", x, dim)) return false;
    } else {
        int64_t shape[DLR_MAX_DIMS], count = 1;
        memcpy(shape, x->shape, sizeof shape);
        shape[dim] = index->shape[0];
        for (int d = 0; d < x->ndim; d++)
            if (__builtin_mul_overflow(count, dlr_max64(shape[d], 1), &count))
                return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the size %s overflows", name,
                                dlr_sizes_text(shape, x->ndim).text);
        if (!check_list_of_slices(ctx, name, index) || !(index = spread(ctx, index, dim, shape, x->ndim))) return false;
    }
    if (write->form == SLICES_TO_VALUE || (write->form == BY_ELEMENT && source->is_number))
        source = dlr_expand(ctx, dlr_fill_value(ctx, name, source, x->dtype), index->shape, index->ndim);
    if (!(source = dlr_at_least_vector(ctx, source))) return false;
    if (source->dtype != x->dtype)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: the source must be %s like the input, but is %s", name,
                        dlr_dtype_name(x->dtype), dlr_dtype_name(source->dtype));
    if (write->form == BY_SLICE && !dlr_same_shape(source, index))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a source of shape %s, but got %s", name,
                        dlr_shape_text(index).text, dlr_shape_text(source).text);
    if (!check_within(ctx, name, index, "source", source, -1)) return false;
    if (x->shape[dim] == 0 && dlr_numel(index) > 0)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: any index is out of range for dimension %d of size 0", name, dim);
    for (int d = 0; source && d < index->ndim; d++)
        if (source->shape[d] > index->shape[d]) source = dlr_narrow(ctx, source, d, 0, index->shape[d]);
    call->in[0] = source;
    call->in[1] = index;
    return !dlr_failed(ctx);
}

static dlr_tensor *scatter(dlr_context *ctx, const write_op *write, dlr_tensor *x, int64_t dim, dlr_tensor *index,
                           dlr_tensor *source, bool in_place) {
    const char *name = write->op.name;
    int along;
    if (!check_indexing(ctx, name, x, dim, index, &along) || !DLR_GIVEN(ctx, name, source) ||
        (in_place && !dlr_check_writable(ctx, name, x)))
        return NULL;
    dlr_tensor *target = dlr_at_least_vector(ctx, x);
    index = dlr_at_least_vector(ctx, index);
    dlr_call call = {.attr = {along, write->form == SLICES_TO_VALUE, write->adds}};
    if (dlr_failed(ctx) || !match_source(ctx, write, target, index, source, &call)) return NULL;

    if (in_place && !dlr_is_tracked(ctx, x) && !dlr_is_tracked(ctx, source) && x->storage != source->storage &&
        x->storage != index->storage) {
        call.out[0] = target;
        return dlr_apply(ctx, &write->op, &call) ? x : NULL;
    }
    dlr_tensor *y = dlr_scalar_if(ctx, write_to_copy(ctx, &write->op, &call, target), x);
    return in_place ? dlr_copy_(ctx, x, y) : y;
}

/* Defines dlr_NAME() and dlr_NAME_(). */
#define WRITE_OP(op_name, form, adds) \
    static const write_op op_name##_op = {{.name = #op_name, \
                                           .kernel = DLR_KERNEL_SCATTER, \
                                           .saves = DLR_SAVE_IN(1), \
                                           .higher_order = true, \
                                           .grad = scatter_grad}, \
                                          form, \
                                          adds}; \
    dlr_tensor *dlr_##op_name(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, dlr_tensor *source) { \
        return scatter(ctx, &op_name##_op, x, dim, index, source, false); \
    } \
    dlr_tensor *dlr_##op_name##_(dlr_context *ctx, dlr_tensor *x, int64_t dim, dlr_tensor *index, \
                                 dlr_tensor *source) { \
        return scatter(ctx, &op_name##_op, x, dim, index, source, true); \
    }

WRITE_OP(scatter, BY_ELEMENT, false)
WRITE_OP(scatter_add, BY_ELEMENT, true)
WRITE_OP(index_copy, BY_SLICE, false)
WRITE_OP(index_add, BY_SLICE, true)
WRITE_OP(index_fill, SLICES_TO_VALUE, false)
