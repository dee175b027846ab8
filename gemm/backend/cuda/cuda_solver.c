// Solves on cuSOLVER and cuBLAS. They are loaded for the first solve, so that a worker starts, and
// starts again after a fault, without paying for them.
#include "cuda_solver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda_state.h"
#include "vocabulary/dtype.h"

#define TEXT(token) #token
#define SONAME(library, major) library ".so." TEXT(major)

enum {
    LEAST_REFLECTORS = 256, // in one call of ormqr, where it takes several
    // cuBLAS substitutes up to FEW_SIDES or from MANY_SIDES on quickly. In between it is up to six
    // times as slow, which from LONG_SIDE on is worth a copy.
    FEW_SIDES = 4,
    MANY_SIDES = 32,
    LONG_SIDE = 512,
};

// The function for the step's type. The four differ only in what their pointers point to, so the
// prototype of one, the `model`, checks the arguments of all.
#define BLAS(model) ((__typeof__(model) *)find_typed(solver->blas_library, "cublas", s, "_v2"))
#define LAPACK(model) ((__typeof__(model) *)find_typed(solver->lapack_library, "cusolverDn", s, ""))
#define LAPACK_SIZE(model)                                                                         \
    ((__typeof__(model) *)find_typed(solver->lapack_library, "cusolverDn", s, "_bufferSize"))

static int absent(void)
{
    return -1;
}

void *cuda_solver_find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    return function ? function : (void *)absent;
}

static void *find_typed(void *library, const char *prefix, const struct solve *solve,
                        const char *suffix)
{
    const char *symbol = routine_table[solve->routine].symbols[solve->dtype];
    char name[48];
    snprintf(name, sizeof name, "%s%c%s%s", prefix, symbol[0] - 'a' + 'A',
             solve->routine == ROUTINE_GESDD ? "gesvd" : symbol + 1, suffix);
    return cuda_solver_find(library, name);
}

static bool check(int64_t status, const char *library, const char *action, struct error *error)
{
    return status == 0 || error_set(error, GEMMD_DEVICE_ERROR, "%s cannot %s: status %d", library,
                                    action, (int)status);
}

static bool finish(const struct solver *solver, struct error *error)
{
    return cuda_check(cudaStreamSynchronize(solver->stream), "finish a solve", error);
}

static bool load(struct solver *solver, struct error *error)
{
    void *blas = solver->blas_library = dlopen(SONAME("libcublas", CUBLAS_VER_MAJOR), RTLD_NOW);
    void *lapack = solver->lapack_library =
        blas ? dlopen(SONAME("libcusolver", CUSOLVER_VER_MAJOR), RTLD_NOW) : NULL;
    if (!lapack)
        return error_set(error, GEMMD_NOT_FOUND, "cannot load the solvers: %s", dlerror());
    return cuda_check(cudaMalloc((void **)&solver->info, sizeof *solver->info), "start the solvers",
                      error) &&
           check(NAMED(blas, cublasCreate_v2)(&solver->blas), "cuBLAS", "start", error) &&
           check(NAMED(blas, cublasSetStream_v2)(solver->blas, solver->stream), "cuBLAS", "start",
                 error) &&
           check(NAMED(lapack, cusolverDnCreate)(&solver->lapack), "cuSOLVER", "start", error) &&
           check(NAMED(lapack, cusolverDnSetStream)(solver->lapack, solver->stream), "cuSOLVER",
                 "start", error);
}

struct solver *solver_open(struct backend *backend, struct error *error)
{
    struct solver *solver = calloc(1, sizeof *solver);
    if (!solver) {
        error_from_errno(error, "cannot start the solvers");
        return NULL;
    }
    solver->stream = cuda_backend_stream(backend, BACKEND_SOLVER_STREAM);
    solver->recording = &backend->recording;
    pthread_mutex_lock(&backend->recording);
    bool is_open = cuda_check(cudaSetDevice(backend->ordinal), "reach the device", error) &&
                   load(solver, error);
    if (!is_open)
        solver_close(solver);
    pthread_mutex_unlock(&backend->recording);
    return is_open ? solver : NULL;
}

