#include "data/identities.h"

#include <sodium.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/text.h"

uint64_t identity_of(const void *bytes, size_t size)
{
    static const uint8_t key[crypto_shorthash_siphash24_KEYBYTES];
    uint8_t hash[crypto_shorthash_siphash24_BYTES];
    crypto_shorthash_siphash24(hash, bytes, size, key);
    return read_little_endian(hash, sizeof hash);
}

/* Works for members too, which begin with their key. */
static int by_key(const void *first, const void *second)
{
    const uint64_t one = *(const uint64_t *)first, other = *(const uint64_t *)second;
    return (one > other) - (one < other);
}

static uint64_t hash_at(const struct data_file *file, size_t index)
{
    return file->hashes ? file->hashes[index] : file->hash;
}

static bool refuse_copies(size_t copies, size_t all, enum split split, const char *example,
                          struct error *err)
{
    return fail_usage(err,
                      "%zu of the %zu %s examples are copies of training examples, as in %s, so a "
                      "score on them would mean nothing; replace them, or pass them over with "
                      "ignore",
                      copies, all, split_name(split), example);
}

static bool report_copies(struct dataset_index *dataset, enum split split, const char *example,
                          struct error *err)
{
    const size_t copies = dataset->copies[split], all = copies + dataset->counts[split];
    if (2 * copies > all)
        return refuse_copies(copies, all, split, example, err);
    dataset_warn(dataset, "left out %zu of the %zu %s examples, as in %s: %s", copies, all,
                 split_name(split), example,
                 copies > 1 ? "they are copies of training examples"
                            : "it is a copy of a training example");
    return true;
}

/* Two people can have the same row of a few numbers. Leaving those out would skew the score. */
static bool may_coincide(const struct dataset_index *dataset)
{
    return dataset->floats && shape_positions(dataset->shape) == 1;
}

/* Chance makes a new row equal a training row about as often as it makes those equal each other. */
static bool often_coincide(const uint64_t *sorted, size_t count)
{
    size_t twins = 0;
    for (size_t i = 0; i < count; i++)
        twins +=
            (i > 0 && sorted[i - 1] == sorted[i]) || (i + 1 < count && sorted[i + 1] == sorted[i]);
    return 4 * twins >= count;
}

/* `trained` has the training images' hashes, in order. */
static bool identify_split(struct dataset_index *dataset, enum split split, const uint64_t *trained,
                           struct error *err)
{
    size_t kept = 0, copies = 0;
    const char *example = NULL;
    if (!(dataset->identities[split] = allocate(dataset->counts[split], sizeof(uint64_t), err)) ||
        !(dataset->places[split] = allocate(dataset->counts[split], sizeof(uint32_t), err)))
        return false;
    FOR_EACH_FILE (file, &dataset->files) {
        for (size_t i = 0; file->split == split && i < file->images; i++) {
            const uint64_t hash = hash_at(file, i);
            if (split != SPLIT_TRAIN && !dataset->options.is_unlabelled &&
                bsearch(&hash, trained, dataset->counts[SPLIT_TRAIN], sizeof hash, by_key)) {
                example = copies++ > 0 ? example : file->name;
                if (!may_coincide(dataset))
                    continue;
            }
            dataset->identities[split][kept] =
                file->group && !dataset->options.groups_are_clients ? file->group : hash;
            dataset->labels[split][kept] = dataset->labels[split][file->first + i];
            dataset->places[split][kept++] = (uint32_t)(file->first + i);
        }
    }
    dataset->copies[split] = dataset->counts[split] - kept;
    dataset->counts[split] = kept;
    if (may_coincide(dataset) && 2 * copies > kept &&
        !often_coincide(trained, dataset->counts[SPLIT_TRAIN]))
        return refuse_copies(copies, kept, split, example, err);
    if (example && may_coincide(dataset))
        dataset_warn(dataset,
                     "%zu of the %zu %s examples, as in %s, equal a training example; they are "
                     "kept, so remove them unless that is by chance",
                     copies, kept, split_name(split), example);
    return dataset->copies[split] == 0 || report_copies(dataset, split, example, err);
}

bool dataset_identify(struct dataset_index *dataset, struct error *err)
{
    uint64_t *trained = allocate(dataset->counts[SPLIT_TRAIN], sizeof *trained, err);
    if (!trained)
        return false;
    FOR_EACH_FILE (file, &dataset->files)
        for (size_t i = 0; file->split == SPLIT_TRAIN && i < file->images; i++)
            trained[file->first + i] = hash_at(file, i);
    if (dataset->counts[SPLIT_TEST] + dataset->counts[SPLIT_VALIDATION] > 0)
        qsort(trained, dataset->counts[SPLIT_TRAIN], sizeof *trained, by_key);
    bool identified = true;
    for (enum split split = 0; identified && split < SPLIT_COUNT; split++)
        identified = identify_split(dataset, split, trained, err);
    free(trained);
    return identified;
}

int by_key_and_image(const void *first, const void *second)
{
    const struct member *one = first, *other = second;
    return one->key != other->key ? by_key(one, other) : one->image < other->image ? -1 : 1;
}

struct member *draw_members(const struct dataset_index *dataset, enum split split, uint64_t seed,
                            struct error *err)
{
    struct member *members = allocate(dataset->counts[split], sizeof *members, err);
    if (!members)
        return NULL;
    for (uint32_t i = 0; i < dataset->counts[split]; i++)
        members[i] = (struct member){
            random_stream(seed, 0, dataset->identities[split][i], PURPOSE_VALIDATION).state, i,
            dataset->labels[split][i]};
    qsort(members, dataset->counts[split], sizeof *members, by_key_and_image);
    return members;
}

const struct member *unit_end(const struct member *first, const struct member *end)
{
    const struct member *next = first;
    while (next < end && next->key == first->key)
        next++;
    return next;
}
