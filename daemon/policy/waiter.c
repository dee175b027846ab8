#include "waiter.h"

static void move(struct waiter *waiter, struct waiter_list *list)
{
    if (waiter->list == list)
        return;
    if (waiter->list)
        TAILQ_REMOVE(waiter->list, waiter, link);
    if (list)
        TAILQ_INSERT_TAIL(list, waiter, link);
    waiter->list = list;
}

void waiters_init(struct waiters *waiters)
{
    TAILQ_INIT(&waiters->woken);
    TAILQ_INIT(&waiters->waiting);
    waiters->alarm_ns = UINT64_MAX;
}

void waiters_wake(struct waiters *waiters)
{
    waiters->alarm_ns = UINT64_MAX;
    for (struct waiter *last; (last = TAILQ_LAST(&waiters->waiting, waiter_list));) {
        waiter_leave(last);
        TAILQ_INSERT_HEAD(&waiters->woken, last, link);
        last->list = &waiters->woken;
    }
}

struct waiter *waiters_take(struct waiters *waiters)
{
    struct waiter *waiter = TAILQ_FIRST(&waiters->woken);
    if (waiter)
        waiter_leave(waiter);
    return waiter;
}

void waiter_wake(struct waiter *waiter)
{
    move(waiter, &waiter->all->woken);
}

void waiter_wait(struct waiter *waiter)
{
    if (!waiter->list)
        move(waiter, &waiter->all->waiting);
}

void waiter_wait_until(struct waiter *waiter, uint64_t alarm_ns)
{
    waiter_wait(waiter);
    if (alarm_ns < waiter->all->alarm_ns)
        waiter->all->alarm_ns = alarm_ns;
}

void waiter_leave(struct waiter *waiter)
{
    move(waiter, NULL);
}
