// tune: races the plans of some products (race/race.h), and keeps the winners. Each race is a chunk
// of the job, with a workspace of its own, and each lap a task that waits for its turn.
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "link/spin.h"
#include "operands.h"
#include "policy/log.h"
#include "protocol/shape.h"
#include "race/calibration.h"
#include "table.h"
#include "tiling/tiling.h"

enum {
    MOST_RACES = 8,         // for the parts of one shape
    MOST_PARTS_TRIED = 64,  // beside the last
    LAP_MICROSECONDS = 300, // that the worker needs to set one up
};

enum subject {
    SUBJECT_SHAPE,
    SUBJECT_SEEN,
    SUBJECT_RATES,
    SUBJECT_SAVE,
};

// What the reply tells of the first race.
struct outcome {
    char product[SHAPE_NAME_SIZE];
    struct tuning_choice choice;
    double before, after;
};

struct tune {
    enum subject subject;
    struct product product; // the shape's, or the one that was seen
    unsigned seen;          // products that there were, with that one
    struct calibration calibration;
    uint64_t first_change; // of the tuning, as the job began
    struct race *race;     // while a chunk is planned
    unsigned races, plans;
    struct outcome outcome;
};

static bool admit_shape(struct tune *tune, char *line, struct error *error)
{
    struct shape shape = {0};
    const char *rule = shape_parse(line, &shape);
    if (rule)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "subject: it is not rates, seen or save, and in a shape %s", rule);
    struct memory_bounds bounds[OPERAND_COUNT];
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        bounds[operand] = (struct memory_bounds){operand, UINT64_MAX, "memory"};
    tune->product = shape_product(&shape);
    return validate_product(&tune->product, bounds, error);
}

static bool admit(struct job *job, const struct request *request, struct error *error)
{
    static const char *const words[] = {
        [SUBJECT_SEEN] = "seen", [SUBJECT_RATES] = "rates", [SUBJECT_SAVE] = "save"};
    struct tune *tune = job->tail;
    uid_t user = job->queue->account->uid;
    if (user != 0 && user != geteuid())
        return error_set(error, GEMMD_PERMISSION_DENIED,
                         "only root and the daemon's own user may tune, since it changes "
                         "everyone's plans");
    char text[SHAPE_LINE_SIZE];
    if (request->subject.size >= sizeof text)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "subject: it has %zu bytes, and may have %zu", request->subject.size,
                         sizeof text - 1);
    snprintf(text, sizeof text, "%.*s", (int)request->subject.size, request->subject.start);
    tune->subject = SUBJECT_SAVE;
    while (tune->subject != SUBJECT_SHAPE && strcmp(text, words[tune->subject]) != 0)
        tune->subject--;
    return tune->subject != SUBJECT_SHAPE || admit_shape(tune, text, error);
}

static struct tuning *tuning_of(const struct job *job)
{
    return &job->device->store->tuning;
}

static bool has_raced(const struct job *job, const struct product *product)
{
    const struct tune *tune = job->tail;
    char key[TUNING_KEY_SIZE];
    tuning_key(product, key);
    const struct tuning_record *record = tuning_find(tuning_of(job), key);
    return record && record->change > tune->first_change;
}

// A long product runs as parts, so those are what races. Their times in turn decide how it is cut,
// with the device to itself and beside others: so it is cut anew until no part is new.
static bool find_part(const struct job *job, struct product *product, bool *found,
                      struct error *error)
{
    const struct tune *tune = job->tail;
    struct tiling_terms terms = {
        .device = &job->device->traits,
        .plans = job->device->plans,
        .workspace_size = heap_workspace_limit(job_heap(job), false),
    };
    for (unsigned shares = 0; shares < 2 && !*found && tune->races < MOST_RACES; shares++) {
        struct tiling tiling;
        terms.is_alone = !shares;
        if (!tiling_cut(&tiling, &tune->product, &terms, error))
            return false;
        for (uint64_t i = 0; i < tiling.parts && i <= MOST_PARTS_TRIED && !*found; i++) {
            struct tiling_part part =
                tiling_part(&tiling, i < MOST_PARTS_TRIED ? i : tiling.parts - 1);
            struct tiling_product tiled;
            tiling_product(&tiling, &part, &tiled);
            *product = tiled.product;
            *found = !has_raced(job, product);
        }
    }
    return true;
}

