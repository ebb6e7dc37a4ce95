/* Averages an array that is laid out like the network's values with other workers, exactly or
 * through PowerSGD. Frozen tensors and dead taps are not sent. */
#pragma once

#include "worker/internal.h"

struct averager {
    struct worker *worker;
    float *message, *matrix;
};

/* One stream of compressed averages, whose factors and errors are among an id's kept tensors. */
struct compression {
    const char *prefix;
    size_t step;       /* Counts the stream's exchanges. */
    const bool *donor; /* If members may hold different factors: whose they all take. Else NULL. */
};

struct averaging {
    float *array;
    const bool *members;
    bool with_statistics;
    const struct compression *compression; /* NULL for the exact mean. */
};

bool averager_create(struct averager *self, struct worker *worker, struct error *err);
void averager_release(struct averager *self);

bool averager_declare(const struct averager *self, const char *prefix, struct checkpoint *kept,
                      struct error *err);
void averager_start(const struct averager *self, const char *prefix); /* Seeds the factors. */

bool averager_run(struct averager *self, struct averaging averaging, bool *interrupted,
                  struct error *err);
