#include "data/assemble.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "data/class_names.h"
#include "data/file_kinds.h"
#include "data/format.h"
#include "data/formats/rows.h"
#include "data/identities.h"
#include "data/labels/layout.h"
#include "data/labels/unused.h"

enum { MAX_FAULTS_LISTED = 5, MAX_OMISSIONS_LISTED = 12, MAX_IMAGES = 1 << 30 };

static size_t length_unzipped(const char *name)
{
    return strlen(name) - (ends_with_ignoring_case(name, ".gz") ? strlen(".gz") : 0);
}

/* torchvision keeps each file beside its gzipped twin, and an archive can hold a name twice. */
static bool repeats(const struct data_file *file, const struct data_file *previous)
{
    size_t length = length_unzipped(file->name);
    return length == length_unzipped(previous->name) &&
           strncmp(file->name, previous->name, length) == 0 && file->checksum == previous->checksum;
}

/* Moves what is not data to dataset->others, and drops repeats. */
static bool set_others_aside(struct dataset_index *dataset, struct error *err)
{
    struct file_list *files = &dataset->files;
    size_t kept = 0;
    bool moved = true;
    FOR_EACH_FILE (file, files) {
        if (is_ignored(&dataset->options, file->name)) {
            file->format = NULL;
            file->kind = &ignored_kind;
        }
        if (!file->format)
            moved &= file_list_add(&dataset->others, *file, err);
        else if (kept > 0 && repeats(file, &files->items[kept - 1]))
            data_file_release(file);
        else
            files->items[kept++] = *file;
    }
    files->count = kept;
    return moved;
}

/* With nothing else in sight, tables hold the examples themselves. */
static bool fall_back_on_rows(struct dataset_index *dataset, struct error *err)
{
    const struct data_file *nearest = NULL;
    FOR_EACH_FILE (other, &dataset->others)
        if (other->kind->weight > (nearest ? nearest->kind->weight : WEIGHT_UNKNOWN))
            nearest = other;
    FOR_EACH_FILE (other, &dataset->others)
        if (!nearest && may_hold_rows(other))
            dataset->format = &rows_format;
    if (dataset->format)
        return true;
    if (nearest)
        return fail_usage(err, "no data set found. There is %s, but %s", nearest->name,
                          nearest->kind->reason);
    return fail_usage(err, "no data set found; expected pictures, CIFAR-10 batches, IDX files, "
                           "NumPy arrays or a CSV of numbers, in a folder, .tar.gz, .zip or .npz");
}

/* Stray images give way to files of another format, and stray lists of labels to images. */
static bool choose_format(struct dataset_index *dataset, struct error *err)
{
    const struct data_file *leading = NULL, *image = NULL;
    FOR_EACH_FILE (file, &dataset->files) {
        if (file->format == &image_format)
            image = image ? image : file;
        else if (!leading && (file->images > 0 || file->fault))
            leading = file;
    }
    if (leading && image &&
        images_make_set(dataset->files.items, dataset->files.items + dataset->files.count))
        return fail_two_sets(leading, image, err);
    if (!leading)
        leading = image ? image : dataset->files.items;
    dataset->format = leading->format;
    FOR_EACH_FILE (file, &dataset->files) {
        if ((file->format == &image_format) != (dataset->format == &image_format))
            dataset_leave_out(dataset, file, "%s", unknown_kind.reason);
        else if (file->format != &image_format &&
                 (file->format != leading->format || file->root_length != leading->root_length ||
                  strncmp(file->name, leading->name, leading->root_length) != 0))
            return fail_two_sets(leading, file, err);
    }
    dataset_drop_left_out(dataset);
    return true;
}

static bool finish_format(struct dataset_index *dataset, struct error *err)
{
    struct data_options *options = &dataset->options;
    const struct format *format = dataset->format;
    if (has_targets(options->task) && !options->label_column &&
        (format == &image_format || format == &rows_format)) {
        options->label_columns = options->outputs;
        options->label_column = json_string_value(json_array_get(options->outputs, 0));
    }
    return !format->finish || format->finish(dataset, err);
}

static bool check_task(const struct dataset_index *dataset, struct error *err)
{
    const struct data_options *options = &dataset->options;
    const struct format *format = dataset->format;
    const bool has_masks = options->task == TASK_SEGMENTATION;
    if (options->is_unlabelled)
        return true;
    if (!has_targets(options->task) && json_array_size(options->label_columns) > 1)
        return fail_usage(err, "a list in label_column needs task: multilabel or regression");
    if (has_masks && options->label_column)
        return fail_usage(err, "task: segmentation takes masks, and no label_column");
    if (options->task != TASK_MULTICLASS && options->class_from != FROM_AUTO &&
        (has_masks || options->class_from != FROM_TABLE))
        return fail_usage(err, "class_from is for task: multiclass");
    return options->task == TASK_MULTICLASS || format == &image_format || format == &npy_format ||
           format == &pack_format || (format == &rows_format && !has_masks) ||
           fail_usage(err, "%s have no %s for task: %s", format->name,
                      has_masks ? "masks" : "targets", task_name(options->task));
}

