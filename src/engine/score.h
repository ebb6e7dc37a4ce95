/* How well a model does on labelled examples. */
#pragma once

#include "engine/engine.h"
#include "evaluate/cases.h"

/* Above this many classes, a score has no confusion matrix. */
enum { MAX_CONFUSED_CLASSES = 2048 };

/* Shows `visit` each example's outputs[channel][position] in turn. `stop` may be NULL. */
typedef bool output_visitor(void *context, size_t example, const float *outputs, struct error *err);
bool predict_each(struct engine *engine, const struct images *images, output_visitor *visit,
                  void *context, const volatile sig_atomic_t *stop, struct error *err);

/* As class_scores_describe() or output_scores_describe() gives it, by the engine's task. Unless
 * `cases` is NULL it fills them, and a classifier's scores then have histograms. */
json_t *score_images(struct engine *engine, const struct images *images, const json_t *class_names,
                     struct cases *cases, const volatile sig_atomic_t *stop, struct error *err);
