// The waits that read the socket, and what they find: replies, silence, or its end.
#include <poll.h>

#include "channel_inner.h"

// Silence

// A daemon at work on a long job has nothing to say either, so it is asked something that every
// release answers at once: to cancel no job. Time in which this process did not look, as when it
// was stopped together with the daemon, does not count.
bool channel_bear_silence(struct channel *channel, struct error *error)
{
    uint64_t now = thread_now_ns(), probe_ns = channel->timeout_ns / 4;
    channel->silent_ns += smaller(now - channel->looked_ns, 2 * CHANNEL_SLICE_NS);
    channel->looked_ns = now;
    if (channel_is_greeted(channel) && !channel->is_probing && channel->silent_ns >= probe_ns) {
        channel->is_probing = true;
        channel->silent_ns = probe_ns;
        channel_mention(channel, &(struct request){.op = OP_CANCEL, .target = NO_PLACE});
    }
    return channel->silent_ns < channel->timeout_ns ||
           error_set(error, GEMMD_UNAVAILABLE,
                     "the daemon has not answered for %g s: it is stopped, stuck or still starting",
                     (double)channel->timeout_ns / 1e9);
}

static void end_silence(struct channel *channel)
{
    channel->silent_ns = 0;
    channel->looked_ns = thread_now_ns();
    channel->is_probing = false;
}

// Reading

// Whether the channel goes on, with a keeper that looks for the next daemon.
static bool lose_link(struct channel *channel, bool untouched)
{
    if (!channel->keeper || channel_has_failed(channel) ||
        !channel->keeper->on_lost(channel, untouched))
        return false;
    channel->link = LINK_DOWN;
    frame_writer_destroy(&channel->writer);
    frame_reader_destroy(&channel->reader);
    return true;
}

// The next daemon may lack the client's device, or be at a limit. A later call tries again.
static bool bear_refusal(struct channel *channel, struct error *why)
{
    if (!lose_link(channel, true))
        return false;
    why->code = GEMMD_UNAVAILABLE;
    channel->keeper->give_up(channel, why);
    return true;
}

