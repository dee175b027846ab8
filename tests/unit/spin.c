// When a thread stays awake, on a clock of the test's own.
#include "link/spin.h"

#include <criterion/criterion.h>
#include <limits.h>

#define US UINT64_C(1000)
#define MS (1000 * US)

static struct spin spin;
static uint64_t now = 1000 * MS;

static void start(uint64_t longest_ns, long processors)
{
    spin_init(&spin, longest_ns);
    spin.has_cores = true;
    spin.crowd.processors = processors;
}

// Each is a request and its completion.
static void serve(unsigned jobs, uint64_t pause_ns)
{
    while (jobs-- > 0) {
        spin_note_work(&spin, now += pause_ns);
        spin_note_work(&spin, now += 30 * US);
    }
}

Test(spin, short_pauses_are_sat_out_and_an_idle_thread_sleeps)
{
    start(5 * MS, LONG_MAX);
    serve(3, 3 * MS);
    cr_assert(spin_goes_on(&spin, now + 4 * MS, false));
    cr_assert_not(spin_goes_on(&spin, now + 5 * MS, false));
    cr_assert_not(spin_goes_on(&spin, now + 5 * MS, true));
}

Test(spin, pauses_that_cannot_be_sat_out_are_slept_through)
{
    start(5 * MS, LONG_MAX);
    for (unsigned i = 0; i < 4; i++) {
        serve(1, 13 * MS);
        serve(1, 1 * MS);
        cr_assert_not(spin_goes_on(&spin, now + 1 * MS, false));
    }
}

Test(spin, a_machine_without_an_idle_processor_gets_its_cores_back)
{
    start(5 * MS, 0);
    serve(3, 3 * MS);
    cr_assert(spin_goes_on(&spin, now + 20 * US, false));
    cr_assert_not(spin_goes_on(&spin, now + 100 * US, true));
    spin_note_work(&spin, now += 200 * US);
    cr_assert_not(spin_goes_on(&spin, now, true)); // it still knows
    cr_assert_not(spin_goes_on(&spin, now + 1 * MS, false));
}

Test(spin, a_machine_that_was_calm_is_not_asked_again_during_a_short_wait)
{
    start(5 * MS, LONG_MAX);
    serve(3, 3 * MS);
    cr_assert(spin_goes_on(&spin, now + 100 * US, true));
    spin.crowd.processors = 0;
    serve(1, 3 * MS);
    cr_assert(spin_goes_on(&spin, now + 200 * US, true));
    cr_assert_not(spin_goes_on(&spin, now + 300 * US, true));
    serve(1, 3 * MS);
    cr_assert_not(spin_goes_on(&spin, now + 100 * US, true));
}

Test(spin, a_job_after_a_long_pause_is_awaited_awake)
{
    start(5 * MS, LONG_MAX);
    spin_note_work(&spin, now += 1000 * MS);
    cr_assert(spin_goes_on(&spin, now + 100 * US, true));
    cr_assert_not(spin_goes_on(&spin, now + 100 * US, false));
}

Test(spin, a_spin_time_of_zero_never_spins)
{
    start(0, LONG_MAX);
    serve(20, 10 * US);
    cr_assert_not(spin_goes_on(&spin, now, true));
}

Test(spin, a_long_task_is_awaited_awake_and_so_is_the_next_request)
{
    start(5 * MS, LONG_MAX);
    spin_note_work(&spin, now += 1000 * MS);
    cr_assert(spin_goes_on(&spin, now + 2 * MS, true));
    spin_note_work(&spin, now += 2 * MS);
    cr_assert(spin_goes_on(&spin, now + 100 * US, false));
    cr_assert_not(spin_goes_on(&spin, now + 1 * MS, false));
}
