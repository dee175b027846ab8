// A consumer thread's sums in the `packed` kernel, and their way to D.
#pragma once

#include "kernels/epilogue.cuh"
#include "packed_work.cuh"

// The sums are blocks of 2×2, one in every eight rows. It has the form that epilogue_apply takes.
template <unsigned Count>
struct PackedSums {
    using Number = float;

    static __device__ unsigned row_of(unsigned i)
    {
        return i / 4 * 8 + i % 2;
    }

    // Sums outside D take the nearest element inside it.
    template <typename Element, typename Combine>
    __device__ void combine(const kernel_matrix &matrix, Combine combine)
    {
        const Element *first = (const Element *)matrix.address + epilogue_index(matrix, corner);
        const Element *columns[2] = {first, first + (cols - 1) * matrix.col_stride};
#pragma unroll
        for (unsigned i = 0; i < Count; i++)
            sums[i] = combine(
                sums[i], (float)columns[i / 2 % 2][min(row_of(i), rows - 1) * matrix.row_stride]);
    }

    template <typename Element>
    __device__ void store(const kernel_matrix &d) const
    {
        struct alignas(2 * sizeof(Element)) Pair {
            Element left, right;
        };
        Element *first = (Element *)d.address + epilogue_index(d, corner);
        bool in_pairs = cols == 2 && d.col_stride == 1 && d.row_stride % 2 == 0 &&
                        (uint64_t)first % sizeof(Pair) == 0;
        if (in_pairs)
            return visit_rows(first, d.row_stride, [](Element *to, float left, float right) {
                *(Pair *)to = {left, right};
            });
        visit_rows(first, d.row_stride, [&](Element *to, float left, float right) {
            *to = left;
            if (cols == 2)
                to[d.col_stride] = right;
        });
    }

    template <typename Element, typename Visit>
    __device__ void visit_rows(Element *row, uint64_t stride, Visit visit) const
    {
#pragma unroll
        for (unsigned i = 0; i < Count; i += 4, row += 8 * stride) {
            if (row_of(i) < rows)
                visit(row, sums[i], sums[i + 2]);
            if (row_of(i + 1) < rows)
                visit(row + stride, sums[i + 1], sums[i + 3]);
        }
    }

    __device__ void finish(const kernel_product &product)
    {
        if (rows == 0 || cols == 0)
            return;
        if (!epilogue_is_plain(product))
            epilogue_apply(product, *this);
        number_dispatch_stored<float>(product.d.dtype,
                                      [&](auto like) { store<decltype(like)>(product.d); });
    }

    float (&sums)[Count];
    Position corner;
    unsigned rows, cols; // from there, that are inside D
};
