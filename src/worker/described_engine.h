/* The engine for a described model, be it to train it, to score it or to time it. */
#pragma once

#include "engine/engine.h"
#include "train/description.h"

/* The description decides all that it can, and `options` the rest, of the model only its dropouts.
 * Refuses a model whose outputs do not suit the task and any classes. */
struct engine *described_engine(const struct description *description,
                                struct engine_options options, struct error *err);
