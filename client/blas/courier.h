// The thread on which the library does all that involves a descriptor. It has a table of
// descriptors to itself and blocks signals. So the program can neither close the library's
// descriptors nor be given their numbers, the library cannot touch the program's, and a signal that
// one of its system calls raises is never delivered. Threads that it starts are the same.
#pragma once

#include "vocabulary/error.h"

struct courier_errand {
    void (*run)(void *context);
    void *context;
    // With no further errand for as long as this says, the thread calls `leave` and ends.
    unsigned (*idle_ms)(void);
    void (*leave)(void);
};

// Waits until the errand has run; they run one at a time. False if there can be no such thread.
bool courier_send(const struct courier_errand *errand, struct error *error);
// For the child of a fork.
void courier_forget(void);
