// A client for tests that speaks the protocol itself, with nothing of libgemmd's care: it can send
// anything, and reads only when told to. Whatever goes wrong with it ends the test.
#pragma once

#include "daemon.h"
#include "protocol/reply.h"
#include "protocol/request.h"

enum {
    RAW_ANSWERS = 1024, // the latest that are remembered
};

// The last reply to a request, and what came before it.
struct raw_answer {
    bool complete;
    struct reply reply; // without what pointed into its frame
    char message[ERROR_MESSAGE_SIZE];
    uint64_t panels, panel_elements;
};

struct raw {
    int socket;
    struct frame_reader reader;
    struct frame_writer writer;
    struct unpacker *unpacker;
    struct greeting greeting;
    uint64_t last_id;
    struct raw_answer *answers;
    struct reply last; // valid until the next is read
    int descriptor;    // the last that came, or -1
    char *chunks;      // those of the latest request that had any
    size_t chunks_size;
};

// A matrix of f32, as an operand. In a host buffer, it is packed at `values`.
struct raw_matrix {
    struct operand_spec spec;
    uint64_t rows, cols;
    float *values;
};

// The first two say nothing, and the others say hello.
struct raw raw_adopt(int socket);
struct raw raw_open(const struct daemon *daemon);
struct raw raw_connect(const struct daemon *daemon);
// As another user, which takes root: otherwise the test is skipped.
struct raw raw_connect_as(struct daemon *daemon, uid_t uid);
void raw_close(struct raw *raw);
void raw_close_all(struct raw *clients, unsigned count);

// These give the request the next id, and return that.
uint64_t raw_queue(struct raw *raw, struct request request, int descriptor);
uint64_t raw_send(struct raw *raw, struct request request);
void raw_flush(struct raw *raw);
void raw_write(struct raw *raw, const void *bytes, size_t size);
// Reads one reply. False if the daemon has hung up.
bool raw_receive(struct raw *raw);
struct raw_answer *raw_await(struct raw *raw, uint64_t id);
struct raw_answer *raw_call(struct raw *raw, struct request request);
// Reads to the end of the stream, and gives the failure with id 0, if there was one.
struct raw_answer *raw_await_hang_up(struct raw *raw);

// Asserts the code, and that the message holds `text`.
#define RAW_EXPECT(answer, code, text) raw_expect(answer, code, text, __FILE__, __LINE__)
#define RAW_OK(answer) RAW_EXPECT(answer, GEMMD_OK, "")
struct raw_answer *raw_expect(struct raw_answer *answer, gemmd_code code, const char *text,
                              const char *file, int line);

// A number or a string of the status report, by a path such as "workers.0.pid".
double raw_status(struct raw *raw, const char *path);
bool raw_status_is(struct raw *raw, const char *path, const char *text);
// The same, of the last reply.
double raw_reported(const struct raw *raw, const char *path);
void raw_await_status(struct raw *raw, const char *path, double value);
pid_t raw_await_worker(struct raw *raw); // of device 0, once it is ready

struct request raw_request(enum op op);
struct request raw_gemm(struct raw_matrix a, struct raw_matrix b, struct raw_matrix d);
// Of a 2×2 device matrix by itself, with strides of 0 along k: a few bytes can be days of work.
struct request raw_long_gemm(struct raw_matrix square, uint64_t k, struct raw_matrix d);
struct request raw_copy(struct raw_matrix to, struct raw_matrix from);
struct request raw_allocate(uint64_t size);
struct request raw_about(enum op op, struct raw_matrix matrix, const char *name);

#define RAW_CHUNKS ((struct raw_matrix){0}) // in the place of D
int raw_memfd(uint64_t size, unsigned seals);
struct raw_answer *raw_attach(struct raw *raw, int descriptor, uint64_t size);
// Each holds `value` everywhere. Inline values stay valid for the next few calls.
struct raw_matrix raw_inline(uint64_t rows, uint64_t cols, float value);
struct raw_matrix raw_host(struct raw *raw, uint64_t rows, uint64_t cols, float value);
struct raw_matrix raw_device(struct raw *raw, uint64_t rows, uint64_t cols, float value);
struct raw_matrix raw_publish(struct raw *raw, const char *name, uint64_t rows, uint64_t cols,
                              float value);
struct raw_matrix raw_named(const char *name);
// Reads the matrix through the daemon, and says whether every element is `value`.
bool raw_holds(struct raw *raw, struct raw_matrix matrix, float value);
bool raw_chunks_hold(const struct raw *raw, uint64_t count, float value);
// Asserts that a small inline product comes out right.
void raw_check_service(struct raw *raw);
