// The `tma` kernel: f16 and bf16 on Hopper, persistent and warp-specialised. This header is the one
// definition of its tiles, its shared memory, its TMA boxes and its order of work.
#pragma once

#include "kernels/kernel_product.h"
#include "select/select.h"

enum {
    TMA_TILES = 7,
    TMA_STEP = 64,              // along k
    TMA_LINE = 2 * TMA_STEP,    // bytes in a line of a panel, which is the swizzle's span
    TMA_PANEL_ALIGNMENT = 1024, // of a swizzled panel
    TMA_WARP_ROWS = 16,
    TMA_MAX_BOX = 256,
    TMA_MAX_PHASES = 16,
    TMA_MAX_SHARED = 227 << 10,
    TMA_BAND = 16,     // tiles, one below the other, that are worked on together
    TMA_WIDE_TILE = 0, // these two can select
    TMA_LOW_TILE = 3,
    TMA_SMALLEST_TILE = 4,
    TMA_MOST_SELECTED = 32,
    TMA_MOST_SELECTING_ROWS = TMA_BAND * 128,
    TMA_SLICED_TILE = 2,     // the one that leaves registers for three sets of sums
    TMA_ALL_STEPS = 1 << 16, // a share of the steps is out of so many
};

// What kernels/split/ multiplies by. For bf16 it is every value, which lifts the last bit of the
// least subnormal f32 into that type's range. For f16 it is the second slice, for the same reason.
#define TMA_BF16_SLICE_SCALE 0x1p16F
#define TMA_F16_SLICE_SCALE 0x1p11F

struct tma_tile {
    unsigned m, n;
    unsigned stages;
};

KERNEL_ARITHMETIC struct tma_tile tma_tile_at(unsigned index)
{
    const struct tma_tile tiles[TMA_TILES] = {
        {128, 256, 3}, {128, 192, 4}, {128, 128, 6}, {64, 128, 8},
        {64, 64, 8},   {192, 192, 3}, {128, 64, 8},
    };
    return tiles[index];
}

struct tma_options {
    unsigned tile;
    unsigned cluster; // 1 or 2 blocks, one below the other, that load B together
    // With more than one phase, A may have any alignment, if it is k-major and B is not. Rows that
    // lie `phases` apart are misaligned alike, so each phase gets a tensor map of its own, which
    // starts a few elements early; B starts as many lines early, where TMA supplies zeros.
    unsigned phases;
    unsigned splits; // blocks that share the k of one tile; more than one need a single phase
};

// A block that sums a part of k needs registers for its own sums and another's.
KERNEL_ARITHMETIC bool tma_splits_tile(unsigned tile)
{
    return tma_tile_at(tile).n <= 128;
}

// Each consumer warp adds up the splits of its own rows.
KERNEL_ARITHMETIC unsigned tma_most_splits(struct tma_tile tile, uint64_t tiles)
{
    return launch_most_splits(tiles, tile.m / TMA_WARP_ROWS, tile.m * tile.n);
}

KERNEL_ARITHMETIC struct tma_options tma_selecting_options(uint64_t m)
{
    unsigned tile = m > tma_tile_at(TMA_LOW_TILE).m ? TMA_WIDE_TILE : TMA_LOW_TILE;
    struct tma_options options = {tile, m > tma_tile_at(TMA_WIDE_TILE).m ? 2U : 1U, 1, 1};
    return options;
}

// Offsets in shared memory. The barriers come last, so that they cannot push a panel off.
struct tma_shared {
    unsigned b_panel; // within a stage, which begins with A's
    unsigned stage_size;
    unsigned staging, staging_pitch; // a tile of D on its way out, or half of one in f32
    unsigned notes;                  // a chunk for each stage: the tile that begins there
    unsigned full, empty;            // a barrier of 8 bytes for each stage
    unsigned staged, drained;        // and one each for the staging
    unsigned size;
    unsigned lines, selecting_size; // a selecting kernel adds a row of sums for each consumer warp
};

KERNEL_ARITHMETIC struct tma_shared tma_shared_of(struct tma_tile tile)
{
    struct tma_shared shared = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
    shared.b_panel = tile.m * TMA_LINE;
    shared.stage_size = shared.b_panel + tile.n * TMA_LINE;
    shared.staging = tile.stages * shared.stage_size;
    shared.staging_pitch = 2 * tile.n + LAUNCH_CHUNK; // the extra chunk avoids bank conflicts
    shared.notes = shared.staging + tile.m * shared.staging_pitch;
    shared.full = shared.notes + LAUNCH_CHUNK * tile.stages;
    shared.empty = shared.full + 8 * tile.stages;
    shared.staged = shared.empty + 8 * tile.stages;
    shared.drained = shared.staged + 8;
    shared.size = shared.drained + 8;
    shared.lines = (unsigned)launch_tiles(shared.size, LAUNCH_CHUNK) * LAUNCH_CHUNK;
    shared.selecting_size = shared.lines + tile.m / TMA_WARP_ROWS * tile.n * 4;
    return shared;
}

// How a panel of `extent` rows by one step arrives. A box is always one swizzled line wide: a
// k-major panel is one box, and any other is a box for each TMA_STEP of its rows. The blocks that
// share a panel each load an equal part of every box's lines, for all of them.
struct tma_box {
    unsigned width, lines;
    unsigned copies, copy_pitch; // bytes from one box's place to the next
    unsigned expected_bytes;     // from all the sharers together
};

KERNEL_ARITHMETIC struct tma_box tma_box_of(unsigned extent, bool k_major, unsigned sharers)
{
    unsigned lines = k_major ? extent : (unsigned)TMA_STEP;
    unsigned copies = k_major ? 1 : extent / TMA_STEP;
    struct tma_box box = {TMA_STEP, lines / sharers, copies, lines * TMA_LINE,
                          copies * lines * TMA_LINE};
    return box;
}

