// The warps that copy the `tma` kernel's inputs, and how its producers wait for them: see
// tma_feed.h.
#pragma once

#include "tma_ring.cuh"

// Where the counters are: of patches claimed, of blocks that need the counters no more, of each
// cell.
constexpr unsigned claimed_counter = LAUNCH_EARLY_COUNTER, left_counter = 0, first_cell_counter = 1;

__device__ inline uint32_t *cell_counter(const Work &work, tma_cell cell)
{
    return work.counters + first_cell_counter + cell.strip * work.feed.depth + cell.depth;
}

// Where a patch comes from and goes to. One that would reach past the end of its lines moves back
// instead, and writes some values a second time.
struct PatchPlace {
    __device__ PatchPlace(const Work &work, tma_cell cell, unsigned index)
    {
        bool is_b = cell.strip >= work.feed.a_strips;
        const kernel_input &from = work.sources[is_b], &to = is_b ? work.product.b : work.product.a;
        unsigned row = (cell.strip - (is_b ? work.feed.a_strips : 0)) * TMA_CELL;
        unsigned k = cell.depth * TMA_CELL;
        unsigned rows = is_b ? work.product.n : work.product.m, depth = work.product.k;
        unsigned length = from.k_major ? depth : rows;
        unsigned line = (from.k_major ? row : k) + index % TMA_PATCH_GAP +
                        index / TMA_PATCH_GAP * TMA_PATCH_GAP * TMA_PATCH_LINES;
        unsigned element = min(from.k_major ? k : row, (length + 7) / 8 * 8 - TMA_CELL);
        lines = int((from.k_major ? rows : depth) + TMA_PATCH_GAP - 1 - line) / TMA_PATCH_GAP;

        target = to.address + 2 * (line * to.pitch + element);
        target_pitch = 2 * TMA_PATCH_GAP * to.pitch;
        source = from.address + 2 * (line * from.pitch + element);
        pitch = 2 * TMA_PATCH_GAP * from.pitch;
        shift = source % LAUNCH_CHUNK;
        source -= shift;
        spills = shift + 2 * min(length - element, TMA_CELL) > 2 * TMA_CELL;
    }

    uint64_t source, target; // the first chunks
    unsigned pitch, target_pitch;
    unsigned shift;
    int lines;   // from its first on, that the matrix has
    bool spills; // each line overlaps one chunk more than there are lanes
};

// One warp's copy of a patch. Making it starts the loads, and `store` waits for them.
//
// Lane i loads the spill of line i, and also that line's first chunk, which no other lane needs: so
// shuffles give each lane the next chunk.
class Patch : PatchPlace
{
  public:
    __device__ Patch(const Work &work, tma_cell cell, unsigned index, bool is_first)
        : PatchPlace(work, cell, index), lane(lane_anew())
    {
        if (is_first) { // so a warp finds its very first place while the last kernel ends
            asm volatile("" ::"l"(source), "l"(target), "r"(lines), "r"(shift), "r"(int(spills)));
            dependency_wait(false);
        }
        last = global_load_once_if(spills && int(lane) < min(lines, TMA_PATCH_LINES),
                                   source + (lane * pitch + 2 * TMA_CELL));
#pragma unroll
        for (int i = 0; i < TMA_PATCH_LINES; i++) {
            if (i == TMA_PATCH_LINES / 2)
                lane = kept(lane); // else all the addresses are made first, and spill
            chunks[i] = global_load_once_if(i < lines, source + (i * pitch + offset_in(i)));
        }
    }

    __device__ void store()
    {
        lane = kept(lane); // else the loads' offsets are held for the stores
        if (shift < 8)
            shift < 4 ? store_from<0>() : store_from<1>();
        else
            shift < 12 ? store_from<2>() : store_from<3>();
    }

  private:
    // The lines begin in that word of their first chunks. What follows the end of a line in its
    // last chunk lands in padding, which TMA never loads.
    template <unsigned Word>
    __device__ void store_from() const
    {
        const uint32_t beyond[4] = {last.x, last.y, last.z, last.w};
#pragma unroll
        for (int i = 0; i < TMA_PATCH_LINES; i++) {
            uint32_t words[8] = {chunks[i].x, chunks[i].y, chunks[i].z, chunks[i].w};
#pragma unroll
            for (unsigned j = 0; j <= Word; j++)
                words[4 + j] = __shfl_sync(~0U, lane == i ? beyond[j] : words[j], lane + 1);
            auto word = [&](unsigned j) {
                return __funnelshift_r(words[Word + j], words[Word + j + 1], 8 * shift);
            };
            global_store_if(i < lines, target + (i * target_pitch + offset_in(i)),
                            {word(0), word(1), word(2), word(3)});
        }
    }

    // Of this lane's chunk.
    __device__ unsigned offset_in(unsigned line) const
    {
        return (lane - line) % 32 * LAUNCH_CHUNK;
    }

