/* The settings of the AWS tools: variables, and one profile of their two files. */
#pragma once

#include <limits.h>

#include "base/json.h"

/* The one that prevails comes first. */
enum { CREDENTIALS_FILE, CONFIG_FILE, PROFILE_FILES };

struct profile {
    const char *name;
    struct profile_file {
        char path[PATH_MAX];
        json_t *settings; /* One that is nested has a name such as "s3.addressing_style". */
    } files[PROFILE_FILES];
};

/* Release whether it succeeds or not. */
bool profile_find(struct profile *profile, struct error *err);
void profile_release(struct profile *profile);

/* The settings of one profile in one file, or JSON's null if it has no such profile. */
json_t *profile_read(const char *path, const char *name, struct error *err);

struct setting {
    const char *name;  /* Under which it was given. */
    const char *value; /* "" if it was not. */
};

/* From the variable, or else from the key of the profile. Either may be "". */
struct setting profile_setting(const struct profile *profile, const char *variable,
                               const char *key);

/* `otherwise`, if it is unset or empty. */
const char *aws_variable(const char *name, const char *otherwise);
