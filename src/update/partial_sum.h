/* Under partial_sums: the updates of a stretch of ids as one. It stands for every id that is drawn
 * from its own to its last. Sums are kept in double precision, as the leader's are, and under other
 * names than the model's, so that nobody takes one for a model. */
#pragma once

#include "update/update.h"

/* In an entry of "contributors": the id whose file holds this one's term. */
#define SUMMED_IN_KEY "summed_in"

/* Room for a sum of such models. */
struct checkpoint *partial_sum_create(const struct checkpoint *model, struct error *err);

/* Starts as {0} but for its tensors. */
struct partial_sum {
    struct checkpoint *tensors;
    /* Each has "worker", "samples", "largest_change", "statistic_change" and perhaps "scores". */
    json_t *summands;
    int64_t samples;
};

void partial_sum_release(struct partial_sum *self);

/* In the order of their ids. */
bool partial_sum_add(struct partial_sum *self, const struct update *update, double weight,
                     const struct checkpoint *parent, struct error *err);

/* Gives the update to send, and starts afresh. Its tensors last until the next is added. */
bool partial_sum_finish(struct partial_sum *self, struct update *sum, struct error *err);

/* The last id that the update in this file stands for. */
int64_t update_last_worker(const struct checkpoint *file, int64_t worker, int64_t workers);

/* Fails as ERROR_DAMAGED unless they are the `sampled` ids of its stretch, and their samples add up
 * to its own. Release them. */
json_t *partial_sum_summands(const struct update *sum, const bool *sampled, int64_t workers,
                             struct error *err);
