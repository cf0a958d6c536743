/* Computes a product's target. A task takes a block of columns and a share of each region's pixels. For one block of
 * channels at a time it packs the weight, which then stays in the second-level cache while the pixels pass by.
 *
 * A block is used in passes. Usually each is a region, with all its taps. But a small image's regions have too few
 * pixels to be worth reading the weight for, so there each pass is a tap, with all its pixels.
 *
 * Only the blocks of channels and the passes shape the order of a sum, so the bits do not depend on how the tasks are
 * cut.
 *
 * In stages, all blocks are packed and all passes listed beforehand, and a part runs the same tasks without either. */
#include "cpu/vector/product.h"
#include <math.h>

enum {
    MAX_STEPS = 1200,          /* long sums spare the tiles their starts and ends */
    PACKED_FLOATS = 56 * 1024, /* under half of a small second-level cache */
    SHARE_FLOATS = 2 << 20,
    LEAST_SHARE_PIXELS = 1024,
    FEW_PIXELS = 16,
    GROUPED_PIXELS = 768,
    BY_REGIONS = -1,
    MOST_TABLE_BYTES = 4 << 20
};

typedef struct forward_plan {
    const dlr_product *product;
    int64_t channel_block, column_block, column_blocks, shares;
    int64_t steps, strip_size; /* the most that a block has */
    dlr_source_copy copy;      /* of a transposed matrix */
    bool in_place;             /* the weight is not packed, since too few pixels would share the cost */
    int64_t first_tap;         /* one that every pixel uses, if the passes are taps; or else BY_REGIONS */
    size_t strips_bytes, table_bytes;
    char *workspace;
    const struct packed_weight *packed; /* or NULL */
} forward_plan;

/* The start of what begin() makes. The tables follow, for a full block of channels and for a shorter last one, and then
 * the strips of all columns, for each group and block of channels. */
typedef struct packed_weight {
    forward_plan plan; /* for one thread */
    int64_t passes;
    size_t tables_offset[2], strips_offset;
} packed_weight;

/* A pass as the tiles take it, for a block of channels. */
typedef struct pass_table {
    dlr_lattice pixels;
    int64_t step_count, regular_steps, short_steps;
    bool starts, ends; /* its pixels' sums */
    dlr_offsets steps[];
} pass_table;

static size_t table_bytes(int64_t steps) { return sizeof(pass_table) + (size_t)steps * sizeof(dlr_offsets); }

/* ---- Passes ---- */

static int64_t choose_first_tap(const dlr_product *product) {
    enum { MOST_IMAGES = 3, MOST_PIXELS = 200, MOST_TAPS = 49, LEAST_CHANNELS = 32 };
    if (product->tiling != DLR_TILING_OUTER || product->images > MOST_IMAGES ||
        dlr_pixel_count(product) > MOST_PIXELS || dlr_tap_count(product) > MOST_TAPS ||
        product->channels < LEAST_CHANNELS)
        return BY_REGIONS;
    int64_t first = 0;
    bool has_border = false;
    for (const dlr_axis *axis = product->axes; axis < product->axes + 2; axis++) {
        int64_t full = BY_REGIONS;
        for (int64_t tap = 0; tap < axis->taps && !(axis->transposed && axis->stride > 1); tap++) {
            int64_t count = dlr_span_of_tap(axis, tap).targets.count;
            if (count == axis->targets) full = tap;
            has_border |= count > 0 && count < axis->targets;
        }
        if (full == BY_REGIONS) return BY_REGIONS;
        first = first * axis->taps + full;
    }
    return has_border ? first : BY_REGIONS;
}

typedef struct pass {
    dlr_region region;
    int64_t number; /* from 1 */
} pass;

/* After the taps comes a pass over all pixels with none, for the epilogue. */
static bool next_pass(const forward_plan *plan, pass *at) {
    const dlr_axis *axes = plan->product->axes;
    if (plan->first_tap == BY_REGIONS) return dlr_next_region(axes, &at->region);
    for (int64_t taps = dlr_tap_count(plan->product); at->number <= taps;) {
        int64_t tap = (plan->first_tap + at->number++) % taps;
        at->region = (dlr_region){
            {dlr_span_of_tap(&axes[0], tap / axes[1].taps), dlr_span_of_tap(&axes[1], tap % axes[1].taps)}};
        if (dlr_region_taps(&at->region) == 0) continue;
        if (at->number > taps) at->region.span[0].taps.count = 0;
        return true;
    }
    return false;
}

/* ---- Blocks ---- */

/* Cuts further until all threads have equal work. More shares repeat the packing, and more blocks of columns repeat
 * the reading of the source. */
