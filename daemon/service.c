#include "service.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "account.h"
#include "connection.h"
#include "device.h"
#include "job.h"
#include "log.h"
#include "names.h"
#include "protocol/unpack.h"
#include "queue.h"

enum {
    TICK_MS = 100,
    NS_A_MS = 1000000,
    WATCH_NS = 4000,
    STAGING_SLAB_SIZE = 16 << 20,
    STAGING_SLAB_MULTIPLE = 1 << 20,
};

// Stopping

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static bool has_workers(const struct service *service)
{
    for (unsigned i = 0; i < service->device_count; i++) {
        if (service->devices[i].supervisor.pid != 0)
            return true;
    }
    return false;
}

// With every handle closed, the loop ends once the last descriptors are closed too.
static void dismantle(struct service *service)
{
    names_destroy(service);
    if (service->staging_anchor)
        arena_free(service->staging_anchor);
    arena_destroy(&service->staging);
    for (unsigned i = 0; i < service->device_count; i++)
        device_destroy(&service->devices[i]);
    uv_walk(&service->loop, close_handle, NULL);
}

void service_stop(struct service *service, int exit_status)
{
    service->exit_status |= exit_status;
    if (service->phase == SERVICE_STOPPING)
        return;
    service->phase = SERVICE_STOPPING;
    listener_close(&service->listener);
    struct connection *connection;
    TAILQ_FOREACH (connection, &service->connections, link)
        connection_abort(connection, &(struct error){GEMMD_UNAVAILABLE, "the daemon has stopped"});
    for (unsigned i = 0; i < service->device_count; i++)
        supervisor_stop(&service->devices[i].supervisor);
}

static bool has_drained(const struct service *service)
{
    const struct connection *connection;
    if (service->job_count > 0)
        return false;
    TAILQ_FOREACH (connection, &service->connections, link) {
        if (frame_writer_pending(&connection->writer) > 0)
            return false;
    }
    return true;
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct service *service = handle->data;
    service->worked = true;
    if (service->phase != SERVICE_SERVING) {
        service_stop(service, EXIT_SUCCESS);
        return;
    }
    log_info("stopping on SIG%s; unfinished requests: %ju", number == SIGINT ? "INT" : "TERM",
             (uintmax_t)service->job_count);
    sd_notify(0, "STOPPING=1\nSTATUS=draining");
    service->phase = SERVICE_DRAINING;
    service->drained_by_ns = spin_clock_ns() + service->limits.values[LIMIT_DRAIN_TIMEOUT];
    listener_close(&service->listener);
}

// Time

// Whether there are empty slabs left to give back later.
static bool tidy_memory(struct service *service, uint64_t now)
{
    bool ages = now - service->aged_ns >= service->limits.values[LIMIT_SLAB_TIMEOUT];
    if (ages)
        service->aged_ns = now;
    bool untidy = arena_tidy(&service->staging, ages);
    for (unsigned i = 0; i < service->device_count; i++)
        untidy |= arena_tidy(&service->devices[i].general, ages);
    return untidy;
}

// Looks after every time-out, and stops when none can be running, so that idleness costs nothing.
static void on_tick(uv_timer_t *timer)
{
    struct service *service = timer->data;
    uint64_t now = spin_clock_ns();
    bool needed = tidy_memory(service, now) || service->phase != SERVICE_SERVING;
    for (unsigned i = 0; i < service->device_count; i++)
        needed |= device_tick(&service->devices[i], now);
    struct connection *connection;
    TAILQ_FOREACH (connection, &service->connections, link)
        needed |= connection_tick(connection, now);
    needed |= listener_resume(&service->listener);
    if (service->phase == SERVICE_DRAINING && now >= service->drained_by_ns) {
        log_warning("the time to drain is over; dropping %ju requests",
                    (uintmax_t)service->job_count);
        service_stop(service, EXIT_SUCCESS);
    }
    if (!needed && service->job_count == 0 && TAILQ_EMPTY(&service->woken))
        uv_timer_stop(timer);
}

static void on_deadline(uv_timer_t *timer)
{
    struct service *service = timer->data;
    struct connection *connection;
    service->next_deadline_ns = UINT64_MAX;
    TAILQ_FOREACH (connection, &service->connections, link)
        queue_expire(connection);
}

void service_note_deadline(struct service *service, uint64_t deadline_ns)
{
    if (deadline_ns >= service->next_deadline_ns)
        return;
    uint64_t now = spin_clock_ns();
    service->next_deadline_ns = deadline_ns;
    uv_timer_start(&service->deadline, on_deadline,
                   (deadline_ns > now ? (deadline_ns - now) / NS_A_MS : 0) + 1, 0);
}

static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    sd_notify(0, "WATCHDOG=1");
}

// A turn

// An active idle handle keeps the loop from sleeping in its poll. With a lone job, whose end is the
// likeliest news, most of the spin is spent on the board, which costs no system call.
static void on_spin(uv_idle_t *idle)
{
    const struct service *service = idle->data;
    if (service->job_count != 1 || service->worked)
        return;
    const struct device *device = service->devices;
    while (device->jobs == 0)
        device++;
    for (uint64_t end = spin_clock_ns() + WATCH_NS;
         !task_any_completed(device) && spin_clock_ns() < end;)
        continue;
}

