// Every plan that the planner weighs, not only the one it likes: each tile, split, cluster and
// phase. A change to the cost model, or another card, may pick any of them.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "plan/plan_candidates.h"
#include "support/fixture.h"
#include "support/packed/packed_table.h"
#include "support/plan_cover.h"
#include "support/seeded.h"
#include "vocabulary/dtype.h"

TestSuite(every_plan, .timeout = 120);

static const char *const layouts[] = {"nt", "nn", "tn", "tt"};

static size_t run_candidates(struct fixture *fixture, const struct trial *trial)
{
    struct trial_data data = trial_data_make(trial);
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &data.product, fixture->device);
    cr_assert_gt(candidates.count, packing_is_present(&data.product.options.packing) ? 0 : 1);
    for (struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count; plan++) {
        plan_cover_describe(plan);
        fixture_run(fixture, &data, plan);
    }
    trial_data_free(&data);
    return candidates.count;
}

// In each layout, with each of the 16-bit types and both orders of D in turn.
static void run_shape(uint64_t batch, uint64_t m, uint64_t n, uint64_t k, bool has_epilogue)
{
    struct fixture fixture = fixture_open();
    for (unsigned i = 0; i < 2 * LENGTH_OF(layouts); i++) {
        gemmd_dtype dtype = i % 3 ? GEMMD_BF16 : GEMMD_F16;
        struct trial trial = trial_make("every plan", dtype, batch, m, n, k, layouts[i / 2]);
        struct product *product = &trial.product;
        product->d.dtype = i % 4 == 1 ? GEMMD_F32 : dtype;
        trial_place(&product->a, view_layout(&product->a), i, 0);
        trial_place(&product->b, view_layout(&product->b), 3 * i % 5, i % 2);
        trial_place(&product->d, i % 2 ? VIEW_COLUMN_MAJOR : VIEW_ROW_MAJOR, i / 3, 0);
        if (has_epilogue) {
            product->options.alpha.real = 0.5;
            product->options.activation = GEMMD_RELU;
            trial_add_bias(&trial, GEMMD_F32, 1);
            trial_add_c(&trial, 2, dtype, i / 2 % 2 ? VIEW_COLUMN_MAJOR : VIEW_ROW_MAJOR);
        }
        run_candidates(&fixture, &trial);
    }
    cr_expect_eq(fixture.failures, 0, "%u plans gave a wrong result", fixture.failures);
    fixture_close(&fixture);
}

Test(every_plan, is_right_on_ragged_tiles)
{
    run_shape(1, 301, 523, 333, false);
}

Test(every_plan, is_right_with_an_epilogue)
{
    run_shape(1, 277, 391, 190, true);
}

Test(every_plan, is_right_on_a_batch)
{
    run_shape(3, 272, 144, 65, true);
}

Test(every_plan, is_right_on_a_long_k)
{
    run_shape(1, 13, 75, 9001, true);
}

// Some splits end in the middle of a step, and some lie wholly past k.
Test(every_plan, is_right_when_ragged_tiles_share_a_long_k)
{
    run_shape(2, 141, 75, 2113, true);
    run_shape(1, 130, 9, 8257, false);
}

Test(every_plan, is_right_when_each_block_has_several_tiles)
{
    run_shape(1, 4099, 1283, 135, false);
}

Test(every_plan, is_right_when_a_single_row_of_tiles_takes_several_waves)
{
    run_shape(1, 5, 17093, 135, true);
    run_shape(1, 130, 17093, 70, false);
}

// The kernel that copies its own inputs has several groups of cells here, and tiles that wait for
// them.
Test(every_plan, is_right_when_the_copies_take_several_waves)
{
    struct fixture fixture = fixture_open();
    for (unsigned i = 0; i < 2; i++) {
        struct trial trial = trial_make("waves", GEMMD_BF16, 1, 2309, 2567, 601, i ? "tn" : "nt");
        run_candidates(&fixture, &trial);
    }
    cr_expect_eq(fixture.failures, 0, "%u plans gave a wrong result", fixture.failures);
    fixture_close(&fixture);
}

Test(every_plan, is_right_when_it_feeds_few_lines_or_ragged_cells)
{
    struct fixture fixture = fixture_open();
    for (unsigned i = 0; i < PLAN_COVER_FED_TRIALS; i++) {
        struct trial trial = plan_cover_fed_trial(i);
        struct trial_data data = trial_data_make(&trial);
        struct plan_candidates list;
        plan_candidates_list(&list, &data.product, fixture.device);
        for (struct plan *plan = list.plans; plan < list.plans + list.count; plan++) {
            plan_cover_describe(plan);
            if (plan->steps[0].kind == STEP_FEED)
                fixture_run(&fixture, &data, plan);
        }
        trial_data_free(&data);
    }
    cr_expect_eq(fixture.failures, 0, "%u plans gave a wrong result", fixture.failures);
    fixture_close(&fixture);
}

Test(every_plan, is_right_on_slices_of_f32_and_c64)
{
    struct fixture fixture = fixture_open();
    for (unsigned i = 0; i < 64; i++) {
        gemmd_dtype dtype = i & 4 ? GEMMD_C64 : GEMMD_F32;
        struct trial trial = trial_make("slices", dtype, i % 3 == 0 ? 3 : 1, 261 + i, 333,
                                        129 + 5 * i, layouts[i % 4]);
        struct product *product = &trial.product;
        trial.values = TRIAL_UNIFORM;
        product->options.precision = GEMMD_PRECISION_F16X3; // which lists both kinds of slice
        trial_place(&product->a, view_layout(&product->a), i % 5, i % 2);
        trial_place(&product->d, i & 8 ? VIEW_COLUMN_MAJOR : VIEW_ROW_MAJOR, i % 7, 0);
        product->b.batch_stride *= i % 9 != 0;
        product->a.conjugate = dtype == GEMMD_C64 && i % 5 < 2;
        product->b.conjugate = dtype == GEMMD_C64 && i % 7 < 3;
        if (i & 16) {
            product->options.alpha.real = 0.5;
            trial_add_c(&trial, 2, dtype, i % 3 ? VIEW_ROW_MAJOR : VIEW_COLUMN_MAJOR);
        }
        if (i & 32)
            trial_add_bias(&trial, dtype, 1);
        run_candidates(&fixture, &trial);
    }
    cr_expect_eq(fixture.failures, 0, "%u plans gave a wrong result", fixture.failures);
    fixture_close(&fixture);
}

