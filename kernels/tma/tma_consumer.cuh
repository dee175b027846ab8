// The `tma` kernel's consumers: a warpgroup for each 64 rows of the tile, which multiplies the
// stages as they fill and then writes its rows of D.
#pragma once

#include "ptx/wgmma.cuh"
#include "tma_epilogue.cuh"
#include "tma_ring.cuh"
#include "tma_selector.cuh"

template <unsigned TileIndex, Mode Kind>
class Consumer
{
    static constexpr tma_tile tile = tma_tile_at(TileIndex);
    static constexpr tma_shared layout = tma_shared_of(tile);
    static constexpr unsigned box_pitch = tma_box_of(TMA_STEP, false, 1).copy_pitch;
    using Sums = float[tile.n / 2];

  public:
    // Lane i of each warp tells the producer of the cluster's block i when a stage is free.
    __device__ Consumer(const Work &work, uint32_t shared, unsigned warp)
        : work(work), ring(shared),
          warp(warp), a{uniform(wgmma_descriptor(shared + rows_offset(), box_pitch).low)},
          b{uniform(wgmma_descriptor(shared + layout.b_panel, box_pitch).low)},
          producer(kept(threadIdx.x % 32 < work.options.cluster
                            ? cluster_address(shared, threadIdx.x % 32)
                            : 0))
    {
    }

    __device__ void run()
    {
        Staging<TileIndex, Kind> staging(work, ring.shared);
        dependency_wait(false);
        if constexpr (Kind == SELECTING) {
            Selector<TileIndex> selector(
                work, ring.shared, warp,
                staging.strip(tile_at<TileIndex>(work, work.first_unit()), warp));
            run(staging,
                [&](const Sums &sums, const Strip &strip, bool) { selector.take(sums, strip); });
            selector.hand_over();
        } else {
            run(staging, [&](const Sums &sums, const Strip &strip, bool is_last) {
                staging.write(sums, strip, warp, is_last);
            });
        }
    }

  private:
    template <typename Deliver>
    __device__ void run(const Staging<TileIndex, Kind> &staging, Deliver deliver)
    {
        for (unsigned i = work.first_unit(); i < work.schedule.units; i += work.clusters) {
            barrier_wait(ring.full(), ring.lap);
            Tile at = ring.read_note();
            if (work.options.phases > 1)
                clear_overhang(at.shift);

            Sums sums;
            wgmma_declare(sums);
            if (work.product.a.dtype == GEMMD_BF16)
                multiply<true>(sums);
            else
                multiply<false>(sums);

            Strip strip = staging.strip(at, warp);
            if constexpr (Kind == PARTIAL) {
                if (strip.rows == 0 || !gather(sums))
                    return;
            }
            if (!epilogue_is_plain(work.product) && __any_sync(~0U, strip.rows > 0))
                epilogue_apply(work.product, StripSums<tile.n / 2>{sums, strip});
            deliver(sums, strip, work.is_last(i));
        }
    }

    // Whether this warp now has the sums of all k.
    __device__ bool gather(Sums &sums) const
    {
        constexpr unsigned loaded_sums = 128;
        unsigned strip = blockIdx.x * (tile.m / TMA_WARP_ROWS) + warp;
        return work.gathering.join<loaded_sums / (tile.n / 2)>(sums, strip, blockIdx.y);
    }

    // Of this warpgroup's part of A's panel, in either layout.
    __device__ unsigned rows_offset() const
    {
        return warp / 4 * warpgroup_rows * TMA_LINE;
    }

    // A phase's first panel starts with `shift` elements from before each row. They meet zeros in
    // B, but may be NaN, so they are overwritten.
    __device__ void clear_overhang(unsigned shift) const
    {
        unsigned row = threadIdx.x % warpgroup_threads;
        if (row < warpgroup_rows) {
            uint32_t address = ring.shared + ring.offset() + rows_offset() + row * TMA_LINE;
            uint16_t *line = (uint16_t *)__cvta_shared_to_generic(address);
#pragma unroll 1
            for (unsigned i = 0; i < shift; i++)
                line[i ^ row % 8 * 8] = 0; // the swizzle permutes a line's chunks by its number
        }
        shared_publish();
        warpgroup_sync(warp / 4);
    }

    // The type and the layouts are part of the instruction. Choosing among eight short loops here
    // lets them share one epilogue, which is most of the code.
    template <bool Bf16>
    __device__ void multiply(Sums &sums)
    {
        if constexpr (Kind == SLICED)
            return multiply_slices<Bf16>(sums);
        bool a_k_major = work.product.a.k_major, b_k_major = work.product.b.k_major;
        if (a_k_major && b_k_major)
            multiply_steps<Bf16, true, true>(sums);
        else if (a_k_major)
            multiply_steps<Bf16, true, false>(sums);
        else if (b_k_major)
            multiply_steps<Bf16, false, true>(sums);
        else
            multiply_steps<Bf16, false, false>(sums);
    }

