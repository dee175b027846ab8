// One client's socket: frames come in and go to the handler, and its queue's replies go out in
// batches. Once closed, it lingers until the device is done with its jobs, and then frees itself.
#pragma once

#include "jobs/queue.h"

struct connections {
    struct limits *limits;
    struct accounts *accounts;
    struct memories *memories;
    struct queues *queues;
    struct unpacker *unpacker;
    TAILQ_HEAD(, connection) list;
    unsigned count;           // that are open
    struct waiters *outboxes; // woken, a connection is flushed; it waits for its account's name
    uint64_t started_ns, last_serial;
    bool draining; // new jobs are refused
    bool worked;   // in this turn
};

struct connection {
    struct connections *all;
    struct queue queue;
    uint64_t serial;
    pid_t pid;
    bool resumes; // its client connects again if it is closed
    TAILQ_ENTRY(connection) link;

    int socket; // -1 once it is closed
    uv_poll_t poll;
    int events;   // that it polls for
    bool polling; // the handle has not finished closing
    struct frame_reader reader;
    uint64_t read_ns, written_ns; // when bytes last moved, or began to wait
    uint64_t buffered_bytes;      // in the reader and the outbox, as its account was last told
};

// Takes the socket. If a limit refuses it, the client is told why.
bool connection_open(struct connections *all, int socket);
void connections_drain(struct connections *all);
void connections_dismiss(struct connections *all);         // closes them all, as the daemon stops
bool connections_are_quiet(const struct connections *all); // with no job, and no reply unsent
bool connections_tick(struct connections *all, uint64_t now_ns); // whether they need more ticks
void connections_restart_clocks(struct connections *all, uint64_t now_ns); // nobody is late
void connections_flush(struct connections *all);
