#include "supervisor.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "device.h"
#include "log.h"
#include "service.h"

enum {
    FREE_STRIKES = 3, // a job that faults the device costs two workers, and is then gone
    FIRST_DELAY_MS = 100,
    LONGEST_DELAY_MS = 5000,
    STOP_PATIENCE_MS = 5000,
    MAPPING_NS_A_BYTE = 10, // many times what pinning untouched pages takes
    SOCKET_BUFFER_SIZE = 4 << 20,
};

#define LONG_LIFE_NS UINT64_C(10000000000)

static void spawn(struct supervisor *supervisor);

// The worker's end

// The first reason given is the one that is kept.
static void condemn(struct supervisor *supervisor, const struct error *why)
{
    if (supervisor->failure.code == GEMMD_OK && why)
        supervisor->failure = *why;
    if (supervisor->pid != 0)
        uv_process_kill(&supervisor->process, SIGKILL);
    device_suspend(supervisor->device);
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

static void on_timer(uv_timer_t *timer)
{
    struct supervisor *supervisor = timer->data;
    if (supervisor->pid != 0)
        condemn(supervisor, NULL);
    else
        spawn(supervisor);
}

static uint64_t next_delay_ms(struct supervisor *supervisor)
{
    const struct device *device = supervisor->device;
    if (device->completed_in_life || spin_clock_ns() - supervisor->spawned_ns > LONG_LIFE_NS)
        supervisor->strikes = 0;
    uint64_t delay = FIRST_DELAY_MS;
    for (unsigned i = FREE_STRIKES; i < supervisor->strikes && delay < LONGEST_DELAY_MS; i++)
        delay *= 2;
    if (supervisor->strikes++ < FREE_STRIKES)
        return 0;
    return delay < LONGEST_DELAY_MS ? delay : LONGEST_DELAY_MS;
}

// A device that has never worked is the administrator's mistake, which no restart would mend.
static void replace(struct supervisor *supervisor)
{
    struct device *device = supervisor->device;
    uint64_t delay = 0;
    if (device->state != DEVICE_STARTING) {
        delay = next_delay_ms(supervisor);
        supervisor->restarts++;
        supervisor->last_failure = supervisor->failure;
        log_warning("%s: %s; starting another worker", device->name, supervisor->failure.message);
    } else if (!device_fall_back(device, &supervisor->failure)) {
        log_error("cannot use %s: %s", device->name, supervisor->failure.message);
        service_stop(device->service, EXIT_FAILURE);
        return;
    }
    // Not at once, because the old worker's handles must close first.
    uv_timer_start(&supervisor->timer, on_timer, delay + 1, 0);
}

// Reports

static void take_report(struct supervisor *supervisor, const struct frame *frame)
{
    struct worker_report report;
    memcpy(&report, frame->body, frame->size);
    if (report.kind == REPORT_PROGRESS)
        return; // waking the loop was its whole purpose
    if (report.kind == REPORT_MEMORY) {
        supervisor->memory_orders--;
        memory_take_report(supervisor->device, &report, frame_take_descriptor(&supervisor->reader));
    } else if (report.error.code != GEMMD_OK ||
               !device_resume(supervisor->device, &report.traits, &report.error)) {
        condemn(supervisor, &report.error);
    }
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
    condemn(supervisor, NULL);
}

// Only now that the process is gone are the completion words final.
static void on_exited(uv_process_t *process, int64_t exit_status, int signal)
{
    struct supervisor *supervisor = process->data;
    struct device *device = supervisor->device;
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
    device_recover(device);

    if (device->service->phase != SERVICE_STOPPING) {
        replace(supervisor);
        return;
    }
    uv_timer_stop(&supervisor->timer);
    if (signal != SIGKILL && (signal != 0 || exit_status != 0)) {
        log_error("%s: %s", device->name, supervisor->failure.message);
        service_stop(device->service, EXIT_FAILURE);
    }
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

static bool run_program(struct supervisor *supervisor, char *path, int socket)
{
    const struct device *device = supervisor->device;
    char ordinal[16], flag[] = "--ordinal";
    snprintf(ordinal, sizeof ordinal, "%u", device->choice.ordinal);
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [WORKER_SOCKET] = {.flags = UV_INHERIT_FD, .data.fd = socket},
        [WORKER_BOARD] = {.flags = UV_INHERIT_FD, .data.fd = device->tasks.board_descriptor},
    };
    uv_process_options_t options = {
        .exit_cb = on_exited,
        .file = path,
        .args = (char *[]){path, flag, ordinal, NULL},
        .stdio_count = sizeof descriptors / sizeof *descriptors,
        .stdio = descriptors,
    };
    int status = uv_spawn(&device->service->loop, &supervisor->process, &options);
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
    if (!find_program(supervisor->device->choice.kind, path, &supervisor->failure))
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

static void spawn(struct supervisor *supervisor)
{
    supervisor->failure.code = GEMMD_OK;
    supervisor->spawned_ns = spin_clock_ns();
    supervisor->memory_orders = 0;
    supervisor->device->completed_in_life = false;
    if (!start_worker(supervisor)) {
        replace(supervisor);
        return;
    }
    supervisor->connected = true;
    supervisor->blocked = false;
    supervisor->writer = (struct frame_writer){0};
    frame_reader_init(&supervisor->reader, sizeof(struct worker_report));
    uv_poll_init(&supervisor->device->service->loop, &supervisor->poll, supervisor->socket);
    supervisor->poll.data = supervisor;
    uv_poll_start(&supervisor->poll, UV_READABLE, on_socket);
}

void supervisor_start(struct supervisor *supervisor, struct device *device)
{
    supervisor->device = device;
    uv_timer_init(&device->service->loop, &supervisor->timer);
    supervisor->timer.data = supervisor;
    uv_timer_start(&supervisor->timer, on_timer, 0, 0);
}

// An idle worker tidies up when its socket closes. Nobody wants what a busy one is doing.
void supervisor_stop(struct supervisor *supervisor)
{
    const struct device *device = supervisor->device;
    if (!device)
        return;
    uv_timer_stop(&supervisor->timer);
    if (supervisor->pid == 0)
        return;
    if (device->state != DEVICE_READY || device->tasks.count > 0)
        condemn(supervisor, NULL);
    device_suspend(supervisor->device);
    disconnect(supervisor);
    uv_timer_start(&supervisor->timer, on_timer, STOP_PATIENCE_MS, 0);
}

void supervisor_watch(struct supervisor *supervisor, bool overdue, uint64_t now_ns)
{
    const struct device *device = supervisor->device;
    struct limits *limits = &device->service->limits;
    uint64_t patience = limits->values[LIMIT_HANG_TIMEOUT];
    if (!supervisor->connected || supervisor->failure.code != GEMMD_OK)
        return;
    // A first start may have to load a driver or compile kernels, and no job is waiting yet.
    if (device->state == DEVICE_STARTING)
        patience += limits->values[LIMIT_WORKER_TIMEOUT] + LONG_LIFE_NS;
    if (device->state != DEVICE_READY)
        overdue = now_ns > supervisor->spawned_ns + patience + LONG_LIFE_NS;
    else if (supervisor->memory_orders > 0)
        overdue |= now_ns > supervisor->memory_due_ns + patience;
    if (!overdue)
        return;
    struct error why;
    error_set(&why, GEMMD_DEVICE_ERROR, "worker %d hung for more than %g seconds", supervisor->pid,
              limit_as_given(limits, LIMIT_HANG_TIMEOUT));
    limit_count(limits, LIMIT_HANG_TIMEOUT, device->name, &why);
    condemn(supervisor, &why);
}

// Orders

static bool queue_order(struct supervisor *supervisor, const struct order_head *head,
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

void supervisor_send(struct supervisor *supervisor, const struct order_head *head, const void *body,
                     size_t size)
{
    struct error error;
    if (queue_order(supervisor, head, body, size, -1, &error))
        return;
    // The orders that follow must not run without this one.
    condemn(supervisor, &error);
    disconnect(supervisor);
}

bool supervisor_ask(struct supervisor *supervisor, const struct order_head *head,
                    const struct order_range *range, int descriptor, struct error *error)
{
    if (!queue_order(supervisor, head, range, sizeof *range, descriptor, error))
        return false;
    supervisor->memory_asked++;
    if (supervisor->memory_orders++ == 0)
        supervisor->memory_due_ns = spin_clock_ns();
    supervisor->memory_due_ns += range->size * MAPPING_NS_A_BYTE;
    supervisor_flush(supervisor); // until then, the order costs a descriptor
    return true;
}

bool supervisor_has_answered(const struct supervisor *supervisor, uint64_t count)
{
    return supervisor->memory_asked - supervisor->memory_orders >= count;
}

void supervisor_flush(struct supervisor *supervisor)
{
    if (!supervisor->connected || frame_writer_pending(&supervisor->writer) == 0)
        return;
    struct error error;
    enum frame_status status = frame_writer_flush(&supervisor->writer, supervisor->socket, &error);
    if (status == FRAME_FAILED)
        condemn(supervisor, &error);
    if (supervisor->blocked == (status == FRAME_AGAIN))
        return;
    supervisor->blocked = status == FRAME_AGAIN;
    uv_poll_start(&supervisor->poll, UV_READABLE | (supervisor->blocked ? UV_WRITABLE : 0),
                  on_socket);
}
