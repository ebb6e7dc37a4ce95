#include "data/people.h"

#include <stdlib.h>

#include "data/identities.h"

bool people_list(struct people *self, const struct images *images, struct error *err)
{
    const size_t count = images->count;
    *self = (struct people){allocate(count, sizeof *self->members, err), count,
                            allocate(count, sizeof *self->drawn, err)};
    if (!self->members || !self->drawn)
        return false;
    for (uint32_t i = 0; i < count; i++)
        self->members[i] = (struct member){images->people[i], i};
    qsort(self->members, count, sizeof *self->members, by_key_and_image);
    return true;
}

void people_release(struct people *self)
{
    free(self->members);
    free(self->drawn);
}

size_t people_draw(struct people *self, const uint32_t *indices, size_t count)
{
    size_t drawn = 0;
    for (size_t i = 0; i < count; i++) {
        const struct member *each = self->members + indices[i];
        if (each > self->members && each[-1].key == each->key)
            continue;
        for (const struct member *end = unit_end(each, self->members + self->count); each < end;
             each++)
            self->drawn[drawn++] = each->image;
    }
    return drawn;
}
