#include "report/clinical_tables.h"

#include <string.h>

#include "evaluate/cases.h"
#include "evaluate/class_scores.h"
#include "evaluate/intervals.h"
#include "evaluate/pooling.h"
#include "evaluate/small_cells.h"
#include "report/cells.h"
#include "report/measures.h"

enum { MAX_LISTED_CLASSES = 64 };

struct column {
    const char *key, *title;
    double scale;
};

enum listing { OF_ALL, BY_CLASS, AT_THRESHOLD };

/* A NULL key ends each. */
static const struct column *const columns[] = {
    [OF_ALL] = (const struct column[]){{"accuracy", "Accuracy, %", 100},
                                       {"balanced_accuracy", "Balanced accuracy, %", 100},
                                       {"auc", "AUC", 1},
                                       {NULL}},
    [BY_CLASS] = (const struct column[]){{"sensitivity", "Sensitivity, %", 100},
                                         {"specificity", "Specificity, %", 100},
                                         {"ppv", "PPV, %", 100},
                                         {"npv", "NPV, %", 100},
                                         {"auc", "AUC", 1},
                                         {"average_precision", "Average precision", 1},
                                         {NULL}},
};

struct view {
    const struct panel *panel;
    enum listing listing;
    bool by_person;
    const struct group *reference; /* Whose figures are subtracted, or NULL. */
};

static const json_t *scores_of(const struct view *self, const struct history *run)
{
    return self->by_person ? json_object_get(run->outcome, PER_PERSON_KEY) : run->outcome;
}

static const json_t *class_at(const json_t *scores, const char *list, size_t label)
{
    return json_array_get(json_object_get(scores, list), label);
}

static const json_t *entry_of(const struct view *self, const json_t *scores, size_t label)
{
    const json_t *entry = self->listing == OF_ALL ? scores : class_at(scores, PER_CLASS_KEY, label);
    return self->listing == AT_THRESHOLD ? json_object_get(entry, "at_threshold") : entry;
}

/* For each of the group's seeds, its scores or their difference; null where there are none. */
static json_t *list_scores(const struct view *self, const struct group *group)
{
    json_t *list = json_array();
    for (size_t i = 0; i < group->count; i++) {
        const struct history *run = group->runs[i], *other = paired_run(self->reference, run);
        json_t *scores = (json_t *)scores_of(self, run);
        if (!self->reference || !scores)
            list = json_appended(list, scores ? json_incref(scores) : json_null());
        else if (other && scores_of(self, other) && have_same_examples(run, other))
            list = json_appended(
                list, scores_difference(scores, scores_of(self, other), &(struct error){0}));
    }
    return list;
}

/* Seeds vary in more than who was tested, so several have their deviation in an interval's place.
 */
static struct name figure_cell(const struct view *self, const json_t *seeds, size_t label,
                               const struct column *column)
{
    struct cell cell = {.runs = json_array_size(seeds)};
    const json_t *entry = NULL;
    for (size_t i = 0; i < cell.runs; i++)
        spread_add(&cell.spread,
                   json_number_or_nan(entry = entry_of(self, json_array_get(seeds, i), label),
                                      column->key),
                   1);
    if (cell.runs != 1 || cell.spread.weight == 0)
        return format_cell(cell, column->scale, self->reference ? SIGNED : PLAIN);
    const json_t *bounds = json_object_get(json_object_get(entry, INTERVALS_KEY), column->key);
    const int decimals = column->scale == 1 ? 3 : 1;
    const struct name figure =
        name_of(self->reference ? "%+.*f" : "%.*f", decimals, column->scale * cell.spread.mean);
    return !json_is_number(json_array_get(bounds, 0))
               ? figure
               : name_of(self->reference ? "%s (%.*f to %.*f)" : "%s (%.*f–%.*f)", figure.text,
                         decimals, column->scale * json_number_value(json_array_get(bounds, 0)),
                         decimals, column->scale * json_number_value(json_array_get(bounds, 1)));
}

static struct name count_cell(const struct view *self, const json_t *seeds, size_t label)
{
    const json_t *scores = json_array_get(seeds, 0);
    if (self->listing == AT_THRESHOLD) {
        const double threshold =
            json_number_or_nan(class_at(scores, PER_CLASS_KEY, label), "threshold");
        return json_array_size(seeds) > 1 ? name_of("by seed")
               : isnan(threshold)         ? name_of(UNKNOWN)
               : threshold > 0.99         ? name_of("1 - %.2g", 1 - threshold)
                                          : name_of("%.3g", threshold);
    }
    const json_t *count = json_object_get(
        self->listing == OF_ALL ? scores : class_at(scores, "classes", label), "pictures");
    return count ? name_of("%lld", json_integer_value(count))
                 : name_of("%s", self->reference ? "" : UNKNOWN);
}

/* Without seeds, the head. */
static json_t *with_figures(json_t *row, const struct view *self, const json_t *seeds, size_t label)
{
    row = with_text(row, seeds                           ? count_cell(self, seeds, label).text
                         : self->listing == AT_THRESHOLD ? "Threshold"
                         : self->by_person               ? "People"
                                                         : "Examples");
    for (const struct column *column = columns[self->listing != OF_ALL]; column->key; column++)
        row = with_text(row, seeds ? figure_cell(self, seeds, label, column).text : column->title);
    return row;
}

