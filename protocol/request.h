// What a client can ask, and the one codec for it. docs/protocol.md gives the meaning.
//
// A request owns nothing: once decoded, its data and names point into the frame.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "frame.h"
#include "operand.h"
#include "vocabulary/product.h"
#include "vocabulary/routine.h"

enum {
    PROTOCOL_VERSION = 1,
    REQUEST_MAX_PRIORITY = 10, // and its negative is the least
};

enum op {
    OP_HELLO,
    OP_GEMM,
    OP_EXPLAIN,
    OP_COPY,
    OP_ATTACH,
    OP_ALLOCATE,
    OP_FREE,
    OP_CLEAR,
    OP_PUBLISH,
    OP_OPEN,
    OP_LIST,
    OP_REMOVE,
    OP_CANCEL,
    OP_STATUS,
    OP_TOP_K,
    OP_BEGIN,
    OP_END,
    OP_LEND,
    OP_SOLVE,
    OP_APPEND,
    OP_TUNE,
    OP_RESUME,
    OP_COUNT,
};

// The comments name the operations that take each field. The others leave it at its default.
struct request {
    enum op op;
    uint64_t id; // never 0

    uint64_t version; // hello
    bool has_device;  // hello, allocate
    uint64_t device;  // an index into the daemon's list

    // gemm, top_k, explain. A copy has `from` in the place of A and `to` in the place of D.
    // An append has that `from`.
    struct operand_spec operands[OPERAND_COUNT];
    struct product_options options; // only top_k, and an explain of one, have `top_k`
    gemmd_dtype out_dtype;

    int priority;         // gemm, top_k, explain, copy
    uint64_t deadline_us; // likewise; counted from its arrival, and 0 for none
    bool panels;          // likewise, but for top_k

    struct solve solve; // solve, with its buffer in the place of D, a priority and a deadline

    uint64_t size;          // attach, lend; allocate, if there is no layout
    struct layout layout;   // allocate: a matrix, if the rank is not 0. It has no strides
    struct packing packing; // allocate: of that matrix, which then has no dtype
    bool column_major;      // allocate
    bool exportable;        // allocate

    uint64_t buffer;      // free, clear, publish, resume
    uint64_t publication; // open, instead of a name; with the shape in `layout`. A first publish
    struct bytes name;    // publish, open, remove, append; it passed operand_check_name
    bool shared;          // publish
    bool exclusive;       // publish
    bool all;             // list
    uint64_t target;      // cancel
    struct bytes subject; // tune
};

struct unpacker;

const char *request_op_name(enum op op);
const char *request_operand_name(enum op op, enum operand operand); // its key

void request_init(struct request *request, enum op op, uint64_t id); // all else at its default
// Queues one frame. `descriptor` is the memfd of attach or lend, which stays the caller's, and
// otherwise -1.
bool request_encode(struct frame_writer *writer, const struct request *request, int descriptor,
                    struct error *error);

// Refuses unknown, repeated, missing and mistyped keys, and a descriptor with any operation but
// attach, or attach without one. The stream can go on after a failure: `id` is then the request's
// if it had a sound one, else 0, and the D operand is as decoded if it is sound, else absent.
bool request_decode(struct unpacker *unpacker, const struct frame *frame, struct request *request,
                    struct error *error);
