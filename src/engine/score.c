#include "engine/score.h"

#include <stdlib.h>
#include <string.h>

#include "evaluate/class_scores.h"
#include "evaluate/output_scores.h"
#include "evaluate/pooling.h"
#include "train/loss.h"

/* The areas take a second pass over the logits. More than these are computed again for it. */
enum { MAX_KEPT_LOGITS = 1 << 24 };

struct scorer {
    struct engine *engine;
    const struct images *images;
    const volatile sig_atomic_t *stop;
    struct cases *cases;   /* Or NULL. */
    float *truth, *slopes; /* One example's. */

    /* For a regression or a segmentation. */
    struct output_scores sums;

    /* For the other tasks. */
    struct class_scores scores;
    float *logits;         /* [image][class], or NULL. */
    double *probabilities; /* One image's. */
    double *positives;     /* What each class gave its own images, class after class. */
    size_t *starts;        /* Of each class among those. */
    size_t
        *overtakers; /* For each of those: the others at or above it, but below the one before. */
};

bool predict_each(struct engine *engine, const struct images *images, output_visitor *visit,
                  void *context, const volatile sig_atomic_t *stop, struct error *err)
{
    const size_t size = shape_elements(engine->criterion.shape);
    for (size_t first = 0; first < images->count; first += engine->batch_size) {
        const size_t left = images->count - first;
        const struct images rest = images_slice(images, first, left),
                            batch = images_slice(&rest, 0, min_size(engine->batch_size, left));
        images_expect(&rest, NULL, min_size(2 * engine->batch_size, left));
        const float *outputs = engine->type->predict(engine, &batch, err);
        if (!outputs || (stop && *stop && !fail_stopped(err)))
            return false;
        for (size_t i = 0; i < batch.count; i++)
            if (!visit(context, first + i, outputs + i * size, err))
                return false;
    }
    return true;
}

static bool visit_all(struct scorer *self, output_visitor *visit, struct error *err)
{
    return predict_each(self->engine, self->images, visit, self, self->stop, err);
}

/* Leaves the example's truth in `truth`. */
static bool add_loss(struct scorer *self, size_t example, const float *outputs,
                     struct metrics *metrics, struct error *err)
{
    const struct images one = images_slice(self->images, example, 1);
    if (one.form.task == TASK_SEGMENTATION && !images_fetch(&one, NULL, 1, err))
        return false;
    batch_truth(&(struct batch){&one, NULL, 1}, &(struct crop){0}, self->truth);
    loss_train(&self->engine->criterion, NULL, outputs, self->truth, 1, self->slopes, metrics);
    return true;
}

static bool sum_errors(void *context, size_t example, const float *outputs, struct error *err)
{
    struct scorer *self = context;
    if (!add_loss(self, example, outputs, &self->sums.metrics, err))
        return false;
    for (size_t i = 0; i < self->sums.outputs; i++)
        output_scores_add_value(&self->sums, i, outputs[i], self->truth[i]);
    return true;
}

static bool sum_overlaps(void *context, size_t example, const float *outputs, struct error *err)
{
    struct scorer *self = context;
    const struct criterion *criterion = &self->engine->criterion;
    struct overlap overlaps[IGNORED_PIXEL] = {0};
    if (!add_loss(self, example, outputs, &self->sums.metrics, err))
        return false;
    for (size_t at = 0; at < shape_positions(criterion->shape); at++) {
        if (self->truth[at] == NO_CLASS)
            continue;
        const size_t label = (size_t)self->truth[at], guess = loss_choice(criterion, outputs, at);
        overlaps[label].present++;
        overlaps[guess].predicted++;
        overlaps[label].right += guess == label;
    }
    for (size_t label = 0; label < self->sums.outputs; label++) {
        output_scores_add_overlap(&self->sums, label, overlaps[label]);
        if (self->cases)
            self->cases->truths[example * self->sums.outputs + label] = overlaps[label].present > 0;
    }
    return true;
}

