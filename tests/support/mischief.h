// How a test makes the mischievous worker misbehave. That is the real worker, with three calls of
// its back end wrapped by the linker; no installed program has any of it.
#pragma once

#include <stdint.h>

// A product does these if its alpha is one of them, and otherwise computes as asked. On a GPU a
// fault is a real one, a misaligned store. "Once" counts across workers.
enum mischief {
    MISCHIEF_FAULT = 101,
    MISCHIEF_FAULT_ONCE,       // after it has written D
    MISCHIEF_FAULT_THIRD_ONCE, // in its third part
    MISCHIEF_HANG_ONCE,
    MISCHIEF_SCRIBBLE_ONCE, // zeroes the start of B, and faults
    MISCHIEF_REFUSE,        // fails with the device unharmed
};

// While a file of this name is in the daemon's folder, no worker can start.
#define MISCHIEF_BROKEN "broken"
// While this one is, the device has no memory for another slab, as if others had taken it.
#define MISCHIEF_CROWDED "crowded"

struct backend;

// One for each back end.
void mischief_fault(struct backend *backend, unsigned stream, uint64_t address);
