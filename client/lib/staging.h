// A ring of host buffers through which ordinary memory reaches the daemon. While the device works
// on the tiles in some, the crew fills or empties another. The client keeps them, since the first
// touch of new shared memory is twenty times slower than a copy.
//
// Only the job at the head of the client's queue uses it. The calls need the client's lock, and
// release it while they copy or wait.
#pragma once

#include "channel.h"
#include "crew.h"
#include "task.h"

enum {
    STAGING_SLOTS = 4,
};

struct slot {
    gemmd_buffer *buffer;
    bool busy;
    struct call call;
    gemmd_result result;
    struct array result_from, result_to; // absent unless D is ordinary
    bool announces;
    gemmd_panel panel;
};

struct staging {
    uint64_t slot_limit; // bytes
    struct slot slots[STAGING_SLOTS];
    unsigned next;
    struct crew crew;
};

void staging_init(struct staging *staging, const gemmd_options *options);
void staging_destroy(struct staging *staging); // the buffers go with the client's others

// Sends one tile of a job as a task of its own, first delivering the tile that had the slot.
// `bytes` is the most that any of the job's tiles needs. `panel`, unless NULL, is announced once
// the tile is delivered. After a failure, which is in the job, nothing more is sent or delivered.
bool staging_send(gemmd_job *job, const struct task *tile, uint64_t bytes,
                  const gemmd_panel *panel);
// Delivers the tiles still in flight or, if the job has failed, cancels them and waits.
void staging_drain(gemmd_job *job);
void staging_cancel(gemmd_client *client);
