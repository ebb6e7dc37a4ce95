/* All that a run has recorded, gathered for a report. */
#pragma once

#include <stdio.h>

#include "offline/stored_run.h"

struct history {
    const char *name; /* Borrowed. */
    struct stored_run run;
    json_t *metrics;  /* The global model's, in round order. */
    json_t *workers;  /* For each id, its records in round order. */
    json_t *warnings; /* Sentences on who was left out, or an outlier. */
    json_t *final;    /* NULL until the run ends. With `exchange: none`, a list by id. */
};

/* Release whether it succeeds or not. */
bool history_read(struct history *history, const char *path, struct error *err);
void history_release(struct history *history);

/* The names of the figures in their records, except those in `known`, which has spaces between. */
json_t *histories_figures(const struct history *histories, size_t count, const char *known);

json_t *histories_json(const struct history *histories, size_t count, struct error *err);
void write_html(FILE *out, const struct history *histories, size_t count);
void write_csv(FILE *out, const struct history *histories, size_t count);
