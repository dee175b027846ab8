#include "packing.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "element.h"

enum {
    RUN = 256, // values that are widened at a time
};

static const char *const names[] = {
    [GEMMD_PACKING_NONE] = "none",
    [GEMMD_PACKED_INT4] = "int4",
    [GEMMD_PACKED_INT8] = "int8",
    [GEMMD_PACKED_FP8] = "fp8",
};

const char *packing_name(gemmd_packing type)
{
    return names[type];
}

bool packing_parse(const char *name, gemmd_packing *type)
{
    for (gemmd_packing known = GEMMD_PACKED_INT4; known <= GEMMD_PACKED_FP8; known++) {
        if (strcmp(name, names[known]) == 0) {
            *type = known;
            return true;
        }
    }
    return false;
}

bool packing_settle(struct packing *packing, uint64_t group, struct error *error)
{
    if (packing->type < GEMMD_PACKED_INT4 || packing->type > GEMMD_PACKED_FP8)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "packing: %u is no packing",
                         (unsigned)packing->type);
    if (group != 0 && group != 32 && group != 64 && group != 128)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "group: it must be 32, 64, 128 or a whole row, not %" PRIu64, group);
    if (packing->blocks && (group != PACKING_BLOCK || packing->reordered))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "group: blocks are %d x %d, and cannot be reordered", PACKING_BLOCK,
                         PACKING_BLOCK);
    if (packing->cols == 0 || packing->cols > INT32_MAX)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "shape: a packed matrix has from 1 to 2^31 - 1 columns, not %" PRIu64,
                         packing->cols);
    packing->group = (uint16_t)group;
    return true;
}

bool packing_equals(const struct packing *one, const struct packing *other)
{
    return memcmp(one, other, sizeof *one) == 0;
}

struct packing_text packing_describe(const struct packing *packing)
{
    struct packing_text out;
    const char *type = packing_name(packing->type);
    if (packing->blocks)
        snprintf(out.text, sizeof out.text, "%s in blocks", type);
    else if (packing->group == 0)
        snprintf(out.text, sizeof out.text, "%s by whole rows", type);
    else
        snprintf(out.text, sizeof out.text, "%s in %sgroups of %u", type,
                 packing->reordered ? "reordered " : "", packing->group);
    return out;
}

// The layout

struct packing_record packing_record(const struct packing *packing)
{
    bool is_int4 = packing->type == GEMMD_PACKED_INT4;
    struct packing_record record = {.group_cols = packing->group ? packing->group : packing->cols};
    record.groups = divide_up(packing->cols, record.group_cols);
    record.scales = round_up(divide_up(packing->cols, is_int4 ? 2 : 1), PACKING_LINE);
    record.zeros = record.scales + record.groups * sizeof(float);
    record.size = round_up(record.zeros + (is_int4 ? record.groups : 0), VIEW_PITCH_ALIGNMENT);
    if (packing->reordered)
        record.preface = divide_up(packing->cols * sizeof(uint32_t), record.size);
    return record;
}

struct view packing_values(const struct packing *packing, const struct view *records)
{
    return view_packed(GEMMD_F32, 1, records->rows - packing_record(packing).preface, packing->cols,
                       VIEW_ROW_MAJOR);
}

// Unrolled, every place is a constant.
static void store_line(bool is_int4, uint8_t *restrict line, const uint8_t *restrict codes)
{
    if (!is_int4) {
#pragma GCC unroll 64
        for (unsigned position = 0; position < PACKING_LINE; position++)
            line[packing_byte_of(position)] = codes[position];
        return;
    }
    uint8_t nibbles[2 * PACKING_LINE];
#pragma GCC unroll 128
    for (unsigned position = 0; position < 2 * PACKING_LINE; position++)
        nibbles[packing_nibble_of(position)] = codes[position];
    for (size_t i = 0; i < PACKING_LINE; i++)
        line[i] = (uint8_t)(nibbles[2 * i] | nibbles[2 * i + 1] << 4);
}

void packing_store(const struct packing *packing, uint8_t *record, const uint8_t *codes,
                   const float *scales, const uint8_t *zeros)
{
    struct packing_record layout = packing_record(packing);
    bool is_int4 = packing->type == GEMMD_PACKED_INT4;
    uint64_t in_line = is_int4 ? 2 * PACKING_LINE : PACKING_LINE, full = packing->cols / in_line;
    uint8_t rest[2 * PACKING_LINE] = {0};
    memcpy(rest, codes + full * in_line, packing->cols % in_line);
    for (uint64_t line = 0; line < layout.scales / PACKING_LINE; line++)
        store_line(is_int4, record + line * PACKING_LINE,
                   line < full ? codes + line * in_line : rest);
    memcpy(record + layout.scales, scales, layout.groups * sizeof *scales);
    memset(record + layout.zeros, 0, layout.size - layout.zeros);
    if (is_int4)
        memcpy(record + layout.zeros, zeros, layout.groups);
}

// Widening

// The positions are a client's bytes, and must not lead out of the record.
static uint32_t position_of(const struct packing *packing, const uint8_t *records, uint64_t col)
{
    uint32_t position = (uint32_t)col;
    if (packing->reordered)
        memcpy(&position, records + col * sizeof position, sizeof position);
    return position < packing->cols ? position : 0;
}

static void widen_run(const struct packing *packing, const struct packing_record *layout,
                      const uint8_t *records, uint64_t first, uint64_t count, float *values)
{
    const uint8_t *record = records + (layout->preface + first / packing->cols) * layout->size;
    uint64_t col = first % packing->cols;
    unsigned group_shift = packing->group ? (unsigned)__builtin_ctz(packing->group) : 32;
    uint8_t codes[RUN] = {0};
    float scales[RUN], zeros[RUN] = {0};
    for (uint64_t i = 0; i < count; i++) {
        uint64_t position = position_of(packing, records, col + i), group = position >> group_shift;
        memcpy(&scales[i], record + layout->scales + group * sizeof *scales, sizeof *scales);
        if (packing->type == GEMMD_PACKED_INT4) {
            uint64_t nibble = packing_nibble_of(position);
            codes[i] = record[nibble / 2] >> nibble % 2 * 4 & 15;
            zeros[i] = record[layout->zeros + group];
        } else {
            codes[i] = record[packing_byte_of(position)];
        }
    }
    element_convert(values, GEMMD_F32, codes,
                    packing->type == GEMMD_PACKED_FP8 ? GEMMD_E4M3 : GEMMD_I8, count);
    for (uint64_t i = 0; i < count; i++)
        values[i] = scales[i] * (values[i] - zeros[i]);
}

void packing_widen(const struct packing *packing, const uint8_t *records, uint64_t first,
                   uint64_t count, float *values)
{
    struct packing_record layout = packing_record(packing);
    for (uint64_t done = 0, run; done < count; done += run) {
        run = smaller(smaller(count - done, RUN), packing->cols - (first + done) % packing->cols);
        widen_run(packing, &layout, records, first + done, run, values + done);
    }
}
