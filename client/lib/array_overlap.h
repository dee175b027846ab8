// Whether arrays in this process's memory share bytes, which the daemon cannot see. "May" is exact
// for the blocks and slices of one matrix; for stranger strides it errs on the side of caution.
#pragma once

#include "array.h"

static inline bool array_reaches_meet(struct reach one, struct reach other)
{
    return one.first < other.end && other.first < one.end;
}

bool array_may_overlap(const struct array *one, const struct array *other);
bool array_may_overlap_itself(const struct array *array);
bool array_is_same(const struct array *one, const struct array *other);
