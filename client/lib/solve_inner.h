// What the files of gemmd_solve share. Every function here needs the client's lock.
#pragma once

#include "client.h"

enum {
    SOLVE_PANEL_BYTES = 16 << 20,
    SOLVE_PANELS = 4, // on their way at once
};

struct solving {
    struct request request;
    struct routine_layout layout;
    struct array operands[ROUTINE_OPERANDS];
    gemmd_client *client;
    gemmd_buffer *staging; // the layout, and then the panels of results if they overlap
};

// Some columns of an operand.
struct columns {
    unsigned operand;
    uint64_t col, cols;
    uint64_t offset; // in the staging buffer, of where the operand's first column would be
};

static inline bool solve_ask(struct solving *solving, const gemmd_buffer *buffer,
                             struct error *error)
{
    struct exchange exchange = {0};
    solving->request.operands[OPERAND_D].buffer = buffer->handle;
    return channel_ask(&solving->client->channel, &solving->request, -1, &exchange, error);
}

// solve_pack.c

enum region solve_region(const struct solving *solving, unsigned operand, bool inwards);
struct columns solve_whole_operand(const struct solving *solving, unsigned operand);
// Of a triangle, the rectangle around it.
struct array solve_panel_of(const struct array *matrix, struct columns panel, enum region region);
// Between the program's memory and the staging buffer. It releases the lock meanwhile.
void solve_copy_panel(struct solving *solving, struct columns panel, bool inwards);

// solve_overlap.c

bool solve_overlaps(const struct solving *solving);
// It leaves the results in the program's memory, and `info` at the start of the staging buffer.
bool solve_run_on_device(struct solving *solving, struct error *error);
