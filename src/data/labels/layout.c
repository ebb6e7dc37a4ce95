#include "data/labels/layout.h"

#include <string.h>

#include "data/format.h"
#include "data/labels/file_names.h"

/* What people call a folder that merely holds images. */
#define GENERIC_NAMES                                                                     \
    "images image imgs img pictures photos data dataset set files all unknown unlabeled " \
    "unlabelled"

static enum split split_spelt(struct span word)
{
    static const char *const spellings[SPLIT_COUNT] = {"train training", "test testing",
                                                       "val valid validation validate dev"};
    enum split split = 0;
    while (split < SPLIT_COUNT && !span_is_among(word, spellings[split]))
        split++;
    return split;
}

static bool is_separator(char letter)
{
    return letter == '_' || letter == '-' || letter == ' ';
}

enum split split_named(struct span name)
{
    name = without_trailing(name, DIGITS "_- ");
    for (size_t length = min_size(name.length, strlen("validation")); length > 0; length--) {
        const enum split split = split_spelt((struct span){name.text, length});
        const size_t rest = length + (length < name.length && is_separator(name.text[length]));
        if (split < SPLIT_COUNT &&
            (length == name.length ||
             span_is_among((struct span){name.text + rest, name.length - rest}, GENERIC_NAMES)))
            return split;
    }
    return SPLIT_COUNT;
}

/* The "seg_" of seg_train; empty if the last word names no split. */
static struct span prefix_of(struct span name, enum split *split)
{
    size_t length = name.length;
    while (length > 0 && !is_separator(name.text[length - 1]))
        length--;
    *split = split_spelt((struct span){name.text + length, name.length - length});
    return (struct span){name.text, *split < SPLIT_COUNT ? length : 0};
}

/* The subfolders of one folder that are named like parts of a set. */
struct parts {
    struct folder root, of[SPLIT_COUNT];
    struct folder rival; /* One that has as good a claim as another. */
    enum split contested;
    size_t count, others;
};

/* A plain name beats one such as test2, and that beats seg_test, which needs a seg_train. */
static int claim_of(struct span name, struct span train_prefix, enum split *split)
{
    if ((*split = split_spelt(name)) < SPLIT_COUNT)
        return 3;
    if ((*split = split_named(name)) < SPLIT_COUNT)
        return 2;
    const struct span prefix = prefix_of(name, split);
    return prefix.length > 0 && spans_equal(prefix, train_prefix);
}

static struct parts parts_with_prefix(struct folder root, struct span train_prefix)
{
    struct parts parts = {root};
    int best[SPLIT_COUNT] = {0};
    enum split split;
    FOR_EACH_SUBFOLDER (child, root) {
        const int claim = claim_of(folder_name(child), train_prefix, &split);
        parts.others++;
        if (claim == 0 || claim < best[split])
            continue;
        if (claim == best[split]) {
            parts.rival = child;
            parts.contested = split;
            continue;
        }
        if (parts.contested == split)
            parts.rival = (struct folder){0};
        parts.count += best[split] == 0;
        best[split] = claim;
        parts.of[split] = child;
    }
    parts.others -= parts.count;
    return parts;
}

static struct parts parts_of(struct folder root)
{
    const struct parts plain = parts_with_prefix(root, span_of(""));
    enum split split;
    FOR_EACH_SUBFOLDER (child, root) {
        const struct span prefix = prefix_of(folder_name(child), &split);
        if (plain.of[SPLIT_TRAIN].first || prefix.length == 0 || split != SPLIT_TRAIN)
            continue;
        const struct parts prefixed = parts_with_prefix(root, prefix);
        return prefixed.count > plain.count + 1 ? prefixed : plain;
    }
    return plain;
}

static bool are_flat(const struct parts *parts)
{
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        if (parts->of[split].first && count_subfolders(parts->of[split]) > 0)
            return false;
    return true;
}

