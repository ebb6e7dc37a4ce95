/* How well a model does on labelled pictures. */
#pragma once

#include "train/batch.h"

/* Above this many classes, a score has no confusion matrix. */
enum { MOST_CONFUSED_CLASSES = 2048 };

/* Returns {pictures, loss, accuracy, precision, recall, f1, classes, confusion_matrix}. The means
 * are over the classes that occur or are predicted. There must be at least one picture. */
json_t *score_pictures(struct network *network, const struct pictures *pictures,
                       const json_t *class_names, const struct normalization *normalization,
                       const volatile sig_atomic_t *stop, struct error *err);
