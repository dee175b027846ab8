// The geometry of tilings. That their products are right is tested through the service.
#include "tiling/tiling.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "support/hopper.h"
#include "support/seeded.h"
#include "support/trial_data.h"
#include "vocabulary/dtype.h"

#define MIB (UINT64_C(1) << 20)

static struct tiling_terms terms;

static void set_up(void)
{
    terms = (struct tiling_terms){.device = &hopper, .plans = plan_cache_create(&hopper, NULL)};
}

static void tear_down(void)
{
    plan_cache_destroy(terms.plans);
}

static struct product product_of(const struct trial *trial)
{
    uint64_t size;
    return trial_data_layout(trial, &size);
}

static struct tiling cut(gemmd_dtype dtype, uint64_t m, uint64_t n, uint64_t k, bool on_host,
                         uint64_t workspace)
{
    struct trial trial = trial_make("cut", dtype, 1, m, n, k, "nn");
    struct product product = product_of(&trial);
    struct tiling tiling;
    struct error error;
    terms.workspace_size = workspace;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        terms.on_host[operand] = on_host && view_is_present(&product.operands[operand]);
    cr_assert(tiling_cut(&tiling, &product, &terms, &error), "%s", error.message);
    return tiling;
}

// How many times the whole operand would cross the bus.
static double crossings(const struct tiling *tiling, enum operand operand)
{
    const struct view *whole = &tiling->product.operands[operand];
    uint64_t *held = calloc(tiling->stages[operand].slots, sizeof *held), elements = 0;
    for (uint64_t number = 0; number < tiling->parts; number++) {
        struct tiling_part part = tiling_part(tiling, number);
        struct view source = tiling_source(tiling, &part, operand);
        uint64_t panel = tiling_panel(tiling, &part, operand);
        uint64_t *slot = &held[panel % tiling->stages[operand].slots];
        elements += *slot == panel + 1 ? 0 : source.rows * source.cols;
        *slot = panel + 1;
    }
    free(held);
    return (double)elements / (double)(whole->rows * whole->cols);
}

static bool stays_in_its_slot(const struct tiling *tiling, const struct tiling_stage *stage,
                              const struct view *view)
{
    return view->start >= stage->offset && stage->offset >= tiling->scratch_size &&
           (view->start - stage->offset) % stage->slot_size == 0 && view->start % 256 == 0 &&
           view_span(view) <= stage->slot_size &&
           view->start + stage->slot_size <= tiling->workspace_size;
}

static bool is_sound(const struct tiling *tiling, const struct tiling_part *part)
{
    struct tiling_product tiled;
    struct plan plan;
    struct error error;
    tiling_product(tiling, part, &tiled);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        const struct tiling_stage *stage =
            tiling_stages(tiling, part, operand) ? &tiling->stages[operand] : &tiling->sums;
        if (tiled.in_workspace[operand] &&
            !stays_in_its_slot(tiling, stage, &tiled.product.operands[operand]))
            return false;
    }
    cr_expect(tiling_plan(tiling, &tiled, &terms, &plan, &error), "%s", error.message);
    return plan.scratch_size <= tiling->scratch_size;
}

// Every place on the grid of parts comes once, and the parts add up to the whole.
static bool covers_the_product(const struct tiling *tiling)
{
    const struct view *d = &tiling->product.d;
    bool *seen = calloc(tiling->parts, sizeof *seen), sound = true;
    uint64_t volume = 0;
    for (uint64_t number = 0; number < tiling->parts && sound; number++) {
        struct tiling_part part = tiling_part(tiling, number);
        uint64_t place = 0, size = 1;
        for (unsigned dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
            sound &= part.index[dimension] < tiling->count[dimension];
            place = place * tiling->count[dimension] + part.index[dimension];
            size *= part.box.size[dimension];
        }
        sound = sound && !seen[place] && is_sound(tiling, &part);
        seen[sound ? place : 0] = true;
        volume += size;
    }
    free(seen);
    return sound && volume == d->batch * d->rows * d->cols * tiling->product.a.cols;
}

