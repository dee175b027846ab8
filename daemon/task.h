// A task is some steps on one stream of a device, which complete together. This sends them to the
// worker, and learns from the board what became of them.
//
// Streams never wait for each other on the device: a task is sent only once everything that it
// needs from other streams has completed. So the completion words alone tell what must run again.
#pragma once

#include <sys/queue.h>

#include "memory.h"
#include "scheduler.h"

enum {
    STREAM_UPLOAD = 0,
    STREAM_DOWNLOAD = 1,
    STREAM_FIRST_BULK = 2,
    STREAM_FIRST_EXPRESS = BACKEND_BULK_STREAMS,
};

enum task_outcome {
    TASK_COMPLETED, // its result says whether every step succeeded
    TASK_LOST,      // the worker died, and the task may run again
    TASK_CAUGHT,    // the worker died while the task may have been overwriting its own input
};

struct task;
typedef void task_callback(const struct task *task, enum task_outcome outcome);

struct task {
    struct device *device;
    uint64_t number; // rises on a device, from one worker to the next too
    unsigned stream;
    task_callback *on_end;
    void *owner;
    double cost;    // predicted microseconds
    bool scheduled; // it takes room in `lane`
    enum lane lane;
    bool overwrites; // its own input
    uint64_t sent_ns;
    uint64_t took_ns; // since its stream was free, once it has completed
    struct board_result *result;
    STAILQ_ENTRY(task) link;
};

struct task_stream {
    STAILQ_HEAD(, task) tasks;
    unsigned count;
    uint64_t free_ns; // when a task last completed
    // The tasks at its end that no signal follows yet.
    unsigned group_size;
    uint64_t group_first, group_last;
    double group_cost;
    const void *group_sender;
};

struct task_table {
    struct board *board;
    int board_descriptor;
    struct task all[WORKER_TASKS];
    STAILQ_HEAD(, task) unused;
    struct task_stream streams[BACKEND_STREAMS];
    unsigned count;
    uint64_t last_number, flushed_number;
    unsigned last_stream;
    bool wanted; // someone is waiting for a task to end, for want of room
};

// A copy between views whose `start` counts from a place.
struct transfer {
    struct place to_place, from_place;
    struct copy copy;
    const struct task *task; // whose step it is, if not that of the task that sends it
};

bool task_init_table(struct task_table *table, struct error *error);
void task_destroy_table(struct task_table *table);

// Whether more tasks may begin. If not, the waiting connections are woken when one ends.
bool task_has_room(struct device *device);
// The least busy stream of a lane.
unsigned task_choose_stream(const struct device *device, enum lane lane);

// Tasks that are sent together share one signal, and after a death they all run again. That is
// right only if none overwrites what it, or one before it, has read. So a task shares a signal only
// if it names the same `sender` as the one before; with NULL it never does.
struct task *task_begin(struct device *device, unsigned stream, const void *sender, double cost,
                        task_callback *on_end, void *owner);
// Begins a task on the last one's stream that is sure to share its signal, so that their steps may
// be mixed. The two must be independent.
struct task *task_begin_beside(struct device *device, double cost, task_callback *on_end,
                               void *owner);
// Whether the task with this number may still share a signal with the stream's next.
bool task_is_in_group(const struct device *device, unsigned stream, uint64_t number);
void task_end_group(struct device *device);
void task_enter_lane(struct task *task, enum lane lane);

// The steps. Every memory must be prepared.
void task_copy(struct task *task, const struct transfer *transfers, size_t count);
void task_zero(struct task *task, struct place place, uint64_t size);
void task_checksum(struct task *task, struct place place, uint64_t size);
void task_multiply(struct task *task, const struct product *product,
                   const struct place places[OPERAND_COUNT], const struct plan *plan,
                   struct place scratch);
void task_warn_of_overwrite(struct task *task);

// Whether the worker has come to the product of the task with this number.
bool task_has_begun(const struct device *device, uint64_t number);
void task_flush(struct device *device);
bool task_any_completed(const struct device *device);
// Ends the tasks that have completed, and says whether there were any.
bool task_collect(struct device *device);
// Has the worker report the next completion. False if one has come since task_collect.
bool task_ask_for_report(struct device *device);
bool task_is_overdue(const struct device *device, uint64_t now_ns);
// Ends every task, in the order of its stream, once the worker is gone.
void task_abandon_all(struct device *device);
