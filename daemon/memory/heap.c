#include "heap.h"

#include <inttypes.h>

#include "policy/log.h"

enum {
    LARGEST_SHARED_SLAB = 256 << 20,
    RESERVE_SHARE = 4, // of a small pool
    SHARED_SLAB_SHARE = 8,
};

static uint64_t slab_share(uint64_t pool_size, unsigned share, uint64_t multiple)
{
    uint64_t size =
        pool_size / share < LARGEST_SHARED_SLAB ? pool_size / share : LARGEST_SHARED_SLAB;
    return size < multiple ? multiple : size - size % multiple;
}

bool heap_init(struct heap *heap, struct memories *memories, struct device *device,
               struct error *error)
{
    const struct device_traits *traits = &device->traits;
    uint64_t multiple = traits->slab_multiple;
    const struct limits *limits = device->all->limits;
    uint64_t size = limits->values[LIMIT_POOL];
    if (size == 0)
        size = traits->kind == DEVICE_CPU ? smaller(traits->memory, limits->memory) / 2
                                          : traits->memory / 10 * 9;
    uint64_t reserve = slab_share(size, RESERVE_SHARE, multiple);
    if (size < 2 * reserve)
        return error_set(error, GEMMD_OUT_OF_MEMORY, "a pool of %" PRIu64 " bytes is too small",
                         size);
    TAILQ_INIT(&heap->replicas);
    arena_init(&heap->reserve, memories, device, reserve, reserve, multiple);
    arena_init(&heap->general, memories, device, size - reserve,
               slab_share(size, SHARED_SLAB_SHARE, multiple), multiple);
    log_write(LOG_INFO, "%s is %s, with a pool of %" PRIu64 " MiB", device->name, traits->name,
              size >> 20);
    return true;
}

void heap_destroy(struct heap *heap)
{
    arena_destroy(&heap->general);
    arena_destroy(&heap->reserve);
}

struct pool_slab *heap_restore_slab(struct heap *heap, int descriptor, uint64_t size, bool shared,
                                    struct error *error)
{
    struct arena *general = &heap->general;
    struct memory *memory = memory_create(general->memories, general->device, size, error);
    if (!memory)
        return NULL;
    struct pool_slab *slab = pool_restore_slab(&general->pool, size, shared, memory);
    if (!slab) {
        error_from_errno(error, "cannot keep track of another slab");
        memory_destroy(memory);
        return NULL;
    }
    memory->descriptor = descriptor;
    memory->arena = general;
    // The usual pool is a share of the memory that was free, which this was not.
    const struct device *device = general->device;
    if (device->all->limits->values[LIMIT_POOL] == 0 && device->traits.kind != DEVICE_CPU)
        general->capacity += size / 10 * 9;
    if (general->capacity < general->pool.held)
        general->capacity = general->pool.held;
    return slab;
}

void heap_warm_up(struct heap *heap)
{
    struct error ignored;
    struct pool_block *block = arena_allocate(&heap->reserve, 1, &ignored);
    if (block) {
        memory_prepare(arena_memory(block), heap->reserve.device, &ignored);
        arena_free(block);
    }
}

// Half of the room, so that two large jobs can run at once.
uint64_t heap_workspace_limit(const struct heap *heap, bool frugal)
{
    const struct arena *general = &heap->general;
    uint64_t small = pool_largest_shared(&heap->reserve.pool);
    uint64_t large = (general->capacity - (general->pool.used - heap->borrowed_bytes)) / 2;
    return frugal || large < small ? small : large;
}

static enum readiness take_block(struct heap *heap, uint64_t size, bool alone,
                                 struct pool_block **block, struct error *error)
{
    struct arena *general = &heap->general;
    *block =
        alone ? arena_allocate_alone(general, size, error) : arena_allocate(general, size, error);
    if (*block)
        return READY;
    if (heap->borrowed_bytes == 0 ||
        size > general->capacity - (general->pool.used - heap->borrowed_bytes))
        return FAILED;
    heap->borrowing_barred = true;
    return WAITING;
}

uint64_t heap_room(const struct heap *heap)
{
    return heap->general.capacity -
           (heap->general.pool.used - heap->borrowed_bytes - heap->replica_bytes);
}

enum readiness heap_take_from_replicas(struct heap *heap, uint64_t size, bool alone, bool may_wait,
                                       struct pool_block **block, struct error *error)
{
    for (;;) {
        enum readiness readiness = take_block(heap, size, alone, block, error);
        if (readiness != FAILED || heap->replica_bytes == 0 || size > heap_room(heap))
            return readiness;
        if (!heap->shed(heap))
            return may_wait ? WAITING : FAILED;
    }
}

enum readiness heap_take_workspace(struct heap *heap, uint64_t size, struct pool_block **block,
                                   struct error *error)
{
    bool small = size <= heap_workspace_limit(heap, true);
    *block = small ? arena_allocate(&heap->reserve, size, error) : NULL;
    if (*block)
        return READY;
    enum readiness readiness =
        heap->borrowing_barred ? WAITING : take_block(heap, size, false, block, error);
    if (readiness == READY)
        heap->borrowed_bytes += (*block)->size;
    if (readiness != FAILED || !small || heap->reserve.pool.used == 0)
        return readiness;
    heap->reserve_wanted = true;
    return WAITING;
}

bool heap_share_workspace(const struct heap *heap, struct pool_block *block)
{
    if (heap->borrowing_barred || heap->reserve_wanted)
        return false;
    block->sharers++;
    return true;
}

void heap_return_workspace(struct heap *heap, struct pool_block *block)
{
    if (block->sharers > 0) {
        block->sharers--;
        return;
    }
    if (arena_memory(block)->arena == &heap->general) {
        heap->borrowed_bytes -= block->size;
        heap->borrowing_barred = false;
    } else {
        heap->reserve_wanted = false;
    }
    arena_free(block);
}
