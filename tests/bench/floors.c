#include "floors.h"

#include <fnmatch.h>
#include <stddef.h>

static const struct floor floors[] = {
    // Misaligned products
    {"odd-511", "cublaslt", 1.75, 0},
    {"odd-1023", "cublaslt", 2.1, 0},
    {"odd-1023", "twin", 0.6, 0},
    {"odd-2047", "cublaslt", 3.6, 0},
    {"odd-2047", "twin", 0.77, 0},
    {"cube-2055", "twin", 0.68, 0},
    {"odd-4095", "cublaslt", 4.8, 0},
    {"odd-4095", "twin", 0.88, 0},
    {"odd-4095-nn", "cublaslt", 3.7, 0},
    {"odd-4095-nn", "twin", 0.88, 0},
    {"odd-8191", "cublaslt", 5, 0},
    {"odd-8191", "twin", 0.91, 0},
    {"offset-4096", "cublaslt", 5.5, 0},
    {"offset-4096", "twin", 0.89, 0},
    {"gpt2-head", "cublaslt", 6.4, 0},
    {"gpt2-head-grad", "cublaslt", 5.4, 0},
    {"bert-head", "cublaslt", 2.6, 0},
    {"skinny-gpt2", "cublaslt", 2.3, 0},
    {"skinny-odd", "cublaslt", 2, 0},
    {"skinny-odd", "twin", 0.88, 0},
    {"odd-vocabulary", "twin", 0.8, 0},
    {"tf32-odd", "cublaslt", 2, 0},
    {"f64-odd", "cublaslt", 1.12, 0},
    {"int8-nn", "cublaslt", 9.2, 0},
    {"fp8-odd", "twin", 0.6, 0},
    {"repack-*", "copy", 0.85, 0},
    {"transpose-*", "copy", 0.85, 0},

    // Aligned products
    {"aligned-4096", "cublaslt", 0.97, 0},
    {"aligned-skinny", "cublaslt", 0.95, 0},
    {"tma-4096", "cublaslt", 0.95, 0},
    {"reproducible-4096", "cublaslt", 0.95, 0},
    {"reproducible-skinny", "cublaslt", 0.94, 0},
    {"fp8-epilogue", "twin", 0.6, 0},

    // Single precision
    {"f32-4096", "cublaslt", 1.9, 0},
    {"f32-odd-4095", "cublaslt", 1.9, 0},
    {"f32-tiny", "cublaslt", 0.85, 0},
    {"c64-4096", "cublaslt", 1.8, 0},
    {"f16x3-4096", "cublaslt", 3, 0},

    // Packed weights
    {"int4-1", "dense", 2.3, 0},
    {"int4-16", "dense", 2.3, 0},
    {"int4-64", "dense", 1.6, 0},
    {"int4-4096", "dense", 0.85, 0},
    {"int4-odd", "dense", 2.1, 0},
    {"int8-16", "dense", 1.5, 0},
    {"fp8-16", "dense", 1.5, 0},

    // Through the service
    {"round-trip", "in-process", 0.5, 0},
    {"pipelined", "in-process", 1, 0},
    {"resident-4096", "in-process", 0.87, 0},
    {"served-8192", "in-process", 0.96, 0},
    {"served-odd-511", "in-process", 1.2, 0},
    {"served-odd-4095", "twin", 0.82, 0},
    {"served-odd-8191", "twin", 0.83, 0},
    {"served-gpt2-head", "twin", 0.82, 0},
    {"small-f32", "bf16", 0.85, 0},
    {"paced", "unpaced", 0.5, 0},
    {"cold-client", "in-process", 100, 0},
    {"share-own", "mps", 0.7, 0},
    {"share-one", "mps", 4.5, 0},
    {"host-8192", "cublasxt", 1.4, 0},
    {"host-16384", "cublasxt", 1.2, 0},
    {"blas-2048", "cpu", 2.5, 0},
    {"blas-8192", "nvblas", 2.4, 0},
    {"blas-sweep*", "cpu", 0.9, 0.05},

    // Solvers
    {"potrf-8192", "cpu", 10, 0},
    {"getrf-8192", "cpu", 10, 0},
    {"gesv-8192", "cpu", 10, 0},
    {"trsm-8192", "cpu", 10, 0},
    {"syevd-4096", "cpu", 15, 0},
    {"gesdd-4096", "cpu", 5, 0},
    {"numpy-solve", "cpu", 1.5, 0},
    {"numpy-inv", "cpu", 1.6, 0},
    {"numpy-qr", "cpu", 1.5, 0},
    {"numpy-eigh", "cpu", 3, 0},
    {"numpy-svd", "cpu", 3, 0},
    {"numpy-lstsq", "cpu", 1.8, 0},
    {"sklearn-ridge", "cpu", 1.4, 0},
    {"sklearn-pca", "cpu", 1.3, 0},

    // What the service promises. A row's limit is the peer of that name.
    {"neighbour-small", "limit", 1, 0},
    {"neighbour-solve", "limit", 1, 0},
    {"neighbour-large", "alone", 0.85, 0},
    {"stall-*", "limit", 1, 0},
    {"footprint-*", "limit", 1, 0},
    {"recovery", "limit", 1, 0},
    {"reload", "limit", 1, 0},
    {"growth-*", "tenth", 0.5, 0},
    {"leftover-*", "limit", 1, 0},

    // Python programs
    {"python-call", "torch", 0.75, 0},
    {"torch-gpt2", "cpu", 2, 0},
    {"search-1", "torch", 1.0, 0},
    {"search-64", "torch", 1.5, 0},
    {"search-1024", "torch", 2.5, 0},
    {"search-shared", "mps", 4, 0},
    {"mlp-1", "torch", 0.8, 0},
    {"mlp-2048", "torch", 1.2, 0},
    {"mlp-shared", "mps", 3, 0},
};

const struct floor *floors_next(const char *name, const struct floor *after)
{
    const struct floor *end = floors + sizeof floors / sizeof *floors;
    for (const struct floor *floor = after ? after + 1 : floors; floor < end; floor++) {
        if (fnmatch(floor->cases, name, 0) == 0)
            return floor;
    }
    return NULL;
}
