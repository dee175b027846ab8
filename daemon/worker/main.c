// A worker: gemmd starts one for each device. It carries out the commands that it is given, and
// ends when its socket closes. It owns nothing that matters, so it may be killed at any moment.
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "link/spin.h"
#include "protocol/frame.h"
#include "reporter.h"
#include "runner.h"

enum {
    NAP_NS = 50000,   // a device raises no event when it writes a completion word
    BELL_NS = 400000, // for gemmd to wake too, and send the steps
    TIMER_SLACK_NS = 1000,
    HEALTH_INTERVAL_NS = 2000000,
    BUSY_SOCKET_INTERVAL_NS = 250000, // between looks at it, while awake
    IDLE_SOCKET_INTERVAL_NS = 40000,
};

static void set_up_process(void)
{
    // A signal to the whole group is for gemmd, which needs its workers while it drains.
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);

    // gemmd's limit on descriptors is about clients, and a driver needs many of its own.
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
}

static bool start(struct runner *runner, unsigned ordinal, struct error *error)
{
    size_t size = round_up(sizeof *runner->board, (uint64_t)sysconf(_SC_PAGESIZE));
    runner->board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, WORKER_BOARD, 0);
    if (runner->board == MAP_FAILED)
        return error_from_errno(error, "cannot map the board");
    if (strcmp(runner->board->release, GEMMD_RELEASE) != 0) {
        fprintf(stderr,
                "gemmd: the installed worker is of release " GEMMD_RELEASE ": reload gemmd\n");
        _exit(EXIT_FAILURE); // not even a report would be understood
    }
    runner->backend = backend_open(ordinal, error);
    if (!runner->backend || !backend_pin(runner->backend, runner->board, size, error))
        return false;
    runner->mapper = mapper_start(runner->backend, error);
    runner->solving = runner->mapper ? solving_start(runner->backend, runner->board, error) : NULL;
    return runner->solving != NULL;
}

static void stop(struct runner *runner)
{
    struct error error;
    solving_stop(runner->solving);
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        if (!backend_finish(runner->backend, stream, &error))
            reporter_fault(&error);
    }
    mapper_stop(runner->mapper);
    backend_unpin(runner->backend, runner->board);
    backend_close(runner->backend);
}

// False once gemmd has hung up.
static bool read_socket(struct runner *runner, struct frame_reader *reader)
{
    struct frame frame;
    struct error error;
    if (frame_reader_fill(reader, WORKER_SOCKET, &error) > FRAME_AGAIN)
        return false;
    enum frame_status status;
    while ((status = frame_reader_next(reader, &frame, &error)) == FRAME_OK) {
        struct command command;
        memcpy(&command, frame.body, frame.size);
        if (command.head.kind != COMMAND_WAKE)
            mapper_submit(runner->mapper, &command, frame_take_descriptor(reader));
    }
    if (status == FRAME_FAILED)
        reporter_fault(&error);
    return true;
}

// A request that wakes gemmd rings the bell, so that the two wake side by side. If no step follows,
// the news was not for this worker, which then stops listening until it has had one.
struct bell {
    bool is_heeded;
    uint64_t rung_ns;
};

// Says whether the socket woke it. The flag is set before the ring is looked at, and gemmd does the
// reverse, so no step can go unnoticed.
static bool sleep_until_needed(struct runner *runner, struct bell *bell)
{
    struct board *board = runner->board;
    struct timespec nap = {.tv_nsec = NAP_NS};
    struct pollfd sources[] = {{WORKER_SOCKET, POLLIN, 0}, {WORKER_BELL, POLLIN, 0}};
    bool is_busy = runner_is_busy(runner);
    atomic_store(&board->worker_asleep, true);
    if (ring_pending(&board->steps) == 0)
        ppoll(sources, bell->is_heeded && !is_busy ? 2 : 1, is_busy ? &nap : NULL, NULL);
    atomic_store(&board->worker_asleep, false);
    if (sources[1].revents)
        *bell = (struct bell){.rung_ns = spin_clock_ns()};
    return sources[0].revents;
}

static void serve(struct runner *runner)
{
    struct frame_reader reader;
    struct spin spin;
    struct bell bell = {0};
    uint64_t healthy_ns = 0, read_ns = 0;
    frame_reader_init(&reader, sizeof(struct command));
    spin_init(&spin, runner->board->spin_time_ns);
    for (;;) {
        bool ran = runner_run(runner), progressed = runner_look(runner);
        uint64_t now = spin_clock_ns();
        if (progressed || (ran && ring_pending(&runner->board->steps) == 0))
            spin_note_work(&spin, now);
        if (ran || progressed || !runner_is_busy(runner)) {
            healthy_ns = now;
        } else if (now - healthy_ns > HEALTH_INTERVAL_NS) {
            runner_check_health(runner);
            healthy_ns = now;
        }
        bell.is_heeded |= ran && spin_is_allowed(&spin);
        bool was_rung =
            now - bell.rung_ns < BELL_NS && !crowd_is_there(&spin.crowd, now, now - bell.rung_ns);
        bool is_awake = ran || was_rung || spin_goes_on(&spin, now, runner_is_busy(runner));
        uint64_t interval =
            ran || runner_is_busy(runner) ? BUSY_SOCKET_INTERVAL_NS : IDLE_SOCKET_INTERVAL_NS;
        if (is_awake ? now - read_ns < interval : !sleep_until_needed(runner, &bell))
            continue;
        if (!read_socket(runner, &reader))
            break;
        read_ns = spin_clock_ns();
    }
    frame_reader_destroy(&reader);
}

// The number, or why there is none.
static int print_count(void)
{
    struct error error;
    unsigned count = backend_count(&error);
    if (count > 0)
        printf("%u", count);
    else
        fputs(error.message, stdout);
    return count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--count") == 0)
        return print_count();
    if (argc < 3 || argc > 4 || strcmp(argv[1], "--ordinal") != 0) {
        fprintf(stderr, "%s: gemmd starts this program; it is of no use alone\n", argv[0]);
        return 2;
    }
    if (argc == 4) // CUDA then finds this device alone
        setenv("CUDA_VISIBLE_DEVICES", argv[3], 1);
    set_up_process();
    struct runner runner = {0};
    struct worker_report report = {.kind = REPORT_STARTED};
    if (!start(&runner, (unsigned)strtoul(argv[2], NULL, 10), &report.error)) {
        reporter_send(&report, -1);
        _exit(EXIT_FAILURE);
    }
    report.error.code = GEMMD_OK;
    report.traits = *backend_traits(runner.backend);
    reporter_send(&report, -1);
    serve(&runner);
    stop(&runner);
    return EXIT_SUCCESS;
}