static void cut_for_threads(forward_plan *plan, int threads) {
    const dlr_product *product = plan->product;
    int64_t groups = dlr_group_count(product), pixels = dlr_pixel_count(product);
    double work = dlr_product_work(product);
    int64_t wanted = work < DLR_LEAST_SHARED_WORK ? 1 : work < 4e6 * threads ? threads : 4 * threads;
    if (threads == 1 || groups * plan->column_blocks >= 4 * wanted || groups * plan->column_blocks % wanted == 0)
        return;

    bool by_taps = plan->first_tap != BY_REGIONS; /* a pixel's passes would fall into different shares */
    int64_t panel = by_taps ? 2 * DLR_LANES : DLR_TILE_COLUMNS;
    int64_t parts = dlr_ceil_div(wanted, groups), panels = dlr_ceil_div(product->columns, panel);
    bool by_columns = by_taps || (pixels < 512 * parts && (pixels < product->columns || panels >= 2 * parts));
    if (by_columns && product->tiling != DLR_TILING_DOT) {
        int64_t blocks = dlr_ceil_div(plan->column_blocks, parts) * parts;
        plan->column_block = dlr_ceil_div(panels, blocks) * panel;
        plan->column_blocks = dlr_ceil_div(product->columns, plan->column_block);
    }
    if (by_taps) return;
    int64_t tasks = groups * plan->column_blocks;
    plan->shares = dlr_ceil_div(wanted, tasks);
    while (tasks * plan->shares % threads != 0 && tasks * plan->shares < 4 * threads) plan->shares++;
    plan->shares = dlr_max64(1, dlr_min64(plan->shares, pixels / 8));
}

/* A large transposed matrix that is read many times. */
static bool suits_copy(const dlr_product *product) {
    return product->tiling == DLR_TILING_OUTER && dlr_is_matrix_product(product) && product->source.image == 1 &&
           product->source.channel >= 64 && product->columns >= 128;
}

static int64_t most_steps(const forward_plan *plan) {
    const dlr_product *product = plan->product;
    if (product->tiling == DLR_TILING_DOT) return MAX_STEPS;
    /* With few pixels the time goes into reading the weight, which is fastest in a few long rows. */
    if (dlr_pixel_count(product) <= FEW_PIXELS && product->weight.column == 1)
        return dlr_min64(64 * dlr_tap_count(product), MAX_STEPS);
    /* Every step of a source whose channels lie apart takes a cache line of its own. */
    if (product->source.channel > 1 && !plan->copy.lanes) return 256;
    /* Where a pixel uses few of the taps, a narrow block has room for more channels. */
    double per_used = (double)(dlr_tap_count(product) * product->channels) / dlr_mean_terms(product);
    double fitting = (double)PACKED_FLOATS / (double)dlr_max64(product->columns, DLR_TILE_COLUMNS);
    return dlr_max64(MAX_STEPS, (int64_t)fmin(MAX_STEPS * per_used, fitting));
}

static int64_t strips_for(const dlr_product *product, int64_t columns) {
    return product->tiling == DLR_TILING_DOT ? columns : dlr_ceil_div(columns, DLR_LANES);
}

static forward_plan plan_forward(const dlr_product *product, int threads) {
    forward_plan plan = {.product = product, .shares = 1, .first_tap = choose_first_tap(product)};
    bool dots = product->tiling == DLR_TILING_DOT;
    int64_t taps = dlr_tap_count(product), per_step = dots ? DLR_LANES : 1;
    if (suits_copy(product)) {
        dlr_lattice channels = {.step = {[2] = {product->source.channel}}, .size = {1, 1, product->channels}};
        plan.copy = dlr_plan_source_copy(product, product->images, channels);
    }
    plan.in_place = !dots && dlr_is_matrix_product(product) && product->images <= FEW_PIXELS &&
                    product->weight.column == 1 && product->columns % DLR_LANES == 0;
    plan.channel_block =
        dlr_even_block(product->channels, dlr_max64(most_steps(&plan) / taps, 1) * per_step, dots ? DLR_LANES : 16);
    plan.steps = taps * dlr_ceil_div(plan.channel_block, per_step);
    plan.strip_size = dlr_strip_size(plan.steps);
    int64_t widest = dlr_max64(PACKED_FLOATS / plan.steps, DLR_TILE_COLUMNS);
    plan.column_block = dots ? product->columns : dlr_even_block(product->columns, widest, DLR_TILE_COLUMNS);
    plan.column_blocks = dlr_ceil_div(product->columns, plan.column_block);
    cut_for_threads(&plan, threads);
    /* Groups of channels share their cache lines and pages, so all of them take a few pixels before any takes more. */
    if (dlr_group_count(product) > 1 && product->source.group[0] < 64 && !dlr_is_matrix_product(product))
        plan.shares = dlr_max64(plan.shares, dlr_pixel_count(product) / GROUPED_PIXELS);
    /* Every block of columns reads the source again, so it comes in shares that stay in the third-level cache. */
    if (plan.column_blocks >= 4) {
        int64_t pixels = dlr_max64(SHARE_FLOATS / product->channels, LEAST_SHARE_PIXELS);
        plan.shares *= dlr_ceil_div(dlr_pixel_count(product) / plan.shares, pixels);
    }

    plan.strips_bytes = dlr_padded_bytes(strips_for(product, plan.column_block) * plan.strip_size, sizeof(float));
    plan.table_bytes = dlr_padded_bytes((int64_t)table_bytes(plan.steps), 1);
    return plan;
}

