/* Averages the trainer's gradients or values with other workers', exactly or through PowerSGD.
 * Frozen tensors are not sent. */
#pragma once

#include "participant/plugins/plugin.h"

struct averager {
    const struct plugin_context *context;
    float *message, *matrix;
};

struct averaging {
    bool gradients; /* Else the values, with the statistics. */
    size_t frozen_blocks;
    const bool *members;
    float *anchor; /* If not NULL, the way from these values is averaged, and they move along. */

    /* For PowerSGD. Its factors and errors are in the client state, under the stream's name. */
    const char *stream; /* NULL for the exact mean. */
    size_t exchange;    /* Counts the stream's. */
    const bool *donor;  /* If members may hold different factors: whose they all take. Else NULL. */
};

bool averager_create(struct averager *self, const struct plugin_context *context,
                     struct error *err);
void averager_release(struct averager *self);

bool averager_declare(const struct averager *self, const char *stream, struct error *err);

/* Draws the factors that have none yet. */
void averager_seed(const struct averager *self, const char *stream);

/* Copies the trainer's values to averaging->anchor. */
void averager_set_anchor(struct averager *self, const struct averaging *averaging);

bool averager_run(struct averager *self, const struct averaging *averaging, bool *abandoned,
                  struct error *err);
