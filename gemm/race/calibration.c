#include "calibration.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEAST_SIDE = 128,
    SKINNY_ROWS = 16,
    MOST_COPIES = 32, // of B that a race's workspace may come to, with slices and wider sums
};

// Within this, three products know no better than the hundreds to which the rates were fitted. And
// a factor that moves changes how long jobs are cut, so that their tuned parts no longer occur.
static const double tolerated_error = 1.15;

static const double near_best = 1.5; // a route that takes longer has no chance

static const unsigned types[] = {GEMMD_BF16, GEMMD_F16,  GEMMD_F32, TUNING_TF32, GEMMD_F64,
                                 GEMMD_E4M3, GEMMD_E5M2, GEMMD_I8,  GEMMD_C64,   GEMMD_C128};

static const struct {
    bool is_skinny;
    double share; // of the time
} samples[CALIBRATION_PRODUCTS] = {{true, 0.02}, {false, 0.01}, {false, 0.1}};

static struct product sample_of(unsigned type, uint64_t rows, uint64_t side)
{
    gemmd_dtype dtype = type == TUNING_TF32 ? GEMMD_F32 : (gemmd_dtype)type;
    return (struct product){
        .a = view_packed(dtype, 1, rows, side, VIEW_ROW_MAJOR),
        .b = view_packed(dtype, 1, side, side, VIEW_COLUMN_MAJOR),
        .d = view_packed(dtype_default_output(dtype), 1, rows, side, VIEW_ROW_MAJOR),
        .options.alpha.real = 1,
        .options.precision = type == TUNING_TF32 ? GEMMD_PRECISION_TF32 : GEMMD_PRECISION_DEFAULT,
    };
}

bool calibration_next(const struct calibration *calibration, const struct device_traits *device,
                      double microseconds, uint64_t bytes, struct product *product)
{
    unsigned type = calibration->done / CALIBRATION_PRODUCTS;
    unsigned sample = calibration->done % CALIBRATION_PRODUCTS;
    if (type == sizeof types / sizeof *types)
        return false;
    for (uint64_t side = LEAST_SIDE;; side *= 2) {
        struct plan plan;
        *product = sample_of(types[type], samples[sample].is_skinny ? SKINNY_ROWS : side, side);
        if (!plan_choose(product, device, &plan, &(struct error){0}) ||
            plan.microseconds >= samples[sample].share * microseconds ||
            4 * view_span(&product->b) > bytes / MOST_COPIES)
            return true;
    }
}

static int compare_descending(const void *one, const void *other)
{
    double difference = *(const double *)other - *(const double *)one;
    return (difference > 0) - (difference < 0);
}

// 0 if there are none.
static double median(double ratios[CALIBRATION_PRODUCTS])
{
    qsort(ratios, CALIBRATION_PRODUCTS, sizeof *ratios, compare_descending);
    unsigned count = CALIBRATION_PRODUCTS;
    while (count > 1 && ratios[count - 1] == 0)
        count--;
    return sqrt(ratios[(count - 1) / 2] * ratios[count / 2]);
}

// By the model, or as measured.
static bool has_chance(const struct race *race, const struct race_entrant *entrant)
{
    double predicted = INFINITY, measured = INFINITY;
    for (const struct race_entrant *rival = race->entrants; rival < race->entrants + race->count;
         rival++) {
        if (rival->microseconds > 0) {
            predicted = fmin(predicted, rival->plan.microseconds);
            measured = fmin(measured, rival->microseconds);
        }
    }
    return entrant->plan.microseconds <= near_best * predicted ||
           entrant->microseconds <= near_best * measured;
}

// An error on products that a route is far from winning says little of those that it gets, and
// these may be a single lap. So its factor goes only as far from 1 as both medians do. It is 0 if
// the route never ran.
static double factor_of(struct calibration_ratios *ratios)
{
    double all = median(ratios->all), with_chance = median(ratios->with_chance);
    if (with_chance == 0)
        return all > 0 ? 1 : 0;
    return fmin(fmax(all, fmin(with_chance, 1)), fmax(with_chance, 1));
}

void calibration_take(struct calibration *calibration, const struct race *race,
                      struct tuning *tuning)
{
    unsigned type = tuning_type(&race->product), sample = calibration->done % CALIBRATION_PRODUCTS;
    for (const struct race_entrant *entrant = race->entrants;
         entrant < race->entrants + race->count; entrant++) {
        struct calibration_ratios *ratios =
            &calibration->ratios[route_without_repack(entrant->plan.route)];
        ratios->all[sample] = entrant->microseconds / entrant->plan.microseconds;
        ratios->with_chance[sample] = has_chance(race, entrant) ? ratios->all[sample] : 0;
    }
    if (++calibration->done % CALIBRATION_PRODUCTS != 0)
        return;
    for (gemmd_route route = 0; (int)route < ROUTE_COUNT; route++) {
        double factor = factor_of(&calibration->ratios[route]);
        double change = factor / tuning_factor(tuning, route, type);
        if (factor > 0 && fmax(change, 1 / change) > tolerated_error) {
            tuning->factors[route][type] = factor;
            tuning->changes++;
        }
    }
    memset(calibration->ratios, 0, sizeof calibration->ratios);
}
