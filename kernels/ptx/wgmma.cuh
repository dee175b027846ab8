// Hopper's warpgroup multiply: 64 rows by N columns by 16 steps of k, from shared memory, added to
// sums in registers. A thread's sums[i] is in row 16 · warp + lane / 4 + i / 2 % 2 * 8 and in
// column i / 4 * 8 + lane % 4 * 2 + i % 2.
#pragma once

#include <stdint.h>

#include "ampere.cuh"

// Describes a panel of 128-byte swizzled lines. The tensor cores read it in groups of eight lines
// and, if it is not k-major, in boxes of 64 rows that lie `box_pitch` bytes apart. Only the low
// word varies, so only that is kept and advanced.
struct Descriptor {
    uint32_t low;

    __device__ Descriptor operator+(unsigned bytes) const
    {
        return {low + bytes / 16};
    }

    __device__ uint64_t whole() const
    {
        constexpr uint64_t group_pitch = 8 * 128, swizzle_128 = 1;
        return low | group_pitch / 16 << 32 | swizzle_128 << 62;
    }
};

__device__ inline Descriptor wgmma_descriptor(uint32_t address, unsigned box_pitch)
{
    return {(address & 0x3ffff) / 16 | box_pitch / 16 << 16};
}

__device__ inline void wgmma_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all committed groups but the last `Pending`.
template <unsigned Pending>
__device__ void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler does not know that the sums change until the wait: this keeps their uses after it.
template <unsigned Count>
__device__ void wgmma_collect(float (&sums)[Count])
{
#pragma unroll
    for (unsigned i = 0; i < Count; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

// For sums that a multiply will replace. Before CUDA 13, registers without a value make the
// compiler wait after every multiply.
template <unsigned Count>
__device__ void wgmma_declare([[maybe_unused]] float (&sums)[Count])
{
#if __CUDACC_VER_MAJOR__ < 13
#pragma unroll
    for (float &sum : sums)
        sum = 0;
#endif
}

// The instruction names each of its registers, and `asm` takes only a literal.
// clang-format off
#define NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_64 NAMES_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_96 NAMES_64 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_128 NAMES_96 ", " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SUMS_32 SIXTEEN(0), SIXTEEN(16)
#define SUMS_64 SUMS_32, SIXTEEN(32), SIXTEEN(48)
#define SUMS_96 SUMS_64, SIXTEEN(64), SIXTEEN(80)
#define SUMS_128 SUMS_96, SIXTEEN(96), SIXTEEN(112)
#define WGMMA_OF(type, shape, count, inputs, keep, transposes, ...) \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep ", 0;\n" \
                 "wgmma.mma_async.sync.aligned." shape ".f32." type "." type \
                 " {" NAMES_##count "}, " inputs ", keep, 1, 1, " transposes "; }" \
                 : SUMS_##count : __VA_ARGS__)
#define WGMMA_EITHER(...) \
    if constexpr (Bf16) WGMMA_OF("bf16", __VA_ARGS__); else WGMMA_OF("f16", __VA_ARGS__)
#define WGMMA(...) WGMMA_EITHER(__VA_ARGS__, \
    "l"(a.whole()), "l"(b.whole()), "r"(int(add)), "n"(int(!AKMajor)), "n"(int(!BKMajor)))
#define WGMMA_HELD(...) WGMMA_EITHER(__VA_ARGS__, "0", \
    "r"(a.quarters[0]), "r"(a.quarters[1]), "r"(a.quarters[2]), "r"(a.quarters[3]), \
    "l"(b.whole()), "r"(int(add)))
// clang-format on

// Unless `add`, the product replaces the sums.
template <bool Bf16, bool AKMajor, bool BKMajor, unsigned Count>
__device__ void wgmma(float (&sums)[Count], Descriptor a, Descriptor b, bool add)
{
    if constexpr (Count == 32) {
        WGMMA("m64n64k16", 32, "%32, %33", "%34", "%35, %36");
    } else if constexpr (Count == 64) {
        WGMMA("m64n128k16", 64, "%64, %65", "%66", "%67, %68");
    } else if constexpr (Count == 96) {
        WGMMA("m64n192k16", 96, "%96, %97", "%98", "%99, %100");
    } else {
        static_assert(Count == 128);
        WGMMA("m64n256k16", 128, "%128, %129", "%130", "%131, %132");
    }
}

// Keeps the making of a fragment before the wgmma_begin that follows.
__device__ inline void wgmma_hold(Fragment &fragment)
{
#pragma unroll
    for (uint32_t &quarter : fragment.quarters)
        asm volatile("" : "+r"(quarter)::"memory");
}

// The same with each warp's 16 rows of A in registers, and a k-major B.
template <bool Bf16, unsigned Count>
__device__ void wgmma(float (&sums)[Count], const Fragment &a, Descriptor b, bool add)
{
    if constexpr (Count == 32) {
        WGMMA_HELD("m64n64k16", 32, "{%32, %33, %34, %35}, %36", "%37");
    } else {
        static_assert(Count == 64);
        WGMMA_HELD("m64n128k16", 64, "{%64, %65, %66, %67}, %68", "%69");
    }
}
