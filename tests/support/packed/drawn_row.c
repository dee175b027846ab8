#include "drawn_row.h"

#include <math.h>
#include <stdlib.h>

#include "support/seeded.h"
#include "vocabulary/element.h"

enum {
    FP8_SIGN = 0x80,
    FP8_HALF = 0x30,
    FP8_SIXTEEN = 0x58,
    FP8_NAN = 0x7f,
    ZERO_POINTS = 17, // GPTQ's reach 16
};

static uint8_t draw_code(gemmd_packing type, enum drawn_scales scales, uint64_t *state)
{
    if (type != GEMMD_PACKED_FP8)
        return (uint8_t)seeded_below(state, type == GEMMD_PACKED_INT4 ? 16 : 256);
    uint64_t magnitude = scales == DRAWN_EXACT
                             ? FP8_HALF + seeded_below(state, FP8_SIXTEEN - FP8_HALF)
                             : seeded_below(state, FP8_NAN);
    return (uint8_t)(magnitude | (seeded_one_in(state, 2) ? FP8_SIGN : 0));
}

static float draw_scale(gemmd_packing type, enum drawn_scales scales, uint64_t *state)
{
    // A code of int8 has seven of bf16's eight bits, and the others have four.
    int fraction_bits = scales == DRAWN_EXACT || type == GEMMD_PACKED_INT8 ? 0 : 3;
    if (scales == DRAWN_FULL)
        fraction_bits = FLT_MANT_DIG - 1;
    uint64_t one = UINT64_C(1) << fraction_bits;
    bool has_small_codes =
        type == GEMMD_PACKED_INT4 || (type == GEMMD_PACKED_FP8 && scales == DRAWN_EXACT);
    int exponent = (has_small_codes ? -4 : -8) + (int)seeded_below(state, 3);
    float scale = ldexpf((float)(one + seeded_below(state, one)), exponent - fraction_bits);
    return seeded_one_in(state, 4) ? -scale : scale;
}

void drawn_row_make(const struct packing *packing, enum drawn_scales scales, uint64_t seed,
                    uint8_t *record, float *values)
{
    static const float extremes[] = {0x1p-100F, 0x1p-30F, 1, 0x1p20F, 0x1p100F};
    struct packing_record layout = packing_record(packing);
    gemmd_packing type = packing->type;
    uint64_t state = seeded_hash(seed);
    float factor = scales == DRAWN_EXTREME ? SEEDED_PICK(&state, extremes) : 1;
    uint8_t *codes = malloc(packing->cols), *zeros = calloc(layout.groups, 1);
    float *of_group = calloc(layout.groups, sizeof *of_group);
    if (!codes || !zeros || !of_group)
        abort();
    for (uint64_t group = 0; group < layout.groups; group++) {
        of_group[group] = factor * draw_scale(type, scales, &state);
        zeros[group] = type == GEMMD_PACKED_INT4 ? (uint8_t)seeded_below(&state, ZERO_POINTS) : 0;
    }
    for (uint64_t i = 0; i < packing->cols; i++)
        codes[i] = draw_code(type, scales, &state);
    element_convert(values, GEMMD_F32, codes, type == GEMMD_PACKED_FP8 ? GEMMD_E4M3 : GEMMD_I8,
                    packing->cols);
    for (uint64_t i = 0; i < packing->cols; i++) {
        uint64_t group = i / layout.group_cols;
        values[i] = of_group[group] * (values[i] - (float)zeros[group]);
    }
    packing_store(packing, record, codes, of_group, zeros);
    free(codes);
    free(zeros);
    free(of_group);
}
