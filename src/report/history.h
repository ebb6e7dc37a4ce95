/* All that a run has recorded, gathered for a report. */
#pragma once

#include "run/stored_run.h"

struct history {
    char *name;
    struct run run;
    json_t *settings; /* Every one that the workers share, with num_epochs. */
    json_t *data;     /* Tells its data from any other, as far as the run knows them. */
    json_t *sites;    /* As its status lists them, with their names. */
    json_t *classes;  /* Their names, or NULL. */
    bool is_finished;
    bool has_incidents;
    bool has_own_roster;  /* Its signatures were held only against its own copy. */
    bool lacks_records;   /* Some are in a private_dir that we were not given. */
    double epsilon;       /* Of the final model, the largest if each has its own; or NaN. */
    int64_t lost_records; /* At least so many, of rounds that counted. */

    json_t *metrics;  /* The global model's, in round order. */
    json_t *workers;  /* For each id, its records in round order. */
    json_t *leading;  /* Likewise, the traffic of rounds that it only led. */
    json_t *warnings; /* Sentences on who was left out or an outlier, and on unpredicted classes. */
    json_t *final;    /* On the test data, or NULL. With `exchange: none`, a list by id. */
    json_t *outcome;  /* The last figures of a finished run, pooled if it trained alone; or NULL. */
    json_t *cross_site; /* The cells of that matrix. */
};

/* Starts as {0}, but for the two paths. */
struct histories {
    struct history *items;
    size_t count, capacity;
    const char *private_dir; /* To look for records in too, or NULL. */
    const char *roster;      /* That every run must be signed by, or NULL. */
    json_t *cohorts;         /* The different statistics that were found, or NULL. */
};

#define FOR_EACH_HISTORY(each, all)                   \
    for (const struct history *(each) = (all)->items; \
         (each) && (each) < (all)->items + (all)->count; (each)++)

/* Adds the run in this directory, or those of a sweep, and any statistics beside them. Release
 * whether it succeeds or not. */
bool histories_add(struct histories *all, const char *path, struct error *err);
void histories_release(struct histories *all);

/* The names of the figures in their records, except those in `known`, which has spaces between. */
json_t *histories_figures(const struct histories *all, const char *known);

static inline json_t *last_metrics(const struct history *run)
{
    return run->outcome ? run->outcome
                        : json_array_get(run->metrics, json_array_size(run->metrics) - 1);
}

static inline struct name history_site_label(const struct history *run, int64_t id)
{
    return site_label(id, json_text_at(json_array_get(run->sites, (size_t)id), "name"));
}

/* Else a total of times or of bytes would be too low. */
static inline bool has_all_records(const struct history *run)
{
    return !run->lacks_records && run->lost_records == 0;
}

/* Whether its sites were scored on data of their own, and not on common images. */
bool history_has_own_data(const struct history *history);
