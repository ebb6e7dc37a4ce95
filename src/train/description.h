/* What a checkpoint records so that its model can be used without a config. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/model.h"
#include "train/batch.h"

struct description {
    const char *model; /* Borrowed from the table of models, or "exported". */
    json_t *layers, *classes;
    struct shape shape;
    struct normalization normalization; /* Unless the input has floats. */

    /* These are recorded only off their defaults. */
    bool floats, score_mirrored, group_norm;
    struct preparation preparation;
    enum task task;
    enum loss loss;
    json_t *graph;        /* An exported model's. */
    json_t *features;     /* The columns of a table that are its input. */
    json_t *label_column; /* A list of the one that held the classes. */
    bool names_numbers;   /* The classes stand for an array's 0, 1 and so on. */
};

/* All but what the data decide: classes, floats, columns, and any shape of their own. Release
 * whether it succeeds or not.
 */
bool description_from_config(struct description *description, const struct config *config,
                             struct error *err);

bool description_write(const struct description *description, struct checkpoint *checkpoint,
                       struct error *err);

/* Whatever is not recorded is NULL, 0 or NaN. Release whether it succeeds or not. */
bool description_read_partial(struct description *description, const struct checkpoint *checkpoint,
                              struct error *err);

/* The same, but anything that is not recorded is ERROR_USAGE. */
bool description_read(struct description *description, const struct checkpoint *checkpoint,
                      struct error *err);
void description_release(struct description *description);

/* With the model's own dropout. It borrows from the description. */
struct model_options description_model(const struct description *description);

/* Appends "KEY: THEIRS (here OURS)" for each setting of the preprocessing that `theirs` records
 * otherwise. */
void description_append_differences(char *buffer, size_t size, const struct description *theirs,
                                    const struct description *ours);
