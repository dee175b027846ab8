#include "repack.h"

#include <type_traits>

#include "kernels/grid.cuh"
#include "kernels/window.cuh"
#include "ptx/ordering.cuh"

namespace
{

constexpr unsigned threads = 256;

// 16 KiB of the source, in shared memory, with sides long enough for memory to run at speed.
template <typename Element>
struct Patch {
    static constexpr unsigned width = sizeof(Element) == 16  ? 32
                                      : sizeof(Element) <= 2 ? 256 / sizeof(Element)
                                                             : 64;
    static constexpr unsigned lines = (16 << 10) / sizeof(Element) / width;
    static constexpr unsigned per_chunk = LAUNCH_CHUNK / sizeof(Element);
    static constexpr unsigned chunks = width / per_chunk; // in a line of the source
    static constexpr unsigned target_chunks = lines / per_chunk;

    // Narrow elements are read a word at a time, and so for several lines of the target at once.
    static constexpr unsigned per_word = sizeof(Element) < 4 ? 4 / sizeof(Element) : 1;
    using Word = std::conditional_t<(per_word > 1), uint32_t, Element>;

    // Neighbouring threads read one column, `per_chunk` lines apart. Permuting each line's chunks
    // by that count puts them in different banks.
    __device__ uint4 &chunk(unsigned line, unsigned index)
    {
        return data[line][index ^ line / per_chunk % chunks];
    }

    __device__ Word word(unsigned line, unsigned column)
    {
        return ((const Word *)&chunk(line, column / per_chunk))[column % per_chunk / per_word];
    }

    uint4 data[lines][chunks];
};

template <typename Element>
__device__ void read_patch(Patch<Element> &patch, const repack_lines &from, Position corner)
{
    constexpr unsigned lines_per_pass = threads / Patch<Element>::chunks;
    constexpr unsigned passes = Patch<Element>::lines / lines_per_pass;
    unsigned chunk = threadIdx.x % patch.chunks, top = threadIdx.x / patch.chunks;

    // Neighbouring patches share the sectors at their edges, so these reads must stay in the L2.
    Window<false> windows[passes];
#pragma unroll
    for (unsigned pass = 0; pass < passes; pass++) {
        uint64_t line = corner.row + top + pass * lines_per_pass;
        windows[pass] =
            Window<false>(from.address + corner.batch * from.batch_stride + line * from.pitch,
                          line < from.lines ? from.length : 0,
                          corner.col * sizeof(Element) + chunk * LAUNCH_CHUNK);
    }
#pragma unroll
    for (unsigned pass = 0; pass < passes; pass++)
        patch.chunk(top + pass * lines_per_pass, chunk) = windows[pass].read();
}

// A chunk made of element `j` of each of the words.
template <typename Word, unsigned Count>
__device__ uint4 gather(const Word (&words)[Count], unsigned j)
{
    uint32_t packed[4];
    if constexpr (Count == 16) {
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            packed[i] = __byte_perm(
                __byte_perm(words[4 * i], words[4 * i + 1], 0x40 + j * 0x11),
                __byte_perm(words[4 * i + 2], words[4 * i + 3], 0x40 + j * 0x11), 0x5410);
    } else if constexpr (Count == 8) {
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            packed[i] = __byte_perm(words[2 * i], words[2 * i + 1], j == 0 ? 0x5410 : 0x7632);
    } else {
        memcpy(packed, words, sizeof packed);
    }
    return {packed[0], packed[1], packed[2], packed[3]};
}

template <typename Element>
__device__ void write_patch(Patch<Element> &patch, const repack_lines &to, Position corner)
{
    constexpr unsigned per_word = Patch<Element>::per_word, per_chunk = Patch<Element>::per_chunk;
    constexpr unsigned columns_per_pass = threads / Patch<Element>::target_chunks * per_word;
    unsigned chunk = threadIdx.x % patch.target_chunks;

#pragma unroll
    for (unsigned first = 0; first < patch.width; first += columns_per_pass) {
        unsigned column = first + threadIdx.x / patch.target_chunks * per_word;
        typename Patch<Element>::Word words[per_chunk];
#pragma unroll
        for (unsigned i = 0; i < per_chunk; i++)
            words[i] = patch.word(chunk * per_chunk + i, column);
#pragma unroll
        for (unsigned j = 0; j < per_word; j++) {
            uint64_t line = corner.col + column + j;
            if (line < to.lines)
                window_store(to.address + corner.batch * to.batch_stride + line * to.pitch,
                             to.length, corner.row * sizeof(Element) + chunk * LAUNCH_CHUNK,
                             gather(words, j));
        }
    }
}

template <typename Element>
__global__ __launch_bounds__(threads,
                             4) void transpose_kernel(const __grid_constant__ repack_copy copy,
                                                      unsigned across, unsigned down, bool releases)
{
    __shared__ Patch<Element> patch;
    Position corner = {blockIdx.x / across / down,
                       uint64_t(blockIdx.x / across % down) * patch.lines,
                       uint64_t(blockIdx.x % across) * patch.width};
    dependency_wait(releases);
    read_patch(patch, copy.from, corner);
    __syncthreads();
    write_patch(patch, copy.to, corner);
}

template <typename Element>
cudaError_t launch(const launch_context *context, const repack_copy &copy)
{
    uint64_t across = launch_tiles(copy.to.lines, Patch<Element>::width);
    uint64_t down = launch_tiles(copy.to.length / sizeof(Element), Patch<Element>::lines);
    return grid_launch(context, {copy.batch * across * down, threads}, transpose_kernel<Element>,
                       copy, (unsigned)across, (unsigned)down, !context->is_for_library);
}

} // namespace

launch_status transpose_prepare(void)
{
    cudaError_t status = grid_prepare(transpose_kernel<uint8_t>, 0);
    return status != cudaSuccess ? status : grid_prepare(transpose_kernel<uint16_t>, 0);
}

launch_status transpose_launch(const launch_context *context, const repack_copy *copy,
                               unsigned element_size)
{
    switch (element_size) {
    case 1:
        return launch<uint8_t>(context, *copy);
    case 2:
        return launch<uint16_t>(context, *copy);
    case 4:
        return launch<uint32_t>(context, *copy);
    case 8:
        return launch<uint64_t>(context, *copy);
    default:
        return launch<uint4>(context, *copy);
    }
}