static bool reserve_cases(const struct scorer *self, size_t classes, struct error *err)
{
    const enum task task = self->engine->criterion.task;
    if (self->cases)
        *self->cases =
            (struct cases){self->images->count, classes <= MAX_SENT_CLASSES ? classes : 0,
                           task == TASK_MULTILABEL};
    return !self->cases ||
           cases_reserve(self->cases, self->images->people, !is_scored_by_sums(task), err);
}

static json_t *score_outputs(struct scorer *self, const json_t *names, struct error *err)
{
    const enum task task = self->engine->criterion.task;
    const bool is_mask = task == TASK_SEGMENTATION;
    const size_t outputs = max_size(self->engine->classes, is_mask ? 2 : 1);
    return reserve_cases(self, is_mask ? outputs : 0, err) &&
                   output_scores_create(&self->sums, task, outputs, err) &&
                   visit_all(self, is_mask ? sum_overlaps : sum_errors, err)
               ? output_scores_describe(&self->sums, names, err)
               : NULL;
}

static bool has_label(const struct scorer *self, size_t image, size_t label)
{
    const struct images *images = self->images;
    return self->scores.is_multilabel ? images->targets[image * images->form.targets + label] > 0
                                      : images->labels[image] == label;
}

static bool count(void *context, size_t image, const float *logits, struct error *err)
{
    struct scorer *self = context;
    struct class_scores *scores = &self->scores;
    const struct criterion *criterion = &self->engine->criterion;
    const size_t classes = scores->classes, guess = loss_choice(criterion, logits, 0);
    loss_predictions(criterion->task, logits, classes, self->probabilities);
    for (size_t label = 0; label < classes; label++) {
        struct class_counts *counts = &scores->counts[label];
        const bool is_present = has_label(self, image, label),
                   is_predicted = scores->is_multilabel ? logits[label] > 0 : label == guess;
        if (self->cases && self->cases->truths) {
            self->cases->truths[image * classes + label] = is_present;
            self->cases->probabilities[image * classes + label] = self->probabilities[label];
        }
        if (is_present)
            self->positives[self->starts[label] + counts->present] = self->probabilities[label];
        class_counts_add(counts, is_present, is_predicted);
    }
    if (scores->confusion)
        scores->confusion[self->images->labels[image] * classes + guess]++;
    if (self->logits)
        memcpy(self->logits + image * classes, logits, classes * sizeof *logits);
    return add_loss(self, image, logits, &scores->metrics, err);
}

static int descending(const void *first, const void *second)
{
    const double a = *(const double *)first, b = *(const double *)second;
    return (a < b) - (a > b);
}

