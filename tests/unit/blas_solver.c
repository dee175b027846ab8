// What a solve that the daemon does not finish leaves for the program's own LAPACK.
#include <criterion/criterion.h>

#include "blas/connection.h"
#include "blas/solver.h"
#include "support/seeded.h"

TestSuite(blas_solver, .timeout = 60);

enum {
    EXTENT = 150,
    LEADING = EXTENT + 3,
};

static double arrays[ROUTINE_OPERANDS][2 * LEADING * EXTENT],
    before[ROUTINE_OPERANDS][2 * LEADING * EXTENT];
static unsigned requests;

bool __wrap_connection_solve(gemmd_problem *problem, int32_t *info, struct error *error)
{
    (void)problem;
    *info = 0;
    requests++;
    return error_set(error, GEMMD_UNAVAILABLE, "the daemon has gone");
}

static void fail_one(enum routine routine, char uplo, char job)
{
    struct host host = {.routine = routine, .dtype = GEMMD_C128};
    struct call call = {
        .host = &host,
        .solve = {routine, GEMMD_C128, .side = 'L', .uplo = uplo, .trans = 'N', .diag = 'N',
                  .job = job, .m = EXTENT, .n = EXTENT, .k = EXTENT, .alpha = {1}},
    };
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        call.operands[operand] = arrays[operand];
        call.lds[operand] = LEADING;
    }
    requests = 0;
    cr_assert_eq(solver_offload(&call, true, &(struct error){0}), TALLY_FAILED);
    cr_assert_eq(requests, 1);
    cr_assert_arr_eq(arrays, before, sizeof arrays, "%s with uplo %c and job %c",
                     routine_table[routine].symbols[GEMMD_C128], uplo, job);
}

Test(blas_solver, a_failed_solve_leaves_every_array_as_it_was)
{
    uint64_t seed = 1;
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        for (size_t i = 0; i < sizeof *arrays / sizeof **arrays; i++)
            arrays[operand][i] = before[operand][i] = seeded_uniform(&seed);
    }
    for (enum routine routine = ROUTINE_SYRK + 1; routine < ROUTINE_COUNT; routine++) {
        const char *jobs = routine == ROUTINE_GESDD ? "NSAO" : "NV";
        for (const char *job = jobs; *job; job++) {
            fail_one(routine, 'U', *job);
            fail_one(routine, 'L', *job);
        }
    }
}
