#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/seeded.h"
#include "vocabulary/dtype.h"

#define MATRIX(type, cols) SHAPE(type, 8191, 0, cols, "nn"), .offsets = {1}
#define LAYER(rows) SHAPE(GEMMD_BF16, rows, 14336, 4096, "nt")
#define PACKED(codes) .type = (codes), .group = 128

static const struct kernel_case suite[] = {
    {"odd-511", .shape = {CUBE(GEMMD_BF16, 511, "nt")}},
    {"odd-1023", .shape = {CUBE(GEMMD_BF16, 1023, "nt")}},
    {"odd-2047", .shape = {CUBE(GEMMD_BF16, 2047, "nt")}},
    {"odd-4095", .shape = {CUBE(GEMMD_BF16, 4095, "nt")}},
    {"odd-4095-nn", .shape = {CUBE(GEMMD_BF16, 4095, "nn")}},
    {"odd-8191", .shape = {CUBE(GEMMD_BF16, 8191, "nt")}},
    {"offset-4096", .shape = {CUBE(GEMMD_BF16, 4096, "nt"), .offsets = {1, 1, 1}}},
    {"gpt2-head", .shape = {SHAPE(GEMMD_BF16, 8192, 50257, 768, "nt")}},
    {"gpt2-head-grad", .shape = {SHAPE(GEMMD_BF16, 8192, 768, 50257, "nn")}},
    {"bert-head", .shape = {SHAPE(GEMMD_BF16, 4096, 30522, 1024, "nt")}},
    {"skinny-gpt2", .shape = {SHAPE(GEMMD_BF16, 16, 50257, 768, "nn")}},
    {"skinny-odd", .shape = {SHAPE(GEMMD_BF16, 16, 14335, 4095, "nt")}},
    {"tf32-odd", .shape = {CUBE(GEMMD_F32, 4095, "nt"), .precision = GEMMD_PRECISION_TF32}},
    {"f64-odd", .shape = {CUBE(GEMMD_F64, 4095, "nt")}},
    {"int8-nn", .shape = {CUBE(GEMMD_I8, 4096, "nn")}},
    {"fp8-odd", .shape = {CUBE(GEMMD_E4M3, 4095, "nt")}},
    {"aligned-4096", .shape = {CUBE(GEMMD_BF16, 4096, "nt")}},
    {"aligned-skinny", .shape = {SHAPE(GEMMD_BF16, 16, 14336, 4096, "nt")}},
    {"tma-4096", .shape = {CUBE(GEMMD_BF16, 4096, "nt"), .route = GEMMD_ROUTE_TMA}},
    {"reproducible-4096", .shape = {CUBE(GEMMD_BF16, 4096, "nt"), .reproducible = true}},
    {"reproducible-skinny",
     .shape = {SHAPE(GEMMD_BF16, 16, 14336, 4096, "nt"), .reproducible = true}},
    {"fp8-epilogue", .shape = {CUBE(GEMMD_E4M3, 4096, "nt")}, .has_epilogue = true},

    {"f32-4096", .shape = {CUBE(GEMMD_F32, 4096, "nt")}},
    {"f32-odd-4095", .shape = {CUBE(GEMMD_F32, 4095, "nn")}},
    {"f32-tiny", .shape = {CUBE(GEMMD_F32, 4096, "nt")}, .has_subnormal = true},
    {"f16x3-4096", .shape = {CUBE(GEMMD_F32, 4096, "nt"), .precision = GEMMD_PRECISION_F16X3}},
    {"c64-4096", .shape = {CUBE(GEMMD_C64, 4096, "nt")}},

    {"int4-1", .shape = {LAYER(1)}, .packing = {PACKED(GEMMD_PACKED_INT4)}},
    {"int4-16", .shape = {LAYER(16)}, .packing = {PACKED(GEMMD_PACKED_INT4)}},
    {"int4-64", .shape = {LAYER(64)}, .packing = {PACKED(GEMMD_PACKED_INT4)}},
    {"int4-4096", .shape = {LAYER(4096)}, .packing = {PACKED(GEMMD_PACKED_INT4)}},
    {"int4-odd", .shape = {SHAPE(GEMMD_BF16, 16, 10943, 7391, "nt")},
     .packing = {PACKED(GEMMD_PACKED_INT4)}},
    {"int8-16", .shape = {LAYER(16)}, .packing = {PACKED(GEMMD_PACKED_INT8)}},
    {"fp8-16", .shape = {LAYER(16)}, .packing = {PACKED(GEMMD_PACKED_FP8), .blocks = true}},

    {"odd-vocabulary", .shape = {SHAPE(GEMMD_BF16, 16, 248077, 2560, "nt")}, .twin_n = 248192},
    {"cube-2040", .shape = {CUBE(GEMMD_BF16, 2040, "nt")}},
    {"cube-2055", .shape = {CUBE(GEMMD_BF16, 2055, "nt")}},
    {"cube-2056", .shape = {CUBE(GEMMD_BF16, 2056, "nt")}},
    {"cube-2057", .shape = {CUBE(GEMMD_BF16, 2057, "nt")}},

    {"repack-i8", .shape = {MATRIX(GEMMD_I8, 32767)}, .work = WORK_REPACK},
    {"repack-bf16", .shape = {MATRIX(GEMMD_BF16, 16383)}, .work = WORK_REPACK},
    {"repack-f32", .shape = {MATRIX(GEMMD_F32, 8191)}, .work = WORK_REPACK},
    {"repack-f64", .shape = {MATRIX(GEMMD_F64, 4095)}, .work = WORK_REPACK},
    {"repack-c128", .shape = {MATRIX(GEMMD_C128, 2047)}, .work = WORK_REPACK},
    {"transpose-i8", .shape = {MATRIX(GEMMD_I8, 32767)}, .work = WORK_TRANSPOSE},
    {"transpose-bf16", .shape = {MATRIX(GEMMD_BF16, 16383)}, .work = WORK_TRANSPOSE},
    {"transpose-f32", .shape = {MATRIX(GEMMD_F32, 8191)}, .work = WORK_TRANSPOSE},
    {"transpose-f64", .shape = {MATRIX(GEMMD_F64, 4095)}, .work = WORK_TRANSPOSE},
    {"transpose-c128", .shape = {MATRIX(GEMMD_C128, 2047)}, .work = WORK_TRANSPOSE},
};

