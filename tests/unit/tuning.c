// Races, and what the planner makes of their results, on a pretended H100.
#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plan/plan_cache.h"
#include "protocol/shape.h"
#include "race/calibration.h"
#include "race/tuning_text.h"
#include "support/hopper.h"
#include "validate/validate.h"

TestSuite(tuning, .timeout = 60);

// As the first release with tuning wrote it. It must be read for as long as gemmd exists.
static const char version_1[] =
    "gemmd tuning 1\n"
    "H100, 132 processors, driver 0, library 130100\n"
    "rate\tcublaslt\ttf32\t1.5\n"
    "plan\tdefault,none,1,0 a=bf16,1x2048x2048,n,128 b=bf16,1x2048x2048,t,128 "
    "d=bf16,1x2048x2048,n,128\t1798200000\tcublaslt align=16\t3\t24.5\t27\t"
    "tma align=16 tile=1 cluster=2\t0\t25\t26\n"
    "end\t7f619801b6437e27\n";

static struct tuning tuning;
static struct race race;
static struct error error;

static void validate(struct product *product)
{
    struct memory_bounds bounds[OPERAND_COUNT];
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        bounds[operand] = (struct memory_bounds){operand, UINT64_MAX, "memory"};
    cr_assert(validate_product(product, bounds, &error), "%s", error.message);
}

static struct product product_of(const char *text)
{
    char line[SHAPE_LINE_SIZE];
    snprintf(line, sizeof line, "%s", text);
    struct shape shape = {0};
    cr_assert_null(shape_parse(line, &shape));
    struct product product = shape_product(&shape);
    validate(&product);
    return product;
}

static struct plan plan_of(const struct product *product)
{
    struct plan plan;
    cr_assert(plan_choose_tuned(product, &hopper, &tuning, &plan, &error), "%s", error.message);
    return plan;
}

static bool is_measured(const struct product *product)
{
    return strstr(plan_of(product).reason, "measured") != NULL;
}

typedef struct lap_result device_function(const struct plan *plan);

static double rest; // of the last race, in all

static unsigned run(enum race_kind kind, const struct product *product, device_function *device)
{
    cr_assert(race_begin(&race, kind, product, &hopper, &tuning, &error), "%s", error.message);
    unsigned laps = 0;
    struct lap lap;
    rest = 0;
    for (const struct plan *plan; (plan = race_next(&race, &lap)); laps++) {
        cr_assert_eq(lap.fills, laps == 0);
        cr_assert_leq(plan->scratch_size, race.product.a.start);
        struct lap_result result = device(plan);
        rest += race_take(&race, &result);
    }
    return laps;
}

static unsigned tune(const struct product *product, device_function *device)
{
    unsigned laps = run(RACE_PLANS, product, device);
    struct tuning_record record;
    cr_assert(race_record(&race, &record));
    tuning_add(&tuning, &record);
    return laps;
}

static struct lap_result as_predicted(const struct plan *plan)
{
    return (struct lap_result){plan->microseconds, {1, -2}, 0, 0};
}

static struct lap_result with_fifth_at(const struct plan *plan, double share)
{
    bool is_library = plan->route == GEMMD_ROUTE_CUBLASLT;
    return (struct lap_result){!is_library            ? 130
                               : plan->algorithm == 5 ? 100 * share
                                                      : 100,
                               {1, -2},
                               0,
                               0};
}

static struct lap_result fifth_is_fast(const struct plan *plan)
{
    return with_fifth_at(plan, 0.96);
}

static struct lap_result fifth_is_barely_faster(const struct plan *plan)
{
    return with_fifth_at(plan, 0.998);
}

static struct lap_result fifth_is_a_little_faster(const struct plan *plan)
{
    return with_fifth_at(plan, 0.99);
}

static struct lap_result fifth_is_fast_and_wrong(const struct plan *plan)
{
    struct lap_result result = with_fifth_at(plan, 0.5);
    result.probes[1] = plan->algorithm == 5 ? NAN : plan->algorithm == 6 ? -1.8F : -2.01F;
    return result;
}

static struct lap_result fifth_is_lucky_once(const struct plan *plan)
{
    static unsigned fifths;
    return with_fifth_at(plan, plan->algorithm == 5 && fifths++ < 2 ? 0.8 : 1.1);
}

static struct lap_result library_refuses(const struct plan *plan)
{
    return plan->route == GEMMD_ROUTE_CUBLASLT ? (struct lap_result){0} : as_predicted(plan);
}

