#include "solve.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "vocabulary/dtype.h"

struct solving {
    struct solver *solver;
    struct solver_step whole;
    int32_t info;
    struct error *error;
};

// Runs a step on the solve's first operand and up to two others.
static bool run(struct solving *solving, struct solve solve, void *second, void *third)
{
    struct solver_step step = solving->whole;
    step.solve = solve;
    step.solve.dtype = solving->whole.solve.dtype;
    step.operands[1] = second;
    step.operands[2] = third;
    return solver_run(solving->solver, &step, &solving->info, solving->error);
}

static bool run_whole(struct solving *solving)
{
    return solver_run(solving->solver, &solving->whole, &solving->info, solving->error);
}

static char adjoint(const struct solve *solve)
{
    return dtype_is_complex(solve->dtype) ? 'C' : 'T';
}

// Looking at the values

// cuSOLVER can iterate for ever on a NaN, and does not scale a matrix as LAPACK does. Between these
// limits no square overflows or vanishes.
static bool is_tame(struct solving *solving, double sum, int count)
{
    bool single = dtype_is_single(solving->whole.solve.dtype);
    if (sum == 0 || (sum <= (single ? 1e18 : 1e150) && sum / count >= (single ? 1e-15 : 1e-140)))
        return true;
    return error_set(solving->error, GEMMD_UNSUPPORTED, "a: its values are %s",
                     isfinite(sum) ? "too near to overflow or underflow" : "not all finite");
}

static bool are_tame(struct solving *solving, gemmd_dtype dtype, const void *elements,
                     int64_t count, int64_t stride)
{
    double sum;
    return solver_sum(solving->solver, dtype, elements, (int)count, (int)stride, &sum,
                      solving->error) &&
           is_tame(solving, sum, (int)count);
}

static bool has_tame_values(struct solving *solving, unsigned operand)
{
    struct routine_shape shape = routine_shape(&solving->whole.solve, operand);
    return are_tame(solving, shape.dtype, solving->whole.operands[operand], shape.rows * shape.cols,
                    1);
}

// Room on the host for n elements, zeroed.
static char *allocate_line(struct solving *solving)
{
    const struct solve *solve = &solving->whole.solve;
    char *line = calloc((size_t)solve->n, dtype_size(solve->dtype));
    if (!line)
        error_set(solving->error, GEMMD_OUT_OF_MEMORY, "the worker has no memory for a vector");
    return line;
}

// LAPACK never looks at the imaginary parts of a Hermitian matrix's diagonal. cuSOLVER does.
static bool make_diagonal_real(struct solving *solving)
{
    const struct solve *solve = &solving->whole.solve;
    if (!dtype_is_complex(solve->dtype))
        return true;
    size_t n = (size_t)solve->n, half = dtype_size(solve->dtype) / 2;
    struct solver_runs parts = {(char *)solving->whole.operands[0] + half, (n + 1) * 2 * half};
    char *zeros = allocate_line(solving);
    bool done = zeros && solver_copy(solving->solver, parts, (struct solver_runs){zeros, half},
                                     half, n, solving->error);
    free(zeros);
    return done;
}

static double magnitude(gemmd_dtype dtype, const char *element)
{
    union solver_scalar value = {.doubles = {0, 0}};
    memcpy(&value, element, dtype_size(dtype));
    if (dtype_is_single(dtype))
        return fabs((double)value.singles[0]) + fabs((double)value.singles[1]);
    return fabs(value.doubles[0]) + fabs(value.doubles[1]);
}

// Shows `look` the magnitude of each element of the diagonal, for as long as it returns true.
static bool walk_diagonal(struct solving *solving,
                          bool (*look)(struct solving *solving, int64_t place, double magnitude))
{
    struct routine_shape a = routine_shape(&solving->whole.solve, 0);
    size_t count = (size_t)(a.rows < a.cols ? a.rows : a.cols), size = dtype_size(a.dtype);
    struct solver_runs elements = {solving->whole.operands[0], ((size_t)a.rows + 1) * size};
    char *diagonal = allocate_line(solving);
    bool fine = diagonal && solver_copy(solving->solver, (struct solver_runs){diagonal, size},
                                        elements, size, count, solving->error);
    for (size_t i = 0; fine && i < count; i++)
        fine = look(solving, (int64_t)i, magnitude(a.dtype, diagonal + i * size));
    free(diagonal);
    return fine;
}

// Sets `info` to the first zero.
static bool note_singularity(struct solving *solving, int64_t place, double magnitude)
{
    if (magnitude == 0 && solving->info == 0)
        solving->info = (int32_t)place + 1;
    return true;
}

// A matrix that is tame as a whole may have a part that is not. Its factor's diagonal shows that.
static bool is_tame_pivot(struct solving *solving, int64_t place, double magnitude)
{
    (void)place;
    return is_tame(solving, magnitude, 1);
}

// A zero may be the norm of a column whose squares have vanished.
static bool is_tame_norm(struct solving *solving, int64_t place, double magnitude)
{
    const struct solve *solve = &solving->whole.solve;
    const char *column =
        (char *)solving->whole.operands[0] + place * solve->m * dtype_size(solve->dtype);
    return magnitude == 0 ? are_tame(solving, solve->dtype, column, solve->m, 1)
                          : is_tame(solving, magnitude, 1);
}

// A wild pivot would have the device swap rows with someone else's memory.
static bool has_sound_pivots(struct solving *solving)
{
    size_t n = (size_t)solving->whole.solve.n, size = n * sizeof(int32_t);
    int32_t *pivots = (int32_t *)allocate_line(solving);
    bool sound = pivots && solver_copy(solving->solver, (struct solver_runs){pivots, size},
                                       (struct solver_runs){solving->whole.operands[1], size}, size,
                                       1, solving->error);
    for (size_t i = 0; sound && i < n; i++) {
        if (pivots[i] < 1 || (size_t)pivots[i] > n)
            sound = error_set(solving->error, GEMMD_INVALID_ARGUMENT,
                              "ipiv: pivot %zu is %d, and not a row from 1 to %zu", i + 1,
                              pivots[i], n);
    }
    free(pivots);
    return sound;
}

