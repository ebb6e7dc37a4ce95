#include "data/run_classes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "config/types.h"
#include "data/class_names.h"
#include "data/mask_values.h"

/* So many whole numbers may be classes, however few their images. */
enum { FEW_NUMBERS = 10 };

json_t *classes_if_sound(json_t *list)
{
    const size_t count = json_array_size(list);
    for (size_t i = 0; i < count; i++)
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    return count > 0 && count <= MAX_CLASSES ? json_incref(list) : NULL;
}

json_t *classes_of_model(const struct checkpoint *model)
{
    struct error ignored;
    json_t *list = NULL, *classes = model && checkpoint_get_json(model, "classes", &list, &ignored)
                                        ? classes_if_sound(list)
                                        : NULL;
    json_decref(list);
    return classes;
}

/* JSON is YAML, and its quotes keep a name such as no, 007 or "a, b" as it is. */
void append_classes_line(struct error *err, const json_t *classes)
{
    struct error ignored;
    char *list = json_format(classes, 0, &ignored);
    enum { ROOM_FOR_CONTEXT = 400 };
    if (list && strlen(err->message) + strlen(list) + ROOM_FOR_CONTEXT < sizeof err->message)
        error_append(err, "classes: %s", list);
    else
        error_append(err,
                     "the line is too long to show here, and fedavg_data describe ends with it");
    free(list);
}

static bool check_key(const json_t *classes, enum task task, struct error *err)
{
    const char *pair[2];
    if ((json_array_size(classes) < 2 && !has_targets(task)) ||
        json_array_size(classes) > MAX_CLASSES)
        return fail_usage(err, "classes must list from 2 to %d names, such as [cat, dog]",
                          MAX_CLASSES);
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const struct span name = span_of(json_string_value(json_array_get(classes, i)));
        if (name.length == 0 || !is_printable(name))
            return fail_usage(
                err, "classes: name %zu is empty, or has a control character or over 255 bytes",
                i + 1);
    }
    return !find_alike_classes(classes, pair) ||
           fail_usage(err, "classes lists both '%s' and '%s', which are one class; keep one",
                      pair[0], pair[1]);
}

/* Measurements, ages and record numbers are no classes. */
static bool check_numbers(const struct dataset_index *dataset, struct error *err)
{
    const size_t images = dataset->counts[SPLIT_TRAIN];
    json_t *counts = count_labels(dataset->labels[SPLIT_TRAIN], NULL, images,
                                  json_array_size(dataset->classes)),
           *name;
    size_t label, numbers = 0, fractions = 0;
    json_array_foreach (dataset->classes, label, name) {
        char text[64] = "";
        append_text(text, sizeof text, "%s", json_string_value(name));
        if (strchr(text, ','))
            *strchr(text, ',') = '.';
        double value;
        if (json_integer_value(json_array_get(counts, label)) > 0 && parse_number(text, &value)) {
            numbers++;
            fractions += value != floor(value);
        }
    }
    json_decref(counts);
    return 2 * numbers <= images || numbers <= (fractions > 0 ? 2 : FEW_NUMBERS) ||
           fail_usage(err,
                      "%s: the labels, from %s, are %zu different numbers for %zu examples (%s), "
                      "which is nearly a class each. Measurements and ids cannot be learnt as "
                      "classes: set task: regression, label_column or class_from, or list them in "
                      "the key classes if "
                      "they are meant",
                      dataset->path, dataset->labelled_by, numbers, images,
                      sample_classes(dataset->classes).text);
}

static const char *class_containing(const struct dataset_index *dataset, const char *word)
{
    size_t label;
    const json_t *name;
    json_array_foreach (dataset->classes, label, name)
        if (strcasestr(json_string_value(name), word))
            return json_string_value(name);
    return NULL;
}

/* As seg_train and seg_test do anywhere, or any such two where there are no other classes. */
static bool look_like_parts(const struct dataset_index *dataset, const char *train,
                            const char *test)
{
    const size_t lead = (size_t)(strcasestr(train, "train") - train);
    return json_array_size(dataset->classes) ==
               2 + (size_t)(class_containing(dataset, "val") != NULL) ||
           (lead > 0 && strncmp(train, test, lead) == 0 && strcasestr(test, "test") == test + lead);
}

static bool check_own_classes(const struct dataset_index *dataset, struct error *err)
{
    const char *pair[2], *train = class_containing(dataset, "train"),
                         *test = class_containing(dataset, "test");
    if (find_alike_classes(dataset->classes, pair))
        return fail_usage(
            err,
            "%s: '%s' and '%s' would be two classes, though they differ only in case, "
            "spacing or the like; spell them alike, or further apart",
            dataset->path, pair[0], pair[1]);
    if (dataset->options.task != TASK_MULTICLASS)
        return masks_check_numbering(dataset, err);
    if (train && test && train != test && look_like_parts(dataset, train, test) &&
        dataset->counts[SPLIT_TEST] == 0 && dataset->options.class_from == FROM_AUTO)
        return fail_usage(
            err,
            "%s: '%s' and '%s' may be classes (then list them in the key classes), or "
            "parts of the set (then rename them train and test)",
            dataset->path, train, test);
    return check_numbers(dataset, err);
}

bool dataset_settle_classes(struct dataset_index *dataset, const struct config *config,
                            json_t *recorded, const char *source, struct error *err)
{
    json_t *given = json_array_size(config->classes) > 0 ? config->classes : NULL;
    if (recorded && given && !json_equal(given, recorded)) {
        error_set(
            err, ERROR_USAGE, 0,
            "classes differs from those of %s, which cannot change; for others, use init_from "
            "in another shared_dir. To keep them: ",
            source);
        append_classes_line(err, recorded);
        return false;
    }
    if (!recorded && !given)
        return check_own_classes(dataset, err);
    if (!recorded && !check_key(given, dataset->options.task, err))
        return false;
    dataset->has_run_classes = true;
    if (dataset_relabel(dataset, recorded ? recorded : given, err))
        return true;
    if (recorded)
        error_append(err,
                     ". They are those of %s; to add a class, list all in the key classes and use "
                     "init_from, in another shared_dir",
                     source);
    else
        error_append(err, ". The key classes lists them, and all sites must have the same list");
    return false;
}
