/* The sites' scores for the final model. No update follows it, so they travel in files of their
 * own. */
#pragma once

#include "participant/evaluation.h"

/* Hands in this id's. The trainer must hold that id's local tensors, and then its own model and
 * that model's metrics are published too. */
bool final_scores_hand_in(struct evaluation *self, int64_t id, struct error *err);

/* Waits for the other sites', and gives the final metrics. They are empty if the trainer cannot
 * evaluate. */
json_t *final_scores_pool(struct evaluation *self, struct error *err);

/* In place of both, where the scores are withheld: gives the id's, and keeps them in private_dir.
 */
json_t *final_scores_keep(struct evaluation *self, int64_t id, struct error *err);
