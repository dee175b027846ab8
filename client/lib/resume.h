// Carries a client over a restart of its daemon. When it next has a request, it connects again,
// gives its host buffers and named matrices their old handles, and sends the unanswered requests
// as they were. So the rooms above the channel see only a pause, or an error for what was lost.
#pragma once

#include <sys/un.h>

#include "channel/journal.h"
#include "operands/buffer.h"

struct resume {
    struct channel_keeper keeper;
    struct buffers *buffers;
    const struct sockaddr_un *address;
    const struct descriptor *watcher; // an epoll that must watch the new socket too, if it is open
    struct request hello;

    struct unpacker *unpacker;
    struct journal_entry entries[CHANNEL_PLACES]; // by place
    unsigned spoiled_count;                       // at least as many as there are such buffers
    uint64_t absent_ns; // of the channel's silence, since when nobody has been listening
    bool has_given_up;  // so a request waits for no daemon to appear

    uint64_t last_old_handle;        // that an earlier daemon gave
    _Atomic uint64_t stale_failures; // of requests that named such a handle
};

// For a greeted channel, under its lock. NULL without memory.
struct resume *resume_start(struct buffers *buffers, const struct sockaddr_un *address,
                            const struct descriptor *watcher, const struct request *hello);
void resume_destroy(struct resume *resume); // NULL is allowed