static struct lap_result library_is_slow(const struct plan *plan)
{
    bool is_library = plan->route == GEMMD_ROUTE_CUBLASLT;
    return (struct lap_result){
        plan->microseconds * (is_library ? 2 : 1.05), {0}, 0, is_library ? 1500 : 1860};
}

static struct lap_result library_is_slow_to_launch(const struct plan *plan)
{
    bool is_library = plan->route == GEMMD_ROUTE_CUBLASLT;
    return (struct lap_result){is_library ? 7 : 9, {1, -2}, is_library ? 13 : 4, 0};
}

static struct lap_result library_is_quick_to_launch(const struct plan *plan)
{
    return (struct lap_result){plan->route == GEMMD_ROUTE_CUBLASLT ? 7 : 9, {1, -2}, 8, 0};
}

Test(tuning, a_plan_is_no_faster_than_its_launch)
{
    struct product product = product_of("bf16,16,1536,7168,nt");
    tune(&product, library_is_slow_to_launch);
    cr_expect_neq(plan_of(&product).route, GEMMD_ROUTE_CUBLASLT);
    cr_expect_eq(plan_of(&product).microseconds, 9);
    tune(&product, library_is_quick_to_launch);
    cr_expect_eq(plan_of(&product).route, GEMMD_ROUTE_CUBLASLT);
}

Test(tuning, the_models_choice_gives_way_only_to_one_that_is_clearly_faster_and_right)
{
    const struct {
        device_function *device;
        unsigned algorithm, wrong;
    } cases[] = {{fifth_is_fast, 5, 0},
                 {fifth_is_barely_faster, 0, 0},
                 {fifth_is_lucky_once, 0, 0},
                 {fifth_is_fast_and_wrong, 0, 2}};
    struct product product = product_of("bf16,4096,4096,2048,nt");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        tune(&product, cases[i].device);
        struct plan plan = plan_of(&product);
        cr_expect(plan.route == GEMMD_ROUTE_CUBLASLT && is_measured(&product));
        cr_expect_eq(plan.algorithm, cases[i].algorithm, "case %zu", i);
        cr_expect_eq(plan.microseconds, plan.algorithm == 5 ? 96 : 100);
        cr_expect_eq(race.wrong, cases[i].wrong, "case %zu", i);
    }
    cr_expect_eq(tuning.count, 1);
}

Test(tuning, a_race_of_long_plans_heeds_a_smaller_lead)
{
    struct product brief = product_of("bf16,2048,2048,2048,nt");
    tune(&brief, fifth_is_a_little_faster);
    cr_expect_eq(plan_of(&brief).algorithm, 0);

    struct product lengthy = product_of("bf16,8192,8192,4096,nt");
    tune(&lengthy, fifth_is_a_little_faster);
    cr_expect_eq(plan_of(&lengthy).algorithm, 5);
}

static struct lap_result is_steady(const struct plan *plan)
{
    (void)plan;
    return (struct lap_result){700, {0}, 0, 0};
}

static struct lap_result is_held_up(const struct plan *plan)
{
    (void)plan;
    return (struct lap_result){5e6, {0}, 0, 0};
}

Test(tuning, a_rest_is_twice_as_long_as_its_lap_up_to_a_limit)
{
    struct product product = product_of("bf16,8192,8192,4096,nt"); // two launches a lap
    unsigned laps = tune(&product, is_steady);
    cr_expect_eq(rest, laps * 2 * 2 * 700);
    laps = tune(&product, is_held_up);
    cr_expect_eq(rest, laps * 25000);
}

static double first_clock, fifth_clock;

static struct lap_result fifth_is_a_little_slower(const struct plan *plan)
{
    struct lap_result result = with_fifth_at(plan, 1.01);
    result.megahertz = plan->algorithm == 5 ? fifth_clock : first_clock;
    return result;
}

