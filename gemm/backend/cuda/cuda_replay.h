// The graphs from which short products, and sequences of them, are replayed.
#pragma once

#include "vocabulary/error.h"

struct cuda_replays *cuda_replay_open(struct error *error);
void cuda_replay_close(struct cuda_replays *replays); // NULL is allowed
