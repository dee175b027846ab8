// The table of products, against whichever back end the program links.
#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "support/fixture.h"
#include "support/packed/packed_table.h"
#include "support/seeded.h"
#include "vocabulary/dtype.h"

enum {
    RANDOM_PARTS = 3, // tests that share the random products, to use more cores
};

TestSuite(products, .timeout = 120);
TestSuite(packed, .timeout = 120);

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 0) : otherwise;
}

static bool is_gpu(const struct fixture *fixture)
{
    return fixture->device->kind == DEVICE_CUDA;
}

// A route that declined nearly everything would pass without having been tested.
static void run_and_close(struct fixture *fixture, struct trial_list list)
{
    size_t counts[ROUTE_COUNT];
    fixture_run_all(fixture, &list, counts);
    cr_expect_eq(counts[GEMMD_ROUTE_AUTO], list.count);
    for (gemmd_route route = GEMMD_ROUTE_CUBLASLT;
         is_gpu(fixture) && route <= GEMMD_ROUTE_REPACK_TMA; route++) {
        bool needs_hopper = route == GEMMD_ROUTE_TMA || route == GEMMD_ROUTE_REPACK_TMA;
        if (!needs_hopper || fixture->device->capability == 90)
            cr_expect_gt(counts[route], list.count / 30, "route %s took only %zu of %zu products",
                         route_name(route), counts[route], list.count);
    }
    free(list.trials);
    fixture_close(fixture);
}

static void run_group(enum product_group group)
{
    struct fixture fixture = fixture_open();
    run_and_close(&fixture, product_table(group));
}

static void run_random(unsigned part)
{
    struct fixture fixture = fixture_open();
    uint64_t count = setting("GEMMD_TEST_PRODUCTS", is_gpu(&fixture) ? 3000 : 600);
    uint64_t seed = seeded_hash(setting("GEMMD_TEST_SEED", 1) * RANDOM_PARTS + part);
    run_and_close(&fixture, product_table_random(seed, count / RANDOM_PARTS, 400));
}

Test(products, every_type_and_layout_is_right)
{
    run_group(PRODUCTS_LAYOUTS);
}

Test(products, ragged_edges_are_right)
{
    run_group(PRODUCTS_EDGES);
}

Test(products, every_epilogue_is_right)
{
    run_group(PRODUCTS_EPILOGUES);
}

Test(products, batches_and_repeated_inputs_are_right)
{
    run_group(PRODUCTS_BATCHES);
}

Test(products, skinny_products_with_a_long_k_are_right)
{
    run_group(PRODUCTS_SKINNY);
}

Test(products, what_failed_elsewhere_is_right)
{
    run_group(PRODUCTS_REPORTED);
}

Test(products, products_of_many_tiles_are_right)
{
    struct fixture fixture = fixture_open();
    struct trial_list list = product_table(PRODUCTS_LARGE);
    if (!is_gpu(&fixture))
        list.count = 3; // these already have many of the CPU's blocks
    run_and_close(&fixture, list);
}

Test(products, random_products_are_right_1)
{
    run_random(0);
}

Test(products, random_products_are_right_2)
{
    run_random(1);
}

Test(products, random_products_are_right_3)
{
    run_random(2);
}

Test(products, relu_keeps_a_nan_on_every_route)
{
    struct fixture fixture = fixture_open();
    static const gemmd_dtype inputs[] = {GEMMD_BF16, GEMMD_F16, GEMMD_F32, GEMMD_F64, GEMMD_E4M3};
    size_t runs = 0;
    for (size_t i = 0; i < LENGTH_OF(inputs) * ROUTE_COUNT; i++) {
        struct trial trial = trial_make("relu", inputs[i % LENGTH_OF(inputs)], 1, 80, 72, 64, "nt");
        trial.product.options.activation = GEMMD_RELU;
        trial.nan_in_a = true;
        struct plan plan;
        if (!fixture_plan(&fixture, &trial, (gemmd_route)(i / LENGTH_OF(inputs)), &plan))
            continue;
        struct trial_data data = trial_data_make(&trial);
        cr_expect(fixture_run(&fixture, &data, &plan));
        trial_data_free(&data);
        runs++;
    }
    cr_expect_geq(runs, LENGTH_OF(inputs));
    fixture_close(&fixture);
}

static void run_packed(enum packed_group group)
{
    struct fixture fixture = fixture_open();
    struct trial_list list = packed_table(group);
    size_t counts[ROUTE_COUNT];
    fixture_run_all(&fixture, &list, counts);
    cr_expect_eq(counts[GEMMD_ROUTE_AUTO], list.count);
    free(list.trials);
    fixture_close(&fixture);
}

Test(packed, every_packing_is_right)
{
    run_packed(PACKED_SHAPES);
    run_packed(PACKED_TINY);
}

Test(packed, parts_of_a_packed_weight_are_right)
{
    run_packed(PACKED_PARTS);
}

Test(packed, nan_and_infinity_pass_through_a_packed_weight)
{
    run_packed(PACKED_NON_FINITE);
}

Test(packed, a_packed_weight_keeps_every_bit_of_its_scales)
{
    run_packed(PACKED_FULL_SCALES);
}

Test(packed, tiny_and_huge_scales_are_right)
{
    run_packed(PACKED_EXTREME_SCALES);
}

Test(packed, a_packed_weight_is_not_read_without_terms)
{
    run_packed(PACKED_NO_TERMS);
}

Test(packed, top_k_of_a_packed_weight_is_right)
{
    run_packed(PACKED_TOP_K);
}

Test(packed, any_view_of_a_packed_weight_reads_back_exactly)
{
    run_packed(PACKED_READ_BACK);
}

