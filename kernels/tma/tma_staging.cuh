// How D leaves the `tma` kernel. The consumers put a finished tile in shared memory and go on to
// the next. Meanwhile the storers move each row to D, realigned in registers, so that all but its
// two ends go in aligned 16-byte stores whatever D's offset and pitch.
#pragma once

#include "kernels/epilogue.cuh"
#include "kernels/window.cuh"
#include "tma_ring.cuh"

// One consumer warp's part of a tile: rows `row_step` apart, of which `rows` and `cols` lie inside
// D.
struct Strip {
    Position corner;
    unsigned row_step;
    unsigned rows, cols;

    __device__ Position row(unsigned index) const
    {
        return {corner.batch, corner.row + index * row_step, corner.col};
    }
};

template <unsigned TileIndex, Mode Kind>
class Staging
{
    static constexpr tma_tile tile = tma_tile_at(TileIndex);
    static constexpr tma_shared layout = tma_shared_of(tile);
    static constexpr unsigned strips = tile.m / TMA_WARP_ROWS;
    static constexpr unsigned row_bytes = 2 * tile.n;
    static constexpr unsigned row_chunks = row_bytes / LAUNCH_CHUNK;
    using Sums = float[tile.n / 2];

  public:
    __device__ Staging(const Work &work, uint32_t shared) : work(work), shared(shared)
    {
    }

    __device__ void init() const
    {
        barrier_init(shared + layout.staged, 32 * strips);
        barrier_init(shared + layout.drained, 32 * storer_warps<Kind>);
    }

    __device__ Strip strip(Tile at, unsigned index) const
    {
        unsigned phases = work.options.phases;
        unsigned row = at.row + index * TMA_WARP_ROWS * phases;
        unsigned span = launch_clamp(work.product.m - row, TMA_WARP_ROWS * phases);
        return {{at.batch, row, at.col},
                phases,
                (span + phases - 1) >> work.phases_log2(),
                launch_clamp(work.product.n - at.col, tile.n)};
    }

    // For a consumer warp. With nothing left to multiply it stores its strip itself, which is
    // sooner done by many warps. So it does the first half of an f32 strip, since only a half fits.
    __device__ void write(const Sums &sums, const Strip &strip, unsigned index, bool is_last)
    {
        barrier_wait(shared + layout.drained, lap ^ 1);
        lap ^= 1;
#pragma unroll 1
        for (unsigned part = 0; part < parts(); part++) {
            if (work.product.d.dtype == GEMMD_BF16)
                put_halves<__nv_bfloat162>(sums, index);
            else if (work.product.d.dtype == GEMMD_F16)
                put_halves<__half2>(sums, index);
            else if (part == 0)
                put_floats<0>(sums, index);
            else
                put_floats<tile.n / 4>(sums, index);
            if (is_last || part + 1 < parts())
                drain(strip, index, part);
        }
        if (!is_last)
            barrier_arrive(shared + layout.staged);
    }

    // `meanwhile(is_wanted)` is other work, which returns when it is done or the storer is wanted.
    template <typename Meanwhile>
    __device__ void run_storer(unsigned rank, Meanwhile meanwhile)
    {
        for (unsigned i = work.first_unit();; i += work.clusters, lap ^= 1) {
            meanwhile([&] {
                return !work.is_last(i) &&
                       __any_sync(~0U, barrier_test<false>(shared + layout.staged, lap));
            });
            if (work.is_last(i))
                return;
            Tile at = tile_at<TileIndex>(work, i);
            barrier_wait(shared + layout.staged, lap);
#pragma unroll 1
            for (unsigned index = rank; index < strips; index += storer_warps<Kind>)
                drain(strip(at, index), index, parts() - 1);
            barrier_arrive(shared + layout.drained);
        }
    }

  private:
    __device__ unsigned parts() const
    {
        return work.product.d.dtype == GEMMD_F32 ? 2 : 1;
    }

    __device__ uint32_t row_address(unsigned index, unsigned row) const
    {
        return shared + layout.staging + (index * TMA_WARP_ROWS + row) * layout.staging_pitch;
    }

    template <typename Pair>
    static __device__ uint32_t pack(float first, float second)
    {
        Pair pair;
        if constexpr (std::is_same_v<Pair, __half2>)
            pair = __floats2half2_rn(first, second);
        else
            pair = __floats2bfloat162_rn(first, second);
        uint32_t bits;
        memcpy(&bits, &pair, sizeof bits);
        return bits;
    }

