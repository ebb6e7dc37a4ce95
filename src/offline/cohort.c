#include "offline/cohort.h"

#include <stdlib.h>
#include <string.h>

#include "offline/census.h"
#include "update/counts.h"

static bool has_small_cell(const struct tensor *vector, int64_t least)
{
    const char *what = strchr(vector->name, '/');
    if (!what || starts_with(vector->name, WITHHELD_PREFIX))
        return false;
    const double *values = vector->data;
    const size_t end = is_among(what + 1, "classes sizes")
                           ? vector->count
                           : min_size(strchr(what + 1, '/') ? FIRST_DIGIT : TALLY, vector->count);
    bool has = false;
    for (size_t at = PEOPLE; at < end; at += TALLY)
        has |= values[at] > 0 && values[at] < (double)least;
    return has;
}

/* Adds a vector under another name to those of `into`. */
static bool add_as(struct checkpoint *into, const char *prefix, const char *name, double *values,
                   size_t count, struct error *err)
{
    struct tensor renamed = {format_text(err, "%s%s", prefix, name), .count = count,
                             .data = values};
    const bool added = renamed.name && counts_add(into, &(struct checkpoint){&renamed, 1}, err);
    free(renamed.name);
    return added;
}

bool census_withhold(struct checkpoint *counts, int64_t least, int64_t id, int64_t sites,
                     struct error *err)
{
    struct checkpoint *notes = checkpoint_create(err);
    double *who = allocate((size_t)sites + 1, sizeof *who, err);
    bool done = notes && who;
    for (size_t i = 0; done && i < counts->count; i++) {
        const struct tensor *vector = &counts->tensors[i];
        if (!has_small_cell(vector, least))
            continue;
        memset(vector->data, 0, vector->bytes);
        who[id] = 1;
        done = add_as(notes, WITHHELD_PREFIX, vector->name, who, (size_t)sites + 1, err);
    }
    done = done && counts_add(counts, notes, err);
    checkpoint_destroy(notes);
    free(who);
    return done;
}

/* NULL unless it has at least so many values. */
static const double *find(const struct cohort *self, const char *split, const char *what,
                          size_t count)
{
    const struct tensor *vector = checkpoint_find(self->total, name_of("%s/%s", split, what).text);
    return vector && vector->count >= count ? vector->data : NULL;
}

static json_t *describe_tally(const struct cohort *self, json_t *name, const double *tally)
{
    json_t *counts[TALLY];
    for (size_t i = 0; i < TALLY; i++)
        counts[i] = self->shows[i] && tally
                        ? json_integer((json_int_t)fmin(fmax(tally[i], 0), 0x1p53))
                        : json_null();
    return json_pack("{so so so}", "name", name, "people", counts[PEOPLE], "examples",
                     counts[EXAMPLES]);
}

static json_t *name_band(const struct cohort *self, size_t band)
{
    (void)self;
    const int end = SMALLEST_BAND << band;
    return band == 0                ? json_sprintf("up to %d", end)
           : band + 1 == SIZE_BANDS ? json_sprintf("over %d", end / 2)
                                    : json_sprintf("%d to %d", end / 2 + 1, end);
}

static json_t *name_class(const struct cohort *self, size_t label)
{
    return json_incref(json_array_get(self->classes, label));
}

/* Those whom it lacks come last, without a name. If it lacks all, each count is unknown. */
static json_t *list_tallies(const struct cohort *self, const char *split, const char *what,
                            size_t count, json_t *(*name)(const struct cohort *, size_t))
{
    const double *values = find(self, split, what, (1 + count) * TALLY),
                 *all = find(self, split, "all", TALLY);
    const bool is_exact = self->noise == 0;
    json_t *list = json_array();
    for (size_t i = 0; values && i < count; i++)
        list = json_appended(
            list,
            describe_tally(self, name(self, i),
                           is_exact && values[EXAMPLES] == 0 ? NULL : values + (1 + i) * TALLY));
    if (values && is_exact && values[EXAMPLES] < all[EXAMPLES])
        list = json_appended(list, describe_tally(self, json_null(),
                                                  (double[]){all[PEOPLE] - values[PEOPLE],
                                                             all[EXAMPLES] - values[EXAMPLES]}));
    return list;
}

