// What goes into a packed matrix, and what is read back from it.
#include <float.h>
#include <math.h>

#include "packed_weight.h"
#include "support/seeded.h"
#include "vocabulary/element.h"
#include "vocabulary/view.h"

TestSuite(packed_filling, .init = session_open, .fini = session_close, .timeout = 240);

static gemmd_buffer *allocate(gemmd_packing packing, uint32_t group, uint32_t flags, uint64_t n,
                              uint64_t k)
{
    gemmd_buffer *buffer;
    gemmd_scheme scheme = {
        .size = sizeof scheme, .packing = packing, .group = group, .flags = flags};
    MUST(gemmd_allocate_packed(session.client, &scheme, n, k, &buffer));
    return buffer;
}

static gemmd_view read_back(gemmd_view from, uint64_t rows, uint64_t cols)
{
    gemmd_view values = session_matrix(NULL, rows, cols, 0);
    MUST(gemmd_copy(session.client, &values, &from));
    return values;
}

Test(packed_filling, any_block_reads_back_either_way_round)
{
    const uint64_t shapes[][2] = {{9, 1}, {1, 9}, {37, 131}, {700, 1030}};
    for (unsigned i = 0; i < 3 * LENGTH_OF(shapes); i++) {
        uint64_t n = shapes[i / 3][0], k = shapes[i / 3][1], row = n / 3, col = k / 5;
        struct weight weight = weight_make(1 + i % 3, 32, i % 2, n, k, i);
        gemmd_view from = gemmd_buffer_view(weight_upload(&weight, 0, n)), wanted = weight.values;
        cr_expect(session_is_equal(read_back(from, n, k), wanted));

        from.offset = (row * (uint64_t)from.strides[0] + col) * sizeof(float);
        from.shape[0] -= row;
        from.shape[1] -= col;
        from.flags = GEMMD_TRANSPOSE;
        wanted = gemmd_view_of(session_element(&wanted, row, col), GEMMD_F32, k - col, n - row);
        wanted.strides[0] = 1;
        wanted.strides[1] = (int64_t)k;
        cr_expect(session_is_equal(read_back(from, k - col, n - row), wanted));
        weight_free(&weight);
    }
}

// As docs/protocol.md has it: raw clients, and the names that outlive a release, depend on this.
Test(packed_filling, records_keep_their_layout)
{
    int8_t codes[130] = {[0] = 1, [1] = 2, [2] = 3, [8] = 4, [32] = 5, [127] = 6, [129] = 7},
           zeros[] = {9, 16};
    float scales[] = {1, -2};
    gemmd_view views[] = {gemmd_view_of(codes, GEMMD_I8, 1, 130),
                          gemmd_view_of(scales, GEMMD_F32, 1, 2),
                          gemmd_view_of(zeros, GEMMD_I8, 1, 2)};
    const uint8_t wanted[2][256] = {
        {[0] = 0x41,
         [2] = 2,
         [16] = 3,
         [4] = 5,
         [63] = 0x60,
         [66] = 7,
         [130] = 0x80,
         [131] = 0x3f,
         [135] = 0xc0,
         [136] = 9,
         [137] = 16},
        {[0] = 1,
         [1] = 2,
         [16] = 3,
         [2] = 4,
         [8] = 5,
         [127] = 6,
         [129] = 7,
         [194] = 0x80,
         [195] = 0x3f,
         [199] = 0xc0},
    };
    for (unsigned i = 0; i < 2; i++) {
        uint8_t record[256];
        gemmd_buffer *buffer = allocate(GEMMD_PACKED_INT4 + i, 128, 0, 1, 130);
        MUST(gemmd_pack(buffer, 0, &views[0], &views[1], i == 0 ? &views[2] : NULL));
        gemmd_view to = gemmd_view_of(record, GEMMD_I8, 1, 256),
                   from = gemmd_view_in(buffer, 0, GEMMD_I8, 1, 256);
        MUST(gemmd_copy(session.client, &to, &from));
        cr_expect_arr_eq(record, wanted[i], sizeof record);
    }
}

struct range {
    double least, most;
};

static struct range range_around(const gemmd_view *values, uint64_t row, uint64_t col,
                                 uint64_t height, uint64_t width)
{
    struct range range = {0, 0};
    for (uint64_t i = row - row % height;
         i < smaller(row - row % height + height, values->shape[0]); i++) {
        for (uint64_t j = col; j < smaller(col + width, values->shape[1]); j++)
            range = (struct range){fmin(range.least, *session_element(values, i, j)),
                                   fmax(range.most, *session_element(values, i, j))};
    }
    return range;
}

