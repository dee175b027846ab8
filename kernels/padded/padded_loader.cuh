// Brings one operand of the `padded` kernel into shared memory. The aligned chunks that overlap
// each line are copied as they are, and once they have landed the line is moved to its first
// chunk's start. Each warp does both for a band of lines of its own, so it needs no barrier between
// the two.
//
// Past the end of k the panel must hold zeros, and what lies there may be NaN, so the last step's
// copies stop at the exact byte. Past the last row it may hold anything: those sums are never
// stored.
#pragma once

#include "kernels/window.cuh"
#include "padded.h"
#include "ptx/ampere.cuh"

template <unsigned TileIndex, unsigned Extent, bool KMajor>
class PanelLoader
{
    static __host__ __device__ constexpr padded_panel panel()
    {
        return padded_panel_of(padded_tile_at(TileIndex), Extent, KMajor);
    }

    static constexpr unsigned depth = padded_tile_at(TileIndex).k;
    static constexpr unsigned chunks = panel().chunks;
    static constexpr unsigned band =
        panel().lines / (padded_threads(padded_tile_at(TileIndex)) / 32);
    static constexpr unsigned lines_per_pass = 32 / chunks;
    static constexpr unsigned passes = band / lines_per_pass;
    static constexpr unsigned pass_size = lines_per_pass * panel().pitch;

    static_assert(32 % chunks == 0 && band % lines_per_pass == 0, "every lane has a chunk a pass");
    static_assert(band <= 32, "one pass loads every spill");
    static_assert(depth % 8 == 0, "a line's shift is the same in every panel");
    static_assert(panel().pitch % LAUNCH_CHUNK == 0, "ldmatrix reads aligned chunks");

  public:
    static constexpr unsigned size = panel().size;

    // For rows `first` and on of an operand that has `extent`, from `first_k`. `shared` is its
    // panel in stage 0; the calls below take the offset of a stage.
    __device__ PanelLoader(const kernel_input &input, uint64_t batch, uint64_t first,
                           uint64_t extent, uint64_t first_k, uint32_t shared)
        : rows(launch_clamp(extent - first, Extent)), pitch(2 * input.pitch)
    {
        uint64_t origin = input.address + 2 * batch * input.batch_stride +
                          (KMajor ? first : first_k) * pitch + 2 * (KMajor ? first_k : first);
        source = origin + copied_line(0) * pitch + column() * LAUNCH_CHUNK;
        spill_source = origin + spilled_line() * pitch + chunks * LAUNCH_CHUNK;
        target = kept(shared + offset_of(copied_line(0), column()));
        spill_target = kept(shared + offset_of(spilled_line(), chunks));

        unsigned mask = (spill_bytes(depth) > 0) << passes;
#pragma unroll
        for (unsigned pass = 0; pass < passes; pass++)
            mask |= (chunk_bytes(pass, depth) > 0) << pass;
        wanted = kept(mask);

        // To realign, a lane takes a run of one line, so that only the chunk after it is read
        // twice. Neighbouring lanes take neighbouring lines, which the padding puts in different
        // banks.
        constexpr unsigned runs = chunks / passes;
        unsigned line = first_line() + (band >= 8 ? lane() % band : lane() / runs);
        unsigned start = (band >= 8 ? lane() / band : lane() % runs) * passes;
        run = kept(shared + offset_of(line, start));
        after_run = kept(shared + offset_of(line, start + passes));
        shift = kept((origin + line * pitch) % LAUNCH_CHUNK);
        band_is_shifted = __any_sync(~0U, shift != 0 && (!KMajor || line < rows));
    }

    // Starts to copy the next panel.
    __device__ void load(unsigned stage)
    {
        uint64_t from = source;
#pragma unroll
        for (unsigned pass = 0; pass < passes; pass++, from += lines_per_pass * pitch)
            async_copy_if(wanted & 1 << pass, target + stage + pass * pass_size, chunk_of(from));
        async_copy_if(wanted & 1 << passes, spill_target + stage, chunk_of(spill_source));

        uint64_t step = KMajor ? 2 * depth : depth * pitch;
        source += step;
        spill_source += step;
    }