void solver_close(struct solver *solver)
{
    if (!solver)
        return;
    if (solver->lapack)
        NAMED(solver->lapack_library, cusolverDnDestroy)(solver->lapack);
    if (solver->blas)
        NAMED(solver->blas_library, cublasDestroy_v2)(solver->blas);
    cudaFree(solver->info);
    free(solver);
}

char *cuda_solver_borrow(const struct solver *solver, const struct solver_step *step, size_t size,
                         struct error *error)
{
    void *memory = step->scratch;
    if (size <= step->scratch_size || cuda_check(cudaMallocAsync(&memory, size, solver->stream),
                                                 "find a solve its workspace", error))
        return memory;
    cudaGetLastError(); // the solve may go on without
    return NULL;
}

void cuda_solver_return(const struct solver *solver, const struct solver_step *step, char *memory)
{
    if (memory != step->scratch)
        cudaFreeAsync(memory, solver->stream);
}

bool cuda_solver_read_info(struct solver *solver, int32_t *info, struct error *error)
{
    return solver_copy(solver, (struct solver_runs){info, sizeof *info},
                       (struct solver_runs){solver->info, sizeof *info}, sizeof *info, 1, error);
}

// A step's arguments, as both libraries take them.
struct arguments {
    cublasSideMode_t side;
    cublasFillMode_t uplo;
    cublasOperation_t trans;
    cublasDiagType_t diag;
    cusolverEigMode_t vectors;
    int m, n, k, ld[ROUTINE_OPERANDS];
    void *const *x;
};

static struct arguments translate(const struct solver_step *step)
{
    const struct solve *s = &step->solve;
    cublasOperation_t transposed =
        s->trans == 'C' && dtype_is_complex(s->dtype) ? CUBLAS_OP_C : CUBLAS_OP_T;
    return (struct arguments){
        .side = s->side == 'L' ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT,
        .uplo = s->uplo == 'U' ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER,
        .trans = s->trans == 'N' ? CUBLAS_OP_N : transposed,
        .diag = s->diag == 'U' ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT,
        .vectors = s->job == 'V' ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR,
        .m = (int)s->m,
        .n = (int)s->n,
        .k = (int)s->k,
        .ld = {solver_ld(s, 0), solver_ld(s, 1), solver_ld(s, 2), solver_ld(s, 3)},
        .x = step->operands,
    };
}

static cublasStatus_t call_blas(const struct solver *solver, const struct solve *s,
                                struct arguments a)
{
    union solver_scalar scalars[] = {solver_scalar(s->dtype, s->alpha),
                                     solver_scalar(s->dtype, s->beta)};
    _Alignas(16) union solver_scalar first = scalars[0],
                                     second = scalars[1]; // as cuDoubleComplex is
    const double *alpha = first.doubles, *beta = second.doubles;
    cublasHandle_t h = solver->blas;
    switch (s->routine) {
    case ROUTINE_TRSM:
        return BLAS(cublasDtrsm)(h, a.side, a.uplo, a.trans, a.diag, a.m, a.n, alpha, a.x[0],
                                 a.ld[0], a.x[1], a.ld[1]);
    case ROUTINE_TRMM:
        return BLAS(cublasDtrmm)(h, a.side, a.uplo, a.trans, a.diag, a.m, a.n, alpha, a.x[0],
                                 a.ld[0], a.x[1], a.ld[1], a.x[1], a.ld[1]);
    case ROUTINE_SYMM:
    case ROUTINE_HEMM:
        return BLAS(cublasDsymm)(h, a.side, a.uplo, a.m, a.n, alpha, a.x[0], a.ld[0], a.x[1],
                                 a.ld[1], beta, a.x[2], a.ld[2]);
    case ROUTINE_HERK:
        return BLAS(cublasDsyrk)(h, a.uplo, a.trans, a.n, a.k, alpha, a.x[0], a.ld[0], beta, a.x[1],
                                 a.ld[1]);
    default: // syr2k and her2k
        return BLAS(cublasDsyr2k)(h, a.uplo, a.trans, a.n, a.k, alpha, a.x[0], a.ld[0], a.x[1],
                                  a.ld[1], beta, a.x[2], a.ld[2]);
    }
}

