/* The matrix product. */
#include "ops/products.h"
#include <string.h>

/* Room for the gradient of factor k, before it is summed over the batch dimensions that the factor lacks. */
static dlr_tensor *new_factor_grad(dlr_context *ctx, const dlr_node *node, int k, const dlr_tensor *dy) {
    const dlr_edge *factor = &node->edge[k];
    /* The factor's own order spares a copy on the way back through the views that made it, as in attention. */
    int batch = dy->ndim - 2;
    if (factor->ndim == dy->ndim && memcmp(factor->shape, dy->shape, (size_t)batch * sizeof *dy->shape) == 0) {
        dlr_tensor *room = dlr_new_for_input(ctx, node, k);
        if (!room || room->stride[batch] == 1 || room->stride[batch + 1] == 1) return room;
    }
    int64_t shape[DLR_MAX_DIMS];
    memcpy(shape, dy->shape, sizeof shape);
    memcpy(shape + dy->ndim - 2, factor->shape + factor->ndim - 2, 2 * sizeof *shape);
    return dlr_new(ctx, "matmul", dy->dtype, shape, dy->ndim);
}

static dlr_tensor *transposed(dlr_context *ctx, dlr_tensor *x) { return dlr_transpose(ctx, x, -2, -1); }

static dlr_tensor *factor_grad(dlr_context *ctx, const dlr_node *node, int k, dlr_tensor *dy, dlr_tensor *left,
                               dlr_tensor *right) {
    if (dlr_grad_enabled(ctx)) return dlr_matmul(ctx, left, right);
    return dlr_multiply_into(ctx, "matmul", new_factor_grad(ctx, node, k, dy), left, right, NULL);
}

/* y = a b, so da = dy b' and db = a' dy. */
static void matmul_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    dlr_tensor *a = node->saved.in[0], *b = node->saved.in[1];
    if (dlr_needs_grad(node, 0)) dx[0] = factor_grad(ctx, node, 0, dy, dy, transposed(ctx, b));
    if (!dlr_needs_grad(node, 1)) return;
    if (node->edge[1].ndim == 2) { /* one product also sums over the batch */
        a = dlr_as_matrix(ctx, a);
        dy = dlr_as_matrix(ctx, dy);
        if (!dy) return;
    }
    dx[1] = factor_grad(ctx, node, 1, dy, transposed(ctx, a), dy);
}

static const dlr_op matmul_op = {
    .name = "matmul", .saves = DLR_SAVE_IN(0) | DLR_SAVE_IN(1), .higher_order = true, .grad = matmul_grad};

static int64_t size_from_end(const dlr_tensor *x, int place) {
    return place <= x->ndim ? x->shape[x->ndim - place] : 1;
}

static bool check_factors(dlr_context *ctx, const dlr_tensor *a, const dlr_tensor *b) {
    const char *expected = NULL;
    if (a->ndim == 0 || b->ndim == 0)
        expected = "at least one dimension in each";
    else if (size_from_end(a, 1) != size_from_end(b, b->ndim == 1 ? 1 : 2))
        expected = "as many columns in the first as rows in the second";
    for (int place = 3; !expected && place <= DLR_MAX_DIMS; place++) {
        int64_t left = size_from_end(a, place), right = size_from_end(b, place);
        if (left != right && left != 1 && right != 1) expected = "batch dimensions that broadcast";
    }
    if (expected)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "matmul: cannot multiply %s by %s: expected %s", dlr_shape_text(a).text,
                 dlr_shape_text(b).text, expected);
    else if (a->dtype == DLR_BOOL || a->dtype == DLR_UINT64)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "matmul: expected a type with arithmetic, got %s", dlr_dtype_name(a->dtype));
    return dlr_check_same_type(ctx, "matmul", a, "other", b);
}

dlr_tensor *dlr_matmul(dlr_context *ctx, dlr_tensor *a, dlr_tensor *b) {
    if (!DLR_GIVEN(ctx, "matmul", a, b) || !check_factors(ctx, a, b)) return NULL;
    dlr_tensor *left = dlr_as_factor(ctx, a->ndim == 1 ? dlr_unsqueeze(ctx, a, 0) : a);
    dlr_tensor *right = dlr_as_factor(ctx, b->ndim == 1 ? dlr_unsqueeze(ctx, b, 1) : b);
    if (dlr_failed(ctx)) return NULL;

    int ndim = left->ndim > right->ndim ? left->ndim : right->ndim;
    int64_t shape[DLR_MAX_DIMS];
    for (int place = 3; place <= ndim; place++)
        shape[ndim - place] = size_from_end(size_from_end(left, place) == 1 ? right : left, place);
    shape[ndim - 2] = size_from_end(left, 2);
    shape[ndim - 1] = size_from_end(right, 1);
    dlr_tensor *y =
        dlr_multiply_into(ctx, "matmul", dlr_new(ctx, "matmul", left->dtype, shape, ndim), left, right, NULL);
    y = dlr_cast(ctx, dlr_track_product(ctx, &matmul_op, y, (dlr_tensor *[]){left, right}, 2),
                 dlr_product_type(ctx, a));

    int64_t added[2];
    int count = 0;
    if (a->ndim == 1) added[count++] = -2;
    if (b->ndim == 1) added[count++] = -1;
    return count ? dlr_squeeze(ctx, y, added, count) : y;
}
