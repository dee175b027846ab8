// The `padded` kernel: f16 and bf16 on tensor cores, for any offset, pitch, extent and layout. This
// header is the one definition of its tiles and of its shared memory.
#pragma once

#include "kernels/kernel_product.h"

enum {
    PADDED_TILES = 9,
    PADDED_STAND_IN = 6, // is used only where shared memory is too short for a tile before it
    PADDED_PADDING = 16, // bytes; docs/kernels.md has the measurements
};

struct padded_tile {
    unsigned m, n, k;
    unsigned warps_m, warps_n, warps_k;
    unsigned stages;
    unsigned padding; // bytes after each line in shared memory
};

KERNEL_ARITHMETIC struct padded_tile padded_tile_at(unsigned index)
{
    const struct padded_tile tiles[PADDED_TILES] = {
        {16, 64, 128, 1, 2, 4, 4, PADDED_PADDING},  // skinny, with a k-major B
        {16, 128, 64, 1, 2, 2, 3, PADDED_PADDING},  // skinny, with the other
        {32, 64, 128, 1, 2, 4, 4, PADDED_PADDING},  // small
        {64, 64, 128, 2, 2, 2, 3, PADDED_PADDING},  // two to an SM
        {64, 128, 128, 1, 4, 2, 3, PADDED_PADDING}, // the least shared-memory traffic
        {16, 128, 128, 1, 2, 4, 4, PADDED_PADDING}, // skinny and wide, with a k-major B
        {32, 64, 128, 1, 2, 4, 3, PADDED_PADDING},  // fits 99 KiB
        {64, 128, 64, 1, 4, 2, 3, PADDED_PADDING},  // so does this, or two to an SM
        {128, 128, 64, 2, 4, 1, 5, PADDED_PADDING}, // realigns B once for up to 128 rows
    };
    return tiles[index];
}

KERNEL_ARITHMETIC unsigned padded_threads(struct padded_tile tile)
{
    return 32 * tile.warps_m * tile.warps_n * tile.warps_k;
}

// One operand's part of a stage, with its lines running as they do in global memory. A misaligned
// line overlaps one aligned chunk more than it is long: its spill.
struct padded_panel {
    unsigned lines, chunks;
    unsigned pitch, spill_start, spill_pitch, size; // bytes
};

KERNEL_ARITHMETIC struct padded_panel padded_panel_of(struct padded_tile tile, unsigned extent,
                                                      bool k_major)
{
    unsigned lines = k_major ? extent : tile.k;
    unsigned length = 2 * (k_major ? tile.k : extent);
    unsigned pitch = length + tile.padding;
    struct padded_panel panel = {lines, length / LAUNCH_CHUNK, pitch, length, pitch, lines * pitch};
    if (tile.padding == 0) {
        panel.spill_start = panel.size;
        panel.spill_pitch = LAUNCH_CHUNK;
        panel.size += lines * LAUNCH_CHUNK;
    }
    return panel;
}

// Chunk number `panel.chunks` is the spill.
KERNEL_ARITHMETIC unsigned padded_chunk_offset(struct padded_panel panel, unsigned line,
                                               unsigned chunk)
{
    return chunk < panel.chunks ? line * panel.pitch + chunk * LAUNCH_CHUNK
                                : panel.spill_start + line * panel.spill_pitch;
}

// How much of an aligned chunk comes before the end of a line that starts `shift` bytes into chunk
// 0.
KERNEL_ARITHMETIC unsigned padded_chunk_bytes(unsigned shift, unsigned length, unsigned chunk)
{
    int left = (int)(shift + length) - (int)(chunk * LAUNCH_CHUNK);
    return left < 0 ? 0 : left > LAUNCH_CHUNK ? (unsigned)LAUNCH_CHUNK : (unsigned)left;
}

// After the loop over k the stages' memory holds the sums: one layer of m rows for each `warps_k`.
KERNEL_ARITHMETIC unsigned padded_sum_index(struct padded_tile tile, unsigned layer, unsigned row,
                                            unsigned col)
{
    return (layer * tile.m + row) * (tile.n + 8) + col;
}

KERNEL_ARITHMETIC unsigned padded_shared_size(struct padded_tile tile, bool a_k_major,
                                              bool b_k_major)
{
    unsigned stages = tile.stages * (padded_panel_of(tile, tile.m, a_k_major).size +
                                     padded_panel_of(tile, tile.n, b_k_major).size);
    unsigned sums = padded_sum_index(tile, tile.warps_k, 0, 0) * 4;
    return stages > sums ? stages : sums;
}

KERNEL_ARITHMETIC unsigned padded_most_splits(struct padded_tile tile, uint64_t tiles)
{
    return launch_most_splits(tiles, 1, tile.m * tile.n);
}

struct padded_options {
    unsigned tile;
    unsigned splits; // blocks that share the k of one tile
};

// Tiles that need more shared memory than the device has are left out, and must not be launched.
KERNEL_LAUNCHER launch_status padded_prepare(unsigned shared_memory);
// The tiles suit m ≤ n.
KERNEL_LAUNCHER launch_status padded_launch(const struct launch_context *context,
                                            const struct kernel_product *product,
                                            struct padded_options options);
