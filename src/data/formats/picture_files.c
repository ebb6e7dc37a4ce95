/* train/ and test/ holding <class>_<anything>.jpg, or one folder for each class. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/text.h"
#include "data/format.h"

static bool claims(struct data_file *file)
{
    const char *name = file->name;
    if (!names_picture(name))
        return false;
    /* The first such folder counts: a class can be called "train" too. */
    for (const char *part = name, *end; (end = strchr(part, '/')); part = end + 1) {
        bool test = strncasecmp(part, "test/", strlen("test/")) == 0;
        if (test || strncasecmp(part, "train/", strlen("train/")) == 0) {
            file->split = test ? SPLIT_TEST : SPLIT_TRAIN;
            file->root_length = (size_t)(part - name);
            return true;
        }
    }
    file->loose = true;
    return true;
}

static bool read_picture(const char *name, const struct bytes *bytes, bool pixels,
                         struct contents *contents, struct error *err)
{
    (void)name;
    contents->pictures = 1;
    return (!pixels && raster_looks_whole(bytes)) ||
           raster_decode(&contents->raster, &contents->storage, bytes, err);
}

/* Loose pictures are rooted at the deepest folder that holds them all. */
static void find_loose_root(struct catalog *catalog)
{
    const char *first = catalog->files[0].name,
               *last = catalog->files[catalog->file_count - 1].name;
    size_t root = 0;
    for (size_t at = 0; first[at] && first[at] == last[at]; at++)
        root = first[at] == '/' ? at + 1 : root;
    for (size_t i = 0; i < catalog->file_count; i++)
        catalog->files[i].root_length = root;
}

struct class_name {
    char text[256];
};

/* In a file's name, the class ends before the first later word with a digit, or before the last
 * word: sea_lion_01.jpg and cat_2020_05.jpg. `greedy` always takes all but the last word. */
static struct class_name class_of(const struct data_file *file, bool greedy)
{
    const char *name = file->name + file->root_length;
    name += file->loose ? 0 : strcspn(name, "/") + 1;
    const char *end = strchr(name, '/');
    if (!end) {
        end = strchrnul(name, '_');
        for (const char *next; *end && (next = strchr(end + 1, '_')); end = next)
            if (!greedy && strcspn(end, "0123456789") < (size_t)(next - end))
                break;
    }
    struct class_name class = {""};
    append_text(class.text, sizeof class.text, "%.*s", *end ? (int)(end - name) : 0, name);
    make_printable(class.text);
    return class;
}

static bool collect_classes(const struct catalog *catalog, bool greedy, json_t *set,
                            struct error *err)
{
    json_object_clear(set);
    for (size_t i = 0; i < catalog->file_count; i++) {
        const struct data_file *file = &catalog->files[i];
        const struct class_name class = class_of(file, greedy);
        if (!*class.text)
            return fail_usage(
                err, "%s has no class; name it <class>_<anything>, or put it in its class's folder",
                file->name);

        if (json_object_set_new(set, class.text, json_integer(0)) != 0)
            return fail_memory(err);
    }
    return json_object_size(set) <= MOST_CLASSES ||
           fail_usage(err, "more than %d classes", MOST_CLASSES);
}

static bool assign_labels(struct catalog *catalog, bool greedy, json_t *set, struct error *err)
{

    if (!(catalog->classes = json_sorted_keys(set, err)))
        return false;
    size_t label;
    const json_t *name;
    json_array_foreach (catalog->classes, label, name)
        json_integer_set(json_object_get(set, json_string_value(name)), (json_int_t)label);
    for (size_t i = 0; i < catalog->file_count; i++) {
        struct data_file *file = &catalog->files[i];
        if (!(file->labels = allocate(1, sizeof *file->labels, err)))
            return false;
        file->labels[0] = (uint32_t)json_integer_at(set, class_of(file, greedy).text);
        file->label_count = 1;
    }
    return true;
}

static bool label(struct catalog *catalog, struct error *err)
{
    if (catalog->files[0].loose)
        find_loose_root(catalog);
    json_t *set = json_object();
    bool greedy = false, labelled = collect_classes(catalog, false, set, err);
    if (labelled && json_object_size(set) == 1) { /* As in class_1_001.jpg and class_2_001.jpg. */
        greedy = true;
        labelled = collect_classes(catalog, true, set, err);
    }
    labelled = labelled && assign_labels(catalog, greedy, set, err);
    json_decref(set);
    return labelled;
}

const struct format picture_format = {"picture files", claims, read_picture, label};
