// Appends msgpack values to a frame writer's open frame. A lack of memory shows when the frame
// ends.
//
// Every value goes into a scope: under `key` in a map, or with a NULL key in an array.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "frame.h"
#include "vocabulary/product.h"

// An open map or array, which counts its entries. Close the inner ones first.
struct pack {
    struct frame_writer *writer;
    size_t header;
    uint32_t count;
};

struct pack pack_root(struct frame_writer *writer); // begins a frame, and the map that is its body
struct pack pack_map(struct pack *scope, const char *key);
struct pack pack_array(struct pack *scope, const char *key);
void pack_close(const struct pack *scope);

void pack_bool(struct pack *scope, const char *key, bool value);
void pack_flag(struct pack *scope, const char *key, bool flag); // nothing if it is false
void pack_uint(struct pack *scope, const char *key, uint64_t value);
void pack_int(struct pack *scope, const char *key, int64_t value);
void pack_double(struct pack *scope, const char *key, double value);
// Bytes that are not UTF-8, as in a message that was cut short, become question marks.
void pack_string(struct pack *scope, const char *key, const char *text);
void pack_text(struct pack *scope, const char *key, const char *text, size_t size); // likewise
void pack_bytes(struct pack *scope, const char *key, const void *bytes, size_t size);
void pack_uints(struct pack *scope, const char *key, const uint64_t *values, size_t count);
// A number, or [real, imaginary]; nothing if it is the `usual` one.
void pack_scalar(struct pack *scope, const char *key, struct scalar scalar, double usual);
