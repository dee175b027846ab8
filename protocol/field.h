// Reads the entries of an unpacked map as C values. A failure names the key and what it must be.
#pragma once

#include <msgpack.h>
#include <stdbool.h>
#include <stdint.h>

#include "operand.h"
#include "vocabulary/error.h"
#include "vocabulary/product.h"

enum {
    FIELD_MAX_KEYS = 64,
    FIELD_WORD_SIZE = 32,
};

// The initialiser of an entry in a table of keys.
#define FIELD_KEY(text)                                                                            \
    {                                                                                              \
        (text), sizeof(text) - 1                                                                   \
    }

// A map's values, each at the index that its key has in `keys`.
struct fields {
    const char *owner; // the map's own key, for messages; NULL at the top
    const struct bytes *keys;
    uint64_t present;                             // a bit for each key
    const msgpack_object *values[FIELD_MAX_KEYS]; // only those present are set
    const msgpack_object *stray;                  // the first key that is unknown or repeated
    bool repeated;                                // which of the two
};

// Fails only if `map` is no map.
bool field_collect(struct fields *fields, const msgpack_object *map, const char *owner,
                   const struct bytes *keys, unsigned key_count, struct error *error);
bool field_refuse_strays(const struct fields *fields, struct error *error);
bool field_require(const struct fields *fields, uint64_t keys, struct error *error);
// Fails, with "OWNER: KEY " before the rest of the sentence.
bool field_refuse(const struct fields *fields, unsigned key, struct error *error,
                  const char *format, ...) __attribute__((format(printf, 4, 5)));

static inline bool field_has(const struct fields *fields, unsigned key)
{
    return fields->present >> key & 1;
}

// Each of these succeeds, and leaves its result as it was, if the key is absent.
bool field_bool(const struct fields *fields, unsigned key, bool *value, struct error *error);
bool field_uint(const struct fields *fields, unsigned key, uint64_t *value, struct error *error);
bool field_int(const struct fields *fields, unsigned key, int limit, int *value,
               struct error *error); // from -limit to limit
bool field_double(const struct fields *fields, unsigned key, double *value, struct error *error);
bool field_scalar(const struct fields *fields, unsigned key, struct scalar *scalar,
                  struct error *error);
bool field_text(const struct fields *fields, unsigned key, struct bytes *text, struct error *error);
bool field_bytes(const struct fields *fields, unsigned key, struct bytes *bytes,
                 struct error *error);
// A C string that is safe to print: cut to `size`, with a question mark for each odd byte.
bool field_word(const struct fields *fields, unsigned key, char *word, size_t size,
                struct error *error);
// A word that `parse` knows, as a member of its enum. `choices` lists them for a refusal.
bool field_choice(const struct fields *fields, unsigned key,
                  bool (*parse)(const char *, unsigned *), unsigned *choice, const char *choices,
                  struct error *error);
bool field_dtype(const struct fields *fields, unsigned key, gemmd_dtype *dtype,
                 struct error *error);
// An array of 1 to MAX_RANK integers.
bool field_extents(const struct fields *fields, unsigned key, uint64_t values[MAX_RANK],
                   unsigned *count, struct error *error);
