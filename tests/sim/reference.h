/* A round as the papers and fedavg-protocol(7) define it, in plain float64. It hears what each id
 * has trained, and holds every global model that anyone tries to publish against that. */
#pragma once

#include "sim/plan.h"

enum { SIDE = 32, WEIGHTS = SIDE * SIDE };

/* Starts as {plan, config}. */
struct reference {
    const struct plan *plan;
    const struct config *config;
    struct known_model *models;
    struct attempt *attempts;
    size_t compared; /* Rounds. */
};

void reference_release(struct reference *self);

/* The weights of a published model, or NULL. */
const double *reference_model(const struct reference *self, const char *checksum);

/* These give what is wrong, or NULL. The first goes before the round's end. */
const char *reference_hear(struct reference *self, struct participant *participant,
                           const struct local_round *round, const float *trained, int64_t samples);
const char *reference_judge(struct reference *self, const struct checkpoint *model);
