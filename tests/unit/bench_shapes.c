// The benchmark's choice of cases, which needs no GPU.
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/kernel/cases.h"

TestSuite(bench_shapes, .timeout = 60);

static bool read_shapes(const char *text, struct kernel_cases *cases, struct error *error)
{
    int file = memfd_create("shapes", MFD_CLOEXEC);
    cr_assert_eq(write(file, text, strlen(text)), (ssize_t)strlen(text));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    bool is_read = kernel_case_select(&(struct options){.shapes = path}, cases, error);
    close(file);
    return is_read;
}

Test(bench_shapes, a_file_gives_its_shapes_with_or_without_the_later_columns)
{
    struct kernel_cases cases;
    struct error error;
    cr_assert(read_shapes("dtype,m,n,k,layout\r\nbf16, 16,50257,768,nn\r\n\n# a remark\n"
                          "f32,3,4,5,tn,1,0,2,6,1",
                          &cases, &error),
              "%s", error.message);
    cr_assert_eq(cases.count, 2);
    cr_expect_str_eq(cases.items[0].name, "bf16-16x50257x768-nn");
    cr_expect_str_eq(cases.items[1].name, "tf32-6x3x4x5-tn+1.0.2");
    struct product product = shape_product(&cases.items[1].shape);
    cr_expect(product_is_tf32(&product) && product.d.batch == 6 && product.a.start == 4 &&
              product.d.start == 8);
    cr_expect(product.a.row_stride == 1 && product.b.col_stride == 1);
    struct shape twin = kernel_case_twin(&cases.items[0]).shape;
    cr_expect(twin.m == 16 && twin.n == 50304 && twin.k == 768 && strcmp(twin.layout, "nt") == 0);
    free(cases.items);
}

Test(bench_shapes, the_last_column_may_name_a_precision)
{
    struct kernel_cases cases;
    struct error error;
    cr_assert(
        read_shapes("f32,3,4,5,nt,0,0,0,1,f16x3\nc64,3,4,5,nt,0,0,0,1,ieee\n", &cases, &error),
        "%s", error.message);
    cr_expect_str_eq(cases.items[0].name, "f32-f16x3-3x4x5-nt");
    cr_expect_eq(shape_product(&cases.items[0].shape).options.precision, GEMMD_PRECISION_F16X3);
    cr_expect_eq(shape_product(&cases.items[1].shape).options.precision, GEMMD_PRECISION_IEEE);
    free(cases.items);
}

Test(bench_shapes, a_bad_line_is_refused_with_its_number)
{
    static const char *const files[][2] = {
        {"f16,1,1,1,nt\nf17,1,1,1,nt\n", ":2: dtype"},
        {"f16,1,0,1,nt\n", ":1: m, n, k"},
        {"f16,1,1,1\n", ":1: layout"},
        {"f16,1,1,1,nt,-1\n", ":1: an offset"},
        {"f16,1,1,1,nt,0,0,0,1,1\n", ":1: tf32"},
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        struct kernel_cases cases;
        struct error error = {0};
        cr_expect_not(read_shapes(files[i][0], &cases, &error));
        cr_expect_not_null(strstr(error.message, files[i][1]), "%s", error.message);
        free(cases.items);
    }
}

Test(bench_shapes, a_sweep_depends_on_its_seed_alone)
{
    struct kernel_cases sweeps[3];
    struct error error;
    for (unsigned i = 0; i < 3; i++)
        cr_assert(
            kernel_case_select(&(struct options){.sweep = 300, .seed = i / 2}, &sweeps[i], &error));
    cr_assert_eq(sweeps[0].count, 300);
    cr_expect_str_eq(sweeps[0].items[299].name, sweeps[1].items[299].name);
    cr_expect_str_neq(sweeps[0].items[299].name, sweeps[2].items[299].name);
    for (unsigned i = 0; i < 3; i++)
        free(sweeps[i].items);
}

Test(bench_shapes, the_dense_peer_of_an_odd_packed_weight_is_its_aligned_twin)
{
    struct options options = {.cases = {"int4-odd"}, .case_count = 1};
    struct kernel_cases cases;
    cr_assert(kernel_case_select(&options, &cases, &(struct error){0}));
    cr_assert_eq(cases.count, 1);
    struct kernel_case twin = kernel_case_twin(&cases.items[0]);
    cr_expect(twin.is_widened && twin.shape.n == 10944 && twin.shape.k == 7424);
    free(cases.items);
}

Test(bench_shapes, a_packing_applies_to_the_16_bit_shapes_of_a_list)
{
    char *words[] = {"gemmd-bench", "--sweep", "40", "--packing", "fp8,128x128"};
    struct options options = options_parse(sizeof words / sizeof *words, words);
    struct kernel_cases cases;
    cr_assert(kernel_case_select(&options, &cases, &(struct error){0}));
    cr_expect(cases.count > 0 && cases.count < 40);
    for (const struct kernel_case *item = cases.items; item < cases.items + cases.count; item++) {
        cr_expect_str_eq(packing_describe(&item->packing).text, "fp8 in blocks");
        cr_expect(item->shape.dtype == GEMMD_F16 || item->shape.dtype == GEMMD_BF16);
        cr_expect(item->shape.layout[1] == 't' && item->shape.offsets[1] == 0);
    }
    free(cases.items);
}
