// The requests and matrices that tests send through a raw client.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "raw.h"

enum {
    INLINE_MATRICES = 4,
    INLINE_ELEMENTS = 1 << 18,
};

struct request raw_request(enum op op)
{
    struct request request;
    request_init(&request, op, 1);
    request.version = PROTOCOL_VERSION;
    return request;
}

struct request raw_gemm(struct raw_matrix a, struct raw_matrix b, struct raw_matrix d)
{
    struct request request = raw_request(OP_GEMM);
    request.operands[OPERAND_A] = a.spec;
    request.operands[OPERAND_B] = b.spec;
    request.operands[OPERAND_D] = d.spec;
    return request;
}

struct request raw_long_gemm(struct raw_matrix square, uint64_t k, struct raw_matrix d)
{
    struct raw_matrix a = square, b = square;
    a.spec.layout.has_strides = b.spec.layout.has_strides = true;
    a.spec.layout.strides[0] = b.spec.layout.strides[1] = 1;
    a.spec.layout.shape[1] = b.spec.layout.shape[0] = k;
    return raw_gemm(a, b, d);
}

struct request raw_copy(struct raw_matrix to, struct raw_matrix from)
{
    struct request request = raw_request(OP_COPY);
    request.operands[OPERAND_A] = from.spec;
    request.operands[OPERAND_D] = to.spec;
    return request;
}

struct request raw_allocate(uint64_t size)
{
    struct request request = raw_request(OP_ALLOCATE);
    request.size = size;
    return request;
}

struct request raw_about(enum op op, struct raw_matrix matrix, const char *name)
{
    struct request request = raw_request(op);
    request.buffer = matrix.spec.buffer;
    request.name = (struct bytes){name, name ? strlen(name) : 0};
    return request;
}

int raw_memfd(uint64_t size, unsigned seals)
{
    int memfd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    cr_assert(ftruncate(memfd, (off_t)size) == 0 && fcntl(memfd, F_ADD_SEALS, seals) == 0);
    return memfd;
}

static struct raw_matrix describe(enum operand_memory memory, uint64_t rows, uint64_t cols,
                                  float *values, float value)
{
    for (uint64_t i = 0; values && i < rows * cols; i++)
        values[i] = value;
    return (struct raw_matrix){
        .spec = {.memory = memory,
                 .layout = {.dtype = GEMMD_F32, .rank = 2, .shape = {rows, cols}}},
        .rows = rows,
        .cols = cols,
        .values = values,
    };
}

struct raw_matrix raw_inline(uint64_t rows, uint64_t cols, float value)
{
    static float storage[INLINE_MATRICES][INLINE_ELEMENTS];
    static unsigned next;
    cr_assert_leq(rows * cols, INLINE_ELEMENTS);
    struct raw_matrix matrix =
        describe(MEMORY_INLINE, rows, cols, storage[next++ % INLINE_MATRICES], value);
    matrix.spec.data = (struct bytes){(const char *)matrix.values, rows * cols * sizeof(float)};
    return matrix;
}

struct raw_answer *raw_attach(struct raw *raw, int descriptor, uint64_t size)
{
    struct request request = raw_request(OP_ATTACH);
    request.size = size;
    return raw_await(raw, raw_queue(raw, request, descriptor));
}

struct raw_matrix raw_host(struct raw *raw, uint64_t rows, uint64_t cols, float value)
{
    uint64_t size = rows * cols * sizeof(float);
    int memfd = raw_memfd(size, F_SEAL_SHRINK);
    float *values = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    cr_assert_neq(values, MAP_FAILED);
    struct raw_matrix matrix = describe(MEMORY_BUFFER, rows, cols, values, value);
    matrix.spec.buffer = RAW_OK(raw_attach(raw, memfd, size))->reply.buffer;
    close(memfd);
    return matrix;
}

// A column of the value times a row of ones fills it, at any size.
struct raw_matrix raw_device(struct raw *raw, uint64_t rows, uint64_t cols, float value)
{
    struct raw_matrix matrix = describe(MEMORY_BUFFER, rows, cols, NULL, 0);
    struct request allocate = raw_request(OP_ALLOCATE);
    allocate.layout = matrix.spec.layout;
    matrix.spec.buffer = RAW_OK(raw_call(raw, allocate))->reply.buffer;
    if (value != 0)
        RAW_OK(raw_call(raw, raw_gemm(raw_inline(rows, 1, value), raw_inline(1, cols, 1), matrix)));
    return matrix;
}

struct raw_matrix raw_publish(struct raw *raw, const char *name, uint64_t rows, uint64_t cols,
                              float value)
{
    struct raw_matrix matrix = raw_device(raw, rows, cols, value);
    RAW_OK(raw_call(raw, raw_about(OP_PUBLISH, matrix, name)));
    RAW_OK(raw_call(raw, raw_about(OP_FREE, matrix, NULL)));
    matrix.spec = raw_named(name).spec;
    return matrix;
}

struct raw_matrix raw_named(const char *name)
{
    return (struct raw_matrix){.spec = {.memory = MEMORY_NAME, .name = {name, strlen(name)}}};
}

bool raw_chunks_hold(const struct raw *raw, uint64_t count, float value)
{
    bool all = raw->chunks_size == count * sizeof(float);
    for (uint64_t i = 0; all && i < count; i++)
        all = ((const float *)raw->chunks)[i] == value;
    return all;
}

bool raw_holds(struct raw *raw, struct raw_matrix matrix, float value)
{
    raw->chunks_size = 0;
    RAW_OK(raw_call(raw, raw_copy(RAW_CHUNKS, matrix)));
    return raw_chunks_hold(raw, matrix.rows * matrix.cols, value);
}

void raw_check_service(struct raw *raw)
{
    raw->chunks_size = 0;
    RAW_OK(raw_call(raw, raw_gemm(raw_inline(3, 5, 2), raw_inline(5, 4, 3), RAW_CHUNKS)));
    cr_assert(raw_chunks_hold(raw, 12, 30));
}
