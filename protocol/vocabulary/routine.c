#include "routine.h"

#include <inttypes.h>
#include <string.h>

#include "dtype.h"
#include "view.h"

enum {
    LEAST_POLAR_COLUMNS = 128,
    LAYOUT_ALIGNMENT = 256,
};

// The table's words for an operand's extents...
enum {
    ONE,
    M,
    N,
    K,
    LEAST,         // of m and n
    SIDE,          // m on the left, n on the right
    LEFT_VECTORS,  // how many singular vectors the job asks for
    RIGHT_VECTORS, // likewise
};

// ...and for its use.
enum {
    READ = 1 << 0,
    WRITTEN = 1 << 1,
    TRIANGLE = 1 << 2,   // only the one that `uplo` names is read or written
    BY_BETA = 1 << 3,    // read unless beta is zero
    VECTORS = 1 << 4,    // written whole, unless the job is N
    BY_TRANS = 1 << 5,   // stored transposed, unless `trans` is N
    BY_TRANS_B = 1 << 6, // the same by `trans_b`
    REAL = 1 << 7,
    PIVOTS = 1 << 8,
};

#define TEXT(...) #__VA_ARGS__
#define SYMBOLS(s, d, c, z)                                                                        \
    {                                                                                              \
        [GEMMD_F32] = #s, [GEMMD_F64] = #d, [GEMMD_C64] = #c, [GEMMD_C128] = #z                    \
    }

