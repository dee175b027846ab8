// libgemmd: multiplies matrices through the gemmd service.
//
//     D = gate ⊙ activation(alpha · scale_a[i] · scale_b[j] · A·B + beta·C + bias[j])
//
// Errors. A call that can fail returns a gemmd_code, and gemmd_last_error says why. The library
// never prints, exits or raises a signal.
//
// Order. A client's jobs take effect in the order of their submission, so one's D may be the next
// one's A with no wait between, in any kind of memory.
//
// Threads. Any number may use one client at once, but a call that releases a handle (finish, free,
// disconnect) must be the last to use it. The library's own threads block all signals but
// SIGBUS and SIGSEGV.
//
// Fork. A child holds none of the library's descriptors. Its inherited handles fail with
// GEMMD_UNAVAILABLE, releasing them does nothing, and it may connect afresh.
//
// Structs that begin with `size` can grow: set it to their sizeof, and zero what you do not use.
#ifndef GEMMD_H
#define GEMMD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "gemmd_types.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct gemmd_client gemmd_client;
typedef struct gemmd_buffer gemmd_buffer;
typedef struct gemmd_job gemmd_job;

const char *gemmd_version(void);
const char *gemmd_code_name(gemmd_code code);
const char *gemmd_route_name(gemmd_route route);
// The message of this thread's last failed call, valid until its next one.
const char *gemmd_last_error(void);

// Connections

enum {
    GEMMD_CHOOSE_DEVICE = 1 << 0, // `device` is the home device, not the least loaded one
    GEMMD_ADOPT_SOCKET = 1 << 1,  // `descriptor` is connected; it is closed even on failure
    // If the daemon restarts, connect again. Host buffers and named matrices stay valid, and
    // unfinished jobs run again where that is safe. Other buffers give GEMMD_NOT_FOUND.
    GEMMD_RECONNECT = 1 << 2,
};

typedef struct gemmd_options {
    size_t size;
    const char *socket_path; // NULL: GEMMD_SOCKET, else the default places
    uint32_t flags;
    uint32_t device; // an index into the daemon's devices
    int32_t descriptor;
    uint32_t copy_threads;  // that stage ordinary memory; 0: by the number of cores
    uint64_t staging_bytes; // of host buffers kept for that; 0: 256 MiB
    // Unless NULL, a call that has to wait calls this about every 50 ms, on its own thread. It may
    // use the client. If it returns true, the call gives up at once with GEMMD_CANCELLED.
    bool (*interrupted)(void *context);
    void *context;
    // The connection ends if the daemon stays silent for so long, which it does not during a long
    // job. 0: GEMMD_TIMEOUT seconds, else 10.
    uint64_t timeout_ms;
} gemmd_options;

// `options` may be NULL. GEMMD_UNAVAILABLE means that no daemon answers.
gemmd_code gemmd_connect(const gemmd_options *options, gemmd_client **client);
// Abandons the unfinished jobs, and releases the client with all its jobs and buffers.
void gemmd_disconnect(gemmd_client *client);
// Where the daemon answered; NULL for an adopted socket.
const char *gemmd_socket_path(const gemmd_client *client);

// For work on device buffers that a restart of the daemon would take away. Calls `attempt`, and up
// to three times more while it returns GEMMD_NOT_FOUND after a request has failed on a buffer from
// before a restart. With `anew` it must use no device buffer that it has kept. A request that meets
// a lost buffer has no effect, so an attempt may end with one that must not be applied twice.
// Returns the last attempt's code.
gemmd_code gemmd_retry(gemmd_client *client, gemmd_code (*attempt)(void *context, bool anew),
                       void *context);

uint32_t gemmd_home_device(const gemmd_client *client);
// "cpu", "cuda:N" or "cuda:" and the start of a UUID, and the hardware's own name. NULL past the
// last device.
const char *gemmd_device_name(const gemmd_client *client, uint32_t device);
const char *gemmd_device_model(const gemmd_client *client, uint32_t device);

// One JSON object, which the caller releases with free().
gemmd_code gemmd_status(gemmd_client *client, char **json);

// Views

enum {
    GEMMD_TRANSPOSE = 1 << 0, // the operand is the transpose of what the view describes
    GEMMD_CONJUGATE = 1 << 1,
};