Test(tuning, a_long_plan_is_judged_by_its_cycles_as_much_as_by_its_time)
{
    const struct {
        const char *shape;
        double first_clock, fifth_clock, microseconds;
    } cases[] = {
        {"bf16,8192,8192,4096,nt", 1600, 1444, 101 * 0.95},
        {"bf16,8192,8192,4096,nt", 1600, 1576, 100}, // fewer cycles, but not by enough
        {"bf16,8192,8192,4096,nt", 1600, 0, 100},
        {"bf16,8192,8192,4096,nt", 0, 1444, 100},
        {"bf16,8192,8192,4096,nt", 1600, 1200, 100},
        {"bf16,8192,8192,4096,nt", 1e16, 1444, 100},
        {"bf16,2048,2048,2048,nt", 1600, 1444, 100},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct product product = product_of(cases[i].shape);
        first_clock = cases[i].first_clock;
        fifth_clock = cases[i].fifth_clock;
        tune(&product, fifth_is_a_little_slower);
        struct plan plan = plan_of(&product);
        cr_expect_eq(plan.algorithm, i == 0 ? 5 : 0, "case %zu", i);
        cr_expect_float_eq(plan.microseconds, cases[i].microseconds, 1e-9, "case %zu", i);
    }
}

Test(tuning, the_rates_are_measured_by_time_alone)
{
    struct product product = product_of("bf16,8192,8192,4096,nt");
    run(RACE_ROUTES, &product, library_is_slow);
    cr_assert_gt(race.count, 1);
    for (const struct race_entrant *each = race.entrants; each < race.entrants + race.count; each++)
        cr_expect_eq(each->microseconds, library_is_slow(&each->plan).microseconds);
}

Test(tuning, a_plan_that_the_back_end_refuses_is_replaced)
{
    struct product product = product_of("bf16,4096,4096,2048,nt");
    tune(&product, library_refuses);
    cr_expect_eq(plan_of(&product).route, GEMMD_ROUTE_TMA);
}

static gemmd_route fast_route;

static struct lap_result one_route_is_fast(const struct plan *plan)
{
    return (struct lap_result){plan->route == fast_route ? 14 : 21, {1, -2}, 0, 0};
}

Test(tuning, a_route_that_looks_a_little_slower_than_many_plans_of_another_still_races)
{
    const gemmd_route routes[] = {GEMMD_ROUTE_TMA, GEMMD_ROUTE_PADDED};
    const char *const shapes[] = {"bf16,1,6144,4096,nt", "bf16,512,512,512,nt"};
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        fast_route = routes[i];
        tuning.factors[fast_route][GEMMD_BF16] = 1;
        tuning.factors[routes[1 - i]][GEMMD_BF16] = 0.8;
        struct product product = product_of(shapes[i]);
        tune(&product, one_route_is_fast);
        cr_expect_eq(plan_of(&product).route, fast_route, "%s", shapes[i]);
    }
}

static struct lap_result library_is_a_little_faster(const struct plan *plan)
{
    return (struct lap_result){plan->route == GEMMD_ROUTE_CUBLASLT ? 20 : 22, {0}, 0, 0};
}

Test(tuning, where_launches_bind_they_count)
{
    struct product product = product_of("bf16,2048,2048,2048,nt");
    tune(&product, library_is_a_little_faster);
    cr_expect_eq(plan_of(&product).route, GEMMD_ROUTE_CUBLASLT);
    product.options.is_launch_bound = true;
    cr_expect(plan_of(&product).route == GEMMD_ROUTE_TMA && is_measured(&product));
}

Test(tuning, a_plan_holds_wherever_the_operands_are_aligned_alike_and_nowhere_else)
{
    const struct product tuned = product_of("f32,2048,2048,2048,nt");
    tune(&tuned, as_predicted);
    struct product product = tuned, larger = product_of("f32,4096,4096,4096,nt");
    product.a = view_block(&larger.a, 7, 2048, 32, 2048);
    product.b.rounded = true;
    cr_expect(is_measured(&product));

    struct product others[5] = {tuned, tuned, tuned, tuned, tuned};
    others[0].a.start = 16;
    others[1].options.reproducible = true;
    others[2].options.precision = GEMMD_PRECISION_IEEE;
    others[3].options.route = GEMMD_ROUTE_CUBLASLT;
    others[4].options.activation = GEMMD_GELU;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        cr_expect_not(is_measured(&others[i]), "case %zu", i);
}

Test(tuning, a_stored_plan_that_is_no_candidate_is_not_used)
{
    struct product product = product_of("f32,2048,2048,2048,nt,0,0,0,1,f16x3");
    tune(&product, as_predicted);
    cr_assert_eq(plan_of(&product).steps[0].dtype, GEMMD_F16);
    product.options.precision = GEMMD_PRECISION_DEFAULT;
    tuning_key(&product, tuning.records[0].key);
    cr_expect(!is_measured(&product) && plan_of(&product).steps[0].dtype != GEMMD_F16);
}

