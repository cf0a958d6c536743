/* Puts float32 matrix products and convolutions as the problem of product.h, and picks their tiling. */
#include "cpu/vector/product.h"

/* More taps than this would need a workspace out of all proportion, and can only come from a broadcast weight. */
#define MAX_TAPS ((int64_t)1 << 26)

/* A weight stays in the second-level cache up to the first size. Past the second, reading it again for each part
 * costs more than stages save. */
enum { CACHED_BYTES = 256 << 10, LARGE_BYTES = 4 << 20 };

static const dlr_axis one_pixel = {.targets = 1, .sources = 1, .taps = 1, .stride = 1, .dilation = 1};

/* Compares the cycles per pixel. Dot products waste no lanes on missing columns, but must add up each vector. */
static bool suits_dots(const dlr_product *product) {
    if (product->source.channel != 1 || product->columns >= DLR_LANES) return false;
    double taps = (double)dlr_tap_count(product);
    double dots = (double)product->columns * (0.7 * taps * (double)dlr_ceil_div(product->channels, DLR_LANES) + 4);
    return dots < 0.6 * taps * (double)product->channels + 3;
}

static void set_epilogue(dlr_product *product, const dlr_instr *instr) {
    product->epilogue = instr->epilogue;
    if (instr->epilogue & DLR_THEN_GATE) product->gate = instr->gate->data;
    if (instr->epilogue & DLR_THEN_ADD) product->addend = instr->addend->data;
}

static bool has_float32_values(const dlr_instr *instr) {
    return instr->out[0]->dtype == DLR_FLOAT32 && dlr_view_numel(instr->in[0]) > 0 && dlr_view_numel(instr->in[1]) > 0;
}

/* ---- Matrix products ---- */

/* out = a b, or with `swapped` its transpose, b' a'. */
static dlr_product matrix_product(const dlr_instr *instr, bool swapped) {
    const dlr_view *a = instr->in[swapped], *b = instr->in[!swapped], *bias = instr->in[2], *out = instr->out[0];
    int rows = out->ndim - 2 + swapped, columns = out->ndim - 1 - swapped;
    dlr_product product = {.axes = {one_pixel, one_pixel},
                           .images = out->shape[rows],
                           .channels = a->shape[columns],
                           .columns = out->shape[columns],
                           .source = {a->data, .image = a->stride[rows], .channel = a->stride[columns]},
                           .weight = {b->data, .channel = b->stride[rows], .column = b->stride[columns]},
                           .target = {out->data, .image = out->stride[rows], .column = out->stride[columns]},
                           .bias_by_row = swapped};
    if (bias) product.bias.data = bias->data;
    if (bias) *(swapped ? &product.bias.image : &product.bias.column) = bias->stride[0];
    set_epilogue(&product, instr);

    /* Matrices that share their right-hand factor and follow each other evenly are just more rows. */
    int d = out->ndim - 3;
    for (; d >= 0 && !swapped; d--) {
        if (out->shape[d] == 1) continue;
        if (b->stride[d] != 0) break;
        if (product.images == 1) {
            product.source.image = a->stride[d];
            product.target.image = out->stride[d];
        }
        if (a->stride[d] != product.images * product.source.image ||
            out->stride[d] != product.images * product.target.image)
            break;
        product.images *= out->shape[d];
    }
    for (product.group_dims = d + 1; d >= 0; d--) {
        product.groups[d] = out->shape[d];
        product.source.group[d] = a->stride[d];
        product.weight.group[d] = b->stride[d];
        product.target.group[d] = out->stride[d];
    }
    if (suits_dots(&product)) product.tiling = DLR_TILING_DOT;
    return product;
}

static bool can_run_forward(const dlr_product *product) {
    return product->tiling == DLR_TILING_DOT || product->target.column == 1 || product->columns == 1;
}

static dlr_product matmul_product(const dlr_instr *instr) {
    dlr_product plain = matrix_product(instr, false), swapped = matrix_product(instr, true);
    bool takes_bias = !instr->in[2] || (swapped.tiling == DLR_TILING_DOT && swapped.target.image == 1);
    if (!can_run_forward(&swapped) || !takes_bias) return plain;
    if (!can_run_forward(&plain)) return swapped;
    /* With few rows on the left, packing the right would cost more than the product. */
    if (swapped.tiling == DLR_TILING_DOT)
        return plain.images < DLR_LANES && plain.columns > plain.images ? swapped : plain;
    return plain.tiling != DLR_TILING_DOT && plain.columns == 1 && swapped.weight.column == 1 ? swapped : plain;
}

/* ---- Convolutions ---- */