static int64_t task_count(const forward_plan *plan) {
    return plan->shares * dlr_group_count(plan->product) * plan->column_blocks;
}

/* A block of the weight. */
typedef struct weight_block {
    int64_t group, channel, channels, column, columns;
} weight_block;

/* Stands before the task's first block of channels. */
static weight_block start_blocks(const forward_plan *plan, int64_t task) {
    int64_t column = task % plan->column_blocks * plan->column_block;
    return (weight_block){.group = task / plan->column_blocks % dlr_group_count(plan->product),
                          .column = column,
                          .columns = dlr_min64(plan->column_block, plan->product->columns - column)};
}

static bool next_block(const forward_plan *plan, weight_block *at) {
    at->channel += at->channels;
    at->channels = dlr_min64(plan->channel_block, plan->product->channels - at->channel);
    return at->channels > 0;
}

static float *start_in(const forward_plan *plan, const dlr_operand *operand, const weight_block *at) {
    return operand->data + dlr_block_offset(plan->product, operand, at->group, at->channel, at->column);
}

/* For dot products: each column's strip has, for each tap, the channels padded to whole vectors. */
static void pack_weight_by_channel(const forward_plan *plan, const weight_block *at, float *strips) {
    const dlr_product *product = plan->product;
    const float *weight = start_in(plan, &product->weight, at);
    int64_t padded = dlr_ceil_div(at->channels, DLR_LANES) * DLR_LANES, stride = product->weight.channel;
    for (int64_t column = 0; column < at->columns; column++) {
        float *to = strips + column * plan->strip_size;
        for (int64_t i = 0; i < product->axes[0].taps; i++)
            for (int64_t j = 0; j < product->axes[1].taps; j++, to += padded) {
                const float *from = weight + column * product->weight.column + i * product->weight.axis[0] +
                                    j * product->weight.axis[1];
                v_store(to + padded - DLR_LANES, (vfloat){0});
                for (int64_t c = 0; c < at->channels; c++) to[c] = from[c * stride];
            }
    }
}

static void pack_weight(const forward_plan *plan, const weight_block *at, float *strips) {
    const dlr_product *product = plan->product;
    if (product->tiling == DLR_TILING_DOT) {
        pack_weight_by_channel(plan, at, strips);
        return;
    }
    dlr_lattice terms = dlr_weight_terms(product, at->channels, DLR_LANES);
    dlr_pack_lattice((dlr_packing){.matrix = start_in(plan, &product->weight, at),
                                   .strips = strips,
                                   .columns = at->columns,
                                   .column_stride = product->weight.column,
                                   .strip_size = plan->strip_size},
                     &terms, dlr_pack_strips);
}

static int64_t source_advance(const forward_plan *plan) {
    return plan->product->tiling == DLR_TILING_DOT || plan->copy.lanes ? DLR_LANES : plan->product->source.channel;
}

