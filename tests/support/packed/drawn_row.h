// One row of a packed matrix with seeded codes, scales and zero points, beside the values that they
// stand for. Those are worked out here, not read from the record.
#pragma once

#include "vocabulary/packing.h"

// Scales have either sign. With the first two, every value is under 2^5 and fits f16 and bf16.
enum drawn_scales {
    DRAWN_SHORT,   // as many bits as 16-bit values leave room for, and every code but NaN
    DRAWN_EXACT,   // powers of two, and fp8 codes from a narrow range: sums are exact in f32
    DRAWN_FULL,    // all 24 bits
    DRAWN_EXTREME, // short ones times a row's own factor, from 2^-100 to 2^100
};

// `values` gets one for each position. It aborts without memory.
void drawn_row_make(const struct packing *packing, enum drawn_scales scales, uint64_t seed,
                    uint8_t *record, float *values);
