// What a daemon and its workers hold, by their own report and by the kernel's.
#pragma once

#include "raw.h"

enum {
    FOOTPRINT_MEASURES = 8,
};

struct footprint {
    double values[FOOTPRINT_MEASURES];
};

struct footprint footprint_take(const struct daemon *daemon, struct raw *observer);
// Asserts that in time they hold no more than at `start`, of anything.
void footprint_await(const struct daemon *daemon, struct raw *observer,
                     const struct footprint *start);
