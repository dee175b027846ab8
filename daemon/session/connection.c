#include "connection.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "handler.h"
#include "link/spin.h"
#include "policy/descriptor.h"

enum {
    QUIET_NS = 500000000, // after which its buffers are given back
    // Requests over a limit are refused, which costs a little too. At this many times the limit,
    // the socket is no longer read.
    BACKLOG_FACTOR = 3,
};

static void on_poll_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    connection->polling = false;
    waiter_wake(&connection->queue.outbox.waiter);
}

static void note_buffered(struct connection *connection, uint64_t bytes)
{
    connection->queue.account->buffered_bytes += bytes - connection->buffered_bytes;
    connection->buffered_bytes = bytes;
}

static void hang_up(struct connection *connection)
{
    struct queue *queue = &connection->queue;
    if (connection->socket < 0)
        return;
    uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
    descriptor_discard(connection->socket, NULL, 0);
    connection->socket = -1;
    queue->outbox.closed = true;
    frame_reader_destroy(&connection->reader);
    frame_writer_destroy(&queue->outbox.writer);
    note_buffered(connection, 0);

    queue_close(queue);
    if (queue->home)
        queue->home->homed--;
    queue->account->connections--;
    connection->all->count--;
    connection->all->worked = true;
}

// It tells the client why, if the socket has room.
static void close_with(struct connection *connection, const struct error *why, bool untouched)
{
    struct outbox *outbox = &connection->queue.outbox;
    struct reply last = reply_failure(0, why);
    last.untouched = untouched;
    if (connection->socket < 0)
        return;
    outbox_reply(outbox, &last, -1);
    frame_writer_flush(&outbox->writer, connection->socket, &(struct error){0});
    hang_up(connection);
}

// Stopping

static void dismiss(struct connection *connection)
{
    close_with(connection, &(struct error){GEMMD_UNAVAILABLE, "the daemon has stopped"},
               connection->queue.job_count == 0);
}

// What it has sent stays unread, and is for the next daemon.
static bool is_leaving(const struct connection *connection)
{
    return connection->all->draining && connection->resumes && !connection->queue.handles.has_begun;
}

void connections_drain(struct connections *all)
{
    struct connection *connection;
    all->draining = true;
    TAILQ_FOREACH (connection, &all->list, link)
        waiter_wake(&connection->queue.outbox.waiter);
}

void connections_dismiss(struct connections *all)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &all->list, link)
        dismiss(connection);
}

bool connections_are_quiet(const struct connections *all)
{
    const struct connection *connection;
    if (all->queues->job_count > 0)
        return false;
    TAILQ_FOREACH (connection, &all->list, link) {
        if (connection->queue.handles.has_begun ||
            frame_writer_pending(&connection->queue.outbox.writer) > 0)
            return false;
    }
    return true;
}

// Reading

// Each connection's buffers are bounded, but a user can have many connections. The one that grows
// past the limit is closed.
static void account_for_buffers(struct connection *connection)
{
    struct account *account = connection->queue.account;
    uint64_t before = connection->buffered_bytes;
    struct error error;
    note_buffered(connection, frame_reader_pending(&connection->reader) +
                                  frame_writer_pending(&connection->queue.outbox.writer));
    if (connection->buffered_bytes > before &&
        !limit_allows(connection->all->limits, LIMIT_USER_BUFFERED, account->buffered_bytes,
                      "bytes buffered for this user", account->name, &error))
        close_with(connection, &error, false);
}

static bool may_read(const struct connection *connection)
{
    const uint64_t *limits = connection->all->limits->values;
    return connection->queue.account->named && !connection->queue.outbox.closed &&
           !connection->queue.outbox.paused && !is_leaving(connection) &&
           connection->queue.job_count < BACKLOG_FACTOR * limits[LIMIT_IN_FLIGHT] &&
           frame_writer_pending(&connection->queue.outbox.writer) <
               BACKLOG_FACTOR * limits[LIMIT_UNREAD];
}

