#include "federation/backlog.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/size.h"

void backlog_release(struct backlog *self)
{
    json_decref(self->dealt_with);
    free(self->items);
}

bool backlog_restart(struct backlog *self, const struct checkpoint *model, struct error *err)
{
    self->count = 0;
    json_decref(self->dealt_with);
    return checkpoint_get_json(model, DEALT_WITH_KEY, &self->dealt_with, err);
}

int64_t last_dealt_with(const json_t *dealt_with, int64_t id)
{
    const json_t *round = json_array_get(dealt_with, (size_t)id);
    return json_is_integer(round) ? json_integer_value(round) : -1;
}

void backlog_offer(struct backlog *self, struct late_update update)
{
    if (update.round <= last_dealt_with(self->dealt_with, update.id))
        return;
    struct error ignored;
    struct late_update *items =
        grow(self->items, &self->capacity, self->count + 1, sizeof *items, &ignored);
    self->is_incomplete |= !items;
    if (items)
        (self->items = items)[self->count++] = update;
}

static int by_id_and_round(const void *first, const void *second)
{
    const struct late_update *a = first, *b = second;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id)
                          : (a->round > b->round) - (a->round < b->round);
}

bool backlog_sort(struct backlog *self, struct error *err)
{
    size_t distinct = 0;
    if (self->count > 1)
        qsort(self->items, self->count, sizeof *self->items, by_id_and_round);
    for (size_t i = 0; i < self->count; i++)
        if (distinct == 0 || by_id_and_round(&self->items[i], &self->items[distinct - 1]) != 0)
            self->items[distinct++] = self->items[i];
    self->count = distinct;
    return !self->is_incomplete || fail_memory(err);
}

size_t backlog_count_usable(const struct backlog *self)
{
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++)
        count += self->items[i].is_usable;
    return count;
}

bool backlog_settle(const struct backlog *self, const bool *delivered, size_t workers,
                    int64_t round, struct checkpoint *model, struct error *err)
{
    json_t *record = json_array();
    for (size_t id = 0, next = 0; id < workers; id++) {
        int64_t last = last_dealt_with(self->dealt_with, (int64_t)id);
        for (; next < self->count && self->items[next].id == (int64_t)id; next++)
            last = self->items[next].round;
        record = json_appended(record, json_integer(delivered[id] ? round : last));
    }
    const bool recorded =
        record ? checkpoint_set_json(model, DEALT_WITH_KEY, record, err) : fail_memory(err);
    json_decref(record);
    return recorded;
}