    template <typename Pair>
    __device__ void put_halves(const Sums &sums, unsigned index) const
    {
        unsigned lane = threadIdx.x % 32;
        uint32_t to = row_address(index, lane % 16) + lane / 16 * LAUNCH_CHUNK;
#pragma unroll
        for (unsigned i = 0; i < tile.n / 2; i += 8)
            matrix_store(to + 4 * i,
                         {pack<Pair>(sums[i], sums[i + 1]), pack<Pair>(sums[i + 2], sums[i + 3]),
                          pack<Pair>(sums[i + 4], sums[i + 5]),
                          pack<Pair>(sums[i + 6], sums[i + 7])});
    }

    template <unsigned First>
    __device__ void put_floats(const Sums &sums, unsigned index) const
    {
        unsigned lane = threadIdx.x % 32;
        char *to = (char *)__cvta_shared_to_generic(row_address(index, lane / 4) + lane % 4 * 8);
#pragma unroll
        for (unsigned i = 0; i < tile.n / 4; i += 2)
            *(float2 *)(to + i / 2 % 2 * 8 * layout.staging_pitch +
                        i / 4 * 32) = {sums[First + i], sums[First + i + 1]};
    }

    // By a whole warp.
    __device__ void drain(const Strip &strip, unsigned index, unsigned part) const
    {
        const kernel_matrix &d = work.product.d;
        unsigned size = 2 * parts();
        uint64_t first = d.address + epilogue_index(d, strip.corner) * size + part * row_bytes;
        uint64_t pitch = d.row_stride * strip.row_step * size;
        unsigned bytes = launch_clamp(int(strip.cols * size - part * row_bytes), row_bytes);

        __syncwarp();
        drain_bodies(first, pitch, strip.rows, bytes, row_address(index, 0));
        if (__any_sync(~0U, (first | pitch | bytes) % LAUNCH_CHUNK != 0))
            drain_ends(first, pitch, strip.rows, bytes, row_address(index, 0));
        __syncwarp();
    }

    // Every load of a group comes before its first store, so that their latencies overlap.
    static __device__ void drain_bodies(uint64_t first, uint64_t pitch, unsigned rows,
                                        unsigned bytes, uint32_t staged)
    {
        constexpr unsigned group = 4;
        static_assert(TMA_WARP_ROWS * row_chunks % (32 * group) == 0);
#pragma unroll 1
        for (unsigned start = 0; start < TMA_WARP_ROWS * row_chunks; start += 32 * group) {
            uint4 low[group], high[group];
#pragma unroll
            for (unsigned i = 0; i < group; i++) {
                unsigned place = start + 32 * i + threadIdx.x % 32;
                uint32_t from = staged + place / row_chunks * layout.staging_pitch +
                                place % row_chunks * LAUNCH_CHUNK;
                low[i] = shared_load(from);
                high[i] = shared_load(from + LAUNCH_CHUNK);
            }
#pragma unroll
            for (unsigned i = 0; i < group; i++) {
                unsigned place = start + 32 * i + threadIdx.x % 32, row = place / row_chunks;
                uint64_t line = first + row * pitch;
                unsigned head = -(unsigned)line % LAUNCH_CHUNK;
                unsigned offset = head + place % row_chunks * LAUNCH_CHUNK;
                global_store_if(row < rows && offset + LAUNCH_CHUNK <= bytes, line + offset,
                                window_realign(low[i], high[i], head));
            }
        }
    }

    // What lies before a row's first aligned chunk, and what follows its last. Each has eight
    // lanes, so that it reaches the L2 as one store.
    static __device__ void drain_ends(uint64_t first, uint64_t pitch, unsigned rows, unsigned bytes,
                                      uint32_t staged)
    {
        unsigned lane = lane_anew(), within = lane % 8 * 2;
        bool is_tail = lane / 8 % 2;
#pragma unroll
        for (unsigned pair = 0; pair < 8; pair += 2) {
            unsigned row = pair + lane / 16; // the one that lies eight below is misaligned alike
            tma_run run = tma_run_of(first + row * pitch, bytes);
            unsigned offset = (is_tail ? run.head + run.body : 0) + within;
            bool is_there = within < (is_tail ? run.tail : run.head);
#pragma unroll
            for (unsigned below = 0; below < TMA_WARP_ROWS; below += 8) {
                unsigned alike = row + below;
                uint16_t half = *(const uint16_t *)__cvta_shared_to_generic(
                    staged + alike * layout.staging_pitch + offset);
                if (is_there && alike < rows)
                    __stwb((uint16_t *)(first + alike * pitch + offset), half);
            }
        }
    }

    const Work &work;
    uint32_t shared;
    unsigned lap = 0; // the parity of the tiles handed over so far
};
