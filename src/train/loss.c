#include "train/loss.h"

#include <math.h>

static double logit(const struct value *logits, size_t image, size_t class_index)
{
    return logits->data[value_index(logits, image, class_index, 0)];
}

struct softmax {
    size_t best;
    double log_total; /* A class's log probability is its logit minus this. */
};

static struct softmax softmax_of(const struct value *logits, size_t image)
{
    size_t best = 0;
    for (size_t class_index = 1; class_index < logits->channels; class_index++)
        if (logit(logits, image, class_index) > logit(logits, image, best))
            best = class_index;
    double peak = logit(logits, image, best), total = 0;
    for (size_t class_index = 0; class_index < logits->channels; class_index++)
        total += exp(logit(logits, image, class_index) - peak);
    return (struct softmax){best, peak + log(total)};
}

void loss_train(struct value *logits, const uint32_t *labels, size_t batch, double label_smoothing,
                struct metrics *metrics)
{
    const size_t classes = logits->channels;
    for (size_t image = 0; image < batch; image++) {
        struct softmax softmax = softmax_of(logits, image);
        for (size_t class_index = 0; class_index < round_up(classes, BLOCK); class_index++) {
            double slope = 0;
            if (class_index < classes) {
                double log_probability = logit(logits, image, class_index) - softmax.log_total;
                double target = label_smoothing / (double)classes +
                                (class_index == labels[image] ? 1 - label_smoothing : 0);
                metrics->loss -= target * log_probability;
                slope = (exp(log_probability) - target) / (double)batch;
            }
            logits->gradient[value_index(logits, image, class_index, 0)] = (float)slope;
        }
        metrics->correct += softmax.best == labels[image];
    }
    metrics->images += batch;
}

size_t loss_score(const struct value *logits, size_t image, size_t label, struct metrics *metrics)
{
    struct softmax softmax = softmax_of(logits, image);
    metrics->loss += softmax.log_total - logit(logits, image, label);
    metrics->correct += softmax.best == label;
    metrics->images++;
    return softmax.best;
}

void loss_probabilities(const struct value *logits, size_t image, double *probabilities)
{
    struct softmax softmax = softmax_of(logits, image);
    for (size_t class_index = 0; class_index < logits->channels; class_index++)
        probabilities[class_index] = exp(logit(logits, image, class_index) - softmax.log_total);
}
