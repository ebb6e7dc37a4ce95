#include "data/dataset_index.h"

#include <stdlib.h>

#include "base/json.h"

void data_file_release(struct data_file *file)
{
    free(file->name);
    free(file->labels);
    free(file->fault);
    json_decref(file->class_names);
}

void dataset_destroy(struct dataset_index *dataset)
{
    if (!dataset)
        return;
    for (size_t i = 0; i < dataset->file_count; i++)
        data_file_release(&dataset->files[i]);
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        free(dataset->labels[split]);
    json_decref(dataset->classes);
    free(dataset->files);
    free(dataset->path);
    free(dataset);
}

bool dataset_relabel(struct dataset_index *dataset, json_t *classes, struct error *err)
{
    uint32_t *new_label = allocate(json_array_size(dataset->classes), sizeof *new_label, err);
    if (!new_label)
        return false;
    size_t old;
    const json_t *name;
    json_array_foreach (dataset->classes, old, name) {
        while (new_label[old] < json_array_size(classes) &&
               !json_equal(name, json_array_get(classes, new_label[old])))
            new_label[old]++;
        if (new_label[old] == json_array_size(classes)) {
            free(new_label);
            return fail_usage(err, "%s has the class '%s', which the model does not", dataset->path,
                              json_string_value(name));
        }
    }
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        for (size_t i = 0; i < dataset->counts[split]; i++)
            dataset->labels[split][i] = new_label[dataset->labels[split][i]];
    free(new_label);
    json_incref(classes);
    json_decref(dataset->classes);
    dataset->classes = classes;
    return true;
}

json_t *count_labels(const uint32_t *labels, const uint32_t *indices, size_t count, size_t classes)
{
    json_t *counts = json_array();
    for (size_t label = 0; label < classes; label++)
        counts = json_appended(counts, json_integer(0));
    for (size_t i = 0; i < count; i++) {
        json_t *entry = json_array_get(counts, labels[indices ? indices[i] : i]);
        json_integer_set(entry, json_integer_value(entry) + 1);
    }
    return counts;
}
