// gemmctl load: a checkpoint's tensors become named matrices, all of them or none.

#include <stdlib.h>

#include "command.h"
#include "formats/layer.h"
#include "matrix/mapping.h"
#include "service/name.h"
#include "service/scheme.h"
#include "service/upload.h"
#include "service/upload_layer.h"
#include "terminal/interrupt.h"
#include "terminal/quantity.h"
#include "vocabulary/dtype.h"

struct entry {
    const struct checkpoint_tensor *tensor;
    struct layer *layer; // its own, if it is quantised; then `tensor` is one of its parts
    char name[NAME_TEXT];
    gemmd_buffer *buffer;
    bool replaces;
    bool may_have_changed; // what the name means
};

struct load {
    const struct options *options;
    const char *prefix;
    struct source source; // for messages about the whole
    struct quantization quantization;
    struct checkpoint checkpoint;
    struct entry *entries;
    size_t count, matched;
    gemmd_loss loss;
    struct service service;
};

static bool is_needed(const void *context, const char *name)
{
    const struct load *load = context;
    return layer_is_needed(&load->quantization, name, load->options->pattern);
}

static bool keep_layer(struct load *load, struct entry *entry, const struct layer *layer)
{
    if (load->options->scheme.packing)
        return source_refuse(&load->source,
                             "'%s' is quantised already; leave out --quantize, or choose other "
                             "tensors with --only",
                             layer->name);
    entry->layer = malloc(sizeof *layer);
    if (!entry->layer)
        return error_from_errno(load->source.error, "%s", load->source.name);
    *entry->layer = *layer;
    return layer_settle(entry->layer, &load->quantization, &load->source);
}

static bool consider(struct load *load, const struct checkpoint_tensor *tensor)
{
    struct layer layer;
    bool is_part = layer_gather(&layer, &load->quantization, &load->checkpoint, tensor);
    const char *own = is_part ? layer.name : tensor->name;
    if ((is_part && tensor != layer.first) || !checkpoint_matches(load->options->pattern, own))
        return true;
    load->matched++;
    char name[2 * NAME_TEXT];
    snprintf(name, sizeof name, "%s.%.*s", load->prefix, NAME_TEXT - 1, own);
    struct error why;
    const char *obstacle = !is_part && tensor->obstacle[0] ? tensor->obstacle
                           : name_check(name, false, &why) ? NULL
                                                           : why.message;
    if (obstacle) {
        source_notice(&load->source, "skipped %.200s: %s", own, obstacle);
        return true;
    }
    struct entry *entry = &load->entries[load->count++];
    entry->tensor = tensor;
    memcpy(entry->name, name, sizeof entry->name);
    return !is_part || keep_layer(load, entry, &layer);
}

static bool choose_entries(struct load *load)
{
    const struct checkpoint *checkpoint = &load->checkpoint;
    load->entries = calloc(checkpoint->count + 1, sizeof *load->entries);
    if (!load->entries)
        return error_from_errno(load->source.error, "%s", load->source.name);
    for (size_t i = 0; i < checkpoint->count; i++) {
        if (!consider(load, &checkpoint->tensors[i]))
            return false;
    }
    size_t all = checkpoint->count + checkpoint->unwanted;
    if (load->matched == 0 && all > 0)
        return source_refuse(&load->source, "none of its %zu tensors matches '%.200s'", all,
                             load->options->pattern);
    return load->count > 0 || source_refuse(&load->source, "it holds no tensor that can be loaded");
}

static bool is_real_float(struct stored type)
{
    return !stored_is_integer(type) && !stored_is_complex(type);
}

static bool upload_entry(struct load *load, struct entry *entry, struct error *error)
{
    const struct checkpoint_tensor *tensor = entry->tensor;
    const struct matrix *matrix = &tensor->matrix;
    struct source source = {.name = entry->layer ? entry->layer->name : tensor->name,
                            .options = load->source.options,
                            .error = error};
    if (entry->layer)
        return upload_layer(&load->service, entry->layer, &source, &entry->buffer);
    struct upload upload = {.matrix = matrix,
                            .memory = tensor->file,
                            .dtype = matrix->type.dtype,
                            .source = &source,
                            .loss = &load->loss};
    // Integers are indices or packed bits, whose values must stay.
    if (is_real_float(matrix->type) && matrix->axes.rows && !matrix->axes.batch &&
        matrix_count(matrix) > 0)
        upload.scheme = load->options->scheme;
    if (is_real_float(matrix->type) && source.options.dtype && !upload.scheme.packing)
        upload.dtype = source.options.dtype;
    return upload_run(&load->service, &upload, &entry->buffer);
}

static bool upload_all(struct load *load)
{
    uint64_t total = 0;
    for (size_t i = 0; i < load->count; i++)
        total += (uint64_t)view_bytes(&load->entries[i].tensor->matrix.view);
    struct bar bar;
    bar_start(&bar, total);
    load->service.bar = &bar;
    bool ok = true;
    for (struct entry *entry = load->entries; ok && entry < load->entries + load->count; entry++) {
        struct error error;
        ok = upload_entry(load, entry, &error) ||
             error_set(load->source.error, error.code, "tensor %zu of %zu failed: %s",
                       (size_t)(entry - load->entries) + 1, load->count, error.message);
    }
    bar_clear(&bar);
    load->service.bar = NULL;
    return ok && mapping_check_all(load->source.error);
}

