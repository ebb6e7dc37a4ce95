/* One set of access keys. No message may quote them, nor the text that they came from. */
#pragma once

#include <time.h>

#include "base/error.h"

struct keys {
    char id[256], secret[256];
    char token[16384]; /* "" if there is none. */
    time_t expires;    /* 0 if never, or if that is not known. */
};

/* Changes nothing if it fails. */
bool keys_set(struct keys *keys, const char *id, const char *secret, const char *token,
              struct error *err);
bool keys_equal(const struct keys *first, const struct keys *second);
