// The `packed` kernel's consumers: a warpgroup for each 64 rows of the weight. Of its warp's 16, a
// thread has two that are neighbours, so that it can store their columns of D together.
#pragma once

#include "packed_codes.cuh"
#include "packed_groups.cuh"
#include "packed_sums.cuh"
#include "ptx/wgmma.cuh"

template <unsigned TileIndex, bool IsInt4>
class PackedConsumer
{
    static constexpr packed_tile tile = packed_tile_at(TileIndex);
    static constexpr unsigned panel = packed_shared_of(tile, GEMMD_PACKED_INT4).panel;
    static constexpr bool by_warps = packed_by_warps(tile),
                          takes_turns = !by_warps && tile.n == 128;
    using Sums = float[tile.m / 2];

  public:
    __device__ PackedConsumer(const PackedWork &work, uint32_t shared, unsigned warp)
        : work(work), ring(shared), warp(warp)
    {
    }

    __device__ __forceinline__ void run()
    {
        const kernel_product &product = work.product;
        if (takes_turns && warp >= 4)
            pass_turn();
        for (unsigned i = blockIdx.x; i < work.schedule.units * work.gathering.splits;
             i += gridDim.x) {
            Share share(work, packed_tile_at(TileIndex), i);
            Sums sums = {};
            if (product.a.dtype == GEMMD_BF16)
                multiply<true>(sums, share);
            else
                multiply<false>(sums, share);

            unsigned strip = share.tile_number * (tile.n / PACKED_WARP_COLS) + warp;
            if (work.gathering.splits > 1 &&
                !work.gathering.join<(tile.m > 16 ? 1 : 4)>(sums, strip, share.split))
                continue;
            Position at = {share.batch, share.row + lane_anew() % 4 * 2, share.col + own_col()};
            PackedSums<tile.m / 2>{sums, at, launch_clamp(product.m - at.row, tile.m),
                                   launch_clamp(product.n - at.col, 2)}
                .finish(product);
        }
        if (takes_turns && warp < 4)
            await_turn();
    }

  private:
    // Left alone, two warpgroups fall into step, and the tensor cores idle while both widen.
    __device__ void await_turn() const
    {
        pair_wait(warp / 4);
    }

    __device__ void pass_turn() const
    {
        pair_signal(1 - warp / 4);
    }

    __device__ unsigned own_col() const
    {
        return warp * PACKED_WARP_COLS + lane_anew() / 4 * 2;
    }

    template <bool Bf16>
    __device__ __forceinline__ void multiply(Sums &sums, const Share &share)
    {
        if constexpr (IsInt4)
            multiply<Bf16, GEMMD_PACKED_INT4>(sums, share);
        else if (work.weight.type == GEMMD_PACKED_INT8)
            multiply<Bf16, GEMMD_PACKED_INT8>(sums, share);
        else
            multiply<Bf16, GEMMD_PACKED_FP8>(sums, share);
    }

    // A whole row counts as groups of a step that all have one scale.
    template <bool Bf16, gemmd_packing Type>
    __device__ __forceinline__ void multiply(Sums &sums, const Share &share)
    {
        if (work.weight.group_log2 == 5)
            multiply_steps<Bf16, Type, 4>(sums, share);
        else if (work.weight.group_log2 == 6)
            multiply_steps<Bf16, Type, 2>(sums, share);
        else
            multiply_steps<Bf16, Type, 1>(sums, share);
    }

