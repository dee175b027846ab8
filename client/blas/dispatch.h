// The front door: sends each call to the daemon or to the program's own BLAS, and counts it.
#pragma once

#include "glance.h"
#include "tally.h"

enum {
    DISPATCH_TIMED_ONE_IN = 61, // of the smallest calls; a prime, so as not to keep step with loops
};

extern _Thread_local struct dispatch_thread {
    bool ready;
    bool offloading; // so what the program's BLAS calls now is a part of a call that is counted
    struct tally_row *row;
    double untimed_flops;  // a call of fewer is kept, and seldom timed; 0 until it is ready
    unsigned untimed;      // such calls since the last that was timed
    uint64_t counted_ns;   // of all its calls, so that one can leave out those that it made itself
    uint64_t cblas_output; // of the CBLAS call that the program's BLAS is running
} dispatch_thread __attribute__((tls_model("initial-exec"), visibility("hidden")));

void dispatch(struct host *host, const struct arguments *arguments);

// The short way, for most of the smallest calls. If this is true the call is counted, and the
// caller passes it on, between the two marks below.
GLANCE_INLINE bool dispatch_waves_through(enum routine routine, gemmd_dtype dtype,
                                          struct glance glance)
{
    struct dispatch_thread *thread = &dispatch_thread;
    if (glance.flops >= thread->untimed_flops || glance.is_query || thread->offloading ||
        thread->cblas_output || thread->untimed == DISPATCH_TIMED_ONE_IN - 1)
        return false;
    if (thread->row) {
        thread->untimed++;
        tally_note(tally_find(thread->row, routine, dtype, TALLY_SMALL), glance.flops);
    }
    return true;
}

// The reference cblas_dgemm calls dgemm_, which is ours again. A plain flag would stay set when
// an error handler leaves by longjmp, as R's does; this mark is good only for one output, and
// until the next call that is kept.
GLANCE_INLINE void dispatch_mark(bool cblas, struct glance glance)
{
    dispatch_thread.cblas_output = cblas ? glance.output : 0;
}

GLANCE_INLINE void dispatch_unmark(bool cblas)
{
    if (cblas)
        dispatch_thread.cblas_output = 0;
}
