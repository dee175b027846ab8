// From one element's sum over k to that element of D: scales, alpha, beta·C, bias and activation,
// in that order.
#pragma once

#include "grid.cuh"
#include "number.cuh"

__device__ inline uint64_t epilogue_index(const kernel_matrix &matrix, Position at)
{
    return at.batch * matrix.batch_stride + at.row * matrix.row_stride + at.col * matrix.col_stride;
}

template <typename Number>
__device__ Number epilogue_load(const kernel_matrix &matrix, Position at)
{
    return number_load<Number>(matrix.address, epilogue_index(matrix, at), matrix.dtype);
}

// Not fmax, which would turn a NaN into 0.
template <typename Real>
__device__ Real epilogue_relu(Real x)
{
    return x < 0 ? 0 : x;
}

// x/2 · (1 + tanh u) is x / (1 + e^(-2u)), which does not cancel for negative x.
template <typename Real>
__device__ Real epilogue_gelu(Real x)
{
    constexpr double root = 0.7978845608028654; // of 2/π
    Real slope = multiply_add(multiply(x, x), Real(-2 * root * 0.044715), Real(-2 * root));
    if constexpr (sizeof(Real) == sizeof(float))
        return __fdividef(x, __fadd_rn(1, __expf(multiply(x, slope))));
    else
        return x / (1 + exp(multiply(x, slope)));
}

template <typename Real>
__device__ Real epilogue_activate(Real x, gemmd_activation activation)
{
    return activation == GEMMD_RELU ? epilogue_relu(x) : epilogue_gelu(x);
}

__device__ inline Wrapping epilogue_activate(Wrapping x, gemmd_activation)
{
    return (Wrapping)epilogue_relu((int32_t)x);
}

template <typename Real>
__device__ Complex<Real> epilogue_activate(Complex<Real> x, gemmd_activation)
{
    return x;
}

// Whether D is the sum itself, in D's type.
__device__ inline bool epilogue_is_plain(const kernel_product &product)
{
    return product.alpha[0] == 1 && product.alpha[1] == 0 && !product.scale_a.dtype &&
           !product.scale_b.dtype && !product.c.dtype && !product.bias.dtype && !product.activation;
}

template <typename Number>
__device__ Number epilogue_apply(const kernel_product &product, Position at, Number value)
{
    if (product.scale_a.dtype)
        value = multiply(value, epilogue_load<Number>(product.scale_a, at));
    if (product.scale_b.dtype)
        value = multiply(value, epilogue_load<Number>(product.scale_b, at));
    value = multiply(value, number_from<Number>(product.alpha));
    if (product.c.dtype) {
        Number beta = number_from<Number>(product.beta);
        value = scale_add(beta, epilogue_load<Number>(product.c, at), value);
    }
    if (product.bias.dtype)
        value = value + epilogue_load<Number>(product.bias, at);
    return product.activation ? epilogue_activate(value, product.activation) : value;
}

template <typename Number>
__device__ void epilogue_store(const kernel_product &product, Position at, Number value)
{
    number_store(product.d.address, epilogue_index(product.d, at), product.d.dtype, value);
}