static bool find_product(const struct job *job, struct product *product, bool *found,
                         struct error *error)
{
    struct tune *tune = job->tail;
    const struct device_traits *traits = &job->device->traits;
    if (tune->races == 0)
        tune->first_change = tuning_of(job)->changes;
    if (tune->subject == SUBJECT_SHAPE)
        return find_part(job, product, found, error);
    if (tune->subject == SUBJECT_RATES)
        *found = calibration_next(&tune->calibration, traits, tiling_slice_microseconds(traits),
                                  heap_workspace_limit(job_heap(job), job->frugal), product);
    if (tune->subject == SUBJECT_SEEN && tune->races == 0) {
        if (tune->seen == 0)
            tune->seen = plan_cache_take_busiest(job->device->plans, &tune->product);
        *product = tune->product;
        *found = tune->seen > 0;
    }
    return true;
}

// The last chunk has no race.
static bool plan(struct job *job, struct error *error)
{
    struct tune *tune = job->tail;
    struct product product;
    bool found = false;
    if (!find_product(job, &product, &found, error))
        return false;
    job->chunk.count = job->chunk.number + 1 + found;
    job->demand = (struct job_demand){.mode = MODE_PIPELINE};
    if (!found)
        return true;
    tune->race = malloc(sizeof *tune->race);
    if (!tune->race)
        return error_from_errno(error, "cannot start a race");
    if (!race_begin(tune->race, tune->subject == SUBJECT_RATES ? RACE_ROUTES : RACE_PLANS, &product,
                    &job->device->traits, tuning_of(job), error))
        return false;
    uint64_t limit = heap_workspace_limit(job_heap(job), job->frugal);
    job->demand.workspace_size = tune->race->workspace_size;
    return job->demand.workspace_size <= limit ||
           error_set(error, GEMMD_OUT_OF_MEMORY,
                     "timing this product needs %ju bytes on %s, where a job can have %ju",
                     (uintmax_t)job->demand.workspace_size, job->device->name, (uintmax_t)limit);
}

static void note_outcome(struct tune *tune, const struct tuning_record *record)
{
    struct outcome *outcome = &tune->outcome;
    bool is_launch_bound = tune->product.options.is_launch_bound;
    struct shape shape = shape_of(&tune->race->product);
    shape_name(&shape, outcome->product);
    outcome->choice = record->choices[is_launch_bound];
    race_gain(tune->race, is_launch_bound, &outcome->before, &outcome->after);
}

static bool conclude(struct job *job, struct error *error)
{
    struct tune *tune = job->tail;
    const struct race *race = tune->race;
    struct tuning_record record;
    if (race->wrong > 0)
        log_write(LOG_WARNING, "passing over %u plans whose results differ, for %s", race->wrong,
                  race->key);
    tune->plans += race->count;
    if (tune->subject == SUBJECT_RATES) {
        calibration_take(&tune->calibration, race, tuning_of(job));
    } else if (race_record(race, &record)) {
        record.time = time(NULL);
        tuning_add(tuning_of(job), &record);
        if (tune->races == 0)
            note_outcome(tune, &record);
    } else {
        return error_set(error, GEMMD_DEVICE_ERROR, "no plan could be timed for %s", race->key);
    }
    tune->races++;
    tuning_store_save(job->device->store);
    return true;
}

