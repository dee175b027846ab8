// Where a frame becomes a request. Those that need no device and no place in the connection's order
// are answered here, and the others go on to admission.
#pragma once

#include "protocol/frame.h"

struct buffer;
struct connection;

void handler_take(struct connection *connection, const struct frame *frame);

// Gives the connection a handle on the buffer, and sends it as the answer to `id`.
bool handler_grant(struct connection *connection, uint64_t id, struct buffer *buffer,
                   struct error *error);
