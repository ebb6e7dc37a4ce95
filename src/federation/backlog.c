#include "federation/backlog.h"

#include <stdlib.h>

#include "base/memory.h"
#include "run/sampling.h"

void backlog_release(struct backlog *self)
{
    json_decref(self->dealt_with);
    free(self->items);
}

bool backlog_restart(struct backlog *self, int64_t *leader, struct error *err)
{
    const struct run *run = self->run;
    self->count = 0;
    json_decref(self->dealt_with);
    if (!checkpoint_get_json(run->model, DEALT_WITH_KEY, &self->dealt_with, err))
        return false;
    *leader = 0;
    for (int64_t id = run->config->num_partitions - 1; self->dealt_with && id >= 0; id--)
        if (last_dealt_with(self->dealt_with, id) == run->round - 1)
            *leader = id;
    return true;
}

int64_t last_dealt_with(const json_t *dealt_with, int64_t id)
{
    const json_t *round = json_array_get(dealt_with, (size_t)id);
    return json_is_integer(round) ? json_integer_value(round) : -1;
}

void backlog_offer(struct backlog *self, int64_t id, int64_t round)
{
    const struct config *config = self->run->config;
    if (!config_is_asynchronous(config) || round <= last_dealt_with(self->dealt_with, id) ||
        !is_sampled(config, round, id))
        return;
    const struct late_update update = {id, round,
                                       self->run->round - round <= config->max_staleness};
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

struct quorum_rule backlog_quorum(const struct backlog *self, int64_t round_timeout_ms)
{
    const struct config *config = self->run->config;
    size_t needed = (size_t)config_min_workers(config);
    for (size_t i = 0; i < self->count && needed > 0; i++)
        needed -= self->items[i].is_usable;
    return (struct quorum_rule){needed, config_is_asynchronous(config) ? 0 : round_timeout_ms};
}

bool backlog_settle(const struct backlog *self, const bool *delivered, struct checkpoint *model,
                    struct error *err)
{
    if (!config_is_asynchronous(self->run->config))
        return true;
    json_t *record = json_array();
    for (size_t id = 0, next = 0; id < (size_t)self->run->config->num_partitions; id++) {
        int64_t last = last_dealt_with(self->dealt_with, (int64_t)id);
        for (; next < self->count && self->items[next].id == (int64_t)id; next++)
            last = self->items[next].round;
        record = json_appended(record, json_integer(delivered[id] ? self->run->round : last));
    }
    const bool recorded =
        record ? checkpoint_set_json(model, DEALT_WITH_KEY, record, err) : fail_memory(err);
    json_decref(record);
    return recorded;
}
