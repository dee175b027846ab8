#include "tma.h"

#include <algorithm>
#include <array>
#include <cudaTypedefs.h>
#include <utility>

#include "grid.cuh"
#include "ptx/ordering.cuh"
#include "ptx/wgmma.cuh"
#include "tma_epilogue.cuh"

namespace
{

constexpr unsigned warpgroup_threads = 128;
constexpr unsigned warpgroup_rows = 64;

// A consumer warpgroup for each 64 rows, and after them the producer's.
constexpr __host__ __device__ unsigned threads_of(tma_tile tile)
{
    return (tile.m / warpgroup_rows + 1) * warpgroup_threads;
}

struct Work {
    CUtensorMap a[TMA_MAX_PHASES], b;
    kernel_product product;
    tma_options options;
    tma_schedule schedule;
};

// A place in the ring of stages, as the producer and every consumer each go round it.
template <unsigned TileIndex>
class Ring
{
    static constexpr tma_tile tile = tma_tile_at(TileIndex);
    static constexpr tma_shared layout = tma_shared_of(tile);
    static_assert(layout.size <= TMA_MAX_SHARED);
    static_assert(layout.b_panel % TMA_PANEL_ALIGNMENT == 0);
    static_assert(layout.stage_size % TMA_PANEL_ALIGNMENT == 0);
    static_assert(tile.n / 2 * TMA_LINE % TMA_PANEL_ALIGNMENT == 0, "a sharer's part of a box");
    static_assert(tile.m <= TMA_MAX_BOX && tile.n <= TMA_MAX_BOX);
    static_assert(layout.staging_pitch % LAUNCH_CHUNK == 0 && layout.full % 8 == 0);

  public:
    __device__ explicit Ring(const char *shared) : base(shared_address(shared))
    {
    }

    __device__ uint32_t a_panel() const
    {
        return base + stage * layout.stage_size;
    }

    __device__ uint32_t b_panel() const
    {
        return a_panel() + layout.b_panel;
    }

    __device__ uint32_t full() const
    {
        return base + layout.full + 8 * stage;
    }

    __device__ uint32_t empty() const
    {
        return base + layout.empty + 8 * stage;
    }

    __device__ void advance()
    {
        if (++stage == tile.stages) {
            stage = 0;
            lap ^= 1;
        }
    }

    unsigned lap = 0; // its parity

  private:
    uint32_t base;
    unsigned stage = 0;
};

// One block's tile of a unit. `line` counts rows within the phase.
struct Tile {
    unsigned batch, phase, shift;
    unsigned line, col;
};

template <unsigned TileIndex, typename Visit>
__device__ void for_each_tile(const Work &work, Visit visit)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    unsigned cluster = work.options.cluster;
    for (unsigned i = blockIdx.x / cluster; i < work.schedule.units; i += gridDim.x / cluster) {
        tma_unit unit = tma_unit_at(work.schedule, work.options, i);
        visit(Tile{unit.batch, unit.phase,
                   tma_phase_shift(&work.product.a, work.options.phases, unit.phase),
                   (unit.down * cluster + blockIdx.x % cluster) * tile.m, unit.across * tile.n});
    }
}

// Loads this block's share of the panel whose first element is (row, k).
template <unsigned Extent>
__device__ void load_panel(uint32_t panel, uint32_t barrier, const CUtensorMap *map,
                           const kernel_input &input, unsigned sharers, int batch, int row, int k)
{
    tma_box box =
        sharers == 1 ? tma_box_of(Extent, input.k_major, 1) : tma_box_of(Extent, input.k_major, 2);
    int line = (blockIdx.x & (sharers - 1)) * box.lines;
    batch = input.batch_stride == 0 ? 0 : batch;
#pragma unroll 1
    for (unsigned copy = 0; copy < box.copies; copy++) {
        int3 corner = input.k_major ? int3{k, row + line, batch}
                                    : int3{row + int(copy * box.width), k + line, batch};
        box_load(panel + copy * box.copy_pitch + line * TMA_LINE, map, corner, barrier, sharers);
    }
}

template <unsigned TileIndex>
__device__ void produce(const Work &work, char *shared)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    const kernel_input &a = work.product.a, &b = work.product.b;
    unsigned expected = tma_box_of(tile.m, a.k_major, 1).expected_bytes +
                        tma_box_of(tile.n, b.k_major, work.options.cluster).expected_bytes;

    Ring<TileIndex> ring(shared);
    for_each_tile<TileIndex>(work, [&](Tile at) {
        for (unsigned step = 0; step < work.schedule.steps; step++, ring.advance()) {
            int k = step * TMA_STEP;
            barrier_wait(ring.empty(), ring.lap ^ 1);
            barrier_arrive_expecting(ring.full(), expected);
            load_panel<tile.m>(ring.a_panel(), ring.full(), &work.a[at.phase], a, 1, at.batch,
                               at.line, k);
            load_panel<tile.n>(ring.b_panel(), ring.full(), &work.b, b, work.options.cluster,
                               at.batch, at.col, k - at.shift);
        }
    });
}