/* It has a row only if it has such figures; those of all classes only for their intervals. */
static bool is_listed(const struct view *self, const json_t *seeds, size_t label)
{
    bool has = false;
    for (size_t i = 0; i < json_array_size(seeds); i++) {
        const json_t *entry = entry_of(self, json_array_get(seeds, i), label);
        has |= self->listing == OF_ALL && !self->by_person
                   ? json_array_size(seeds) == 1 && json_object_get(entry, INTERVALS_KEY)
                   : json_is_object(entry) && !json_object_get(entry, PARTIAL_KEY);
    }
    return has;
}

static json_t *list_rows(const struct view *self, const json_t *groups)
{
    const bool by_class = self->listing != OF_ALL;
    json_t *rows =
        json_appended(json_array(), with_figures(by_class ? json_pack("[ss]", "Class", "Method")
                                                          : json_pack("[s]", "Method"),
                                                 self, NULL, 0));
    for (size_t label = 0; label < (by_class ? MAX_LISTED_CLASSES : 1); label++) {
        for (size_t i = 0; i < json_array_size(groups); i++) {
            const json_t *seeds = json_array_get(groups, i), *first = json_array_get(seeds, 0);
            if (!is_listed(self, seeds, label) ||
                (by_class && class_at(first, PER_CLASS_KEY, MAX_LISTED_CLASSES)))
                continue;
            json_t *row =
                by_class ? with_text(json_array(),
                                     shortened(json_text_at(class_at(first, PER_CLASS_KEY, label),
                                                            "name"),
                                               LONGEST_CLASS)
                                         .text)
                         : json_array();
            rows = json_appended(rows, with_figures(with_text(row, self->panel->groups[i].label),
                                                    self, seeds, label));
        }
    }
    return rows;
}

static json_t *list_notes(const struct view *self)
{
    bool has_intervals = false, has_people = false, is_repeated = false, lacks_some = false;
    FOR_EACH_GROUP (group, self->panel) {
        const json_t *outcome = group->runs[0]->outcome;
        has_intervals |= group->count == 1 && json_object_get(outcome, RESAMPLED_KEY);
        has_people |= json_object_get(outcome, PER_PERSON_KEY) != NULL;
        is_repeated |= group->count > 1;
        lacks_some |= has_small_cells(outcome);
    }
    const struct note notes[] = {
        {has_intervals && has_people, "In brackets: 95% intervals, from resampling people."},
        {has_intervals && !has_people, "In brackets: 95% intervals, from resampling examples, or "
                                       "people at a site that has a group_column."},
        {is_repeated, "Mean ± sample standard deviation over the seeds."},
        {self->by_person,
         "A person's examples with the same truth count as one, with their mean probabilities."},
        {self->listing == BY_CLASS && !self->reference, "Each class is held against all others."},
        {self->listing == AT_THRESHOLD, "A threshold is the probability with the best sum of "
                                        "sensitivity and specificity on the validation data."},
        {lacks_some,
         "Warning: the figures by class lack the sites that withheld theirs under min_cell."},
    };
    return with_notes(json_array(), notes, COUNT_OF(notes));
}

static json_t *with_table(json_t *tables, const struct view *self)
{
    static const char *const titles[] = {"With intervals", "By class", "At thresholds"};
    json_t *groups = json_array();

    FOR_EACH_GROUP (group, self->panel)
        groups = json_appended(groups,
                               group == self->reference ? json_array() : list_scores(self, group));
    json_t *rows = groups ? list_rows(self, groups) : NULL;
    json_decref(groups);
    if (json_array_size(rows) == 1) {
        json_decref(rows);
        return tables;
    }
    drop_empty_columns(rows);
    char title[600] = "";
    if (self->reference)
        append_text(title, sizeof title, "Difference from '%s'%s", self->reference->label,
                    self->listing == BY_CLASS ? ", by class" : "");
    else
        append_text(title, sizeof title, "%s", titles[self->listing]);
    append_text(title, sizeof title, " (%s%s)", class_basis(self->panel).text,
                self->by_person ? ", for each person" : "");
    return json_appended(tables, make_table(title, self->panel->title, rows, list_notes(self)));
}

/* The one that trained alone, or else the first. */
static const struct group *reference_of(const struct panel *panel)
{
    FOR_EACH_GROUP (group, panel)
        if (group->baseline)
            return group->baseline;
    return panel->groups;
}

json_t *with_clinical_tables(json_t *tables, const struct panel *panel)
{
    for (int by_person = 0; by_person < 2; by_person++) {
        for (enum listing listing = OF_ALL; listing <= AT_THRESHOLD; listing++)
            tables = with_table(tables, &(struct view){panel, listing, by_person});
        for (enum listing listing = OF_ALL; listing <= BY_CLASS; listing++)
            tables =
                with_table(tables, &(struct view){panel, listing, by_person, reference_of(panel)});
    }
    return tables;
}