    uint4 chunks[TMA_PATCH_LINES], last;
    unsigned lane;
};

// Brings a patch to the L2. The warp that claims it first has to wait for the stream's last kernel.
__device__ inline void feeder_prefetch(const Work &work, unsigned number)
{
    if (number >= unsigned(tma_feed_cells(work.feed)) * TMA_CELL_PATCHES)
        return;
    PatchPlace place(work, tma_cell_at(work.feed, number / TMA_CELL_PATCHES),
                     number % TMA_CELL_PATCHES);
    constexpr unsigned half = TMA_CELL, fetched = 64; // bytes of a line, and of one prefetch
    static_assert(2 * TMA_PATCH_LINES == 32, "two lanes for each line");
    int line = threadIdx.x % TMA_PATCH_LINES;
    uint64_t own = place.source + line * place.pitch + threadIdx.x % 32 / TMA_PATCH_LINES * half;
#pragma unroll
    for (unsigned offset = 0; offset < half && line < place.lines; offset += fetched)
        global_prefetch(own + offset);
}

constexpr unsigned no_patch = UINT32_MAX;

// The number of a patch, in the first lane. The compiler would share an atomicAdd among the lanes,
// and so wait for its result at once.
__device__ inline unsigned feeder_claim(const Work &work)
{
    return threadIdx.x % 32 ? 0 : atomicInc(work.counters + claimed_counter, UINT32_MAX - 1);
}

// Copies patches, first the one that the warp has claimed, if any, until none is left, which it
// returns, or until the warp `is_wanted` elsewhere. The claim on the next patch overlaps with this
// one's loads. The announcement cannot: its fence would wait for those loads too, and every tile
// with it.
template <typename Test>
__device__ bool feeder_copy(const Work &work, unsigned number, Test is_wanted)
{
    unsigned end = unsigned(tma_feed_cells(work.feed)) * TMA_CELL_PATCHES;
    bool goes_on = true;
    if (number == no_patch)
        number = uniform(feeder_claim(work));
#pragma unroll 1
    for (bool is_first = true; number < end; is_first = false) {
        tma_cell cell = tma_cell_at(work.feed, number / TMA_CELL_PATCHES);
        Patch patch(work, cell, number % TMA_CELL_PATCHES, is_first);
        goes_on = !is_wanted();
        unsigned next = goes_on ? feeder_claim(work) : end;
        patch.store();
        warp_release(cell_counter(work, cell));
        number = uniform(next);
    }
    return goes_on;
}

// Of the last warpgroup, whose storers arrive when no patch is left.
template <unsigned TileIndex>
constexpr unsigned feeding_warpgroup = tma_tile_at(TileIndex).m / warpgroup_rows;

// For the producer, when it is done with the counters. The last of all clears them.
template <unsigned TileIndex>
__device__ void feeder_leave(const Work &work)
{
    unsigned lane = threadIdx.x % 32;
    warpgroup_sync(feeding_warpgroup<TileIndex>);
    unsigned before = uniform(lane == 0 ? arrive_acquire_release(work.counters + left_counter) : 0);
    if (before + 1 < gridDim.x)
        return;
    __syncwarp();
    for (unsigned i = lane; i < first_cell_counter + unsigned(tma_feed_cells(work.feed)); i += 32)
        work.counters[i] = 0;
    if (lane == 0)
        work.counters[claimed_counter] = 0;
    __threadfence();
    __syncwarp();
}

// A producer's watch on the cells of one tile. The tile lies in at most two strips of each input,
// so four lanes watch each depth, and the warp sees eight depths at once.
class CellWatch
{
  public:
    __device__ CellWatch(const Work &work, Tile at, tma_tile tile) : work(work)
    {
        bool is_b = threadIdx.x & 2, is_end = threadIdx.x & 1;
        unsigned strips = is_b ? work.feed.b_strips : work.feed.a_strips;
        unsigned row = is_b ? at.col + is_end * (tile.n - 1) : at.row + is_end * (tile.m - 1);
        strip =
            strips == 0 ? none : min(row / TMA_CELL, strips - 1) + (is_b ? work.feed.a_strips : 0);
    }

    __device__ void wait_for(unsigned step)
    {
        if (step < ready * (TMA_CELL / TMA_STEP))
            return;
        warp_wait([&] {
            unsigned depth = ready + threadIdx.x % 32 / 4;
            bool is_missing = strip != none && depth < work.feed.depth &&
                              load_acquire(cell_counter(work, {strip, depth})) < TMA_CELL_PATCHES;
            ready += __clz(__brev(__ballot_sync(~0U, is_missing))) / 4;
            return step < ready * (TMA_CELL / TMA_STEP);
        });
        __syncwarp();
        global_publish();
    }

  private:
    static constexpr unsigned none = ~0U;
    const Work &work;
    unsigned strip;
    unsigned ready = 0; // the depth to which all the cells are there
};