static void end_lap(const struct task *task, enum task_outcome outcome)
{
    struct job *job = task->owner;
    struct tune *tune = job->tail;
    struct error error;
    if (!launch_uncount(job, task, outcome))
        return;
    double rest = race_take(tune->race, &task->result->lap);
    job->device->rested_ns = spin_clock_ns() + (uint64_t)(1000 * rest);
    if (race_next(tune->race, &(struct lap){0}))
        return;
    if (conclude(job, &error))
        job_finish(job);
    else
        job_fail(job, &error);
}

static bool has_rested(struct job *job)
{
    if (spin_clock_ns() >= job->device->rested_ns)
        return true;
    waiter_wait_until(&job->queue->waiter, job->device->rested_ns);
    return false;
}

static bool advance(struct job *job)
{
    const struct tune *tune = job->tail;
    if (tune->race)
        return job->tasks == 0 && has_rested(job);
    if (tune->subject == SUBJECT_SAVE && tuning_store_save(job->device->store))
        waiter_wait(&job->queue->waiter);
    else
        job_finish(job);
    return false;
}

static void send_lap(struct job *job)
{
    const struct tune *tune = job->tail;
    struct task_table *tasks = &job->device->tasks;
    struct lap lap;
    const struct plan *timed = race_next(tune->race, &lap);
    double cost = LAP_MICROSECONDS + timed->microseconds * lap_count_launches(&lap);
    struct task *task =
        task_begin(tasks, task_choose_stream(tasks, job->lane), NULL, cost, end_lap, job);
    task_enter_lane(task, job->lane);
    task_time(launch_count(job, task, cost), &tune->race->product, timed, &lap,
              arena_place(job->workspace));
}

static void release(struct job *job)
{
    struct tune *tune = job->tail;
    free(tune->race);
    tune->race = NULL;
}

static void report_rates(struct pack *map, const struct tuning *tuning)
{
    struct pack rates = pack_array(map, "rates");
    for (unsigned type = 0; type < TUNING_TYPES; type++) {
        for (gemmd_route route = 0; (int)route < ROUTE_COUNT; route++) {
            if (tuning->factors[route][type] == 0)
                continue;
            struct pack rate = pack_map(&rates, NULL);
            pack_string(&rate, "type", tuning_type_name(type));
            pack_string(&rate, "route", route_name(route));
            pack_double(&rate, "factor", tuning->factors[route][type]);
            pack_close(&rate);
        }
    }
    pack_close(&rates);
}

static void report_outcome(struct pack *map, const struct tune *tune)
{
    const struct outcome *outcome = &tune->outcome;
    pack_string(map, "product", outcome->product);
    pack_string(map, "plan", outcome->choice.plan);
    pack_uint(map, "algorithm", outcome->choice.algorithm);
    pack_double(map, "before_us", outcome->before);
    pack_double(map, "after_us", outcome->after);
    pack_uint(map, "parts", tune->races);
}

static bool settle(struct job *job, struct error *error)
{
    const struct tune *tune = job->tail;
    const struct tuning_store *store = job->device->store;
    if (tune->subject == SUBJECT_SAVE && store->failure.code != GEMMD_OK) {
        *error = store->failure;
        return false;
    }
    struct report report;
    reply_begin_report(&job->queue->outbox.writer, job->id, &report);
    pack_uint(&report.map, "timed", tune->plans);
    if (tune->subject == SUBJECT_RATES)
        report_rates(&report.map, &store->tuning);
    else if (tune->races > 0)
        report_outcome(&report.map, tune);
    if (tune->subject == SUBJECT_SEEN)
        pack_uint(&report.map, "left", tune->seen - tune->races);
    if (tune->subject == SUBJECT_SAVE && store->path)
        pack_string(&report.map, "file", store->path);
    outbox_end_report(&job->queue->outbox, &report);
    return true;
}

const struct operation tune_operation = {
    .tail_size = sizeof(struct tune),
    .admit = admit,
    .plan = plan,
    .advance = advance,
    .send = send_lap,
    .release = release,
    .settle = settle,
};
