#include "data/labels/released.h"

#include <stdio.h>
#include <string.h>

#include "data/class_names.h"
#include "data/format.h"
#include "data/labels/layout.h"

#define UNSEEN "the older fedavg that began this run did not use such files"

/* Finds the first folder that is called train, test, training or testing. */
static bool find_part(struct data_file *file)
{
    for (const char *part = file->name, *end; (end = strchr(part, '/')); part = end + 1) {
        const struct span name = {part, (size_t)(end - part)};
        if (span_is_among(name, "train training test testing")) {
            file->split = span_is_among(name, "test testing") ? SPLIT_TEST : SPLIT_TRAIN;
            file->root_length = (size_t)(part - file->name);
            file->inner = (size_t)(end + 1 - file->name);
            return true;
        }
    }
    return false;
}

static bool was_seen(const struct data_file *file)
{
    if (is_picture_file(file))
        return has_extension(file->name, "jpg jpeg png") && !starts_with(file->name, "output/");
    return file->format != &npy_format && file->split != SPLIT_VALIDATION;
}

void released_select(struct dataset_index *dataset)
{
    bool any_placed = false;
    FOR_EACH_FILE (file, &dataset->files)
        any_placed |= was_seen(file) && (!is_picture_file(file) || find_part(file));
    FOR_EACH_FILE (file, &dataset->files)
        if (!was_seen(file) || (any_placed && is_picture_file(file) && !find_part(file)))
            dataset_leave_out(dataset, file, UNSEEN);
    dataset_drop_left_out(dataset);
}

/* Pictures outside train/ and test/ are rooted at the deepest folder that holds them all. */
static void root_loose_pictures(const struct file_list *files)
{
    const char *first = files->items[0].name, *last = files->items[files->count - 1].name;
    size_t root = 0;
    for (size_t at = 0; first[at] && first[at] == last[at]; at++)
        root = first[at] == '/' ? at + 1 : root;
    FOR_EACH_FILE (file, files)
        file->root_length = file->inner = root;
}

/* Each of its readings of a name gave the longest of the classes that begins it. */
static struct span class_of(const struct data_file *file, const json_t *classes)
{
    struct span class = class_folder_of(file->name, file->inner);
    if (class.length > 0)
        return class;
    const char *ends = strchr(class.text, '_') ? "_" : ".";
    for (class.length = strlen(class.text); class.length > 0; class.length--)
        if (class.text[class.length] == *ends && is_tallied(classes, class))
            break;
    return class;
}

bool released_label(struct dataset_index *dataset, struct error *err)
{
    json_t *classes = json_object(), *name;
    size_t label;
    json_array_foreach (dataset->options.released_classes, label, name)
        tally_name(classes, span_of(json_string_value(name)));
    if (dataset->files.items->inner == 0)
        root_loose_pictures(&dataset->files);
    bool labelled = true;
    FOR_EACH_FILE (file, &dataset->files) {
        const struct span class = class_of(file, classes);
        labelled =
            labelled &&
            (is_tallied(classes, class) ||
             fail_usage(err, "%s is of none of the run's classes", file->name)) &&
            (!file->is_turned_png ||
             fail_usage(err, "%s is turned now, as its EXIF says, and was not then", file->name)) &&
            (file->class =
                 format_text(err, "%.*s", (int)min_size(class.length, 255), class.text)) &&
            make_printable(file->class);
    }
    json_decref(classes);
    snprintf(dataset->labelled_by, sizeof dataset->labelled_by, "the paths, as when the run began");
    return labelled;
}
