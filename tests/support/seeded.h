// Seeded random numbers (SplitMix64), so that a failing case comes back on every machine. The state
// is any 64-bit number, and the caller's.
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t seeded_hash(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

static inline uint64_t seeded_next(uint64_t *state)
{
    return seeded_hash(*state += UINT64_C(0x9e3779b97f4a7c15));
}

static inline uint64_t seeded_below(uint64_t *state, uint64_t limit)
{
    return seeded_next(state) % limit;
}

static inline bool seeded_one_in(uint64_t *state, uint64_t cases)
{
    return seeded_below(state, cases) == 0;
}

// In [-1, 1).
static inline double seeded_uniform(uint64_t *state)
{
    return (double)(seeded_next(state) >> 11) * 0x1p-52 - 1;
}

#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))
#define SEEDED_PICK(state, array) ((array)[seeded_below(state, LENGTH_OF(array))])
