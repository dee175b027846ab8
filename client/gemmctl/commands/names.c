// gemmctl put, get, ls and rm: the matrices that stay on the device under a name.

#include <fnmatch.h>
#include <unistd.h>

#include "command.h"
#include "matrix/mapping.h"
#include "service/name.h"
#include "service/scheme.h"
#include "service/upload.h"
#include "terminal/destination.h"
#include "terminal/listing.h"
#include "terminal/quantity.h"
#include "vocabulary/dtype.h"

// The @ that marks a name as an operand is allowed here too.
static const char *name_argument(const struct options *options)
{
    const char *name = options->arguments[0];
    return name + (name[0] == '@');
}

static bool follow_scheme(const gemmd_scheme *scheme, const char *name, struct upload *upload)
{
    const gemmd_scheme *asked = &upload->scheme;
    if (asked->packing && (asked->packing != scheme->packing || asked->group != scheme->group ||
                           asked->flags != scheme->flags))
        return error_set(upload->source->error, GEMMD_INVALID_ARGUMENT,
                         "%s is %s, and new rows cannot be %s; leave out --quantize, and they "
                         "follow the name",
                         name, scheme->packing ? scheme_describe(scheme).text : "not packed",
                         scheme_describe(asked).text);
    upload->scheme = *scheme;
    return true;
}

// New rows take the type or the packing of the matrix, which cannot be converted.
static bool follow_name(gemmd_client *client, const char *name, struct upload *upload)
{
    const struct source *file = upload->source;
    gemmd_buffer *named;
    if (!service_ok(gemmd_open(client, name, &named), file->error))
        return false;
    gemmd_dtype dtype = gemmd_buffer_view(named).dtype;
    gemmd_scheme scheme = scheme_of(named);
    gemmd_free(named);
    if (!follow_scheme(&scheme, name, upload))
        return false;
    if (file->options.dtype || scheme.packing)
        return true;
    if (stored_promote(upload->matrix->type, stored_dtype(dtype)) != dtype &&
        upload->matrix->type.kind == STORED_FLOAT)
        source_notice(file, "its %s is converted to %s, the type of the named matrix",
                      dtype_name(upload->dtype), dtype_name(dtype));
    upload->dtype = dtype;
    return true;
}

struct delivery {
    const struct service *service;
    const struct options *options;
    const struct upload *upload;
    gemmd_buffer *buffer; // the client's
};

static gemmd_code deliver(void *context, bool anew)
{
    struct delivery *delivery = context;
    const struct service *service = delivery->service;
    const struct options *options = delivery->options;
    const char *name = name_argument(options);
    struct error *error = delivery->upload->source->error;
    if (anew)
        gemmd_free(delivery->buffer);
    *delivery->upload->loss = (gemmd_loss){.size = sizeof(gemmd_loss)};
    service->bar->done = 0;
    if (!upload_run(service, delivery->upload, &delivery->buffer) || !mapping_check_all(error))
        return error->code;
    gemmd_code code =
        options->append
            ? gemmd_append(service->client, name, &(gemmd_view){.buffer = delivery->buffer})
            : gemmd_publish(delivery->buffer, name, options->shared ? GEMMD_SHARED : 0);
    return service_ok(code, error) ? GEMMD_OK : code;
}

static bool publish(const struct options *options, const struct matrix *matrix,
                    const struct source *file)
{
    struct bar bar;
    bar_start(&bar, matrix_count(matrix) * matrix->type.size);
    gemmd_dtype asked = file->options.dtype;
    gemmd_loss loss;
    struct upload upload = {.matrix = matrix,
                            .memory = &matrix->memory,
                            .dtype = asked ? asked : stored_promote(matrix->type, matrix->type),
                            .source = file,
                            .scheme = options->scheme,
                            .loss = &loss};
    struct service service;
    struct delivery delivery = {&service, options, &upload, NULL};
    bool ok = service_connect(&service, options, false, file->error);
    service.bar = &bar;
    ok = ok && (!options->append || follow_name(service.client, name_argument(options), &upload)) &&
         gemmd_retry(service.client, deliver, &delivery) == GEMMD_OK;
    bar_clear(&bar);
    if (ok && upload.scheme.packing)
        source_notice(file, "quantised to %s, %s: %s", scheme_describe(&upload.scheme).text,
                      quantity_bytes((double)gemmd_buffer_size(delivery.buffer)).text,
                      scheme_describe_loss(&loss).text);
    service_disconnect(&service);
    return ok;
}

