// The products with a packed B that every back end must get right.
#pragma once

#include "support/product_table.h"

enum packed_group {
    // These have a sum and a plain D, and so candidates. The weights of the first three fit A's
    // type.
    PACKED_SHAPES,         // every packing, with any A, D and epilogue
    PACKED_PARTS,          // of a larger weight, as the service cuts them
    PACKED_NON_FINITE,     // in A
    PACKED_FULL_SCALES,    // whose values no 16-bit type holds
    PACKED_EXTREME_SCALES, // far outside f16
    PACKED_TINY,           // a few of the above, for slow tools
    // These have only the planner's choice.
    PACKED_NO_TERMS,
    PACKED_TOP_K,
    PACKED_READ_BACK,
    PACKED_GROUP_COUNT,
};

struct trial_list packed_table(enum packed_group group);
