/* Which convolutions Winograd's algorithm takes, and with what tiles. cpu.c puts these routines first, or leaves them
 * out if the user has turned them off. */
#include "cpu/vector/winograd_1d.h"
#include "cpu/windows.h"

static const dlr_view *target_of(const dlr_instr *instr) {
    return instr->kernel == DLR_KERNEL_CONV_WEIGHT ? instr->in[1] : instr->out[0];
}

static const dlr_view *weight_of(const dlr_instr *instr) {
    return instr->kernel == DLR_KERNEL_CONV_WEIGHT ? instr->out[0] : instr->in[1];
}

/* Images may lack their second axis. */
static int64_t size_of(const dlr_view *view, int axis) { return 2 + axis < view->ndim ? view->shape[2 + axis] : 1; }

static int64_t taps_of(const dlr_instr *instr, int axis) { return size_of(weight_of(instr), axis); }

static int64_t padding_of(const dlr_instr *instr, int axis) {
    int64_t padding = instr->attr[DLR_CONV_PADDING + axis];
    return instr->kernel == DLR_KERNEL_CONV_DATA ? taps_of(instr, axis) - 1 - padding : padding;
}

static bool suits_images(const dlr_view *view) {
    return view->stride[1] == 1 && view->shape[0] > 0 && view->shape[1] > 0 && view->shape[1] <= DLR_MOST_CHANNELS &&
           view->shape[2] > 1 && view->shape[3] > 1;
}

static bool is_plain(const dlr_instr *instr) {
    for (int axis = 0; axis < 2; axis++)
        if (instr->attr[DLR_CONV_STRIDE + axis] != 1 || instr->attr[DLR_CONV_DILATION + axis] != 1) return false;
    return weight_of(instr)->dtype == DLR_FLOAT32 && instr->attr[DLR_CONV_GROUPS] == 1;
}

static bool has_the_form(const dlr_instr *instr) {
    return is_plain(instr) && taps_of(instr, 0) == 3 && taps_of(instr, 1) == 3 && suits_images(instr->in[0]) &&
           suits_images(target_of(instr));
}

static bool has_the_form_1d(const dlr_instr *instr) {
    const dlr_view *source = instr->in[0], *target = target_of(instr);
    return is_plain(instr) && taps_of(instr, 0) >= 3 && taps_of(instr, 0) <= DLR_MOST_TAPS &&
           taps_of(instr, 1) <= DLR_MOST_TAPS && source->shape[1] * taps_of(instr, 1) <= DLR_MOST_TERMS &&
           target->stride[1] == 1 && target->shape[1] >= DLR_LINE && target->shape[1] <= DLR_MOST_CHANNELS &&
           dlr_view_numel(source) > 0 && dlr_view_numel(target) > 0;
}

/* ---- Costs, in cycles ---- */

/* A vector's multiply-add; the portable path has two instructions for it, and some processors take one of 16 lanes in
 * two halves. */
#define PRODUCT_COST (DLR_LANES == 4 ? 0.7 : DLR_LANES == 8 ? 0.55 : 0.8)

/* The direct routines skip the padding. */
static double direct_cost(const dlr_instr *instr) {
    const dlr_view *source = instr->in[0], *target = target_of(instr);
    double pairs = (double)source->shape[0];
    for (int axis = 0; axis < 2; axis++) {
        int64_t along = 0;
        for (int64_t shift = -padding_of(instr, axis), tap = 0; tap < taps_of(instr, axis); tap++, shift++)
            along +=
                dlr_max64(dlr_min64(size_of(target, axis), size_of(source, axis) - shift) - dlr_max64(-shift, 0), 0);
        pairs *= (double)along;
    }
    /* They also pack the weight, unless it is a constant, or unpack its gradient. */
    double per_weight = instr->kernel == DLR_KERNEL_CONV_WEIGHT ? 0.75 : 0.25;
    return (double)(source->shape[1] * target->shape[1]) * pairs * PRODUCT_COST / DLR_LANES +
           (double)dlr_view_numel(weight_of(instr)) * per_weight;
}

