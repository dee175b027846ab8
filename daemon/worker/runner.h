// Turns the steps of tasks into calls of the back end, and watches for their completion. It adds
// addresses to offsets and decides nothing.
#pragma once

#include "link/command.h"
#include "mapper.h"
#include "solving.h"

// Short multiplies of one stream, which have left the ring and may yet be joined by more.
struct runner_sequence {
    unsigned length;
    uint64_t begun_ns;
    struct command_head heads[BACKEND_LONG_SEQUENCE];
    struct multiplication members[BACKEND_LONG_SEQUENCE];
};

struct runner {
    struct backend *backend;
    struct mapper *mapper;
    struct solving *solving;
    struct board *board;
    struct runner_sequence sequence;
    uint64_t signalled[BACKEND_STREAMS]; // the last number queued for each completion word
    uint64_t seen[BACKEND_STREAMS];      // and the last one seen there
    // The last task that failed in each place of the board, which gemmd may since have given away.
    uint64_t failed[WORKER_TASKS];
};

// Takes the next step in the ring, and is false if nothing was left to do. A step that fails leaves
// its error on the board. One that finds the device faulted ends the process instead, so that its
// task runs again.
bool runner_run(struct runner *runner);

// Whether any task has completed since the last look. If so it wakes gemmd, unless that is awake.
bool runner_look(struct runner *runner);
bool runner_is_busy(const struct runner *runner);
void runner_check_health(struct runner *runner);
