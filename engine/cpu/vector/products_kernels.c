/* Puts float32 matrix products and convolutions as the problem of product.h, and picks their method and tiling. */
#include "cpu/vector/samplewise.h"

/* More taps than this would need a workspace out of all proportion, and can only come from a broadcast weight. */
#define MAX_TAPS ((int64_t)1 << 26)

/* Reading a larger weight again for each part costs more than stages save. */
enum { MOST_STAGED_BYTES = 4 << 20 };

static const dlr_axis one_pixel = {.targets = 1, .sources = 1, .taps = 1, .stride = 1, .dilation = 1};

/* The cycles for each pixel and group, roughly. Dot products waste no lanes on missing columns, but must add up each
 * vector. */
static double dot_cycles(const dlr_product *product) {
    double taps = dlr_mean_terms(product) / (double)product->channels;
    return (double)product->columns * (0.7 * taps * (double)dlr_ceil_div(product->channels, DLR_LANES) + 4);
}

static double outer_cycles(const dlr_product *product) {
    int64_t strips = dlr_ceil_div(product->columns, DLR_LANES);
    return (double)strips * (dlr_mean_terms(product) * (strips > 1 ? 0.53 : 0.7) + 3) +
           (product->columns % DLR_LANES ? 8 : 0);
}

static bool suits_dots(const dlr_product *product) {
    return product->source.channel == 1 && product->columns < DLR_LANES && dot_cycles(product) < outer_cycles(product);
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
    dlr_product product = {.method = &dlr_tiled_forward,
                           .axes = {one_pixel, one_pixel},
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
        .method = instr->kernel == DLR_KERNEL_CONV_WEIGHT ? &dlr_tiled_gradient : &dlr_tiled_forward,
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
    return product;
}

/* A depthwise convolution's groups become its columns. Returns false for any other. */
static bool make_lanewise(dlr_product *product) {
    if (product->groups[0] == 1 || product->channels > 1 || product->columns > 1 || product->source.channel != 1)
        return false;
    product->tiling = DLR_TILING_LANEWISE;
    product->columns = product->groups[0];
    product->group_dims = 0;
    product->source.column = 1;
    product->weight.column = product->weight.group[0];
    return true;
}

static bool suits_samples(const dlr_product *product, bool gradient, double other_cycles) {
    return dlr_samplewise_cycles(product, gradient) < 0.9 * other_cycles;
}

static dlr_product conv_product(const dlr_instr *instr) {
    const dlr_view *views[] = {instr->in[0], instr->in[1], instr->out[0]};
    dlr_product plain = image_product(instr, views, instr->in[2], instr->kernel == DLR_KERNEL_CONV_DATA);
    set_epilogue(&plain, instr);
    dlr_product tiled = plain;
    if (!make_lanewise(&tiled) && suits_dots(&tiled)) tiled.tiling = DLR_TILING_DOT;
    double each = tiled.tiling == DLR_TILING_DOT ? dot_cycles(&tiled) : outer_cycles(&tiled);
    plain.method = &dlr_samplewise_forward;
    return suits_samples(&plain, false, each * (double)dlr_pixel_count(&tiled) * (double)dlr_group_count(&tiled))
               ? plain
               : tiled;
}

/* ---- Weight gradients ---- */

/* Cycles, roughly: reading the source, packing the target, the tiles, and writing the weight. */
static double gradient_cycles(const dlr_product *product) {
    double terms = (double)dlr_tap_count(product) * (double)product->channels, rows = dlr_mean_terms(product);
    double strips = (double)dlr_ceil_div(product->columns, DLR_LANES);
    double per_pixel = (product->target.column == 1 ? 3 : DLR_LANES) + rows * (strips > 1 ? 0.55 : 0.8);
    double reading = (double)dlr_ceil_div(product->channels, DLR_LANES) * (double)product->images *
                     (double)product->axes[0].sources * (double)product->axes[1].sources * 2;
    return (double)dlr_group_count(product) * (reading + strips * ((double)dlr_pixel_count(product) * per_pixel +
                                                                   terms * (product->weight.column == 1 ? 1 : 4)));
}

/* Where single taps join pixels that follow each other evenly, each becomes an image: one long run in memory order. */
static dlr_product with_pixels_as_images(dlr_product product) {
    int64_t source = product.source.image, target = product.target.image, pixels = 1;
    for (int axis = 0; axis < 2; axis++) {
        const dlr_axis *along = &product.axes[axis];
        if (along->taps > 1 || along->stride > 1 || along->padding > 0 || along->sources != along->targets)
            return product;
        if (along->targets == 1) continue;
        if (source != along->targets * product.source.axis[axis] ||
            target != along->targets * product.target.axis[axis])
            return product;
        source = product.source.axis[axis];
        target = product.target.axis[axis];
        pixels *= along->targets;
    }
    product.images *= pixels;
    product.source.image = source;
    product.target.image = target;
    for (int axis = 0; axis < 2; axis++) product.axes[axis].targets = product.axes[axis].sources = 1;
    return product;
}

/* The vectors may run along the channels of y or of x, or along the samples. The bias is the sum of y, so with x it
 * takes a second product, which has no channels. Returns the number of products. */
static int gradient_products(const dlr_instr *instr, dlr_product products[2]) {
    const dlr_view *x = instr->in[0], *y = instr->in[1], *weight = instr->out[0], *bias = instr->out[1];
    dlr_product plain = image_product(instr, (const dlr_view *[]){x, weight, y}, bias, false);
    products[0] = products[1] = with_pixels_as_images(plain);
    bool lanewise = make_lanewise(&products[0]);
    double cycles = gradient_cycles(&products[0]);
    int count = 1;
    if (!lanewise) {
        dlr_product along_x =
            with_pixels_as_images(image_product(instr, (const dlr_view *[]){y, weight, x}, NULL, true));
        products[1].channels = 0;
        double other = gradient_cycles(&along_x) + (bias ? gradient_cycles(&products[1]) : 0);
        if (other < cycles) {
            products[0] = along_x;
            cycles = other;
            count += bias != NULL;
        }
    }
    if (!suits_samples(&plain, true, cycles)) return count;
    products[0] = plain;
    products[0].method = &dlr_samplewise_gradient;
    return 1;
}

/* ---- The routine ---- */

/* Returns their number. */
static int products_of(const dlr_instr *instr, dlr_product products[2]) {
    if (instr->kernel == DLR_KERNEL_CONV_WEIGHT) return gradient_products(instr, products);
    products[0] = instr->kernel == DLR_KERNEL_MATMUL ? matmul_product(instr) : conv_product(instr);
    return 1;
}

/* Half of each vector would be empty; cpu.c lists a narrower routine next. */
static bool suits_narrower_vectors(const dlr_instr *instr, const dlr_product *product) {
    return DLR_LANES == 16 && instr->kernel != DLR_KERNEL_MATMUL && product->method == &dlr_tiled_forward &&
           product->tiling == DLR_TILING_OUTER && product->columns <= 8;
}

static bool accepts(const dlr_instr *instr) {
    if (!has_float32_values(instr)) return false;
    dlr_product products[2];
    products_of(instr, products);
    if (suits_narrower_vectors(instr, products)) return false;
    return dlr_tap_count(products) <= MAX_TAPS && (products->method != &dlr_tiled_forward || can_run_forward(products));
}

static size_t workspace(const dlr_instr *instr, int threads) {
    dlr_product products[2];
    size_t most = 0;
    for (int i = 0, count = products_of(instr, products); i < count; i++) {
        size_t bytes = products[i].method->workspace(&products[i], threads);
        if (bytes > most) most = bytes;
    }
    return most;
}

static void run(const dlr_instr *instr, dlr_cpu_job *job) {
    dlr_product products[2];
    for (int i = 0, count = products_of(instr, products); i < count; i++) products[i].method->run(&products[i], job);
}

static bool stage_needs(const dlr_instr *whole, int64_t samples, dlr_stage_needs *needs) {
    dlr_product products[2];
    int count = products_of(whole, products);
    if (whole->kernel == DLR_KERNEL_MATMUL && (products->group_dims > 0 || products->bias_by_row)) return false;
    int64_t all = whole->in[0]->shape[0], each = products->images / all;
    dlr_stage_needs second = {0};
    if (!products->method->needs(products, samples * each, needs) ||
        (count > 1 && !products->method->needs(products + 1, samples * each, &second)))
        return false;
    needs->sums_bytes += second.sums_bytes;
    if (second.scratch_bytes > needs->scratch_bytes) needs->scratch_bytes = second.scratch_bytes;
    needs->samples = dlr_ceil_div(needs->samples, each);
    return needs->shared_bytes + needs->sums_bytes <= MOST_STAGED_BYTES || samples >= all;
}

static void begin(const dlr_instr *whole, void *shared) {
    dlr_product products[2];
    products_of(whole, products);
    products->method->begin(products, shared);
}

/* The sums of a second product follow those of the first. */
static void *sums_of(const dlr_product *products, int i, void *sums) {
    dlr_stage_needs first = {0};
    if (i > 0) products->method->needs(products, 1, &first);
    return i > 0 ? (char *)sums + first.sums_bytes : sums;
}

static void run_part(const dlr_instr *whole, const dlr_instr *part, const dlr_stage_memory *memory) {
    dlr_product products[2];
    bool gradient = whole->kernel == DLR_KERNEL_CONV_WEIGHT;
    for (int i = 0, count = products_of(whole, products); i < count; i++) {
        dlr_product *product = &products[i];
        bool along_x = gradient && product->axes[0].transposed;
        product->source.data = part->in[along_x]->data;
        product->target.data = (gradient ? part->in[!along_x] : part->out[0])->data;
        product->images = product->images / whole->in[0]->shape[0] * part->in[0]->shape[0];
        set_epilogue(product, part);
        dlr_stage_memory own = *memory;
        own.sums = sums_of(products, i, memory->sums);
        product->method->run_part(product, &own);
    }
}

static void end(const dlr_instr *whole, const void *shared, void *sums) {
    (void)shared;
    dlr_product products[2];
    for (int i = 0, count = products_of(whole, products); i < count; i++)
        products[i].method->end(&products[i], sums_of(products, i, sums));
}

enum { EPILOGUES = DLR_THEN_RELU | DLR_THEN_GATE | DLR_THEN_ADD };
static const dlr_stages forward_stages = {stage_needs, begin, run_part},
                        gradient_stages = {stage_needs, NULL, run_part, end};
DLR_ROUTINES(products) = {{DLR_KERNEL_MATMUL, run, accepts, workspace, EPILOGUES, &forward_stages},
                          {DLR_KERNEL_CONV, run, accepts, workspace, EPILOGUES, &forward_stages},
                          {DLR_KERNEL_CONV_DATA, run, accepts, workspace, EPILOGUES, &forward_stages},
                          {DLR_KERNEL_CONV_WEIGHT, run, accepts, workspace, 0, &gradient_stages},
                          {0}};