static json_t *list_moments(const struct cohort *self, const char *split, const char *kind)
{
    const struct name prefix = name_of("%s/%s", split, kind);
    json_t *list = json_array();
    for (size_t i = 0; i < self->total->count; i++) {
        const struct tensor *vector = &self->total->tensors[i];
        if (!starts_with(vector->name, prefix.text) ||
            vector->count != FIRST_DIGIT + 2 * WIDE_DIGITS)
            continue;
        const double *values = vector->data, count = values[EXAMPLES],
                     sum = wide_join(values + FIRST_DIGIT),
                     squares = wide_join(values + FIRST_DIGIT + WIDE_DIGITS),
                     spread = squares - sum * sum / count;
        /* So little of the squares is rounding, which cannot be told from a spread. */
        const double deviation = spread > 1e-12 * squares ? sqrt(spread / (count - 1))
                                 : spread < 1e-15 * squares || squares == 0 ? 0 / (count - 1)
                                                                            : NAN;
        list = json_appended(list, json_pack("{so sI so so}", "name",
                                             json_safe_string(vector->name + strlen(prefix.text)),
                                             "examples", (json_int_t)fmin(count, 0x1p53), "mean",
                                             json_real_or_null(sum / count), "deviation",
                                             json_real_or_null(count > 1 ? deviation : NAN)));
    }
    return list;
}

static json_t *describe_split(const struct cohort *self, const char *split)
{
    json_t *entry = describe_tally(self, json_string(split), find(self, split, "all", TALLY));
    entry =
        json_with(entry, "classes",
                  list_tallies(self, split, "classes", json_array_size(self->classes), name_class));
    entry = json_with(entry, "sizes", list_tallies(self, split, "sizes", SIZE_BANDS, name_band));
    entry = json_with(entry, "sides", list_moments(self, split, "side/"));
    return json_with(entry, "columns", list_moments(self, split, "column/"));
}

static json_t *list_intensities(const struct cohort *self)
{
    const double *values = find(self, "all", "intensities", TALLY + COLOURS * LEVELS);
    json_t *colours = json_array();
    for (size_t colour = 0; values && colour < COLOURS; colour++) {
        json_t *levels = json_array();
        for (size_t level = 0; level < LEVELS; level++)
            levels = json_appended(levels, json_integer((json_int_t)fmin(
                                               values[TALLY + colour * LEVELS + level], 0x1p53)));
        colours = json_appended(colours, levels);
    }
    return colours;
}

/* A site of null stands for the sum. */
static json_t *list_withheld(const struct checkpoint *total)
{
    json_t *list = json_array();
    for (size_t i = 0; i < total->count; i++) {
        const struct tensor *vector = &total->tensors[i];
        for (size_t id = 0; starts_with(vector->name, WITHHELD_PREFIX) && id < vector->count; id++)
            if (((const double *)vector->data)[id] > 0)
                list = json_appended(
                    list,
                    json_pack("{so so}", "site",
                              id + 1 < vector->count ? json_integer((json_int_t)id) : json_null(),
                              "what", json_safe_string(vector->name + strlen(WITHHELD_PREFIX))));
    }
    return list;
}

/* Noise makes a few of a split that nobody has. */
static bool is_there(const struct cohort *self, const char *split)
{
    const double *all = find(self, split, "all", TALLY);
    return all && all[self->shows[EXAMPLES] ? EXAMPLES : PEOPLE] > 4 * self->noise;
}

static bool sum_splits(const struct cohort *self, struct error *err)
{
    struct checkpoint *sums = checkpoint_create(err);
    bool added = sums != NULL;
    for (size_t i = 0; added && i < self->total->count; i++) {
        const struct tensor *vector = &self->total->tensors[i];
        const int length = (int)strcspn(vector->name, "/");
        if (is_there(self, name_of("%.*s", length, vector->name).text))
            added = add_as(sums, "all", vector->name + length, vector->data, vector->count, err);
    }
    added = added && counts_add(self->total, sums, err);
    checkpoint_destroy(sums);
    return added;
}

json_t *cohort_describe(struct cohort self, struct error *err)
{
    const char *const names[] = {split_name(SPLIT_TRAIN), split_name(SPLIT_VALIDATION),
                                 split_name(SPLIT_TEST), "all"};
    if (!sum_splits(&self, err))
        return NULL;
    json_t *splits = json_array();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (is_there(&self, names[i]))
            splits = json_appended(splits, describe_split(&self, names[i]));
    return json_build(err, "{so so so}", "splits", splits, "intensities", list_intensities(&self),
                      "withheld", list_withheld(self.total));
}
