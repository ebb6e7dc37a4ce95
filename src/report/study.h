/* Which runs repeat each other, and which may be compared. */
#pragma once

#include "report/history.h"

/* Runs that differ only in their seed. */
struct group {
    const struct history **runs;
    size_t count;
    char label[400], full_label[400]; /* The first is short. */
    const struct group *baseline;     /* The most alike that trained alone, or NULL. */
};

/* Groups with the same images, divided in the same way. */
struct panel {
    struct group *groups;
    size_t count;
    char title[400];
};

struct study {
    const struct histories *all;
    struct panel *panels;
    size_t count;
};

#define FOR_EACH_GROUP(each, panel)                                                               \
    for (const struct group *(each) = (panel)->groups; (each) < (panel)->groups + (panel)->count; \
         (each)++)

/* Borrows the histories. Release whether it succeeds or not. */
bool study_create(struct study *study, const struct histories *all, struct error *err);
void study_release(struct study *study);

/* The group's run with this one's seed, and so its partitions; or NULL. The group may be NULL. */
const struct history *paired_run(const struct group *group, const struct history *run);

/* Whether their last figures are of the same kind of data, and as many of each class. */
bool have_same_examples(const struct history *run, const struct history *other);

/* The names of the settings in which the runs differ. */
json_t *varying_settings(const struct histories *all);

/* As one would write it in a config. */
struct name setting_text(const json_t *value);

json_t *study_json(const struct study *study, struct error *err);
