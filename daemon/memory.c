#include "memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "connection.h"
#include "descriptor.h"
#include "device.h"
#include "service.h"

enum state {
    STATE_ABSENT,
    STATE_REQUESTED,
    STATE_MAPPED,
    STATE_REFUSED,
};

static bool find_number(struct memory_table *table, uint32_t *number, struct error *error)
{
    *number = table->lowest_free > 0 ? table->lowest_free : 1;
    while (*number < table->size && table->entries[*number])
        ++*number;
    if (*number < table->size)
        return true;
    if (table->size == WORKER_MEMORIES)
        return error_set(error, GEMMD_LIMIT_EXCEEDED,
                         "the daemon holds %d slabs and host buffers, which is all it can",
                         WORKER_MEMORIES - 1);
    uint32_t size = table->size > 0 ? 2 * table->size : 64;
    struct memory **entries = reallocarray(table->entries, size, sizeof(struct memory *));
    if (!entries)
        return error_from_errno(error, "cannot keep track of more memory");
    memset(entries + table->size, 0, (size - table->size) * sizeof(struct memory *));
    table->entries = entries;
    table->size = size;
    return true;
}

struct memory *memory_adopt(struct service *service, int descriptor, uint64_t size,
                            struct error *error)
{
    struct memory_table *table = &service->memories;
    uint32_t number;
    if (!find_number(table, &number, error))
        return NULL;
    struct memory *memory = malloc(sizeof *memory);
    if (!memory) {
        error_from_errno(error, "cannot keep track of more memory");
        return NULL;
    }
    *memory = (struct memory){
        .service = service,
        .number = number,
        .serial = ++table->serials,
        .size = size,
        .descriptor = descriptor,
    };
    table->entries[number] = memory;
    table->lowest_free = number + 1;
    return memory;
}

struct memory *memory_create_slab(struct device *device, uint64_t size, struct error *error)
{
    struct memory *memory = memory_adopt(device->service, -1, size, error);
    if (memory)
        memory->device = device;
    return memory;
}

void *memory_map_new(const char *name, uint64_t size, int *descriptor, struct error *error)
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

struct memory *memory_create_shared(struct service *service, uint64_t size, struct error *error)
{
    int descriptor;
    char *bytes = memory_map_new("gemmd-staging", size, &descriptor, error);
    if (!bytes)
        return NULL;
    struct memory *memory = NULL;
    if (descriptor_may_keep(service, descriptor, "inline operands", error))
        memory = memory_adopt(service, descriptor, size, error);
    if (memory)
        memory->bytes = bytes;
    else
        descriptor_discard(service, descriptor, bytes, size);
    return memory;
}

static bool order_mapping(const struct memory *memory, struct device *device, struct error *error)
{
    enum order_kind slab_order = memory->descriptor < 0 ? ORDER_CREATE : ORDER_MAP;
    struct order_head head = {.kind = memory->device ? slab_order : ORDER_PIN,
                              .number = memory->serial};
    struct order_range range = {.memory = memory->number, .size = memory->size};
    return supervisor_ask(&device->supervisor, &head, &range, memory->descriptor, error);
}

static void order_release(const struct memory *memory, struct device *device)
{
    struct order_range range = {.memory = memory->number};
    supervisor_send(&device->supervisor, &(struct order_head){.kind = ORDER_RELEASE}, &range,
                    sizeof range);
}

void memory_destroy(struct memory *memory)
{
    struct service *service = memory->service;
    struct memory_table *table = &service->memories;
    for (unsigned i = 0; i < service->device_count; i++) {
        if (memory->states[i] != STATE_ABSENT)
            order_release(memory, &service->devices[i]);
    }
    descriptor_discard(service, memory->descriptor, memory->bytes, memory->size);
    table->entries[memory->number] = NULL;
    if (memory->number < table->lowest_free)
        table->lowest_free = memory->number;
    free(memory);
}

void memory_destroy_table(struct memory_table *table)
{
    free(table->entries);
}

enum readiness memory_prepare(struct memory *memory, struct device *device, struct error *error)
{
    uint8_t *state = &memory->states[device->index];
    if (*state == STATE_MAPPED)
        return READY;
    if (*state == STATE_REFUSED) {
        *state = STATE_ABSENT;
        *error = memory->failure;
        return FAILED;
    }
    if (*state == STATE_ABSENT && !order_mapping(memory, device, error))
        return FAILED;
    *state = STATE_REQUESTED;
    return WAITING;
}

bool memory_is_absent(const struct memory *memory, const struct device *device)
{
    return memory->states[device->index] == STATE_ABSENT;
}

bool memory_is_requested(const struct memory *memory, const struct device *device)
{
    return memory->states[device->index] == STATE_REQUESTED;
}

void memory_take_report(struct device *device, const struct worker_report *report, int descriptor)
{
    struct service *service = device->service;
    struct memory *memory = service->memories.entries[report->memory];
    connection_wake_waiting(service);
    if (!memory || memory->serial != report->number) {
        descriptor_discard(service, descriptor, NULL, 0);
        return;
    }
    memory->failure = report->error;
    if (report->error.code == GEMMD_OK && memory->descriptor < 0) {
        if (descriptor_may_keep(service, descriptor, device->name, &memory->failure)) {
            memory->descriptor = descriptor;
        } else {
            descriptor_discard(service, descriptor, NULL, 0);
            order_release(memory, device);
        }
    }
    memory->states[device->index] = memory->failure.code == GEMMD_OK ? STATE_MAPPED : STATE_REFUSED;
}

void memory_forget_worker(struct device *device)
{
    const struct memory_table *table = &device->service->memories;
    for (uint32_t number = 0; number < table->size; number++) {
        if (table->entries[number])
            table->entries[number]->states[device->index] = STATE_ABSENT;
    }
}
