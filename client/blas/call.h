// One call of a routine, read from its arguments by the names that the table gives them. The
// program owns all the memory.
#pragma once

#include <gemmd.h>

#include "host.h"

struct call {
    const struct host *host;
    struct solve solve;
    void *operands[ROUTINE_OPERANDS]; // in the order of the routine's row
    int64_t lds[ROUTINE_OPERANDS];    // 0 where it takes none

    // LAPACK's other arguments.
    char range;
    int64_t lwork, lrwork, liwork;
    void *work, *rwork, *iwork, *info, *found, *isuppz;
    void *vl, *vu, *il, *iu, *abstol, *rcond, *rank;
};

// The call comes out column-major, whatever it was. False if CBLAS's layout is neither, or the
// letters of a row-major call are wrong.
bool call_read(struct call *call, const struct host *host, const struct arguments *arguments);
// Whether the reference BLAS or LAPACK would accept its letters, extents and leading dimensions.
bool call_is_valid(const struct call *call);

gemmd_view call_view(const struct call *call, unsigned operand);
// The address of an operand's element, as it is stored.
void *call_element(const struct call *call, unsigned operand, int64_t row, int64_t col);

struct call_span {
    char *bytes;
    size_t size;
};

// What a column of an n x n operand has of the triangle that `uplo` names.
struct call_span call_triangle_column(const struct call *call, unsigned operand, int64_t col);

// The arguments of a call. They point into this struct and into the call.
struct call_words {
    struct arguments arguments;
    float singles[HOST_WORDS][2];
};

void call_write(const struct call *call, struct call_words *words);
// Makes the call on the program's own library.
void call_run_on_host(const struct call *call);