// A vector (rank 1), a matrix (2) or a batch of matrices (3), in one of `data`, `buffer` and
// `name`. A zeroed view is an absent operand. With rank 0 it is the whole of a named matrix or of a
// matrix buffer.
//
// Strides count elements. In `data` they may be anything, zero and negative too. Elsewhere none is
// negative, and one of a matrix's two is 1. `data` that lies in a host buffer is not copied.
typedef struct gemmd_view {
    void *data; // ordinary memory: the first element
    gemmd_buffer *buffer;
    const char *name; // "name", or "user/name" for another's shared matrix
    uint64_t offset;  // in bytes, of the first element in the buffer or named matrix
    gemmd_dtype dtype;
    uint32_t flags;
    uint64_t rank;
    uint64_t shape[3];
    int64_t strides[3];
} gemmd_view;

// Packed, row-major matrices.
gemmd_view gemmd_view_of(const void *data, gemmd_dtype dtype, uint64_t rows, uint64_t cols);
gemmd_view gemmd_view_in(gemmd_buffer *buffer, uint64_t offset, gemmd_dtype dtype, uint64_t rows,
                         uint64_t cols);

// Buffers

enum {
    GEMMD_EXPORTABLE = 1 << 0,   // gemmd_map can map it
    GEMMD_COLUMN_MAJOR = 1 << 1, // of a matrix
};

// All new buffers are zeroed. A host buffer is memory that the device reads and writes with no
// copy on the host. A matrix buffer is a device buffer in the layout that runs fastest.
gemmd_code gemmd_allocate_host(gemmd_client *client, uint64_t size, gemmd_buffer **buffer);
gemmd_code gemmd_allocate_device(gemmd_client *client, uint64_t size, uint32_t flags,
                                 gemmd_buffer **buffer);
gemmd_code gemmd_allocate_matrix(gemmd_client *client, gemmd_dtype dtype, uint64_t rank,
                                 const uint64_t *shape, uint32_t flags, gemmd_buffer **buffer);
// Jobs already submitted may still use it, and it waits for none. If it is mapped, it waits for
// the program's own kernels, as cudaFree does. NULL is allowed.
void gemmd_free(gemmd_buffer *buffer);

uint64_t gemmd_buffer_size(const gemmd_buffer *buffer);
void *gemmd_buffer_data(const gemmd_buffer *buffer); // a host buffer's memory, else NULL
gemmd_view gemmd_buffer_view(gemmd_buffer *buffer);  // a matrix buffer's layout, else of rank 0

// Maps an exportable buffer until it is freed, loading the CUDA driver. `*address` is a device
// pointer, or on the CPU back end an ordinary one. Finish your own kernels before you submit a job
// on the buffer, and that job before you launch more.
gemmd_code gemmd_map(gemmd_buffer *buffer, void **address);
// Maps it likewise, and gives its CUDA device as this process counts them; -1 on the CPU back end.
gemmd_code gemmd_map_device(gemmd_buffer *buffer, int *ordinal);

// A job that fails spoils the buffer that it was to write: jobs that read it then fail with
// GEMMD_SPOILED, until one overwrites it whole or this clears the mark.
gemmd_code gemmd_clear(gemmd_buffer *buffer);

// Named matrices

enum {
    GEMMD_SHARED = 1 << 0,    // other users may read it
    GEMMD_EXCLUSIVE = 1 << 1, // a name that is taken is refused, with GEMMD_INVALID_ARGUMENT
};

// Gives a matrix buffer a name, replacing what had it. From then on the buffer is read-only,
// unless it is exportable: that is published as a copy.
gemmd_code gemmd_publish(gemmd_buffer *buffer, const char *name, uint32_t flags);
// Publishes a copy of any view.
gemmd_code gemmd_put(gemmd_client *client, const char *name, const gemmd_view *from,
                     uint32_t flags);
// Adds rows to a named matrix, or elements to a named vector, all or none. It takes time for the
// new ones only, on average. Buffers that were opened before keep the rows that they had.
gemmd_code gemmd_append(gemmd_client *client, const char *name, const gemmd_view *from);
// A read-only matrix buffer, which stays the same if the name is replaced or removed.
gemmd_code gemmd_open(gemmd_client *client, const char *name, gemmd_buffer **buffer);
gemmd_code gemmd_remove(gemmd_client *client, const char *name);
// {"names": [{"name", "owner", "shared", "dtype", "shape", "bytes", "device"}]}, for free(). A
// packed matrix also has "packing": {"type", "group", "blocks", "reordered"}.
gemmd_code gemmd_list(gemmd_client *client, char **json);
// The same with others' private names, for root.
gemmd_code gemmd_list_all(gemmd_client *client, char **json);

