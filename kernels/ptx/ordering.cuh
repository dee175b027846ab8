// Order between blocks, and between kernels.
#pragma once

#include <stdint.h>

// Counts this block in, and returns how many came before it. It releases what the block wrote
// before its last barrier, and acquires what those blocks released; the block's other threads share
// in that only after the next barrier.
__device__ inline uint32_t arrive_acquire_release(uint32_t *counter)
{
    uint32_t before;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                 : "=r"(before)
                 : "l"(counter)
                 : "memory");
    return before;
}

// Lets the stream's next kernel start, if it was launched early. It orders no memory.
__device__ inline void dependency_release()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the stream's previous kernel has ended and its writes are visible.
__device__ inline void dependency_wait()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
