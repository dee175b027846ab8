// The front door: sends each call to the daemon or to the program's own BLAS, and counts it.
//
// A 16 x 16 product takes a fifth of a microsecond. So the way to it is inline, where each entry
// point's constants settle the branches, and makes no call that it can spare.
#pragma once

#include <math.h>

#include "call.h"
#include "host.h"
#include "tally.h"

struct dispatch_thread {
    double min_flops; // 0 until the thread is ready, so that its first call takes the long way
    struct tally_row *row;
    const void *inner_c; // the C of a CBLAS call that the program's BLAS is running
    bool ready, offloading;
};

extern _Thread_local struct dispatch_thread dispatch_thread
    __attribute__((tls_model("initial-exec")));

// The long way. Returns whether C is done.
bool dispatch_consider(struct call call);

static inline void dispatch_count(enum tally_outcome outcome, double flops)
{
    struct tally_row *row = dispatch_thread.row;
    if (row) {
        row->counts[outcome].calls++;
        row->counts[outcome].flops += flops;
    }
}

// The reference cblas_dgemm calls dgemm_, which is ours again. A plain flag would stay set when an
// error handler leaves by longjmp, as R's does; this mark is good only for Fortran calls on one C.
static inline bool dispatch_is_nested(const struct call *call)
{
    return dispatch_thread.offloading ||
           (!call->cblas && call->c && call->c == dispatch_thread.inner_c);
}

static inline __attribute__((always_inline)) void dispatch_call(const struct call *call)
{
    if (!dispatch_is_nested(call)) {
        double flops = fabs(call_flops(call));
        if (flops < dispatch_thread.min_flops)
            dispatch_count(TALLY_SMALL, flops);
        else if (dispatch_consider(*call))
            return;
    }
    if (call->cblas)
        dispatch_thread.inner_c = call->c;
    host_run(call);
    if (call->cblas)
        dispatch_thread.inner_c = NULL;
}
