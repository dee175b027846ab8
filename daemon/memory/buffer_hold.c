// Who holds a buffer, who is charged for it, and its end.
#include <stdlib.h>

#include "buffer.h"

static void charge(const struct buffer *buffer, struct account *user, bool pays)
{
    uint64_t size = buffer->block ? buffer->block->size : 0;
    user->device_bytes = pays ? user->device_bytes + size : user->device_bytes - size;
}

static bool is_held_by_owner(const struct buffer *buffer)
{
    return buffer->references > buffer->guest_references;
}

static void charge_owner(const struct buffer *buffer, bool pays)
{
    const struct guest *guest;
    charge(buffer, buffer->owner, pays);
    SLIST_FOREACH(guest, &buffer->guests, link)
    {
        if (guest->references > 0)
            charge(buffer, guest->account, !pays);
    }
}

static struct guest *find_guest(const struct buffer *buffer, const struct account *user)
{
    struct guest *guest = SLIST_FIRST(&buffer->guests);
    while (guest && guest->account != user)
        guest = SLIST_NEXT(guest, link);
    return guest;
}

static void destroy(struct buffer *buffer)
{
    if (buffer->on_destroy)
        buffer->on_destroy(buffer);
    if (buffer->is_replica && buffer->block)
        buffer->heap->replica_bytes -= buffer->block->size;
    buffer->owner->descriptors -= buffer_has_descriptor(buffer);
    if (buffer->host) {
        account_unpin(buffer->owner, buffer->size);
        memory_destroy(buffer->host);
    }
    if (buffer->block && !buffer->store)
        arena_free(buffer->block);
    for (struct guest *guest = SLIST_FIRST(&buffer->guests), *next; guest; guest = next) {
        next = SLIST_NEXT(guest, link);
        free(guest);
    }
    free(buffer);
}

// Gives the buffer that owns the memory, which is where the charging is done.
static struct buffer *pass_release_on(struct buffer *buffer)
{
    struct buffer *store = buffer->store;
    if (!store)
        return buffer;
    while (buffer && --buffer->references == 0) {
        struct buffer *whole = buffer->whole;
        destroy(buffer);
        buffer = whole;
    }
    return store;
}

// Without memory for a guest's record, the reference is the owner's.
struct buffer *buffer_hold_for(struct buffer *held, struct account *user)
{
    struct buffer *buffer = held->store ? held->store : held;
    struct guest *guest = find_guest(buffer, user);
    if (!guest && user && user != buffer->owner && (guest = calloc(1, sizeof *guest))) {
        guest->account = user;
        SLIST_INSERT_HEAD(&buffer->guests, guest, link);
    }
    if (!guest && !is_held_by_owner(buffer))
        charge_owner(buffer, true);
    if (guest && guest->references++ == 0 && !is_held_by_owner(buffer))
        charge(buffer, guest->account, true);
    buffer->guest_references += guest != NULL;
    buffer->references++;
    held->references += held != buffer;
    return held;
}

void buffer_release_for(struct buffer *held, struct account *user)
{
    struct buffer *buffer = pass_release_on(held);
    struct guest *guest = find_guest(buffer, user);
    buffer->references--;
    if (guest && guest->references > 0) {
        buffer->guest_references--;
        if (--guest->references == 0 && !is_held_by_owner(buffer))
            charge(buffer, guest->account, false);
    } else if (!is_held_by_owner(buffer)) {
        charge_owner(buffer, false);
    }
    if (buffer->references == 0)
        destroy(buffer);
}

struct buffer *buffer_hold(struct buffer *held)
{
    return buffer_hold_for(held, NULL);
}

void buffer_release(struct buffer *held)
{
    buffer_release_for(held, NULL);
}

// Moving

void buffer_choose_heap(struct buffer *buffer, struct heap *heap)
{
    buffer->heap = heap;
    buffer->device = heap->general.device;
}

static void take_place(struct buffer *buffer, struct heap *heap, struct pool_block *block)
{
    charge(buffer, buffer->owner, false);
    buffer_choose_heap(buffer, heap);
    buffer->block = block;
    buffer->read_by = 0;
    charge(buffer, buffer->owner, true);
}

void buffer_trade_places(struct buffer *buffer, struct buffer *replica)
{
    struct heap *heap = buffer->heap;
    struct pool_block *block = buffer->block;
    replica->heap->replica_bytes -= replica->block->size;
    replica->is_replica = false;
    take_place(buffer, replica->heap, replica->block);
    take_place(replica, heap, block);
}
