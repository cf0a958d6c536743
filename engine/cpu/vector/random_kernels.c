/* RANDOM for float32, and for the uniform float64 values that shuffling and sampling draw. A task makes the bits of a
 * run of row-major positions, turns them into values and stores those. The loops for values are plain, and written so
 * that the compiler vectorises them. */
#include "cpu/vector/chunks.h"
#include "cpu/walk.h"
#include "fast_math.h"
#include "philox.h"

/* A run's bits start at a multiple of ALIGNMENT elements, which is a whole block for every distribution. */
enum { RUN = 4096, ALIGNMENT = 16, ROOM = RUN + 2 * ALIGNMENT, TILE_ROWS = 16, TILE_COLUMNS = RUN / TILE_ROWS };

/* Several vectors of blocks are under way at once, to hide the multiplier's latency. */
enum { BLOCKS_PER_VECTOR = DLR_LANES / 2, VECTORS = 3, BLOCKS_AT_ONCE = VECTORS * BLOCKS_PER_VECTOR };

/* dlr_philox() with each word in the low half of a lane; the high halves hold rubbish until the end. It makes up to
 * BLOCKS_AT_ONCE more blocks than asked for. */
static void make_bits(uint32_t *restrict words, const dlr_numbers *numbers, uint64_t first, int64_t blocks) {
    const vwide zero = {0};
    vwide counter = zero, keys[10][2];
    for (int lane = 0; lane < BLOCKS_PER_VECTOR; lane++) counter[lane] = first + (uint64_t)lane;
    for (uint64_t round = 0; round < 10; round++) {
        keys[round][0] = zero + (numbers->seed + round * DLR_PHILOX_KEY_STEP_LOW);
        keys[round][1] = zero + ((numbers->seed >> 32) + round * DLR_PHILOX_KEY_STEP_HIGH);
    }
    for (; blocks > 0; blocks -= BLOCKS_AT_ONCE) {
        vwide a[VECTORS], b[VECTORS], c[VECTORS], d[VECTORS];
        DLR_UNROLLED for (int k = 0; k < VECTORS; k++, counter += BLOCKS_PER_VECTOR) {
            a[k] = counter;
            b[k] = counter >> 32;
            c[k] = zero + numbers->draw;
            d[k] = c[k] >> 32;
        }
        DLR_UNROLLED for (int round = 0; round < 10; round++) {
            DLR_UNROLLED for (int k = 0; k < VECTORS; k++) {
                vwide from_a = v_multiply_low(a[k], DLR_PHILOX_MULTIPLIER_A);
                vwide from_c = v_multiply_low(c[k], DLR_PHILOX_MULTIPLIER_C);
                a[k] = from_c >> 32 ^ b[k] ^ keys[round][0];
                b[k] = from_c;
                c[k] = from_a >> 32 ^ d[k] ^ keys[round][1];
                d[k] = from_a;
            }
        }
        DLR_UNROLLED for (int k = 0; k < VECTORS; k++) {
            vwide front = (a[k] & UINT32_MAX) | b[k] << 32, back = (c[k] & UINT32_MAX) | d[k] << 32;
            DLR_UNROLLED for (int lane = 0; lane < BLOCKS_PER_VECTOR; lane++, words += 4)
                memcpy(words, (uint64_t[]){front[lane], back[lane]}, 4 * sizeof *words);
        }
    }
}

static void uniform(float *restrict values, const uint32_t *words, const dlr_numbers *numbers, int64_t count) {
    float low = (float)numbers->num[0], high = (float)numbers->num[1];
    for (int64_t i = 0; i < count; i++) values[i] = dlr_uniform_float(words[i], low, high);
}

