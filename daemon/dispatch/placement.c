#include "placement.h"

#include <math.h>

// NULL unless the operand has a block of some device, which the job uses.
static struct buffer *resident(const struct job *job, unsigned operand)
{
    struct buffer *buffer = job->operands[operand].buffer;
    bool is_used = job->operands[operand].role != ROLE_HELD || job->operation->is_dry;
    return buffer && buffer->block && is_used ? buffer : NULL;
}

// A client may have mapped an exportable buffer, and others may read a sealed one.
static bool may_move(const struct buffer *buffer)
{
    return !buffer->exportable && buffer->seals == 0 && !buffer->is_replica;
}

static bool is_there(const struct buffer *buffer, const struct device *device)
{
    return buffer->device == device || (buffer->published && replica_is_ready(buffer, device));
}

// Choosing

// Only a trial can tell: the free bytes may lie in small gaps, or be too few for a whole slab.
static bool has_room(struct heap *heap, const struct buffer *buffer)
{
    struct pool_block *block;
    if (heap->general.device->state != DEVICE_READY || heap_room(heap) < buffer->size)
        return false;
    enum readiness readiness = heap_take_from_replicas(heap, buffer->size, buffer->exportable, true,
                                                       &block, &(struct error){0});
    if (readiness == READY)
        arena_free(block);
    return readiness != FAILED;
}

// Home first, then the others by their free bytes. If none has room, home will say so.
static struct heap *find_room(const struct job *job, const struct buffer *buffer)
{
    struct heap *heaps = job->queue->all->heaps, *home = &heaps[job->queue->home->index];
    struct heap *best = home;
    for (uint32_t tried = 0; best && !has_room(best, buffer);) {
        tried |= UINT32_C(1) << (best - heaps);
        best = NULL;
        for (unsigned i = 0; i < job->device->all->count; i++) {
            if (!(tried >> i & 1) && (!best || heap_room(&heaps[i]) > heap_room(best)))
                best = &heaps[i];
        }
    }
    return best ? best : home;
}

// NULL if the job may run anywhere.
static struct device *required_device(const struct job *job)
{
    if (job->naming && job->naming->matrix)
        return job->naming->matrix->device;
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        struct buffer *output = job_output(job, operand);
        if (!output || output->host || (output->block && may_move(output)))
            continue;
        if (!output->block && output->may_go_anywhere)
            buffer_choose_heap(output, find_room(job, output));
        return output->device;
    }
    return NULL;
}

// The bytes that must be brought, and less than one more to settle a tie.
static double cost_on(const struct job *job, const struct device *device)
{
    double cost = device == job->queue->home ? 0 : 0.25 - 0.125 / (double)(device->jobs + 1);
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        const struct buffer *buffer = resident(job, operand);
        if (buffer && !is_there(buffer, device))
            cost += (double)buffer->size + 1;
    }
    return cost + (device->state == DEVICE_READY ? 0 : 0.5);
}

static bool has_its_names_on(const struct job *job, const struct device *device)
{
    bool has_names = false;
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        const struct buffer *buffer = resident(job, operand);
        if (buffer && buffer->published && !is_there(buffer, device))
            return false;
        has_names |= buffer && buffer->published && buffer->device != device;
    }
    return has_names;
}

static bool may_try(const struct job *job, const struct device *device)
{
    return !device->given_up && !(job->full_devices >> device->index & 1);
}

// Private buffers that have followed a name come home once it has a replica there, or all of its
// clients would stay on one device.
static struct device *best_device(const struct job *job)
{
    struct devices *all = job->device->all;
    struct device *home = job->queue->home, *best = NULL;
    if (home->state == DEVICE_READY && may_try(job, home) && has_its_names_on(job, home))
        return home;
    double least = INFINITY;
    for (struct device *device = all->list; device < all->list + all->count; device++) {
        double cost = may_try(job, device) ? cost_on(job, device) : INFINITY;
        best = cost < least ? device : best;
        least = fmin(least, cost);
    }
    return best;
}

static void note_uses(const struct job *job)
{
    struct device *home = job->queue->home;
    if (job->device == home || home->state != DEVICE_READY || !job->operation->is_counted)
        return;
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        struct buffer *buffer = resident(job, operand);
        if (buffer && buffer->published && !buffer->is_replica && !is_there(buffer, home))
            replica_note_use(job->queue->all->replicas, buffer, home);
    }
}

// Bringing

static void read_instead(struct job *job, struct buffer *original, struct buffer *copy)
{
    struct account *user = job->queue->account;
    buffer_hold(original);
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        if (job->operands[operand].buffer != original)
            continue;
        job->operands[operand].buffer = buffer_hold_for(copy, user);
        buffer_release_for(original, user);
    }
    buffer_release(original);
}

static bool holds_replica(const struct job *job)
{
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        if (job->operands[operand].buffer && job->operands[operand].buffer->is_replica)
            return true;
    }
    return false;
}

// The jobs ahead may still write a private buffer, or spoil it.
static enum readiness bring(struct job *job, unsigned operand, struct error *error)
{
    struct buffer *buffer = job->operands[operand].buffer, *copy;
    if (!buffer->published && TAILQ_PREV(job, job_list, link))
        return WAITING;
    if (job->operands[operand].role == ROLE_READ &&
        !buffer_is_readable(buffer, job_key(job, operand), error))
        return FAILED;
    struct replica_need need = {buffer, job->device, job->arrived_ns, !holds_replica(job)};
    enum readiness readiness = replica_get(job->queue->all->replicas, &need, &copy, error);
    if (readiness != READY)
        return readiness;
    if (may_move(buffer))
        buffer_trade_places(buffer, copy);
    else
        read_instead(job, buffer, copy);
    buffer_release(copy);
    return READY;
}

static enum readiness bring_all(struct job *job, struct error *error)
{
    enum readiness readiness = READY;
    for (unsigned operand = 0; operand < job->operation->operand_count && readiness == READY;
         operand++) {
        const struct buffer *buffer = resident(job, operand);
        if (buffer && buffer->device != job->device && !job->operation->is_dry)
            readiness = bring(job, operand, error);
    }
    return readiness;
}

enum readiness placement_place(struct job *job, struct error *error)
{
    for (bool is_first = true;; is_first = false) {
        struct device *required = required_device(job);
        struct device *device = required ? required : best_device(job);
        if (!device && !is_first)
            return FAILED;
        job_move(job, device ? device : job->device);
        enum readiness readiness = bring_all(job, error);
        job->is_placed = readiness == READY;
        if (job->is_placed)
            note_uses(job);
        if (readiness != FAILED || error->code != GEMMD_OUT_OF_MEMORY || required)
            return readiness;
        job->full_devices |= UINT32_C(1) << job->device->index;
    }
}
