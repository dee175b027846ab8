// The benchmark's own device code: it makes operands and checks results without crossing the bus.
// Each call queues a kernel, and all addresses are the device's.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "vocabulary/view.h"

// The byte that fills a result before it is made: a NaN, or in i32 a number that no sum comes near.
enum {
    DEVICE_DATA_POISON = 0xff,
    DEVICE_DATA_I32_POISON = 0x80,
};

enum {
    DEVICE_DATA_KINDS = 61, // of a packed weight's rows
};

// The caller zeroes it first.
struct device_findings {
    unsigned long long wrong;
    unsigned long long row, col; // of one wrong element
    double value, expected;
};

// D = A·B or, if the bias is present, gelu(scale_a[i] · scale_b[j] · A·B + bias[j]).
struct device_product {
    struct view a, b, d, scale_a, scale_b, bias;
    bool b_is_kinds; // B has only a column for each kind: see device_data_spread
};

struct device_tolerance {
    double sum_error;      // relative to a sum's usual size
    double root_error;     // the same, times the root of the number of terms that are not zero
    double rounding_error; // relative to the element's value
};

// Uniform in [-1, 1], or over all of i8.
void device_data_fill(uint64_t address, uint64_t size, gemmd_dtype dtype, cudaStream_t stream);
// Makes each row a copy of one of the kinds, chosen by a hash of its index. Rows and kinds have
// `size` bytes, and lie on 16.
void device_data_spread(uint64_t address, uint64_t rows, uint64_t kinds, uint64_t size,
                        cudaStream_t stream);
// The first row of an f32 or c64 view.
void device_data_zero_row(const struct view *row, cudaStream_t stream);

// Compares samples of D, among them its corners and edges, with their values in f64, and looks for
// poison in all of D, which is packed.
void device_data_check_product(const struct device_product *product,
                               const struct device_tolerance *tolerance,
                               struct device_findings *findings, cudaStream_t stream);
// Compares all of one matrix with its rounded copy.
void device_data_check_copy(const struct view *to, const struct view *from,
                            struct device_findings *findings, cudaStream_t stream);

// The plainest fast copy: the range's whole 16-byte pieces, between aligned addresses.
void device_data_copy(uint64_t to, uint64_t from, uint64_t size, cudaStream_t stream);
// Reads the range, which pushes all else out of the cache.
void device_data_read(uint64_t address, uint64_t size, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
