// A packed weight an element at a time, on any card.
#pragma once

#include "kernels/kernel_weight.h"

enum {
    UNPACK_ROWS = 8, // of D, for each block
    UNPACK_COLS = 8,
};

KERNEL_LAUNCHER launch_status unpack_prepare(void);

// The product, for an A of any layout and alignment. An element's sum does not depend on its place.
KERNEL_LAUNCHER launch_status unpack_launch_product(const struct launch_context *context,
                                                    const struct kernel_product *product,
                                                    const struct kernel_weight *weight);

// Writes values of the weight to a row-major D of f32. The strides of `from` count values. Beyond
// its first `rows` and `cols`, D gets zeros.
KERNEL_LAUNCHER launch_status unpack_launch_values(const struct launch_context *context,
                                                   const struct kernel_product *product,
                                                   const struct kernel_weight *weight,
                                                   const struct kernel_matrix *from, uint64_t rows,
                                                   uint64_t cols);

// Moves each element of A to the position of its column in a reordered weight. The rows of `to` are
// as long as the weight's, and have zeros where nothing lands.
KERNEL_LAUNCHER launch_status unpack_launch_reorder(const struct launch_context *context,
                                                    const struct kernel_product *product,
                                                    const struct kernel_weight *weight,
                                                    const struct kernel_input *to);
