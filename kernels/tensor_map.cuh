// Describes a batch of matrices to Hopper's copy engine.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include "kernel_product.h"

// Matrices of lines of 16-bit elements, whose type matters to the copy engine only for its size.
struct TensorLines {
    uint64_t address;
    uint64_t length, lines, batch;
    uint64_t pitch, batch_stride; // in elements; with a stride of 0 there is one matrix
};

inline TensorLines tensor_lines_of(const kernel_input &input, uint64_t batch, uint64_t rows,
                                   uint64_t k)
{
    return {input.address, input.k_major ? k : rows, input.k_major ? rows : k, batch,
            input.pitch,   input.batch_stride};
}

// A box has `lines` of `width` elements. What lies outside a matrix arrives as zeros. A miss in the
// L2 fetches as much as `promotion` says.
inline bool tensor_map_encode(CUtensorMap *map, const TensorLines &of, unsigned width,
                              unsigned lines, CUtensorMapSwizzle swizzle,
                              CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B)
{
    static const auto encode = [] {
        void *function = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault, nullptr);
        return (PFN_cuTensorMapEncodeTiled_v12000)function;
    }();
    cuuint64_t extents[3] = {of.length, of.lines, of.batch_stride == 0 ? 1 : of.batch};
    const cuuint64_t unused = 128; // the stride of an extent of 1, which is checked all the same
    cuuint64_t strides[2] = {extents[1] > 1 ? 2 * of.pitch : unused,
                             extents[2] > 1 ? 2 * of.batch_stride : unused};
    cuuint32_t sides[3] = {width, lines, 1};
    cuuint32_t every_element[3] = {1, 1, 1};
    return encode && encode(map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, (void *)of.address, extents,
                            strides, sides, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                            promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}
