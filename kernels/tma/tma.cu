#include "tma.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/grid.cuh"
#include "kernels/tensor_map.cuh"
#include "ptx/ordering.cuh"
#include "tma_consumer.cuh"
#include "tma_producer.cuh"

namespace
{

// The consumers' warpgroups, and after them one of producers and storers.
constexpr __host__ __device__ unsigned threads_of(tma_tile tile)
{
    return (tile.m / warpgroup_rows + 1) * warpgroup_threads;
}

// A narrow tile makes do with half of the SM's registers. The next job's repack can then start
// beside it, and prefetch.
constexpr unsigned register_shares(tma_tile tile, Mode mode)
{
    return tile.m == warpgroup_rows && mode == PLAIN ? 2 : 1;
}

template <unsigned TileIndex, Mode Kind>
__device__ void store(const Work &work, uint32_t shared, unsigned rank, unsigned first_claim)
{
    bool has_copies = Kind == FED;
    unsigned patch = uniform(first_claim);
    Staging<TileIndex, Kind>(work, shared).run_storer(rank, [&](auto is_wanted) {
        if (has_copies && feeder_copy(work, patch, is_wanted)) {
            has_copies = false;
            warpgroup_arrive(feeding_warpgroup<TileIndex>);
        }
        patch = no_patch;
    });
}

template <unsigned TileIndex, Mode Kind>
__global__
__launch_bounds__(threads_of(tma_tile_at(TileIndex)),
                  register_shares(tma_tile_at(TileIndex),
                                  Kind)) void tma_kernel(const __grid_constant__ Work work)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    constexpr unsigned consumers = tile.m / warpgroup_rows, consumer_warps = 4 * consumers;
    extern __shared__ __align__(TMA_PANEL_ALIGNMENT) char shared[];
    uint32_t address = uniform(shared_address(shared));

    unsigned first_claim = 0;
    if (Kind == FED && threadIdx.x / 32 >= consumer_warps + producer_warps<FED>)
        first_claim = feeder_claim(work);
    if (unsigned turn = threadIdx.x / 32 - 1; Kind == FED && turn < storer_warps<FED>)
        feeder_prefetch(work, turn * gridDim.x + blockIdx.x);
    if (threadIdx.x == 0) {
        for (Ring<TileIndex> ring(address); ring.lap == 0; ring.advance()) {
            barrier_init(ring.full(), 1);
            barrier_init(ring.empty(address), work.options.cluster * tile.m / TMA_WARP_ROWS);
        }
        Staging<TileIndex, Kind>(work, address).init();
        barrier_publish();
    }
    if (work.options.cluster > 1)
        cluster_sync();
    else
        __syncthreads();

    if constexpr (Kind == SLICED) {
        dependency_wait(false);
        if (!grid_guard_holds(work.product.guard))
            return;
    }

    // The last warpgroup gives up the registers that the sums need, but a patch needs many too.
    constexpr unsigned fewer = Kind == FED ? (consumers == 2 ? 120 : 128) : 56;
    constexpr unsigned more = (512 - fewer) / consumers / 8 * 8;
    unsigned warp = uniform(threadIdx.x / 32);
    if (warp >= consumer_warps) {
        if constexpr (consumers > 1 && more > fewer)
            registers_shrink<fewer>();
        unsigned rank = warp - consumer_warps;
        if (rank < producer_warps<Kind>)
            produce<TileIndex, Kind>(work, address, rank);
        else if constexpr (Kind != SELECTING && Kind != PARTIAL)
            store<TileIndex, Kind>(work, address, rank - producer_warps<Kind>, first_claim);
    } else {
        if constexpr (consumers > 1 && more > fewer)
            registers_grow<more>();
        Consumer<TileIndex, Kind>(work, address, warp).run();
    }
    // A block must outlive its neighbour's last arrival at its barriers.
    if (work.options.cluster > 1)
        cluster_sync();
}

using Kernel = void (*)(Work);

constexpr bool has_mode(unsigned tile, Mode mode)
{
    if (mode == SELECTING)
        return tile == TMA_WIDE_TILE || tile == TMA_LOW_TILE;
    if (mode == PARTIAL)
        return tma_splits_tile(tile);
    return mode == FED ? tma_feeds_tile(tile) : mode == PLAIN || tile == TMA_SLICED_TILE;
}

unsigned shared_size(unsigned tile, Mode mode)
{
    tma_shared shared = tma_shared_of(tma_tile_at(tile));
    return mode == SELECTING ? shared.selecting_size : shared.size;
}

// NULL where a tile lacks the mode.
template <unsigned TileIndex, Mode Kind>
constexpr Kernel kernel_of()
{
    if constexpr (has_mode(TileIndex, Kind))
        return tma_kernel<TileIndex, Kind>;
    else
        return nullptr;
}

