// Turns a request into a job at the end of its connection's queue: resolves its handles and names,
// once and for all, has its views validated, and copies its inline operands out of the frame.
#pragma once

#include "protocol/request.h"

struct buffer;
struct connection;

// A request that is refused, here or already with `refusal`, still takes its place in the queue as
// a failed job: it must spoil its output for the jobs behind it, and only for those.
void admission_admit(struct connection *connection, const struct request *request,
                     const struct error *refusal);

// The matrix that the name will mean once the connection's earlier requests have taken effect. The
// caller gets no reference. `key` names it in the error.
struct buffer *admission_find_name(struct connection *connection, struct bytes text,
                                   const char *key, struct error *error);