/* `count` is even. The angle is a number of quarter turns and a rest within 45 degrees, where short series suffice. */
static void normal(float *restrict values, const uint32_t *words, const dlr_numbers *numbers, int64_t count) {
    float mean = (float)numbers->num[0], deviation = (float)numbers->num[1];
    for (int64_t i = 0; i < count; i += 2) {
        float radius = deviation * sqrtf(-2.0f * dlr_logf(dlr_positive_unit_float(words[i])));
        uint32_t quarters = (words[i + 1] + (1u << 29)) >> 30;
        float t = (float)(int32_t)(words[i + 1] - (quarters << 30)) * (float)(2 * M_PI * 0x1p-32), z = t * t;
        float sine = (((z * (1.0f / 362880) - 1.0f / 5040) * z + 1.0f / 120) * z - 1.0f / 6) * z * t + t;
        float cosine = (((z * (1.0f / 40320) - 1.0f / 720) * z + 1.0f / 24) * z - 0.5f) * z + 1.0f;
        radius = quarters & 2 ? -radius : radius;
        values[i] = mean + radius * (quarters & 1 ? -sine : cosine);
        values[i + 1] = mean + radius * (quarters & 1 ? cosine : sine);
    }
}

static void bernoulli(float *restrict values, const uint8_t *bytes, const dlr_numbers *numbers, int64_t start,
                      int64_t count) {
    int32_t threshold = (int32_t)(numbers->num[0] * 256);
    double rest = numbers->num[0] * 256 - threshold;
    float success = (float)numbers->num[1];
    for (int64_t i = 0; i < count; i++) values[i] = bytes[i] < threshold ? success : 0.0f;
    if (rest == 0) return;
    for (const uint8_t *tie = bytes; (tie = memchr(tie, threshold, (size_t)(bytes + count - tie))); tie++) {
        bool won = dlr_bernoulli_tie(numbers->seed, numbers->draw, (uint64_t)(start + (tie - bytes)), rest);
        values[tie - bytes] = success * (float)won;
    }
}

/* `start` is a multiple of ALIGNMENT. `values` has room for `count` rounded up to an even number. */
static void generate(const dlr_instr *instr, float *values, int64_t start, int64_t count) {
    _Alignas(64) uint32_t words[ROOM + 4 * BLOCKS_AT_ONCE];
    int64_t distribution = instr->attr[0], per_block = distribution == DLR_BERNOULLI ? 16 : 4;
    make_bits(words, &instr->numbers, (uint64_t)(start / per_block), dlr_ceil_div(count, per_block));
    if (distribution == DLR_BERNOULLI)
        bernoulli(values, (const uint8_t *)words, &instr->numbers, start, count);
    else if (distribution == DLR_UNIFORM)
        uniform(values, words, &instr->numbers, count);
    else
        normal(values, words, &instr->numbers, count + count % 2);
}

/* The same for any `start`, into a buffer of ROOM values. Returns the place of the first. */
static const float *generate_anywhere(const dlr_instr *instr, float *buffer, int64_t start, int64_t count) {
    int64_t lead = start % ALIGNMENT;
    generate(instr, buffer, start - lead, lead + count);
    return buffer + lead;
}

typedef struct filling {
    const dlr_instr *instr;
    float *data;
    dlr_walk walk;                   /* row-major */
    int64_t tile_rows, down, across; /* for tiles: their height, and how many cover the last two dimensions */
} filling;

static void fill_run(void *argument, int64_t task, int thread) {
    (void)thread;
    const filling *fill = argument;
    const dlr_walk *walk = &fill->walk;
    int64_t start = task * RUN, count = dlr_min64(RUN, walk->count - start);
    if (dlr_walk_is_flat(walk) && count % 2 == 0) {
        generate(fill->instr, fill->data + start, start, count);
        return;
    }
    _Alignas(64) float values[RUN];
    generate(fill->instr, values, start, count);
    int last = walk->ndim - 1;
    int64_t place[DLR_MAX_DIMS], offset = dlr_walk_seek(walk, start, place), step = walk->stride[last];
    for (int64_t done = 0, length; done < count; done += length) {
        length = dlr_min64(count - done, walk->shape[last] - place[last]);
        for (int64_t i = 0; i < length; i++) fill->data[offset + i * step] = values[done + i];
        offset += dlr_walk_advance(walk, place, last, length);
    }
}

