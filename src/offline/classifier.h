/* A trained model, ready for use. */
#pragma once

#include "engine/engine.h"
#include "train/description.h"

struct classifier {
    struct description description;
    struct engine *engine;
};

struct classifier_options {
    const char *like; /* The checkpoint to take the description from, or NULL. */
    const char *device;
    enum precision precision;
    size_t threads;
};

/* Close whether it succeeds or not. */
bool classifier_open(struct classifier *self, const char *path,
                     const struct classifier_options *options, struct error *err);
void classifier_close(struct classifier *self);

/* Scores the set's test images; failing those its validation images, or else all. They are prepared
 * as the description says. */
json_t *classifier_score(struct classifier *self, const char *path, struct data_options options,
                         struct error *err);

/* {file, top: [{class, probability}]} */
json_t *classifier_classify(struct classifier *self, const char *path, size_t top,
                            struct error *err);
