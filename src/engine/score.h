/* How well a model does on labelled images. */
#pragma once

#include "engine/engine.h"

/* Above this many classes, a score has no confusion matrix. */
enum { MAX_CONFUSED_CLASSES = 2048 };

/* Returns {pictures, loss, accuracy, precision, recall, f1, classes, confusion_matrix}. The means
 * are over the classes that occur or are predicted. There must be at least one image. */
json_t *score_images(struct engine *engine, const struct images *images, const json_t *class_names,
                     const volatile sig_atomic_t *stop, struct error *err);
