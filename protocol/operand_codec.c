#include "operand_codec.h"

#include "field.h"
#include "vocabulary/dtype.h"

enum key {
    KEY_DTYPE,
    KEY_SHAPE,
    KEY_STRIDES,
    KEY_OFFSET,
    KEY_BUFFER,
    KEY_DATA,
    KEY_NAME,
    KEY_TRANSPOSE,
    KEY_CONJUGATE,
    KEY_COUNT,
};

static const struct bytes keys[KEY_COUNT] = {
    [KEY_DTYPE] = FIELD_KEY("dtype"),         [KEY_SHAPE] = FIELD_KEY("shape"),
    [KEY_STRIDES] = FIELD_KEY("strides"),     [KEY_OFFSET] = FIELD_KEY("offset"),
    [KEY_BUFFER] = FIELD_KEY("buffer"),       [KEY_DATA] = FIELD_KEY("data"),
    [KEY_NAME] = FIELD_KEY("name"),           [KEY_TRANSPOSE] = FIELD_KEY("transpose"),
    [KEY_CONJUGATE] = FIELD_KEY("conjugate"),
};

void operand_encode_layout(struct pack *map, const struct layout *layout)
{
    if (layout->dtype != GEMMD_DTYPE_NONE)
        pack_string(map, "dtype", dtype_name(layout->dtype));
    if (layout->rank > 0)
        pack_uints(map, "shape", layout->shape, layout->rank);
    if (layout->rank > 0 && layout->has_strides)
        pack_uints(map, "strides", layout->strides, layout->rank);
}

void operand_encode(struct pack *scope, const char *key, const struct operand_spec *spec)
{
    struct pack map = pack_map(scope, key);
    operand_encode_layout(&map, &spec->layout);
    if (spec->offset != 0)
        pack_uint(&map, "offset", spec->offset);
    pack_flag(&map, "transpose", spec->transpose);
    pack_flag(&map, "conjugate", spec->conjugate);
    if (spec->memory == MEMORY_BUFFER)
        pack_uint(&map, "buffer", spec->buffer);
    else if (spec->memory == MEMORY_NAME)
        pack_text(&map, "name", spec->name.start, spec->name.size);
    else if (spec->memory == MEMORY_INLINE)
        pack_bytes(&map, "data", spec->data.start, spec->data.size);
    pack_close(&map);
}

static bool decode_layout(const struct fields *fields, struct layout *layout, struct error *error)
{
    unsigned stride_count = 0;
    if (!field_dtype(fields, KEY_DTYPE, &layout->dtype, error) ||
        !field_extents(fields, KEY_SHAPE, layout->shape, &layout->rank, error) ||
        !field_extents(fields, KEY_STRIDES, layout->strides, &stride_count, error))
        return false;
    layout->has_strides = stride_count > 0;
    return !layout->has_strides || stride_count == layout->rank ||
           field_refuse(fields, KEY_STRIDES, error, "has %u entries, but shape has %u",
                        stride_count, layout->rank);
}

static bool decode_memory(const struct fields *fields, struct operand_spec *spec,
                          struct error *error)
{
    bool has_data = field_has(fields, KEY_DATA);
    bool has_buffer = field_has(fields, KEY_BUFFER);
    bool has_name = field_has(fields, KEY_NAME);
    if (has_data + has_buffer + has_name > 1)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "%s: it may have only one of data, buffer and name", fields->owner);
    if (!field_bytes(fields, KEY_DATA, &spec->data, error) ||
        !field_uint(fields, KEY_BUFFER, &spec->buffer, error) ||
        !field_text(fields, KEY_NAME, &spec->name, error) ||
        (has_name && !operand_check_name(spec->name, fields->owner, error)))
        return false;
    if (has_data || has_buffer)
        spec->memory = has_data ? MEMORY_INLINE : MEMORY_BUFFER;
    else
        spec->memory = has_name ? MEMORY_NAME : MEMORY_IMAGINED;
    return true;
}

bool operand_decode(const msgpack_object *map, const char *key, struct operand_spec *spec,
                    struct error *error)
{
    struct fields fields;
    return field_collect(&fields, map, key, keys, KEY_COUNT, error) &&
           field_refuse_strays(&fields, error) && decode_layout(&fields, &spec->layout, error) &&
           field_uint(&fields, KEY_OFFSET, &spec->offset, error) &&
           field_bool(&fields, KEY_TRANSPOSE, &spec->transpose, error) &&
           field_bool(&fields, KEY_CONJUGATE, &spec->conjugate, error) &&
           decode_memory(&fields, spec, error);
}

// Packings

enum packing_key {
    KEY_TYPE,
    KEY_GROUP,
    KEY_BLOCKS,
    KEY_REORDERED,
    PACKING_KEY_COUNT,
};

static const struct bytes packing_keys[PACKING_KEY_COUNT] = {
    [KEY_TYPE] = FIELD_KEY("type"),
    [KEY_GROUP] = FIELD_KEY("group"),
    [KEY_BLOCKS] = FIELD_KEY("blocks"),
    [KEY_REORDERED] = FIELD_KEY("reordered"),
};

void operand_encode_packing(struct pack *scope, const struct packing *packing)
{
    if (!packing_is_present(packing))
        return;
    struct pack map = pack_map(scope, "packing");
    pack_string(&map, "type", packing_name(packing->type));
    pack_uint(&map, "group", packing->group);
    pack_bool(&map, "blocks", packing->blocks);
    pack_bool(&map, "reordered", packing->reordered);
    pack_close(&map);
}

bool operand_decode_packing(const msgpack_object *map, const struct layout *layout,
                            struct packing *packing, struct error *error)
{
    struct fields fields;
    char type[FIELD_WORD_SIZE];
    uint64_t group = 0;
    if (!field_collect(&fields, map, "packing", packing_keys, PACKING_KEY_COUNT, error) ||
        !field_refuse_strays(&fields, error) ||
        !field_require(&fields, 1U << KEY_TYPE | 1U << KEY_GROUP, error) ||
        !field_word(&fields, KEY_TYPE, type, sizeof type, error) ||
        !field_uint(&fields, KEY_GROUP, &group, error) ||
        !field_bool(&fields, KEY_BLOCKS, &packing->blocks, error) ||
        !field_bool(&fields, KEY_REORDERED, &packing->reordered, error))
        return false;
    if (!packing_parse(type, &packing->type))
        return field_refuse(&fields, KEY_TYPE, error, "must be int4, int8 or fp8, not \"%s\"",
                            type);
    if (layout->rank != 2)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "shape: that of a packed matrix has 2 entries, not %u", layout->rank);
    packing->cols = layout->shape[1];
    return packing_settle(packing, group, error);
}
