#include "connection.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "account.h"
#include "descriptor.h"
#include "device.h"
#include "handler.h"
#include "queue.h"
#include "service.h"

enum {
    QUIET_NS = 500000000, // after which its buffers are given back
    // Requests over a limit are refused, which costs a little too. At this many times the limit,
    // the socket is no longer read.
    BACKLOG_FACTOR = 3,
    UNSENT_DESCRIPTORS = 2,
};

// Waking

static void move_to(struct connection *connection, enum connection_list_name name)
{
    struct service *service = connection->service;
    struct connection_list *lists[] = {NULL, &service->woken, &service->waiting};
    if (connection->on_list == name)
        return;
    if (connection->on_list != ON_NO_LIST)
        TAILQ_REMOVE(lists[connection->on_list], connection, wake_link);
    if (name != ON_NO_LIST)
        TAILQ_INSERT_TAIL(lists[name], connection, wake_link);
    connection->on_list = name;
}

void connection_wake(struct connection *connection)
{
    move_to(connection, ON_WOKEN);
}

void connection_wait(struct connection *connection)
{
    if (connection->on_list == ON_NO_LIST)
        move_to(connection, ON_WAITING);
}

void connection_wake_waiting(struct service *service)
{
    while (!TAILQ_EMPTY(&service->waiting))
        connection_wake(TAILQ_FIRST(&service->waiting));
}

void connection_wake_all(struct service *service)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &service->connections, link)
        connection_wake(connection);
}

struct connection *connection_take_woken(struct service *service)
{
    struct connection *connection = TAILQ_FIRST(&service->woken);
    if (connection)
        move_to(connection, ON_NO_LIST);
    return connection;
}

// Reading

// Each connection's buffers are bounded, but a user can have many connections. The one that grows
// past the limit is closed.
static void account_for_buffers(struct connection *connection)
{
    struct account *account = connection->account;
    uint64_t before = connection->buffered_bytes;
    struct error error;
    connection->buffered_bytes =
        frame_reader_pending(&connection->reader) + frame_writer_pending(&connection->writer);
    account->buffered_bytes += connection->buffered_bytes - before;
    if (connection->buffered_bytes > before &&
        !limit_allows(&connection->service->limits, LIMIT_USER_BUFFERED, account->buffered_bytes,
                      "bytes buffered for this user", account->name, &error))
        connection_abort(connection, &error);
}

static bool may_read(const struct connection *connection)
{
    const uint64_t *limits = connection->service->limits.values;
    return connection->socket >= 0 && connection->account->named && !connection->broken &&
           connection->job_count < BACKLOG_FACTOR * limits[LIMIT_IN_FLIGHT] &&
           frame_writer_pending(&connection->writer) < BACKLOG_FACTOR * limits[LIMIT_UNREAD];
}

static void refuse_stream(struct connection *connection, const struct error *error)
{
    if (error->code == GEMMD_LIMIT_EXCEEDED)
        limit_count(&connection->service->limits, LIMIT_FRAME, connection->account->name, error);
    connection_abort(connection, error);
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
        connection_flush_soon(connection);
}

// One read for each turn of the loop, so that a client with much to say holds up nobody.
static void on_socket(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    connection->service->worked = true;
    if (status < 0 || (events & UV_DISCONNECT)) {
        connection_close(connection);
        return;
    }
    if (events & UV_WRITABLE)
        connection_flush_soon(connection);
    if (!(events & UV_READABLE))
        return;
    struct error error;
    enum frame_status filled = frame_reader_fill(&connection->reader, connection->socket, &error);
    connection->read_ns = spin_clock_ns();
    if (filled == FRAME_FAILED)
        refuse_stream(connection, &error);
    else if (filled == FRAME_CLOSED)
        connection_close(connection);
    else
        handle_frames(connection);
}

// Writing

void connection_flush_soon(struct connection *connection)
{
    if (connection->unsent || connection->socket < 0)
        return;
    connection->unsent = true;
    TAILQ_INSERT_TAIL(&connection->service->unsent, connection, unsent_link);
}

static void note_queued(struct connection *connection, bool queued)
{
    connection->broken |= !queued;
    connection_flush_soon(connection);
}

void connection_reply(struct connection *connection, const struct reply *reply, int descriptor)
{
    struct error error;
    if (connection->socket >= 0 && !connection->broken)
        note_queued(connection, reply_encode(&connection->writer, reply, descriptor, &error));
}

void connection_refuse(struct connection *connection, uint64_t id, const struct error *error)
{
    struct error ignored;
    if (connection->socket >= 0 && !connection->broken)
        note_queued(connection, reply_encode_failure(&connection->writer, id, error, &ignored));
}

void connection_end_report(struct connection *connection, struct report *report)
{
    struct error error;
    note_queued(connection, reply_end_report(report, &error));
}

static bool is_below_unread_limit(const struct connection *connection)
{
    return connection->writer.attachment_count < UNSENT_DESCRIPTORS &&
           frame_writer_pending(&connection->writer) + connection->promised_bytes <
               connection->service->limits.values[LIMIT_UNREAD];
}

bool connection_has_room(struct connection *connection)
{
    connection->throttled = !is_below_unread_limit(connection);
    return !connection->throttled;
}

