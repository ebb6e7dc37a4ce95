/* From a study's file to its place in the queue. */
#pragma once

#include "site/queue.h"

/* The file's study with other settings, as a sweep has them. */
struct variant {
    const char *label;      /* Ends its title. May be "". */
    const char **overrides; /* Each as KEY=VALUE. */
    size_t override_count;
};

/* Queues none unless all are sound. Gives a list of {number, title}. */
json_t *submit_studies(const struct site *site, struct storage *queue, const char *path,
                       const struct variant *variants, size_t count, struct error *err);
