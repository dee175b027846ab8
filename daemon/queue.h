// The order of a connection's jobs: which may run now, and beside which others. Whatever runs
// together, the client sees them take effect one after the other.
#pragma once

#include <stdint.h>

struct connection;
struct service;

// Advances the queue of every woken connection, and sends the tasks that the schedulers pick.
void queue_run(struct service *service);

void queue_cancel(struct connection *connection, uint64_t id);
// Fails the jobs that are past their deadlines, and tells the service of the others'.
void queue_expire(struct connection *connection);
// Fails every job, for a connection that has closed.
void queue_drop(struct connection *connection);