// Packed matrices
//
// A weight of n rows and k columns, in 4 or 8 bits an element. Allocate one, fill its rows, and
// publish it, or append it to a name that is packed alike. Its views are of GEMMD_F32, as which a
// copy reads it. In a product it can only be B, whole and transposed, with an A of f16 or bf16.

enum {
    GEMMD_BLOCKS = 1 << 0, // with a group of 128: as many rows share each scale
};

typedef struct gemmd_scheme {
    size_t size;
    gemmd_packing packing;
    uint32_t group; // the columns that share a scale: 32, 64, 128, or 0 for all
    uint32_t flags;
    // NULL, or the group of each column, as in GPTQ's g_idx. Every group but the last must be full.
    // Unless they are in order, the matrix takes only gemmd_pack, and no append.
    const int32_t *groups;
} gemmd_scheme;

// What quantising has changed. Start with zeros: each call adds its own.
typedef struct gemmd_loss {
    size_t size;
    double largest; // error of one element
    double squared_errors, squared_values;
} gemmd_loss;

gemmd_code gemmd_allocate_packed(gemmd_client *client, const gemmd_scheme *scheme, uint64_t rows,
                                 uint64_t cols, gemmd_buffer **buffer);
// Of any other buffer, the packing is GEMMD_PACKING_NONE. `groups` is always NULL.
void gemmd_buffer_scheme(const gemmd_buffer *buffer, gemmd_scheme *scheme);

// These two block. They fill whole rows from `first_row` on, from views of host memory that no job
// is still writing, and refuse NaN and infinity. One that fails may have filled some of the rows.
//
// Rounds each of `from`, of any real type, to the nearest value that its group can hold. Blocks
// begin at its first row. `loss` may be NULL.
gemmd_code gemmd_quantize(gemmd_buffer *buffer, uint64_t first_row, const gemmd_view *from,
                          gemmd_loss *loss);
// Keeps codes as they are: one GEMMD_I8 for each element, or a GEMMD_E4M3. `scales`, of f32, f16 or
// bf16, has a row for each of theirs and a column for each group. So has `zeros`, of GEMMD_I8 from
// 0 to 16, which only int4 takes; NULL stands for 8.
gemmd_code gemmd_pack(gemmd_buffer *buffer, uint64_t first_row, const gemmd_view *codes,
                      const gemmd_view *scales, const gemmd_view *zeros);

// Jobs

// A block of D, each array in the order batch, row, column.
typedef struct gemmd_panel {
    uint64_t origin[3], shape[3];
} gemmd_panel;

// Called once for each panel when it is final, so that the panels of a job that succeeds cover D
// exactly. If a job fails, a D in ordinary memory is untouched outside the panels announced. The
// calls for a job come one at a time, on any thread, and must not use the client.
typedef void gemmd_panel_callback(void *context, const gemmd_panel *panel);

enum {
    GEMMD_TF32 = 1 << 0, // the same as GEMMD_PRECISION_TF32
    GEMMD_REPRODUCIBLE = 1 << 1,
};

typedef struct gemmd_product {
    size_t size;
    double alpha, alpha_imaginary;
    double beta, beta_imaginary;
    gemmd_view a, b, c, d, bias, scale_a, scale_b; // A, B and D are required
    gemmd_activation activation;
    gemmd_route route;
    uint32_t flags;
    int32_t priority;     // from -10 to 10; the higher goes first
    uint64_t deadline_us; // from its submission; 0 for none
    gemmd_panel_callback *on_panel;
    void *context;
    gemmd_precision precision;
    uint32_t reserved; // 0
    gemmd_view gate;   // of D's shape, and apart from it
} gemmd_product;

// D = A·B, with every operand absent.
static inline gemmd_product gemmd_product_default(void)
{
    gemmd_product product;
    memset(&product, 0, sizeof product);
    product.size = sizeof product;
    product.alpha = 1;
    return product;
}

typedef struct gemmd_result {
    size_t size;
    gemmd_route route;
    uint32_t device;
    uint64_t queue_ns, copy_ns, compute_ns; // in the service, summed over the job's parts
} gemmd_result;

