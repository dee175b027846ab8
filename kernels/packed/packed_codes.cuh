// From a thread's codes to the registers that it gives to the tensor cores. Integers are put into
// the mantissa of a number whose last bit is worth 1, and that number is then taken away.
#pragma once

#include "kernels/number.cuh"
#include "packed_groups.cuh"

template <bool Bf16>
constexpr uint32_t widen_base = Bf16 ? 0x43004300 : 0x64006400; // 128 and 1024, twice

template <bool Bf16>
__device__ uint32_t widen_subtract(uint32_t pair, uint32_t other)
{
    if constexpr (Bf16)
        asm("sub.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(other));
    else
        asm("sub.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(other));
    return pair;
}

// Each factor is a 16-bit number, which multiplies both of the pair.
template <bool Bf16>
__device__ uint32_t widen_multiply_add(uint32_t pair, uint32_t factor, uint32_t addends)
{
    if constexpr (Bf16)
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factor * 0x10001), "r"(addends));
    else
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factor * 0x10001), "r"(addends));
    return pair;
}

// One of the four pairs of a word, less the zero point. A byte's upper code is not shifted, but
// widened where it lies, as 16 times its value. That leaves bf16 no room for a base, so it is taken
// as a subnormal number, which the largest factor lifts to a quarter of the code.
template <bool Bf16>
__device__ uint32_t widen_int4(uint32_t word, unsigned pair, uint32_t zero)
{
    constexpr uint32_t lower = Bf16 ? 0x3e80 : 0x3c00, sign = 0x8000; // 1/4, or 1
    constexpr uint32_t upper = Bf16 ? 0x7f00 : 0x2c00;                // 2^127, or 1/16
    constexpr uint32_t bases =
        Bf16 ? 0x42004200 : 0x63806380; // by which the two differ: 32, or 960
    bool is_upper = pair % 2 == 1;
    uint32_t bits; // word & mask | base, which the compiler would make in two instructions
    asm("lop3.b32 %0, %1, %2, %3, 0xea;"
        : "=r"(bits)
        : "r"(word >> pair / 2 * 8), "r"(is_upper ? 0x00f000f0 : 0x000f000f),
          "r"(is_upper && Bf16 ? 0 : widen_base<Bf16>));
    uint32_t offset = widen_multiply_add<Bf16>(widen_base<Bf16> + zero * 0x10001, sign | lower,
                                               is_upper ? bases : 0);
    return widen_multiply_add<Bf16>(bits, is_upper ? upper : lower, offset);
}

// One of the two pairs of a word. bf16 has room for seven bits, so the sign goes into the base.
template <bool Bf16>
__device__ uint32_t widen_int8(uint32_t word, unsigned pair)
{
    constexpr uint32_t signs = 0x80808080;
    auto spread = [&](uint32_t bytes) {
        return __byte_perm(bytes, widen_base<Bf16>, pair == 0 ? 0x5150 : 0x5352);
    };
    return Bf16 ? widen_subtract<Bf16>(spread(word & ~signs), spread(word & signs))
                : widen_subtract<Bf16>(spread(word ^ signs), spread(signs));
}

template <bool Bf16>
__device__ uint32_t widen_fp8(uint32_t word, unsigned pair)
{
    __half2_raw halves = __nv_cvt_fp8x2_to_halfraw2(uint16_t(word >> 16 * pair), __NV_E4M3);
    if constexpr (!Bf16)
        return halves.x | uint32_t(halves.y) << 16;
    float2 floats = __half22float2(halves);
    return __byte_perm(__float_as_uint(floats.x), __float_as_uint(floats.y), 0x7632);
}

// A thread's codes of one step.
template <gemmd_packing Type>
class Codes
{
    static constexpr unsigned boxes = Type == GEMMD_PACKED_INT4 ? 1 : 2;

  public:
    // What a widened code of 1 is worth.
    template <bool Bf16>
    static constexpr float unit = Bf16 &&Type == GEMMD_PACKED_INT4 ? 4 : 1;

    __device__ Codes(uint32_t first, unsigned box_size)
    {
#pragma unroll
        for (unsigned i = 0; i < 2 * boxes; i++) {
            uint4 chunk = shared_load(first + i / 2 * box_size + i % 2 * PACKING_LINE);
            memcpy(&words[i % 2][i / 2 * 4], &chunk, sizeof chunk);
        }
    }

    // Of 16 steps of k.
    template <bool Bf16>
    __device__ Fragment widen(unsigned slice, const Group &group) const
    {
        Fragment fragment;
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            unsigned row = i % 2, pair = i / 2;
            if constexpr (Type == GEMMD_PACKED_INT4)
                fragment.quarters[i] =
                    widen_int4<Bf16>(words[row][slice / 2], slice % 2 * 2 + pair, group.zeros[row]);
            else if constexpr (Type == GEMMD_PACKED_INT8)
                fragment.quarters[i] = widen_int8<Bf16>(words[row][slice], pair);
            else
                fragment.quarters[i] = widen_fp8<Bf16>(words[row][slice], pair);
        }
        return fragment;
    }

  private:
    uint32_t words[2][4 * boxes];
};
