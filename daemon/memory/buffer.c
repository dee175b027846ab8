#include "buffer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "policy/log.h"
#include "validate/validate.h"
#include "vocabulary/dtype.h"

#define LARGEST_BUFFER (UINT64_C(1) << 60)
#define HOST_IDENTITY (UINT64_C(1) << 63) // no address has this bit

static struct buffer *create(const struct buffer *wanted, struct error *error)
{
    struct account *owner = wanted->owner;
    if (buffer_has_descriptor(wanted) &&
        !limit_allows(owner->all->limits, LIMIT_USER_DESCRIPTORS, owner->descriptors + 1,
                      "host and exportable buffers of this user", owner->name, error))
        return NULL;
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        error_from_errno(error, "cannot keep track of another buffer");
        return NULL;
    }
    *buffer = *wanted;
    buffer->references = 1;
    if (buffer->heap) {
        buffer->device = buffer->heap->general.device;
        buffer->identity = (uintptr_t)buffer;
    }
    TAILQ_INIT(&buffer->line.jobs);
    owner->descriptors += buffer_has_descriptor(buffer);
    return buffer;
}

// The seals come first: asking for them cannot block, whatever the descriptor is. A worker that
// touched a page past the end, or a hole in huge pages, would die of SIGBUS.
static bool check_memfd(int descriptor, uint64_t size, struct stat *file, struct error *error)
{
    struct statfs system;
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "attach: the descriptor must be a memfd with the seal F_SEAL_SHRINK");
    if (fstat(descriptor, file) != 0 || fstatfs(descriptor, &system) != 0)
        return error_from_errno(error, "attach: cannot examine the memfd");
    if (system.f_type != TMPFS_MAGIC)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "attach: the memfd must not be made with MFD_HUGETLB");
    if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) ||
        (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDWR)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "attach: the memfd must be open for writing, and not sealed against it");
    if (size == 0 || size > (uint64_t)file->st_size)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "size: it must be from 1 to the memfd's %jd bytes, not %" PRIu64,
                         (intmax_t)file->st_size, size);
    return true;
}

struct buffer *buffer_attach(struct account *owner, struct memories *memories, int descriptor,
                             uint64_t size, struct error *error)
{
    struct stat file = {0};
    if (!check_memfd(descriptor, size, &file, error) || !account_pin(owner, size, error))
        return NULL;
    struct buffer wanted = {
        .owner = owner,
        .size = size,
        .content = size,
        .identity = HOST_IDENTITY | file.st_ino,
    };
    struct buffer *buffer = create(&wanted, error);
    if (buffer)
        buffer->host = memory_adopt(memories, owner, descriptor, size, error);
    if (buffer && buffer->host)
        return buffer;
    account_unpin(owner, size);
    if (buffer)
        buffer_release(buffer);
    return NULL;
}

static void lay_out(struct buffer *buffer, const struct view *shape, enum view_layout layout)
{
    buffer->matrix = view_rounded(shape->dtype, shape->batch, shape->rows, shape->cols, layout);
    buffer->size = view_span(&buffer->matrix);
    buffer->content = (uint64_t)view_bytes(shape);
    buffer->publication = buffer->exportable ? 0 : ++buffer->owner->all->last_publication;
    // Whoever maps an exportable buffer can write the zeros around it.
    buffer->matrix.rounded = !buffer->exportable && !view_is_empty(shape);
}

struct buffer *buffer_create(struct account *owner, struct heap *heap,
                             const struct request *allocate, struct error *error)
{
    struct buffer wanted = {
        .owner = owner,
        .heap = heap,
        .size = allocate->size,
        .content = allocate->size,
        .exportable = allocate->exportable,
        .rank = allocate->layout.rank,
        .packing = allocate->packing,
    };
    if (wanted.rank > 0) {
        struct operand_spec spec = {.memory = MEMORY_BUFFER, .layout = allocate->layout};
        struct memory_bounds any = {.size = LARGEST_BUFFER, .noun = "largest size"};
        struct view shape;
        bool is_packed = packing_is_present(&wanted.packing);
        if (is_packed)
            spec.layout.dtype = GEMMD_F32;
        if (!operand_resolve(&spec, NULL, false, "allocate", &shape, error) ||
            !validate_view(&shape, &any, false, "allocate", error))
            return NULL;
        if (is_packed) {
            struct packing_record record = packing_record(&wanted.packing);
            shape =
                view_packed(GEMMD_I8, 1, record.preface + shape.rows, record.size, VIEW_ROW_MAJOR);
        }
        lay_out(&wanted, &shape, allocate->column_major ? VIEW_COLUMN_MAJOR : VIEW_ROW_MAJOR);
    }
    if (wanted.size > LARGEST_BUFFER) {
        error_set(error, GEMMD_OUT_OF_MEMORY, "size: no device has %" PRIu64 " bytes", wanted.size);
        return NULL;
    }
    return create(&wanted, error);
}

