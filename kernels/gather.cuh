// Adds up a warp's sums over the splits of k. No warp waits for another: each leaves its sums in a
// slot, and the last to arrive adds them all, in the order of k.
#pragma once

#include "launch.h"
#include "ptx/ampere.cuh"
#include "ptx/ordering.cuh"

struct Gathering {
    // A strip is what arrives at once: a warp's sums, or a whole tile's in `padded`.
    float4 *slots;      // for each strip, one for each split
    uint32_t *counters; // one for each strip
    unsigned splits;

    // Whether this warp was the last, and so has the whole sums. It loads `Together` slots at once.
    template <unsigned Together, unsigned Count>
    __device__ bool join(float (&sums)[Count], unsigned strip, unsigned split) const
    {
        constexpr unsigned quads = Count / 4;
        unsigned lane = threadIdx.x % 32;
        float4 *own = slots + strip * splits * quads * 32 + lane;
#pragma unroll
        for (unsigned i = 0; i < quads; i++)
            own[(split * quads + i) * 32] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2],
                                             sums[4 * i + 3]};
        __syncwarp();
        if (uniform(lane == 0 ? arrive_acquire_release(&counters[strip]) : 0) + 1 < splits)
            return false;
        __syncwarp();
        if (lane == 0)
            counters[strip] = 0;

#pragma unroll
        for (float &sum : sums)
            sum = 0;
#pragma unroll 1
        for (unsigned first = 0; first < splits; first += Together) {
            float4 loaded[Together * quads];
#pragma unroll
            for (unsigned i = 0; i < Together * quads; i++)
                loaded[i] =
                    first + i / quads < splits ? __ldcg(&own[(first * quads + i) * 32]) : float4{};
#pragma unroll
            for (unsigned i = 0; i < Together * quads; i++) {
                sums[i % quads * 4] += loaded[i].x;
                sums[i % quads * 4 + 1] += loaded[i].y;
                sums[i % quads * 4 + 2] += loaded[i].z;
                sums[i % quads * 4 + 3] += loaded[i].w;
            }
        }
        return true;
    }
};

inline Gathering gathering_of(const launch_context *context, unsigned splits)
{
    return {(float4 *)context->workspace, (uint32_t *)context->counters, splits};
}
