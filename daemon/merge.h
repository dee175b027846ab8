// Runs the waiting jobs of several clients against one named matrix as one product: their rows of
// A are gathered, multiplied in one pass over the matrix, and scattered to their own Ds.
//
// No job waits for company. Jobs gather only while the device already has enough launches against
// their matrix to stay busy, when they would have waited anyway.
#pragma once

#include "job.h"

// For a job that is ready for its one task: makes it a rider of its matrix if it can be merged.
// Says whether it may be offered to the scheduler; if not, it is woken when it may.
bool merge_join(struct job *job);
void merge_leave(struct job *job);

// Launches a rider, together with as many others as can go with it.
void merge_launch(struct job *job);
