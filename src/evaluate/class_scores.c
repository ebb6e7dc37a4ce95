#include "evaluate/class_scores.h"

#include <stdlib.h>

#include "base/memory.h"
#include "evaluate/histogram.h"

bool class_scores_create(struct class_scores *self, size_t classes, bool with_confusion,
                         struct error *err)
{
    *self = (struct class_scores){.classes = classes,
                                  .counts = allocate(classes, sizeof *self->counts, err)};
    return self->counts && (!with_confusion ||
                            (self->confusion = allocate(classes * classes, sizeof(size_t), err)));
}

void class_scores_release(struct class_scores *self)
{
    free(self->counts);
    free(self->confusion);
}

static double ratio(size_t part, size_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

static json_t *list_classes(const struct class_scores *self, const json_t *names)
{
    json_t *list = json_array();
    for (size_t label = 0; label < self->classes; label++) {
        const struct class_counts counts = self->counts[label];
        list = json_appended(
            list, json_pack("{sO? sI sI sf sf sf so so}", "name", json_array_get(names, label),
                            "pictures", (json_int_t)counts.present, "predicted",
                            (json_int_t)counts.predicted, "precision",
                            ratio(counts.right, counts.predicted), "recall",
                            ratio(counts.right, counts.present), "f1",
                            ratio(2 * counts.right, counts.present + counts.predicted), "auc",
                            json_real_or_null(counts.areas.auc), "average_precision",
                            json_real_or_null(counts.areas.average_precision)));
    }
    return list;
}

struct share rate_of(enum rate rate, struct two_by_two counts)
{
    const double neither = counts.all - counts.present - counts.predicted + counts.right;
    return (const struct share[RATES]){{counts.right, counts.present},
                                       {neither, counts.all - counts.present},
                                       {counts.right, counts.predicted},
                                       {neither, counts.all - counts.predicted}}[rate];
}

json_t *rates_describe(struct two_by_two counts)
{
    static const char *const keys[RATES] = {"sensitivity", "specificity", "ppv", "npv"};
    json_t *rates = json_object();
    for (enum rate rate = 0; rate < RATES; rate++) {
        const struct share share = rate_of(rate, counts);
        rates = json_with(rates, keys[rate], json_real_or_null(share.part / share.whole));
    }
    return rates;
}

static json_t *list_per_class(const struct class_scores *self, const json_t *names)
{
    json_t *list = json_array();
    for (size_t label = 0; label < self->classes; label++) {
        const struct class_counts counts = self->counts[label];
        json_t *entry = json_pack("{sO?}", "name", json_array_get(names, label)),
               *rates = rates_describe(
                   (struct two_by_two){(double)self->metrics.samples, (double)counts.present,
                                       (double)counts.predicted, (double)counts.right});
        entry = json_keep_if(entry, entry && rates && json_merge(entry, rates, KEEP_EXISTING));
        json_decref(rates);
        entry = json_with(entry, "auc", json_real_or_null(counts.areas.auc));
        list = json_appended(list, json_with(entry, "average_precision",
                                             json_real_or_null(counts.areas.average_precision)));
    }
    return list;
}

static json_t *list_confusion(const struct class_scores *self)
{
    json_t *matrix = json_array();
    for (size_t label = 0; self->confusion && label < self->classes; label++) {
        json_t *row = json_array();
        for (size_t guess = 0; guess < self->classes; guess++)
            row = json_appended(
                row, json_integer((json_int_t)self->confusion[label * self->classes + guess]));
        matrix = json_appended(matrix, row);
    }
    return matrix;
}

enum among { SEEN, PRESENT };

/* Over the classes that have the figure, and that occur or, if SEEN, are predicted. */
static json_t *mean_over(const json_t *classes, const char *figure, enum among among)
{
    double sum = 0, count = 0;
    size_t label;
    const json_t *entry;
    json_array_foreach (classes, label, entry) {
        if (json_is_number(json_object_get(entry, figure)) &&
            (json_integer_at(entry, "pictures") > 0 ||
             (among == SEEN && json_integer_at(entry, "predicted") > 0))) {
            sum += json_number_at(entry, figure);
            count++;
        }
    }
    return json_real_or_null(sum / count);
}

json_t *class_scores_describe(const struct class_scores *self, const json_t *names,
                              struct error *err)
{
    const double pictures = (double)self->metrics.samples;
    json_t *classes = list_classes(self, names);
    json_t *scores = json_build(
        err, "{sI so so so so so so so so so so}", "pictures", (json_int_t)self->metrics.samples,
        "loss", json_real_or_null(self->metrics.loss / pictures), "accuracy",
        json_real_or_null((double)self->metrics.correct / pictures), "precision",
        mean_over(classes, "precision", SEEN), "recall", mean_over(classes, "recall", SEEN), "f1",
        mean_over(classes, "f1", SEEN), "balanced_accuracy", mean_over(classes, "recall", PRESENT),
        "auc", mean_over(classes, "auc", PRESENT), "classes", classes, "confusion_matrix",
        list_confusion(self), PER_CLASS_KEY, list_per_class(self, names));
    static const char *const of_one_class[] = {"accuracy", "balanced_accuracy", "confusion_matrix"};
    for (size_t i = 0; self->is_multilabel && i < COUNT_OF(of_one_class); i++)
        json_object_del(scores, of_one_class[i]);
    return scores;
}

static size_t count_at(const json_t *object, const char *key)
{
    return (size_t)json_integer_at(object, key);
}

static void add_counts(struct class_scores *self, const json_t *description)
{
    const json_t *classes = json_object_get(description, "classes"),
                 *matrix = json_object_get(description, "confusion_matrix");
    const size_t pictures = count_at(description, "pictures");
    self->metrics.samples += pictures;
    self->metrics.loss += json_number_or_nan(description, "loss") * (double)pictures;
    for (size_t label = 0; label < self->classes; label++) {
        const json_t *entry = json_array_get(classes, label), *row = json_array_get(matrix, label);
        const size_t present = count_at(entry, "pictures"),
                     right = (size_t)llround(json_number_at(entry, "recall") * (double)present);
        self->counts[label].present += present;
        self->counts[label].predicted += count_at(entry, "predicted");
        self->counts[label].right += right;
        self->metrics.correct += right;
        for (size_t guess = 0; self->confusion && guess < self->classes; guess++)
            self->confusion[label * self->classes + guess] +=
                (size_t)json_integer_value(json_array_get(row, guess));
    }
}

bool class_scores_read(struct class_scores *self, const json_t *descriptions, struct error *err)
{
    const json_t *first = json_array_get(descriptions, 0);
    const size_t count = json_array_size(json_object_get(first, "classes"));
    if (!class_scores_create(
            self, count, json_array_size(json_object_get(first, "confusion_matrix")) == count, err))
        return false;
    self->is_multilabel = !json_object_get(first, "accuracy");
    for (size_t i = 0; i < json_array_size(descriptions); i++)
        add_counts(self, json_array_get(descriptions, i));
    return true;
}

/* They are NaN unless the histograms hold just the examples that were counted. */
static bool find_areas(struct class_scores *self, const json_t *descriptions, bool has_wide_bins,
                       struct error *err)
{
    bool read = true;
    for (size_t label = 0; read && label < self->classes; label++) {
        struct class_counts *counts = &self->counts[label];
        struct ranking ranking;
        read = ranking_read(&ranking, descriptions, label, err);
        counts->areas =
            ranking.all[OWN] == (double)counts->present &&
                    ranking.all[OTHERS] == (double)(self->metrics.samples - counts->present)
                ? ranking_areas(&ranking, has_wide_bins)
                : (struct areas){NAN, NAN};
        free(ranking.ranks);
    }
    return read;
}

json_t *class_scores_with_histograms(struct class_scores *self, const json_t *names,
                                     json_t *histograms, bool has_wide_bins, struct error *err)
{
    json_t *list = json_build(err, "[{sO}]", HISTOGRAMS_KEY, histograms),
           *scores = list && find_areas(self, list, has_wide_bins, err)
                         ? class_scores_describe(self, names, err)
                         : NULL;
    json_decref(list);
    return scores ? json_or_fail(json_with(scores, HISTOGRAMS_KEY, json_incref(histograms)), err)
                  : NULL;
}

json_t *class_names_of(const json_t *description, struct error *err)
{
    json_t *names = json_array(), *entry;
    size_t label;
    json_array_foreach (json_object_get(description, "classes"), label, entry)
        names = json_appended(names, json_string(json_text_at(entry, "name")));
    return json_or_fail(names, err);
}

json_t *class_scores_merge(const json_t *descriptions, struct error *err)
{
    const json_t *first = json_array_get(descriptions, 0);
    struct class_scores sum;
    json_t *names =
        class_scores_read(&sum, descriptions, err) && find_areas(&sum, descriptions, false, err)
            ? class_names_of(first, err)
            : NULL;
    for (size_t label = 0; names && json_array_size(descriptions) == 1 && label < sum.classes;
         label++) {
        const json_t *entry = json_array_get(json_object_get(first, "classes"), label);
        sum.counts[label].areas = (struct areas){json_number_or_nan(entry, "auc"),
                                                 json_number_or_nan(entry, "average_precision")};
    }
    json_t *merged = names ? class_scores_describe(&sum, names, err) : NULL;
    json_decref(names);
    class_scores_release(&sum);
    return merged;
}

bool class_scores_find_warning(const json_t *description, char *text, size_t size)
{
    enum { MAX_NAMED = 5 };
    if (json_number_at(description, "r2") < 0) {
        snprintf(text, size,
                 "R2 is below 0, so the targets' own mean predicts them better than the model; see "
                 "that inputs and targets are near unit scale, or train longer");
        return true;
    }
    char names[512] = "";
    size_t label, count = 0;
    const json_t *entry;
    json_array_foreach (json_object_get(description, "classes"), label, entry)
        if (count_at(entry, "pictures") > 0 && json_number_or_nan(entry, "predicted") == 0 &&
            count++ < MAX_NAMED)
            append_text(names, sizeof names, "%s'%.80s'", *names ? ", " : "",
                        json_text_at(entry, "name"));
    if (count > MAX_NAMED)
        append_text(names, sizeof names, " and %zu more", count - MAX_NAMED);
    snprintf(text, size, "the model never predicts the class%s %s, which the scored examples have",
             count == 1 ? "" : "es", make_printable(names));
    return count > 0;
}
