#include "solver.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "connection.h"
#include "vocabulary/dtype.h"

// The places of some operands in their routines' rows.
enum {
    A = 0,
    IPIV = 1,
    GEQRF_TAU = 1,
    GEQRF_B = 2,
    GELSD_B = 1,
    GELSD_S = 2,
    GESDD_U = 2,
    GESDD_VT = 3,
    SYEVR_Z = 2,
};

enum {
    LEAST_SQUARE = 1024, // below it, the CPU finds singular values as fast as a GPU
};

// gesdd's job O is its job S, with one set of vectors written over A.
static struct call solver_without_overwriting(struct call call)
{
    if (call.solve.routine == ROUTINE_GESDD && call.solve.job == 'O') {
        unsigned vectors = call.solve.m >= call.solve.n ? GESDD_U : GESDD_VT;
        if (call.lds[vectors] >= 1) {
            call.operands[vectors] = call.operands[A];
            call.lds[vectors] = call.lds[A];
        }
        call.solve.job = 'S';
    }
    return call;
}

// Workspaces

// Whether they have the sizes that LAPACK's manual demands.
static bool solver_has_least_work(const struct call *call)
{
    const struct solve *solve = &call->solve;
    double m = (double)solve->m, n = (double)solve->n, least = fmin(m, n), most = fmax(m, n);
    double lwork = (double)call->lwork, lrwork = (double)call->lrwork,
           liwork = (double)call->liwork;
    bool real = !dtype_is_complex(solve->dtype);
    switch (solve->routine) {
    case ROUTINE_GEQRF:
    case ROUTINE_ORGQR:
        return lwork >= n;
    case ROUTINE_ORMQR:
        return lwork >= (solve->side == 'L' ? n : m);
    case ROUTINE_SYEVD:
        if (solve->job == 'N')
            return real ? lwork >= 2 * n + 1 : lwork >= n + 1 && lrwork >= n;
        return liwork >= 3 + 5 * n &&
               (real ? lwork >= 1 + 6 * n + 2 * n * n
                     : lwork >= 2 * n + n * n && lrwork >= 1 + 5 * n + 2 * n * n);
    case ROUTINE_SYEVR:
        return liwork >= 10 * n && (real ? lwork >= 26 * n : lwork >= 2 * n && lrwork >= 24 * n);
    case ROUTINE_GESDD:
        if (solve->job == 'N')
            return lwork >= (real ? 3 * least + fmax(most, 7 * least) : 2 * least + most);
        if (solve->job == 'O')
            return lwork >= (real ? 3 * least + fmax(most, (5 * least + 4) * least)
                                  : (2 * least + 2) * least + most);
        return lwork >= (real ? (4 * least + 6) * least : (least + 2) * least) +
                            (solve->job == 'A' ? most : least);
    default: // gelsd's depends on the library
        return false;
    }
}

// Of real numbers in the call's precision.
static double solver_number(const struct call *call, const void *numbers, int64_t index)
{
    return dtype_is_single(call->solve.dtype) ? ((const float *)numbers)[index]
                                              : ((const double *)numbers)[index];
}

// Has the program's LAPACK put its best sizes at the start of the workspaces, where every call
// leaves them. Says whether the call's own sizes would have satisfied it.
static bool solver_query_work(const struct call *call)
{
    struct call query = *call;
    query.lwork = query.lrwork = query.liwork = -1;
    call_run_on_host(&query);
    if (solver_has_least_work(call))
        return true;
    bool has_others = call->liwork > 0;
    return (double)call->lwork >= solver_number(call, call->work, 0) &&
           (!has_others ||
            (call->liwork >= host_load(call->host, call->iwork, 0) &&
             (!call->rwork || (double)call->lrwork >= solver_number(call, call->rwork, 0))));
}

static bool solver_takes(const struct call *call, const char *argument)
{
    return strstr(routine_table[call->solve.routine].arguments, argument) != NULL;
}

// Judging

enum tally_outcome solver_screen(const struct call *call)
{
    struct call plain = solver_without_overwriting(*call);
    const struct solve *solve = &plain.solve;
    if (!call_is_valid(&plain) || (solver_takes(call, "lwork") && call->lwork < 1) ||
        (solver_takes(call, "liwork") && (call->liwork < 1 || (call->rwork && call->lrwork < 1))))
        return TALLY_INVALID;
    if (solver_takes(call, "alpha") && solve->alpha[0] == 0 && solve->alpha[1] == 0)
        return TALLY_SMALL; // and A need not even be readable
    if (routine_flops(solve) == 0 || (solver_takes(call, " k,") && solve->k == 0))
        return TALLY_SMALL;
    if ((solve->routine == ROUTINE_SYEVR && call->range != 'A') ||
        (solve->routine == ROUTINE_GELSD && solve->m < solve->n))
        return TALLY_UNCOVERED;
    return TALLY_OFFLOADED;
}

