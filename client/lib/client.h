// A client: one connection, with the buffers and jobs that it owns. The channel's lock guards it.
#pragma once

#include <sys/queue.h>

#include "channel.h"
#include "gemmd.h"
#include "job_queue.h"
#include "staging.h"

struct gemmd_client {
    struct channel channel;
    struct job_queue jobs;
    struct staging staging;
    uint64_t ordinary_bytes; // in all its jobs so far

    // Changed only inside the fork guard too.
    LIST_ENTRY(gemmd_client) link;
    LIST_HEAD(, gemmd_buffer) buffers;
    int watcher, bell; // for gemmd_descriptor: an epoll of the socket and of this eventfd, or -1
    bool forked;       // this is a child's copy, whose locks and lists cannot be trusted
};

// Takes the lock, unless the client is NULL or was inherited through a fork.
bool client_enter(gemmd_client *client, struct error *error);
// The same, for a request that must follow the jobs already submitted.
bool client_enter_in_order(gemmd_client *client, struct error *error);
void client_leave(gemmd_client *client);
