// The `tma` kernel's epilogue. Each warp finishes its 16 rows in registers and writes them to
// shared memory, every row as misaligned as it is in D. The aligned middle of a row then leaves as
// one bulk store, which runs behind the next tile's loop, and only its ends are stored by threads.
#pragma once

#include "epilogue.cuh"
#include "ptx/ampere.cuh"
#include "ptx/hopper.cuh"
#include "tma.h"

// A warp's part of D: rows `row_step` apart, of which `rows` and `cols` lie inside it.
struct Strip {
    Position corner;
    unsigned row_step;
    unsigned rows, cols;

    __device__ Position row(unsigned index) const
    {
        return {corner.batch, corner.row + index * row_step, corner.col};
    }
};

// sum = combine(sum, the matrix's element). Sums outside D take the nearest element inside it.
template <typename Element, unsigned Count, typename Combine>
__device__ void strip_combine(float (&sums)[Count], const Strip &strip, const kernel_matrix &matrix,
                              Combine combine)
{
    unsigned lane = threadIdx.x % 32;
    const Element *rows[2];
#pragma unroll
    for (unsigned half = 0; half < 2; half++)
        rows[half] = (const Element *)matrix.address +
                     epilogue_index(matrix, strip.row(min(lane / 4 + half * 8, strip.rows - 1)));
#pragma unroll
    for (unsigned i = 0; i < Count; i++) {
        unsigned col = min(i / 4 * 8 + lane % 4 * 2 + i % 2, strip.cols - 1);
        sums[i] = combine(sums[i], (float)rows[i / 2 % 2][col * matrix.col_stride]);
    }
}

template <unsigned Count, typename Change>
__device__ void strip_change(float (&sums)[Count], Change change)
{
#pragma unroll
    for (unsigned i = 0; i < Count; i++)
        sums[i] = change(sums[i]);
}

// epilogue_apply, a term at a time, so that each decision is made once for all the sums.
template <unsigned Count>
__device__ void strip_finish(float (&sums)[Count], const Strip &strip,
                             const kernel_product &product)
{
#pragma unroll 1
    for (unsigned term = 0; term < 2; term++) {
        const kernel_matrix &scale = term == 0 ? product.scale_a : product.scale_b;
        if (scale.dtype)
            strip_combine<float>(sums, strip, scale,
                                 [](float x, float y) { return multiply(x, y); });
    }
    float alpha = number_from<float>(product.alpha);
    strip_change(sums, [=](float sum) { return multiply(sum, alpha); });

#pragma unroll 1
    for (unsigned term = 0; term < 2; term++) {
        const kernel_matrix &matrix = term == 0 ? product.c : product.bias;
        float factor = term == 0 ? number_from<float>(product.beta) : 1;
        auto add = [=](float sum, float element) { return multiply_add(factor, element, sum); };
        if (matrix.dtype == GEMMD_BF16)
            strip_combine<__nv_bfloat16>(sums, strip, matrix, add);
        else if (matrix.dtype == GEMMD_F16)
            strip_combine<__half>(sums, strip, matrix, add);
        else if (matrix.dtype == GEMMD_F32)
            strip_combine<float>(sums, strip, matrix, add);
    }

    if (product.activation == GEMMD_RELU)
        strip_change(sums, [](float sum) { return epilogue_relu(sum); });
    else if (product.activation == GEMMD_GELU)
        strip_change(sums, [](float sum) { return epilogue_gelu(sum); });
}

__device__ inline float2 pair_of(float, float first, float second)
{
    return {first, second};
}

__device__ inline __half2 pair_of(__half, float first, float second)
{
    return __floats2half2_rn(first, second);
}

__device__ inline __nv_bfloat162 pair_of(__nv_bfloat16, float first, float second)
{
    return __floats2bfloat162_rn(first, second);
}