static bool deliver(struct channel *channel, const struct frame *frame, struct error *error)
{
    struct reply reply;
    struct greeting greeting;
    bool greets = !channel_is_greeted(channel) || channel->link == LINK_GREETING;
    if (!reply_decode(channel->unpacker, frame, &reply, greets ? &greeting : NULL, error))
        return false;
    // Some exchange will never be answered, and there is no telling which.
    if (reply.kind == REPLY_FAILURE && (reply.id == 0 || channel->link == LINK_GREETING)) {
        error_set(error, reply.code, "%.*s", (int)reply.message.size, reply.message.start);
        channel->was_dismissed = reply.code == GEMMD_UNAVAILABLE;
        if (channel->was_dismissed || channel->link != LINK_GREETING)
            return channel->was_dismissed && lose_link(channel, reply.untouched);
        return bear_refusal(channel, error);
    }
    if (reply.kind == REPLY_HELLO && greets)
        channel->greeting = greeting;
    if (reply.kind == REPLY_HELLO && channel->link == LINK_GREETING) {
        channel->link = LINK_UP;
        channel->resumptions++;
        return channel->keeper->on_greeted(channel, error);
    }

    unsigned place = reply.id & NO_PLACE;
    struct exchange *exchange = place == NO_PLACE ? NULL : channel->exchanges[place];
    if (!exchange || (exchange->id != reply.id && exchange != &channel->unheeded))
        return true;
    if (exchange == &channel->unheeded && reply.kind == REPLY_BUFFER) // asked for, and interrupted
        channel_mention(channel, &(struct request){.op = OP_FREE, .buffer = reply.buffer});
    if (reply.kind == REPLY_PANEL && channel->keeper)
        channel->keeper->entries[place].has_panels = true;
    if (reply.kind != REPLY_CHUNK && reply.kind != REPLY_PANEL && reply.kind != REPLY_UNKNOWN)
        channel_conclude(channel, place, &reply);
    else if (exchange->on_reply)
        exchange->on_reply(exchange, &reply);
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

static void poll_socket(const struct channel *channel, short events, uint64_t deadline_ns)
{
    uint64_t now = thread_now_ns();
    struct timespec left =
        thread_timespec(deadline_ns > now ? smaller(deadline_ns - now, CHANNEL_SLICE_NS) : 0);
    ppoll(&(struct pollfd){.fd = channel->socket.number, .events = events}, 1, &left, NULL);
}

static enum frame_status fill_spinning(struct channel *channel, uint64_t deadline_ns,
                                       struct error *error)
{
    struct spin *spin = &channel->spin;
    if (spin->budget_ns == 0 || spin->rest > 0) {
        spin->rest -= spin->rest > 0;
        return FRAME_AGAIN;
    }
    uint64_t start = thread_now_ns();
    for (uint64_t now = start; now - start < spin->budget_ns; now = thread_now_ns()) {
        if (crowd_is_there(&spin->crowd, now, now - start))
            return FRAME_AGAIN;
        enum frame_status status =
            frame_reader_fill(&channel->reader, channel->socket.number, error);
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

// A daemon that falls silent may yet write to the client's buffers, unless it never had them.
static bool take_status(struct channel *channel, enum frame_status status, struct error *error)
{
    if (status == FRAME_OK) {
        end_silence(channel);
        return deliver_all(channel, error);
    }
    if (status == FRAME_CLOSED)
        return lose_link(channel, false) ||
               error_set(error, GEMMD_UNAVAILABLE, "the daemon closed the connection");
    if (status == FRAME_FAILED)
        return false;
    if (!channel_is_busy(channel) || channel_bear_silence(channel, error))
        return true;
    if (channel->link == LINK_GREETING)
        channel->keeper->give_up(channel, error);
    return channel->link == LINK_GREETING;
}

static void dial_round(struct channel *channel, uint64_t deadline_ns)
{
    channel->reading = true;
    if (channel_is_busy(channel))
        channel->keeper->dial(channel, deadline_ns > 0);
    channel->reading = false;
    channel_announce(channel);
}

static void read_round(struct channel *channel, uint64_t deadline_ns)
{
    struct error error;
    bool writes = channel_has_unsent(channel);
    bool spins = deadline_ns > 0 && !writes && channel->silent_ns < CHANNEL_SLICE_NS / 2;
    channel->reading = true;
    channel_unlock(channel);
    enum frame_status status = spins ? fill_spinning(channel, deadline_ns, &error) : FRAME_AGAIN;
    if (status == FRAME_AGAIN && deadline_ns > 0)
        poll_socket(channel, writes ? POLLIN | POLLOUT : POLLIN, deadline_ns);
    if (status == FRAME_AGAIN)
        status = frame_reader_fill(&channel->reader, channel->socket.number, &error);
    channel_lock(channel);
    channel->reading = false;

    if (!take_status(channel, status, &error))
        channel_fail(channel, &error);
    channel_announce(channel);
}

bool channel_await_replies(struct channel *channel, struct wait *wait)
{
    uint64_t deadline_ns = wait ? wait->deadline_ns : THREAD_FOREVER;
    channel->attendance++;
    if (channel_has_failed(channel))
        return channel_wait_goes_on(channel, wait);
    if (!channel->reading && channel->link == LINK_DOWN) {
        dial_round(channel, deadline_ns);
    } else if (!channel->reading) {
        read_round(channel, deadline_ns);
    } else if (channel_has_unsent(channel)) { // which the reader may not know
        channel_unlock(channel);
        poll_socket(channel, POLLOUT, deadline_ns);
        channel_lock(channel);
    } else {
        return channel_await_change(channel, wait);
    }
    channel_flush(channel);
    return channel_wait_goes_on(channel, wait);
}

// Sending that may read

void channel_tell(struct channel *channel, struct request *request)
{
    channel_mention(channel, request);
    if (++channel->tells % TELLS_UNREAD == 0)
        channel_await_replies(channel, &(struct wait){0});
}

void channel_send(struct channel *channel, struct request *request, int descriptor,
                  struct exchange *exchange)
{
    while (!channel_has_room(channel))
        channel_await_replies(channel, NULL);
    channel_start(channel, request, descriptor, exchange ? exchange : &channel->unheeded);
}

// Whole waits

bool channel_await_room(struct channel *channel, struct error *error)
{
    if (channel_has_room(channel))
        return true;
    struct wait wait = channel_begin_wait(channel, THREAD_FOREVER);
    while (!channel_has_room(channel)) {
        if (!channel_await_replies(channel, &wait))
            return channel_report_interruption(channel, error);
    }
    return true;
}

bool channel_ask(struct channel *channel, struct request *request, int descriptor,
                 struct exchange *exchange, struct error *error)
{
    if (!channel_await_room(channel, error))
        return false;
    channel_send(channel, request, descriptor, exchange);
    struct wait wait = channel_begin_wait(channel, THREAD_FOREVER);
    while (!exchange->done && channel_await_replies(channel, &wait))
        continue;
    if (!exchange->done) {
        channel->exchanges[exchange->id & NO_PLACE] = &channel->unheeded;
        channel_cancel(channel, exchange);
    }
    if (wait.is_interrupted)
        return channel_report_interruption(channel, error);
    if (exchange->error.code != GEMMD_OK)
        *error = exchange->error;
    return exchange->error.code == GEMMD_OK;
}