static bool put(const struct options *options, struct error *error)
{
    struct source file = {
        .name = options->arguments[1], .options = options->reading[OPERAND_A], .error = error};
    struct matrix matrix = {0};
    bool ok = name_check(name_argument(options), true, error) &&
              format_read_file(&matrix, file.name, &file.options, error) &&
              publish(options, &matrix, &file);
    matrix_free(&matrix);
    return ok;
}

static bool get(const struct options *options, struct error *error)
{
    struct service service;
    struct matrix matrix = {0};
    struct output output = {0};
    gemmd_buffer *buffer;
    bool ok = service_connect(&service, options, false, error) &&
              service_open(service.client, options->arguments[0], &buffer, &matrix, error) &&
              destination_open(&output, options, &matrix, error) &&
              service_download(service.client, buffer, 0, &matrix, error) &&
              destination_write(&output, options, &matrix, error);
    output_close(&output);
    service_disconnect(&service);
    matrix_free(&matrix);
    return ok;
}

// A pattern with a slash is for OWNER/NAME. Fills `name` with the entry's, in the same form.
static bool matches(const char *pattern, const json_t *entry, char name[2 * NAME_TEXT])
{
    const char *owner = json_string_value(json_object_get(entry, "owner"));
    const char *own = json_string_value(json_object_get(entry, "name"));
    bool has_owner = strchr(pattern, '/') != NULL;
    if (!owner || !own)
        return false;
    snprintf(name, 2 * NAME_TEXT, "%s%s%s", has_owner ? owner : "", has_owner ? "/" : "", own);
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

static void keep_matches(json_t *report, const char *pattern)
{
    json_t *all = json_object_get(report, "names"), *kept = json_array();
    char name[2 * NAME_TEXT];
    for (size_t i = 0; i < json_array_size(all); i++) {
        if (matches(pattern, json_array_get(all, i), name))
            json_array_append(kept, json_array_get(all, i));
    }
    json_object_set_new(report, "names", kept);
}

// A packed matrix is f32 to programs, which read its values. People get the words that put takes.
static void word_packings(json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *entry = json_array_get(names, i), *type;
        int group, blocks, reordered;
        if (json_unpack(entry, "{s:{s:o, s:i, s:b, s:b}}", "packing", "type", &type, "group",
                        &group, "blocks", &blocks, "reordered", &reordered) != 0)
            continue;
        json_object_set(entry, "dtype", type);
        json_object_set_new(entry, "group",
                            blocks  ? json_sprintf("%dx%d", group, group)
                            : group ? json_sprintf("%d%s", group, reordered ? ",reordered" : "")
                                    : json_string("row"));
    }
}

static bool list(const struct options *options, struct error *error)
{
    static const struct listing_column columns[] = {
        {"NAME", "name", LISTING_PLAIN},
        {"OWNER", "owner", LISTING_PLAIN},
        {"SHARED", "shared", LISTING_PLAIN},
        {"TYPE", "dtype", LISTING_PLAIN},
        {"GROUP", "group", LISTING_PLAIN},
        {"SHAPE", "shape", LISTING_PLAIN},
        {"SIZE", "bytes", LISTING_BYTES},
        {"DEVICE", "device", LISTING_PLAIN},
        {0},
    };
    json_t *report = service_report(options, options->all ? gemmd_list_all : gemmd_list, error);
    if (report && options->argument_count > 0)
        keep_matches(report, name_argument(options));
    if (!report || options->json)
        return report && service_print_json(report, error);
    word_packings(json_object_get(report, "names"));
    listing_print(json_object_get(report, "names"), columns);
    json_decref(report);
    return true;
}

