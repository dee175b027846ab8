// The planner, for devices that the test describes.
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "padded/padded.h"
#include "plain/thin.h"
#include "plan/binding.h"
#include "plan/key_table.h"
#include "plan/library_rules.h"
#include "plan/plan_cache.h"
#include "plan/plan_candidates.h"
#include "support/hopper.h"
#include "support/packed/packed_table.h"
#include "support/seeded.h"
#include "support/trial_data.h"
#include "tma/tma.h"

TestSuite(plan, .timeout = 60);

static const struct device_traits ampere = {DEVICE_CUDA,
                                            "A10",
                                            .capability = 86,
                                            .processors = 72,
                                            .shared_memory = 101376,
                                            .bandwidth = 0.6e6,
                                            .f64_ratio = 64,
                                            .library_version = 130100};
static const struct device_traits cpu = {DEVICE_CPU, "cpu", .processors = 2};

static struct product product_of(const struct trial *trial)
{
    uint64_t size;
    return trial_data_layout(trial, &size);
}

static struct product packed(gemmd_dtype dtype, uint64_t m, uint64_t n, uint64_t k,
                             const char *layout)
{
    struct trial trial = trial_make("plan", dtype, 1, m, n, k, layout);
    return product_of(&trial);
}

static struct plan plan_for(struct product product, const struct device_traits *device)
{
    struct plan plan;
    struct error error;
    cr_assert(plan_choose(&product, device, &plan, &error), "%s", error.message);
    return plan;
}

static void expect_refusal(struct product product, const struct device_traits *device,
                           const char *text)
{
    struct plan plan;
    struct error error;
    cr_assert_not(plan_choose(&product, device, &plan, &error));
    cr_expect_eq(error.code, GEMMD_UNSUPPORTED);
    cr_expect_not_null(strstr(error.message, text), "%s", error.message);
}

Test(plan, one_element_of_offset_moves_a_skinny_product_from_the_library_to_padded)
{
    struct product product = packed(GEMMD_BF16, 16, 512, 512, "nt");
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_CUBLASLT);
    product.b.start += 2;
    struct plan plan = plan_for(product, &hopper);
    cr_expect_eq(plan.route, GEMMD_ROUTE_PADDED);
    cr_expect_not_null(strstr(plan.reason, "b is only 2-byte aligned"), "%s", plan.reason);
}

Test(plan, a_small_misaligned_cube_takes_one_launch)
{
    for (uint64_t side = 8; side <= 256; side *= 2) {
        struct product product = packed(GEMMD_F16, side, side, side, side % 3 == 1 ? "nn" : "nt");
        cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_CUBLASLT, "side %d", (int)side);
        product.a.start += 2;
        cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_PADDED, "side %d", (int)side);
    }
}

Test(plan, only_a_short_job_that_is_launch_bound_leaves_the_library)
{
    struct product product = packed(GEMMD_BF16, 16, 4096, 4096, "nt");
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_CUBLASLT);
    product.options.is_launch_bound = true;
    cr_expect_neq(plan_for(product, &hopper).route, GEMMD_ROUTE_CUBLASLT);
    product = packed(GEMMD_BF16, 4096, 4096, 4096, "nt");
    product.options.is_launch_bound = true;
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_CUBLASLT);
}

Test(plan, a_large_odd_product_is_repacked_for_the_best_kernel_that_the_card_has)
{
    struct product product = packed(GEMMD_BF16, 4095, 4095, 4095, "tn");
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_REPACK_TMA);
    cr_expect_eq(plan_for(product, &ampere).route, GEMMD_ROUTE_REPACK_CUBLASLT);
    cr_expect_eq(plan_for(product, &cpu).route, GEMMD_ROUTE_CPU);
}

Test(plan, a_misaligned_d_alone_costs_no_copy)
{
    struct plan plan = plan_for(packed(GEMMD_BF16, 8192, 50257, 768, "nt"), &hopper);
    cr_expect_eq(plan.route, GEMMD_ROUTE_TMA);
    cr_expect_eq(plan.scratch_size, 0);
}

Test(plan, a_gated_layer_is_fused_and_needs_no_second_launch)
{
    for (uint64_t rows = 1; rows <= 2048; rows *= 2) {
        struct product product = packed(GEMMD_BF16, rows, 14336, 4096, "nt");
        product.options.activation = GEMMD_SILU;
        cr_expect_eq(plan_for(product, &hopper).step_count, 1, "silu, %lu rows", rows);
        product.options.activation = GEMMD_ACTIVATION_NONE;
        product.gate = product.d;
        cr_expect_eq(plan_for(product, &hopper).step_count, 1, "a gate, %lu rows", rows);
    }
}

