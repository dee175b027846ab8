#include "restore.h"

#include <inttypes.h>
#include <stdlib.h>

#include "manifest.h"
#include "policy/descriptor.h"
#include "policy/log.h"
#include "policy/store.h"
#include "validate/validate.h"
#include "vocabulary/dtype.h"

#define LARGEST_SLAB (UINT64_C(1) << 60)

struct entry {
    struct manifest_record record;
    uint32_t number;
    struct view view;
    struct packing packing;
};

struct restoring {
    struct accounts *accounts;
    struct heap *heaps;
    const struct devices *devices;
    struct pool_slab *slab; // of the last entry, like the next two
    struct heap *heap;
    struct buffer *matrix;
};

static bool has_sound_packing(struct entry *entry, struct error *error)
{
    const struct manifest_record *record = &entry->record;
    const struct view *view = &entry->view;
    entry->packing = (struct packing){.cols = record->packed_cols,
                                      .type = record->packing,
                                      .blocks = record->flags & MANIFEST_BLOCKS,
                                      .reordered = record->flags & MANIFEST_REORDERED};
    if (record->group == 0 && packing_equals(&entry->packing, &(struct packing){0}))
        return true;
    if (!packing_settle(&entry->packing, record->group, error))
        return false;
    struct packing_record layout = packing_record(&entry->packing);
    return (view->dtype == GEMMD_I8 && record->rank == 2 && view->batch == 1 &&
            view->rows >= layout.preface && view->cols == layout.size &&
            view->row_stride == layout.size &&
            !(entry->packing.reordered && record->flags & MANIFEST_GROWN)) ||
           error_set(error, GEMMD_INVALID_ARGUMENT, "its shape is not that of its packing");
}

static bool is_sound(struct entry *entry, struct error *error)
{
    struct manifest_record *record = &entry->record;
    record->name[NAME_SIZE - 1] = record->dtype[sizeof record->dtype - 1] = '\0';
    record->identity[sizeof record->identity - 1] = '\0';
    entry->view = (struct view){
        .batch = record->shape[0],
        .rows = record->shape[1],
        .cols = record->shape[2],
        .batch_stride = record->strides[0],
        .row_stride = record->strides[1],
        .col_stride = record->strides[2],
    };
    uint64_t sizes = record->slab_size | record->offset | record->block_size | record->chunk_bytes;
    if (!dtype_parse(record->dtype, &entry->view.dtype) || record->rank < 1 ||
        record->rank > MAX_RANK || sizes % POOL_ALIGNMENT != 0 || sizes >= LARGEST_SLAB ||
        record->chunk_bytes == 0 || record->block_size == 0 || record->size > record->block_size ||
        record->offset + record->block_size > record->slab_size || strchr(record->name, '/'))
        return error_set(error, GEMMD_INVALID_ARGUMENT, "its record makes no sense");
    struct memory_bounds bounds = {.size = record->size, .noun = "block"};
    if (!operand_check_name((struct bytes){record->name, strlen(record->name)}, "name", error) ||
        !has_sound_packing(entry, error) ||
        !validate_view(&entry->view, &bounds, false, "matrix", error))
        return false;
    entry->view.rounded = record->flags & MANIFEST_ROUNDED;
    return view_span(&entry->view) <= record->size ||
           error_set(error, GEMMD_INVALID_ARGUMENT, "its padding lies outside its block");
}

// By slab, and in each from its end, as pool_restore_block wants them.
static int compare(const void *left, const void *right)
{
    const struct manifest_record *one = left, *other = right;
    if (one->slab != other->slab)
        return one->slab < other->slab ? -1 : 1;
    if (one->offset != other->offset)
        return one->offset < other->offset ? 1 : -1;
    return (one->size > other->size) - (one->size < other->size);
}

// The list of devices may have changed.
static struct heap *find_heap(const struct restoring *restoring,
                              const struct manifest_record *record)
{
    struct heap *found = NULL;
    for (unsigned i = 0; i < restoring->devices->count; i++) {
        if (strcmp(restoring->devices->list[i].traits.identity, record->identity) == 0 &&
            (!found || i == record->device))
            found = &restoring->heaps[i];
    }
    return found;
}

static bool find_slab(struct restoring *restoring, const struct manifest_record *record,
                      struct error *error)
{
    if (restoring->slab && ((struct memory *)restoring->slab->memory)->stored_as == record->slab)
        return true;
    struct heap *heap = find_heap(restoring, record);
    if (!heap)
        return error_set(error, GEMMD_NOT_FOUND, "its device is no longer served");
    int descriptor = manifest_take_slab(record->slab);
    if (descriptor < 0)
        return error_set(error, GEMMD_NOT_FOUND, "its memory was not handed over");
    struct pool_slab *slab = heap_restore_slab(heap, descriptor, record->slab_size,
                                               record->flags & MANIFEST_IN_SHARED_SLAB, error);
    if (!slab) {
        store_drop(descriptor);
        descriptor_discard(descriptor, NULL, 0);
        return false;
    }
    ((struct memory *)slab->memory)->stored_as = record->slab;
    restoring->slab = slab;
    restoring->heap = heap;
    return true;
}

