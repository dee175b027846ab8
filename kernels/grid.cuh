// Launching a grid, and laying one over the tiles of D.
#pragma once

#include <cuda_runtime.h>

#include "kernel_product.h"
#include "ptx/ordering.cuh"

struct Position {
    uint64_t batch, row, col;
};

struct Grid {
    uint64_t blocks;
    unsigned threads;
    unsigned shared_size = 0;
    unsigned cluster = 1;
    unsigned layers = 1; // of so many blocks each, told apart by blockIdx.y
};

// Loads a kernel now rather than at its first launch, and grants it its shared memory.
template <typename Kernel>
cudaError_t grid_prepare(Kernel kernel, unsigned shared_size)
{
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                (int)shared_size);
}

template <typename Kernel, typename... Arguments>
cudaError_t grid_launch(const launch_context *context, Grid grid, Kernel kernel,
                        const Arguments &...arguments)
{
    if (grid.blocks > INT32_MAX)
        return cudaErrorInvalidConfiguration;

    cudaLaunchAttribute attributes[2] = {};
    unsigned count = 0;
    if (grid.cluster > 1) {
        attributes[count].id = cudaLaunchAttributeClusterDimension;
        attributes[count++].val.clusterDim = {grid.cluster, 1, 1};
    }
    if (context->starts_early) {
        attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    cudaLaunchConfig_t config = {{(unsigned)grid.blocks, grid.layers},
                                 grid.threads,
                                 grid.shared_size,
                                 context->stream,
                                 attributes,
                                 count};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

inline uint64_t grid_blocks(const kernel_product &product, unsigned rows, unsigned cols)
{
    return product.batch * launch_tiles(product.m, rows) * launch_tiles(product.n, cols);
}

// The first element of tile `index`. Neighbours lie below each other, and so share their part of B.
__device__ inline Position grid_corner(const kernel_product &product, unsigned index, unsigned rows,
                                       unsigned cols)
{
    unsigned down = (unsigned)launch_tiles(product.m, rows);
    unsigned across = (unsigned)launch_tiles(product.n, cols);
    return {index / down / across, uint64_t(index % down) * rows,
            uint64_t(index / down % across) * cols};
}

__device__ inline bool grid_guard_holds(const kernel_guard &guard)
{
    if (!guard.magnitudes)
        return false;
    float2 most = __ldcg((const float2 *)guard.magnitudes);
    return most.x <= guard.most_each && most.y <= guard.most_each &&
           most.x * most.y <= guard.most_product;
}
