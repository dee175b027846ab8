// A user, as the socket's credentials tell: what they hold, and their share of each device.
// Accounts belong to the service, and last as long as it does.
#pragma once

#include <sys/queue.h>
#include <sys/types.h>
#include <uv.h>

#include "options.h"
#include "protocol/operand.h"
#include "scheduler.h"

struct service;

struct account {
    struct service *service;
    uid_t uid;
    char name[NAME_SIZE]; // the number, if the user has no name
    bool named;           // the look-up has ended; the user's connections wait for that
    uv_work_t lookup;
    char found_name[NAME_SIZE];

    uint64_t connections, descriptors, names, pinned_bytes, device_bytes, buffered_bytes;
    // Each device's `memory_asked` when the user last freed a buffer that it had yet to pin.
    uint64_t abandoned_at[MAX_DEVICES];
    double device_microseconds;
    struct scheduler_user shares[MAX_DEVICES];
    LIST_ENTRY(account) link;
};

struct account *account_get(struct service *service, uid_t uid); // NULL without memory
// By name or number, among those who have connected.
struct account *account_find(struct service *service, struct bytes name);
void account_destroy_all(struct service *service);

// Pinned memory is limited for each user and in all.
bool account_pin(struct account *account, uint64_t bytes, struct error *error);
void account_unpin(struct account *account, uint64_t bytes);