Test(plan, a_large_odd_f64_product_is_repacked)
{
    struct product product = packed(GEMMD_F64, 4095, 4095, 4095, "nt");
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_REPACK_CUBLASLT);
}

Test(plan, large_f32_is_split_as_its_precision_allows)
{
    struct product product = packed(GEMMD_F32, 4095, 4095, 4095, "nt");
    struct step first = plan_for(product, &hopper).steps[0];
    cr_expect(first.kind == STEP_SPLIT && first.dtype == GEMMD_BF16);
    cr_expect_eq(plan_for(product, &ampere).route, GEMMD_ROUTE_CUBLASLT);
    product.options.precision = GEMMD_PRECISION_F16X3;
    first = plan_for(product, &hopper).steps[0];
    cr_expect(first.kind == STEP_SPLIT && first.dtype == GEMMD_F16);
    product.options.precision = GEMMD_PRECISION_IEEE;
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_CUBLASLT);
    product.options.precision = GEMMD_PRECISION_TF32;
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_REPACK_CUBLASLT);
}

Test(plan, the_services_own_matrices_need_no_copy_whatever_their_extents)
{
    struct trial trial = trial_make("plan", GEMMD_E4M3, 1, 4095, 4095, 4095, "nt");
    for (enum operand operand = OPERAND_A; operand <= OPERAND_D; operand++) {
        struct view *view = &trial.product.operands[operand];
        if (view_is_present(view))
            trial_pad(view, view_layout(view));
    }
    cr_expect_eq(plan_for(product_of(&trial), &hopper).route, GEMMD_ROUTE_CUBLASLT);
}

Test(plan, only_the_operand_that_needs_it_is_copied)
{
    struct plan plan = plan_for(packed(GEMMD_I8, 4096, 4096, 4096, "nn"), &hopper);
    cr_expect_eq(plan.route, GEMMD_ROUTE_REPACK_CUBLASLT);
    cr_expect_eq(plan.scratch_size, 4096 * 4096);
}

Test(plan, a_route_that_cannot_serve_is_refused_with_the_reason)
{
    struct product product = packed(GEMMD_E4M3, 64, 64, 64, "nn");
    product.options.route = GEMMD_ROUTE_CUBLASLT;
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_REPACK_CUBLASLT);
    expect_refusal(product, &ampere, "no FP8 on this device");
    expect_refusal(product, &cpu, "needs a GPU");
    product.options.route = GEMMD_ROUTE_TMA;
    expect_refusal(product, &ampere, "on Hopper");
    product.options.route = GEMMD_ROUTE_CPU;
    expect_refusal(product, &hopper, "needs a CPU");
}

Test(plan, tma_splits_cover_k_and_have_neither_phases_nor_slices)
{
    static struct plan_candidates list;
    unsigned split = 0;
    for (uint64_t k = 500; k < 20000; k += 331) {
        struct product product = packed(k % 3 ? GEMMD_BF16 : GEMMD_F32, 300, 136, k, "nn");
        plan_candidates_list(&list, &product, &hopper);
        for (const struct plan *plan = list.plans; plan < list.plans + list.count; plan++) {
            if (route_without_repack(plan->route) != GEMMD_ROUTE_TMA || plan->splits == 1)
                continue;
            split++;
            cr_expect(plan->phases == 1 && product.a.dtype == GEMMD_BF16);
            struct kernel_product turned = kernel_product_row_major(&product);
            struct tma_options options = {plan->tile, plan->cluster, 1, plan->splits};
            uint64_t each = (uint64_t)plan->splits * TMA_STEP;
            uint64_t covered = tma_schedule_of(&turned, options).steps * each;
            cr_expect(covered >= k && covered < k + each, "%ju of %ju", covered, k);
        }
    }
    cr_expect_gt(split, 0);
}

Test(plan, reproducible_never_splits_k_and_is_refused_where_it_cannot_be_kept)
{
    struct product product = packed(GEMMD_BF16, 1, 65, 100001, "nt");
    cr_expect_gt(plan_for(product, &ampere).splits, 1);
    product.options.route = GEMMD_ROUTE_TMA;
    cr_expect_gt(plan_for(product, &hopper).splits, 1);
    product.options.route = GEMMD_ROUTE_AUTO;
    product.options.reproducible = true;
    cr_expect_eq(plan_for(product, &hopper).splits, 1);
    cr_expect_eq(plan_for(product, &ampere).splits, 1);
    cr_expect_eq(plan_for(product, &hopper).route, GEMMD_ROUTE_REPACK_TMA);
    product.options.route = GEMMD_ROUTE_PADDED;
    expect_refusal(product, &hopper, "cannot keep `reproducible`");

    product = packed(GEMMD_F64, 8, 8, 8, "nt");
    product.options.reproducible = true;
    expect_refusal(product, &hopper, "not for f64");
}