static void expect_distinct_names(const struct product *product)
{
    static struct plan_candidates candidates;
    static char names[PLAN_MAX_CANDIDATES][PLAN_NAME_SIZE];
    plan_candidates_list(&candidates, product, &hopper);
    for (size_t i = 0; i < candidates.count; i++) {
        plan_candidates_name(&candidates.plans[i], names[i]);
        for (size_t j = 0; j < i; j++)
            cr_assert_str_neq(names[i], names[j]);
    }
}

Test(tuning, any_product_races_in_few_laps_as_a_sound_product_of_the_same_key)
{
    static const char *const lines[] = {
        "bf16,1,14336,4096,nt",         "bf16,1023,1023,1023,nn", "f16,4096,1,4096,tn,1,2,3",
        "bf16,4096,4096,4096,nt,8,1,0", "e4m3,511,513,1000,nn",   "i8,64,4097,128,tt,0,0,1,3",
        "f32,2047,2048,2049,nt",        "f64,1,1,1,nn",           "c64,300,400,500,nt,1,0,0,7",
    };
    for (size_t i = 0; i < 2 * sizeof lines / sizeof *lines; i++) {
        struct product product = product_of(lines[i / 2]);
        for (enum operand operand = OPERAND_A; i % 2 && operand <= OPERAND_B; operand++) {
            struct view *view = &product.operands[operand];
            *view =
                view_rounded(view->dtype, view->batch, view->rows, view->cols, view_layout(view));
        }
        expect_distinct_names(&product);
        cr_expect_leq(tune(&product, as_predicted), 50, "%s", lines[i / 2]);
        cr_expect(is_measured(&product) && is_measured(&race.product), "%s", lines[i / 2]);
        struct memory_bounds bounds[OPERAND_COUNT];
        for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
            bounds[operand] = (struct memory_bounds){1, race.workspace_size, "workspace"};
        cr_expect(validate_product(&race.product, bounds, &error), "%s", error.message);
    }
}

static void calibrate(device_function *device)
{
    struct calibration calibration = {0};
    for (struct product sample;
         calibration_next(&calibration, &hopper, 1000, 32ULL << 30, &sample);) {
        run(RACE_ROUTES, &sample, device);
        calibration_take(&calibration, &race, &tuning);
    }
}

Test(tuning, a_route_that_is_far_from_its_rates_gets_a_factor)
{
    calibrate(library_is_slow);
    cr_expect_float_eq(tuning.factors[GEMMD_ROUTE_CUBLASLT][GEMMD_F64], 2, 1e-9);
    cr_expect_float_eq(tuning.factors[GEMMD_ROUTE_CUBLASLT][TUNING_TF32], 2, 1e-9);
    cr_expect_eq(tuning.factors[GEMMD_ROUTE_TMA][GEMMD_BF16], 0);
    struct product product = product_of("f64,3000,3000,3000,nn");
    struct plan built_in;
    cr_assert(plan_choose(&product, &hopper, &built_in, &error));
    cr_expect_float_eq(plan_of(&product).microseconds, 2 * built_in.microseconds, 1e-3);
}

static double padded_on_cubes, padded_on_few_rows; // times the prediction

static struct lap_result padded_is_mispredicted(const struct plan *plan)
{
    struct lap_result result = as_predicted(plan);
    bool is_cube = race.product.d.rows == race.product.d.cols;
    if (plan->route == GEMMD_ROUTE_PADDED)
        result.microseconds *= is_cube ? padded_on_cubes : padded_on_few_rows;
    return result;
}

