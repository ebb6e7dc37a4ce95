#include "data/holdout.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "data/identities.h"

enum holdout_rule holdout_rule_for(const struct dataset_index *dataset, const struct config *config)
{
    if (config->validation_fraction == 0 || dataset->counts[SPLIT_VALIDATION] > 0)
        return HOLD_OUT_NONE;
    return dataset->groups && config->partition != PARTITION_GROUP ? HOLD_OUT_GROUPS
                                                                   : HOLD_OUT_IMAGES;
}

struct drawing {
    struct holdout *holdout;
    const struct member *first, *end;
    double fraction;
    size_t (*counts)[2]; /* For each class, its images that train and that validate. */
    size_t trained_units, workers;
    bool is_private; /* Then no image may move another, or epsilon would be for two. */
};

static bool is_drawn(const struct drawing *self, const struct member *unit)
{
    return (double)unit->key * 0x1p-64 < self->fraction;
}

static bool validates(const struct drawing *self, const struct member *unit)
{
    return self->holdout->marks[unit->image];
}

static struct name name_of_unit(const struct member *unit)
{
    return name_of("%016" PRIx64, unit->key);
}

static void change_sides(struct drawing *self, const struct member *unit)
{
    const bool from = validates(self, unit);
    for (const struct member *end = unit_end(unit, self->end); unit < end; unit++) {
        self->holdout->marks[unit->image] = !from;
        self->counts[unit->label][from]--;
        self->counts[unit->label][!from]++;
    }
    self->trained_units = from ? self->trained_units + 1 : self->trained_units - 1;
}

/* Whether one of the unit's classes has no image on that side. */
static bool lacks_class(const struct drawing *self, const struct member *unit, bool side)
{
    for (const struct member *end = unit_end(unit, self->end); unit < end; unit++)
        if (self->counts[unit->label][side] == 0)
            return true;
    return false;
}

static bool is_needed_to_train(const struct drawing *self, const struct member *unit)
{
    return self->trained_units < self->workers || lacks_class(self, unit, false);
}

/* The draws nearest to the threshold give way: the highest below it, and the lowest above. */
static void keep_classes_on_both_sides(struct drawing *self)
{
    for (const struct member *unit = self->end; unit > self->first;) {
        unit--;
        if ((unit == self->first || unit[-1].key != unit->key) && validates(self, unit) &&
            is_needed_to_train(self, unit))
            change_sides(self, unit);
    }
    for (const struct member *unit = self->first; unit < self->end;
         unit = unit_end(unit, self->end)) {
        if (validates(self, unit) || !lacks_class(self, unit, true))
            continue;
        change_sides(self, unit);
        if (is_needed_to_train(self, unit))
            change_sides(self, unit);
    }
}

static bool list_exceptions(const struct drawing *self, struct error *err)
{
    json_t *exceptions = self->holdout->exceptions = json_or_fail(json_object(), err);
    for (const struct member *unit = self->first; exceptions && unit < self->end; unit++)
        if (validates(self, unit) != is_drawn(self, unit) &&
            json_object_set_new(exceptions, name_of_unit(unit).text,
                                json_boolean(validates(self, unit))) != 0)
            return fail_memory(err);
    return exceptions != NULL;
}

static bool draw(struct drawing *self, struct error *err)
{
    const json_t *exceptions = self->holdout->exceptions;
    for (const struct member *member = self->first; member < self->end; member++) {
        const json_t *exception =
            exceptions ? json_object_get(exceptions, name_of_unit(member).text) : NULL;
        const bool side = exception ? json_is_true(exception) : is_drawn(self, member);
        self->holdout->marks[member->image] = side;
        self->counts[member->label][side]++;
        self->trained_units += !side && (member == self->first || member[-1].key != member->key);
    }
    if (exceptions)
        return true;
    if (!self->is_private)
        keep_classes_on_both_sides(self);
    return list_exceptions(self, err);
}

bool holdout_draw(struct dataset_index *dataset, const struct config *config, struct error *err)
{
    struct holdout *holdout = &dataset->holdout;
    if (holdout->rule == HOLD_OUT_NONE || holdout->rule == HOLD_OUT_SHUFFLED)
        return true;
    const size_t count = dataset->counts[SPLIT_TRAIN];
    struct member *members = draw_members(dataset, SPLIT_TRAIN, (uint64_t)config->seed, err);
    if (!members)
        return false;
    struct drawing self = {
        holdout,
        members,
        members + count,
        config->validation_fraction,
        allocate(json_array_size(dataset->classes), sizeof *self.counts, err),
        .workers = config->partition == PARTITION_OWN ? 1 : (size_t)config->num_partitions,
        .is_private = config_withholds_scores(config)};
    const bool drawn =
        self.counts && (holdout->marks = allocate(count, sizeof(bool), err)) && draw(&self, err);
    free(self.counts);
    free(members);
    return drawn;
}
