// The private daemon of `gemmctl run`, which all the command's processes share. It listens in a
// folder that only this user can enter, and ends when gemmctl does.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "vocabulary/error.h"

struct run_daemon {
    pid_t pid;     // or 0
    pid_t sweeper; // which removes the folder if gemmctl is killed; or 0
    char folder[32];
    struct sockaddr_un address;
};

// Returns at once: the daemon gets ready while the command starts, and connections wait for it.
bool run_daemon_start(struct run_daemon *daemon, struct error *error);
// For a zeroed one too, and one that failed to start.
void run_daemon_stop(struct run_daemon *daemon);
