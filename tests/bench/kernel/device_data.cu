#include "device_data.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace
{

constexpr unsigned BLOCKS = 2048;
constexpr unsigned THREADS = 256;
constexpr unsigned WARP = 32;
constexpr unsigned SAMPLES = 2048; // a warp for each
constexpr unsigned COPY_DEPTH = 4; // loads that a thread has in flight

__device__ uint64_t thread_index()
{
    return uint64_t{blockIdx.x} * THREADS + threadIdx.x;
}

__device__ uint64_t hash(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    return value ^ value >> 31;
}

template <typename T>
__device__ T &at(uint64_t address, uint64_t index)
{
    return reinterpret_cast<T *>(address)[index];
}

// x is the real part, and y the imaginary.
__device__ double2 load(const view &from, uint64_t matrix, uint64_t row, uint64_t col)
{
    uint64_t i = matrix * from.batch_stride + row * from.row_stride + col * from.col_stride;
    switch (from.dtype) {
    case GEMMD_F64:
        return {at<double>(from.start, i), 0};
    case GEMMD_F32:
        return {at<float>(from.start, i), 0};
    case GEMMD_F16:
        return {float(at<__half>(from.start, i)), 0};
    case GEMMD_BF16:
        return {float(at<__nv_bfloat16>(from.start, i)), 0};
    case GEMMD_E4M3:
        return {float(at<__nv_fp8_e4m3>(from.start, i)), 0};
    case GEMMD_E5M2:
        return {float(at<__nv_fp8_e5m2>(from.start, i)), 0};
    case GEMMD_I8:
        return {double(at<int8_t>(from.start, i)), 0};
    case GEMMD_I32:
        return {double(at<int32_t>(from.start, i)), 0};
    case GEMMD_C64:
        return {at<float2>(from.start, i).x, at<float2>(from.start, i).y};
    default:
        return at<double2>(from.start, i);
    }
}

__device__ void note(device_findings *findings, uint64_t row, uint64_t col, double value,
                     double expected)
{
    if (atomicAdd(&findings->wrong, 1) > 0)
        return;
    findings->row = row;
    findings->col = col;
    findings->value = value;
    findings->expected = expected;
}

template <typename T>
__global__ void fill(T *to, uint64_t count, double scale)
{
    for (uint64_t i = thread_index(); i < count; i += BLOCKS * THREADS) {
        double value = double(int64_t(hash(i))) * 0x1p-63 * scale;
        if constexpr (sizeof(T) == sizeof(double))
            to[i] = value;
        else
            to[i] = T(float(value));
    }
}

template <typename T>
void launch_fill(uint64_t address, uint64_t size, double scale, cudaStream_t stream)
{
    fill<<<BLOCKS, THREADS, 0, stream>>>(reinterpret_cast<T *>(address), size / sizeof(T), scale);
}

__device__ uint64_t kind_of(uint64_t row)
{
    return hash(row) % DEVICE_DATA_KINDS;
}

__global__ void spread(uint4 *to, uint64_t rows, const uint4 *kinds, uint64_t length)
{
    for (uint64_t i = thread_index(); i < rows * length; i += BLOCKS * THREADS)
        to[i] = kinds[kind_of(i / length) * length + i % length];
}

__global__ void zero_row(view row)
{
    for (uint64_t col = thread_index(); col < row.cols; col += BLOCKS * THREADS) {
        if (row.dtype == GEMMD_C64)
            at<float2>(row.start, col * row.col_stride) = {0, 0};
        else
            at<float>(row.start, col * row.col_stride) = 0;
    }
}

// The first, the last, one near the end, or any.
__device__ uint64_t sample_index(unsigned form, uint64_t random, uint64_t extent)
{
    if (form < 2)
        return form * (extent - 1);
    return extent - 1 - random % (form == 2 && extent > WARP ? WARP : extent);
}

__device__ double warp_sum(double value)
{
    for (unsigned distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

__device__ double gelu(double x)
{
    return x / 2 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
}

__global__ void check_samples(device_product product, device_tolerance tolerance,
                              device_findings *findings)
{
    const view &a = product.a, &b = product.b, &d = product.d;
    uint64_t sample = thread_index() / WARP;
    uint64_t row = sample_index(sample % 8, hash(3 * sample), d.rows);
    uint64_t col = sample_index(sample / 8 % 8, hash(3 * sample + 1), d.cols);
    uint64_t matrix = sample_index(sample / 64 % 8, hash(3 * sample + 2), d.batch);
    double2 sum = {0, 0};
    double squares = 0, terms = 0;
    for (uint64_t p = threadIdx.x % WARP; p < a.cols; p += WARP) {
        double2 x = load(a, matrix, row, p);
        double2 y = load(b, matrix, p, product.b_is_kinds ? kind_of(col) : col);
        double2 term = {x.x * y.x - x.y * y.y, x.x * y.y + x.y * y.x};
        sum = {sum.x + term.x, sum.y + term.y};
        squares += term.x * term.x + term.y * term.y;
        terms += term.x != 0 || term.y != 0;
    }
    sum = {warp_sum(sum.x), warp_sum(sum.y)};
    double sum_error = tolerance.sum_error + tolerance.root_error * sqrt(warp_sum(terms));
    double bound = sum_error * (sqrt(warp_sum(squares)) + fabs(sum.x) + fabs(sum.y));
    if (product.bias.dtype != GEMMD_DTYPE_NONE) {
        double scale = load(product.scale_a, 0, 0, row).x * load(product.scale_b, 0, 0, col).x;
        double x = scale * sum.x + load(product.bias, 0, 0, col).x;
        // GELU's slope is at most 1.13, and the hardware's tanh has 11 bits.
        bound = 1.13 * fabs(scale) * bound + 0x1p-11 * fabs(x);
        sum.x = gelu(x);
    }
    bound += tolerance.rounding_error * (fabs(sum.x) + fabs(sum.y));
    if (d.dtype == GEMMD_F16)
        bound += 0x1p-24; // the step between its subnormals
    double2 value = load(d, matrix, row, col);
    if (threadIdx.x % WARP == 0 && !(fabs(value.x - sum.x) + fabs(value.y - sum.y) <= bound))
        note(findings, row, col, value.x, sum.x);
}

__global__ void check_written(view d, device_findings *findings)
{
    view flat = d;
    flat.col_stride = 1;
    for (uint64_t i = thread_index(); i < d.batch * d.rows * d.cols; i += BLOCKS * THREADS) {
        double value = load(flat, 0, 0, i).x;
        bool is_poison =
            d.dtype == GEMMD_I32 && value == int32_t(DEVICE_DATA_I32_POISON * 0x01010101U);
        if (isnan(value) || is_poison)
            note(findings, i / d.cols, i % d.cols, value, 0);
    }
}

__global__ void check_copy(view to, view from, uint64_t rows, uint64_t cols,
                           device_findings *findings)
{
    for (uint64_t row = blockIdx.x; row < rows; row += BLOCKS) {
        for (uint64_t col = threadIdx.x; col < cols; col += THREADS) {
            double2 value = load(to, 0, row, col);
            bool is_padding = row >= from.rows || col >= from.cols;
            double2 expected = is_padding ? double2{0, 0} : load(from, 0, row, col);
            if (value.x != expected.x || value.y != expected.y)
                note(findings, row, col, value.x, expected.x);
        }
    }
}

__global__ void read_all(uint4 *memory, uint64_t count)
{
    unsigned bits = 0;
    for (uint64_t i = thread_index(); i < count; i += BLOCKS * THREADS)
        bits |= memory[i].x & memory[i].y & memory[i].z & memory[i].w;
    if (bits == 0x5eed) // without a use, the loads would be dropped
        memory->x = bits;
}

__global__ void copy_all(uint4 *__restrict__ to, const uint4 *__restrict__ from, uint64_t count)
{
    uint64_t first = uint64_t{blockIdx.x} * COPY_DEPTH * THREADS + threadIdx.x;
    uint4 pieces[COPY_DEPTH];
#pragma unroll
    for (unsigned i = 0; i < COPY_DEPTH; i++) {
        if (first + i * THREADS < count)
            pieces[i] = from[first + i * THREADS];
    }
#pragma unroll
    for (unsigned i = 0; i < COPY_DEPTH; i++) {
        if (first + i * THREADS < count)
            to[first + i * THREADS] = pieces[i];
    }
}

} // namespace

void device_data_fill(uint64_t address, uint64_t size, gemmd_dtype dtype, cudaStream_t stream)
{
    if (dtype == GEMMD_F64 || dtype == GEMMD_C128)
        launch_fill<double>(address, size, 1, stream);
    else if (dtype == GEMMD_F16)
        launch_fill<__half>(address, size, 1, stream);
    else if (dtype == GEMMD_BF16)
        launch_fill<__nv_bfloat16>(address, size, 1, stream);
    else if (dtype == GEMMD_E4M3)
        launch_fill<__nv_fp8_e4m3>(address, size, 1, stream);
    else if (dtype == GEMMD_E5M2)
        launch_fill<__nv_fp8_e5m2>(address, size, 1, stream);
    else if (dtype == GEMMD_I8)
        launch_fill<int8_t>(address, size, 127.9, stream);
    else
        launch_fill<float>(address, size, 1, stream);
}

void device_data_spread(uint64_t address, uint64_t rows, uint64_t kinds, uint64_t size,
                        cudaStream_t stream)
{
    spread<<<BLOCKS, THREADS, 0, stream>>>(reinterpret_cast<uint4 *>(address), rows,
                                           reinterpret_cast<const uint4 *>(kinds),
                                           size / sizeof(uint4));
}

void device_data_zero_row(const view *row, cudaStream_t stream)
{
    zero_row<<<BLOCKS, THREADS, 0, stream>>>(*row);
}

void device_data_check_product(const device_product *product, const device_tolerance *tolerance,
                               device_findings *findings, cudaStream_t stream)
{
    check_samples<<<SAMPLES * WARP / THREADS, THREADS, 0, stream>>>(*product, *tolerance, findings);
    check_written<<<BLOCKS, THREADS, 0, stream>>>(product->d, findings);
}

void device_data_check_copy(const view *to, const view *from, device_findings *findings,
                            cudaStream_t stream)
{
    check_copy<<<BLOCKS, THREADS, 0, stream>>>(*to, *from, round_up(to->rows, VIEW_EXTENT_MULTIPLE),
                                               round_up(to->cols, VIEW_EXTENT_MULTIPLE), findings);
}

void device_data_copy(uint64_t to, uint64_t from, uint64_t size, cudaStream_t stream)
{
    uint64_t count = size / sizeof(uint4);
    auto blocks = static_cast<unsigned>(divide_up(count, COPY_DEPTH * THREADS));
    copy_all<<<blocks, THREADS, 0, stream>>>(reinterpret_cast<uint4 *>(to),
                                             reinterpret_cast<const uint4 *>(from), count);
}

void device_data_read(uint64_t address, uint64_t size, cudaStream_t stream)
{
    read_all<<<BLOCKS, THREADS, 0, stream>>>(reinterpret_cast<uint4 *>(address),
                                             size / sizeof(uint4));
}
