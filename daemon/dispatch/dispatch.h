// Moves the jobs of every woken queue as far as they can go, and sends the tasks that each device's
// scheduler picks.
#pragma once

#include "jobs/queue.h"

void dispatch_run(struct devices *devices);

// For an operation that sends several queues' jobs at once: the job that would go next, or NULL;
// and the taking of a job, after which another can be picked.
struct job *dispatch_pick(struct device *device, enum resource resource);
void dispatch_take(struct job *job);
