// The kernels' index arithmetic, on the host.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "padded/padded.h"
#include "plain/thin.h"
#include "tma/tma.h"
#include "tma/tma_feed.h"

TestSuite(kernel_layout, .timeout = 30);

static bool chunks_are_apart(struct padded_panel panel)
{
    bool *is_taken = calloc(panel.size / LAUNCH_CHUNK, sizeof *is_taken);
    bool are_apart = true;
    for (unsigned i = 0; i < panel.lines * (panel.chunks + 1) && are_apart; i++) {
        unsigned offset = padded_chunk_offset(panel, i % panel.lines, i / panel.lines);
        are_apart =
            offset % LAUNCH_CHUNK == 0 && offset < panel.size && !is_taken[offset / LAUNCH_CHUNK];
        if (are_apart)
            is_taken[offset / LAUNCH_CHUNK] = true;
    }
    free(is_taken);
    return are_apart;
}

// Of the eight 16-byte groups of banks, those that the eight lines of one ldmatrix fall in.
static int bank_groups(struct padded_panel panel)
{
    unsigned groups = 0;
    for (unsigned line = 0; line < 8; line++)
        groups |= 1U << padded_chunk_offset(panel, line, 0) / LAUNCH_CHUNK % 8;
    return __builtin_popcount(groups);
}

Test(kernel_layout, padded_chunks_and_spills_do_not_overlap)
{
    for (unsigned i = 0; i < 8 * PADDED_TILES; i++) {
        struct padded_tile tile = padded_tile_at(i / 8);
        tile.padding = i & 4 ? 0 : tile.padding;
        cr_expect(chunks_are_apart(padded_panel_of(tile, i & 2 ? tile.m : tile.n, i & 1)),
                  "case %u", i);
    }
}

Test(kernel_layout, the_padding_keeps_ldmatrix_free_of_bank_conflicts)
{
    for (unsigned i = 0; i < 4 * PADDED_TILES; i++) {
        struct padded_tile tile = padded_tile_at(i / 4);
        unsigned extent = i & 2 ? tile.m : tile.n;
        cr_expect_eq(bank_groups(padded_panel_of(tile, extent, i & 1)), 8, "case %u", i);
        tile.padding = 0;
        cr_expect_lt(bank_groups(padded_panel_of(tile, extent, i & 1)), 8, "case %u", i);
    }
}

Test(kernel_layout, a_padded_line_is_copied_to_its_last_byte_and_no_further)
{
    for (unsigned shift = 0; shift < LAUNCH_CHUNK; shift += 2) {
        for (unsigned length = 2; length <= 128; length += 2) {
            unsigned copied = 0;
            for (unsigned chunk = 0; chunk <= 128 / LAUNCH_CHUNK; chunk++)
                copied += padded_chunk_bytes(shift, length, chunk);
            cr_assert_eq(copied, shift + length);
        }
    }
}

Test(kernel_layout, tma_boxes_fill_their_panel_exactly)
{
    for (unsigned i = 0; i < 8 * TMA_TILES; i++) {
        struct tma_tile tile = tma_tile_at(i / 8);
        unsigned extent = i & 4 ? tile.m : tile.n;
        unsigned sharers = i & 2 ? 2 : 1;
        struct tma_box box = tma_box_of(extent, i & 1, sharers);
        cr_expect_leq(box.lines, TMA_MAX_BOX);
        cr_expect_eq(2 * box.width, TMA_LINE);
        cr_expect_eq(box.lines * TMA_LINE % TMA_PANEL_ALIGNMENT, 0);
        cr_expect_eq(sharers * box.copies * box.lines * box.width, extent * TMA_STEP);
        cr_expect_eq(box.expected_bytes, 2 * extent * TMA_STEP);
        cr_expect_eq(box.copies * box.copy_pitch, box.expected_bytes);
    }
}

static bool covers_once(const struct kernel_product *product, struct tma_options options)
{
    struct tma_tile tile = tma_tile_at(options.tile);
    struct tma_schedule schedule = tma_schedule_of(product, options);
    size_t places = product->batch * product->m * launch_tiles(product->n, tile.n);
    unsigned char *visits = calloc(places, 1);
    for (unsigned i = 0; i < schedule.units; i++) {
        struct tma_unit unit = tma_unit_at(schedule, options, i);
        unsigned lines = options.cluster * tile.m;
        for (unsigned line = unit.down * lines; line < (unit.down + 1) * lines; line++) {
            unsigned row = line * options.phases + unit.phase;
            if (row < product->m)
                visits[(unit.batch * product->m + row) * schedule.across + unit.across]++;
        }
    }
    size_t place = 0;
    while (place < places && visits[place] == 1)
        place++;
    free(visits);
    return place == places;
}

