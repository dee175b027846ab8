#include "safetensors.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "vocabulary/dtype.h"

enum {
    LENGTH_SIZE = 8,
    DATA_ALIGNMENT = 64,
    DESCRIPTION_SIZE = 128,
};

static const char *const type_names[DTYPE_COUNT] = {
    [GEMMD_F64] = "F64",   [GEMMD_F32] = "F32",      [GEMMD_F16] = "F16",
    [GEMMD_BF16] = "BF16", [GEMMD_E4M3] = "F8_E4M3", [GEMMD_E5M2] = "F8_E5M2",
    [GEMMD_I8] = "I8",     [GEMMD_I32] = "I32",      [GEMMD_C64] = "C64",
};

static const struct {
    const char *name;
    enum stored_kind kind;
    unsigned size;
} other_types[] = {
    {"BOOL", STORED_BOOLEAN, 1}, {"I16", STORED_SIGNED, 2},   {"I64", STORED_SIGNED, 8},
    {"U8", STORED_UNSIGNED, 1},  {"U16", STORED_UNSIGNED, 2}, {"U32", STORED_UNSIGNED, 4},
    {"U64", STORED_UNSIGNED, 8},
};

// There is no magic number: only a length, which is not text, and then JSON, which is not UTF-16.
bool safetensors_recognise(const struct bytes *bytes)
{
    if (bytes->size < LENGTH_SIZE + 2 || bytes->data[LENGTH_SIZE + 1] == 0)
        return false;
    const unsigned char *data = (const unsigned char *)bytes->data;
    if (data[LENGTH_SIZE] == '{')
        return !isprint(data[LENGTH_SIZE - 1]) || !isprint(data[LENGTH_SIZE - 2]);
    return isspace(data[LENGTH_SIZE]) && memcmp(data + 4, "\0\0\0\0", 4) == 0;
}

static bool find_type(const char *name, struct stored *type)
{
    for (unsigned dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (type_names[dtype] && strcmp(name, type_names[dtype]) == 0) {
            *type = stored_dtype((gemmd_dtype)dtype);
            return true;
        }
    }
    for (size_t i = 0; i < sizeof other_types / sizeof *other_types; i++) {
        if (strcmp(name, other_types[i].name) == 0) {
            *type = stored_integer(other_types[i].kind, other_types[i].size);
            return true;
        }
    }
    return false;
}

static void list_tensor(const struct source *source, const char *name, const json_t *tensor)
{
    const char *type = json_string_value(json_object_get(tensor, "dtype"));
    const json_t *shape = json_object_get(tensor, "shape");
    char text[DESCRIPTION_SIZE];
    size_t length = (size_t)snprintf(text, sizeof text, "%s ", type ? type : "?");
    for (size_t i = 0; i < json_array_size(shape) && length < sizeof text; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%lld", i ? "x" : "",
                                   json_integer_value(json_array_get(shape, i)));
    source_list_tensor(source, name, text);
}

static json_t *choose_tensor(json_t *header, const struct source *source)
{
    json_object_del(header, "__metadata__");
    json_t *tensor = NULL;
    if (source->tensor)
        tensor = json_object_get(header, source->tensor);
    else if (json_object_size(header) == 1)
        tensor = json_object_iter_value(json_object_iter(header));
    if (tensor)
        return tensor;

    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at))
        list_tensor(source, json_object_iter_key(at), json_object_iter_value(at));
    source_refuse_tensor(source, json_object_size(header));
    return NULL;
}

// Of a longer shape only the rank is kept, by which it is refused.
static bool read_shape(const json_t *array, uint64_t shape[MATRIX_MAX_RANK])
{
    for (size_t i = 0; i < json_array_size(array) && i < MATRIX_MAX_RANK; i++) {
        const json_t *extent = json_array_get(array, i);
        if (!json_is_integer(extent) || json_integer_value(extent) < 0)
            return false;
        shape[i] = (uint64_t)json_integer_value(extent);
    }
    return json_is_array(array);
}

static bool read_tensor(struct matrix *matrix, struct source *source, json_t *tensor,
                        size_t data_offset)
{
    const char *type_name;
    json_t *extents;
    json_int_t start, end;
    uint64_t shape[MATRIX_MAX_RANK], size;
    if (json_unpack(tensor, "{s:s, s:o, s:[II!]}", "dtype", &type_name, "shape", &extents,
                    "data_offsets", &start, &end) != 0 ||
        !read_shape(extents, shape) || start < 0 || end < start)
        return source_refuse(source, "the tensor needs a valid dtype, shape and data_offsets");

    struct stored type;
    if (!find_type(type_name, &type))
        return source_refuse(source, "the tensor's type %.40s cannot be multiplied", type_name);
    if (!matrix_describe(matrix, source, type, shape, json_array_size(extents), &size))
        return false;
    if (size != (uint64_t)(end - start))
        return source_refuse(
            source, "the tensor's shape needs %" PRIu64 " bytes, but its offsets give %lld", size,
            end - start);
    if ((uint64_t)end > source->bytes.size - data_offset)
        return source_refuse(source, "its header claims %lld bytes of data, but only %zu follow",
                             end, source->bytes.size - data_offset);
    matrix->memory = bytes_take(&source->bytes);
    matrix->data = matrix->memory.data + data_offset + start;
    return true;
}

bool safetensors_read(struct matrix *matrix, struct source *source)
{
    const struct bytes *bytes = &source->bytes;
    uint64_t length;
    if (bytes->size < LENGTH_SIZE)
        return source_refuse(source, "it is too short to be .safetensors");
    memcpy(&length, bytes->data, LENGTH_SIZE);
    if (length > bytes->size - LENGTH_SIZE)
        return source_refuse(source, "its header claims %" PRIu64 " bytes, but only %zu follow",
                             length, bytes->size - LENGTH_SIZE);

    json_error_t failure;
    json_t *header =
        json_loadb(bytes->data + LENGTH_SIZE, length, JSON_REJECT_DUPLICATES, &failure);
    if (!header)
        return source_refuse(source, "its JSON header is malformed at byte %d: %s",
                             failure.position + LENGTH_SIZE, failure.text);
    json_t *tensor = choose_tensor(header, source);
    bool ok = tensor && read_tensor(matrix, source, tensor, LENGTH_SIZE + length);
    json_decref(header);
    return ok;
}

bool safetensors_can_hold(gemmd_dtype dtype)
{
    return type_names[dtype] != NULL;
}

void safetensors_write(FILE *stream, const struct matrix *matrix)
{
    char text[4 * DATA_ALIGNMENT];
    int length = snprintf(text, sizeof text, "{\"matrix\":{\"dtype\":\"%s\",\"shape\":[",
                          type_names[matrix->view.dtype]);
    uint64_t shape[MATRIX_MAX_RANK], size = matrix_count(matrix) * matrix->type.size;
    size_t rank = matrix_shape(matrix, shape);
    for (size_t i = 0; i < rank; i++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%s%" PRIu64, i ? "," : "",
                           shape[i]);
    length += snprintf(text + length, sizeof text - (size_t)length,
                       "],\"data_offsets\":[0,%" PRIu64 "]}}", size);

    uint64_t padded = round_up(LENGTH_SIZE + (unsigned)length, DATA_ALIGNMENT) - LENGTH_SIZE;
    fwrite(&padded, LENGTH_SIZE, 1, stream);
    fprintf(stream, "%-*s", (int)padded, text);
    fwrite(matrix->data, 1, size, stream);
}
