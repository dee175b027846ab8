// Keeps a device supplied with a worker: starts the process, speaks with it, and replaces it when
// it ends or hangs.
#pragma once

#include <uv.h>

#include "protocol/frame.h"
#include "worker/orders.h"

struct device;

struct supervisor {
    struct device *device;
    int pid; // 0: there is no worker, not even one to reap
    int socket;
    bool connected, blocked;
    struct frame_reader reader;
    struct frame_writer writer;
    uv_process_t process;
    uv_poll_t poll;
    uv_timer_t timer; // until the next start, or until patience with a stopping worker ends

    uint64_t restarts;
    unsigned strikes; // deaths in quick succession
    uint64_t spawned_ns;
    unsigned memory_orders; // unanswered
    uint64_t memory_asked;  // orders so far, to any of its workers; they are answered in turn
    uint64_t memory_due_ns;
    struct error failure;      // of the present worker, once one is known
    struct error last_failure; // of an earlier one
};

void supervisor_start(struct supervisor *supervisor, struct device *device);
// The worker ends, and no other follows.
void supervisor_stop(struct supervisor *supervisor);
// Kills a worker that is late with its start or with memory, or whose tasks are `overdue`.
void supervisor_watch(struct supervisor *supervisor, bool overdue, uint64_t now_ns);

// Queues an order. Those for a worker that has gone are dropped: its end undoes everything that was
// asked of it.
void supervisor_send(struct supervisor *supervisor, const struct order_head *head, const void *body,
                     size_t size);
// The same for an order that the worker answers. `descriptor` stays the caller's, and may be -1.
bool supervisor_ask(struct supervisor *supervisor, const struct order_head *head,
                    const struct order_range *range, int descriptor, struct error *error);
// Whether the first `count` of those are answered, or were for a worker that has gone.
bool supervisor_has_answered(const struct supervisor *supervisor, uint64_t count);
void supervisor_flush(struct supervisor *supervisor);
