#include "element.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "dtype.h"

enum {
    CHUNK = 512, // elements that pass through doubles at a time, within the first-level cache
};

// A float narrower than f32. Every code above `overflow` is a NaN.
struct format {
    unsigned exponent_bits, fraction_bits;
    uint32_t overflow; // the first code that is not finite: infinity, where the format has one
    uint32_t nan;
};

static const struct format f16 = {5, 10, 0x7c00, 0x7e00};
static const struct format bf16 = {8, 7, 0x7f80, 0x7fc0};
static const struct format e4m3 = {4, 3, 0x7f, 0x7f};
static const struct format e5m2 = {5, 2, 0x7c, 0x7e};

// Elements may lie at any address, and their bytes may have been written as any type.
typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));
typedef int32_t loose_i32 __attribute__((aligned(1), may_alias));
typedef float loose_f32 __attribute__((aligned(1), may_alias));
typedef double loose_f64 __attribute__((aligned(1), may_alias));

union f32_bits {
    uint32_t bits;
    float value;
};

union f64_bits {
    uint64_t bits;
    double value;
};

static inline int exponent_bias(struct format format)
{
    return (1 << (format.exponent_bits - 1)) - 1;
}

static inline double power_of_two(int exponent)
{
    return (union f64_bits){.bits = (uint64_t)(1023 + exponent) << 52}.value;
}

static inline double smallest_subnormal(struct format format)
{
    return power_of_two(1 - exponent_bias(format) - (int)format.fraction_bits);
}

// Masks stand in for branches, so that a loop over it becomes vector code.
static inline float decode(uint32_t code, struct format format)
{
    unsigned width = format.exponent_bits + format.fraction_bits;
    uint32_t magnitude = code & ((1U << width) - 1);
    uint32_t bits = magnitude << (23 - format.fraction_bits);
    bits += (uint32_t)(127 - exponent_bias(format)) << 23;

    union f32_bits tiny = {.value = (float)(int32_t)magnitude * (float)smallest_subnormal(format)};
    uint32_t is_tiny = -(uint32_t)(magnitude >> format.fraction_bits == 0);
    bits = (bits & ~is_tiny) | (tiny.bits & is_tiny);
    bits |= 0x7f800000 & -(uint32_t)(magnitude >= format.overflow);
    return (union f32_bits){.bits = bits | code >> width << 31}.value;
}

