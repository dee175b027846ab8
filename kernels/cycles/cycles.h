// Counts an SM's cycles between two places in a stream. There is one count for the whole process.
#pragma once

#include "kernels/launch.h"

KERNEL_LAUNCHER launch_status cycles_prepare(void);
KERNEL_LAUNCHER launch_status cycles_start(const struct launch_context *context);
// Waits for the stream. It gives 0 if the two ends ran on different SMs, as on a busy device.
KERNEL_LAUNCHER launch_status cycles_stop(const struct launch_context *context, uint64_t *cycles);