Test(kernel_layout, the_tma_schedule_covers_each_row_of_each_tile_once)
{
    const uint64_t heights[] = {17, 128, 129, 2049, 5000};
    for (unsigned i = 0; i < 4 * TMA_TILES; i++) {
        struct tma_options options = {i / 4, i & 1 ? 2 : 1, i & 2 ? TMA_MAX_PHASES : 1, 1};
        for (size_t j = 0; j < sizeof heights / sizeof *heights; j++) {
            struct kernel_product product = {.batch = 2, .m = heights[j], .n = 777, .k = 1};
            cr_expect(covers_once(&product, options), "case %u, height %zu", i, j);
        }
    }
}

Test(kernel_layout, only_a_single_row_of_tiles_gives_up_blocks_to_fill_its_last_wave)
{
    const struct {
        uint64_t batch, m, n;
        unsigned clusters;
    } cases[] = {
        {1, 16, 18432, 96}, {1, 64, 8449, 67},   {1, 1, 8448, 132},
        {1, 1, 16896, 132}, {1, 65, 18432, 132}, {2, 16, 18432, 132},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct kernel_product product = {
            .batch = cases[i].batch, .m = cases[i].m, .n = cases[i].n, .k = 4096};
        struct tma_options options = {TMA_SMALLEST_TILE, 1, 1, 1};
        cr_expect_eq(tma_even_clusters(tma_schedule_of(&product, options), 132), cases[i].clusters,
                     "case %zu", i);
    }
}

static unsigned count_cached(unsigned share, unsigned first, unsigned end)
{
    unsigned count = 0;
    for (unsigned step = first; step < end; step++)
        count += tma_caches_step(share, step);
    return count;
}

Test(kernel_layout, the_thin_kernel_spares_the_cache_only_for_a_large_b_that_is_read_once)
{
    const uint64_t cache = 50 << 20;
    const struct kernel_product thin = {.batch = 1, .m = THIN_ROWS, .n = 4096, .k = 1280};
    cr_expect_eq(thin_cached_share(&thin, sizeof(double), cache), 0.5);
    cr_expect_eq(thin_cached_share(&thin, sizeof(float), cache), 1);

    struct kernel_product other = thin;
    other.batch = 2;
    cr_expect_eq(thin_cached_share(&other, sizeof(double), cache), 1, "both have the same B");
    other.b.batch_stride = thin.n * thin.k;
    cr_expect_eq(thin_cached_share(&other, sizeof(double), cache), 0.25);
    other.m++;
    cr_expect_eq(thin_cached_share(&other, sizeof(double), cache), 1);
    other = (struct kernel_product){.batch = 1, .m = 1, .n = 1};
    cr_expect_eq(thin_cached_share(&other, sizeof(double), cache), 1, "a share of 0 is illegal");
}

Test(kernel_layout, only_a_large_b_that_is_read_once_spares_the_cache)
{
    const uint64_t cache = 50 << 20;
    const struct tma_options low = {TMA_LOW_TILE, 1, 1, 1}, halves = {TMA_LOW_TILE, 1, 1, 2};
    const struct kernel_product skinny = {.batch = 1, .m = 16, .n = 16384, .k = 4096};
    const uint64_t step_size = skinny.n * TMA_LINE;
    cr_expect_eq(count_cached(tma_cached_share(&skinny, low, cache), 0, 64) * step_size, 20 << 20);
    cr_expect_eq(count_cached(tma_cached_share(&skinny, halves, cache), 0, 32) * step_size,
                 10 << 20);

    struct kernel_product others[] = {skinny, skinny, skinny};
    others[0].m = 65;
    others[1].batch = 2;
    others[2].n = 2048;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        cr_expect_eq(count_cached(tma_cached_share(&others[i], low, cache), 0, 64), 64, "case %zu",
                     i);
    cr_expect_eq(tma_cached_share(&skinny, (struct tma_options){TMA_LOW_TILE, 2, 1, 1}, cache),
                 TMA_ALL_STEPS, "a load for two blocks takes no hint");
    cr_expect_eq(tma_cached_share(&skinny, (struct tma_options){TMA_LOW_TILE, 1, 8, 1}, cache),
                 TMA_ALL_STEPS);
}

