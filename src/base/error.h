/* Errors carry their message up to the tool, which alone prints it and exits. */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum error_kind {
    ERROR_FAILED,   /* The work could not be done. */
    ERROR_USAGE,    /* The command line or the configuration is wrong. */
    ERROR_DAMAGED,  /* A file was read, and its content is at fault. */
    ERROR_STOPPED,  /* The user asked to stop. */
    ERROR_STALE,    /* What was being read has changed meanwhile: look again. */
    ERROR_DIVERGED, /* Training has left the finite numbers. */
};

struct error {
    enum error_kind kind;
    int code; /* The errno behind it, or 0. */
    char message[2048];
};

/* A non-zero `code` appends its description to the message. */
PRINTF_LIKE(4, 5)
void error_set(struct error *err, enum error_kind kind, int code, const char *format, ...);

void error_set_memory(struct error *err);

/* Puts "context: " before the message. */
PRINTF_LIKE(2, 3) void error_prefix(struct error *err, const char *format, ...);

PRINTF_LIKE(2, 3) void error_append(struct error *err, const char *format, ...);

/* Each of these is false, so that a function can report and return in one statement. */
#define fail(err, ...) (error_set(err, ERROR_FAILED, 0, __VA_ARGS__), false)
#define fail_usage(err, ...) (error_set(err, ERROR_USAGE, 0, __VA_ARGS__), false)
#define fail_damaged(err, ...) (error_set(err, ERROR_DAMAGED, 0, __VA_ARGS__), false)
#define fail_stale(err, ...) (error_set(err, ERROR_STALE, 0, __VA_ARGS__), false)
#define fail_system(err, code, ...) (error_set(err, ERROR_FAILED, code, __VA_ARGS__), false)
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), false)
#define fail_memory(err) (error_set_memory(err), false)
#define fail_stopped(err) (error_set(err, ERROR_STOPPED, 0, "stopped on request"), false)