/* A wrapper can be called train or test too. */
static bool only_wraps(struct folder folder)
{
    struct folder child;
    if (!sole_subfolder(folder, &child))
        return false;
    const struct parts inner = parts_of(child);
    return inner.of[SPLIT_TRAIN].first && !are_flat(&inner) &&
           (inner.count > 1 || split_named(folder_name(child)) != SPLIT_TRAIN);
}

static bool is_in_part(const struct data_file *file, const struct parts *parts)
{
    for (enum split split = 0; split < SPLIT_COUNT; split++)
        if (parts->of[split].first && file >= parts->of[split].first && file < parts->of[split].end)
            return true;
    return false;
}

/* Without train/, a test/ counts only if nothing else is beside it. */
static bool find_root(struct folder folder, bool holds_all, struct parts *found, struct error *err)
{
    struct parts parts = parts_of(folder);
    if (only_wraps(folder) || (!parts.of[SPLIT_TRAIN].first &&
                               !(holds_all && parts.of[SPLIT_TEST].first && parts.others == 0)))
        parts = (struct parts){0};
    if (parts.count > 0 && found->count > 0)
        return fail_two_sets(
            found->of[found->of[SPLIT_TRAIN].first ? SPLIT_TRAIN : SPLIT_TEST].first, folder.first,
            err);
    if (parts.count > 0)
        *found = parts;
    const bool passes_all = holds_all && count_subfolders(folder) == 1;
    FOR_EACH_SUBFOLDER (child, folder)
        if (!is_in_part(child.first, &parts) && !find_root(child, passes_all, found, err))
            return false;
    return true;
}

/* Where images lie directly in it and other folders stand beside it, train/ may be a class. */
static bool settle_train_as_class(struct parts *parts, enum class_source source, struct error *err)
{
    const struct folder train = parts->of[SPLIT_TRAIN];
    if (parts->count == 0 || !are_flat(parts) || source == FROM_FIRST_WORD || source == FROM_NAME)
        return true;
    const bool is_class = source == FROM_FOLDER
                              ? parts->others > 0 || parts->count == 1
                              : parts->others > 0 && parts->count == 1 && !parts->rival.first;
    if (is_class && source == FROM_AUTO && names_give_classes(train.first, train.end))
        return fail_usage(
            err,
            "%.*s may be a class, like the folders beside it (class_from: folder), or "
            "the training set, with classes in names such as %s (class_from: name or first_word)",
            SPAN(folder_path(train)), base_name(train.first->name));
    if (is_class)
        *parts = (struct parts){0};
    return true;
}

bool images_make_set(const struct data_file *first, const struct data_file *end)
{
    const char *example = NULL;
    size_t named = 0, unnamed = 0;
    for (const struct data_file *file = first; file && file < end; file++) {
        if (!is_image_file(file))
            continue;
        example = example ? example : file->name;
        const size_t folder = (size_t)(base_name(example) - example);
        if (base_name(file->name) != file->name + folder ||
            strncmp(file->name, example, folder) != 0)
            return true;
        const struct span class = class_by_usual_name(file->name + folder);
        unnamed += class.length == 0;
        named += !spans_equal(class, class_by_usual_name(example + folder));
    }
    return unnamed == 0 && named > 1;
}

struct span class_folder_of(const char *name, size_t inner)
{
    const size_t length = strcspn(name + inner, "/");
    return (struct span){name + inner, name[inner + length] ? length : 0};
}

static bool has_subfolder(struct folder folder, struct span name)
{
    FOR_EACH_SUBFOLDER (child, folder)
        if (spans_equal(folder_name(child), name))
            return true;
    return false;
}

