#include "journal.h"

#include <stdlib.h>

#include "vocabulary/dtype.h"

enum {
    KEPT_BYTES = 4096, // of an entry's memory, so that a steady request calls no malloc
};

bool journal_keep(struct journal_entry *entry, uint64_t id, const struct frame_writer *writer,
                  size_t frame_size, int descriptor)
{
    size_t size = frame_size - FRAME_HEADER_SIZE, capacity = entry->capacity;
    char *body = size > capacity ? realloc(entry->body, capacity = size) : entry->body;
    if (!body)
        return false;
    memcpy(body, writer->bytes + writer->end - size, size);
    *entry = (struct journal_entry){
        .id = id, .body = body, .size = size, .capacity = capacity, .descriptor = descriptor};
    return true;
}

void journal_forget(struct journal_entry *entry)
{
    entry->id = 0;
    if (entry->capacity <= KEPT_BYTES)
        return;
    free(entry->body);
    *entry = (struct journal_entry){0};
}

bool journal_decode(const struct journal_entry *entry, struct unpacker *unpacker,
                    struct request *request)
{
    struct frame frame = {entry->body, entry->size, entry->descriptor >= 0};
    return request_decode(unpacker, &frame, request, &(struct error){0});
}

uint64_t journal_output(const struct request *request)
{
    const struct operand_spec *d = &request->operands[OPERAND_D];
    return request->op != OP_EXPLAIN && d->memory == MEMORY_BUFFER ? d->buffer : 0;
}

// In floating point, which cannot wrap. Without a shape it is all of a matrix.
static double end_of(const struct operand_spec *spec)
{
    const struct layout *layout = &spec->layout;
    if (layout->rank == 0 || layout->dtype == GEMMD_DTYPE_NONE)
        return 0x1p64;
    double packed = 1, last = 0;
    for (unsigned axis = 0; axis < layout->rank; axis++) {
        packed *= (double)layout->shape[axis];
        last += ((double)layout->shape[axis] - 1) * (double)layout->strides[axis];
    }
    return (double)spec->offset +
           (layout->has_strides ? last + 1 : packed) * dtype_size(layout->dtype);
}

static bool changes_names(enum op op)
{
    return op == OP_PUBLISH || op == OP_REMOVE || op == OP_APPEND;
}

bool journal_disturbs(const struct request *later, const struct request *earlier)
{
    const struct operand_spec *output = &later->operands[OPERAND_D];
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        const struct operand_spec *input = &earlier->operands[operand];
        if (input->memory == MEMORY_NAME && changes_names(later->op))
            return true;
        if (operand != OPERAND_D && input->memory == MEMORY_BUFFER &&
            input->buffer == journal_output(later) && (double)input->offset < end_of(output) &&
            (double)output->offset < end_of(input))
            return true;
    }
    return earlier->op == OP_OPEN && changes_names(later->op);
}

bool journal_may_repeat(const struct request *request)
{
    switch (request->op) {
    case OP_GEMM:
    case OP_TOP_K:
    case OP_COPY:
        return !journal_disturbs(request, request);
    case OP_PUBLISH: // by that id the next daemon knows whether it has taken effect
        return request->publication != 0;
    case OP_EXPLAIN:
    case OP_ATTACH:
    case OP_LEND:
    case OP_ALLOCATE:
    case OP_OPEN:
    case OP_CLEAR:
    case OP_BEGIN:
    case OP_LIST:
    case OP_STATUS:
        return true;
    default:
        return false;
    }
}
