// Runs a call of any routine but gemm and syrk as a solve on the daemon, under LAPACK's contract.
#pragma once

#include "call.h"
#include "tally.h"

// TALLY_OFFLOADED if the daemon could take the call, and otherwise why not.
enum tally_outcome solver_screen(const struct call *call);
// That cross the bus.
double solver_bytes(const struct call *call);
// Unless it returns TALLY_OFFLOADED, the operands are as they were, and the call is still to be
// made. `error` is set with TALLY_NO_ROOM and TALLY_FAILED. `forced` sends even the steps that are
// too small to gain.
enum tally_outcome solver_offload(const struct call *call, bool forced, struct error *error);
