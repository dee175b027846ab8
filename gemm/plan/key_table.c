#include "key_table.h"

#include <string.h>

_Static_assert(sizeof(struct product_options) % sizeof(uint64_t) == 0, "it is hashed in words");

static uint64_t append(uint64_t fields, unsigned field)
{
    return fields << 9 | field;
}

// Of alpha and beta it matters only whether they are 0, 1 or anything else.
static struct scalar scalar_class(struct scalar scalar)
{
    return (struct scalar){.real = scalar_equals(scalar, 0) ? 0 : scalar_equals(scalar, 1) ? 1 : 2};
}

static struct operand_key operand_key_of(const struct view *view)
{
    if (!view_is_present(view))
        return (struct operand_key){0};
    uint64_t start = view->start | VIEW_MAX_ALIGNMENT;
    uint64_t form = append(append(view->dtype, view->conjugate), view->rounded);
    return (struct operand_key){
        .form = append(form, (unsigned)(start & -start)),
        .shape = {view->batch, view->rows, view->cols},
        .strides = {view->batch_stride, view->row_stride, view->col_stride},
    };
}

static void make_key(struct product_key *key, const struct product *product)
{
    for (unsigned i = 0; i < OPERAND_COUNT; i++)
        key->operands[i] = operand_key_of(&product->operands[i]);
    key->options = product->options;
    key->options.alpha = scalar_class(product->options.alpha);
    key->options.beta = scalar_class(product->options.beta);
}

static inline uint64_t mix(uint64_t hash, const void *words, size_t size)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, (const char *)words + at, sizeof word);
        hash = (hash + word) * golden_ratio;
    }
    return (hash ^ hash >> 32) * golden_ratio;
}

// Most operands are absent.
static unsigned set_of(const struct product_key *key)
{
    uint64_t hash = mix(key->variant, &key->options, sizeof key->options);
    for (unsigned i = 0; i < OPERAND_COUNT; i++) {
        if (key->operands[i].form != 0)
            hash = mix(hash + i, &key->operands[i], sizeof *key->operands);
    }
    return (unsigned)(hash >> 48) % KEY_TABLE_SETS;
}

bool key_table_find_variant(struct key_table *table, const struct product *product,
                            const void *variant, size_t size, unsigned *place)
{
    struct product_key key;
    make_key(&key, product);
    key.variant = mix(0, variant, size);
    unsigned first = set_of(&key) * KEY_TABLE_WAYS;
    bool found = false;
    *place = first;
    for (unsigned i = first; i < first + KEY_TABLE_WAYS && !found; i++) {
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): a key has no gaps
        found = memcmp(&table->keys[i], &key, sizeof key) == 0;
        if (found || table->last_use[i] < table->last_use[*place])
            *place = i;
    }
    if (!found)
        table->keys[*place] = key;
    table->last_use[*place] = ++table->uses;
    return found;
}

bool key_table_find(struct key_table *table, const struct product *product, unsigned *place)
{
    return key_table_find_variant(table, product, NULL, 0, place);
}

void key_table_forget(struct key_table *table, unsigned place)
{
    table->keys[place] = (struct product_key){0};
    table->last_use[place] = 0;
}
