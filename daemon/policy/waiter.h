// How a lower room gets a higher one to act without calling it: it wakes a waiter, and the owner
// takes that from the list later in the turn.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

// The struct in which `pointer` is the `member`.
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

TAILQ_HEAD(waiter_list, waiter);

struct waiters {
    struct waiter_list woken, waiting;
    uint64_t alarm_ns; // when their owner is to wake them at the latest, or UINT64_MAX
};

struct waiter {
    struct waiters *all;
    struct waiter_list *list; // that it is on, if any
    TAILQ_ENTRY(waiter) link;
};

void waiters_init(struct waiters *waiters);
// All that wait, oldest first. They go before those woken already, or whoever has just given
// something back could always take it again.
void waiters_wake(struct waiters *waiters);
struct waiter *waiters_take(struct waiters *waiters); // the first of the woken, or NULL

void waiter_wake(struct waiter *waiter);
void waiter_wait(struct waiter *waiter); // unless it is woken already
// The same, until `alarm_ns` at the latest. Whoever is woken sooner must ask again.
void waiter_wait_until(struct waiter *waiter, uint64_t alarm_ns);
void waiter_leave(struct waiter *waiter);