// A phase's first panel starts with `shift` elements from before each row. They meet zeros in B,
// but may be NaN, so they are overwritten.
__device__ void clear_overhang(uint32_t panel, unsigned shift, unsigned warpgroup)
{
    unsigned row = threadIdx.x % warpgroup_threads;
    if (row < warpgroup_rows) {
        uint16_t *line = (uint16_t *)__cvta_shared_to_generic(panel + row * TMA_LINE);
#pragma unroll 1
        for (unsigned i = 0; i < shift; i++)
            line[i ^ row % 8 * 8] = 0; // the swizzle permutes a line's chunks by its number
    }
    shared_publish();
    warpgroup_sync(warpgroup);
}

// Tells the producers that fill a stage that this warp is done with it.
__device__ void release_stage(uint32_t empty, unsigned cluster)
{
    unsigned lane = threadIdx.x % 32;
    if (cluster == 1 && lane == 0)
        barrier_arrive(empty);
    else if (cluster > 1 && lane < cluster)
        barrier_arrive_at(empty, lane);
}

template <bool Bf16, bool AKMajor, bool BKMajor, unsigned TileIndex, unsigned Count>
__device__ void multiply_steps(float (&sums)[Count], Ring<TileIndex> &ring, const Work &work,
                               unsigned warpgroup)
{
    constexpr unsigned box_pitch = tma_box_of(TMA_STEP, false, 1).copy_pitch;
    constexpr unsigned a_slice = 16 * (AKMajor ? 2 : TMA_LINE); // bytes for 16 steps of k
    constexpr unsigned b_slice = 16 * (BKMajor ? 2 : TMA_LINE);

    // The compiler keeps the multiplies in flight only if it sees that the loop is entered.
    uint32_t previous = 0;
    unsigned step = 0;
#pragma unroll 1
    do {
        uint64_t a =
            wgmma_descriptor(ring.a_panel() + warpgroup * warpgroup_rows * TMA_LINE, box_pitch);
        uint64_t b = wgmma_descriptor(ring.b_panel(), box_pitch);
        barrier_wait(ring.full(), ring.lap);
        wgmma_begin();
#pragma unroll
        for (unsigned slice = 0; slice < TMA_STEP / 16; slice++)
            wgmma<Bf16, AKMajor, BKMajor>(sums, wgmma_advance(a, slice * a_slice),
                                          wgmma_advance(b, slice * b_slice), step > 0 || slice > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0)
            release_stage(previous, work.options.cluster);
        previous = ring.empty();
        ring.advance();
    } while (++step < work.schedule.steps);
    wgmma_wait<0>();
    wgmma_collect(sums);
    release_stage(previous, work.options.cluster);
}

// The type and the layouts are part of the instruction. Choosing among eight short loops here lets
// them share one epilogue, which is most of the code.
template <bool Bf16, unsigned TileIndex, unsigned Count>
__device__ void multiply_tile(float (&sums)[Count], Ring<TileIndex> &ring, const Work &work,
                              unsigned warpgroup)
{
    bool a_k_major = work.product.a.k_major, b_k_major = work.product.b.k_major;
    if (a_k_major && b_k_major)
        multiply_steps<Bf16, true, true>(sums, ring, work, warpgroup);
    else if (a_k_major)
        multiply_steps<Bf16, true, false>(sums, ring, work, warpgroup);
    else if (b_k_major)
        multiply_steps<Bf16, false, true>(sums, ring, work, warpgroup);
    else
        multiply_steps<Bf16, false, false>(sums, ring, work, warpgroup);
}

template <unsigned TileIndex>
__device__ void consume(const Work &work, char *shared, unsigned warpgroup)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    constexpr tma_shared layout = tma_shared_of(tile);
    const kernel_product &product = work.product;
    unsigned first_line = threadIdx.x / 32 * TMA_WARP_ROWS;
    unsigned phases = work.options.phases;

    Ring<TileIndex> ring(shared);
    for_each_tile<TileIndex>(work, [&](Tile at) {
        if (at.shift > 0) {
            barrier_wait(ring.full(), ring.lap);
            clear_overhang(ring.a_panel() + warpgroup * warpgroup_rows * TMA_LINE, at.shift,
                           warpgroup);
        }
        float sums[tile.n / 2];
        if (product.a.dtype == GEMMD_BF16)
            multiply_tile<true>(sums, ring, work, warpgroup);
        else
            multiply_tile<false>(sums, ring, work, warpgroup);

        uint64_t row = uint64_t(at.line + first_line) * phases + at.phase;
        unsigned span = launch_clamp(product.m - row, TMA_WARP_ROWS * phases);
        Strip strip = {{at.batch, row, at.col},
                       phases,
                       (span + phases - 1) / phases,
                       launch_clamp(product.n - at.col, tile.n)};
        if (strip.rows > 0)
            strip_write<TileIndex>(sums, strip, product,
                                   shared + layout.staging + first_line * layout.staging_pitch);
    });
    bulk_wait_read();
}

