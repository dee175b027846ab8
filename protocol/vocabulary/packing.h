// A packed matrix: a weight that keeps a code of 4 or 8 bits for each element, and a scale for each
// group of a row's elements.
//
// No view knows of codes. To those who read it, it is a row-major matrix of f32 that lies nowhere.
// In memory it is a matrix of bytes with one *record* for each row: the codes, the scales and the
// zero points. So it is summed, moved, kept and appended to like any other.
//
// The groups of a reordered matrix are not runs of columns. Its first records hold a u32 for each
// column instead: the *position* at which every row keeps that column's code.
#pragma once

#include <float.h>
#include <stdbool.h>
#include <stdint.h>

#include "error.h"
#include "view.h"

#define PACKING_LARGEST_VALUE (FLT_MAX / 2) // to quantise, so that the nearest one is finite

#ifdef __CUDACC__
#define PACKING_ARITHMETIC __host__ __device__ constexpr
#else
#define PACKING_ARITHMETIC static inline
#endif

enum {
    PACKING_BLOCK = 128, // rows and columns
    PACKING_LINE = 64,   // bytes of codes, within which they are shuffled
};

// It has no gaps, since it is among a product's options.
struct packing {
    uint64_t cols;
    gemmd_packing type; // GEMMD_PACKING_NONE: the matrix is not packed, and all else is 0
    uint16_t group;     // 0: a whole row
    bool blocks;        // it only tells how the scales were chosen: each row has its own copy
    bool reordered;
};

// Where things are in a record, in bytes. The codes come first.
struct packing_record {
    uint64_t group_cols, groups;
    uint64_t scales, zeros, size;
    uint64_t preface; // the records before the first row's
};

struct packing_text {
    char text[80];
};

static inline bool packing_is_present(const struct packing *packing)
{
    return packing->type != GEMMD_PACKING_NONE;
}

// A tensor core takes a row from four threads, each of which holds one pair of every eight
// elements. So a line has a quarter for each, which it can load at once.
PACKING_ARITHMETIC uint64_t packing_byte_of(uint64_t position)
{
    uint64_t thread = position / 2 % 4, pair = position / 8 % 8;
    return position / 64 * 64 + 16 * thread + 2 * pair + position % 2;
}

// The two of a pair are 16 bits apart, so that one mask puts both into their mantissas.
PACKING_ARITHMETIC uint64_t packing_nibble_of(uint64_t position)
{
    uint64_t thread = position / 2 % 4, word = position / 32 % 4, pair = position / 8 % 4;
    return position / 128 * 128 + 32 * thread + 8 * word + pair + 4 * (position % 2);
}

const char *packing_name(gemmd_packing type);
bool packing_parse(const char *name, gemmd_packing *type);
// Sets the group, and checks all the fields. The functions below need a packing that has passed.
bool packing_settle(struct packing *packing, uint64_t group, struct error *error);
bool packing_equals(const struct packing *one, const struct packing *other);
struct packing_text packing_describe(const struct packing *packing); // "int4 in groups of 128"

struct packing_record packing_record(const struct packing *packing);
// The matrix of values, given that of records.
struct view packing_values(const struct packing *packing, const struct view *records);

// Fills a record from its row's codes, one in a byte and in the order of their positions.
void packing_store(const struct packing *packing, uint8_t *record, const uint8_t *codes,
                   const float *scales, const uint8_t *zeros);
// Gives `count` consecutive values, from the row-major index `first` on.
void packing_widen(const struct packing *packing, const uint8_t *records, uint64_t first,
                   uint64_t count, float *values);
