#include "pack.h"

#include <endian.h>
#include <msgpack.h>
#include <string.h>

#include "vocabulary/utf8.h"

// A scope opens in msgpack's one-byte form, and is widened if it ends up with more entries.
enum {
    SHORT_MAP = 0x80,
    SHORT_ARRAY = 0x90,
    SHORT_COUNT = 15,
    ARRAY_32 = 0xdd,
    MAP_32 = 0xdf,
    SHORT_STRING = 0xa0,
    SHORT_STRING_SIZE = 31,
};

static inline int append(void *writer, const char *bytes, size_t size)
{
    frame_writer_append(writer, bytes, size);
    return 0;
}

// Keys and words are most of a message, and nearly all are short: their marker is a single byte.
static inline void begin_string(struct frame_writer *writer, size_t size)
{
    if (size <= SHORT_STRING_SIZE)
        frame_writer_append(writer, &(unsigned char){(unsigned char)(SHORT_STRING | size)}, 1);
    else
        msgpack_pack_str(&(msgpack_packer){writer, append}, size);
}

static void append_key(struct frame_writer *writer, const char *key)
{
    size_t size = strlen(key);
    begin_string(writer, size);
    frame_writer_append(writer, key, size);
}

// Counts an entry and writes its key. The packer is for its value.
static inline msgpack_packer begin_entry(struct pack *scope, const char *key)
{
    scope->count++;
    if (key)
        append_key(scope->writer, key);
    return (msgpack_packer){scope->writer, append};
}

static struct pack open_scope(struct frame_writer *writer, unsigned char marker)
{
    struct pack scope = {.writer = writer, .header = writer->end};
    frame_writer_append(writer, &marker, 1);
    return scope;
}

struct pack pack_root(struct frame_writer *writer)
{
    frame_writer_begin(writer);
    return open_scope(writer, SHORT_MAP);
}

struct pack pack_map(struct pack *scope, const char *key)
{
    begin_entry(scope, key);
    return open_scope(scope->writer, SHORT_MAP);
}

struct pack pack_array(struct pack *scope, const char *key)
{
    begin_entry(scope, key);
    return open_scope(scope->writer, SHORT_ARRAY);
}

void pack_close(const struct pack *scope)
{
    struct frame_writer *writer = scope->writer;
    size_t size = writer->end - scope->header - 1;
    uint32_t count = htobe32(scope->count);
    if (scope->count > SHORT_COUNT)
        frame_writer_append(writer, &count, sizeof count); // for the room
    if (writer->starved)
        return;
    unsigned char *header = (unsigned char *)writer->bytes + scope->header;
    if (scope->count <= SHORT_COUNT) {
        *header |= (unsigned char)scope->count;
        return;
    }
    *header = *header == SHORT_MAP ? MAP_32 : ARRAY_32;
    memmove(header + 1 + sizeof count, header + 1, size);
    memcpy(header + 1, &count, sizeof count);
}

void pack_bool(struct pack *scope, const char *key, bool value)
{
    msgpack_packer packer = begin_entry(scope, key);
    if (value)
        msgpack_pack_true(&packer);
    else
        msgpack_pack_false(&packer);
}

void pack_flag(struct pack *scope, const char *key, bool flag)
{
    if (flag)
        pack_bool(scope, key, true);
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
    begin_entry(scope, key);
    begin_string(scope->writer, size);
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

void pack_scalar(struct pack *scope, const char *key, struct scalar scalar, double usual)
{
    if (scalar.imaginary != 0) {
        struct pack parts = pack_array(scope, key);
        pack_double(&parts, NULL, scalar.real);
        pack_double(&parts, NULL, scalar.imaginary);
        pack_close(&parts);
    } else if (scalar.real != usual) {
        pack_double(scope, key, scalar.real);
    }
}
