/* Folds a normalisation by given statistics, as batch norm's in evaluation mode, into the product before it:
 *
 *     (x * weight + bias - mean) * scale + shift  =  x * (weight * scale) + ((bias - mean) * scale + shift)
 *
 * The product then takes the normalisation's place, after the instructions that compute its new weight and bias. */
#include "plan/sweep.h"

enum { INPUT, MEAN, RSTD, GAIN, SHIFT }; /* of the normalisation */
enum { WEIGHT = 1, BIAS };
enum { LARGEST_KEPT_WEIGHT = 4 << 20 };

/* The dimensions that hold the channels. In a product's result that is 1. */
typedef struct channels {
    int of_norm, of_weight;
} channels;

static bool find_channels(const dlr_instr *product, channels *dims) {
    dims->of_weight = product->kernel != DLR_KERNEL_CONV;
    switch (product->kernel) {
    case DLR_KERNEL_MATMUL: return product->out[0]->ndim == 2;
    case DLR_KERNEL_CONV: return true;
    case DLR_KERNEL_CONV_DATA: return product->attr[DLR_CONV_GROUPS] == 1;
    default: return false;
    }
}

/* The one dimension that all the statistics vary along, or -1. They must have the input's type, so that
 * nothing is folded into a weight of 16 bits. */
static int channel_dimension(const dlr_instr *norm) {
    int found = -1;
    for (int k = MEAN; k <= SHIFT; k++) {
        const dlr_view *view = norm->in[k];
        if (!view) continue;
        for (int d = 0; d < view->ndim && found < 0; d++)
            if (view->shape[d] > 1) found = d;
        if (found < 0 || view->shape[found] == 1 || dlr_view_numel(view) != view->shape[found]) return -1;
        if (view->dtype != norm->in[INPUT]->dtype) return -1;
    }
    return found;
}

/* Scaling the weight must cost less than scaling the result, or be done only once. No kernel takes an empty result. */
static bool pays(const dlr_plan *plan, const dlr_instr *product) {
    bool keepable = plan->device->backend->pack && dlr_slot_for(plan, product->in[WEIGHT])->kind == DLR_SLOT_EXTERNAL;
    int64_t values = dlr_view_numel(product->in[WEIGHT]);
    return values > 0 && (values <= dlr_view_numel(product->out[0]) || (keepable && values <= LARGEST_KEPT_WEIGHT));
}

typedef struct folder {
    dlr_plan *plan;
    size_t at; /* of the normalisation */
} folder;

/* A new temporary, dense and with its dimensions ordered in memory as those of `like`. */
static const dlr_view *new_like(const folder *f, const dlr_view *like) {
    dlr_view view = *like;
    for (int d = 0; d < view.ndim; d++) {
        view.stride[d] = 1;
        for (int e = 0; e < view.ndim; e++)
            if (like->stride[e] < like->stride[d] || (like->stride[e] == like->stride[d] && e > d))
                view.stride[d] *= view.shape[e];
    }
    size_t bytes = (size_t)dlr_view_numel(&view) * dlr_element_bytes(view.dtype);
    return dlr_plan_add_view(f->plan, &view, dlr_plan_add_slot(f->plan, bytes));
}

/* `b` is NULL for a function of one operand. */
static const dlr_view *compute(const folder *f, dlr_function function, const dlr_view *a, const dlr_view *b) {
    const dlr_view *result = f->plan->out_of_memory ? NULL : new_like(f, a);
    if (!result) return NULL;
    dlr_plan_instr step = {
        .instr = {DLR_KERNEL_POINTWISE, .in = {a, b}, .out = {result}, .attr = {function, result->dtype}},
        .recorded = f->plan->instrs[f->at].recorded,
        .unbanded = true};
    return dlr_plan_insert(f->plan, f->at, &step) ? result : NULL;
}

/* The values along dimension `from` of `view`, laid along dimension `to` of the shape of `like`. */
static const dlr_view *spread(const folder *f, const dlr_view *view, int from, const dlr_view *like, int to) {
    dlr_view *copy = view ? dlr_plan_copy_view(f->plan, view) : NULL;
    if (!copy) return NULL;
    *copy = *like;
    for (int d = 0; d < copy->ndim; d++) copy->stride[d] = d == to ? view->stride[from] : 0;
    return copy;
}

static void fold(const folder *f, dlr_plan_instr *product, channels dims) {
    const dlr_instr *norm = &f->plan->instrs[f->at].instr;
    dlr_instr *instr = &product->instr;
    const dlr_view vector = {
        .dtype = norm->in[INPUT]->dtype, .ndim = 1, .shape = {norm->in[INPUT]->shape[dims.of_norm]}};
    const dlr_view *given[SHIFT + 1], *weight = instr->in[WEIGHT], *bias = instr->in[BIAS];
    for (int k = MEAN; k <= SHIFT; k++) given[k] = spread(f, norm->in[k], dims.of_norm, &vector, 0);

    const dlr_view *scale = given[GAIN] ? compute(f, DLR_FUNCTION_MUL, given[RSTD], given[GAIN]) : given[RSTD];
    bias = bias ? compute(f, DLR_FUNCTION_SUB, bias, given[MEAN]) : compute(f, DLR_FUNCTION_NEG, given[MEAN], NULL);
    bias = compute(f, DLR_FUNCTION_MUL, bias, scale);
    instr->in[BIAS] = given[SHIFT] ? compute(f, DLR_FUNCTION_ADD, bias, given[SHIFT]) : bias;
    instr->in[WEIGHT] = compute(f, DLR_FUNCTION_MUL, weight, spread(f, scale, 0, weight, dims.of_weight));

    dlr_view *result = dlr_plan_copy_view(f->plan, norm->out[0]);
    if (!result) return;
    *result = *instr->out[0];
    instr->out[0] = result;
    f->plan->instrs[f->at] = *product;
    product->dropped = true;
}

/* The product whose whole result the normalisation reads, and nothing else does; or NULL. */
static dlr_plan_instr *product_before(const dlr_plan *plan, const dlr_instr *norm, channels *dims) {
    const dlr_view *x = norm->in[INPUT];
    const dlr_plan_slot *between = dlr_slot_for(plan, x);
    dlr_plan_instr *product = dlr_last_writer(plan, x);
    if (between->kind != DLR_SLOT_TEMPORARY || between->uses != 1 || between->used_until != between->written_until)
        return NULL;
    if (!product || !find_channels(&product->instr, dims) || !dlr_inputs_stand(plan, product)) return NULL;
    const dlr_view *made = product->instr.out[0];
    dims->of_norm = channel_dimension(norm);
    bool fits = dims->of_norm >= 0 && made->shape[1] == x->shape[dims->of_norm] &&
                made->stride[1] == x->stride[dims->of_norm] && dlr_is_whole(plan, made) && dlr_is_whole(plan, x);
    return fits && dlr_in_step(x, norm->out[0]) ? product : NULL;
}

void dlr_plan_fold_norms(dlr_plan *plan) {
    dlr_sweep_start(plan);
    for (size_t at = 0; at < plan->instr_count && !plan->out_of_memory; at++) {
        const dlr_instr *instr = &plan->instrs[at].instr;
        channels dims;
        dlr_plan_instr *product = instr->kernel == DLR_KERNEL_NORMALIZE ? product_before(plan, instr, &dims) : NULL;
        dlr_sweep_past(plan, at);
        if (product && pays(plan, &product->instr)) fold(&(folder){plan, at}, product, dims);
    }
}
