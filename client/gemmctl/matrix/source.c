#include "source.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "escape.h"

enum {
    LONGEST_NAME = 200, // leaves room in a message for the cause
};

static void describe(const struct source *source, struct error *error, const char *format,
                     va_list arguments)
{
    char cause[ERROR_MESSAGE_SIZE];
    vsnprintf(cause, sizeof cause, format, arguments);
    size_t length = strlen(source->name);
    size_t cut = length > LONGEST_NAME ? length - LONGEST_NAME : 0;
    error_set(error, GEMMD_INVALID_ARGUMENT, "%s%s: %s", cut ? "..." : "", source->name + cut,
              cause);
}

bool source_refuse(const struct source *source, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(source, source->error, format, arguments);
    va_end(arguments);
    return false;
}

void source_notice(const struct source *source, const char *format, ...)
{
    FILE *stream = source->options.notices;
    if (!stream)
        return;
    struct error notice;
    va_list arguments;
    va_start(arguments, format);
    describe(source, &notice, format, arguments);
    va_end(arguments);

    escape_line(stream, "gemmctl: %s", notice.message);
}

bool source_may_expand(const struct source *source, uint64_t size)
{
    if (size <= source->options.expand_limit)
        return true;
    return source_refuse(source,
                         "it would expand to %" PRIu64 " bytes, past the limit of %" PRIu64
                         "; --expand-limit raises that",
                         size, source->options.expand_limit);
}

void source_list_tensor(const struct source *source, const char *tensor, const char *description)
{
    FILE *stream = source->options.notices;
    if (!stream)
        return;
    fputs("  ", stream);
    escape_print(stream, tensor);
    escape_line(stream, "%s%s", description[0] ? "  " : "", description);
}

bool source_refuse_tensor(const struct source *source, size_t count)
{
    if (count == 0)
        return source_refuse(source, "it holds no tensor");
    if (source->tensor)
        return source_refuse(source, "it has no tensor '%s'; those it has are listed above",
                             source->tensor);
    return source_refuse(source, "it holds %zu tensors, listed above; name one as FILE:TENSOR",
                         count);
}