// The bits that each kind of row and column gave when it was first seen.
struct first_bits {
    bool seen[TRIAL_KINDS][TRIAL_KINDS];
    uint32_t bits[TRIAL_KINDS][TRIAL_KINDS];
};

static uint64_t count_other_bits(struct first_bits *first, const struct trial_data *data,
                                 const unsigned char *after)
{
    const struct view *d = &data->product.d;
    size_t size = dtype_size(d->dtype);
    uint64_t count = 0;
    for (uint64_t i = 0; i < d->rows; i++) {
        for (uint64_t j = 0; j < d->cols; j++) {
            uint32_t row = data->rows.of[i];
            uint32_t col = data->cols.of[j];
            uint32_t bits = 0;
            memcpy(&bits, after + d->start + (i * d->row_stride + j * d->col_stride) * size, size);
            if (!first->seen[row][col])
                first->bits[row][col] = bits;
            first->seen[row][col] = true;
            count += bits != first->bits[row][col];
        }
    }
    return count;
}

// The same values in many shapes, layouts and alignments. An f32 result hides no bit of a sum.
static struct trial reproducible_variant(gemmd_dtype input, uint64_t k, size_t variant)
{
    static const char *const layouts[] = {"nt", "nn", "tn", "tt"};
    static const uint64_t shapes[][2] = {
        {32, 32},  {1, 520},  {2, 31},    {16, 1031}, {17, 256},  {64, 64},    {65, 1},
        {129, 17}, {499, 96}, {998, 264}, {2051, 40}, {300, 300}, {3000, 136},
    };
    const uint64_t *shape = shapes[variant % LENGTH_OF(shapes)];
    struct trial trial =
        trial_make("reproducible", input, 1, shape[0], shape[1], k, layouts[variant % 4]);
    struct product *product = &trial.product;
    trial.values = TRIAL_UNIFORM;
    product->options.reproducible = true;
    product->d.dtype = dtype_accumulator(input);
    if (input != GEMMD_I8 && k % 2) {
        product->options.alpha.real = 0.3;
        product->options.activation = GEMMD_GELU;
        trial_add_bias(&trial, GEMMD_F32, variant % 2);
        trial_add_c(&trial, -0.7, GEMMD_F32, variant / 2 % 2);
    }
    for (enum operand operand = OPERAND_A; operand <= OPERAND_B; operand++) {
        struct view *view = &product->operands[operand];
        if (variant % 3 == 0)
            trial_align(view, view_layout(view));
        else if (variant % 6 == 1)
            trial_pad(view, view_layout(view));
        else
            trial_place(view, view_layout(view), variant % 8, variant % 2);
    }
    trial_place(&product->d, variant % 5 == 4, variant % 4, 0);
    return trial;
}

static void expect_same_bits(struct fixture *fixture, struct trial trial, struct first_bits *first)
{
    struct trial_data data = trial_data_make(&trial);
    for (gemmd_route route = GEMMD_ROUTE_AUTO; route <= GEMMD_ROUTE_REPACK_TMA; route++) {
        struct plan plan;
        if (route == GEMMD_ROUTE_CPU || !fixture_plan(fixture, &trial, route, &plan))
            continue;
        data.product.options.route = route;
        bool is_right = fixture_run(fixture, &data, &plan);
        uint64_t others = is_right ? count_other_bits(first, &data, fixture->host) : 0;
        if (others > 0 && fixture->failures++ < 6) {
            fprintf(stderr, "OTHER BITS in %" PRIu64 " elements, asked %s, took %s (%s)\n", others,
                    route_name(route), route_name(fixture->taken), plan.reason);
            trial_print(&trial, stderr);
        }
    }
    trial_data_free(&data);
}

Test(products, reproducible_bits_depend_on_the_values_alone)
{
    static const gemmd_dtype inputs[] = {GEMMD_BF16, GEMMD_F16, GEMMD_F32, GEMMD_I8};
    static const uint64_t depths[] = {77, 1280, 4099};
    struct fixture fixture = fixture_open();
    for (size_t i = 0; i < LENGTH_OF(inputs) * (is_gpu(&fixture) ? 3 : 2); i++) {
        struct first_bits first = {0};
        for (size_t variant = 0; variant < (is_gpu(&fixture) ? 26U : 13U); variant++)
            expect_same_bits(&fixture, reproducible_variant(inputs[i % 4], depths[i / 4], variant),
                             &first);
    }
    struct first_bits first = {0};
    for (uint64_t m = 499; m <= 998; m += 499) {
        uint64_t n = is_gpu(&fixture) ? 5120 : 160;
        struct trial layer = trial_make("reproducible layer", GEMMD_F32, 1, m, n, 1280, "nt");
        layer.values = TRIAL_UNIFORM;
        layer.product.options.reproducible = true;
        trial_add_bias(&layer, GEMMD_F32, 0);
        expect_same_bits(&fixture, layer, &first);
    }
    cr_expect_eq(fixture.failures, 0);
    fixture_close(&fixture);
}

Test(packed, reproducible_bits_depend_on_the_values_alone)
{
    struct fixture fixture = fixture_open();
    for (gemmd_packing type = GEMMD_PACKED_INT4; type <= GEMMD_PACKED_FP8; type++) {
        struct first_bits first = {0};
        struct packing packing = {.cols = 1101, .type = type, .group = 64};
        for (size_t variant = 0; variant < 12; variant++) {
            struct trial trial =
                reproducible_variant(type % 2 ? GEMMD_BF16 : GEMMD_F16, packing.cols, variant);
            trial_pack_b(&trial, packing, trial.product.b.cols, 0, 0);
            expect_same_bits(&fixture, trial, &first);
        }
    }
    cr_expect_eq(fixture.failures, 0);
    fixture_close(&fixture);
}
