/* A site's whole models: a combined one, with the site's local_tensors. */
#pragma once

#include "federation/chain.h"
#include "federation/trainer.h"

/* Others need the final one only for cross_site. */
struct storage *own_final_storage(const struct chain *chain);

/* The trainer holds the id's local tensors. */
bool own_final_publish(const struct chain *chain, const struct trainer *trainer, int64_t id,
                       struct error *err);

/* Follows the run's best model. Call it before each of the id's rounds, while the state that goes
 * with that model is still kept, and at the end. */
bool own_best_update(const struct chain *chain, const struct trainer *trainer, int64_t id,
                     struct error *err);
