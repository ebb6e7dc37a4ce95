#include "offline/census.h"

#include <stdlib.h>
#include <string.h>

#include "data/identities.h"
#include "data/reread.h"
#include "update/counts.h"

/* Examples must come person by person. */
struct tally {
    double counts[TALLY];
    uint64_t last;
};

struct moments {
    struct tally tally;
    long double sum, squares;
    double values[2]; /* The first two that differ. */
    struct tally cells[2];
    bool has_more;
};

/* Of one split. */
struct census {
    struct dataset_index *dataset;
    enum split split;
    struct checkpoint *counts;
    struct allocations memory;
    const struct member *members;
    size_t count;

    struct shape *sizes; /* Of each picture. */
    double *levels;
    float *features; /* [example][feature], of a set that has them, but no table. */
};

static void tally_add(struct tally *tally, const struct census *self, size_t place)
{
    const uint64_t person = has_people(self->dataset) ? self->members[place].key : place;
    tally->counts[PEOPLE] += tally->counts[EXAMPLES]++ == 0 || person != tally->last;
    tally->last = person;
}

static struct tally tally_of_all(const struct census *self)
{
    struct tally all = {0};
    for (size_t place = 0; place < self->count; place++)
        tally_add(&all, self, place);
    return all;
}

static void moments_add(struct moments *moments, const struct census *self, size_t place,
                        double value)
{
    const size_t cell = moments->cells[0].counts[EXAMPLES] > 0 && value != moments->values[0];
    moments->has_more |=
        moments->cells[cell].counts[EXAMPLES] > 0 && value != moments->values[cell];
    moments->values[cell] = value;
    tally_add(&moments->cells[cell], self, place);
    tally_add(&moments->tally, self, place);
    moments->sum += value;
    moments->squares += (long double)value * value;
}

/* Gives the room after the first tally. */
static double *add_vector(struct census *self, const char *kind, const char *name,
                          struct tally first, size_t more, struct error *err)
{
    char *whole = format_text(err, "%s/%s%s", split_name(self->split), kind, name);
    double *values =
        whole ? counts_add_zeros(self->counts, make_printable(whole), TALLY + more, err) : NULL;
    free(whole);
    return values ? (double *)memcpy(values, first.counts, sizeof first.counts) + TALLY : NULL;
}

static bool add_tallies(struct census *self, const char *kind, const struct tally *tallies,
                        size_t count, struct error *err)
{
    double *values = add_vector(self, kind, "", tally_of_all(self), count * TALLY, err);
    for (size_t i = 0; values && i < count; i++)
        memcpy(values + i * TALLY, tallies[i].counts, sizeof tallies->counts);
    return values != NULL;
}

static bool add_moments(struct census *self, const char *kind, const char *name,
                        struct moments moments, struct error *err)
{
    double *cells =
        add_vector(self, kind, name, moments.tally, 2 * (size_t)(TALLY + WIDE_DIGITS), err);
    if (!cells)
        return false;
    for (size_t i = 0; !moments.has_more && moments.cells[1].counts[EXAMPLES] > 0 && i < 2; i++)
        memcpy(cells + (moments.values[i] > moments.values[1 - i] ? TALLY : 0),
               moments.cells[i].counts, sizeof moments.cells[i].counts);
    double *digits = cells + FIRST_DIGIT - TALLY;
    return ((wide_split((double)moments.sum, digits) &&
             wide_split((double)moments.squares, digits + WIDE_DIGITS)) ||
            fail_usage(err,
                       "the column '%.80s' has numbers too large to sum; pass it over with ignore",
                       name));
}

static bool count_classes(struct census *self, struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    const bool is_multilabel = dataset->options.task == TASK_MULTILABEL;
    const size_t classes = json_array_size(dataset->classes), count = classes << is_multilabel;
    struct tally *tallies = allocate_in(&self->memory, count, sizeof *tallies, err);
    for (size_t place = 0; tallies && place < self->count; place++) {
        const struct member *member = &self->members[place];
        if (!is_multilabel)
            tally_add(&tallies[member->label], self, place);
        for (size_t label = 0; is_multilabel && label < classes; label++)
            tally_add(&tallies[label + (targets_of(dataset, self->split, member->image)[label] > 0
                                            ? 0
                                            : classes)],
                      self, place);
    }
    return tallies && add_tallies(self, "classes", tallies, count, err);
}

static void count_levels(double *levels, const struct raster *raster,
                         const struct preparation *preparation)
{
    const bool is_plain = raster->type == SAMPLE_U8 && !pixel_range_applies(preparation, SAMPLE_U8);
    for (ptrdiff_t colour = 0; colour < COLOURS; colour++, levels += LEVELS) {
        for (size_t row = 0; row < raster->height; row++) {
            const uint8_t *at = raster_pixel(raster, row, 0) + colour * raster->channel_step;
            for (size_t column = 0; column < raster->width; column++, at += raster->pixel_step)
                levels[is_plain
                           ? *at
                           : level_of(sample_value(at, raster->type), raster->type, preparation)]++;
        }
    }
}

static bool look_at(void *context, const struct contents *contents, size_t index, size_t place,
                    struct error *err)
{
    const struct census *self = context;
    const struct preparation *preparation = &self->dataset->options.preparation;
    const struct raster raster = contents_raster(contents, index);
    const size_t width = json_array_size(self->dataset->features);
    for (size_t i = 0; self->features && i < width; i++)
        self->features[place * width + i] =
            (float)sample_value(raster.origin + i * sample_bytes(raster.type), raster.type);
    if (self->features)
        return true;
    self->sizes[place] = (struct shape){1, raster.height, raster.width};
    if (!raster_check_range(&raster, preparation, err))
        return false;
    count_levels(self->levels, &raster, preparation);
    return true;
}

