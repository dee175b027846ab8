// How the `tma` kernel copies misaligned inputs to aligned ones while it multiplies. This header is
// the one definition of the order in which it does so.
//
// An input is cut into square cells, and a cell into patches of a few lines. Warps claim the
// patches in order, and each cell has a counter of those that are done. Nothing is claimed by a
// block that is not running, so no block waits for one that has yet to get an SM.
#pragma once

#include "tma.h"

enum {
    TMA_CELL = 256,       // elements along each side: a line of it is a chunk for each lane
    TMA_PATCH_LINES = 16, // the most that a warp holds without spilling
    TMA_PATCH_GAP = 8,    // from one to the next: lines that lie so far apart are misaligned alike
    TMA_CELL_PATCHES = TMA_CELL / TMA_PATCH_LINES,
    TMA_MAX_FED_PITCH = 1 << 23, // offsets within a patch have 32 bits
    TMA_MAX_CELLS = LAUNCH_COUNTERS - 1,
};

// Counts of cells. A strip is the cells of TMA_CELL rows of an input, along all of k.
struct tma_feed {
    unsigned a_strips, b_strips; // 0 for an input that is not copied
    unsigned depth;              // of a strip
    unsigned lead;               // strips of A that the first band of tiles needs
    unsigned group;              // strips that the first tiles of all the blocks need
};

struct tma_cell {
    unsigned strip; // those of B are numbered after those of A
    unsigned depth;
};

KERNEL_ARITHMETIC bool tma_feeds_tile(unsigned tile)
{
    return tma_tile_at(tile).n >= 192;
}

KERNEL_ARITHMETIC uint64_t tma_cells_in(uint64_t rows, uint64_t cols)
{
    return launch_tiles(rows, TMA_CELL) * launch_tiles(cols, TMA_CELL);
}

KERNEL_ARITHMETIC unsigned tma_least(unsigned one, uint64_t other)
{
    return one < other ? one : (unsigned)other;
}

// A wave of whole columns of a band needs the fewest strips. So a few SMs stay idle, if that makes
// no more waves.
KERNEL_ARITHMETIC unsigned tma_feed_clusters(struct tma_schedule schedule,
                                             struct tma_options options, unsigned most)
{
    unsigned fewer = most - most % tma_least(TMA_BAND / options.cluster, schedule.down);
    return fewer > 0 && launch_tiles(schedule.units, fewer) == launch_tiles(schedule.units, most)
               ? fewer
               : most;
}

KERNEL_ARITHMETIC struct tma_feed tma_feed_of(const struct kernel_product *product,
                                              struct tma_options options, bool feeds_a,
                                              bool feeds_b, unsigned blocks)
{
    struct tma_tile tile = tma_tile_at(options.tile);
    unsigned band = tma_least(TMA_BAND, tma_schedule_of(product, options).down * options.cluster);
    unsigned a_strips = feeds_a ? (unsigned)launch_tiles(product->m, TMA_CELL) : 0;
    unsigned b_strips = feeds_b ? (unsigned)launch_tiles(product->n, TMA_CELL) : 0;
    unsigned lead = tma_least(a_strips, launch_tiles(band * tile.m, TMA_CELL));
    struct tma_feed feed = {
        a_strips, b_strips, (unsigned)launch_tiles(product->k, TMA_CELL), lead,
        lead + tma_least(b_strips, launch_tiles(launch_tiles(blocks, band) * tile.n, TMA_CELL))};
    return feed;
}

KERNEL_ARITHMETIC uint64_t tma_feed_cells(struct tma_feed feed)
{
    return (uint64_t)(feed.a_strips + feed.b_strips) * feed.depth;
}

// Strips come as the tiles need them: the first band's of A, all of B, the rest of A. Those of a
// group go along k together, as the tiles that wait for them do.
KERNEL_ARITHMETIC struct tma_cell tma_cell_at(struct tma_feed feed, unsigned index)
{
    unsigned first = index / (feed.group * feed.depth) * feed.group;
    unsigned count = tma_least(feed.group, feed.a_strips + feed.b_strips - first);
    unsigned within = index - first * feed.depth;
    unsigned turn = first + within % count;
    unsigned strip = turn < feed.lead                   ? turn
                     : turn < feed.lead + feed.b_strips ? turn - feed.lead + feed.a_strips
                                                        : turn - feed.b_strips;
    struct tma_cell cell = {strip, within / count};
    return cell;
}
