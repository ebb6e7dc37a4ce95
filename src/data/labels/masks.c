#include "data/labels/masks.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "data/format.h"
#include "data/labels/layout.h"
#include "data/labels/unused.h"

#define MASK_WORDS                                                                            \
    "mask masks seg segs segmentation segmentations segmentationclass segmentationobject gt " \
    "groundtruth truth trimap trimaps label labels labelids anno annotation annotations"
#define IMAGE_WORDS "image images img imgs jpegimages picture pictures photo photos"
#define SEPARATORS "_-. "

/* Without the number that may follow it, as in x_mask_1. */
static struct span last_word(struct span name)
{
    name = without_trailing(name, DIGITS SEPARATORS);
    size_t start = name.length;
    while (start > 0 && isalpha((unsigned char)name.text[start - 1]))
        start--;
    return (struct span){name.text + start, name.length - start};
}

/* Whether there is an image whose path, without its extension, is these two put together. */
static bool has_image(const struct file_list *files, struct span start, struct span rest)
{
    char stem[4096] = "";
    append_text(stem, sizeof stem, "%.*s%.*s.", SPAN(start), SPAN(rest));
    for (const struct data_file *file = file_list_from(files, stem);
         file < files->items + files->count && starts_with(file->name, stem); file++)
        if (!strpbrk(file->name + strlen(stem), "./"))
            return true;
    return false;
}

/* As x_mask.png or mask_x.png is beside x.jpg. Gives a pattern for such names, or "". */
static struct name pattern_by_name(const struct file_list *files, const char *name)
{
    const char *base = base_name(name),
               *end = names_image(base) ? strrchr(base, '.') : strchr(base, '\0');
    const struct span last = last_word((struct span){base, (size_t)(end - base)}),
                      first = {base, strcspn(base, SEPARATORS)};
    if (last.text > base && span_is_among(last, MASK_WORDS)) {
        const char *cut = last.text - (strchr(SEPARATORS, last.text[-1]) != NULL);
        if (has_image(files, (struct span){name, (size_t)(cut - name)}, span_of("")))
            return name_of("*%.*s*", (int)(last.text + last.length - cut), cut);
    }
    const char *rest = base + first.length + 1;
    if (rest < end && span_is_among(first, MASK_WORDS) &&
        has_image(files, (struct span){name, (size_t)(base - name)},
                  (struct span){rest, (size_t)(end - rest)}))
        return name_of("%.*s*", (int)(rest - base), base);
    return (struct name){""};
}

/* A folder such as masks/ or lung_masks/. A class may be called mask or with_mask, so a name that
 * merely ends so counts only in the plural, and class_from settles it. */
static struct name pattern_by_folder(const char *start, enum class_source source)
{
    for (const char *at = start, *end; (end = strchr(at, '/')); at = end + 1) {
        const struct span folder = {at, (size_t)(end - at)}, word = last_word(folder);
        const bool is_class = at == start && source == FROM_FOLDER;
        if (!is_class && (span_is_among(folder, MASK_WORDS) ||
                          span_is_among(word, "masks segmentations groundtruth truth")))
            return name_of("%.*s/", SPAN(folder));
    }
    return (struct name){""};
}

bool check_no_masks(const struct dataset_index *dataset, struct error *err)
{
    FOR_EACH_FILE (file, &dataset->files) {
        if (file->class || file->is_left_out)
            continue;
        struct name pattern = pattern_by_name(&dataset->files, file->name);
        const bool by_name = *pattern.text;
        if (!by_name)
            pattern = pattern_by_folder(file->name + file->inner, dataset->options.class_from);
        if (!*pattern.text)
            continue;
        error_set(
            err, ERROR_USAGE, 0,
            "files such as %s look like segmentation masks, and would be trained on as images; "
            "if they are images, %s",
            file->name,
            by_name || dataset->options.class_from == FROM_FOLDER
                ? "list them in a table or rename them"
                : "set class_from: folder");
        error_append(err, ". To learn them, set task: segmentation");
        return fail_unless_ignored(pattern.text, err);
    }
    return true;
}

/* The folder's own path may begin at any depth. */
static bool is_in_folder(const char *path, struct span folder)
{
    for (const char *at = path; at; at = strchr(at, '/') ? strchr(at, '/') + 1 : NULL)
        if (strncmp(at, folder.text, folder.length) == 0 && at[folder.length] == '/')
            return true;
    return false;
}

/* The longest ending of labels_path that is a folder in the set, which may be an archive. */
static struct span named_folder(const struct dataset_index *dataset)
{
    const char *path = dataset->options.labels_path;
    for (const char *end = path; end; end = strchr(end, '/') ? strchr(end, '/') + 1 : NULL) {
        const struct span folder = without_trailing(span_of(end), "/");
        FOR_EACH_FILE (file, &dataset->files)
            if (is_in_folder(file->name, folder))
                return folder;
    }
    return span_of("");
}

/* A folder that holds everything may well be called segmentation. */
static bool looks_like_mask(const struct file_list *files, const char *name)
{
    const char *last = files->items[files->count - 1].name, *base = base_name(name);
    size_t inner = 0;
    for (size_t i = 0; last[i] && last[i] == files->items->name[i]; i++)
        inner = last[i] == '/' ? i + 1 : inner;
    const struct span word = last_word((struct span){base, strcspn(base, ".")});
    return *pattern_by_folder(name + inner, FROM_AUTO).text || *pattern_by_name(files, name).text ||
           (span_is_among(word, MASK_WORDS) && word.text == base);
}

