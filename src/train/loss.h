#pragma once

#include "base/metrics.h"
#include "nn/graph.h"

struct loss_options {
    double label_smoothing;
    const double *class_weights; /* NULL for ones. */
    bool by_example; /* Each image gets the gradient of its own loss, not of the mean. */
};

/* Adds a batch's cross-entropy to the metrics, and writes the gradient of its mean. Like PyTorch's,
 * that mean divides by the weights of the batch's labels. */
void loss_train(struct value *logits, const uint32_t *labels, size_t batch,
                struct loss_options options, struct metrics *metrics);

/* Adds one image's cross-entropy to the metrics, and returns the class that its logits choose. */
size_t loss_score(const float *logits, size_t classes, size_t label, struct metrics *metrics);

/* The probability that the logits give each class. */
void loss_probabilities(const float *logits, size_t classes, double *probabilities);
