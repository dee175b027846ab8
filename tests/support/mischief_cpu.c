#include <unistd.h>

#include "mischief.h"

// A CPU that faults ends the process there and then. A real fault would alarm the sanitizers.
void mischief_real_fault(struct backend *backend, unsigned stream, uint64_t address)
{
    (void)backend, (void)stream, (void)address;
    _exit(70);
}
