#include "socket_path.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>

static bool add_path(struct socket_paths *paths, const char *start, const char *rest,
                     struct error *error)
{
    struct sockaddr_un *address = &paths->addresses[paths->count++];
    address->sun_family = AF_UNIX;
    int length = snprintf(address->sun_path, sizeof address->sun_path, "%s%s", start, rest);
    if (length <= 0 || (size_t)length >= sizeof address->sun_path)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "socket: its path must have 1 to %zu bytes, but \"%s%s\" has %d",
                         sizeof address->sun_path - 1, start, rest, length);
    return true;
}

// Whoever can write to the folder could put a socket of their own there, and read every matrix.
static bool is_safe_folder(const char *folder)
{
    struct stat status;
    return folder && folder[0] == '/' && stat(folder, &status) == 0 && S_ISDIR(status.st_mode) &&
           !(status.st_mode & S_IWOTH);
}

bool socket_path_find(const char *path, struct socket_paths *paths, struct error *error)
{
    *paths = (struct socket_paths){0};
    const char *from_environment = secure_getenv("GEMMD_SOCKET");
    if (!path && from_environment && from_environment[0] != '\0')
        path = from_environment;
    if (path) {
        paths->named = true;
        return add_path(paths, path, "", error);
    }
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    if (is_safe_folder(runtime) && !add_path(paths, runtime, "/gemmd/socket", error))
        return false;
    return add_path(paths, "/run", "/gemmd/socket", error);
}
