/* A trained model, ready for use. */
#pragma once

#include "offline/predictions.h"
#include "train/description.h"

struct classifier {
    struct description description;
    struct engine *engine;
    struct predictions *predictions; /* If the caller sets it, each example is added. */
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
 * as the description says. With `predictions`, a set without labels gives their count as
 * `predicted`. */
json_t *classifier_score(struct classifier *self, const char *path, struct data_options options,
                         struct error *err);

/* {file, top: [{class, probability}]}. A regression has a `value` there, and a mask a `share`. */
json_t *classifier_classify(struct classifier *self, const char *path, size_t top,
                            struct error *err);
