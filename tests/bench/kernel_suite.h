// The `kernel` suite: the device time of the planner's whole route, against cuBLASLt on the same
// operands and on their aligned twin.
#pragma once

#include "options.h"
#include "report.h"

void kernel_suite_run(const struct options *options, struct report *report);
