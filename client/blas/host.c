#include "host.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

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

void *host_find(struct call call)
{
    static const char letters[] = {
        [GEMMD_F32] = 's', [GEMMD_F64] = 'd', [GEMMD_C64] = 'c', [GEMMD_C128] = 'z'};
    char name[64];
    snprintf(name, sizeof name, "%s%s%c%s%s%s", call.host->prefix, call.cblas ? "cblas_" : "",
             letters[call.dtype], call.routine == CALL_GEMM ? "gemm" : "syrk",
             call.cblas ? "" : "_", call.host->suffix);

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
