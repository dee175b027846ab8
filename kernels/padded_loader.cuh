// Brings one operand of the `padded` kernel into shared memory. The aligned chunks that overlap
// each line are copied as they are, and once they have landed the line is moved to its first
// chunk's start. The copy stops at the line's end, so what lies past it, which may be NaN, never
// arrives.
#pragma once

#include "padded.h"
#include "ptx/ampere.cuh"
#include "window.cuh"

template <unsigned TileIndex, unsigned Extent, bool KMajor>
class PanelLoader
{
    static __host__ __device__ constexpr padded_panel panel()
    {
        return padded_panel_of(padded_tile_at(TileIndex), Extent, KMajor);
    }

    static constexpr unsigned depth = padded_tile_at(TileIndex).k;
    static constexpr unsigned lines = panel().lines;
    static constexpr unsigned chunks = panel().chunks;
    static constexpr unsigned lines_per_pass = padded_threads(padded_tile_at(TileIndex)) / chunks;
    static constexpr unsigned passes = launch_tiles(lines, lines_per_pass);

    static_assert(32 % chunks == 0, "a line belongs to one warp, which realigns it on its own");
    static_assert(lines_per_pass % 8 == 0 && depth % 8 == 0, "a thread's lines share one shift");
    static_assert(passes <= chunks, "one pass loads every spill");
    static_assert(panel().pitch % LAUNCH_CHUNK == 0, "ldmatrix reads aligned chunks");

  public:
    static constexpr unsigned size = panel().size;

    // For rows `first` and on of an operand that has `extent`, from `first_k`.
    __device__ PanelLoader(const kernel_input &input, uint64_t batch, uint64_t first,
                           uint64_t extent, uint64_t first_k)
        : rows(launch_clamp(extent - first, Extent)), pitch(2 * input.pitch)
    {
        uint64_t line = input.address + 2 * batch * input.batch_stride +
                        ((KMajor ? first : first_k) + top()) * pitch +
                        2 * (KMajor ? first_k : first);
        shift = line % LAUNCH_CHUNK;
        source = line - shift;
        warp_is_shifted = __any_sync(~0U, shift != 0);
    }

    // Starts to copy the next panel, of which `k_left` steps lie inside the operand.
    __device__ void load(char *to, unsigned k_left)
    {
        unsigned valid_lines = KMajor ? rows : k_left;
        unsigned length = 2 * (KMajor ? k_left : rows);
        unsigned bytes = padded_chunk_bytes(shift, length, column());
#pragma unroll
        for (unsigned pass = 0; pass < passes; pass++) {
            if (has_pass(pass))
                copy(to, pass, column(), line_of(pass) < valid_lines ? bytes : 0);
        }
        // A line's threads all have its address, so each takes the spill of a different pass.
        if (shift != 0 && column() < passes && has_pass(column()))
            copy(to, column(), chunks,
                 line_of(column()) < valid_lines ? padded_chunk_bytes(shift, length, chunks) : 0);
        source += KMajor ? 2 * depth : depth * pitch;
    }

    // In place, once this thread's copies have landed.
    __device__ void realign(char *data) const
    {
        if (!warp_is_shifted)
            return;
        __syncwarp();
        uint4 realigned[passes];
#pragma unroll
        for (unsigned pass = 0; pass < passes; pass++) {
            if (has_pass(pass))
                realigned[pass] = window_realign(*chunk(data, line_of(pass), column()),
                                                 *chunk(data, line_of(pass), column() + 1), shift);
        }
        __syncwarp();
#pragma unroll
        for (unsigned pass = 0; pass < passes; pass++) {
            if (has_pass(pass))
                *chunk(data, line_of(pass), column()) = realigned[pass];
        }
    }

    static __device__ Fragment fragment(char *data, unsigned row, unsigned k)
    {
        constexpr unsigned line_pitch = panel().pitch;
        unsigned lane = threadIdx.x % 32;
        row += lane / 8 % 2 * 8;
        k += lane / 16 * 8;
        unsigned line = (KMajor ? row : k) + lane % 8;
        return fragment_load<KMajor>(data + line * line_pitch + 2 * (KMajor ? k : row));
    }

  private:
    static __device__ unsigned top()
    {
        return threadIdx.x / chunks;
    }

    static __device__ unsigned column()
    {
        return threadIdx.x % chunks;
    }

    static __device__ unsigned line_of(unsigned pass)
    {
        return top() + pass * lines_per_pass;
    }

    static __device__ bool has_pass(unsigned pass)
    {
        return lines % lines_per_pass == 0 || line_of(pass) < lines;
    }

    static __device__ uint4 *chunk(char *data, unsigned line, unsigned index)
    {
        constexpr padded_panel layout = panel();
        return (uint4 *)(data + padded_chunk_offset(layout, line, index));
    }

    __device__ void copy(char *to, unsigned pass, unsigned index, unsigned bytes) const
    {
        async_copy(chunk(to, line_of(pass), index),
                   source + pass * lines_per_pass * pitch + index * LAUNCH_CHUNK, bytes);
    }

    unsigned rows;
    uint64_t pitch;  // bytes
    uint64_t source; // the chunk in which this thread's first line starts
    unsigned shift;  // where in that chunk
    bool warp_is_shifted;
};