// From any tile on, each tile has its ranges of k in order and a slot of sums to itself meanwhile,
// and the tiles end in the order of their numbers.
static bool keeps_its_order(struct tiling tiling, uint64_t first_tile)
{
    uint64_t slots = tiling.count[DIMENSION_K] > 1 ? tiling.sums.slots : 1, ended = first_tile;
    uint64_t *holder = calloc(slots, sizeof *holder), *reached = calloc(slots, sizeof *reached);
    bool sound = true;
    for (uint64_t number = tiling_resume(&tiling, first_tile); number < tiling.parts; number++) {
        struct tiling_part part = tiling_part(&tiling, number);
        uint64_t slot = part.tile % slots;
        sound &= tiling_tiles_after(&tiling, number) == ended && part.tile >= ended &&
                 tiling_number(&tiling, part.tile, part.index[DIMENSION_K]) == number &&
                 part.box.start[DIMENSION_K] == reached[slot] &&
                 (part.first || holder[slot] == part.tile);
        holder[slot] = part.tile;
        reached[slot] += part.box.size[DIMENSION_K];
        if (part.last) {
            sound &= part.tile == ended++ && reached[slot] == tiling.product.a.cols;
            reached[slot] = 0;
        }
    }
    free(holder);
    free(reached);
    return sound && ended == tiling_tiles(&tiling) &&
           tiling_tiles_after(&tiling, tiling.parts) == ended;
}

TestSuite(tiling, .init = set_up, .fini = tear_down, .timeout = 120);

Test(tiling, random_products_are_covered_once_within_any_workspace)
{
    static const uint64_t workspaces[] = {MIB / 4, 2 * MIB, 32 * MIB, 4096 * MIB};
    uint64_t random = 11, cut_along_k = 0;
    for (int i = 0; i < 3000; i++) {
        struct trial trial = trial_random(&random, 3000);
        struct product product = product_of(&trial);
        struct tiling tiling;
        struct error error;
        terms.workspace_size = SEEDED_PICK(&random, workspaces);
        // It is rightly refused if two slots of 16 lines each, with all of k, do not fit.
        if (product.options.reproducible && product.a.cols > 1800 && terms.workspace_size < MIB)
            terms.workspace_size = MIB;
        for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
            terms.on_host[operand] =
                view_is_present(&product.operands[operand]) && !seeded_one_in(&random, 3);
        if (view_is_empty(&product.d))
            continue;
        cr_assert(tiling_cut(&tiling, &product, &terms, &error), "trial %d: %s", i, error.message);
        cr_assert_leq(tiling.workspace_size, terms.workspace_size);
        if (!covers_the_product(&tiling)) {
            trial_print(&trial, stderr);
            cr_assert_fail("trial %d, in parts of %jux%jux%jux%ju", i, tiling.size[0],
                           tiling.size[1], tiling.size[2], tiling.size[3]);
        }
        cr_assert(keeps_its_order(tiling, 0), "trial %d", i);
        cr_assert(!product.options.reproducible || tiling.count[DIMENSION_K] == 1);
        cut_along_k += tiling.count[DIMENSION_K] > 1;
    }
    cr_assert_gt(cut_along_k, 10);
}

