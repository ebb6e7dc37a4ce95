#include "data/labels/masks.h"

#include <ctype.h>
#include <string.h>

#include "data/codecs/decode.h"
#include "data/labels/unused.h"

#define MASK_WORDS                                                                            \
    "mask masks seg segs segmentation segmentations segmentationclass segmentationobject gt " \
    "groundtruth truth trimap trimaps label labels labelids anno annotation annotations"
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
static struct name pattern_by_folder(const struct data_file *file, enum class_source source)
{
    const char *start = file->name + file->inner;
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
            pattern = pattern_by_folder(file, dataset->options.class_from);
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
        return fail_unless_ignored(pattern.text, err);
    }
    return true;
}
