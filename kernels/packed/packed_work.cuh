// What the producer and the consumers of the `packed` kernel share: the launch's arguments, and the
// ring of stages.
#pragma once

#include "kernels/gather.cuh"
#include "packed.h"
#include "ptx/ampere.cuh"
#include "ptx/hopper.cuh"
#include "ptx/ordering.cuh"

struct PackedWork {
    CUtensorMap a, codes;
    kernel_product product;
    kernel_weight weight; // its records begin with B's first row
    packed_shared layout;
    tma_schedule schedule;
    unsigned first_step, overhang; // B begins so many columns into that step of the weight
    unsigned split_steps;
    Gathering gathering;
};

// One block's work on one tile.
struct Share {
    unsigned tile_number, split;
    unsigned batch, row, col;
    unsigned step, end;

    __device__ Share(const PackedWork &work, packed_tile tile, unsigned index)
        : tile_number(index / work.gathering.splits), split(index % work.gathering.splits),
          step(split * work.split_steps), end(min(step + work.split_steps, work.schedule.steps))
    {
        tma_unit unit = tma_unit_at(work.schedule, {0, 1, 1}, tile_number);
        batch = unit.batch;
        row = unit.down * tile.m;
        col = unit.across * tile.n;
    }
};

// A place in the ring. The consumers know their layout as a constant, and the producer does not.
class PackedRing
{
  public:
    __device__ explicit PackedRing(uint32_t shared) : shared(shared)
    {
    }

    __device__ uint32_t stage(const packed_shared &layout) const
    {
        return shared + index * layout.stage_size;
    }

    __device__ uint32_t groups(const packed_shared &layout, unsigned warp) const
    {
        return shared + layout.groups + warp * PACKED_BATCHES * PACKED_BATCH_SIZE;
    }

    __device__ uint32_t full(const packed_shared &layout) const
    {
        return shared + layout.barriers + 16 * index;
    }

    __device__ uint32_t empty(const packed_shared &layout) const
    {
        return full(layout) + 8;
    }

    __device__ void advance(const packed_shared &layout)
    {
        if (++index == layout.stages) {
            index = 0;
            lap ^= 1;
        }
    }

    unsigned lap = 0; // its parity

  private:
    uint32_t shared;
    unsigned index = 0;
};
