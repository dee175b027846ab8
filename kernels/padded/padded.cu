#include "padded.h"

#include <array>
#include <utility>

#include "kernels/epilogue.cuh"
#include "kernels/gather.cuh"
#include "kernels/grid.cuh"
#include "padded_loader.cuh"
#include "ptx/ordering.cuh"

namespace
{

// One warp's sums: a part of the block's tile, over its share of each step's k.
template <unsigned TileIndex, bool AKMajor, bool BKMajor>
class WarpSums
{
    static constexpr padded_tile tile = padded_tile_at(TileIndex);
    static constexpr unsigned down = tile.m / tile.warps_m / 16;
    static constexpr unsigned across = tile.n / tile.warps_n / 16;
    static constexpr unsigned deep = tile.k / tile.warps_k / 16;

  public:
    using A = PanelLoader<TileIndex, tile.m, AKMajor>;
    using B = PanelLoader<TileIndex, tile.n, BKMajor>;

    __device__ WarpSums(uint32_t a_panel, uint32_t b_panel)
        : a_start(kept(a_panel + A::element_offset(row(), layer() * deep * 16) +
                       A::lane_offset(false))),
          b_start(
              kept(b_panel + B::element_offset(col(), layer() * deep * 16) + B::lane_offset(true)))
    {
    }

    template <bool Bf16>
    __device__ void add(unsigned stage)
    {
#pragma unroll
        for (unsigned k = 0; k < deep * 16; k += 16) {
            Fragment a[down];
#pragma unroll
            for (unsigned i = 0; i < down; i++)
                a[i] = fragment_load<AKMajor>(a_start + stage + A::element_offset(i * 16, k));
#pragma unroll
            for (unsigned j = 0; j < across; j++) {
                Fragment b = fragment_load<BKMajor>(b_start + stage + B::element_offset(j * 16, k));
#pragma unroll
                for (unsigned i = 0; i < down; i++) {
                    fragment_multiply<Bf16>(sums[i][2 * j], a[i], b, 0);
                    fragment_multiply<Bf16>(sums[i][2 * j + 1], a[i], b, 1);
                }
            }
        }
    }

    __device__ void write(float *shared) const
    {
        constexpr padded_tile layout = padded_tile_at(TileIndex);
        unsigned lane = threadIdx.x % 32;
        float *corner =
            shared + padded_sum_index(layout, layer(), row() + lane / 4, col() + lane % 4 * 2);
#pragma unroll
        for (unsigned i = 0; i < 2 * down; i++) {
#pragma unroll
            for (unsigned j = 0; j < 2 * across; j++) {
                const float *pair = &sums[i / 2][j][i % 2 * 2];
                *(float2 *)&corner[padded_sum_index(layout, 0, i * 8, j * 8)] = {pair[0], pair[1]};
            }
        }
    }

  private:
    static __device__ unsigned col()
    {
        return threadIdx.x / 32 % tile.warps_n * across * 16;
    }

    static __device__ unsigned row()
    {
        return threadIdx.x / 32 / tile.warps_n % tile.warps_m * down * 16;
    }

    static __device__ unsigned layer()
    {
        return threadIdx.x / 32 / tile.warps_n / tile.warps_m;
    }