// A name without an owner is the caller's own, so another's shared one is simply not found.
static bool remove_matches(gemmd_client *client, const char *pattern, struct error *error)
{
    bool sees_all = geteuid() == 0 && strchr(pattern, '/');
    json_t *report = service_ask(client, sees_all ? gemmd_list_all : gemmd_list, error);
    const json_t *all = json_object_get(report, "names");
    size_t removed = 0;
    bool ok = report != NULL;
    for (size_t i = 0; ok && i < json_array_size(all); i++) {
        char name[2 * NAME_TEXT];
        gemmd_code code = matches(pattern, json_array_get(all, i), name)
                              ? gemmd_remove(client, name)
                              : GEMMD_NOT_FOUND;
        removed += code == GEMMD_OK;
        ok = code == GEMMD_NOT_FOUND || service_ok(code, error);
    }
    json_decref(report);
    if (removed > 0)
        fprintf(stderr, "gemmctl: removed %zu name%s\n", removed, removed == 1 ? "" : "s");
    return ok && (removed > 0 ||
                  error_set(error, GEMMD_NOT_FOUND,
                            "there is no matrix named %s, and none of yours matches it", pattern));
}

// A name may hold * itself, so it is a pattern only if no matrix has it.
static bool remove_name(const struct options *options, struct error *error)
{
    const char *name = name_argument(options);
    struct service service;
    bool ok = service_connect(&service, options, false, error);
    if (ok) {
        gemmd_code code = gemmd_remove(service.client, name);
        ok = code == GEMMD_NOT_FOUND && strpbrk(name, "*?[")
                 ? remove_matches(service.client, name, error)
                 : service_ok(code, error);
    }
    service_disconnect(&service);
    return ok;
}

const struct command command_put = {
    .name = "put",
    .arguments = "NAME FILE",
    .fewest_arguments = 2,
    .most_arguments = 2,
    .option_groups =
        OPTIONS_SHARED | OPTIONS_PUT | OPTIONS_QUANTIZE | OPTIONS_DTYPE | OPTIONS_READING,
    .summary = "keep a matrix on the device, as @NAME",
    .description =
        "Copies FILE, or FILE:TENSOR, to the device, where it stays until it is removed\n"
        "or replaced or the daemon ends. Products then take it as @NAME, with no copy.\n"
        "A quantised weight has a row for each output, and is B with --transpose-b.\n",
    .examples = "  gemmctl put weights model.safetensors:fc.weight --dtype bf16 --shared\n"
                "  gemmctl put weights fc.npy --quantize int4 --group 64\n"
                "  gemmctl put --append table new-rows.npy\n",
    .run = put,
};

const struct command command_get = {
    .name = "get",
    .arguments = "NAME",
    .fewest_arguments = 1,
    .most_arguments = 1,
    .option_groups = OPTIONS_OUTPUT,
    .summary = "fetch a named matrix",
    .description = "Writes the named matrix to a file. Another user's shared one is USER/NAME.\n"
                   "A packed one gives its dequantised values, as f32.\n",
    .examples = "  gemmctl get weights -o weights.safetensors\n",
    .run = get,
};

const struct command command_ls = {
    .name = "ls",
    .arguments = "[PATTERN]",
    .most_arguments = 1,
    .option_groups = OPTIONS_ALL | OPTIONS_JSON,
    .summary = "list the named matrices",
    .description =
        "Lists your named matrices, and those that other users share: all, or those that\n"
        "match a shell's pattern. One with a slash is matched against USER/NAME.\n",
    .examples = "  gemmctl ls\n"
                "  gemmctl ls 'bert.*'\n",
    .run = list,
};

const struct command command_rm = {
    .name = "rm",
    .arguments = "NAME",
    .fewest_arguments = 1,
    .most_arguments = 1,
    .summary = "remove a named matrix",
    .description =
        "Removes the name. Jobs that already use the matrix finish first. Root may remove\n"
        "another user's, as USER/NAME. If no matrix has the name, it may be a shell's\n"
        "pattern, and all that match it are removed.\n",
    .examples = "  gemmctl rm weights\n"
                "  gemmctl rm 'bert.*'\n",
    .run = remove_name,
};
