#include "train/loss.h"

#include <math.h>

/* One image's logits, in blocks that are `stride` floats apart. */
struct row {
    const float *data;
    size_t classes, stride;
};

static double logit(struct row row, size_t label)
{
    return row.data[label / BLOCK * row.stride + label % BLOCK];
}

struct softmax {
    size_t best;
    double log_total; /* A class's log probability is its logit minus this. */
};

static struct softmax softmax_of(struct row row)
{
    size_t best = 0;
    for (size_t label = 1; label < row.classes; label++)
        if (logit(row, label) > logit(row, best))
            best = label;
    double peak = logit(row, best), total = 0;
    for (size_t label = 0; label < row.classes; label++)
        total += exp(logit(row, label) - peak);
    return (struct softmax){best, peak + log(total)};
}

static double weight_of(struct loss_options options, size_t label)
{
    return options.class_weights ? options.class_weights[label] : 1;
}

static double target_of(struct loss_options options, size_t classes, size_t label, size_t truth)
{
    const double smoothing = options.label_smoothing;
    return weight_of(options, label) *
           (smoothing / (double)classes + (label == truth ? 1 - smoothing : 0));
}

static double sum_of_targets(struct loss_options options, size_t classes, size_t truth)
{
    double sum = 0;
    for (size_t label = 0; options.class_weights && label < classes; label++)
        sum += target_of(options, classes, label, truth);
    return options.class_weights ? sum : 1;
}

void loss_train(struct value *logits, const uint32_t *labels, size_t batch,
                struct loss_options options, struct metrics *metrics)
{
    const size_t classes = logits->channels;
    double weights = 0;
    for (size_t image = 0; image < batch; image++)
        weights += options.by_example ? 1 : weight_of(options, labels[image]);
    const double divisor = options.by_example ? 1 : weights;
    for (size_t image = 0; image < batch; image++) {
        const struct row row = {logits->data + value_index(logits, image, 0, 0), classes,
                                logits->plane};
        const struct softmax softmax = softmax_of(row);
        const double targets = sum_of_targets(options, classes, labels[image]);
        for (size_t label = 0; label < round_up(classes, BLOCK); label++) {
            double slope = 0;
            if (label < classes) {
                const double log_probability = logit(row, label) - softmax.log_total,
                             target = target_of(options, classes, label, labels[image]);
                metrics->loss -= target * log_probability * ((double)batch / weights);
                slope = (targets * exp(log_probability) - target) / divisor;
            }
            logits->gradient[value_index(logits, image, label, 0)] = (float)slope;
        }
        metrics->correct += softmax.best == labels[image];
    }
    metrics->samples += batch;
}

size_t loss_score(const float *logits, size_t classes, size_t label, struct metrics *metrics)
{
    const struct softmax softmax = softmax_of((struct row){logits, classes, BLOCK});
    metrics->loss += softmax.log_total - logits[label];
    metrics->correct += softmax.best == label;
    metrics->samples++;
    return softmax.best;
}

void loss_probabilities(const float *logits, size_t classes, double *probabilities)
{
    const struct softmax softmax = softmax_of((struct row){logits, classes, BLOCK});
    for (size_t label = 0; label < classes; label++)
        probabilities[label] = exp(logits[label] - softmax.log_total);
}
