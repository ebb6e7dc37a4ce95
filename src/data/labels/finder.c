#include "data/labels/finder.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "data/codecs/decode.h"
#include "data/labels/layout.h"

struct stem {
    struct span path; /* Without the extension. */
    struct data_file *image;
};

/* DICOM is there because a table often outlives the conversion of its images. */
static struct span without_extension(const char *name)
{
    const bool has_one = names_image(name) || has_extension(name, "dcm");
    return (struct span){name, has_one ? (size_t)(strrchr(name, '.') - name) : strlen(name)};
}

/* Counted from the end. A slash, and the path's start, come before all else. */
static int letter_at(struct span path, size_t back)
{
    const int letter = back < path.length ? (unsigned char)path.text[path.length - 1 - back] : '/';
    return letter == '/' ? 0 : tolower(letter);
}

static int compare_ends(struct span first, struct span second, size_t length)
{
    for (size_t back = 0; back < length; back++)
        if (letter_at(first, back) != letter_at(second, back))
            return letter_at(first, back) - letter_at(second, back);
    return 0;
}

static int by_end(const void *first, const void *second)
{
    const struct stem *one = first, *other = second;
    const int order =
        compare_ends(one->path, other->path, max_size(one->path.length, other->path.length));
    return order ? order : strcmp(one->image->name, other->image->name);
}

/* FNV-1a. */
static size_t bucket_of(const struct finder *finder, struct span path)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t back = 0; letter_at(path, back); back++)
        hash = (hash ^ (uint64_t)letter_at(path, back)) * 0x100000001b3U;
    return hash % finder->buckets;
}

bool finder_create(struct finder *finder, const struct file_list *images, struct error *err)
{
    const size_t buckets = 2 * images->count + 1;
    *finder = (struct finder){allocate(images->count, sizeof *finder->stems, err),
                              allocate(buckets + 1, sizeof *finder->starts, err), buckets};
    uint32_t *starts = finder->starts;
    if (!finder->stems || !starts)
        return false;
    FOR_EACH_FILE (image, images)
        starts[bucket_of(finder, without_extension(image->name))]++;
    for (size_t i = 0; i < buckets; i++)
        starts[i + 1] += starts[i];
    FOR_EACH_FILE (image, images) {
        const struct span path = without_extension(image->name);
        finder->stems[--starts[bucket_of(finder, path)]] = (struct stem){path, image};
    }
    for (size_t i = 0; i < buckets; i++)
        if (starts[i + 1] - starts[i] > 1)
            qsort(finder->stems + starts[i], starts[i + 1] - starts[i], sizeof *finder->stems,
                  by_end);
    return true;
}

void finder_release(struct finder *finder)
{
    free(finder->stems);
    free(finder->starts);
}

void finder_expect(const struct finder *finder, const char *cell, size_t step)
{
    const uint32_t *start = &finder->starts[bucket_of(finder, without_extension(cell))];
    if (step == 0) {
        __builtin_prefetch(start);
        return;
    }
    for (size_t i = start[0]; i < min_size(start[1], start[0] + 2); i++) {
        const struct stem *stem = &finder->stems[i];
        if (step == 1) {
            __builtin_prefetch(stem);
            continue;
        }
        __builtin_prefetch(stem->path.text);
        __builtin_prefetch(stem->path.text + stem->path.length);
        __builtin_prefetch(stem->image);
        __builtin_prefetch(&stem->image->is_left_out);
        __builtin_prefetch(&stem->image->line);
    }
}

enum split split_of_table(const char *table)
{
    const char *base = base_name(table), *folder = base > table ? base - 1 : base;
    while (folder > table && folder[-1] != '/')
        folder--;
    const size_t stem = strcspn(base, ".");
    size_t last_word = stem;
    while (last_word > 0 && !strchr("_- ", base[last_word - 1]))
        last_word--;
    enum split named = split_named((struct span){base, strcspn(base, "._- ")});
    if (named == SPLIT_COUNT)
        named = split_named((struct span){base + last_word, stem - last_word});
    if (strcasestr(base, "submi")) /* Kaggle's sample has made-up labels. */
        return SPLIT_COUNT;
    return named < SPLIT_COUNT || base == table
               ? named
               : split_named((struct span){folder, (size_t)(base - 1 - folder)});
}

struct query {
    const char *path, *table;
    enum split split;    /* The table's. */
    bool may_end_deeper; /* Else the path must be all of the image's. */
};

/* How well an image with the right ending fits; 0 for not at all. */
static int fitness(const struct stem *stem, struct span wanted, struct query query)
{
    const char *name = stem->image->name;
    const size_t folder = (size_t)(base_name(query.table) - query.table),
                 lead = stem->path.length - wanted.length;
    const bool beside = strncmp(name, query.table, folder) == 0;
    if (stem->path.length < wanted.length || (lead > 0 && !query.may_end_deeper) ||
        (stem->image->split == SPLIT_TEST && strncasecmp(base_name(query.table), "train", 5) == 0 &&
         !strchr(query.path, '/')))
        return 0;
    return 1 + 32 * !stem->image->is_left_out + 16 * (stem->image->split == query.split) +
           8 * beside + 4 * (beside && lead == folder) +
           2 * (strncmp(name + lead, wanted.text, wanted.length) == 0) +
           (strcmp(name + lead, query.path) == 0);
}

static struct match find_ending(const struct finder *finder, struct span wanted, struct query query)
{
    const size_t bucket = bucket_of(finder, wanted), end = finder->starts[bucket + 1];
    size_t low = finder->starts[bucket];
    for (size_t high = end; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (compare_ends(finder->stems[middle].path, wanted, wanted.length + 1) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    struct match match = {0};
    int best = 1;
    for (const struct stem *stem = finder->stems + low;
         stem < finder->stems + end && compare_ends(stem->path, wanted, wanted.length + 1) == 0;
         stem++) {
        const int fit = fitness(stem, wanted, query);
        if (fit > best)
            match = (struct match){stem->image};
        else if (fit == best && match.image)
            match.rival = stem->image;
        best = fit > best ? fit : best;
    }
    return match;
}

struct match finder_find(const struct finder *finder, const char *cell, const char *table)
{
    char path[PATH_MAX];
    if (!*cell || !memccpy(path, cell, '\0', sizeof path))
        return (struct match){0};
    for (char *slash = path; (slash = strchr(slash, '\\'));)
        *slash = '/';
    /* A path from another machine may begin with anything, and any path may begin above the set. */
    const bool is_foreign = *path == '/' || *path == '~' || strstr(path, ":/");
    struct query query = {path, table, split_of_table(table), true};
    for (const char *slash;; query.path = slash + 1) {
        struct match match = find_ending(finder, span_of(query.path), query);
        if (!match.image)
            match = find_ending(finder, without_extension(query.path), query);
        if (match.image || !(slash = strchr(query.path, '/')))
            return match;
        query.may_end_deeper = is_foreign || (query.may_end_deeper && *query.path == '.');
    }
}
