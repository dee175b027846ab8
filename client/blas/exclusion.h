// Keeps the library out of gemmd and its workers, where it would send the service's work back to
// the service. One of them that inherits it in LD_PRELOAD starts again without it, before main.
#pragma once

#include <stdbool.h>

// Whether this process is one of them, and has the library all the same.
bool exclusion_applies(void);