/* Of one position of a tile. A short line of channels is copied too. */
static double transform_cost(const dlr_view *images) {
    int64_t channels = images->shape[1];
    return ((double)dlr_ceil_div(channels, DLR_LINE) + (channels % DLR_LINE ? 0.5 : 0)) * (3 + 2 * DLR_LINE_VECTORS);
}

typedef struct choice {
    int points[2];
    double cost;
} choice;

static choice cheapest_tiles(const dlr_instr *instr) {
    const dlr_view *source = instr->in[0], *target = target_of(instr);
    double channels = (double)(dlr_ceil_div(source->shape[1], DLR_CHANNEL_RUN) * DLR_CHANNEL_RUN);
    double lines = (double)dlr_ceil_div(target->shape[1], DLR_LINE);
    /* Both for one position. */
    double per_tile =
        channels * lines * DLR_LINE_VECTORS * PRODUCT_COST + transform_cost(source) + transform_cost(target);
    double per_weight = channels * lines * (6 + 2 * DLR_LINE_VECTORS);

    /* Errors grow with the tile and with the channels, and the stated bound does not allow the most of both. */
    int least[2], most = DLR_MOST_POINTS - (source->shape[1] > 256);
    double tiles[2][DLR_MOST_POINTS + 1];
    for (int axis = 0; axis < 2; axis++) {
        bool pair = source->shape[2 + axis] == 2 && target->shape[2 + axis] == 2 && padding_of(instr, axis) == 1;
        least[axis] = DLR_LEAST_POINTS + !pair;
        for (int points = least[axis]; points <= most; points++)
            tiles[axis][points] = (double)dlr_ceil_div(target->shape[2 + axis], dlr_tile_size(points));
    }
    choice best = {0};
    for (int down = least[0]; down <= most; down++) {
        for (int across = least[1]; across <= most; across++) {
            double count = (double)source->shape[0] * tiles[0][down] * tiles[1][across];
            double cost = down * across * (count * per_tile + per_weight);
            cost *= 1 + 0.02 * (down + across - 6); /* larger tiles round worse, so they must gain something */
            if (best.cost == 0 || cost < best.cost) best = (choice){{down, across}, cost};
        }
    }
    return best;
}

static double cost_1d(const dlr_instr *instr) {
    const dlr_view *source = instr->in[0], *target = target_of(instr);
    double points = (double)taps_of(instr, 0) + 2, terms = (double)(source->shape[1] * taps_of(instr, 1));
    double vectors = (double)target->shape[1] / DLR_LANES, width = (double)size_of(target, 1);
    double rows = (double)(source->shape[0] * dlr_ceil_div(size_of(target, 0), DLR_TILE_HEIGHT));
    /* The gradient transforms the target again for each register tile. */
    double products =
        instr->kernel == DLR_KERNEL_CONV_WEIGHT ? terms * (DLR_REGISTERS == 32 ? 1.2 : 1.3) + 4 : terms + 6;
    double floats = (width + (double)taps_of(instr, 1) - 1) * (double)source->shape[1];
    double reading = 60 + floats * (points * 2 / DLR_LANES + (source->stride[1] == 1 ? 0 : DLR_TILE_HEIGHT));
    double cost = rows * (reading + width * vectors * points * products * PRODUCT_COST) + vectors * terms * points * 8;
    return 1.15 * cost; /* it rounds worse, so it must gain something */
}

/* Where a few microseconds are all there is to gain, the direct routines' exactness is worth more. */
static bool pays(const dlr_instr *instr, double cost) {
    enum { LEAST_GAIN = 10000 };
    return cost + LEAST_GAIN < direct_cost(instr);
}

static bool accepts_1d(const dlr_instr *instr) { return has_the_form_1d(instr) && pays(instr, cost_1d(instr)); }

