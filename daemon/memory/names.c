#include "names.h"

#include <stdlib.h>
#include <string.h>

#include "manifest.h"
#include "protocol/operand_codec.h"
#include "vocabulary/dtype.h"

#define NO_SLASH "a name has no slash, and what comes before one is a user"

struct binding {
    struct name name; // first, so that a name can be looked up as a binding
    struct buffer *matrix;
    bool shared;
    uint32_t record;              // in the manifest
    uint64_t publication, serial; // its matrix's id, and what orders those that have the same
    RB_ENTRY(binding) by_name, by_publication;
};

static int compare(const void *left, const void *right)
{
    const struct name *one = left, *other = right;
    if (one->owner != other->owner)
        return one->owner->uid < other->owner->uid ? -1 : 1;
    return strcmp(one->text, other->text);
}

static int compare_publications(const struct binding *one, const struct binding *other)
{
    if (one->publication != other->publication)
        return one->publication < other->publication ? -1 : 1;
    return (one->serial > other->serial) - (one->serial < other->serial);
}

RB_GENERATE_STATIC(bindings, binding, by_name, compare)
RB_GENERATE_STATIC(publications, binding, by_publication, compare_publications)

static struct binding *find(const struct name *name)
{
    return RB_FIND(bindings, &name->owner->all->names, (struct binding *)name);
}

bool names_parse(struct account *user, struct bytes text, const char *key, struct name *name,
                 struct error *error)
{
    const char *slash = memchr(text.start, '/', text.size);
    size_t prefix = slash ? (size_t)(slash - text.start) + 1 : 0;
    name->owner = slash ? account_find(user->all, (struct bytes){text.start, prefix - 1}) : user;
    memcpy(name->text, text.start + prefix, text.size - prefix);
    name->text[text.size - prefix] = '\0';
    return name->owner ||
           error_set(error, GEMMD_NOT_FOUND, "%s: the user %.*s has no names; " NO_SLASH, key,
                     (int)prefix - 1, text.start);
}

bool names_are_equal(const struct name *one, const struct name *other)
{
    return compare(one, other) == 0;
}

bool names_may_change(const struct account *user, const struct name *name, struct error *error)
{
    return user == name->owner || user->uid == 0 ||
           error_set(error, GEMMD_PERMISSION_DENIED,
                     "name: only %s and root may replace or remove %s/%s; " NO_SLASH,
                     name->owner->name, name->owner->name, name->text);
}

bool names_report_missing(const struct name *name, const char *key, struct error *error)
{
    return error_set(error, GEMMD_NOT_FOUND, "%s: %s has no matrix named %s", key,
                     name->owner->name, name->text);
}

static bool may_read(const struct account *user, const struct binding *binding)
{
    return binding->shared || binding->name.owner == user;
}

struct buffer *names_find(const struct account *user, const struct name *name, const char *key,
                          struct error *error)
{
    const struct binding *binding = find(name);
    if (binding && may_read(user, binding))
        return binding->matrix;
    if (binding)
        error_set(error, GEMMD_PERMISSION_DENIED, "%s: %s/%s is not shared", key, name->owner->name,
                  name->text);
    else
        names_report_missing(name, key, error);
    return NULL;
}

struct buffer *names_find_publication(const struct account *user, uint64_t publication,
                                      struct error *error)
{
    struct publications *all = &user->all->publications;
    struct buffer *longest = NULL;
    for (struct binding *binding =
             RB_NFIND(publications, all, &(struct binding){.publication = publication});
         binding && binding->publication == publication;
         binding = RB_NEXT(publications, all, binding)) {
        if (may_read(user, binding) &&
            (!longest || view_bytes(&binding->matrix->matrix) > view_bytes(&longest->matrix)))
            longest = binding->matrix;
    }
    if (!longest)
        error_set(error, GEMMD_NOT_FOUND, "publication: no name that this user may read means it");
    return longest;
}

bool names_was_inherited(const struct accounts *accounts, uint64_t publication)
{
    for (size_t i = 0; i < accounts->inherited_count; i++) {
        if (accounts->inherited[i] == publication)
            return true;
    }
    return false;
}

static struct binding *add(const struct name *name, struct error *error)
{
    struct binding *binding = calloc(1, sizeof *binding);
    if (!binding) {
        error_from_errno(error, "cannot keep track of another name");
        return NULL;
    }
    binding->name = *name;
    RB_INSERT(bindings, &name->owner->all->names, binding);
    name->owner->names++;
    return binding;
}