static void list_pass(const forward_plan *plan, const pass *at, int64_t channels, pass_table *table) {
    const dlr_product *product = plan->product;
    const dlr_region *region = &at->region;
    table->starts = at->number <= 1;
    table->ends = plan->first_tap == BY_REGIONS || at->number > dlr_tap_count(product);
    bool dots = product->tiling == DLR_TILING_DOT;
    int64_t whole = dots ? channels / DLR_LANES : channels, rest = dots ? channels % DLR_LANES : 0;
    dlr_lattice terms = dlr_region_terms(product, region, whole, whole + (rest > 0), DLR_LANES);
    terms.step[2].source = source_advance(plan);
    if (plan->in_place) terms.step[2].other = product->weight.channel;
    int64_t count = dlr_lattice_count(&terms);
    dlr_list_offsets(&terms, 0, count, table->steps);
    bool regular = (product->source.channel == 1 || plan->copy.lanes) && (whole % DLR_STEP_RUN == 0 || count == whole);
    table->regular_steps = regular && !plan->in_place ? count / DLR_STEP_RUN * DLR_STEP_RUN : 0;

    terms.size[2] = rest > 0;
    terms.start.source += whole * DLR_LANES;
    terms.start.other += whole * DLR_LANES;
    table->short_steps = dlr_lattice_count(&terms);
    table->step_count = count + table->short_steps;
    dlr_list_offsets(&terms, 0, table->short_steps, table->steps + count);
    table->pixels = dlr_region_pixels(product, region);
}

static void multiply_pass(const forward_plan *plan, const pass_table *table, int64_t share, const dlr_block *whole) {
    dlr_block block = *whole;
    if (!table->starts) {
        block.accumulate = true;
        block.bias = NULL;
        if (table->ends && !block.epilogue) return;
    }
    if (!table->ends) block.epilogue = DLR_THEN_NOTHING;
    dlr_offsets rows[DLR_MAX_BATCH_ROWS];
    dlr_lookahead ahead;
    dlr_lattice pixels = table->pixels;
    pixels.size[0] = plan->product->images;
    block.rows = rows;
    block.ahead = &ahead;
    block.steps = table->steps;
    block.step_count = table->step_count;
    block.regular_steps = table->regular_steps;
    block.short_steps = table->short_steps;
    int64_t count = dlr_lattice_count(&pixels), end = count * (share + 1) / plan->shares;
    for (int64_t first = count * share / plan->shares; first < end; first += block.row_count) {
        block.row_count = dlr_next_batch(end - first);
        dlr_list_offsets(&pixels, first, block.row_count, rows);
        for (int64_t i = 0; plan->copy.lanes && i < block.row_count; i++)
            rows[i].source = dlr_lane_offset(&plan->copy, first + i);
        ahead = dlr_what_follows(block.result, rows, block.row_count, block.columns, block.row_count);
        dlr_multiply_block(plan->product->tiling, &block);
    }
}

/* All but the strips, the rows and the steps. */
static dlr_block block_at(const forward_plan *plan, const weight_block *at) {
    const dlr_product *product = plan->product;
    int64_t target = dlr_block_offset(product, &product->target, at->group, 0, at->column);
    return (dlr_block){.source = plan->copy.lanes
                                     ? plan->copy.data + at->group * plan->copy.group_size + at->channel * DLR_LANES
                                     : start_in(plan, &product->source, at),
                       .result = product->target.data + target,
                       .columns = at->columns,
                       .strip_size = plan->in_place ? DLR_LANES : plan->strip_size,
                       .source_advance = source_advance(plan),
                       .accumulate = at->channel > 0,
                       .bias = product->bias.data && at->channel == 0 ? start_in(plan, &product->bias, at) : NULL,
                       .bias_stride = product->bias_by_row ? product->bias.image : product->bias.column,
                       .epilogue = at->channel + at->channels == product->channels ? product->epilogue : 0,
                       .gate = product->gate ? product->gate + target : NULL,
                       .addend = product->addend ? product->addend + target : NULL,
                       .short_length = at->channels % DLR_LANES,
                       .column_stride = product->target.column,
                       .bias_by_row = product->bias_by_row};
}

static void pack_and_multiply(const forward_plan *plan, const weight_block *at, int64_t share, int thread) {
    char *memory = plan->workspace + (size_t)thread * (plan->strips_bytes + plan->table_bytes);
    pass_table *table = (pass_table *)(memory + plan->strips_bytes);
    dlr_block block = block_at(plan, at);
    block.strips = plan->in_place ? start_in(plan, &plan->product->weight, at) : (float *)memory;
    if (!plan->in_place) pack_weight(plan, at, (float *)memory);
    for (pass each = {0}; next_pass(plan, &each);) {
        list_pass(plan, &each, at->channels, table);
        multiply_pass(plan, table, share, &block);
    }
}

/* Where a block's strips start in a packed weight, in bytes. */
static size_t packed_offset(const packed_weight *packed, const dlr_product *product, const weight_block *at) {
    const forward_plan *plan = &packed->plan;
    int64_t block =
        at->group * dlr_ceil_div(product->channels, plan->channel_block) + at->channel / plan->channel_block;
    int64_t strip = block * strips_for(product, product->columns) + strips_for(product, at->column);
    return packed->strips_offset + (size_t)(strip * plan->strip_size) * sizeof(float);
}