Test(tiling, passes_cover_a_product_and_keep_their_order_from_any_tile)
{
    static const gemmd_dtype dtypes[] = {GEMMD_F64, GEMMD_F32, GEMMD_BF16, GEMMD_I8, GEMMD_C64};
    static const char *const layouts[] = {"nn", "nt", "tn", "tt"};
    uint64_t random = 3, whole = 0, banded = 0;
    for (int i = 0; i < 300; i++) {
        gemmd_dtype dtype = SEEDED_PICK(&random, dtypes);
        uint64_t batch = 1 + seeded_below(&random, 3), k = 1024 + seeded_below(&random, 90000);
        uint64_t m = 1 + seeded_below(&random, 20000), n = 1 + seeded_below(&random, 20000);
        struct trial trial =
            trial_make("deep", dtype, batch, m, n, k, SEEDED_PICK(&random, layouts));
        struct product product = product_of(&trial);
        struct tiling tiling;
        struct error error;
        terms.workspace_size = 256 * MIB << seeded_below(&random, 7);
        for (enum operand operand = OPERAND_A; operand <= OPERAND_D; operand++)
            terms.on_host[operand] = operand != OPERAND_C && !seeded_one_in(&random, 5);
        cr_assert(tiling_cut(&tiling, &product, &terms, &error), "trial %d: %s", i, error.message);
        if (!tiling.in_passes)
            continue;
        *(tiling.band == 0 ? &whole : &banded) += 1;
        cr_assert_leq(tiling.workspace_size, terms.workspace_size);
        cr_assert(covers_the_product(&tiling) && keeps_its_order(tiling, 0), "trial %d", i);
        cr_assert(keeps_its_order(tiling, seeded_below(&random, tiling_tiles(&tiling))),
                  "trial %d, resumed", i);
    }
    cr_assert(whole > 20 && banded > 20, "%ju and %ju", whole, banded);
}

// B needs a repack, which is largest for a full pass: neither the first two nor the last.
Test(tiling, the_scratch_fits_the_best_plan_of_every_pass)
{
    struct trial trial = trial_make("deep", GEMMD_F16, 1, 7018, 4586, 239936, "nn");
    struct product product = product_of(&trial);
    struct tiling tiling;
    struct error error;
    terms.workspace_size = 1613 * MIB;
    terms.on_host[OPERAND_A] = terms.on_host[OPERAND_D] = true;
    cr_assert(tiling_cut(&tiling, &product, &terms, &error) && tiling.in_passes);
    for (uint64_t number = 0; number < tiling.parts; number++) {
        struct tiling_part part = tiling_part(&tiling, number);
        struct tiling_product tiled;
        struct plan best;
        tiling_product(&tiling, &part, &tiled);
        cr_assert(plan_choose(&tiled.product, &hopper, &best, &error), "%s", error.message);
        cr_assert_leq(best.scratch_size, tiling.scratch_size, "part %ju", number);
    }
}

Test(tiling, a_job_that_the_device_binds_starts_on_short_panels)
{
    struct tiling large = cut(GEMMD_F64, 15000, 17000, 16000, true, 32768 * MIB);
    cr_assert(large.in_passes);
    cr_assert_leq(tiling_part(&large, 0).box.size[DIMENSION_K], 16000 / 6);
    cr_assert_geq(tiling_part(&large, large.parts - 1).box.size[DIMENSION_K], 16000 / 4);
    // Where the bus binds, passes would only put off the downloads.
    cr_assert_not(cut(GEMMD_F64, 8000, 8000, 8000, true, 32768 * MIB).in_passes);
    cr_assert_not(cut(GEMMD_BF16, 30000, 30000, 30000, true, 32768 * MIB).in_passes);
}

Test(tiling, a_tile_of_d_that_is_downloaded_keeps_long_lines)
{
    cr_assert_eq(cut(GEMMD_F64, 8000, 8000, 8000, true, 8192 * MIB).size[DIMENSION_N], 4096);
    cr_assert_eq(cut(GEMMD_F64, 8000, 8000, 8000, false, 8192 * MIB).size[DIMENSION_N], 2048);
}

Test(tiling, a_short_product_is_one_part_and_a_long_one_is_sliced)
{
    cr_assert_eq(cut(GEMMD_BF16, 4096, 4096, 4096, false, 4096 * MIB).parts, 1);
    cr_assert_eq(cut(GEMMD_BF16, 16, 4096, 4096, true, 4096 * MIB).parts, 1);
    struct tiling sliced = cut(GEMMD_BF16, 16384, 16384, 16384, false, 4096 * MIB);
    cr_assert(sliced.parts >= 8 && sliced.parts <= 32 && sliced.count[DIMENSION_K] == 1);
    cr_assert_leq(sliced.plan.microseconds, 1.1 * tiling_slice_microseconds(&hopper));
}

