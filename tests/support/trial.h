// A trial: one product to test, and the kind of values in it. It is plain data and has no memory
// yet: each view's `start` is an offset from some address on 256 bytes. trial_data.h fills it.
#pragma once

#include <stdio.h>

#include "packed/drawn_row.h"
#include "vocabulary/product.h"

enum trial_values {
    // Small whole numbers. Every sum is exact in any order, so one wrong term shows at any k.
    TRIAL_WHOLE,
    TRIAL_UNIFORM,  // in [-1, 1], using every bit of the type
    TRIAL_IDENTITY, // A is all 1024.5, which TF32 cannot hold, and B is the identity
};

struct trial {
    const char *name;
    struct product product;
    enum trial_values values;
    uint64_t seed;
    double max_sum_error; // tightens the derived bound, unless 0
    bool c_is_d;
    bool inputs_share_memory; // the offsets of A and B count from one address
    bool nan_in_a;            // in the first column of some rows
    bool infinity_in_a;       // in the last column of others

    // With a packing, B is a view of the values of a weight with so many rows.
    uint64_t weight_rows;
    enum drawn_scales scales; // unless the values are whole
};

// Packed operands and a row-major D of the default type. In `layout`, the first letter is A's and
// the second B's: 'n' is row-major and 't' column-major.
struct trial trial_make(const char *name, gemmd_dtype dtype, uint64_t batch, uint64_t m, uint64_t n,
                        uint64_t k, const char *layout);

// Lays a view out anew: `offset` elements from its memory's start, with `gap` elements between its
// lines and between its matrices.
void trial_place(struct view *view, enum view_layout order, uint64_t offset, uint64_t gap);
// The same with the least gap that puts every line on 16 bytes.
void trial_align(struct view *view, enum view_layout order);
// The same in the service's own layout.
void trial_pad(struct view *view, enum view_layout order);

// Each adds a packed operand. Without a type, C is D itself.
void trial_add_c(struct trial *trial, double beta, gemmd_dtype dtype, enum view_layout order);
void trial_add_bias(struct trial *trial, gemmd_dtype dtype, uint64_t offset);
void trial_add_gate(struct trial *trial, gemmd_dtype dtype, enum view_layout order);
void trial_add_scales(struct trial *trial, bool each_row, bool each_column);

// Makes B the transpose of a block of a packed weight, which begins at this row and column.
void trial_pack_b(struct trial *trial, struct packing packing, uint64_t rows, uint64_t first_row,
                  uint64_t first_col);

// Gives it a random type of D, places for A and D, and epilogue.
void trial_vary(struct trial *trial, uint64_t *state);
// Any valid product, with no extent above `max_extent`.
struct trial trial_random(uint64_t *state, uint64_t max_extent);

void trial_print(const struct trial *trial, FILE *to);
void trial_print_view(const char *name, const struct view *view, FILE *to);
