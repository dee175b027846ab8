// Opening and closing the CUDA back end.
#include "cuda_backend.h"

#include <stdio.h>
#include <stdlib.h>

#include "copy/repack.h"
#include "cuda_memory.h"
#include "cuda_state.h"
#include "cycles/cycles.h"
#include "packed/packed.h"
#include "padded/padded.h"
#include "plain/finish.h"
#include "plain/fma.h"
#include "plain/thin.h"
#include "plain/unpack.h"
#include "select/select.h"
#include "tma/tma.h"

enum {
    MIN_CAPABILITY = 80,
    COUNTERS_SIZE = (LAUNCH_EARLY_COUNTER + 1) * sizeof(uint32_t),
};

// A driver that is there but broken or too old is an error, not a missing device.
unsigned backend_count(struct error *error)
{
    int driver_version = 0, count = 0;
    cudaDriverGetVersion(&driver_version);
    if (driver_version == 0)
        return error_set(error, GEMMD_NOT_FOUND, "this machine has no NVIDIA driver");
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaErrorNoDevice && !cuda_check(status, "start CUDA", error))
        return 0;
    if (count == 0)
        error_set(error, GEMMD_NOT_FOUND, "CUDA finds no such device");
    return (unsigned)count;
}

static bool select_device(unsigned ordinal, struct error *error)
{
    unsigned count = backend_count(error);
    if (count == 0)
        return false;
    if (ordinal >= count)
        return error_set(error, GEMMD_NOT_FOUND, "there is no cuda:%u: CUDA finds %u devices",
                         ordinal, count);
    return cuda_check(cudaSetDevice((int)ordinal), "open the device", error);
}

static unsigned attribute(const struct backend *backend, enum cudaDeviceAttr which)
{
    int value = 0;
    cudaDeviceGetAttribute(&value, which, backend->ordinal);
    return (unsigned)value;
}

static bool read_traits(struct backend *backend, struct error *error)
{
    struct cudaDeviceProp properties;
    if (!cuda_check(cudaGetDeviceProperties(&properties, backend->ordinal), "query the device",
                    error))
        return false;

    int driver_version = 0;
    cudaDriverGetVersion(&driver_version);
    struct device_traits *traits = &backend->traits;
    double transfers =
        2e-3 * attribute(backend, cudaDevAttrMemoryClockRate); // from kHz, both edges
    *traits = (struct device_traits){
        .kind = DEVICE_CUDA,
        .capability = (unsigned)(10 * properties.major + properties.minor),
        .processors = (unsigned)properties.multiProcessorCount,
        .shared_memory = (unsigned)properties.sharedMemPerBlockOptin,
        .bandwidth = transfers * properties.memoryBusWidth / 8,
        .f64_ratio = attribute(backend, cudaDevAttrSingleToDoublePrecisionPerfRatio),
        .driver_version = (unsigned)driver_version,
        .library_version = cuda_library_version(),
    };
    snprintf(traits->name, sizeof traits->name, "%.*s", (int)sizeof traits->name - 1,
             properties.name);
    for (size_t i = 0; i < sizeof properties.uuid.bytes; i++)
        snprintf(traits->identity + 2 * i, 3, "%02x", (unsigned char)properties.uuid.bytes[i]);
    if (traits->capability < MIN_CAPABILITY)
        return error_set(error, GEMMD_UNSUPPORTED,
                         "%s has compute capability %d.%d; gemmd needs 8.0", traits->name,
                         properties.major, properties.minor);
    if (!attribute(backend, cudaDevAttrCanUseHostPointerForRegisteredMem))
        return error_set(error, GEMMD_UNSUPPORTED,
                         "%s cannot reach pinned memory at its own address", traits->name);
    return cuda_memory_granularity(backend, &traits->slab_multiple, error);
}