static bool check_keys(const struct dataset_index *dataset, struct error *err)
{
    const struct data_options *options = &dataset->options;
    const struct {
        bool is_set;
        const char *name;
        bool suits_rows;
    } keys[] = {{options->labels_path, "labels_path"},
                {options->file_column, "file_column"},
                {options->label_column, "label_column", true},
                {names_column(options->group_column) && !dataset->groups, "group_column", true},
                {names_column(options->split_column), "split_column", true},
                {options->class_from != FROM_AUTO, "class_from"}};
    for (size_t i = 0; dataset->format != &image_format && i < COUNT_OF(keys); i++)
        if (keys[i].is_set && !(keys[i].suits_rows && dataset->format == &rows_format))
            return fail_usage(
                err, "%s is for picture files%s, and these are %s, which hold their own labels",
                keys[i].name, keys[i].suits_rows ? " and tables" : "", dataset->format->name);
    return true;
}

static bool check_files(const struct dataset_index *dataset, struct error *err)
{
    char list[sizeof err->message] = "";
    size_t faults = 0;
    FOR_EACH_FILE (file, &dataset->files) {
        if (file > dataset->files.items && strcmp(file->name, file[-1].name) == 0)
            return fail_damaged(err, "it holds two different files named %s", file->name);
        if (file->fault &&
            (strstr(file->fault, "pixel_range") || strstr(file->fault, "packed for")))
            return fail_usage(err, "%s: %s", file->name, file->fault);
        if (file->fault && faults++ < MAX_FAULTS_LISTED)
            append_text(list, sizeof list, "%s: %s; ", file->name, file->fault);
    }
    if (faults > MAX_FAULTS_LISTED)
        append_text(list, sizeof list, "and %zu more; ", faults - MAX_FAULTS_LISTED);
    return faults == 0 ||
           fail_damaged(err, "%sreplace or remove %s", list, faults == 1 ? "it" : "them");
}

static struct name kind_of_examples(const struct data_file *file)
{
    return file->outputs > 0          ? name_of("%zu targets each", file->outputs)
           : file->shape.channels > 0 ? name_of("numbers of %s", shape_name(file->shape).text)
                                      : name_of("pictures");
}

static bool settle_shape(struct dataset_index *dataset, struct error *err)
{
    const struct preparation *preparation = &dataset->options.preparation;
    const struct data_file *inputs = NULL, *targets = NULL;
    FOR_EACH_FILE (file, &dataset->files) {
        inputs = !inputs && file->images > 0 ? file : inputs;
        targets = !targets && file->outputs > 0 ? file : targets;
        const struct data_file *other =
            file->images > 0 && !shape_equal(file->shape, inputs->shape) ? inputs
            : file->outputs > 0 && file->outputs != targets->outputs     ? targets
                                                                         : NULL;
        if (other)
            return fail_damaged(err, "%s has %s, but %s has %s", other->name,
                                kind_of_examples(other).text, file->name,
                                kind_of_examples(file).text);
    }
    dataset->shape = inputs ? inputs->shape : (struct shape){0};
    dataset->floats = dataset->shape.channels > 0;
    return !dataset->floats || (preparation->fit == FIT_STRETCH && !has_pixel_range(preparation)) ||
           fail_usage(err, "fit and pixel_range are for pictures, and it has numbers of %s",
                      shape_name(dataset->shape).text);
}

static bool gather_split(struct dataset_index *dataset, enum split split, struct error *err)
{
    struct bytes labels = {0}, targets = {0};
    size_t masks = 0;
    bool gathered = true;
    FOR_EACH_FILE (file, &dataset->files) {
        if (file->split != split)
            continue;
        file->first = dataset->counts[split];
        file->first_mask = masks;
        masks += file->masks;
        if (file->mask) {
            file->mask->split = split;
            file->mask->first_mask = file->first;
            file->mask->masks = 1;
        }
        dataset->counts[split] += file->images;
        gathered =
            gathered &&
            bytes_append(&labels, file->labels, file->label_count * sizeof *file->labels, err) &&
            bytes_append(&targets, file->targets.data, file->targets.size, err);
        free(file->labels);
        file->labels = NULL;
    }
    dataset->targets[split] = (void *)targets.data;
    if (dataset->options.is_unlabelled) {
        free(labels.data);
        return (dataset->labels[split] = allocate(dataset->counts[split], sizeof(uint32_t), err));
    }
    dataset->labels[split] = (void *)labels.data;
    size_t count = labels.size / sizeof(uint32_t);
    if (gathered && count == 0 && dataset->counts[split] > 0 && dataset->format == &npy_format)
        return fail_usage(err, "its %s examples have no array of labels, such as y_train or y_test",
                          split_name(split));
    return gathered &&
           (count <= MAX_IMAGES || fail_damaged(err, "more than %d examples", MAX_IMAGES)) &&
           (count == dataset->counts[split] ||
            fail_damaged(err, "it has %zu %s examples but %zu labels for them",
                         dataset->counts[split], split_name(split), count));
}

