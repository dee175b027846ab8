// Threads that share large copies, since one core moves a third of what the bus does. They start
// with the first such copy, and sleep between jobs. Threads that give a crew work take turns.
//
// The program's own threads may fill every core, as those of a BLAS do that spin between its calls.
// So no helper needs another to have run: they take no lock, and a late one finds the work done.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "operands/array_copy.h"

enum {
    CREW_MAX_THREADS = 64,
};

struct crew {
    pthread_mutex_t turn; // held by the thread whose copy it is
    pthread_t helpers[CREW_MAX_THREADS];
    unsigned wanted, started; // helpers, which the calling thread is not among
    struct crowd crowd;
    atomic_bool lingers, dismissed;

    // A copy is cut into shares, which are numbered on from the last copy's.
    struct array_copy copy;
    uint32_t first;
    _Atomic uint32_t offered, taken, finished;
};

void crew_init(struct crew *crew, unsigned threads); // 0: by the number of cores
void crew_destroy(struct crew *crew);
// Returns when all is copied. Where no thread can be started, the caller does it alone.
void crew_run(struct crew *crew, struct array_copy copy);
void crew_copy(struct crew *crew, const struct array *to, const struct array *from);
