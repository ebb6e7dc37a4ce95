#pragma once

#include "nn/network.h"

/* Running totals over pictures. */
struct tally {
    double loss;
    size_t correct, pictures;
};

/* Adds a batch's cross-entropy to the tally, and writes the gradient of its mean. */
void loss_train(struct value *logits, const uint32_t *labels, size_t batch, double label_smoothing,
                struct tally *tally);

/* Adds one picture's cross-entropy to the tally, and returns the class that the logits choose. */
size_t loss_score(const struct value *logits, size_t picture, size_t label, struct tally *tally);

/* The probability that the logits give each class. */
void loss_probabilities(const struct value *logits, size_t picture, double *probabilities);
