/* Computes the gradient of a product's weight: the forward product with its two lists exchanged, so that taps and
 * channels are the rows, pixels are the steps, and the target is what gets packed.
 *
 * A task sums one slice of the pixels into a dense block of channels and columns. The slices are then added in order.
 * Slices are cut by shape alone, so the bits do not depend on the number of threads. In stages, a share of
 * the samples takes the place of a slice. */
#include "cpu/vector/product.h"

enum {
    MAX_STEPS = 192, /* a panel of the packed target stays in the first-level cache */
    MAX_ROWS = 600,  /* by MAX_COLUMNS: a block, which stays in the second-level cache */
    MAX_COLUMNS = 128,
    BIAS_STRIPS = 4,
    WANTED_TASKS = 32,
    FEW_SUMS_BYTES = 32 << 10,
    LEAST_SLICE = 512 /* pixels */
};

typedef struct gradient_plan {
    const dlr_product *product;
    int64_t channel_block, channel_blocks, column_block, column_blocks, blocks, slices;
    int64_t rows, pitch, bias_offset; /* a block has `rows` rows of `pitch` floats, and one more for the bias */
    int64_t steps, strip_size;
    dlr_source_copy copy;
    bool in_place; /* the target is not packed: its pixels are close, and few rows would share the cost */
    bool direct;   /* the sums go straight to the weight, and a block holds only the bias */
    size_t block_bytes, strips_bytes, steps_bytes, thread_bytes;
    double cost;                          /* of all pixels */
    char *blocks_memory, *threads_memory; /* there is a block for each thread, or for each task if there are slices */
} gradient_plan;

/* How far apart two pixels of an operand are, in a row or else in the batch. */
static int64_t pixel_distance(const dlr_product *product, const dlr_operand *operand) {
    if (product->axes[1].targets > 1) return operand->axis[1];
    return product->axes[0].targets > 1 ? operand->axis[0] : operand->image;
}

/* A source with many channels that is read many times, or fairly often at steps so long that they share cache sets. */
static bool suits_copy(const dlr_product *product) {
    if (product->tiling != DLR_TILING_OUTER || product->source.channel != 1 || product->channels < 32) return false;
    double reads = (double)product->columns * (double)dlr_tap_count(product);
    int64_t step = pixel_distance(product, &product->source);
    if (!product->axes[0].transposed) {
        /* The copy has the images last, so with a stride its runs are only as long as the batch. */
        if (product->axes[1].stride > 1 && product->images < DLR_STEP_RUN) return false;
        reads /= (double)(product->axes[0].stride * product->axes[1].stride);
        step *= dlr_min64(product->axes[1].stride, 4);
    }
    return reads >= (step >= 128 ? 128 : 512);
}

static void cut_into_blocks(gradient_plan *plan, int64_t most_channels, int64_t most_columns) {
    const dlr_product *product = plan->product;
    plan->channel_block = dlr_even_block(product->channels, most_channels, 16);
    plan->channel_blocks = dlr_max64(1, dlr_ceil_div(product->channels, plan->channel_block));
    plan->column_block = dlr_even_block(product->columns, most_columns, DLR_TILE_COLUMNS);
    plan->column_blocks = dlr_ceil_div(product->columns, plan->column_block);
    plan->blocks = dlr_group_count(product) * plan->channel_blocks * plan->column_blocks;
    plan->rows = dlr_tap_count(product) * plan->channel_block;
}

/* Smaller blocks change no sum, so they may follow the number of threads. */
static void cut_for_threads(gradient_plan *plan, int threads) {
    if (dlr_product_work(plan->product) < DLR_LEAST_SHARED_WORK) return;
    while (plan->slices * plan->blocks % threads != 0 && plan->slices * plan->blocks < 4 * threads) {
        if (plan->channel_block >= 32 && plan->rows > plan->column_block)
            cut_into_blocks(plan, plan->channel_block / 32 * 16, plan->column_block);
        else if (plan->column_block >= 2 * DLR_TILE_COLUMNS)
            cut_into_blocks(plan, plan->channel_block, plan->column_block / 2 / DLR_TILE_COLUMNS * DLR_TILE_COLUMNS);
        else
            return;
    }
}

