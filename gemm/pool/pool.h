// An offset allocator: it carves slabs into blocks, and keeps its records outside them. It never
// touches a slab. Its user makes and releases the memory, and the pool only says when.
//
// Small blocks share slabs. A large block has a slab to itself, so that freeing it leaves no hole.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum {
    POOL_ALIGNMENT = 256, // every block starts and ends on it
    POOL_CLASSES = 256,
};

struct pool_slab {
    void *memory; // the user's
    uint64_t size;
    uint64_t used;
    bool shared;
    bool retired; // nothing more is carved from it
    bool stale;   // it has been empty since the last pool_age
    struct pool_block *first;
    LIST_ENTRY(pool_slab) link;
};

struct pool_block {
    struct pool_slab *slab;
    uint64_t offset, size;
    bool free;
    unsigned sharers;                  // the user's; 0 in a new block
    struct pool_block *before, *after; // its neighbours in the slab
    LIST_ENTRY(pool_block) link;
};

struct pool {
    uint64_t shared_size;   // of a slab that small blocks share
    uint64_t slab_multiple; // of every slab's size
    uint64_t held;          // bytes in slabs
    uint64_t used;          // bytes in blocks
    LIST_HEAD(, pool_slab) slabs;
    LIST_HEAD(, pool_block) holes[POOL_CLASSES]; // of shared slabs, by size
    LIST_HEAD(, pool_block) spare;               // records, so that steady work calls no malloc
};

// Both sizes are multiples of POOL_ALIGNMENT, and no size given to the pool is over 2^62.
void pool_init(struct pool *pool, uint64_t shared_size, uint64_t slab_multiple);
// Every slab must have been removed.
void pool_destroy(struct pool *pool);

// NULL if no slab has a good place for it.
struct pool_block *pool_allocate(struct pool *pool, uint64_t size);
// When the pool cannot grow: any hole that is large enough, for a large block too.
struct pool_block *pool_squeeze(struct pool *pool, uint64_t size);
void pool_free(struct pool *pool, struct pool_block *block);

// The largest block that belongs in a shared slab, and the size of a new slab for a block.
uint64_t pool_largest_shared(const struct pool *pool);
uint64_t pool_slab_size(const struct pool *pool, uint64_t size, bool shared);
// Adds a slab of pool_slab_size and gives its first block. NULL without memory for the records.
struct pool_block *pool_grow(struct pool *pool, uint64_t size, bool shared, void *memory);

// To take over an earlier pool: an empty slab of any size, and then its blocks, from the last to
// the first. Each is NULL without memory, and the second also if that place is not free.
struct pool_slab *pool_restore_slab(struct pool *pool, uint64_t size, bool shared, void *memory);
struct pool_block *pool_restore_block(struct pool *pool, struct pool_slab *slab, uint64_t offset,
                                      uint64_t size);

// Removes an empty slab and gives back its memory, or NULL if there is none. Unless `any`, it takes
// only a slab that is retired, or that was empty at the last pool_age and has been ever since.
void *pool_shrink(struct pool *pool, bool any);
void pool_age(struct pool *pool);
uint64_t pool_empty_bytes(const struct pool *pool); // in slabs that hold no block
