#include "train/loss.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { MAX_MASK_CLASSES = 255, EXAMPLES_AT_ONCE = 64 };

/* torchvision's weight of a positive in the focal loss, and MONAI's smoothing of Dice. */
static const double focal_alpha = 0.25, dice_smoothing = 1e-5;

/* With p the probability of the truth, and means taken over examples, outputs and pixels:
 *   cross_entropy, binary_cross_entropy   the mean of -log p
 *   focal    the mean of -(1 - p)^2 log p; of a sigmoid, times 0.25 if it should be 1, else 0.75
 *   dice     the mean over examples and channels of 1 - (2 sum(q y) + s) / (sum(q) + sum(y) + s),
 *            where q is the channel's probability at a pixel, y its truth, and s the smoothing
 *   mse, l1  the mean of the error's square, or of its size */
static const struct loss_type {
    bool has_entropy, is_focal, has_dice, is_squared;
} types[] = {
    [LOSS_CROSS_ENTROPY] = {.has_entropy = true},
    [LOSS_BINARY_CROSS_ENTROPY] = {.has_entropy = true},
    [LOSS_FOCAL] = {.has_entropy = true, .is_focal = true},
    [LOSS_MSE] = {.is_squared = true},
    [LOSS_L1] = {0},
    [LOSS_DICE] = {.has_dice = true},
    [LOSS_DICE_CROSS_ENTROPY] = {.has_entropy = true, .has_dice = true},
};

/* `slopes` first holds the probabilities, and then the gradient. */
struct example {
    struct criterion of;
    struct loss_type type;
    size_t channels, positions;
    const float *outputs, *truth;
    float *slopes;
    double share;       /* Of each term in the example's loss. */
    double scale;       /* From that loss's gradient to the one that is wanted. */
    double (*pulls)[2]; /* Any Dice's slope along a channel's probability, by its truth. */
};

static bool has_softmax(const struct criterion *self)
{
    return self->task == TASK_MULTICLASS ||
           (self->task == TASK_SEGMENTATION && self->shape.channels > 1);
}

static double weight_of(const struct criterion *self, size_t label)
{
    return self->class_weights ? self->class_weights[label] : 1;
}

bool loss_check(const struct criterion *self, struct error *err)
{
    const size_t channels = self->shape.channels;
    if (self->task == TASK_SEGMENTATION && channels > MAX_MASK_CLASSES)
        return fail_usage(err, "a segmentation has at most %d classes, but the model gives %zu",
                          MAX_MASK_CLASSES, channels);
    return self->loss != LOSS_BINARY_CROSS_ENTROPY || !has_softmax(self) ||
           fail_usage(err,
                      "loss: binary_cross_entropy needs a model with one output channel here, but "
                      "this one has %zu; choose cross_entropy",
                      channels);
}

static float peak_of(const float *values, size_t count, size_t stride)
{
    float peak = values[0];
    for (size_t i = 1; i < count; i++)
        peak = values[i * stride] > peak ? values[i * stride] : peak;
    return peak;
}

size_t loss_choice(const struct criterion *self, const float *outputs, size_t position)
{
    const size_t stride = shape_positions(self->shape);
    const float *logits = outputs + position;
    if (!has_softmax(self))
        return logits[0] > 0;
    size_t best = 0;
    for (size_t channel = 1; channel < self->shape.channels; channel++)
        best = logits[channel * stride] > logits[best * stride] ? channel : best;
    return best;
}

static void take_softmax(const struct example *self)
{
    const size_t stride = self->positions, end = self->channels * stride;
    for (size_t at = 0; at < stride; at++) {
        const float peak = peak_of(self->outputs + at, self->channels, stride);
        double total = 0;
        for (size_t i = at; i < end; i += stride)
            total += self->slopes[i] = expf(self->outputs[i] - peak);
        for (size_t i = at; i < end; i += stride)
            self->slopes[i] /= (float)total;
    }
}

static void take_sigmoid(const struct example *self)
{
    for (size_t i = 0; i < self->channels * self->positions; i++)
        self->slopes[i] = 1 / (1 + expf(-self->outputs[i]));
}

