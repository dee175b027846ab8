// Preloaded, it counts a process's allocations in the first eight bytes of the file that
// GEMMD_TEST_ALLOCATIONS names. The programs that the process starts are left alone.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

// glibc's own, under the second names that it exports. Its reallocarray calls realloc.
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");

static _Atomic uint64_t early, *allocations = &early;

__attribute__((constructor)) static void map_count(void)
{
    const char *path = getenv("GEMMD_TEST_ALLOCATIONS");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        abort();
    allocations = mmap(NULL, sizeof early, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (allocations == MAP_FAILED)
        abort();
    close(file);
    unsetenv("LD_PRELOAD");
}

EXPORTED void *malloc(size_t size)
{
    ++*allocations;
    return real_malloc(size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    ++*allocations;
    return real_calloc(nmemb, size);
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    ++*allocations;
    return real_realloc(ptr, size);
}
