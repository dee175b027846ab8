#include "tally.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define TALLY_VARIABLE "GEMMD_BLAS_TALLY"

enum {
    TALLY_ROWS = 4096,
    TALLY_SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL,
};

struct tally {
    atomic_uint claimed;
    struct tally_row rows[TALLY_ROWS];
};

static struct tally *tally_map(int descriptor)
{
    void *memory =
        mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

struct tally *tally_create(void)
{
    int descriptor = memfd_create("gemmd-blas-tally", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor < 0)
        return NULL;

    // By a path, since programs close the descriptors that they inherit.
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getpid(), descriptor);
    if (ftruncate(descriptor, sizeof(struct tally)) != 0 ||
        fcntl(descriptor, F_ADD_SEALS, TALLY_SEALS) != 0 || setenv(TALLY_VARIABLE, path, 1) != 0) {
        close(descriptor);
        return NULL;
    }
    return tally_map(descriptor);
}

struct tally_count tally_total(const struct tally *tally, enum tally_outcome outcome)
{
    struct tally_count total = {0};
    for (unsigned row = 0; row < TALLY_ROWS && row < tally->claimed; row++) {
        total.calls += tally->rows[row].counts[outcome].calls;
        total.flops += tally->rows[row].counts[outcome].flops;
    }
    return total;
}

// A process can outlive gemmctl, and the path then lead anywhere: so check before writing.
struct tally *tally_attach(void)
{
    const char *path = secure_getenv(TALLY_VARIABLE);
    struct stat status;
    if (!path || stat(path, &status) != 0 || status.st_size != sizeof(struct tally))
        return NULL;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;
    int seals = fcntl(descriptor, F_GET_SEALS);
    bool sealed = seals >= 0 && (seals & TALLY_SEALS) == TALLY_SEALS;
    struct tally *tally = sealed ? tally_map(descriptor) : NULL;
    close(descriptor);
    return tally;
}

struct tally_row *tally_claim_row(struct tally *tally)
{
    return &tally->rows[atomic_fetch_add(&tally->claimed, 1) % TALLY_ROWS];
}
