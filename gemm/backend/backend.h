// What a worker needs from a device. cpu/ and cuda/ each implement it, and a program
// links one of them. Every `start` and `address` here is an address in this process.
//
// One thread queues work. The memory calls are slow, and may come from one other thread meanwhile.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "plan/plan.h"
#include "plan/traits.h"
#include "race/lap.h"
#include "vocabulary/error.h"
#include "vocabulary/product.h"

enum {
    BACKEND_STREAMS = 13,
    BACKEND_BULK_STREAMS = 5,  // the first ones; the device prefers the work of the others
    BACKEND_SOLVER_STREAM = 2, // see solver.h
    BACKEND_REPEATS = 32,      // of the very same multiply, after which it may be cheaper to launch
    // A sequence of products is replayed as one. It has one of these two lengths: with a wider
    // choice, recording the rare ones costs more than they save.
    BACKEND_SEQUENCE = 4,
    BACKEND_LONG_SEQUENCE = 2 * BACKEND_SEQUENCE,
};

struct backend;

unsigned backend_count(struct error *error); // of the devices; 0 is a failure
// Ready and warm when it returns. It fails with GEMMD_NOT_FOUND if, and only if, the machine has
// no such device or no driver at all.
struct backend *backend_open(unsigned ordinal, struct error *error);
void backend_close(struct backend *backend);
const struct device_traits *backend_traits(const struct backend *backend);

// Memory

// Device memory that lives for as long as any process maps it or holds its descriptor.
struct slab {
    uint64_t address; // on 256 bytes
    uint64_t size;
};

// The caller owns `*descriptor`. The contents are undefined.
bool backend_slab_create(struct backend *backend, uint64_t size, struct slab *slab, int *descriptor,
                         struct error *error);
// Maps a slab that an earlier worker made. The descriptor stays the caller's.
bool backend_slab_map(struct backend *backend, int descriptor, uint64_t size, struct slab *slab,
                      struct error *error);
void backend_slab_unmap(struct backend *backend, const struct slab *slab);

// Lets the device reach whole, writable pages of host memory at their own address: in a copy, as a
// completion word, or, slowly, as an operand. Ranges that lie side by side are as good as one if
// they meet where the sections of host_memory.h do.
bool backend_pin(struct backend *backend, void *memory, size_t size, struct error *error);
void backend_unpin(struct backend *backend, void *memory);

// Work
//
// Each call queues work on a stream, which runs it in order; a back end may also finish it before
// it returns. After a failure, ask backend_is_healthy whether the device can go on.

enum copy_kind {
    COPY_UPLOAD,   // from pinned host memory
    COPY_DOWNLOAD, // to pinned host memory
    COPY_ON_DEVICE,
};

// Small copies of one call share a launch, so their order is not defined.
bool backend_copy(struct backend *backend, unsigned stream, enum copy_kind kind,
                  const struct copy *copies, size_t count, struct error *error);
bool backend_zero(struct backend *backend, unsigned stream, uint64_t address, uint64_t size,
                  struct error *error);

// Computes a validated product. `*route` is the one it took: where cuBLASLt refuses a product that
// did not force its route, that is not the plan's. Aligned loads of up to 32 bytes that overlap a
// view may read past its ends, and only D and the scratch are written.
bool backend_multiply(struct backend *backend, unsigned stream, const struct product *product,
                      const struct plan *plan, uint64_t scratch, gemmd_route *route,
                      struct error *error);

struct multiplication {
    struct product product;
    struct plan plan;
    uint64_t scratch;
};

// Computes the products in turn, each on its plan's route, for the cost of one launch. It can only
// if they have a sequence's length, and that very sequence has come often. Otherwise it queues
// nothing and returns false, and the caller multiplies them one by one.
bool backend_replay(struct backend *backend, unsigned stream, const struct multiplication *sequence,
                    unsigned length);

// Runs that very plan in the lap's bursts, after one that warms the device, and waits for them.
bool backend_time(struct backend *backend, unsigned stream, const struct product *product,
                  const struct plan *plan, uint64_t scratch, const struct lap *lap,
                  struct lap_times *times, struct error *error);

// Writes a checksum of device memory to `*sum`, in pinned memory. Address and size are multiples
// of 16. Sums from different back ends cannot be compared.
bool backend_checksum(struct backend *backend, unsigned stream, uint64_t address, uint64_t size,
                      uint64_t *sum, struct error *error);

// Stores `value` in `*word`, in pinned memory, once the stream's earlier work is visible to the
// host and before its later work starts. Read the word with acquire order.
bool backend_signal(struct backend *backend, unsigned stream, uint64_t *word, uint64_t value,
                    struct error *error);

// The same, but later work does not wait for the store, which spares the device about 2 µs. All
// such signals form one line, whatever their streams, and a backend_signal may pass them.
bool backend_signal_aside(struct backend *backend, unsigned stream, uint64_t *word, uint64_t value,
                          struct error *error);

// Blocks until the stream is idle, and its signals have been given.
bool backend_finish(struct backend *backend, unsigned stream, struct error *error);

// False after a device fault, from which only a new process recovers. A faulted stream never
// signals, so whoever waits for a word must ask this too. It does not block.
bool backend_is_healthy(struct backend *backend, struct error *error);