/* Whether the target's pixels have rising addresses. */
static bool target_in_order(const dlr_product *product) {
    int64_t span = 0;
    for (int axis = 1; axis >= 0; axis--) {
        if (product->axes[axis].targets > 1 && product->target.axis[axis] < span) return false;
        span += (product->axes[axis].targets - 1) * product->target.axis[axis];
    }
    return product->images == 1 || product->target.image >= span;
}

/* Decides how the source and the target are read, and how many pixels at a time. */
static void plan_reading(gradient_plan *plan) {
    const dlr_product *product = plan->product;
    if (suits_copy(product)) {
        const dlr_operand *source = &product->source;
        dlr_lattice items = {.step = {{source->axis[0]}, {source->axis[1]}, {source->image}},
                             .size = {product->axes[0].sources, product->axes[1].sources, product->images}};
        plan->copy = dlr_plan_source_copy(product, product->channels, items);
    }
    int64_t apart = pixel_distance(product, &product->target);
    bool suits = apart <= (plan->rows <= 64 ? 128 : 32) || product->tiling == DLR_TILING_LANEWISE;
    plan->in_place = suits && !plan->copy.lanes && product->target.column == 1 && target_in_order(product);
    plan->steps = dlr_min64(dlr_pixel_count(product), plan->in_place && apart > 32 ? MAX_STEPS / 2 : MAX_STEPS);
}

static gradient_plan plan_gradient(const dlr_product *product, int threads, bool staged) {
    gradient_plan plan = {.product = product, .slices = 1};
    cut_into_blocks(&plan, MAX_ROWS / dlr_tap_count(product), MAX_COLUMNS);
    while (!staged && plan.slices * plan.blocks < WANTED_TASKS &&
           dlr_pixel_count(product) / (2 * plan.slices) >= LEAST_SLICE)
        plan.slices *= 2;
    plan_reading(&plan);
    cut_for_threads(&plan, threads);

    int64_t strips = dlr_ceil_div(plan.column_block, DLR_LANES);
    plan.pitch = strips * DLR_LANES;
    plan.strip_size = dlr_strip_size(plan.steps);
    plan.direct = !staged && plan.slices == 1 && dlr_is_matrix_product(product) && product->weight.column == 1;
    plan.bias_offset = plan.direct ? 0 : plan.rows * plan.pitch;
    plan.block_bytes = dlr_padded_bytes(plan.bias_offset + plan.pitch, sizeof(float));
    plan.strips_bytes = dlr_padded_bytes(strips * plan.strip_size, sizeof(float));
    plan.steps_bytes = dlr_padded_bytes(plan.steps, sizeof(dlr_offsets));
    plan.thread_bytes = plan.strips_bytes + 2 * plan.steps_bytes + dlr_padded_bytes(plan.rows, sizeof(dlr_offsets));
    return plan;
}

/* A task's block and its memory. */
typedef struct gradient_task {
    const gradient_plan *plan;
    int64_t group, channel, channels, column, columns;
    bool with_bias;
    float *sums, *strips;
    dlr_offsets *steps, *items, *rows;
} gradient_task;

static gradient_task start_task(const gradient_plan *plan, int64_t block, char *sums) {
    const dlr_product *product = plan->product;
    gradient_task task = {.plan = plan,
                          .group = block / plan->channel_blocks / plan->column_blocks,
                          .channel = block % plan->channel_blocks * plan->channel_block,
                          .column = block / plan->channel_blocks % plan->column_blocks * plan->column_block,
                          .sums = (float *)sums};
    task.channels = dlr_min64(plan->channel_block, product->channels - task.channel);
    task.columns = dlr_min64(plan->column_block, product->columns - task.column);
    task.with_bias = product->bias.data && task.channel == 0;
    return task;
}

/* Only for adding pixels. */
static void give_scratch(gradient_task *task, char *memory) {
    const gradient_plan *plan = task->plan;
    task->strips = (float *)memory;
    task->steps = (dlr_offsets *)(memory + plan->strips_bytes);
    task->items = (dlr_offsets *)(memory + plan->strips_bytes + plan->steps_bytes);
    task->rows = (dlr_offsets *)(memory + plan->strips_bytes + 2 * plan->steps_bytes);
}

static float *start_in(const gradient_task *task, const dlr_operand *operand) {
    return operand->data + dlr_block_offset(task->plan->product, operand, task->group, task->channel, task->column);
}