// The routines

static bool solve_triangular(struct solving *solving, char trans, char diag)
{
    const struct solve *solve = &solving->whole.solve;
    struct solve trsm = {ROUTINE_TRSM, .side = 'L',   .uplo = solve->uplo, .trans = trans,
                         .diag = diag, .m = solve->n, .n = solve->k,       .alpha = {1, 0}};
    return solving->info != 0 || run(solving, trsm, solving->whole.operands[1], NULL);
}

static bool factor_lu(struct solving *solving)
{
    struct routine_shape a = routine_shape(&solving->whole.solve, 0);
    // The second look is for a pivot that the device should not have divided by.
    return has_tame_values(solving, 0) &&
           run(solving, (struct solve){ROUTINE_GETRF, .m = a.rows, .n = a.cols},
               solving->whole.operands[1], NULL) &&
           has_tame_values(solving, 0) && walk_diagonal(solving, is_tame_pivot);
}

static bool solve_by_lu(struct solving *solving, char trans)
{
    const struct solver_step *whole = &solving->whole;
    struct solve getrs = {ROUTINE_GETRS, .trans = trans, .n = whole->solve.n, .k = whole->solve.k};
    return solving->info != 0 || getrs.k == 0 ||
           run(solving, getrs, whole->operands[1], whole->operands[2]);
}

// A NaN anywhere in the triangle ends up on the diagonal.
static bool factor_cholesky(struct solving *solving)
{
    const struct solve *solve = &solving->whole.solve;
    return make_diagonal_real(solving) &&
           are_tame(solving, solve->dtype, solving->whole.operands[0], solve->n, solve->n + 1) &&
           run(solving, (struct solve){ROUTINE_POTRF, .uplo = solve->uplo, .n = solve->n}, NULL,
               NULL) &&
           (solving->info != 0 || walk_diagonal(solving, is_tame_pivot));
}

static bool solve_by_cholesky(struct solving *solving)
{
    const struct solve *solve = &solving->whole.solve;
    bool lower = solve->uplo == 'L';
    const char trans[] = {'N', adjoint(solve)};
    return solve_triangular(solving, trans[!lower], 'N') &&
           solve_triangular(solving, trans[lower], 'N');
}

static bool factor_qr(struct solving *solving)
{
    const struct solve *solve = &solving->whole.solve;
    void *tau = solving->whole.operands[1], *b = solving->whole.operands[2];
    struct solve ormqr = {ROUTINE_ORMQR, .side = 'L',   .trans = adjoint(solve),
                          .m = solve->m, .n = solve->k, .k = routine_shape(solve, 1).rows};
    return has_tame_values(solving, 0) &&
           run(solving, (struct solve){ROUTINE_GEQRF, .m = solve->m, .n = solve->n}, tau, NULL) &&
           has_tame_values(solving, 0) && walk_diagonal(solving, is_tame_norm) &&
           (solve->k == 0 || run(solving, ormqr, tau, b));
}

// A tiny part of the matrix cannot matter to its spectrum, unless it has been divided by.
static bool iterate(struct solving *solving)
{
    if (!has_tame_values(solving, 0) || !run_whole(solving))
        return false;
    if (solving->info != 0)
        return error_set(solving->error, GEMMD_UNSUPPORTED, "a: the iteration did not converge");
    for (unsigned i = 0; i < ROUTINE_OPERANDS; i++) {
        if (routine_shape(&solving->whole.solve, i).written && !has_tame_values(solving, i))
            return false;
    }
    return true;
}

static bool run_routine(struct solving *solving)
{
    const struct solve *solve = &solving->whole.solve;
    switch (solve->routine) {
    case ROUTINE_GETRF:
        return factor_lu(solving);
    case ROUTINE_GETRS:
        return has_sound_pivots(solving) && solve_by_lu(solving, solve->trans);
    case ROUTINE_GESV:
        return factor_lu(solving) && solve_by_lu(solving, 'N');
    case ROUTINE_POTRF:
        return factor_cholesky(solving);
    case ROUTINE_POTRS:
        return solve_by_cholesky(solving);
    case ROUTINE_POSV:
        return factor_cholesky(solving) && solve_by_cholesky(solving);
    case ROUTINE_TRTRS:
        return (solve->diag == 'U' || walk_diagonal(solving, note_singularity)) &&
               solve_triangular(solving, solve->trans, solve->diag);
    case ROUTINE_GEQRF:
        return factor_qr(solving);
    case ROUTINE_SYEVD:
        return make_diagonal_real(solving) && iterate(solving);
    case ROUTINE_GESDD:
        return iterate(solving);
    default:
        return run_whole(solving);
    }
}

bool solve_run(struct solver *solver, const struct solve *solve, char *workspace, uint64_t size,
               struct error *error)
{
    struct routine_layout layout = routine_lay_out(solve);
    struct solving solving = {
        .solver = solver,
        .whole = {*solve, .scratch = workspace + layout.size, .scratch_size = size - layout.size},
        .error = error,
    };
    for (unsigned i = 0; i < ROUTINE_OPERANDS; i++)
        solving.whole.operands[i] = workspace + layout.operands[i].offset;
    size_t info_size = sizeof solving.info;
    return run_routine(&solving) &&
           solver_copy(solver, (struct solver_runs){workspace, info_size},
                       (struct solver_runs){&solving.info, info_size}, info_size, 1, error);
}
