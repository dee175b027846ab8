#include "field.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "vocabulary/dtype.h"

static unsigned find_key(const struct bytes *keys, unsigned count, const msgpack_object *key)
{
    if (key->type != MSGPACK_OBJECT_STR)
        return count;
    const msgpack_object_str *text = &key->via.str;
    for (unsigned i = 0; i < count; i++) {
        if (keys[i].size != text->size)
            continue;
        // Keys are so short that a call of memcmp would cost more than this.
        size_t same = 0;
        while (same < text->size && keys[i].start[same] == text->ptr[same])
            same++;
        if (same == text->size)
            return i;
    }
    return count;
}

bool field_collect(struct fields *fields, const msgpack_object *map, const char *owner,
                   const struct bytes *keys, unsigned key_count, struct error *error)
{
    fields->owner = owner;
    fields->keys = keys;
    fields->present = 0;
    fields->stray = NULL;
    if (map->type != MSGPACK_OBJECT_MAP)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: it must be a map",
                         owner ? owner : "frame");
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[i];
        unsigned key = find_key(keys, key_count, &entry->key);
        if (key < key_count && !field_has(fields, key)) {
            fields->present |= UINT64_C(1) << key;
            fields->values[key] = &entry->val;
        } else if (!fields->stray) {
            fields->stray = &entry->key;
            fields->repeated = key < key_count;
        }
    }
    return true;
}

static void copy_printable(char *word, size_t size, const msgpack_object_str *text)
{
    size_t length = text->size < size ? text->size : size - 1;
    for (size_t i = 0; i < length; i++)
        word[i] = (char)(text->ptr[i] >= ' ' && text->ptr[i] <= '~' ? text->ptr[i] : '?');
    word[length] = '\0';
}

bool field_refuse_strays(const struct fields *fields, struct error *error)
{
    if (!fields->stray)
        return true;
    const char *owner = fields->owner ? fields->owner : "request";
    if (fields->stray->type != MSGPACK_OBJECT_STR)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: every key must be a string", owner);
    char key[FIELD_WORD_SIZE];
    copy_printable(key, sizeof key, &fields->stray->via.str);
    return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: the key \"%s\" is %s", owner, key,
                     fields->repeated ? "repeated" : "unknown");
}

bool field_require(const struct fields *fields, uint64_t keys, struct error *error)
{
    uint64_t missing = keys & ~fields->present;
    return missing == 0 ||
           field_refuse(fields, (unsigned)__builtin_ctzll(missing), error, "is missing");
}

bool field_refuse(const struct fields *fields, unsigned key, struct error *error,
                  const char *format, ...)
{
    char rule[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rule, sizeof rule, format, arguments);
    va_end(arguments);
    const char *name = fields->keys[key].start;
    return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: %s %s",
                     fields->owner ? fields->owner : name, fields->owner ? name : "it", rule);
}

bool field_bool(const struct fields *fields, unsigned key, bool *value, struct error *error)
{
    if (!field_has(fields, key))
        return true;
    if (fields->values[key]->type != MSGPACK_OBJECT_BOOLEAN)
        return field_refuse(fields, key, error, "must be true or false");
    *value = fields->values[key]->via.boolean;
    return true;
}

