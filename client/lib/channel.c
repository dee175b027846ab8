#include "channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/unpack.h"
#include "thread.h"

enum {
    PLACE_BITS = 10,
    NO_PLACE = CHANNEL_MAX_CALLS, // in the id of a cancel, which must never wait for room
    REPLY_LIMIT = 1 << 30,

    // Waking costs 10 µs, and 30 in a virtual machine, which is lost in a longer job than this.
    SPIN_NS = 800000,
    SPIN_MIN_CORES = 4, // one each for the client, the daemon and the worker, and one to spare
    SPIN_MAX_REST = 1024,
};

_Static_assert(NO_PLACE == (1 << PLACE_BITS) - 1, "a place fits the low bits of an id");

bool channel_init(struct channel *channel, struct error *error)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&channel->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&channel->lock, NULL);

    channel->socket = -1;
    channel->greeting.in_flight = 1;
    for (unsigned place = CHANNEL_MAX_CALLS; place-- > 0;)
        channel->vacant[channel->vacant_count++] = (uint16_t)place;
    channel->spin.budget_ns = thread_cores() >= SPIN_MIN_CORES ? SPIN_NS : 0;
    frame_reader_init(&channel->reader, REPLY_LIMIT);
    channel->unpacker = unpack_create();
    return channel->unpacker || error_from_errno(error, "cannot make a client");
}

void channel_destroy(struct channel *channel)
{
    if (channel->socket >= 0)
        close(channel->socket);
    unpack_destroy(channel->unpacker);
    frame_reader_destroy(&channel->reader);
    frame_writer_destroy(&channel->writer);
    pthread_cond_destroy(&channel->changed);
    pthread_mutex_destroy(&channel->lock);
}

// Ending calls

static void end_call(struct call *call, const struct reply *reply)
{
    call->done = true;
    if (reply->kind == REPLY_FAILURE)
        error_set(&call->error, reply->code, "%.*s", (int)reply->message.size,
                  reply->message.start);
    if (call->on_reply)
        call->on_reply(call, reply);
}

static void fail_call(struct call *call, const struct error *why)
{
    end_call(call, &(struct reply){.kind = REPLY_FAILURE,
                                   .code = why->code,
                                   .message = {why->message, strlen(why->message)}});
}

static struct call *vacate(struct channel *channel, unsigned place)
{
    struct call *call = channel->calls[place];
    channel->calls[place] = NULL;
    channel->vacant[channel->vacant_count++] = (uint16_t)place;
    return call;
}

static bool has_failed(const struct channel *channel)
{
    return channel->failure.code != GEMMD_OK;
}

void channel_fail(struct channel *channel, const struct error *why)
{
    if (has_failed(channel))
        return;
    channel->failure = *why;
    shutdown(channel->socket, SHUT_RDWR); // which wakes a thread that polls it
    frame_writer_destroy(&channel->writer);
    for (unsigned place = 0; place < CHANNEL_MAX_CALLS; place++) {
        if (channel->calls[place])
            fail_call(vacate(channel, place), why);
    }
    channel_announce(channel);
}

// Reading

static bool deliver(struct channel *channel, const struct frame *frame, struct error *error)
{
    struct reply reply;
    struct greeting *greeting = channel->greeting.device_count == 0 ? &channel->greeting : NULL;
    if (!reply_decode(channel->unpacker, frame, &reply, greeting, error))
        return false;
    // Some call will never be answered, and there is no telling which.
    if (reply.id == 0 && reply.kind == REPLY_FAILURE)
        return error_set(error, reply.code, "%.*s", (int)reply.message.size, reply.message.start);

    unsigned place = reply.id & NO_PLACE;
    struct call *call = place == NO_PLACE ? NULL : channel->calls[place];
    if (!call || (call->id != reply.id && call != &channel->unheeded))
        return true;
    if (reply.kind != REPLY_CHUNK && reply.kind != REPLY_PANEL && reply.kind != REPLY_UNKNOWN)
        end_call(vacate(channel, place), &reply);
    else if (call->on_reply)
        call->on_reply(call, &reply);
    return true;
}

static bool deliver_all(struct channel *channel, struct error *error)
{
    struct frame frame;
    enum frame_status status;
    while ((status = frame_reader_next(&channel->reader, &frame, error)) == FRAME_OK) {
        if (!deliver(channel, &frame, error))
            return false;
    }
    return status == FRAME_AGAIN;
}

static struct timespec to_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
}

static void poll_socket(const struct channel *channel, short events, uint64_t deadline_ns)
{
    uint64_t now = thread_now_ns();
    struct timespec left = to_timespec(deadline_ns > now ? deadline_ns - now : 0);
    struct pollfd watched = {.fd = channel->socket, .events = events};
    ppoll(&watched, 1, deadline_ns == THREAD_FOREVER ? NULL : &left, NULL);
}