static uint64_t waves_of(const uint64_t *size)
{
    uint64_t blocks = divide_up(size[DIMENSION_M], 256) * divide_up(size[DIMENSION_N], 256) * 2;
    return divide_up(size[DIMENSION_BATCH] * blocks, hopper.processors);
}

Test(tiling, a_product_on_the_device_is_cut_at_whole_waves)
{
    uint64_t random = 7;
    for (int i = 0; i < 200; i++) {
        uint64_t m = 5000 + seeded_below(&random, 20000), n = 5000 + seeded_below(&random, 20000);
        uint64_t k = 1000 + seeded_below(&random, 12000), waves = 0;
        terms.is_alone = i % 2;
        struct tiling tiling = cut(GEMMD_BF16, m, n, k, false, 8192 * MIB);
        for (uint64_t number = 0; number < tiling.parts; number++) {
            struct tiling_part part = tiling_part(&tiling, number);
            waves += waves_of(part.box.size);
        }
        uint64_t whole = waves_of((uint64_t[]){1, m, n});
        cr_expect_leq(waves, whole + whole / 20 + 1, "%jux%jux%ju: %ju waves for %ju", m, n, k,
                      waves, whole);
        cr_expect_leq(tiling.plan.microseconds, terms.is_alone ? 5000 : 1300, "%jux%jux%ju", m, n,
                      k);
        cr_assert(covers_the_product(&tiling));
    }
}

Test(tiling, a_job_that_is_alone_has_longer_parts)
{
    cr_assert_gt(cut(GEMMD_BF16, 8192, 8192, 8192, false, 4096 * MIB).parts, 1);
    terms.is_alone = true;
    cr_assert_eq(cut(GEMMD_BF16, 8192, 8192, 8192, false, 4096 * MIB).parts, 1);
    cr_assert_eq(cut(GEMMD_BF16, 8191, 8191, 8191, false, 4096 * MIB).parts, 1);
    cr_assert_eq(cut(GEMMD_BF16, 8192, 20480, 8192, false, 4096 * MIB).parts, 1);
}

Test(tiling, a_misaligned_input_on_the_device_is_repacked_once_where_there_is_room)
{
    struct tiling roomy = cut(GEMMD_I8, 32767, 32767, 16383, false, 4096 * MIB);
    for (enum operand operand = OPERAND_A; operand <= OPERAND_B; operand++)
        cr_assert(roomy.stages[operand].is_repack && crossings(&roomy, operand) == 1);
    cr_assert_eq(roomy.stages[OPERAND_B].layout, VIEW_COLUMN_MAJOR); // as the library wants it
    cr_assert(covers_the_product(&roomy));
    struct tiling tight = cut(GEMMD_I8, 32767, 32767, 16383, false, 400 * MIB);
    cr_assert(tight.workspace_size <= 400 * MIB && covers_the_product(&tight));
    cr_assert_eq(cut(GEMMD_BF16, 16384, 16384, 16384, false, 4096 * MIB).workspace_size, 0);
}