Test(plan, reproducible_sums_k_in_one_order_whatever_m_is_on_a_card_without_tma)
{
    struct padded_tile first = padded_tile_at(0);
    for (uint64_t m = 1; m <= 8192; m *= 2) {
        struct product product = packed(GEMMD_BF16, m, 4096, 4096, m % 3 == 1 ? "nt" : "tn");
        product.options.reproducible = true;
        struct device_traits a100 = {
            DEVICE_CUDA,     "A100", .capability = 80, .processors = 108, .shared_memory = 166912,
            .bandwidth = 2e6};
        struct padded_tile tile =
            padded_tile_at(plan_for(product, m % 5 < 3 ? &a100 : &ampere).tile);
        cr_expect(tile.k == first.k && tile.warps_k == first.warps_k, "m = %d", (int)m);
    }
}

Test(plan, the_library_gets_no_i8_sum_that_could_overflow)
{
    cr_expect_eq(plan_for(packed(GEMMD_I8, 64, 64, 131056, "nt"), &hopper).route,
                 GEMMD_ROUTE_CUBLASLT);
    cr_expect_eq(plan_for(packed(GEMMD_I8, 64, 64, 131072, "nt"), &hopper).route,
                 GEMMD_ROUTE_PADDED);

    struct trial trial = trial_make("plan", GEMMD_I8, 1, 1024, 1024, 1024, "nt");
    trial_add_c(&trial, 1, GEMMD_I32, VIEW_ROW_MAJOR);
    struct product product = product_of(&trial);
    cr_expect_not_null(library_lacks_epilogue(&product, &hopper));
}

static bool lies_in_scratch(const struct view *view, const struct plan *plan, uint64_t scratch)
{
    return view->start >= scratch && view->start + view_span(view) <= scratch + plan->scratch_size;
}

static bool is_sound(const struct plan *plan, const struct product *product,
                     const struct device_traits *device)
{
    const uint64_t scratch = (uint64_t)1 << 40;
    struct binding binding;
    binding_make(&binding, plan, product, scratch);
    bool sound = plan->microseconds > 0 && binding.scratch_size == plan->scratch_size &&
                 (plan->scratch_size > 0) == (plan->route != route_without_repack(plan->route));
    for (unsigned i = 0; i < plan->step_count; i++) {
        const struct step *step = &plan->steps[i];
        const struct view *view =
            step->operand == OPERAND_D ? &binding.inner.d : &binding.copies[i].to;
        sound = sound && (step->kind == STEP_MULTIPLY || lies_in_scratch(view, plan, scratch));
    }
    if (route_without_repack(plan->route) == GEMMD_ROUTE_CUBLASLT)
        sound = sound && !library_refusal(&binding.inner, device);
    return sound;
}

Test(plan, every_candidate_for_a_random_product_stays_in_its_scratch)
{
    uint64_t state = 1;
    for (unsigned i = 0; i < 4000; i++) {
        const struct device_traits *device = i % 2 ? &hopper : &ampere;
        struct trial trial = trial_random(&state, 3000);
        struct product product = product_of(&trial);
        if (!product_reads(&product, OPERAND_A))
            continue;
        struct plan_candidates candidates;
        plan_candidates_list(&candidates, &product, device);
        bool has_library = false;
        for (const struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count;
             plan++) {
            has_library |= route_without_repack(plan->route) == GEMMD_ROUTE_CUBLASLT;
            if (!is_sound(plan, &product, device)) {
                trial_print(&trial, stderr);
                cr_assert_fail("route %s", route_name(plan->route));
            }
        }
        // A repack mends whatever else the library objects to.
        if (has_library == (library_lacks_product(&product, device) != NULL)) {
            trial_print(&trial, stderr);
            cr_assert_fail("the library is %s", has_library ? "offered" : "left out");
        }
    }
}

Test(plan, the_cache_gives_the_planners_answer_for_more_products_than_it_holds)
{
    struct plan_cache *cache = plan_cache_create(&hopper, NULL);
    for (unsigned i = 0; i < 6 * KEY_TABLE_SIZE; i++) {
        uint64_t state = seeded_hash(i) % (2 * KEY_TABLE_SIZE);
        struct trial trial = trial_random(&state, 2000);
        struct product product = product_of(&trial);
        product.bias.start += i % 2 * 16;
        struct plan cached = {0}, fresh = {0};
        struct error error;
        bool agree = plan_cache_choose(cache, &product, &cached, &error) ==
                     plan_choose(&product, &hopper, &fresh, &error);
        if (!agree || cached.route != fresh.route || cached.microseconds != fresh.microseconds)
            cr_assert_fail("product %u", i);
    }
    plan_cache_destroy(cache);
}

