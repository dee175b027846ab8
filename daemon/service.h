// The daemon: one thread on a libuv loop, which owns all the state that is reached from here.
//
// Callbacks only take note of what happened, and wake the connections that it concerns. The work
// is done in a turn, just before the loop polls again: see service.c.
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "arena.h"
#include "limit.h"
#include "listener.h"
#include "options.h"
#include "statistics.h"
#include "worker/spin.h"

enum service_phase {
    SERVICE_STARTING, // its workers are
    SERVICE_SERVING,
    SERVICE_DRAINING, // it finishes its jobs, and takes no new ones
    SERVICE_STOPPING,
};

TAILQ_HEAD(connection_list, connection);

struct service {
    uv_loop_t loop;
    enum service_phase phase;
    int exit_status;
    struct limits limits;
    struct statistics statistics;
    struct listener listener;
    struct unpacker *unpacker;

    struct device *devices;
    unsigned device_count;
    struct memory_table memories;
    struct arena staging;              // host memory for inline operands and results
    struct pool_block *staging_anchor; // keeps one slab of it pinned
    uint64_t pinned_bytes;

    LIST_HEAD(, account) accounts;
    void *names; // a tree of search.h
    struct connection_list connections;
    struct connection_list woken;   // their queues may be able to advance
    struct connection_list waiting; // for memory or a worker
    struct connection_list unsent;  // they have something new to send
    unsigned connection_count;      // that are open
    uint64_t job_count;
    TAILQ_HEAD(, job) spare_jobs; // so that a steady request calls no malloc
    unsigned spare_job_count;

    struct spin spin;
    bool worked; // in this turn
    uv_prepare_t turn;
    uv_idle_t spinner;
    uv_timer_t tick, deadline, watchdog;
    uv_signal_t terminate, interrupt;
    uint64_t started_ns, aged_ns, drained_by_ns, next_deadline_ns;
};

// Serves until it is told to stop, and gives the exit status.
int service_run(const struct options *options);

// Starts to stop, with no drain.
void service_stop(struct service *service, int exit_status);
// A worker has come or gone.
void service_note_devices(struct service *service);
void service_note_deadline(struct service *service, uint64_t deadline_ns);
