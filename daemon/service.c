// Callbacks only take note of what happened, and wake the queues that it concerns. The work is done
// in a turn, just before the loop polls again.
#include "service.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "link/spin.h"
#include "memory/restore.h"
#include "policy/descriptor.h"
#include "policy/log.h"
#include "policy/notice.h"
#include "policy/store.h"
#include "reload.h"
#include "rooms.h"

enum {
    TICK_MS = 100,
    STANDSTILL_MS = 3 * TICK_MS,
    NS_A_MS = 1000000,
    WATCH_NS = 4000,
    RELOAD_DRAIN_NS = 1000000000, // everyone waits meanwhile, and most jobs can run again
};

static enum {
    STARTING,  // its workers are
    RESTORING, // the owners of the names that it took over are being looked up
    SERVING,
    DRAINING, // it finishes its jobs, and takes no new ones
    STOPPING,
} phase;
static int exit_status;
static bool must_reload;     // once it serves
static bool hands_over;      // to the next program, once it has stopped
static unsigned handed_over; // descriptors that a check must leave room for

static struct rooms rooms;
static struct spin spin;
static uv_prepare_t turn;
static uv_idle_t spinner;
static uv_timer_t tick, deadline;
static uv_signal_t terminate, interrupt, hang_up;
static uint64_t ticked_ns, drained_by_ns, armed_deadline_ns = UINT64_MAX;

// Stopping

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

// With every handle closed, the loop ends once the last descriptors are closed too.
static void dismantle(void)
{
    rooms_dismantle(&rooms);
    uv_walk(uv_default_loop(), close_handle, NULL);
}

static void stop(int status)
{
    exit_status |= status;
    hands_over &= status == EXIT_SUCCESS;
    if (phase == STOPPING)
        return;
    phase = STOPPING;
    reload_cancel();
    if (!hands_over)
        listener_close(&rooms.listener);
    connections_dismiss(&rooms.connections);
    for (unsigned i = 0; i < rooms.devices.count; i++) {
        if (hands_over) // clients would wait while it tidied up
            supervisor_kill(&rooms.devices.list[i].supervisor, NULL);
        device_stop(&rooms.devices.list[i]);
    }
}

// A private daemon is done when its connection closes, and any other when it has drained.
static bool is_done(void)
{
    return (rooms.listener.is_connection && phase >= SERVING && rooms.connections.count == 0) ||
           (phase == DRAINING && connections_are_quiet(&rooms.connections));
}

static void drain(uint64_t most_ns)
{
    phase = DRAINING;
    rooms.connections.worked = true;
    connections_drain(&rooms.connections);
    drained_by_ns = spin_clock_ns() + smaller(most_ns, rooms.limits.values[LIMIT_DRAIN_TIMEOUT]);
}

static void on_checked(void)
{
    log_write(LOG_INFO, "reloading; unfinished requests: %ju", (uintmax_t)rooms.queues.job_count);
    notice_send("RELOADING=1\nSTATUS=reloading");
    hands_over = true;
    listener_hold(&rooms.listener);
    drain(RELOAD_DRAIN_NS);
}

static void on_hang_up(uv_signal_t *handle, int number)
{
    (void)handle, (void)number;
    must_reload = phase < SERVING;
    if (phase == SERVING)
        reload_check(rooms.manifest.descriptor, on_checked);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)handle;
    rooms.connections.worked = true;
    hands_over = false;
    reload_cancel();
    listener_close(&rooms.listener);
    if (phase != SERVING) {
        stop(rooms.only_checks ? EXIT_FAILURE : EXIT_SUCCESS);
        return;
    }
    log_write(LOG_INFO, "stopping on SIG%s; unfinished requests: %ju",
              number == SIGINT ? "INT" : "TERM", (uintmax_t)rooms.queues.job_count);
    notice_send("STOPPING=1\nSTATUS=draining");
    drain(UINT64_MAX);
}

// libuv's threads must be idle before an exec, since they close descriptors by their numbers.
static void end(void)
{
    if (!hands_over)
        dismantle();
    else if (uv_default_loop()->active_reqs.count == 0)
        reload_execute();
}

// Time

// A tick that comes far too late shows that the daemon has stood still: by a signal, a frozen
// cgroup or a paused machine. Workers and clients may have too, and it has heard nothing from them.
static void forgive_standstill(uint64_t now)
{
    uint64_t gap = now - ticked_ns;
    ticked_ns = now;
    if (gap >= (uint64_t)STANDSTILL_MS * NS_A_MS)
        rooms_restart_clocks(&rooms, now, gap);
}

// It stops when no time-out can be running, so that idleness costs nothing.
static void on_tick(uv_timer_t *timer)
{
    uint64_t now = spin_clock_ns();
    forgive_standstill(now);
    bool needed = rooms_tick(&rooms, now) || phase != SERVING;
    if (phase == DRAINING && now >= drained_by_ns) {
        log_write(LOG_WARNING, "the time to drain is over; dropping %ju requests",
                  (uintmax_t)rooms.queues.job_count);
        stop(EXIT_SUCCESS);
    }
    if (needed || rooms.queues.job_count > 0 || !TAILQ_EMPTY(&rooms.waiters.woken))
        return;
    malloc_trim(0);
    uv_timer_stop(timer);
}

static void on_deadline(uv_timer_t *timer)
{
    (void)timer;
    uint64_t now = spin_clock_ns();
    armed_deadline_ns = UINT64_MAX;
    job_expire(&rooms.queues.deadlines, now);
    if (now >= rooms.waiters.alarm_ns)
        waiters_wake(&rooms.waiters);
}

