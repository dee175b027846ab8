// Conversions between element types, on the host. Narrowing rounds to nearest, ties to even.
// Beyond a type's range a float becomes infinite (NaN in e4m3), and an integer saturates.
#pragma once

#include <stddef.h>

#include "gemmd_types.h"

// One element, at any address. Of a complex element these read the real part, and write an
// imaginary part of zero.
double element_load(const void *from, gemmd_dtype dtype);
void element_store(void *to, gemmd_dtype dtype, double value);

// `count` consecutive elements, between any two types. The ranges must not overlap.
void element_convert(void *to, gemmd_dtype to_dtype, const void *from, gemmd_dtype from_dtype,
                     size_t count);
