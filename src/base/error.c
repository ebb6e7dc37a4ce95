#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, enum error_kind kind, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    err->kind = kind;
    err->code = code;
    if (code != 0)
        error_append(err, ": %s", strerror(code));
}

void error_set_memory(struct error *err)
{
    error_set(err, ERROR_FAILED, 0, "out of memory");
}

void error_prefix(struct error *err, const char *format, ...)
{
    const struct error cause = *err;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    error_append(err, ": %s", cause.message);
}

void error_append(struct error *err, const char *format, ...)
{
    size_t used = strlen(err->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message + used, sizeof err->message - used, format, arguments);
    va_end(arguments);
}
