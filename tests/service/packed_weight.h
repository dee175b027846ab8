// A seeded packed weight, with the values that it must have. Its codes are small and its scales are
// powers of two, so the values are exact in 16 bits, and their sums in f32 in any order.
#pragma once

#include "client_session.h"

struct weight {
    gemmd_scheme scheme;
    uint64_t n, k;
    gemmd_view codes, scales, zeros, values; // in ordinary memory
};

struct weight weight_make(gemmd_packing packing, uint32_t group, bool reordered, uint64_t n,
                          uint64_t k, uint64_t seed);
void weight_free(struct weight *weight);
gemmd_buffer *weight_upload(const struct weight *weight, uint64_t first_row, uint64_t rows);
gemmd_view weight_put(const struct weight *weight, const char *name); // as a product's B

// A copy in another type, which lasts as long as the session.
gemmd_view weight_converted(gemmd_view matrix, gemmd_dtype dtype);
void weight_expect_refusal(gemmd_code code, const char *message);
