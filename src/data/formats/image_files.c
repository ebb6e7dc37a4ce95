/* train/ and test/ holding <class>_<anything>.jpg, or one folder for each class. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/text.h"
#include "data/decode.h"
#include "data/format.h"

/* "training" and "testing" will do too. */
static bool is_folder(const char *part, const char *name)
{
    const size_t length = strlen(name);
    return strncasecmp(part, name, length) == 0 &&
           (part[length] == '/' || strncasecmp(part + length, "ing/", 4) == 0);
}

static bool claims(struct data_file *file)
{
    const char *name = file->name;
    if (!names_image(name))
        return false;
    /* The first such folder counts: a class can be called "train" too. */
    for (const char *part = name, *end; (end = strchr(part, '/')); part = end + 1) {
        bool test = is_folder(part, "test");
        if (test || is_folder(part, "train")) {
            file->split = test ? SPLIT_TEST : SPLIT_TRAIN;
            file->root_length = (size_t)(part - name);
            return true;
        }
    }
    file->loose = true;
    return true;
}

static bool read_image(const char *name, const struct bytes *bytes, bool pixels,
                       struct contents *contents, struct error *err)
{
    (void)name;
    contents->images = 1;
    return (!pixels && image_looks_whole(bytes)) ||
           image_decode(&contents->raster, &contents->storage, bytes, err);
}

/* Loose images are rooted at the deepest folder that holds them all. */
static void find_loose_root(struct dataset_index *dataset)
{
    const char *first = dataset->files[0].name,
               *last = dataset->files[dataset->file_count - 1].name;
    size_t root = 0;
    for (size_t at = 0; first[at] && first[at] == last[at]; at++)
        root = first[at] == '/' ? at + 1 : root;
    for (size_t i = 0; i < dataset->file_count; i++)
        dataset->files[i].root_length = root;
}

struct class_name {
    char text[256];
};

/* Where the class ends in a file's name, which the name alone cannot always tell. */
enum reading {
    BEFORE_NUMBERS,   /* Before the first later word with a digit: sea_lion_01, cat_2020_05. */
    BEFORE_LAST_WORD, /* class_1_001 */
    AFTER_FIRST_WORD, /* cat_on_a_mat */
};

static const char *within_split(const struct data_file *file)
{
    const char *name = file->name + file->root_length;
    return file->loose ? name : strchr(name, '/') + 1;
}

static bool has_class_folder(const struct data_file *file)
{
    return strchr(within_split(file), '/') != NULL;
}

static struct class_name class_of(const struct data_file *file, enum reading reading)
{
    const char *name = within_split(file),
               *end = strchrnul(name, has_class_folder(file) ? '/' : '_');
    if (!*end && strchr(name, '.') != strrchr(name, '.')) /* cat.1.jpg */
        end = strchr(name, '.');
    for (const char *next;
         *end == '_' && reading != AFTER_FIRST_WORD && (next = strchr(end + 1, '_')); end = next)
        if (reading == BEFORE_NUMBERS && strcspn(end, "0123456789") < (size_t)(next - end))
            break;
    struct class_name found = {""};
    append_text(found.text, sizeof found.text, "%.*s", *end ? (int)(end - name) : 0, name);
    make_printable(found.text);
    return found;
}

/* Fills `set` with each class and its number of files. */
static bool collect_classes(const struct dataset_index *dataset, enum reading reading, json_t *set,
                            struct error *err)
{
    json_object_clear(set);
    for (size_t i = 0; i < dataset->file_count; i++) {
        const struct data_file *file = &dataset->files[i], *previous = file - (i > 0);
        const struct class_name found = class_of(file, reading);
        if (!*found.text)
            return fail_usage(
                err, "%s has no class; name it <class>_<anything>, or put it in its class's folder",
                file->name);
        if (file->split == previous->split && has_class_folder(file) != has_class_folder(previous))
            return fail_usage(err, "%s lies beside the classes' folders; move it into one, or away",
                              (has_class_folder(file) ? previous : file)->name);
        if (json_object_set_new(set, found.text,
                                json_integer(json_integer_at(set, found.text) + 1)) != 0)
            return fail_memory(err);
    }
    return true;
}

/* Later words are no part of the class if they leave a file in a class of its own, or if the first
 * word is a class by itself. */
static bool has_free_form_names(const struct dataset_index *dataset, const json_t *set)
{
    for (size_t i = 0; i < dataset->file_count; i++) {
        const struct class_name full = class_of(&dataset->files[i], BEFORE_NUMBERS),
                                first = class_of(&dataset->files[i], AFTER_FIRST_WORD);
        if (strcmp(full.text, first.text) != 0 &&
            (json_integer_at(set, full.text) == 1 || json_object_get(set, first.text)))
            return true;
    }
    return false;
}

static bool assign_labels(struct dataset_index *dataset, enum reading reading, json_t *set,
                          struct error *err)
{
    if (json_object_size(set) > MAX_CLASSES)
        return fail_usage(err, "more than %d classes", MAX_CLASSES);
    if (!(dataset->classes = json_sorted_keys(set, err)))
        return false;
    size_t label;
    const json_t *name;
    json_array_foreach (dataset->classes, label, name)
        json_integer_set(json_object_get(set, json_string_value(name)), (json_int_t)label);
    for (size_t i = 0; i < dataset->file_count; i++) {
        struct data_file *file = &dataset->files[i];
        if (!(file->labels = allocate(1, sizeof *file->labels, err)))
            return false;
        file->labels[0] = (uint32_t)json_integer_at(set, class_of(file, reading).text);
        file->label_count = 1;
    }
    return true;
}

/* Leaves the classes of the reading that it chooses in `set`. */
static bool choose_reading(const struct dataset_index *dataset, enum reading *reading, json_t *set,
                           struct error *err)
{
    if (!collect_classes(dataset, BEFORE_NUMBERS, set, err))
        return false;
    *reading = has_free_form_names(dataset, set) ? AFTER_FIRST_WORD : BEFORE_NUMBERS;
    /* A single class may be numbered ones, unless most files would then have one to themselves. */
    if (json_object_size(set) == 1) {
        if (!collect_classes(dataset, BEFORE_LAST_WORD, set, err))
            return false;
        if (2 * json_object_size(set) <= dataset->file_count)
            *reading = BEFORE_LAST_WORD;
    }
    return collect_classes(dataset, *reading, set, err);
}

static bool label(struct dataset_index *dataset, struct error *err)
{
    if (dataset->files[0].loose)
        find_loose_root(dataset);
    json_t *set = json_object();
    enum reading reading;
    bool labelled =
        choose_reading(dataset, &reading, set, err) && assign_labels(dataset, reading, set, err);
    json_decref(set);
    return labelled;
}

const struct format image_format = {"picture files", claims, read_image, label};
