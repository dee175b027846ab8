// The `tma` kernel's producers, which fill each stage as soon as it is empty. One warp takes longer
// to start a stage's loads than a narrow tile takes to use them, so two take turns.
#pragma once

#include "tma_feeder.cuh"
#include "tma_ring.cuh"

// This block's share of the boxes of one operand's panel.
template <unsigned Extent>
class PanelSource
{
  public:
    __device__ PanelSource(const kernel_input &input, unsigned rows, unsigned sharers,
                           unsigned rank)
        : box(sharers == 1 ? tma_box_of(rows, input.k_major, 1)
                           : tma_box_of(rows, input.k_major, 2)),
          k_major(input.k_major), has_batch(input.batch_stride != 0), sharers(sharers),
          line(rank * box.lines)
    {
    }

    __device__ unsigned expected_bytes() const
    {
        return box.expected_bytes;
    }

    // Of the panel whose first element is in that row and step of k.
    __device__ void load(uint32_t panel, uint32_t barrier, const CUtensorMap *map, int batch,
                         int row, int k, bool is_fleeting = false) const
    {
        constexpr tma_box across = tma_box_of(Extent, false, 1);
        panel += line * TMA_LINE;
        batch = has_batch ? batch : 0;
        auto load_box = [&](uint32_t to, int3 corner) {
            if (is_fleeting)
                box_load_fleeting(to, map, corner, barrier);
            else
                box_load(to, map, corner, barrier, sharers);
        };
        if (k_major)
            return load_box(panel, {k, row + line, batch});
#pragma unroll
        for (unsigned copy = 0; copy < across.copies; copy++)
            load_box(panel + copy * across.copy_pitch,
                     {row + int(copy * across.width), k + line, batch});
    }

  private:
    tma_box box;
    bool k_major, has_batch;
    unsigned sharers;
    int line; // the first of each box that is this block's to load
};

template <unsigned TileIndex, Mode Kind>
__device__ void produce(const Work &work, uint32_t shared, unsigned turn)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    constexpr unsigned b_panel = tma_shared_of(tile).b_panel;
    PanelSource<tile.m> a(work.product.a, tma_a_rows(&work.product, tile), 1, 0);
    PanelSource<tile.n> b(work.product.b, tile.n, work.options.cluster, work.rank());

    Ring<TileIndex> ring(shared);
    ring.advance(turn);
    unsigned step = turn, first_step = Kind == PARTIAL ? blockIdx.y * work.schedule.steps : 0;
    for (unsigned i = work.first_unit(); i < work.schedule.units; i += work.clusters) {
        Tile at = tile_at<TileIndex>(work, i);
        const CUtensorMap *a_map = &work.a[at.row & (work.options.phases - 1)];
        unsigned a_line = at.row >> work.phases_log2();
        if (i < work.clusters) {
            for (unsigned map = turn; map < 2; map += producer_warps<Kind>)
                tensor_map_prefetch(map == 0 ? a_map : &work.b);
            dependency_wait(false);
        }
        CellWatch cells(work, at, tile);
#pragma unroll 1
        for (; step < work.schedule.steps;
             step += producer_warps<Kind>, ring.advance(producer_warps<Kind>)) {
            if constexpr (Kind == FED)
                cells.wait_for(step);
            barrier_wait(ring.empty(shared), ring.lap ^ 1);
            if (elect_one()) {
                if (step == 0)
                    ring.write_note(at);
                barrier_arrive_expecting(ring.full(), a.expected_bytes() + b.expected_bytes());
                uint32_t stage = shared + ring.offset();
                int k = (first_step + step) * TMA_STEP;
                a.load(stage, ring.full(), a_map, at.batch, a_line, k);
                b.load(stage + b_panel, ring.full(), &work.b, at.batch, at.col, k - at.shift,
                       (Kind == PLAIN || Kind == PARTIAL) &&
                           !tma_caches_step(work.cached_share, step));
            }
        }
        step -= work.schedule.steps;
    }
    if constexpr (Kind == FED)
        feeder_leave<TileIndex>(work);
    dependency_wait(); // only now: blocks that waited on idle SMs all along would slow this kernel
}
