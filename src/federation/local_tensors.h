/* The tensors that local_tensors keeps at a site. They live in the trainer, and are saved with its
 * client state. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "config/config.h"

#define LOCAL_PREFIX "local."

/* In the metadata of a model that lacks them: the patterns. */
#define LOCAL_TENSORS_KEY "local_tensors"

struct local_tensors {
    struct checkpoint *view;  /* Of the trainer's, under LOCAL_PREFIX. */
    struct checkpoint *first; /* What a site without any state begins with. */
};

bool is_local_tensor(const struct config *config, const char *name);

/* Picks them from the whole model. Release whether it succeeds or not. */
bool local_tensors_start(struct local_tensors *self, const struct config *config,
                         const struct checkpoint *model, struct error *err);
void local_tensors_release(struct local_tensors *self);

/* For the trainer's functions of those names. Restoring takes them out of `state`. */
bool local_tensors_save(const struct local_tensors *self, struct checkpoint *view,
                        struct error *err);
bool local_tensors_restore(const struct local_tensors *self, struct checkpoint *state,
                           struct error *err);

/* A view of a site's whole model, without metadata. `state` has the local tensors, or is NULL. */
struct checkpoint *local_tensors_join(const struct checkpoint *state,
                                      const struct checkpoint *shared, struct error *err);