// Copies what lies within one chunk, in the widest pieces that are aligned.
__device__ inline void strip_store_end(uint64_t to, const char *from, unsigned bytes)
{
    auto piece = [&](auto word, bool wanted) {
        if (wanted && bytes >= sizeof word) {
            *(decltype(word) *)to = *(const decltype(word) *)from;
            to += sizeof word, from += sizeof word, bytes -= sizeof word;
        }
    };
    piece(uint16_t{}, to & 2);
    piece(uint32_t{}, to & 4);
    piece(uint64_t{}, true);
    piece(uint32_t{}, true);
    piece(uint16_t{}, true);
}

// Sends a staged row to D. Two lanes share it: the first has its head and body, the second its
// tail.
__device__ inline void strip_store_row(uint64_t to, const char *staged, unsigned bytes)
{
    const char *from = staged + to % LAUNCH_CHUNK;
    tma_run run = tma_run_of(to, bytes);
    bool first = threadIdx.x % 32 < TMA_WARP_ROWS;
    if (first && run.body > 0)
        bulk_store(to + run.head, shared_address(from + run.head), run.body);
    unsigned offset = first ? 0 : run.head + run.body;
    unsigned end_bytes = first ? run.head : run.tail;
    if (end_bytes > 0)
        strip_store_end(to + offset, from + offset, end_bytes);
}

template <unsigned TileIndex, typename Element, unsigned Count>
__device__ void strip_store(const float (&sums)[Count], const Strip &strip, const kernel_matrix &d,
                            char *staging)
{
    constexpr tma_tile tile = tma_tile_at(TileIndex);
    constexpr unsigned pitch = tma_shared_of(tile).staging_pitch;
    constexpr unsigned pass_cols = tile.store_bytes / sizeof(Element);
    using Pair = decltype(pair_of(Element{}, 0, 0));
    static_assert(tile.n % pass_cols == 0 && pass_cols % 8 == 0);

    unsigned lane = threadIdx.x % 32;
    unsigned row = lane % TMA_WARP_ROWS;
    uint64_t row_address = d.address + epilogue_index(d, strip.row(row)) * sizeof(Element);
    unsigned shift = row_address % LAUNCH_CHUNK;
    bool pairs_are_aligned = __all_sync(~0U, shift % sizeof(Pair) == 0);
    Element *staged[2];
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        unsigned mine = lane / 4 + half * 8;
        staged[half] =
            (Element *)(staging + mine * pitch + __shfl_sync(~0U, shift, mine)) + lane % 4 * 2;
    }

#pragma unroll
    for (unsigned first_col = 0; first_col < tile.n; first_col += pass_cols) {
        auto for_each_pair = [&](auto place) {
#pragma unroll
            for (unsigned i = 0; i < pass_cols / 2; i += 2)
                place(staged[i / 2 % 2] + i / 4 * 8,
                      pair_of(Element{}, sums[first_col / 2 + i], sums[first_col / 2 + i + 1]));
        };
        bulk_wait_read();
        __syncwarp();
        if (pairs_are_aligned)
            for_each_pair([](Element *to, Pair pair) { *(Pair *)to = pair; });
        else
            for_each_pair([](Element *to, Pair pair) { to[0] = pair.x, to[1] = pair.y; });
        shared_publish();
        __syncwarp();
        if (row < strip.rows && first_col < strip.cols)
            strip_store_row(row_address + first_col * sizeof(Element), staging + row * pitch,
                            min(strip.cols - first_col, pass_cols) * sizeof(Element));
    }
}

template <unsigned TileIndex, unsigned Count>
__device__ void strip_write(float (&sums)[Count], const Strip &strip, const kernel_product &product,
                            char *staging)
{
    if (!epilogue_is_plain(product))
        strip_finish(sums, strip, product);
    if (product.d.dtype == GEMMD_BF16)
        strip_store<TileIndex, __nv_bfloat16>(sums, strip, product.d, staging);
    else if (product.d.dtype == GEMMD_F16)
        strip_store<TileIndex, __half>(sums, strip, product.d, staging);
    else
        strip_store<TileIndex, float>(sums, strip, product.d, staging);
}
