// A race finds the fastest plan for one product. It only decides what to time next and who has won:
// its owner has a device run each lap, and brings the result back.
//
// Every plan that has a chance runs once. If one beats the model's choice, the few best then take
// turns, so that all meet the same clock and heat.
//
// Some 13 ms of full load bring an H100 to its power limit. It then lowers its clock by up to a
// quarter, and whoever runs later would lose. So the device rests after each lap.
#pragma once

#include "lap.h"
#include "plan/tuning.h"

enum {
    RACE_MOST_ENTRANTS = 32,
    RACE_FINAL_ROUNDS = 3,
};

enum race_kind {
    RACE_PLANS,
    RACE_ROUTES, // only each route's best plan, once, beside what the built-in rates predict
};

struct race_entrant {
    struct plan plan;
    double times[RACE_FINAL_ROUNDS];
    double microseconds; // on the device; 0 until it has run, or if it is out
    double launching;    // the least that any lap saw
    bool is_finalist;
};

struct race {
    enum race_kind kind;
    bool is_long; // its plans are, so their launches are of no account
    char key[TUNING_KEY_SIZE];
    struct product product; // laid out anew in one workspace, behind the scratch
    uint64_t workspace_size;

    struct race_entrant entrants[RACE_MOST_ENTRANTS];
    unsigned count;
    unsigned favourites[2];      // the model's choices, by `is_launch_bound`
    bool has_algorithms;         // the library's later ones have been entered
    unsigned round, next;        // round 0 is the heat
    struct lap_result reference; // the first result, which the others must agree with
    unsigned wrong;              // plans that did not
};

// For a product that tuning_covers. Of `tuning`, only the factors count.
bool race_begin(struct race *race, enum race_kind kind, const struct product *product,
                const struct device_traits *device, const struct tuning *tuning,
                struct error *error);
// The plan to time now, or NULL once the race is over. It stays the same until race_take.
const struct plan *race_next(const struct race *race, struct lap *lap);
// Gives the microseconds for which the next lap, of any race, should wait.
double race_take(struct race *race, const struct lap_result *result);

// The winners, without a time. False if no plan could run.
bool race_record(const struct race *race, struct tuning_record *record);
// What a job takes, with the model's choice and with the winner.
void race_gain(const struct race *race, bool is_launch_bound, double *before, double *after);