bool field_uint(const struct fields *fields, unsigned key, uint64_t *value, struct error *error)
{
    if (!field_has(fields, key))
        return true;
    if (fields->values[key]->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return field_refuse(fields, key, error, "must be an integer that is not negative");
    *value = fields->values[key]->via.u64;
    return true;
}

bool field_int(const struct fields *fields, unsigned key, int limit, int *value,
               struct error *error)
{
    if (!field_has(fields, key))
        return true;
    const msgpack_object *object = fields->values[key];
    bool fits =
        (object->type == MSGPACK_OBJECT_POSITIVE_INTEGER && object->via.u64 <= (uint64_t)limit) ||
        (object->type == MSGPACK_OBJECT_NEGATIVE_INTEGER && object->via.i64 >= -limit);
    if (!fits)
        return field_refuse(fields, key, error, "must be an integer from %d to %d", -limit, limit);
    *value = (int)object->via.i64;
    return true;
}

static bool is_number(const msgpack_object *object, double *value)
{
    switch (object->type) {
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        *value = (double)object->via.u64;
        return true;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *value = (double)object->via.i64;
        return true;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        *value = object->via.f64;
        return true;
    default:
        return false;
    }
}

bool field_double(const struct fields *fields, unsigned key, double *value, struct error *error)
{
    return !field_has(fields, key) || is_number(fields->values[key], value) ||
           field_refuse(fields, key, error, "must be a number");
}

bool field_text(const struct fields *fields, unsigned key, struct bytes *text, struct error *error)
{
    if (!field_has(fields, key))
        return true;
    const msgpack_object *object = fields->values[key];
    if (object->type != MSGPACK_OBJECT_STR)
        return field_refuse(fields, key, error, "must be a string");
    *text = (struct bytes){object->via.str.ptr, object->via.str.size};
    return true;
}

bool field_bytes(const struct fields *fields, unsigned key, struct bytes *bytes,
                 struct error *error)
{
    if (!field_has(fields, key))
        return true;
    const msgpack_object *object = fields->values[key];
    if (object->type != MSGPACK_OBJECT_BIN)
        return field_refuse(fields, key, error, "must be bytes (msgpack's bin)");
    *bytes = (struct bytes){object->via.bin.ptr, object->via.bin.size};
    return true;
}

bool field_word(const struct fields *fields, unsigned key, char *word, size_t size,
                struct error *error)
{
    if (!field_has(fields, key))
        return true;
    if (fields->values[key]->type != MSGPACK_OBJECT_STR)
        return field_refuse(fields, key, error, "must be a string");
    copy_printable(word, size, &fields->values[key]->via.str);
    return true;
}

bool field_choice(const struct fields *fields, unsigned key,
                  bool (*parse)(const char *, unsigned *), unsigned *choice, const char *choices,
                  struct error *error)
{
    if (!field_has(fields, key))
        return true;
    char word[FIELD_WORD_SIZE];
    return field_word(fields, key, word, sizeof word, error) &&
           (parse(word, choice) ||
            field_refuse(fields, key, error, "must be %s, not \"%s\"", choices, word));
}

bool field_dtype(const struct fields *fields, unsigned key, gemmd_dtype *dtype, struct error *error)
{
    return field_choice(fields, key, dtype_parse, dtype,
                        "f64, f32, f16, bf16, e4m3, e5m2, i8, i32, c64 or c128", error);
}

bool field_extents(const struct fields *fields, unsigned key, uint64_t values[MAX_RANK],
                   unsigned *count, struct error *error)
{
    if (!field_has(fields, key))
        return true;
    const msgpack_object *object = fields->values[key];
    const msgpack_object_array *array = &object->via.array;
    if (object->type != MSGPACK_OBJECT_ARRAY || array->size < 1 || array->size > MAX_RANK)
        return field_refuse(fields, key, error, "must be an array of 1 to %d integers", MAX_RANK);
    for (uint32_t i = 0; i < array->size; i++) {
        if (array->ptr[i].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
            return field_refuse(fields, key, error, "must hold integers that are not negative");
        values[i] = array->ptr[i].via.u64;
    }
    *count = array->size;
    return true;
}

bool field_scalar(const struct fields *fields, unsigned key, struct scalar *scalar,
                  struct error *error)
{
    if (!field_has(fields, key) || is_number(fields->values[key], &scalar->real))
        return true;
    const msgpack_object *pair = fields->values[key];
    return (pair->type == MSGPACK_OBJECT_ARRAY && pair->via.array.size == 2 &&
            is_number(&pair->via.array.ptr[0], &scalar->real) &&
            is_number(&pair->via.array.ptr[1], &scalar->imaginary)) ||
           field_refuse(fields, key, error, "must be a number, or [real, imaginary]");
}
