// What the files of the CUDA solver share: its libraries, whose functions are found by name.
#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <pthread.h>

#include "backend/solver.h"

struct solver {
    void *blas_library, *lapack_library;
    cublasHandle_t blas;
    cusolverDnHandle_t lapack;
    cudaStream_t stream;
    int *info;                  // on the device
    pthread_mutex_t *recording; // the back end's
};

#define NAMED(library, name) ((__typeof__(name) *)cuda_solver_find(library, #name))

// What a library lacks is a function that fails.
void *cuda_solver_find(void *library, const char *name);

// The step's scratch if it has the size, or else memory from the driver, or NULL. Either may be
// returned while work on it is still queued.
char *cuda_solver_borrow(const struct solver *solver, const struct solver_step *step, size_t size,
                         struct error *error);
void cuda_solver_return(const struct solver *solver, const struct solver_step *step, char *memory);

// Waits for the last call of cuSOLVER's, and gives its `info`.
bool cuda_solver_read_info(struct solver *solver, int32_t *info, struct error *error);

// A gesdd by the polar decomposition, which is several times as fast as gesvd but does not take
// every matrix. It is for a solve that routine_tries_polar, and says whether it has made the
// results. It leaves A as it was.
bool cuda_solver_try_polar(struct solver *solver, const struct solver_step *step);
