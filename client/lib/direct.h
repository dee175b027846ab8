// Sends a job as one request, with what it has in ordinary memory inline.
#pragma once

#include "gemmd.h"
#include "vocabulary/error.h"

bool direct_suits(const gemmd_job *job);
// Needs the client's lock. On success the job's last reply ends it, perhaps before this returns.
bool direct_send(gemmd_job *job, struct error *error);
