/* Our own products: one tiled kernel for all four instructions, with any strides, types and epilogue; see
 * product_geometry.cuh. Where there are too few tiles to fill the GPU, the depth is split into parts, which a second
 * kernel adds in order. Also here is what follows a library's product: its epilogue and the bias's gradient. */
#include "packs.cuh"
#include "product_geometry.cuh"
#include "product_kernels.h"

namespace products {
namespace {

enum {
    THREADS = 256,
    SIDE = 16,  /* a tile's threads form a square */
    SLICE = 32, /* the depth that shared memory holds */
    WIDTH = 32, /* the kernels that only add have this many results a block, and LANES threads for each */
    LANES = THREADS / WIDTH,
    BLOCKS_PER_PROCESSOR = 64
};

/* A way to compute: the type of sums and that of indices, and the operands' type if it is fixed. */
template <typename SumType, typename IndexType, dlr_dtype FIXED = DLR_DTYPE_COUNT> struct arithmetic {
    using Sum = SumType;
    using Index = IndexType;
    static constexpr bool whole = std::is_integral<Sum>::value;
    using Value = std::conditional_t<whole, int64_t, Sum>;
    static constexpr int unrolled = sizeof(Index) == 4 ? 16 : 1; /* rare cases are not worth the time to compile */

    static DLR_DEVICE Sum load(const void *data, dlr_dtype dtype, int64_t i) {
        return (Sum)dlr_get<Value>({(void *)data, FIXED == DLR_DTYPE_COUNT ? dtype : FIXED}, i);
    }

    static DLR_DEVICE void store(void *data, dlr_dtype dtype, int64_t i, Sum value) {
        dlr_put({data, FIXED == DLR_DTYPE_COUNT ? dtype : FIXED}, i, (Value)value);
    }
};

using small_float32 = arithmetic<float, int32_t, DLR_FLOAT32>;
using small_bfloat16 = arithmetic<float, int32_t, DLR_BFLOAT16>;
using any_float = arithmetic<float, int64_t>;
using any_float64 = arithmetic<double, int64_t, DLR_FLOAT64>;
using any_integer = arithmetic<uint64_t, int64_t>; /* unsigned, so that it wraps around */

/* Calls `use` with the arithmetic for floats of `dtype`. */
template <typename Use> void with_float_arithmetic(dlr_dtype dtype, bool small, Use use) {
    if (dtype == DLR_FLOAT64) return use(any_float64{});
    if (small && dtype == DLR_FLOAT32) return use(small_float32{});
    if (small && dtype == DLR_BFLOAT16) return use(small_bfloat16{});
    use(any_float{});
}

/* Where sums go, and what happens to them on the way. */
struct destination {
    void *out, *sums;
    const void *bias, *gate, *addend;
    int64_t bias_step, sums_step;
    dlr_dtype dtype;
    unsigned epilogue;
};

destination destination_of(const dlr_instr *instr) {
    destination to = {};
    to.out = instr->out[0]->data;
    to.dtype = instr->out[0]->dtype;
    to.epilogue = instr->epilogue;
    if (instr->epilogue & DLR_THEN_GATE) to.gate = instr->gate->data;
    if (instr->epilogue & DLR_THEN_ADD) to.addend = instr->addend->data;
    if (instr->in[2]) {
        to.bias = instr->in[2]->data;
        to.bias_step = step_of(instr->in[2], 0);
    }
    if (instr->out[1]) {
        to.sums = instr->out[1]->data;
        to.sums_step = step_of(instr->out[1], 0);
    }
    return to;
}

DLR_DEVICE destination resolved(destination to) {
    to.out = dlr_address(to.out);
    to.sums = dlr_address(to.sums);
    to.bias = dlr_address(to.bias);
    to.gate = dlr_address(to.gate);
    to.addend = dlr_address(to.addend);
    return to;
}

template <typename A>
DLR_DEVICE void store_result(const destination &to, int64_t offset, int64_t channel, typename A::Sum value) {
    if (to.bias) value += A::load(to.bias, to.dtype, channel * to.bias_step);
    if (to.addend) value += A::load(to.addend, to.dtype, offset);
    using Value = typename A::Value;
    if constexpr (A::whole) { /* its sign shows only once it has wrapped around */
        A::store(to.out, to.dtype, offset, value);
        value = A::load(to.out, to.dtype, offset);
    }
    Value gate = to.gate ? (Value)A::load(to.gate, to.dtype, offset) : 0;
    A::store(to.out, to.dtype, offset, (typename A::Sum)dlr_then(to.epilogue, (Value)value, gate));
}

/* How a product is shared out. A block takes one part of the depth of one tile at a time. */
struct division {
    int reach; /* a thread's results form a square with this side */
    int64_t rows, row_tiles, column_tiles, parts, part_depth;
    int64_t pieces, results;
};

struct product {
    geometry g;
    division split;
    const void *left, *right;
    destination to;
    void *partial; /* [parts, batch, rows, columns], if there are several parts */
};

template <typename Index> struct piece {
    Index row, column, begin, end, batch, part; /* the first row and column, and the range of depth */
};

template <typename Index> DLR_DEVICE piece<Index> piece_at(const product &p, Index index, int side) {
    piece<Index> own;
    own.column = index % (Index)p.split.column_tiles * side;
    index /= (Index)p.split.column_tiles;
    own.row = index % (Index)p.split.row_tiles * side;
    index /= (Index)p.split.row_tiles;
    own.batch = index % (Index)p.g.batch_count;
    own.part = index / (Index)p.g.batch_count;
    own.begin = own.part * (Index)p.split.part_depth;
    own.end = (Index)dlr_min64(own.begin + p.split.part_depth, p.g.depth.count);
    return own;
}

template <typename A, typename Index = typename A::Index>
DLR_DEVICE void store_sum(const destination &to, const batch_offsets &batch, const place<Index> &row,
                          const place<Index> &column, typename A::Sum sum) {
    int64_t channel = batch.channel + column.h;
    if (row.first == ONES)
        A::store(to.sums, to.dtype, channel * to.sums_step, sum);
    else
        store_result<A>(to, batch.out + row.second + column.second, channel, sum);
}

template <typename Sum, typename Index>
DLR_DEVICE void store_part(const product &p, const piece<Index> &own, Index row, Index column, Sum sum) {
    int64_t line = ((int64_t)own.part * p.g.batch_count + own.batch) * p.split.rows + own.row + row;
    ((Sum *)p.partial)[line * p.g.columns.count + own.column + column] = sum;
}

template <typename A, typename Index = typename A::Index>
DLR_DEVICE typename A::Sum left_at(const product &p, const void *left, Index offset, place<Index> row,
                                   place<Index> depth) {
    offset += row.first + depth.first;
    bool inside = row.first >= 0 && depth.first >= 0 && enter(p.g.sides[0], row.h + depth.h, offset) &&
                  enter(p.g.sides[1], row.w + depth.w, offset);
    return inside ? A::load(left, p.to.dtype, offset) : (typename A::Sum)(row.first == ONES);
}

template <typename A, typename Index = typename A::Index>
DLR_DEVICE typename A::Sum right_at(const product &p, const void *right, Index offset, place<Index> depth,
                                    place<Index> column) {
    bool inside = depth.first >= 0 && column.first >= 0;
    return inside ? A::load(right, p.to.dtype, offset + depth.second + column.first) : 0;
}

/* Fills `table` with the next THREADS places in depth, once every thread is done with the last ones. */
template <typename Index> DLR_DEVICE void locate_depth(const product &p, place<Index> *table, Index from, Index end) {
    Index index = from + (Index)threadIdx.x;
    __syncthreads();
    table[threadIdx.x] = index < end ? locate(p.g.depth, index) : place<Index>{ABSENT, 0, 0, 0};
    __syncthreads();
}

/* Which element of a slice a thread moves in its i-th turn. Neighbouring threads take neighbours in memory. */
struct cell {
    int depth, line;
};

template <int TILE> DLR_DEVICE cell cell_at(bool along_depth, int i) {
    int index = (int)threadIdx.x + i * THREADS;
    return along_depth ? cell{index % SLICE, index / SLICE} : cell{index / TILE, index % TILE};
}

/* What a thread reads of a slice with one instruction. */
template <typename Sum, int REACH> struct alignas(REACH * sizeof(Sum)) run { Sum values[REACH]; };

template <typename A, int REACH> __global__ void __launch_bounds__(THREADS) multiply_tiles(product p) {
    using Sum = typename A::Sum;
    using Index = typename A::Index;
    constexpr int TILE = SIDE * REACH, TURNS = TILE * SLICE / THREADS;
    __shared__ place<Index> rows[TILE], columns[TILE], depths[THREADS];
    __shared__ run<Sum, REACH> lefts[SLICE][SIDE + 1], rights[SLICE][SIDE + 1]; /* one spare, to spread over banks */
    const void *left = dlr_address(p.left), *right = dlr_address(p.right);
    const destination to = resolved(p.to);
    const int thread = (int)threadIdx.x, across = thread % SIDE, down = thread / SIDE;

    for (Index index = (Index)blockIdx.x; index < (Index)p.split.pieces; index += (Index)gridDim.x) {
        piece<Index> own = piece_at(p, index, TILE);
        batch_offsets batch = locate_batch(p.g, own.batch);
        if (index != (Index)blockIdx.x) __syncthreads();
        if (thread < TILE) rows[thread] = locate_row(p.g, own.row + thread);
        if (thread >= THREADS - TILE)
            columns[THREADS - 1 - thread] = locate(p.g.columns, own.column + THREADS - 1 - thread);
        if (own.begin >= own.end) __syncthreads(); /* which otherwise locate_depth() does */

        Sum sums[REACH][REACH] = {};
        for (Index from = own.begin; from < own.end; from += THREADS) {
            locate_depth(p, depths, from, own.end);
            int count = (int)dlr_min64(own.end - from, THREADS);
            /* A slice is fetched into registers while the one before it is multiplied. */
            for (int start = 0; start < count + SLICE; start += SLICE) {
                Sum next_left[TURNS] = {}, next_right[TURNS] = {};
                if (start < count) {
#pragma unroll A::unrolled
                    for (int i = 0; i < TURNS; i++) {
                        cell l = cell_at<TILE>(p.g.left_along_depth, i), r = cell_at<TILE>(p.g.right_along_depth, i);
                        next_left[i] = left_at<A>(p, left, (Index)batch.left, rows[l.line], depths[start + l.depth]);
                        next_right[i] =
                            right_at<A>(p, right, (Index)batch.right, depths[start + r.depth], columns[r.line]);
                    }
                }
                int filled = start ? (int)dlr_min64(count - start + SLICE, SLICE) : 0;
#pragma unroll 8
                for (int k = 0; k < filled; k++) {
                    run<Sum, REACH> a = lefts[k][down], b = rights[k][across];
                    for (int i = 0; i < REACH; i++)
                        for (int j = 0; j < REACH; j++) sums[i][j] += a.values[i] * b.values[j];
                }
                if (start >= count) break;
                if (start) __syncthreads();
#pragma unroll
                for (int i = 0; i < TURNS; i++) {
                    cell l = cell_at<TILE>(p.g.left_along_depth, i), r = cell_at<TILE>(p.g.right_along_depth, i);
                    lefts[l.depth][l.line / REACH].values[l.line % REACH] = next_left[i];
                    rights[r.depth][r.line / REACH].values[r.line % REACH] = next_right[i];
                }
                __syncthreads();
            }
        }

#pragma unroll
        for (int i = 0; i < REACH * REACH; i++) {
            Index row = down * REACH + i / REACH, column = across * REACH + i % REACH;
            if (rows[row].first == ABSENT || columns[column].first == ABSENT) continue;
            if (p.split.parts > 1)
                store_part(p, own, row, column, sums[i / REACH][i % REACH]);
            else
                store_sum<A>(to, batch, rows[row], columns[column], sums[i / REACH][i % REACH]);
        }
    }
}

/* The total over a block's lanes, for the first WIDTH threads. */
template <typename Sum> DLR_DEVICE Sum add_lanes(Sum own) {
    __shared__ Sum lanes[THREADS];
    __syncthreads();
    lanes[threadIdx.x] = own;
    __syncthreads();
    for (int lane = 1; lane < LANES && threadIdx.x < WIDTH; lane++) own += lanes[lane * WIDTH + threadIdx.x];
    return own;
}

/* The product with the row of ones alone. */
template <typename A> __global__ void __launch_bounds__(THREADS) add_columns(product p) {
    using Index = typename A::Index;
    __shared__ place<Index> depths[THREADS];
    const void *right = dlr_address(p.right);
    const Index across = (Index)(threadIdx.x % WIDTH);
    for (Index index = (Index)blockIdx.x; index < (Index)p.split.pieces; index += (Index)gridDim.x) {
        piece<Index> own = piece_at(p, index, WIDTH);
        batch_offsets batch = locate_batch(p.g, own.batch);
        place<Index> column = locate(p.g.columns, own.column + across);
        typename A::Sum sum = 0;
        for (Index from = own.begin; from < own.end; from += THREADS) {
            locate_depth(p, depths, from, own.end);
#pragma unroll A::unrolled
            for (int i = 0; i < THREADS / LANES; i++)
                sum += right_at<A>(p, right, (Index)batch.right, depths[i * LANES + threadIdx.x / WIDTH], column);
        }
        sum = add_lanes(sum);
        if (threadIdx.x >= WIDTH || column.first == ABSENT) continue;
        if (p.split.parts > 1)
            store_part(p, own, (Index)0, across, sum);
        else
            store_sum<A>(resolved(p.to), batch, place<Index>{ONES, 0, 0, 0}, column, sum);
    }
}

/* There are parts only where results are few, so one grid covers them. */
template <typename A> __global__ void __launch_bounds__(THREADS) add_parts(product p) {
    using Sum = typename A::Sum;
    using Index = typename A::Index;
    Index index = (Index)(blockIdx.x * WIDTH + threadIdx.x % WIDTH), results = (Index)p.split.results;
    Sum sum = 0;
    if (index < results) {
#pragma unroll 4
        for (Index part = (Index)(threadIdx.x / WIDTH); part < (Index)p.split.parts; part += LANES)
            sum += ((const Sum *)p.partial)[part * results + index];
    }
    sum = add_lanes(sum);
    if (threadIdx.x >= WIDTH || index >= results) return;
    Index line = index / (Index)p.g.columns.count, rows = (Index)p.split.rows;
    store_sum<A>(resolved(p.to), locate_batch(p.g, line / rows), locate_row(p.g, line % rows),
                 locate(p.g.columns, index % (Index)p.g.columns.count), sum);
}

/* Aims at two blocks a multiprocessor. A second launch costs about as much as a few slices, so a depth of up to
 * `unsplit` stays whole. */
division divide(const dlr_cuda_job *job, const geometry &g, int reach, int64_t unsplit, int64_t least_depth) {
    division split = {};
    split.reach = reach;
    split.rows = g.rows.count + g.ones;
    split.row_tiles = dlr_ceil_div(split.rows, SIDE * reach);
    split.column_tiles = dlr_ceil_div(g.columns.count, SIDE * reach);
    split.results = g.batch_count * split.rows * g.columns.count;
    int64_t tiles = g.batch_count * split.row_tiles * split.column_tiles;
    int64_t wanted = g.depth.count > unsplit ? dlr_max64(2 * job->processors / tiles, 1) : 1;
    split.part_depth = dlr_max64(dlr_ceil_div(g.depth.count, wanted * SLICE) * SLICE, least_depth);
    split.parts = dlr_max64(dlr_ceil_div(g.depth.count, split.part_depth), 1);
    split.pieces = tiles * split.parts;
    return split;
}

product product_of(const dlr_instr *instr) {
    return {geometry_of(instr), {}, instr->in[0]->data, instr->in[1]->data, destination_of(instr), nullptr};
}

/* Large tiles do four times the work for twice the loads, if there is enough to fill them and the GPU. */
product tiled_product(const dlr_cuda_job *job, const dlr_instr *instr) {
    product p = product_of(instr);
    p.split = divide(job, p.g, 4, 8 * SLICE, 4 * SLICE);
    bool large = p.to.dtype == DLR_FLOAT32 && is_small(p.g, instr) && p.split.pieces >= job->processors &&
                 dlr_min64(p.split.rows, p.g.columns.count) > 2 * SIDE;
    if (!large) p.split = divide(job, p.g, 2, 8 * SLICE, 2 * SLICE);
    return p;
}

product column_sums(const dlr_cuda_job *job, const dlr_instr *instr) {
    product p = product_of(instr);
    p.g.rows.count = 0;
    p.split = divide(job, p.g, WIDTH / SIDE, 4 * THREADS, THREADS);
    return p;
}

size_t workspace_of(const product &p) {
    size_t bytes = dlr_is_float(p.to.dtype) && p.to.dtype != DLR_FLOAT64 ? sizeof(float) : sizeof(double);
    return p.split.parts > 1 ? (size_t)(p.split.parts * p.split.results) * bytes : 0;
}

dim3 grid_of(const dlr_cuda_job *job, int64_t blocks) {
    return dim3((unsigned)dlr_min64(blocks, job->processors * BLOCKS_PER_PROCESSOR));
}

template <typename A> void launch_with_parts(dlr_cuda_job *job, void (*kernel)(product), product p) {
    p.partial = job->workspace;
    dlr_launch(job, kernel, grid_of(job, p.split.pieces), dim3(THREADS), p);
    if (p.split.parts > 1)
        dlr_launch(job, add_parts<A>, dim3((unsigned)dlr_ceil_div(p.split.results, WIDTH)), dim3(THREADS), p);
}

struct finishing {
    destination to;
    int64_t count, channel_step, channels;
};

enum { FINISHED_AT_ONCE = 4 };

template <typename A> __global__ void __launch_bounds__(THREADS) finish_in_place(finishing f) {
    using Index = typename A::Index;
    const destination to = resolved(f.to);
    const int64_t share = THREADS * FINISHED_AT_ONCE;
    for (int64_t from = blockIdx.x * share + threadIdx.x; from < f.count; from += gridDim.x * share) {
        typename A::Sum values[FINISHED_AT_ONCE];
        for (int i = 0; i < FINISHED_AT_ONCE; i++)
            values[i] = from + i * THREADS < f.count ? A::load(to.out, to.dtype, from + i * THREADS) : 0;
        for (int i = 0; i < FINISHED_AT_ONCE; i++) {
            Index index = (Index)from + i * THREADS;
            if (index < f.count)
                store_result<A>(to, index, index / (Index)f.channel_step % (Index)f.channels, values[i]);
        }
    }
}

bool prepare_product(dlr_cuda_job *job, const dlr_instr *instr, dlr_cuda_choice *choice) {
    choice->workspace_bytes = dlr_cuda_product_workspace(job, instr);
    return true;
}

void run_product(dlr_cuda_job *job, const dlr_instr *instr, const void *) { dlr_cuda_product(job, instr); }

} // namespace
} // namespace products

