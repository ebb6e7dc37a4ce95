#pragma once

#include "nn/network.h"

/* Running totals over images. */
struct metrics {
    double loss;
    size_t correct, images;
};

/* Adds a batch's cross-entropy to the metrics, and writes the gradient of its mean. */
void loss_train(struct value *logits, const uint32_t *labels, size_t batch, double label_smoothing,
                struct metrics *metrics);

/* Adds one image's cross-entropy to the metrics, and returns the class that the logits choose. */
size_t loss_score(const struct value *logits, size_t image, size_t label, struct metrics *metrics);

/* The probability that the logits give each class. */
void loss_probabilities(const struct value *logits, size_t image, double *probabilities);
