#include "rooms.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/random.h>

#include "dispatch/dispatch.h"
#include "link/spin.h"
#include "operations/table.h"
#include "policy/descriptor.h"
#include "policy/store.h"
#include "protocol/unpack.h"

enum {
    STAGING_SLAB_SIZE = 16 << 20,
    STAGING_SLAB_MULTIPLE = 1 << 20,
};

// What devices report

static struct rooms *rooms_of(const struct device *device)
{
    return CONTAINER_OF(device->all, struct rooms, devices);
}

static bool on_ready(struct device *device, struct error *error)
{
    struct rooms *rooms = rooms_of(device);
    struct heap *heap = &rooms->heaps[device->index];
    if (device->generation == 0 && !heap_init(heap, &rooms->memories, device, error))
        return false;
    if (rooms->only_checks)
        return true;
    heap_warm_up(heap);
    memory_prepare(arena_memory(rooms->staging_anchor), device, &(struct error){0});
    return true;
}

static void on_mapped(struct device *device, const struct worker_report *report, int descriptor)
{
    memories_take_report(&rooms_of(device)->memories, device, report, descriptor);
}

static void on_gone(struct device *device)
{
    memories_forget_worker(&rooms_of(device)->memories, device);
}

// Building

static void wire(struct rooms *rooms, const struct options *options)
{
    rooms->limits = options->limits;
    rooms->only_checks = options->checks;
    waiters_init(&rooms->waiters);
    waiters_init(&rooms->outboxes);
    rooms->devices = (struct devices){
        .limits = &rooms->limits,
        .waiters = &rooms->waiters,
        .events = &rooms->events,
        .stores = {options->state_directory, &rooms->waiters, NULL},
        .automatic = options->automatic,
        .is_private = options->socket.served >= 0,
    };
    rooms->memories.devices = &rooms->devices;
    arena_init(&rooms->staging, &rooms->memories, NULL, UINT64_MAX, STAGING_SLAB_SIZE,
               STAGING_SLAB_MULTIPLE);
    rooms->manifest.descriptor = -1;
    rooms->accounts = (struct accounts){
        .idle = TAILQ_HEAD_INITIALIZER(rooms->accounts.idle),
        .limits = &rooms->limits,
        .waiters = &rooms->outboxes,
        .manifest = &rooms->manifest,
    };
    replicas_init(&rooms->replicas, rooms->heaps, &rooms->staging, &rooms->accounts);
    rooms->queues = (struct queues){
        .devices = &rooms->devices,
        .heaps = rooms->heaps,
        .staging = &rooms->staging,
        .replicas = &rooms->replicas,
    };
    queues_init(&rooms->queues, table_largest_tail());
    rooms->connections = (struct connections){
        .limits = &rooms->limits,
        .accounts = &rooms->accounts,
        .memories = &rooms->memories,
        .queues = &rooms->queues,
        .outboxes = &rooms->outboxes,
        .list = TAILQ_HEAD_INITIALIZER(rooms->connections.list),
        .started_ns = spin_clock_ns(),
        .worked = true,
    };
}

// A check has nothing of its own, and a private daemon nothing to pass on.
static bool open_descriptors(struct rooms *rooms, const struct options *options,
                             struct error *error)
{
    if (options->checks)
        return options->checked_manifest < 0 || manifest_check(options->checked_manifest, error);
    store_open();
    return listener_open(&rooms->listener, &rooms->connections, &options->socket, error) &&
           (rooms->devices.is_private || manifest_open(&rooms->manifest, error));
}

static bool add_devices(struct devices *devices, const struct options *options, struct error *error)
{
    unsigned count = options->all_gpus ? supervisor_count_gpus(error) : options->device_count;
    for (unsigned i = 0; i < count && i < MAX_DEVICES; i++) {
        struct device_choice gpu = {.kind = DEVICE_CUDA, .ordinal = i};
        if (!devices_add(devices, options->all_gpus ? gpu : options->devices[i], error))
            return false;
    }
    return count > 0;
}

