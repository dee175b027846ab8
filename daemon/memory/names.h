// Named matrices. Each user has names of their own, and a name holds a reference on its buffer.
#pragma once

#include "buffer.h"
#include "protocol/pack.h"

struct name {
    struct account *owner;
    char text[NAME_SIZE];
};

// Reads "name" or "user/name" as `user` means it. `key` names it in errors, here and below.
bool names_parse(struct account *user, struct bytes text, const char *key, struct name *name,
                 struct error *error);
bool names_are_equal(const struct name *one, const struct name *other);
bool names_may_change(const struct account *user, const struct name *name, struct error *error);
bool names_report_missing(const struct name *name, const char *key, struct error *error);

// The matrix, if `user` may read it. The reference stays the name's.
struct buffer *names_find(const struct account *user, const struct name *name, const char *key,
                          struct error *error);
// Binds `longer` in the place of `old`, unless the name has come to mean something else.
bool names_extend(const struct name *name, const struct buffer *old, struct buffer *longer,
                  struct error *error);
// The longest matrix with this id that some name still means, if `user` may read it.
struct buffer *names_find_publication(const struct account *user, uint64_t publication,
                                      struct error *error);
// Whether the last daemon left a name that meant this id.
bool names_was_inherited(const struct accounts *accounts, uint64_t publication);
bool names_check_vacant(const struct name *name, struct error *error);
bool names_bind(const struct name *name, struct buffer *matrix, bool shared, struct error *error);
// A vacant name, that has this record in the manifest already. No limit applies.
bool names_restore(const struct name *name, struct buffer *matrix, bool shared, uint32_t record,
                   struct error *error);
bool names_remove(const struct name *name, struct error *error);
// Those that `user` may read, or `all`.
void names_list(const struct account *user, bool all, struct pack *report);
void names_destroy(struct accounts *accounts); // the manifest keeps them
