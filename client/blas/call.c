#include "call.h"

#include "vocabulary/dtype.h"

enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_COLUMN_MAJOR = 102,
};

enum kind {
    LETTER,
    INTEGER,
    SCALAR,
    REAL_SCALAR, // even in a complex routine
    POINTER,
};

// Where an argument goes in a `struct call`.
struct field {
    const char *name;
    enum kind kind;
    size_t offset;
    const char *letters; // that CBLAS numbers, from `first_number` up
    int first_number;
    bool is_complex_only;
};

#define AT(member) .offset = offsetof(struct call, member)

static const struct field fields[] = {
    {"side", LETTER, AT(solve.side), "LR", 141},
    {"uplo", LETTER, AT(solve.uplo), "UL", 121},
    {"trans", LETTER, AT(solve.trans), "NTC", 111},
    {"transb", LETTER, AT(solve.trans_b), "NTC", 111},
    {"diag", LETTER, AT(solve.diag), "NU", 131},
    {"job", LETTER, AT(solve.job)},
    {"range", LETTER, AT(range)},
    {"m", INTEGER, AT(solve.m)},
    {"n", INTEGER, AT(solve.n)},
    {"k", INTEGER, AT(solve.k)},
    {"lwork", INTEGER, AT(lwork)},
    {"lrwork", INTEGER, AT(lrwork), .is_complex_only = true},
    {"liwork", INTEGER, AT(liwork)},
    {"alpha", SCALAR, AT(solve.alpha)},
    {"beta", SCALAR, AT(solve.beta)},
    {"real_alpha", REAL_SCALAR, AT(solve.alpha)},
    {"real_beta", REAL_SCALAR, AT(solve.beta)},
    {"work", POINTER, AT(work)},
    {"rwork", POINTER, AT(rwork), .is_complex_only = true},
    {"iwork", POINTER, AT(iwork)},
    {"info", POINTER, AT(info)},
    {"found", POINTER, AT(found)},
    {"isuppz", POINTER, AT(isuppz)},
    {"vl", POINTER, AT(vl)},
    {"vu", POINTER, AT(vu)},
    {"il", POINTER, AT(il)},
    {"iu", POINTER, AT(iu)},
    {"abstol", POINTER, AT(abstol)},
    {"rcond", POINTER, AT(rcond)},
    {"rank", POINTER, AT(rank)},
};

// Goes through a symbol's arguments.
struct cursor {
    const struct host *host;
    const char *rest;
    unsigned words, reals; // that the arguments so far have taken
    struct field field;
    unsigned parts; // of a scalar
    bool is_real;   // it travels as a floating-point value
    unsigned place; // among the words, or the reals
};

static struct cursor cursor_start(const struct host *host)
{
    return (struct cursor){host, routine_table[host->routine].arguments, .words = host->cblas};
}

static bool is_named(const char *name, const char *text, size_t length)
{
    return name && name[0] == text[0] && strncmp(name, text, length) == 0 && !name[length];
}

// A name that is none of the fields is an operand's, perhaps after "ld".
static struct field find_field(enum routine routine, const char *text, size_t length)
{
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        if (is_named(fields[i].name, text, length))
            return fields[i];
    }
    size_t skip = strncmp(text, "ld", 2) == 0 ? 2 : 0, operand = 0;
    while (!is_named(routine_table[routine].operands[operand].name, text + skip, length - skip))
        operand++;
    if (skip)
        return (struct field){"", INTEGER, AT(lds) + operand * sizeof(int64_t)};
    return (struct field){"", POINTER, AT(operands) + operand * sizeof(void *)};
}

static bool cursor_next(struct cursor *cursor)
{
    const struct host *host = cursor->host;
    bool is_complex = dtype_is_complex(host->dtype);
    do {
        const char *text = cursor->rest + strspn(cursor->rest, ", ");
        if (!*text)
            return false;
        cursor->rest = text + strcspn(text, ",");
        cursor->field = find_field(host->routine, text, (size_t)(cursor->rest - text));
    } while (cursor->field.is_complex_only && !is_complex);

    enum kind kind = cursor->field.kind;
    cursor->parts = kind == SCALAR && is_complex ? 2 : 1;
    cursor->is_real = host->cblas && (kind == SCALAR || kind == REAL_SCALAR) && cursor->parts == 1;
    cursor->place = cursor->is_real ? cursor->reals++ : cursor->words++;
    return true;
}

// Reading

static char read_letter(const struct cursor *cursor, uint64_t word)
{
    if (!cursor->host->cblas || !cursor->field.letters) {
        char letter = *(const char *)word;
        return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
    }
    uint32_t index = (uint32_t)word - (uint32_t)cursor->field.first_number;
    return (char)(index < strlen(cursor->field.letters) ? cursor->field.letters[index] : '?');
}

static void read_scalar(const struct cursor *cursor, const void *from, double *to)
{
    float singles[2] = {0};
    if (!dtype_is_single(cursor->host->dtype)) {
        memcpy(to, from, cursor->parts * sizeof *to);
        return;
    }
    memcpy(singles, from, cursor->parts * sizeof *singles);
    to[0] = singles[0];
    to[1] = singles[1];
}

#define SWAP(type, a, b)                                                                           \
    do {                                                                                           \
        type first = (a);                                                                          \
        (a) = (b);                                                                                 \
        (b) = first;                                                                               \
    } while (0)

