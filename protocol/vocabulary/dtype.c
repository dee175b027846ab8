#include "dtype.h"

#include <string.h>

struct dtype_facts {
    const char *name;
    unsigned size;
    gemmd_dtype accumulator;
    gemmd_dtype default_output;
};

static const struct dtype_facts table[DTYPE_COUNT] = {
    [GEMMD_DTYPE_NONE] = {"none", 0, GEMMD_DTYPE_NONE, GEMMD_DTYPE_NONE},
    [GEMMD_F64] = {"f64", 8, GEMMD_F64, GEMMD_F64},
    [GEMMD_F32] = {"f32", 4, GEMMD_F32, GEMMD_F32},
    [GEMMD_F16] = {"f16", 2, GEMMD_F32, GEMMD_F16},
    [GEMMD_BF16] = {"bf16", 2, GEMMD_F32, GEMMD_BF16},
    [GEMMD_E4M3] = {"e4m3", 1, GEMMD_F32, GEMMD_BF16},
    [GEMMD_E5M2] = {"e5m2", 1, GEMMD_F32, GEMMD_BF16},
    [GEMMD_I8] = {"i8", 1, GEMMD_I32, GEMMD_I32},
    [GEMMD_I32] = {"i32", 4, GEMMD_DTYPE_NONE, GEMMD_DTYPE_NONE},
    [GEMMD_C64] = {"c64", 8, GEMMD_C64, GEMMD_C64},
    [GEMMD_C128] = {"c128", 16, GEMMD_C128, GEMMD_C128},
};

static const struct dtype_facts *facts(gemmd_dtype dtype)
{
    return &table[(unsigned)dtype < DTYPE_COUNT ? dtype : GEMMD_DTYPE_NONE];
}

const char *dtype_name(gemmd_dtype dtype)
{
    return facts(dtype)->name;
}

bool dtype_parse(const char *name, gemmd_dtype *dtype)
{
    for (unsigned i = GEMMD_DTYPE_NONE + 1; i < DTYPE_COUNT; i++) {
        if (strcmp(name, table[i].name) == 0) {
            *dtype = (gemmd_dtype)i;
            return true;
        }
    }
    return false;
}

unsigned dtype_size(gemmd_dtype dtype)
{
    return facts(dtype)->size;
}

bool dtype_is_half(gemmd_dtype dtype)
{
    return dtype == GEMMD_F16 || dtype == GEMMD_BF16;
}

bool dtype_is_fp8(gemmd_dtype dtype)
{
    return dtype == GEMMD_E4M3 || dtype == GEMMD_E5M2;
}

gemmd_dtype dtype_accumulator(gemmd_dtype input)
{
    return facts(input)->accumulator;
}

gemmd_dtype dtype_default_output(gemmd_dtype input)
{
    return facts(input)->default_output;
}

bool dtype_can_output(gemmd_dtype input, gemmd_dtype output)
{
    if (dtype_is_half(input) || dtype_is_fp8(input))
        return dtype_is_half(output) || output == GEMMD_F32;
    return output != GEMMD_DTYPE_NONE && output == dtype_accumulator(input);
}
