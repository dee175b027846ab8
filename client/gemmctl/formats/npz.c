#include "npz.h"

#include <inttypes.h>
#include <string.h>
#include <zip.h>

#include "npy.h"

#define SUFFIX ".npy"

enum {
    BEST_DEFLATE_RATIO = 1032,
    CHUNK = 16 << 20,
    LONGEST_NAME = 256,
};

bool npz_recognise(const struct bytes *bytes)
{
    return bytes->size >= 4 &&
           (memcmp(bytes->data, "PK\3\4", 4) == 0 || memcmp(bytes->data, "PK\5\6", 4) == 0);
}

// The array's name, or false if the member is no array.
static bool array_name(zip_t *archive, zip_uint64_t index, char name[LONGEST_NAME])
{
    const char *member = zip_get_name(archive, index, 0);
    const char *suffix = member ? strrchr(member, '.') : NULL;
    if (!suffix || strcmp(suffix, SUFFIX) != 0)
        return false;
    snprintf(name, LONGEST_NAME, "%.*s", (int)(suffix - member), member);
    return true;
}

static bool choose_member(zip_t *archive, const struct source *source, zip_uint64_t *chosen)
{
    zip_uint64_t members = (zip_uint64_t)zip_get_num_entries(archive, 0);
    size_t arrays = 0, matches = 0;
    char name[LONGEST_NAME];
    for (zip_uint64_t i = 0; i < members; i++) {
        if (!array_name(archive, i, name))
            continue;
        arrays++;
        if (!source->tensor || strcmp(name, source->tensor) == 0) {
            *chosen = i;
            matches++;
        }
    }
    if (matches == 1)
        return true;
    if (arrays == 0)
        return source_refuse(source, "it is a zip archive with no .npy in it; save a spreadsheet "
                                     "as CSV, and PyTorch's pickles as .safetensors");
    if (zip_name_locate(archive, "indptr" SUFFIX, 0) >= 0 && !source->tensor)
        return source_refuse(source, "it is a sparse matrix of SciPy's; save it with mmwrite");
    for (zip_uint64_t i = 0; i < members; i++) {
        if (array_name(archive, i, name))
            source_list_tensor(source, name, "");
    }
    if (source->tensor && matches > 1)
        return source_refuse(source, "it has %zu arrays named '%s'", matches, source->tensor);
    return source_refuse_tensor(source, arrays);
}

static bool check_size(const struct source *source, const zip_stat_t *member)
{
    bool is_stored = member->comp_method == ZIP_CM_STORE;
    if (!is_stored && member->comp_method != ZIP_CM_DEFLATE)
        return source_refuse(source, "it is compressed by method %u, and not deflated",
                             (unsigned)member->comp_method);
    if (member->comp_size > source->bytes.size ||
        member->size > member->comp_size * (is_stored ? 1 : BEST_DEFLATE_RATIO))
        return source_refuse(source, "it claims an array of %" PRIu64 " bytes, but has only %zu",
                             (uint64_t)member->size, source->bytes.size);
    return is_stored || source_may_expand(source, member->size);
}

// Fills `array` with the member's first `size` bytes.
static bool extract(zip_t *archive, const zip_stat_t *member, uint64_t size,
                    const struct source *source, struct source *array)
{
    bytes_free(&array->bytes);
    if (!bytes_allocate(&array->bytes, size, source->name, source->error))
        return false;
    zip_file_t *file = zip_fopen_index(archive, member->index, 0);
    if (!file)
        return source_refuse(source, "%s: %s", member->name, zip_strerror(archive));

    uint64_t done = 0;
    zip_int64_t count = 1;
    while (done < size && count > 0) {
        count =
            zip_fread(file, array->bytes.data + done, size - done < CHUNK ? size - done : CHUNK);
        done += count > 0 ? (uint64_t)count : 0;
        bytes_evict(&source->bytes);
    }
    // The checksum is compared only by a read that finds the end.
    char beyond;
    bool ok = done == size && (size < member->size || zip_fread(file, &beyond, 1) == 0);
    if (!ok)
        source_refuse(source, "%s is damaged: %s", member->name,
                      zip_error_code_zip(zip_file_get_error(file)) ? zip_file_strerror(file)
                                                                   : "its size is not as stated");
    zip_fclose(file);
    return ok;
}

static bool read_archive(struct matrix *matrix, zip_t *archive, const struct source *source)
{
    zip_uint64_t index = 0;
    zip_stat_t member;
    if (!choose_member(archive, source, &index))
        return false;
    if (zip_stat_index(archive, index, 0, &member) != 0)
        return source_refuse(source, "%s", zip_strerror(archive));

    struct source array = *source;
    array.bytes = (struct bytes){0};
    uint64_t head = member.size < NPY_LONGEST_HEADER ? member.size : NPY_LONGEST_HEADER;
    bool ok = check_size(source, &member) && extract(archive, &member, head, source, &array) &&
              npy_check_header(&array, member.size) &&
              extract(archive, &member, member.size, source, &array) && npy_read(matrix, &array);
    bytes_free(&array.bytes);
    return ok;
}

bool npz_read(struct matrix *matrix, const struct source *source)
{
    zip_error_t failure;
    zip_error_init(&failure);
    zip_source_t *bytes =
        zip_source_buffer_create(source->bytes.data, source->bytes.size, 0, &failure);
    zip_t *archive = bytes ? zip_open_from_source(bytes, ZIP_RDONLY, &failure) : NULL;

    bool ok = false;
    if (archive) {
        ok = read_archive(matrix, archive, source);
        zip_discard(archive);
    } else {
        source_refuse(source, "the zip archive is damaged or cut short: %s",
                      zip_error_strerror(&failure));
        zip_source_free(bytes);
    }
    zip_error_fini(&failure);
    return ok;
}
