// What the producer and the consumers of the `tma` kernel share: the launch's arguments, and the
// ring of stages through which panels pass from one to the others.
#pragma once

#include "kernels/gather.cuh"
#include "ptx/ampere.cuh"
#include "ptx/hopper.cuh"
#include "ptx/ordering.cuh"
#include "tma.h"
#include "tma_feed.h"

constexpr unsigned warpgroup_threads = 128;
constexpr unsigned warpgroup_rows = 64;

enum Mode {
    PLAIN,
    FED,       // the storers copy the inputs meanwhile
    SLICED,    // the inputs are slices of f32 values
    SELECTING, // no D is stored, but the best of each row are kept
    PARTIAL,   // a block has one tile, and the split of k that its layer of the grid has
    MODES,
};

// Together, the last warpgroup. One producer is enough for the wide tiles that are fed.
template <Mode Kind>
constexpr unsigned producer_warps = Kind == FED ? 1 : 2;
template <Mode Kind>
constexpr unsigned storer_warps = 4 - producer_warps<Kind>;

struct Work {
    CUtensorMap a[TMA_MAX_PHASES], b;
    kernel_product product;
    tma_options options;
    tma_schedule schedule;
    unsigned clusters; // in the grid; each takes every so-manyth unit
    unsigned cached_share;
    kernel_input sources[2];
    tma_feed feed;
    uint32_t *counters;
    select_target target;
    uint64_t *shortlists;
    Gathering gathering;

    __device__ unsigned first_unit() const
    {
        return options.cluster == 1 ? blockIdx.x : blockIdx.x / 2;
    }

    __device__ unsigned rank() const
    {
        return blockIdx.x & (options.cluster - 1);
    }

    __device__ bool is_last(unsigned unit) const
    {
        return unit + clusters >= schedule.units;
    }

    __device__ unsigned phases_log2() const
    {
        return __popc(options.phases - 1);
    }
};

// One block's tile. Finding it takes several divisions, so the consumers get it from the producers,
// in the note of the tile's first stage.
struct Tile {
    unsigned batch;
    unsigned row, col; // of its first element; its rows lie `phases` apart
    unsigned shift;
};

template <unsigned TileIndex>
__device__ Tile tile_at(const Work &work, unsigned unit_index)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    const tma_options &options = work.options;
    tma_unit unit = tma_unit_at(work.schedule, options, unit_index);
    unsigned line = (unit.down * options.cluster + work.rank()) * tile.m;
    return {unit.batch, line * options.phases + unit.phase, unit.across * tile.n,
            tma_phase_shift(&work.product.a, options.phases, unit.phase)};
}

// A place in the ring, as the producer and each consumer go round it on their own.
template <unsigned TileIndex>
class Ring
{
    static constexpr tma_tile tile = tma_tile_at(TileIndex);
    static constexpr tma_shared layout = tma_shared_of(tile);
    static_assert(tile.stages >= producer_warps<PLAIN>, "else a producer could run two laps ahead");
    static_assert(layout.size <= TMA_MAX_SHARED);
    static_assert(layout.b_panel % TMA_PANEL_ALIGNMENT == 0);
    static_assert(layout.stage_size % TMA_PANEL_ALIGNMENT == 0);
    static_assert(tile.n / 2 * TMA_LINE % TMA_PANEL_ALIGNMENT == 0, "a sharer's part of a box");
    static_assert(tile.m <= TMA_MAX_BOX && tile.n <= TMA_MAX_BOX);
    static_assert(layout.staging_pitch % LAUNCH_CHUNK == 0 && layout.notes % LAUNCH_CHUNK == 0);

  public:
    __device__ explicit Ring(uint32_t shared) : shared(shared)
    {
    }

    // From stage 0's panels to this one's.
    __device__ unsigned offset() const
    {
        return stage * layout.stage_size;
    }

    __device__ uint32_t full() const
    {
        return shared + layout.full + 8 * stage;
    }

    // In the block whose shared memory starts at `block`.
    __device__ uint32_t empty(uint32_t block) const
    {
        return block + layout.empty + 8 * stage;
    }

    __device__ void write_note(Tile at) const
    {
        shared_store(note(), {at.batch, at.row, at.col, at.shift});
    }

    __device__ Tile read_note() const
    {
        uint4 words = shared_load(note());
        return {words.x, words.y, words.z, words.w};
    }

    __device__ void advance(unsigned stages = 1)
    {
        stage += stages;
        if (stage >= tile.stages) {
            stage -= tile.stages;
            lap ^= 1;
        }
    }

    const uint32_t shared;
    unsigned lap = 0; // its parity

  private:
    __device__ uint32_t note() const
    {
        return shared + layout.notes + LAUNCH_CHUNK * stage;
    }

    unsigned stage = 0;
};
