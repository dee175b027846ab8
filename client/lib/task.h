// What a job is to do: a product or a copy, as the caller described it. It owns nothing.
//
// The daemon validates every request. The checks here are those that it cannot make, because it
// never sees ordinary memory.
#pragma once

#include "array.h"

struct task {
    enum op op; // OP_GEMM, or OP_COPY from A to D
    struct array operands[OPERAND_COUNT];
    struct scalar alpha, beta;
    gemmd_activation activation;
    gemmd_route route;
    bool tf32, reproducible;
    int priority;
    uint64_t deadline_ns; // on thread_now_ns's clock; 0 for none
    gemmd_panel_callback *on_panel;
    void *context;
};

// These need the client's lock.
bool task_take_product(struct task *task, const gemmd_product *product, gemmd_client *client,
                       struct error *error);
bool task_take_copy(struct task *task, const gemmd_view *to, const gemmd_view *from,
                    gemmd_client *client, struct error *error);

// Checks a task that is to run, and trims from it the ordinary memory that must not be read.
bool task_settle(struct task *task, struct error *error);
// Whether its names must be opened, and it must be settled again, before it can be sent.
bool task_needs_layouts(const struct task *task);

bool task_has_ordinary(const struct task *task);
uint64_t task_ordinary_bytes(const struct task *task);

// A request with the task's options and no operands. It fails once the deadline has passed.
bool task_request(const struct task *task, struct request *request, struct error *error);