// Straight from the double: by way of f32 it would round twice.
static inline uint32_t encode(double value, struct format format)
{
    uint32_t sign = (signbit(value) ? 1U : 0U) << (format.exponent_bits + format.fraction_bits);
    if (isnan(value))
        return sign | format.nan;

    union f64_bits magnitude = {.value = fabs(value)};
    if (magnitude.value < power_of_two(1 - exponent_bias(format))) {
        // The sum's last place is worth one subnormal step, so the addition does the rounding.
        magnitude.value += smallest_subnormal(format) * 0x1p52;
        return sign | (uint32_t)magnitude.bits;
    }
    unsigned dropped = 52 - format.fraction_bits;
    uint64_t bits = magnitude.bits - ((uint64_t)(1023 - exponent_bias(format)) << 52);
    uint64_t code = (bits + (UINT64_C(1) << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    return sign | (code < format.overflow ? (uint32_t)code : format.overflow);
}

static int32_t saturate(double value, double low, double high)
{
    return isnan(value) ? 0 : (int32_t)rint(fmin(fmax(value, low), high));
}

// False if f32 cannot hold every value of the type.
static bool widen_to_f32(loose_f32 *restrict to, const void *restrict from, gemmd_dtype dtype,
                         size_t count)
{
    const uint8_t *bytes = from;
    const loose_u16 *halves = from;
    switch (dtype) {
    case GEMMD_F32:
        memcpy(to, from, count * sizeof *to);
        return true;
    case GEMMD_BF16:
        for (size_t i = 0; i < count; i++)
            ((loose_u32 *)to)[i] = (uint32_t)halves[i] << 16;
        return true;
    case GEMMD_F16:
        for (size_t i = 0; i < count; i++)
            to[i] = decode(halves[i], f16);
        return true;
    case GEMMD_E4M3:
        for (size_t i = 0; i < count; i++)
            to[i] = decode(bytes[i], e4m3);
        return true;
    case GEMMD_E5M2:
        for (size_t i = 0; i < count; i++)
            to[i] = decode(bytes[i], e5m2);
        return true;
    case GEMMD_I8:
        for (size_t i = 0; i < count; i++)
            to[i] = ((const int8_t *)from)[i];
        return true;
    default:
        return false;
    }
}

// At most CHUNK elements.
static void widen_to_f64(double *restrict to, const void *restrict from, gemmd_dtype dtype,
                         size_t count)
{
    float singles[CHUNK];
    if (widen_to_f32(singles, from, dtype, count)) {
        for (size_t i = 0; i < count; i++)
            to[i] = singles[i];
    } else if (dtype == GEMMD_I32) {
        for (size_t i = 0; i < count; i++)
            to[i] = ((const loose_i32 *)from)[i];
    } else if (dtype == GEMMD_C64) {
        for (size_t i = 0; i < count; i++)
            to[i] = ((const loose_f32 *)from)[2 * i];
    } else if (dtype == GEMMD_C128) {
        for (size_t i = 0; i < count; i++)
            to[i] = ((const loose_f64 *)from)[2 * i];
    } else {
        memcpy(to, from, count * dtype_size(dtype));
    }
}

static void narrow_to_complex(void *to, gemmd_dtype dtype, const double *from, size_t count)
{
    memset(to, 0, count * dtype_size(dtype));
    for (size_t i = 0; i < count; i++) {
        if (dtype == GEMMD_C64)
            ((loose_f32 *)to)[2 * i] = (float)from[i];
        else
            ((loose_f64 *)to)[2 * i] = from[i];
    }
}

static void narrow_from_f64(void *restrict to, gemmd_dtype dtype, const double *restrict from,
                            size_t count)
{
    uint8_t *bytes = to;
    loose_u16 *halves = to;
    switch (dtype) {
    case GEMMD_F32:
        for (size_t i = 0; i < count; i++)
            ((loose_f32 *)to)[i] = (float)from[i];
        break;
    case GEMMD_F16:
        for (size_t i = 0; i < count; i++)
            halves[i] = (uint16_t)encode(from[i], f16);
        break;
    case GEMMD_BF16:
        for (size_t i = 0; i < count; i++)
            halves[i] = (uint16_t)encode(from[i], bf16);
        break;
    case GEMMD_E4M3:
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)encode(from[i], e4m3);
        break;
    case GEMMD_E5M2:
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)encode(from[i], e5m2);
        break;
    case GEMMD_I8:
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)saturate(from[i], INT8_MIN, INT8_MAX);
        break;
    case GEMMD_I32:
        for (size_t i = 0; i < count; i++)
            ((loose_i32 *)to)[i] = saturate(from[i], INT32_MIN, INT32_MAX);
        break;
    case GEMMD_C64:
    case GEMMD_C128:
        narrow_to_complex(to, dtype, from, count);
        break;
    default:
        memcpy(to, from, count * dtype_size(dtype));
    }
}

static void narrow_f32_to_bf16(loose_u16 *restrict to, const loose_u32 *restrict from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = from[i];
        uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        uint32_t nan = (bits >> 16 & 0x8000) | bf16.nan;
        to[i] = (uint16_t)((bits & 0x7fffffff) > 0x7f800000 ? nan : rounded);
    }
}

static void convert_through_f64(char *to, gemmd_dtype to_dtype, const char *from,
                                gemmd_dtype from_dtype, size_t count)
{
    double values[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t part = count - done < CHUNK ? count - done : CHUNK;
        widen_to_f64(values, from + done * dtype_size(from_dtype), from_dtype, part);
        narrow_from_f64(to + done * dtype_size(to_dtype), to_dtype, values, part);
    }
}

double element_load(const void *from, gemmd_dtype dtype)
{
    double value = 0;
    widen_to_f64(&value, from, dtype, 1);
    return value;
}

void element_store(void *to, gemmd_dtype dtype, double value)
{
    narrow_from_f64(to, dtype, &value, 1);
}

void element_convert(void *to, gemmd_dtype to_dtype, const void *from, gemmd_dtype from_dtype,
                     size_t count)
{
    if (count == 0)
        return;
    if (to_dtype == from_dtype)
        memcpy(to, from, count * dtype_size(to_dtype));
    else if (to_dtype == GEMMD_C64 && from_dtype == GEMMD_C128)
        convert_through_f64(to, GEMMD_F32, from, GEMMD_F64, 2 * count);
    else if (to_dtype == GEMMD_C128 && from_dtype == GEMMD_C64)
        convert_through_f64(to, GEMMD_F64, from, GEMMD_F32, 2 * count);
    else if (to_dtype == GEMMD_BF16 && from_dtype == GEMMD_F32)
        narrow_f32_to_bf16(to, from, count);
    else if (to_dtype != GEMMD_F32 || !widen_to_f32(to, from, from_dtype, count))
        convert_through_f64(to, to_dtype, from, from_dtype, count);
}