/* Also sets the pulls. */
static double dice_loss(const struct example *self)
{
    const bool is_binary = self->channels == 1;
    double loss = 0;
    for (size_t channel = 0; channel < self->channels; channel++) {
        const float *probabilities = self->slopes + channel * self->positions,
                    label = is_binary ? 1 : (float)channel;
        double both = dice_smoothing, either = dice_smoothing;
        for (size_t at = 0; at < self->positions; at++) {
            const double probability = self->truth[at] == NO_CLASS ? 0 : probabilities[at],
                         truth = self->truth[at] == label;
            both += 2 * probability * truth;
            either += probability + truth;
        }
        const double weight =
            (is_binary ? 1 : weight_of(&self->of, channel)) / (double)self->channels;
        self->pulls[channel][0] = weight * both / (either * either);
        self->pulls[channel][1] = self->pulls[channel][0] - 2 * weight / either;
        loss += weight * (1 - both / either);
    }
    return loss;
}

static double pull_on(const struct example *self, size_t channel, bool is_true)
{
    return self->pulls ? self->pulls[channel][is_true] : 0;
}

/* What a term of cross-entropy is multiplied by, and what its gradient is. */
struct factors {
    double loss, slope;
};

static struct factors factors_of(const struct example *self, double probability, double logarithm)
{
    const double share = self->type.has_entropy ? self->share : 0, miss = 1 - probability;
    if (!self->type.is_focal)
        return (struct factors){share, share};
    return (struct factors){share * miss * miss,
                            share * miss * (miss - 2 * probability * logarithm)};
}

static double target_of(const struct example *self, size_t channel, size_t label, double smoothed)
{
    return weight_of(&self->of, channel) *
           (smoothed + (channel == label ? 1 - self->of.label_smoothing : 0));
}

static double softmax_terms(const struct example *self)
{
    const size_t channels = self->channels, stride = self->positions;
    const double smoothed = self->of.label_smoothing / (double)channels;
    double loss = 0;
    for (size_t at = 0; at < stride; at++) {
        const float *logits = self->outputs + at;
        float *slopes = self->slopes + at;
        if (self->truth[at] == NO_CLASS) {
            for (size_t channel = 0; channel < channels; channel++)
                slopes[channel * stride] = 0;
            continue;
        }
        /* The largest probability cannot have underflowed. */
        const double log_total =
            (double)peak_of(logits, channels, stride) - logf(peak_of(slopes, channels, stride));
        const size_t label = (size_t)self->truth[at];
        const struct factors factors =
            factors_of(self, slopes[label * stride], logits[label * stride] - log_total);
        double targets = 0, mean_pull = 0;
        for (size_t channel = 0; channel < channels; channel++) {
            const double target = target_of(self, channel, label, smoothed);
            loss += factors.loss * target * (log_total - logits[channel * stride]);
            targets += target;
            mean_pull += slopes[channel * stride] * pull_on(self, channel, channel == label);
        }
        for (size_t channel = 0; channel < channels; channel++) {
            const double probability = slopes[channel * stride],
                         miss = targets * probability - target_of(self, channel, label, smoothed),
                         pull = pull_on(self, channel, channel == label) - mean_pull;
            slopes[channel * stride] =
                (float)(self->scale * (factors.slope * miss + probability * pull));
        }
    }
    return loss;
}

/* A label's weight is that of its positives, as PyTorch's pos_weight. */
static double sigmoid_terms(const struct example *self, size_t channel)
{
    const bool is_mask = self->of.task == TASK_SEGMENTATION, is_focal = self->type.is_focal;
    const double smoothing = self->of.label_smoothing,
                 positive = weight_of(&self->of, channel + is_mask) * (is_focal ? focal_alpha : 1),
                 negative =
                     (is_mask ? weight_of(&self->of, 0) : 1) * (is_focal ? 1 - focal_alpha : 1);
    double loss = 0;
    for (size_t i = channel * self->positions; i < (channel + 1) * self->positions; i++) {
        if (self->truth[i] == NO_CLASS) {
            self->slopes[i] = 0;
            continue;
        }
        const bool is_true = self->truth[i] > 0;
        const double logit = self->outputs[i], yes = self->slopes[i], no = 1 - yes,
                     log_likelier = logf((float)(yes > no ? yes : no)),
                     log_yes = log_likelier + (logit < 0 ? logit : 0), log_no = log_yes - logit,
                     target = self->truth[i] * (1 - smoothing) + smoothing / 2,
                     up = positive * target, down = negative * (1 - target);
        const struct factors factors =
            factors_of(self, is_true ? yes : no, is_true ? log_yes : log_no);
        loss -= factors.loss * (up * log_yes + down * log_no);
        self->slopes[i] = (float)(self->scale * (factors.slope * (down * yes - up * no) +
                                                 yes * no * pull_on(self, channel, is_true)));
    }
    return loss;
}

