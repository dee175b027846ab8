// What every launch function has in common. They are plain C, queue their kernel on the context's
// stream. This header needs no CUDA, so the planner can share the
// kernels' arithmetic on any machine.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define KERNEL_ARITHMETIC __host__ __device__ constexpr
#define KERNEL_LAUNCHER extern "C"
#else
#define KERNEL_ARITHMETIC static inline
#define KERNEL_LAUNCHER
#endif

enum {
    LAUNCH_CHUNK = 16, // bytes in the widest load or store
    LAUNCH_WORKSPACE_SIZE = 32 << 20,
    LAUNCH_COUNTERS = 16383,
    // One more, which a kernel may use before its dependency_wait(). So it must be zero again
    // before that kernel lets the next one start.
    LAUNCH_EARLY_COUNTER = LAUNCH_COUNTERS,
    LAUNCH_MAX_BATCH = 32768, // so that a grid's size fits an int; callers loop over more
};

typedef unsigned launch_status; // a cudaError_t

// One stream, with the device memory that belongs to it alone.
struct launch_context {
    struct CUstream_st *stream;
    uint64_t workspace; // LAUNCH_WORKSPACE_SIZE bytes, undefined between launches
    uint64_t counters;  // 32-bit words up to LAUNCH_EARLY_COUNTER, zero between launches
    unsigned processors;
    uint64_t cache_size; // of the L2
    // A kernel's blocks may start while the one before it ends, which hides the gap between them.
    // So each must call dependency_wait() before it touches global memory, but for that counter.
    bool starts_early;
    bool is_for_library; // cuBLASLt is slower after a copy that lets it start early
};

KERNEL_ARITHMETIC uint64_t launch_tiles(uint64_t extent, unsigned tile)
{
    return (extent + tile - 1) / tile;
}

// How far k can be split, if each tile of D takes so many counters, and each split of it a slot of
// so many sums in the workspace.
KERNEL_ARITHMETIC unsigned launch_most_splits(uint64_t tiles, unsigned counters, unsigned sums)
{
    return tiles * counters > LAUNCH_COUNTERS
               ? 1
               : (unsigned)(LAUNCH_WORKSPACE_SIZE / (tiles * sums * sizeof(float)));
}

// A product that reads a large B once leaves only B's end in the L2, which the next product with
// that B evicts before it gets there. So only so many of its bytes are cached as usual, and survive
// the others. Half of the L2 may hold copies for its other half, so more would not stay.
KERNEL_ARITHMETIC uint64_t launch_cached_bytes(uint64_t size, uint64_t cache_size)
{
    return size <= cache_size / 2 ? size : cache_size * 2 / 5;
}

// `value`, held between 0 and `limit`.
KERNEL_ARITHMETIC unsigned launch_clamp(int64_t value, unsigned limit)
{
    return value < 0 ? 0 : value > limit ? limit : (unsigned)value;
}