// Half the distance between the two nearest codes, and a few roundings in f32.
static double bound_for(gemmd_packing packing, struct range range, double value)
{
    double largest = fmax(range.most, -range.least),
           slack = 4 * FLT_EPSILON * largest + FLT_TRUE_MIN;
    if (packing == GEMMD_PACKED_FP8)
        return fmax(fabs(value) / 16, largest / 448 / 1024) + slack;
    return (packing == GEMMD_PACKED_INT4 ? (range.most - range.least) / 15 : largest / 127) / 2 +
           slack;
}

// Rows of many sizes, some of them all zeros or of one sign.
static gemmd_view varied_values(uint64_t n, uint64_t k, uint64_t seed)
{
    const double sizes[] = {0, 1e-43, 1e-9, 0.02, 1, 1, 3e4, 5e37}, shifts[] = {0, 0, 0.3, 2, -2};
    gemmd_view values = session_matrix(NULL, n, k, 0);
    for (uint64_t row = 0; row < n; row++) {
        double size = SEEDED_PICK(&seed, sizes), shift = SEEDED_PICK(&seed, shifts);
        for (uint64_t col = 0; col < k; col++)
            *session_element(&values, row, col) = (float)(size * (seeded_uniform(&seed) + shift));
    }
    return values;
}

Test(packed_filling, quantising_rounds_to_the_nearest_and_reports_its_error)
{
    const uint32_t groups[] = {0, 32, 64, 128, 128};
    for (unsigned i = 0; i < 3 * LENGTH_OF(groups); i++) {
        uint64_t n = 131, k = 150 + i, height = i / 3 == 4 ? 128 : 1,
                 width = groups[i / 3] ? groups[i / 3] : k;
        gemmd_packing packing = 1 + i % 3;
        gemmd_buffer *buffer =
            allocate(packing, groups[i / 3], height > 1 ? GEMMD_BLOCKS : 0, n, k);
        gemmd_view values = varied_values(n, k, i);
        gemmd_loss loss = {.size = sizeof loss}, seen = {0};
        MUST(gemmd_quantize(buffer, 0, &values, &loss));
        gemmd_view kept = read_back(gemmd_buffer_view(buffer), n, k);
        struct range range = {0};
        for (uint64_t row = 0; row < n; row++) {
            for (uint64_t col = 0; col < k; col++) {
                double value = *session_element(&values, row, col),
                       error = fabs(*session_element(&kept, row, col) - value);
                if (col % width == 0)
                    range = range_around(&values, row, col, height, width);
                if (!(error <= (value == 0 ? 0 : bound_for(packing, range, value))))
                    cr_assert_fail("case %u: %g is off by %g", i, value, error);
                seen.largest = fmax(seen.largest, error);
                seen.squared_errors += error * error;
                seen.squared_values += value * value;
            }
        }
        cr_expect_eq(loss.largest, seen.largest);
        cr_expect_float_eq(loss.squared_errors / seen.squared_errors, 1, 1e-9);
        cr_expect_float_eq(loss.squared_values / seen.squared_values, 1, 1e-9);
    }
}

// More rows than are packed at a time, which blocks must not notice.
Test(packed_filling, quantising_takes_any_layout_and_type)
{
    const uint64_t n = 300, k = 9001;
    gemmd_view values = session_matrix(NULL, n, k, 1), turned = session_matrix(NULL, k, n, 0),
               kept[2];
    for (uint64_t i = 0; i < n * k; i++) {
        uint64_t row = i / k, col = i % k;
        *session_element(&values, row, col) *= row % 128 == 127 ? 8 : 1;
        *session_element(&turned, col, row) = *session_element(&values, row, col);
    }
    turned = weight_converted(turned, GEMMD_BF16);
    turned.flags = GEMMD_TRANSPOSE;
    gemmd_buffer *buffers[] = {allocate(GEMMD_PACKED_INT4, 128, GEMMD_BLOCKS, n, k),
                               allocate(GEMMD_PACKED_INT4, 128, GEMMD_BLOCKS, n, k)};
    MUST(gemmd_quantize(buffers[0], 0, &turned, NULL));
    for (uint64_t row = 0; row < n; row += 128) {
        gemmd_view block =
            gemmd_view_of(session_element(&values, row, 0), GEMMD_F32, smaller(n - row, 128), k);
        MUST(gemmd_quantize(buffers[1], row, &block, NULL));
    }
    for (unsigned i = 0; i < 2; i++)
        kept[i] = read_back(gemmd_buffer_view(buffers[i]), n, k);
    cr_expect(session_is_equal(kept[0], kept[1]));
}

