/* Who takes part in a round, and which process trains each of them. */
#pragma once

#include "run/run.h"

/* In a global model's metadata: the ids that a method has chosen to train it, between spaces. */
#define SELECTED_KEY "selected"

/* In run.json, under privacy: central. The draws and the noise follow from it. */
#define SECRET_KEY "secret"

/* Marks the ids of the round in progress. */
void run_sample(const struct run *run, bool *sampled);

/* These three know any round, but only of an open draw. Of another they give nobody. */
void sample_clients(const struct config *config, int64_t round, bool *sampled);
bool is_sampled(const struct config *config, int64_t round, int64_t id);

/* For each id, in how many of the first rounds it is chosen. Release with free(). */
int64_t *count_draws(const struct config *config, int64_t rounds, struct error *err);

/* The round's under privacy: central. If it is empty, id 0 takes part to bring the noise. */
struct secret_draw {
    size_t count;
    int64_t first;
    struct secret noise;
};

/* `sampled` may be NULL. */
struct secret_draw draw_secretly(const struct run *run, bool *sampled);

/* Whether any process may train any id, which needs them to keep nothing to themselves. */
bool shares_out_work(const struct federation_options *options);

/* The ids that this process trains in a round with that draw. The range may be empty. */
struct id_range share_of_work(const struct federation_options *options, const bool *sampled);
