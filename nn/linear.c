/* The fully connected layer. */
#include "ops/products.h"
#include <string.h>

/* y = x w' + b, so dx = dy w. The weight's and the bias's gradients are those of a convolution of single pixels. */
static void linear_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    static const int64_t one_pixel[DLR_CONV_ATTRS] = {1, 1, 0, 0, 1, 1, 1};
    bool tracked = dlr_grad_enabled(ctx);
    if (dlr_needs_grad(node, 0) && tracked) {
        dx[0] = dlr_matmul(ctx, dy, node->saved.in[1]);
    } else if (dlr_needs_grad(node, 0)) {
        dlr_tensor *room = dlr_new(ctx, "linear", dy->dtype, node->edge[0].shape, dy->ndim);
        dx[0] = dlr_multiply_into(ctx, "linear", room, dy, node->saved.in[1], NULL);
    }
    if (dlr_needs_grad(node, 2)) dx[2] = dy; /* which the engine sums, unless the weight's kernel does */
    if (!dlr_needs_grad(node, 1)) return;
    dlr_tensor *x = dlr_as_matrix(ctx, node->saved.in[0]), *rows = dlr_as_matrix(ctx, dy);
    if (tracked)
        dx[1] = dlr_matmul(ctx, dlr_transpose(ctx, rows, 0, 1), x);
    else if (dy->dtype != DLR_FLOAT64)
        dlr_weight_and_bias_grad(ctx, node, one_pixel, x, rows, dx);
    else /* in float64, only the matrix product has a kernel that is fit for large layers */
        dx[1] =
            dlr_multiply_into(ctx, "linear", dlr_new_for_input(ctx, node, 1), dlr_matrix_transpose(ctx, rows), x, NULL);
}

static const dlr_op linear_op = {
    .name = "linear", .saves = DLR_SAVE_IN(0) | DLR_SAVE_IN(1), .higher_order = true, .grad = linear_grad};

dlr_tensor *dlr_linear(dlr_context *ctx, dlr_tensor *x, dlr_tensor *weight, dlr_tensor *bias) {
    if (!DLR_GIVEN(ctx, "linear", x, weight) || !dlr_check_float(ctx, "linear", "input", x)) return NULL;
    if (weight->ndim != 2)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "linear: expected a weight of shape [out, in], got %s",
                        dlr_shape_text(weight).text);
    if (x->ndim == 0 || x->shape[x->ndim - 1] != weight->shape[1])
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "linear: expected an input of shape [..., %lld] for weight %s, got %s",
                        (long long)weight->shape[1], dlr_shape_text(weight).text, dlr_shape_text(x).text);
    if (!dlr_check_bias(ctx, "linear", bias, weight->shape[0]) ||
        !dlr_check_same_type(ctx, "linear", x, "weight", weight) ||
        !dlr_check_same_type(ctx, "linear", x, "bias", bias))
        return NULL;

    dlr_tensor *in[] = {dlr_as_factor(ctx, x->ndim == 1 ? dlr_unsqueeze(ctx, x, 0) : x), dlr_as_factor(ctx, weight),
                        dlr_as_factor(ctx, bias)};
    if (dlr_failed(ctx)) return NULL;
    int64_t shape[DLR_MAX_DIMS];
    memcpy(shape, in[0]->shape, sizeof shape);
    shape[in[0]->ndim - 1] = weight->shape[0];
    dlr_tensor *y = dlr_new(ctx, "linear", in[0]->dtype, shape, in[0]->ndim);
    y = dlr_multiply_into(ctx, "linear", y, in[0], dlr_matrix_transpose(ctx, in[1]), in[2]);
    y = dlr_cast(ctx, dlr_track_product(ctx, &linear_op, y, in, bias ? 3 : 2), dlr_product_type(ctx, x));
    return x->ndim == 1 ? dlr_squeeze(ctx, y, (int64_t[]){0}, 1) : y;
}
