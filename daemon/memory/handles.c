#include "handles.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

enum {
    LEAST_CAPACITY = 8,
};

static int compare(const void *number, const void *entry)
{
    uint64_t wanted = *(const uint64_t *)number, found = ((const struct handle *)entry)->number;
    return (wanted > found) - (wanted < found);
}

static int compare_identities(const void *one, const void *other)
{
    uint64_t x = ((const struct buffer *)one)->identity;
    uint64_t y = ((const struct buffer *)other)->identity;
    return (x > y) - (x < y);
}

static struct handle *find(const struct handles *handles, uint64_t number, const char *key,
                           struct error *error)
{
    struct handle *handle = NULL;
    if (handles->length > 0)
        handle = bsearch(&number, handles->entries, handles->length, sizeof *handle, compare);
    if (handle && handle->buffer)
        return handle;
    if (number > 0 && number <= handles->last_lost)
        error_set(error, GEMMD_NOT_FOUND,
                  "%s: its buffer was lost when the daemon restarted, which only host buffers and "
                  "matrices that still have a name outlive",
                  key);
    else
        error_set(error, GEMMD_NOT_FOUND, "%s: this connection has no buffer %" PRIu64, key,
                  number);
    return NULL;
}

static bool resize(struct handles *handles, size_t capacity)
{
    struct handle *entries = reallocarray(handles->entries, capacity, sizeof *entries);
    if (!entries)
        return false;
    handles->entries = entries;
    handles->capacity = capacity;
    return true;
}

static void drop(struct handles *handles, struct handle *handle)
{
    if (handle->buffer->host)
        tdelete(handle->buffer, &handles->memfds, compare_identities);
    buffer_release_for(handle->buffer, handles->user);
    handle->buffer = NULL;
    handles->count--;
}

static void close_gaps(struct handles *handles)
{
    size_t kept = 0;
    for (size_t i = 0; i < handles->length; i++) {
        if (handles->entries[i].buffer)
            handles->entries[kept++] = handles->entries[i];
    }
    handles->length = kept;
    if (handles->capacity > 4 * (kept + LEAST_CAPACITY))
        resize(handles, 2 * kept + LEAST_CAPACITY);
}

uint64_t handles_add(struct handles *handles, struct buffer *buffer, struct error *error)
{
    if (handles->length == handles->capacity &&
        !resize(handles, 2 * handles->capacity + LEAST_CAPACITY))
        return error_from_errno(error, "cannot keep track of another buffer");
    handles->entries[handles->length++] =
        (struct handle){++handles->last_number, buffer_hold_for(buffer, handles->user)};
    handles->count++;
    if (buffer->host)
        handles->has_aliases |= tfind(buffer, &handles->memfds, compare_identities) ||
                                !tsearch(buffer, &handles->memfds, compare_identities);
    return handles->last_number;
}

struct buffer *handles_find(const struct handles *handles, uint64_t number, const char *key,
                            struct error *error)
{
    struct handle *handle = find(handles, number, key, error);
    return handle ? handle->buffer : NULL;
}

void handles_spoil_aliases(struct handles *handles, const struct buffer *output)
{
    struct buffer **found = tfind(output, &handles->memfds, compare_identities);
    if (found)
        (*found)->spoiled = true;
    for (size_t i = 0; handles->has_aliases && i < handles->length; i++) {
        struct buffer *buffer = handles->entries[i].buffer;
        if (buffer && buffer->identity == output->identity)
            buffer->spoiled = true;
    }
}

bool handles_resume(struct handles *handles, uint64_t next, struct error *error)
{
    if (next == 0)
        return true;
    if (next <= handles->last_number || next > INT64_MAX)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "buffer: it must be above the last handle, %" PRIu64 ", and below 2^63",
                         handles->last_number);
    handles->last_lost = handles->last_number = next - 1;
    return true;
}

bool handles_remove(struct handles *handles, uint64_t number, struct error *error)
{
    struct handle *handle = find(handles, number, "buffer", error);
    if (!handle)
        return false;
    drop(handles, handle);
    if (handles->count < handles->length / 2)
        close_gaps(handles);
    return true;
}

void handles_destroy(struct handles *handles)
{
    account_withdraw(&handles->loan);
    for (size_t i = 0; i < handles->length; i++) {
        if (handles->entries[i].buffer)
            drop(handles, &handles->entries[i]);
    }
    free(handles->entries);
    *handles = (struct handles){.user = handles->user};
}

bool handles_begin(struct handles *handles, struct error *error)
{
    account_withdraw(&handles->loan);
    handles->has_begun = !handles->were_taken_back;
    handles->were_taken_back = false;
    return handles->has_begun ||
           error_set(error, GEMMD_NOT_FOUND, "begin: the buffers that were lent have been freed");
}

static void take_back(struct loan *loan)
{
    struct handles *handles = CONTAINER_OF(loan, struct handles, loan);
    for (size_t i = 0; i < handles->length; i++) {
        struct handle *handle = &handles->entries[i];
        if (handle->buffer && handle->buffer->is_lent) {
            drop(handles, handle);
            handles->were_taken_back = true;
        }
    }
    close_gaps(handles);
    account_withdraw(loan);
}

void handles_end(struct handles *handles)
{
    handles->has_begun = false;
    handles->loan.take_back = take_back;
    account_offer(handles->user, &handles->loan);
}
