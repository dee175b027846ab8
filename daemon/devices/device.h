// One device: its worker, its schedulers and the tasks that are on it. A worker that ends or hangs
// is replaced.
#pragma once

#include "plan/plan_cache.h"
#include "policy/limit.h"
#include "protocol/reply.h"
#include "supervisor.h"
#include "task.h"
#include "tuning_store.h"

enum {
    MAX_DEVICES = GREETING_MAX_DEVICES,
};

// The answer of whatever can make a job wait. The waiters are woken when that might be over.
enum readiness {
    READY,
    WAITING,
    FAILED,
};

enum device_state {
    DEVICE_STARTING,
    DEVICE_READY,
    DEVICE_RESTARTING,
};

struct device {
    struct devices *all;
    unsigned index;
    char name[16];
    enum device_state state;
    uint64_t generation; // counts the workers that have become ready
    uint64_t restarts, suspended_ns;
    unsigned strikes; // deaths in quick succession
    struct error last_failure;
    bool given_up; // it has been without a worker for longer than jobs wait
    bool stopping;
    bool unusable; // its first worker could not start, or its last ended badly

    struct device_traits traits;
    struct tuning_store *store;
    struct plan_cache *plans;
    struct supervisor supervisor;
    struct task_table tasks;
    struct scheduler schedulers[RESOURCE_COUNT];
    uint64_t held_until;  // short tasks are held back until the worker has begun this one
    uint64_t shared_ns;   // when a job last found another connection's there
    uint64_t rested_ns;   // when a race may run its next lap: see race/race.h
    double microseconds;  // that jobs have taken of it
    uint64_t homed, jobs; // connections and jobs: its load
};

// What the rooms above must hear of a device's workers.
struct device_events {
    bool (*on_ready)(struct device *, struct error *); // before `generation` counts the worker
    void (*on_mapped)(struct device *, const struct worker_report *, int descriptor);
    void (*on_gone)(struct device *);   // before its tasks end
    void (*on_change)(struct device *); // of `state`, `given_up` or `unusable`
};

struct devices {
    const struct device_events *events;
    struct limits *limits;
    struct waiters *waiters; // for memory or a worker
    bool automatic;          // the one device becomes the CPU if there is no GPU
    bool is_private;         // then also if its GPU cannot be used
    struct tuning_stores stores;
    struct device *list;
    unsigned count;
};

// Starts the next device of the list, which is zeroed.
bool devices_add(struct devices *all, struct device_choice choice, struct error *error);
bool devices_have_workers(const struct devices *all); // even one to reap
// Their states, as text. Whether all are ready.
bool devices_describe(const struct devices *all, char *text, size_t size);
struct device *devices_least_loaded(struct devices *all);
struct device *devices_find(struct devices *all, uint64_t index, struct error *error);

void device_stop(struct device *device); // its worker ends, and no other follows
void device_destroy(struct device *device);
const char *device_state_name(const struct device *device);
bool device_tick(struct device *device, uint64_t now_ns); // whether it needs more ticks
// After the daemon has stood still for `gap_ns`, and perhaps the worker with it: nobody is late.
void device_restart_clocks(struct device *device, uint64_t now_ns, uint64_t gap_ns);
// As much as one task may zero, sum or copy, and others hardly notice the wait.
uint64_t device_chunk_bytes(const struct device *device);
// Whether it has a worker, and room for more tasks.
enum readiness device_prepare(struct device *device, struct error *error);
void device_flush(struct device *device);