/* Goes down through train/train/ and test/images/, unless that is a class of the training set. */
static struct folder unwrap_part(struct folder part, struct folder train, enum class_source source)
{
    for (struct folder child; sole_subfolder(part, &child); part = child) {
        const struct span name = folder_name(child);
        const bool wraps = spans_equal(name, folder_name(part)) ||
                           split_named(name) < SPLIT_COUNT || span_is_among(name, GENERIC_NAMES),
                   may_be_class = train.first
                                      ? has_subfolder(train, name)
                                      : source == FROM_FOLDER && count_subfolders(child) == 0;
        if (!wraps || may_be_class)
            break;
    }
    return part;
}

/* The last folder that holds everything is a class, unless its name or the config says otherwise.
 */
static struct folder unwrap_set(struct folder set, enum class_source source)
{
    for (struct folder child; sole_subfolder(set, &child); set = child) {
        if (count_subfolders(child) == 0 &&
            (source == FROM_FOLDER ||
             (source == FROM_AUTO && !span_is_among(folder_name(child), GENERIC_NAMES))))
            break;
    }
    return set;
}

static void place(struct folder folder, enum split split, size_t root_length)
{
    for (struct data_file *file = folder.first; file < folder.end; file++) {
        file->split = split;
        file->root_length = root_length;
        file->inner = folder.length;
    }
}

/* With no test/, a folder that has the classes of train/ may well be the test set. */
static bool check_no_stray_part(const struct parts *parts, struct folder train, struct error *err)
{
    FOR_EACH_SUBFOLDER (child, parts->root) {
        if (parts->of[SPLIT_TEST].first || is_in_part(child.first, parts))
            continue;
        FOR_EACH_SUBFOLDER (inner, child)
            if (has_subfolder(train, folder_name(inner)))
                return fail_usage(
                    err,
                    "%.*s has the classes of %.*s, and may be a part of the set; rename "
                    "it test or val, or pass it over with ignore",
                    SPAN(folder_path(child)), SPAN(folder_path(train)));
    }
    return true;
}

static bool leave_out_the_rest(struct dataset_index *dataset, struct folder all,
                               const struct parts *parts, struct error *err)
{
    const struct folder root = parts->root;
    if (parts->rival.first)
        return fail_two_sets(parts->of[parts->contested].first, parts->rival.first, err);
    if (images_make_set(all.first, root.first) || images_make_set(root.end, all.end))
        return fail_two_sets(root.first, all.first < root.first ? all.first : root.end, err);
    for (struct data_file *file = all.first; file < all.end; file++) {
        if (is_in_part(file, parts))
            continue;
        const size_t start = file >= root.first && file < root.end ? root.length : 0,
                     folder = class_folder_of(file->name, start).length;
        if (folder > 0)
            dataset_leave_out(dataset, file, "%.*s/ is not named like train/, val/ or test/",
                              (int)(start + folder), file->name);
        else
            dataset_leave_out(dataset, file, "outside train/, val/ and test/");
    }
    return true;
}

bool layout_find(struct image_layout *layout, struct dataset_index *dataset, struct error *err)
{
    const struct folder all = {dataset->files.items, dataset->files.items + dataset->files.count};
    const enum class_source source = dataset->options.class_from;
    struct parts parts = {0};
    if (!find_root(all, true, &parts, err) || !settle_train_as_class(&parts, source, err))
        return false;
    *layout = (struct image_layout){.has_parts = parts.count > 0};
    if (!layout->has_parts) {
        const struct folder set = layout->splits[SPLIT_TRAIN] = unwrap_set(all, source);
        place(set, SPLIT_TRAIN, set.length);
        return true;
    }
    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        if (parts.of[split].first)
            layout->splits[split] =
                unwrap_part(parts.of[split], layout->splits[SPLIT_TRAIN], source);
        place(layout->splits[split], split, parts.root.length);
    }
    layout->main = parts.of[SPLIT_TRAIN].first ? SPLIT_TRAIN : SPLIT_TEST;
    dataset->has_test_folder = parts.of[SPLIT_TEST].first != NULL;
    return leave_out_the_rest(dataset, all, &parts, err) &&
           check_no_stray_part(&parts, layout->splits[SPLIT_TRAIN], err);
}
