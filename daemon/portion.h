// Gets a job's next portion ready to run: plans it, reserves all the memory that it needs or none,
// and has that memory mapped. A step that fails has failed the job.
#pragma once

#include "job.h"

// QUEUED becomes PLANNED, or DONE if there is nothing for the device to do.
void portion_plan(struct job *job);
// PLANNED becomes STARTED. A job that must wait holds nothing, and may be QUEUED again.
enum readiness portion_reserve(struct job *job);
// Needed once with each worker.
enum readiness portion_prepare(struct job *job);

// What the device multiplies for one part of the portion.
struct portion_step {
    struct tiling_piece piece;
    struct plan plan;
};

bool portion_plan_part(struct job *job, const struct tiling_part *part, struct portion_step *step);
// Steps for a task: the copy of one staged operand, in or out, and the part's product.
struct transfer portion_transfer(const struct job *job, const struct tiling_part *part,
                                 enum operand operand);
void portion_multiply(const struct job *job, struct task *task, const struct portion_step *step);