// Its values lie nowhere, and so cannot be copied. The back ends' tests rely on the multiple.
Test(tiling, a_packed_weight_is_never_staged_and_its_k_is_cut_at_multiples_of_64)
{
    static const uint64_t shapes[][3] = {
        {16383, 32767, 8191}, {8191, 8191, 70001}, {300, 301, 1000003}};
    uint64_t cuts = 0;
    for (unsigned i = 0; i < 4 * LENGTH_OF(shapes); i++) {
        const uint64_t *shape = shapes[i / 4];
        struct trial trial =
            trial_make("packed", GEMMD_BF16, 1, shape[0], shape[1], shape[2], "nt");
        trial_pack_b(&trial,
                     (struct packing){.cols = shape[2], .type = GEMMD_PACKED_INT4, .group = 128},
                     shape[1], 0, 0);
        struct product product = product_of(&trial);
        terms.workspace_size = (i & 1 ? 64 : 4096) * MIB;
        terms.on_host[OPERAND_A] = terms.on_host[OPERAND_D] = i & 2;
        struct tiling tiling;
        struct error error;
        cr_assert(tiling_cut(&tiling, &product, &terms, &error), "%s", error.message);
        cr_expect_eq(tiling.stages[OPERAND_B].slots, 0, "case %u", i);
        uint64_t starts = 0;
        for (uint64_t number = 0; number < tiling.parts; number++)
            starts |= tiling_part(&tiling, number).box.start[DIMENSION_K];
        cr_expect_eq(starts % 64, 0, "case %u", i);
        cuts += starts > 0;
    }
    cr_expect_gt(cuts, 0);
}

Test(tiling, a_packed_product_keeps_its_tensor_cores_in_a_tight_workspace)
{
    terms.workspace_size = 16 * MIB;
    for (unsigned i = 0; i < 4; i++) {
        struct trial trial = trial_make("tight", GEMMD_BF16, 1, 256, 4096, 65535, "nt");
        struct packing packing = {
            .cols = 65535, .type = GEMMD_PACKED_INT4, .group = 128, .reordered = i & 1};
        trial_pack_b(&trial, packing, 4096, 0, 0);
        struct product product = product_of(&trial);
        terms.on_host[OPERAND_A] = terms.on_host[OPERAND_D] = i & 2;
        struct tiling tiling;
        struct error error;
        cr_assert(tiling_cut(&tiling, &product, &terms, &error), "%s", error.message);
        cr_expect_eq(route_without_repack(tiling.plan.route), GEMMD_ROUTE_TMA, "case %u", i);
    }
}

// Strides of 0 let a few bytes stand for any k.
Test(tiling, no_part_holds_the_device_for_long_however_long_k_is)
{
    static const gemmd_dtype dtypes[] = {GEMMD_F32, GEMMD_BF16};
    terms.workspace_size = 32 * MIB;
    for (size_t i = 0; i < LENGTH_OF(dtypes); i++) {
        struct trial trial = trial_make("endless", dtypes[i], 1, 2, 2, 2, "tn");
        struct product product = product_of(&trial);
        product.a.cols = product.b.rows = UINT64_C(1) << 46;
        product.a.col_stride = product.b.row_stride = 0;
        struct tiling tiling;
        struct error error;
        cr_assert(tiling_cut(&tiling, &product, &terms, &error), "%s", error.message);
        cr_assert_leq(tiling.plan.microseconds, 1e6);
        product.options.reproducible = true;
        product.a.cols = product.b.rows = UINT64_C(1) << (dtypes[i] == GEMMD_F32 ? 46 : 30);
        cr_assert_not(tiling_cut(&tiling, &product, &terms, &error));
        cr_assert_not_null(strstr(error.message, "k cannot be cut"), "%s", error.message);
    }
}

// Only in the third matrix of the batch are A and B both misaligned.
Test(tiling, the_scratch_fits_every_alignment_in_a_batch)
{
    struct trial trial = trial_make("drifting", GEMMD_E4M3, 17, 8192, 8192, 8192, "nt");
    struct product product = product_of(&trial);
    product.options.route = GEMMD_ROUTE_CUBLASLT;
    product.a.start++;
    product.a.batch_stride += 15;
    product.b.batch_stride++;
    struct tiling tiling;
    struct error error;
    terms.workspace_size = 4096 * MIB;
    cr_assert(tiling_cut(&tiling, &product, &terms, &error), "%s", error.message);
    cr_assert(covers_the_product(&tiling));
}