typedef struct gemmd_plan {
    size_t size;
    gemmd_route route;
    uint32_t device;
    gemmd_dtype dtype; // of D
    uint32_t rank;
    uint64_t shape[3];
    double predicted_us;
    uint64_t scratch_bytes;
    char reason[256];
} gemmd_plan;

// These block. `result` may be NULL. A copy is between views of one type and shape.
gemmd_code gemmd_multiply(gemmd_client *client, const gemmd_product *product, gemmd_result *result);
gemmd_code gemmd_copy(gemmd_client *client, const gemmd_view *to, const gemmd_view *from);

enum {
    GEMMD_MOST_MATCHES = 1024,
};

// One of the scores that a top_k has chosen, with its column.
typedef struct gemmd_match {
    union {
        float value;
        int32_t integer; // for i8 inputs
    };
    int32_t index;
} gemmd_match;

// Finds the k largest of each row of the product, up to GEMMD_MOST_MATCHES: the largest first,
// equal ones by index, and NaN last. D holds k matches for each row, and so is m×2k of GEMMD_I32.
// No `on_panel`.
gemmd_code gemmd_top_k(gemmd_client *client, const gemmd_product *product, uint64_t k,
                       gemmd_result *result);

// How a product would run. D may be absent, or give only its type. A view with a layout and no
// memory stands for one in a device buffer.
gemmd_code gemmd_explain(gemmd_client *client, const gemmd_product *product, gemmd_plan *plan);

// These start a job and return. The structs and names are copied; the operands' memory must stay
// as it is until the job is done.
gemmd_code gemmd_submit(gemmd_client *client, const gemmd_product *product, gemmd_job **job);
gemmd_code gemmd_submit_top_k(gemmd_client *client, const gemmd_product *product, uint64_t k,
                              gemmd_job **job);
gemmd_code gemmd_submit_copy(gemmd_client *client, const gemmd_view *to, const gemmd_view *from,
                             gemmd_job **job);
// Whether the job is done, after waiting up to `timeout_ms` for that, or without end for -1.
bool gemmd_wait(gemmd_job *job, int timeout_ms);
// Asks it to end early, with GEMMD_CANCELLED. It may still succeed, and must still be finished.
void gemmd_cancel(gemmd_job *job);
// Waits for the job, releases it, and returns how it ended. `result` may be NULL.
gemmd_code gemmd_finish(gemmd_job *job, gemmd_result *result);
// Cancels and releases the job, without waiting for the daemon. Its ordinary memory is the caller's
// again at once; a D in a buffer may still be written. NULL is allowed.
void gemmd_abandon(gemmd_job *job);

// For event loops: a descriptor, owned by the client, that becomes readable when a job may have
// ended. Then call gemmd_poll, and gemmd_wait(job, 0) on the jobs that you await.
gemmd_code gemmd_descriptor(gemmd_client *client, int *descriptor);
gemmd_code gemmd_poll(gemmd_client *client);

// Tuning

// Has the home device time plans, and gives one JSON object, which the caller releases with free().
// The subject is "rates", "seen", "save" or a shape: see docs/tuning.md.
gemmd_code gemmd_tune(gemmd_client *client, const char *subject, char **json);

// Solvers

// One of the BLAS and LAPACK routines that docs/protocol.md lists, with LAPACK's arguments.
typedef struct gemmd_problem {
    size_t size;
    const char *routine;               // without a letter for its type, such as "getrf"
    char side, uplo, trans, diag, job; // in upper case; 0 where the routine takes none
    int64_t m, n, k;
    double alpha, alpha_imaginary;
    double beta, beta_imaginary;
    gemmd_view operands[4]; // in LAPACK's order, and in `data`; a vector is a column
    // The operands pass through a host buffer, which is slow to make. Unless this is NULL, the
    // buffer is kept there for the next problem: start with NULL in it, and free what it holds at
    // the end.
    gemmd_buffer **staging;
} gemmd_problem;

// Blocks, and sets LAPACK's `info`. If it fails, the operands are as they were.
// GEMMD_UNSUPPORTED then means that the problem is for another LAPACK, as one is whose matrix holds
// a NaN.
gemmd_code gemmd_solve(gemmd_client *client, const gemmd_problem *problem, int32_t *info);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