static size_t count_above(const double *sorted, size_t count, double value)
{
    size_t low = 0;
    while (low < count) {
        const size_t middle = low + (count - low) / 2;
        if (sorted[middle] > value)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* For each other class, adds how many of its own images rank above this one. A tie is a half. */
static bool rank(void *context, size_t image, const float *logits, struct error *err)
{
    (void)err;
    struct scorer *self = context;
    loss_predictions(self->engine->criterion.task, logits, self->scores.classes,
                     self->probabilities);
    for (size_t label = 0; label < self->scores.classes; label++) {
        struct class_counts *counts = &self->scores.counts[label];
        const double *positives = self->positives + self->starts[label],
                     value = self->probabilities[label];
        if (has_label(self, image, label))
            continue;
        const size_t above = count_above(positives, counts->present, value);
        counts->areas.auc +=
            (double)(above + count_above(positives, counts->present, nextafter(value, -1))) / 2;
        if (above < counts->present)
            self->overtakers[self->starts[label] + above]++;
    }
    return true;
}

/* Equal probabilities all have the precision at the last of them. */
static double average_precision(const struct scorer *self, size_t label)
{
    const size_t start = self->starts[label], count = self->starts[label + 1] - start;
    const double *positives = self->positives + start;
    double sum = 0;
    for (size_t i = 0, first = 0, others = 0; i < count; i++) {
        others += self->overtakers[start + i];
        if (i + 1 == count || positives[i + 1] != positives[i]) {
            sum += (double)(i + 1 - first) * (double)(i + 1) / (double)(i + 1 + others);
            first = i + 1;
        }
    }
    return sum / (double)count;
}

static bool measure_areas(struct scorer *self, struct error *err)
{
    const size_t classes = self->scores.classes, images = self->images->count;
    const bool ranks = isfinite(self->scores.metrics.loss);
    struct class_counts *counts = self->scores.counts;
    for (size_t label = 0; ranks && label < classes; label++)
        qsort(self->positives + self->starts[label], counts[label].present, sizeof(double),
              descending);
    for (size_t image = 0; ranks && self->logits && image < images; image++)
        rank(self, image, self->logits + image * classes, err);
    if (ranks && !self->logits && !visit_all(self, rank, err))
        return false;
    for (size_t label = 0; label < classes; label++) {
        const double pairs =
            (double)counts[label].present * (double)(images - counts[label].present);
        counts[label].areas = ranks && pairs > 0 ? (struct areas){counts[label].areas.auc / pairs,
                                                                  average_precision(self, label)}
                                                 : (struct areas){NAN, NAN};
    }
    return true;
}

static bool prepare(struct scorer *self, struct error *err)
{
    const size_t classes = self->engine->classes, images = self->images->count;
    const bool is_multilabel = self->engine->criterion.task == TASK_MULTILABEL;
    if (!class_scores_create(&self->scores, classes,
                             !is_multilabel && classes <= MAX_CONFUSED_CLASSES, err) ||
        !(self->probabilities = allocate(classes, sizeof(double), err)) ||
        !(self->starts = allocate(classes + 1, sizeof(size_t), err)))
        return false;
    self->scores.is_multilabel = is_multilabel;
    for (size_t image = 0; image < images; image++)
        for (size_t label = 0; label < classes; label++)
            self->starts[label + 1] += has_label(self, image, label);
    for (size_t label = 0; label < classes; label++)
        self->starts[label + 1] += self->starts[label];
    return (self->positives = allocate(self->starts[classes], sizeof(double), err)) &&
           (self->overtakers = allocate(self->starts[classes], sizeof(size_t), err)) &&
           reserve_cases(self, classes, err) &&
           (images * classes > MAX_KEPT_LOGITS ||
            (self->logits = allocate(images * classes, sizeof(float), err)));
}

static json_t *score_classes(struct scorer *self, const json_t *names, struct error *err)
{
    json_t *scores = prepare(self, err) && visit_all(self, count, err) && measure_areas(self, err)
                         ? class_scores_describe(&self->scores, names, err)
                         : NULL;
    return json_keep_if(scores, !scores || !self->cases || !self->cases->truths ||
                                    !isfinite(self->scores.metrics.loss) ||
                                    cases_add_histograms(self->cases, scores, err));
}

static json_t *score(struct scorer *self, const json_t *names, struct error *err)
{
    const struct criterion *criterion = &self->engine->criterion;
    const size_t size = shape_elements(criterion->shape);
    if (self->images->count == 0)
        return scores_of_nothing(criterion->task, err);
    if (!(self->truth = allocate(size, 2 * sizeof(float), err)))
        return NULL;
    self->slopes = self->truth + size;
    json_t *result =
        (is_scored_by_sums(criterion->task) ? score_outputs : score_classes)(self, names, err);
    free(self->sums.sums);
    class_scores_release(&self->scores);
    free(self->logits);
    free(self->truth);
    free(self->probabilities);
    free(self->positives);
    free(self->starts);
    free(self->overtakers);
    return result;
}

json_t *score_images(struct engine *engine, const struct images *images, const json_t *class_names,
                     struct cases *cases, const volatile sig_atomic_t *stop, struct error *err)
{
    return score(&(struct scorer){engine, images, stop, cases}, class_names, err);
}