struct buffer *buffer_create_like(const struct buffer *model, struct error *error)
{
    struct buffer wanted = {.owner = model->owner, .heap = model->heap, .rank = model->rank};
    lay_out(&wanted, &model->matrix, view_layout(&model->matrix));
    return create(&wanted, error);
}

struct buffer *buffer_create_replica(const struct buffer *original, struct account *owner,
                                     struct heap *heap, struct error *error)
{
    struct buffer wanted = {
        .owner = owner,
        .heap = heap,
        .size = original->size,
        .content = original->content,
        .is_replica = true,
        .matrix = original->matrix,
        .rank = original->rank,
        .packing = original->packing,
    };
    return create(&wanted, error);
}

// Matrices with one id are each the first rows of the next. One that was published twice may grow
// in two ways.
static uint64_t publication_of_longer(const struct buffer *old, const struct view *matrix)
{
    bool lies_alike = old->rank == 1 || (old->matrix.row_stride == matrix->row_stride &&
                                         old->matrix.col_stride == matrix->col_stride);
    return old->seals == 1 && lies_alike ? old->publication : ++old->owner->all->last_publication;
}

struct buffer *buffer_create_longer(const struct buffer *old, const struct view *matrix,
                                    uint64_t size, struct buffer *store, struct error *error)
{
    struct buffer wanted = {
        .owner = store->owner,
        .heap = store->heap,
        .size = size,
        .matrix = *matrix,
        .rank = old->rank,
        .packing = old->packing,
        .seals = 1,
        .publication = publication_of_longer(old, matrix),
        .is_grown = true,
        .store = store,
    };
    struct buffer *longer = create(&wanted, error);
    if (longer)
        buffer_hold(store)->claimed = size;
    return longer;
}

struct buffer *buffer_create_shorter(struct buffer *whole, uint64_t rows, struct error *error)
{
    const struct view *all = &whole->matrix;
    struct buffer wanted = {
        .owner = whole->owner,
        .heap = whole->heap,
        .block = whole->block,
        .matrix = whole->rank == 1 ? view_block(all, 0, 1, 0, rows)
                                   : view_block(all, 0, rows, 0, all->cols),
        .size = rows * (whole->rank == 1 ? 1 : all->row_stride) * dtype_size(all->dtype),
        .rank = whole->rank,
        .packing = whole->packing,
        .seals = 2,
        .published = true,
        .awaits_checksum = true,
        .publication = whole->publication,
        .is_grown = true,
        .store = whole->store,
        .whole = whole,
    };
    wanted.matrix.rounded = false;
    struct buffer *shorter = create(&wanted, error);
    if (shorter) {
        buffer_hold(shorter->store);
        whole->references++; // its store is held by the shorter one
    }
    return shorter;
}

struct buffer *buffer_restore(const struct buffer *wanted, struct error *error)
{
    struct buffer *buffer = create(wanted, error);
    if (!buffer)
        return NULL;
    buffer->published = view_is_present(&buffer->matrix);
    if (buffer->store)
        buffer_hold(buffer->store);
    else
        buffer->owner->device_bytes += buffer->block->size;
    return buffer;
}

// Making ready

enum readiness buffer_find_block(struct buffer *buffer, struct error *error)
{
    struct account *owner = buffer->owner;
    struct limits *limits = owner->all->limits;
    if (buffer->store)
        buffer->block = buffer->store->block;
    if (buffer->block)
        return READY;
    if (!limit_allows(limits, LIMIT_USER_DEVICE, owner->device_bytes + buffer->size,
                      "bytes of device memory for this user", owner->name, error))
        return FAILED;
    enum readiness readiness = heap_take_from_replicas(
        buffer->heap, buffer->size, buffer->exportable, true, &buffer->block, error);
    if (readiness == FAILED)
        limit_count(limits, LIMIT_POOL, owner->name, error);
    if (readiness != READY)
        return readiness;
    owner->device_bytes += buffer->block->size;
    if (buffer->exportable)
        buffer->size = buffer->block->size;
    return READY;
}

