#include "data/labels/from_paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/class_names.h"
#include "data/file_kinds.h"
#include "data/labels/file_names.h"

/* Names that say nothing if every image has them. */
#define EMPTY_WORDS "image picture pic photo frame scan sample file train test"

struct reader {
    struct dataset_index *dataset;
    const struct image_layout *layout;
    json_t *classes[SPLIT_COUNT]; /* Tallies. */
    bool by_folder[SPLIT_COUNT];
};

struct span usual_class_of(const char *name, size_t inner)
{
    const struct span folder = class_folder_of(name, inner);
    return folder.length > 0 ? folder : class_by_usual_name(base_name(name));
}

static struct span class_of(const struct reader *self, const char *name, enum split split)
{
    const size_t inner = self->layout->splits[split].length;
    switch (self->dataset->options.class_from) {
    case FROM_FOLDER:
        return class_folder_of(name, inner);
    case FROM_FIRST_WORD:
        return class_by_first_word(base_name(name));
    case FROM_NAME:
        return class_by_whole_name(base_name(name));
    case FROM_TABLE:
        return span_of("");
    default:
        return usual_class_of(name, inner);
    }
}

static bool fail_no_class(const struct data_file *file, struct error *err)
{
    return fail_usage(
        err,
        "%s has no class. Put it in its class's folder, name it <class>_<anything>, or "
        "list it in a table (labels_path); class_from chooses among those",
        file->name);
}

static bool read_split(struct reader *self, enum split split, struct error *err)
{
    const struct folder part = self->layout->splits[split];
    const enum class_source source = self->dataset->options.class_from;
    self->by_folder[split] =
        (source == FROM_AUTO || source == FROM_FOLDER) && count_subfolders(part) > 0;
    for (struct data_file *file = part.first; file < part.end; file++) {
        const struct span class = class_of(self, file->name, split);
        if (self->by_folder[split] && class_folder_of(file->name, file->inner).length == 0)
            return fail_usage(err, "%s lies beside the classes' folders; move it into one, or away",
                              file->name);
        if (class.length == 0)
            continue;
        if (!(file->class = dataset_keep_name(self->dataset, class, err)))
            return false;
        if (!tally_name(self->classes[split], class))
            return fail_memory(err);
        file->is_relabelled = !spans_equal(class, usual_class_of(file->name, file->inner));
    }
    return true;
}

static bool shares_a_class(const struct reader *self, enum split split)
{
    const char *name;
    json_t *count;
    json_object_foreach (self->classes[split], name, count)
        if (json_object_get(self->classes[SPLIT_TRAIN], name))
            return true;
    return false;
}

/* One folder or plain names that match no training class are what competitions hand out. Several
 * such folders are rather a mistake, which is found once all classes are known. */
static bool is_unlabelled(const struct reader *self, enum split split)
{
    const struct folder part = self->layout->splits[split];
    if (split == SPLIT_TRAIN || !self->layout->splits[SPLIT_TRAIN].first ||
        shares_a_class(self, split))
        return false;
    const char *name;
    json_t *count;
    json_object_foreach (self->classes[SPLIT_TRAIN], name, count)
        if (part.first->class && spelt_alike(name, part.first->class))
            return false;
    return !self->by_folder[split] || json_object_size(self->classes[split]) == 1;
}

static bool check_all_labelled(struct reader *self, enum split split, struct error *err)
{
    const struct folder part = self->layout->splits[split];
    const bool unlabelled = is_unlabelled(self, split),
               mixed = self->by_folder[SPLIT_TRAIN] && !self->by_folder[split];
    for (struct data_file *file = part.first; file < part.end; file++) {
        if (unlabelled)
            dataset_leave_out(
                self->dataset, file,
                "the %s pictures have no labels, or none that the training pictures have",
                split_name(split));
        else if (!file->class ||
                 (mixed && !json_object_get(self->classes[SPLIT_TRAIN], file->class)))
            return fail_no_class(file, err);
    }
    const bool says_nothing = !unlabelled && self->dataset->options.class_from == FROM_AUTO &&
                              !self->by_folder[split] &&
                              json_object_size(self->classes[split]) == 1 &&
                              span_is_among(span_of(part.first->class), EMPTY_WORDS);
    return split != SPLIT_TRAIN || !says_nothing || fail_no_class(part.first, err);
}

/* Under train/ a folder is a class. Without train/, the only folder may just be the set's. */
static bool check_sole_folder(struct folder folder, struct error *err)
{
    json_t *named = json_object();
    for (const struct data_file *file = folder.first; file < folder.end; file++)
        if (class_by_usual_name(base_name(file->name)).length > 0)
            tally_name(named, class_by_usual_name(base_name(file->name)));
    const size_t count = json_object_size(named);
    const struct class_sample sample = sample_classes(named);
    json_decref(named);
    return count <= 1 ||
           fail_usage(
               err,
               "all pictures are in %.*s, which may be their one class (class_from: folder), "
               "or their names may give %zu (%s; class_from: name or first_word). Set one of them",
               SPAN(folder_path(folder)), count, sample.text);
}

