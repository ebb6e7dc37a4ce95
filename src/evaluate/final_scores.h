/* The sites' scores for the final model. No update follows it, so they travel in files of their
 * own. */
#pragma once

#include "evaluate/evaluation.h"
#include "federation/federation.h"

/* Gives the trainer an id's local tensors. */
struct site_loader {
    bool (*load)(void *context, int64_t id, struct error *err);
    void *context;
};

/* Hands in those of our ids, waits for the others, and gives the final metrics. They are empty if
 * the trainer cannot evaluate. A site's own model and that model's metrics are published too. */
json_t *final_scores_pool(struct evaluation *self, struct federation *federation,
                          struct site_loader loader, struct error *err);

/* In place of that, where the scores are withheld: gives the id's, and keeps them in private_dir.
 */
json_t *final_scores_keep(struct evaluation *self, int64_t id, struct error *err);

/* What the id has kept in that private_dir, or NULL unless it is of the model that `final` is of.
 */
json_t *final_scores_kept(struct storage *home, int64_t id, const json_t *final);

/* Under masks `sites` has only ids. Fills in those whose figures are in that private_dir. */
void final_scores_add_kept(json_t *final, struct storage *home);
