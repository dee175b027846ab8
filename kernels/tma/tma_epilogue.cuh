// A consumer thread's sums in the `tma` kernel, in the form that epilogue_apply takes.
#pragma once

#include "kernels/epilogue.cuh"
#include "tma_staging.cuh"

template <unsigned Count>
struct StripSums {
    using Number = float;

    // Sums outside D take the nearest element inside it.
    template <typename Element, typename Combine>
    __device__ void combine(const kernel_matrix &matrix, Combine combine)
    {
        unsigned lane = kept(threadIdx.x % 32); // else each column would get a register for good
        const Element *rows[2];
#pragma unroll
        for (unsigned half = 0; half < 2; half++)
            rows[half] =
                (const Element *)matrix.address +
                epilogue_index(matrix, strip.row(min(lane / 4 + half * 8, strip.rows - 1)));
#pragma unroll
        for (unsigned i = 0; i < Count; i++) {
            unsigned col = min(i / 4 * 8 + lane % 4 * 2 + i % 2, strip.cols - 1);
            sums[i] = combine(sums[i], (float)rows[i / 2 % 2][col * matrix.col_stride]);
        }
    }

    float (&sums)[Count];
    const Strip &strip;
};