static bool find_replaced(struct load *load)
{
    for (struct entry *entry = load->entries; entry < load->entries + load->count; entry++) {
        gemmd_buffer *old;
        gemmd_code code = gemmd_open(load->service.client, entry->name, &old);
        if (code != GEMMD_NOT_FOUND && !service_ok(code, load->source.error))
            return false;
        entry->replaces = code == GEMMD_OK;
        gemmd_free(old);
    }
    return true;
}

static bool publish(struct load *load, bool replacements)
{
    uint32_t flags = load->options->shared ? GEMMD_SHARED : 0;
    for (struct entry *entry = load->entries; entry < load->entries + load->count; entry++) {
        if (entry->replaces != replacements)
            continue;
        gemmd_code code = gemmd_publish(entry->buffer, entry->name, flags);
        entry->may_have_changed |= code == GEMMD_OK || code == GEMMD_UNAVAILABLE;
        if (!service_ok(code, load->source.error))
            return false;
    }
    return true;
}

// Only a new name can meet a limit, and only a new name can be taken back: so those go first.
static bool publish_all(struct load *load)
{
    interrupt_hold(true);
    bool ok = publish(load, false) && publish(load, true);
    for (struct entry *entry = load->entries; !ok && entry < load->entries + load->count; entry++) {
        if (entry->may_have_changed && !entry->replaces)
            entry->may_have_changed = gemmd_remove(load->service.client, entry->name) != GEMMD_OK;
    }
    interrupt_hold(false);
    return ok;
}

static bool report_failure(const struct load *load)
{
    struct error *error = load->source.error, cause = *error;
    size_t changed = 0;
    for (size_t i = 0; i < load->count; i++)
        changed += load->entries[i].may_have_changed;
    if (changed == 0)
        return error_set(error, cause.code, "nothing was loaded; %s", cause.message);
    return error_set(error, cause.code,
                     "it is partly loaded: up to %zu of the %zu names have their new tensors, so "
                     "load it again; %s",
                     changed, load->count, cause.message);
}

static gemmd_code deliver(void *context, bool anew)
{
    struct load *load = context;
    load->loss = (gemmd_loss){.size = sizeof load->loss};
    for (size_t i = 0; anew && i < load->count; i++) {
        gemmd_free(load->entries[i].buffer);
        load->entries[i].buffer = NULL;
    }
    return upload_all(load) && find_replaced(load) && publish_all(load) ? GEMMD_OK
                                                                        : load->source.error->code;
}

static void print_summary(const struct load *load)
{
    double bytes = 0;
    size_t used = 0, packed = 0;
    for (const struct entry *entry = load->entries; entry < load->entries + load->count; entry++) {
        bytes += (double)gemmd_buffer_size(entry->buffer);
        packed += scheme_of(entry->buffer).packing != GEMMD_PACKING_NONE;
        used += !entry->layer;
        for (unsigned role = 0; entry->layer && role < LAYER_ROLES; role++)
            used += entry->layer->tensors[role] != NULL;
    }
    size_t all = load->checkpoint.count + load->checkpoint.unwanted;
    source_notice(&load->source, "loaded %zu of %zu tensors, %s, as %s.*", used, all,
                  quantity_bytes(bytes).text, load->prefix);
    gemmd_scheme asked = load->options->scheme;
    if (asked.packing)
        source_notice(&load->source, "quantised %zu of them to %s: %s", packed,
                      scheme_describe(&asked).text, scheme_describe_loss(&load->loss).text);
    else if (packed > 0)
        source_notice(&load->source, "they make %zu packed weight%s and %zu other name%s", packed,
                      packed == 1 ? "" : "s", load->count - packed,
                      load->count - packed == 1 ? "" : "s");
}

static bool load_checkpoint(const struct options *options, struct error *error)
{
    const char *prefix = options->arguments[0], *path = options->arguments[1];
    struct load load = {
        .options = options,
        .prefix = prefix + (prefix[0] == '@'),
        .source = {.name = path, .options = options->reading[OPERAND_A], .error = error},
        .loss.size = sizeof load.loss,
    };
    bool ok =
        name_check(load.prefix, false, error) &&
        quantization_read(&load.quantization, path, error) &&
        checkpoint_open(&load.checkpoint, path, is_needed, &load, error) && choose_entries(&load) &&
        service_connect(&load.service, options, false, error) &&
        (gemmd_retry(load.service.client, deliver, &load) == GEMMD_OK || report_failure(&load));
    if (ok)
        print_summary(&load);
    service_disconnect(&load.service);
    checkpoint_close(&load.checkpoint);
    quantization_free(&load.quantization);
    for (size_t i = 0; i < load.count; i++)
        free(load.entries[i].layer);
    free(load.entries);
    return ok;
}

const struct command command_load = {
    .name = "load",
    .arguments = "PREFIX PATH",
    .fewest_arguments = 2,
    .most_arguments = 2,
    .option_groups = OPTIONS_SHARED | OPTIONS_QUANTIZE | OPTIONS_DTYPE | OPTIONS_LOAD,
    .summary = "keep a checkpoint's tensors on the device, as @PREFIX.TENSOR",
    .description =
        "PATH is a .safetensors file, an index of shards, or a model's folder. Either all\n"
        "of its tensors are loaded or none, but for those that gemmd cannot hold, which\n"
        "are reported. The layers of a GPTQ, AWQ, compressed-tensors or FP8 checkpoint\n"
        "become packed weights, with the same values. --quantize packs every 2-D tensor\n"
        "of real floats, and --dtype converts the real floats that are not packed.\n",
    .examples = "  gemmctl load bert models/bert-base --dtype bf16 --only 'encoder.*'\n"
                "  gemmctl load llama models/llama --quantize int4 --only '*_proj.weight'\n",
    .run = load_checkpoint,
};
