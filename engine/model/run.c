/* Running a model: each call repeats its graph's ops, and the planned step does the rest. */
#include "context.h"
#include "model/model.h"
#include <math.h>

/* Whether `x` has the entry's shape. The first input with a batch sets `batch`, which starts as -1. */
static bool fits(const dlr_model_entry *entry, const dlr_tensor *x, int64_t *batch) {
    if (x->ndim != entry->ndim) return false;
    for (int d = 0; d < x->ndim; d++) {
        if (entry->shape[d] < 0 && *batch < 0) *batch = x->shape[d];
        if (x->shape[d] != (entry->shape[d] < 0 ? *batch : entry->shape[d])) return false;
    }
    return true;
}

static bool check_input(dlr_context *ctx, const dlr_model_entry *entry, const dlr_tensor *x, int64_t *batch) {
    if (!x) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model: expected a tensor for '%s', got NULL", entry->name);
    int64_t shape[DLR_MAX_DIMS] = {0};
    for (int d = 0; d < entry->ndim; d++) shape[d] = entry->shape[d] < 0 ? *batch : entry->shape[d];
    bool is_open = false;
    for (int d = 0; d < entry->ndim; d++) is_open |= shape[d] < 0;
    if (!fits(entry, x, batch))
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model: expected '%s' of shape %s%s, got %s", entry->name,
                        dlr_sizes_text(shape, entry->ndim).text, is_open ? ", where -1 is any batch size" : "",
                        dlr_shape_text(x).text);
    if (x->dtype == entry->dtype || dlr_is_float(entry->dtype)) return true;
    if (entry->dtype == DLR_INT64 && !dlr_is_float(x->dtype) && x->dtype != DLR_UINT64) return true;
    return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model: expected '%s' of type %s, got %s", entry->name,
                    dlr_dtype_name(entry->dtype), dlr_dtype_name(x->dtype));
}

/* As dl.export traced it: row-major, and of the entry's type. It is read-only, so that no graph can change it. */
static dlr_tensor *admit(dlr_context *ctx, const dlr_model *model, const dlr_model_entry *entry, dlr_tensor *x) {
    x = dlr_contiguous(ctx, dlr_cast(ctx, dlr_to_device(ctx, x, model->device), entry->dtype));
    x = dlr_alias(ctx, x);
    if (x) x->read_only = true;
    return x;
}

/* Fills `argument`, whose arrays have room for the terms. */
static void evaluate(const dlr_model *model, char letter, dlr_terms stored, double batch, dlr_argument argument) {
    for (int k = 0; k < stored.count; k++) {
        dlr_term term = stored.terms[k];
        double value = term.slope == 0 ? term.base : term.base + term.slope * batch;
        if (letter == 't' || letter == 'T' || letter == '4')
            argument.tensors[k] = value < 0 ? NULL : model->values[(int)value];
        else if (letter == 'd' || letter == 'D' || letter == 'a')
            argument.reals[k] = value;
        else if (letter == 's')
            argument.text[k] = (char)value;
        else /* within the range that Lua can pass */
            argument.integers[k] = fabs(value) <= 0x1p62 ? (int64_t)value : INT64_C(1) << 62;
    }
    if (letter == 's') argument.text[stored.count] = '\0';
}

static bool run_node(dlr_context *ctx, const dlr_model *model, const dlr_model_node *node, double batch,
                     dlr_tensor **results) {
    const dlr_model_signature *signature = &node->operation->signature;
    dlr_argument arguments[DLR_MODEL_PARAMETERS], room = model->room;
    dlr_tensor *made[DLR_MODEL_RESULTS] = {NULL};
    for (int k = 0, used = 0; signature->parameters[k]; k++) {
        dlr_terms stored = node->arguments[k];
        arguments[k] = (dlr_argument){.count = stored.count};
        if (signature->parameters[k] == 'o' && node->results > 1) arguments[k].tensors = made + 1;
        if (!stored.terms) continue;
        arguments[k] =
            (dlr_argument){room.integers + used, room.reals + used, room.tensors + used, room.text, stored.count};
        evaluate(model, signature->parameters[k], stored, batch, arguments[k]);
        used += stored.count;
    }
    made[0] = dlr_model_apply(ctx, node->operation, arguments);
    for (int k = 0; k < node->results; k++) {
        if (!made[k]) return dlr_fail(ctx, DLR_ERROR_FILE, "model: %s has no result %d", signature->name, k + 1);
        /* A view of any size costs nothing, but the op that reads it could take years. */
        if ((size_t)dlr_numel(made[k]) > made[k]->storage->device->limit)
            return dlr_fail(ctx, DLR_ERROR_MEMORY, "model: %s gives %s, which is past the memory limit",
                            signature->name, dlr_shape_text(made[k]).text);
        results[k] = made[k];
    }
    return !dlr_failed(ctx);
}

