/* A trained model, ready for use. */
#pragma once

#include "engine/engine.h"
#include "train/description.h"

struct classifier {
    struct description description;
    struct engine *engine;
};

/* Takes the description from `like` if that is not NULL. Close whether it succeeds or not. */
bool classifier_open(struct classifier *self, const char *path, const char *like, size_t threads,
                     struct error *err);
void classifier_close(struct classifier *self);

/* Scores the set's test images, or all its images if it has none. */
json_t *classifier_score(struct classifier *self, const char *path, struct error *err);

/* {file, top: [{class, probability}]} */
json_t *classifier_classify(struct classifier *self, const char *path, size_t top,
                            struct error *err);