    // The same for a last panel, of which only `k_left` steps lie inside the operand.
    __device__ void load_last(unsigned stage, unsigned k_left) const
    {
#pragma unroll 1
        for (unsigned pass = 0; pass < passes; pass++)
            async_copy_part(target + stage + pass * pass_size,
                            chunk_of(source + pass * lines_per_pass * pitch),
                            chunk_bytes(pass, k_left));
        if (lane() < band)
            async_copy_part(spill_target + stage, chunk_of(spill_source), spill_bytes(k_left));
    }

    // In place, once this thread's copies have landed.
    __device__ void realign(unsigned stage) const
    {
        if (!band_is_shifted)
            return;
        __syncwarp();
        uint4 raw[passes + 1];
        raw[passes] = shared_load(after_run + stage);
#pragma unroll
        for (unsigned i = 0; i < passes; i++)
            raw[i] = shared_load(run + stage + i * LAUNCH_CHUNK);
        __syncwarp();
#pragma unroll
        for (unsigned i = 0; i < passes; i++)
            shared_store(run + stage + i * LAUNCH_CHUNK, window_realign(raw[i], raw[i + 1], shift));
    }

    // Of the element in that row and step of k, from the panel's start.
    static __device__ unsigned element_offset(unsigned row, unsigned k)
    {
        return KMajor ? offset_of(row, 0) + 2 * k : offset_of(k, 0) + 2 * row;
    }

    // Of what this lane gives to fragment_load, from the fragment's first element.
    static __device__ unsigned lane_offset(bool is_second)
    {
        unsigned inner = lane() / 8 % 2 * 8, outer = lane() / 16 * 8;
        return (is_second ? element_offset(outer, inner) : element_offset(inner, outer)) +
               offset_of(lane() % 8, 0);
    }

  private:
    static __device__ unsigned lane()
    {
        return threadIdx.x % 32;
    }

    static __device__ unsigned first_line()
    {
        return threadIdx.x / 32 * band;
    }

    static __device__ unsigned column()
    {
        return lane() % chunks;
    }

    static __device__ unsigned copied_line(unsigned pass)
    {
        return first_line() + pass * lines_per_pass + lane() / chunks;
    }

    static __device__ unsigned spilled_line()
    {
        return first_line() + lane() % band;
    }

    static __device__ uint64_t chunk_of(uint64_t address)
    {
        return address & ~uint64_t(LAUNCH_CHUNK - 1);
    }

    static __device__ unsigned offset_of(unsigned line, unsigned chunk)
    {
        constexpr padded_panel layout = panel();
        return padded_chunk_offset(layout, line, chunk);
    }

    // How much of a chunk belongs to a panel that has `k_left` steps.
    __device__ unsigned bytes_of(unsigned line, uint64_t address, unsigned chunk,
                                 unsigned k_left) const
    {
        unsigned lines = KMajor ? rows : k_left, length = 2 * (KMajor ? k_left : rows);
        return line < lines ? padded_chunk_bytes(address % LAUNCH_CHUNK, length, chunk) : 0;
    }

    __device__ unsigned chunk_bytes(unsigned pass, unsigned k_left) const
    {
        return bytes_of(copied_line(pass), source + pass * lines_per_pass * pitch, column(),
                        k_left);
    }

    __device__ unsigned spill_bytes(unsigned k_left) const
    {
        return lane() < band ? bytes_of(spilled_line(), spill_source, chunks, k_left) : 0;
    }

    unsigned rows;
    uint64_t pitch;                // in bytes
    uint64_t source, spill_source; // in this lane's first chunk of the next panel, and in its spill
    uint32_t target, spill_target; // their places in stage 0
    unsigned wanted;         // a bit for each pass whose chunk is in the operand; then the spill
    uint32_t run, after_run; // what this lane realigns, in stage 0
    unsigned shift;          // where that line starts in its first chunk
    bool band_is_shifted;
};