static bool may_sleep(struct service *service)
{
    uint64_t now = spin_clock_ns();
    if (service->worked) {
        spin_note_work(&service->spin, now);
        if (!uv_is_active((uv_handle_t *)&service->tick))
            uv_timer_start(&service->tick, on_tick, TICK_MS, TICK_MS);
    }
    service->worked = false;
    if (spin_goes_on(&service->spin, now))
        return false;
    for (unsigned i = 0; i < service->device_count; i++) {
        if (!task_ask_for_report(&service->devices[i]))
            return false;
    }
    return true;
}

// Completed tasks and new requests become new tasks, and then everything is sent in batches: to the
// workers first, since a device should never wait for a client's socket.
static void on_turn(uv_prepare_t *prepare)
{
    struct service *service = prepare->data;
    for (unsigned i = 0; i < service->device_count; i++)
        service->worked |= task_collect(&service->devices[i]);
    do {
        queue_run(service);
        for (unsigned i = 0; i < service->device_count; i++)
            task_flush(&service->devices[i]);
        connection_flush_all(service);
        if (service->phase == SERVICE_DRAINING && has_drained(service))
            service_stop(service, EXIT_SUCCESS);
    } while (!TAILQ_EMPTY(&service->woken));

    if (service->phase == SERVICE_STOPPING && TAILQ_EMPTY(&service->connections) &&
        !has_workers(service))
        dismantle(service);
    else if (may_sleep(service))
        uv_idle_stop(&service->spinner);
    else
        uv_idle_start(&service->spinner, on_spin);
}

// Starting

void service_note_devices(struct service *service)
{
    char line[1024] = "";
    size_t length = 0;
    bool all_ready = true;
    for (unsigned i = 0; i < service->device_count && length < sizeof line; i++) {
        const struct device *device = &service->devices[i];
        all_ready &= device->state == DEVICE_READY;
        length += (size_t)snprintf(line + length, sizeof line - length, "%s%s %s", i ? ", " : "",
                                   device->name, device_state_name(device));
    }
    service->worked = true;
    if (service->phase <= SERVICE_SERVING)
        sd_notifyf(0, "STATUS=%s", line);
    if (service->phase == SERVICE_STARTING && all_ready) {
        service->phase = SERVICE_SERVING;
        listener_start(&service->listener);
        sd_notify(0, "READY=1");
    }
}

static void init_handles(struct service *service)
{
    uv_loop_t *loop = &service->loop;
    uv_prepare_init(loop, &service->turn);
    uv_idle_init(loop, &service->spinner);
    uv_timer_init(loop, &service->tick);
    uv_timer_init(loop, &service->deadline);
    uv_timer_init(loop, &service->watchdog);
    uv_signal_init(loop, &service->terminate);
    uv_signal_init(loop, &service->interrupt);
    service->turn.data = service->tick.data = service->deadline.data = service;
    service->spinner.data = service->terminate.data = service->interrupt.data = service;
    uv_prepare_start(&service->turn, on_turn);
    uv_signal_start(&service->terminate, on_signal, SIGTERM);
    uv_signal_start(&service->interrupt, on_signal, SIGINT);

    uint64_t watchdog_us;
    if (sd_watchdog_enabled(1, &watchdog_us) > 0)
        uv_timer_start(&service->watchdog, on_watchdog, 0, watchdog_us / 3000 + 1);
}

static bool set_descriptor_limit(uint64_t wanted, struct error *error)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = wanted;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ||
           error_from_errno(error, "--max-descriptors: cannot have %ju, with a hard limit of %ju",
                            (uintmax_t)wanted, (uintmax_t)limit.rlim_max);
}

static bool start(struct service *service, const struct options *options, struct error *error)
{
    if (!set_descriptor_limit(service->limits.values[LIMIT_DESCRIPTORS], error) ||
        !listener_open(&service->listener, service, options, error))
        return false;
    service->unpacker = unpack_create();
    service->devices = calloc(options->device_count, sizeof *service->devices);
    if (!service->unpacker || !service->devices)
        return error_from_errno(error, "cannot start");
    unpack_limit_depth(service->unpacker, (int)service->limits.values[LIMIT_NESTING]);
    service->staging_anchor = arena_allocate(&service->staging, 1, error);
    if (!service->staging_anchor)
        return false;
    while (service->device_count < options->device_count) {
        unsigned index = service->device_count++;
        if (!device_start(&service->devices[index], service, index, options, error))
            return false;
    }
    return true;
}

int service_run(const struct options *options)
{
    struct service service = {
        .limits = options->limits,
        .worked = true,
        .started_ns = spin_clock_ns(),
        .next_deadline_ns = UINT64_MAX,
    };
    TAILQ_INIT(&service.connections);
    TAILQ_INIT(&service.woken);
    TAILQ_INIT(&service.waiting);
    TAILQ_INIT(&service.unsent);
    TAILQ_INIT(&service.spare_jobs);
    spin_init(&service.spin);
    arena_init(&service.staging, &service, NULL, UINT64_MAX, STAGING_SLAB_SIZE,
               STAGING_SLAB_MULTIPLE);
    int status = uv_loop_init(&service.loop);
    if (status != 0) {
        log_error("cannot make an event loop: %s", uv_strerror(status));
        return EXIT_FAILURE;
    }
    init_handles(&service);

    struct error error;
    if (!start(&service, options, &error)) {
        log_error("%s", error.message);
        service_stop(&service, EXIT_FAILURE);
    }
    uv_run(&service.loop, UV_RUN_DEFAULT);

    uv_loop_close(&service.loop);
    account_destroy_all(&service);
    job_free_spares(&service);
    memory_destroy_table(&service.memories);
    if (service.unpacker)
        unpack_destroy(service.unpacker);
    free(service.devices);
    return service.exit_status;
}
