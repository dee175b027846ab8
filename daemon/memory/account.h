// A user, as the socket's credentials tell: what they hold, and their share of each device.
// An account lasts as long as the daemon.
#pragma once

#include "devices/device.h"
#include "protocol/operand.h"

// Pinned memory that a connection keeps for later, and that is taken back if another needs room.
struct loan {
    struct account *account;              // NULL unless it is among the idle
    void (*take_back)(struct loan *loan); // which withdraws it
    TAILQ_ENTRY(loan) link;
};

struct accounts {
    TAILQ_HEAD(, loan) idle; // the oldest first
    struct limits *limits;
    struct waiters *waiters; // woken when an account gets its name
    LIST_HEAD(, account) list;
    uint64_t pinned_bytes;
    RB_HEAD(bindings, binding) names;            // everyone's
    RB_HEAD(publications, binding) publications; // the same, by their matrices' ids
    uint64_t last_publication; // it starts at random, so that no two daemons give the same
    uint64_t *inherited;       // the ids that had names as this daemon began, whatever came since
    size_t inherited_count;
    struct manifest *manifest;
};

struct account {
    struct accounts *all;
    uid_t uid;
    char name[NAME_SIZE]; // the number, if the user has no name
    bool named;           // the look-up has ended; the user's connections wait for that
    uv_work_t lookup;
    char found_name[NAME_SIZE];

    uint64_t connections, descriptors, names, pinned_bytes, device_bytes, buffered_bytes;
    unsigned abandoned[MAX_DEVICES]; // host buffers that were freed before the worker answered
    double device_microseconds;
    struct scheduler_user shares[MAX_DEVICES][RESOURCE_COUNT];
    LIST_ENTRY(account) link;
};

struct account *account_get(struct accounts *all, uid_t uid); // NULL without memory
// By name or number, among those who have connected.
struct account *account_find(struct accounts *all, struct bytes name);
bool accounts_are_named(const struct accounts *all);
void accounts_destroy(struct accounts *all);

// Pinned memory is limited for each user and in all. Idle loans make way for it.
bool account_pin(struct account *account, uint64_t bytes, struct error *error);
void account_unpin(struct account *account, uint64_t bytes);
void account_offer(struct account *account, struct loan *loan);
void account_withdraw(struct loan *loan); // if it is on offer
