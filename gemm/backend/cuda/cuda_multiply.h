// A plan carried out, step by step.
#pragma once

#include "cuda_backend.h"

// The arguments of backend_multiply.
struct cuda_work {
    struct backend *backend;
    unsigned stream;
    const struct product *product;
    const struct plan *plan;
    uint64_t scratch;
};

bool cuda_multiply(const struct cuda_work *work, gemmd_route *route, struct error *error);
// Runs nothing, but makes a graph that does the work so many times. The caller owns it.
bool cuda_multiply_record(const struct cuda_work *work, unsigned times, cudaGraphExec_t *graph,
                          struct error *error);