static bool look_at_all(struct census *self, struct error *err)
{
    const struct selection all = whole_split(self->dataset, self->split);
    return all.count == 0 || dataset_reread(self->dataset, &all, 1, PART_INPUT, look_at, self, err);
}

static bool measure_pictures(struct census *self, struct error *err)
{
    struct tally bands[SIZE_BANDS] = {0};
    struct moments heights = {0}, widths = {0};
    if (!(self->sizes = allocate_in(&self->memory, self->count, sizeof *self->sizes, err)) ||
        !(self->levels =
              add_vector(self, "intensities", "", tally_of_all(self), COLOURS * LEVELS, err)) ||
        !look_at_all(self, err))
        return false;
    for (size_t place = 0; place < self->count; place++) {
        const struct shape size = self->sizes[self->members[place].image];
        size_t band = 0;
        while (band + 1 < SIZE_BANDS && max_size(size.height, size.width) > (size_t)SMALLEST_BAND
                                                                                << band)
            band++;
        tally_add(&bands[band], self, place);
        moments_add(&heights, self, place, (double)size.height);
        moments_add(&widths, self, place, (double)size.width);
    }
    return add_tallies(self, "sizes", bands, SIZE_BANDS, err) &&
           add_moments(self, "side/", "height", heights, err) &&
           add_moments(self, "side/", "width", widths, err);
}

/* Each example has a float for each name: at its index in `values`, or else at its place. */
static bool measure_floats(struct census *self, const json_t *names, const float *values,
                           const uint32_t *places, struct error *err)
{
    const size_t width = json_array_size(names);
    bool done = true;
    for (size_t column = 0; done && column < width; column++) {
        struct moments moments = {0};
        for (size_t place = 0; place < self->count; place++) {
            const size_t index = self->members[place].image;
            moments_add(&moments, self, place,
                        values[(places ? places[index] : index) * width + column]);
        }
        done = add_moments(self, "column/", json_string_value(json_array_get(names, column)),
                           moments, err);
    }
    return done;
}

static bool measure_features(struct census *self, struct error *err)
{
    const json_t *names = self->dataset->features;
    return (self->features = allocate_in(&self->memory, self->count,
                                         json_array_size(names) * sizeof(float), err)) &&
           look_at_all(self, err) && measure_floats(self, names, self->features, NULL, err);
}

/* A column with any text is no column of numbers. */
static bool measure_columns(struct census *self, struct error *err)
{
    struct dataset_index *dataset = self->dataset;
    const size_t count = dataset->columns.size / sizeof(struct number_column);
    struct moments *columns = allocate_in(&self->memory, count, sizeof *columns, err);
    struct bytes *rows =
        allocate_in(&self->memory, self->count + dataset->copies[self->split], sizeof *rows, err);
    if (!columns || !rows)
        return false;
    FOR_EACH_FILE (file, &dataset->files)
        if (file->split == self->split && file->images == 1)
            rows[file->first] = file->numbers;
    for (size_t place = 0; place < self->count; place++) {
        const struct bytes row = rows[dataset->places[self->split][self->members[place].image]];
        for (size_t i = 0; i < row.size / sizeof(struct numbered_cell); i++) {
            const struct numbered_cell cell = ((const struct numbered_cell *)row.data)[i];
            moments_add(&columns[cell.column], self, place, cell.value);
        }
    }
    for (size_t i = 0; i < count; i++) {
        const struct number_column column =
            ((const struct number_column *)dataset->columns.data)[i];
        if (!column.fault) {
            if (!add_moments(self, "column/", column.heading, columns[i], err))
                return false;
        } else if (self->split == SPLIT_TRAIN &&
                   (column.has_digits || columns[i].tally.counts[EXAMPLES] > 0)) {
            dataset_warn(dataset, "'%.80s' is left out of the statistics: %s", column.heading,
                         column.fault);
        }
    }
    return true;
}

static bool count_split(struct census *self, bool in_full, struct error *err)
{
    const struct dataset_index *dataset = self->dataset;
    const enum task task = dataset->options.task;
    if (!add_tallies(self, "all", NULL, 0, err) ||
        ((task == TASK_MULTICLASS || task == TASK_MULTILABEL) && !count_classes(self, err)))
        return false;
    return !in_full ||
           ((dataset->floats || measure_pictures(self, err)) &&
            (task != TASK_REGRESSION ||
             measure_floats(self, dataset->classes, dataset->targets[self->split],
                            dataset->places[self->split], err)) &&
            (dataset->columns.size > 0 || !dataset->features ? measure_columns
                                                             : measure_features)(self, err));
}

bool take_census(struct dataset_index *dataset, bool in_full, struct checkpoint *counts,
                 struct error *err)
{
    bool done = true;
    for (enum split split = 0; done && split < SPLIT_COUNT; split++) {
        struct member *members = draw_members(dataset, split, 0, err);
        struct census self = {dataset, split, counts, .members = members, dataset->counts[split]};
        done = members && count_split(&self, in_full, err);
        allocations_release(&self.memory);
        free(members);
    }
    return done;
}
