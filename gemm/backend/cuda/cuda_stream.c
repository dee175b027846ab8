// The small calls on a stream: filling, summing, signalling and waiting.
#include "copy/checksum.h"
#include "cuda_memory.h"
#include "cuda_state.h"

bool backend_zero(struct backend *backend, unsigned stream, uint64_t address, uint64_t size,
                  struct error *error)
{
    cudaStream_t queue = cuda_backend_stream(backend, stream);
    return cuda_check(cudaMemsetAsync(cuda_pointer(address), 0, size, queue), "zero memory", error);
}

bool backend_checksum(struct backend *backend, unsigned stream, uint64_t address, uint64_t size,
                      uint64_t *sum, struct error *error)
{
    // Atomics do not cross every bus, so the sum is made on the device.
    const struct launch_context *context = &backend->streams[stream];
    const char *action = "take a checksum";
    return backend_zero(backend, stream, context->workspace, sizeof *sum, error) &&
           cuda_check(checksum_launch(context, address, size, context->workspace), action, error) &&
           cuda_check(cudaMemcpyAsync(sum, cuda_pointer(context->workspace), sizeof *sum,
                                      cudaMemcpyDeviceToHost, context->stream),
                      action, error);
}

// The default flags put a system-wide fence before the write, which makes it a release.
// NOLINTNEXTLINE(readability-non-const-parameter): the device writes it
static bool write_word(struct backend *backend, cudaStream_t queue, uint64_t *word, uint64_t value,
                       struct error *error)
{
    CUresult status =
        backend->driver.write_word(queue, (uintptr_t)word, value, CU_STREAM_WRITE_VALUE_DEFAULT);
    return cuda_driver_check(&backend->driver, status, "signal completion", error);
}

bool backend_signal(struct backend *backend, unsigned stream, uint64_t *word, uint64_t value,
                    struct error *error)
{
    return write_word(backend, cuda_backend_stream(backend, stream), word, value, error);
}

// A wait is for what the event held when it was queued, so one event serves every signal.
bool backend_signal_aside(struct backend *backend, unsigned stream, uint64_t *word, uint64_t value,
                          struct error *error)
{
    const char *action = "signal completion";
    cudaEvent_t event = backend->aside.event;
    backend->aside.serves[stream] = true;
    return cuda_check(cudaEventRecord(event, cuda_backend_stream(backend, stream)), action,
                      error) &&
           cuda_check(cudaStreamWaitEvent(backend->aside.stream, event, 0), action, error) &&
           write_word(backend, backend->aside.stream, word, value, error);
}

bool backend_finish(struct backend *backend, unsigned stream, struct error *error)
{
    cudaError_t status = cudaStreamSynchronize(cuda_backend_stream(backend, stream));
    if (status == cudaSuccess && backend->aside.serves[stream])
        status = cudaStreamSynchronize(backend->aside.stream);
    backend->aside.serves[stream] = false;
    return cuda_check(status, "finish the device's work", error);
}

// The driver learns of a fault when it looks at a stream that has work.
bool backend_is_healthy(struct backend *backend, struct error *error)
{
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        cudaError_t status = cudaStreamQuery(cuda_backend_stream(backend, stream));
        if (status != cudaSuccess && status != cudaErrorNotReady)
            return error_set(error, GEMMD_DEVICE_ERROR, "the device faulted: %s",
                             cudaGetErrorString(status));
    }
    return true;
}
