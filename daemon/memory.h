// A memory that workers map: a slab of a device, or a memfd on the host. gemmd holds its
// descriptor, so it outlives any worker. A worker learns of it on first use, which is also how a
// new worker comes to map everything again.
#pragma once

#include <stdint.h>

#include "options.h"
#include "worker/orders.h"

struct arena;
struct device;
struct service;

// The answer of whatever can make a job wait. A connection that waits is woken when it might help.
enum readiness {
    READY,
    WAITING,
    FAILED,
};

struct memory {
    struct service *service;
    struct device *device; // NULL: it is on the host
    struct arena *arena;   // that carves it, if any
    uint32_t number;
    uint64_t serial; // unlike its number, never used again
    uint64_t size;
    int descriptor; // -1 until a worker has made the slab
    char *bytes;    // where gemmd maps it, if it does
    uint8_t states[MAX_DEVICES];
    struct error failure;
};

// A byte in a memory.
struct place {
    struct memory *memory;
    uint64_t offset;
};

struct memory_table {
    struct memory **entries;
    uint32_t size, lowest_free;
    uint64_t serials;
};

// A slab, which the device's worker makes on first use.
struct memory *memory_create_slab(struct device *device, uint64_t size, struct error *error);
// A new memfd, which gemmd maps too.
struct memory *memory_create_shared(struct service *service, uint64_t size, struct error *error);
// A client's memfd. On success the descriptor is the memory's.
struct memory *memory_adopt(struct service *service, int descriptor, uint64_t size,
                            struct error *error);
// No task may be using it.
void memory_destroy(struct memory *memory);
void memory_destroy_table(struct memory_table *table);

// Asks the device's worker, which must be ready, to map it. After a failure the next call asks
// anew.
enum readiness memory_prepare(struct memory *memory, struct device *device, struct error *error);
// Whether that has yet to be asked for, and whether the worker has yet to answer.
bool memory_is_absent(const struct memory *memory, const struct device *device);
bool memory_is_requested(const struct memory *memory, const struct device *device);
// Takes the worker's answer, and `descriptor`, which may be -1.
void memory_take_report(struct device *device, const struct worker_report *report, int descriptor);
void memory_forget_worker(struct device *device);

// Makes and maps a memfd of this size, or gives NULL.
void *memory_map_new(const char *name, uint64_t size, int *descriptor, struct error *error);
