#include "race.h"

#include <math.h>
#include <string.h>

enum {
    MOST_LIBRARY_PLANS = 2,
    // The model's errors are alike for all the plans of a route, so one route must not take every
    // place. Each of ours has some, and the further ones go to the best of either.
    PLANS_OF_A_ROUTE = 3,
    FURTHER_PLANS = 7,
    MOST_CHALLENGERS = 3, // in the final, for each favourite
    MOST_LAUNCHES = 16,
    BURST_MICROSECONDS = 120, // beside which the clock's half a microsecond is of no account
    LONGEST_LAUNCH_MICROSECONDS = 15,  // of the library, which so short a plan of ours may beat
    LONG_LAP_MICROSECONDS = 300,       // a launch that is timed only once a lap
    REST_LAPS = 2,                     // a rest is so many times as long as the lap before it
    LONGEST_REST_MICROSECONDS = 25000, // since a lap may have been held up
};

_Static_assert(2 + MOST_LIBRARY_PLANS + 2 * PLANS_OF_A_ROUTE + FURTHER_PLANS <= RACE_MOST_ENTRANTS,
               "they all fit, beside the two favourites");

// A plan is not timed if it is expected to take so many times as long as the best. The model knows
// less of the library, whose own first choice may in turn be far from its best.
static const double own_hopeless = 1.5, library_hopeless = 4, algorithms_hopeless = 1.6;

// A winner is clearly faster than the favourite. Long plans repeat to a few parts in a thousand.
static const double clearly_faster = 0.98, clearly_faster_long = 0.995;

// Clocks that differ by more say nothing of the plans: one is unknown, or was disturbed.
static const double widest_clock_ratio = 1.25;

static const double near_winner = 1.05;       // in the heat
static const double probe_tolerance = 0x1p-5; // of the largest probe: FP8 sums have few bits

// The workspace

// With the least pitches that keep its alignment, since it may be a block of a huge matrix.
static void compact(struct view *view, uint64_t *end)
{
    uint64_t alignment = view_alignment(view), size = dtype_size(view->dtype);
    uint64_t multiple = view->rounded ? VIEW_EXTENT_MULTIPLE : 1;
    uint64_t lines = round_up(view_lines(view), multiple);
    uint64_t pitch = round_up(round_up(view_line_length(view), multiple) * size, alignment) / size;
    if (lines > 1)
        *(view_layout(view) == VIEW_ROW_MAJOR ? &view->row_stride : &view->col_stride) = pitch;
    if (view->batch_stride > 0)
        view->batch_stride = lines * pitch;
    view->start = *end;
    if (view_alignment(view) > alignment)
        view->start += alignment;
    *end = round_up(view->start + view_span(view), VIEW_MAX_ALIGNMENT);
}

static void lay_out(struct race *race, const struct product *product)
{
    race->product = *product;
    race->product.options.is_launch_bound = false;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct view *view = &race->product.operands[operand];
        if (operand == OPERAND_D || product_reads(product, operand))
            compact(view, &race->workspace_size);
        else
            *view = (struct view){0};
    }
}

static void add_scratch(struct race *race)
{
    uint64_t size = 0;
    for (unsigned i = 0; i < race->count; i++) {
        uint64_t wanted = race->entrants[i].plan.scratch_size;
        size = wanted > size ? wanted : size;
    }
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        uint64_t span = operand == OPERAND_D ? 0 : view_span(&race->product.operands[operand]);
        size = span > size ? span : size;
    }
    size = round_up(size, VIEW_MAX_ALIGNMENT);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (view_is_present(&race->product.operands[operand]))
            race->product.operands[operand].start += size;
    }
    race->workspace_size += size;
}

// Entrants

static bool is_library(const struct plan *plan)
{
    return route_without_repack(plan->route) == GEMMD_ROUTE_CUBLASLT;
}

static unsigned enter(struct race *race, const struct plan *plan)
{
    char name[PLAN_NAME_SIZE], other[PLAN_NAME_SIZE];
    plan_candidates_name(plan, name);
    for (unsigned i = 0; i < race->count; i++) {
        plan_candidates_name(&race->entrants[i].plan, other);
        if (strcmp(name, other) == 0 && race->entrants[i].plan.algorithm == plan->algorithm)
            return i;
    }
    race->entrants[race->count].plan = *plan;
    return race->count++;
}

// Enters up to `most` of the candidates on a route, the most promising first, and uses them up.
static void enter_best(struct race *race, struct plan_candidates *candidates, gemmd_route route,
                       unsigned most, double limit)
{
    for (; most > 0; most--) {
        struct plan *best = NULL;
        for (struct plan *plan = candidates->plans; plan < candidates->plans + candidates->count;
             plan++) {
            bool fits = route == GEMMD_ROUTE_AUTO ? !is_library(plan)
                                                  : route_without_repack(plan->route) == route;
            if (fits && plan->microseconds <= (best ? best->microseconds : limit))
                best = plan;
        }
        if (!best)
            return;
        enter(race, best);
        best->microseconds = INFINITY;
    }
}