Test(kernel_layout, the_steps_that_stay_in_the_cache_fit_it_and_are_spread_evenly)
{
    const struct tma_options low = {TMA_LOW_TILE, 1, 1, 1};
    for (unsigned steps = 1; steps < 300; steps++) {
        struct kernel_product skinny = {
            .batch = 1, .m = 1, .n = 8192, .k = (uint64_t)steps * TMA_STEP};
        uint64_t cache = 2 * skinny.n * skinny.k * 5 / 8; // two fifths of it hold a quarter of B
        unsigned share = tma_cached_share(&skinny, low, cache);
        cr_assert_eq(count_cached(share, 0, steps), steps / 4, "%u steps", steps);
        for (unsigned step = 0; steps >= 12 && step + 6 <= steps; step++)
            cr_assert_geq(count_cached(share, step, step + 6), 1, "%u of %u steps", step, steps);
    }
}

Test(kernel_layout, every_row_of_a_phase_starts_on_a_chunk_after_its_shift)
{
    for (unsigned i = 0; i < 256; i++) {
        struct kernel_input a = {.address = 4096 + 2 * (i % 16), .pitch = 1000 + i / 16};
        for (uint64_t row = 0; row < 40; row++) {
            unsigned shift = tma_phase_shift(&a, TMA_MAX_PHASES, row % TMA_MAX_PHASES);
            if ((a.address + 2 * (row * a.pitch - shift)) % LAUNCH_CHUNK != 0)
                cr_assert_fail("case %u", i);
        }
    }
}

Test(kernel_layout, a_run_is_cut_into_an_aligned_body_and_two_short_ends)
{
    for (unsigned i = 0; i < 16 * 64; i++) {
        unsigned address = i % 16, bytes = i / 16;
        struct tma_run run = tma_run_of(address, bytes);
        bool body_is_aligned =
            run.body == 0 || ((address + run.head) | run.body) % LAUNCH_CHUNK == 0;
        if (run.head + run.body + run.tail != bytes || !body_is_aligned ||
            run.head >= LAUNCH_CHUNK || run.tail >= LAUNCH_CHUNK)
            cr_assert_fail("%u bytes at %u", bytes, address);
    }
}

Test(kernel_layout, the_feed_takes_every_cell_once_and_each_strip_along_k)
{
    for (unsigned i = 0; i < 300; i++) {
        struct kernel_product product = {.batch = 1,
                                         .m = 20 + 977 * i % 6000,
                                         .n = 20 + 613 * i % 7000,
                                         .k = 256 + 37 * i % 1500};
        struct tma_options options = {i % TMA_TILES, 1 + i % 2, 1, 1};
        struct tma_feed feed = tma_feed_of(&product, options, i % 3 != 0, i % 3 != 1, 132);
        unsigned depths[64] = {0}, strips = feed.a_strips + feed.b_strips;
        for (unsigned index = 0; index < tma_feed_cells(feed); index++) {
            struct tma_cell cell = tma_cell_at(feed, index);
            if (cell.strip >= strips || cell.depth >= feed.depth ||
                cell.depth != depths[cell.strip]++)
                cr_assert_fail("product %u, cell %u", i, index);
        }
    }
}

Test(kernel_layout, a_fed_launch_gives_up_clusters_only_if_that_costs_no_wave)
{
    const struct tma_options pairs = {0, 2, 1, 1};
    const struct {
        unsigned down, across, clusters;
    } cases[] = {{16, 16, 64}, {32, 32, 64}, {6, 11, 66}, {8, 33, 66}, {5, 26, 65}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct tma_schedule schedule = {cases[i].down, cases[i].across,
                                        cases[i].down * cases[i].across, 1};
        cr_expect_eq(tma_feed_clusters(schedule, pairs, 66), cases[i].clusters, "case %zu", i);
    }
    cr_expect_eq(tma_feed_clusters((struct tma_schedule){16, 16, 256, 1}, pairs, 7), 7);
}