static struct buffer *take_block(const struct restoring *restoring, struct buffer *wanted,
                                 const struct manifest_record *record, struct error *error)
{
    wanted->block = pool_restore_block(&restoring->heap->general.pool, restoring->slab,
                                       record->offset, record->block_size);
    if (!wanted->block) {
        error_set(error, GEMMD_INVALID_ARGUMENT, "its block is not free");
        return NULL;
    }
    struct buffer *buffer = buffer_restore(wanted, error);
    if (!buffer)
        arena_free(wanted->block);
    return buffer;
}

// Nobody knows what lies behind the rows, so the next append moves them.
static struct buffer *take_rows(const struct restoring *restoring, struct buffer *wanted,
                                struct buffer *shared_store, const struct manifest_record *record,
                                struct error *error)
{
    struct buffer store = {.owner = wanted->owner, .heap = wanted->heap, .claimed = UINT64_MAX};
    wanted->store =
        shared_store ? buffer_hold(shared_store) : take_block(restoring, &store, record, error);
    if (!wanted->store)
        return NULL;
    wanted->block = wanted->store->block;
    struct buffer *matrix = buffer_restore(wanted, error);
    buffer_release(wanted->store);
    return matrix;
}

// Several names may mean one matrix, or different numbers of the rows in one store.
static bool find_matrix(struct restoring *restoring, const struct entry *entry,
                        struct account *owner, struct error *error)
{
    const struct manifest_record *record = &entry->record;
    struct buffer *last = restoring->matrix;
    bool shares_block = last && last->block->slab == restoring->slab &&
                        last->block->offset == record->offset &&
                        last->block->size == record->block_size;
    if (shares_block && last->publication == record->publication && last->size == record->size) {
        last->seals++;
        return true;
    }
    struct buffer wanted = {
        .owner = owner,
        .heap = restoring->heap,
        .size = record->size,
        .matrix = entry->view,
        .rank = record->rank,
        .packing = entry->packing,
        .seals = record->flags & MANIFEST_REPUBLISHED ? 2 : 1,
        .is_grown = record->flags & MANIFEST_GROWN,
        .publication = record->publication,
        .checksum = record->checksum,
        .chunk_bytes = record->chunk_bytes,
    };
    struct buffer *matrix =
        wanted.is_grown
            ? take_rows(restoring, &wanted, shares_block ? last->store : NULL, record, error)
            : take_block(restoring, &wanted, record, error);
    if (!matrix)
        return false;
    if (last)
        buffer_release(last);
    restoring->matrix = matrix;
    return true;
}

static bool restore(struct restoring *restoring, const struct entry *entry, struct error *error)
{
    struct name name = {.owner = account_get(restoring->accounts, entry->record.uid)};
    if (!name.owner)
        return error_from_errno(error, "cannot keep track of its owner");
    memcpy(name.text, entry->record.name, sizeof name.text);
    if (!names_check_vacant(&name, error) || !find_slab(restoring, &entry->record, error) ||
        !find_matrix(restoring, entry, name.owner, error) ||
        !names_restore(&name, restoring->matrix, entry->record.flags & MANIFEST_SHARED,
                       entry->number, error))
        return false;
    buffer_memory(restoring->matrix)->records++;
    return true;
}

static size_t read_entries(struct manifest *manifest, struct entry *entries)
{
    size_t count = 0;
    for (uint32_t number = 1; number <= manifest->length; number++) {
        struct error error;
        struct entry *entry = &entries[count];
        entry->number = number;
        if (manifest_read(manifest, number, &entry->record, &error) && is_sound(entry, &error)) {
            count++;
            continue;
        }
        if (error.code != GEMMD_OK)
            log_write(LOG_ERR, "name %" PRIu32 " of the manifest is lost: %s", number,
                      error.message);
        manifest_erase(manifest, number);
    }
    return count;
}

static void drop_unused_slabs(const struct heap *heap)
{
    const struct pool_slab *slab;
    LIST_FOREACH (slab, &heap->general.pool.slabs, link) {
        const struct memory *memory = slab->memory;
        if (memory->records == 0)
            store_drop(memory->descriptor);
    }
}

void restore_names(struct accounts *accounts, struct heap *heaps, const struct devices *devices)
{
    struct manifest *manifest = accounts->manifest;
    struct restoring restoring = {.accounts = accounts, .heaps = heaps, .devices = devices};
    struct entry *entries = calloc((size_t)manifest->length + 1, sizeof *entries);
    accounts->inherited = calloc((size_t)manifest->length + 1, sizeof *accounts->inherited);
    if (!entries || !accounts->inherited) {
        free(entries);
        log_write(LOG_ERR, "there is no memory to restore the named matrices: they are lost");
        for (uint32_t number = manifest->length; number > 0; number--)
            manifest_erase(manifest, number);
        return;
    }
    size_t count = read_entries(manifest, entries);
    qsort(entries, count, sizeof *entries, compare);
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        struct error error;
        manifest->last_slab = entry->record.slab;
        if (restore(&restoring, entry, &error)) {
            accounts->inherited[accounts->inherited_count++] = entry->record.publication;
            continue;
        }
        log_write(LOG_ERR, "the matrix %s of user %" PRIu32 " is lost: %s", entry->record.name,
                  entry->record.uid, error.message);
        manifest_erase(manifest, entry->number);
    }
    if (restoring.matrix)
        buffer_release(restoring.matrix);
    for (unsigned i = 0; i < devices->count; i++)
        drop_unused_slabs(&heaps[i]);
    if (count > 0)
        log_write(LOG_INFO, "named matrices taken over: %zu", accounts->inherited_count);
    free(entries);
}