/* From x to y, or if `transposed` from y to x. The bias belongs to the target. */
static dlr_product image_product(const dlr_instr *instr, const dlr_view *const views[3], const dlr_view *bias,
                                 bool transposed) {
    dlr_view source = dlr_with_four_dims(views[0]), weight = dlr_with_four_dims(views[1]);
    dlr_view target = dlr_with_four_dims(views[2]);
    int64_t groups = instr->attr[DLR_CONV_GROUPS], channels = source.shape[1] / groups,
            columns = target.shape[1] / groups;
    dlr_product product = {
        .images = source.shape[0],
        .channels = channels,
        .columns = columns,
        .group_dims = 1,
        .groups = {groups},
        .source = {source.data, source.stride[0], .channel = source.stride[1], .group = {channels * source.stride[1]}},
        .weight = {weight.data, .channel = weight.stride[!transposed], .column = weight.stride[transposed],
                   .group = {weight.shape[0] / groups * weight.stride[0]}},
        .target = {target.data, target.stride[0], .column = target.stride[1], .group = {columns * target.stride[1]}}};
    if (bias) product.bias = (dlr_operand){bias->data, .column = bias->stride[0], .group = {columns * bias->stride[0]}};
    for (int axis = 0; axis < 2; axis++) {
        product.axes[axis] = (dlr_axis){.targets = target.shape[2 + axis],
                                        .sources = source.shape[2 + axis],
                                        .taps = weight.shape[2 + axis],
                                        .stride = instr->attr[DLR_CONV_STRIDE + axis],
                                        .padding = instr->attr[DLR_CONV_PADDING + axis],
                                        .dilation = instr->attr[DLR_CONV_DILATION + axis],
                                        .transposed = transposed};
        product.source.axis[axis] = source.stride[2 + axis];
        product.weight.axis[axis] = weight.stride[2 + axis];
        product.target.axis[axis] = target.stride[2 + axis];
    }
    if (groups > 1 && channels == 1 && columns == 1 && source.stride[1] == 1) { /* the groups become the columns */
        product.tiling = DLR_TILING_LANEWISE;
        product.columns = groups;
        product.group_dims = 0;
        product.source.column = 1;
        product.weight.column = weight.stride[0];
    }
    return product;
}

static dlr_product conv_product(const dlr_instr *instr) {
    const dlr_view *views[] = {instr->in[0], instr->in[1], instr->out[0]};
    dlr_product product = image_product(instr, views, instr->in[2], instr->kernel == DLR_KERNEL_CONV_DATA);
    set_epilogue(&product, instr);
    if (product.tiling == DLR_TILING_OUTER && suits_dots(&product)) product.tiling = DLR_TILING_DOT;
    return product;
}

/* ---- The routine for both ---- */

static dlr_product forward_product(const dlr_instr *instr) {
    return instr->kernel == DLR_KERNEL_MATMUL ? matmul_product(instr) : conv_product(instr);
}

static bool accepts_forward(const dlr_instr *instr) {
    if (!has_float32_values(instr)) return false;
    dlr_product product = forward_product(instr);
    return can_run_forward(&product) && dlr_tap_count(&product) <= MAX_TAPS;
}

static size_t forward_workspace(const dlr_instr *instr, int threads) {
    dlr_product product = forward_product(instr);
    return dlr_forward_workspace(&product, threads);
}

static void run_forward(const dlr_instr *instr, dlr_cpu_job *job) {
    dlr_product product = forward_product(instr);
    dlr_run_forward(&product, job);
}

/* In stages the weight is always the right-hand factor. */
static dlr_product staged_product(const dlr_instr *instr) {
    return instr->kernel == DLR_KERNEL_MATMUL ? matrix_product(instr, false) : conv_product(instr);
}

/* The fewest samples, as a power of 2, that have about `pixels` pixels. */
static int64_t samples_with(const dlr_instr *whole, const dlr_product *product, int64_t pixels) {
    int64_t samples = 1, each = dlr_pixel_count(product) / whole->in[0]->shape[0];
    while (samples * each < pixels) samples *= 2;
    return samples;
}

static bool forward_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    dlr_product product = forward_product(whole);
    bool one_weight = whole->kernel != DLR_KERNEL_MATMUL || (product.group_dims == 0 && !product.bias_by_row);
    if (!one_weight || !dlr_forward_needs(&product, needs)) return false;
    needs->samples = samples_with(whole, &product, needs->shared_bytes > CACHED_BYTES ? 64 : 16);
    return needs->shared_bytes <= LARGE_BYTES || samples >= whole->in[0]->shape[0];
}

static void begin_forward(const dlr_instr *whole, void *shared) {
    dlr_product product = staged_product(whole);
    dlr_begin_forward(&product, shared);
}

static void run_forward_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    (void)whole;
    dlr_product product = staged_product(part);
    dlr_run_forward_part(&product, memory->shared);
}

static const dlr_stages forward_stages = {forward_needs, begin_forward, run_forward_part};

/* ---- Weight gradients ---- */

