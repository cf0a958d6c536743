/* Optimisers over all of a net's parameters. */
#include "net.h"

typedef struct rule {
    const char *name;
    dlr_kernel kernel;
    int moments;
    const void *options;
} rule;

static void update(dlr_context *ctx, const rule *r, dlr_tensor *parameter, dlr_net_notes *notes) {
    dlr_tensor **moments = notes->moments;
    bool lost = false; /* the step that made them was dropped */
    for (int k = 0; k < DLR_MOST_MOMENTS; k++) lost |= moments[k] && moments[k]->storage->lost;
    if (lost || notes->rule != r->kernel) dlr_net_forget_moments(ctx, notes);
    notes->rule = r->kernel;
    for (int k = 0; k < r->moments; k++)
        if (!moments[k]) moments[k] = dlr_keep(ctx, dlr_optimizer_state(ctx, parameter));
    if (r->kernel == DLR_KERNEL_SGD)
        dlr_sgd_step(ctx, parameter, parameter->grad, moments[0], notes->steps + 1, r->options);
    else
        dlr_adam_step(ctx, parameter, parameter->grad, moments[0], moments[1], moments[2], notes->steps + 1,
                      r->options);
    notes->steps += dlr_set_grad(ctx, parameter, NULL) == DLR_OK;
}

static dlr_status update_all(dlr_context *ctx, dlr_net *net, rule r) {
    if (!dlr_check_net(ctx, r.name, net) || dlr_scope_begin(ctx) != DLR_OK) return ctx->status;
    for (size_t i = 0; i < net->count && !dlr_failed(ctx); i++)
        if (net->tensors[i]->grad) update(ctx, &r, net->tensors[i], &net->notes[i]);
    dlr_scope_end(ctx);
    return ctx->status;
}

dlr_status dlr_net_sgd_step(dlr_context *ctx, dlr_net *net, const dlr_sgd_options *given) {
    dlr_sgd_options options = DLR_SGD_DEFAULTS;
    dlr_check_options(ctx, "SGD", &options, sizeof options, given);
    return update_all(ctx, net, (rule){"SGD", DLR_KERNEL_SGD, options.momentum != 0, &options});
}

dlr_status dlr_net_adam_step(dlr_context *ctx, dlr_net *net, const dlr_adam_options *given) {
    dlr_adam_options options = DLR_ADAM_DEFAULTS;
    dlr_check_options(ctx, "Adam", &options, sizeof options, given);
    return update_all(ctx, net, (rule){"Adam", DLR_KERNEL_ADAM, 2 + options.amsgrad, &options});
}
