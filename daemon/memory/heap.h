// One device's memory, in two arenas. Buffers come from the general one, and large workspaces
// borrow from it. The reserve holds only small workspaces, and any job can be cut to fit one of
// those: so however many buffers there are, a job waits only for other jobs to end.
#pragma once

#include "arena.h"

struct heap {
    struct arena general, reserve;
    uint64_t borrowed_bytes;
    bool borrowing_barred; // until some is returned, for someone is waiting for that
    bool reserve_wanted;   // likewise

    TAILQ_HEAD(, replica) replicas; // that are filled; the least recently used is first
    uint64_t replica_bytes;         // also of those that are not, or that only jobs still hold
    bool (*shed)(struct heap *);    // drops the first, if there is one
};

bool heap_init(struct heap *heap, struct memories *memories, struct device *device,
               struct error *error);
void heap_destroy(struct heap *heap);
// A slab of the last gemmd's, which is kept even if the pool is now too small for it. On success
// the descriptor is the heap's.
struct pool_slab *heap_restore_slab(struct heap *heap, int descriptor, uint64_t size, bool shared,
                                    struct error *error);
// So that the first small job finds its memory mapped. A failure here shows in that job.
void heap_warm_up(struct heap *heap);

// The most workspace that a job should plan for. It depends on the buffers alone, not on which jobs
// happen to be running. A `frugal` job gets what the reserve is sure to give in time.
uint64_t heap_workspace_limit(const struct heap *heap, bool frugal);
enum readiness heap_take_workspace(struct heap *heap, uint64_t size, struct pool_block **block,
                                   struct error *error);
// Gives a workspace one more holder, who returns it like the first. But not while anyone waits for
// memory, from whom a run of holders could keep it for ever.
bool heap_share_workspace(const struct heap *heap, struct pool_block *block);
void heap_return_workspace(struct heap *heap, struct pool_block *block);
// Bytes that buffers could have, once workspaces and replicas had made way.
uint64_t heap_room(const struct heap *heap);
// A block for a buffer, for which replicas go. If it `may_wait`, also those that are in use.
enum readiness heap_take_from_replicas(struct heap *heap, uint64_t size, bool alone, bool may_wait,
                                       struct pool_block **block, struct error *error);
