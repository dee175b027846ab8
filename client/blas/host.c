#include "host.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// Integers are always passed as 64 bits. A BLAS that expects 32 reads the low half, whether it is
// given a value or an address, so one set of signatures serves both.
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "integers of either width must share their low half and their argument slot");

typedef void fortran_gemm(const char *, const char *, const int64_t *, const int64_t *,
                          const int64_t *, const void *, const void *, const int64_t *,
                          const void *, const int64_t *, const void *, void *, const int64_t *,
                          size_t, size_t);
typedef void fortran_syrk(const char *, const char *, const int64_t *, const int64_t *,
                          const void *, const void *, const int64_t *, const void *, void *,
                          const int64_t *, size_t, size_t);
typedef void float_gemm(int, int, int, int64_t, int64_t, int64_t, float, const void *, int64_t,
                        const void *, int64_t, float, void *, int64_t);
typedef void double_gemm(int, int, int, int64_t, int64_t, int64_t, double, const void *, int64_t,
                         const void *, int64_t, double, void *, int64_t);
typedef void complex_gemm(int, int, int, int64_t, int64_t, int64_t, const void *, const void *,
                          int64_t, const void *, int64_t, const void *, void *, int64_t);
typedef void float_syrk(int, int, int, int64_t, int64_t, float, const void *, int64_t, float,
                        void *, int64_t);
typedef void double_syrk(int, int, int, int64_t, int64_t, double, const void *, int64_t, double,
                         void *, int64_t);
typedef void complex_syrk(int, int, int, int64_t, int64_t, const void *, const void *, int64_t,
                          const void *, void *, int64_t);

struct host_library {
    size_t skip;
    char path[PATH_MAX];
};

static int host_copy_path(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    struct host_library *library = context;
    if (library->skip-- > 0)
        return 0;
    snprintf(library->path, sizeof library->path, "%s", info->dlpi_name);
    return 1;
}

static bool host_is_ours(void *function)
{
    Dl_info theirs, ours;
    return dladdr(function, &theirs) && dladdr((void *)host_is_ours, &ours) &&
           theirs.dli_fbase == ours.dli_fbase;
}

// Python loads its modules' libraries locally, where RTLD_NEXT does not look. Each is opened only
// after dl_iterate_phdr has returned, since that holds a lock of the loader.
static void *host_search_loaded_libraries(const char *name)
{
    for (size_t index = 0;; index++) {
        struct host_library library = {.skip = index};
        if (!dl_iterate_phdr(host_copy_path, &library))
            return NULL;
        void *handle = dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!handle)
            continue;
        void *function = dlsym(handle, name);
        if (function && !host_is_ours(function))
            return function; // The handle stays open, so that the function stays loaded.
        dlclose(handle);
    }
}

__attribute__((cold)) static void *host_find(const struct call *call)
{
    static const char letters[] = {
        [GEMMD_F32] = 's', [GEMMD_F64] = 'd', [GEMMD_C64] = 'c', [GEMMD_C128] = 'z'};
    char name[64];
    snprintf(name, sizeof name, "%s%s%c%s%s%s", call->host->prefix, call->cblas ? "cblas_" : "",
             letters[call->dtype], call->routine == CALL_GEMM ? "gemm" : "syrk",
             call->cblas ? "" : "_", call->host->suffix);

    void *function = dlsym(RTLD_NEXT, name);
    if (!function)
        function = host_search_loaded_libraries(name);
    if (!function) {
        fprintf(stderr, "gemmd: this call needs the program's own %s, but it has loaded none\n",
                name);
        abort();
    }
    return function;
}

static void host_run_fortran(void *function, const struct call *c)
{
    char uplo = (char)c->uplo, trans_a = (char)c->trans_a, trans_b = (char)c->trans_b;
    // The last two arguments are the lengths of the two strings.
    if (c->routine == CALL_GEMM)
        ((fortran_gemm *)function)(&trans_a, &trans_b, &c->m, &c->n, &c->k, c->alpha, c->a, &c->lda,
                                   c->b, &c->ldb, c->beta, c->c, &c->ldc, 1, 1);
    else
        ((fortran_syrk *)function)(&uplo, &trans_a, &c->n, &c->k, c->alpha, c->a, &c->lda, c->beta,
                                   c->c, &c->ldc, 1, 1);
}

static void host_run_cblas_gemm(void *function, const struct call *c)
{
    if (c->dtype == GEMMD_F32)
        ((float_gemm *)function)(c->order, c->trans_a, c->trans_b, c->m, c->n, c->k,
                                 *(const float *)c->alpha, c->a, c->lda, c->b, c->ldb,
                                 *(const float *)c->beta, c->c, c->ldc);
    else if (c->dtype == GEMMD_F64)
        ((double_gemm *)function)(c->order, c->trans_a, c->trans_b, c->m, c->n, c->k,
                                  *(const double *)c->alpha, c->a, c->lda, c->b, c->ldb,
                                  *(const double *)c->beta, c->c, c->ldc);
    else
        ((complex_gemm *)function)(c->order, c->trans_a, c->trans_b, c->m, c->n, c->k, c->alpha,
                                   c->a, c->lda, c->b, c->ldb, c->beta, c->c, c->ldc);
}

static void host_run_cblas_syrk(void *function, const struct call *c)
{
    if (c->dtype == GEMMD_F32)
        ((float_syrk *)function)(c->order, c->uplo, c->trans_a, c->n, c->k,
                                 *(const float *)c->alpha, c->a, c->lda, *(const float *)c->beta,
                                 c->c, c->ldc);
    else if (c->dtype == GEMMD_F64)
        ((double_syrk *)function)(c->order, c->uplo, c->trans_a, c->n, c->k,
                                  *(const double *)c->alpha, c->a, c->lda, *(const double *)c->beta,
                                  c->c, c->ldc);
    else
        ((complex_syrk *)function)(c->order, c->uplo, c->trans_a, c->n, c->k, c->alpha, c->a,
                                   c->lda, c->beta, c->c, c->ldc);
}

void host_run(const struct call *call)
{
    _Atomic(void *) *known = &call->host->functions[call->cblas][call->routine][call->dtype];
    void *function = atomic_load_explicit(known, memory_order_acquire);
    if (!function) {
        function = host_find(call);
        atomic_store_explicit(known, function, memory_order_release);
    }

    if (!call->cblas)
        host_run_fortran(function, call);
    else if (call->routine == CALL_GEMM)
        host_run_cblas_gemm(function, call);
    else
        host_run_cblas_syrk(function, call);
}