// In elements.
static cusolverStatus_t ask_workspace(const struct solver *solver, const struct solve *s,
                                      struct arguments a, int *size)
{
    cusolverDnHandle_t h = solver->lapack;
    switch (s->routine) {
    case ROUTINE_GETRF:
    case ROUTINE_GEQRF:
        return LAPACK_SIZE(cusolverDnDgetrf_bufferSize)(h, a.m, a.n, a.x[0], a.ld[0], size);
    case ROUTINE_POTRF:
        return LAPACK_SIZE(cusolverDnDpotrf_bufferSize)(h, a.uplo, a.n, a.x[0], a.ld[0], size);
    case ROUTINE_ORGQR:
        return LAPACK_SIZE(cusolverDnDorgqr_bufferSize)(h, a.m, a.n, a.k, a.x[0], a.ld[0], a.x[1],
                                                        size);
    case ROUTINE_ORMQR:
        return LAPACK_SIZE(cusolverDnDormqr_bufferSize)(h, a.side, a.trans, a.m, a.n, a.k, a.x[0],
                                                        a.ld[0], a.x[1], a.x[2], a.ld[2], size);
    case ROUTINE_SYEVD:
        return LAPACK_SIZE(cusolverDnDsyevd_bufferSize)(h, a.vectors, a.uplo, a.n, a.x[0], a.ld[0],
                                                        a.x[1], size);
    case ROUTINE_GESDD:
        return LAPACK_SIZE(cusolverDnDgesvd_bufferSize)(h, a.m, a.n, size);
    default: // getrs
        return CUSOLVER_STATUS_SUCCESS;
    }
}

static cusolverStatus_t call_lapack(const struct solver *solver, const struct solve *s,
                                    struct arguments a, void *work, int size)
{
    cusolverDnHandle_t h = solver->lapack;
    int *info = solver->info;
    switch (s->routine) {
    case ROUTINE_GETRF:
        return LAPACK(cusolverDnDgetrf)(h, a.m, a.n, a.x[0], a.ld[0], work, a.x[1], info);
    case ROUTINE_GETRS:
        return LAPACK(cusolverDnDgetrs)(h, a.trans, a.n, a.k, a.x[0], a.ld[0], a.x[1], a.x[2],
                                        a.ld[2], info);
    case ROUTINE_POTRF:
        return LAPACK(cusolverDnDpotrf)(h, a.uplo, a.n, a.x[0], a.ld[0], work, size, info);
    case ROUTINE_GEQRF:
        return LAPACK(cusolverDnDgeqrf)(h, a.m, a.n, a.x[0], a.ld[0], a.x[1], work, size, info);
    case ROUTINE_ORGQR:
        return LAPACK(cusolverDnDorgqr)(h, a.m, a.n, a.k, a.x[0], a.ld[0], a.x[1], work, size,
                                        info);
    case ROUTINE_ORMQR:
        return LAPACK(cusolverDnDormqr)(h, a.side, a.trans, a.m, a.n, a.k, a.x[0], a.ld[0], a.x[1],
                                        a.x[2], a.ld[2], work, size, info);
    case ROUTINE_SYEVD:
        return LAPACK(cusolverDnDsyevd)(h, a.vectors, a.uplo, a.n, a.x[0], a.ld[0], a.x[1], work,
                                        size, info);
    default: // gesdd, by gesvd
        return LAPACK(cusolverDnDgesvd)(h, (signed char)s->job, (signed char)s->job, a.m, a.n,
                                        a.x[0], a.ld[0], a.x[1], a.x[2], a.m, a.x[3], a.n, work,
                                        size, NULL, info);
    }
}

