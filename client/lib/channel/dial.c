#include "dial.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "protocol/socket_path.h"

// Returns errno, or -1 after a wait that ended with `error`. While the listener's backlog is full,
// connect blocks for the socket's time-out.
static int reach(struct channel *channel, const struct sockaddr_un *address, struct error *error)
{
    struct wait wait = channel_begin_wait(channel, THREAD_FOREVER);
    channel->looked_ns = thread_now_ns();
    while (connect(channel->socket.number, (const struct sockaddr *)address, sizeof *address)) {
        if (errno != EAGAIN && errno != EINTR)
            return errno;
        if (!channel_bear_silence(channel, error))
            return -1;
        if (!channel_wait_goes_on(channel, &wait)) {
            channel_report_interruption(channel, error);
            return -1;
        }
    }
    return 0;
}

bool dial_path(struct channel *channel, const char *path, struct sockaddr_un *reached,
               struct error *error)
{
    static const struct timeval slice = {.tv_usec = CHANNEL_SLICE_NS / 1000};
    struct socket_paths paths;
    if (!socket_path_find(path, &paths, error))
        return false;
    descriptor_begin();
    if (!descriptor_keep(&channel->socket, socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) ||
        setsockopt(channel->socket.number, SOL_SOCKET, SO_SNDTIMEO, &slice, sizeof slice) != 0)
        return error_from_errno(error, "cannot make a socket");
    int outcome = 0;
    for (unsigned i = 0; i < paths.count; i++) {
        *reached = paths.addresses[i];
        outcome = reach(channel, reached, error);
        if (outcome <= 0)
            return outcome == 0;
    }
    if (outcome == EACCES)
        return error_set(error, GEMMD_PERMISSION_DENIED,
                         "this user may not connect to %s: the system's daemon serves the group "
                         "gemmd (sudo usermod -aG gemmd $USER, and log in again)",
                         reached->sun_path);
    errno = outcome;
    error_from_errno(error, "no daemon answers at %s%s%s", paths.addresses[0].sun_path,
                     paths.count > 1 ? " or " : "", paths.addresses[1].sun_path);
    error->code = GEMMD_UNAVAILABLE;
    return false;
}

bool dial_adopt(struct channel *channel, int descriptor, struct error *error)
{
    bool is_open = fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0;
    descriptor_begin();
    return descriptor_keep(&channel->socket, is_open ? descriptor : -1) ||
           error_from_errno(error, "options: descriptor %d cannot be adopted", descriptor);
}
