// One client's socket: frames come in and go to the handler, and replies go out in batches. It
// owns its handles and its queue of jobs. Once closed, it lingers until the device is done with
// those, and then frees itself.
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "handles.h"
#include "protocol/reply.h"
#include "scheduler.h"

struct service;

enum connection_list_name {
    ON_NO_LIST,
    ON_WOKEN,
    ON_WAITING,
};

TAILQ_HEAD(job_list, job);

struct connection {
    struct service *service;
    struct account *account;
    pid_t pid;
    struct device *home; // NULL until hello
    TAILQ_ENTRY(connection) link;

    int socket; // -1 once it is closed
    uv_poll_t poll;
    int events;     // that it polls for
    bool polling;   // the handle has not finished closing
    bool broken;    // a reply could not be queued, so the stream cannot go on
    bool throttled; // a job waits for the client to read
    struct frame_reader reader;
    struct frame_writer writer;
    uint64_t read_ns, written_ns; // when bytes last moved, or began to wait
    uint64_t promised_bytes;      // of inline results that are being made
    uint64_t buffered_bytes;      // in the reader and the writer, as its account was last told

    struct handles handles;
    struct job_list jobs;
    uint64_t job_count, unanswered, completed;
    double device_microseconds;

    // The job whose next task is on offer to its device's scheduler.
    struct job *offered;
    struct scheduler_flow flow;
    struct device *flow_device;

    enum connection_list_name on_list;
    TAILQ_ENTRY(connection) wake_link;
    bool unsent;
    TAILQ_ENTRY(connection) unsent_link;
};

// Takes the socket. If a limit refuses it, the client is told why.
bool connection_open(struct service *service, int socket);
void connection_close(struct connection *connection);
// Closes it, telling the client why if the socket has room.
void connection_abort(struct connection *connection, const struct error *why);
// Frees it, if it is closed and nothing is left to wait for.
void connection_reap(struct connection *connection);
// Whether it needs more ticks.
bool connection_tick(struct connection *connection, uint64_t now_ns);

// These queue a frame, unless it is closed. `descriptor` stays the caller's, and may be -1.
void connection_reply(struct connection *connection, const struct reply *reply, int descriptor);
void connection_refuse(struct connection *connection, uint64_t id, const struct error *error);
void connection_end_report(struct connection *connection, struct report *report);
void connection_flush_soon(struct connection *connection);
void connection_flush_all(struct service *service);
// Whether the client has read enough for another job to start. If not, it is woken when it has.
bool connection_has_room(struct connection *connection);

// A woken connection's queue advances in this turn. One that waits is woken with all the others,
// oldest first, whenever memory or a worker may have become available.
void connection_wake(struct connection *connection);
void connection_wait(struct connection *connection);
void connection_wake_waiting(struct service *service);
void connection_wake_all(struct service *service);
struct connection *connection_take_woken(struct service *service);
