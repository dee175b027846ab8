// One connection's jobs, with its handles and its replies, and the rules of their order: whatever
// runs together, the client sees them take effect one after the other.
#pragma once

#include "job.h"
#include "memory/handles.h"
#include "memory/replica.h"
#include "outbox.h"
#include "policy/statistics.h"

TAILQ_HEAD(job_list, job);

// What all queues share.
struct queues {
    struct devices *devices;
    struct heap *heaps;    // one for each device
    struct arena *staging; // host memory for inline operands and results
    struct replicas *replicas;
    struct statistics statistics;
    uint64_t job_count;
    struct job_deadlines deadlines;
    const struct job *twin; // or NULL: a short product whose plan others like it may take
    // On each device, the jobs that were there when a worker died. Only the first may run.
    struct job_list suspects[MAX_DEVICES];
    struct job_list spares; // so that a steady request calls no malloc
    unsigned spare_count;
    size_t tail_size; // the largest of any operation
};

struct queue {
    struct queues *all;
    struct waiter waiter; // woken, the queue advances in this turn
    struct account *account;
    struct device *home; // NULL until hello
    bool chose_home;     // so its new buffers go nowhere else
    struct handles handles;
    struct outbox outbox;
    struct job_list jobs;
    uint64_t job_count, unanswered, completed;
    uint64_t namings; // jobs that change a name
    double device_microseconds;

    struct job *last_sent; // or NULL. While it is on its stream, so are those ahead of it
    struct job *offered;   // whose next task is on offer to a scheduler of `flow_device`
    struct scheduler_flow flows[RESOURCE_COUNT];
    enum resource flow_resource;
    struct device *flow_device;
};

void queues_init(struct queues *all, size_t tail_size);
void queues_destroy(struct queues *all);

// Whether the job may so much as be planned yet, and whether, once planned, it may run.
bool queue_may_plan(const struct job *job);
bool queue_may_run(const struct job *job);

// The matrix that the name will mean once the queue's jobs have taken effect. The caller gets no
// reference. `key` names it in the error.
struct buffer *queue_find_name(struct queue *queue, struct bytes text, const char *key,
                               struct error *error);
// Gives the connection a handle on the buffer, and sends it as the answer to `id`.
bool queue_grant(struct queue *queue, uint64_t id, struct buffer *buffer, struct error *error);

void queue_cancel(struct queue *queue, uint64_t id);
void queue_close(struct queue *queue); // fails every job, and frees every handle
