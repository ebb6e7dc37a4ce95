#include "engine/score.h"

#include <stdlib.h>

#include "base/json.h"
#include "train/loss.h"

struct class_counts {
    size_t present, predicted, right;
};

struct score {
    struct metrics metrics;
    size_t classes;
    struct class_counts *counts;
    size_t *confusion; /* [true class][predicted class], or NULL. */
};

static double ratio(size_t part, size_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

static bool add_classes(json_t *result, const struct score *score, const json_t *names)
{
    double precision = 0, recall = 0, f1 = 0, counted = 0;
    json_t *list = json_object_get(result, "classes");
    for (size_t label = 0; label < score->classes; label++) {
        const struct class_counts counts = score->counts[label];
        json_t *entry = json_pack("{sO? sI sf sf sf}", "name", json_array_get(names, label),
                                  "pictures", (json_int_t)counts.present, "precision",
                                  ratio(counts.right, counts.predicted), "recall",
                                  ratio(counts.right, counts.present), "f1",
                                  ratio(2 * counts.right, counts.present + counts.predicted));
        precision += json_number_at(entry, "precision");
        recall += json_number_at(entry, "recall");
        f1 += json_number_at(entry, "f1");
        counted += counts.present + counts.predicted > 0;
        if (json_array_append_new(list, entry) != 0)
            return false;
    }
    json_real_set(json_object_get(result, "precision"), precision / counted);
    json_real_set(json_object_get(result, "recall"), recall / counted);
    json_real_set(json_object_get(result, "f1"), f1 / counted);
    return true;
}

static bool add_confusion(json_t *result, const struct score *score)
{
    json_t *matrix = json_object_get(result, "confusion_matrix");
    for (size_t label = 0; score->confusion && label < score->classes; label++) {
        json_t *row = json_array();
        if (json_array_append_new(matrix, row) != 0)
            return false;
        for (size_t guess = 0; guess < score->classes; guess++)
            if (json_array_append_new(
                    row, json_integer(
                             (json_int_t)score->confusion[label * score->classes + guess])) != 0)
                return false;
    }
    return true;
}

static json_t *describe(const struct score *score, const json_t *names, struct error *err)
{
    const struct metrics *metrics = &score->metrics;
    json_t *result =
        json_pack("{sI so sf sf sf sf s[] s[]}", "pictures", (json_int_t)metrics->samples, "loss",
                  json_real_or_null(metrics->loss / (double)metrics->samples), "accuracy",
                  ratio(metrics->correct, metrics->samples), "precision", 0.0, "recall", 0.0, "f1",
                  0.0, "classes", "confusion_matrix");
    if (result && add_classes(result, score, names) && add_confusion(result, score))
        return result;
    json_decref(result);
    error_set_memory(err);
    return NULL;
}

static void count_batch(struct score *score, const float *logits, const struct images *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        size_t label = batch->labels[i], guess = loss_score(logits + i * score->classes,
                                                            score->classes, label, &score->metrics);
        score->counts[label].present++;
        score->counts[guess].predicted++;
        score->counts[label].right += guess == label;
        if (score->confusion)
            score->confusion[label * score->classes + guess]++;
    }
}

json_t *score_images(struct engine *engine, const struct images *images, const json_t *class_names,
                     const volatile sig_atomic_t *stop, struct error *err)
{
    const size_t classes = engine->classes;
    struct score score = {.classes = classes,
                          .counts = allocate(classes, sizeof *score.counts, err)};
    bool going =
        score.counts && (classes > MAX_CONFUSED_CLASSES ||
                         (score.confusion = allocate(classes * classes, sizeof(size_t), err)));
    for (size_t first = 0; going && first < images->count; first += engine->batch_size) {
        const size_t left = images->count - first;
        const struct images batch = images_slice(images, first, min_size(engine->batch_size, left));
        const struct images rest = images_slice(images, first, left);
        images_expect(&rest, NULL, min_size(2 * engine->batch_size, left));
        const float *logits = engine->type->predict(engine, &batch, err);
        if (logits)
            count_batch(&score, logits, &batch);
        going = logits && (!(stop && *stop) || fail_stopped(err));
    }
    json_t *result = going ? describe(&score, class_names, err) : NULL;
    free(score.counts);
    free(score.confusion);
    return result;
}
