// The front door: sends each call to the daemon or to the program's own BLAS, and counts it.
#pragma once

#include "call.h"

void dispatch_call(const struct call *call);