bool race_begin(struct race *race, enum race_kind kind, const struct product *product,
                const struct device_traits *device, const struct tuning *tuning,
                struct error *error)
{
    *race = (struct race){.kind = kind};
    tuning_key(product, race->key);
    lay_out(race, product);
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &race->product, device);
    if (kind == RACE_PLANS)
        tuning_correct(tuning, product, &candidates);
    double best = INFINITY;
    for (size_t i = 0; i < candidates.count; i++)
        best = fmin(best, candidates.plans[i].microseconds);

    if (kind == RACE_ROUTES) {
        for (gemmd_route route = GEMMD_ROUTE_AUTO + 1; (int)route < ROUTE_COUNT; route++)
            enter_best(race, &candidates, route, 1, library_hopeless * best);
    } else {
        for (unsigned is_launch_bound = 0; is_launch_bound < 2; is_launch_bound++) {
            struct product asked = race->product;
            struct plan plan;
            asked.options.is_launch_bound = is_launch_bound;
            if (!plan_choose_by_rates(&asked, device, tuning, &plan, error))
                return false;
            race->favourites[is_launch_bound] = enter(race, &plan);
        }
        enter_best(race, &candidates, GEMMD_ROUTE_CUBLASLT, MOST_LIBRARY_PLANS,
                   library_hopeless * best);
        double limit = fmax(own_hopeless * best, LONGEST_LAUNCH_MICROSECONDS);
        enter_best(race, &candidates, GEMMD_ROUTE_TMA, PLANS_OF_A_ROUTE, limit);
        enter_best(race, &candidates, GEMMD_ROUTE_PADDED, PLANS_OF_A_ROUTE, limit);
        enter_best(race, &candidates, GEMMD_ROUTE_AUTO, FURTHER_PLANS, limit);
    }
    add_scratch(race);
    race->is_long = best >= PLAN_SHORT_MICROSECONDS;
    return true;
}

// Judging

// As the planner weighs its predictions. But no stream of jobs is faster than their launches.
static double score(const struct race *race, const struct race_entrant *entrant,
                    bool is_launch_bound)
{
    struct plan plan = entrant->plan;
    plan.microseconds = entrant->microseconds;
    if (plan.microseconds == 0)
        return INFINITY;
    if (is_launch_bound && race->entrants->plan.microseconds < PLAN_SHORT_MICROSECONDS)
        return plan_time_with_launches(&plan);
    return fmax(plan.microseconds, entrant->launching);
}

static const struct race_entrant *favourite(const struct race *race, bool is_launch_bound)
{
    return &race->entrants[race->favourites[is_launch_bound]];
}

// The best of those that are finalists, or of those that are not.
static unsigned leader(const struct race *race, bool is_launch_bound, bool among_finalists,
                       double *least)
{
    unsigned best = 0;
    *least = INFINITY;
    for (unsigned i = 0; i < race->count; i++) {
        double time = score(race, &race->entrants[i], is_launch_bound);
        if (race->entrants[i].is_finalist == among_finalists && time < *least) {
            best = i;
            *least = time;
        }
    }
    return best;
}

// What a plan must score under, to take the favourite's place.
static double bar_of(const struct race *race, bool is_launch_bound)
{
    return (race->is_long ? clearly_faster_long : clearly_faster) *
           score(race, favourite(race, is_launch_bound), is_launch_bound);
}

static const struct race_entrant *winner(const struct race *race, bool is_launch_bound)
{
    double least;
    unsigned best = leader(race, is_launch_bound, true, &least);
    return least < bar_of(race, is_launch_bound) ? &race->entrants[best]
                                                 : favourite(race, is_launch_bound);
}

static void enter_algorithms(struct race *race)
{
    double best = INFINITY;
    for (unsigned i = 0; i < race->count; i++) {
        if (race->entrants[i].microseconds > 0)
            best = fmin(best, score(race, &race->entrants[i], false));
    }
    for (unsigned i = 0, count = race->count; i < count; i++) {
        struct plan plan = race->entrants[i].plan;
        double time = race->entrants[i].microseconds;
        if (!is_library(&plan) || time == 0 || time > algorithms_hopeless * best)
            continue;
        while (++plan.algorithm < PLAN_ALGORITHMS && race->count < RACE_MOST_ENTRANTS)
            enter(race, &plan);
    }
    race->has_algorithms = true;
}

static void choose_finalists(struct race *race)
{
    for (unsigned is_launch_bound = 0; is_launch_bound < 2; is_launch_bound++) {
        struct race_entrant *kept = &race->entrants[race->favourites[is_launch_bound]];
        double first, time, bar = bar_of(race, is_launch_bound);
        leader(race, is_launch_bound, true, &first);
        for (unsigned i = 0; i < MOST_CHALLENGERS; i++) {
            unsigned next = leader(race, is_launch_bound, false, &time);
            first = fmin(first, time);
            if (time < bar && time < near_winner * first)
                race->entrants[next].is_finalist = true;
        }
        kept->is_finalist |= first < bar;
    }
}

// Running

