#include "descriptor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

enum {
    HEADROOM = 24,
};

struct discard {
    uv_work_t work;
    int descriptor;
    void *mapping;
    size_t size;
};

bool descriptor_set_limit(uint64_t wanted, struct error *error)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = wanted;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ||
           error_from_errno(error, "--max-descriptors: cannot have %ju, with a hard limit of %ju",
                            (uintmax_t)wanted, (uintmax_t)limit.rlim_max);
}

// The kernel gives out the lowest free number, so a high one means that all below it are in use.
bool descriptor_may_keep(struct limits *limits, int descriptor, const char *who,
                         struct error *error)
{
    uint64_t most = limits->values[LIMIT_DESCRIPTORS];
    if (descriptor >= 0 && (uint64_t)descriptor + HEADROOM < most)
        return true;
    error_set(error, GEMMD_LIMIT_EXCEEDED,
              "the daemon has no descriptor to spare: its --max-descriptors is %" PRIu64, most);
    limit_count(limits, LIMIT_DESCRIPTORS, who, error);
    return false;
}

static void unmap_and_close(uv_work_t *work)
{
    const struct discard *discard = (struct discard *)work;
    if (discard->mapping)
        munmap(discard->mapping, discard->size);
    close(discard->descriptor);
}

static void on_done(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

void descriptor_discard(int descriptor, void *mapping, size_t size)
{
    if (descriptor < 0)
        return;
    struct discard wanted = {.descriptor = descriptor, .mapping = mapping, .size = size};
    struct discard *discard = malloc(sizeof *discard);
    if (!discard) {
        unmap_and_close(&wanted.work);
        return;
    }
    *discard = wanted;
    uv_queue_work(uv_default_loop(), &discard->work, unmap_and_close, on_done);
}

void *descriptor_map_new(const char *name, uint64_t size, int *descriptor, struct error *error)
{
    void *bytes = MAP_FAILED;
    *descriptor = memfd_create(name, MFD_CLOEXEC);
    if (*descriptor >= 0 && ftruncate(*descriptor, (off_t)size) == 0)
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *descriptor, 0);
    if (bytes != MAP_FAILED)
        return bytes;
    error_from_errno(error, "cannot make %" PRIu64 " bytes of shared memory", size);
    if (*descriptor >= 0)
        close(*descriptor);
    return NULL;
}
