// Keeps the library's descriptors out of a forked child, whose copy of the socket would otherwise
// hide the parent's death from the daemon.
#pragma once

#include "gemmd.h"

// No fork happens between these two. Take the guard after a client's lock, and only briefly.
void fork_guard_enter(void);
void fork_guard_leave(void);

// Inside the guard.
void fork_guard_add(gemmd_client *client);
void fork_guard_remove(gemmd_client *client);
