#include "json.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void print_value(FILE *out, const msgpack_object *object);

static void print_string(FILE *out, const msgpack_object_str *text)
{
    fputc('"', out);
    for (uint32_t i = 0; i < text->size; i++) {
        unsigned char byte = (unsigned char)text->ptr[i];
        if (byte == '"' || byte == '\\')
            fprintf(out, "\\%c", byte);
        else if (byte < ' ' || byte == 0x7f)
            fprintf(out, "\\u%04x", byte);
        else
            fputc(byte, out);
    }
    fputc('"', out);
}

// As short as reads back exactly, and never like an integer, so that a field keeps one type.
static void print_double(FILE *out, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof text, "%.17g", value);
    if (isfinite(value))
        fprintf(out, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
    else
        fputs("null", out);
}

static void print_array(FILE *out, const msgpack_object_array *array)
{
    fputc('[', out);
    for (uint32_t i = 0; i < array->size; i++) {
        fputs(i > 0 ? "," : "", out);
        print_value(out, &array->ptr[i]);
    }
    fputc(']', out);
}

static void print_map(FILE *out, const msgpack_object_map *map)
{
    const char *separator = "";
    fputc('{', out);
    for (uint32_t i = 0; i < map->size; i++) {
        if (map->ptr[i].key.type != MSGPACK_OBJECT_STR)
            continue;
        fputs(separator, out);
        print_string(out, &map->ptr[i].key.via.str);
        fputc(':', out);
        print_value(out, &map->ptr[i].val);
        separator = ",";
    }
    fputc('}', out);
}

static void print_value(FILE *out, const msgpack_object *object)
{
    switch (object->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        fputs(object->via.boolean ? "true" : "false", out);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        fprintf(out, "%" PRIu64, object->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        fprintf(out, "%" PRId64, object->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        print_double(out, object->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
        print_string(out, &object->via.str);
        break;
    case MSGPACK_OBJECT_ARRAY:
        print_array(out, &object->via.array);
        break;
    case MSGPACK_OBJECT_MAP:
        print_map(out, &object->via.map);
        break;
    default:
        fputs("null", out);
    }
}

char *json_from_msgpack(const msgpack_object *object)
{
    // The program's locale may write a decimal comma.
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return NULL;
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out) {
        locale_t before = uselocale(plain);
        print_value(out, object);
        uselocale(before);
        bool failed = ferror(out);
        if (fclose(out) != 0 || failed) {
            free(text);
            text = NULL;
        }
    }
    freelocale(plain);
    return text;
}
