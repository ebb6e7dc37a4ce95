/* A CSV file with what a model makes of each example. fedavg_eval(1) lists its columns. */
#pragma once

#include <stdio.h>

#include "engine/engine.h"
#include "storage/file.h"

struct predictions {
    struct engine *engine;
    const json_t *classes;
    struct output output;
    FILE *out;
    struct error failure; /* Of a write to `out`. */
    double *scores;       /* One example's, for each class. */
    size_t (*areas)[3];   /* Likewise: its pixels in the mask, in the prediction, and in both. */
};

/* After success, end with predictions_finish(). The file appears only then, if `is_whole`. */
bool predictions_begin(struct predictions *self, const char *path, struct engine *engine,
                       const json_t *classes, struct error *err);
bool predictions_finish(struct predictions *self, bool is_whole, struct error *err);

struct named_examples {
    const struct images *images;
    const json_t *names;
    bool is_unlabelled;
};

bool predictions_add(struct predictions *self, struct named_examples examples, struct error *err);
