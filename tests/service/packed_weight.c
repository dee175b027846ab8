#include "packed_weight.h"

#include <math.h>

#include "support/seeded.h"
#include "vocabulary/dtype.h"
#include "vocabulary/element.h"
#include "vocabulary/view.h"

static int32_t *shuffled_groups(uint64_t k, uint64_t width, uint64_t *state)
{
    int32_t *groups = calloc(k, sizeof *groups);
    for (uint64_t col = 0; col < k; col++) {
        uint64_t other = seeded_below(state, col + 1);
        groups[col] = groups[other];
        groups[other] = (int32_t)(col / width);
    }
    return groups;
}

static gemmd_view new_matrix(gemmd_dtype dtype, uint64_t rows, uint64_t cols)
{
    gemmd_view matrix = gemmd_view_of(NULL, dtype, rows, cols);
    matrix.data = calloc(rows * cols, dtype_size(dtype));
    return matrix;
}

struct weight weight_make(gemmd_packing packing, uint32_t group, bool reordered, uint64_t n,
                          uint64_t k, uint64_t seed)
{
    bool is_int4 = packing == GEMMD_PACKED_INT4;
    uint64_t width = group ? group : k, count = divide_up(k, width);
    int32_t *groups = reordered ? shuffled_groups(k, width, &seed) : NULL;
    struct weight weight = {
        .scheme = {.size = sizeof weight.scheme,
                   .packing = packing,
                   .group = group,
                   .groups = groups},
        .n = n,
        .k = k,
        .codes = new_matrix(packing == GEMMD_PACKED_FP8 ? GEMMD_E4M3 : GEMMD_I8, n, k),
        .scales = new_matrix(GEMMD_F32, n, count),
        .zeros = new_matrix(GEMMD_I8, n, count),
        .values = new_matrix(GEMMD_F32, n, k),
    };
    int8_t *codes = weight.codes.data, *zeros = weight.zeros.data;
    float *scales = weight.scales.data, *values = weight.values.data;
    for (uint64_t i = 0; i < n * count; i++) {
        scales[i] = ldexpf(seeded_one_in(&seed, 4) ? -1 : 1, (int)seeded_below(&seed, 3));
        zeros[i] = (int8_t)(is_int4 ? seeded_below(&seed, 17) : 0);
    }
    for (uint64_t i = 0; i < n * k; i++) {
        uint64_t own = i / k * count + (groups ? (uint64_t)groups[i % k] : i % k / width);
        int code = is_int4 ? (int)seeded_below(&seed, 16) : (int)seeded_below(&seed, 31) - 15;
        element_store(&codes[i], weight.codes.dtype, code);
        values[i] = scales[own] * (float)(code - zeros[own]);
    }
    return weight;
}

void weight_free(struct weight *weight)
{
    free((void *)weight->scheme.groups);
    free(weight->codes.data);
    free(weight->scales.data);
    free(weight->zeros.data);
    free(weight->values.data);
}

static gemmd_view rows_of(gemmd_view view, uint64_t size, uint64_t first, uint64_t count)
{
    view.data = (char *)view.data + first * view.shape[1] * size;
    view.shape[0] = count;
    return view;
}

// In two calls, the later rows first.
gemmd_buffer *weight_upload(const struct weight *weight, uint64_t first_row, uint64_t rows)
{
    gemmd_buffer *buffer;
    MUST(gemmd_allocate_packed(session.client, &weight->scheme, rows, weight->k, &buffer));
    const uint64_t edges[] = {0, rows / 3, rows};
    for (unsigned i = 2; i-- > 0;) {
        uint64_t first = first_row + edges[i], count = edges[i + 1] - edges[i];
        gemmd_view codes = rows_of(weight->codes, 1, first, count);
        gemmd_view scales = rows_of(weight->scales, sizeof(float), first, count);
        gemmd_view zeros = rows_of(weight->zeros, 1, first, count);
        MUST(gemmd_pack(buffer, edges[i], &codes, &scales,
                        weight->scheme.packing == GEMMD_PACKED_INT4 ? &zeros : NULL));
    }
    return buffer;
}

gemmd_view weight_put(const struct weight *weight, const char *name)
{
    gemmd_buffer *buffer = weight_upload(weight, 0, weight->n);
    MUST(gemmd_publish(buffer, name, 0));
    gemmd_free(buffer);
    return (gemmd_view){.name = name, .flags = GEMMD_TRANSPOSE};
}

gemmd_view weight_converted(gemmd_view matrix, gemmd_dtype dtype)
{
    gemmd_view copy = session_matrix(NULL, matrix.shape[0], matrix.shape[1], 0);
    copy.dtype = dtype;
    element_convert(copy.data, dtype, matrix.data, matrix.dtype, matrix.shape[0] * matrix.shape[1]);
    return copy;
}

void weight_expect_refusal(gemmd_code code, const char *message)
{
    cr_assert_neq(code, GEMMD_OK, "it was not refused with: %s", message);
    cr_expect(strstr(gemmd_last_error(), message), "\"%s\" lacks \"%s\"", gemmd_last_error(),
              message);
}
