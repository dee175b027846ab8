#include "array_overlap.h"

#include <stdlib.h>

#include "vocabulary/dtype.h"

static uint64_t step_bytes(const struct array *array, enum axis axis)
{
    return array->shape[axis] > 1 ? (uint64_t)llabs(array->strides[axis]) * dtype_size(array->dtype)
                                  : 0;
}

// Modulo `period`, every byte of the array is within so many bytes of its lowest.
static uint64_t width_modulo(const struct array *array, uint64_t period)
{
    uint64_t width = dtype_size(array->dtype);
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++)
        width += (array->shape[axis] - 1) * (step_bytes(array, axis) % period);
    return width;
}

// Like two sets of columns of one matrix, whose pitch is the period.
static bool interleave(const struct array *one, const struct array *other, uint64_t period)
{
    if (period == 0)
        return false;
    uint64_t gap =
        (array_reach(other).first % period + period - array_reach(one).first % period) % period;
    return width_modulo(one, period) <= gap && width_modulo(other, period) <= period - gap;
}

bool array_may_overlap(const struct array *one, const struct array *other)
{
    if (!array_reaches_meet(array_reach(one), array_reach(other)))
        return false;
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        if (interleave(one, other, step_bytes(one, axis)) ||
            interleave(one, other, step_bytes(other, axis)))
            return false;
    }
    return true;
}

// It does not if each axis steps over all that the axes with smaller steps cover.
bool array_may_overlap_itself(const struct array *array)
{
    if (array_bytes(array) == 0)
        return false;
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        uint64_t covered = dtype_size(array->dtype);
        for (enum axis other = 0; other < AXIS_COUNT; other++) {
            if (other != axis && step_bytes(array, other) <= step_bytes(array, axis))
                covered += (array->shape[other] - 1) * step_bytes(array, other);
        }
        if (array->shape[axis] > 1 && step_bytes(array, axis) < covered)
            return true;
    }
    return false;
}

bool array_is_same(const struct array *one, const struct array *other)
{
    return one->data == other->data && one->dtype == other->dtype &&
           memcmp(one->shape, other->shape, sizeof one->shape) == 0 &&
           memcmp(one->strides, other->strides, sizeof one->strides) == 0;
}
