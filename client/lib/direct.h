// Sends a job as one request, with what it has in ordinary memory inline.
#pragma once

#include "channel.h"
#include "task.h"

bool direct_suits(const struct task *task, const struct greeting *greeting);
// Needs the client's lock. On success the job's last reply ends it, perhaps before this returns.
bool direct_send(gemmd_job *job, struct error *error);
