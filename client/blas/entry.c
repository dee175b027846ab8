// The functions that programs call: each routine of vocabulary/routines.h, under each way of naming
// it. All have the one signature that host.h explains. And there is Fortran's copy, for gather.h.

#include "dispatch.h"
#include "gather.h"

#define PARAMETER(i) , uint64_t word##i
#define WORD(i) word##i,
#define ARGUMENT(i) , word##i

typedef void usual_function(double, double HOST_EACH_USUAL_WORD(PARAMETER));

#define ENTRY(symbol, routine_, dtype_, cblas_, wide_)                                             \
    void symbol(double real0, double real1 HOST_EACH_WORD(PARAMETER))                              \
    {                                                                                              \
        static struct host host = {.name = #symbol,                                                \
                                   .routine = (routine_),                                          \
                                   .dtype = (dtype_),                                              \
                                   .cblas = (cblas_),                                              \
                                   .wide = (wide_)};                                               \
        usual_function *function = (usual_function *)host.function;                                \
        struct glance glance =                                                                     \
            glance_at(routine_, dtype_, cblas_, (uint64_t[]){HOST_EACH_WORD(WORD)});               \
        if (!function || host_has_rare_words(routine_) ||                                          \
            !dispatch_waves_through(routine_, dtype_, glance)) {                                   \
            dispatch(&host, &(struct arguments){{real0, real1}, {HOST_EACH_WORD(WORD)}});          \
            return;                                                                                \
        }                                                                                          \
        dispatch_mark(cblas_, glance);                                                             \
        function(real0, real1 HOST_EACH_USUAL_WORD(ARGUMENT));                                     \
        dispatch_unmark(cblas_);                                                                   \
    }

#define COPY(symbol, dtype_, wide_)                                                                \
    void symbol(const void *count, const void *from, const void *from_step, void *to,              \
                const void *to_step)                                                               \
    {                                                                                              \
        static struct host host = {.name = #symbol, .dtype = (dtype_), .wide = (wide_)};           \
        gather_copy(count, from, from_step, to, to_step, &host);                                   \
    }

// The plain name, NumPy 1's, SciPy's and NumPy 2's.
#define NAMINGS(MAKE, name, ...)                                                                   \
    MAKE(name, __VA_ARGS__, false)                                                                 \
    MAKE(name##64_, __VA_ARGS__, true)                                                             \
    MAKE(scipy_##name, __VA_ARGS__, false)                                                         \
    MAKE(scipy_##name##64_, __VA_ARGS__, true)

#define FORTRAN(name, routine, dtype) NAMINGS(ENTRY, name##_, routine, dtype, false)
#define BOTH(name, routine, dtype)                                                                 \
    FORTRAN(name, routine, dtype) NAMINGS(ENTRY, cblas_##name, routine, dtype, true)

#define COMPLEX_BLAS(routine, c, z, ...) BOTH(c, routine, GEMMD_C64) BOTH(z, routine, GEMMD_C128)
#define BLAS(routine, s, d, c, z, ...)                                                             \
    BOTH(s, routine, GEMMD_F32) BOTH(d, routine, GEMMD_F64) COMPLEX_BLAS(routine, c, z, )
#define LAPACK(routine, s, d, c, z, ...)                                                           \
    FORTRAN(s, routine, GEMMD_F32)                                                                 \
    FORTRAN(d, routine, GEMMD_F64)                                                                 \
    FORTRAN(c, routine, GEMMD_C64)                                                                 \
    FORTRAN(z, routine, GEMMD_C128)

#pragma GCC visibility push(default)

#include "vocabulary/routines.h"

NAMINGS(COPY, scopy_, GEMMD_F32)
NAMINGS(COPY, dcopy_, GEMMD_F64)
NAMINGS(COPY, ccopy_, GEMMD_C64)
NAMINGS(COPY, zcopy_, GEMMD_C128)

// AddressSanitizer ends a program in which it is not the first library, for fear that an earlier
// one replaces malloc. This one does not. It asks before it is ready to check anything.
__attribute__((no_sanitize_address)) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

#pragma GCC visibility pop