Test(tiling, each_input_crosses_the_bus_once_while_one_of_them_fits)
{
    static const uint64_t workspaces[] = {8192 * MIB, 900 * MIB};
    for (size_t i = 0; i < LENGTH_OF(workspaces); i++) {
        struct tiling tiling = cut(GEMMD_F64, 8192, 8192, 8192, true, workspaces[i]);
        cr_assert(crossings(&tiling, OPERAND_A) == 1 && crossings(&tiling, OPERAND_B) == 1);
        cr_assert_eq(tiling.band == 0, i == 0);
    }
    struct tiling tight = cut(GEMMD_F64, 8192, 8192, 8192, true, 400 * MIB);
    cr_assert(crossings(&tight, OPERAND_A) == 1 && crossings(&tight, OPERAND_B) <= 8);
}

Test(tiling, each_input_of_a_deep_product_crosses_the_bus_once_while_d_fits)
{
    struct tiling roomy = cut(GEMMD_F64, 8192, 8192, 200000, true, 1024 * MIB);
    cr_assert(crossings(&roomy, OPERAND_A) == 1 && crossings(&roomy, OPERAND_B) == 1);
    struct tiling tight = cut(GEMMD_F64, 8192, 8192, 200000, true, 512 * MIB);
    cr_assert(crossings(&tight, OPERAND_A) == 1 && crossings(&tight, OPERAND_B) == 2);
}

Test(tiling, only_the_ends_of_k_see_c_and_the_bias)
{
    struct trial trial = trial_make("deep", GEMMD_BF16, 1, 64, 64, 100000, "nt");
    trial_add_c(&trial, 0.5, GEMMD_F16, VIEW_ROW_MAJOR);
    trial_add_bias(&trial, GEMMD_BF16, 0);
    trial.product.options.activation = GEMMD_RELU;
    struct product product = product_of(&trial);
    struct tiling tiling;
    struct error error;
    terms.workspace_size = MIB;
    terms.on_host[OPERAND_A] = true;
    cr_assert(tiling_cut(&tiling, &product, &terms, &error) && tiling.count[DIMENSION_K] > 2);
    for (uint64_t number = 0; number < tiling.count[DIMENSION_K]; number++) {
        struct tiling_part part = tiling_part(&tiling, number);
        struct tiling_product tiled;
        tiling_product(&tiling, &part, &tiled);
        bool first = number == 0, last = number + 1 == tiling.count[DIMENSION_K];
        cr_assert_eq(tiled.product.c.dtype, first ? GEMMD_F16 : GEMMD_F32);
        cr_assert_eq(tiled.product.options.beta.real, first ? 0.5 : 1);
        cr_assert_eq(tiled.product.d.dtype, last ? GEMMD_BF16 : GEMMD_F32);
        cr_assert_eq(view_is_present(&tiled.product.bias), last);
        cr_assert_eq(tiled.product.options.activation == GEMMD_RELU, last);
    }
}

Test(tiling, tiles_in_order_follow_each_other_in_the_packed_result)
{
    uint64_t random = 5;
    for (int i = 0; i < 300; i++) {
        struct trial trial =
            trial_make("ordered", GEMMD_F32, 1 + seeded_below(&random, 5),
                       1 + seeded_below(&random, 600), 1 + seeded_below(&random, 600), 3, "nn");
        uint64_t bytes = UINT64_C(1024) << seeded_below(&random, 13), end = 0;
        for (uint64_t number = 0, count = 1; number < count; number++) {
            struct part chunk = tiling_chunk(&trial.product.d, bytes, number, &count);
            struct view tile = part_view(&chunk, OPERAND_D, &trial.product.d);
            uint64_t size = tile.batch * tile.rows * tile.cols * dtype_size(tile.dtype);
            if (tile.start != end || view_span(&tile) != size || size > bytes)
                cr_assert_fail("trial %d, tile %ju", i, (uintmax_t)number);
            end += size;
        }
        cr_assert_eq(end, view_span(&trial.product.d));
    }
}