using namespace products;

void dlr_cuda_product(dlr_cuda_job *job, const dlr_instr *instr) {
    product p = tiled_product(job, instr);
    if (!dlr_is_float(p.to.dtype)) return launch_with_parts<any_integer>(job, multiply_tiles<any_integer, 2>, p);
    if (p.split.reach == 4) return launch_with_parts<small_float32>(job, multiply_tiles<small_float32, 4>, p);
    with_float_arithmetic(p.to.dtype, is_small(p.g, instr),
                          [&](auto a) { launch_with_parts<decltype(a)>(job, multiply_tiles<decltype(a), 2>, p); });
}

size_t dlr_cuda_product_workspace(const dlr_cuda_job *job, const dlr_instr *instr) {
    return workspace_of(tiled_product(job, instr));
}

double dlr_cuda_product_work(const dlr_instr *instr) {
    geometry g = geometry_of(instr);
    return (double)g.batch_count * (double)g.rows.count * (double)g.depth.count * (double)g.columns.count;
}

void dlr_cuda_bias_gradient(dlr_cuda_job *job, const dlr_instr *instr) {
    product p = column_sums(job, instr);
    with_float_arithmetic(p.to.dtype, is_small(p.g, instr),
                          [&](auto a) { launch_with_parts<decltype(a)>(job, add_columns<decltype(a)>, p); });
}