/* With channels last, a row (one channel) is a run of positions but a column (one pixel) is a run of memory. */
static void fill_tile(void *argument, int64_t task, int thread) {
    (void)thread;
    const filling *fill = argument;
    int last = fill->walk.ndim - 1;
    int64_t height = fill->walk.shape[last - 1], width = fill->walk.shape[last], step = fill->walk.stride[last];
    int64_t row = task / fill->across % fill->down * fill->tile_rows, column = task % fill->across * TILE_COLUMNS;
    int64_t rows = dlr_min64(fill->tile_rows, height - row), columns = dlr_min64(TILE_COLUMNS, width - column);
    int64_t start = (task / fill->across / fill->down * height + row) * width + column, place[DLR_MAX_DIMS];
    _Alignas(64) float buffer[ROOM], tile[RUN];
    const float *values = tile;
    if (columns == width)
        values = generate_anywhere(fill->instr, buffer, start, rows * columns);
    else
        for (int64_t r = 0; r < rows; r++)
            memcpy(tile + r * columns, generate_anywhere(fill->instr, buffer, start + r * width, columns),
                   (size_t)columns * sizeof *tile);
    float *to = fill->data + dlr_walk_seek(&fill->walk, start, place);
    if (rows >= DLR_LANES && columns >= DLR_LANES)
        dlr_transpose_floats(to, step, values, columns, rows, columns);
    else
        for (int64_t r = 0; r < rows; r++)
            for (int64_t c = 0; c < columns; c++) to[c * step + r] = values[r * columns + c];
}

static void run_random(const dlr_instr *instr, dlr_cpu_job *job) {
    filling fill = {instr, instr->out[0]->data};
    const dlr_walk *walk = &fill.walk;
    dlr_walk_start(&fill.walk, instr->out[0], NULL, ~0u);
    int last = walk->ndim - 1;
    if (last == 0 || walk->stride[last - 1] != 1 || dlr_min64(walk->shape[last - 1], walk->shape[last]) < DLR_LANES) {
        dlr_parallel(job->pool, dlr_ceil_div(walk->count, RUN), fill_run, &fill);
        return;
    }
    int64_t height = walk->shape[last - 1], width = walk->shape[last];
    fill.tile_rows = TILE_COLUMNS / dlr_min64(width, TILE_COLUMNS) * TILE_ROWS;
    fill.down = dlr_ceil_div(height, fill.tile_rows);
    fill.across = dlr_ceil_div(width, TILE_COLUMNS);
    dlr_parallel(job->pool, walk->count / (height * width) * fill.down * fill.across, fill_tile, &fill);
}

static bool accepts(const dlr_instr *instr) {
    return instr->out[0]->dtype == DLR_FLOAT32 && instr->attr[0] != DLR_INTEGER &&
           __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
}

/* ---- Uniform float64, in row-major order ---- */

static void fill_float64(void *argument, int64_t task, int thread) {
    (void)thread;
    const dlr_instr *instr = argument;
    int64_t start = task * RUN, count = dlr_min64(RUN, dlr_view_numel(instr->out[0]) - start);
    _Alignas(64) uint32_t words[2 * RUN + 4 * BLOCKS_AT_ONCE];
    make_bits(words, &instr->numbers, (uint64_t)start / 2, dlr_ceil_div(count, 2));
    double *values = (double *)instr->out[0]->data + start, low = instr->numbers.num[0], high = instr->numbers.num[1];
    /* In one loop, the product and the sum would be fused, and so round otherwise than on other paths. */
    for (int64_t i = 0; i < count; i++)
        values[i] = dlr_unit_double((uint64_t)words[2 * i] << 32 | words[2 * i + 1]) * (high - low);
    for (int64_t i = 0; i < count; i++) values[i] = low + values[i] < high ? low + values[i] : low;
}

static void run_float64(const dlr_instr *instr, dlr_cpu_job *job) {
    dlr_parallel(job->pool, dlr_ceil_div(dlr_view_numel(instr->out[0]), RUN), fill_float64, (void *)instr);
}

static bool accepts_float64(const dlr_instr *instr) {
    dlr_walk walk;
    dlr_walk_start(&walk, instr->out[0], NULL, ~0u);
    return instr->out[0]->dtype == DLR_FLOAT64 && instr->attr[0] == DLR_UNIFORM && dlr_walk_is_flat(&walk) &&
           __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
}

DLR_ROUTINES(random) = {{.kernel = DLR_KERNEL_RANDOM, .run = run_random, .accepts = accepts},
                        {.kernel = DLR_KERNEL_RANDOM, .run = run_float64, .accepts = accepts_float64},
                        {0}};