// Rows of A's panel that are loaded. TMA takes as long to fill a line with zeros as to load it, and
// the sums of rows past m are never stored, so a skinny product leaves them out where its layout
// allows.
KERNEL_ARITHMETIC unsigned tma_a_rows(const struct kernel_product *product, struct tma_tile tile)
{
    return product->a.k_major && product->m < tile.m ? (unsigned)product->m : tile.m;
}

// Elements by which the tensor map of a phase starts before the phase's first row.
KERNEL_ARITHMETIC unsigned tma_phase_shift(const struct kernel_input *a, unsigned phases,
                                           unsigned phase)
{
    return (unsigned)(a->address / 2 + phase * a->pitch) & (phases - 1);
}

// The work, in units of one cluster's tiles.
struct tma_schedule {
    unsigned down, across;
    unsigned units; // in the whole batch
    unsigned steps; // of one split; those of the last may lie past k, where TMA supplies zeros
};

struct tma_unit {
    unsigned batch, phase;
    unsigned down, across; // `down` counts within the phase
};

KERNEL_ARITHMETIC struct tma_schedule tma_schedule_of(const struct kernel_product *product,
                                                      struct tma_options options)
{
    struct tma_tile tile = tma_tile_at(options.tile);
    unsigned rows = options.phases * options.cluster * tile.m;
    unsigned down = (unsigned)launch_tiles(product->m, rows) * options.phases;
    unsigned across = (unsigned)launch_tiles(product->n, tile.n);
    struct tma_schedule schedule = {
        down, across, (unsigned)product->batch * down * across,
        (unsigned)launch_tiles(product->k + options.phases - 1, options.splits * TMA_STEP)};
    return schedule;
}

// Units run down a band of tiles before they move across, so that those in flight together
// cover a square of D and find each other's operands in the L2.
KERNEL_ARITHMETIC struct tma_unit tma_unit_at(struct tma_schedule schedule,
                                              struct tma_options options, unsigned index)
{
    unsigned band = TMA_BAND / options.cluster;
    unsigned per_matrix = schedule.down * schedule.across;
    unsigned within = index % per_matrix;
    unsigned top = within / (band * schedule.across) * band;
    unsigned height = schedule.down - top < band ? schedule.down - top : band;
    unsigned place = within - top * schedule.across;
    unsigned down = top + place % height;
    struct tma_unit unit = {index / per_matrix, down % options.phases, down / options.phases,
                            place / height};
    return unit;
}

// A single row of units reads each byte of B from the memory, which a last wave of a few blocks
// could not keep busy. So it gets the fewest clusters that need no more waves.
KERNEL_ARITHMETIC unsigned tma_even_clusters(struct tma_schedule schedule, unsigned most)
{
    if (schedule.units != schedule.across)
        return most;
    return (unsigned)launch_tiles(schedule.units, (unsigned)launch_tiles(schedule.units, most));
}

// The share of each tile's steps that makes up B's launch_cached_bytes.
KERNEL_ARITHMETIC unsigned tma_cached_share(const struct kernel_product *product,
                                            struct tma_options options, uint64_t cache_size)
{
    struct tma_schedule schedule = tma_schedule_of(product, options);
    bool is_read_once = schedule.units == schedule.across && options.cluster == 1;
    uint64_t size = 2 * product->n * product->k;
    uint64_t cached_size = launch_cached_bytes(size, cache_size);
    if (!is_read_once || cached_size == size)
        return TMA_ALL_STEPS;
    uint64_t cached = schedule.steps * cached_size / size;
    return (unsigned)(cached * TMA_ALL_STEPS / schedule.steps);
}

// They are spread evenly, so that the L2 and the memory deliver at the same time.
KERNEL_ARITHMETIC bool tma_caches_step(unsigned share, unsigned step)
{
    return step * share % TMA_ALL_STEPS < share;
}

// A selecting cluster must keep to its rows. With one band, it does if there are as many clusters
// for each tile down.
KERNEL_ARITHMETIC unsigned tma_selecting_clusters(struct tma_schedule schedule, unsigned most)
{
    unsigned each = most > schedule.down ? most / schedule.down : 1;
    return schedule.down * (each < schedule.across ? each : schedule.across);
}

// A run of bytes, cut where it first and last crosses a 16-byte boundary.
struct tma_run {
    unsigned head, body, tail;
};

KERNEL_ARITHMETIC struct tma_run tma_run_of(uint64_t address, unsigned bytes)
{
    unsigned to_boundary = (unsigned)(-address % LAUNCH_CHUNK);
    unsigned head = to_boundary < bytes ? to_boundary : bytes;
    unsigned tail = (bytes - head) % LAUNCH_CHUNK;
    struct tma_run run = {head, bytes - head - tail, tail};
    return run;
}

KERNEL_LAUNCHER launch_status tma_prepare(void);
// D is row-major, with any alignment. B, and A unless it has phases, are 16-byte aligned. A product
// with a guard is one of slices, from kernels/split/, and is computed only if the guard holds.
// `sources`, unless NULL, are what the kernel must first copy to A and B: see tma_feed.h.
KERNEL_LAUNCHER launch_status tma_launch(const struct launch_context *context,
                                         const struct kernel_product *product,
                                         struct tma_options options,
                                         const struct kernel_input sources[2]);
// Ranks the sums of one matrix, of at most TMA_MOST_SELECTING_ROWS, and has no use for its D.
KERNEL_LAUNCHER launch_status tma_launch_selecting(const struct launch_context *context,
                                                   const struct kernel_product *product,
                                                   const struct select_target *target);
