#include "unpack.h"

#include "kernels/epilogue.cuh"
#include "kernels/grid.cuh"

namespace
{

constexpr unsigned threads = 32 * UNPACK_COLS, reordering_threads = 1024;

// The positions are a client's bytes, and must not lead out of the record.
__device__ unsigned position_of(const kernel_weight &weight, unsigned col)
{
    unsigned position = weight.positions ? ((const uint32_t *)weight.positions)[col] : col;
    return position < weight.cols ? position : 0;
}

__device__ float value_of(const kernel_weight &weight, uint64_t row, unsigned col)
{
    const uint8_t *record = (const uint8_t *)weight.records + row * weight.size;
    unsigned position = position_of(weight, col), group = position >> weight.group_log2;
    float code;
    if (weight.type == GEMMD_PACKED_INT4) {
        uint64_t nibble = packing_nibble_of(position);
        code = (record[nibble / 2] >> nibble % 2 * 4 & 15) - record[weight.zeros + group];
    } else if (weight.type == GEMMD_PACKED_INT8) {
        code = (int8_t)record[packing_byte_of(position)];
    } else {
        code = number_load<float>((uint64_t)record, packing_byte_of(position), GEMMD_E4M3);
    }
    return multiply(((const float *)(record + weight.scales))[group], code);
}

__device__ uint64_t index_of(const kernel_input &a, uint64_t batch, uint64_t row, uint64_t k)
{
    return batch * a.batch_stride + (a.k_major ? row * a.pitch + k : k * a.pitch + row);
}

// A warp has one row of the weight, and its lanes share k.
__global__
__launch_bounds__(threads) void product_kernel(const __grid_constant__ kernel_product product,
                                               const __grid_constant__ kernel_weight weight)
{
    Position at = grid_corner(product, blockIdx.x, UNPACK_ROWS, UNPACK_COLS);
    at.col += threadIdx.x / 32;
    unsigned rows = launch_clamp(product.m - at.row, UNPACK_ROWS), lane = threadIdx.x % 32;
    uint64_t row = weight.first / weight.cols + at.col;
    unsigned first_k = weight.first % weight.cols;
    dependency_wait();
    if (at.col >= product.n)
        return;

    const kernel_input &a = product.a;
    float sums[UNPACK_ROWS] = {};
    for (unsigned k = lane; k < product.k; k += 32) {
        float value = value_of(weight, row, first_k + k);
#pragma unroll
        for (unsigned i = 0; i < UNPACK_ROWS; i++) {
            if (i < rows)
                sums[i] = multiply_add(
                    number_load<float>(a.address, index_of(a, at.batch, at.row + i, k), a.dtype),
                    value, sums[i]);
        }
    }
    float own[1] = {};
#pragma unroll
    for (unsigned i = 0; i < UNPACK_ROWS; i++) {
        for (unsigned distance = 16; distance > 0; distance /= 2)
            sums[i] += __shfl_xor_sync(~0U, sums[i], distance);
        own[0] = lane == i ? sums[i] : own[0];
    }
    if (lane < rows)
        BlockSums<float, 1, 1>{own, {at.batch, at.row + lane, at.col}, 1, 1}.finish(product);
}

__global__
__launch_bounds__(threads) void values_kernel(const __grid_constant__ kernel_product product,
                                              const __grid_constant__ kernel_weight weight,
                                              kernel_matrix from, uint64_t rows, uint64_t cols)
{
    uint64_t number = uint64_t(blockIdx.x) * threads + threadIdx.x, line = number / product.n;
    Position at = {line / product.m, line % product.m, number % product.n};
    uint64_t index = weight.first + epilogue_index(from, at);
    dependency_wait();
    if (at.batch < product.batch)
        ((float *)product.d.address)[epilogue_index(product.d, at)] =
            at.row < rows && at.col < cols
                ? value_of(weight, index / weight.cols, index % weight.cols)
                : 0;
}

__global__ __launch_bounds__(reordering_threads) void reorder_kernel(
    const __grid_constant__ kernel_product product, const __grid_constant__ kernel_weight weight,
    kernel_input to)
{
    uint64_t batch = blockIdx.x / product.m, row = blockIdx.x % product.m;
    uint16_t *line = (uint16_t *)to.address + index_of(to, batch, row, 0);
    unsigned first_k = weight.first % weight.cols;
    dependency_wait();
    for (unsigned i = threadIdx.x; i < weight.cols; i += reordering_threads)
        line[i] = 0;
    __syncthreads();
#pragma unroll 4
    for (unsigned k = threadIdx.x; k < product.k; k += reordering_threads)
        line[position_of(weight, first_k + k)] =
            ((const uint16_t *)product.a.address)[index_of(product.a, batch, row, k)];
}

} // namespace

launch_status unpack_prepare(void)
{
    cudaError_t status = grid_prepare(product_kernel, 0);
    if (status == cudaSuccess)
        status = grid_prepare(values_kernel, 0);
    return status == cudaSuccess ? grid_prepare(reorder_kernel, 0) : status;
}

launch_status unpack_launch_product(const launch_context *context, const kernel_product *product,
                                    const kernel_weight *weight)
{
    return grid_launch(context, {grid_blocks(*product, UNPACK_ROWS, UNPACK_COLS), threads},
                       product_kernel, *product, *weight);
}

launch_status unpack_launch_values(const launch_context *context, const kernel_product *product,
                                   const kernel_weight *weight, const kernel_matrix *from,
                                   uint64_t rows, uint64_t cols)
{
    uint64_t blocks = launch_tiles(product->batch * product->m * product->n, threads);
    return grid_launch(context, {blocks, threads}, values_kernel, *product, *weight, *from, rows,
                       cols);
}

launch_status unpack_launch_reorder(const launch_context *context, const kernel_product *product,
                                    const kernel_weight *weight, const kernel_input *to)
{
    uint64_t batch = to->batch_stride == 0 ? 1 : product->batch;
    return grid_launch(context, {batch * product->m, reordering_threads}, reorder_kernel, *product,
                       *weight, *to);
}