static void on_summed(const struct task *task, enum task_outcome outcome)
{
    struct buffer *buffer = task->owner;
    struct device *device = buffer->device;
    buffer->verifying = false;
    buffer->sum = buffer_add_sum(buffer->sum, task->result->checksum);
    buffer->chunks_summed++;
    if (outcome != TASK_COMPLETED) {
        buffer->summed_in = 0;
    } else if (task->result->error.code != GEMMD_OK ||
               buffer->chunks_summed == buffer_chunk(buffer, 0).count) {
        buffer->verified_in = device->generation;
        buffer->checksum = buffer->awaits_checksum ? buffer->sum : buffer->checksum;
        buffer->awaits_checksum = false;
        buffer->ruined = task->result->error.code != GEMMD_OK || buffer->sum != buffer->checksum;
        if (buffer->ruined)
            log_write(LOG_ERR, "%s: a named matrix of %s did not survive the fault", device->name,
                      buffer->owner->name);
    }
    buffer_release(buffer);
    waiters_wake(device->all->waiters);
}

// A sum that has outlived a worker says nothing, and begins again.
static void sum_next_chunk(struct buffer *buffer, struct device *device)
{
    if (buffer->summed_in != device->generation)
        buffer->chunks_summed = buffer->sum = 0;
    buffer->summed_in = device->generation;
    buffer->verifying = true;
    struct buffer_chunk chunk = buffer_chunk(buffer, buffer->chunks_summed);
    task_checksum(task_begin(&device->tasks, task_choose_stream(&device->tasks, LANE_BULK), NULL,
                             (double)chunk.size / device->traits.bandwidth, on_summed,
                             buffer_hold(buffer)),
                  chunk.place, chunk.size);
}

enum readiness buffer_prepare(struct buffer *buffer, struct device *device, struct error *error)
{
    enum readiness readiness = memory_prepare(buffer_memory(buffer), device, error);
    struct buffer *whole = buffer->awaits_checksum ? buffer->whole : NULL;
    if (whole && whole->ruined)
        buffer->ruined = true;
    else if (whole && whole->verified_in != device->generation)
        buffer = whole;
    if (readiness != READY || !buffer->published || buffer->ruined ||
        buffer->verified_in == device->generation)
        return readiness;
    if (!buffer->verifying)
        sum_next_chunk(buffer, device);
    return WAITING;
}

uint64_t buffer_chunk_bytes(const struct buffer *buffer)
{
    return buffer->chunk_bytes ? buffer->chunk_bytes : device_chunk_bytes(buffer->device);
}

struct buffer_chunk buffer_chunk(const struct buffer *buffer, uint64_t number)
{
    uint64_t most = buffer_chunk_bytes(buffer);
    if (!buffer->block)
        return (struct buffer_chunk){.size = smaller(buffer->size, most)};
    // Sums take 16 bytes at a time, and what follows a grown vector will change.
    uint64_t size = buffer->is_grown ? buffer->size / 16 * 16 : buffer->block->size;
    struct buffer_chunk chunk = {
        .place = buffer_place(buffer),
        .size = smaller(size - number * most, most),
        .count = size > 0 ? divide_up(size, most) : 1,
    };
    chunk.place.offset += number * most;
    return chunk;
}

// The factor is odd, so a change to one chunk's sum always changes the whole.
uint64_t buffer_add_sum(uint64_t sum, uint64_t chunk_sum)
{
    return sum * UINT64_C(0x9e3779b97f4a7c15) + chunk_sum;
}

struct memory *buffer_memory(const struct buffer *buffer)
{
    return buffer->block ? arena_memory(buffer->block) : buffer->host;
}

struct place buffer_place(const struct buffer *buffer)
{
    return buffer->block ? arena_place(buffer->block) : memory_place(buffer->host, 0);
}

bool buffer_is_readable(const struct buffer *buffer, const char *key, struct error *error)
{
    if (buffer->ruined && buffer->published)
        return error_set(error, GEMMD_DEVICE_ERROR,
                         "%s: a device fault changed this named matrix; publish it anew", key);
    return !(buffer->spoiled || buffer->ruined) ||
           error_set(error, GEMMD_SPOILED,
                     "%s: a job that was to write this buffer did not finish; overwrite it whole, "
                     "or clear it",
                     key);
}

bool buffer_is_writable(const struct buffer *buffer, const char *key, struct error *error)
{
    return (buffer->seals == 0 && !buffer->ruined) ||
           error_set(error, GEMMD_PERMISSION_DENIED, "%s: a published matrix is read-only", key);
}

// A view that is written does not overlap itself, so its size tells.
void buffer_note_written(struct buffer *buffer, const struct view *view)
{
    if ((uint64_t)view_bytes(view) >= buffer->content)
        buffer->spoiled = false;
}