DLR_INLINE void add_strips(const dlr_block *block, int64_t first, int strips, float *totals) {
    const float *strip = block->strips + first * block->strip_size;
    const dlr_offsets *step = block->steps, *end = step + block->step_count;
    vfloat sums[2][BIAS_STRIPS] = {{{0}}};
    for (; end - step >= 2; step += 2) {
        DLR_UNROLLED for (int i = 0; i < 2; i++) DLR_UNROLLED for (int s = 0; s < strips; s++) sums[i][s] +=
            v_load(strip + s * block->strip_size + step[i].other);
    }
    DLR_UNROLLED for (int s = 0; s < strips; s++) {
        if (step < end) sums[0][s] += v_load(strip + s * block->strip_size + step->other);
        float *total = totals + (first + s) * DLR_LANES;
        v_store(total, v_load(total) + (sums[0][s] + sums[1][s]));
    }
}

/* Adds up the target's values at the block's steps. */
static void add_to_bias(const gradient_task *task, const dlr_block *block) {
    float *totals = task->sums + task->plan->bias_offset;
    int64_t strip = 0, strips = dlr_ceil_div(task->columns, DLR_LANES);
    for (; strip + BIAS_STRIPS <= strips; strip += BIAS_STRIPS) add_strips(block, strip, BIAS_STRIPS, totals);
    for (; strip < strips; strip++) add_strips(block, strip, 1, totals);
}

/* The product as it is read: with the strides of the source's copy, if there is one. */
static dlr_product as_read(const gradient_plan *plan) {
    dlr_product product = *plan->product;
    const dlr_offsets *step = plan->copy.items.step;
    if (plan->copy.lanes)
        product.source = (dlr_operand){.image = step[2].other, .axis = {step[0].other, step[1].other}};
    return product;
}

/* Lists the region's taps and channels, and returns their number. */
static int64_t list_rows(const gradient_task *task, const dlr_product *product, const dlr_region *region) {
    int64_t pitch = task->plan->direct ? product->weight.channel : task->plan->pitch;
    dlr_lattice terms = dlr_region_terms(product, region, task->channels, task->channels, pitch);
    int64_t count = dlr_lattice_count(&terms);
    dlr_list_offsets(&terms, 0, count, task->rows);
    for (int64_t tap = 0; task->plan->copy.lanes && tap < count; tap += task->channels)
        for (int64_t c = 0; c < task->channels; c++)
            task->rows[tap + c].source += dlr_lane_offset(&task->plan->copy, task->channel + c);
    return count;
}

/* How many of these steps have whole vectors that stay inside the target. What those read past the last column is never
 * used. */
static int64_t steps_inside(const dlr_product *product, const dlr_offsets *steps, int64_t count) {
    int64_t excess = -product->columns & (DLR_LANES - 1), last = (product->images - 1) * product->target.image;
    for (int axis = 0; axis < 2; axis++) last += (product->axes[axis].targets - 1) * product->target.axis[axis];
    while (count > 0 && steps[count - 1].other + excess > last) count--;
    return count;
}

/* Lists up to `count` pixels as the block's steps, and gives it the target at them as its strips. */
static void take_pixels(const gradient_task *task, const dlr_lattice *pixels, int64_t first, int64_t count,
                        dlr_block *block) {
    const gradient_plan *plan = task->plan;
    dlr_offsets *steps = task->steps;
    dlr_list_offsets(pixels, first, count, steps);
    int64_t inside = plan->in_place ? steps_inside(plan->product, steps, count) : 0;
    block->step_count = inside ? inside : count;
    if (inside) {
        block->strips = start_in(task, &plan->product->target);
        block->strip_size = DLR_LANES;
        return;
    }
    block->strips = task->strips;
    block->strip_size = plan->strip_size;
    for (int64_t k = 0; k < count; k++) {
        task->items[k] = (dlr_offsets){steps[k].other, k * DLR_LANES};
        steps[k].other = k * DLR_LANES;
    }
    int64_t regular = 0, last = DLR_STEP_RUN - 1;
    while (plan->copy.lanes && regular + last < count &&
           steps[regular + last].source == steps[regular].source + last * DLR_LANES)
        regular += DLR_STEP_RUN;
    block->regular_steps = regular;
    dlr_pack_strips(&(dlr_packing){.matrix = start_in(task, &plan->product->target),
                                   .strips = task->strips,
                                   .columns = task->columns,
                                   .column_stride = plan->product->target.column,
                                   .strip_size = plan->strip_size,
                                   .items = task->items,
                                   .count = count});
}

