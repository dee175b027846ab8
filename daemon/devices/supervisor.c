#include "supervisor.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/spin.h"

enum {
    STOP_PATIENCE_MS = 5000,
    MAPPING_NS_A_BYTE = 10, // many times what pinning untouched pages takes
    SOCKET_BUFFER_SIZE = 4 << 20,
};

// The worker's end

void supervisor_kill(struct supervisor *supervisor, const struct error *why)
{
    if (supervisor->failure.code == GEMMD_OK && why)
        supervisor->failure = *why;
    if (supervisor->pid != 0)
        uv_process_kill(&supervisor->process, SIGKILL);
    supervisor->events->on_doomed(supervisor);
}

static void disconnect(struct supervisor *supervisor)
{
    if (!supervisor->connected)
        return;
    supervisor->connected = false;
    uv_close((uv_handle_t *)&supervisor->poll, NULL);
    close(supervisor->socket);
    frame_reader_destroy(&supervisor->reader);
    frame_writer_destroy(&supervisor->writer);
}

// Reports

static void take_report(struct supervisor *supervisor, const struct frame *frame)
{
    struct worker_report report;
    memcpy(&report, frame->body, frame->size);
    if (report.kind == REPORT_PROGRESS)
        return; // waking the loop was its whole purpose
    supervisor->memory_commands -= report.kind == REPORT_MEMORY;
    uint64_t now = spin_clock_ns();
    if (supervisor->memory_due_ns < now) // a worker that answers is busy, and does not hang
        supervisor->memory_due_ns = now;
    supervisor->events->on_report(supervisor, &report, frame_take_descriptor(&supervisor->reader));
}

static enum frame_status receive(struct supervisor *supervisor)
{
    struct error error;
    struct frame frame;
    enum frame_status status = frame_reader_fill(&supervisor->reader, supervisor->socket, &error);
    while (frame_reader_next(&supervisor->reader, &frame, &error) == FRAME_OK)
        take_report(supervisor, &frame);
    return status;
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct supervisor *supervisor = poll->data;
    if (receive(supervisor) <= FRAME_AGAIN && status == 0)
        return;
    uv_poll_stop(poll);
    supervisor_kill(supervisor, NULL);
}

// Only now that the process is gone are the completion words final.
static void on_exited(uv_process_t *process, int64_t exit_status, int signal)
{
    struct supervisor *supervisor = process->data;
    int pid = supervisor->pid;
    supervisor->pid = 0;
    while (supervisor->connected && receive(supervisor) == FRAME_OK)
        continue;
    disconnect(supervisor);
    uv_close((uv_handle_t *)process, NULL);
    if (supervisor->failure.code == GEMMD_OK && signal != 0)
        error_set(&supervisor->failure, GEMMD_DEVICE_ERROR, "worker %d ended by signal %d (%s)",
                  pid, signal, strsignal(signal));
    else if (supervisor->failure.code == GEMMD_OK)
        error_set(&supervisor->failure, GEMMD_DEVICE_ERROR, "worker %d exited with status %d", pid,
                  (int)exit_status);
    uv_timer_stop(&supervisor->timer);
    supervisor->events->on_gone(supervisor, signal == SIGKILL || (signal == 0 && exit_status == 0));
}

// Starting

// Beside gemmd, as in the build folder, or where an installation puts it.
static bool find_program(enum device_kind kind, char path[PATH_MAX], struct error *error)
{
    static const char *const folders[] = {"", "../libexec/gemmd/"};
    const char *name = kind == DEVICE_CUDA ? "gemmd-worker-cuda" : "gemmd-worker-cpu";
    char self[PATH_MAX / 2] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return error_from_errno(error, "cannot find gemmd's own folder");
    const char *home = dirname(self);
    for (unsigned i = 0; i < sizeof folders / sizeof *folders; i++) {
        snprintf(path, PATH_MAX, "%s/%s%s", home, folders[i], name);
        if (access(path, F_OK) == 0)
            return true;
    }
    return error_set(error, GEMMD_NOT_FOUND, "this gemmd was built or installed without %s", name);
}

