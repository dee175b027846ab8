// The right result of a product, computed the obvious way in f64, and how far a correct back end
// may be from it. It shares no arithmetic with any back end.
#pragma once

#include <stdbool.h>

#include "vocabulary/product.h"

struct expectation {
    double value;
    double bound; // on the absolute error
};

// The expectations for one matrix of a validated product whose views hold host addresses: row by
// row, and for a complex element its two parts. No sum is allowed to be off by more than
// `max_sum_error`: 0 where the inputs make every sum exact, infinity to rely on the derived bound.
void reference_compute(const struct product *product, uint64_t index, double max_sum_error,
                       struct expectation *results);

// A NaN is right where one is expected, and nowhere else.
bool reference_accepts(struct expectation expectation, double value);
