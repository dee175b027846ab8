// What a trial of top_k expects (trial_data.h). Its scores must be exact, and its columns all
// differ.
#pragma once

#include "support/trial_data.h"

// Turns the expected scores into the expected words of D. For a later part, it also puts rankings
// into D: the whole's first k columns are taken to have had the scores of the part's first k.
void trial_ranking_expect(struct trial_data *data);
