#include "format.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "foreign.h"
#include "npy.h"
#include "npz.h"
#include "safetensors.h"
#include "shards.h"
#include "text/mtx.h"
#include "text/table.h"
#include "vocabulary/dtype.h"

static const struct {
    const char *extension;
    void (*write)(FILE *stream, const struct matrix *matrix);
} formats[] = {
    [FORMAT_CSV] = {".csv", table_write},
    [FORMAT_MTX] = {".mtx", mtx_write},
    [FORMAT_NPY] = {".npy", npy_write},
    [FORMAT_SAFETENSORS] = {".safetensors", safetensors_write},
};

static bool read_text(struct matrix *matrix, struct source *source)
{
    struct text text;
    if (!text_decode(source, &text))
        return false;
    return mtx_recognise(text) ? mtx_read(matrix, text, source) : table_read(matrix, text, source);
}

bool format_read(struct matrix *matrix, struct source *source)
{
    *matrix = (struct matrix){0};
    if (source->bytes.size == 0)
        return source_refuse(source, "it is empty");
    if (npz_recognise(&source->bytes))
        return npz_read(matrix, source);
    bool is_npy = npy_recognise(&source->bytes);
    if (!is_npy && safetensors_recognise(&source->bytes))
        return safetensors_read(matrix, source);
    if (shards_recognise(&source->bytes))
        return shards_read(matrix, source);
    if (!foreign_check(source))
        return false;
    if (source->tensor)
        return source_refuse(source, "only .safetensors and .npz have named tensors, such as '%s'",
                             source->tensor);
    return is_npy ? npy_read(matrix, source) : read_text(matrix, source);
}

// Both a path and a tensor's name may hold colons: the file is the longest part that exists. Ends
// the path there, and returns the tensor's name or NULL.
static const char *split_operand(char *operand)
{
    if (access(operand, F_OK) == 0)
        return NULL;
    for (size_t at = strlen(operand); at-- > 0;) {
        if (operand[at] != ':')
            continue;
        operand[at] = '\0';
        if (strcmp(operand, "-") == 0 || access(operand, F_OK) == 0)
            return operand + at + 1;
        operand[at] = ':';
    }
    return NULL;
}

bool format_read_file(struct matrix *matrix, const char *operand,
                      const struct read_options *options, struct error *error)
{
    *matrix = (struct matrix){0};
    char *path = strdup(operand);
    if (!path)
        return error_from_errno(error, "%s", operand);
    struct source source = {.tensor = split_operand(path), .options = *options, .error = error};
    source.name = strcmp(path, "-") == 0 ? "standard input" : path;

    bool ok = bytes_load(&source.bytes, path, error) && format_read(matrix, &source);
    bytes_free(&source.bytes);
    free(path);
    return ok;
}

bool format_from_path(const char *path, enum format *format)
{
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < sizeof formats / sizeof *formats; i++) {
        if (strcasecmp(extension, formats[i].extension) == 0) {
            *format = (enum format)i;
            return true;
        }
    }
    return false;
}

bool format_can_hold(enum format format, const struct matrix *matrix, const struct source *file)
{
    gemmd_dtype dtype = matrix->view.dtype;
    char shape[MATRIX_SHAPE_TEXT];
    if ((format == FORMAT_CSV || format == FORMAT_MTX) && matrix->view.batch != 1)
        return source_refuse(file, "%s holds one matrix, not a batch of %s; write .npy",
                             formats[format].extension, matrix_shape_text(matrix, shape));
    if (format == FORMAT_SAFETENSORS && !safetensors_can_hold(dtype))
        return source_refuse(file, ".safetensors has no %s; write .npy", dtype_name(dtype));
    if (format == FORMAT_NPY && npy_written_dtype(dtype) != dtype)
        source_notice(file, "%s is written as f32, since .npy has no %s; .safetensors keeps it",
                      dtype_name(dtype), dtype_name(dtype));
    return true;
}

void format_write(FILE *stream, enum format format, const struct matrix *matrix)
{
    formats[format].write(stream, matrix);
}
