// A connection's table of buffers. A handle holds a reference, and its number is never used again.
#pragma once

#include "buffer.h"

struct handle {
    uint64_t number;
    struct buffer *buffer; // NULL once it is removed
};

// Zeroed but for its user, it is empty.
struct handles {
    struct account *user;
    struct loan loan; // of those that are lent
    bool has_begun, were_taken_back;
    struct handle *entries; // by number
    size_t length, capacity;
    size_t count; // of the entries that are not removed
    void *memfds; // a tree of the host buffers by identity, which has them all unless `has_aliases`
    bool has_aliases;
    uint64_t last_number;
    uint64_t last_lost; // the numbers up to this one were given by an earlier connection
};

// The new handle's number, or 0.
uint64_t handles_add(struct handles *handles, struct buffer *buffer, struct error *error);
// `key` names the handle in the error.
struct buffer *handles_find(const struct handles *handles, uint64_t number, const char *key,
                            struct error *error);
// Spoils those that have the same memfd as this host buffer, which may have lost its own handle.
void handles_spoil_aliases(struct handles *handles, const struct buffer *output);
// For a client that has connected again: the next handle has this number, unless that is 0.
bool handles_resume(struct handles *handles, uint64_t next, struct error *error);
bool handles_remove(struct handles *handles, uint64_t number, struct error *error);
void handles_destroy(struct handles *handles);

// A client keeps the buffers that it has lent from its `begin` to its `end`. The first fails, once,
// if they were taken back since the last.
bool handles_begin(struct handles *handles, struct error *error);
void handles_end(struct handles *handles);