static bool check_distinct(const json_t *classes, struct error *err)
{
    json_t *seen = json_object(), *name;
    size_t index;
    const char *repeated = NULL;
    json_array_foreach (classes, index, name)
        if (tally_name(seen, span_of(json_string_value(name))) > 1)
            repeated = json_string_value(name);
    json_decref(seen);
    return !repeated || fail_damaged(err, "two of its classes are both called '%s'", repeated);
}

/* Classes that no file names are called by their numbers. */
static bool name_classes(struct dataset_index *dataset, struct error *err)
{
    size_t needed = 0;
    for (size_t split = 0; dataset->options.task == TASK_MULTICLASS && split < SPLIT_COUNT; split++)
        for (size_t i = 0; i < dataset->counts[split]; i++)
            needed = max_size(needed, (size_t)dataset->labels[split][i] + 1);
    FOR_EACH_FILE (file, &dataset->files) {
        dataset->classes = dataset->classes ? dataset->classes : json_incref(file->class_names);
        needed = max_size(needed, file->outputs);
    }
    if (dataset->classes && has_targets(dataset->options.task) && needed > 0 &&
        needed != json_array_size(dataset->classes))
        return fail_damaged(err, "it has %zu targets for each example, but not so many names",
                            needed);
    if (needed > (dataset->classes ? json_array_size(dataset->classes) : MAX_CLASSES))
        return fail_damaged(err, "it has the label %zu, but not so many classes", needed - 1);
    dataset->is_numbered = !dataset->classes;
    if (dataset->is_numbered)
        dataset->classes = json_array();
    while (json_array_size(dataset->classes) < needed)
        if (json_array_append_new(dataset->classes,
                                  json_sprintf("%zu", json_array_size(dataset->classes))) != 0)
            return fail_memory(err);
    return check_distinct(dataset->classes, err);
}

/* Whatever the files' names and contents do not imply is added, so that a worker with other keys
 * cannot take the set for the same. */
static uint32_t checksum_of(const struct dataset_index *dataset)
{
    uint32_t sum = 0;
    FOR_EACH_FILE (file, &dataset->files) {
        const char *name = file->name + file->root_length;
        sum = checksum_add(sum, name, length_unzipped(name));
        sum = checksum_add(sum, &file->checksum, sizeof file->checksum);
        if (file->mask)
            sum = checksum_add(sum, &file->mask->checksum, sizeof file->checksum);
        if (file->targets.size > 0)
            sum = checksum_add(sum, file->targets.data, file->targets.size);
        if (file->is_relabelled)
            sum = checksum_add(sum, file->class, strlen(file->class) + 1);
        if (file->is_relabelled || file->is_moved || file->is_turned_png)
            sum = checksum_add(sum, split_name(file->split), strlen(split_name(file->split)));
    }
    return dataset->groups ? checksum_add(sum, dataset->groups,
                                          dataset->counts[SPLIT_TRAIN] * sizeof *dataset->groups)
                           : sum;
}

static void report_omissions(struct dataset_index *dataset)
{
    FOR_EACH_FILE (other, &dataset->others)
        if (!other->is_left_out)
            dataset_leave_out(dataset, other, "%s", other->kind->reason);
    file_list_release(&dataset->others);
    const char *reason;
    json_t *tally;
    size_t listed = 0, unlisted = 0;
    json_object_foreach (dataset->omissions, reason, tally) {
        const size_t count = (size_t)json_integer_at(tally, "files");
        if (strcmp(reason, ignored_kind.reason) == 0)
            continue;
        if (listed++ >= MAX_OMISSIONS_LISTED)
            unlisted += count;
        else
            dataset_warn(dataset, "skipped %s%s: %s",
                         count > 1 ? name_of("%zu files, such as ", count).text : "",
                         json_text_at(tally, "example"), reason);
    }
    if (unlisted > 0)
        dataset_warn(dataset, "skipped %zu more files; fedavg_data describe --json has each reason",
                     unlisted);
}

static void report_frames(struct dataset_index *dataset)
{
    const char *example = NULL;
    size_t count = 0;
    FOR_EACH_FILE (file, &dataset->files)
        if (file->has_more_frames && count++ == 0)
            example = file->name;
    if (example)
        dataset_warn(dataset, "only the first frame or page is used of %s%s",
                     count > 1 ? name_of("%zu files, such as ", count).text : "", example);
}

bool dataset_assemble(struct dataset_index *dataset, struct error *err)
{
    if (!set_others_aside(dataset, err))
        return false;
    append_text(dataset->labelled_by, sizeof dataset->labelled_by, "the files themselves");
    if (!(dataset->files.count > 0 ? choose_format : fall_back_on_rows)(dataset, err) ||
        !check_task(dataset, err) || !finish_format(dataset, err) || !check_keys(dataset, err) ||
        !check_files(dataset, err) || !settle_shape(dataset, err) ||
        (!dataset->options.is_unlabelled && !check_unused_names(dataset, err)))
        return false;
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        if (!gather_split(dataset, split, err))
            return false;
    dataset->checksum = checksum_of(dataset);
    report_omissions(dataset);
    report_frames(dataset);
    return name_classes(dataset, err) && dataset_identify(dataset, err);
}