// Negative if there is no answer. The queries of gesvd and ormqr add up those of other routines,
// and succeed with 0 where one of those has failed.
static int find_workspace(const struct solver *solver, const struct solve *s, struct arguments a)
{
    int size = 0;
    bool adds_up = s->routine == ROUTINE_GESDD || s->routine == ROUTINE_ORMQR;
    bool answered = ask_workspace(solver, s, a, &size) == CUSOLVER_STATUS_SUCCESS;
    return answered && (size > 0 || !adds_up) ? size : -1;
}

static bool run_lapack(struct solver *solver, const struct solver_step *step,
                       struct arguments arguments, int32_t *info, struct error *error)
{
    const struct solve *solve = &step->solve;
    const char *name = routine_table[solve->routine].symbols[solve->dtype];
    int size = find_workspace(solver, solve, arguments);
    if (size < 0)
        return error_set(error, GEMMD_UNSUPPORTED, "a: it is too large for cuSOLVER's %s", name);

    char *work = cuda_solver_borrow(solver, step, (size_t)size * dtype_size(solve->dtype), error);
    if (!work)
        return false;
    bool ran = cuda_check(cudaMemsetAsync(solver->info, 0, sizeof *info, solver->stream),
                          "begin a solve", error) &&
               check(call_lapack(solver, solve, arguments, work, size), "cuSOLVER", name, error);
    cuda_solver_return(solver, step, work);
    return ran && cuda_solver_read_info(solver, info, error) &&
           (*info >= 0 || error_set(error, GEMMD_UNSUPPORTED,
                                    "cuSOLVER's %s refused its argument %d", name, -*info));
}

// ormqr's workspace grows with the number of reflectors, even for one column of C.
static int count_fitting_reflectors(const struct solver *solver, const struct solver_step *step)
{
    struct arguments a = translate(step);
    for (; a.k > LEAST_REFLECTORS; a.k = (a.k + 1) / 2) {
        int size = find_workspace(solver, &step->solve, a);
        if (size >= 0 && (size_t)size * dtype_size(step->solve.dtype) <= step->scratch_size)
            break;
    }
    return a.k;
}

// Q is the product of its blocks of reflectors. Each spares the rows or columns before its first.
static bool run_ormqr(struct solver *solver, const struct solver_step *step, int32_t *info,
                      struct error *error)
{
    const struct arguments whole = translate(step);
    size_t size = dtype_size(step->solve.dtype);
    bool left = whole.side == CUBLAS_SIDE_LEFT, forwards = left == (whole.trans != CUBLAS_OP_N);
    int width = count_fitting_reflectors(solver, step), blocks = (whole.k + width - 1) / width;
    for (int i = 0; i < blocks; i++) {
        int first = (forwards ? i : blocks - 1 - i) * width;
        size_t skipped = (size_t)first * size;
        void *operands[] = {(char *)whole.x[0] + skipped * ((size_t)whole.ld[0] + 1),
                            (char *)whole.x[1] + skipped,
                            (char *)whole.x[2] + skipped * (left ? 1 : (size_t)whole.ld[2]), NULL};
        struct arguments block = whole;
        block.x = operands;
        block.k = whole.k - first < width ? whole.k - first : width;
        *(left ? &block.m : &block.n) -= first;
        if (!run_lapack(solver, step, block, info, error))
            return false;
    }
    return true;
}

