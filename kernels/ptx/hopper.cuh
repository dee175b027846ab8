// Hopper's barriers, clusters and tensor copies. Shared memory is named by its 32-bit address.
#pragma once

#include <cuda.h>
#include <stdint.h>

__device__ inline void barrier_init(uint32_t barrier, unsigned arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

// Makes new barriers visible to the copy engine and, after a cluster_sync, to the cluster.
__device__ inline void barrier_publish()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void barrier_arrive_expecting(uint32_t barrier, unsigned bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// The address by which the whole cluster knows this place in block `rank`. It is never 0.
__device__ inline uint32_t cluster_address(uint32_t address, unsigned rank)
{
    uint32_t remote;
    asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}

// Takes a cluster_address, and does nothing with 0.
__device__ inline void barrier_arrive_remote(uint32_t barrier)
{
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %0, 0;\n"
                 "@wanted mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(barrier)
                 : "memory");
}

__device__ inline void barrier_arrive(uint32_t barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Whether the barrier's phase of that parity has ended. If `Patient`, it may wait a little for
// that.
template <bool Patient>
__device__ bool barrier_test(uint32_t barrier, unsigned parity)
{
    uint32_t done;
    if constexpr (Patient)
        asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, done; }"
                     : "=r"(done)
                     : "r"(barrier), "r"(parity)
                     : "memory");
    else
        asm volatile(
            "{ .reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2;\n"
            "selp.u32 %0, 1, 0, done; }"
            : "=r"(done)
            : "r"(barrier), "r"(parity)
            : "memory");
    return done;
}

// A whole warp waits until `is_done` in every lane. Its lanes leave together, which lets the
// compiler keep the caller's state in uniform registers. After some twenty seconds it traps: the
// service survives a fault, but a kernel that spins would hold the card.
template <typename Test>
__device__ void warp_wait(Test is_done)
{
    constexpr long long patience = 1LL << 35; // cycles
    if (__all_sync(~0U, is_done()))
        return;
    long long start = clock64();
    while (!__all_sync(~0U, is_done())) {
        if (__any_sync(~0U, clock64() - start > patience))
            __trap();
    }
}

__device__ inline void barrier_wait(uint32_t barrier, unsigned parity)
{
    warp_wait([=] { return barrier_test<true>(barrier, parity); });
}

// It releases nothing but what barrier_publish did.
__device__ inline void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Among the 128 threads of a warpgroup. Barrier 0 is __syncthreads'.
__device__ inline void warpgroup_sync(unsigned warpgroup)
{
    asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

// The same for a warp that need not wait for the others.
__device__ inline void warpgroup_arrive(unsigned warpgroup)
{
    asm volatile("bar.arrive %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

// One of two warpgroups waits for the other's signal to it. These use warpgroup_sync's barriers.
__device__ inline void pair_wait(unsigned warpgroup)
{
    asm volatile("bar.sync %0, 256;" ::"r"(warpgroup + 1) : "memory");
}

__device__ inline void pair_signal(unsigned warpgroup)
{
    asm volatile("bar.arrive %0, 256;" ::"r"(warpgroup + 1) : "memory");
}

template <unsigned Count>
__device__ void registers_shrink()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <unsigned Count>
__device__ void registers_grow()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Makes this thread's stores to shared memory visible to the copy engine and the tensor cores.
__device__ inline void shared_publish()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Makes the global memory that this thread has acquired visible to the copy engine.
__device__ inline void global_publish()
{
    asm volatile("fence.proxy.async.global;" ::: "memory");
}

__device__ inline void tensor_map_prefetch(const CUtensorMap *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Starts to load the box at `corner`, whose bytes count toward `barrier`. With several `sharers` it
// goes to the same place, and the same barrier, in each block of the cluster.
__device__ inline void box_load(uint32_t to, const CUtensorMap *map, int3 corner, uint32_t barrier,
                                unsigned sharers)
{
    if (sharers == 1)
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                     "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier)
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                     "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier),
                     "h"(uint16_t((1 << sharers) - 1))
                     : "memory");
}

// The same for one block, and bytes that the L2 is to drop before any others.
__device__ inline void box_load_fleeting(uint32_t to, const CUtensorMap *map, int3 corner,
                                         uint32_t barrier)
{
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"
                 "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], policy; }" ::"r"(to),
                 "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(barrier)
                 : "memory");
}

// Stores 16 rows by 16 columns of a 16-bit type from the registers in which wgmma leaves them. Lane
// i gives the address of row i % 16, half i / 16.
__device__ inline void matrix_store(uint32_t to, uint4 pairs)
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
                 "r"(pairs.x), "r"(pairs.y), "r"(pairs.z), "r"(pairs.w)
                 : "memory");
}

// The lane's number, read anew so that the compiler derives nothing from it ahead of time.
__device__ inline unsigned lane_anew()
{
    unsigned lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

// True in one lane of the warp, in a way that tells the compiler so.
__device__ inline bool elect_one()
{
    uint32_t is_elected;
    asm volatile("{ .reg .pred elected; elect.sync _|elected, 0xffffffff;\n"
                 "selp.u32 %0, 1, 0, elected; }"
                 : "=r"(is_elected));
    return is_elected;
}
