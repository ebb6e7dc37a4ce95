/* The one table of keys. Parsing, checking, --set and a run's identity all read it. */
#pragma once

#include "config/types.h"

const struct key *key_at(size_t index); /* NULL past the last. */

/* Fails if there is no such key, and names one that is near. */
const struct key *key_named(const char *name, struct error *err);

static inline void *key_field(const struct key *key, const struct config *config)
{
    return (char *)config + key->offset;
}

bool key_set(const struct key *key, struct config *config, struct written value, struct error *err);
bool key_set_text(const struct key *key, struct config *config, const char *text,
                  struct error *err);

/* Refuses combinations that make no sense, with the reason. */
bool config_check(const struct config *config, struct error *err);

#define READING_KEYS                                                                            \
    "labels_path file_column label_column group_column split_column ignore classes class_from " \
    "pixel_range fit task channels image_size"

/* Runs that differ in one of these have models that do not fit each other. */
#define MODEL_KEYS "model_name model_path layers normalization task channels"

/* A caller with a model and data of its own goes by none of these. */
#define ENGINE_KEYS                                                                         \
    "model_name layers normalization precision image_size normalize_mean normalize_std "    \
    "pixel_range fit augment crop_padding score_mirrored learning_rate optimizer momentum " \
    "nesterov weight_decay lr_schedule lr_step_epochs lr_gamma dropout stochastic_depth "   \
    "label_smoothing class_weights batch_size model_path task loss channels clip_gradients"

bool config_check_shape(const struct config *config, struct error *err);

/* Those among READING_KEYS. */
bool config_check_reading(const struct config *config, struct error *err);

/* And those that make sense only with data, an optimizer and a model of the caller's own. */
bool config_check_for_engine(const struct config *config, struct error *err);
