/* What one id sends in a round. */
#pragma once

#include "aggregate/reduce.h"
#include "checkpoint/layout.h"
#include "config/scheme.h"
#include "privacy/accountant.h"
#include "privacy/secret.h"
#include "update/counts.h"

/* In one update: more than any data set has, and so few that no sum of them loses a digit. */
#define MAX_SAMPLES 1e11

/* The third part, which counts.h describes, may be NULL. */
enum { COUNTS = PARTS, MASKED_PARTS };

/* Everything is borrowed. Once it is labelled, its parts and their metadata say it all. */
struct update {
    struct checkpoint *parts[MASKED_PARTS];
    int64_t worker;
    int64_t samples; /* Its weight. */
    const struct layout *layout;
    size_t frozen_blocks;
    json_t *scores;  /* Its author's for the base, on its own data; or NULL. */
    json_t *figures; /* About its training, if the leader wants them; or NULL. */
    double steps;    /* For a strategy that divides by them; else 0. */

    /* Under privacy. */
    const struct secret *secret;    /* The source of its noise. */
    struct sampled_gaussian charge; /* What this one spends. */
    double signal, noise_share;     /* Factors on its clipped change, and on that noise. */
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

bool update_write_metadata(const struct update *update, struct error *err);

/* What the leader goes by, from the metadata: {worker, samples, crc32}, and perhaps "steps",
 * "scores" and "figures". Fails as ERROR_DAMAGED. */
json_t *update_describe(const struct checkpoint *file, int64_t worker, struct error *err);

/* Of anything that has "samples", and perhaps "steps". */
struct weights update_weights(const struct config *config, const json_t *description);

/* In a description, unless it is 0: how many rounds old the update was. */
#define STALENESS_KEY "staleness"

#define STEPS_KEY "effective_steps"

/* Without masks: the checksum of the sidecar that holds its counts. */
#define MESSAGES_KEY "messages"

/* Of a masked update: what its masks rest on. */
#define BASIS_KEY "basis"

/* Of a partial sum. */
#define SUMMANDS_KEY "summands"
#define LAST_WORKER_KEY "last_worker"

#define SCORES_KEY "site_scores"
#define FIGURES_KEY "site_figures"

/* In a site's scores, if it has withheld some; see evaluate/small_cells.h. */
#define SMALL_CELLS_KEY "small_cells"

/* Whether they are this id's, and say how many samples they are of, or why not. */
bool scores_are_usable(const json_t *scores, int64_t id);

/* Gives what an update's file has under one of those two keys, or NULL. Release it. */
bool update_read_attached(const struct checkpoint *file, const char *key, json_t **content,
                          struct error *err);

/* Removes from metadata what is true of one update only. */
void update_strip_metadata(json_t *metadata);

/* Fails as ERROR_DIVERGED if a value is a NaN or an infinity. */
bool check_not_diverged(const struct checkpoint *tensors, struct error *err);