static bool set_masks_aside(struct dataset_index *dataset, struct span folder, struct error *err)
{
    struct file_list *files = &dataset->files;
    size_t kept = 0;
    bool moved = true;
    FOR_EACH_FILE (file, files)
        if (folder.length > 0 ? is_in_folder(file->name, folder)
                              : !dataset->options.labels_path && looks_like_mask(files, file->name))
            file->format = &mask_format;
    FOR_EACH_FILE (file, files) {
        if (file->format == &mask_format)
            moved &= file_list_add(&dataset->masks.files, *file, err);
        else
            files->items[kept++] = *file;
    }
    files->count = kept;
    return moved;
}

/* What an image's path has in common with its mask's: the words that say neither. */
struct key {
    char text[PATH_MAX];
};

/* Which of its folders count. Each is tried on what those before it have left unpaired. */
enum scope { ALL_FOLDERS, SPLIT_FOLDERS, NO_FOLDERS, SCOPES };

static struct key key_of(const char *path, enum scope scope)
{
    struct key key;
    *key.text = '\0';
    const char *base = base_name(path),
               *end = names_image(path) ? strrchr(path, '.') : strchr(path, '\0');
    for (const char *at = scope == NO_FOLDERS ? base : path; at < end; at++) {
        const struct span word = {at, strcspn(at, SEPARATORS "/")},
                          letters = without_trailing(word, DIGITS);
        const size_t idle = span_is_among(letters, MASK_WORDS " " IMAGE_WORDS) ? letters.length : 0;
        if (word.length > idle &&
            (at >= base || scope == ALL_FOLDERS || split_named(word) < SPLIT_COUNT))
            append_text(key.text, sizeof key.text, "%.*s ", (int)(word.length - idle), at + idle);
        at += word.length;
    }
    return key;
}

/* Each key has a list of the masks that it fits. */
static bool index_mask(json_t *index, struct key key, size_t mask)
{
    if (!json_object_get(index, key.text))
        json_object_set_new_nocheck(index, key.text, json_array());
    return json_array_append_new(json_object_get(index, key.text),
                                 json_integer((json_int_t)mask)) == 0;
}

static bool give_mask(struct data_file *image, struct data_file *masks, const json_t *fitting,
                      struct error *err)
{
    struct data_file *mask = masks + json_integer_value(json_array_get(fitting, 0));
    if (json_array_size(fitting) > 1)
        return fail_usage(err,
                          "the mask of %s may be %s or %s; set labels_path to the masks' folder, "
                          "or pass one over with ignore",
                          image->name, mask->name,
                          masks[json_integer_value(json_array_get(fitting, 1))].name);
    if (mask->mask)
        return fail_usage(err, "%s may be the mask of %s or of %s; pass one over with ignore",
                          mask->name, mask->mask->name, image->name);
    if (mask->hash == image->hash)
        return fail_usage(err, "%s would be its own mask; pass it over with ignore", image->name);
    image->mask = mask;
    mask->mask = image;
    return true;
}

static bool pair_by(struct dataset_index *dataset, enum scope scope, struct error *err)
{
    struct data_file *masks = dataset->masks.files.items;
    json_t *index = json_object();
    bool paired = true;
    FOR_EACH_FILE (mask, &dataset->masks.files)
        if (paired && !mask->mask && mask->format == &mask_format)
            paired = index_mask(index, key_of(mask->name, scope), (size_t)(mask - masks)) ||
                     fail_memory(err);
    FOR_EACH_FILE (image, &dataset->files) {
        const json_t *fitting =
            image->mask ? NULL : json_object_get(index, key_of(image->name, scope).text);
        paired = paired && (!fitting || give_mask(image, masks, fitting, err));
    }
    json_decref(index);
    return paired;
}

bool masks_pair(struct dataset_index *dataset, struct error *err)
{
    const struct span folder = dataset->masks.path ? span_of("") : named_folder(dataset);
    FOR_EACH_FILE (file, &dataset->masks.files)
        if (is_image_file(file) && !is_ignored(&dataset->options, file->name))
            file->format = &mask_format;
    if (!set_masks_aside(dataset, folder, err))
        return false;
    for (enum scope scope = 0; scope < SCOPES; scope++)
        if (!pair_by(dataset, scope, err))
            return false;
    FOR_EACH_FILE (mask, &dataset->masks.files)
        if (!mask->mask && mask->format == &mask_format)
            dataset_leave_out(dataset, mask, "no picture is named like this mask");
    FOR_EACH_FILE (image, &dataset->files)
        if (!image->mask)
            dataset_leave_out(dataset, image, "no mask is named like this picture");
    dataset_drop_left_out(dataset);
    snprintf(dataset->labelled_by, sizeof dataset->labelled_by, "the masks");
    return dataset->files.count > 0 ||
           fail_usage(
               err,
               "task: segmentation needs a mask named like each picture, in masks/ or in the "
               "folder that labels_path names; %s",
               dataset->masks.files.count > 0 ? "no names match" : "there are none");
}

static bool read_mask(const char *name, const struct bytes *bytes, struct contents *contents,
                      struct error *err)
{
    (void)name;
    contents->image.wants_indices = true;
    contents->masks = image_decode(&contents->image, bytes, err);
    contents->mask = contents->image.raster;
    return contents->masks > 0;
}

const struct format mask_format = {"masks", .read = read_mask};