Test(packed_filling, says_what_is_wrong_with_a_scheme)
{
    int32_t beyond[40] = {[3] = 2}, crowded[40] = {[0] = 1};
    const struct {
        gemmd_scheme scheme;
        uint64_t cols;
        const char *message;
    } cases[] = {
        {{.packing = 0}, 40, "packing: 0 is no packing"},
        {{.packing = GEMMD_PACKED_INT4, .group = 65536 + 32}, 40, "not 65568"},
        {{.packing = GEMMD_PACKED_FP8, .group = 64, .flags = GEMMD_BLOCKS},
         40,
         "blocks are 128 x 128"},
        {{.packing = GEMMD_PACKED_INT8}, 0, "from 1 to 2^31 - 1 columns, not 0"},
        {{.packing = GEMMD_PACKED_INT4, .group = 32, .groups = beyond},
         40,
         "column 3 is in group 2"},
        {{.packing = GEMMD_PACKED_INT4, .group = 32, .groups = crowded},
         40,
         "group 0 has more than its 32"},
    };
    for (unsigned i = 0; i < LENGTH_OF(cases); i++) {
        gemmd_buffer *buffer;
        gemmd_scheme scheme = cases[i].scheme;
        scheme.size = sizeof scheme;
        weight_expect_refusal(
            gemmd_allocate_packed(session.client, &scheme, 2, cases[i].cols, &buffer),
            cases[i].message);
        cr_expect_null(buffer);
    }
}

Test(packed_filling, says_what_is_wrong_with_the_rows)
{
    gemmd_buffer *buffer = allocate(GEMMD_PACKED_INT4, 32, 0, 5, 40),
                 *fp8 = allocate(GEMMD_PACKED_FP8, 32, 0, 5, 40);
    gemmd_view values = session_matrix(NULL, 2, 40, 1), short_rows = session_matrix(NULL, 2, 39, 1),
               resident = gemmd_buffer_view(fp8);
    weight_expect_refusal(gemmd_quantize(buffer, 4, &values, NULL),
                          "2 rows from row 4 on do not fit a matrix of 5");
    weight_expect_refusal(gemmd_quantize(buffer, 0, &short_rows, NULL),
                          "it is 1x2x39, but must be 2x40");
    weight_expect_refusal(gemmd_quantize(buffer, 0, &resident, NULL), "must be in host memory");
    *session_element(&values, 1, 7) = NAN;
    weight_expect_refusal(gemmd_quantize(buffer, 3, &values, NULL), "[4, 7] is NaN");
    *session_element(&values, 1, 7) = -INFINITY;
    weight_expect_refusal(gemmd_quantize(buffer, 0, &values, NULL), "[1, 7] is infinite");

    int8_t codes[40] = {[5] = -1}, zeros[2] = {0, 17};
    float scales[2] = {1, INFINITY};
    gemmd_view views[] = {gemmd_view_of(codes, GEMMD_I8, 1, 40),
                          gemmd_view_of(scales, GEMMD_F32, 1, 2),
                          gemmd_view_of(zeros, GEMMD_I8, 1, 2)};
    weight_expect_refusal(gemmd_pack(buffer, 0, &views[0], &views[1], NULL),
                          "scales: element [0, 1] is not finite");
    scales[1] = 1;
    weight_expect_refusal(gemmd_pack(buffer, 0, &views[0], &views[1], &views[2]),
                          "zeros: element [0, 1]");
    weight_expect_refusal(gemmd_pack(buffer, 0, &views[0], &views[1], NULL),
                          "[0, 5] is not from 0 to 15");
    weight_expect_refusal(gemmd_pack(fp8, 0, &views[0], &views[1], NULL),
                          "codes: it cannot be of i8");
    views[0].dtype = GEMMD_E4M3;
    weight_expect_refusal(gemmd_pack(fp8, 0, &views[0], &views[1], &views[2]),
                          "fp8 has no zero points");
    weight_expect_refusal(gemmd_pack(fp8, 0, &views[0], &views[1], NULL),
                          "codes: element [0, 5] is NaN");
}
