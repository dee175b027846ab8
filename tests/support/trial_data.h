// A trial's operands in one image of memory, and the check of what a back end made of it. Every
// byte that is not an input to be read is TRIAL_POISON, a NaN in every float type: D itself, the
// gaps between lines, the guards around each operand, C when beta is 0, A and B when alpha is.
//
// Each row, column and matrix is a copy of one of a few kinds, chosen by a hash of its index. So
// the reference is small at any size, yet every element of D is checked, and a misplaced one shows.
#pragma once

#include "reference.h"
#include "trial.h"

enum {
    TRIAL_POISON = 0xff,
    TRIAL_KINDS = 32, // of rows and of columns
};

// The first `count` indices are the kinds themselves. The rest depend on nothing but the index.
struct trial_kinds {
    uint64_t count;
    uint32_t *of;
};

struct trial_data {
    struct trial trial;
    struct product product; // validated; its views count from the start of the image
    unsigned char *image;   // to be placed on 256 bytes
    uint64_t size;          // a multiple of 256
    struct trial_kinds matrices, rows, cols;
    struct expectation *expected; // by the kinds of matrix, row and column
};

// The validated product as trial_data_make will place it, and the size of its image. Like the next
// it aborts on a trial that is not valid, or without memory.
struct product trial_data_layout(const struct trial *trial, uint64_t *size);
struct trial_data trial_data_make(const struct trial *trial);
void trial_data_free(struct trial_data *data);
// The product, for a copy of the image at `address`.
struct product trial_data_product_at(const struct trial_data *data, uint64_t address);

// Both say what is wrong on `report`, with the trial. The first checks a result that lies anywhere:
// `d` has D's type and shape and holds a host address.
bool trial_data_check_result(const struct trial_data *data, const struct view *d, FILE *report);
// Checks the whole image after the product: D is right, and no other byte has changed.
bool trial_data_check_image(const struct trial_data *data, const unsigned char *after,
                            FILE *report);