static void add(struct kernel_cases *cases, struct kernel_case item)
{
    cases->items = realloc(cases->items, (cases->count + 1) * sizeof item);
    if (!cases->items)
        abort();
    cases->items[cases->count++] = item;
}

static void add_listed(struct kernel_cases *cases, struct shape shape, struct packing packing)
{
    if (packing_is_present(&packing)) {
        if (!dtype_is_half(shape.dtype))
            return;
        shape.layout[1] = 't';
        shape.offsets[1] = 0;
    }
    struct kernel_case item = {.shape = shape, .packing = packing, .is_listed = true};
    shape_name(&shape, item.name);
    size_t length = strlen(item.name);
    if (packing_is_present(&packing))
        snprintf(item.name + length, sizeof item.name - length, "-%s", packing_name(packing.type));
    add(cases, item);
}

bool kernel_case_select(const struct options *options, struct kernel_cases *cases,
                        struct error *error)
{
    *cases = (struct kernel_cases){0};
    struct shapes shapes;
    bool is_listed = shape_list(options, &shapes, error);
    for (size_t i = 0; i < shapes.count; i++)
        add_listed(cases, shapes.items[i], options->packing);
    free(shapes.items);

    for (size_t i = 0; !options_list_shapes(options) && i < LENGTH_OF(suite); i++) {
        struct kernel_case item = suite[i];
        if (options->route != GEMMD_ROUTE_AUTO)
            item.shape.route = options->route;
        if (options_select(options, item.name))
            add(cases, item);
    }
    return is_listed;
}

struct kernel_case kernel_case_twin(const struct kernel_case *of)
{
    struct shape twin = shape_twin(&of->shape);
    if (of->twin_n > 0)
        twin.n = of->twin_n;
    return (struct kernel_case){
        .shape = twin, .packing = of->packing, .is_widened = packing_is_present(&of->packing)};
}