double solver_bytes(const struct call *call)
{
    double bytes = 0;
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        struct routine_shape shape = routine_shape(&call->solve, operand);
        bytes += (double)shape.rows * (double)shape.cols * dtype_size(shape.dtype) *
                 ((shape.read != REGION_NONE) + (shape.written != REGION_NONE));
    }
    return bytes;
}

// Solving

static gemmd_problem solver_describe(const struct call *call)
{
    const struct solve *solve = &call->solve;
    gemmd_problem problem = {
        .size = sizeof problem,
        .routine = routine_table[solve->routine].name,
        .side = solve->side,
        .uplo = solve->uplo,
        .trans = solve->trans,
        .diag = solve->diag,
        .job = solve->job,
        .m = solve->m,
        .n = solve->n,
        .k = solve->k,
        .alpha = solve->alpha[0],
        .alpha_imaginary = solve->alpha[1],
        .beta = solve->beta[0],
        .beta_imaginary = solve->beta[1],
    };
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++)
        problem.operands[operand] = call_view(call, operand);
    return problem;
}

static bool solver_send(const struct call *call, int32_t *info, struct error *error)
{
    gemmd_problem problem = solver_describe(call);
    return connection_solve(&problem, info, error);
}

// The daemon's pivots have 32 bits.
static bool solver_send_with_pivots(struct call call, int32_t *info, struct error *error)
{
    struct routine_shape shape = routine_shape(&call.solve, IPIV);
    void *own = call.operands[IPIV];
    int32_t *pivots = call.operands[IPIV] = calloc((size_t)shape.rows, sizeof *pivots);
    if (!pivots)
        return error_set(error, GEMMD_OUT_OF_MEMORY, "there is no memory for the pivots");
    for (int64_t i = 0; shape.read && i < shape.rows; i++) {
        int64_t pivot = host_load(call.host, own, i);
        pivots[i] = pivot > 0 && pivot <= INT32_MAX ? (int32_t)pivot : 0;
    }
    bool solved = solver_send(&call, info, error);
    for (int64_t i = 0; solved && shape.written && i < shape.rows; i++)
        host_store(call.host, own, i, pivots[i]);
    free(pivots);
    return solved;
}

// The daemon takes no wide matrix. But if A = U S Vᴴ, then Aᵀ = (Vᴴ)ᵀ S Uᵀ.
static bool solver_send_gesdd(const struct call *call, int32_t *info, struct error *error)
{
    gemmd_problem tall = solver_describe(call), wide = tall;
    if (wide.m < wide.n) {
        tall.m = wide.n;
        tall.n = wide.m;
        tall.operands[GESDD_U] = wide.operands[GESDD_VT];
        tall.operands[GESDD_VT] = wide.operands[GESDD_U];
        tall.operands[A].flags = tall.operands[GESDD_U].flags = tall.operands[GESDD_VT].flags =
            GEMMD_TRANSPOSE;
    }
    return connection_solve(&tall, info, error);
}

static void solver_swap_a_with_z(const struct call *call)
{
    for (int64_t col = 0; col < call->solve.n; col++) {
        struct call_span a = call_triangle_column(call, A, col);
        char *z = call_triangle_column(call, SYEVR_Z, col).bytes, held[1024];
        for (size_t at = 0; at < a.size; at += sizeof held) {
            size_t size = a.size - at < sizeof held ? a.size - at : sizeof held;
            memcpy(held, z + at, size);
            memmove(z + at, a.bytes + at, size);
            memcpy(a.bytes + at, held, size);
        }
    }
}

// As a syevd, which works in place: so A's triangle goes to Z first. syevr may destroy that
// triangle, so it keeps Z's meanwhile, in case the call fails. No vector is known to have zeros.
static bool solver_send_syevr(const struct call *call, int32_t *info, struct error *error)
{
    struct call syevd = *call;
    int64_t n = call->solve.n;
    syevd.solve.routine = ROUTINE_SYEVD;
    if (call->solve.job == 'V') {
        solver_swap_a_with_z(call);
        syevd.operands[A] = call->operands[SYEVR_Z];
        syevd.lds[A] = call->lds[SYEVR_Z];
    }
    if (!solver_send(&syevd, info, error)) {
        if (call->solve.job == 'V')
            solver_swap_a_with_z(call);
        return false;
    }
    host_store(call->host, call->found, 0, n);
    for (int64_t i = 0; call->solve.job == 'V' && i < 2 * n; i++)
        host_store(call->host, call->isuppz, i, i % 2 ? n : 1);
    return true;
}

