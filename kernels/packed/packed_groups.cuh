// How a consumer warp of the `packed` kernel gets its rows' scales and zero points. They are too
// few for the copy engine, and a load from memory waits behind a whole ring of codes. So the warp
// keeps a small ring of its own, of batches of four groups, and copies those long before their use.
#pragma once

#include "packed_work.cuh"

// What a thread's two rows have for one group.
struct Group {
    float scales[2];
    uint32_t zeros[2];
};

template <bool HasZeros>
class GroupReader
{
    static constexpr unsigned zeros_offset = 32 * sizeof(Group::scales); // in a batch

  public:
    // Rows past the last read as the last does, and so do groups.
    __device__ GroupReader(const PackedWork &work, unsigned row, unsigned first, uint32_t ring)
        : weight(work.weight),
          record(weight.records + min(uint64_t(row), work.product.n - 1) * weight.size),
          second(row + 1 < work.product.n ? weight.size : 0), ring(ring), index(first)
    {
    }

    // Brings the first groups to the L2. It may come before dependency_wait.
    __device__ void prefetch() const
    {
        unsigned group = min(index + lane_anew() % 2 * 8, weight.groups - 1);
        uint64_t own = record + lane_anew() / 2 % 2 * second;
        global_prefetch(own + weight.scales + sizeof(float) * group);
        if (HasZeros)
            global_prefetch(own + weight.zeros + group);
    }

    __device__ void start()
    {
        async_wait<0>(); // for what the last reader left under way
        __syncwarp();
#pragma unroll 1
        for (unsigned batch = 0; batch < PACKED_BATCHES - 1; batch++)
            copy(index / 4 + batch);
        if (index % 4 != 0)
            open_batch();
    }

    __device__ Group next()
    {
        if (index % 4 == 0)
            open_batch();
        uint32_t batch = place_of(index / 4), rows = threadIdx.x % 32 / 4;
        uint2 scales = shared_load_pair(batch + rows * 32 + index % 4 * 8);
        uint2 zeros = HasZeros ? shared_load_pair(batch + zeros_offset + rows * 8) : uint2{};
        unsigned byte = 0x4440 | min(index++, weight.groups - 1) % 4;
        return {{__uint_as_float(scales.x), __uint_as_float(scales.y)},
                {__byte_perm(zeros.x, 0, byte), __byte_perm(zeros.y, 0, byte)}};
    }

  private:
    __device__ uint32_t place_of(unsigned batch) const
    {
        return ring + batch % PACKED_BATCHES * PACKED_BATCH_SIZE;
    }

    __device__ void open_batch() const
    {
        async_wait<PACKED_BATCHES - 2>();
        __syncwarp();
        copy(index / 4 + PACKED_BATCHES - 1);
    }

    // Each of the four threads of two rows copies the scales of one group, and two the zero points.
    __device__ void copy(unsigned batch) const
    {
        unsigned lane = threadIdx.x % 32, last = weight.groups - 1;
        uint64_t scale = record + weight.scales + sizeof(float) * min(4 * batch + lane % 4, last);
        async_copy_word(place_of(batch) + 8 * lane, scale);
        async_copy_word(place_of(batch) + 8 * lane + 4, scale + second);
        if (HasZeros && lane % 2 == 0)
            async_copy_word(place_of(batch) + zeros_offset + 2 * lane,
                            record + lane / 2 % 2 * second + weight.zeros +
                                4 * min(batch, last / 4));
        async_commit();
    }

    const kernel_weight &weight;
    uint64_t record;
    unsigned second; // bytes to the other row's
    uint32_t ring;
    unsigned index;
};
