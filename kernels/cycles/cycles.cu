#include "cycles.h"

#include "kernels/grid.cuh"

namespace
{

struct Reading {
    uint64_t cycles;
    unsigned processor;
};

__device__ Reading readings[2];

__global__ void cycles_kernel(unsigned end)
{
    dependency_wait(false);
    asm("mov.u32 %0, %%smid;" : "=r"(readings[end].processor));
    readings[end].cycles = clock64();
}

} // namespace

launch_status cycles_prepare(void)
{
    return grid_prepare(cycles_kernel, 0);
}

launch_status cycles_start(const launch_context *context)
{
    return grid_launch(context, {1, 1}, cycles_kernel, 0U);
}

launch_status cycles_stop(const launch_context *context, uint64_t *cycles)
{
    Reading ends[2] = {};
    cudaError_t status = grid_launch(context, {1, 1}, cycles_kernel, 1U);
    if (status == cudaSuccess)
        status = cudaMemcpyFromSymbolAsync(ends, readings, sizeof ends, 0, cudaMemcpyDeviceToHost,
                                           context->stream);
    if (status == cudaSuccess)
        status = cudaStreamSynchronize(context->stream);
    *cycles = ends[0].processor == ends[1].processor ? ends[1].cycles - ends[0].cycles : 0;
    return status;
}
