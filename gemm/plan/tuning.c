#include "tuning.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

bool tuning_covers(const struct product *product)
{
    const struct product_options *options = &product->options;
    return !options->reproducible && options->route == GEMMD_ROUTE_AUTO && !options->top_k &&
           !packing_is_present(&options->packing) && product_reads(product, OPERAND_A) &&
           !view_is_empty(&product->d);
}

static const char *scalar_class(struct scalar scalar)
{
    return scalar_equals(scalar, 0) ? "0" : scalar_equals(scalar, 1) ? "1" : "any";
}

void tuning_key(const struct product *product, char key[TUNING_KEY_SIZE])
{
    const struct product_options *options = &product->options;
    int length = snprintf(key, TUNING_KEY_SIZE, "%s,%s,%s,%s", precision_name(options->precision),
                          activation_name(options->activation), scalar_class(options->alpha),
                          scalar_class(options->beta));
    for (enum operand operand = 0; operand < OPERAND_COUNT && length < TUNING_KEY_SIZE; operand++) {
        const struct view *view = &product->operands[operand];
        if (operand != OPERAND_D && !product_reads(product, operand))
            continue;
        length +=
            snprintf(key + length, (size_t)(TUNING_KEY_SIZE - length),
                     " %s=%s,%jux%jux%ju,%s%s,%ju", operand_name(operand), dtype_name(view->dtype),
                     (uintmax_t)(view->batch_stride ? view->batch : 1), (uintmax_t)view->rows,
                     (uintmax_t)view->cols, view_layout(view) == VIEW_ROW_MAJOR ? "n" : "t",
                     view->conjugate ? "*" : "",
                     (uintmax_t)smaller(view_alignment(view), VIEW_PITCH_ALIGNMENT));
    }
}

static int compare_keys(const void *key, const void *record)
{
    return strcmp(key, ((const struct tuning_record *)record)->key);
}

const struct tuning_record *tuning_find(const struct tuning *tuning, const char *key)
{
    return bsearch(key, tuning->records, tuning->count, sizeof *tuning->records, compare_keys);
}

static size_t find_oldest(const struct tuning *tuning)
{
    size_t oldest = 0;
    for (size_t i = 1; i < tuning->count; i++)
        oldest = tuning->records[i].time < tuning->records[oldest].time ? i : oldest;
    return oldest;
}

void tuning_add(struct tuning *tuning, const struct tuning_record *record)
{
    struct tuning_record *records = tuning->records;
    const struct tuning_record *old = tuning_find(tuning, record->key);
    if (old || tuning->count == TUNING_MOST_RECORDS) {
        size_t gone = old ? (size_t)(old - records) : find_oldest(tuning);
        memmove(&records[gone], &records[gone + 1], (--tuning->count - gone) * sizeof *records);
    }
    size_t place = tuning->count;
    while (place > 0 && compare_keys(record->key, &records[place - 1]) < 0)
        place--;
    memmove(&records[place + 1], &records[place], (tuning->count++ - place) * sizeof *records);
    records[place] = *record;
    records[place].change = ++tuning->changes;
}

unsigned tuning_type(const struct product *product)
{
    return product_is_tf32(product) ? TUNING_TF32 : (unsigned)product->a.dtype;
}

const char *tuning_type_name(unsigned type)
{
    return type == TUNING_TF32 ? "tf32" : dtype_name((gemmd_dtype)type);
}

double tuning_factor(const struct tuning *tuning, gemmd_route route, unsigned type)
{
    double factor = tuning->factors[route_without_repack(route)][type];
    return factor > 0 ? factor : 1;
}

void tuning_correct(const struct tuning *tuning, const struct product *product,
                    struct plan_candidates *candidates)
{
    if (!tuning || packing_is_present(&product->options.packing))
        return;
    for (size_t i = 0; i < candidates->count; i++) {
        struct plan *plan = &candidates->plans[i];
        plan->microseconds *= tuning_factor(tuning, plan->route, tuning_type(product));
    }
}

static void adopt(struct plan *plan, const struct tuning_choice *choice, time_t time)
{
    char day[sizeof "1970-01-01"];
    strftime(day, sizeof day, "%F", gmtime_r(&time, &(struct tm){0}));
    plan->algorithm = choice->algorithm;
    plan->microseconds = choice->microseconds;
    if (choice->microseconds == choice->untuned)
        snprintf(plan->reason, sizeof plan->reason, "measured on %s: nothing is clearly faster",
                 day);
    else
        snprintf(plan->reason, sizeof plan->reason,
                 "measured on %s: the model's choice took %.1f us", day, choice->untuned);
}

bool tuning_recall(const struct tuning *tuning, const struct product *product,
                   const struct plan_candidates *candidates, struct plan *plan)
{
    if (!tuning || tuning->count == 0 || !tuning_covers(product))
        return false;
    char key[TUNING_KEY_SIZE], name[PLAN_NAME_SIZE];
    tuning_key(product, key);
    const struct tuning_record *record = tuning_find(tuning, key);
    for (size_t i = 0; record && i < candidates->count; i++) {
        const struct tuning_choice *choice = &record->choices[product->options.is_launch_bound];
        plan_candidates_name(&candidates->plans[i], name);
        if (strcmp(name, choice->plan) == 0) {
            *plan = candidates->plans[i];
            adopt(plan, choice, record->time);
            return true;
        }
    }
    return false;
}
