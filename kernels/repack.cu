#include "repack.h"

#include "grid.cuh"
#include "ptx/ordering.cuh"
#include "window.cuh"

namespace
{

constexpr unsigned threads = 256;
constexpr unsigned lines_per_thread = 4;
constexpr unsigned max_width_log2 = 7;

// A block copies a patch of the target: a power of two of its aligned chunks wide, and as many
// lines deep as that leaves.
struct Patches {
    repack_copy copy;
    unsigned width_log2;
    unsigned across, down;
    unsigned first_block;
};

struct Work {
    Patches copies[REPACK_MAX_COPIES];
    unsigned count;
};

__global__ __launch_bounds__(threads) void repack_kernel(const __grid_constant__ Work work)
{
    dependency_release();

    unsigned index = 0;
    while (index + 1 < work.count && blockIdx.x >= work.copies[index + 1].first_block)
        index++;
    const Patches &patches = work.copies[index];
    const repack_lines &to = patches.copy.to, &from = patches.copy.from;

    unsigned block = blockIdx.x - patches.first_block;
    unsigned width = 1 << patches.width_log2;
    unsigned depth = threads >> patches.width_log2;
    uint64_t batch = block / patches.across / patches.down;
    uint64_t chunk = uint64_t(block % patches.across) * width + (threadIdx.x & (width - 1));
    uint64_t first_line =
        uint64_t(block / patches.across % patches.down) * depth * lines_per_thread +
        (threadIdx.x >> patches.width_log2);
    uint64_t target = to.address + batch * to.batch_stride + first_line * to.pitch;
    uint64_t source = from.address + batch * from.batch_stride + first_line * from.pitch;

    Window windows[lines_per_thread];
    int64_t offsets[lines_per_thread];
#pragma unroll
    for (unsigned i = 0; i < lines_per_thread; i++) {
        unsigned line = i * depth;
        offsets[i] = chunk * LAUNCH_CHUNK - (target + line * to.pitch) % LAUNCH_CHUNK;
        int64_t length = first_line + line < from.lines ? from.length : 0;
        windows[i] = Window(source + line * from.pitch, length, offsets[i]);
    }
#pragma unroll
    for (unsigned i = 0; i < lines_per_thread; i++) {
        unsigned line = i * depth;
        if (first_line + line < to.lines)
            window_store(target + line * to.pitch, to.length, offsets[i], windows[i].read());
    }
}

Patches patches_of(const repack_copy &copy)
{
    const repack_lines &to = copy.to;
    bool aligned = (to.address | to.pitch | to.batch_stride) % LAUNCH_CHUNK == 0;
    uint64_t chunks = launch_tiles(to.length + (aligned ? 0 : LAUNCH_CHUNK - 1), LAUNCH_CHUNK);
    unsigned width_log2 = 0;
    while (width_log2 < max_width_log2 && (1U << width_log2) < chunks)
        width_log2++;
    unsigned depth = (threads >> width_log2) * lines_per_thread;
    return {copy, width_log2, (unsigned)launch_tiles(chunks, 1 << width_log2),
            (unsigned)launch_tiles(to.lines, depth), 0};
}

} // namespace

int repack_prepare(void)
{
    return grid_prepare(repack_kernel, 0);
}

int repack_launch(const launch_context *context, const repack_copy *copies, unsigned count)
{
    Work work = {};
    uint64_t blocks = 0;
    for (; work.count < count; work.count++) {
        Patches &patches = work.copies[work.count] = patches_of(copies[work.count]);
        patches.first_block = (unsigned)blocks;
        blocks += patches.copy.batch * patches.across * patches.down;
    }
    return grid_launch(context, {blocks, threads}, repack_kernel, work);
}