// A row-major matrix is the column-major one of its transpose.
static void call_transpose(struct call *call)
{
    struct solve *solve = &call->solve;
    if (solve->uplo)
        solve->uplo = solve->uplo == 'U' ? 'L' : 'U';
    if (solve->routine == ROUTINE_GEMM) {
        SWAP(int64_t, solve->m, solve->n);
        SWAP(char, solve->trans, solve->trans_b);
        SWAP(void *, call->operands[0], call->operands[1]);
        SWAP(int64_t, call->lds[0], call->lds[1]);
    } else if (solve->side) {
        SWAP(int64_t, solve->m, solve->n);
        solve->side = solve->side == 'L' ? 'R' : 'L';
    } else if (strchr(routine_table[solve->routine].trans, 'T')) { // a symmetric update
        solve->trans = solve->trans == 'N' ? 'T' : 'N';
    } else { // a Hermitian one
        solve->trans = solve->trans == 'N' ? 'C' : 'N';
        solve->alpha[1] = -solve->alpha[1];
    }
}

bool call_read(struct call *call, const struct host *host, const struct arguments *arguments)
{
    *call = (struct call){.host = host, .solve = {.routine = host->routine, .dtype = host->dtype}};
    for (struct cursor cursor = cursor_start(host); cursor_next(&cursor);) {
        void *to = (char *)call + cursor.field.offset;
        uint64_t word = arguments->words[cursor.place];
        if (cursor.field.kind == LETTER)
            *(char *)to = read_letter(&cursor, word);
        else if (cursor.field.kind == INTEGER)
            *(int64_t *)to = host_integer(host, word);
        else if (cursor.field.kind == POINTER)
            *(void **)to = (void *)word;
        else
            read_scalar(&cursor, cursor.is_real ? &arguments->reals[cursor.place] : (void *)word,
                        to);
    }
    int32_t layout = host->cblas ? (int32_t)arguments->words[0] : CBLAS_COLUMN_MAJOR;
    struct error error;
    if (layout != CBLAS_ROW_MAJOR || !routine_check_letters(&call->solve, &error))
        return layout == CBLAS_COLUMN_MAJOR;
    call_transpose(call);
    return true;
}

bool call_is_valid(const struct call *call)
{
    struct error error;
    if (!routine_check_letters(&call->solve, &error) ||
        !routine_check_extents(&call->solve, &error))
        return false;
    for (struct cursor cursor = cursor_start(call->host); cursor_next(&cursor);) {
        size_t operand = (cursor.field.offset - offsetof(struct call, lds)) / sizeof *call->lds;
        if (operand < ROUTINE_OPERANDS &&
            (call->lds[operand] < 1 ||
             call->lds[operand] < routine_shape(&call->solve, (unsigned)operand).rows))
            return false;
    }
    return true;
}

gemmd_view call_view(const struct call *call, unsigned operand)
{
    // BLAS lets an empty matrix be NULL, which to libgemmd is an absent one.
    static const _Alignas(16) char nothing[16];
    struct routine_shape shape = routine_shape(&call->solve, operand);
    const void *data = shape.rows > 0 && shape.cols > 0 ? call->operands[operand] : nothing;
    gemmd_view view = gemmd_view_of(data, shape.dtype, (uint64_t)shape.rows, (uint64_t)shape.cols);
    view.strides[0] = 1;
    view.strides[1] = call->lds[operand] ? call->lds[operand] : shape.rows;
    return view;
}

void *call_element(const struct call *call, unsigned operand, int64_t row, int64_t col)
{
    char *first = call->operands[operand];
    return first ? first + (col * call->lds[operand] + row) * dtype_size(call->solve.dtype) : NULL;
}

struct call_span call_triangle_column(const struct call *call, unsigned operand, int64_t col)
{
    const struct solve *solve = &call->solve;
    int64_t first = solve->uplo == 'U' ? 0 : col, end = solve->uplo == 'U' ? col + 1 : solve->n;
    return (struct call_span){call_element(call, operand, first, col),
                              (size_t)(end - first) * dtype_size(solve->dtype)};
}

// Writing

// Integers always have 64 bits here. A library that expects 32 reads the low half.
void call_write(const struct call *call, struct call_words *words)
{
    const struct host *host = call->host;
    struct arguments *arguments = &words->arguments;
    *words = (struct call_words){.arguments.words = {CBLAS_COLUMN_MAJOR}};
    struct cursor cursor = cursor_start(host);
    while (cursor_next(&cursor)) {
        const struct field *field = &cursor.field;
        const void *from = (const char *)call + field->offset;
        if ((field->kind == SCALAR || field->kind == REAL_SCALAR) && dtype_is_single(host->dtype)) {
            words->singles[cursor.place][0] = (float)((const double *)from)[0];
            words->singles[cursor.place][1] = (float)((const double *)from)[1];
            from = words->singles[cursor.place];
        }
        uint64_t *word = &arguments->words[cursor.place];
        if (cursor.is_real)
            memcpy(&arguments->reals[cursor.place], from, sizeof(double));
        else if (field->kind == POINTER || (host->cblas && field->kind == INTEGER))
            memcpy(word, from, sizeof *word);
        else if (host->cblas && field->letters)
            *word = (uint64_t)(strchr(field->letters, *(const char *)from) - field->letters +
                               field->first_number);
        else
            *word = (uint64_t)from;
    }
    while (cursor.words < HOST_WORDS)
        arguments->words[cursor.words++] = 1; // the length of each string
}

void call_run_on_host(const struct call *call)
{
    struct call_words words;
    call_write(call, &words);
    host_run(call->host, &words.arguments);
}
