// Which product each place of a bounded cache belongs to. The cache keeps its values in an array of
// its own, by the same index. A zeroed table is empty.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "vocabulary/product.h"

enum {
    KEY_TABLE_SETS = 256,
    KEY_TABLE_WAYS = 4,
    KEY_TABLE_SIZE = KEY_TABLE_SETS * KEY_TABLE_WAYS,
};

// All of a product that a plan or a cuBLASLt algorithm may depend on: types, shapes, strides and
// alignments, the bias's included, but no address.
struct product_key {
    struct operand_key {
        uint64_t form; // the type, the flags and the alignment of the start
        uint64_t shape[3], strides[3];
    } operands[OPERAND_COUNT];
    struct product_options options;
    uint64_t variant;
};

struct key_table {
    struct product_key keys[KEY_TABLE_SIZE];
    uint64_t last_use[KEY_TABLE_SIZE];
    uint64_t uses;
};

// Gives the product's place. If it had none, it takes the least recently used of its set, and the
// result is false: the value there is another product's.
bool key_table_find(struct key_table *table, const struct product *product, unsigned *place);
// The same where a product can have several places, which the caller's own bytes tell apart. They
// are whole words, and only their hash is kept.
bool key_table_find_variant(struct key_table *table, const struct product *product,
                            const void *variant, size_t size, unsigned *place);
void key_table_forget(struct key_table *table, unsigned place);
