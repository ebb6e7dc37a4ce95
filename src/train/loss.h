#pragma once

#include "base/metrics.h"
#include "nn/graph.h"

/* Adds a batch's cross-entropy to the metrics, and writes the gradient of its mean. */
void loss_train(struct value *logits, const uint32_t *labels, size_t batch, double label_smoothing,
                struct metrics *metrics);

/* Adds one image's cross-entropy to the metrics, and returns the class that its logits choose. */
size_t loss_score(const float *logits, size_t classes, size_t label, struct metrics *metrics);

/* The probability that the logits give each class. */
void loss_probabilities(const float *logits, size_t classes, double *probabilities);