static void multiply_packed(const forward_plan *plan, const weight_block *at, int64_t share) {
    const char *memory = (const char *)plan->packed;
    const char *table = memory + plan->packed->tables_offset[at->channels < plan->channel_block];
    dlr_block block = block_at(plan, at);
    block.strips = (const float *)(memory + packed_offset(plan->packed, plan->product, at));
    for (int64_t left = plan->packed->passes; left > 0; left--) {
        multiply_pass(plan, (const pass_table *)table, share, &block);
        table += table_bytes(((const pass_table *)table)->step_count);
    }
}

static void run_task(void *argument, int64_t task, int thread) {
    const forward_plan *plan = argument;
    int64_t share = task / plan->column_blocks / dlr_group_count(plan->product);
    for (weight_block at = start_blocks(plan, task); next_block(plan, &at);) {
        if (plan->packed)
            multiply_packed(plan, &at, share);
        else
            pack_and_multiply(plan, &at, share, thread);
    }
}

static size_t workspace(const dlr_product *product, int threads) {
    forward_plan plan = plan_forward(product, threads);
    return plan.copy.bytes + (plan.strips_bytes + plan.table_bytes) * (size_t)threads;
}

static void run(const dlr_product *product, dlr_cpu_job *job) {
    forward_plan plan = plan_forward(product, job->threads);
    dlr_copy_source(&plan.copy, job);
    plan.workspace = (char *)job->workspace + plan.copy.bytes;
    plan.packed = job->packed;
    dlr_share_work(job, dlr_product_work(product), task_count(&plan), run_task, &plan);
}

/* ---- In stages ---- */

/* Returns false if the weight is not to be packed, or the window has so many regions that their tables would be out of
 * proportion. */
static bool lay_out(const dlr_product *product, packed_weight *packed) {
    *packed = (packed_weight){.plan = plan_forward(product, 1)};
    const forward_plan *plan = &packed->plan;
    size_t bytes = 0;
    for (pass each = {0}; bytes <= MOST_TABLE_BYTES && next_pass(plan, &each);) {
        bytes += table_bytes(plan->steps / dlr_tap_count(product) * dlr_region_taps(&each.region));
        packed->passes++;
    }
    packed->plan.product = NULL;
    packed->plan.shares = 1;
    packed->tables_offset[0] = sizeof *packed;
    packed->tables_offset[1] = sizeof *packed + (product->channels % plan->channel_block ? bytes : 0);
    packed->strips_offset = dlr_padded_bytes((int64_t)(packed->tables_offset[1] + bytes), 1);
    return bytes <= MOST_TABLE_BYTES && !plan->in_place && !plan->copy.lanes;
}

static bool stage_needs(const dlr_product *whole, int64_t images, dlr_stage_needs *needs) {
    (void)images;
    packed_weight packed;
    if (!lay_out(whole, &packed)) return false;
    weight_block end = {.group = dlr_group_count(whole)};
    *needs = (dlr_stage_needs){.shared_bytes = packed_offset(&packed, whole, &end)};
    needs->samples = dlr_images_with(whole, needs->shared_bytes > PACKED_FLOATS * sizeof(float) ? 64 : 16);
    return true;
}

static void list_passes(const forward_plan *plan, int64_t channels, char *memory) {
    for (pass each = {0}; next_pass(plan, &each);) {
        list_pass(plan, &each, channels, (pass_table *)memory);
        memory += table_bytes(((pass_table *)memory)->step_count);
    }
}

static void begin(const dlr_product *whole, void *shared) {
    packed_weight *packed = shared;
    lay_out(whole, packed);
    forward_plan plan = packed->plan;
    plan.product = whole;
    int64_t rest = whole->channels % plan.channel_block;
    list_passes(&plan, plan.channel_block, (char *)shared + packed->tables_offset[0]);
    if (rest) list_passes(&plan, rest, (char *)shared + packed->tables_offset[1]);
    for (int64_t task = 0; task < task_count(&plan); task++)
        for (weight_block at = start_blocks(&plan, task); next_block(&plan, &at);)
            pack_weight(&plan, &at, (float *)((char *)shared + packed_offset(packed, whole, &at)));
}

static void run_part(const dlr_product *part, const dlr_stage_memory *memory) {
    const packed_weight *packed = memory->shared;
    forward_plan plan = packed->plan;
    plan.product = part;
    plan.packed = packed;
    for (int64_t task = 0; task < task_count(&plan); task++) run_task(&plan, task, 0);
}

const dlr_method dlr_tiled_forward = {workspace, run, stage_needs, begin, run_part};
