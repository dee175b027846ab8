#include "stopwatch.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

static const double FINE_ERROR = 0.02; // of a speed-up
static const double CLEAR_LEAD = 0.25; // as a logarithm, beyond four standard errors

double stopwatch_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static int compare(const void *one, const void *other)
{
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

double stopwatch_quantile(double *values, size_t count, double fraction)
{
    qsort(values, count, sizeof *values, compare);
    return values[(size_t)ceil(fraction * (double)count) - 1];
}

void stopwatch_race(struct runner *runners, size_t count, unsigned rounds)
{
    for (unsigned round = 0; round <= rounds; round++) {
        for (struct runner *runner = runners; runner < runners + count; runner++) {
            if (runner->run)
                runner->turns[round > 0 ? round - 1 : 0] = runner->run(runner->context);
        }
    }
    for (struct runner *runner = runners; runner < runners + count; runner++)
        runner->microseconds = stopwatch_quantile(runner->turns, rounds, 0.5);
}

// The standard error of a median, as a share of it. Whatever the distribution, that is half the
// distance between two quantiles.
static double estimate_error(struct runner *runner, unsigned rounds)
{
    double step = 0.5 / sqrt(rounds);
    runner->microseconds = stopwatch_quantile(runner->turns, rounds, 0.5);
    return log(stopwatch_quantile(runner->turns, rounds, 0.5 + step) /
               stopwatch_quantile(runner->turns, rounds, 0.5 - step)) /
           2;
}

double stopwatch_race_closely(struct runner runners[2], unsigned rounds, double most_microseconds)
{
    stopwatch_race(runners, 2, rounds);
    for (;; rounds++) {
        double error =
            hypot(estimate_error(&runners[0], rounds), estimate_error(&runners[1], rounds));
        double lead = fabs(log(runners[0].microseconds / runners[1].microseconds));
        double spent = rounds * (runners[0].microseconds + runners[1].microseconds);
        if (error <= FINE_ERROR || lead - 4 * error > CLEAR_LEAD || spent > most_microseconds ||
            rounds == STOPWATCH_MAX_ROUNDS)
            return error;
        for (struct runner *runner = runners; runner < runners + 2; runner++)
            runner->turns[rounds] = runner->run(runner->context);
    }
}