static void flush(struct connection *connection)
{
    struct error error;
    size_t pending = frame_writer_pending(&connection->writer);
    enum frame_status status = frame_writer_flush(&connection->writer, connection->socket, &error);
    if (status > FRAME_AGAIN || connection->broken) {
        connection_close(connection);
        return;
    }
    if (frame_writer_pending(&connection->writer) < pending || !(connection->events & UV_WRITABLE))
        connection->written_ns = spin_clock_ns();
    if (connection->throttled && is_below_unread_limit(connection))
        connection_wake(connection);

    int events = UV_DISCONNECT | (may_read(connection) ? UV_READABLE : 0) |
                 (status == FRAME_AGAIN ? UV_WRITABLE : 0);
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

static void leave_unsent(struct connection *connection)
{
    if (connection->unsent)
        TAILQ_REMOVE(&connection->service->unsent, connection, unsent_link);
    connection->unsent = false;
}

void connection_flush_all(struct service *service)
{
    for (struct connection *connection; (connection = TAILQ_FIRST(&service->unsent));) {
        leave_unsent(connection);
        flush(connection);
    }
}

// Opening and closing

static struct connection *create(struct service *service, int socket, struct error *error)
{
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0) {
        error_from_errno(error, "cannot tell who is connecting");
        return NULL;
    }
    struct account *account = account_get(service, peer.uid);
    struct limits *limits = &service->limits;
    if (account && (!descriptor_may_keep(service, socket, account->name, error) ||
                    !limit_allows(limits, LIMIT_CONNECTIONS, service->connection_count + 1,
                                  "connections", account->name, error) ||
                    !limit_allows(limits, LIMIT_USER_CONNECTIONS, account->connections + 1,
                                  "connections of this user", account->name, error)))
        return NULL;
    struct connection *connection = account ? calloc(1, sizeof *connection) : NULL;
    if (!connection || uv_poll_init(&service->loop, &connection->poll, socket) != 0) {
        error_from_errno(error, "cannot take another connection");
        free(connection);
        return NULL;
    }
    connection->account = account;
    connection->pid = peer.pid;
    return connection;
}

static void on_unclaimed(void *service, int descriptor)
{
    descriptor_discard(service, descriptor, NULL, 0);
}

bool connection_open(struct service *service, int socket)
{
    struct error error, ignored;
    struct connection *connection = create(service, socket, &error);
    if (!connection) {
        struct frame_writer writer = {0};
        reply_encode_failure(&writer, 0, &error, &ignored);
        frame_writer_flush(&writer, socket, &ignored);
        frame_writer_destroy(&writer);
        descriptor_discard(service, socket, NULL, 0);
        return false;
    }
    connection->service = service;
    connection->socket = socket;
    connection->poll.data = connection;
    connection->polling = true;
    frame_reader_init(&connection->reader, service->limits.values[LIMIT_FRAME]);
    connection->reader.discard = on_unclaimed;
    connection->reader.owner = service;
    TAILQ_INIT(&connection->jobs);
    TAILQ_INSERT_HEAD(&service->connections, connection, link);
    service->connection_count++;
    connection->account->connections++;
    connection_flush_soon(connection);
    return true;
}

static void on_poll_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    connection->polling = false;
    connection_wake(connection);
}

void connection_close(struct connection *connection)
{
    struct service *service = connection->service;
    if (connection->socket < 0)
        return;
    uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
    descriptor_discard(service, connection->socket, NULL, 0);
    connection->socket = -1;
    leave_unsent(connection);
    frame_reader_destroy(&connection->reader);
    frame_writer_destroy(&connection->writer);
    connection->writer = (struct frame_writer){0};
    account_for_buffers(connection);

    queue_drop(connection);
    handles_destroy(&connection->handles);
    if (connection->home)
        connection->home->homed--;
    connection->account->connections--;
    service->connection_count--;
    service->worked = true;
    if (service->listener.is_connection)
        service_stop(service, EXIT_SUCCESS);
}

void connection_abort(struct connection *connection, const struct error *why)
{
    struct error ignored;
    if (connection->socket < 0)
        return;
    connection_refuse(connection, 0, why);
    frame_writer_flush(&connection->writer, connection->socket, &ignored);
    connection_close(connection);
}

void connection_reap(struct connection *connection)
{
    if (connection->polling || connection->job_count > 0)
        return;
    move_to(connection, ON_NO_LIST);
    TAILQ_REMOVE(&connection->service->connections, connection, link);
    free(connection);
}

static void time_out(struct connection *connection, enum limit limit, const char *what)
{
    struct limits *limits = &connection->service->limits;
    struct error error;
    error_set(&error, GEMMD_LIMIT_EXCEEDED, "process %d %s for %g seconds, and is disconnected",
              connection->pid, what, limit_as_given(limits, LIMIT_CLIENT_TIMEOUT));
    limit_count(limits, limit, connection->account->name, &error);
    connection_abort(connection, &error);
}

bool connection_tick(struct connection *connection, uint64_t now_ns)
{
    if (connection->socket < 0)
        return false;
    uint64_t timeout = connection->service->limits.values[LIMIT_CLIENT_TIMEOUT];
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
    frame_writer_trim(&connection->writer);
    return false;
}
