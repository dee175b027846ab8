#include "thin.h"

#include "kernels/epilogue.cuh"
#include "kernels/grid.cuh"
#include "ptx/ampere.cuh"

namespace
{

constexpr unsigned sharers = 16; // threads that share a column's k
constexpr unsigned threads = sharers * THIN_COLS;
constexpr unsigned loads = THIN_STEP / sharers;

// Fills the room with the tile's rows of A from `first` on, and with zeros past their ends.
template <typename Number, unsigned Rows, unsigned Depth>
__device__ void read_a(Number (&room)[Rows][Depth], const kernel_product &product, Position corner,
                       uint64_t first)
{
    const kernel_input &a = product.a;
    unsigned length = launch_clamp(product.k - first, Depth);
    uint64_t row_stride = a.k_major ? a.pitch : 1, k_stride = a.k_major ? 1 : a.pitch;
    uint64_t start = corner.batch * a.batch_stride + corner.row * row_stride + first * k_stride;
    Number held[Rows][Depth / threads];
#pragma unroll
    for (unsigned i = 0; i < Rows * Depth / threads; i++) {
        unsigned row = i % Rows, k = i / Rows * threads + threadIdx.x;
        held[row][i / Rows] =
            corner.row + row < product.m && k < length
                ? number_load<Number>(a.address, start + row * row_stride + k * k_stride, a.dtype)
                : Number{};
    }
#pragma unroll
    for (unsigned i = 0; i < Rows * Depth / threads; i++) {
        Number value = held[i % Rows][i / Rows];
        room[i % Rows][i / Rows * threads + threadIdx.x] = a.conjugate ? conjugate(value) : value;
    }
}

// A block's loads come in bursts, so it needs another on its SM to keep the memory busy. Complex
// numbers take too many registers for that.
template <typename Number>
constexpr unsigned blocks_together = std::is_arithmetic_v<Number> ? 2 : 1;

// `Element` is the type of B.
template <typename Number, typename Element, unsigned Rows>
__global__ __launch_bounds__(threads, blocks_together<Number>) void thin_kernel(
    const __grid_constant__ kernel_product product, float cached_share)
{
    // A may be on the host, so it comes in few trips. In the end its room takes the sums.
    constexpr unsigned depth = (8 << 10) / sizeof(Number);
    static_assert(depth % threads == 0 && depth % THIN_STEP == 0);
    __shared__ Number room[Rows][depth];

    Position corner = grid_corner(product, blockIdx.x, Rows, THIN_COLS);
    unsigned rows = launch_clamp(product.m - corner.row, Rows);
    unsigned cols = launch_clamp(product.n - corner.col, THIN_COLS);
    // Neighbouring threads read neighbouring elements of B, whichever way its lines run.
    const kernel_input &b = product.b;
    unsigned col = b.k_major ? threadIdx.x / sharers : threadIdx.x % THIN_COLS;
    unsigned share = b.k_major ? threadIdx.x % sharers : threadIdx.x / THIN_COLS;
    uint64_t k_stride = b.k_major ? 1 : b.pitch;
    const Element *next = (const Element *)b.address + corner.batch * b.batch_stride +
                          (corner.col + col) * (b.k_major ? b.pitch : 1) + share * k_stride;
    uint64_t policy = cache_policy(cached_share);
    Number sums[Rows] = {};

    dependency_wait();
    for (uint64_t first = 0; first < product.k; first += THIN_STEP) {
        unsigned left = col < cols ? launch_clamp(product.k - first - share, THIN_STEP) : 0;
        Element held[loads];
#pragma unroll
        for (unsigned i = 0; i < loads; i++, next += sharers * k_stride)
            held[i] = i * sharers < left ? global_load(next, policy) : Element{};
        if (first % depth == 0) {
            __syncthreads();
            read_a(room, product, corner, first);
            __syncthreads();
        }
        unsigned place = first % depth + share;
#pragma unroll
        for (unsigned i = 0; i < loads; i++) {
            Number factor = b.conjugate ? conjugate((Number)held[i]) : (Number)held[i];
#pragma unroll
            for (unsigned row = 0; row < Rows; row++)
                sums[row] = multiply_add(room[row][place + i * sharers], factor, sums[row]);
        }
    }

    __syncthreads();
#pragma unroll
    for (unsigned row = 0; row < Rows; row++)
        room[row][share * THIN_COLS + col] = sums[row];
    __syncthreads();
    unsigned row = threadIdx.x / THIN_COLS;
    col = threadIdx.x % THIN_COLS;
    if (row >= rows || col >= cols)
        return;
    const double one[2] = {1, 0};
    Number sum[1] = {};
    for (share = 0; share < sharers; share++)
        sum[0] = scale_add(number_from<Number>(one), room[row][share * THIN_COLS + col], sum[0]);
    BlockSums<Number, 1, 1>{sum, {corner.batch, corner.row + row, corner.col + col}, 1, 1}.finish(
        product);
}

template <typename Number, typename Element>
cudaError_t launch(const launch_context *context, const kernel_product &product)
{
    unsigned rows = product.m <= 2 ? unsigned(product.m) : unsigned(THIN_ROWS);
    auto kernel = rows == 1   ? thin_kernel<Number, Element, 1>
                  : rows == 2 ? thin_kernel<Number, Element, 2>
                              : thin_kernel<Number, Element, THIN_ROWS>;
    return grid_launch(context, {grid_blocks(product, rows, THIN_COLS), threads}, kernel, product,
                       thin_cached_share(&product, sizeof(Element), context->cache_size));
}

} // namespace

launch_status thin_prepare(void)
{
    return grid_prepare(thin_kernel<float, float, 1>, 0);
}

launch_status thin_launch(const launch_context *context, const kernel_product *product)
{
    if (product->b.dtype == GEMMD_E4M3)
        return launch<float, __nv_fp8_e4m3>(context, *product);
    if (product->b.dtype == GEMMD_E5M2)
        return launch<float, __nv_fp8_e5m2>(context, *product);
    return number_dispatch(product->d.dtype, [&](auto number) {
        using Number = decltype(number);
        using Element = std::conditional_t<std::is_same_v<Number, Wrapping>, int8_t, Number>;
        return launch<Number, Element>(context, *product);
    });
}