static bool run_routine(struct solver *solver, const struct solver_step *step, int32_t *info,
                        struct error *error)
{
    const struct solve *solve = &step->solve;
    const struct routine_facts *facts = &routine_table[solve->routine];
    if (solve->routine == ROUTINE_ORMQR)
        return run_ormqr(solver, step, info, error);
    if (routine_tries_polar(solve) && cuda_solver_try_polar(solver, step))
        return true;
    if (facts->is_lapack)
        return run_lapack(solver, step, translate(step), info, error);
    return check(call_blas(solver, solve, translate(step)), "cuBLAS", facts->symbols[solve->dtype],
                 error);
}

// Adds right sides of zeros to an awkward number of them.
static bool run_with_enough_sides(struct solver *solver, const struct solver_step *step,
                                  int32_t *info, struct error *error)
{
    struct solver_step wide = *step;
    bool is_getrs = step->solve.routine == ROUTINE_GETRS;
    bool substitutes = is_getrs || (step->solve.routine == ROUTINE_TRSM && step->solve.side == 'L');
    unsigned b = is_getrs ? 2 : 1;
    struct routine_shape sides = routine_shape(&step->solve, b);
    size_t side_size = (size_t)sides.rows * dtype_size(sides.dtype);
    size_t size = (size_t)sides.cols * side_size, wide_size = MANY_SIDES * side_size;
    bool is_awkward =
        substitutes && sides.cols > FEW_SIDES && sides.cols < MANY_SIDES && sides.rows >= LONG_SIDE;
    // Neither routine uses the scratch itself.
    char *memory =
        is_awkward ? cuda_solver_borrow(solver, step, wide_size, &(struct error){0}) : NULL;
    if (!memory)
        return run_routine(solver, step, info, error);

    *(is_getrs ? &wide.solve.k : &wide.solve.n) = MANY_SIDES;
    wide.operands[b] = memory;
    struct solver_runs own = {step->operands[b], size}, copy = {memory, size};
    bool ran = cuda_check(cudaMemsetAsync(memory, 0, wide_size, solver->stream), "zero right sides",
                          error) &&
               solver_copy(solver, copy, own, size, 1, error) &&
               run_routine(solver, &wide, info, error) &&
               solver_copy(solver, own, copy, size, 1, error);
    cuda_solver_return(solver, step, memory);
    return ran;
}

bool solver_run(struct solver *solver, const struct solver_step *step, int32_t *info,
                struct error *error)
{
    *info = 0;
    pthread_mutex_lock(solver->recording);
    bool ran = run_with_enough_sides(solver, step, info, error);
    pthread_mutex_unlock(solver->recording);
    // After a failure too, since the workspace goes to someone else next.
    return finish(solver, error) && ran;
}

bool solver_sum(struct solver *solver, gemmd_dtype dtype, const void *elements, int count,
                int stride, double *sum, struct error *error)
{
    static const char *const names[DTYPE_COUNT] = {
        [GEMMD_F32] = "cublasSasum_v2",
        [GEMMD_F64] = "cublasDasum_v2",
        [GEMMD_C64] = "cublasScasum_v2",
        [GEMMD_C128] = "cublasDzasum_v2",
    };
    __typeof__(cublasDasum) *asum =
        (__typeof__(cublasDasum) *)cuda_solver_find(solver->blas_library, names[dtype]);
    union solver_scalar result = {.doubles = {0}};
    bool added =
        check(asum(solver->blas, count, elements, stride, result.doubles), "cuBLAS", "add", error);
    *sum = dtype_is_single(dtype) ? result.singles[0] : result.doubles[0];
    return added;
}

// It waits first, since the driver may hold a lock while a copy to ordinary memory waits.
bool solver_copy(struct solver *solver, struct solver_runs to, struct solver_runs from, size_t size,
                 size_t count, struct error *error)
{
    return finish(solver, error) &&
           cuda_check(cudaMemcpy2DAsync(to.first, to.pitch, from.first, from.pitch, size, count,
                                        cudaMemcpyDefault, solver->stream),
                      "copy for a solve", error) &&
           finish(solver, error);
}