/* Leaves the outputs kept. */
static void run_graph(dlr_context *ctx, const dlr_model *model, dlr_tensor *const *inputs, double batch,
                      dlr_tensor **outputs, int output_count) {
    for (int index = 0; index < model->inputs.count; index++)
        model->values[index] = admit(ctx, model, &model->inputs.at[index], inputs[index]);
    dlr_tensor **results = model->values + model->inputs.count + model->weights.count;
    for (int index = 0; index < model->node_count; index++) {
        if (!run_node(ctx, model, &model->nodes[index], batch, results)) return;
        results += model->nodes[index].results;
    }
    for (int index = 0; index < output_count && !dlr_failed(ctx); index++) {
        dlr_tensor *y = model->values[model->output_values[index]];
        outputs[index] = dlr_keep(ctx, y->read_only ? dlr_clone(ctx, y) : y); /* which may show an input or a weight */
    }
}

static bool check_call(dlr_context *ctx, const dlr_model *model, dlr_tensor *const *inputs, int input_count,
                       dlr_tensor *const *outputs, int output_count, int64_t *batch) {
    if (!model || (input_count && !inputs) || !outputs)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model: expected a model, its inputs and its outputs, got NULL");
    if (model->ctx != ctx)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model: it belongs to another context; load it in each");
    if (input_count != model->inputs.count)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model: expected %d input%s, got %d", model->inputs.count,
                        model->inputs.count == 1 ? "" : "s", input_count);
    if (output_count < 1 || output_count > model->outputs.count)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "model: expected to give 1 to %d outputs, not %d",
                        model->outputs.count, output_count);
    for (int index = 0; index < input_count; index++)
        if (!check_input(ctx, &model->inputs.at[index], inputs[index], batch)) return false;
    return !dlr_failed(ctx);
}

static dlr_status call(dlr_context *ctx, const dlr_model *model, dlr_tensor *const *inputs, int input_count,
                       dlr_tensor **outputs, int output_count, bool planned) {
    int64_t batch = -1;
    for (int index = 0; outputs && index < output_count; index++) outputs[index] = NULL;
    if (!check_call(ctx, model, inputs, input_count, outputs, output_count, &batch) ||
        (planned ? dlr_step_begin : dlr_scope_begin)(ctx) != DLR_OK)
        return dlr_error_status(ctx);

    dlr_device *device = ctx->devices.chosen;
    bool tracked = dlr_set_grad_enabled(ctx, false), mixed = dlr_set_autocast(ctx, false);
    dlr_set_default_device(ctx, model->device);
    run_graph(ctx, model, inputs, (double)batch, outputs, output_count);
    ctx->devices.chosen = device;
    dlr_set_grad_enabled(ctx, tracked);
    dlr_set_autocast(ctx, mixed);
    if (planned)
        dlr_step_end(ctx);
    else
        dlr_scope_end(ctx);

    for (int index = 0; index < output_count; index++) {
        dlr_hold(ctx, dlr_failed(ctx) ? NULL : outputs[index]);
        dlr_release(ctx, outputs[index]);
    }
    for (int index = 0; dlr_failed(ctx) && index < output_count; index++) outputs[index] = NULL;
    return dlr_error_status(ctx);
}

dlr_status dlr_model_call(dlr_context *ctx, dlr_model *model, dlr_tensor *const *inputs, int input_count,
                          dlr_tensor **outputs, int output_count) {
    return call(ctx, model, inputs, input_count, outputs, output_count, true);
}

dlr_status dlr_model_call_unplanned(dlr_context *ctx, dlr_model *model, dlr_tensor *const *inputs, int input_count,
                                    dlr_tensor **outputs, int output_count) {
    return call(ctx, model, inputs, input_count, outputs, output_count, false);
}

dlr_tensor *dlr_model_run(dlr_context *ctx, dlr_model *model, dlr_tensor *x) {
    dlr_tensor *y;
    dlr_model_call(ctx, model, &x, 1, &y, 1);
    return y;
}
