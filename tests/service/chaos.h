// One client of the chaos test: a process that does checked work through libgemmd.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    CHAOS_SIDE = 96, // of the named matrix "shift", which moves each column one place to the right
};

enum chaos_work {
    CHAOS_CHAIN,    // pipelined jobs on the device that overwrite their own inputs
    CHAOS_STREAMED, // host buffers larger than the pool's workspace
    CHAOS_SKINNY,   // inline rows against the named matrix, which get merged
    CHAOS_WORK_COUNT,
};

// Shared by the test and its clients.
struct chaos_tally {
    atomic_bool stop;
    atomic_ulong right[CHAOS_WORK_COUNT];
    atomic_ulong failed; // with an error that a worker's death explains
};

// Until it is told to stop. False, with the reason printed, on a wrong result or any other error.
bool chaos_client_run(const char *socket, uint64_t seed, struct chaos_tally *tally);
bool chaos_publish_shift(const char *socket);
