/* Softmax and its logarithm. */
#include "layout.h"
#include "ops/autocast.h"

static void softmax_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    static const dlr_op op = {.name = "softmax's gradient", .kernel = DLR_KERNEL_SOFTMAX_GRAD};
    dlr_tensor *y = node->saved.out[0];
    if (dlr_grad_enabled(ctx)) {
        bool logarithm = node->saved.attr[1];
        dlr_tensor *terms = logarithm ? dy : dlr_mul(ctx, dy, y), *sum = dlr_sum(ctx, terms, node->saved.attr, 1, true);
        dx[0] = dlr_sub(ctx, terms, dlr_mul(ctx, logarithm ? dlr_exp(ctx, y) : y, sum));
        return;
    }
    dlr_call call = {.in = {y, dlr_laid_out_as(ctx, dy, y)},
                     .out = {dlr_new_like(ctx, y, y->dtype)},
                     .attr = {node->saved.attr[0], node->saved.attr[1]}};
    dx[0] = dlr_apply(ctx, &op, &call);
}

static dlr_tensor *softmax(dlr_context *ctx, dlr_tensor *x, int64_t dim, bool logarithm) {
    static const dlr_op ops[] = {{.name = "softmax",
                                  .kernel = DLR_KERNEL_SOFTMAX,
                                  .saves = DLR_SAVE_OUT(0),
                                  .higher_order = true,
                                  .grad = softmax_grad},
                                 {.name = "log_softmax",
                                  .kernel = DLR_KERNEL_SOFTMAX,
                                  .saves = DLR_SAVE_OUT(0),
                                  .higher_order = true,
                                  .grad = softmax_grad}};
    const dlr_op *op = &ops[logarithm];
    int along;
    if (!DLR_GIVEN(ctx, op->name, x) || !dlr_check_float(ctx, op->name, "input", x) ||
        !dlr_check_dim(ctx, op->name, dim, x->ndim, &along))
        return NULL;
    if (x->ndim == 0) return dlr_select(ctx, softmax(ctx, dlr_unsqueeze(ctx, x, 0), 0, logarithm), 0, 0);
    x = dlr_densified(ctx, dlr_full_precision(ctx, x));
    if (!x) return NULL;
    return dlr_apply(ctx, op,
                     &(dlr_call){.in = {x}, .out = {dlr_new_like(ctx, x, x->dtype)}, .attr = {along, logarithm}});
}

dlr_tensor *dlr_softmax(dlr_context *ctx, dlr_tensor *x, int64_t dim) { return softmax(ctx, x, dim, false); }

dlr_tensor *dlr_log_softmax(dlr_context *ctx, dlr_tensor *x, int64_t dim) { return softmax(ctx, x, dim, true); }
