#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "buffer.h"
#include "fork_guard.h"
#include "last_error.h"
#include "protocol/socket_path.h"
#include "sized.h"

bool client_enter(gemmd_client *client, struct error *error)
{
    if (client && !client->forked) {
        pthread_mutex_lock(&client->channel.lock);
        return true;
    }
    if (client)
        error_set(error, GEMMD_UNAVAILABLE,
                  "the client was made before a fork: connect again in the child");
    else
        error_set(error, GEMMD_INVALID_ARGUMENT, "client must not be NULL");
    return false;
}

bool client_enter_in_order(gemmd_client *client, struct error *error)
{
    if (!client_enter(client, error))
        return false;
    job_queue_await_sent(client);
    return true;
}

void client_leave(gemmd_client *client)
{
    pthread_mutex_unlock(&client->channel.lock);
}

// Connecting

static bool reach(int socket, const struct sockaddr_un *address)
{
    while (connect(socket, (const struct sockaddr *)address, sizeof *address) != 0) {
        if (errno != EINTR)
            return false;
    }
    return true;
}

static bool dial(struct channel *channel, const char *path, struct error *error)
{
    struct socket_paths paths;
    if (!socket_path_find(path, &paths, error))
        return false;
    fork_guard_enter();
    channel->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    fork_guard_leave();
    if (channel->socket < 0)
        return error_from_errno(error, "cannot make a socket");
    for (unsigned i = 0; i < paths.count; i++) {
        if (reach(channel->socket, &paths.addresses[i]))
            return true;
    }
    bool forbidden = errno == EACCES;
    error_from_errno(error, "no daemon answers at %s%s%s", paths.addresses[0].sun_path,
                     paths.count > 1 ? " or " : "", paths.addresses[1].sun_path);
    error->code = forbidden ? GEMMD_PERMISSION_DENIED : GEMMD_UNAVAILABLE;
    return false;
}

static bool adopt(struct channel *channel, int descriptor, struct error *error)
{
    if (fcntl(descriptor, F_SETFD, FD_CLOEXEC) != 0)
        return error_from_errno(error, "options: descriptor %d cannot be adopted", descriptor);
    fork_guard_enter();
    channel->socket = descriptor;
    fork_guard_leave();
    return true;
}

static bool greet(gemmd_client *client, const gemmd_options *options, struct error *error)
{
    struct request request;
    request_init(&request, OP_HELLO, 0);
    request.has_device = options->flags & GEMMD_CHOOSE_DEVICE;
    request.device = options->device;
    struct call call = {0};
    pthread_mutex_lock(&client->channel.lock);
    bool greeted = channel_ask(&client->channel, &request, -1, &call, error);
    client_leave(client);
    return greeted;
}

static bool open_client(gemmd_client *client, const gemmd_options *options, struct error *error)
{
    bool adopts = options->flags & GEMMD_ADOPT_SOCKET;
    bool ready = channel_init(&client->channel, error);
    job_queue_init(&client->jobs);
    staging_init(&client->staging, options);
    client->watcher = client->bell = -1;
    fork_guard_enter();
    fork_guard_add(client);
    fork_guard_leave();

    if ((adopts && !adopt(&client->channel, options->descriptor, error)) || !ready)
        return false;
    if (options->flags & ~(uint32_t)(GEMMD_ADOPT_SOCKET | GEMMD_CHOOSE_DEVICE))
        return error_set(error, GEMMD_UNSUPPORTED, "options: the flags 0x%x are not all known",
                         options->flags);
    return (adopts || dial(&client->channel, options->socket_path, error)) &&
           greet(client, options, error);
}

gemmd_code gemmd_connect(const gemmd_options *options, gemmd_client **client)
{
    static const gemmd_options defaults = {.size = sizeof defaults};
    if (!client)
        return last_error_null("client");
    *client = NULL;
    options = options ? options : &defaults;
    struct error error;
    if (!sized_check(options, sizeof *options, "options", &error))
        return last_error_report(false, &error);

    gemmd_client *made = calloc(1, sizeof *made);
    if (!made) {
        error_from_errno(&error, "cannot make a client");
        if (options->flags & GEMMD_ADOPT_SOCKET)
            close(options->descriptor);
    } else if (open_client(made, options, &error)) {
        *client = made;
    } else {
        gemmd_disconnect(made);
    }
    return last_error_report(*client != NULL, &error);
}

void gemmd_disconnect(gemmd_client *client)
{
    struct error error;
    if (!client_enter(client, &error))
        return;
    error_set(&error, GEMMD_CANCELLED, "the client was disconnected");
    channel_fail(&client->channel, &error);
    client_leave(client);

    job_queue_destroy(client);
    staging_destroy(&client->staging);
    buffer_destroy_all(client);

    fork_guard_enter();
    fork_guard_remove(client);
    if (client->watcher >= 0) {
        close(client->watcher);
        close(client->bell);
    }
    channel_destroy(&client->channel);
    fork_guard_leave();
    free(client);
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

static bool watch(int watcher, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(watcher, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

// The socket alone would not do: another thread may read the reply, or finish a staged job. The
// bell starts rung, for the jobs that have ended already.
static bool open_watcher(gemmd_client *client, struct error *error)
{
    int watcher = epoll_create1(EPOLL_CLOEXEC);
    int bell = watcher < 0 ? -1 : eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell >= 0 && watch(watcher, bell) && watch(watcher, client->channel.socket)) {
        client->watcher = watcher;
        client->bell = bell;
        return true;
    }
    error_from_errno(error, "cannot make a descriptor to poll");
    if (watcher >= 0)
        close(watcher);
    if (bell >= 0)
        close(bell);
    return false;
}

gemmd_code gemmd_descriptor(gemmd_client *client, int *descriptor)
{
    if (!descriptor)
        return last_error_null("descriptor");
    struct error error;
    if (!client_enter(client, &error))
        return last_error_report(false, &error);
    fork_guard_enter();
    bool opened = client->watcher >= 0 || open_watcher(client, &error);
    fork_guard_leave();
    *descriptor = client->watcher;
    client_leave(client);
    return last_error_report(opened, &error);
}

gemmd_code gemmd_poll(gemmd_client *client)
{
    struct error error;
    if (!client_enter(client, &error))
        return last_error_report(false, &error);
    struct channel *channel = &client->channel;
    channel_await_replies(channel, 0);
    eventfd_t rings;
    if (client->bell >= 0)
        eventfd_read(client->bell, &rings);
    gemmd_code code = last_error_report(channel->failure.code == GEMMD_OK, &channel->failure);
    client_leave(client);
    return code;
}
