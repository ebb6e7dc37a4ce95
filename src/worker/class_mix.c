#include "worker/class_mix.h"

#include <stdlib.h>
#include <string.h>

#include "data/class_names.h"

bool check_class_weights(const struct local_data *data, struct error *err)
{
    const size_t listed = data->config->class_weights.listed.count,
                 classes = json_array_size(data->dataset->classes);
    return listed == 0 || listed == classes ||
           fail_usage(err, "class_weights has %zu numbers, but there are %zu classes: %s", listed,
                      classes, sample_classes(data->dataset->classes).text);
}

/* Every class that occurs weighs the same in all, and the mean weight is 1. */
static void balance(double *weights, size_t classes, const struct images *images)
{
    double present = 0;
    for (size_t i = 0; i < images->count; i++)
        present += weights[images->labels[i]]++ == 0;
    for (size_t label = 0; label < classes; label++)
        if (weights[label] > 0)
            weights[label] = (double)images->count / (present * weights[label]);
}

/* A label's positives weigh as much in all as its negatives, if it has both. */
static void balance_labels(double *weights, size_t labels, const struct images *images)
{
    const double count = (double)images->count;
    for (size_t i = 0; i < images->count * labels; i++)
        weights[i % labels] += images->targets[i];
    for (size_t label = 0; label < labels; label++) {
        const double positives = weights[label];
        weights[label] = positives > 0 && positives < count ? (count - positives) / positives : 1;
    }
}

bool class_weights_for(const struct local_data *data, const struct images *images, double **weights,
                       struct error *err)
{
    const struct class_weights *wanted = &data->config->class_weights;
    const size_t classes = json_array_size(data->dataset->classes);
    *weights = NULL;
    if (!wanted->balanced && wanted->listed.count == 0)
        return true;
    if (!(*weights = allocate(classes, sizeof **weights, err)))
        return false;
    if (wanted->balanced)
        (images->form.task == TASK_MULTILABEL ? balance_labels : balance)(*weights, classes,
                                                                          images);
    else
        memcpy(*weights, wanted->listed.values, classes * sizeof **weights);
    return true;
}

struct scored_class {
    double images, recall;
    int64_t counted_for; /* The last id that had it, plus 1. */
};

/* A class that the scored images lack is left out of the mix. */
static json_t *score_client(const struct local_data *data, struct scored_class *classes, int64_t id)
{
    const struct partitions *partitions = &data->partitions;
    double recalls = 0, count = 0, samples = 0;
    for (size_t at = partitions->starts[id]; at < partitions->starts[id + 1]; at++) {
        struct scored_class *class =
            &classes[data->dataset->labels[SPLIT_TRAIN][partitions->indices[at]]];
        recalls += class->recall;
        count += class->images > 0;
        samples += class->counted_for == id + 1 ? 0 : class->images;
        class->counted_for = id + 1;
    }
    return json_pack("{sI sI so}", "worker", (json_int_t)id, "samples", (json_int_t)samples,
                     "accuracy", json_real_or_null(recalls / count));
}

bool add_own_mix(const struct local_data *data, json_t *scores, struct id_range ids, bool listed,
                 struct error *err)
{
    if (data->config->task != TASK_MULTICLASS)
        return true;
    const json_t *entries = json_object_get(scores, "classes"), *entry;
    struct scored_class *classes = allocate(json_array_size(entries), sizeof *classes, err);
    if (!classes)
        return false;
    size_t index;
    json_array_foreach (entries, index, entry)
        classes[index] = (struct scored_class){json_number_at(entry, "pictures"),
                                               json_number_at(entry, "recall")};
    json_t *sites = json_array();
    for (int64_t id = ids.first; id <= ids.last; id++)
        sites = json_appended(sites, score_client(data, classes, id));
    double sum = 0, count = 0;
    json_array_foreach (sites, index, entry) {
        sum += json_number_at(entry, "accuracy");
        count += json_integer_at(entry, "samples") > 0;
    }
    const bool added =
        sites &&
        json_object_set_new(scores, "own_mix_accuracy", json_real_or_null(sum / count)) == 0 &&
        (!listed || json_object_set(scores, "sites", sites) == 0);
    json_decref(sites);
    free(classes);
    return added || fail_memory(err);
}
