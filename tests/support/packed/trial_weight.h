// The packed B of a trial (trial_data.h).
#pragma once

#include "support/trial_data.h"

// Its records, as bytes that start at 0.
struct view trial_weight_records(const struct trial *trial);

// Writes the records into the image, and gives B as a view of exact f32 values in `*memory`, which
// the caller frees. In a product that view has a column for each kind, and the records of rows
// outside B stay poison.
struct view trial_weight_fill(struct trial_data *data, float **memory);
