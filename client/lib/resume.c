#include "resume.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

#include "protocol/unpack.h"

enum {
    RETRY_NS = 5000000,
    ABSENT_SHARE = 5, // of the time-out, for which a socket that nobody holds is tried
    MOST_LOSSES = 3,  // of daemons under one request, which may be what kills them
};

static struct resume *resume_of(const struct channel *channel)
{
    return (struct resume *)channel->keeper;
}

// Spoiled host buffers, of which the next daemon must be told

static gemmd_buffer *find_host_buffer(const struct resume *resume, uint64_t handle)
{
    gemmd_buffer *buffer = handle ? TAILQ_FIRST(&resume->buffers->list) : NULL;
    while (buffer && buffer->handle != handle)
        buffer = TAILQ_NEXT(buffer, link);
    return buffer && buffer->data ? buffer : NULL;
}

// A failure is answered before the jobs ahead of it, whose success mends nothing.
static void note_outcome(struct resume *resume, const struct journal_entry *entry,
                         const struct request *request, bool failed)
{
    bool clears = request->op == OP_CLEAR && !failed;
    gemmd_buffer *buffer =
        find_host_buffer(resume, clears ? request->buffer : journal_output(request));
    if (!buffer || buffer->spoiled_by > entry->id)
        return;
    resume->spoiled_count -= buffer->spoiled_by != 0;
    if (failed || clears || operand_bytes(&request->operands[OPERAND_D].layout) >= buffer->size)
        buffer->spoiled_by = failed ? entry->id : 0;
    resume->spoiled_count += buffer->spoiled_by != 0;
}

// No buffer has the handle 0, so this copy fails.
static void spoil(struct channel *channel, uint64_t handle)
{
    struct request request = {.op = OP_COPY,
                              .operands[OPERAND_A].memory = MEMORY_BUFFER,
                              .operands[OPERAND_D] = {MEMORY_BUFFER, .buffer = handle}};
    channel_post(channel, &request, -1);
}

static bool is_old(const struct resume *resume, uint64_t handle)
{
    return handle != 0 && handle <= resume->last_old_handle;
}

static void on_answer(struct channel *channel, struct journal_entry *entry, bool failed)
{
    struct resume *resume = resume_of(channel);
    if (!failed && resume->spoiled_count == 0)
        return;
    struct request request;
    journal_decode(entry, resume->unpacker, &request);
    note_outcome(resume, entry, &request, failed);
    bool is_stale = is_old(resume, request.buffer);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        is_stale |= is_old(resume, request.operands[operand].buffer);
    resume->stale_failures += failed && is_stale;
}

// While there is no daemon

static bool on_lost(struct channel *channel, bool untouched)
{
    struct resume *resume = resume_of(channel);
    if (!descriptor_is_ours(&channel->socket))
        return false;
    descriptor_begin();
    if (!descriptor_replace(&channel->socket,
                            socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)))
        return false;
    for (unsigned place = 0; place < CHANNEL_PLACES; place++) {
        struct journal_entry *entry = &resume->entries[place];
        entry->losses += entry->is_sent && !untouched;
        entry->is_sent = false;
    }
    resume->absent_ns = channel->silent_ns;
    return true;
}

static void give_up(struct channel *channel, const struct error *why)
{
    resume_of(channel)->has_given_up = true;
    channel->silent_ns = resume_of(channel)->absent_ns = 0;
    for (unsigned place = 0; place < CHANNEL_PLACES; place++)
        channel_refuse(channel, place, why);
}

static void greet(struct resume *resume, struct channel *channel)
{
    if (resume->watcher->number >= 0)
        epoll_ctl(resume->watcher->number, EPOLL_CTL_ADD, channel->socket.number,
                  &(struct epoll_event){.events = EPOLLIN});
    channel->link = LINK_GREETING;
    channel_post(channel, &resume->hello, -1);
}

static void dial(struct channel *channel, bool may_wait)
{
    struct resume *resume = resume_of(channel);
    const struct sockaddr_un *address = resume->address;
    struct error error;
    if (!channel_bear_silence(channel, &error)) {
        give_up(channel, &error);
    } else if (!connect(channel->socket.number, (const struct sockaddr *)address,
                        sizeof *address)) {
        greet(resume, channel);
    } else if (errno != EAGAIN &&
               (resume->has_given_up ||
                channel->silent_ns - resume->absent_ns >= channel->timeout_ns / ABSENT_SHARE)) {
        error_from_errno(&error, "the daemon closed the connection, and none answers at %s",
                         address->sun_path);
        error.code = GEMMD_UNAVAILABLE;
        give_up(channel, &error);
    } else if (may_wait) {
        channel_unlock(channel);
        nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
        channel_lock(channel);
    }
}

// With the next daemon

static void set_next_handle(struct channel *channel, uint64_t handle)
{
    channel_post(channel, &(struct request){.op = OP_RESUME, .buffer = handle}, -1);
}