static void refuse_stream(struct connection *connection, const struct error *error)
{
    if (error->code == GEMMD_LIMIT_EXCEEDED)
        limit_count(connection->all->limits, LIMIT_FRAME, connection->queue.account->name, error);
    close_with(connection, error, false);
}

static void handle_frames(struct connection *connection)
{
    enum frame_status status = FRAME_AGAIN;
    struct frame frame;
    struct error error;
    while (may_read(connection) &&
           (status = frame_reader_next(&connection->reader, &frame, &error)) == FRAME_OK)
        handler_take(connection, &frame);
    if (status == FRAME_FAILED)
        refuse_stream(connection, &error);
    account_for_buffers(connection);
    if (!may_read(connection))
        waiter_wake(&connection->queue.outbox.waiter);
}

// One read for each turn of the loop, so that a client with much to say holds up nobody.
static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    connection->all->worked = true;
    if (status < 0 || (events & UV_DISCONNECT)) {
        hang_up(connection);
        return;
    }
    if (events & UV_WRITABLE) {
        struct outbox *outbox = &connection->queue.outbox;
        outbox->paused &= frame_writer_pending(&outbox->writer) >= outbox->limit;
        waiter_wake(&outbox->waiter);
    }
    if (!(events & UV_READABLE))
        return;
    struct error error;
    enum frame_status filled = frame_reader_fill(&connection->reader, connection->socket, &error);
    connection->read_ns = spin_clock_ns();
    if (filled == FRAME_FAILED)
        refuse_stream(connection, &error);
    else if (filled == FRAME_CLOSED)
        hang_up(connection);
    else
        handle_frames(connection);
}

// Writing

static void flush(struct connection *connection)
{
    struct outbox *outbox = &connection->queue.outbox;
    struct error error;
    size_t pending = frame_writer_pending(&outbox->writer);
    enum frame_status status = frame_writer_flush(&outbox->writer, connection->socket, &error);
    if (status > FRAME_AGAIN || outbox->closed) {
        hang_up(connection);
        return;
    }
    if (status == FRAME_OK && is_leaving(connection) && connection->queue.job_count == 0) {
        dismiss(connection);
        return;
    }
    if (frame_writer_pending(&outbox->writer) < pending || !(connection->events & UV_WRITABLE))
        connection->written_ns = spin_clock_ns();
    if (outbox->throttled && outbox_has_room(outbox))
        waiter_wake(&connection->queue.waiter);
    if (!connection->queue.account->named)
        waiter_wait(&outbox->waiter);

    int events = UV_DISCONNECT | (may_read(connection) ? UV_READABLE : 0) |
                 (status == FRAME_AGAIN || outbox->paused ? UV_WRITABLE : 0);
    bool resumes = events & ~connection->events & UV_READABLE;
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_socket);
    connection->events = events;
    if (resumes) {
        connection->read_ns = spin_clock_ns();
        handle_frames(connection);
    }
    account_for_buffers(connection);
}

static void reap(struct connection *connection)
{
    if (connection->polling || connection->queue.job_count > 0)
        return;
    waiter_leave(&connection->queue.waiter);
    TAILQ_REMOVE(&connection->all->list, connection, link);
    free(connection);
}

void connections_flush(struct connections *all)
{
    for (struct waiter *waiter; (waiter = waiters_take(all->outboxes));) {
        struct connection *connection =
            CONTAINER_OF(waiter, struct connection, queue.outbox.waiter);
        if (connection->socket >= 0)
            flush(connection);
        else
            reap(connection);
    }
}

// Opening

