// What passes between gemmd and a worker. Commands about memory, and all reports, are frames on a
// socket, which can carry descriptors. Tasks go by the board, memory that both map. The two
// programs come from one build, so all of it is plain structs.
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

#include "backend/backend.h"
#include "ring.h"
#include "vocabulary/routine.h"

enum {
    WORKER_SOCKET = 3, // the descriptors that a worker starts with
    WORKER_BOARD = 4,
    WORKER_BELL = 5, // gemmd's own epoll descriptor, which is readable when gemmd has news
    WORKER_MEMORIES = 1 << 16, // numbered from 1
    WORKER_TASKS = 1024,       // in flight
    WORKER_COPIES = 64,        // in one command
};

#define WORKER_NO_USER UINT64_MAX // the daemon's own memory

enum command_kind {
    // On the socket. Each of the first three is answered by a REPORT_MEMORY, in any order.
    COMMAND_CREATE, // a slab, whose descriptor comes back with the report
    COMMAND_MAP,    // the slab whose descriptor comes with the command
    COMMAND_PIN,    // the memfd that comes with the command
    COMMAND_RELEASE,
    COMMAND_WAKE, // look at the ring

    // In the ring: the steps of a task. Once one has failed, the rest are skipped.
    COMMAND_COPY,
    COMMAND_ZERO,
    COMMAND_MULTIPLY,
    COMMAND_TIME, // a lap of a race
    COMMAND_CHECKSUM,
    COMMAND_REQUIRE,   // fails if an earlier task has
    COMMAND_SOLVE,     // the only step of its task, on BACKEND_SOLVER_STREAM
    COMMAND_OVERWRITE, // the steps that follow destroy the task's own input

    COMMAND_SIGNAL,       // the stream's tasks up to this one are complete
    COMMAND_SIGNAL_ASIDE, // the same, but the stream's next task may begin before that shows
};

struct command_range {
    uint32_t memory;
    uint64_t offset, size;
};

// In commands, a view's `start` is an offset in the numbered memory.
struct command_copy {
    uint32_t result; // one command may hold the copies of several tasks
    uint32_t to_memory, from_memory;
    struct copy copy;
};

struct command_multiply {
    struct product product;
    uint32_t memories[OPERAND_COUNT];
    struct command_range scratch;
    struct plan plan;
};

struct command_time {
    struct command_multiply multiply;
    struct lap lap;
};

struct command_require {
    uint32_t result;
    uint64_t number;
};

struct command_solve {
    struct solve solve;
    struct command_range workspace;
};

struct command_head {
    enum command_kind kind;
    enum copy_kind copy_kind;
    uint32_t stream;
    uint32_t result; // the task's place on the board
    uint64_t number; // the task's, or for memory its user's: users take turns
};

// A message holds the head, and as much of the rest as its kind uses.
struct command {
    struct command_head head;
    union {
        struct command_range range;
        struct command_multiply multiply;
        struct command_time time;
        struct command_require require;
        struct command_solve solve;
        struct command_copy copies[WORKER_COPIES];
    };
};

enum report_kind {
    REPORT_STARTED, // with the traits, or the error
    REPORT_MEMORY,
    REPORT_PROGRESS, // look at the board; the frame holds only the kind
    REPORT_FAULT,    // the worker's last words
};

struct worker_report {
    enum report_kind kind;
    uint32_t memory;
    struct device_traits traits;
    struct error error; // GEMMD_OK if there is none
};

struct board_stream {
    alignas(64) uint64_t completed; // the completion word, which the device writes
    _Atomic uint64_t overwriting;   // the last task that may have begun to destroy its input
    uint64_t completed_aside; // the word of the signals that go aside, since others may pass them
};

struct board_result {
    uint64_t checksum;
    gemmd_route route;
    struct error error;
    struct lap_result lap;
};

// gemmd holds it, so it tells how far a worker had come when it died.
struct board {
    char release[32]; // gemmd's. It comes first in every release
    struct board_stream streams[BACKEND_STREAMS];
    alignas(64) atomic_bool asleep;        // gemmd is not watching, and wants a REPORT_PROGRESS
    alignas(64) atomic_bool worker_asleep; // likewise, and wants a COMMAND_WAKE
    alignas(64) _Atomic uint64_t begun;    // the last task whose product the worker has come to
    uint64_t spin_time_ns;
    struct ring steps;
    struct board_result results[WORKER_TASKS];
    // The worker's own pinned bytes, for a lap's inputs and results. Few rows repeat at this size.
    alignas(256) unsigned char sample[1021 * 16];
};

static inline uint64_t board_completed(const struct board *board, unsigned stream)
{
    uint64_t in_line = __atomic_load_n(&board->streams[stream].completed, __ATOMIC_SEQ_CST);
    uint64_t aside = __atomic_load_n(&board->streams[stream].completed_aside, __ATOMIC_SEQ_CST);
    return aside > in_line ? aside : in_line;
}
