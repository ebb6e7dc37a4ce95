/* The caller's tensors and callbacks, as the table that a participant expects. */
#pragma once

#include "base/event.h"
#include "config/config.h"
#include "federation/trainer.h"
#include "library/bridge.h"
#include "library/package.h"

/* It must not move once it is set up. */
struct caller {
    struct fedavg_trainer calls;
    struct fedavg_py_method method;
    const struct config *config;
    struct trainer trainer;
    struct layout layout; /* Of the tensors that are shared. */
    struct lender values, gradients, kept;
    struct checkpoint *shared_gradients;
    struct local_tensors local;
    struct bytes room;

    size_t steps_per_epoch;
    size_t largest; /* In a simulation: the most examples of any id. */
    bool has_trained;
    bool restore_is_due;
    struct checkpoint *saved; /* What is then to be restored; NULL to start afresh. */

    bool has_failed; /* In a function of the table that cannot say so. */
    struct error failure;
};

/* Release whether it succeeds or not. */
bool caller_start(struct caller *self, const struct fedavg_trainer *calls,
                  const struct fedavg_py_method *method, const struct config *config,
                  struct error *err);
void caller_release(struct caller *self);

/* The rules of a run that this caller would create. */
unsigned caller_rules(const struct caller *self);

/* Refuses a run of format 1 that goes by other roles than the caller's. */
bool caller_check_rules(const struct caller *self, unsigned rules, struct error *err);

/* Whether init_from can be used; with `into`, also copies it there. */
bool caller_read_init_from(const struct caller *self, const struct checkpoint *into,
                           struct error *err);

/* Gives back the state that the participant has loaded, if it has. */
bool caller_restore(struct caller *self, struct error *err);
