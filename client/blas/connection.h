// The one connection that a process's threads share. It is made on first use, and again after it
// breaks or the process forks.
#pragma once

#include <gemmd.h>

struct connection {
    gemmd_client *client;
    bool has_gpu;
    unsigned users;
};

// NULL, with gemmd_last_error, if no daemon answers.
struct connection *connection_take(void);
// A broken connection is closed once its last user has given it back.
void connection_give_back(struct connection *connection, bool broken);
// For the child of a fork.
void connection_forget(void);
