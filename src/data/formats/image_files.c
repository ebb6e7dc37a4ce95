/* One file for each image. src/data/labels/ finds the splits and the classes. */
#include "data/format.h"
#include "data/labels/assign.h"
#include "data/labels/from_paths.h"
#include "data/labels/from_table.h"
#include "data/labels/masks.h"
#include "data/labels/patients.h"

static bool claims(struct data_file *file)
{
    return names_image(file->name);
}

static bool read_image(const char *name, const struct bytes *bytes, struct contents *contents,
                       struct error *err)
{
    (void)name;
    contents->images = 1;
    return image_decode(&contents->image, bytes, err);
}

/* A part that the table does not mention has no targets, as in a competition. */
static bool require_targets(struct dataset_index *dataset, const struct image_layout *layout,
                            struct error *err)
{
    FOR_EACH_FILE (file, &dataset->files)
        if (!file->is_left_out && !file->class)
            dataset_leave_out(dataset, file, "the %s pictures have no targets",
                              split_name(file->split));
    return layout->from_table[layout->main] ||
           fail_usage(
               err,
               "task: %s needs a table that names the pictures, and its columns in label_column",
               task_name(dataset->options.task));
}

static bool find_labels(struct dataset_index *dataset, struct error *err)
{
    const enum task task = dataset->options.task;
    struct image_layout layout;
    if ((task == TASK_SEGMENTATION && !masks_pair(dataset, err)) ||
        !layout_find(&layout, dataset, err) || !label_from_table(dataset, &layout, err))
        return false;
    if (task == TASK_MULTICLASS)
        return check_no_masks(dataset, err) && label_from_paths(dataset, &layout, err);
    return task == TASK_SEGMENTATION || require_targets(dataset, &layout, err);
}

static bool finish(struct dataset_index *dataset, struct error *err)
{
    return dataset->options.is_unlabelled ||
           (find_labels(dataset, err) && assign_numbers(dataset, err) &&
            (dataset->groups || check_no_patients_in_paths(dataset, err)));
}

const struct format image_format = {"picture files", claims, read_image, finish,
                                    .is_one_image = true};
