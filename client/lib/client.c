#include "client.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "boundary.h"

enum {
    USUAL_TIMEOUT_S = 10,
    MOST_ATTEMPTS = 4,
};

bool client_enter(gemmd_client *client, struct error *error)
{
    if (!client)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "client must not be NULL");
    if (channel_is_inherited(&client->channel, error))
        return false;
    channel_lock(&client->channel);
    return true;
}

bool client_enter_in_order(gemmd_client *client, struct error *error)
{
    if (!client_enter(client, error))
        return false;
    if (job_queue_await_sent(&client->jobs, error))
        return true;
    client_leave(client);
    return false;
}

void client_leave(gemmd_client *client)
{
    struct error error;
    if (!channel_is_inherited(&client->channel, &error))
        job_queue_leave(&client->jobs);
    channel_unlock(&client->channel);
}

gemmd_buffer *client_allocate(gemmd_client *client, struct request *request, struct error *error)
{
    if (!client_enter(client, error))
        return NULL;
    gemmd_buffer *buffer = NULL;
    // It may need the room of a buffer whose freeing waits for earlier jobs.
    if (STAILQ_EMPTY(&client->jobs.freed) || job_queue_await_sent(&client->jobs, error))
        buffer = request->op == OP_ATTACH
                     ? buffer_create_host(&client->buffers, request->size, error)
                     : buffer_create(&client->buffers, request, error);
    client_leave(client);
    return buffer;
}

gemmd_code client_ask_in_order(gemmd_client *client, struct request *request)
{
    struct error error;
    if (!client_enter_in_order(client, &error))
        return boundary_report(false, &error);
    bool done = channel_ask(&client->channel, request, -1, &(struct exchange){0}, &error);
    client_leave(client);
    return boundary_report(done, &error);
}

// Connecting

static bool choose_timeout(struct channel *channel, uint64_t milliseconds, struct error *error)
{
    const char *text = milliseconds == 0 ? secure_getenv("GEMMD_TIMEOUT") : NULL;
    long seconds = USUAL_TIMEOUT_S;
    if (text && *text) {
        char *end;
        seconds = strtol(text, &end, 10);
        if (*end || seconds < 1 || seconds > INT32_MAX)
            return error_set(error, GEMMD_INVALID_ARGUMENT,
                             "GEMMD_TIMEOUT: '%s' is not a whole number of seconds, from 1 up",
                             text);
    }
    channel->timeout_ns =
        (milliseconds > 0 ? smaller(milliseconds, UINT64_C(1) << 40) : (uint64_t)seconds * 1000) *
        1000000;
    return true;
}

static bool reconnects(const gemmd_options *options)
{
    return (options->flags & (GEMMD_RECONNECT | GEMMD_ADOPT_SOCKET)) == GEMMD_RECONNECT;
}

static bool open_client(gemmd_client *client, const gemmd_options *options, struct error *error)
{
    struct channel *channel = &client->channel;
    bool adopts = options->flags & GEMMD_ADOPT_SOCKET;
    bool ready = channel_init(channel, error);
    channel->interrupted = options->interrupted;
    channel->context = options->context;
    client->buffers.channel = channel;
    TAILQ_INIT(&client->buffers.list);
    staging_init(&client->staging, &client->buffers, options);
    job_queue_init(&client->jobs, &client->staging);
    client->watcher.number = -1;

    if ((adopts && !dial_adopt(channel, options->descriptor, error)) || !ready)
        return false;
    if (options->flags & ~(uint32_t)(GEMMD_ADOPT_SOCKET | GEMMD_CHOOSE_DEVICE | GEMMD_RECONNECT))
        return error_set(error, GEMMD_UNSUPPORTED, "options: the flags 0x%x are not all known",
                         options->flags);
    struct request hello = {.op = OP_HELLO,
                            .version = PROTOCOL_VERSION,
                            .has_device = options->flags & GEMMD_CHOOSE_DEVICE,
                            .device = options->device};
    channel_lock(channel);
    bool opened = choose_timeout(channel, options->timeout_ms, error) &&
                  (adopts || dial_path(channel, options->socket_path, &client->address, error)) &&
                  channel_ask(channel, &hello, -1, &(struct exchange){0}, error);
    if (opened && reconnects(options) && channel->was_dismissed) // right after the greeting
        opened = error_set(error, GEMMD_UNAVAILABLE, "%s", channel->failure.message);
    if (opened && reconnects(options) && channel_knows(channel, OP_RESUME)) {
        client->resume = resume_start(&client->buffers, &client->address, &client->watcher, &hello);
        opened = client->resume || error_from_errno(error, "cannot make a client");
    }
    channel_unlock(channel);
    return opened;
}

