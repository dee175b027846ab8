#include "repack.h"

#include "grid.cuh"
#include "ptx/ordering.cuh"
#include "window.cuh"

namespace
{

constexpr unsigned threads = 256;

// A square of elements in shared memory, whose lines are long enough for memory to run at speed.
template <typename Element>
struct Square {
    static constexpr unsigned side = sizeof(Element) <= 2 ? 128 : sizeof(Element) <= 8 ? 64 : 32;
    static constexpr unsigned per_chunk = LAUNCH_CHUNK / sizeof(Element);
    static constexpr unsigned chunks = side / per_chunk; // in a line
    static constexpr unsigned lines_per_pass = threads / chunks;
    static constexpr unsigned passes = side / lines_per_pass;

    // Neighbouring threads read one column, `per_chunk` lines apart. Permuting each line's chunks
    // by that count puts them in different banks.
    __device__ uint4 &chunk(unsigned line, unsigned index)
    {
        return data[line][index ^ line / per_chunk];
    }

    __device__ Element element(unsigned line, unsigned index)
    {
        return ((const Element *)&chunk(line, index / per_chunk))[index % per_chunk];
    }

    uint4 data[side][chunks];
};

template <typename Element>
__global__
__launch_bounds__(threads) void transpose_kernel(const __grid_constant__ repack_copy copy,
                                                 unsigned across, unsigned down)
{
    using Tile = Square<Element>;
    __shared__ Tile tile;
    dependency_release();

    const repack_lines &to = copy.to, &from = copy.from;
    uint64_t batch = blockIdx.x / across / down;
    uint64_t first_to_line = uint64_t(blockIdx.x % across) * Tile::side;
    uint64_t first_from_line = uint64_t(blockIdx.x / across % down) * Tile::side;
    unsigned chunk = threadIdx.x % Tile::chunks;
    unsigned top = threadIdx.x / Tile::chunks;

    Window windows[Tile::passes];
#pragma unroll
    for (unsigned pass = 0; pass < Tile::passes; pass++) {
        uint64_t line = first_from_line + top + pass * Tile::lines_per_pass;
        windows[pass] = Window(from.address + batch * from.batch_stride + line * from.pitch,
                               line < from.lines ? from.length : 0,
                               first_to_line * sizeof(Element) + chunk * LAUNCH_CHUNK);
    }
#pragma unroll
    for (unsigned pass = 0; pass < Tile::passes; pass++)
        tile.chunk(top + pass * Tile::lines_per_pass, chunk) = windows[pass].read();
    __syncthreads();

#pragma unroll 2
    for (unsigned column = top; column < Tile::side; column += Tile::lines_per_pass) {
        Element elements[Tile::per_chunk];
#pragma unroll
        for (unsigned i = 0; i < Tile::per_chunk; i++)
            elements[i] = tile.element(chunk * Tile::per_chunk + i, column);
        uint4 bytes;
        memcpy(&bytes, elements, sizeof bytes);

        uint64_t line = first_to_line + column;
        if (line < to.lines)
            window_store(to.address + batch * to.batch_stride + line * to.pitch, to.length,
                         first_from_line * sizeof(Element) + chunk * LAUNCH_CHUNK, bytes);
    }
}

template <typename Element>
cudaError_t launch(const launch_context *context, const repack_copy &copy)
{
    constexpr unsigned side = Square<Element>::side;
    uint64_t across = launch_tiles(copy.to.lines, side);
    uint64_t down = launch_tiles(copy.to.length / sizeof(Element), side);
    return grid_launch(context, {copy.batch * across * down, threads}, transpose_kernel<Element>,
                       copy, (unsigned)across, (unsigned)down);
}

} // namespace

int transpose_prepare(void)
{
    cudaError_t status = grid_prepare(transpose_kernel<uint8_t>, 0);
    return status != cudaSuccess ? status : grid_prepare(transpose_kernel<uint16_t>, 0);
}

int transpose_launch(const launch_context *context, const repack_copy *copy, unsigned element_size)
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
