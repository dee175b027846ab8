// Sends a job's portion to the device as one task. For a small product that is the whole short
// path: its copies in, the product and its copy out, one after the other on one stream.
#pragma once

#include "job.h"

enum {
    LAUNCH_CONVOY_JOBS = 8,
};

// The job is started and prepared, and any job ahead of it is on the device in the same lane.
// `on_end` is launch_end, or calls it.
void launch_job(struct job *job, task_callback *on_end);

// A launch can cost the worker more than a short product costs the device. So the short jobs of
// different connections go as a convoy, with one launch for all their uploads, one for their
// downloads, and one signal.
bool launch_suits_convoy(const struct job *job);
void launch_convoy(struct job *const *jobs, size_t count);

// The end of a task whose owner is a job, or the first of a merged launch's jobs.
void launch_end(const struct task *task, enum task_outcome outcome);
