// What the daemon sends, and the one codec for it. A request gets any number of chunks or panels,
// then exactly one success or failure.
//
// A reply owns nothing: once decoded, it points into the frame and the unpacker.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "frame.h"
#include "operand.h"
#include "pack.h"
#include "vocabulary/packing.h"

enum {
    GREETING_MAX_DEVICES = 32,
};

struct greeting_device {
    char name[16];  // "cpu", "cuda:0"
    char model[64]; // empty until its worker has started
};

struct greeting {
    char release[32];
    unsigned home; // the connection's device
    unsigned device_count;
    struct greeting_device devices[GREETING_MAX_DEVICES];
    uint64_t frame_bytes;         // in a request's body
    uint64_t in_flight;           // requests of a connection that await their last reply
    uint64_t inline_result_bytes; // in the chunks of one request
    uint64_t ops;                 // decoded only: a bit for each enum op that the daemon knows
    bool publishes_once;          // decoded only: its publish takes a publication
};

struct timing {
    uint64_t queue_ns, copy_ns, compute_ns;
};

// A finished block of the output, each array in the order batch, row, column.
struct panel {
    uint64_t origin[MAX_RANK], shape[MAX_RANK];
};

enum reply_kind {
    REPLY_DONE,    // free, clear, publish, remove, cancel, begin, end
    REPLY_HELLO,   // greeting
    REPLY_JOB,     // gemm, copy: device, layout, route (none for a copy), timing
    REPLY_PLAN,    // explain: device, layout, route, reason, predicted_us, scratch_bytes
    REPLY_BUFFER,  // attach, lend, allocate, open: buffer, size, device, layout if it is a matrix
    REPLY_REPORT,  // status, list: report. Written with reply_begin_report
    REPLY_FAILURE, // code, message
    REPLY_CHUNK,   // offset, data
    REPLY_PANEL,   // panel
    REPLY_UNKNOWN, // decoded only: an interim reply from a later release
};

struct msgpack_object;

struct reply {
    enum reply_kind kind;
    uint64_t id; // 0 in a failure that belongs to no request

    gemmd_code code;
    struct bytes message;
    bool untouched; // with id 0: no request that is unanswered has had any effect

    unsigned device;
    struct layout layout; // its strides are sent only for a buffer
    gemmd_route route;
    struct timing timing;

    struct bytes reason;
    double predicted_us;
    uint64_t scratch_bytes;

    uint64_t buffer;      // never 0
    uint64_t size;        // of an exportable buffer, the whole slab that its descriptor maps
    uint64_t publication; // a matrix's id, or 0
    struct packing packing;

    uint64_t offset;
    struct bytes data;
    struct panel panel;

    // For reply_encode, the caller's. reply_decode points it at the `greeting` that it is given.
    const struct greeting *greeting;
    const struct msgpack_object *report; // decoded only
};

struct unpacker;

// Queues one frame. `descriptor` is an exportable buffer's, which stays the caller's, or -1.
bool reply_encode(struct frame_writer *writer, const struct reply *reply, int descriptor,
                  struct error *error);
// The last reply to `id`, which points into `failure`.
struct reply reply_failure(uint64_t id, const struct error *failure);

// A report is an open map, which libgemmd hands on as JSON. Pack its entries into `map` between
// these two calls.
struct report {
    struct pack root, map;
};

void reply_begin_report(struct frame_writer *writer, uint64_t id, struct report *report);
bool reply_end_report(struct report *report, struct error *error);

// Ignores keys that it does not know. An unknown error code reads as GEMMD_SYSTEM_ERROR, and an
// unknown route as GEMMD_ROUTE_AUTO. `greeting` may be NULL once hello has been answered.
bool reply_decode(struct unpacker *unpacker, const struct frame *frame, struct reply *reply,
                  struct greeting *greeting, struct error *error);
