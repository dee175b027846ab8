// Where connections come from: a socket that gemmd binds, one that systemd passes, or, for a
// private daemon, one connection that it inherits.
#pragma once

#include <stdbool.h>
#include <sys/un.h>
#include <uv.h>

#include "options.h"

struct service;

struct listener {
    struct service *service; // NULL unless it is open
    int socket;
    bool is_connection;
    bool paused;                // for want of a descriptor
    struct sockaddr_un address; // its path is empty unless gemmd bound it
    uv_poll_t poll;
};

// Replaces a stale socket, and refuses a live one. Clients wait until listener_start.
bool listener_open(struct listener *listener, struct service *service,
                   const struct options *options, struct error *error);
void listener_start(struct listener *listener);
bool listener_resume(struct listener *listener); // whether it had been paused
void listener_close(struct listener *listener);