/* Adds the region's pixels from `first` to `end`. */
static void add_pixels(const gradient_task *task, const dlr_region *region, int64_t first, int64_t end) {
    const gradient_plan *plan = task->plan;
    const dlr_source_copy *copy = &plan->copy;
    dlr_product product = as_read(plan);
    dlr_lattice pixels = dlr_region_pixels(&product, region);
    if (copy->lanes) /* in the copy's order, which has the images last */
        pixels = (dlr_lattice){pixels.start,
                               {pixels.step[1], pixels.step[2], pixels.step[0]},
                               {pixels.size[1], pixels.size[2], pixels.size[0]}};
    /* The block has room for whole vectors. */
    bool padded = product.tiling == DLR_TILING_OUTER && !plan->direct;
    dlr_lookahead ahead = {0};
    dlr_block block = {.source =
                           copy->lanes ? copy->data + task->group * copy->group_size : start_in(task, &product.source),
                       .result = plan->direct ? start_in(task, &product.weight) : task->sums,
                       .steps = task->steps,
                       .columns = padded ? dlr_ceil_div(task->columns, DLR_LANES) * DLR_LANES : task->columns,
                       .source_advance = DLR_LANES,
                       .ahead = &ahead,
                       .accumulate = !plan->direct};
    int64_t rows = list_rows(task, &product, region);
    int64_t most = dlr_min64(dlr_even_block(end - first, plan->steps, DLR_STEP_RUN), plan->steps);
    for (; first < end; first += block.step_count) {
        take_pixels(task, &pixels, first, dlr_min64(most, end - first), &block);
        if (block.strips != task->strips)
            ahead = dlr_what_follows(block.strips, block.steps, block.step_count, task->columns, rows);
        if (task->with_bias) add_to_bias(task, &block);
        for (int64_t row = 0; row < rows; row += block.row_count) {
            block.rows = task->rows + row;
            block.row_count = dlr_next_batch(rows - row);
            dlr_multiply_block(product.tiling, &block);
        }
        block.accumulate = true;
    }
}

static void write_weight(const gradient_task *task) {
    const gradient_plan *plan = task->plan;
    const dlr_product *product = plan->product;
    dlr_lattice terms = dlr_weight_terms(product, task->channels, plan->pitch);
    dlr_packing packing = {.matrix = start_in(task, &product->weight),
                           .strips = task->sums,
                           .columns = task->columns,
                           .column_stride = product->weight.column,
                           .strip_size = DLR_LANES};
    dlr_pack_lattice(packing, &terms, dlr_unpack_strips);
}

static void write_block(const gradient_task *task) {
    const gradient_plan *plan = task->plan;
    const dlr_product *product = plan->product;
    if (!plan->direct) write_weight(task);
    if (!task->with_bias) return;
    float *bias = start_in(task, &product->bias);
    for (int64_t j = 0; j < task->columns; j++) bias[j * product->bias.column] = task->sums[plan->bias_offset + j];
}

static int64_t pixels_in(const dlr_product *product, const dlr_region *region) {
    return product->images * region->span[0].targets.count * region->span[1].targets.count;
}

/* Slices are cut by cost, since pixels near the border have fewer taps. */
static double cost_per_pixel(const dlr_region *region) { return (double)dlr_region_taps(region) + 0.25; }

/* How many of a region's pixels lie before a slice, if the earlier regions cost `before`. */
static int64_t pixels_before(const gradient_plan *plan, const dlr_region *region, double before, int64_t slice) {
    int64_t count = pixels_in(plan->product, region);
    double pixels = (plan->cost * (double)slice / (double)plan->slices - before) / cost_per_pixel(region);
    return slice == plan->slices || pixels >= (double)count ? count
           : pixels <= 0                                    ? 0
                                                            : (int64_t)pixels / DLR_STEP_RUN * DLR_STEP_RUN;
}

static char *block_memory(const gradient_plan *plan, int64_t number) {
    return plan->blocks_memory + (size_t)number * plan->block_bytes;
}

