#include <criterion/criterion.h>
#include <math.h>

#include "bench/stopwatch.h"
#include "support/seeded.h"

TestSuite(bench_stopwatch, .timeout = 60);

struct actor {
    double microseconds, scatter;
    uint64_t state;
    unsigned turns;
};

static double act(void *context)
{
    struct actor *actor = context;
    actor->turns++;
    return actor->microseconds * (1 + actor->scatter * seeded_uniform(&actor->state));
}

struct outcome {
    double speed_up, error;
    unsigned rounds;
};

static struct outcome race(double speed_up, double scatter, uint64_t seed, double most)
{
    struct actor actors[] = {{1000 / speed_up, scatter, 2 * seed, 0},
                             {1000, scatter, 2 * seed + 1, 0}};
    struct runner runners[] = {{.run = act, .context = &actors[0]},
                               {.run = act, .context = &actors[1]}};
    double error = stopwatch_race_closely(runners, 21, most);
    cr_assert_eq(actors[0].turns, actors[1].turns);
    return (struct outcome){runners[1].microseconds / runners[0].microseconds, error,
                            actors[0].turns - 1};
}

Test(bench_stopwatch, steady_or_distant_runners_get_no_more_rounds)
{
    cr_expect_eq(race(0.88, 0.01, 1, INFINITY).rounds, 21);
    cr_expect_eq(race(3, 0.3, 1, INFINITY).rounds, 21);
    cr_expect_eq(race(1.0 / 3, 0.3, 1, INFINITY).rounds, 21);
}

Test(bench_stopwatch, scattered_times_favour_neither_side)
{
    const double speed_ups[] = {0.85, 1, 1 / 0.85};
    for (size_t i = 0; i < sizeof speed_ups / sizeof *speed_ups; i++) {
        double sum = 0, squares = 0;
        for (uint64_t seed = 0; seed < 100; seed++) {
            double miss = log(race(speed_ups[i], 0.2, seed, INFINITY).speed_up / speed_ups[i]);
            sum += miss;
            squares += miss * miss;
        }
        cr_expect_lt(fabs(sum / 100), 0.01);
        cr_expect_lt(sqrt(squares / 100), 0.035, "21 rounds alone leave 0.06");
    }
}

Test(bench_stopwatch, a_race_that_stays_unclear_ends_and_says_so)
{
    struct outcome hurried = race(1, 0.9, 1, 1e5), patient = race(1, 0.9, 1, INFINITY);
    cr_expect(hurried.rounds > 35 && hurried.rounds < 70, "%u rounds", hurried.rounds);
    cr_expect_eq(patient.rounds, STOPWATCH_MAX_ROUNDS);
    cr_expect_gt(patient.error, 0.04);
}
