// The `padded` route for a few rows of any type, layout and alignment: one launch, in which each
// block takes all of k for a few columns. It is for the types that have no kernel on tensor cores.
#pragma once

#include "kernels/kernel_product.h"

enum {
    THIN_TILE = 1, // what a plan's `tile` is for this kernel; for the plain form it is 0
    THIN_ROWS = 4, // of D, for each block, unless there are only one or two
    THIN_COLS = 32,
    THIN_STEP = 256, // along k
    THIN_MOST_ROWS = 16,
};

// The share of B that makes up its launch_cached_bytes.
KERNEL_ARITHMETIC float thin_cached_share(const struct kernel_product *product,
                                          unsigned element_size, uint64_t cache_size)
{
    bool is_read_once =
        product->m <= THIN_ROWS && (product->batch == 1 || product->b.batch_stride > 0);
    uint64_t size = product->batch * product->n * product->k * element_size;
    uint64_t cached_size = launch_cached_bytes(size, cache_size);
    return is_read_once && cached_size < size ? (float)cached_size / (float)size : 1;
}

KERNEL_LAUNCHER launch_status thin_prepare(void);
// The tile suits m ≤ n.
KERNEL_LAUNCHER launch_status thin_launch(const struct launch_context *context,
                                          const struct kernel_product *product);
