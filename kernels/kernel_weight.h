// A packed B in the form that kernels take. vocabulary/packing.h describes its records.
#pragma once

#include "kernel_product.h"

struct kernel_weight {
    uint64_t records;   // of row 0 of the whole matrix
    uint64_t positions; // of its columns, or 0 unless it is reordered
    uint64_t first;     // B's first element, as a row-major index in the whole
    unsigned cols, groups;
    unsigned group_log2;          // of a group's columns; 31 for a whole row
    unsigned scales, zeros, size; // bytes, in a record
    gemmd_packing type;
};

struct kernel_weight kernel_weight_of(const struct product *product);
