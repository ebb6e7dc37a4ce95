#include "engine/score.h"

#include <stdlib.h>
#include <string.h>

#include "evaluate/class_scores.h"
#include "evaluate/histogram.h"
#include "evaluate/pooling.h"
#include "train/loss.h"

/* The AUC takes a second pass over the logits. More than these are computed again for it. */
enum { MAX_KEPT_LOGITS = 1 << 24 };

struct scorer {
    struct engine *engine;
    const struct images *images;
    const volatile sig_atomic_t *stop;
    struct class_scores scores;
    float *logits; /* [image][class], or NULL. */
    float *slopes;
    double *probabilities; /* One image's. */
    double *positives;     /* What each image's own class was given, class after class. */
    size_t *starts;        /* Of each class among those. */
    int32_t *bins; /* For histograms: [class][image], with the class's own images first. Or NULL. */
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

/* Before the image is counted. */
static void note_bins(struct scorer *self, size_t image)
{
    const size_t images = self->images->count;
    for (size_t label = 0; label < self->scores.classes; label++) {
        const size_t own = self->scores.counts[label].present,
                     place =
                         label == self->images->labels[image] ? own : images - 1 - (image - own);
        self->bins[label * images + place] = histogram_bin(self->probabilities[label]);
    }
}

static bool count(void *context, size_t image, const float *logits, struct error *err)
{
    (void)err;
    struct scorer *self = context;
    struct class_scores *scores = &self->scores;
    const size_t classes = scores->classes, label = self->images->labels[image],
                 guess = loss_choice(&self->engine->criterion, logits, 0);
    loss_train(&self->engine->criterion, NULL, logits, &(float){(float)label}, 1, self->slopes,
               &scores->metrics);
    loss_predictions(TASK_MULTICLASS, logits, classes, self->probabilities);
    if (self->bins)
        note_bins(self, image);
    self->positives[self->starts[label] + scores->counts[label].present++] =
        self->probabilities[label];
    scores->counts[guess].predicted++;
    scores->counts[label].right += guess == label;
    if (scores->confusion)
        scores->confusion[label * classes + guess]++;
    if (self->logits)
        memcpy(self->logits + image * classes, logits, classes * sizeof *logits);
    return true;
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
    loss_predictions(TASK_MULTICLASS, logits, self->scores.classes, self->probabilities);
    for (size_t label = 0; label < self->scores.classes; label++) {
        struct class_counts *counts = &self->scores.counts[label];
        const double *positives = self->positives + self->starts[label],
                     value = self->probabilities[label];
        if (label != self->images->labels[image])
            counts->auc += (double)(count_above(positives, counts->present, value) +
                                    count_above(positives, counts->present, nextafter(value, -1))) /
                           2;
    }
    return true;
}

static bool measure_auc(struct scorer *self, struct error *err)
{
    const size_t classes = self->scores.classes, images = self->images->count;
    const bool ranks = isfinite(self->scores.metrics.loss);
    struct class_counts *counts = self->scores.counts;
    for (size_t label = 0; ranks && label < classes; label++)
        qsort(self->positives + self->starts[label], counts[label].present, sizeof(double),
              descending);
    for (size_t image = 0; ranks && self->logits && image < images; image++)
        rank(self, image, self->logits + image * classes, err);
    if (ranks && !self->logits &&
        !predict_each(self->engine, self->images, rank, self, self->stop, err))
        return false;
    for (size_t label = 0; label < classes; label++) {
        const double pairs =
            (double)counts[label].present * (double)(images - counts[label].present);
        counts[label].auc = ranks && pairs > 0 ? counts[label].auc / pairs : NAN;
    }
    return true;
}

static bool prepare(struct scorer *self, struct error *err)
{
    const size_t classes = self->engine->classes, images = self->images->count;
    if (!class_scores_create(&self->scores, classes, classes <= MAX_CONFUSED_CLASSES, err) ||
        !(self->probabilities = allocate(classes, sizeof(double), err)) ||
        !(self->slopes = allocate(classes, sizeof(float), err)) ||
        !(self->positives = allocate(images, sizeof(double), err)) ||
        !(self->starts = allocate(classes + 1, sizeof(size_t), err)))
        return false;
    for (size_t image = 0; image < images; image++)
        self->starts[self->images->labels[image] + 1]++;
    for (size_t label = 0; label < classes; label++)
        self->starts[label + 1] += self->starts[label];
    return images * classes > MAX_KEPT_LOGITS ||
           (self->logits = allocate(images * classes, sizeof(float), err));
}

static bool add_histograms(const struct scorer *self, json_t *scores, struct error *err)
{
    const size_t images = self->images->count;
    json_t *list = json_array();
    for (size_t label = 0; label < self->scores.classes; label++) {
        int32_t *bins = self->bins + label * images;
        const size_t own = self->scores.counts[label].present;
        list = json_appended(list, json_pack("[oo]", histogram_of(bins, own),
                                             histogram_of(bins + own, images - own)));
    }
    return json_object_set_new(scores, HISTOGRAMS_KEY, list) == 0 || fail_memory(err);
}

static json_t *score(struct scorer *self, const json_t *class_names, struct error *err)
{
    const bool scored = self->images->count == 0 ||
                        (prepare(self, err) &&
                         predict_each(self->engine, self->images, count, self, self->stop, err) &&
                         measure_auc(self, err));
    json_t *result = scored ? class_scores_describe(&self->scores, class_names, err) : NULL;
    if (result && self->bins && isfinite(self->scores.metrics.loss) &&
        !add_histograms(self, result, err)) {
        json_decref(result);
        result = NULL;
    }
    class_scores_release(&self->scores);
    free(self->logits);
    free(self->slopes);
    free(self->probabilities);
    free(self->positives);
    free(self->starts);
    free(self->bins);
    return result;
}

json_t *score_images(struct engine *engine, const struct images *images, const json_t *class_names,
                     const volatile sig_atomic_t *stop, struct error *err)
{
    return score(&(struct scorer){engine, images, stop}, class_names, err);
}

json_t *score_site_images(struct engine *engine, const struct images *images,
                          const json_t *class_names, const volatile sig_atomic_t *stop,
                          struct error *err)
{
    struct scorer self = {engine, images, stop};
    if (engine->classes <= MAX_SENT_CLASSES &&
        !(self.bins = allocate(images->count * engine->classes, sizeof *self.bins, err)))
        return NULL;
    return score(&self, class_names, err);
}
