#include "channel_inner.h"

#include <sys/socket.h>

#include "protocol/unpack.h"

bool channel_init(struct channel *channel, struct error *error)
{
    pthread_cond_init(&channel->changed, NULL);
    pthread_mutex_init(&channel->lock, NULL);

    channel->socket.number = -1;
    channel->forks = descriptor_forks();
    channel->greeting.in_flight = 1;
    for (unsigned place = CHANNEL_PLACES; place-- > 0;)
        channel->vacant[channel->vacant_count++] = (uint16_t)place;
    channel->spin.budget_ns = thread_cores() >= SPIN_MIN_CORES ? SPIN_NS : 0;
    crowd_init(&channel->spin.crowd);
    frame_reader_init(&channel->reader, REPLY_LIMIT);
    channel->unpacker = unpack_create();
    return channel->unpacker || error_from_errno(error, "cannot make a client");
}

void channel_destroy(struct channel *channel)
{
    descriptor_close(&channel->socket);
    unpack_destroy(channel->unpacker);
    frame_reader_destroy(&channel->reader);
    frame_writer_destroy(&channel->writer);
    pthread_cond_destroy(&channel->changed);
    pthread_mutex_destroy(&channel->lock);
}

// Ending exchanges

static void end_exchange(struct exchange *exchange, const struct reply *reply)
{
    exchange->done = true;
    if (reply->kind == REPLY_FAILURE)
        error_set(&exchange->error, reply->code, "%.*s", (int)reply->message.size,
                  reply->message.start);
    if (exchange->on_reply)
        exchange->on_reply(exchange, reply);
}

static void fail_exchange(struct exchange *exchange, const struct error *why)
{
    struct reply reply = reply_failure(exchange->id, why);
    end_exchange(exchange, &reply);
}

static struct exchange *vacate(struct channel *channel, unsigned place)
{
    struct exchange *exchange = channel->exchanges[place];
    channel->exchanges[place] = NULL;
    channel->vacant[channel->vacant_count++] = (uint16_t)place;
    return exchange;
}

static struct journal_entry *entry_at(const struct channel *channel, unsigned place)
{
    return channel->keeper ? &channel->keeper->entries[place] : NULL;
}

void channel_conclude(struct channel *channel, unsigned place, const struct reply *reply)
{
    struct journal_entry *entry = entry_at(channel, place);
    if (entry && entry->id != 0) {
        channel->keeper->on_answer(channel, entry, reply->kind == REPLY_FAILURE);
        journal_forget(entry);
    }
    end_exchange(vacate(channel, place), reply);
}

void channel_refuse(struct channel *channel, unsigned place, const struct error *why)
{
    if (!channel->exchanges[place])
        return;
    struct reply reply = reply_failure(channel->exchanges[place]->id, why);
    channel_conclude(channel, place, &reply);
}

// Whatever ended a connection, such as a limit, the mend is to connect again.
void channel_fail(struct channel *channel, const struct error *why)
{
    if (channel_has_failed(channel))
        return;
    channel->failure = *why;
    if (channel_is_greeted(channel))
        channel->failure.code = GEMMD_UNAVAILABLE;
    if (descriptor_is_ours(&channel->socket))
        shutdown(channel->socket.number, SHUT_RDWR); // which wakes a thread that polls it
    frame_writer_destroy(&channel->writer);
    for (unsigned place = 0; place < CHANNEL_PLACES; place++)
        channel_refuse(channel, place, &channel->failure);
    channel_announce(channel);
}

// Writing

static unsigned count_in_flight(const struct channel *channel)
{
    return CHANNEL_PLACES - channel->vacant_count;
}

bool channel_has_unsent(const struct channel *channel)
{
    return frame_writer_pending(&channel->writer) > 0;
}

bool channel_is_busy(const struct channel *channel)
{
    return count_in_flight(channel) > 0 || channel_has_unsent(channel);
}

bool channel_has_room(const struct channel *channel)
{
    unsigned in_flight = count_in_flight(channel);
    return in_flight == 0 || (channel->vacant_count > 0 && in_flight < channel->greeting.in_flight);
}

// What the daemon wrote before it hung up may say why, so it is left to reading to find the end.
// False if the last frame will never arrive.
bool channel_flush(struct channel *channel)
{
    struct error error;
    enum frame_status status = frame_writer_flush(&channel->writer, channel->socket.number, &error);
    if (status == FRAME_CLOSED)
        frame_writer_destroy(&channel->writer);
    if (status == FRAME_FAILED)
        channel_fail(channel, &error);
    return status <= FRAME_AGAIN;
}

void channel_post(struct channel *channel, struct request *request, int descriptor)
{
    struct error ignored;
    request->id = ++channel->serial << PLACE_BITS | NO_PLACE;
    if (!channel_has_failed(channel) &&
        request_encode(&channel->writer, request, descriptor, &ignored))
        channel_flush(channel);
}

void channel_repeat(struct channel *channel, unsigned place)
{
    struct journal_entry *entry = entry_at(channel, place);
    struct error error;
    frame_writer_begin(&channel->writer);
    frame_writer_append(&channel->writer, entry->body, entry->size);
    if (frame_writer_end(&channel->writer, entry->descriptor, &error))
        entry->is_sent = channel_flush(channel);
    else
        channel_refuse(channel, place, &error);
}

void channel_mention(struct channel *channel, struct request *request)
{
    if (channel->link == LINK_UP)
        channel_post(channel, request, -1);
}

// While the link is down the frame is only kept.
static bool write_request(struct channel *channel, const struct request *request, int descriptor,
                          struct journal_entry *entry, struct error *error)
{
    struct frame_writer aside = {0};
    struct frame_writer *writer = channel->link == LINK_UP ? &channel->writer : &aside;
    size_t before = frame_writer_pending(writer);
    bool written = request_encode(writer, request, descriptor, error);
    if (written && entry &&
        !journal_keep(entry, request->id, writer, frame_writer_pending(writer) - before,
                      descriptor))
        channel_fail(channel, &(struct error){GEMMD_OUT_OF_MEMORY, "cannot keep the request"});
    if (writer == &aside)
        frame_writer_destroy(&aside);
    else if (written && channel_flush(channel) && entry)
        entry->is_sent = true;
    return written;
}

void channel_cancel(struct channel *channel, const struct exchange *exchange)
{
    if (exchange->done || exchange->id == 0)
        return;
    if (channel->keeper)
        entry_at(channel, exchange->id & NO_PLACE)->is_withdrawn = true;
    channel_mention(channel, &(struct request){.op = OP_CANCEL, .target = exchange->id});
}

void channel_start(struct channel *channel, struct request *request, int descriptor,
                   struct exchange *exchange)
{
    exchange->id = 0;
    exchange->done = false;
    exchange->error.code = GEMMD_OK;
    if (channel_has_failed(channel)) {
        fail_exchange(exchange, &channel->failure);
        return;
    }

    if (!channel_is_busy(channel))
        channel->looked_ns = thread_now_ns();
    unsigned place = channel->vacant[--channel->vacant_count];
    channel->exchanges[place] = exchange;
    exchange->id = request->id = ++channel->serial << PLACE_BITS | place;
    struct error error;
    if (!write_request(channel, request, descriptor, entry_at(channel, place), &error))
        fail_exchange(vacate(channel, place), &error);
}