static double error_terms(const struct example *self)
{
    double loss = 0;
    for (size_t i = 0; i < self->channels * self->positions; i++) {
        const double error = (double)self->outputs[i] - self->truth[i],
                     slope = self->type.is_squared ? 2 * error : (error > 0) - (error < 0);
        loss += self->type.is_squared ? error * error : fabs(error);
        self->slopes[i] = (float)(self->scale * self->share * slope);
    }
    return self->share * loss;
}

static double loss_of(const struct example *self)
{
    if (self->of.task == TASK_REGRESSION)
        return error_terms(self);
    (has_softmax(&self->of) ? take_softmax : take_sigmoid)(self);
    double loss = self->pulls ? dice_loss(self) : 0;
    if (has_softmax(&self->of))
        return loss + softmax_terms(self);
    for (size_t channel = 0; channel < self->channels; channel++)
        loss += sigmoid_terms(self, channel);
    return loss;
}

/* One over what the sum of these examples' terms is divided by, or 0 if they have none. */
static double share_of(const struct criterion *self, const float *truth, size_t count)
{
    const bool is_weighted = has_softmax(self) && !self->by_example;
    const size_t size = count * truth_size(self);
    double terms = 0;
    for (size_t i = 0; i < size; i++)
        if (self->task == TASK_REGRESSION || truth[i] != NO_CLASS)
            terms += is_weighted ? weight_of(self, (size_t)truth[i]) : 1;
    return terms > 0 ? 1 / terms : 0;
}

struct job {
    struct example first;
    double losses[EXAMPLES_AT_ONCE];
};

static struct example advance(struct example example, size_t count)
{
    example.outputs += count * example.channels * example.positions;
    example.slopes += count * example.channels * example.positions;
    example.truth += count * truth_size(&example.of);
    return example;
}

static void example_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    struct job *job = context;
    struct example example = advance(job->first, index);
    double pulls[MAX_MASK_CLASSES][2];
    example.pulls = example.type.has_dice ? memset(pulls, 0, sizeof pulls) : NULL;
    if (example.of.by_example)
        example.share = share_of(&example.of, example.truth, 1);
    job->losses[index] = loss_of(&example);
}

void loss_train(const struct criterion *self, struct pool *pool, const float *outputs,
                const float *truth, size_t count, float *gradient, struct metrics *metrics)
{
    const size_t channels = self->shape.channels, positions = shape_positions(self->shape);
    assert(!types[self->loss].has_dice || self->task == TASK_SEGMENTATION);
    struct job job = {{*self, types[self->loss], channels, positions, outputs, truth, gradient,
                       self->by_example ? 0 : (double)count * share_of(self, truth, count),
                       self->by_example ? 1 : 1 / (double)count}};
    const bool is_worth_threads = pool && positions > 1;
    for (size_t left = count, now; left > 0; left -= now, job.first = advance(job.first, now)) {
        now = min_size(left, EXAMPLES_AT_ONCE);
        if (is_worth_threads)
            pool_run(pool, now, example_task, &job);
        for (size_t i = 0; i < now; i++) {
            if (!is_worth_threads)
                example_task(&job, i, 0);
            metrics->loss += job.losses[i];
        }
    }
    for (size_t i = 0; self->task == TASK_MULTICLASS && i < count; i++)
        metrics->correct += loss_choice(self, outputs + i * channels, 0) == (size_t)truth[i];
    metrics->samples += count;
}

void loss_predictions(enum task task, const float *outputs, size_t count, double *predictions)
{
    const double peak = peak_of(outputs, count, 1);
    double total = 0;
    for (size_t i = 0; task == TASK_MULTICLASS && i < count; i++)
        total += exp(outputs[i] - peak);
    const double log_total = peak + log(total);
    for (size_t i = 0; i < count; i++)
        predictions[i] = task == TASK_MULTICLASS   ? exp(outputs[i] - log_total)
                         : task == TASK_REGRESSION ? outputs[i]
                                                   : 1 / (1 + exp(-(double)outputs[i]));
}
