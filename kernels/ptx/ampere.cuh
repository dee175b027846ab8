// Cache hints, asynchronous copies and warp-level tensor-core operations, for sm_80 and later.
#pragma once

#include <stdint.h>

#include <type_traits>

__device__ inline uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

// Hides how a value was made, so that the compiler keeps it in a register rather than make it again
// in each turn of a loop.
__device__ inline uint32_t kept(uint32_t value)
{
    return __shfl_sync(~0U, value, threadIdx.x % 32);
}

// The same for a value that the whole warp shares, which may then live in a uniform register.
__device__ inline uint32_t uniform(uint32_t value)
{
    return __shfl_sync(~0U, value, 0);
}

// The L2 keeps this share of what is loaded under it as usual, and drops the rest before any other.
__device__ inline uint64_t cache_policy(float share)
{
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %0, %1;"
        : "=l"(policy)
        : "f"(share));
    return policy;
}

// Only real numbers of 32 and 64 bits heed the policy.
template <typename Element>
__device__ Element global_load(const Element *from, uint64_t policy)
{
    Element value;
    if constexpr (std::is_same_v<Element, float>)
        asm volatile("ld.global.L2::cache_hint.f32 %0, [%1], %2;"
                     : "=f"(value)
                     : "l"(from), "l"(policy));
    else if constexpr (std::is_same_v<Element, double>)
        asm volatile("ld.global.L2::cache_hint.f64 %0, [%1], %2;"
                     : "=d"(value)
                     : "l"(from), "l"(policy));
    else
        value = *from;
    return value;
}

__device__ inline uint4 shared_load(uint32_t from)
{
    uint4 chunk;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                 : "r"(from)
                 : "memory");
    return chunk;
}

__device__ inline uint2 shared_load_pair(uint32_t from)
{
    uint2 pair;
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];"
                 : "=r"(pair.x), "=r"(pair.y)
                 : "r"(from)
                 : "memory");
    return pair;
}

// Not a plain store: the compiler of CUDA 13.0 never ends on one of the sums of a wgmma.
__device__ inline void shared_store_pair(uint32_t to, float first, float second)
{
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(first), "f"(second) : "memory");
}

__device__ inline void shared_store(uint32_t to, uint4 chunk)
{
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(chunk.x), "r"(chunk.y),
                 "r"(chunk.z), "r"(chunk.w)
                 : "memory");
}

// Of what is not needed again. Unless it is `wanted`, the chunk is anything.
__device__ inline uint4 global_load_once_if(bool wanted, uint64_t from)
{
    uint4 chunk;
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %5, 0;\n"
                 "@wanted ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                 : "l"(from), "r"(int(wanted))
                 : "memory");
    return chunk;
}

// Without a branch, which would keep the work before it from overlapping with its neighbours'.
__device__ inline void global_store_if(bool wanted, uint64_t to, uint4 chunk)
{
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %5, 0;\n"
                 "@wanted st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(to),
                 "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w), "r"(int(wanted))
                 : "memory");
}

// To the L2, which sees every write. So it may come before dependency_wait.
__device__ inline void global_prefetch(uint64_t address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Starts to copy an aligned 16-byte chunk, if it is `wanted`. It goes through the L1, where a
// misaligned line's spill and its next panel find the sectors that they share with it.
__device__ inline void async_copy_if(bool wanted, uint32_t to, uint64_t from)
{
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %2, 0;\n"
                 "@wanted cp.async.ca.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(to),
                 "l"(from), "r"(int(wanted))
                 : "memory");
}

// The same for its first `bytes`. The rest arrives as zeros.
__device__ inline void async_copy_part(uint32_t to, uint64_t from, unsigned bytes)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
}

// The same for four bytes. The 128 around them come to the L2.
__device__ inline void async_copy_word(uint32_t to, uint64_t from)
{
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4;" ::"r"(to), "l"(from)
                 : "memory");
}

__device__ inline void async_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's committed groups but the last `Pending`.
template <unsigned Pending>
__device__ void async_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// 16 rows by 16 steps of k, spread over a warp in quarters: rows 0-7 and 8-15 of the first eight
// steps, then of the last eight. In a product's second operand the middle two change places, since
// the instruction wants both quarters of eight rows in neighbouring registers.
struct Fragment {
    uint32_t quarters[4];
};

// Lane i gives the address of 16 bytes: line i % 8 of quarter i / 8.
template <bool KMajor>
__device__ Fragment fragment_load(uint32_t line)
{
    Fragment fragment;
    uint32_t(&q)[4] = fragment.quarters;
    if constexpr (KMajor)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                     : "r"(line)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                     : "r"(line)
                     : "memory");
    return fragment;
}

#define MMA_M16N8K16(type)                                                                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a.quarters[0]), "r"(a.quarters[1]), "r"(a.quarters[2]), "r"(a.quarters[3]),          \
          "r"(b.quarters[2 * half]), "r"(b.quarters[2 * half + 1]))

// Adds `a` times one half of the rows of `b` to 16×8 sums. Of those, sums[i] is in row
// lane / 4 + i / 2 * 8 and column lane % 4 * 2 + i % 2.
template <bool Bf16>
__device__ void fragment_multiply(float (&sums)[4], const Fragment &a, const Fragment &b,
                                  unsigned half)
{
    if constexpr (Bf16)
        MMA_M16N8K16("bf16");
    else
        MMA_M16N8K16("f16");
}

#undef MMA_M16N8K16
