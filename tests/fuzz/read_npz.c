#include "formats/npz.h"
#include "reader_trial.h"

static bool read_archive(struct matrix *matrix, struct source *source)
{
    return npz_read(matrix, source);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return reader_trial(data, size, read_archive);
}
