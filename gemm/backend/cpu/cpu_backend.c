// The back end for a machine without a GPU. Sealed memfds stand for device memory, and every call
// finishes its work before it returns, so streams have nothing to order.
#include "backend/backend.h"

#include <cblas.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "backend/host_memory.h"
#include "cpu_copy.h"
#include "cpu_multiply.h"

enum {
    SLAB_MULTIPLE = 2 << 20,       // as on a GPU, so that the pool behaves alike on both
    BYTES_PER_MICROSECOND = 10000, // a memcpy on one thread
};

struct backend {
    struct device_traits traits;
    struct cpu_workspace *workspace;
};

// The kernel's own estimate counts the page cache that it would give up; sysconf does not.
static uint64_t available_memory(void)
{
    static const char key[] = "MemAvailable:";
    uint64_t bytes = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return bytes;
    char line[128];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoull(line + strlen(key), NULL, 10) * 1024;
    }
    fclose(file);
    return bytes;
}

unsigned backend_count(struct error *error)
{
    (void)error;
    return 1;
}

struct backend *backend_open(unsigned ordinal, struct error *error)
{
    if (ordinal != 0) {
        error_set(error, GEMMD_NOT_FOUND, "there is no CPU device %u: all cores are device 0",
                  ordinal);
        return NULL;
    }
    struct backend *backend = malloc(sizeof *backend);
    struct cpu_workspace *workspace = backend ? cpu_workspace_create() : NULL;
    if (!workspace) {
        free(backend);
        error_set(error, GEMMD_OUT_OF_MEMORY, "no memory for the CPU back end's workspace");
        return NULL;
    }
    backend->workspace = workspace;
    backend->traits = (struct device_traits){
        .kind = DEVICE_CPU,
        .identity = "cpu",
        .processors = (unsigned)openblas_get_num_threads(),
        .memory = available_memory(),
        .slab_multiple = SLAB_MULTIPLE,
        .bandwidth = BYTES_PER_MICROSECOND,
    };
    snprintf(backend->traits.name, sizeof backend->traits.name, "CPU (OpenBLAS, %s)",
             openblas_get_corename());
    return backend;
}

void backend_close(struct backend *backend)
{
    cpu_workspace_destroy(backend->workspace);
    free(backend);
}

const struct device_traits *backend_traits(const struct backend *backend)
{
    return &backend->traits;
}

bool backend_slab_create(struct backend *backend, uint64_t size, struct slab *slab, int *descriptor,
                         struct error *error)
{
    // A memfd gets its pages when they are touched, and a refusal then would be a signal.
    if (size > backend->traits.memory)
        return error_set(error, GEMMD_OUT_OF_MEMORY,
                         "a slab of %" PRIu64 " bytes is more than the %" PRIu64 " available", size,
                         backend->traits.memory);
    int memfd = memfd_create("gemmd-slab", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memfd < 0)
        return error_from_errno(error, "cannot create a slab");
    // A client that holds an exported slab could otherwise shrink it under the worker.
    if (ftruncate(memfd, (off_t)size) != 0 ||
        fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        error_from_errno(error, "cannot create a slab of %" PRIu64 " bytes", size);
    } else if (backend_slab_map(backend, memfd, size, slab, error)) {
        *descriptor = memfd;
        return true;
    }
    close(memfd);
    return false;
}

bool backend_slab_map(struct backend *backend, int descriptor, uint64_t size, struct slab *slab,
                      struct error *error)
{
    (void)backend;
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return error_from_errno(error, "cannot map a slab");
    if ((uint64_t)status.st_size < size)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "cannot map %" PRIu64 " bytes of a slab that has %" PRIu64, size,
                         (uint64_t)status.st_size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED)
        return error_from_errno(error, "cannot map a slab of %" PRIu64 " bytes", size);
    *slab = (struct slab){.address = (uint64_t)memory, .size = size};
    return true;
}

void backend_slab_unmap(struct backend *backend, const struct slab *slab)
{
    (void)backend;
    host_unmap_later((void *)slab->address, slab->size);
}

bool backend_pin(struct backend *backend, void *memory, size_t size, struct error *error)
{
    (void)backend, (void)memory, (void)size, (void)error;
    return true;
}

void backend_unpin(struct backend *backend, void *memory)
{
    (void)backend, (void)memory;
}

bool backend_copy(struct backend *backend, unsigned stream, enum copy_kind kind,
                  const struct copy *copies, size_t count, struct error *error)
{
    (void)backend, (void)stream, (void)kind, (void)error;
    for (size_t i = 0; i < count; i++)
        cpu_copy(&copies[i].to, &copies[i].from);
    return true;
}

bool backend_zero(struct backend *backend, unsigned stream, uint64_t address, uint64_t size,
                  struct error *error)
{
    (void)backend, (void)stream, (void)error;
    if (size > 0)
        memset((void *)address, 0, size);
    return true;
}

bool backend_multiply(struct backend *backend, unsigned stream, const struct product *product,
                      const struct plan *plan, uint64_t scratch, gemmd_route *route,
                      struct error *error)
{
    (void)stream, (void)scratch;
    if (plan->route != GEMMD_ROUTE_CPU)
        return error_set(error, GEMMD_UNSUPPORTED, "route: %s needs a GPU",
                         route_name(plan->route));
    cpu_multiply(backend->workspace, product);
    *route = GEMMD_ROUTE_CPU;
    return true;
}

// There are no launches to save.
bool backend_replay(struct backend *backend, unsigned stream, const struct multiplication *sequence,
                    unsigned length)
{
    (void)backend, (void)stream, (void)sequence, (void)length;
    return false;
}

static double clock_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

bool backend_time(struct backend *backend, unsigned stream, const struct product *product,
                  const struct plan *plan, uint64_t scratch, const struct lap *lap,
                  struct lap_times *times, struct error *error)
{
    times->megahertz = 0;
    for (unsigned burst = 0; burst <= lap->bursts; burst++) {
        double start = clock_microseconds();
        gemmd_route route;
        for (unsigned i = 0; i < lap->launches; i++) {
            if (!backend_multiply(backend, stream, product, plan, scratch, &route, error))
                return false;
        }
        if (burst > 0)
            times->bursts[burst - 1] = clock_microseconds() - start;
    }
    return true;
}

bool backend_checksum(struct backend *backend, unsigned stream, uint64_t address, uint64_t size,
                      uint64_t *sum, struct error *error)
{
    (void)backend, (void)stream, (void)error;
    // Each step is a bijection of the state, so a change to one word always changes the sum.
    const uint64_t *words = (const uint64_t *)address;
    uint64_t state = size;
    for (uint64_t i = 0; i < size / sizeof *words; i++) {
        state = (state ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        state ^= state >> 32;
    }
    *sum = state;
    return true;
}

bool backend_signal(struct backend *backend, unsigned stream, uint64_t *word, uint64_t value,
                    struct error *error)
{
    (void)backend, (void)stream, (void)error;
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    return true;
}

bool backend_signal_aside(struct backend *backend, unsigned stream, uint64_t *word, uint64_t value,
                          struct error *error)
{
    return backend_signal(backend, stream, word, value, error);
}

bool backend_finish(struct backend *backend, unsigned stream, struct error *error)
{
    (void)backend, (void)stream, (void)error;
    return true;
}

bool backend_is_healthy(struct backend *backend, struct error *error)
{
    (void)backend, (void)error;
    return true;
}
