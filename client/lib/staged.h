// Runs a job whose ordinary memory is too large to go inline, as a stream of tiles.
#pragma once

#include "gemmd.h"

// Needs the client's lock. It returns when all is delivered, or with the failure in the job.
void staged_run(gemmd_job *job);
