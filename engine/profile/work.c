/* What an instruction is called in a profile, and how much work it stands for. */
#include "kernels/chain.h"
#include "profile/profile.h"
#include <stdio.h>
#include <string.h>

#define KERNEL_NAME(name) #name,
static const char *const kernel_names[DLR_KERNEL_COUNT] = {"NONE", "ACTION", DLR_KERNELS(KERNEL_NAME)};

/* Text that does not fit ends in "...". */
static void append(char *text, size_t size, const char *separator, const char *more) {
    size_t used = strlen(text);
    if ((size_t)snprintf(text + used, size - used, "%s%s", used ? separator : "", more) >= size - used)
        memcpy(text + size - sizeof "...", "...", sizeof "...");
}

static void append_shapes(dlr_profile_entry *entry, const dlr_view *const *views, int count) {
    for (int k = 0; k < count; k++)
        if (views[k])
            append(entry->shapes, sizeof entry->shapes, " ", dlr_sizes_text(views[k]->shape, views[k]->ndim).text);
}

static void append_links(dlr_profile_entry *entry, const dlr_instr *instr) {
#define FUNCTION_NAME(id, name, ...) name,
    static const char *const names[] = {DLR_FUNCTIONS(FUNCTION_NAME)};
    dlr_chain chain = dlr_chain_of(instr);
    for (const dlr_link *link = chain.links; link < chain.links + chain.length; link++)
        append(entry->op, sizeof entry->op, " + ", link->kind == DLR_LINK_COPY ? "copy" : names[link->function]);
}

void dlr_describe_task(const dlr_task *task, bool in_detail, dlr_profile_entry *entry) {
    const dlr_instr *instr = task->instr;
    if (instr->kernel == DLR_KERNEL_CHAIN && in_detail)
        append_links(entry, instr);
    else
        append(entry->op, sizeof entry->op, "", task->name);
    if (instr->epilogue & DLR_THEN_ADD) append(entry->op, sizeof entry->op, " + ", "add");
    if (instr->epilogue & DLR_THEN_RELU) append(entry->op, sizeof entry->op, " + ", "relu");
    if (instr->epilogue & DLR_THEN_GATE) append(entry->op, sizeof entry->op, " + ", "relu_grad");
    append(entry->kernel, sizeof entry->kernel, "", kernel_names[instr->kernel]);
    for (char *letter = entry->kernel; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z') *letter += 'a' - 'A';
    if (!in_detail) return;
    append_shapes(entry, instr->in, DLR_MAX_INPUTS);
    append(entry->shapes, sizeof entry->shapes, " ", "->");
    append_shapes(entry, instr->out, DLR_MAX_OUTPUTS);
}

static double numel(const dlr_view *view) { return (double)dlr_view_numel(view); }

/* Each element of y meets one output channel's weights. */
static double convolution_flops(const dlr_view *y, const dlr_view *weight) {
    return weight->shape[0] ? 2 * numel(y) * numel(weight) / (double)weight->shape[0] : 0;
}

static double window_area(const dlr_instr *instr) {
    return (double)(instr->attr[DLR_POOLED_WINDOW] * instr->attr[DLR_POOLED_WINDOW + 1]);
}

/* Every step makes `of_inputs` products the size of weight_ih, and `of_units` the size of weight_hh. */
static double recurrent_flops(const dlr_instr *instr, int of_inputs, int of_units) {
    const int64_t *x = instr->in[0]->shape, units = instr->in[2]->shape[2];
    return 2.0 * (double)(x[0] * x[1]) * (double)((instr->attr[0] ? 4 : 3) * units) *
           (double)(of_inputs * x[2] + of_units * units);
}

double dlr_count_flops(const dlr_instr *instr) {
    switch (instr->kernel) {
    case DLR_KERNEL_MATMUL: return 2 * numel(instr->out[0]) * (double)instr->in[0]->shape[instr->in[0]->ndim - 1];
    case DLR_KERNEL_CONV: return convolution_flops(instr->out[0], instr->in[1]);
    case DLR_KERNEL_CONV_DATA: return convolution_flops(instr->in[0], instr->in[1]);
    case DLR_KERNEL_CONV_WEIGHT: return convolution_flops(instr->in[1], instr->out[0]);
    case DLR_KERNEL_POOLED_DATA: return window_area(instr) * convolution_flops(instr->in[0], instr->in[1]);
    case DLR_KERNEL_POOLED_WEIGHT: return window_area(instr) * convolution_flops(instr->in[1], instr->out[0]);
    case DLR_KERNEL_RECURRENT: return recurrent_flops(instr, 1, 1);
    case DLR_KERNEL_RECURRENT_GRAD: return recurrent_flops(instr, instr->out[2] ? 2 : 1, 2);
    default: return 0;
    }
}

/* A broadcast element counts once. */
static double bytes_of(const dlr_view *view) {
    if (!view) return 0;
    double bytes = (double)dlr_element_bytes(view->dtype);
    for (int d = 0; d < view->ndim; d++)
        if (view->stride[d] || !view->shape[d]) bytes *= (double)view->shape[d];
    return bytes;
}

double dlr_count_bytes(const dlr_instr *instr) {
    if (instr->kernel == DLR_KERNEL_ACTION) return 0;
    /* These touch only the indexed part of their table. */
    if (instr->kernel == DLR_KERNEL_GATHER) return 2 * bytes_of(instr->out[0]) + bytes_of(instr->in[1]);
    if (instr->kernel == DLR_KERNEL_SCATTER) return 2 * bytes_of(instr->in[0]) + bytes_of(instr->in[1]);
    double bytes = bytes_of(instr->gate) + bytes_of(instr->addend);
    for (int k = 0; k < DLR_MAX_INPUTS; k++) bytes += bytes_of(instr->in[k]);
    for (int k = 0; k < DLR_MAX_OUTPUTS; k++) bytes += bytes_of(instr->out[k]) * (dlr_is_update(instr->kernel) ? 2 : 1);
    return bytes;
}
