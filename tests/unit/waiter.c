#include "policy/waiter.h"

#include <criterion/criterion.h>

Test(waiter, the_earliest_alarm_counts_and_waking_clears_it)
{
    struct waiters waiters;
    struct waiter early = {.all = &waiters}, late = {.all = &waiters};
    waiters_init(&waiters);
    cr_expect_eq(waiters.alarm_ns, UINT64_MAX);

    waiter_wait_until(&early, 100);
    waiter_wait_until(&late, 200);
    cr_expect_eq(waiters.alarm_ns, 100);
    cr_expect_null(waiters_take(&waiters));

    waiters_wake(&waiters);
    cr_expect_eq(waiters.alarm_ns, UINT64_MAX);
    cr_expect_eq(waiters_take(&waiters), &early);
    cr_expect_eq(waiters_take(&waiters), &late);
}
