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
            list,
            json_pack("{sO? sI sI sf sf sf so}", "name", json_array_get(names, label), "pictures",
                      (json_int_t)counts.present, "predicted", (json_int_t)counts.predicted,
                      "precision", ratio(counts.right, counts.predicted), "recall",
                      ratio(counts.right, counts.present), "f1",
                      ratio(2 * counts.right, counts.present + counts.predicted), "auc",
                      json_real_or_null(counts.auc)));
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
        err, "{sI so so so so so so so so so}", "pictures", (json_int_t)self->metrics.samples,
        "loss", json_real_or_null(self->metrics.loss / pictures), "accuracy",
        json_real_or_null((double)self->metrics.correct / pictures), "precision",
        mean_over(classes, "precision", SEEN), "recall", mean_over(classes, "recall", SEEN), "f1",
        mean_over(classes, "f1", SEEN), "balanced_accuracy", mean_over(classes, "recall", PRESENT),
        "auc", mean_over(classes, "auc", PRESENT), "classes", classes, "confusion_matrix",
        list_confusion(self));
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

json_t *class_scores_merge(const json_t *descriptions, struct error *err)
{
    const json_t *classes = json_object_get(json_array_get(descriptions, 0), "classes");
    const size_t count = json_array_size(classes);
    struct class_scores sum;
    json_t *names = json_array(), *merged = NULL;
    if (class_scores_read(&sum, descriptions, err)) {
        bool ranked = true;
        for (size_t label = 0; ranked && label < count; label++) {
            struct class_counts *counts = &sum.counts[label];
            ranked = histograms_auc(descriptions, label, counts->present,
                                    sum.metrics.samples - counts->present, &counts->auc, err);
            if (json_array_size(descriptions) == 1)
                counts->auc = json_number_or_nan(json_array_get(classes, label), "auc");
            names = json_appended(
                names, json_string(json_text_at(json_array_get(classes, label), "name")));
        }
        merged =
            ranked && json_or_fail(names, err) ? class_scores_describe(&sum, names, err) : NULL;
    }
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
