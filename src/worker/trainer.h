/* An engine and a worker's data, as the trainer that a participant asks things of. */
#pragma once

#include "engine/engine.h"
#include "train/description.h"
#include "worker/local_data.h"

struct image_trainer {
    struct trainer trainer;
    const struct federation_options *options;
    struct event_sink events; /* Without a handler until the run is joined. */
    struct local_data data;
    struct description description;
    struct engine *engine;
};

/* Builds the engine for the data's classes, in place of any earlier one. */
bool image_trainer_build(struct image_trainer *self, struct error *err);
