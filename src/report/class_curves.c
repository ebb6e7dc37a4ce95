#include "report/class_curves.h"

#include <stdlib.h>

#include "evaluate/cases.h"
#include "evaluate/class_scores.h"
#include "report/cells.h"
#include "report/measures.h"
#include "report/plot.h"

static const struct kind {
    const char *key, *x, *y;
    const char *area, *area_title; /* Or NULL, and then the points are marked. */
    bool has_diagonal;
} kinds[] = {
    {"roc", "1 − specificity", "Sensitivity", "auc", "AUC", true},
    {"precision_recall", "Recall (sensitivity)", "Precision (PPV)", "average_precision", "AP"},
    {"calibration", "Predicted probability", "Observed share", .has_diagonal = true},
};

struct plotter {
    const struct panel *panel;
    const struct kind *kind;
    bool by_person;
    struct allocations memory;
    struct bytes lines;
};

static const json_t *classes_of(const struct plotter *self, const struct history *run)
{
    return json_object_get(self->by_person ? json_object_get(run->outcome, PER_PERSON_KEY)
                                           : run->outcome,
                           PER_CLASS_KEY);
}

/* A group's later seeds have no label, and so are drawn faintly. */
static bool add_lines(struct plotter *self, const struct group *group, size_t label,
                      struct error *err)
{
    const bool is_single = self->panel->count == 1;
    for (size_t seed = 0; seed < group->count; seed++) {
        const json_t *entry = json_array_get(classes_of(self, group->runs[seed]), label),
                     *curve = json_object_get(json_object_get(entry, "curves"), self->kind->key),
                     *xs = json_array_get(curve, 0), *ys = json_array_get(curve, 1);
        if (json_array_size(xs) == 0)
            continue;
        struct name *name = allocate_in(&self->memory, 1, sizeof *name, err);
        const struct line line = {
            allocate_in(&self->memory, json_array_size(xs), sizeof(struct point), err),
            json_array_size(xs), is_single ? label : (size_t)(group - self->panel->groups),
            name && seed == 0 ? name->text : NULL, !self->kind->area};
        if (!name || !line.points || !bytes_append(&self->lines, &line, sizeof line, err))
            return false;
        *name = is_single ? shortened(json_text_at(entry, "name"), LONGEST_CLASS)
                          : name_of("%s", group->label);
        if (self->kind->area && group->count == 1 &&
            json_is_number(json_object_get(entry, self->kind->area)))
            append_text(name->text, sizeof name->text, ", %s %.3f", self->kind->area_title,
                        json_number_at(entry, self->kind->area));
        for (size_t i = 0; i < line.count; i++)
            line.points[i] = (struct point){json_number_value(json_array_get(xs, i)),
                                            json_number_value(json_array_get(ys, i))};
    }
    return true;
}

/* Of the lines so far. `class` is "" for a plot of all. */
static bool finish_plot(struct plotter *self, json_t *list, const char *class, struct error *err)
{
    char name[400] = "", corner[400] = "";
    append_text(name, sizeof name, "%s%s%s", self->kind->key, self->by_person ? "_per_person" : "",
                *class ? "_" : "");
    append_as_file_name(name, sizeof name, span_of(class));
    append_text(corner, sizeof corner, "%s%s%s%s", shortened(class, LONGEST_CLASS).text,
                *class ? "; " : "", class_basis(self->panel).text,
                self->by_person ? ", for each person" : "");
    const struct titles titles = {self->kind->x,      self->kind->y, corner,
                                  self->panel->title, true,          self->kind->has_diagonal};
    const size_t count = self->lines.size / sizeof(struct line);
    self->lines.size = 0;
    return count == 0 ||
           plot_append(list, name, titles, (const void *)self->lines.data, count, err);
}

static bool add_plots(struct plotter *self, json_t *list, struct error *err)
{
    const struct history *first = self->panel->groups->runs[0];
    FOR_EACH_GROUP (group, self->panel)
        first = json_array_size(classes_of(self, first)) > 0 ? first : group->runs[0];
    const json_t *classes = classes_of(self, first);
    const bool is_single = self->panel->count == 1;
    bool added = true;
    for (size_t label = 0; added && label < json_array_size(classes); label++) {
        FOR_EACH_GROUP (group, self->panel)
            added = added && add_lines(self, group, label, err);
        if (added && (!is_single || label + 1 == json_array_size(classes)))
            added = finish_plot(
                self, list, is_single ? "" : json_text_at(json_array_get(classes, label), "name"),
                err);
    }
    return added;
}

bool add_class_curves(json_t *list, const struct panel *panel, struct error *err)
{
    bool added = true;
    for (size_t i = 0; added && i < 2 * COUNT_OF(kinds); i++) {
        struct plotter self = {panel, &kinds[i % COUNT_OF(kinds)], i >= COUNT_OF(kinds)};
        added = add_plots(&self, list, err);
        allocations_release(&self.memory);
        free(self.lines.data);
    }
    return added;
}
