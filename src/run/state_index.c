#include "run/state_index.h"

#include <stdlib.h>

#include "base/text.h"
#include "run/names.h"

bool state_index_start(struct state_index *self, struct id_range ids, struct error *err)
{
    *self = (struct state_index){
        ids, allocate((size_t)(ids.last - ids.first + 1), sizeof *self->rounds, err)};
    return self->rounds != NULL;
}

void state_index_release(struct state_index *self)
{
    for (int64_t id = self->ids.first; self->rounds && id <= self->ids.last; id++)
        free(self->rounds[id - self->ids.first].data);
    free(self->rounds);
}

static int64_t *rounds_of(const struct state_index *self, int64_t id, size_t *count)
{
    const struct bytes *rounds = &self->rounds[id - self->ids.first];
    *count = rounds->size / sizeof(int64_t);
    return (int64_t *)rounds->data;
}

void state_index_add(struct state_index *self, int64_t id, int64_t round)
{
    struct error ignored;
    if (self && !bytes_append(&self->rounds[id - self->ids.first], &round, sizeof round, &ignored))
        self->is_known = false;
}

void state_index_remove(struct state_index *self, int64_t id, int64_t round)
{
    if (!self)
        return;
    size_t count, left = 0;
    int64_t *rounds = rounds_of(self, id, &count);
    for (size_t i = 0; i < count; i++)
        if (rounds[i] != round)
            rounds[left++] = rounds[i];
    self->rounds[id - self->ids.first].size = left * sizeof *rounds;
}

void state_index_forget(struct state_index *self)
{
    if (self)
        self->is_known = false;
}

static void note_state(void *context, const char *name)
{
    struct state_index *self = context;
    int64_t numbers[2];
    if (match_numbers(name, CLIENT_STATE_PATTERN, numbers) && numbers[0] >= self->ids.first &&
        numbers[0] <= self->ids.last)
        state_index_add(self, numbers[0], numbers[1]);
}

static bool list(struct state_index *self, struct storage *storage, struct error *err)
{
    for (int64_t id = self->ids.first; id <= self->ids.last; id++)
        self->rounds[id - self->ids.first].size = 0;
    self->is_known = true;
    self->is_known = storage_list(storage, STATE_FOLDER, note_state, self, err) &&
                     (self->is_known || fail_memory(err));
    return self->is_known;
}

bool state_index_find(struct state_index *self, struct storage *storage, int64_t id, int64_t before,
                      int64_t *round, struct error *err)
{
    *round = -1;
    if (!self->is_known && !list(self, storage, err))
        return false;
    size_t count;
    const int64_t *rounds = rounds_of(self, id, &count);
    for (size_t i = 0; i < count; i++)
        if (rounds[i] < before && rounds[i] > *round)
            *round = rounds[i];
    return true;
}