    // The tensor cores queue little, so with a narrow tile they idle for as long as the warp does
    // anything else. Hence the next stage is tested before the multiplies, not waited for after
    // them.
    template <bool Bf16, bool AKMajor, bool BKMajor>
    __device__ void multiply_steps(Sums &sums)
    {
        constexpr unsigned a_slice = 16 * (AKMajor ? 2 : TMA_LINE); // bytes for 16 steps of k
        constexpr unsigned b_slice = 16 * (BKMajor ? 2 : TMA_LINE);

        uint32_t previous = 0;
        bool is_full = true;
        unsigned step = 0;
        // The compiler keeps the multiplies in flight only if it sees that the loop is entered.
#pragma unroll 1
        do {
            if (!__all_sync(~0U, is_full))
                barrier_wait(ring.full(), ring.lap);
            Descriptor a_stage = a + ring.offset(), b_stage = b + ring.offset();
            uint32_t current = producer ? ring.empty(producer) : 0;
            ring.advance();
            is_full = barrier_test<false>(ring.full(), ring.lap);

            wgmma_begin();
#pragma unroll
            for (unsigned slice = 0; slice < TMA_STEP / 16; slice++)
                wgmma<Bf16, AKMajor, BKMajor>(sums, a_stage + slice * a_slice,
                                              b_stage + slice * b_slice, step > 0 || slice > 0);
            wgmma_commit();
            wgmma_wait<1>();
            barrier_arrive_remote(previous);
            previous = current;
        } while (++step < work.schedule.steps);
        wgmma_wait<0>();
        wgmma_collect(sums);
        barrier_arrive_remote(previous);
    }

    // Tensor cores truncate as they add. So they sum the leading product over one step of k only,
    // and the small products over a run of steps; each is then added to the sums with rounding.
    template <bool Bf16>
    __device__ void multiply_slices(Sums &sums)
    {
        constexpr unsigned slices = Bf16 ? 3 : 2, run = 32 * slices;
        static_assert(tile.stages % slices == 0);
#pragma unroll
        for (float &sum : sums)
            sum = 0;
#pragma unroll 1
        for (unsigned step = 0; step < work.schedule.steps;) {
            Sums small, leading;
            wgmma_declare(small);
            wgmma_declare(leading);
            do {
                multiply_step<Bf16>(small, leading, step % run != 0);
                add(sums, leading, 1);
                step += slices;
            } while (step % run != 0 && step < work.schedule.steps);
            add(sums, small, Bf16 ? 1 : 1 / TMA_F16_SLICE_SCALE);
        }
#pragma unroll
        for (unsigned i = 0; Bf16 && i < tile.n / 2; i++)
            sums[i] *= 1 / (TMA_BF16_SLICE_SCALE * TMA_BF16_SLICE_SCALE);
    }

    // A step is a stage for each slice, the least significant first, and frees them in that order.
    // Of bf16's nine products, the two that are left out come to under half an f32 rounding.
    template <bool Bf16>
    __device__ void multiply_step(Sums &small, Sums &leading, bool adds_to_small)
    {
        constexpr unsigned slices = Bf16 ? 3 : 2;
        Descriptor a_last = a + ring.offset(), b_last = b + ring.offset();
        uint32_t last_empty = ring.empty(producer);
#pragma unroll
        for (unsigned slice = 0; slice < slices; slice++, ring.advance())
            barrier_wait(ring.full(), ring.lap);

        auto multiply = [&](Sums &into, unsigned of_a, unsigned of_b, bool adds) {
#pragma unroll
            for (unsigned k = 0; k < TMA_STEP; k += 16)
                wgmma<Bf16, true, true>(
                    into, a_last + ((slices - 1 - of_a) * layout.stage_size + 2 * k),
                    b_last + ((slices - 1 - of_b) * layout.stage_size + 2 * k), adds || k > 0);
        };
        auto release = [&](unsigned slice) {
            barrier_arrive_remote(producer ? last_empty + 8 * (slices - 1 - slice) : 0);
        };
        wgmma_begin();
        if constexpr (Bf16) {
            multiply(small, 1, 2, adds_to_small);
            multiply(small, 2, 0, true);
            multiply(small, 0, 2, true);
            wgmma_commit();
            multiply(small, 1, 1, true);
        }
        multiply(small, 1, 0, Bf16 || adds_to_small);
        multiply(small, 0, 1, true);
        wgmma_commit();
        multiply(leading, 0, 0, false);
        wgmma_commit();
        if constexpr (Bf16) {
            wgmma_wait<2>();
            release(2);
        }
        wgmma_wait<1>();
        release(1);
        wgmma_wait<0>();
        release(0);
    }

    static __device__ void add(Sums &sums, Sums &run, float scale)
    {
        wgmma_collect(run);
#pragma unroll
        for (unsigned i = 0; i < tile.n / 2; i++)
            sums[i] = multiply_add(run[i], scale, sums[i]);
    }

    const Work &work;
    Ring<TileIndex> ring;
    unsigned warp;
    Descriptor a, b;   // of stage 0
    uint32_t producer; // its block's shared memory, or 0 in a lane that tells none
};