unsigned supervisor_count_gpus(struct error *error)
{
    char path[PATH_MAX], flag[] = "--count", answer[ERROR_MESSAGE_SIZE] = "";
    int ends[2];
    if (!find_program(DEVICE_CUDA, path, error))
        return 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_from_errno(error, "cannot make a pipe for a worker");
    pid_t pid;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int failure = posix_spawn(&pid, path, &actions, NULL, (char *[]){path, flag, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    ssize_t length = TEMP_FAILURE_RETRY(read(ends[0], answer, sizeof answer - 1));
    close(ends[0]);
    if (failure == 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    unsigned count = (unsigned)strtoul(answer, NULL, 10);
    error_set(error, GEMMD_NOT_FOUND, "--device all: %s%s", length > 0 ? "" : "cannot run ",
              length > 0 ? answer : path);
    return count;
}

static bool run_program(struct supervisor *supervisor, char *path, int socket)
{
    char ordinal[16], flag[] = "--ordinal";
    char *identifier = supervisor->choice.identifier;
    snprintf(ordinal, sizeof ordinal, "%u", supervisor->choice.ordinal);
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [WORKER_SOCKET] = {.flags = UV_INHERIT_FD, .data.fd = socket},
        [WORKER_BOARD] = {.flags = UV_INHERIT_FD, .data.fd = supervisor->board_descriptor},
        [WORKER_BELL] = {.flags = UV_INHERIT_FD, .data.fd = uv_backend_fd(uv_default_loop())},
    };
    uv_process_options_t options = {
        .exit_cb = on_exited,
        .file = path,
        .args = (char *[]){path, flag, ordinal, *identifier ? identifier : NULL, NULL},
        .stdio_count = sizeof descriptors / sizeof *descriptors,
        .stdio = descriptors,
    };
    int status = uv_spawn(uv_default_loop(), &supervisor->process, &options);
    supervisor->process.data = supervisor;
    if (status == 0)
        return true;
    uv_close((uv_handle_t *)&supervisor->process, NULL);
    return error_set(&supervisor->failure, GEMMD_SYSTEM_ERROR, "cannot run %s: %s", path,
                     uv_strerror(status));
}

static bool start_worker(struct supervisor *supervisor)
{
    char path[PATH_MAX];
    int ends[2];
    if (!find_program(supervisor->choice.kind, path, &supervisor->failure))
        return false;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_from_errno(&supervisor->failure, "cannot make a socket for a worker");
    bool running = run_program(supervisor, path, ends[1]);
    close(ends[1]);
    if (!running) {
        close(ends[0]);
        return false;
    }
    supervisor->pid = supervisor->process.pid;
    supervisor->socket = ends[0];
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_SIZE}, sizeof(int));
    return true;
}

static void on_start_due(uv_timer_t *timer)
{
    struct supervisor *supervisor = timer->data;
    supervisor->failure.code = GEMMD_OK;
    supervisor->spawned_ns = spin_clock_ns();
    supervisor->memory_commands = 0;
    if (!start_worker(supervisor)) {
        supervisor->events->on_gone(supervisor, false);
        return;
    }
    supervisor->connected = true;
    supervisor->blocked = false;
    frame_reader_init(&supervisor->reader, sizeof(struct worker_report));
    uv_poll_init(uv_default_loop(), &supervisor->poll, supervisor->socket);
    supervisor->poll.data = supervisor;
    uv_poll_start(&supervisor->poll, UV_READABLE, on_socket);
}

void supervisor_init(struct supervisor *supervisor, const struct supervisor_events *events,
                     int board_descriptor)
{
    supervisor->events = events;
    supervisor->board_descriptor = board_descriptor;
    uv_timer_init(uv_default_loop(), &supervisor->timer);
    supervisor->timer.data = supervisor;
}

void supervisor_start(struct supervisor *supervisor, uint64_t delay_ms)
{
    uv_timer_start(&supervisor->timer, on_start_due, delay_ms, 0);
}

static void on_stop_overdue(uv_timer_t *timer)
{
    supervisor_kill(timer->data, NULL);
}

void supervisor_stop(struct supervisor *supervisor)
{
    uv_timer_stop(&supervisor->timer);
    if (supervisor->pid == 0)
        return;
    supervisor->events->on_doomed(supervisor);
    disconnect(supervisor);
    uv_timer_start(&supervisor->timer, on_stop_overdue, STOP_PATIENCE_MS, 0);
}

// Commands

static bool queue_command(struct supervisor *supervisor, const struct command_head *head,
                          const void *body, size_t size, int descriptor, struct error *error)
{
    if (!supervisor->connected)
        return true;
    frame_writer_begin(&supervisor->writer);
    frame_writer_append(&supervisor->writer, head, sizeof *head);
    if (size > 0)
        frame_writer_append(&supervisor->writer, body, size);
    return frame_writer_end(&supervisor->writer, descriptor, error);
}

void supervisor_send(struct supervisor *supervisor, const struct command_head *head,
                     const void *body, size_t size)
{
    struct error error;
    if (queue_command(supervisor, head, body, size, -1, &error))
        return;
    // The commands that follow must not run without this one.
    supervisor_kill(supervisor, &error);
    disconnect(supervisor);
}

bool supervisor_ask(struct supervisor *supervisor, const struct command_head *head,
                    const struct command_range *range, int descriptor, struct error *error)
{
    if (!queue_command(supervisor, head, range, sizeof *range, descriptor, error))
        return false;
    if (supervisor->memory_commands++ == 0)
        supervisor->memory_due_ns = spin_clock_ns();
    supervisor->memory_due_ns += range->size * MAPPING_NS_A_BYTE;
    supervisor_flush(supervisor); // until then, the command costs a descriptor
    return true;
}

void supervisor_flush(struct supervisor *supervisor)
{
    if (!supervisor->connected || frame_writer_pending(&supervisor->writer) == 0)
        return;
    struct error error;
    enum frame_status status = frame_writer_flush(&supervisor->writer, supervisor->socket, &error);
    if (status == FRAME_FAILED)
        supervisor_kill(supervisor, &error);
    if (supervisor->blocked == (status == FRAME_AGAIN))
        return;
    supervisor->blocked = status == FRAME_AGAIN;
    uv_poll_start(&supervisor->poll, UV_READABLE | (supervisor->blocked ? UV_WRITABLE : 0),
                  on_socket);
}
