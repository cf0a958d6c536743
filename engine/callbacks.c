/* Users' functions in a backward pass: how long they live, and how they are asked. */
#include "autograd.h"
#include "binding.h"
#include <string.h>

dlr_callback *dlr_callback_new(dlr_context *ctx, const char *name, dlr_gradient_function function, void *data,
                               void (*release)(void *data)) {
    if (dlr_failed(ctx)) return NULL;
    dlr_callback *callback = dlr_small_take(&ctx->small, sizeof *callback);
    if (!callback) return dlr_fail_host_memory(ctx, name);
    *callback = (dlr_callback){function, data, release, .refs = 1};
    return callback;
}

void dlr_callback_release(dlr_context *ctx, dlr_callback *callback) {
    if (!callback || --callback->refs > 0) return;
    if (callback->function == dlr_ask_binding) {
        callback->next = ctx->retired;
        ctx->retired = callback;
        return;
    }
    if (callback->release) callback->release(callback->data);
    dlr_small_give(&ctx->small, callback, sizeof *callback);
}

void *dlr_next_retired(dlr_context *ctx) {
    dlr_callback *callback = ctx->retired;
    if (!callback) return NULL;
    void *data = callback->data;
    ctx->retired = callback->next;
    dlr_small_give(&ctx->small, callback, sizeof *callback);
    return data;
}

double dlr_new_callback_number(void) {
    static _Atomic int64_t last;
    return (double)++last;
}

/* Reached only by a pass that cannot return to the binding. */
const char *dlr_ask_binding(dlr_context *ctx, const dlr_gradient_call *call) {
    (void)ctx;
    (void)call;
    return "it is written in a script, so the backward pass must start there";
}

static size_t tensor_count(const dlr_gradient_call *call) {
    return (size_t)call->result_count + (size_t)call->saved_count + (size_t)call->input_count;
}

static size_t request_bytes(const dlr_gradient_call *call) {
    return sizeof(dlr_request) + tensor_count(call) * sizeof(dlr_tensor *) + (size_t)call->input_count * sizeof(bool);
}

dlr_request *dlr_request_new(dlr_context *ctx, const char *name, dlr_callback *callback, dlr_gradient_call call) {
    dlr_request *request = dlr_small_take(&ctx->small, request_bytes(&call));
    if (!request) return dlr_fail_host_memory(ctx, name);
    memset(request, 0, request_bytes(&call));
    call.data = callback->data;
    call.result_gradients = request->tensors;
    call.saved = request->tensors + call.result_count;
    call.input_gradients = request->tensors + call.result_count + call.saved_count;
    call.needed = (bool *)(request->tensors + tensor_count(&call));
    request->call = call;
    request->name = name;
    request->callback = callback;
    callback->refs++;
    return ctx->pass.request = request;
}

void dlr_request_drop(dlr_context *ctx) {
    dlr_request *request = ctx->pass.request;
    if (!request) return;
    ctx->pass.request = NULL;
    size_t owned = tensor_count(&request->call) - (request->answered ? 0 : (size_t)request->call.input_count);
    for (size_t i = 0; i < owned; i++) dlr_release(ctx, request->tensors[i]);
    dlr_callback_release(ctx, request->callback);
    dlr_small_give(&ctx->small, request, request_bytes(&request->call));
}

const dlr_gradient_call *dlr_backward_request(const dlr_context *ctx) {
    return dlr_is_waiting(&ctx->pass) ? &ctx->pass.request->call : NULL;
}

void dlr_backward_answer(dlr_context *ctx) {
    if (!dlr_is_waiting(&ctx->pass)) return;
    dlr_request *request = ctx->pass.request;
    for (int k = 0; k < request->call.input_count; k++) dlr_keep(ctx, request->call.input_gradients[k]);
    request->answered = true;
}

bool dlr_request_ask(dlr_context *ctx) {
    dlr_request *request = ctx->pass.request;
    if (!dlr_failed(ctx) && request->callback->function == dlr_ask_binding && ctx->pass.for_binding) return false;
    if (!dlr_failed(ctx) && dlr_scope_begin(ctx) == DLR_OK) {
        int level = ctx->pass.level;
        bool tracking = dlr_set_grad_enabled(ctx, request->call.tracked);
        const char *problem = request->callback->function(ctx, &request->call);
        dlr_set_grad_enabled(ctx, tracking);
        dlr_backward_unwind(ctx, level);
        if (problem) dlr_fail(ctx, DLR_ERROR_STATE, "backward: %s: %s", request->name, problem);
        if (!dlr_failed(ctx)) dlr_backward_answer(ctx);
        dlr_scope_end(ctx);
    }
    if (dlr_failed(ctx)) dlr_request_drop(ctx);
    return !dlr_failed(ctx);
}

dlr_tensor *dlr_request_answer(dlr_context *ctx, int k, const dlr_edge *edge) {
    const dlr_request *request = ctx->pass.request;
    dlr_tensor *dx = request->call.input_gradients[k];
    if (!dx || !request->call.needed[k] || dlr_failed(ctx)) return NULL;
    /* An op's input may have been broadcast. */
    bool is_hook = request->callback->number > 0;
    int extra = dx->ndim - edge->ndim;
    bool fits = is_hook ? extra == 0 : extra >= 0;
    for (int d = 0; fits && d < edge->ndim; d++)
        fits = dx->shape[extra + d] == edge->shape[d] || (!is_hook && edge->shape[d] == 1);
    if (!fits || !dlr_is_float(dx->dtype))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "backward: %s gave %s %s as the gradient of %s %s", request->name,
                        dlr_dtype_name(dx->dtype), dlr_shape_text(dx).text, dlr_dtype_name(edge->dtype),
                        dlr_sizes_text(edge->shape, edge->ndim).text);
    return dlr_fit_gradient(ctx, edge, dx);
}
