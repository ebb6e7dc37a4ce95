#include "data/labels/label_conflicts.h"

#include <string.h>

#include "data/class_names.h"
#include "data/labels/from_paths.h"

json_t *tally_path_classes(struct folder main)
{
    json_t *classes = json_object();
    for (const struct data_file *file = main.first; file < main.end; file++)
        if (usual_class_of(file->name, file->inner).length > 0)
            tally_name(classes, usual_class_of(file->name, file->inner));
    return classes;
}

const char *path_key(struct folder main)
{
    return count_subfolders(main) > 0 ? "folder" : "name or first_word";
}

/* Folders that are named like the table's classes are classes, and must agree with it. */
static bool check_class_folders(const struct dataset_index *dataset, struct folder main,
                                const json_t *labels, struct error *err)
{
    bool are_classes = false;
    FOR_EACH_SUBFOLDER (folder, main)
        are_classes |= is_tallied(labels, folder_name(folder));
    FOR_EACH_SUBFOLDER (folder, main) {
        bool is_listed = false;
        for (const struct data_file *file = folder.first; file < folder.end; file++) {
            is_listed |= file->class != NULL;
            if (file->class && is_tallied(labels, folder_name(folder)) &&
                !span_is(folder_name(folder), file->class) &&
                dataset->options.class_from == FROM_AUTO)
                return fail_usage(
                    err,
                    "line %zu: %s is a '%s' here (class_from: table), but a '%.*s' by its folder "
                    "(class_from: folder); mend one, or set that key",
                    file->line, file->name, file->class, SPAN(folder_name(folder)));
        }
        if (are_classes && !is_listed)
            return fail_usage(err,
                              "the class '%.*s' would be lost, since no row labels a picture in "
                              "%.*s; add some, or move it away",
                              SPAN(folder_name(folder)), SPAN(folder_path(folder)));
    }
    return true;
}

/* Whether some class by the paths has images with different labels. Neighbours are enough, since
 * the files are sorted. */
static bool labels_cross_paths(struct folder main)
{
    const struct data_file *previous = NULL;
    for (const struct data_file *file = main.first; file < main.end; file++) {
        if (!file->class)
            continue;
        if (previous && strcmp(file->class, previous->class) != 0 &&
            spans_equal(usual_class_of(file->name, file->inner),
                        usual_class_of(previous->name, previous->inner)))
            return true;
        previous = file;
    }
    return false;
}

bool check_table_against_paths(const struct label_table *table, const struct dataset_index *dataset,
                               struct folder main, struct error *err)
{
    json_t *labels = json_object(), *by_path = tally_path_classes(main);
    size_t rows = 0;
    for (const struct data_file *file = main.first; file < main.end; file++)
        rows += file->class && tally_name(labels, span_of(file->class));
    const size_t count = json_object_size(labels);
    const bool is_guess = !table->is_sure_of_label && dataset->options.class_from == FROM_AUTO;
    bool sound = check_class_folders(dataset, main, labels, err);
    if (sound && is_guess && json_object_size(by_path) > 1 &&
        (count == 1 || labels_cross_paths(main)))
        sound = fail_usage(
            err,
            "the classes may be those of the column %s (%s; class_from: table), or those of the "
            "paths (%s; class_from: %s). Set that key",
            column_name(table, table->label).text, sample_classes(labels).text,
            sample_classes(by_path).text, path_key(main));
    else if (sound && is_guess && count > 2 && 2 * count > rows)
        sound = fail_usage(err,
                           "the column %s has %zu values in %zu rows (%s); if those are classes, "
                           "set label_column to it",
                           column_name(table, table->label).text, count, rows,
                           sample_classes(labels).text);
    json_decref(labels);
    json_decref(by_path);
    return sound;
}
