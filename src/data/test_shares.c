#include "data/test_shares.h"

#include <stdlib.h>

#include "data/identities.h"

struct sharing {
    size_t workers;
    double *trained; /* [class][worker]: training images. */
    double *owed;    /* [worker]: images that it should have had, and has not. */
};

/* Every worker earns its part of the unit, and the one that is owed most takes it whole. */
static uint32_t choose_owner(const struct sharing *self, uint32_t label, size_t size)
{
    const double *trained = self->trained + label * self->workers;
    double all = 0;
    for (size_t i = 0; i < self->workers; i++)
        all += trained[i];
    size_t owner = SIZE_MAX;
    for (size_t i = 0; i < self->workers; i++) {
        const double part = all > 0 ? trained[i] / all : 1 / (double)self->workers;
        self->owed[i] += part * (double)size;
        if (part > 0 && (owner == SIZE_MAX || self->owed[i] > self->owed[owner]))
            owner = i;
    }
    self->owed[owner] -= (double)size;
    return (uint32_t)owner;
}

static int by_class(const void *first, const void *second)
{
    const struct member *one = first, *other = second;
    if (one->label != other->label)
        return one->label < other->label ? -1 : 1;
    return (one->key > other->key) - (one->key < other->key);
}

/* Class by class, where a group counts as of its first image's. */
static void choose_owners(const struct sharing *self, struct member *members, size_t count,
                          uint32_t *owners)
{
    for (size_t i = 1; i < count; i++)
        if (members[i].key == members[i - 1].key)
            members[i].label = members[i - 1].label;
    qsort(members, count, sizeof *members, by_class);
    for (const struct member *unit = members; unit < members + count;) {
        const struct member *end = unit_end(unit, members + count);
        const uint32_t owner = choose_owner(self, unit->label, (size_t)(end - unit));
        for (; unit < end; unit++)
            owners[unit->image] = owner;
    }
}

bool share_out_split(struct partitions *shares, const struct dataset_index *dataset,
                     enum split split, const struct partitions *training, size_t workers,
                     struct error *err)
{
    const size_t count = dataset->counts[split], classes = json_array_size(dataset->classes);
    const struct sharing self = {workers, allocate(classes * workers, sizeof(double), err),
                                 allocate(workers, sizeof(double), err)};
    struct member *members = draw_members(dataset, split, 0, err);
    uint32_t *owners = allocate(count, sizeof *owners, err);
    *shares = (struct partitions){allocate(count, sizeof(uint32_t), err),
                                  allocate(workers + 1, sizeof(size_t), err)};
    const bool has_room =
        self.trained && self.owed && members && owners && shares->indices && shares->starts;
    if (has_room) {
        for (size_t i = 0; i < workers; i++)
            for (size_t at = training->starts[i]; at < training->starts[i + 1]; at++)
                self.trained[dataset->labels[SPLIT_TRAIN][training->indices[at]] * workers + i]++;
        choose_owners(&self, members, count, owners);
        partitions_fill(shares, workers, NULL, owners, count);
    }
    free(self.trained);
    free(self.owed);
    free(members);
    free(owners);
    return has_room;
}
