#include "exclusion.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool exclusion_applies(void)
{
    const char *name = program_invocation_short_name;
    return strcmp(name, "gemmd") == 0 || strncmp(name, "gemmd-worker", strlen("gemmd-worker")) == 0;
}

// Blanks our entries in a list of libraries, and returns whether it had any.
static bool exclusion_blank_entries(char *list)
{
    bool found = false;
    while (*(list += strspn(list, ": "))) {
        size_t length = strcspn(list, ": ");
        if (memmem(list, length, "libgemmd_blas.so", strlen("libgemmd_blas.so"))) {
            memset(list, ' ', length);
            found = true;
        }
        list += length;
    }
    return found;
}

// glibc gives constructors the arguments of main.
__attribute__((constructor)) static void exclusion_restart(int argc, char **argv)
{
    (void)argc;
    char *preload = getenv("LD_PRELOAD");
    char program[PATH_MAX];
    if (preload && exclusion_applies() && exclusion_blank_entries(preload) &&
        realpath("/proc/self/exe", program))
        execv(program, argv);
}
