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
// Runs nothing, but makes a graph for the works' one stream that does them in turn, so many times.
// The caller owns it. NULL if a solve is in the way, or for any failure.
cudaGraphExec_t cuda_multiply_record(const struct cuda_work *works, unsigned count, unsigned times);
