// What the files of the CUDA back end share. backend_open makes all of it, and backend_close frees
// it.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cuda_backend.h"
#include "cuda_driver.h"
#include "cuda_library.h"
#include "cuda_replay.h"
#include "kernels/launch.h"

struct backend {
    int ordinal;
    struct device_traits traits;
    struct cuda_driver driver;
    struct cuda_library *library;
    struct cuda_replays *replays;
    // A solve holds it too: cuSOLVER may wait for the whole device, which fails during a recording.
    pthread_mutex_t recording;
    cudaStream_t recorder; // apart from the others, which any thread may query
    atomic_ulong unmaps;   // of slabs and of pinned memory
    void *workspaces;      // one allocation, of which each stream has a part
    struct launch_context streams[BACKEND_STREAMS];
    struct {
        cudaStream_t stream;
        cudaEvent_t event;
        bool serves[BACKEND_STREAMS]; // it may hold signals of these
    } aside;
};
