#include "host.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "notice.h"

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

// Looks in a library that is loaded, and in those that it needs.
static void *host_search_library(const char *path, const char *name)
{
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return NULL;
    void *function = dlsym(handle, name);
    if (function && !host_is_ours(function))
        return function; // The handle stays open, so that the function stays loaded.
    dlclose(handle);
    return NULL;
}

// Python loads its modules' libraries locally, where RTLD_NEXT does not look. Each is opened only
// after dl_iterate_phdr has returned, since that holds a lock of the loader.
static void *host_search(const char *name)
{
    void *function = dlsym(RTLD_NEXT, name);
    for (size_t index = 0; !function; index++) {
        struct host_library library = {.skip = index};
        if (!dl_iterate_phdr(host_copy_path, &library))
            break;
        function = host_search_library(library.path, name);
    }
    return function;
}

// Some libraries have 64-bit integers under the plain names. Asked for the largest of so many
// elements, such a one sees a negative count and answers 0. The others see a count of 1.
static bool host_proves_wide(void *function)
{
    typedef int32_t idamax(const int64_t *count, const double *elements, const int64_t *step);
    Dl_info library;
    idamax *find_largest = dladdr(function, &library)
                               ? (idamax *)host_search_library(library.dli_fname, "idamax_")
                               : NULL;
    return find_largest &&
           find_largest(&(int64_t){INT64_MIN + 1}, &(double){1}, &(int64_t){1}) == 0;
}

void host_find(struct host *host)
{
    void *function = host_search(host->name);
    if (function && !host->wide && host_proves_wide(function))
        host->wide = true;
    host->function = function;
    dlerror(); // The program would find our searches there.
}

void *host_require(const struct host *host)
{
    void *function = host->function;
    if (!function) {
        notice("this call needs the program's own %s, but it has loaded none", host->name);
        abort();
    }
    return function;
}

#define HOST_TYPE(i) , uint64_t
#define HOST_WORD(i) , arguments->words[i]

void host_run(const struct host *host, const struct arguments *arguments)
{
    typedef void routine(double, double HOST_EACH_WORD(HOST_TYPE));
    routine *function = (routine *)host_require(host);
    function(arguments->reals[0], arguments->reals[1] HOST_EACH_WORD(HOST_WORD));
}
