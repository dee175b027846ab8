// Corrects the cost model for a card: a few products of each type race their routes, and a route's
// factor is a median of what it took over what the built-in rates predict. Zero it to begin.
#pragma once

#include "race.h"

enum {
    CALIBRATION_PRODUCTS = 3, // of each type
};

// Of a route's time to its prediction, on each product; 0 where it has none.
struct calibration_ratios {
    double all[CALIBRATION_PRODUCTS];
    double with_chance[CALIBRATION_PRODUCTS]; // only where it is near the best
};

struct calibration {
    unsigned done;                                 // products
    struct calibration_ratios ratios[ROUTE_COUNT]; // of the current type
};

// The product to race now, which takes the device a part of `microseconds`, and whose matrices take
// a part of `bytes`. False once all have been raced.
bool calibration_next(const struct calibration *calibration, const struct device_traits *device,
                      double microseconds, uint64_t bytes, struct product *product);
// After a type's last product, its factors go into the tuning.
void calibration_take(struct calibration *calibration, const struct race *race,
                      struct tuning *tuning);
