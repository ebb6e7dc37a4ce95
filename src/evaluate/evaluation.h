/* Having models evaluated, and the files that say how they did. */
#pragma once

#include "federation/chain.h"
#include "federation/trainer.h"

struct evaluation {
    const struct trainer *trainer;
    struct chain *chain;
    double seconds; /* Spent so far; its owner resets it. */
    bool has_warned, has_checked_size, has_withheld[2];
};

static inline const char *data_name(enum evaluation_data data)
{
    return data == ON_TEST ? "test" : "validation";
}

/* Whether the run goes by each site's scores, and not by those of one worker on common data. */
bool sites_evaluate(const struct chain *chain);

/* Asks the trainer, and withholds what min_cell forbids. If the scoring has cases, the scores are
 * by person too. The caller releases those cases, which are empty if anything was withheld. */
json_t *evaluate(struct evaluation *self, struct scoring scoring, struct error *err);

/* The same for a final model whose scores are not pooled, with all that clinical.h adds. */
json_t *evaluate_in_full(struct evaluation *self, struct scoring scoring, struct error *err);

/* Makes a metrics file for the current global model. Takes over the scores, which may be NULL. */
json_t *metrics_label(const struct chain *chain, json_t *scores, enum evaluation_data data,
                      struct error *err);

/* As store_load_record(), but a verdict may rest on it, so a stale read is tried until cancelled.
 */
enum load_result scores_load(const struct chain *chain, const char *name, json_t **scores,
                             struct error *err);

/* Both give NULL for metrics that are absent, or of an earlier model. */
bool metrics_read(const struct chain *chain, const char *name, json_t **metrics, struct error *err);
bool validation_read(const struct chain *chain, json_t **metrics, struct error *err);

/* Also keeps the model if it is the best. */
bool validation_publish(const struct chain *chain, json_t *metrics, struct error *err);

/* Publishes the global model's validation metrics, and keeps it if it is the best; unless that has
 * been done, is not due, or is for the sites to do. */
bool evaluate_global_model(struct evaluation *self, struct error *err);

/* Where the global model has no metrics, publishes the figures that it carries. In a simulation it
 * is tested too, which may overwrite the weights in training. */
bool round_figures_publish(struct evaluation *self, struct error *err);

/* Gives its test metrics, computed by whoever leads. */
json_t *evaluate_final_model(struct evaluation *self, struct error *err);