bool rooms_build(struct rooms *rooms, const struct options *options,
                 void (*on_change)(struct device *), struct error *error)
{
    const uint64_t *limits = options->limits.values;
    rooms->events = (struct device_events){on_ready, on_mapped, on_gone, on_change};
    wire(rooms, options);
    if (getrandom(&rooms->accounts.last_publication, sizeof(uint64_t), 0) < 0)
        return error_from_errno(error, "cannot get a random number");
    rooms->accounts.last_publication /= 4; // so that any language's integers hold them
    if (!descriptor_set_limit(limits[LIMIT_DESCRIPTORS], error) ||
        !open_descriptors(rooms, options, error))
        return false;
    rooms->connections.unpacker = unpack_create();
    rooms->devices.list = calloc(MAX_DEVICES, sizeof(struct device));
    if (!rooms->connections.unpacker || !rooms->devices.list)
        return error_from_errno(error, "cannot start");
    unpack_limit_depth(rooms->connections.unpacker, (int)limits[LIMIT_NESTING]);
    rooms->staging_anchor = arena_allocate(&rooms->staging, 1, error);
    return rooms->staging_anchor && add_devices(&rooms->devices, options, error);
}

// Ending

void rooms_dismantle(struct rooms *rooms)
{
    names_destroy(&rooms->accounts);
    replicas_advance(&rooms->replicas);
    if (rooms->staging_anchor)
        arena_free(rooms->staging_anchor);
    arena_destroy(&rooms->staging);
    for (unsigned i = 0; i < rooms->devices.count; i++) {
        heap_destroy(&rooms->heaps[i]);
        device_destroy(&rooms->devices.list[i]);
    }
}

void rooms_destroy(struct rooms *rooms)
{
    tuning_stores_destroy(&rooms->devices.stores);
    manifest_close(&rooms->manifest);
    accounts_destroy(&rooms->accounts);
    queues_destroy(&rooms->queues);
    unpack_destroy(rooms->connections.unpacker);
    free(rooms->devices.list);
}

// Working

// Completed tasks and new requests become new tasks, and then everything is sent in batches: to the
// workers first, since a device should never wait for a client's socket. What the sending wakes
// waits for the next turn, so that nobody can keep the loop from polling.
void rooms_turn(struct rooms *rooms)
{
    struct devices *devices = &rooms->devices;
    for (unsigned i = 0; i < devices->count; i++)
        rooms->connections.worked |= task_collect(&devices->list[i].tasks);
    dispatch_run(devices);
    replicas_advance(&rooms->replicas);
    for (unsigned i = 0; i < devices->count; i++)
        device_flush(&devices->list[i]);
    connections_flush(&rooms->connections);
}

// Whether there are empty slabs left to give back later.
static bool tidy_memory(struct rooms *rooms, uint64_t now_ns)
{
    bool ages = now_ns - rooms->aged_ns >= rooms->limits.values[LIMIT_SLAB_TIMEOUT];
    if (ages)
        rooms->aged_ns = now_ns;
    bool untidy = arena_tidy(&rooms->staging, ages);
    for (unsigned i = 0; i < rooms->devices.count; i++)
        untidy |= arena_tidy(&rooms->heaps[i].general, ages);
    if (ages)
        malloc_trim(0);
    return untidy;
}

bool rooms_tick(struct rooms *rooms, uint64_t now_ns)
{
    bool needed = tidy_memory(rooms, now_ns);
    for (unsigned i = 0; i < rooms->devices.count; i++)
        needed |= device_tick(&rooms->devices.list[i], now_ns);
    needed |= connections_tick(&rooms->connections, now_ns);
    return listener_resume(&rooms->listener) || needed;
}

void rooms_restart_clocks(struct rooms *rooms, uint64_t now_ns, uint64_t gap_ns)
{
    for (unsigned i = 0; i < rooms->devices.count; i++)
        device_restart_clocks(&rooms->devices.list[i], now_ns, gap_ns);
    connections_restart_clocks(&rooms->connections, now_ns);
}
