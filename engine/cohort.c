/* Which tensors belong to which cohort. */
#include "cohort.h"
#include "autograd.h"
#include "context.h"
#include <stdlib.h>

dlr_averager **dlr_averagers(dlr_context *ctx) { return &ctx->averagers; }

void dlr_averagers_free(dlr_context *ctx) {
    while (ctx->averagers) {
        dlr_averager *averager = ctx->averagers;
        ctx->averagers = averager->next;
        averager->free(ctx, averager);
    }
}

static int by_address(const void *a, const void *b) {
    uintptr_t first = (uintptr_t) * (dlr_tensor *const *)a, second = (uintptr_t) * (dlr_tensor *const *)b;
    return (first > second) - (first < second);
}

bool dlr_check_members(dlr_context *ctx, const char *name, dlr_tensor *const *tensors, int parameter_count,
                       int buffer_count) {
    size_t count = (size_t)parameter_count + (size_t)buffer_count;
    if (parameter_count < 0 || buffer_count < 0 || (count && !tensors))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a list of tensors, got %s", name,
                        tensors ? "a negative count" : "NULL");
    dlr_tensor **sorted = (dlr_tensor **)dlr_allocate(ctx, count + 1, sizeof(dlr_tensor *));
    if (!sorted) return dlr_fail_host_memory(ctx, name);
    for (size_t i = 0; i < count && DLR_GIVEN(ctx, name, tensors[i]); i++) {
        sorted[i] = tensors[i];
        if (i < (size_t)parameter_count && !dlr_is_leaf(tensors[i]))
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: a parameter of shape %s is the result of an op; detach it first",
                     name, dlr_shape_text(tensors[i]).text);
    }
    qsort((void *)sorted, count, sizeof(dlr_tensor *), by_address);
    for (size_t i = 1; i < count && !dlr_failed(ctx); i++)
        if (sorted[i] == sorted[i - 1])
            dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: a tensor of shape %s is listed twice", name,
                     dlr_shape_text(sorted[i]).text);
    dlr_free((void *)sorted);
    return !dlr_failed(ctx);
}

dlr_cohort *dlr_cohort_new(dlr_context *ctx, const char *name, size_t parameter_count, size_t buffer_count) {
    size_t count = parameter_count + buffer_count;
    dlr_cohort *cohort = dlr_allocate(ctx, 1, sizeof *cohort + count * sizeof(dlr_member));
    if (!cohort) return dlr_fail_host_memory(ctx, name);
    cohort->refs = 1;
    cohort->parameter_count = parameter_count;
    cohort->count = count;
    return cohort;
}

void dlr_cohort_release(dlr_cohort *cohort) {
    if (cohort && --cohort->refs == 0) dlr_free(cohort);
}

void dlr_cohort_leave(dlr_tensor *x) {
    dlr_member *member = x->member;
    if (!member) return;
    x->member = NULL;
    member->tensor = NULL;
    dlr_cohort_release(member->cohort);
}

void dlr_cohort_fill(dlr_cohort *cohort, dlr_tensor *const *tensors) {
    for (size_t i = 0; i < cohort->count; i++) {
        dlr_tensor *x = tensors[i];
        dlr_member member = {.cohort = cohort, .tensor = x, .version = x->storage->version};
        if (i < cohort->parameter_count && x->member) {
            member.samples = x->member->samples;
            member.version = x->member->version;
        }
        member.unshared = cohort->averager && x->grad && (!dlr_is_replicated(x) || x->member->unshared);
        dlr_cohort_leave(x);
        cohort->members[i] = member;
        cohort->refs++;
        x->member = &cohort->members[i];
    }
}

dlr_status dlr_count_together(dlr_context *ctx, dlr_tensor *const *parameters, int count) {
    const char *name = "count_together";
    if (!dlr_check_members(ctx, name, parameters, count, 0) || !dlr_check_no_pass(ctx, name)) return ctx->status;
    dlr_cohort *cohort = dlr_cohort_new(ctx, name, (size_t)count, 0);
    if (cohort) dlr_cohort_fill(cohort, parameters);
    dlr_cohort_release(cohort);
    return ctx->status;
}

void dlr_exchange_roles(dlr_tensor *a, dlr_tensor *b) {
    dlr_member *first = a->member;
    a->member = b->member;
    b->member = first;
    if (a->member) a->member->tensor = a;
    if (b->member) b->member->tensor = b;
    dlr_exchange_hooks(a, b);
}

double dlr_cohort_samples(const dlr_cohort *cohort) {
    double samples = 0;
    for (size_t i = 0; i < cohort->parameter_count; i++) {
        const dlr_member *member = &cohort->members[i];
        const dlr_tensor *x = member->tensor;
        if (!x || !x->grad || !x->requires_grad || member->samples == 0) continue;
        if (x->grad->storage->version != member->version) return 0;
        if (member->samples > samples) samples = member->samples;
    }
    return samples;
}

bool dlr_is_replicated(const dlr_tensor *x) { return x->member && x->member->cohort->averager; }

bool dlr_set_gradient_sync(dlr_context *ctx, bool enabled) {
    bool earlier = !ctx->no_sync;
    ctx->no_sync = !enabled;
    return earlier;
}

bool dlr_check_averaged(dlr_context *ctx, const char *name, const dlr_tensor *parameter) {
    if (dlr_is_replicated(parameter) && parameter->member->unshared)
        dlr_fail(ctx, DLR_ERROR_STATE,
                 "%s: the gradient of a parameter %s has not been averaged over the ranks; the last backward before a "
                 "step must be outside no_sync",
                 name, dlr_shape_text(parameter).text);
    return !dlr_failed(ctx);
}
