#include "descriptor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "service.h"

enum {
    HEADROOM = 24,
};

struct discard {
    uv_work_t work;
    int descriptor;
    void *mapping;
    size_t size;
};

// The kernel gives out the lowest free number, so a high one means that all below it are in use.
bool descriptor_may_keep(struct service *service, int descriptor, const char *who,
                         struct error *error)
{
    uint64_t most = service->limits.values[LIMIT_DESCRIPTORS];
    if (descriptor >= 0 && (uint64_t)descriptor + HEADROOM < most)
        return true;
    error_set(error, GEMMD_LIMIT_EXCEEDED,
              "the daemon has no descriptor to spare: its --max-descriptors is %" PRIu64, most);
    limit_count(&service->limits, LIMIT_DESCRIPTORS, who, error);
    return false;
}

static void unmap_and_close(const struct discard *discard)
{
    if (discard->mapping)
        munmap(discard->mapping, discard->size);
    close(discard->descriptor);
}

static void on_work(uv_work_t *work)
{
    unmap_and_close((struct discard *)work);
}

static void on_done(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

void descriptor_discard(struct service *service, int descriptor, void *mapping, size_t size)
{
    if (descriptor < 0)
        return;
    struct discard wanted = {.descriptor = descriptor, .mapping = mapping, .size = size};
    struct discard *discard = malloc(sizeof *discard);
    if (!discard) {
        unmap_and_close(&wanted);
        return;
    }
    *discard = wanted;
    uv_queue_work(&service->loop, &discard->work, on_work, on_done);
}
