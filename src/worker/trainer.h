/* An engine and a worker's data, as the trainer that a participant asks things of. */
#pragma once

#include "engine/engine.h"
#include "train/description.h"
#include "worker/simulator.h"

struct image_trainer {
    struct trainer trainer;
    const struct federation_options *options;
    const struct simulator *simulator; /* Or NULL. */
    struct event_sink events;          /* Without a handler until the run is joined. */
    struct local_data data;
    struct description description;
    struct engine *engine;
    struct layout shared; /* A view of the engine's, without the local tensors. */
    size_t *entries;      /* The engine's, for each of those. */
    struct local_tensors local;
};

/* Builds the engine for the data's classes, in place of any earlier one. */
bool image_trainer_build(struct image_trainer *self, struct error *err);
void image_trainer_release(struct image_trainer *self);

/* Gives the engine's state dict the weights that a run begins with. */
bool image_trainer_initialize(struct image_trainer *self, struct error *err);
