/* One member of a run. It owns all that taking part means: the scheme, client state, evaluation,
 * records, early stopping and the best model. It knows tensors and their roles, and nothing of
 * networks or data. The trainer owns the loop:
 *
 *     join, start
 *     while next_round gives a round:
 *         while next_step:
 *             compute gradients; after_gradients; take the step; after_step
 *         end_round
 *     finish, leave
 *
 * Any of these may wait for others, and does the leader's work if that falls to it. */
#pragma once

#include "federation/federation.h"
#include "participant/needs.h"

struct participant;

/* Creates or checks the run, and claims the ids. The storage and the options are borrowed. */
struct participant *participant_join(struct storage *storage,
                                     const struct federation_options *options,
                                     struct event_sink events, struct error *err);

/* Tells the others that this process has gone, and why if `failure` is not NULL. Accepts NULL. */
void participant_leave(struct participant *self, const struct error *failure);

/* For agreeing on data, reporting progress, and reading where the run stands. */
struct federation *participant_federation(struct participant *self);

/* The part of the client state that has been declared, as against what a trainer saves itself. */
const struct checkpoint *participant_own_state(const struct participant *self);

/* For what this worker's user may hear, and the shared log may not. */
struct event_sink participant_private_events(struct participant *self);

/* Loads the newest global model. The trainer is borrowed; `table` is usually `stages`. */
bool participant_start(struct participant *self, const struct trainer *trainer,
                       const struct stage *const *table, struct error *err);
bool participant_is_finished(const struct participant *self);

/* Waits until one of our ids has a round to train, or gives NULL once the run is finished. */
bool participant_next_round(struct participant *self, struct local_round **round,
                            struct error *err);

/* Has the trainer evaluate the round's model, if that is due. Call it once the trainer holds that
 * model, and before the first step. */
bool participant_score_model(struct participant *self, struct error *err);

/* For an external trainer, where workers need not keep in step: goes to the start of an epoch of
 * the round, of this length. */
void participant_resize_epoch(struct participant *self, size_t epoch, size_t steps);

/* Notes figures about the training, for the records. */
bool participant_log(struct participant *self, json_t *figures, struct error *err);

/* Whether there is another step to take. */
bool participant_next_step(struct participant *self);

/* Under privacy: example, which of so many samples the step takes. Their gradient must be the sum
 * of each one's own, scaled down to privacy_clip, over batch_size. The next call adds the noise. */
bool participant_draw_batch(struct participant *self, int64_t samples, struct drawn_batch *batch,
                            struct error *err);

/* If this abandons the round, the step is not to be taken. */
bool participant_after_gradients(struct participant *self, double loss, struct error *err);
bool participant_after_step(struct participant *self, struct metrics batch, double rate,
                            struct error *err);

/* Whether participant_after_gradients() may read or write tensors, or abandon the round. */
bool participant_touches_gradients(const struct participant *self);

/* Saves the client state and sends the update. Not for an abandoned round. */
bool participant_end_round(struct participant *self, struct local_result result, struct error *err);

/* The next round loads its client state, even if that was the last to be saved. */
void participant_forget_state(struct participant *self);

/* Sees the final model published. Gives its metrics, or NULL if this worker has no part in them. */
bool participant_finish(struct participant *self, json_t **metrics, struct error *err);