static struct connection *create(struct connections *all, int socket, struct error *error)
{
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
        error_from_errno(error, "cannot tell who is connecting");
        return NULL;
    }
    struct account *account = account_get(all->accounts, peer.uid);
    struct limits *limits = all->limits;
    if (account && (!descriptor_may_keep(limits, socket, account->name, error) ||
                    !limit_allows(limits, LIMIT_CONNECTIONS, all->count + 1, "connections",
                                  account->name, error) ||
                    !limit_allows(limits, LIMIT_USER_CONNECTIONS, account->connections + 1,
                                  "connections of this user", account->name, error)))
        return NULL;
    struct connection *connection = account ? calloc(1, sizeof *connection) : NULL;
    if (!connection || uv_poll_init(uv_default_loop(), &connection->poll, socket) != 0) {
        error_from_errno(error, "cannot take another connection");
        free(connection);
        return NULL;
    }
    connection->queue.account = connection->queue.handles.user = account;
    connection->pid = peer.pid;
    return connection;
}

static void on_unclaimed(int descriptor)
{
    descriptor_discard(descriptor, NULL, 0);
}

bool connection_open(struct connections *all, int socket)
{
    struct error error, ignored;
    struct connection *connection = create(all, socket, &error);
    if (!connection) {
        struct frame_writer writer = {0};
        struct reply refusal = reply_failure(0, &error);
        reply_encode(&writer, &refusal, -1, &ignored);
        frame_writer_flush(&writer, socket, &ignored);
        frame_writer_destroy(&writer);
        descriptor_discard(socket, NULL, 0);
        return false;
    }
    connection->all = all;
    connection->serial = ++all->last_serial;
    connection->socket = socket;
    connection->poll.data = connection;
    connection->polling = true;
    frame_reader_init(&connection->reader, all->limits->values[LIMIT_FRAME]);
    connection->reader.discard = on_unclaimed;
    struct queue *queue = &connection->queue;
    queue->all = all->queues;
    queue->waiter.all = all->queues->devices->waiters;
    queue->outbox.waiter.all = all->outboxes;
    queue->outbox.limit = all->limits->values[LIMIT_UNREAD];
    TAILQ_INIT(&queue->jobs);
    TAILQ_INSERT_HEAD(&all->list, connection, link);
    all->count++;
    connection->queue.account->connections++;
    waiter_wake(&connection->queue.outbox.waiter);
    return true;
}

static void time_out(struct connection *connection, enum limit limit, const char *what)
{
    struct limits *limits = connection->all->limits;
    struct error error;
    error_set(&error, GEMMD_LIMIT_EXCEEDED, "process %d %s for %g seconds, and is disconnected",
              connection->pid, what, limit_as_given(limits, LIMIT_CLIENT_TIMEOUT));
    limit_count(limits, limit, connection->queue.account->name, &error);
    close_with(connection, &error, false);
}

static bool tick(struct connection *connection, uint64_t now_ns)
{
    if (connection->socket < 0)
        return false;
    uint64_t timeout = connection->all->limits->values[LIMIT_CLIENT_TIMEOUT];
    bool writing = connection->events & UV_WRITABLE;
    bool reading =
        (connection->events & UV_READABLE) && frame_reader_pending(&connection->reader) > 0;
    if (writing && now_ns > connection->written_ns + timeout)
        time_out(connection, LIMIT_UNREAD, "read no replies");
    else if (reading && now_ns > connection->read_ns + timeout)
        time_out(connection, LIMIT_CLIENT_TIMEOUT, "left a frame unfinished");
    if (writing || reading || now_ns < connection->read_ns + QUIET_NS ||
        now_ns < connection->written_ns + QUIET_NS)
        return true;
    frame_reader_trim(&connection->reader);
    frame_writer_trim(&connection->queue.outbox.writer);
    return false;
}

bool connections_tick(struct connections *all, uint64_t now_ns)
{
    bool needed = false;
    struct connection *connection;
    TAILQ_FOREACH (connection, &all->list, link)
        needed |= tick(connection, now_ns);
    return needed;
}

void connections_restart_clocks(struct connections *all, uint64_t now_ns)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &all->list, link)
        connection->read_ns = connection->written_ns = now_ns;
}
