// A task is some steps on one stream of a device, which complete together. This sends them to the
// worker, and learns from the board what became of them.
//
// No task waits on the device for another stream: it is sent only once everything that it needs
// from there has completed. So the completion words alone tell what must run again.
#pragma once

#include "link/command.h"
#include "meter.h"
#include "plan/plan_cache.h"
#include "policy/scheduler.h"
#include "policy/waiter.h"

enum {
    STREAM_UPLOAD = 0,
    STREAM_DOWNLOAD = 1,
    STREAM_SOLVER = BACKEND_SOLVER_STREAM,
    STREAM_FIRST_BULK = 3,
    STREAM_FIRST_EXPRESS = BACKEND_BULK_STREAMS,
};

// What tasks compete for. Each has a scheduler, and its time is measured apart.
enum resource {
    RESOURCE_DEVICE,
    RESOURCE_UPLOAD, // the bus, each way
    RESOURCE_DOWNLOAD,
    RESOURCE_COUNT,
};

enum task_outcome {
    TASK_COMPLETED, // its result says whether every step succeeded
    TASK_LOST,      // the worker died, and the task may run again
    TASK_CAUGHT,    // the worker died while the task may have been overwriting its own input
};

struct task;
typedef void task_callback(const struct task *task, enum task_outcome outcome);

struct task {
    struct task_table *table;
    uint64_t number; // rises on a device, from one worker to the next too
    unsigned stream;
    enum resource resource;
    task_callback *on_end;
    void *owner;
    double cost;    // predicted microseconds
    bool scheduled; // it takes room in `lane`
    enum lane lane;
    bool overwrites; // its own input
    uint64_t sent_ns;
    uint64_t took_ns; // since its stream was free, once it has completed
    double measured;  // microseconds of its resource, once it has completed: see meter.h
    double charged;   // in advance, to
    unsigned sharers; // so many jobs
    struct board_result *result;
    STAILQ_ENTRY(task) link;
};

struct task_stream {
    STAILQ_HEAD(, task) tasks;
    unsigned count;
    double cost;      // of them all
    uint64_t free_ns; // when a task last completed
};

// The last tasks to be sent, which no signal follows yet. There is only one such group: otherwise a
// signal could come to stand behind another stream's steps, in a worker that takes them one by one.
struct task_group {
    unsigned stream, size;
    double cost;
    const void *sender;
    // The tasks just before them, whose signals went aside. The group may begin before those show,
    // so after a death it is as if they all shared one.
    uint64_t joined;
};

struct task_table {
    struct scheduler *schedulers; // one for each resource
    struct meter meters[RESOURCE_COUNT];
    bool has_bus;             // otherwise copies take the device's own time
    struct plan_cache *plans; // is told what runs
    struct waiters *waiters;
    struct board *board;
    int board_descriptor;
    struct task all[WORKER_TASKS];
    STAILQ_HEAD(, task) unused;
    struct task_stream streams[BACKEND_STREAMS];
    unsigned count;
    uint64_t last_number, flushed_number;
    struct task_group group;
    bool has_completed; // any, under the present worker
    bool wanted;        // someone is waiting for tasks to end, for want of room
};

// A byte in one of the memories that a worker maps. Zeroed, it is nowhere.
struct place {
    uint32_t memory;
    bool on_host;
    uint64_t offset;
};

// A copy between views whose `start` counts from a place.
struct transfer {
    struct place to_place, from_place;
    struct copy copy;
    const struct task *task; // whose step it is, if not that of the task that sends it
};

bool task_init_table(struct task_table *table, struct scheduler *schedulers,
                     struct waiters *waiters, struct error *error);
void task_destroy_table(struct task_table *table);

// Whether more tasks may begin. If not, the waiters are woken when enough have ended.
bool task_has_room(struct task_table *table);
enum resource task_resource(const struct task_table *table, unsigned stream);
// The least busy stream of a lane.
unsigned task_choose_stream(const struct task_table *table, enum lane lane);

// Tasks that are sent together share one signal, and after a death they all run again. That is
// right only if none overwrites what it, or one before it, has read. So a task shares a signal only
// if it names the same `sender` as the one before; with NULL it never does.
struct task *task_begin(struct task_table *table, unsigned stream, const void *sender, double cost,
                        task_callback *on_end, void *owner);
// Begins a task on the last one's stream that is sure to share its signal, so that their steps may
// be mixed. The two must be independent.
struct task *task_begin_beside(struct task_table *table, double cost, task_callback *on_end,
                               void *owner);
// Sees to it that the next task shares no signal with the one of this number.
void task_keep_from(struct task_table *table, uint64_t number);
void task_enter_lane(struct task *task, enum lane lane);

// The steps. Every memory must be prepared.
void task_copy(struct task *task, const struct transfer *transfers, size_t count);
void task_zero(struct task *task, struct place place, uint64_t size);
void task_checksum(struct task *task, struct place place, uint64_t size);
void task_multiply(struct task *task, const struct product *product,
                   const struct place places[OPERAND_COUNT], const struct plan *plan,
                   struct place scratch);
// The product's views count from the workspace, which begins with the scratch.
void task_time(struct task *task, const struct product *product, const struct plan *plan,
               const struct lap *lap, struct place workspace);
// The steps that follow are skipped if the earlier task, which has not ended yet, fails.
void task_require(struct task *task, const struct task *earlier);
void task_solve(struct task *task, const struct solve *solve, struct place workspace,
                uint64_t size);
void task_warn_of_overwrite(struct task *task);

// Whether the worker has come to the product of the task with this number.
bool task_has_begun(const struct task_table *table, uint64_t number);
// Signals what has been sent, unless that can wait until earlier tasks have ended: so it must
// follow every task_collect too. Says whether the worker must be woken.
bool task_flush(struct task_table *table);
bool task_any_completed(const struct task_table *table);
// Ends the tasks that have completed, and says whether there were any.
bool task_collect(struct task_table *table);
// Has the worker report the next completion. False if one has come since task_collect.
bool task_ask_for_report(struct task_table *table);
bool task_is_overdue(const struct task_table *table, uint64_t now_ns, uint64_t patience_ns);
// Counts no time before now against any task.
void task_restart_clocks(struct task_table *table, uint64_t now_ns);
// Ends every task, in the order of its stream, once the worker is gone.
void task_abandon_all(struct task_table *table);
