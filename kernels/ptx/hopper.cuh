// Hopper's barriers, clusters and bulk copies. Shared memory is named by its 32-bit address.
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

__device__ inline void barrier_arrive(uint32_t barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the same barrier in block `rank` of the cluster.
__device__ inline void barrier_arrive_at(uint32_t barrier, unsigned rank)
{
    asm volatile("{ .reg .b32 remote;\n"
                 "mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

// Waits for the end of the barrier's phase of that parity. After 2^35 cycles, some twenty seconds,
// it traps: a fault is survived, but a kernel that spins would hold the card.
__device__ inline void barrier_wait(uint32_t barrier, unsigned parity)
{
    asm volatile("{ .reg .pred done, patient; .reg .u64 start, waited;\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@done bra DONE;\n"
                 "mov.u64 start, %%clock64;\n"
                 "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@done bra DONE;\n"
                 "mov.u64 waited, %%clock64;\n"
                 "sub.u64 waited, waited, start;\n"
                 "setp.lt.s64 patient, waited, 0x800000000;\n"
                 "@patient bra AGAIN;\n"
                 "trap;\n"
                 "DONE: }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// It releases nothing but what barrier_publish did.
__device__ inline void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Among the 128 threads of warpgroup 0 or 1. Barrier 0 is __syncthreads'.
__device__ inline void warpgroup_sync(unsigned warpgroup)
{
    if (warpgroup == 0)
        asm volatile("bar.sync 1, 128;" ::: "memory");
    else
        asm volatile("bar.sync 2, 128;" ::: "memory");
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

// Starts to store whole, aligned chunks.
__device__ inline void bulk_store(uint64_t to, uint32_t from, unsigned bytes)
{
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n"
                 "cp.async.bulk.commit_group;" ::"l"(to),
                 "r"(from), "r"(bytes)
                 : "memory");
}

// Waits until this thread's bulk stores have read their shared memory.
__device__ inline void bulk_wait_read()
{
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
