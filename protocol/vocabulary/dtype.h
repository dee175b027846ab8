// Element types: their names and sizes, and what a product of each accumulates in and may write.
#pragma once

#include <stdbool.h>

#include "gemmd_types.h"

enum {
    DTYPE_COUNT = GEMMD_C128 + 1,
};

const char *dtype_name(gemmd_dtype dtype);
bool dtype_parse(const char *name, gemmd_dtype *dtype);
unsigned dtype_size(gemmd_dtype dtype); // in bytes; 0 for what is no type

bool dtype_is_half(gemmd_dtype dtype); // f16 or bf16
bool dtype_is_fp8(gemmd_dtype dtype);

static inline bool dtype_is_complex(gemmd_dtype dtype)
{
    return dtype == GEMMD_C64 || dtype == GEMMD_C128;
}

// For A and B of type `input`. Both give GEMMD_DTYPE_NONE if that is no input type.
gemmd_dtype dtype_accumulator(gemmd_dtype input);
gemmd_dtype dtype_default_output(gemmd_dtype input);
// Whether D, C, the bias and the gate, each on its own, may have the type `output`.
bool dtype_can_output(gemmd_dtype input, gemmd_dtype output);

static inline bool dtype_is_single(gemmd_dtype dtype)
{
    return dtype == GEMMD_F32 || dtype == GEMMD_C64;
}
