// Wall time, for contenders that take turns.
#pragma once

#include <stddef.h>

enum {
    STOPWATCH_MAX_ROUNDS = 255,
};

struct runner {
    double (*run)(void *context); // one turn; returns its microseconds for each request
    void *context;
    double microseconds; // the median of its turns
    double turns[STOPWATCH_MAX_ROUNDS];
};

double stopwatch_now(void); // in microseconds, and the same in every process
// Each runner warms up with one turn more. One without `run` is passed over.
void stopwatch_race(struct runner *runners, size_t count, unsigned rounds);
// The same for two, with at least two rounds. More follow until the speed-up's estimated standard
// error is 2%, or either is far ahead, or their times add up to too much. Returns that estimate, as
// a share. After few rounds it tends to be low, since a low one ends the race.
double stopwatch_race_closely(struct runner runners[2], unsigned rounds, double most_microseconds);
// The least value that so large a fraction of them do not exceed. It sorts them.
double stopwatch_quantile(double *values, size_t count, double fraction);