static enum frame_status fill_spinning(struct channel *channel, uint64_t deadline_ns,
                                       struct error *error)
{
    struct spin *spin = &channel->spin;
    if (spin->budget_ns == 0 || spin->rest > 0) {
        spin->rest -= spin->rest > 0;
        return FRAME_AGAIN;
    }
    uint64_t end = thread_now_ns() + spin->budget_ns;
    for (uint64_t now = 0; now < end; now = thread_now_ns()) {
        enum frame_status status = frame_reader_fill(&channel->reader, channel->socket, error);
        if (status != FRAME_AGAIN)
            spin->next_rest /= 2;
        if (status != FRAME_AGAIN || now >= deadline_ns)
            return status;
    }
    spin->rest = spin->next_rest;
    if (spin->next_rest < SPIN_MAX_REST)
        spin->next_rest = 2 * spin->next_rest + 1;
    return FRAME_AGAIN;
}

static enum frame_status fill(struct channel *channel, uint64_t deadline_ns, struct error *error)
{
    if (deadline_ns > 0) {
        enum frame_status status = fill_spinning(channel, deadline_ns, error);
        if (status != FRAME_AGAIN)
            return status;
        poll_socket(channel, POLLIN, deadline_ns);
    }
    return frame_reader_fill(&channel->reader, channel->socket, error);
}

void channel_await_replies(struct channel *channel, uint64_t deadline_ns)
{
    if (has_failed(channel))
        return;
    if (channel->reading) {
        channel_await_change(channel, deadline_ns);
        return;
    }
    struct error error;
    channel->reading = true;
    pthread_mutex_unlock(&channel->lock);
    enum frame_status status = fill(channel, deadline_ns, &error);
    pthread_mutex_lock(&channel->lock);
    channel->reading = false;

    if (status == FRAME_CLOSED)
        error_set(&error, GEMMD_UNAVAILABLE, "the daemon closed the connection");
    if (status != FRAME_AGAIN && (status != FRAME_OK || !deliver_all(channel, &error)))
        channel_fail(channel, &error);
    channel_announce(channel);
}

void channel_await_change(struct channel *channel, uint64_t deadline_ns)
{
    struct timespec deadline = to_timespec(deadline_ns);
    if (deadline_ns == THREAD_FOREVER)
        pthread_cond_wait(&channel->changed, &channel->lock);
    else
        pthread_cond_timedwait(&channel->changed, &channel->lock, &deadline);
}

void channel_announce(struct channel *channel)
{
    pthread_cond_broadcast(&channel->changed);
}

// Writing

void channel_flush(struct channel *channel)
{
    struct error error;
    enum frame_status status;
    while ((status = frame_writer_flush(&channel->writer, channel->socket, &error)) ==
           FRAME_AGAIN) {
        // The daemon may be waiting for us to read before it reads again.
        pthread_mutex_unlock(&channel->lock);
        poll_socket(channel, POLLIN | POLLOUT, THREAD_FOREVER);
        pthread_mutex_lock(&channel->lock);
        channel_await_replies(channel, 0);
    }
    if (status == FRAME_FAILED)
        channel_fail(channel, &error);
    // What the daemon wrote before it hung up may say why, so reading finds the end.
    while (status == FRAME_CLOSED && !has_failed(channel))
        channel_await_replies(channel, THREAD_FOREVER);
}

static bool has_room(const struct channel *channel)
{
    unsigned in_flight = CHANNEL_MAX_CALLS - channel->vacant_count;
    return in_flight == 0 || (channel->vacant_count > 0 && in_flight < channel->greeting.in_flight);
}

void channel_send(struct channel *channel, struct request *request, int descriptor,
                  struct call *call)
{
    call = call ? call : &channel->unheeded;
    call->id = 0;
    call->done = false;
    call->error.code = GEMMD_OK;
    while (!has_room(channel))
        channel_await_replies(channel, THREAD_FOREVER);
    if (has_failed(channel)) {
        fail_call(call, &channel->failure);
        return;
    }

    unsigned place = channel->vacant[--channel->vacant_count];
    channel->calls[place] = call;
    call->id = request->id = ++channel->serial << PLACE_BITS | place;
    struct error error;
    if (request_encode(&channel->writer, request, descriptor, &error))
        channel_flush(channel);
    else
        fail_call(vacate(channel, place), &error);
}

void channel_cancel(struct channel *channel, const struct call *call)
{
    if (call->done || call->id == 0)
        return;
    struct request request;
    request_init(&request, OP_CANCEL, ++channel->serial << PLACE_BITS | NO_PLACE);
    request.target = call->id;
    struct error error;
    request_encode(&channel->writer, &request, -1, &error); // a cancel is allowed to miss
}

bool channel_ask(struct channel *channel, struct request *request, int descriptor,
                 struct call *call, struct error *error)
{
    channel_send(channel, request, descriptor, call);
    while (!call->done)
        channel_await_replies(channel, THREAD_FOREVER);
    if (call->error.code != GEMMD_OK)
        *error = call->error;
    return call->error.code == GEMMD_OK;
}
