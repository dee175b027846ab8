// How a test makes the mischievous worker misbehave. That is the real worker, with some calls of
// its back end wrapped by the linker; no installed program has any of it.
#pragma once

#include <stdint.h>

// A product does these if its alpha is one of them, and otherwise computes as asked. To fault is to
// end the process once the device is done. "Once" counts across workers.
enum mischief {
    MISCHIEF_FAULT = 101,
    MISCHIEF_FAULT_ONCE,       // after it has written D
    MISCHIEF_FAULT_THIRD_ONCE, // in its third part
    MISCHIEF_FAULT_THIRD,      // in every worker
    // In the sixth part running that turns partial sums into D, which only a last pass has.
    MISCHIEF_FAULT_LAST_PASS_ONCE,
    MISCHIEF_REAL_FAULT_ONCE, // on a GPU, a misaligned store; only one test should need it
    MISCHIEF_HANG_ONCE,
    MISCHIEF_SCRIBBLE_ONCE, // zeroes the start of B, and faults
    MISCHIEF_REFUSE,        // fails with the device unharmed
    MISCHIEF_REFUSE_FIRST,  // likewise, but only in its first part
    // These two compute nothing. They take their predicted time, and six times that.
    MISCHIEF_PUNCTUAL,
    MISCHIEF_LATE,
};

// While a file of this name is in the daemon's folder, no worker can start.
#define MISCHIEF_BROKEN "broken"
// While this one is, the device has no memory for another slab, as if others had taken it.
#define MISCHIEF_CROWDED "crowded"
// The worker makes this one at its real fault. Without it, that "once" may come again.
#define MISCHIEF_REALLY_FAULTED "really-faulted"
// While this one is, pinning takes a millisecond for each MiB.
#define MISCHIEF_SLOW_PINS "slow-pins"
// The first signal that goes aside removes this one, and is so late that it never comes.
#define MISCHIEF_LATE_SIGNAL "late-signal"
// In this one are two doubles: the seconds that punctual and late products have taken, by the
// clock.
#define MISCHIEF_TIMES "times"

// With this in its environment, any device poses as a Hopper so slow that small products are cut.
#define MISCHIEF_POSING "MISCHIEF_POSING"

struct backend;

// One for each back end.
void mischief_real_fault(struct backend *backend, unsigned stream, uint64_t address);