size_t dlr_cuda_bias_gradient_workspace(const dlr_cuda_job *job, const dlr_instr *instr) {
    return workspace_of(column_sums(job, instr));
}

void dlr_cuda_finish_product(dlr_cuda_job *job, const dlr_instr *instr) {
    if (!instr->in[2] && instr->epilogue == DLR_THEN_NOTHING) return;
    const dlr_view *out = instr->out[0];
    int channel = instr->kernel == DLR_KERNEL_MATMUL ? out->ndim - 1 : 1;
    finishing f = {destination_of(instr), dlr_view_numel(out), dlr_max64(step_of(out, channel), 1),
                   out->shape[channel]};
    dim3 grid = grid_of(job, dlr_ceil_div(f.count, THREADS * FINISHED_AT_ONCE));
    with_float_arithmetic(out->dtype, f.count < 1 << 30,
                          [&](auto a) { dlr_launch(job, finish_in_place<decltype(a)>, grid, dim3(THREADS), f); });
}

#define PRODUCT_ROUTINE(name) \
    {DLR_KERNEL_##name, run_product, prepare_product, DLR_THEN_ADD | DLR_THEN_RELU | DLR_THEN_GATE, nullptr},
DLR_CUDA_ROUTINES(product) = {DLR_PRODUCTS_KERNELS(PRODUCT_ROUTINE){}};
