// The `packed` kernel: rows of f16 or bf16 against a packed weight, on Hopper. This header is the
// one definition of its tiles and its shared memory.
//
// It computes the transposed product, since only the first operand of `wgmma` can come from
// registers. Codes are widened there to the rows' type, which holds them exactly. The sums of each
// group are then scaled in f32, so no value of the weight is ever rounded.
#pragma once

#include "kernels/kernel_weight.h"
#include "tma/tma.h"
#include "vocabulary/packing.h"

enum {
    PACKED_TILES = 6,
    PACKED_STEP = 2 * TMA_STEP, // along k
    PACKED_WARP_COLS = 16,
    PACKED_MAX_STAGES = 12,
    PACKED_BATCHES = 4, // of four groups' scales and zero points, in each consumer warp's ring
    PACKED_BATCH_SIZE = PACKED_WARP_COLS * 4 * 5,
};

struct packed_tile {
    unsigned m, n;   // a warpgroup has 64 of n
    unsigned blocks; // that share an SM
};

KERNEL_ARITHMETIC struct packed_tile packed_tile_at(unsigned index)
{
    const struct packed_tile tiles[PACKED_TILES] = {
        {8, 64, 4}, {8, 128, 2}, {16, 64, 4}, {16, 128, 2}, {64, 64, 2}, {128, 128, 1},
    };
    return tiles[index];
}

// Whether each warp multiplies by itself, with `mma`.
KERNEL_ARITHMETIC bool packed_by_warps(struct packed_tile tile)
{
    return tile.m < 64;
}

struct packed_options {
    unsigned tile;
    unsigned splits; // blocks that share the k of one tile
};

// A stage has two swizzled panels of A, and then a box of codes for each line of a step.
struct packed_shared {
    unsigned panel, box, boxes;
    unsigned stage_size, stages;
    unsigned groups, barriers; // after the stages
    unsigned size;
};

KERNEL_ARITHMETIC struct packed_shared packed_shared_of(struct packed_tile tile, gemmd_packing type)
{
    struct packed_shared shared = {0, 0, 0, 0, 0, 0, 0, 0};
    unsigned reserved = 1 << 10; // by CUDA, in each block
    unsigned groups = tile.n / PACKED_WARP_COLS * PACKED_BATCHES * PACKED_BATCH_SIZE;
    unsigned barriers = 2 * 8 * PACKED_MAX_STAGES;
    unsigned room = (TMA_MAX_SHARED + reserved) / tile.blocks - reserved - groups - barriers;
    shared.panel = tile.m * TMA_LINE;
    shared.box = tile.n * PACKING_LINE;
    shared.boxes = type == GEMMD_PACKED_INT4 ? 1 : 2;
    shared.stage_size = 2 * shared.panel + shared.boxes * shared.box;
    shared.stages = launch_clamp(room / shared.stage_size, PACKED_MAX_STAGES);
    shared.groups = shared.stages * shared.stage_size;
    shared.barriers = shared.groups + groups;
    shared.size = shared.barriers + barriers;
    return shared;
}

KERNEL_ARITHMETIC uint64_t packed_tiles_in(struct packed_tile tile, uint64_t batch, uint64_t m,
                                           uint64_t n)
{
    return batch * launch_tiles(m, tile.m) * launch_tiles(n, tile.n);
}

// Each warp adds up the splits of its own columns.
KERNEL_ARITHMETIC unsigned packed_most_splits(struct packed_tile tile, uint64_t tiles)
{
    return launch_most_splits(tiles, tile.n / PACKED_WARP_COLS, tile.m * tile.n);
}

KERNEL_LAUNCHER launch_status packed_prepare(void);
// The product is not turned. A is k-major, 16-byte aligned, and in the order of the weight's
// positions. B begins at a multiple of 8 of those.
KERNEL_LAUNCHER launch_status packed_launch(const struct launch_context *context,
                                            const struct kernel_product *product,
                                            const struct kernel_weight *weight,
                                            struct packed_options options);
