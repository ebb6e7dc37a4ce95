/* What a checkpoint records so that its model can be used without a config. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "nn/model.h"
#include "train/batch.h"

struct description {
    const char *model; /* Borrowed from the table of models. */
    json_t *layers, *classes;
    size_t image_size;
    struct normalization normalization;
    bool score_mirrored;            /* Recorded only if true. */
    struct preparation preparation; /* Recorded only off its default. */
    bool group_norm;                /* Likewise. */
};

bool description_write(const struct description *description, struct checkpoint *checkpoint,
                       struct error *err);

/* Whatever is not recorded is NULL, 0 or NaN. Release whether it succeeds or not. */
bool description_read_partial(struct description *description, const struct checkpoint *checkpoint,
                              struct error *err);

/* The same, but anything that is not recorded is ERROR_USAGE. */
bool description_read(struct description *description, const struct checkpoint *checkpoint,
                      struct error *err);
void description_release(struct description *description);

/* Appends "KEY: THEIRS (here OURS)" for each setting of the preprocessing that `theirs` records
 * otherwise. */
void description_append_differences(char *buffer, size_t size, const struct description *theirs,
                                    const struct description *ours);