/* Cycles for one group, roughly: reading the source, packing the target, the tiles, and writing the weight. */
static double gradient_cost(const dlr_product *product) {
    double terms = (double)dlr_tap_count(product) * (double)product->channels, rows = terms;
    if (product->axes[0].transposed) rows /= (double)(product->axes[0].stride * product->axes[1].stride);
    double strips = (double)dlr_ceil_div(product->columns, DLR_LANES);
    double per_pixel = (product->target.column == 1 ? 3 : DLR_LANES) + rows * (strips > 1 ? 0.5 : 0.6);
    double reading = (double)dlr_ceil_div(product->channels, DLR_LANES) * (double)product->images *
                     (double)product->axes[0].sources * (double)product->axes[1].sources * 2;
    return reading +
           strips * ((double)dlr_pixel_count(product) * per_pixel + terms * (product->weight.column == 1 ? 1 : 4));
}

/* The vectors may run along the channels of y or of x. The bias is the sum of y, so with x it takes a second product,
 * which has no channels. Returns the number of products. */
static int gradient_products(const dlr_instr *instr, dlr_product products[2]) {
    const dlr_view *x = instr->in[0], *y = instr->in[1], *weight = instr->out[0], *bias = instr->out[1];
    dlr_product along_y = image_product(instr, (const dlr_view *[]){x, weight, y}, bias, false);
    dlr_product along_x = image_product(instr, (const dlr_view *[]){y, weight, x}, NULL, true);
    dlr_product sums = along_y;
    sums.channels = 0;
    products[0] = along_y;
    if (along_y.tiling == DLR_TILING_LANEWISE ||
        gradient_cost(&along_y) <= gradient_cost(&along_x) + (bias ? gradient_cost(&sums) : 0))
        return 1;
    products[0] = along_x;
    products[1] = sums;
    return bias ? 2 : 1;
}

static bool accepts_conv_weight(const dlr_instr *instr) {
    dlr_view weight = dlr_with_four_dims(instr->out[0]);
    return has_float32_values(instr) && weight.shape[2] * weight.shape[3] <= MAX_TAPS;
}

static size_t conv_weight_workspace(const dlr_instr *instr, int threads) {
    dlr_product products[2];
    size_t most = 0;
    for (int i = 0, count = gradient_products(instr, products); i < count; i++) {
        size_t bytes = dlr_gradient_workspace(&products[i], threads);
        if (bytes > most) most = bytes;
    }
    return most;
}

static void run_conv_weight(const dlr_instr *instr, dlr_cpu_job *job) {
    dlr_product products[2];
    for (int i = 0, count = gradient_products(instr, products); i < count; i++) dlr_run_gradient(&products[i], job);
}

/* Each share has sums of its own to clear and add up, which pays only if they are few or many pixels go into them. */
static bool conv_weight_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    (void)samples;
    dlr_product products[2];
    int count = gradient_products(whole, products);
    *needs = (dlr_stage_needs){.samples = samples_with(whole, products, 64)};
    for (int i = 0; i < count; i++) {
        dlr_stage_needs own = dlr_gradient_needs(&products[i]);
        needs->sums_bytes += own.sums_bytes;
        if (own.scratch_bytes > needs->scratch_bytes) needs->scratch_bytes = own.scratch_bytes;
    }
    return needs->sums_bytes <= (dlr_pixel_count(products) < 512 ? CACHED_BYTES / 8 : LARGE_BYTES);
}

static void run_conv_weight_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    dlr_product products[2];
    void *sums = memory->sums;
    for (int i = 0, count = gradient_products(whole, products); i < count; i++) {
        bool along_x = products[i].axes[0].transposed;
        products[i].source.data = part->in[along_x]->data;
        products[i].target.data = part->in[!along_x]->data;
        products[i].images = part->in[0]->shape[0];
        sums = dlr_add_gradient_part(&products[i], sums, memory->scratch);
    }
}

static void end_conv_weight(const dlr_instr *whole, const void *shared, void *sums) {
    (void)shared;
    dlr_product products[2];
    for (int i = 0, count = gradient_products(whole, products); i < count; i++)
        sums = dlr_end_gradient(&products[i], sums);
}

static const dlr_stages conv_weight_stages = {conv_weight_needs, NULL, run_conv_weight_part, end_conv_weight};

#define FORWARD \
    run_forward, accepts_forward, forward_workspace, DLR_THEN_RELU | DLR_THEN_GATE | DLR_THEN_ADD, &forward_stages
DLR_ROUTINES(products) = {
    {DLR_KERNEL_MATMUL, FORWARD},
    {DLR_KERNEL_CONV, FORWARD},
    {DLR_KERNEL_CONV_DATA, FORWARD},
    {DLR_KERNEL_CONV_WEIGHT, run_conv_weight, accepts_conv_weight, conv_weight_workspace, 0, &conv_weight_stages},
    {0}};