Test(tuning, a_factor_must_hold_on_the_products_where_its_route_has_a_chance)
{
    const struct {
        double cubes, few_rows, before, after;
    } cases[] = {
        {0.8, 1, 1, 1},     // as on an H100, where it still takes three times as long on cubes
        {0.8, 1, 0.8, 1},   // a stored factor is corrected
        {0.25, 1, 1, 0.25}, // it wins where the model gives it no chance
        {3, 2, 1, 2},       // it loses where the model gives it one
        {1, 3, 1, 1},       // one lap was spoilt
        {0.8, 3, 1, 1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        padded_on_cubes = cases[i].cubes;
        padded_on_few_rows = cases[i].few_rows;
        tuning.factors[GEMMD_ROUTE_PADDED][GEMMD_BF16] = cases[i].before;
        calibrate(padded_is_mispredicted);
        cr_expect_float_eq(tuning.factors[GEMMD_ROUTE_PADDED][GEMMD_BF16], cases[i].after, 1e-9,
                           "case %zu", i);
    }
}

Test(tuning, a_stored_factor_is_dropped_even_if_its_route_has_no_chance_anywhere)
{
    tuning.factors[GEMMD_ROUTE_TMA][GEMMD_E4M3] = 0.5;
    calibrate(as_predicted);
    cr_expect_eq(tuning_factor(&tuning, GEMMD_ROUTE_TMA, GEMMD_E4M3), 1);
}

Test(tuning, the_cache_follows_the_tuning_and_gives_what_ran_longest_first)
{
    struct plan_cache *cache = plan_cache_create(&hopper, &tuning);
    struct product small = product_of("bf16,64,64,64,nt"), large = product_of("f32,99,99,99,nn");
    struct product bound = large, taken;
    bound.options.is_launch_bound = true;
    struct plan plan;
    cr_assert(plan_cache_choose(cache, &large, &plan, &error));
    plan_cache_note_run(cache, &small, 5);
    plan_cache_note_run(cache, &large, 9);
    plan_cache_note_run(cache, &bound, 1);
    cr_expect(plan_cache_take_busiest(cache, &taken) == 3 && taken.a.rows == 99);
    tune(&taken, as_predicted);
    cr_expect(plan_cache_choose(cache, &large, &plan, &error) && strstr(plan.reason, "measured"));
    cr_expect(plan_cache_take_busiest(cache, &taken) == 1 && taken.a.rows == 64);
    cr_expect_eq(plan_cache_take_busiest(cache, &taken), 0);
    plan_cache_destroy(cache);
}

Test(tuning, a_full_table_gives_up_its_oldest_and_still_fits_its_file)
{
    for (int i = 0; i <= TUNING_MOST_RECORDS; i++) {
        struct tuning_record record = {.time = i == 7 ? 1 : 2};
        snprintf(record.key, sizeof record.key, "%0*d", TUNING_KEY_SIZE - 1, i);
        tuning_add(&tuning, &record);
    }
    cr_expect_eq(tuning.count, TUNING_MOST_RECORDS);
    cr_expect_eq(strtol(tuning.records[7].key, NULL, 10), 8);
    char *text = tuning_text_write(&tuning, &hopper);
    size_t choices = (size_t)TUNING_MOST_RECORDS * 2 * (PLAN_NAME_SIZE + 50);
    cr_expect_leq(strlen(text) + choices, TUNING_TEXT_MOST_BYTES);
    free(text);
}

Test(tuning, a_file_of_version_1_is_read_and_written)
{
    char text[sizeof version_1];
    memcpy(text, version_1, sizeof text);
    cr_assert(tuning_text_read(text, &hopper, &tuning, &error), "%s", error.message);
    struct product product = product_of("bf16,2048,2048,2048,nt");
    struct plan plan = plan_of(&product);
    cr_expect(plan.route == GEMMD_ROUTE_CUBLASLT && plan.algorithm == 3 &&
              plan.microseconds == 24.5);
    cr_expect_str_eq(plan.reason, "measured on 2026-12-25: the model's choice took 27.0 us");
    product.options.is_launch_bound = true;
    plan = plan_of(&product);
    cr_expect(plan.route == GEMMD_ROUTE_TMA && plan.tile == 1 && plan.cluster == 2);
    cr_expect_eq(tuning_factor(&tuning, GEMMD_ROUTE_REPACK_CUBLASLT, TUNING_TF32), 1.5);
    char *written = tuning_text_write(&tuning, &hopper);
    cr_expect_str_eq(written, version_1);
    free(written);
}

Test(tuning, a_file_that_is_changed_cut_or_foreign_gives_nothing)
{
    char text[sizeof version_1];
    for (size_t i = 0; i < 2 * strlen(version_1); i++) {
        memcpy(text, version_1, sizeof text);
        text[i / 2] = (char)(i % 2 ? text[i / 2] ^ 1 : 0);
        cr_assert_not(tuning_text_read(text, &hopper, &tuning, &error), "at byte %zu", i / 2);
    }
    struct device_traits others[] = {hopper, hopper, hopper};
    others[0].name[1] = '2';
    others[1].driver_version++;
    others[2].library_version++;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        memcpy(text, version_1, sizeof text);
        cr_expect_not(tuning_text_read(text, &others[i], &tuning, &error));
        cr_expect_not_null(strstr(error.message, "it was measured on H100"));
    }
    cr_expect(tuning.count == 0 && tuning.factors[GEMMD_ROUTE_CUBLASLT][TUNING_TF32] == 0);
}
