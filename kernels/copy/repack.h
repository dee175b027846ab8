// Copies between matrices of any alignment and pitch, in aligned 16-byte loads and stores. Where
// the target is the larger, the rest of it is filled with zeros. Either side may be pinned host
// memory.
#pragma once

#include "kernels/launch.h"

enum {
    REPACK_MAX_COPIES = 16, // in one launch
};

// Lines of bytes; every figure but `lines` is in bytes.
struct repack_lines {
    uint64_t address, pitch, batch_stride;
    uint64_t lines, length;
};

struct repack_copy {
    struct repack_lines to, from;
    uint64_t batch;
};

KERNEL_LAUNCHER launch_status repack_prepare(void);
// Line i of the source becomes line i of the target. No target may be empty. A small source on the
// device is prefetched while the stream's last kernel ends.
KERNEL_LAUNCHER launch_status repack_launch(const struct launch_context *context,
                                            const struct repack_copy *copies, unsigned count,
                                            bool reads_host);

KERNEL_LAUNCHER launch_status transpose_prepare(void);
// Element j of the source's line i becomes element i of the target's line j. Stores are wide only
// where the target is aligned.
KERNEL_LAUNCHER launch_status transpose_launch(const struct launch_context *context,
                                               const struct repack_copy *copy,
                                               unsigned element_size);