/* Folders of folders may be classes with their patients, or data sets with their classes. */
static bool check_depth(const struct reader *self, struct folder part, struct error *err)
{
    struct folder branching = {0}, inner = {0};
    bool all_deep = !self->layout->has_parts, part_like = false;
    FOR_EACH_SUBFOLDER (class, part) {
        if (!part_like && count_subfolders(class) > 1) {
            branching = class;
            part_like = split_named(folder_name(class)) < SPLIT_COUNT;
        }
    }
    for (const struct data_file *file = part.first; file < part.end; file++)
        all_deep &= strchr(file->name + file->inner, '/') != strrchr(file->name, '/');
    if (!branching.first || !(all_deep || part_like) || !next_subfolder(branching, &inner))
        return true;
    return fail_usage(
        err,
        "%.*s may be a class (class_from: folder), or one of more than one data set, with "
        "classes such as '%.*s'; then name the folder of one, or call them train and test. If it "
        "is a patient or a scanner, list the images and their classes in a table",
        SPAN(folder_path(branching)), SPAN(folder_name(inner)));
}

static bool check_names(struct reader *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const char **names = allocate(dataset->files.count, sizeof *names, err);
    size_t count = 0;
    FOR_EACH_FILE (file, &dataset->files)
        if (names && !file->is_left_out && !self->layout->from_table[file->split] &&
            !self->by_folder[file->split])
            names[count++] = base_name(file->name);
    const bool plain = names && check_names_are_plain(names, count, err);
    free(names);
    return plain;
}

static bool check_unambiguous(struct reader *self, enum split main, struct error *err)
{
    const struct folder part = self->layout->splits[main];
    struct folder sole;
    if (self->layout->from_table[main])
        return true;
    if (!self->by_folder[main])
        return check_names(self, err);
    return !self->layout->has_parts && sole_subfolder(part, &sole) ? check_sole_folder(sole, err)
                                                                   : check_depth(self, part, err);
}

/* Any file that would have had a class of its own, had it been an image that we can read. */
static bool check_no_class_lost(const struct reader *self, enum split split, struct error *err)
{
    const struct folder part = self->layout->splits[split];
    FOR_EACH_FILE (other, &self->dataset->others) {
        if (part.first->is_left_out || strncmp(other->name, part.first->name, part.length) != 0)
            continue;
        const struct span folder = class_folder_of(other->name, part.length),
                          class = class_of(self, other->name, split);
        const bool is_folder = other->kind == &dangling_link_kind && folder.length == 0 &&
                               !strchr(base_name(other->name), '.'),
                   in_place = self->by_folder[split] == (folder.length > 0),
                   matters = other->kind->weight == WEIGHT_IMAGE ||
                             (other->kind->weight > WEIGHT_NONE && self->layout->has_parts &&
                              folder.length > 0);
        const struct span lost = is_folder ? span_of(base_name(other->name)) : class;
        if ((is_folder ? self->by_folder[split] : in_place && matters) && lost.length > 0 &&
            !is_tallied(self->classes[split], lost))
            return fail_usage(err,
                              "the class '%.*s' would be lost, since it has only files such as %s "
                              "(%s); if it is no class, move it away",
                              SPAN(lost), other->name, other->kind->reason);
    }
    return true;
}

static bool read_all(struct reader *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const struct folder *splits = self->layout->splits;
    const enum split main = self->layout->main;
    FOR_EACH_FILE (file, &dataset->files)
        if (file->class && !file->is_left_out &&
            !tally_name(self->classes[file->split], span_of(file->class)))
            return fail_memory(err);
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        if (splits[split].first && !self->layout->from_table[split] &&
            (!read_split(self, split, err) || !check_all_labelled(self, split, err) ||
             !check_no_class_lost(self, split, err)))
            return false;
    if (!self->layout->from_table[main])
        snprintf(dataset->labelled_by, sizeof dataset->labelled_by, "the names of the %s",
                 self->by_folder[main] ? "folders" : "files");
    return dataset->options.class_from != FROM_AUTO || check_unambiguous(self, main, err);
}

bool label_from_paths(struct dataset_index *dataset, const struct image_layout *layout,
                      struct error *err)
{
    struct reader self = {dataset, layout, {json_object(), json_object(), json_object()}};
    const bool labelled = read_all(&self, err);
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        json_decref(self.classes[split]);
    return labelled;
}
