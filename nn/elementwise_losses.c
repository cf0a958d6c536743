/* Losses that compare a prediction with a target of the same shape. One kernel computes and sums them. */
#include "layout.h"
#include "loss.h"
#include "ops/autocast.h"
#include <math.h>

enum { KIND, SUMMED };     /* attributes */
enum { SCALE, PARAMETER }; /* numbers */

/* dlr_loss_slope(), made of ops. */
static dlr_tensor *tracked_slope(dlr_context *ctx, const dlr_call *call) {
    dlr_tensor *x = call->in[0], *target = call->in[1];
    int64_t kind = call->attr[KIND];
    dlr_tensor *error = dlr_sub(ctx, kind == DLR_LOSS_LOGISTIC ? dlr_sigmoid(ctx, x) : x, target);
    double delta = call->num[PARAMETER];
    switch (kind) {
    case DLR_LOSS_SQUARED: return dlr_scale(ctx, error, 2);
    case DLR_LOSS_ABSOLUTE: return dlr_sign(ctx, error);
    case DLR_LOSS_HUBER: return dlr_clamp(ctx, error, dlr_number(ctx, -delta), dlr_number(ctx, delta));
    case DLR_LOSS_LOGISTIC: return error;
    default: break;
    }
    dlr_tensor *variance = dlr_mul(ctx, x, dlr_sub(ctx, dlr_number(ctx, 1), x));
    return dlr_div(ctx, error, dlr_clamp(ctx, variance, dlr_number(ctx, 1e-12), NULL));
}

static void loss_grad(dlr_context *ctx, const dlr_node *node, dlr_tensor *dy, dlr_tensor **dx) {
    static const dlr_op op = {.name = "a loss's gradient", .kernel = DLR_KERNEL_LOSS_GRAD};
    dlr_call call = node->saved;
    dlr_tensor *x = call.in[0];
    int64_t kind = call.attr[KIND];
    bool of_difference = kind != DLR_LOSS_LOGISTIC && kind != DLR_LOSS_BINARY;
    dlr_tensor *by_input = NULL;
    if (dlr_grad_enabled(ctx)) {
        by_input = dlr_mul(ctx, tracked_slope(ctx, &call), dlr_scale(ctx, dy, call.num[SCALE]));
    } else if (dlr_needs_grad(node, 0) || of_difference) {
        call.in[2] = call.attr[SUMMED] ? dy : dlr_laid_out_as(ctx, dy, x);
        call.out[0] = dlr_new_like(ctx, x, x->dtype);
        by_input = dlr_apply(ctx, &op, &call);
    }
    if (dlr_needs_grad(node, 0)) dx[0] = by_input;
    if (!dlr_needs_grad(node, 1)) return;
    if (of_difference) {
        dx[1] = dlr_neg(ctx, by_input);
        return;
    }
    /* A cross-entropy's derivative by its target is minus the logit. */
    dlr_tensor *logit = kind == DLR_LOSS_LOGISTIC ? x : dlr_sub(ctx, dlr_log(ctx, x), dlr_log1p(ctx, dlr_neg(ctx, x)));
    dx[1] = dlr_mul(ctx, logit, dlr_scale(ctx, dy, -call.num[SCALE]));
}

#define LOSS_OP(op_name) \
    { \
        .name = (op_name), .kernel = DLR_KERNEL_LOSS, .saves = DLR_SAVE_IN(0) | DLR_SAVE_IN(1), .higher_order = true, \
        .grad = loss_grad \
    }

static bool check_pair(dlr_context *ctx, const char *name, dlr_tensor *x, dlr_tensor *target,
                       dlr_loss_reduction reduction) {
    if (!DLR_GIVEN(ctx, name, x, target) || !dlr_check_float(ctx, name, "input", x)) return false;
    if (!dlr_same_shape(x, target))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected input and target of the same shape, got %s and %s", name,
                        dlr_shape_text(x).text, dlr_shape_text(target).text);
    return dlr_check_reduction(ctx, name, reduction);
}

/* `scale` multiplies the loss. */
static dlr_tensor *loss(dlr_context *ctx, const dlr_op *op, dlr_loss_kind kind, dlr_tensor *x, dlr_tensor *target,
                        dlr_loss_reduction reduction, double scale, double parameter) {
    if (!check_pair(ctx, op->name, x, target, reduction)) return NULL;
    x = dlr_full_precision(ctx, x);
    if (!x) return NULL;
    dlr_dtype dtype = dlr_result_type((dlr_tensor *const[]){x, target}, 2);
    x = dlr_densified(ctx, dlr_cast(ctx, x, dtype));
    target = dlr_laid_out_as(ctx, dlr_cast(ctx, target, dtype), x);
    if (!target) return NULL;
    bool summed = reduction != DLR_LOSS_NONE;
    if (reduction == DLR_LOSS_MEAN) scale = dlr_numel(x) ? scale / (double)dlr_numel(x) : NAN;
    dlr_tensor *y = summed ? dlr_new(ctx, op->name, dtype, x->shape, 0) : dlr_new_like(ctx, x, dtype);
    dlr_call call = {.in = {x, target}, .out = {y}, .attr = {kind, summed}, .num = {scale, parameter}};
    return dlr_apply(ctx, op, &call);
}

