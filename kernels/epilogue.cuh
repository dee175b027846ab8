// From one element's sum over k to that element of D: scales, alpha, beta·C, bias, activation and
// gate, in that order. Every kernel applies it through epilogue_apply, to whatever sums a thread
// holds.
#pragma once

#include <type_traits>

#include "grid.cuh"
#include "number.cuh"
#include "vocabulary/product.h"

__device__ inline uint64_t epilogue_index(const kernel_matrix &matrix, Position at)
{
    return at.batch * matrix.batch_stride + at.row * matrix.row_stride + at.col * matrix.col_stride;
}

// Not fmax, which would turn a NaN into 0.
template <typename Real>
__device__ Real epilogue_relu(Real x)
{
    return x < 0 ? 0 : x;
}

// x / (1 + e^exponent)
template <typename Real>
__device__ Real epilogue_damped(Real x, Real exponent)
{
    if constexpr (sizeof(Real) == sizeof(float))
        return __fdividef(x, __fadd_rn(1, __expf(exponent)));
    else
        return x / (1 + exp(exponent));
}

// x/2 · (1 + tanh u) is x / (1 + e^(-2u)), which does not cancel for negative x.
template <typename Real>
__device__ Real epilogue_gelu(Real x)
{
    constexpr double root = 0.7978845608028654; // of 2/π
    Real slope = multiply_add(multiply(x, x), Real(-2 * root * 0.044715), Real(-2 * root));
    return epilogue_damped(x, multiply(x, slope));
}

template <typename Real>
__device__ Real epilogue_gelu_erf(Real x)
{
    Real share = erf(multiply(x, Real(0.7071067811865476)));
    return multiply(x, multiply_add(share, Real(0.5), Real(0.5)));
}

template <typename Number, unsigned Count, typename Change>
__device__ void epilogue_change(Number (&sums)[Count], Change change)
{
#pragma unroll
    for (Number &sum : sums)
        sum = change(sum);
}

// The validator lets only those activations through that exist for the type.
template <typename Number, unsigned Count>
__device__ void epilogue_activate(Number (&sums)[Count], gemmd_activation activation)
{
    static_assert(ACTIVATION_COUNT == 5, "nvcc does not see that a case is missing");
    switch (activation) {
    case GEMMD_ACTIVATION_NONE:
        break;
    case GEMMD_RELU:
        if constexpr (std::is_floating_point_v<Number>)
            epilogue_change(sums, [](Number x) { return epilogue_relu(x); });
        else if constexpr (std::is_same_v<Number, Wrapping>)
            epilogue_change(sums, [](Number x) { return (Number)epilogue_relu((int32_t)x); });
        break;
    case GEMMD_GELU:
        if constexpr (std::is_floating_point_v<Number>)
            epilogue_change(sums, [](Number x) { return epilogue_gelu(x); });
        break;
    case GEMMD_SILU:
        if constexpr (std::is_floating_point_v<Number>)
            epilogue_change(sums, [](Number x) { return epilogue_damped(x, -x); });
        break;
    case GEMMD_GELU_ERF:
        if constexpr (std::is_floating_point_v<Number>)
            epilogue_change(sums, [](Number x) { return epilogue_gelu_erf(x); });
        break;
    }
}

// Whether D is the sum itself, in D's type.
__device__ inline bool epilogue_is_plain(const kernel_product &product)
{
    return product.alpha[0] == 1 && product.alpha[1] == 0 && !product.scale_a.dtype &&
           !product.scale_b.dtype && !product.c.dtype && !product.bias.dtype &&
           !product.activation && !product.gate.dtype;
}

// A term at a time, so that each decision is made once for all of a thread's sums. `Sums` has
//
//     sums                          an array of `Number`
//     combine<Element>(matrix, f)   sum = f(sum, the matrix's element at the sum's place)
//
// The loops keep the code short: each use of `combine` is unrolled over all the sums.
template <typename Sums>
__device__ void epilogue_apply(const kernel_product &product, Sums sums)
{
    using Number = typename Sums::Number;
#pragma unroll 1
    for (unsigned term = 0; term < 2; term++) {
        const kernel_matrix &scale = term == 0 ? product.scale_a : product.scale_b;
        if (scale.dtype)
            sums.template combine<Number>(scale, [](Number x, Number y) { return multiply(x, y); });
    }
    Number alpha = number_from<Number>(product.alpha);
    epilogue_change(sums.sums, [=](Number x) { return multiply(x, alpha); });

#pragma unroll 1
    for (unsigned term = 0; term < 3; term++) {
        const double one[2] = {1, 0};
        bool is_gate = term == 2;
        if (is_gate)
            epilogue_activate(sums.sums, product.activation);
        const kernel_matrix &matrix = is_gate ? product.gate : term == 0 ? product.c : product.bias;
        Number factor = term == 0 ? number_from<Number>(product.beta) : number_from<Number>(one);
        if (matrix.dtype)
            number_dispatch_stored<Number>(matrix.dtype, [&](auto element) {
                sums.template combine<decltype(element)>(matrix, [=](Number x, Number y) {
                    return is_gate ? multiply(x, y) : scale_add(factor, y, x);
                });
            });
    }
}

// The sums of a small block of D, of which the first `rows` and `cols` are inside it.
template <typename Value, unsigned Rows, unsigned Cols>
struct BlockSums {
    using Number = Value;

    template <typename Element, typename Combine>
    __device__ void combine(const kernel_matrix &matrix, Combine combine)
    {
        visit<Element>(matrix, [&](Number &sum, const Element &element, bool is_inside) {
            sum = combine(sum, is_inside ? (Number)element : Number{});
        });
    }

    // Applies the epilogue, and writes D.
    __device__ void finish(const kernel_product &product)
    {
        epilogue_apply(product, *this);
        number_dispatch_stored<Number>(product.d.dtype, [&](auto like) {
            visit<decltype(like)>(product.d, [](Number sum, auto &element, bool is_inside) {
                if (is_inside)
                    element = sum;
            });
        });
    }

    template <typename Element, typename Visit>
    __device__ void visit(const kernel_matrix &matrix, Visit visit)
    {
        Element *row = (Element *)matrix.address + epilogue_index(matrix, corner);
#pragma unroll
        for (unsigned i = 0; i < Rows; i++, row += matrix.row_stride) {
#pragma unroll
            for (unsigned j = 0; j < Cols; j++)
                visit(sums[i * Cols + j], row[j * matrix.col_stride], i < rows && j < cols);
        }
    }

    Number (&sums)[Rows * Cols];
    Position corner;
    unsigned rows, cols;
};
