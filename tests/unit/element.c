#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "support/seeded.h"
#include "vocabulary/dtype.h"
#include "vocabulary/element.h"

struct format {
    gemmd_dtype dtype;
    int fraction_bits, bias;
    unsigned last_finite; // code
    double largest;
};

static const struct format formats[] = {
    {GEMMD_F16, 10, 15, 0x7bff, 65504},
    {GEMMD_BF16, 7, 127, 0x7f7f, 0x1.fep127},
    {GEMMD_E4M3, 3, 7, 0x7e, 448},
    {GEMMD_E5M2, 2, 15, 0x7b, 57344},
};

TestSuite(element, .timeout = 60);

// By the definition, and as if the exponent had no end.
static double value_of(const struct format *format, unsigned code)
{
    int exponent = (int)(code >> format->fraction_bits);
    double fraction = ldexp(code & ((1U << format->fraction_bits) - 1), -format->fraction_bits);
    return exponent == 0 ? ldexp(fraction, 1 - format->bias)
                         : ldexp(1 + fraction, exponent - format->bias);
}

static unsigned code_of(gemmd_dtype dtype, double value)
{
    uint16_t code = 0;
    element_store(&code, dtype, value);
    return code;
}

static double load(gemmd_dtype dtype, unsigned code)
{
    return element_load(&(uint16_t){(uint16_t)code}, dtype);
}

static double rounded(gemmd_dtype dtype, double value)
{
    double element[2];
    element_store(element, dtype, value);
    return element_load(element, dtype);
}

Test(element, every_code_reads_as_its_definition_says)
{
    for (const struct format *f = formats; f < formats + LENGTH_OF(formats); f++) {
        unsigned sign = 1U << (8 * dtype_size(f->dtype) - 1);
        unsigned wrong = 0;
        for (unsigned code = 0; code < sign; code++) {
            double value = load(f->dtype, code);
            double negative = load(f->dtype, sign | code);
            if (code <= f->last_finite)
                wrong += value != value_of(f, code) || negative != -value || !signbit(negative);
            else if (code == f->last_finite + 1 && f->dtype != GEMMD_E4M3)
                wrong += value != INFINITY || negative != -INFINITY;
            else
                wrong += !isnan(value) || !isnan(negative);
        }
        cr_expect_eq(wrong, 0, "%s", dtype_name(f->dtype));
        cr_expect_eq(load(f->dtype, f->last_finite), f->largest);
    }
}

// The doubles next to a tie would be the tie itself after a first rounding to f32.
Test(element, narrowing_rounds_once_and_ties_go_to_even)
{
    for (const struct format *f = formats; f < formats + LENGTH_OF(formats); f++) {
        unsigned sign = 1U << (8 * dtype_size(f->dtype) - 1);
        unsigned wrong = 0;
        for (unsigned code = 0; code <= f->last_finite; code++) {
            double tie = (value_of(f, code) + value_of(f, code + 1)) / 2;
            wrong += code_of(f->dtype, value_of(f, code)) != code;
            wrong += code_of(f->dtype, nextafter(tie, 0)) != code;
            wrong += code_of(f->dtype, tie) != code + code % 2;
            wrong += code_of(f->dtype, -tie) != (sign | (code + code % 2));
            wrong += code_of(f->dtype, nextafter(tie, INFINITY)) != code + 1;
        }
        cr_expect_eq(wrong, 0, "%s", dtype_name(f->dtype));
    }
}

Test(element, floats_overflow_and_integers_saturate)
{
    cr_expect_eq(rounded(GEMMD_F16, -1e300), -INFINITY);
    cr_expect_eq(rounded(GEMMD_BF16, INFINITY), INFINITY);
    cr_expect_eq(rounded(GEMMD_F32, 1e39), INFINITY);
    cr_expect(isnan(rounded(GEMMD_E4M3, 465)) && isnan(rounded(GEMMD_E4M3, INFINITY)));
    for (size_t i = 0; i < LENGTH_OF(formats); i++)
        cr_expect(isnan(rounded(formats[i].dtype, NAN)));
    cr_expect(rounded(GEMMD_I8, 200) == 127 && rounded(GEMMD_I8, -INFINITY) == -128);
    cr_expect(rounded(GEMMD_I8, 2.5) == 2 && rounded(GEMMD_I8, -3.5) == -4);
    cr_expect(rounded(GEMMD_I32, 1e10) == INT32_MAX && rounded(GEMMD_I32, NAN) == 0);
}

Test(element, complex_keeps_its_imaginary_part_only_as_complex)
{
    const double wide[4] = {1.5, -2, 0.1, 3};
    float narrow[4];
    element_convert(narrow, GEMMD_C64, wide, GEMMD_C128, 2);
    cr_expect(narrow[1] == -2 && narrow[2] == 0.1F && narrow[3] == 3);
    double back[4];
    element_convert(back, GEMMD_C128, narrow, GEMMD_C64, 2);
    cr_expect(back[0] == 1.5 && back[1] == -2 && back[3] == 3);
    element_convert(back, GEMMD_F64, narrow, GEMMD_C64, 2);
    cr_expect(back[0] == 1.5 && back[1] == 0.1F);
    element_convert(narrow, GEMMD_C64, wide, GEMMD_F64, 2);
    cr_expect(narrow[1] == 0 && narrow[2] == -2 && narrow[3] == 0);
}

Test(element, bulk_conversion_agrees_with_single_elements_at_any_address)
{
    enum {
        COUNT = 4099,
        MOST = 16 * COUNT + 8
    };
    static unsigned char from[MOST];
    static unsigned char to[MOST];
    uint64_t state = 1;
    for (size_t i = 0; i < MOST; i++) // zeros and halves make ties and subnormals common
        from[i] = (unsigned char)(seeded_next(&state) & (seeded_one_in(&state, 2) ? 0xffU : 0x80U));
    for (gemmd_dtype source = GEMMD_F64; source <= GEMMD_C128; source++) {
        for (gemmd_dtype target = GEMMD_F64; target <= GEMMD_C128; target++) {
            memset(to, 0xaa, MOST);
            element_convert(to + 1, target, from + 3, source, COUNT);
            unsigned wrong = 0;
            for (size_t i = 0; i < COUNT; i++) {
                double want =
                    rounded(target, element_load(from + 3 + i * dtype_size(source), source));
                double got = element_load(to + 1 + i * dtype_size(target), target);
                wrong += got != want && !(isnan(want) && isnan(got));
            }
            cr_expect_eq(wrong, 0, "%s to %s", dtype_name(source), dtype_name(target));
            cr_expect(to[0] == 0xaa && to[1 + COUNT * dtype_size(target)] == 0xaa);
        }
    }
}
