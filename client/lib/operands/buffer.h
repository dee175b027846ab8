// A buffer: the daemon's handle, and this process's mapping of it. Its client owns it.
//
// The functions here need the client's lock, and may release it while they wait.
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "channel/channel.h"
#include "gemmd.h"
#include "reach.h"

struct buffers {
    struct channel *channel;
    TAILQ_HEAD(, gemmd_buffer) list; // those that have handles are in the order of these
    struct reach_node *on_host;
    uint64_t last_handle;
};

struct gemmd_buffer {
    TAILQ_ENTRY(gemmd_buffer) link;
    struct buffers *owner;
    uint64_t handle;
    uint64_t size;
    unsigned device;
    struct layout layout; // of a matrix; otherwise its rank is 0
    struct packing packing;
    uint32_t *positions;    // of the columns of a reordered matrix that was allocated here
    char *data;             // a host buffer's memory
    struct reach_node node; // of that memory

    struct descriptor descriptor; // an exportable buffer's, until it is mapped
    uint64_t mapped_size;         // of that descriptor
    void *mapping;
    int ordinal; // of the mapping's CUDA device in this process, or -1

    // For a client that connects again.
    uint64_t publication;    // of a matrix, or 0
    atomic_bool is_unnamed;  // it was allocated here, and no publish of it has been sent
    struct descriptor memfd; // of a host buffer, if the process could spare it
    bool is_lent;
    uint64_t spoiled_by; // the id of the request that failed to write a host buffer, or 0
    unsigned holds;      // by unanswered jobs, which may have to be sent again
    bool is_freed;       // but held, so that the next daemon can be given it
    uint64_t freed_in;   // the channel's `resumptions` then

    // Once it is freed, until the jobs up to this one are sent.
    STAILQ_ENTRY(gemmd_buffer) freed_link;
    uint64_t freed_serial;
};

// These return NULL on failure. `request` is an allocate or an open.
gemmd_buffer *buffer_create(struct buffers *buffers, struct request *request, struct error *error);
gemmd_buffer *buffer_create_host(struct buffers *buffers, uint64_t size, struct error *error);
gemmd_buffer *buffer_lend(struct buffers *buffers, uint64_t size,
                          struct error *error); // on the host
gemmd_buffer *buffer_open(struct buffers *buffers, const char *name, struct error *error);

// Neither waits for the daemon's answer.
void buffer_free(gemmd_buffer *buffer); // NULL is allowed
void buffer_clear(const gemmd_buffer *buffer);
// Ends one of its `holds`. It never reads the socket, so a reply's handler may call it.
void buffer_release(gemmd_buffer *buffer);

gemmd_view buffer_view(gemmd_buffer *buffer);
// The host buffer that holds all of these addresses, or NULL.
gemmd_buffer *buffer_holding(struct buffers *buffers, struct reach reach);
// Once the connection has ended. It needs no lock.
void buffer_destroy_all(struct buffers *buffers);