gemmd_code gemmd_connect(const gemmd_options *options, gemmd_client **client)
{
    if (!client)
        return boundary_null("client");
    *client = NULL;
    gemmd_options own = {0};
    struct error error;
    if (options && !boundary_take(&own, sizeof own, offsetof(gemmd_options, interrupted), options,
                                  "options", &error))
        return boundary_report(false, &error);

    // A daemon that stops before its greeting has a successor, if it is being reloaded.
    for (bool goes_on = true; goes_on;) {
        gemmd_client *made = calloc(1, sizeof *made);
        if (!made) {
            error_from_errno(&error, "cannot make a client");
            if (own.flags & GEMMD_ADOPT_SOCKET)
                close(own.descriptor);
            break;
        }
        if (open_client(made, &own, &error))
            *client = made;
        goes_on = !*client && reconnects(&own) && made->channel.was_dismissed;
        if (!*client)
            gemmd_disconnect(made);
    }
    return boundary_report(*client != NULL, &error);
}

void gemmd_disconnect(gemmd_client *client)
{
    struct error error;
    if (!client_enter(client, &error))
        return;
    error_set(&error, GEMMD_CANCELLED, "the client was disconnected");
    channel_fail(&client->channel, &error);
    client_leave(client);

    job_queue_destroy(&client->jobs);
    staging_destroy(&client->staging);
    buffer_destroy_all(&client->buffers);
    descriptor_close(&client->watcher);
    channel_destroy(&client->channel);
    resume_destroy(client->resume);
    free(client);
}

const char *gemmd_socket_path(const gemmd_client *client)
{
    return client && client->address.sun_path[0] ? client->address.sun_path : NULL;
}

// It takes no lock, so a caller may hold one that the client's other threads wait for.
gemmd_code gemmd_retry(gemmd_client *client, gemmd_code (*attempt)(void *context, bool anew),
                       void *context)
{
    if (!attempt)
        return boundary_null("attempt");
    const struct resume *resume = client ? client->resume : NULL;
    for (unsigned number = 1;; number++) {
        uint64_t before = resume ? resume->stale_failures : 0;
        gemmd_code code = attempt(context, number > 1);
        if (code != GEMMD_NOT_FOUND || number == MOST_ATTEMPTS || !resume ||
            resume->stale_failures == before)
            return code;
    }
}

// Devices

uint32_t gemmd_home_device(const gemmd_client *client)
{
    return client ? client->channel.greeting.home : 0;
}

static const struct greeting_device *find_device(const gemmd_client *client, uint32_t device)
{
    if (!client || device >= client->channel.greeting.device_count)
        return NULL;
    return &client->channel.greeting.devices[device];
}

const char *gemmd_device_name(const gemmd_client *client, uint32_t device)
{
    const struct greeting_device *found = find_device(client, device);
    return found ? found->name : NULL;
}

const char *gemmd_device_model(const gemmd_client *client, uint32_t device)
{
    const struct greeting_device *found = find_device(client, device);
    return found ? found->model : NULL;
}

// Event loops

static bool watch(const struct descriptor *watcher, const struct descriptor *watched)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(watcher->number, EPOLL_CTL_ADD, watched->number, &event) == 0;
}

// The socket alone would not do: another thread may read the reply, or finish a staged job. The
// bell starts rung, for the jobs that have ended already.
static bool open_watcher(gemmd_client *client, struct error *error)
{
    struct descriptor *watcher = &client->watcher, *bell = &client->jobs.bell;
    descriptor_begin();
    bool made = descriptor_keep(watcher, epoll_create1(EPOLL_CLOEXEC));
    descriptor_begin();
    made &= descriptor_keep(bell, eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK));
    if (made && watch(watcher, bell) &&
        (client->channel.link == LINK_DOWN || watch(watcher, &client->channel.socket)))
        return true;
    error_from_errno(error, "cannot make a descriptor to poll");
    descriptor_close(watcher);
    descriptor_close(bell);
    return false;
}

gemmd_code gemmd_descriptor(gemmd_client *client, int *descriptor)
{
    if (!descriptor)
        return boundary_null("descriptor");
    struct error error;
    if (!client_enter(client, &error))
        return boundary_report(false, &error);
    bool opened = client->watcher.number >= 0 || open_watcher(client, &error);
    *descriptor = client->watcher.number;
    client_leave(client);
    return boundary_report(opened, &error);
}

gemmd_code gemmd_poll(gemmd_client *client)
{
    struct error error;
    if (!client_enter(client, &error))
        return boundary_report(false, &error);
    struct channel *channel = &client->channel;
    channel_await_replies(channel, &(struct wait){0});
    eventfd_t rings;
    if (client->jobs.bell.number >= 0)
        eventfd_read(client->jobs.bell.number, &rings);
    gemmd_code code = boundary_report(channel->failure.code == GEMMD_OK, &channel->failure);
    client_leave(client);
    return code;
}