// gelsd scales right sides that are near overflow or underflow before it reflects them. The daemon
// does not, and looks only at A.
static bool solver_has_tame_sides(const struct call *call, struct error *error)
{
    const struct solve *solve = &call->solve;
    int64_t numbers = dtype_is_complex(solve->dtype) ? 2 * solve->m : solve->m;
    double largest = 0, limit = dtype_is_single(solve->dtype) ? 1e30 : 1e290;
    for (int64_t col = 0; col < solve->k; col++) {
        const void *side = call_element(call, GELSD_B, 0, col);
        for (int64_t i = 0; i < numbers; i++) {
            double size = fabs(solver_number(call, side, i));
            largest = isgreater(size, largest) ? size : largest;
        }
    }
    return largest == 0 || (largest <= limit && largest >= 1 / limit) ||
           error_set(error, GEMMD_UNSUPPORTED,
                     "b: its values are too near to overflow or underflow");
}

// Whether no singular value is so near to gelsd's threshold that a rounding could put it under.
static bool solver_has_full_rank(const struct call *call)
{
    double epsilon = dtype_is_single(call->solve.dtype) ? FLT_EPSILON : DBL_EPSILON;
    double rcond = solver_number(call, call->rcond, 0);
    const void *values = call->operands[GELSD_S];
    double threshold = 2 * (isless(rcond, 0) ? 0 : rcond) + 16 * epsilon;
    return isgreater(solver_number(call, values, call->solve.n - 1),
                     threshold * solver_number(call, values, 0));
}

// A gelsd whose A is an upper triangle. With full rank it has one solution, which substitution
// finds. Otherwise, or if the daemon fails, A and B are as they were.
static bool solver_send_triangle(const struct call *call)
{
    const struct solve *solve = &call->solve;
    struct call gesdd = {
        .solve = {ROUTINE_GESDD, solve->dtype, .job = 'N', .m = solve->n, .n = solve->n},
        .operands = {call->operands[A], call->operands[GELSD_S]},
        .lds = {call->lds[A]},
    };
    struct call trtrs = {
        .solve = {ROUTINE_TRTRS, solve->dtype, .uplo = 'U', .trans = 'N', .diag = 'N',
                  .n = solve->n, .k = solve->k},
        .operands = {call->operands[A], call->operands[GELSD_B]},
        .lds = {call->lds[A], call->lds[GELSD_B]},
    };
    struct error error;
    int32_t info;
    if (!solver_send(&gesdd, &info, &error) || !solver_has_full_rank(call) ||
        !solver_send(&trtrs, &info, &error) || info != 0)
        return false;
    host_store(call->host, call->rank, 0, solve->n);
    return true;
}

// With A = Q R, the problem in R and the top of Qᴴ B has the same solution and singular values, and
// the rest of Qᴴ B is the residual.
static bool solver_send_gelsd(const struct call *call, bool forced, int32_t *info,
                              struct error *error)
{
    struct call geqrf = *call, square = *call;
    int64_t n = square.solve.m = call->solve.n;
    size_t size = dtype_size(call->solve.dtype);
    geqrf.solve.routine = ROUTINE_GEQRF;
    geqrf.operands[GEQRF_B] = call->operands[GELSD_B];
    geqrf.lds[GEQRF_B] = call->lds[GELSD_B];
    geqrf.operands[GEQRF_TAU] = call->work;
    geqrf.lds[GEQRF_TAU] = 0;
    if (!solver_send(&geqrf, info, error))
        return false;
    for (int64_t col = 0; col < n - 1; col++)
        memset(call_element(call, A, col + 1, col), 0, (size_t)(n - col - 1) * size);
    if ((n < LEAST_SQUARE && !forced) || !solver_send_triangle(&square)) {
        call_run_on_host(&square);
        *info = (int32_t)host_load(call->host, call->info, 0);
    }
    solver_query_work(call);
    return true;
}

static bool solver_solve(const struct call *call, bool forced, int32_t *info, struct error *error)
{
    switch (call->solve.routine) {
    case ROUTINE_GETRF:
    case ROUTINE_GETRS:
    case ROUTINE_GESV:
        return solver_send_with_pivots(*call, info, error);
    case ROUTINE_GESDD:
        return solver_send_gesdd(call, info, error);
    case ROUTINE_SYEVR:
        return solver_send_syevr(call, info, error);
    case ROUTINE_GELSD:
        return solver_has_tame_sides(call, error) && solver_send_gelsd(call, forced, info, error);
    default:
        return solver_send(call, info, error);
    }
}

enum tally_outcome solver_offload(const struct call *call, bool forced, struct error *error)
{
    if (call->lwork > 0 && !solver_query_work(call))
        return TALLY_WORKSPACE;
    struct call plain = solver_without_overwriting(*call);
    int32_t info = 0;
    if (solver_solve(&plain, forced, &info, error)) {
        if (call->info)
            host_store(call->host, call->info, 0, info);
        return TALLY_OFFLOADED;
    }
    if (error->code == GEMMD_UNSUPPORTED || error->code == GEMMD_INVALID_ARGUMENT)
        return TALLY_DECLINED;
    bool lacks_room = error->code == GEMMD_OUT_OF_MEMORY || error->code == GEMMD_LIMIT_EXCEEDED;
    return lacks_room ? TALLY_NO_ROOM : TALLY_FAILED;
}