    uint32_t a_start, b_start; // of this lane's first fragments, in stage 0
    float sums[down][2 * across][4] = {};
};

// Leaves the tile's sums over k_extent steps from first_k in shared memory, in layers.
template <unsigned TileIndex, bool AKMajor, bool BKMajor>
__device__ void multiply_tile(const kernel_product &product, Position corner, uint64_t first_k,
                              uint64_t k_extent, char *shared)
{
    constexpr padded_tile tile = padded_tile_at(TileIndex);
    using Sums = WarpSums<TileIndex, AKMajor, BKMajor>;
    constexpr unsigned stage_size = Sums::A::size + Sums::B::size;
    constexpr unsigned last_stage = (tile.stages - 1) * stage_size;
    uint32_t a_panel = shared_address(shared), b_panel = a_panel + Sums::A::size;
    typename Sums::A a(product.a, corner.batch, corner.row, product.m, first_k, a_panel);
    typename Sums::B b(product.b, corner.batch, corner.col, product.n, first_k, b_panel);

    unsigned whole_steps = unsigned(k_extent / tile.k), rest = k_extent % tile.k;
    auto load = [&](unsigned step, unsigned stage) {
        if (step < whole_steps) {
            a.load(stage);
            b.load(stage);
        } else if (step == whole_steps && rest > 0) {
            a.load_last(stage, rest);
            b.load_last(stage, rest);
        }
        async_commit();
    };
#pragma unroll 1
    for (unsigned step = 0; step < tile.stages - 1; step++)
        load(step, step * stage_size);

    auto land = [&](unsigned stage) {
        async_wait<tile.stages - 2>();
        a.realign(stage);
        b.realign(stage);
    };
    land(0);

    // Multiplying one stage and realigning the next use different units, so half of the warps do
    // them in each order.
    bool multiplies_first = threadIdx.x / 128 % 2 == 0;
    unsigned steps = whole_steps + (rest > 0), stage = 0, previous = last_stage;
    Sums sums(a_panel, b_panel);
#pragma unroll 1
    for (unsigned step = 0; step < steps; step++) {
        unsigned next = stage == last_stage ? 0 : stage + stage_size;
        __syncthreads(); // this stage is whole, and every warp has left the previous one
        load(step + tile.stages - 1, previous);
        if (!multiplies_first && step + 1 < steps)
            land(next);
        if (product.a.dtype == GEMMD_BF16)
            sums.template add<true>(stage);
        else
            sums.template add<false>(stage);
        if (multiplies_first && step + 1 < steps)
            land(next);
        previous = stage;
        stage = next;
    }
    __syncthreads();
    sums.write((float *)shared);
    __syncthreads();
}

__device__ float4 operator+(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

// Adds up the layers, and then the tile's parts, in the first layer. No block waits for another:
// each leaves its part in a slot, and the last to arrive adds them all, in the order of k whoever
// it is. Returns whether this block has the whole sums.
template <unsigned TileIndex>
__device__ bool gather_sums(const Gathering &gathering, unsigned tile_number, unsigned part,
                            float *shared)
{
    constexpr padded_tile tile = padded_tile_at(TileIndex);
    constexpr unsigned threads = padded_threads(tile);
    constexpr unsigned quads = tile.m * tile.n / 4;
    auto quad = [&](unsigned layer, unsigned i) -> float4 & {
        constexpr padded_tile layout = padded_tile_at(TileIndex);
        unsigned index = padded_sum_index(layout, layer, 4 * i / layout.n, 4 * i % layout.n);
        return (float4 &)shared[index];
    };

    float4 *slots = gathering.slots + uint64_t(tile_number) * gathering.splits * quads;
    for (unsigned i = threadIdx.x; i < quads; i += threads) {
        float4 sum = quad(0, i);
#pragma unroll
        for (unsigned layer = 1; layer < tile.warps_k; layer++)
            sum = sum + quad(layer, i);
        (gathering.splits == 1 ? quad(0, i) : slots[part * quads + i]) = sum;
    }
    __syncthreads();
    if (gathering.splits == 1)
        return true;

    uint32_t *counter = &gathering.counters[tile_number];
    bool last = threadIdx.x == 0 && arrive_acquire_release(counter) == gathering.splits - 1;
    if (last)
        *counter = 0;
    if (!__syncthreads_or(last))
        return false;

    // Each load waits for the L2, so many are made at once.
    constexpr unsigned each = quads / threads, loads = 8;
    static_assert(quads % threads == 0);
    float4 sums[each] = {};
#pragma unroll(each < loads ? loads / each : 1)
    for (unsigned other = 0; other < gathering.splits; other++) {
#pragma unroll
        for (unsigned i = 0; i < each; i++)
            sums[i] = sums[i] + __ldcg(&slots[other * quads + i * threads + threadIdx.x]);
    }
#pragma unroll
    for (unsigned i = 0; i < each; i++)
        quad(0, i * threads + threadIdx.x) = sums[i];
    __syncthreads();
    return true;
}

// Neighbouring threads write neighbouring elements of D, whichever way its lines run.
template <unsigned TileIndex>
__device__ void store_tile(const kernel_product &product, Position corner, const float *shared)
{
    constexpr padded_tile tile = padded_tile_at(TileIndex);
    constexpr unsigned threads = padded_threads(tile);
    static_assert(threads % tile.m == 0 && threads % tile.n == 0);

    bool by_rows = product.d.col_stride == 1;
    unsigned row = by_rows ? threadIdx.x / tile.n : threadIdx.x % tile.m;
    unsigned col = by_rows ? threadIdx.x % tile.n : threadIdx.x / tile.m;
    unsigned row_step = by_rows ? threads / tile.n : 0;
    unsigned col_step = by_rows ? 0 : threads / tile.m;
    unsigned rows = launch_clamp(product.m - corner.row, tile.m);
    unsigned cols = launch_clamp(product.n - corner.col, tile.n);

    Position at = {corner.batch, corner.row + row, corner.col + col};
    const float *sum = shared + padded_sum_index(tile, 0, row, col);
    unsigned sum_step = padded_sum_index(tile, 0, row_step, col_step);
    auto is_inside = [&](unsigned i) {
        return row + i * row_step < rows && col + i * col_step < cols;
    };

    auto store_plain = [&](auto *element) {
        element += epilogue_index(product.d, at);
        uint64_t element_step = epilogue_index(product.d, {0, row_step, col_step});
#pragma unroll 4
        for (unsigned i = 0; i < tile.m * tile.n / threads; i++, element += element_step) {
            float value = sum[i * sum_step];
            if (is_inside(i))
                *element = value;
        }
    };
    if (epilogue_is_plain(product) && product.d.dtype == GEMMD_BF16)
        return store_plain((__nv_bfloat16 *)product.d.address);
    if (epilogue_is_plain(product) && product.d.dtype == GEMMD_F16)
        return store_plain((__half *)product.d.address);
#pragma unroll 1
    for (unsigned i = 0; is_inside(i); i++, at.row += row_step, at.col += col_step) {
        float value[1] = {sum[i * sum_step]};
        BlockSums<float, 1, 1>{value, at, 1, 1}.finish(product);
    }
}

// Left to itself the compiler aims at more, and recomputes every address in the loop to get there.
constexpr unsigned blocks_per_processor(padded_tile tile)
{
    return padded_threads(tile) <= 256 && padded_shared_size(tile, true, true) < 113 << 10 ? 2 : 1;
}

// A skinny product is bound by reading B, so what the first stages need of that comes to the L2
// while the stream's last kernel ends.
template <unsigned TileIndex>
__device__ void prefetch_b(const kernel_product &product, Position corner, uint64_t first_k)
{
    constexpr padded_tile tile = padded_tile_at(TileIndex);
    constexpr unsigned threads_in_row = padded_threads(tile) / tile.n, cache_line = 64; // elements
    const kernel_input &b = product.b;
    uint64_t row = corner.col + threadIdx.x / threads_in_row;
#pragma unroll
    for (unsigned k = 0; k < (tile.stages - 1) * tile.k; k += threads_in_row * cache_line) {
        uint64_t own = first_k + k + threadIdx.x % threads_in_row * cache_line;
        if (row < product.n && own < product.k)
            global_prefetch(b.address + 2 * (corner.batch * b.batch_stride + row * b.pitch + own));
    }
}

template <unsigned TileIndex, bool AKMajor, bool BKMajor>
__global__ __launch_bounds__(
    padded_threads(padded_tile_at(TileIndex)),
    blocks_per_processor(padded_tile_at(
        TileIndex))) void padded_kernel(const __grid_constant__ kernel_product product,
                                        const __grid_constant__ Gathering gathering,
                                        unsigned part_steps)
{
    constexpr padded_tile tile = padded_tile_at(TileIndex);
    extern __shared__ __align__(128) char shared[];

    unsigned tile_number = blockIdx.x / gathering.splits;
    unsigned part = blockIdx.x % gathering.splits;
    Position corner = grid_corner(product, tile_number, tile.m, tile.n);
    uint64_t span = uint64_t(part_steps) * tile.k;
    uint64_t first_k = part * span;

    if constexpr (BKMajor && tile.m == 16)
        prefetch_b<TileIndex>(product, corner, first_k);
    dependency_wait();
    multiply_tile<TileIndex, AKMajor, BKMajor>(product, corner, first_k,
                                               min(span, product.k - first_k), shared);
    if (gather_sums<TileIndex>(gathering, tile_number, part, (float *)shared))
        store_tile<TileIndex>(product, corner, (float *)shared);
}

// Every kernel, at 4 · tile + 2 · (A is k-major) + (B is k-major).
template <unsigned... Index>
constexpr auto list_kernels(std::integer_sequence<unsigned, Index...>)
{
    return std::array{padded_kernel<Index / 4, Index / 2 % 2 != 0, Index % 2 != 0>...};
}

const auto kernels = list_kernels(std::make_integer_sequence<unsigned, 4 * PADDED_TILES>());

} // namespace

launch_status padded_prepare(unsigned shared_memory)
{
    cudaError_t status = cudaSuccess;
    for (unsigned i = 0; i < kernels.size() && status == cudaSuccess; i++) {
        unsigned size = padded_shared_size(padded_tile_at(i / 4), i / 2 % 2, i % 2);
        if (size <= shared_memory)
            status = grid_prepare(kernels[i], size);
    }
    return status;
}

launch_status padded_launch(const launch_context *context, const kernel_product *product,
                            padded_options options)
{
    padded_tile tile = padded_tile_at(options.tile);
    uint64_t steps = launch_tiles(product->k, tile.k);
    uint64_t tiles = grid_blocks(*product, tile.m, tile.n);
    if (steps == 0 || steps > INT32_MAX ||
        (options.splits > 1 && options.splits > padded_most_splits(tile, tiles)))
        return cudaErrorInvalidValue;

    // Rounding the parts up may leave fewer of them, but never an empty one.
    unsigned part_steps = (unsigned)launch_tiles(steps, options.splits);
    Gathering gathering = gathering_of(context, (unsigned)launch_tiles(steps, part_steps));
    bool a_k_major = product->a.k_major, b_k_major = product->b.k_major;
    Grid grid = {tiles * gathering.splits, padded_threads(tile),
                 padded_shared_size(tile, a_k_major, b_k_major)};
    return grid_launch(context, grid, kernels[4 * options.tile + 2 * a_k_major + b_k_major],
                       *product, gathering, part_steps);
}
