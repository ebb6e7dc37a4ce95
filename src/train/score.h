/* How well a model does on labelled images. */
#pragma once

#include "train/batch.h"

/* Above this many classes, a score has no confusion matrix. */
enum { MAX_CONFUSED_CLASSES = 2048 };

/* Returns {images, loss, accuracy, precision, recall, f1, classes, confusion_matrix}. The means
 * are over the classes that occur or are predicted. There must be at least one image. */
json_t *score_images(struct network *network, const struct images *images,
                     const json_t *class_names, const struct normalization *normalization,
                     const volatile sig_atomic_t *stop, struct error *err);