static bool accepts(const dlr_instr *instr) {
    if (!has_the_form(instr)) return false;
    double cost = cheapest_tiles(instr).cost;
    return pays(instr, cost) && !(has_the_form_1d(instr) && cost_1d(instr) < cost);
}

/* ---- The problem ---- */

static dlr_images images_of(const dlr_view *given) {
    dlr_view view = dlr_with_four_dims(given);
    return (dlr_images){.data = view.data,
                        .channels = view.shape[1],
                        .size = {view.shape[2], view.shape[3]},
                        .image_stride = view.stride[0],
                        .stride = {view.stride[2], view.stride[3]},
                        .channel_stride = view.stride[1]};
}

static dlr_tiled_conv problem_of(const dlr_instr *instr, const int tile[2], const int points[2]) {
    bool transposed = instr->kernel == DLR_KERNEL_CONV_DATA;
    dlr_view weight = dlr_with_four_dims(weight_of(instr));
    const dlr_view *bias = instr->kernel == DLR_KERNEL_CONV_WEIGHT ? instr->out[1] : instr->in[2];
    dlr_tiled_conv conv = {.positions = points[0] * points[1],
                           .tile_count = instr->in[0]->shape[0],
                           .source = images_of(instr->in[0]),
                           .target = images_of(target_of(instr)),
                           .weight = weight.data,
                           .channel_stride = weight.stride[!transposed],
                           .column_stride = weight.stride[transposed],
                           .tap_stride = {weight.stride[2], weight.stride[3]},
                           .flipped = transposed,
                           .bias = bias ? bias->data : NULL,
                           .bias_stride = bias ? bias->stride[0] : 0,
                           .relu = instr->epilogue & DLR_THEN_RELU,
                           .gate = instr->epilogue & DLR_THEN_GATE ? instr->gate->data : NULL,
                           .addend = instr->epilogue & DLR_THEN_ADD ? instr->addend->data : NULL};
    for (int axis = 0; axis < 2; axis++) {
        conv.taps[axis] = (int)weight.shape[2 + axis];
        conv.points[axis] = points[axis];
        conv.tile[axis] = tile[axis];
        conv.tiles[axis] = dlr_ceil_div(conv.target.size[axis], tile[axis]);
        conv.padding[axis] = padding_of(instr, axis);
        conv.tile_count *= conv.tiles[axis];
    }
    return conv;
}

dlr_tiled_conv dlr_winograd_problem(const dlr_instr *whole, const dlr_instr *part) {
    choice chosen = cheapest_tiles(whole);
    return problem_of(part, (int[]){dlr_tile_size(chosen.points[0]), dlr_tile_size(chosen.points[1])}, chosen.points);
}

dlr_tiled_conv dlr_winograd_problem_1d(const dlr_instr *instr) {
    return problem_of(instr, (int[]){DLR_TILE_HEIGHT, 1}, (int[]){(int)taps_of(instr, 0) + DLR_TILE_HEIGHT - 1, 1});
}

enum { EPILOGUES = DLR_THEN_ADD | DLR_THEN_RELU | DLR_THEN_GATE };
#define ROUTINE(name, accepts, epilogues) name, accepts, name##_workspace, epilogues, &name##_stages
DLR_ROUTINES(winograd) = {{DLR_KERNEL_CONV, ROUTINE(dlr_winograd_forward, accepts, EPILOGUES)},
                          {DLR_KERNEL_CONV_DATA, ROUTINE(dlr_winograd_forward, accepts, EPILOGUES)},
                          {DLR_KERNEL_CONV_WEIGHT, ROUTINE(dlr_winograd_gradient, accepts, 0)},
                          {DLR_KERNEL_CONV, ROUTINE(dlr_winograd_1d_forward, accepts_1d, EPILOGUES)},
                          {DLR_KERNEL_CONV_DATA, ROUTINE(dlr_winograd_1d_forward, accepts_1d, EPILOGUES)},
                          {DLR_KERNEL_CONV_WEIGHT, ROUTINE(dlr_winograd_1d_gradient, accepts_1d, 0)},
                          {0}};
