#include "packed.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/grid.cuh"
#include "kernels/tensor_map.cuh"
#include "packed_consumer.cuh"

namespace
{

// The consumers of a tall tile need the registers of a whole further warpgroup.
constexpr __host__ __device__ bool borrows_registers(packed_tile tile)
{
    return tile.m > 64;
}

constexpr __host__ __device__ unsigned threads_of(packed_tile tile)
{
    return 32 * (tile.n / PACKED_WARP_COLS + (borrows_registers(tile) ? 4 : 1));
}

// Lines of A past its last are left out: their sums are never stored.
constexpr __host__ __device__ unsigned loaded_rows(const kernel_product &product, packed_tile tile)
{
    return launch_clamp(product.m, tile.m);
}

// The consumers bind int4, so they should begin soon. If every block filled its ring at once, the
// first stages would wait among all the others.
__device__ void produce(const PackedWork &work, packed_tile tile, bool is_int4, uint32_t shared)
{
    const packed_shared &layout = work.layout;
    unsigned bytes = 2 * loaded_rows(work.product, tile) * TMA_LINE + layout.boxes * layout.box;
    PackedRing ring(shared);
    tensor_map_prefetch(&work.a);
    tensor_map_prefetch(&work.codes);
    for (unsigned i = blockIdx.x; i < work.schedule.units * work.gathering.splits; i += gridDim.x) {
        Share share(work, tile, i);
        int batch = work.product.a.batch_stride ? share.batch : 0;
        if (i == blockIdx.x)
            dependency_wait(false);
#pragma unroll 1
        for (unsigned step = share.step; step < share.end; step++, ring.advance(layout)) {
            if (is_int4 && i == blockIdx.x && step == share.step + 1)
                barrier_wait(PackedRing(shared).full(layout), 0);
            barrier_wait(ring.empty(layout), ring.lap ^ 1);
            if (!elect_one())
                continue;
            barrier_arrive_expecting(ring.full(layout), bytes);
            int line = (work.first_step + step) * layout.boxes;
#pragma unroll
            for (int box = 0; box < 2; box++) {
                if (box < layout.boxes)
                    box_load(ring.stage(layout) + 2 * layout.panel + box * layout.box, &work.codes,
                             {(line + box) * (PACKING_LINE / 2), int(share.col), 0},
                             ring.full(layout), 1);
            }
            int k = step * PACKED_STEP - work.overhang;
#pragma unroll
            for (int half = 0; half < 2; half++)
                box_load(ring.stage(layout) + half * layout.panel, &work.a,
                         {k + half * TMA_STEP, int(share.row), batch}, ring.full(layout), 1);
        }
    }
    dependency_wait();
}

// int4 has kernels of its own, since the wider codes would make its registers spill.
template <unsigned TileIndex, bool IsInt4>
__global__ __launch_bounds__(
    threads_of(packed_tile_at(TileIndex)),
    packed_tile_at(TileIndex).blocks) void packed_kernel(const __grid_constant__ PackedWork work)
{
    constexpr packed_tile tile = packed_tile_at(TileIndex);
    constexpr unsigned consumer_warps = tile.n / PACKED_WARP_COLS;
    extern __shared__ __align__(TMA_PANEL_ALIGNMENT) char shared[];
    uint32_t address = uniform(shared_address(shared));

    if (threadIdx.x == 0) {
        for (PackedRing ring(address); ring.lap == 0; ring.advance(work.layout)) {
            barrier_init(ring.full(work.layout), 1);
            barrier_init(ring.empty(work.layout), consumer_warps);
        }
        barrier_publish();
    }
    __syncthreads();

    unsigned warp = uniform(threadIdx.x / 32);
    if (warp >= consumer_warps) {
        if constexpr (borrows_registers(tile))
            registers_shrink<40>();
        if (warp == consumer_warps)
            produce(work, tile, IsInt4, address);
    } else {
        if constexpr (borrows_registers(tile))
            registers_grow<232>();
        PackedConsumer<TileIndex, IsInt4>(work, address, warp).run();
    }
}

// Every kernel, at 2 · tile + (the codes are int4).
template <unsigned... Index>
constexpr auto list_kernels(std::integer_sequence<unsigned, Index...>)
{
    return std::array{packed_kernel<Index / 2, Index % 2 != 0>...};
}

const auto kernels = list_kernels(std::make_integer_sequence<unsigned, 2 * PACKED_TILES>());

bool encode_maps(PackedWork *work, packed_tile tile)
{
    const kernel_product &product = work->product;
    const kernel_weight &weight = work->weight;
    TensorLines codes = {weight.records, weight.scales / 2, product.n, 1, weight.size / 2, 0};
    CUtensorMapL2promotion two_steps = work->layout.boxes == 1 ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                                               : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
    return tensor_map_encode(&work->a,
                             tensor_lines_of(product.a, product.batch, product.m, product.k),
                             TMA_STEP, loaded_rows(product, tile), CU_TENSOR_MAP_SWIZZLE_128B) &&
           tensor_map_encode(&work->codes, codes, PACKING_LINE / 2, tile.n,
                             CU_TENSOR_MAP_SWIZZLE_NONE, two_steps);
}

} // namespace

launch_status packed_prepare(void)
{
    cudaError_t status = cudaSuccess;
    for (unsigned i = 0; i < kernels.size() && status == cudaSuccess; i++)
        status = grid_prepare(kernels[i], TMA_MAX_SHARED);
    return status;
}

launch_status packed_launch(const launch_context *context, const kernel_product *product,
                            const kernel_weight *weight, packed_options options)
{
    packed_tile tile = packed_tile_at(options.tile);
    unsigned first_k = weight->first % weight->cols;
    PackedWork work = {};
    work.product = *product;
    work.weight = *weight;
    work.weight.records += weight->first / weight->cols * weight->size;
    work.layout = packed_shared_of(tile, weight->type);
    work.first_step = first_k / PACKED_STEP;
    work.overhang = first_k % PACKED_STEP; // where A arrives as zeros
    work.schedule = {(unsigned)launch_tiles(product->m, tile.m),
                     (unsigned)launch_tiles(product->n, tile.n),
                     (unsigned)packed_tiles_in(tile, product->batch, product->m, product->n),
                     (unsigned)launch_tiles(work.overhang + product->k, PACKED_STEP)};
    // Rounding the splits up may leave fewer of them, but never an empty one.
    work.split_steps = (unsigned)launch_tiles(work.schedule.steps, options.splits);
    unsigned splits = (unsigned)launch_tiles(work.schedule.steps, work.split_steps);
    work.gathering = gathering_of(context, splits);
    if (2 * first_k % LAUNCH_CHUNK != 0 || !encode_maps(&work, tile) ||
        (splits > 1 && splits > packed_most_splits(tile, work.schedule.units)))
        return cudaErrorInvalidValue;

    unsigned blocks = std::min(work.schedule.units * splits, tile.blocks * context->processors);
    return grid_launch(context, {blocks, threads_of(tile), work.layout.size},
                       kernels[2 * options.tile + (weight->type == GEMMD_PACKED_INT4)], work);
}
