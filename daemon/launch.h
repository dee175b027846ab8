// Sends a job's portion to the device as one task. For a small product that is the whole short
// path: its copies in, the product and its copy out, one after the other on one stream.
#pragma once

#include "job.h"

// The job is started and prepared, and any job ahead of it is on the device in the same lane.
// `on_end` is launch_end, or calls it.
void launch_job(struct job *job, task_callback *on_end);

// The end of a task whose owner is a job, or the first of a merged launch's jobs.
void launch_end(const struct task *task, enum task_outcome outcome);