const struct routine_facts routine_table[ROUTINE_COUNT] = {
#define BLAS(routine, s, d, c, z, list, flops, ...)                                                \
    {.symbols = SYMBOLS(s, d, c, z), .arguments = TEXT list, __VA_ARGS__},
#define COMPLEX_BLAS(routine, c, z, list, flops, ...)                                              \
    {.symbols = {[GEMMD_C64] = #c, [GEMMD_C128] = #z}, .arguments = TEXT list, __VA_ARGS__},
#define LAPACK(...) BLAS(__VA_ARGS__, .is_lapack = true)
#include "routines.h"
#undef BLAS
#undef COMPLEX_BLAS
#undef LAPACK
};

static bool check_letter(const char *name, char letter, const char *allowed, struct error *error)
{
    if (allowed ? letter && strchr(allowed, letter) : !letter)
        return true;
    if (!allowed)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: the routine takes none", name);
    return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: it must be one of the letters %s", name,
                     allowed);
}

bool routine_check_letters(const struct solve *solve, struct error *error)
{
    const struct routine_facts *facts = &routine_table[solve->routine];
    bool differs = facts->complex_trans && dtype_is_complex(solve->dtype);
    return check_letter("side", solve->side, facts->side, error) &&
           check_letter("uplo", solve->uplo, facts->uplo, error) &&
           check_letter("trans", solve->trans, differs ? facts->complex_trans : facts->trans,
                        error) &&
           check_letter("trans_b", solve->trans_b, facts->trans_b, error) &&
           check_letter("diag", solve->diag, facts->diag, error) &&
           check_letter("job", solve->job, facts->job, error);
}

static int64_t extent(const struct solve *solve, unsigned which)
{
    int64_t m = solve->m, n = solve->n, least = m < n ? m : n;
    const int64_t extents[] = {
        [ONE] = 1,
        [M] = m,
        [N] = n,
        [K] = solve->k,
        [LEAST] = least,
        [SIDE] = solve->side == 'L' ? m : n,
        [LEFT_VECTORS] = solve->job == 'A' ? m : least,
        [RIGHT_VECTORS] = solve->job == 'A' ? n : least,
    };
    return extents[which];
}

bool routine_check_extents(const struct solve *solve, struct error *error)
{
    int64_t m = solve->m, n = solve->n, k = solve->k;
    const char *rule = NULL;
    if (m < 0 || n < 0 || k < 0)
        rule = "none may be negative";
    else if (solve->routine == ROUTINE_ORGQR && (m < n || n < k))
        rule = "none may be greater than the one before";
    else if (solve->routine == ROUTINE_ORMQR && k > extent(solve, SIDE))
        rule = "k may not be greater than the extent of Q";
    return !rule || error_set(error, GEMMD_INVALID_ARGUMENT,
                              "m, n and k are %" PRId64 ", %" PRId64 " and %" PRId64 ", but %s", m,
                              n, k, rule);
}

struct routine_shape routine_shape(const struct solve *solve, unsigned operand)
{
    const struct routine_operand *facts = &routine_table[solve->routine].operands[operand];
    unsigned use = facts->use;
    struct routine_shape shape = {.name = facts->name, .dtype = solve->dtype};
    if (use & PIVOTS)
        shape.dtype = GEMMD_I32;
    else if (use & REAL && dtype_is_complex(solve->dtype))
        shape.dtype = solve->dtype == GEMMD_C64 ? GEMMD_F32 : GEMMD_F64;

    enum region region = REGION_ALL;
    if (use & TRIANGLE)
        region = solve->uplo == 'U' ? REGION_UPPER : REGION_LOWER;
    if (use & READ || (use & BY_BETA && (solve->beta[0] != 0 || solve->beta[1] != 0)))
        shape.read = region;
    if (use & WRITTEN)
        shape.written = region;
    if (use & VECTORS && solve->job != 'N')
        shape.written = REGION_ALL;
    if (!shape.read && !shape.written)
        return shape;

    bool transposed =
        (use & BY_TRANS && solve->trans != 'N') || (use & BY_TRANS_B && solve->trans_b != 'N');
    shape.rows = extent(solve, transposed ? facts->cols : facts->rows);
    shape.cols = extent(solve, transposed ? facts->rows : facts->cols);
    return shape;
}

double routine_device_us(const struct solve *solve, double rate)
{
    const struct routine_facts *facts = &routine_table[solve->routine];
    struct routine_shape a = routine_shape(solve, 0);
    double columns = (double)(a.rows < a.cols ? a.rows : a.cols);
    return routine_flops(solve) / (rate * facts->device_share) + columns * facts->column_us;
}

// Jobs

bool routine_parse(const char *name, enum routine *routine, struct error *error)
{
    for (*routine = 0; *routine < ROUTINE_COUNT; ++*routine) {
        if (routine_table[*routine].name && strcmp(name, routine_table[*routine].name) == 0)
            return true;
    }
    return error_set(error, GEMMD_UNSUPPORTED, "routine: there is none named \"%.32s\"", name);
}

bool routine_check_job(const struct solve *solve, struct error *error)
{
    const struct routine_facts *facts = &routine_table[solve->routine];
    if ((unsigned)solve->dtype > GEMMD_C128 || !facts->symbols[solve->dtype])
        return error_set(error, GEMMD_INVALID_ARGUMENT, "dtype: %s takes %sc64 or c128",
                         facts->name, facts->symbols[GEMMD_F64] ? "f32, f64, " : "");
    if (!routine_check_letters(solve, error) || !routine_check_extents(solve, error))
        return false;
    if (solve->routine == ROUTINE_GESDD && solve->m < solve->n)
        return error_set(error, GEMMD_UNSUPPORTED, "m: it is less than n; decompose the transpose");

    // LAPACK counts elements in 32 bits, those of its workspaces too, and cuSOLVER does not always
    // notice when such a count wraps. Its gesvd has been seen to give wrong results from n =
    // 19,000, and orgqr's workspace to wrap from 2^24 rows.
    double most = solve->routine == ROUTINE_GESDD ? 0x1p28 : solve->job ? 0x1p29 : 0x1p31;
    double longest = facts->is_lapack ? 0x1p24 : most;
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        struct routine_shape shape = routine_shape(solve, operand);
        double rows = (double)shape.rows, cols = (double)shape.cols;
        if (operand == 0 && rows * cols == 0)
            return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: it must not be empty", shape.name);
        if (rows * cols >= most || rows >= longest || cols >= longest)
            return error_set(error, GEMMD_UNSUPPORTED,
                             "%s: it is %.0fx%.0f, but must have fewer than %.0f elements, and "
                             "fewer than %.0f rows and columns",
                             shape.name, rows, cols, most, longest);
    }
    return true;
}

// In single precision that method perturbs even a random matrix of 4096 rows.
bool routine_tries_polar(const struct solve *solve)
{
    return routine_table[solve->routine].polar && solve->job != 'N' &&
           !dtype_is_single(solve->dtype) && solve->n >= LEAST_POLAR_COLUMNS;
}

unsigned routine_scratch(const struct solve *solve)
{
    const struct routine_facts *facts = &routine_table[solve->routine];
    return facts->scratch + (routine_tries_polar(solve) ? facts->polar : 0);
}

struct routine_layout routine_lay_out(const struct solve *solve)
{
    struct routine_layout layout = {.info = {0, sizeof(int32_t), .is_written = true},
                                    .size = LAYOUT_ALIGNMENT};
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        struct routine_shape shape = routine_shape(solve, operand);
        uint64_t size = (uint64_t)(shape.rows * shape.cols) * dtype_size(shape.dtype);
        layout.operands[operand] = (struct routine_span){
            layout.size, size, shape.read != REGION_NONE, shape.written != REGION_NONE};
        layout.size += round_up(size, LAYOUT_ALIGNMENT);
    }
    return layout;
}
