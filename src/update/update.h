/* What one id sends in a round. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "privacy/accountant.h"

/* In one update: more than any data set has, and so few that no sum of them loses a digit. */
#define MAX_SAMPLES 1e11

/* Everything is borrowed. */
struct update {
    int64_t worker;
    int64_t samples;      /* Its weight. */
    const char *base;     /* The checksum of the global model that it was trained from. */
    const char *encoding; /* The transforms that it has been through; "" for a plain model. */
    struct checkpoint *tensors;
    struct checkpoint
        *state_delta;  /* The server state grows by their sum / workers. May be NULL. */
    json_t *scores;    /* Its author's for the base, on its own data; or NULL. */
    json_t *figures;   /* About its training, for a rule of the user's own; or NULL. */
    double steps;      /* For a strategy that divides by them; else 0. */
    int64_t staleness; /* On arrival: how many rounds have closed since its base. */

    /* Under privacy. */
    struct sampled_gaussian charge; /* What this one spends. */
    double epsilon, delta;          /* Of all that its author has sent, this one too. */
    int64_t affordable;             /* If not 0, the rounds after which the run has to stop. */
};

/* In the metadata of updates, and of global models, which have the worst of their updates'. */
#define EPSILON_KEY "epsilon"
#define DELTA_KEY "delta"
#define AFFORDABLE_KEY "affordable_rounds"

/* Makes a model's guarantee no better than that of another which has gone into it. */
bool guarantee_include(struct checkpoint *model, const struct checkpoint *part, struct error *err);

/* Refuses a weight that no update may have. */
bool check_samples(int64_t samples, struct error *err);

/* Between the fields and the metadata of `tensors`. Reading fails as ERROR_DAMAGED. */
bool update_write_metadata(const struct update *update, struct error *err);
bool update_read_metadata(struct update *update, struct error *err);

/* Of a masked update: what its masks rest on. */
#define BASIS_KEY "basis"

/* Of a partial sum. */
#define SUMMANDS_KEY "summands"
#define LAST_WORKER_KEY "last_worker"

#define SCORES_KEY "site_scores"
#define FIGURES_KEY "site_figures"

/* Whether they are this id's, and say how many samples they are of. */
bool scores_are_usable(const json_t *scores, int64_t id);

/* Gives what an update's file has under one of those two keys, or NULL. Release it. */
bool update_read_attached(const struct checkpoint *file, const char *key, json_t **content,
                          struct error *err);

/* Removes from metadata what is true of one update only. */
void update_strip_metadata(json_t *metadata);

/* Fails as ERROR_DIVERGED if a value is a NaN or an infinity. Accepts NULL. */
bool check_not_diverged(const struct checkpoint *tensors, struct error *err);