    template <bool Bf16, gemmd_packing Type, unsigned Groups>
    __device__ __forceinline__ void multiply_steps(Sums &sums, const Share &share)
    {
        constexpr packed_shared layout = packed_shared_of(packed_tile_at(TileIndex), Type);
        constexpr unsigned slices = PACKED_STEP / 16 / Groups;
        GroupReader<Type == GEMMD_PACKED_INT4> groups(work, share.col + own_col(),
                                                      (work.first_step + share.step) * Groups,
                                                      ring.groups(layout, warp));
        unsigned own_codes = 2 * panel + own_col() * PACKING_LINE + lane_anew() % 4 * LAUNCH_CHUNK;
        unsigned left = share.end - share.step;
        groups.prefetch();
        dependency_wait(false); // as late as can be: the code up to here is cold
        groups.start();
        barrier_wait(ring.full(layout), ring.lap);
        Codes<Type> codes(ring.stage(layout) + own_codes, layout.box);
        Group group = groups.next();
#pragma unroll 1
        do {
            uint32_t stage = ring.stage(layout), empty = ring.empty(layout);
            ring.advance(layout);
#pragma unroll
            for (unsigned i = 0; i < Groups; i++) {
                Sums unscaled;
                if constexpr (by_warps)
                    multiply_group<Bf16, slices>(unscaled, codes, group, stage, i * slices);
                else
                    start_group<Bf16, slices>(unscaled, codes, group, stage, i * slices);
                // What comes next is fetched while the tensor cores work.
                Group current = group;
                group = groups.next();
                if (i + 1 == Groups && left > 1) {
                    barrier_wait(ring.full(layout), ring.lap);
                    codes = Codes<Type>(ring.stage(layout) + own_codes, layout.box);
                }
                if constexpr (!by_warps) {
                    wgmma_wait<0>();
                    wgmma_collect(unscaled);
                }
                __syncwarp();
                if (i + 1 == Groups && elect_one())
                    barrier_arrive(empty);
#pragma unroll
                for (unsigned j = 0; j < tile.m / 2; j++)
                    sums[j] = multiply_add(unscaled[j], current.scales[j / 2 % 2], sums[j]);
            }
        } while (--left > 0);
#pragma unroll
        for (float &sum : sums)
            sum *= Codes<Type>::template unit<Bf16>;
    }

    template <bool Bf16, unsigned Slices, gemmd_packing Type>
    static __device__ __forceinline__ void multiply_group(Sums &sums, const Codes<Type> &codes,
                                                          const Group &group, uint32_t stage,
                                                          unsigned first)
    {
        // One ldmatrix gives four quarters: of two slices if there are 8 rows, and else of one.
        constexpr unsigned blocks_down = tile.m / 8, per_load = 2 / blocks_down;
        static_assert(blocks_down <= 2);
        unsigned lane = threadIdx.x % 32, quarter = lane / 8;
        unsigned own_row = quarter / 2 % blocks_down * 8 + lane % 8;
        float blocks[blocks_down][4] = {};
#pragma unroll
        for (unsigned slice = first; slice < first + Slices; slice += per_load) {
            unsigned chunk = (slice % 4 * 2 + quarter % (2 * per_load)) ^ lane % 8; // swizzled
            Fragment rows = fragment_load<true>(stage + slice / 4 * panel + own_row * TMA_LINE +
                                                chunk * LAUNCH_CHUNK);
#pragma unroll
            for (unsigned half = 0; half < 2; half++)
                fragment_multiply<Bf16>(
                    blocks[half % blocks_down],
                    codes.template widen<Bf16>(slice + half / blocks_down, group), rows, half);
        }
        memcpy(sums, blocks, sizeof sums);
    }

    template <bool Bf16, unsigned Slices, gemmd_packing Type>
    __device__ __forceinline__ void start_group(Sums &sums, const Codes<Type> &codes,
                                                const Group &group, uint32_t stage,
                                                unsigned first) const
    {
        Descriptor a = wgmma_descriptor(uniform(stage), 0);
        Fragment fragments[Slices];
#pragma unroll
        for (unsigned i = 0; i < Slices; i++) {
            fragments[i] = codes.template widen<Bf16>(first + i, group);
            wgmma_hold(fragments[i]);
        }
        wgmma_declare(sums);
        if (takes_turns)
            await_turn();
        wgmma_begin();
#pragma unroll
        for (unsigned i = 0; i < Slices; i++) {
            unsigned slice = first + i;
            wgmma<Bf16>(sums, fragments[i], a + (slice / 4 * panel + slice % 4 * 32), i > 0);
        }
        wgmma_commit();
        if (takes_turns)
            pass_turn();
    }

    const PackedWork &work;
    PackedRing ring;
    unsigned warp;
};
