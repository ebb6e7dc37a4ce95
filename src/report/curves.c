#include "report/curves.h"

#include <ctype.h>
#include <stdlib.h>

#include "evaluate/figures.h"
#include "evaluate/pooling.h"
#include "report/measures.h"
#include "report/plot.h"
#include "report/spread.h"

/* A lone run's plot also shows its workers one by one, if they are no more than this. */
enum { MAX_SHOWN_WORKERS = 20 };

struct quantity {
    struct name name, title;
    const char *combined_key; /* In the combined model's metrics, or NULL. */
    struct name worker_key;   /* In the records, which serve where there are no such metrics. */
    const char *weight_key; /* Of a record in the mean. NULL to add them all up, from the start. */
    double scale;
    bool is_nonadditive;
};

struct sample {
    double epoch;
    struct spread spread;
};

/* In the order of the epochs. */
struct series {
    struct sample *samples;
    size_t count, capacity;
};

static bool series_add(struct series *self, double epoch, double value, double weight,
                       struct error *err)
{
    size_t low = 0;
    for (size_t high = self->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (self->samples[middle].epoch < epoch)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == self->count || self->samples[low].epoch != epoch) {
        struct sample *samples =
            grow(self->samples, &self->capacity, self->count + 1, sizeof *samples, err);
        if (!samples)
            return false;
        memmove(samples + low + 1, samples + low, (self->count++ - low) * sizeof *samples);
        samples[low] = (struct sample){epoch};
        self->samples = samples;
    }
    spread_add(&self->samples[low].spread, value, weight);
    return true;
}

static bool add_records(struct series *series, const json_t *records, const char *key,
                        const struct quantity *quantity, struct error *err)
{
    size_t index;
    const json_t *record;
    json_array_foreach (records, index, record) {
        const double value = quantity->scale * json_number_or_nan(record, key),
                     weight =
                         quantity->weight_key ? json_number_at(record, quantity->weight_key) : 1;
        if (fabs(value) < 1e100 &&
            !series_add(series, json_number_at(record, "epoch"), value, fmax(weight, 1), err))
            return false;
    }
    return true;
}

static bool add_run(struct series *seeds, const struct history *run,
                    const struct quantity *quantity, struct error *err)
{
    if (!quantity->weight_key && !has_all_records(run)) /* A part of a total would pass for all. */
        return true;
    struct series own = {0};
    const bool is_combined = quantity->combined_key && scheme_of(run->run.config)->aggregates;
    bool added =
        !is_combined || add_records(&own, run->metrics, quantity->combined_key, quantity, err);
    for (size_t id = 0; added && !is_combined && id < json_array_size(run->workers); id++)
        added = add_records(&own, json_array_get(run->workers, id), quantity->worker_key.text,
                            quantity, err);
    for (size_t id = 0; added && !quantity->weight_key && id < json_array_size(run->leading); id++)
        added = add_records(&own, json_array_get(run->leading, id), quantity->worker_key.text,
                            quantity, err);
    double total = 0;
    for (size_t i = 0; added && i < own.count; i++) {
        const struct sample sample = own.samples[i];
        total += sample.spread.mean * sample.spread.weight;
        added = series_add(seeds, sample.epoch, quantity->weight_key ? sample.spread.mean : total,
                           1, err);
    }
    free(own.samples);
    return added;
}

/* An epoch that only some seeds reached is left out, since their mean is no continuation. */
static bool make_line(struct line *line, struct series *series, size_t runs, struct error *err)
{
    line->points = allocate(series->count, sizeof *line->points, err);
    for (size_t i = 0; line->points && i < series->count; i++) {
        const struct sample sample = series->samples[i];
        if (sample.spread.weight >= (double)runs)
            line->points[line->count++] = (struct point){
                sample.epoch, sample.spread.mean, runs > 1 ? spread_deviation(sample.spread) : 0};
    }
    return line->points != NULL;
}

static bool group_line(struct line *line, const struct group *group,
                       const struct quantity *quantity, struct error *err)
{
    struct series seeds = {0};
    bool made = true;
    for (size_t i = 0; made && i < group->count; i++)
        made = add_run(&seeds, group->runs[i], quantity, err);
    made = made && make_line(line, &seeds, group->count, err);
    free(seeds.samples);
    return made;
}

static bool worker_line(struct line *line, const json_t *records, const struct quantity *quantity,
                        struct error *err)
{
    struct series own = {0};
    const bool made = add_records(&own, records, quantity->worker_key.text, quantity, err) &&
                      make_line(line, &own, 1, err);
    free(own.samples);
    return made;
}

static struct name validation_basis(const struct panel *panel)
{
    struct name basis = {""};
    FOR_EACH_GROUP (group, panel) {
        for (size_t i = 0; i < group->count; i++) {
            size_t index;
            const json_t *metrics;
            json_array_foreach (group->runs[i]->metrics, index, metrics) {
                const struct name own =
                    name_of("on %s", scores_basis(metrics, group->runs[i]->run.config).text);
                if (*basis.text && strcmp(basis.text, own.text) != 0)
                    return name_of("on samples that vary from point to point");
                basis = own;
            }
        }
    }
    return basis;
}

