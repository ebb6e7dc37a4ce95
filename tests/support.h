/* What the Check tests share. Each test program defines add_tests(). */
#pragma once

#include <check.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef fail /* Check's is deprecated, and ours has the same name. */
#include "checkpoint/checkpoint.h"
#include "storage/file.h"

void add_tests(TCase *tests);

/* For any call under test to report to. */
extern struct error err;

#define MUST(call) ck_assert_msg((call), "%s failed: %s", #call, err.message)

#define MUST_FAIL(call, words)                                                           \
    do {                                                                                 \
        ck_assert_msg(!(call), "%s succeeded", #call);                                   \
        ck_assert_msg(strstr(err.message, words), "no '%s' in: %s", words, err.message); \
    } while (0)

struct path {
    char text[PATH_MAX];
};

/* Under a folder that is removed after the test. Missing folders on the way are made. */
PRINTF_LIKE(1, 2) struct path scratch(const char *format, ...);

void write_file(struct path path, const void *data, size_t size);
struct bytes read_file(struct path path);

/* One F32 vector named `name`. */
struct checkpoint *vector_checkpoint(const char *name, const float *values, size_t count);

uint64_t from_environment(const char *name, uint64_t otherwise);

double relative_error(const double *found, const double *wanted, size_t count);
