// The one table of products that every back end and route must get right, directly and through the
// service. Only the service itself can make a `padded` view, so a client skips or unpads those.
#pragma once

#include <stddef.h>

#include "trial.h"

enum product_group {
    PRODUCTS_LAYOUTS,   // every type in every order of A, B and D, aligned, misaligned and padded
    PRODUCTS_EDGES,     // extents around the sizes of tiles, and the smallest ones
    PRODUCTS_EPILOGUES, // alpha, beta, C, bias, scales and activations; k = 0 and alpha = 0
    PRODUCTS_BATCHES,   // also inputs that repeat or overlap themselves
    PRODUCTS_SKINNY,    // a long k, which gets split
    PRODUCTS_REPORTED,  // what has gone wrong in other projects
    PRODUCTS_LARGE,     // more tiles than a GPU has processors; slow on a CPU
    PRODUCT_GROUP_COUNT,
};

struct trial_list {
    struct trial *trials; // the caller frees them
    size_t count;
};

// It gives the trial a seed of its own.
void trial_list_add(struct trial_list *list, struct trial trial);

struct trial_list product_table(enum product_group group);
// `count` random trials.
struct trial_list product_table_random(uint64_t seed, size_t count, uint64_t max_extent);