static bool runs_now(const struct race *race, const struct race_entrant *entrant)
{
    return race->round == 0 || (entrant->is_finalist && entrant->microseconds > 0);
}

static void advance(struct race *race)
{
    do {
        if (++race->next == race->count && race->kind == RACE_PLANS && !race->has_algorithms)
            enter_algorithms(race);
        if (race->next < race->count)
            continue;
        if (race->round++ == 0 && race->kind == RACE_PLANS)
            choose_finalists(race);
        race->next = 0;
    } while (race->round <= RACE_FINAL_ROUNDS && !runs_now(race, &race->entrants[race->next]));
}

// All bursts are alike, so that what a burst costs beside its launches favours nobody.
static struct lap next_lap(const struct race *race)
{
    double expected = race->entrants[race->kind == RACE_ROUTES ? race->next : 0].plan.microseconds;
    return (struct lap){
        .fills = race->round == 0 && race->next == 0,
        .launches = (unsigned)fmin(ceil(BURST_MICROSECONDS / expected), MOST_LAUNCHES),
        .bursts = expected < LONG_LAP_MICROSECONDS ? LAP_MOST_BURSTS : 1,
        .streams = expected < PLAN_SHORT_MICROSECONDS,
    };
}

const struct plan *race_next(const struct race *race, struct lap *lap)
{
    if (race->round > RACE_FINAL_ROUNDS)
        return NULL;
    *lap = next_lap(race);
    return &race->entrants[race->next].plan;
}

// The library's later algorithms are seldom used, and some have been wrong.
static bool agrees(const struct lap_result *result, const struct lap_result *reference)
{
    float largest = 0;
    for (unsigned i = 0; i < LAP_PROBES; i++)
        largest = fmaxf(largest, fabsf(reference->probes[i]));
    for (unsigned i = 0; i < LAP_PROBES; i++) {
        if (result->probes[i] != reference->probes[i] &&
            !(fabsf(result->probes[i] - reference->probes[i]) <= probe_tolerance * largest))
            return false;
    }
    return true;
}

static double median(const double times[3])
{
    return fmax(fmin(times[0], times[1]), fmin(fmax(times[0], times[1]), times[2]));
}

// A rested card slows its clock for a plan that draws more power, so plans can tie there although
// one needs a tenth fewer cycles. At its power limit, the card gives all the same clock. So a long
// plan is judged by the mean of its own time and the time that it would take at the first's clock.
static double judged_time(const struct race *race, const struct lap_result *result)
{
    double clock = result->megahertz, first = race->reference.megahertz;
    bool is_credible = fmax(clock, first) < widest_clock_ratio * fmin(clock, first);
    if (race->kind != RACE_PLANS || !race->is_long || !is_credible)
        return result->microseconds;
    return result->microseconds * sqrt(clock / first);
}

double race_take(struct race *race, const struct lap_result *result)
{
    _Static_assert(RACE_FINAL_ROUNDS == 3, "the median is of three");
    struct race_entrant *entrant = &race->entrants[race->next];
    double time = judged_time(race, result);
    struct lap lap = next_lap(race);
    if (race->reference.microseconds == 0) {
        race->reference = *result;
    } else if (time > 0 && !agrees(result, &race->reference)) {
        race->wrong++;
        time = 0;
    }
    if (race->round == 0 || result->launching < entrant->launching)
        entrant->launching = result->launching;
    if (race->round > 0)
        entrant->times[race->round - 1] = time;
    if (race->round == 0 || time == 0)
        entrant->microseconds = time;
    else if (race->round == RACE_FINAL_ROUNDS)
        entrant->microseconds = median(entrant->times);
    advance(race);
    return fmin(REST_LAPS * result->microseconds * lap_count_launches(&lap),
                LONGEST_REST_MICROSECONDS);
}

// The results

// If the favourite could not run, nothing is known of a gain.
static const struct race_entrant *baseline(const struct race *race, bool is_launch_bound)
{
    const struct race_entrant *kept = favourite(race, is_launch_bound);
    return kept->microseconds > 0 ? kept : winner(race, is_launch_bound);
}

bool race_record(const struct race *race, struct tuning_record *record)
{
    *record = (struct tuning_record){0};
    memcpy(record->key, race->key, sizeof record->key);
    for (unsigned is_launch_bound = 0; is_launch_bound < 2; is_launch_bound++) {
        const struct race_entrant *best = winner(race, is_launch_bound);
        struct tuning_choice *choice = &record->choices[is_launch_bound];
        plan_candidates_name(&best->plan, choice->plan);
        choice->algorithm = best->plan.algorithm;
        choice->microseconds = best->microseconds;
        choice->untuned = baseline(race, is_launch_bound)->microseconds;
    }
    return record->choices[0].microseconds > 0 && record->choices[1].microseconds > 0;
}

void race_gain(const struct race *race, bool is_launch_bound, double *before, double *after)
{
    *before = score(race, baseline(race, is_launch_bound), is_launch_bound);
    *after = score(race, winner(race, is_launch_bound), is_launch_bound);
}
