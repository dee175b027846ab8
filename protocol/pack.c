#include "pack.h"

#include <endian.h>
#include <msgpack.h>
#include <string.h>

#include "utf8.h"

// The count is not known when a scope opens, so it gets msgpack's widest form, and is filled in.
enum {
    ARRAY_32 = 0xdd,
    MAP_32 = 0xdf,
};

static int append(void *writer, const char *bytes, size_t size)
{
    frame_writer_append(writer, bytes, size);
    return 0;
}

// Counts an entry and writes its key. The packer is for its value.
static inline msgpack_packer begin_entry(struct pack *scope, const char *key)
{
    msgpack_packer packer = {scope->writer, append};
    scope->count++;
    if (key) {
        size_t size = strlen(key);
        msgpack_pack_str(&packer, size);
        msgpack_pack_str_body(&packer, key, size);
    }
    return packer;
}

static struct pack open_scope(struct frame_writer *writer, unsigned char marker)
{
    struct pack scope = {.writer = writer, .header = writer->end};
    const unsigned char header[1 + sizeof scope.count] = {marker};
    frame_writer_append(writer, header, sizeof header);
    return scope;
}

struct pack pack_root(struct frame_writer *writer)
{
    frame_writer_begin(writer);
    return open_scope(writer, MAP_32);
}

struct pack pack_map(struct pack *scope, const char *key)
{
    begin_entry(scope, key);
    return open_scope(scope->writer, MAP_32);
}

struct pack pack_array(struct pack *scope, const char *key)
{
    begin_entry(scope, key);
    return open_scope(scope->writer, ARRAY_32);
}

void pack_close(const struct pack *scope)
{
    uint32_t count = htobe32(scope->count);
    if (!scope->writer->starved)
        memcpy(scope->writer->bytes + scope->header + 1, &count, sizeof count);
}

void pack_bool(struct pack *scope, const char *key, bool value)
{
    msgpack_packer packer = begin_entry(scope, key);
    if (value)
        msgpack_pack_true(&packer);
    else
        msgpack_pack_false(&packer);
}

void pack_uint(struct pack *scope, const char *key, uint64_t value)
{
    msgpack_packer packer = begin_entry(scope, key);
    msgpack_pack_uint64(&packer, value);
}

void pack_int(struct pack *scope, const char *key, int64_t value)
{
    msgpack_packer packer = begin_entry(scope, key);
    msgpack_pack_int64(&packer, value);
}

void pack_double(struct pack *scope, const char *key, double value)
{
    msgpack_packer packer = begin_entry(scope, key);
    msgpack_pack_double(&packer, value);
}

void pack_text(struct pack *scope, const char *key, const char *text, size_t size)
{
    msgpack_packer packer = begin_entry(scope, key);
    msgpack_pack_str(&packer, size);
    for (size_t at = 0; at < size; at++) {
        size_t valid = utf8_valid_prefix(text + at, size - at);
        frame_writer_append(scope->writer, text + at, valid);
        at += valid;
        if (at < size)
            frame_writer_append(scope->writer, "?", 1);
    }
}

void pack_string(struct pack *scope, const char *key, const char *text)
{
    pack_text(scope, key, text, strlen(text));
}

void pack_bytes(struct pack *scope, const char *key, const void *bytes, size_t size)
{
    msgpack_packer packer = begin_entry(scope, key);
    msgpack_pack_bin(&packer, size);
    msgpack_pack_bin_body(&packer, bytes, size);
}

void pack_uints(struct pack *scope, const char *key, const uint64_t *values, size_t count)
{
    msgpack_packer packer = begin_entry(scope, key);
    msgpack_pack_array(&packer, count);
    for (size_t i = 0; i < count; i++)
        msgpack_pack_uint64(&packer, values[i]);
}
