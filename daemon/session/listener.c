#include "listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "policy/log.h"
#include "policy/store.h"
#include "protocol/socket_path.h"

#define STORED_AS "bound" // a socket that gemmd made, and removes

enum {
    ACCEPTS_AT_ONCE = 16,
    SOCKET_UMASK = 0177, // until it has its group
};

static bool remove_if_stale(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return true;
    if (!S_ISSOCK(file.st_mode))
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s exists, and is not a socket", path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int outcome =
        connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 ? 0 : errno;
    close(probe);
    if (outcome == 0 || outcome == EAGAIN)
        return error_set(error, GEMMD_UNAVAILABLE, "another daemon is listening on %s", path);
    errno = outcome;
    return (outcome == ECONNREFUSED && unlink(path) == 0) ||
           error_from_errno(error, "cannot replace the socket %s", path);
}

static bool permit(const char *path, const struct listener_options *options, struct error *error)
{
    if (options->group != (gid_t)-1 && lchown(path, (uid_t)-1, options->group) != 0)
        return error_from_errno(error, "--socket-group: cannot give %s to the group %u", path,
                                options->group);
    return chmod(path, options->mode) == 0 ||
           error_from_errno(error, "--socket-mode: cannot change %s", path);
}

static bool bind_socket(struct listener *listener, const struct listener_options *options,
                        struct error *error)
{
    struct socket_paths paths;
    if (!socket_path_find(options->path, &paths, error) ||
        !remove_if_stale(&paths.addresses[0], error))
        return false;
    const struct sockaddr_un *address = &paths.addresses[0];
    struct sockaddr_un folder = *address;
    if (!paths.named && mkdir(dirname(folder.sun_path), 0755) != 0 && errno != EEXIST)
        return error_from_errno(error, "cannot make %s (--socket names another place)",
                                folder.sun_path);

    listener->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    mode_t mask = umask(SOCKET_UMASK);
    int bound = bind(listener->socket, (const struct sockaddr *)address, sizeof *address);
    umask(mask);
    if (bound != 0 || listen(listener->socket, SOMAXCONN) != 0)
        return error_from_errno(error, "cannot listen on %s", address->sun_path);
    listener->address = *address;
    if (permit(address->sun_path, options, error) &&
        store_keep(listener->socket, STORED_AS, false, error))
        return true;
    unlink(address->sun_path);
    return false;
}

// Clients are waiting in it, so it stays where it is.
static void take_over(struct listener *listener, const struct listener_options *options)
{
    struct error error;
    const char *path = listener->address.sun_path;
    getsockname(listener->socket, (struct sockaddr *)&listener->address,
                &(socklen_t){sizeof listener->address});
    if (options->path && strcmp(options->path, path) != 0)
        log_write(LOG_WARNING, "--socket: a new path takes a restart");
    if (!permit(path, options, &error))
        log_write(LOG_WARNING, "%s", error.message);
}

static bool find_socket(struct listener *listener, const struct listener_options *options,
                        struct error *error)
{
    int passed = store_take(NULL), served = options->served;
    listener->is_connection =
        served >= 0 && sd_is_socket_unix(served, SOCK_STREAM, 1, NULL, 0) <= 0;
    if (served < 0 && passed < 0)
        return bind_socket(listener, options, error);
    listener->socket = served >= 0 ? served : passed;
    if (store_take(NULL) >= 0 ||
        sd_is_socket_unix(listener->socket, SOCK_STREAM, !listener->is_connection, NULL, 0) <= 0)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "descriptor %d must be a %s Unix stream socket, and the only one passed",
                         listener->socket, listener->is_connection ? "connected" : "listening");
    fcntl(listener->socket, F_SETFD, FD_CLOEXEC);
    if (served < 0 && strcmp(store_name(passed), STORED_AS) == 0)
        take_over(listener, options);
    return true;
}

bool listener_open(struct listener *listener, struct connections *connections,
                   const struct listener_options *options, struct error *error)
{
    if (!find_socket(listener, options, error))
        return false;
    if (!listener->is_connection)
        uv_poll_init(uv_default_loop(), &listener->poll, listener->socket);
    listener->poll.data = listener;
    listener->connections = connections;
    return true;
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct listener *listener = poll->data;
    listener->connections->worked = true;
    for (unsigned i = 0; i < ACCEPTS_AT_ONCE; i++) {
        int socket = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0) {
            connection_open(listener->connections, socket);
            continue;
        }
        // The socket would stay readable, and the loop would spin.
        listener->paused = errno != EAGAIN && errno != ECONNABORTED && errno != EINTR;
        if (listener->paused)
            uv_poll_stop(poll);
        return;
    }
}

bool listener_start(struct listener *listener)
{
    struct connections *connections = listener->connections;
    if (listener->is_connection) {
        listener->connections = NULL;
        return connection_open(connections, listener->socket);
    }
    const char *path = listener->address.sun_path;
    log_write(LOG_INFO, "listening on %s", *path ? path : "the socket from systemd");
    uv_poll_start(&listener->poll, UV_READABLE, on_readable);
    return true;
}

bool listener_resume(struct listener *listener)
{
    if (!listener->paused || !listener->connections)
        return false;
    listener->paused = false;
    uv_poll_start(&listener->poll, UV_READABLE, on_readable);
    return true;
}

void listener_hold(struct listener *listener)
{
    listener->paused = false;
    uv_poll_stop(&listener->poll);
}

void listener_close(struct listener *listener)
{
    if (!listener->connections)
        return;
    listener->connections = NULL;
    if (!listener->is_connection)
        uv_close((uv_handle_t *)&listener->poll, NULL);
    if (*listener->address.sun_path)
        unlink(listener->address.sun_path);
    close(listener->socket);
}
