// Sends the products that are one task each: uploads, product and download, in turn on one stream.
// A launch can cost the worker more than such a product costs the device, so the jobs of different
// connections merge: they share one launch for their uploads, one for their downloads, and a
// signal.
//
// Jobs against one named matrix go further, and become one product (stack.h). That needs equal
// options and makes one failure everyone's, so it cannot be the only way. They wait in the matrix's
// line for a *round*, in which all of them go. The jobs behind them in their queues follow on the
// same stream, merged again and as part of that round, so a chain reads each of its matrices once.
//
// The device never waits for company. Jobs gather only while they would have waited anyway: for the
// worker to come to them, or for a launch that is already on the device.
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

struct gemm;

// It passes from launch to launch along a chain, and ends with the last.
struct merge_round {
    struct buffer *matrix; // NULL: there is none
    struct account *holder;
    unsigned jobs;
    double microseconds; // so far
};

struct merge {
    bool is_ready, is_in_line; // to be stacked; and as the first of its queue
    TAILQ_ENTRY(gemm) link;
    struct gemm *leader;      // of its launch, while that is on the device
    struct merge_round round; // of the launch that it leads
};

// Says whether a ready job may be offered to the scheduler; if not, it is woken when it may.
bool merge_join(struct gemm *gemm);
void merge_leave(struct gemm *gemm);
// Sends it, together with as many others as can go with it.
void merge_send(struct gemm *gemm);
