/* From a set's own numbering of its classes to a model's. */
#include <stdlib.h>
#include <string.h>

#include "data/class_names.h"
#include "data/dataset_index.h"

struct relabelling {
    struct dataset_index *dataset;
    const json_t *classes;
    json_t *labels;      /* From each of their names to its place. */
    uint32_t *new_label; /* For each of the set's own. The count of `classes` stands for none. */
};

static size_t count_numbers(const json_t *names)
{
    size_t count = 0;
    int64_t number;
    for (size_t i = 0; i < json_array_size(names); i++)
        count += match_numbers(json_string_value(json_array_get(names, i)), "#", &number);
    return count;
}

static bool fail_foreign_class(const struct dataset_index *dataset, const char *name,
                               const json_t *classes, struct error *err)
{
    error_set(err, ERROR_USAGE, 0, "%s has the class '%s', which is not among the model's (%s)",
              dataset->path, name, sample_classes(classes).text);
    size_t label;
    const json_t *other;
    json_array_foreach (classes, label, other)
        if (spelt_alike(name, json_string_value(other)))
            error_append(err, "; if it is '%s', spell it so", json_string_value(other));
    if (dataset->is_numbered && !dataset->options.names_numbers && count_numbers(classes) == 0)
        error_append(err, "; if its numbers are their places from 0, list them in the key classes");
    return false;
}

static bool check_known(const struct relabelling *self, size_t label, struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    return self->new_label[label] < json_array_size(self->classes) ||
           fail_foreign_class(dataset, json_string_value(json_array_get(dataset->classes, label)),
                              self->classes, err);
}

static bool relabel_labels(const struct relabelling *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        for (size_t i = 0; i < dataset->counts[split]; i++)
            if (!check_known(self, dataset->labels[split][i], err))
                return false;
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        for (size_t i = 0; i < dataset->counts[split]; i++)
            dataset->labels[split][i] = self->new_label[dataset->labels[split][i]];
    return true;
}

static bool relabel_targets(const struct relabelling *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const size_t width = json_array_size(dataset->classes);
    if (width != json_array_size(self->classes))
        return fail_usage(err, "%s has %zu targets for each example (%s), but the model %zu (%s)",
                          dataset->path, width, sample_classes(dataset->classes).text,
                          json_array_size(self->classes), sample_classes(self->classes).text);
    for (size_t label = 0; label < width; label++)
        if (!check_known(self, label, err))
            return false;
    float *old = allocate(width, sizeof *old, err);
    for (size_t split = 0; old && split < SPLIT_COUNT; split++) {
        for (size_t i = 0; i < dataset->counts[split] + dataset->copies[split]; i++) {
            float *row = dataset->targets[split] + i * width;
            memcpy(old, row, width * sizeof *old);
            for (size_t label = 0; label < width; label++)
                row[self->new_label[label]] = old[label];
        }
    }
    const bool moved = old != NULL;
    free(old);
    return moved;
}

static bool relabel_masks(const struct relabelling *self, struct error *err)
{
    struct masks masks = self->dataset->masks;
    const size_t count = json_array_size(self->classes);
    const json_t *white = masks.are_raw ? json_object_get(self->labels, "255") : NULL;
    if (count > IGNORED_PIXEL)
        return fail_usage(err, "masks can have %d classes at most", IGNORED_PIXEL);
    if (!white && masks.classes[255] != IGNORED_PIXEL && count > 2)
        return fail_usage(
            err,
            "the masks of %s are 0 and 255, and 255 may be any of the %zu classes, or "
            "none; save each class's number in them",
            self->dataset->path, count);
    for (size_t value = 0; value < COUNT_OF(masks.classes); value++) {
        uint8_t *class = &masks.classes[value];
        if (value == 255 && white)
            *class = (uint8_t)json_integer_value(white);
        else if (!masks.occurs[value] || *class == IGNORED_PIXEL)
            continue;
        else if (check_known(self, *class, err))
            *class = (uint8_t)self->new_label[*class];
        else
            return false;
    }
    self->dataset->masks = masks;
    return true;
}

static bool relabel(const struct relabelling *self, struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    const enum task task = dataset->options.task;
    const size_t own = json_array_size(dataset->classes), known = json_array_size(self->classes);
    const bool by_place =
        count_numbers(self->classes) == 0 &&
        (task == TASK_MULTICLASS ? dataset->is_numbered && dataset->options.names_numbers
                                 : count_numbers(dataset->classes) == own);
    for (size_t old = 0; old < own; old++) {
        const json_t *found =
            json_object_get(self->labels, json_string_value(json_array_get(dataset->classes, old)));
        self->new_label[old] = (uint32_t)(by_place ? old
                                          : found  ? (size_t)json_integer_value(found)
                                                   : known);
    }
    self->dataset->is_named_by_place = by_place;
    return (has_targets(task)           ? relabel_targets
            : task == TASK_SEGMENTATION ? relabel_masks
                                        : relabel_labels)(self, err);
}

bool dataset_relabel(struct dataset_index *dataset, json_t *classes, struct error *err)
{
    const struct relabelling self = {
        dataset, classes, number_classes(classes, err),
        allocate(json_array_size(dataset->classes), sizeof(uint32_t), err)};
    const bool fits =
        self.labels && self.new_label && (dataset->options.is_unlabelled || relabel(&self, err));
    free(self.new_label);
    json_decref(self.labels);
    if (fits) {
        json_incref(classes);
        json_decref(dataset->classes);
        dataset->classes = classes;
    }
    return fits;
}
