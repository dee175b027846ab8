// A lap: one plan, timed once by a worker.
#pragma once

#include <stdbool.h>

enum {
    LAP_MOST_BURSTS = 3,
    LAP_PROBES = 16,
    LAP_UNTIMED_LAUNCHES = 33, // before the streamed ones
    LAP_STREAMED_LAUNCHES = 24,
};

struct lap {
    bool fills; // first gives the inputs random values, through the scratch, which can hold each
    unsigned launches, bursts; // the time is that of the median burst of so many launches
    bool streams; // also times launches that are made as jobs are, after enough to be replayed
};

// All that it makes, with the burst that warms up.
static inline unsigned lap_count_launches(const struct lap *lap)
{
    return lap->launches * (lap->bursts + 1) +
           (lap->streams ? LAP_UNTIMED_LAUNCHES + LAP_STREAMED_LAUNCHES : 0);
}

struct lap_times {
    double bursts[LAP_MOST_BURSTS]; // microseconds on the device
    double megahertz;               // its mean clock meanwhile, or 0 if that is not known
};

struct lap_result {
    double microseconds;      // for one launch; 0 if the back end refuses the plan
    float probes[LAP_PROBES]; // the first and the last elements of D
    double launching;         // for one launch, made as a job is; 0 unless the lap streams
    double megahertz;
};