dlr_tensor *dlr_mse_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_loss_reduction reduction) {
    static const dlr_op op = LOSS_OP("mse_loss");
    return loss(ctx, &op, DLR_LOSS_SQUARED, x, target, reduction, 1, 0);
}

dlr_tensor *dlr_l1_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_loss_reduction reduction) {
    static const dlr_op op = LOSS_OP("l1_loss");
    return loss(ctx, &op, DLR_LOSS_ABSOLUTE, x, target, reduction, 1, 0);
}

dlr_tensor *dlr_huber_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_loss_reduction reduction,
                           double delta) {
    static const dlr_op op = LOSS_OP("huber_loss");
    if (!(delta > 0)) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "huber_loss: expected delta above 0, got %g", delta);
    return loss(ctx, &op, DLR_LOSS_HUBER, x, target, reduction, 1, delta);
}

dlr_tensor *dlr_smooth_l1_loss(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_loss_reduction reduction,
                               double beta) {
    static const dlr_op op = LOSS_OP("smooth_l1_loss");
    if (!(beta >= 0))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "smooth_l1_loss: expected beta of 0 or more, got %g", beta);
    /* Below this, 1 / beta leaves the range in which float32 can scale by it, and the two losses agree anyway. */
    if (beta < 1e-20) return loss(ctx, &op, DLR_LOSS_ABSOLUTE, x, target, reduction, 1, 0);
    return loss(ctx, &op, DLR_LOSS_HUBER, x, target, reduction, 1 / beta, beta);
}

static bool check_weight(dlr_context *ctx, const char *name, const char *role, const dlr_tensor *weight,
                         const dlr_tensor *x) {
    bool fits = !weight || weight->ndim <= x->ndim;
    for (int d = 0; weight && fits && d < weight->ndim; d++)
        fits = weight->shape[d] == 1 || weight->shape[d] == x->shape[x->ndim - weight->ndim + d];
    return fits || dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected %s that broadcasts to input %s, got %s", name, role,
                            dlr_shape_text(x).text, dlr_shape_text(weight).text);
}

/* pos_weight * target * -log(sigmoid(x)) + (1 - target) * -log(1 - sigmoid(x)). */
static dlr_tensor *unbalanced_losses(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_tensor *pos_weight) {
    const double linear_from = 40; /* where softplus(x) equals x in float64 */
    target = dlr_cast(ctx, target, dlr_result_type((dlr_tensor *const[]){x, target}, 2));
    dlr_tensor *positive = dlr_mul(ctx, target, dlr_softplus(ctx, dlr_neg(ctx, x), 1, linear_from));
    dlr_tensor *negative = dlr_mul(ctx, dlr_sub(ctx, dlr_number(ctx, 1), target), dlr_softplus(ctx, x, 1, linear_from));
    return dlr_add(ctx, dlr_mul(ctx, positive, pos_weight), negative);
}

static dlr_tensor *binary_loss(dlr_context *ctx, const dlr_op *op, dlr_loss_kind kind, dlr_tensor *x,
                               dlr_tensor *target, dlr_tensor *weight, dlr_loss_reduction reduction,
                               dlr_tensor *pos_weight) {
    if (!weight && !pos_weight) return loss(ctx, op, kind, x, target, reduction, 1, 0);
    if (!check_pair(ctx, op->name, x, target, reduction) || !check_weight(ctx, op->name, "weight", weight, x) ||
        !check_weight(ctx, op->name, "pos_weight", pos_weight, x))
        return NULL;
    dlr_tensor *losses = pos_weight ? unbalanced_losses(ctx, dlr_full_precision(ctx, x), target, pos_weight)
                                    : loss(ctx, op, kind, x, target, DLR_LOSS_NONE, 1, 0);
    return dlr_reduce_losses(ctx, weight ? dlr_mul(ctx, losses, weight) : losses, reduction);
}

dlr_tensor *dlr_binary_cross_entropy(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target, dlr_tensor *weight,
                                     dlr_loss_reduction reduction) {
    static const dlr_op op = LOSS_OP("binary_cross_entropy");
    return binary_loss(ctx, &op, DLR_LOSS_BINARY, x, target, weight, reduction, NULL);
}

dlr_tensor *dlr_binary_cross_entropy_with_logits(dlr_context *ctx, dlr_tensor *x, dlr_tensor *target,
                                                 dlr_tensor *weight, dlr_loss_reduction reduction,
                                                 dlr_tensor *pos_weight) {
    static const dlr_op op = LOSS_OP("binary_cross_entropy_with_logits");
    return binary_loss(ctx, &op, DLR_LOSS_LOGISTIC, x, target, weight, reduction, pos_weight);
}