template <unsigned TileIndex>
__global__ __launch_bounds__(threads_of(tma_tile_at(TileIndex)),
                             1) void tma_kernel(const __grid_constant__ Work work)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    constexpr unsigned consumers = tile.m / warpgroup_rows;
    extern __shared__ __align__(TMA_PANEL_ALIGNMENT) char shared[];

    bool is_producer = threadIdx.x == consumers * warpgroup_threads;
    if (is_producer) {
        tensor_map_prefetch(&work.a[0]);
        tensor_map_prefetch(&work.b);
        for (Ring<TileIndex> ring(shared); ring.lap == 0; ring.advance()) {
            barrier_init(ring.full(), 1);
            barrier_init(ring.empty(), work.options.cluster * tile.m / TMA_WARP_ROWS);
        }
        barrier_publish();
    }
    if (work.options.cluster > 1)
        cluster_sync();
    else
        __syncthreads();
    dependency_wait();

    // The shuffle shows the compiler that the branch, and the descriptors, are the same for a warp.
    unsigned warpgroup = __shfl_sync(~0U, threadIdx.x / warpgroup_threads, 0);
    if (warpgroup == consumers) {
        if constexpr (consumers > 1)
            registers_shrink<40>();
        if (is_producer)
            produce<TileIndex>(work, shared);
        __syncwarp();
    } else {
        if constexpr (consumers > 1)
            registers_grow<232>();
        consume<TileIndex>(work, shared, warpgroup);
    }
    // A block must outlive its neighbour's last arrival at its barriers.
    if (work.options.cluster > 1)
        cluster_sync();
}

template <unsigned... Index>
constexpr auto list_kernels(std::integer_sequence<unsigned, Index...>)
{
    return std::array{tma_kernel<Index>...};
}

const auto kernels = list_kernels(std::make_integer_sequence<unsigned, TMA_TILES>());

PFN_cuTensorMapEncodeTiled_v12000 encode_tiled;

// Maps an operand of `rows` by `k`, whose type matters to TMA only for its size.
bool encode(CUtensorMap *map, const kernel_input &input, uint64_t batch, uint64_t rows, uint64_t k,
            tma_box box)
{
    cuuint64_t extents[3] = {input.k_major ? k : rows, input.k_major ? rows : k,
                             input.batch_stride == 0 ? 1 : batch};
    const cuuint64_t unused =
        TMA_LINE; // the stride of an extent of 1, which is checked all the same
    cuuint64_t strides[2] = {extents[1] > 1 ? 2 * input.pitch : unused,
                             extents[2] > 1 ? 2 * input.batch_stride : unused};
    cuuint32_t sides[3] = {box.width, box.lines, 1};
    cuuint32_t every_element[3] = {1, 1, 1};
    return encode_tiled(map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, (void *)input.address, extents,
                        strides, sides, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
                        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

bool encode_maps(Work *work)
{
    const kernel_product &product = work->product;
    tma_tile tile = tma_tile_at(work->options.tile);
    unsigned phases = work->options.phases;
    for (unsigned phase = 0; phase < phases; phase++) {
        unsigned shift = tma_phase_shift(&product.a, phases, phase);
        kernel_input rows = product.a;
        rows.address += 2 * (phase * rows.pitch - shift);
        rows.pitch *= phases;
        if (!encode(&work->a[phase], rows, product.batch, launch_tiles(product.m - phase, phases),
                    product.k + shift, tma_box_of(tile.m, rows.k_major, 1)))
            return false;
    }
    return encode(&work->b, product.b, product.batch, product.n, product.k,
                  tma_box_of(tile.n, product.b.k_major, work->options.cluster));
}

} // namespace

int tma_prepare(void)
{
    cudaError_t status = cudaGetDriverEntryPointByVersion(
        "cuTensorMapEncodeTiled", (void **)&encode_tiled, 12000, cudaEnableDefault, nullptr);
    for (unsigned i = 0; i < TMA_TILES && status == cudaSuccess; i++)
        status = grid_prepare(kernels[i], tma_shared_of(tma_tile_at(i)).size);
    return status;
}

int tma_launch(const launch_context *context, const kernel_product *product, tma_options options,
               bool after_copy)
{
    Work work = {{}, {}, *product, options, tma_schedule_of(product, options)};
    if (!encode_maps(&work))
        return cudaErrorInvalidValue;

    tma_tile tile = tma_tile_at(options.tile);
    unsigned clusters = std::min(work.schedule.units, context->processors / options.cluster);
    Grid grid = {clusters * options.cluster, threads_of(tile), tma_shared_of(tile).size,
                 options.cluster, after_copy};
    return grid_launch(context, grid, kernels[options.tile], work);
}
