/* Copies a product's source into strips. */
#include "cpu/vector/product.h"

enum { MAX_FLOATS = 1 << 25, ITEMS = 64, LANES = 128 }; /* the last two are a task's share */

dlr_source_copy dlr_plan_source_copy(const dlr_product *product, int64_t lanes, dlr_lattice items) {
    int64_t count = dlr_lattice_count(&items), groups = dlr_group_count(product);
    if ((double)groups * (double)lanes * (double)count > MAX_FLOATS) return (dlr_source_copy){0};
    dlr_source_copy copy = {.product = product, .lanes = lanes, .items = items, .strip_size = dlr_strip_size(count)};
    for (int64_t d = 2, step = DLR_LANES; d >= 0; step *= items.size[d--]) copy.items.step[d].other = step;
    copy.group_size = dlr_ceil_div(lanes, DLR_LANES) * copy.strip_size;
    copy.bytes = dlr_padded_bytes(groups * copy.group_size, sizeof(float));
    return copy;
}

static void copy_part(void *argument, int64_t task, int thread) {
    (void)thread;
    const dlr_source_copy *copy = argument;
    const dlr_product *product = copy->product;
    int64_t count = dlr_lattice_count(&copy->items), across = dlr_ceil_div(copy->lanes, LANES);
    int64_t down = dlr_ceil_div(count, ITEMS), group = task / across / down;
    int64_t lane = task % across * LANES, first = task / across % down * ITEMS;
    dlr_offsets items[ITEMS];
    dlr_packing packing = {.matrix =
                               product->source.data + dlr_block_offset(product, &product->source, group, 0, 0) + lane,
                           .strips = copy->data + group * copy->group_size + dlr_lane_offset(copy, lane),
                           .columns = dlr_min64(LANES, copy->lanes - lane),
                           .column_stride = 1,
                           .strip_size = copy->strip_size,
                           .items = items,
                           .count = dlr_min64(ITEMS, count - first)};
    dlr_list_offsets(&copy->items, first, packing.count, items);
    dlr_pack_strips(&packing);
}

void dlr_copy_source(dlr_source_copy *copy, dlr_cpu_job *job) {
    if (!copy->lanes) return;
    copy->data = job->workspace;
    int64_t parts = dlr_ceil_div(dlr_lattice_count(&copy->items), ITEMS) * dlr_ceil_div(copy->lanes, LANES);
    dlr_share_work(job, dlr_product_work(copy->product), dlr_group_count(copy->product) * parts, copy_part, copy);
}