Test(every_plan, is_right_on_a_few_rows_of_every_other_type)
{
    const gemmd_dtype dtypes[] = {GEMMD_F32,  GEMMD_F64, GEMMD_C64,
                                  GEMMD_C128, GEMMD_I8,  GEMMD_E4M3};
    struct fixture fixture = fixture_open();
    for (unsigned i = 0; i < 16 * LENGTH_OF(dtypes); i++) {
        uint64_t few = 1 + i % 11, many = 75 + i;
        gemmd_dtype dtype = dtypes[i / 16];
        struct trial trial = trial_make("few rows", dtype, 1 + i % 3, i & 4 ? few : many,
                                        i & 4 ? many : few, i % 5 ? 2309 : 7, layouts[i % 4]);
        trial.product.a.conjugate = dtype_is_complex(dtype) && i % 3 == 0;
        trial.product.b.conjugate = dtype_is_complex(dtype) && i % 7 < 3;
        if (i & 8)
            trial_add_bias(&trial, trial.product.d.dtype, 1);
        run_candidates(&fixture, &trial);
    }
    cr_expect_eq(fixture.failures, 0, "%u plans gave a wrong result", fixture.failures);
    fixture_close(&fixture);
}

Test(every_plan, is_right_against_a_weight_that_outgrows_the_cache)
{
    struct fixture fixture = fixture_open();
    const struct trial trials[] = {
        trial_make("large weight", GEMMD_BF16, 1, 3, 4200, 4008, "nt"),
        trial_make("large weight", GEMMD_BF16, 1, 3, 4200, 4008, "nn"),
        trial_make("large weight", GEMMD_F32, 1, 3, 4099, 2063, "nn"),
        trial_make("large weight", GEMMD_F64, 1, 2, 4099, 1031, "nt"),
    };
    for (size_t i = 0; i < LENGTH_OF(trials); i++)
        run_candidates(&fixture, &trials[i]);
    cr_expect_eq(fixture.failures, 0, "%u plans gave a wrong result", fixture.failures);
    fixture_close(&fixture);
}

Test(every_plan, is_right_for_a_card_with_less_shared_memory)
{
    struct fixture fixture = fixture_open();
    struct device_traits small = *fixture.device;
    small.shared_memory = 99 << 10;
    small.capability = 86;
    fixture.device = &small;
    for (unsigned i = 0; i < LENGTH_OF(layouts); i++) {
        struct trial trial = trial_make("small card", GEMMD_BF16, 1, 141, 275, 1101, layouts[i]);
        run_candidates(&fixture, &trial);
    }
    cr_expect_eq(fixture.failures, 0, "%u plans gave a wrong result", fixture.failures);
    fixture_close(&fixture);
}

Test(every_plan, is_right_on_a_large_fp8_product_with_scales_and_bias)
{
    struct fixture fixture = fixture_open();
    for (gemmd_activation activation = 0; activation <= GEMMD_GELU; activation++) {
        struct trial trial = trial_make("scaled", GEMMD_E4M3, 1, 4096, 2304, 128, "nt");
        trial_add_scales(&trial, true, true);
        trial_add_bias(&trial, trial.product.d.dtype, 0);
        trial.product.options.activation = activation;
        struct plan plan;
        cr_assert(fixture_plan(&fixture, &trial, GEMMD_ROUTE_CUBLASLT, &plan) ||
                  fixture.device->capability < 89);
        struct trial_data data = trial_data_make(&trial);
        cr_expect(fixture.device->capability < 89 || fixture_run(&fixture, &data, &plan));
        trial_data_free(&data);
    }
    fixture_close(&fixture);
}

// Every so many trials of the table, which the back end's own tests run in full.
static void run_packed(enum packed_group group, size_t step)
{
    struct fixture fixture = fixture_open();
    struct trial_list list = packed_table(group);
    size_t trials = 0, plans = 0;
    for (size_t i = 0; i < list.count; i += step, trials++)
        plans += run_candidates(&fixture, &list.trials[i]);
    cr_expect_gt(plans, trials);
    cr_expect_eq(fixture.failures, 0, "%u of %zu plans gave a wrong result", fixture.failures,
                 plans);
    free(list.trials);
    fixture_close(&fixture);
}

Test(every_plan, is_right_on_every_packing)
{
    run_packed(PACKED_SHAPES, 2);
}

Test(every_plan, is_right_on_parts_of_a_packed_weight)
{
    run_packed(PACKED_PARTS, 2);
}

Test(every_plan, passes_nan_and_infinity_through_a_packed_weight)
{
    run_packed(PACKED_NON_FINITE, 4);
}

Test(every_plan, keeps_every_bit_of_a_packed_weights_scales)
{
    run_packed(PACKED_FULL_SCALES, 4);
}

Test(every_plan, is_right_on_a_packed_weight_with_tiny_and_huge_scales)
{
    run_packed(PACKED_EXTREME_SCALES, 4);
}