// Every kernel, at MODES · tile + mode.
template <unsigned... Index>
constexpr auto list_kernels(std::integer_sequence<unsigned, Index...>)
{
    return std::array{kernel_of<Index / MODES, Mode(Index % MODES)>()...};
}

const auto kernels = list_kernels(std::make_integer_sequence<unsigned, MODES * TMA_TILES>());

// A miss in the L2 usually fetches the next line too. With phases that gains a wide tile nothing,
// and over a long k it can cost a quarter of the time.
CUtensorMapL2promotion promotion_of(tma_options options)
{
    return options.phases > 1 && tma_tile_at(options.tile).n > 128
               ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
               : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
}

bool encode_maps(Work *work)
{
    const kernel_product &product = work->product;
    tma_tile tile = tma_tile_at(work->options.tile);
    auto encode = [&](CUtensorMap *map, const kernel_input &input, uint64_t rows, uint64_t k,
                      tma_box box) {
        return tensor_map_encode(map, tensor_lines_of(input, product.batch, rows, k), box.width,
                                 box.lines, CU_TENSOR_MAP_SWIZZLE_128B,
                                 promotion_of(work->options));
    };
    unsigned phases = work->options.phases;
    for (unsigned phase = 0; phase < phases; phase++) {
        unsigned shift = tma_phase_shift(&product.a, phases, phase);
        kernel_input rows = product.a;
        rows.address += 2 * (phase * rows.pitch - shift);
        rows.pitch *= phases;
        if (!encode(&work->a[phase], rows, launch_tiles(product.m - phase, phases),
                    product.k + shift, tma_box_of(tma_a_rows(&product, tile), rows.k_major, 1)))
            return false;
    }
    return encode(&work->b, product.b, product.n, product.k,
                  tma_box_of(tile.n, product.b.k_major, work->options.cluster));
}

Work work_of(const kernel_product *product, tma_options options, unsigned clusters)
{
    Work work = {};
    work.product = *product;
    work.options = options;
    work.schedule = tma_schedule_of(product, options);
    work.clusters = clusters;
    return work;
}

cudaError_t launch(const launch_context *context, Work *work, Mode mode)
{
    if (!encode_maps(work))
        return cudaErrorInvalidValue;
    work->cached_share = tma_cached_share(&work->product, work->options, context->cache_size);
    unsigned tile = work->options.tile, cluster = work->options.cluster;
    Grid grid = {work->clusters * cluster, threads_of(tma_tile_at(tile)), shared_size(tile, mode),
                 cluster, work->options.splits};
    return grid_launch(context, grid, kernels[MODES * tile + mode], *work);
}

cudaError_t launch_partial(const launch_context *context, const kernel_product *product,
                           tma_options options)
{
    unsigned units = tma_schedule_of(product, options).units;
    if (!tma_splits_tile(options.tile) || options.phases > 1 || product->guard.magnitudes ||
        options.splits > tma_most_splits(tma_tile_at(options.tile), units * options.cluster))
        return cudaErrorInvalidValue;
    Work work = work_of(product, options, units);
    work.gathering = gathering_of(context, options.splits);
    return launch(context, &work, PARTIAL);
}

} // namespace

launch_status tma_prepare(void)
{
    cudaError_t status = cudaSuccess;
    for (unsigned i = 0; i < kernels.size() && status == cudaSuccess; i++) {
        if (kernels[i])
            status = grid_prepare(kernels[i], shared_size(i / MODES, Mode(i % MODES)));
    }
    return status;
}

launch_status tma_launch(const launch_context *context, const kernel_product *product,
                         tma_options options, const kernel_input sources[2])
{
    if (options.splits > 1)
        return launch_partial(context, product, options);
    tma_schedule schedule = tma_schedule_of(product, options);
    unsigned most = std::min(schedule.units, context->processors / options.cluster);
    unsigned clusters =
        sources ? tma_feed_clusters(schedule, options, most) : tma_even_clusters(schedule, most);
    unsigned blocks = clusters * options.cluster;
    Work work = work_of(product, options, clusters);
    if (sources) {
        std::copy_n(sources, 2, work.sources);
        work.feed = tma_feed_of(product, options, sources[0].dtype, sources[1].dtype, blocks);
        work.counters = (uint32_t *)context->counters;
    }
    return launch(context, &work, product->guard.magnitudes ? SLICED : sources ? FED : PLAIN);
}

launch_status tma_launch_selecting(const launch_context *context, const kernel_product *product,
                                   const select_target *target)
{
    tma_options options = tma_selecting_options(product->m);
    tma_schedule schedule = tma_schedule_of(product, options);
    Work work = work_of(product, options,
                        tma_selecting_clusters(schedule, context->processors / options.cluster));
    work.target = *target;
    work.shortlists = (uint64_t *)context->workspace;
    launch_status status = launch(context, &work, SELECTING);
    return status == cudaSuccess
               ? select_launch_final(context, target, work.clusters / schedule.down)
               : status;
}