static void arm_deadline(void)
{
    uint64_t deadline_ns = smaller(job_expire(&rooms.queues.deadlines, 0), rooms.waiters.alarm_ns);
    if (deadline_ns >= armed_deadline_ns)
        return;
    uint64_t now = spin_clock_ns();
    armed_deadline_ns = deadline_ns;
    uv_timer_start(&deadline, on_deadline,
                   (deadline_ns > now ? (deadline_ns - now) / NS_A_MS : 0) + 1, 0);
}

// A turn

// An active idle handle keeps the loop from sleeping in its poll. With a lone job, whose end is the
// likeliest news, most of the spin is spent on the board, which costs no system call.
static void on_spin(uv_idle_t *idle)
{
    (void)idle;
    if (rooms.queues.job_count != 1 || rooms.connections.worked)
        return;
    const struct device *device = rooms.devices.list;
    while (device->jobs == 0)
        device++;
    for (uint64_t end = spin_clock_ns() + WATCH_NS;
         !task_any_completed(&device->tasks) && spin_clock_ns() < end;)
        continue;
}

static bool may_sleep(void)
{
    uint64_t now = spin_clock_ns();
    if (rooms.connections.worked) {
        spin_note_work(&spin, now);
        if (!uv_is_active((uv_handle_t *)&tick)) {
            uv_timer_start(&tick, on_tick, TICK_MS, TICK_MS);
            ticked_ns = now;
        }
    }
    rooms.connections.worked = false;
    if (spin_goes_on(&spin, now, rooms.queues.job_count > 0) ||
        !TAILQ_EMPTY(&rooms.waiters.woken) || !TAILQ_EMPTY(&rooms.outboxes.woken))
        return false;
    for (unsigned i = 0; i < rooms.devices.count; i++) {
        if (!task_ask_for_report(&rooms.devices.list[i].tasks))
            return false;
    }
    return true;
}

// Beside what a check holds, a daemon has what it is handed, and each device's reserve.
static bool could_take_a_client(void)
{
    int next = dup(STDERR_FILENO), more = (int)(handed_over + rooms.devices.count);
    close(next);
    return descriptor_may_keep(&rooms.limits, next < 0 ? next : next + more,
                               "beside the named matrices", &(struct error){0});
}

static void serve(void)
{
    phase = SERVING;
    if (rooms.only_checks || !listener_start(&rooms.listener)) {
        stop(rooms.only_checks && could_take_a_client() ? EXIT_SUCCESS : EXIT_FAILURE);
        return;
    }
    notice_send("READY=1");
    if (must_reload)
        on_hang_up(NULL, SIGHUP);
}

static void on_turn(uv_prepare_t *prepare)
{
    (void)prepare;
    if (phase == RESTORING && accounts_are_named(&rooms.accounts))
        serve();
    rooms_turn(&rooms);
    if (is_done())
        stop(EXIT_SUCCESS);

    arm_deadline();
    if (phase == STOPPING && TAILQ_EMPTY(&rooms.connections.list) &&
        !devices_have_workers(&rooms.devices))
        end();
    else if (may_sleep())
        uv_idle_stop(&spinner);
    else
        uv_idle_start(&spinner, on_spin);
}

// Starting

static void on_change(struct device *changed)
{
    if (changed->unusable)
        stop(EXIT_FAILURE);
    struct connection *connection;
    TAILQ_FOREACH (connection, &rooms.connections.list, link)
        waiter_wake(&connection->queue.waiter);

    char line[1024] = "STATUS=";
    bool all_ready =
        devices_describe(&rooms.devices, line + strlen(line), sizeof line - strlen(line));
    rooms.connections.worked = true;
    if (phase <= SERVING)
        notice_send(line);
    if (phase != STARTING || !all_ready)
        return;
    phase = RESTORING;
    restore_names(&rooms.accounts, rooms.heaps, &rooms.devices);
    store_discard_unclaimed();
}

static void init_handles(const struct options *options)
{
    uv_loop_t *loop = uv_default_loop();
    uv_prepare_init(loop, &turn);
    uv_idle_init(loop, &spinner);
    uv_timer_init(loop, &tick);
    uv_timer_init(loop, &deadline);
    uv_signal_init(loop, &terminate);
    uv_signal_init(loop, &interrupt);
    uv_prepare_start(&turn, on_turn);
    uv_signal_start(&terminate, on_signal, SIGTERM);
    uv_signal_start(&interrupt, on_signal, SIGINT);
    uv_signal_init(loop, &hang_up);
    if (options->socket.served < 0 && !options->checks)
        uv_signal_start(&hang_up, on_hang_up, SIGHUP);
    reload_unblock_signals();
    if (!options->checks)
        notice_start();
}

int service_run(const struct options *options)
{
    if (!uv_default_loop()) {
        log_write(LOG_ERR, "cannot make an event loop: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    init_handles(options);

    struct error error;
    handed_over = options->handed_over;
    spin_init(&spin, options->limits.values[LIMIT_SPIN_TIME]);
    if (!rooms_build(&rooms, options, on_change, &error)) {
        log_write(LOG_ERR, "%s", error.message);
        stop(EXIT_FAILURE);
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);

    uv_loop_close(uv_default_loop());
    notice_stop();
    rooms_destroy(&rooms);
    return exit_status;
}