Test(plan, a_key_holds_each_alignment_and_no_address)
{
    static struct key_table table;
    struct trial trial = trial_make("plan", GEMMD_F16, 1, 128, 128, 128, "nt");
    trial_add_bias(&trial, GEMMD_F16, 0);
    struct product product = product_of(&trial);
    unsigned place;
    cr_expect_not(key_table_find(&table, &product, &place));
    product.a.start += 4096;
    cr_expect(key_table_find(&table, &product, &place));
    product.bias.start += 8;
    cr_expect_not(key_table_find(&table, &product, &place));
}

Test(plan, variants_of_a_key_have_places_of_their_own)
{
    static struct key_table table;
    struct trial trial = trial_make("plan", GEMMD_F16, 1, 128, 128, 128, "nt");
    struct product product = product_of(&trial);
    unsigned places[100], place;
    for (uint64_t i = 0; i < 100; i++)
        cr_expect_not(
            key_table_find_variant(&table, &product, &(uint64_t){i << 21}, sizeof i, &places[i]));
    for (uint64_t i = 0; i < 100; i++) {
        cr_expect(key_table_find_variant(&table, &product, &(uint64_t){i << 21}, sizeof i, &place));
        cr_expect_eq(place, places[i]);
    }
}

Test(plan, a_card_with_less_shared_memory_gets_tiles_of_every_height)
{
    struct product product = packed(GEMMD_BF16, 511, 511, 511, "nt");
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &product, &ampere);
    unsigned heights = 0;
    for (struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count; plan++) {
        struct padded_tile tile = padded_tile_at(plan->tile);
        if (plan->route != GEMMD_ROUTE_PADDED)
            continue;
        cr_expect_leq(padded_shared_size(tile, true, true), ampere.shared_memory);
        heights |= tile.m;
    }
    cr_expect_eq(heights, 16 | 32 | 64);
}

Test(plan, a_card_with_slow_f64_is_known_to_be_slow)
{
    struct product product = packed(GEMMD_F64, 4096, 4096, 4096, "nt");
    struct device_traits fast = ampere;
    fast.f64_ratio = 2;
    cr_expect_gt(plan_for(product, &ampere).microseconds,
                 25 * plan_for(product, &fast).microseconds);
}

Test(plan, the_library_is_kept_from_what_its_version_gets_wrong)
{
    struct device_traits device = hopper;
    struct product product = packed(GEMMD_I8, 1024, 1024, 1024, "nt");
    device.library_version = 130000;
    cr_expect_eq(plan_for(product, &device).route, GEMMD_ROUTE_PADDED);
    device.library_version = 130002;
    cr_expect_eq(plan_for(product, &device).route, GEMMD_ROUTE_CUBLASLT);

    cr_expect(library_trusts_algorithm(&device, LIBRARY_FRAIL_ALGORITHM));
    device.capability = 103;
    cr_expect_not(library_trusts_algorithm(&device, LIBRARY_FRAIL_ALGORITHM));
    cr_expect(library_trusts_algorithm(&device, LIBRARY_FRAIL_ALGORITHM + 1));
    device.library_version = 130300;
    cr_expect(library_trusts_algorithm(&device, LIBRARY_FRAIL_ALGORITHM));
}

Test(plan, a_few_wide_rows_stay_with_the_library_unless_launches_bind)
{
    cr_expect_eq(plan_for(packed(GEMMD_F64, 2, 12512, 452, "nt"), &hopper).route,
                 GEMMD_ROUTE_CUBLASLT);
}

Test(plan, a_short_job_of_a_few_wide_rows_takes_one_launch_of_ours)
{
    struct product product = packed(GEMMD_F32, 1, 768, 768, "nn");
    product.options.is_launch_bound = true;
    struct plan plan = plan_for(product, &hopper);
    cr_expect(plan.route == GEMMD_ROUTE_PADDED && plan.tile == THIN_TILE);
    product.options.reproducible = true;
    cr_expect_neq(plan_for(product, &hopper).tile, THIN_TILE);
}

Test(plan, every_card_has_a_plan_for_every_use_of_a_packed_weight)
{
    for (enum packed_group group = 0; group < PACKED_GROUP_COUNT; group++) {
        struct trial_list list = packed_table(group);
        for (size_t i = 0; i < list.count; i++) {
            uint64_t size;
            struct product product = trial_data_layout(&list.trials[i], &size);
            cr_expect_neq(plan_for(product, &hopper).route, GEMMD_ROUTE_CPU);
            cr_expect_neq(plan_for(product, &ampere).route, GEMMD_ROUTE_CPU);
        }
        free(list.trials);
    }
}