// The first stream zeroes everyone's counters, and open_library waits for it. Once more than eight
// streams have had work, an H100 takes up to 0.35 µs longer for every launch.
static bool create_streams(struct backend *backend, struct error *error)
{
    const size_t share = LAUNCH_WORKSPACE_SIZE + COUNTERS_SIZE;
    const unsigned cache_size = attribute(backend, cudaDevAttrL2CacheSize);
    int low = 0, high = 0;
    cudaError_t status = cudaDeviceGetStreamPriorityRange(&low, &high);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithFlags(&backend->recorder, cudaStreamNonBlocking);
    if (status == cudaSuccess)
        status = cudaStreamCreateWithFlags(&backend->aside.stream, cudaStreamNonBlocking);
    if (status == cudaSuccess)
        status = cudaEventCreateWithFlags(&backend->aside.event, cudaEventDisableTiming);
    if (status == cudaSuccess)
        status = cudaMalloc(&backend->workspaces, BACKEND_STREAMS * share);
    for (unsigned i = 0; i < BACKEND_STREAMS && status == cudaSuccess; i++) {
        struct launch_context *context = &backend->streams[i];
        char *workspace = (char *)backend->workspaces + i * share;
        char *counters = workspace + LAUNCH_WORKSPACE_SIZE;
        context->workspace = (uintptr_t)workspace;
        context->counters = (uintptr_t)counters;
        context->processors = backend->traits.processors;
        context->cache_size = cache_size;
        context->starts_early = backend->traits.capability == 90;
        status = cudaStreamCreateWithPriority(&context->stream, cudaStreamNonBlocking,
                                              i < BACKEND_BULK_STREAMS ? low : high);
        if (status == cudaSuccess)
            status = cudaMemsetAsync(counters, 0, COUNTERS_SIZE, backend->streams[0].stream);
    }
    return cuda_check(status, "create streams", error);
}

static bool load_kernels(const struct device_traits *traits, struct error *error)
{
    const char *action = "load the kernels";
    return cuda_check(repack_prepare(), action, error) &&
           cuda_check(transpose_prepare(), action, error) &&
           cuda_check(finish_prepare(), action, error) &&
           cuda_check(select_prepare(), action, error) &&
           cuda_check(cycles_prepare(), action, error) &&
           cuda_check(fma_prepare(), action, error) && cuda_check(thin_prepare(), action, error) &&
           cuda_check(unpack_prepare(), action, error) &&
           cuda_check(padded_prepare(traits->shared_memory), action, error) &&
           (traits->capability != 90 || (cuda_check(tma_prepare(), action, error) &&
                                         cuda_check(packed_prepare(), action, error)));
}

static bool open_library(struct backend *backend, struct error *error)
{
    backend->library = cuda_library_open(&backend->traits, error);
    backend->replays = backend->library ? cuda_replay_open(error) : NULL;
    if (!backend->replays)
        return false;
    // The warm-up's operands lie in another stream's workspace, which is idle.
    cuda_library_warm(backend->library, &backend->streams[0], backend->streams[1].workspace);
    return cuda_check(cudaDeviceSynchronize(), "warm the device up", error);
}

static bool read_free_memory(struct backend *backend, struct error *error)
{
    size_t free_bytes = 0, total = 0;
    cudaError_t status = cudaMemGetInfo(&free_bytes, &total);
    backend->traits.memory = free_bytes;
    return cuda_check(status, "query the device's memory", error);
}

struct backend *backend_open(unsigned ordinal, struct error *error)
{
    if (!select_device(ordinal, error))
        return NULL;
    struct backend *backend = calloc(1, sizeof *backend);
    if (!backend) {
        error_from_errno(error, "cannot open cuda:%u", ordinal);
        return NULL;
    }
    backend->ordinal = (int)ordinal;
    pthread_mutex_init(&backend->recording, NULL);
    if (cuda_driver_load(&backend->driver, error) && read_traits(backend, error) &&
        create_streams(backend, error) && load_kernels(&backend->traits, error) &&
        open_library(backend, error) && read_free_memory(backend, error))
        return backend;
    backend_close(backend);
    return NULL;
}

void backend_close(struct backend *backend)
{
    if (!backend)
        return;
    cudaDeviceSynchronize();
    cuda_replay_close(backend->replays);
    cuda_library_close(backend->library);
    for (unsigned i = 0; i < BACKEND_STREAMS && backend->streams[i].stream; i++)
        cudaStreamDestroy(backend->streams[i].stream);
    if (backend->recorder)
        cudaStreamDestroy(backend->recorder);
    if (backend->aside.stream)
        cudaStreamDestroy(backend->aside.stream);
    if (backend->aside.event)
        cudaEventDestroy(backend->aside.event);
    cudaFree(backend->workspaces);
    free(backend);
}

const struct device_traits *backend_traits(const struct backend *backend)
{
    return &backend->traits;
}

cudaStream_t cuda_backend_stream(struct backend *backend, unsigned stream)
{
    return backend->streams[stream].stream;
}