static struct name records_basis(const struct panel *panel)
{
    FOR_EACH_GROUP (group, panel)
        for (size_t i = 0; i < group->count; i++)
            if (group->runs[i]->lacks_records)
                return name_of("only of the workers whose records were read");
    return (struct name){""};
}

/* A line that is made from the workers' records is their mean. */
static struct name corner_note(const struct panel *panel, const struct quantity *quantity)
{
    struct name basis = (quantity->combined_key ? validation_basis : records_basis)(panel);
    bool has_mean = !quantity->combined_key;
    FOR_EACH_GROUP (group, panel) {
        has_mean |= !scheme_of(group->runs[0]->run.config)->aggregates;
        if (quantity->combined_key && quantity->is_nonadditive &&
            json_object_get(json_array_get(group->runs[0]->metrics, 0), PARTIAL_KEY))
            basis = name_of("some sites withheld it");
    }
    return quantity->is_nonadditive && has_mean
               ? name_of("%s%s%smean of sites", basis.text, *basis.text ? "; " : "",
                         quantity->combined_key ? "alone: " : "")
               : basis;
}

static bool add_plot(json_t *list, const struct panel *panel, struct quantity quantity,
                     struct error *err)
{
    const json_t *workers = panel->groups->runs[0]->workers;
    const bool shows_workers = panel->count == 1 && panel->groups->count == 1 &&
                               quantity.weight_key && json_array_size(workers) <= MAX_SHOWN_WORKERS;
    const size_t count = panel->count + (shows_workers ? json_array_size(workers) : 0);
    struct line *lines = allocate(count, sizeof *lines, err);
    bool made = lines != NULL, is_empty = true;
    for (size_t i = 0; made && i < count; i++) {
        if (i < panel->count) {
            lines[i] = (struct line){.style = i, .label = panel->groups[i].label};
            made = group_line(&lines[i], &panel->groups[i], &quantity, err);
        } else {
            made =
                worker_line(&lines[i], json_array_get(workers, i - panel->count), &quantity, err);
        }
        is_empty &= lines[i].count == 0;
    }
    made = made && (is_empty ||
                    plot_append(list, quantity.name.text,
                                (struct titles){"Epoch", quantity.title.text,
                                                corner_note(panel, &quantity).text, panel->title},
                                lines, count, err));
    for (size_t i = 0; lines && i < count; i++)
        free(lines[i].points);
    free(lines);
    return made;
}

static struct quantity quantity_of(const struct panel *panel, const char *key, bool validates)
{
    struct measure measure = measure_of(panel, key);
    char *title = measure.title.text;
    if (strcmp(title, key) != 0 && islower((unsigned char)title[1]))
        *title = (char)tolower((unsigned char)*title);
    const bool tests = panel->groups->runs[0]->run.config->is_simulation;
    struct quantity quantity = {
        name_of(!validates ? "training_"
                : tests    ? "test_"
                           : "validation_"),
        name_of("%s %s",
                !validates ? "Training"
                : tests    ? "Test"
                           : "Validation",
                title),
        validates ? key : NULL,
        name_of("%s%s", validates ? "validation_" : "", site_figure_name(key)),
        validates ? "validation_samples" : "samples",
        measure.scale,
        is_nonadditive(key) && !starts_with(key, SITE_MEAN)};
    append_as_file_name(quantity.name.text, sizeof quantity.name.text, span_of(key));
    return quantity;
}

static bool add_plots(json_t *list, const struct panel *panel, json_t *keys, bool validates,
                      struct error *err)
{
    bool added = json_or_fail(keys, err) != NULL;
    for (size_t i = 0; added && i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        added = (!validates && starts_with(key, "validation_")) ||
                add_plot(list, panel, quantity_of(panel, key, validates), err);
    }
    json_decref(keys);
    return added;
}

json_t *panel_curves(const struct panel *panel, const struct histories *all, struct error *err)
{
    const struct quantity sent = {{"sent"}, {"Sent so far by all, MB"}, NULL, {"bytes_sent"}, NULL,
                                  1e-6},
                          drift = {{"drift"}, {"Drift from the combined model"},
                                   NULL,      {"drift"},
                                   "samples", 1};
    const bool is_private = panel->groups->runs[0]->run.config->privacy != PRIVACY_NONE;
    const char *settings = is_private ? "learning_rate delta" : "learning_rate";
    json_t *list = json_or_fail(json_array(), err);
    const bool plotted = list && add_plots(list, panel, measure_keys(panel, false), true, err) &&
                         add_plots(list, panel, histories_figures(all, settings), false, err) &&
                         add_plot(list, panel, sent, err) && add_plot(list, panel, drift, err);
    return json_keep_if(list, plotted);
}
