#include <cuda_runtime.h>

extern "C" {
#include "mischief.h"

cudaStream_t cuda_backend_stream(struct backend *backend, unsigned stream);
}

static __global__ void store(uint64_t *address)
{
    *address = 0;
}

// The worker learns of it as of any real fault: later, from a word that never changes.
void mischief_real_fault(struct backend *backend, unsigned stream, uint64_t address)
{
    store<<<1, 1, 0, cuda_backend_stream(backend, stream)>>>(
        reinterpret_cast<uint64_t *>(address | 1));
}