// If the daemon refuses, it has no such handle, and says so to the job that uses it.
static void restore_buffer(struct channel *channel, const gemmd_buffer *buffer)
{
    struct request request = {.op = buffer->is_lent ? OP_LEND : OP_ATTACH,
                              .size = buffer->mapped_size};
    if (buffer->memfd.number < 0)
        request = (struct request){
            .op = OP_OPEN, .publication = buffer->publication, .layout = buffer->layout};
    set_next_handle(channel, buffer->handle);
    channel_post(channel, &request, buffer->memfd.number);
    if (buffer->spoiled_by)
        spoil(channel, buffer->handle);
}

// A write that fails the channel ends every job, and with them the buffers that only they held.
static void restore_buffers(struct channel *channel, const struct buffers *buffers)
{
    const gemmd_buffer *next = TAILQ_FIRST(&buffers->list);
    while (next && channel->failure.code == GEMMD_OK) {
        const gemmd_buffer copy = *next;
        if (copy.handle != 0 && (copy.publication || descriptor_is_ours(&copy.memfd)))
            restore_buffer(channel, &copy);
        next = TAILQ_NEXT(&copy, link);
    }
    set_next_handle(channel, buffers->last_handle + 1);
}

struct unanswered {
    struct journal_entry *entry;
    struct request request;
    bool is_sound;
};

static int compare_ids(const void *left, const void *right)
{
    uint64_t one = ((const struct unanswered *)left)->entry->id,
             other = ((const struct unanswered *)right)->entry->id;
    return (one > other) - (one < other);
}

static bool may_send_again(const struct unanswered *one, const struct unanswered *end,
                           struct error *why)
{
    if (one->entry->is_withdrawn)
        return error_set(why, GEMMD_CANCELLED, "the job was cancelled");
    if (one->entry->losses == 0 || !one->is_sound)
        return true;
    const char *reason = NULL;
    for (const struct unanswered *later = one + 1; later < end; later++) {
        if (later->entry->losses > 0 && journal_disturbs(&later->request, &one->request))
            reason = "a later job may have changed its input";
    }
    if (!journal_may_repeat(&one->request) || one->entry->has_panels)
        reason = "it may have taken effect, wholly or in part";
    if (one->entry->losses > MOST_LOSSES)
        reason = "that has happened several times";
    return !reason || error_set(why, GEMMD_UNAVAILABLE,
                                "the daemon ended during this %s, which is not sent again: %s",
                                request_op_name(one->request.op), reason);
}

static bool send_unanswered(struct resume *resume, struct channel *channel)
{
    struct unanswered *all = calloc(CHANNEL_PLACES + 1, sizeof *all), *end = all;
    if (!all)
        return false;
    for (unsigned place = 0; place < CHANNEL_PLACES; place++) {
        end->entry = &resume->entries[place];
        if (end->entry->id != 0) {
            end->is_sound = journal_decode(end->entry, resume->unpacker, &end->request);
            end++;
        }
    }
    qsort(all, (size_t)(end - all), sizeof *all, compare_ids);
    for (const struct unanswered *one = all; one < end && one->entry->id != 0; one++) {
        struct error why;
        uint64_t id = one->entry->id;
        unsigned place = (unsigned)(one->entry - resume->entries);
        // Like a write, a clear that is sent again must not undo what a later failure has spoiled.
        uint64_t handle =
            one->request.op == OP_CLEAR ? one->request.buffer : journal_output(&one->request);
        if (may_send_again(one, end, &why))
            channel_repeat(channel, place);
        else
            channel_refuse(channel, place, &why);
        const gemmd_buffer *output = find_host_buffer(resume, handle); // a refusal may end it
        if (output && output->spoiled_by >= id)
            spoil(channel, handle);
    }
    free(all);
    return true;
}

static bool on_greeted(struct channel *channel, struct error *error)
{
    struct resume *resume = resume_of(channel);
    resume->has_given_up = false;
    resume->last_old_handle = resume->buffers->last_handle;
    if (!channel_knows(channel, OP_RESUME))
        return error_set(error, GEMMD_UNAVAILABLE, "the daemon was replaced by an older one");
    restore_buffers(channel, resume->buffers);
    return send_unanswered(resume, channel) || error_from_errno(error, "cannot connect again");
}

struct resume *resume_start(struct buffers *buffers, const struct sockaddr_un *address,
                            const struct descriptor *watcher, const struct request *hello)
{
    struct resume *resume = calloc(1, sizeof *resume);
    if (!resume || !(resume->unpacker = unpack_create())) {
        free(resume);
        return NULL;
    }
    resume->keeper =
        (struct channel_keeper){resume->entries, on_answer, on_lost, dial, give_up, on_greeted};
    resume->buffers = buffers;
    resume->address = address;
    resume->watcher = watcher;
    resume->hello = *hello;
    buffers->channel->keeper = &resume->keeper;
    set_next_handle(buffers->channel, 0);
    return resume;
}

void resume_destroy(struct resume *resume)
{
    if (!resume)
        return;
    for (unsigned place = 0; place < CHANNEL_PLACES; place++)
        free(resume->entries[place].body);
    unpack_destroy(resume->unpacker);
    free(resume);
}