static void sum_slice(void *argument, int64_t number, int thread) {
    const gradient_plan *plan = argument;
    int64_t slice = number / plan->blocks;
    gradient_task task =
        start_task(plan, number % plan->blocks, block_memory(plan, plan->slices > 1 ? number : thread));
    give_scratch(&task, plan->threads_memory + (size_t)thread * plan->thread_bytes);
    memset(task.sums, 0, plan->block_bytes);
    double before = 0;
    for (dlr_region region = {0}; dlr_next_region(plan->product->axes, &region);) {
        int64_t first = pixels_before(plan, &region, before, slice),
                end = pixels_before(plan, &region, before, slice + 1);
        if (first < end) add_pixels(&task, &region, first, end);
        before += (double)pixels_in(plan->product, &region) * cost_per_pixel(&region);
    }
    if (plan->slices == 1) write_block(&task);
}

static void add_slices(void *argument, int64_t block, int thread) {
    (void)thread;
    const gradient_plan *plan = argument;
    gradient_task task = start_task(plan, block, block_memory(plan, block));
    for (int64_t slice = 1; slice < plan->slices; slice++) {
        const float *part = (const float *)block_memory(plan, slice * plan->blocks + block);
        for (int64_t i = 0, count = plan->bias_offset + plan->pitch; i < count; i += DLR_LANES)
            v_store(task.sums + i, v_load(task.sums + i) + v_load(part + i));
    }
    write_block(&task);
}

static size_t bytes_of_blocks(const gradient_plan *plan, int threads) {
    return (size_t)(plan->slices > 1 ? plan->slices * plan->blocks : threads) * plan->block_bytes;
}

static size_t workspace(const dlr_product *product, int threads) {
    gradient_plan plan = plan_gradient(product, threads, false);
    return plan.copy.bytes + bytes_of_blocks(&plan, threads) + (size_t)threads * plan.thread_bytes;
}

static void run(const dlr_product *product, dlr_cpu_job *job) {
    gradient_plan plan = plan_gradient(product, job->threads, false);
    dlr_copy_source(&plan.copy, job);
    plan.blocks_memory = (char *)job->workspace + plan.copy.bytes;
    plan.threads_memory = plan.blocks_memory + bytes_of_blocks(&plan, job->threads);
    for (dlr_region region = {0}; dlr_next_region(product->axes, &region);)
        plan.cost += (double)pixels_in(product, &region) * cost_per_pixel(&region);
    double work = dlr_product_work(product);
    dlr_share_work(job, work, plan.slices * plan.blocks, sum_slice, &plan);
    if (plan.slices > 1) dlr_share_work(job, work, plan.blocks, add_slices, &plan);
}

/* ---- In stages: the sums are all blocks, which are cut without regard to the number of images ---- */

/* Each share has sums of its own to clear and add up, which pays only if they are few or many pixels go into them. */
static bool stage_needs(const dlr_product *whole, int64_t images, dlr_stage_needs *needs) {
    dlr_product part = *whole;
    part.images = images;
    gradient_plan plan = plan_gradient(&part, 1, true);
    if (suits_copy(&part) && !plan.copy.lanes) return false; /* a smaller part might have one */
    *needs = (dlr_stage_needs){0, (size_t)plan.blocks * plan.block_bytes, plan.copy.bytes + plan.thread_bytes,
                               dlr_images_with(whole, 64)};
    return needs->sums_bytes <= FEW_SUMS_BYTES || dlr_pixel_count(whole) >= LEAST_SLICE;
}

static void run_part(const dlr_product *part, const dlr_stage_memory *memory) {
    gradient_plan plan = plan_gradient(part, 1, true);
    plan.blocks_memory = memory->sums;
    dlr_copy_source(&plan.copy, &(dlr_cpu_job){.threads = 1, .workspace = memory->scratch});
    for (int64_t block = 0; block < plan.blocks; block++) {
        gradient_task task = start_task(&plan, block, block_memory(&plan, block));
        give_scratch(&task, (char *)memory->scratch + plan.copy.bytes);
        for (dlr_region region = {0}; dlr_next_region(part->axes, &region);)
            add_pixels(&task, &region, 0, pixels_in(part, &region));
    }
}

static void write_sums(const dlr_product *whole, void *sums) {
    gradient_plan plan = plan_gradient(whole, 1, true);
    plan.blocks_memory = sums;
    for (int64_t block = 0; block < plan.blocks; block++) {
        gradient_task task = start_task(&plan, block, block_memory(&plan, block));
        write_block(&task);
    }
}

const dlr_method dlr_tiled_gradient = {workspace, run, stage_needs, NULL, run_part, write_sums};