bool names_check_vacant(const struct name *name, struct error *error)
{
    return !find(name) ||
           error_set(error, GEMMD_INVALID_ARGUMENT, "name: %s already has a matrix named %s",
                     name->owner->name, name->text);
}

static void set_matrix(struct binding *binding, struct buffer *matrix, bool shared)
{
    struct accounts *all = binding->name.owner->all;
    struct buffer *replaced = binding->matrix;
    binding->matrix = matrix ? buffer_hold(matrix) : NULL;
    binding->shared = shared;
    if (replaced) {
        RB_REMOVE(publications, &all->publications, binding);
        manifest_release_slab(all->manifest, replaced);
        buffer_release(replaced);
    }
    if (matrix) {
        binding->publication = matrix->publication;
        binding->serial = (uintptr_t)binding;
        RB_INSERT(publications, &all->publications, binding);
    }
}

static void remove_binding(struct binding *binding)
{
    set_matrix(binding, NULL, false);
    RB_REMOVE(bindings, &binding->name.owner->all->names, binding);
    binding->name.owner->names--;
    free(binding);
}

bool names_bind(const struct name *name, struct buffer *matrix, bool shared, struct error *error)
{
    struct account *owner = name->owner;
    struct binding *binding = find(name);
    if (!binding && limit_allows(owner->all->limits, LIMIT_USER_NAMES, owner->names + 1,
                                 "names of this user", owner->name, error))
        binding = add(name, error);
    if (!binding)
        return false;
    bool is_written = manifest_write(owner->all->manifest, &binding->record, name->text, owner->uid,
                                     shared, matrix, error);
    if (is_written)
        set_matrix(binding, matrix, shared);
    else if (!binding->matrix)
        remove_binding(binding);
    return is_written;
}

bool names_restore(const struct name *name, struct buffer *matrix, bool shared, uint32_t record,
                   struct error *error)
{
    struct binding *binding = add(name, error);
    if (!binding)
        return false;
    binding->record = record;
    set_matrix(binding, matrix, shared);
    return true;
}

bool names_extend(const struct name *name, const struct buffer *old, struct buffer *longer,
                  struct error *error)
{
    const struct binding *binding = find(name);
    if (!binding || binding->matrix != old)
        return error_set(error, GEMMD_NOT_FOUND,
                         "name: %s was replaced or removed meanwhile, so nothing was added",
                         name->text);
    return names_bind(name, longer, binding->shared, error);
}

bool names_remove(const struct name *name, struct error *error)
{
    struct binding *binding = find(name);
    if (!binding)
        return names_report_missing(name, "name", error);
    manifest_erase(name->owner->all->manifest, binding->record);
    remove_binding(binding);
    return true;
}

static void list_binding(const struct binding *binding, struct pack *array)
{
    const struct buffer *matrix = binding->matrix;
    struct view values = buffer_values(matrix);
    struct layout layout = operand_layout(&values, matrix->rank);
    struct pack entry = pack_map(array, NULL);
    pack_string(&entry, "name", binding->name.text);
    pack_string(&entry, "owner", binding->name.owner->name);
    pack_bool(&entry, "shared", binding->shared);
    pack_string(&entry, "dtype", dtype_name(layout.dtype));
    pack_uints(&entry, "shape", layout.shape, layout.rank);
    operand_encode_packing(&entry, &matrix->packing);
    pack_uint(&entry, "bytes", matrix->size);
    pack_uint(&entry, "device", matrix->device->index);
    pack_close(&entry);
}

void names_list(const struct account *user, bool all, struct pack *report)
{
    struct pack array = pack_array(report, "names");
    struct binding *binding;
    RB_FOREACH (binding, bindings, &user->all->names) {
        if (all || may_read(user, binding))
            list_binding(binding, &array);
    }
    pack_close(&array);
}

void names_destroy(struct accounts *accounts)
{
    struct binding *binding, *next;
    RB_FOREACH_SAFE (binding, bindings, &accounts->names, next) {
        RB_REMOVE(bindings, &accounts->names, binding);
        buffer_release(binding->matrix);
        free(binding);
    }
    free(accounts->inherited);
}
