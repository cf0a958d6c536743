/* Which convolutions Winograd's algorithm takes, and with what tiles. cpu.c puts these routines first, or leaves them
 * out if the user has turned them off. */
#include "cpu/vector/winograd.h"

static const dlr_view *target_of(const dlr_instr *instr) {
    return instr->kernel == DLR_KERNEL_CONV_WEIGHT ? instr->in[1] : instr->out[0];
}

static const dlr_view *weight_of(const dlr_instr *instr) {
    return instr->kernel == DLR_KERNEL_CONV_WEIGHT ? instr->out[0] : instr->in[1];
}

static int64_t padding_of(const dlr_instr *instr, int axis) {
    int64_t padding = instr->attr[DLR_CONV_PADDING + axis];
    return instr->kernel == DLR_KERNEL_CONV_DATA ? 2 - padding : padding;
}

static bool suits_images(const dlr_view *view) {
    return view->stride[1] == 1 && view->shape[0] > 0 && view->shape[1] > 0 && view->shape[1] <= DLR_MOST_CHANNELS &&
           view->shape[2] > 1 && view->shape[3] > 1;
}

static bool has_the_form(const dlr_instr *instr) {
    const dlr_view *weight = weight_of(instr);
    if (weight->dtype != DLR_FLOAT32 || weight->ndim != 4 || instr->attr[DLR_CONV_GROUPS] != 1) return false;
    for (int axis = 0; axis < 2; axis++)
        if (weight->shape[2 + axis] != 3 || instr->attr[DLR_CONV_STRIDE + axis] != 1 ||
            instr->attr[DLR_CONV_DILATION + axis] != 1)
            return false;
    return suits_images(instr->in[0]) && suits_images(target_of(instr));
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
        for (int64_t shift = -padding_of(instr, axis), tap = 0; tap < 3; tap++, shift++)
            along += dlr_max64(
                dlr_min64(target->shape[2 + axis], source->shape[2 + axis] - shift) - dlr_max64(-shift, 0), 0);
        pairs *= (double)along;
    }
    /* They also pack the weight, unless it is a constant, or unpack its gradient. */
    double per_weight = instr->kernel == DLR_KERNEL_CONV_WEIGHT ? 0.75 : 0.25;
    return (double)(source->shape[1] * target->shape[1]) * (pairs * PRODUCT_COST / DLR_LANES + 9 * per_weight);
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

static bool accepts(const dlr_instr *instr) {
    /* Where a few microseconds are all there is to gain, the direct routines' exactness is worth more. */
    enum { LEAST_GAIN = 10000 };
    return has_the_form(instr) && cheapest_tiles(instr).cost + LEAST_GAIN < direct_cost(instr);
}

/* ---- The problem ---- */

static dlr_images images_of(const dlr_view *view) {
    return (dlr_images){view->data,
                        view->shape[1],
                        {view->shape[2], view->shape[3]},
                        view->stride[0],
                        {view->stride[2], view->stride[3]}};
}

dlr_tiled_conv dlr_winograd_problem(const dlr_instr *whole, const dlr_instr *part) {
    bool transposed = part->kernel == DLR_KERNEL_CONV_DATA;
    const dlr_view *weight = weight_of(part);
    const dlr_view *bias = part->kernel == DLR_KERNEL_CONV_WEIGHT ? part->out[1] : part->in[2];
    dlr_tiled_conv conv = {.positions = 1,
                           .tile_count = part->in[0]->shape[0],
                           .source = images_of(part->in[0]),
                           .target = images_of(target_of(part)),
                           .weight = weight->data,
                           .channel_stride = weight->stride[!transposed],
                           .column_stride = weight->stride[transposed],
                           .tap_stride = {weight->stride[2], weight->stride[3]},
                           .flipped = transposed,
                           .bias = bias ? bias->data : NULL,
                           .bias_stride = bias ? bias->stride[0] : 0,
                           .relu = part->epilogue & DLR_THEN_RELU,
                           .gate = part->epilogue & DLR_THEN_GATE ? part->gate->data : NULL,
                           .addend = part->epilogue & DLR_THEN_ADD ? part->addend->data : NULL};
    choice chosen = cheapest_tiles(whole);
    for (int axis = 0; axis < 2; axis++) {
        conv.points[axis] = chosen.points[axis];
        conv.tile[axis] = dlr_tile_size(conv.points[axis]);
        conv.tiles[axis] = dlr_ceil_div(conv.target.size[axis], conv.tile[axis]);
        conv.padding[axis] = padding_of(part, axis);
        conv.positions *= conv.points[axis];
        conv.tile_count *= conv.tiles[axis];
    }
    return conv;
}

#define FORWARD \
    dlr_winograd_forward, accepts, dlr_winograd_forward_workspace, DLR_THEN_ADD | DLR_THEN_RELU | DLR_THEN_GATE, \
        &dlr_winograd_forward_stages
DLR_ROUTINES(winograd) = {{DLR_KERNEL_CONV, FORWARD},
                          {DLR_KERNEL_CONV_DATA, FORWARD},
                          {DLR_KERNEL_CONV_WEIGHT, dlr_winograd_gradient, accepts, dlr_winograd_gradient_workspace, 0,
                           &dlr_winograd_gradient_stages},
                          {0}};
