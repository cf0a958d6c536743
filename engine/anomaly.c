/* Finding the first NaN.
 *
 * Going forward, each instruction is looked at. Gradients are looked at only as a whole, since their formulas mask NaN
 * of their own making, as at the norm of zeros. */
#include "autograd.h"
#include <math.h>
#include <stdio.h>

/* Where in a script some nodes were made. A binding fills it in after the op, so that no op need wait for it. */
typedef struct dlr_site {
    int64_t refs;
    char text[312];
} dlr_site;

bool dlr_set_detect_anomaly(dlr_context *ctx, bool enabled) {
    bool earlier = ctx->detects_anomaly;
    ctx->detects_anomaly = enabled;
    dlr_name_site(ctx, "");
    return earlier;
}

bool dlr_detects_anomaly(const dlr_context *ctx) { return ctx->detects_anomaly; }

dlr_site *dlr_current_site(dlr_context *ctx) {
    /* What a gradient's formula makes is blamed on the forward op. */
    const dlr_pass *pass = &ctx->pass;
    dlr_site *site = ctx->origin.backward && pass->next < pass->count ? pass->nodes[pass->next]->site : NULL;
    if (!site && !ctx->site) {
        ctx->site = dlr_small_take(&ctx->small, sizeof *ctx->site);
        if (!ctx->site) return dlr_fail_host_memory(ctx, "detect_anomaly");
        *ctx->site = (dlr_site){.refs = 1};
    }
    if (!site) site = ctx->site;
    site->refs++;
    return site;
}

void dlr_site_release(dlr_context *ctx, dlr_site *site) {
    if (site && --site->refs == 0) dlr_small_give(&ctx->small, site, sizeof *site);
}

bool dlr_site_wanted(const dlr_context *ctx) { return ctx->site && ctx->site->refs > 1; }

void dlr_name_site(dlr_context *ctx, const char *text) {
    if (ctx->site) snprintf(ctx->site->text, sizeof ctx->site->text, "%s", text);
    dlr_site_release(ctx, ctx->site);
    ctx->site = NULL;
}

/* False on an error too. */
static bool has_nan(dlr_context *ctx, const dlr_tensor *x) {
    if (!x || !dlr_is_float(x->dtype) || dlr_numel(x) == 0 || dlr_failed(ctx) || dlr_scope_begin(ctx) != DLR_OK)
        return false;
    dlr_device *working = ctx->devices.working;
    bool detecting = ctx->detects_anomaly;
    ctx->detects_anomaly = false;
    bool found = isnan(dlr_item(ctx, dlr_amax(ctx, dlr_alias(ctx, x), NULL, 0, false)));
    ctx->detects_anomaly = detecting;
    ctx->devices.working = working;
    dlr_scope_end(ctx);
    return found && !dlr_failed(ctx);
}

/* Whether a NaN in the result would be this instruction's doing. The mean of nothing is NaN by design. */
static bool starts_clean(dlr_context *ctx, const dlr_op *op, const dlr_call *call) {
    dlr_kernel kernel = op->kernel;
    if (ctx->origin.backward || kernel == DLR_KERNEL_NONE || kernel == DLR_KERNEL_ACTION || kernel == DLR_KERNEL_COPY ||
        kernel == DLR_KERNEL_SCATTER)
        return false;
    for (int k = 0; k < DLR_MAX_NUMS; k++)
        if (isnan(call->num[k])) return false;
    for (int k = 0; k < DLR_MAX_INPUTS; k++)
        if (call->in[k] && (dlr_numel(call->in[k]) == 0 || has_nan(ctx, call->in[k]))) return false;
    return true;
}

bool dlr_issue_watched(dlr_context *ctx, const dlr_op *op, const dlr_call *call) {
    bool clean = starts_clean(ctx, op, call);
    ctx->detects_anomaly = false;
    bool issued = dlr_issue(ctx, op, call);
    ctx->detects_anomaly = true;
    if (!issued || !clean) return issued;
    if (has_nan(ctx, call->out[0]))
        dlr_fail(ctx, DLR_ERROR_STATE, "%s: anomaly: the first NaN is in its result %s", op->name,
                 dlr_shape_text(call->out[0]).text);
    if (ctx->status == DLR_ERROR_MEMORY) ctx->status = DLR_ERROR_STATE; /* the op has run, and must not be repeated */
    return !dlr_failed(ctx);
}

bool dlr_check_tracked_result(dlr_context *ctx, const char *name, dlr_tensor *y) {
    if (!ctx->origin.backward && has_nan(ctx, y))
        dlr_fail(ctx, DLR_ERROR_STATE,
                 "%s: anomaly: the first NaN in the graph is in its result %s; look for one in what it was given", name,
                 dlr_shape_text(y).text);
    return !dlr_failed(ctx);
}

bool dlr_check_gradient(dlr_context *ctx, const dlr_node *node, const char *what, dlr_tensor *y) {
    const char *site = node->site ? node->site->text : "";
    if (has_nan(ctx, y))
        dlr_fail(ctx, DLR_ERROR_STATE, "backward: anomaly: the first NaN is in %s %s%s%s", what, node->op->name,
                 *site ? ", which ran at " : "", site);
    return !dlr_failed(ctx);
}
