/* Averaging checkpoint files from any source, a slice at a time. */
#pragma once

#include "aggregate/strategy.h"
#include "base/error.h"

struct average_request {
    const char *const *paths;
    size_t count;
    const char *output;
    const double *weights; /* NULL: the recorded sample counts if all have one, else equal. */
    struct strategy_options method;
    bool partial; /* Average each tensor over the files that have it. */
};

bool average_files(const struct average_request *request, struct error *err);
