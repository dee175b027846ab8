#include "repack.h"

#include <algorithm>

#include "kernels/grid.cuh"
#include "kernels/window.cuh"
#include "ptx/ampere.cuh"
#include "ptx/ordering.cuh"

namespace
{

constexpr unsigned threads = 256;

// Memory runs at speed only with several loads under way in each thread. But a copy so small that
// all its threads run at once ends sooner if each has the least to do.
constexpr unsigned large_windows = 4, small_windows = 1;
constexpr uint64_t small_bytes_per_processor = 2048 * LAUNCH_CHUNK;

// A block copies a patch of the target's aligned chunks. Its threads form a rectangle, a power of
// two wide, and each takes its next chunk that far below or, if there are too few lines, beside.
struct Patches {
    repack_copy copy;
    unsigned width_log2;
    unsigned line_step, chunk_step; // one of them is 0
    unsigned lines, chunks;         // in a patch
    unsigned across, down;
};

struct Work {
    unsigned ends[REPACK_MAX_COPIES]; // of each copy's blocks
    Patches copies[REPACK_MAX_COPIES];
    bool prefetches, releases;
};

template <unsigned Windows>
__global__ __launch_bounds__(threads) void repack_kernel(const __grid_constant__ Work work)
{
    unsigned index = 0, block = blockIdx.x;
    while (blockIdx.x >= work.ends[index])
        block = blockIdx.x - work.ends[index++];
    const Patches &patches = work.copies[index];
    const repack_lines &to = patches.copy.to, &from = patches.copy.from;

    unsigned row = block / patches.across, batch = row / patches.down;
    uint64_t line =
        uint64_t(row % patches.down) * patches.lines + (threadIdx.x >> patches.width_log2);
    uint64_t chunk = uint64_t(block % patches.across) * patches.chunks +
                     (threadIdx.x & ((1 << patches.width_log2) - 1));
    uint64_t target = to.address + batch * to.batch_stride + line * to.pitch;
    uint64_t source = from.address + batch * from.batch_stride + line * from.pitch;

    if (Windows == small_windows && work.prefetches && line < from.lines &&
        chunk * LAUNCH_CHUNK < from.length)
        global_prefetch(source + chunk * LAUNCH_CHUNK);
    dependency_wait(work.releases);
    Window<true> windows[Windows];
    int64_t offsets[Windows];
#pragma unroll
    for (unsigned i = 0; i < Windows; i++) {
        unsigned below = i * patches.line_step;
        offsets[i] = (chunk + i * patches.chunk_step) * LAUNCH_CHUNK -
                     (target + below * to.pitch) % LAUNCH_CHUNK;
        windows[i] = Window<true>(source + below * from.pitch,
                                  line + below < from.lines ? from.length : 0, offsets[i]);
    }
#pragma unroll
    for (unsigned i = 0; i < Windows; i++) {
        unsigned below = i * patches.line_step;
        if (line + below < to.lines)
            window_store(target + below * to.pitch, to.length, offsets[i], windows[i].read());
    }
}

Patches patches_of(const repack_copy &copy, unsigned windows)
{
    const repack_lines &to = copy.to;
    bool aligned = (to.address | to.pitch | to.batch_stride) % LAUNCH_CHUNK == 0;
    uint64_t chunks = launch_tiles(to.length + (aligned ? 0 : LAUNCH_CHUNK - 1), LAUNCH_CHUNK);
    bool steps_down = to.lines >= 2 * large_windows;
    unsigned width_log2 = 0;
    while (1U << width_log2 < std::min<uint64_t>(chunks, steps_down ? threads / 2 : threads))
        width_log2++;

    unsigned width = 1 << width_log2, depth = threads / width;
    Patches patches = {copy, width_log2, depth, 0, depth * windows, width, 0, 0};
    if (!steps_down)
        patches = {copy, width_log2, 0, width, depth, width * windows, 0, 0};
    patches.across = (unsigned)launch_tiles(chunks, patches.chunks);
    patches.down = (unsigned)launch_tiles(to.lines, patches.lines);
    return patches;
}

} // namespace

launch_status repack_prepare(void)
{
    cudaError_t status = grid_prepare(repack_kernel<small_windows>, 0);
    return status != cudaSuccess ? status : grid_prepare(repack_kernel<large_windows>, 0);
}

launch_status repack_launch(const launch_context *context, const repack_copy *copies,
                            unsigned count, bool reads_host)
{
    uint64_t bytes = 0;
    for (unsigned i = 0; i < count; i++)
        bytes += copies[i].batch * copies[i].to.lines * copies[i].to.length;
    bool is_small = bytes <= small_bytes_per_processor * context->processors;

    Work work = {};
    work.prefetches = !reads_host;
    work.releases = !context->is_for_library;
    uint64_t blocks = 0;
    for (unsigned i = 0; i < count; i++) {
        work.copies[i] = patches_of(copies[i], is_small ? small_windows : large_windows);
        blocks += copies[i].batch * work.copies[i].across * work.copies[i].down;
        work.ends[i] = (unsigned)blocks;
    }
    return grid_launch(context, {blocks, threads},
                       is_small ? repack_kernel<small_windows> : repack_kernel<large_windows>,
                       work);
}
