// Where the daemon's socket is: the one rule, for both ends.
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "vocabulary/error.h"

enum {
    SOCKET_PATH_MAX_CHOICES = 2,
};

// The daemon listens on the first, and a client takes the first that answers.
struct socket_paths {
    struct sockaddr_un addresses[SOCKET_PATH_MAX_CHOICES];
    unsigned count;
    bool named; // by the caller or the environment, rather than by default
};

// `path` unless it is NULL, else GEMMD_SOCKET; else gemmd/socket in XDG_RUNTIME_DIR, if that is set
// and not everyone can write there, and then /run/gemmd/socket. A path too long for a socket is
// refused, never cut short.
bool socket_path_find(const char *path, struct socket_paths *paths, struct error *error);
