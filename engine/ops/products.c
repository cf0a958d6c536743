/* What matmul, linear and the convolutions share. */
#include "ops/products.h"
#include <string.h>

bool dlr_check_same_type(dlr_context *ctx, const char *name, const dlr_tensor *x, const char *role,
                         const dlr_tensor *other) {
    if (other && dlr_product_type(ctx, other) != dlr_product_type(ctx, x))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s to have the type of input, %s, got %s", name, role,
                 dlr_dtype_name(x->dtype), dlr_dtype_name(other->dtype));
    return !dlr_failed(ctx);
}

bool dlr_check_bias(dlr_context *ctx, const char *name, const dlr_tensor *bias, int64_t count) {
    if (bias && (bias->ndim != 1 || bias->shape[0] != count))
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a bias of shape [%lld], got %s", name, (long long)count,
                 dlr_shape_text(bias).text);
    return !dlr_failed(ctx);
}

dlr_tensor *dlr_as_factor(dlr_context *ctx, dlr_tensor *x) {
    if (x && x->dtype != dlr_product_type(ctx, x)) x = dlr_cast(ctx, x, dlr_product_type(ctx, x));
    return dlr_is_half_tensor(x) && !dlr_has_half_products(x) ? dlr_cast(ctx, x, DLR_FLOAT32) : x;
}

/* The matrices of `x`, repeated along the leading dimensions of `y`. */
static dlr_tensor *with_batch_of(dlr_context *ctx, dlr_tensor *x, const dlr_tensor *y) {
    if (y->ndim == 2) return x;
    dlr_tensor *view = dlr_alias(ctx, x);
    if (!view) return NULL;
    view->ndim = y->ndim;
    for (int d = 0; d < y->ndim; d++) {
        int own = d - (y->ndim - x->ndim);
        bool repeats = d < y->ndim - 2 && (own < 0 || x->shape[own] == 1);
        view->shape[d] = repeats ? y->shape[d] : x->shape[own];
        view->stride[d] = repeats ? 0 : x->stride[own];
    }
    return view;
}

dlr_tensor *dlr_multiply_into(dlr_context *ctx, const char *name, dlr_tensor *y, dlr_tensor *a, dlr_tensor *b,
                              dlr_tensor *bias) {
    static const dlr_op multiply_op = {.name = "matmul", .kernel = DLR_KERNEL_MATMUL};
    if (!DLR_GIVEN(ctx, name, y, a, b)) return NULL;
    dlr_call call = {.in = {with_batch_of(ctx, a, y), with_batch_of(ctx, b, y), bias}, .out = {y}};
    return dlr_apply(ctx, &multiply_op, &call);
}

dlr_tensor *dlr_matrix_transpose(dlr_context *ctx, const dlr_tensor *x) {
    dlr_tensor *view = dlr_failed(ctx) ? NULL : dlr_alias(ctx, x);
    if (!view) return NULL;
    for (int i = 0; i < 2; i++) {
        view->shape[x->ndim - 1 - i] = x->shape[x->ndim - 2 + i];
        view->stride[x->ndim - 1 - i] = x->stride[x->ndim - 2 + i];
    }
    return view;
}

dlr_tensor *dlr_as_matrix(dlr_context *ctx, dlr_tensor *x) {
    if (dlr_failed(ctx)) return NULL;
    return x->ndim == 2 ? x : dlr_flatten(ctx, x, 0, -2);
}

dlr_tensor *dlr_track_product(dlr_context *ctx, const dlr_op *op, dlr_tensor *y, dlr_tensor *const *inputs, int count) {
    if (dlr_failed(ctx)) return NULL;
    dlr_call call = {0};
    for (int k = 0; k < 2; k++)
        if (dlr_is_tracked(ctx, inputs[1 - k])) call.in[k] = inputs[k];
    return dlr_track(ctx, op, &call, y, inputs, count);
}

void dlr_weight_and_bias_grad(dlr_context *ctx, const dlr_node *node, const int64_t *attr, dlr_tensor *x,
                              dlr_tensor *dy, dlr_tensor **dx) {
    static const dlr_op weight_grad_op = {.name = "weight gradient", .kernel = DLR_KERNEL_CONV_WEIGHT};
    dx[1] = dlr_new_for_input(ctx, node, 1);
    dlr_call call = {.in = {x, dy}, .out = {dx[1]}};
    if (dlr_needs_grad(node, 2)) call.out[1] = dx[2] = dlr_new_for_input(ctx, node, 2);
    memcpy(call.attr, attr, DLR_CONV_ATTRS * sizeof *attr);
    dlr_apply(ctx, &weight_grad_op, &call);
}

dlr_tensor *dlr_channel_sums(dlr_context *ctx, dlr_tensor *x) {
    static const int64_t others[] = {0, 2, 3};
    return dlr_failed(ctx) ? NULL : dlr_sum(ctx, x, others, x->ndim - 1, false);
}
